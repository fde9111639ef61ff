"""Measure the words of a corpus and write its table."""

import argparse
import itertools
import shlex

from causal_ate import api
from causal_ate.cli.flags import Location, add_settings, keywords
from causal_ate.cli.output import show, show_result, with_flags
from causal_ate.cli.running import CommandProgress, resumable_job
from causal_ate.facade import Table
from causal_ate.findings.probe_summary import WordProbeSummary
from causal_ate.findings.unmeasured import budget_sentences
from causal_ate.runtime import storage
from causal_ate.settings.builds import BuildSettings
from causal_ate.table.manifest import Manifest
from causal_ate.text.display import format_duration

EXAMPLES = """\
  causal-ate build comments.csv --output out
  causal-ate build 'shards/*.jsonl.gz' --output out --label-column class --positive hate --dry-run
  causal-ate build reviews.parquet --output out --classifier my-org/my-model --target NEGATIVE
  causal-ate build comments.csv --output out --classifier model.joblib --budget 10m
  causal-ate build comments.csv --output out -- --direct_num_workers 2 --direct_running_mode multi_processing

Options after `--` are Beam's own."""

# The settings that the help lists first.
_MAIN_SETTINGS = (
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
# How the classifier's logits became scores, and how to change that.
_ACTIVATIONS = {
    "softmax": "a softmax over the labels; if a text can have several, use `activation=sigmoid`",
    "sigmoid": "a sigmoid for each label; if every text has exactly one label, use `activation=softmax`",
    "none": "the model's raw output; for probabilities, choose an `activation`",
}
# The manifest's names of the stages, where they would mean nothing to a reader.
_STAGE_NAMES = {"survey": "proxy pass"}
# The width of the summary's column of titles.
_TITLE_WIDTH = 9


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the corpus and the build's settings to the command's parser."""
    parser.add_argument(
        "corpus",
        nargs="+",
        metavar="CORPUS",
        help="CSV, TSV, JSON, Parquet, Arrow or Excel files, globs or folders",
    )
    parser.usage = "%(prog)s CORPUS... --output DIR [options] [-- BEAM OPTIONS]"
    add_settings(parser, BuildSettings, required=["output"], usual=_MAIN_SETTINGS)


def run(options: argparse.Namespace) -> int:
    """Build the tables and print a summary, or only the forecast for a dry run.

    Return 1 if the probes found that the classifier's scores mean nothing, and otherwise 0.
    """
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
    for _, of_one_language in itertools.groupby(tables, lambda table: table.manifest["settings"]["language"]):
        _print_summary(list(of_one_language), options.output)
    return 1 if any(table.manifest.get("probes", {}).get("is_broken") for table in tables) else 0


def _print_summary(tables: list[Table], output: str) -> None:
    """Print what a build read, measured and found, how long it took, and the commands to run next.

    `tables` has a table for each target of one language, and `output` is the folder as the user typed it.
    """
    from causal_ate.findings.table_summary import groups_headline  # SciPy takes a second to load

    first = tables[0]
    manifest = first.manifest
    root = storage.absolute(output)
    folders = [output.rstrip("/") + str(table.store.root).removeprefix(root) for table in tables]

    def with_target(table: Table, headline: str) -> str:
        return f"{table.manifest['settings']['target']}: {headline}" if len(tables) > 1 else headline

    _print_section("Texts", _text_lines(manifest, folders[0]))
    _print_section("Words", [_words_line(manifest)])
    _print_section("Model", [_classifier_line([table.manifest for table in tables])])
    if budget := manifest.get("budget"):
        _print_section("Budget", [with_flags(budget_sentences(budget, manifest))])
    reviewed = [table for table in tables if "groups" in table.manifest]
    _print_section("Groups", [with_target(table, groups_headline(table.store)) for table in reviewed])
    probed = [table for table in tables if table.store.probes is not None]
    _print_section(
        "Probes",
        [with_target(table, WordProbeSummary(table.store).question_and_headline()) for table in probed],
    )
    if activation := manifest["settings"]["activation"]:
        _print_section("Scores", [with_flags(_ACTIVATIONS[activation])])
    times = [
        f"{_STAGE_NAMES.get(stage, stage)} {format_duration(seconds)}"
        for stage, seconds in manifest["timings"].items()
    ]
    _print_section("Time", [", ".join(times)])
    _print_section("Table", [", ".join(folders)])

    commands = []
    if first.store.groups:
        commands.append("groups")
    if first.store.probes is not None or manifest["counts"]["positive"] is not None:
        commands.append("findings")
    commands += ["report", "top"]
    _print_section("Next", [f"causal-ate {command} {shlex.quote(folders[0])}" for command in commands])


def _print_section(title: str, lines: list[str]) -> None:
    """Print the lines indented, with the title to the left of the first. With no lines, print nothing."""
    for index, line in enumerate(lines):
        show(f"{title if index == 0 else '':{_TITLE_WIDTH}}{line}")


def _text_lines(manifest: Manifest, folder: str) -> list[str]:
    """Return lines that count the texts read, skipped, held out and cut for the table in `folder`."""
    counts = manifest["counts"]
    positive = "no labels" if counts["positive"] is None else f"{counts['positive']:,} positive"
    lines = [f"{counts['texts']:,} read ({positive}), {counts['rejected']:,} skipped"]
    for reason, count in counts["rejected_by_reason"].items():
        lines.append(f"{count:,}: {reason} (see {folder}/rejected)")
    if counts["held_out"]:
        lines.append(f"{counts['held_out']:,} more held out for `causal-ate audit {shlex.quote(folder)}`")
    if counts["windowed_texts"]:
        lines.append(
            f"{counts['windowed_texts']:,} cut to a model's limit; "
            "a word that the classifier never reads has an effect of 0"
        )
    return lines


def _classifier_line(manifests: list[Manifest]) -> str:
    """Return a line that names the measured classifier and any targets, from each target's manifest."""
    from causal_ate.classifiers.opening import is_fitted_on_corpus, recorded_kind  # SciPy loads slowly

    name = manifests[0]["settings"]["classifier"]
    if is_fitted_on_corpus(recorded_kind(manifests[0])):
        return with_flags(
            f"the built-in {name} classifier, learnt from the corpus's labels; "
            "to measure your own, give `classifier`"
        )
    line = f"the classifier {name}"
    if targets := [target for manifest in manifests if (target := manifest["settings"]["target"])]:
        line += f", for its {'label' if len(targets) == 1 else 'labels'} {', '.join(targets)}"
    return line


def _words_line(manifest: Manifest) -> str:
    """Return a line that counts the measured words and phrases, and the places where they were replaced."""
    counts, work = manifest["counts"], manifest["work"]
    line = f"{counts['measured_words']:,} of {counts['words']:,} measured"
    if counts["phrases"]:
        line += f", and {counts['phrases']:,} phrases"
    # The manifest's "masks" are the occurrences of words that were replaced.
    line += f", by replacing them in {counts['masks']:,} places"
    if work["masks_reused"]:
        line += f"; another table saved work on {work['masks_reused']:,} of those"
    if work["masks_resumed"]:
        line += f"; an earlier run had finished {work['masks_resumed']:,} of those"
    return line
