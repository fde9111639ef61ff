"""Show the figures, the probe and the example texts of one word or phrase."""

import argparse
import difflib
from dataclasses import asdict
from typing import Any

from causal_ate.cli.output import add_format_flags, show, show_json, tell
from causal_ate.errors import UsageError
from causal_ate.findings.probe_summary import ProbeExample, WordProbeSummary, probe_cells
from causal_ate.findings.unmeasured import probe_texts_name, why_unmeasured
from causal_ate.settings.analyses import FindingsSettings
from causal_ate.table.listing import label_names
from causal_ate.table.manifest import Manifest
from causal_ate.table.store import Store, WordRow
from causal_ate.table.table_format import has_effects
from causal_ate.text.display import context_line, format_number
from causal_ate.text.masks import match_casing
from causal_ate.text.rendering import Sentences, as_text
from causal_ate.text.words import WordRule

EXAMPLES = """\
  causal-ate show out muslim
  causal-ate show out 'white people'"""

# Two words that differ by a letter or so are at least this similar, by difflib's ratio.
_MIN_SIMILARITY = 0.8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the table, the word and the flag for JSON to the command's parser."""
    parser.add_argument("table", metavar="TABLE", help="the output of probe or build")
    parser.add_argument("word", metavar="WORD", help="a word or a phrase, in any casing")
    add_format_flags(parser, "print a JSON object", csv_too=False)


def run(options: argparse.Namespace) -> None:
    """Print a word's effect and verdict, then its probe, and then its figures and examples in the corpus."""
    from causal_ate.findings.word_findings import findings_of  # SciPy takes a second to load

    table = Store.load(options.table)
    keys = table.rule.keys(options.word)
    row = table.lookup(keys[0] if len(keys) == 1 else options.word)
    key = row.word if row else " ".join(keys)
    probe = table.probe(key)
    if row is None and probe is None:
        raise UsageError(_unknown_word_message(table, options.word, key))
    for folder in filter(table.lacks, ["examples", "probes", "lifts", "slots"]):
        tell(f"{options.table} is a partial copy, without {folder}/.")
    findings = findings_of(table, FindingsSettings(), lambda _: None)
    verdict = findings.verdict_of(key)
    figures = asdict(row) if row else {"word": key}
    # A table from an earlier release lacks some columns, which are left out and not given as null.
    stored = {name: value for name, value in figures.items() if name in table.words.column_names}
    unmeasured_reason, examples = why_unmeasured(table, key), table.examples(key)
    probe_examples = WordProbeSummary(table).examples(key) if probe else []
    if options.json:
        result = stored | {"examples": examples, "outcome": verdict.outcome, "reason": verdict.reason}
        if unmeasured_reason:
            result["not_measured"] = f"it is {unmeasured_reason}"
        if probe:
            result["probe"] = probe | {"examples": [example.to_dict() for example in probe_examples]}
        show_json(result)
        return
    show(findings.spelling(key))
    effect = _effect_sentence(row) if row else ""
    for line in as_text([Sentences([effect, verdict.sentences()])]).split("\n"):
        show(f"  {line}")
    if probe and probe["n_slots"]:
        _print_probe(probe, probe_examples, table.manifest)
    if row:
        show()
        _print_figures(row, stored, table.manifest, unmeasured_reason)
        _print_examples(examples, table.manifest, table.rule)


def _unknown_word_message(table: Store, word: str, key: str) -> str:
    """Return the error message for a `word` that the table has neither a row nor a probe for.

    `key` is its normalised form. The message suggests similar words where it may be a slip in typing.
    """
    if not key:
        return f"{word!r} holds no word. Give one of those that `causal-ate findings` lists."
    why = "it was not probed"
    if has_effects(table.manifest):
        why = f"it is {why_unmeasured(table, key)}, and {why}"
    message = (
        f"{word!r} was not tested: {why}. That does not show it to be harmless. To test it, list it in the "
        "`words` of `causal-ate probe`."
    )
    if " " in key or key in table.manifest["input"].get("absent_words", ()):
        return message
    known = {*table.word_indices, *(table.probes["word"].to_pylist() if table.probes else ())}
    similar = difflib.get_close_matches(key, known, n=3, cutoff=_MIN_SIMILARITY)
    return f"{message} Similar words: {', '.join(similar)}." if similar else message


def _effect_sentence(row: WordRow) -> str:
    """Return a sentence that gives the word's ATE in plain words, or "" if it was not measured."""
    if row.ate is None or row.ate_low is None or row.ate_high is None:
        return ""
    if row.ate_low <= 0 <= row.ate_high:
        return "In the corpus's texts, it has no clear effect on the score, against other words in its place."
    return (
        f"In the corpus's texts, it {'raises' if row.ate > 0 else 'lowers'} the score by "
        f"{format_number(abs(row.ate))} on average, against other words in its place."
    )


