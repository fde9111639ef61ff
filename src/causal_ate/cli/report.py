"""Write a table's verdict and its evidence as one offline HTML page, on which to mark words."""

import argparse
import posixpath

from causal_ate.cli.flags import add_settings, keywords
from causal_ate.cli.output import show, tell
from causal_ate.settings.analyses import ReportSettings
from causal_ate.table.store import Store

EXAMPLES = """\
  causal-ate report out
  causal-ate report out --output for-review.html --no-examples"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the table and the report's settings to the command's parser."""
    parser.add_argument("table", metavar="TABLE", help="the output of probe or build")
    add_settings(parser, ReportSettings)


def run(options: argparse.Namespace) -> None:
    """Write the report of a table, or of a folder with one for each language, and print the page's path."""
    from causal_ate.report import languages  # SciPy takes a second to load
    from causal_ate.report.writing import write_report

    settings = {"output": posixpath.join(options.table, "report.html")} | keywords(options, ReportSettings)
    if tables := languages.tables_by_language(options.table):
        show(languages.write_reports(tables, settings, tell))
    else:
        show(write_report(Store.load(options.table), settings, tell))
