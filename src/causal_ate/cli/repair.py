"""Repair a classifier so that it treats groups alike, or so that some words raise no false alarms."""

import argparse

from causal_ate import api
from causal_ate.cli.flags import Location, add_settings, keywords
from causal_ate.cli.output import add_format_flags, show, show_json, show_result, with_flags
from causal_ate.cli.running import CommandProgress, resumable_job
from causal_ate.errors import UsageError
from causal_ate.repairs.result import Repair
from causal_ate.settings.repairs import RepairSettings

EXAMPLES = """\
  causal-ate repair comments.csv --classifier unitary/toxic-bert --target toxic --output fixed
  causal-ate repair comments.csv --classifier ./model --target hate --words terms.txt --dry-run
  causal-ate repair comments.csv --classifier model.joblib --no-floor --output fixed

Options after `--` are Beam's own."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments and the flags of `causal-ate repair` to its parser."""
    parser.add_argument(
        "corpus",
        nargs="*",
        metavar="CORPUS",
        help="files of your own texts, with or without labels (default: only built-in sentences)",
    )
    add_settings(parser, RepairSettings, required=["classifier"])
    add_format_flags(parser, "print the evaluation as a JSON object", csv_too=False)


def run(options: argparse.Namespace) -> int:
    """Run the repair and print its result. Return the exit status: 1 if it did not pass, and otherwise 0."""
    if options.json and (options.dry_run or options.pairs_only):
        raise UsageError("--json prints the evaluation, and there is none with --dry-run or --pairs-only.")
    corpus = [Location(name) for name in options.corpus] or None
    with resumable_job():
        result = api.repair(
            corpus,
            beam_options=options.after_dashes,
            progress=CommandProgress(),
            **keywords(options, RepairSettings),
        )
    if options.json:
        show_json(result.to_dict())
    elif isinstance(result, str):
        show(f"The training pairs are in {result}")
    else:
        show_result(with_flags(str(result)))
    return 1 if isinstance(result, Repair) and not result.passed else 0
