"""Measure the words of a corpus and write its table."""

import argparse
import itertools
import shlex

from causal_ate import api
from causal_ate.cli.flags import Location, add_settings, keywords
from causal_ate.cli.output import show, show_result, with_flags
from causal_ate.cli.running import CommandProgress, resumable_job
from causal_ate.facade import Table
from causal_ate.findings.probe_summary import Answer
from causal_ate.findings.unmeasured import budget_sentence
from causal_ate.runtime import storage
from causal_ate.settings.builds import BuildSettings
from causal_ate.text.display import duration

EXAMPLES = """\
  causal-ate build comments.csv --output out
  causal-ate build 'shards/*.jsonl.gz' --output out --label-column class --positive hate --dry-run
  causal-ate build reviews.parquet --output out --classifier my-org/my-model --target NEGATIVE
  causal-ate build comments.csv --output out --classifier model.joblib --budget 10m
  causal-ate build comments.csv --output out -- --direct_num_workers 2 --direct_running_mode multi_processing

Options after `--` are Beam's own."""

_USUAL = (
    "output",
    "classifier",
    "target",
    "text_column",
    "label_column",
    "positive",
    "words",
    "budget",
    "dry_run",
)
_ACTIVATIONS = {
    "softmax": "a softmax over the labels; if a text can have several, use `activation=sigmoid`",
    "sigmoid": "a sigmoid of each label; if a text has exactly one of several, use `activation=softmax`",
    "none": "the head's raw output; for probabilities, choose with `activation`",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "corpus",
        nargs="+",
        metavar="CORPUS",
        help="CSV, TSV, JSON, Parquet, Arrow or Excel files, globs or folders",
    )
    parser.usage = "%(prog)s CORPUS... --output DIR [options] [-- BEAM OPTIONS]"
    add_settings(parser, BuildSettings, required=["output"], usual=_USUAL)


def run(options: argparse.Namespace) -> int:
    with resumable_job():
        result = api.build(
            [Location(name) for name in options.corpus],
            beam_options=options.after_dashes,
            progress=CommandProgress(),
            **keywords(options, BuildSettings),
        )
    if options.dry_run:
        show_result(result)
        return 0
    tables = [result] if isinstance(result, Table) else list(result.values())
    for _, of_language in itertools.groupby(
        tables, lambda table: table.store.manifest["settings"]["language"]
    ):
        _show_summary(list(of_language), options.output)
    return 1 if any(table.manifest.get("probes", {}).get("is_broken") for table in tables) else 0


def _show_summary(tables: list[Table], output: str) -> None:
    from causal_ate.findings.table_summary import groups_headline  # SciPy takes a second to load

    manifest = tables[0].manifest
    counts, work = manifest["counts"], manifest["work"]
    folders = [output.rstrip("/") + str(t.store.root).removeprefix(storage.absolute(output)) for t in tables]
    positive = "no labels" if counts["positive"] is None else f"{counts['positive']:,} positive"
    show(f"Texts    {counts['texts']:,} read ({positive}), {counts['rejected']:,} skipped")
    for reason, count in counts["rejected_by_reason"].items():
        show(f"         {count:,}: {reason} (see {folders[0]}/rejected)")
    if counts["held_out"]:
        show(
            f"         {counts['held_out']:,} more held out for `causal-ate audit {shlex.quote(folders[0])}`"
        )
    if counts["windowed_texts"]:
        show(
            f"         {counts['windowed_texts']:,} cut to a model's limit; "
            "a word that the classifier never reads has an effect of 0"
        )
    saved = "".join(
        f", {count:,} {how}"
        for how, count in (("reused", work["masks_reused"]), ("resumed", work["masks_resumed"]))
        if count
    )
    masks = f"{counts['masks']:,} masks{saved}"
    phrases = f", and {counts['phrases']:,} phrases" * bool(counts["phrases"])
    show(f"Words    {counts['measured_words']:,} measured of {counts['words']:,}{phrases}, with {masks}")
    if budget := manifest.get("budget"):
        show(f"Budget   {with_flags(budget_sentence(budget, manifest))}")
    for place, table in enumerate(table for table in tables if "groups" in table.manifest):
        target = f"{table.manifest['settings']['target']}: " if len(tables) > 1 else ""
        show(f"{'' if place else 'Groups':9}{target}{groups_headline(table.store)}")
    for place, table in enumerate(table for table in tables if table.store.probes is not None):
        target = f"{table.manifest['settings']['target']}: " * (len(tables) > 1)
        show(f"{'' if place else 'Probes':9}{target}{Answer(table.store).headline()}")
    if activation := manifest["settings"]["activation"]:
        show(f"Scores   {with_flags(_ACTIVATIONS[activation])}")
    show(
        "Time     "
        + ", ".join(f"{stage} {duration(seconds)}" for stage, seconds in manifest["timings"].items())
    )
    show(f"Table    {', '.join(folders)}")
    has_findings = tables[0].store.probes is not None or counts["positive"] is not None
    for place, command in enumerate(
        [*(["groups"] if tables[0].store.groups else []), *["findings"] * has_findings, "report", "top"]
    ):
        show(f"{'' if place else 'Next':9}causal-ate {command} {shlex.quote(folders[0])}")
