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
    parser.add_argument("table", metavar="TABLE", help="the output of probe or build")
    parser.add_argument("group", metavar="GROUP", nargs="?", help="the id or a name of one group")
    add_format_flags(parser, "print a JSON array of rows")


def run(options: argparse.Namespace) -> int:
    from causal_ate.findings.group_summary import GroupAnswer, why_not_reviewed
    from causal_ate.findings.table_summary import groups_headline

    table = Table.load(options.table)
    if why_not_reviewed(table.store):
        tell(groups_headline(table.store))
        return 1
    answer, wanted = GroupAnswer(table.store), (options.group or "").casefold()
    rows = [row for row in answer.rows if wanted in ("", *map(str.casefold, [row["group"], *row["names"]]))]
    if not rows:
        ids = ", ".join(sorted(row["group"] for row in answer.rows))
        raise UsageError(f"{options.group!r} is not a group of this table. Choose from: {ids}.")
    if options.json or options.csv:
        columns = list(table.groups().columns)
        shown = [{column: row[column] for column in columns} for row in rows]
        show_json(shown) if options.json else show_csv(columns, shown)
    else:
        show_blocks(answer.blocks_of(rows[0]) if wanted else answer.blocks(most_rows=None))
    return 0
