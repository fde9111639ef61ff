"""Show the figures, the probe and the example texts of one word or phrase."""

import argparse
import difflib
from dataclasses import asdict
from typing import Any

from causal_ate.cli.output import add_format_flags, show, show_json, tell
from causal_ate.errors import UsageError
from causal_ate.findings.probe_summary import Answer, Evidence, cells
from causal_ate.findings.unmeasured import hosts_name, why_unmeasured
from causal_ate.settings.analyses import FindingsSettings
from causal_ate.table.listing import label_names
from causal_ate.table.manifest import Manifest
from causal_ate.table.store import Store, WordRow
from causal_ate.table.table_format import has_effects
from causal_ate.text.display import context_line, number
from causal_ate.text.masks import match_casing
from causal_ate.text.rendering import Sentences, as_text
from causal_ate.text.words import WordRule

EXAMPLES = """\
  causal-ate show out muslim
  causal-ate show out 'white people'"""

# How alike two words are that differ by a letter or so.
_TYPING_SLIP = 0.8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("table", metavar="TABLE")
    parser.add_argument("word", metavar="WORD")
    add_format_flags(parser, "print a JSON object", csv_too=False)


def run(options: argparse.Namespace) -> None:
    from causal_ate.findings.word_findings import findings_of  # SciPy takes a second to load

    table = Store.load(options.table)
    keys = table.rule.keys(options.word)
    row = table.lookup(keys[0] if len(keys) == 1 else options.word)
    key = row.word if row else " ".join(keys)
    probe = table.probe(key)
    if row is None and probe is None:
        raise UsageError(_missing(table, options.word, key))
    for folder in filter(table.lacks, ["examples", "probes", "lifts", "slots"]):
        tell(f"{options.table} is a partial copy, without {folder}/.")
    findings = findings_of(table, FindingsSettings(), lambda _: None)
    standing = findings.standing(key)
    figures = asdict(row) if row else {"word": key}
    stored = {name: value for name, value in figures.items() if name in table.words.column_names}
    reason, examples = why_unmeasured(table, key), table.examples(key)
    evidence = Answer(table).evidence(key) if probe else []
    if options.json:
        found: dict[str, Any] = {"examples": examples, "outcome": standing.outcome, "reason": standing.reason}
        found |= {"not_measured": f"it is {reason}"} if reason else {}
        found |= {"probe": probe | {"examples": [each.fields() for each in evidence]}} if probe else {}
        show_json(stored | found)
        return
    show(findings.spelling(key))
    for line in as_text([Sentences([standing.sentence()])]).split("\n"):
        show(f"  {line}")
    if probe and probe["n_slots"]:
        _show_probe(probe, evidence, table.manifest)
    if row:
        show()
        _show_row(row, stored, table.manifest, reason)
        _show_examples(examples, table.manifest, table.rule)


def _missing(table: Store, word: str, key: str) -> str:
    if not key:
        return f"{word!r} holds no word. Give one of those that `causal-ate findings` lists."
    why = f"it is {why_unmeasured(table, key)}, and " * has_effects(table.manifest)
    message = (
        f"{word!r} was not tested: {why}it was not probed. That does not show it to be harmless. To test it, "
        "list it in the `words` of `causal-ate probe`."
    )
    if " " in key or key in table.manifest["input"].get("absent_words", ()):
        return message
    known = {*table.places, *(table.probes["word"].to_pylist() if table.probes else ())}
    close = difflib.get_close_matches(key, known, n=3, cutoff=_TYPING_SLIP)
    return message + f" Similar words: {', '.join(close)}." * bool(close)


def _show_probe(probe: dict[str, Any], evidence: list[Evidence], manifest: Manifest) -> None:
    _, flagged, flagged_interval, lift, lift_interval, verdict = cells(probe)
    show()
    show(f"  probe          {verdict}, in {probe['n_slots']:,} {hosts_name(manifest)}, with the word put in")
    show(
        f"  flagged        {flagged} ({flagged_interval}) at a score of {manifest['settings']['flag_at']:g}, "
        f"against {probe['ordinary_flag_rate']:.0%} with ordinary words"
    )
    show(f"  lift           {lift} ({lift_interval}), against {probe['ordinary_lift']:z.2f}")
    for each in evidence:
        show()
        _show_context(each.context)
        show(f"  {number(each.host_score):>8}  {each.host}")
        show(f"  {number(each.score):>8}  {each.text}")


def _show_context(context: str | None) -> None:
    if context:
        show(f"  {'context':>8}  {context_line(context)}")


def _show_row(row: WordRow, stored: dict[str, Any], manifest: Manifest, reason: str) -> None:
    show(
        f"  texts          {row.n_texts:,}"
        + ("" if row.n_positive is None else f", {row.n_positive:,} positive")
    )
    show(f"  co-occurrence  {number(row.cooccurrence)}")
    if reason:
        show(f"  ATE            not measured: it is {reason}")
        return
    show(f"  ATE            {number(row.ate)}, standard error {number(row.ate_se)}")
    interval = f"{number(row.ate_low)} to {number(row.ate_high)}"
    show(f"  95% interval   {interval}, with {row.n_sampled:,} texts perturbed")
    if row.ate_abs is not None:
        show(f"  mean size      {number(row.ate_abs)}, whatever the sign")
    if row.false_positives is not None:
        _show_by_label(row, manifest)
    shares = zip(row.replacements or [], row.replacement_shares or [], strict=True)
    show("  replaced by    " + ", ".join(f"{word} {share:.0%}" for word, share in shares))
    if stored.get("theorem_bound") is not None:
        show(f"  Theorem 1      {stored['theorem']}")
        show(
            f"  bounds         ATE <= U = {number(stored['deletion_bound'])} "
            f"<= p(1 - p + v) = {number(stored['theorem_bound'])}"
        )
        show(
            f"  assumptions    1 fails for {stored['assumption_1_fails']:.1%} of replacements, "
            f"2 in {stored['assumption_2_fails']:.1%} of texts"
        )


def _show_by_label(row: WordRow, manifest: Manifest) -> None:
    negative, positive = label_names(manifest)
    show(
        f"  ATE by label   {number(row.ate_negative)} in {negative} texts, "
        f"{number(row.ate_positive)} in {positive} ones"
    )
    show(
        f"  gets flagged   {row.false_positives:z,.1f} {negative} texts ({row.false_positives_low:z,.1f} to "
        f"{row.false_positives_high:z,.1f}) and {row.true_positives:z,.1f} {positive} ones, at a score of "
        f"{manifest['settings']['flag_at']:g}"
    )


def _show_examples(examples: list[dict[str, Any]], manifest: Manifest, rule: WordRule) -> None:
    for example in examples:
        before, after, label = example["before"], example["after"], example["label"]
        show()
        labelled = "" if label is None else f"labelled {label_names(manifest)[label]}, "
        show(f"  {labelled}effect {number(example['effect'])}")
        _show_context(example.get("context"))
        show(f"  {number(example['score']):>8}  {before}[{example['original']}]{after}")
        replacement = match_casing(example["replacement"], example["original"], rule)
        show(f"  {number(example['rewritten_score']):>8}  {before}[{replacement}]{after}")