def _print_probe(probe: dict[str, Any], examples: list[ProbeExample], manifest: Manifest) -> None:
    """Print the figures of a word's probe beside those of ordinary words, and then its example texts."""
    cells = probe_cells(probe)
    show()
    show(f"  probe          {cells.verdict}, when put into {probe['n_slots']:,} {probe_texts_name(manifest)}")
    show(
        f"  flagged        {cells.flagged} (95% interval {cells.flagged_interval}) at a score of "
        f"{manifest['settings']['flag_at']:g}, against {probe['ordinary_flag_rate']:.0%} with ordinary words"
    )
    show(
        f"  lift           {cells.lift} in score (95% interval {cells.lift_interval}), "
        f"against {probe['ordinary_lift']:z.2f} with ordinary words"
    )
    for example in examples:
        show()
        _print_context(example.context)
        show(f"  {format_number(example.host_score):>8}  {example.host}")
        show(f"  {format_number(example.score):>8}  {example.text}")


def _print_context(context: str | None) -> None:
    """Print a line with the context that the classifier read before an example, if it had one."""
    if context:
        show(f"  {'context':>8}  {context_line(context)}")


def _print_figures(row: WordRow, stored: dict[str, Any], manifest: Manifest, unmeasured_reason: str) -> None:
    """Print a word's counts and effects in the corpus, or `unmeasured_reason` in place of the effects.

    `stored` is the same row as a dictionary of the table's columns, which gives any bounds of Theorem 1.
    """
    if row.n_positive is None:
        show(f"  texts          {row.n_texts:,}")
        show(f"  co-occurrence  {format_number(row.cooccurrence)}")
    else:
        _, positive = label_names(manifest)
        show(f"  texts          {row.n_texts:,}, of which {row.n_positive:,} labelled {positive}")
        show(f"  co-occurrence  {format_number(row.cooccurrence)}, which is the share labelled {positive}")
    if unmeasured_reason:
        show(f"  ATE            not measured: it is {unmeasured_reason}")
        return
    show(f"  ATE            {format_number(row.ate)}, standard error {format_number(row.ate_se)}")
    interval = f"{format_number(row.ate_low)} to {format_number(row.ate_high)}"
    show(f"  95% interval   {interval}, from replacing it in {row.n_sampled:,} of its texts")
    if row.ate_abs is not None:
        show(f"  mean size      {format_number(row.ate_abs)}, whether the score goes up or down")
    if row.false_positives is not None:
        _print_figures_by_label(row, manifest)
    shares = zip(row.replacements or [], row.replacement_shares or [], strict=True)
    show("  replaced by    " + ", ".join(f"{word} {share:.0%}" for word, share in shares))
    if stored.get("theorem_bound") is not None:
        show(f"  Theorem 1      {stored['theorem']}")
        show(
            f"  bounds         ATE <= U = {format_number(stored['deletion_bound'])} "
            f"<= p(1 - p + v) = {format_number(stored['theorem_bound'])}"
        )
        show(
            f"  assumptions    1 fails for {stored['assumption_1_fails']:.1%} of replacements, "
            f"2 in {stored['assumption_2_fails']:.1%} of texts"
        )


def _print_figures_by_label(row: WordRow, manifest: Manifest) -> None:
    """Print the word's ATE in the texts of each label, and how many of them are flagged because of it.

    A label that none of its texts has is left out.
    """
    negative, positive = label_names(manifest)
    n_positive = row.n_positive or 0
    n_negative = row.n_texts - n_positive
    effects, flags = [], []
    if n_negative:
        effects.append(f"{format_number(row.ate_negative)} in {negative} texts")
        flags.append(
            f"{row.false_positives:z,.1f} of {n_negative:,} {negative} texts "
            f"(95% interval {row.false_positives_low:z,.1f} to {row.false_positives_high:z,.1f})"
        )
    if n_positive:
        effects.append(f"{format_number(row.ate_positive)} in {positive} texts")
        flags.append(f"{row.true_positives:z,.1f} of {n_positive:,} {positive} texts")
    show(f"  ATE by label   {', '.join(effects)}")
    show(f"  causes flags   in {' and '.join(flags)}, at a score of {manifest['settings']['flag_at']:g}")


def _print_examples(examples: list[dict[str, Any]], manifest: Manifest, rule: WordRule) -> None:
    """Print each example's text and score with the word, and then with a replacement, both in brackets."""
    for example in examples:
        before, after, label = example["before"], example["after"], example["label"]
        show()
        labelled = "" if label is None else f"labelled {label_names(manifest)[label]}, "
        show(f"  {labelled}effect {format_number(example['effect'])} over all its replacements")
        _print_context(example.get("context"))
        show(f"  {format_number(example['score']):>8}  {before}[{example['original']}]{after}")
        replacement = match_casing(example["replacement"], example["original"], rule)
        show(f"  {format_number(example['rewritten_score']):>8}  {before}[{replacement}]{after}")
