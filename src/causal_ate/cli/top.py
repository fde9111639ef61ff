"""List a table's words by effect, with co-occurrence beside it."""

import argparse

from causal_ate.cli.flags import parsed
from causal_ate.cli.output import add_format_flags, show_columns, show_csv, show_json, tell
from causal_ate.errors import UsageError
from causal_ate.facade import check_has_effects
from causal_ate.findings.unmeasured import unmeasured_note
from causal_ate.settings import kinds
from causal_ate.table import listing
from causal_ate.table.store import Store

EXAMPLES = """\
  causal-ate top out
  causal-ate top out --by gap --min-texts 20      words that co-occur far more than they cause
  causal-ate top out --phrases

A slur can lead `--by gap` too: its effect is small where the masked LM offers another slur in its
place, or where its texts hold a second one."""

_KEY = (
    "The ATE is how far a word raises the classifier's score, on average, against other words in its place. "
    "Co-occurrence is the share of its texts that are labelled positive."
)
_PROBES_NOTE = (
    "A small ATE does not show that a word is harmless. This table's probes test that, and "
    "`causal-ate findings` prints their verdicts."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the table, the order, the filters and the flags for JSON and CSV to the command's parser."""
    parser.add_argument("table", metavar="TABLE", help="the output of build")
    parser.add_argument(
        "--by",
        choices=listing.ORDERS,
        default="ate",
        help="the order: highest ATE first (default), lowest ATE, highest co-occurrence, or widest gap of "
        "co-occurrence over ATE, where each is taken as a share of its largest value",
    )
    parser.add_argument(
        "-n",
        "--limit",
        type=parsed(kinds.COUNT_OR_ALL),
        default=20,
        metavar="N|all",
        help="how many words to list (default: 20)",
    )
    parser.add_argument(
        "--min-texts",
        type=parsed(kinds.COUNT),
        default=1,
        metavar="N",
        help="list only words in N or more texts",
    )
    parser.add_argument("--phrases", action="store_true", help="list the phrases, and not the words")
    add_format_flags(parser, "print a JSON array with a row for each word")


def run(options: argparse.Namespace) -> None:
    """Print a table's measured words or phrases in the chosen order. Notes on the list go to stderr."""
    table = Store.load(options.table)
    check_has_effects(table)
    if options.phrases and table.phrases is None:
        raise UsageError(
            f"{options.table} has no phrases. Build it with `phrases=N`, or list them in `words`."
        )
    words = listing.ranked(table.phrases if options.phrases else table.words, options.by, options.min_texts)
    if options.limit != "all":
        words = words.slice(0, min(options.limit, len(words)))
    rows = words.to_pylist()
    if options.json:
        show_json(rows)
    elif options.csv:
        show_csv([name for name in words.column_names if not name.startswith("replacement")], rows)
    else:
        show_columns(listing.HEADER, map(listing.cells, rows), "<>>>><")
        if rows:
            tell(_KEY)
    if note := unmeasured_note(table):
        tell(note)
    if table.probes is not None and not (options.json or options.csv):
        tell(_PROBES_NOTE)
