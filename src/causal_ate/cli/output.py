"""Printing, with users' text kept as text in a terminal, in JSON and in a spreadsheet."""

import argparse
import csv
import io
import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from causal_ate.text.display import visible
from causal_ate.text.rendering import Block, Grid, as_text

_KEYWORD = re.compile(r"`([a-z]+(?:_[a-z]+)*)(?:=('?)([^`]*)\2)?`")
_NUMBER = re.compile(r"[-+]\d*\.?\d+([eE][-+]?\d+)?")
_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


def add_format_flags(parser: argparse.ArgumentParser, json_help: str, csv_too: bool = True) -> None:
    """Add `--json`, with `json_help` as its help, and `--csv` if `csv_too`. A user may give only one."""
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help=json_help)
    if csv_too:
        formats.add_argument(
            "--csv", action="store_true", help="print CSV that is safe to open in a spreadsheet"
        )


def as_flag(keyword: str) -> str:
    """Return the flag for a Python keyword, such as `--min-count` for `min_count`."""
    return f"--{keyword.replace('_', '-')}"


def with_flags(message: str) -> str:
    """Return the library's message with each `keyword` or `keyword=value` spelt as a flag."""

    def spell(match: re.Match[str]) -> str:
        keyword, _, value = match.groups()
        if keyword == "beam_options":
            return "the options after `--`"
        return as_flag(keyword) if value in (None, "True") else f"{as_flag(keyword)} {value}"

    return _KEYWORD.sub(spell, message)


def prepare_stdout() -> None:
    """Set the encoding of stdout, so that printing a user's text never fails.

    A file or a pipe gets UTF-8, which holds any text and is what the commands read. A terminal keeps its
    encoding, and a character that it lacks is written as an escape.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        encoding = sys.stdout.encoding if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")


def tell(message: str) -> None:
    """Print a note or a warning to stderr, with keywords spelt as flags and control characters escaped."""
    print("\n".join(map(visible, with_flags(message).split("\n"))), file=sys.stderr)


def show(line: str = "") -> None:
    """Print one line of a result to stdout, with its control characters escaped."""
    print(visible(line))


def show_json(value: Any) -> None:
    """Print `value` to stdout as one line of strict JSON."""
    print(json.dumps(value, allow_nan=False))


def show_csv(columns: Sequence[str], rows: Iterable[Mapping[str, Any]], as_data: bool = False) -> None:
    """Print the `columns` of `rows` to stdout as CSV that is safe to open in a spreadsheet.

    `as_data` keeps line breaks, tabs and signed numbers as they are, for a file that a program reads.
    """
    writer = csv.writer(sys.stdout, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_safe_cell, columns))
    writer.writerows([_safe_cell(row[column], as_data) for column in columns] for row in rows)


def show_blocks(blocks: Iterable[Block]) -> None:
    """Print a result's sentences and tables to stdout, laid out for a terminal."""
    if text := as_text(blocks):
        print(text)


def show_columns(header: Sequence[str], rows: Iterable[Sequence[str]], align: str) -> None:
    """Print a table to stdout. `align` has "<" or ">" for each column."""
    show_blocks([Grid(header, list(rows), align)])


def show_result(result: object) -> None:
    """Print the `str` of one of the library's results to stdout, with its control characters escaped."""
    for line in str(result).split("\n"):
        show(line)


def _safe_cell(value: Any, as_data: bool = False) -> Any:
    """Return a CSV cell's value with control characters escaped, and a `'` before what looks like a formula.

    `as_data` is as in `show_csv`.
    """
    if not isinstance(value, str) or (as_data and _NUMBER.fullmatch(value)):
        return value
    text = re.sub(r"[^\n\t]+", lambda run: visible(run[0]), value) if as_data else visible(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
