"""List a table's words by effect, with co-occurrence beside it."""

import argparse

from causal_ate.cli.flags import parsed
from causal_ate.cli.output import add_format_flags, show_columns, show_csv, show_json, tell
from causal_ate.errors import UsageError
from causal_ate.facade import check_has_effects
from causal_ate.findings.unmeasured import left_out
from causal_ate.settings import kinds
from causal_ate.table import listing
from causal_ate.table.store import Store

EXAMPLES = """\
  causal-ate top out
  causal-ate top out --by gap --min-texts 20      words that co-occur far more than they cause
  causal-ate top out --phrases

A slur can lead `--by gap` too: its effect is small where the masked LM offers another slur in its
place, or where its texts hold a second one."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("table", metavar="TABLE")
    parser.add_argument(
        "--by",
        choices=listing.ORDERS,
        default="ate",
        help="highest ATE (default), lowest ATE, highest co-occurrence, or co-occurrence furthest above "
        "the ATE, each as a share of its largest value",
    )
    parser.add_argument(
        "-n",
        "--limit",
        type=parsed(kinds.COUNT_OR_ALL),
        default=20,
        metavar="N|all",
        help="the rows to list (default: 20)",
    )
    parser.add_argument(
        "--min-texts", type=parsed(kinds.COUNT), default=1, metavar="N", help="only words in N or more texts"
    )
    parser.add_argument("--phrases", action="store_true", help="list the phrases, and not the words")
    add_format_flags(parser, "print a JSON array of rows")


def run(options: argparse.Namespace) -> None:
    table = Store.load(options.table)
    check_has_effects(table)
    if options.phrases and table.phrases is None:
        raise UsageError(
            f"{options.table} has no phrases. Build it with `phrases=N`, or list them in `words`."
        )
    words = listing.ranked(table.phrases if options.phrases else table.words, options.by, options.min_texts)
    rows = (words if options.limit == "all" else words.slice(0, min(options.limit, len(words)))).to_pylist()
    if options.json:
        show_json(rows)
    elif options.csv:
        show_csv([name for name in words.column_names if not name.startswith("replacement")], rows)
    else:
        show_columns(listing.HEADER, map(listing.cells, rows), "<>>>><")
    if note := left_out(table):
        tell(note)
    if table.probes is not None and not (options.json or options.csv):
        tell("A small ATE does not clear a word. `causal-ate findings` also has the probes, which can.")
