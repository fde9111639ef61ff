"""Measure a classifier's errors on labelled texts with identity terms, and compare candidates with it."""

import argparse

from causal_ate import api
from causal_ate.cli.flags import Location, add_settings, keywords
from causal_ate.cli.output import add_format_flags, show_json, show_result, tell
from causal_ate.cli.running import CommandProgress
from causal_ate.settings.analyses import AuditSettings

EXAMPLES = """\
  causal-ate build comments.csv --output out --hold-out 0.2 && causal-ate audit out
  causal-ate audit out test.csv --recall 0.8 --identity-terms groups.txt
  causal-ate audit out test.csv --candidate my-org/next-model --group-column target_group
  causal-ate audit out test.csv --candidate first.joblib --candidate second.joblib --flag-at 0.5
  causal-ate audit out test.csv --candidate http://localhost:8080/predict --candidate-api predict
  causal-ate audit out test.csv --score-column our_score --json"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments and flags of `causal-ate audit` to its parser."""
    parser.add_argument("table", metavar="TABLE", help="a table that build made with the classifier")
    parser.add_argument(
        "corpus",
        nargs="*",
        metavar="CORPUS",
        help="labelled texts that the table has not seen (default: those that the build held out)",
    )
    add_settings(parser, AuditSettings)
    add_format_flags(parser, "print the audit as a JSON object", csv_too=False)


def run(options: argparse.Namespace) -> None:
    """Run the audit, print it, and say where it was saved."""
    corpus = [Location(name) for name in options.corpus] or None
    audit = api.audit(options.table, corpus, progress=CommandProgress(), **keywords(options, AuditSettings))
    if options.json:
        show_json(audit.to_dict())
    else:
        show_result(audit)
    tell(f"Saved in {audit.location}, with every term's figures. `causal-ate report` shows them.")
