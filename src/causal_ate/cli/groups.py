"""Print a table's review by group, or all that it holds on one group."""

import argparse

from causal_ate.cli.output import add_format_flags, show_blocks, show_csv, show_json, tell
from causal_ate.errors import UsageError
from causal_ate.facade import Table

EXAMPLES = """\
  causal-ate groups out                 every group, worst first
  causal-ate groups out immigrant       its figures, its sentences and texts of yours
  causal-ate groups out --csv"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the table, the optional group and the flags for JSON and CSV to the command's parser."""
    parser.add_argument("table", metavar="TABLE", help="the output of probe or build")
    parser.add_argument("group", metavar="GROUP", nargs="?", help="the id or a name of one group")
    add_format_flags(parser, "print a JSON array with a row for each group")


def run(options: argparse.Namespace) -> int:
    """Print the review of all groups or of one. Return 1 if the table has no review, and otherwise 0."""
    from causal_ate.findings.group_summary import ReviewSummary, why_not_reviewed
    from causal_ate.findings.table_summary import groups_headline

    table = Table.load(options.table)
    if why_not_reviewed(table.store):
        tell(groups_headline(table.store))
        return 1
    review = ReviewSummary(table.store)
    rows = review.rows
    if wanted := (options.group or "").casefold():
        rows = [row for row in rows if wanted in map(str.casefold, [row["group"], *row["names"]])]
    if not rows:
        ids = ", ".join(sorted(row["group"] for row in review.rows))
        raise UsageError(f"{options.group!r} is not a group of this table. Choose from: {ids}.")
    if options.json or options.csv:
        columns = list(table.groups().columns)
        records = [{column: row[column] for column in columns} for row in rows]
        if options.json:
            show_json(records)
        else:
            show_csv(columns, records)
    else:
        show_blocks(review.blocks_of_group(rows[0]) if wanted else review.blocks(max_rows=None))
    return 0
