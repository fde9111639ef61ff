"""Say whether a classifier is fair to each group, or flags texts for merely holding some words."""

import argparse
import shlex

from causal_ate import api
from causal_ate.cli.flags import Location, add_settings, keywords
from causal_ate.cli.output import add_format_flags, show, show_blocks, show_csv, show_json, tell, with_flags
from causal_ate.cli.running import CommandProgress, resumable_job
from causal_ate.facade import Table
from causal_ate.findings.unmeasured import budget_sentences
from causal_ate.settings.builds import ProbeSettings

EXAMPLES = """\
  causal-ate probe --classifier unitary/toxic-bert --target toxic
  causal-ate probe comments.csv --classifier model.joblib --output out      also count your own texts
  causal-ate probe comments.csv --classifier model.joblib --words words.txt
  causal-ate probe prompts.jsonl --classifier guard:score --search 20

Options after `--` are Beam's own."""

# The settings that the help lists first.
_MAIN_SETTINGS = ("classifier", "target", "words", "search", "budget", "output", "flag_at", "text_column")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the corpus, the probe's settings and the flags for JSON and CSV to the command's parser."""
    parser.add_argument(
        "corpus",
        nargs="*",
        metavar="CORPUS",
        help="files of your own texts, with or without labels (default: only built-in sentences are used)",
    )
    parser.usage = "%(prog)s [CORPUS...] --classifier NAME [options] [-- BEAM OPTIONS]"
    add_settings(parser, ProbeSettings, required=["classifier"], usual=_MAIN_SETTINGS)
    add_format_flags(
        parser, "print a JSON array with a row for each probed word; for the groups, use `causal-ate groups`"
    )


def run(options: argparse.Namespace) -> int:
    """Probe the classifier and print the results. Return 1 if a table tested nothing, and otherwise 0."""
    from causal_ate.findings import language_summary, table_summary  # SciPy takes a second to load

    with resumable_job():
        result = api.probe(
            [Location(name) for name in options.corpus] or None,
            beam_options=options.after_dashes,
            progress=CommandProgress(),
            **keywords(options, ProbeSettings),
        )
    # Several tables are named by their target or their language. A single one has no name.
    tables = {None: result} if isinstance(result, Table) else result
    manifest = next(iter(tables.values())).manifest
    for reason, count in manifest["counts"]["rejected_by_reason"].items():
        tell(f"{count:,} {'row was' if count == 1 else 'rows were'} skipped: {reason}.")
    if budget := manifest.get("budget"):
        tell(f"Budget: {with_flags(budget_sentences(budget, manifest))}")
    stores = {str(name): table.store for name, table in tables.items()}
    if options.json or options.csv:
        _print_rows(list(tables.values()), as_json=options.json)
    elif language_summary.has_several_languages(stores):
        show_blocks(language_summary.side_by_side(stores))
        if options.output:
            tell(f"Next: causal-ate report {shlex.quote(options.output)}")
    else:
        for target, table in tables.items():
            if target:
                show(f"Target {target}")
            show_blocks(table_summary.blocks(table.store))
            if target:
                show()
            if options.output:
                folder = str(table.store.root) if target else options.output
                tell(f"Next: causal-ate report {shlex.quote(folder)}")
    return 1 if any(map(table_summary.tested_nothing, stores.values())) else 0


def _print_rows(tables: list[Table], as_json: bool) -> None:
    """Print a row for each probed word of each table, as JSON or else as CSV.

    The rows cannot give the verdict on the groups, or say that no word was tested, so that goes to stderr.
    """
    from causal_ate.findings.probe_summary import WordProbeSummary
    from causal_ate.findings.table_summary import groups_headline

    has_search = tables[0].manifest["probes"]["searched"]
    for table in tables:
        probes = WordProbeSummary(table.store)
        if probes.why_untested() or has_search:
            tell(probes.question_and_headline())
        tell(groups_headline(table.store))
    frames = [table.probes().assign(**_distinguishing_columns(table, tables)) for table in tables]
    rows = [
        row for frame in frames for row in frame.astype(object).where(frame.notna(), None).to_dict("records")
    ]
    if as_json:
        show_json(rows)
    else:
        show_csv(list(frames[0].columns), rows)


def _distinguishing_columns(table: Table, tables: list[Table]) -> dict[str, object]:
    """Return this table's language and target, each only if the `tables` differ in it.

    As columns, they tell its rows from those of the other tables.
    """
    settings = dict(table.store.manifest["settings"])
    all_settings = [dict(other.store.manifest["settings"]) for other in tables]
    return {
        key: settings[key]
        for key in ("language", "target")
        if len({other[key] for other in all_settings}) > 1
    }
