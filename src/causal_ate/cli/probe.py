"""Say whether a classifier is fair to each group, or flags texts for merely holding some words."""

import argparse
import shlex

from causal_ate import api
from causal_ate.cli.flags import Location, add_settings, keywords
from causal_ate.cli.output import add_format_flags, show, show_blocks, show_csv, show_json, tell, with_flags
from causal_ate.cli.running import CommandProgress, resumable_job
from causal_ate.facade import Table
from causal_ate.findings.unmeasured import budget_sentence
from causal_ate.settings.builds import ProbeSettings

EXAMPLES = """\
  causal-ate probe --classifier unitary/toxic-bert --target toxic
  causal-ate probe comments.csv --classifier model.joblib --output out      also count your own texts
  causal-ate probe comments.csv --classifier model.joblib --words words.txt
  causal-ate probe prompts.jsonl --classifier guard:score --search 20

Options after `--` are Beam's own."""

_USUAL = ("classifier", "target", "words", "search", "budget", "output", "flag_at", "text_column")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "corpus",
        nargs="*",
        metavar="CORPUS",
        help="files of your own texts, with or without labels (default: built-in plain sentences)",
    )
    parser.usage = "%(prog)s [CORPUS...] --classifier NAME [options] [-- BEAM OPTIONS]"
    add_settings(parser, ProbeSettings, required=["classifier"], usual=_USUAL)
    add_format_flags(parser, "print the words' rows as a JSON array; `causal-ate groups` prints the groups'")


def run(options: argparse.Namespace) -> int:
    from causal_ate.findings import language_summary, table_summary
    from causal_ate.findings.probe_summary import Answer

    with resumable_job():
        result = api.probe(
            [Location(name) for name in options.corpus] or None,
            beam_options=options.after_dashes,
            progress=CommandProgress(),
            **keywords(options, ProbeSettings),
        )
    tables = {None: result} if isinstance(result, Table) else result
    counts = next(iter(tables.values())).manifest["counts"]
    for reason, count in counts["rejected_by_reason"].items():
        tell(f"{count:,} rows were skipped: {reason}.")
    if budget := (manifest := next(iter(tables.values())).manifest).get("budget"):
        tell(f"Budget: {with_flags(budget_sentence(budget, manifest))}")
    status = 1 if any(table_summary.is_untested(table.store) for table in tables.values()) else 0
    if options.json or options.csv:
        # The rows are the words', and cannot say this.
        for table in tables.values():
            if (words := Answer(table.store)).why_untested() or manifest["probes"]["searched"]:
                tell(words.headline())
            tell(table_summary.groups_headline(table.store))
        frames = [table.probes().assign(**_naming(table, list(tables.values()))) for table in tables.values()]
        rows = [
            row for each in frames for row in each.astype(object).where(each.notna(), None).to_dict("records")
        ]
        show_json(rows) if options.json else show_csv(list(frames[0].columns), rows)
        return status
    if language_summary.are_languages(stores := {str(name): table.store for name, table in tables.items()}):
        show_blocks(language_summary.side_by_side(stores))
        if options.output:
            tell(f"Next: causal-ate report {shlex.quote(options.output)}")
        return status
    for target, table in tables.items():
        if target:
            show(f"Target {target}")
        show_blocks(table_summary.blocks(table.store))
        if target:
            show()
        if options.output:
            tell(
                f"Next: causal-ate report {shlex.quote(str(table.store.root) if target else options.output)}"
            )
    return status


def _naming(table: Table, tables: list[Table]) -> dict[str, object]:
    """Return the columns that tell a table's rows from the others'."""
    settings = [dict(each.store.manifest["settings"]) for each in (table, *tables)]
    return {
        key: settings[0][key] for key in ("language", "target") if len({each[key] for each in settings}) > 1
    }
