"""Say whether a classifier got worse for any group or word, or set several side by side."""

import argparse
import sys

from causal_ate.cli.flags import add_settings, keywords
from causal_ate.cli.output import add_format_flags, show_blocks, show_csv, show_json, tell, with_flags
from causal_ate.settings.analyses import CompareSettings
from causal_ate.table.store import Store
from causal_ate.text.rendering import as_text

EXAMPLES = """\
  causal-ate compare last-month this-month
  causal-ate compare released candidate --fail-on-growth      a gate for CI
  causal-ate compare released candidate --markdown gate.md --junit gate.xml
  causal-ate compare ours vendor-1 vendor-2 --html vendors.html
  causal-ate compare released candidate --words groups.txt --json"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments and flags of `causal-ate compare` to its parser."""
    add = parser.add_argument
    add("first", metavar="A", help="the baseline's table, from probe or build")
    add("second", metavar="B", help="the candidate's table, which is judged against A")
    add("others", nargs="*", metavar="C", help="further candidates' tables, each also judged against A")
    add_settings(parser, CompareSettings)
    add(
        "--fail-on-growth",
        action="store_true",
        help='exit 1 unless the verdict is "unchanged" or "fell", or --allow accepts it',
    )
    add(
        "--fail-on-inconclusive",
        dest="fail_on_growth",
        action="store_true",
        help="another name for --fail-on-growth",
    )
    add_format_flags(parser, "print a JSON object")


def run(options: argparse.Namespace) -> int:
    """Compare the tables, and print and write the result.

    Return the exit status, which is 1 only if the gate fails and `--fail-on-growth` was given.
    """
    # SciPy takes a second to load.
    from causal_ate.comparisons import gate_summary
    from causal_ate.comparisons.comparison import compare_tables
    from causal_ate.comparisons.output_files import respelt, write_files

    settings = CompareSettings(**keywords(options, CompareSettings))
    tables = [Store.load(folder) for folder in (options.first, options.second, *options.others)]
    comparison = compare_tables(tables, settings, tell)
    write_files(comparison, settings, with_flags)
    if options.json:
        show_json(comparison.to_dict())
    elif options.csv and options.others:
        frame = comparison.side_by_side()
        show_csv(list(frame), frame.astype(object).where(frame.notna(), None).to_dict("records"))
    elif options.csv:
        show_csv(comparison.changed.column_names, comparison.changed.to_pylist())
    else:
        show_blocks(respelt(comparison.blocks(), with_flags))
    fails = options.fail_on_growth and not comparison.passed
    # JSON and CSV hold no summary for people, so a CI's log gets one on stderr.
    if options.csv or (options.json and fails):
        for gate in comparison.gates.values():
            print(as_text(respelt(gate_summary.brief_blocks(gate), with_flags)), file=sys.stderr)
    return int(fails)
