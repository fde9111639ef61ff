"""Reads CSV and TSV files, and detects their header, delimiter and quoting."""

import csv
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import NamedTuple

from causal_ate.corpus.labels import label_value
from causal_ate.corpus.options import ReadOptions, choose_columns, name_key
from causal_ate.corpus.parts import Part
from causal_ate.corpus.rows import (
    BROKEN_RECORD,
    MAX_LABEL_CHARS,
    MAX_RECORD_CHARS,
    MAX_TEXT_CHARS,
    REPEATED_HEADER,
    WRONG_FIELD_COUNT,
    Rejected,
    Row,
    checked_row,
    reject,
)
from causal_ate.corpus.streams import BOM, decoded_lines, estimated_size
from causal_ate.errors import UsageError

_FIELD_LIMIT_LOCK = threading.Lock()

# One record, which spans several lines if a quoted field holds a line break. It is the number of its first
# line, its lines, and its fields, which are None if its quotes are malformed. One is made for every row, so
# it is a plain tuple.
Record = tuple[int, list[str], list[str] | None]


@dataclass(frozen=True)
class Dialect:
    """How a delimited file separates and quotes its fields."""

    delimiter: str
    quoted: bool = True  # whether a quote at the start of a field wraps the field
    padded: bool = False  # whether a space follows each delimiter, and is not part of the field
    backslashes: bool = False  # whether a backslash escapes a quote or another backslash


def split_line(line: str, delimiter: str) -> list[str]:
    """Split one line into fields, tolerating unclosed or stray quotes."""
    return _first_record(
        lambda: csv.reader([line.replace("\r", " ")], delimiter=delimiter, skipinitialspace=True)
    )


def split_records(lines: Iterable[str], dialect: Dialect, first_number: int = 1) -> Iterator[Record]:
    """Parse `lines` in `dialect`, and yield each record's first line number, its lines and its fields.

    The lines are numbered from `first_number`. The fields are None if the record's quotes are malformed.
    """
    lines = iter(lines)
    delimiter, quoted, padded = dialect.delimiter, dialect.quoted, dialect.padded
    rules = csv.reader((), delimiter=delimiter, skipinitialspace=padded, strict=True).dialect
    number = first_number
    fields: list[str] | None
    record_lines: list[str]

    def reader() -> Iterator[list[str]]:
        source = _record_lines(record_lines, lines)
        # csv's own escapechar would also take the backslash out of C:\temp.
        return csv.reader(map(_with_doubled_quotes, source) if dialect.backslashes else source, rules)

    for line in lines:
        record_lines = [line]
        fields = line.removesuffix("\n").split(delimiter)
        if padded:
            fields = [field.lstrip(" ") for field in fields]
        # The csv module is needed only where a field starts with a quote.
        if quoted and '"' in line and any(field.startswith('"') for field in fields):
            try:
                fields = _first_record(reader)
            except csv.Error:
                fields = None
        yield number, record_lines, fields
        number += len(record_lines)


def _with_doubled_quotes(line: str) -> str:
    """Rewrite backslash escapes as standard CSV: an escaped quote is doubled, and two backslashes are one."""
    return re.sub(r'\\(["\\])', lambda match: '""' if match[1] == '"' else match[1], line)


def _first_record(reader: Callable[[], Iterator[list[str]]]) -> list[str]:
    """Return the fields of the first record from a new `reader()`, or [] if there is none.

    After a csv error, a second reader is tried under a higher limit on the size of a field. The whole process
    shares that limit, so it is raised only for the retry.
    """
    try:
        return next(reader(), [])
    except csv.Error:
        with _FIELD_LIMIT_LOCK:
            limit = csv.field_size_limit(2 * MAX_RECORD_CHARS)
            try:
                return next(reader(), [])
            finally:
                csv.field_size_limit(limit)


def _record_lines(consumed: list[str], lines: Iterator[str]) -> Iterator[str]:
    """Yield the lines in `consumed`, and then as many more from `lines` as the parser asks for.

    Each line that is taken from `lines` is appended to `consumed`. The iterator stops early once the record
    is longer than MAX_RECORD_CHARS.
    """
    size = sum(map(len, consumed))
    if size > MAX_RECORD_CHARS:
        return
    yield from consumed
    for line in lines:
        consumed.append(line)
        size += len(line)
        if size > MAX_RECORD_CHARS:
            return
        yield line


def uses_quotes(file: str, records: Iterable[Record], delimiter: str, width: int) -> bool:
    """Return whether a quote at the start of a field wraps that field, or is just part of its text.

    Tab-separated files are written both ways. `records` is the whole file, parsed as if it were quoted, and
    `width` is its number of columns. A file with evidence for both readings raises a UsageError.
    """
    # The first line that is evidence for each reading.
    quoted_at: int | None = None
    literal_at: int | None = None
    inner_quotes = False
    for number, lines, fields in records:
        if '"' not in lines[0]:
            continue
        plain = lines[0].removesuffix("\n").split(delimiter)
        if fields == plain:
            inner_quotes = True
        elif fields is None or len(fields) != width:
            if len(plain) == width or fields is None:
                literal_at = literal_at or number
        elif any(line.count(delimiter) != width - 1 for line in lines if line.strip()):
            quoted_at = quoted_at or number
        elif len(lines) > 1:
            # Each line is a whole row, so two stray quotes have paired up.
            literal_at = literal_at or number
            if width == 1:  # with one column, it could as well be one quoted text of several lines
                quoted_at = quoted_at or number
        elif any('"' in field and field != raw for field, raw in zip(fields, plain, strict=True)):
            quoted_at = quoted_at or number
        if quoted_at and literal_at:
            raise UsageError(
                f"{file}: cannot tell whether quotes wrap the fields. Line {quoted_at} reads as a quoted "
                f"field, and line {literal_at} as a text that starts with a quote. "
                "Say which with `quoting='quoted'` or `quoting='none'`."
            )
    return bool(quoted_at) or not (literal_at or inner_quotes)


HEAD_LINES = 50  # the header must be among this many lines
_MAX_HEADER_CHARS = 100_000
_MAX_BACKSLASH_CHECKS = 5  # few, because each reads the file again
_DELIMITERS = ",\t;|"
# In a file of one column, commas and tabs belong to the text, so a control character stands in.
_NO_DELIMITER = "\x1f"
_ADVICE = (
    " If the file has no header, name its columns with `columns`; for another separator, use `delimiter`."
)


@dataclass(frozen=True)
class DelimitedPart(Part):
    """A whole CSV or TSV file, with the layout that was found from its first lines."""

    encoding: str
    dialect: Dialect
    # Whether `read` must first find out if the fields are quoted. The deciding quote may be on the last line,
    # so the worker scans the file, and not the process that opens the corpus.
    detect_quoting: bool
    quoting_given: bool  # whether the user set `quoting`
    skipped_lines: int  # the header and any lines above it
    names: tuple[str, ...]  # the names of all the file's columns
    text_index: int
    label_index: int | None
    extra_indexes: tuple[int, ...]

    def read(self) -> Iterator[Row | Rejected]:
        """Yield a row or a rejection for each record that is not blank.

        A record is rejected if it is broken, has the wrong number of fields or repeats the header. A quote
        that may have swallowed other rows raises a UsageError.
        """
        file, names, text_index, label_index = self.file, list(self.names), self.text_index, self.label_index
        width, extra_indexes = len(names), self.extra_indexes
        # A header that ends in a delimiter has unnamed columns at its end, which a row may leave out.
        named_width = max(index for index, name in enumerate(names, 1) if name.strip())
        dialect, backslash_checks = self.dialect, count()
        if self.detect_quoting:
            quoted = uses_quotes(file, self._records(dialect), dialect.delimiter, width)
            dialect = replace(dialect, quoted=quoted)
        for number, lines, fields in self._records(dialect):
            position = f"line {number}"
            if len(lines) > 1 and not self.quoting_given and self._lines_look_like_rows(lines):
                raise self._paired_quotes_error(number, lines)
            if fields is None:
                may_be_escaped = '\\"' in "".join(lines) and not self.quoting_given
                if may_be_escaped and next(backslash_checks) < _MAX_BACKSLASH_CHECKS:
                    self._refuse_backslashes(number, dialect)
                if len(lines) > 1 or lines[0].count('"') == 1:
                    raise self._unclosed_quote_error(number, lines)
                yield reject(file, position, BROKEN_RECORD, lines[0])
            elif not fields[0].strip() and not "".join(fields).strip():
                continue
            elif len(fields) != width and (
                len(fields) < named_width or "".join(fields[named_width:]).strip()
            ):
                if len(lines) > 1:
                    position = f"lines {number} to {number + len(lines) - 1}"
                yield reject(file, position, WRONG_FIELD_COUNT, lines[0])
            elif (
                width > 1
                and fields[1:2] == names[1:2]
                and [fields[0].removeprefix(BOM), *fields[1:]] == names
            ):
                yield reject(file, position, REPEATED_HEADER, lines[0])
            else:
                fields += [""] * (width - len(fields))
                label = None if label_index is None else fields[label_index]
                extras = tuple([fields[index] for index in extra_indexes]) if extra_indexes else ()
                yield checked_row(fields[text_index], label, file, position, extras)

    def _records(self, dialect: Dialect) -> Iterator[Record]:
        """Read the file from its start, and yield the records below the header, parsed in `dialect`."""
        lines = islice(decoded_lines(self.file, self.encoding), self.skipped_lines, None)
        return split_records(lines, dialect, self.skipped_lines + 1)

    def _refuse_backslashes(self, number: int, dialect: Dialect) -> None:
        """Raise a UsageError if the broken record at line `number` parses once backslashes are escapes.

        Spark and MySQL write quotes that way, and the message names the setting that reads them.
        """
        escaped = replace(dialect, backslashes=True)
        # The record may go on past the line at which it broke.
        rest = islice(decoded_lines(self.file, self.encoding), number - 1, None)
        _, _, fields = next(split_records(rest, escaped))
        if fields is not None and len(fields) == len(self.names):
            raise UsageError(
                f"{self.file}, line {number}: a quote is escaped with a backslash, as Spark writes it. "
                "Pass `quoting='backslash'`, or `quoting='quoted'` to skip such rows."
            )

    def _lines_look_like_rows(self, lines: list[str]) -> bool:
        """Return whether each of the `lines` of one quoted record could be a whole row by itself.

        If so, two stray quotes may have merged several rows. Each line must have the right number of fields.
        The labels must be all numbers or all words, or, if there are no labels, the extra cells must be
        numbers.
        """
        rows = [line.split(self.dialect.delimiter) for line in lines if not line.isspace()]
        if any(len(row) != len(self.names) for row in rows):
            return False
        if self.label_index is None:
            cells = [row[index][:MAX_LABEL_CHARS] for row in rows for index in self.extra_indexes]
            values = [label_value(cell) for cell in cells if cell.strip()]
            return bool(values) and all(isinstance(value, float) for value in values)
        labels = [row[self.label_index] for row in rows]
        # In prose a space follows each comma.
        is_prose = not self.dialect.padded and any(label.startswith(" ") for label in labels)
        return not is_prose and len({type(label_value(label[:MAX_LABEL_CHARS])) for label in labels}) == 1

    def _paired_quotes_error(self, number: int, lines: list[str]) -> UsageError:
        """Return the error for a quoted record at line `number` whose `lines` each look like a row."""
        last = number + len(lines) - 1
        return UsageError(
            f"{self.file}, line {number}: a quote opens here, but lines {number} to {last} "
            "each look like a whole row. Pass `quoting='none'` if they are, "
            "or `quoting='quoted'` for one text."
        )

    def _unclosed_quote_error(self, number: int, lines: list[str]) -> UsageError:
        """Return the error for a quote that opens at line `number` and is not closed within `lines`."""
        too_long = sum(map(len, lines)) > MAX_RECORD_CHARS
        extent = (
            f"within the limit of {MAX_RECORD_CHARS:,} characters"
            if too_long
            else f"properly by line {number + len(lines) - 1}"
        )
        return UsageError(
            f"{self.file}, line {number}: a quote opens here and is not closed {extent}. "
            "Mend that row, or pass `quoting='none'` if the file's quotes are part of its texts."
        )


def delimited_parts(file: str, format: str | None, options: ReadOptions) -> list[Part]:
    """Find a CSV or TSV file's header, delimiter and columns, and return the file as a single part.

    `format` is "csv", "tsv", or None if neither the user nor the file's name says which. A blank file gives
    no part.
    """
    head = _read_head(file, options.encoding)
    if not any(line.strip() for line in head):
        return []
    preferred = "\t" if format == "tsv" else ","
    delimiters = options.separator or preferred + _DELIMITERS.replace(preferred, "")
    if options.columns is None:
        skipped_lines, delimiter = _find_header(head, delimiters, options)
        header = head[skipped_lines - 1]
        names = split_line(header, delimiter)
        padded = delimiter != " " and header.count(delimiter + " ") >= header.rstrip().count(delimiter) > 0
    else:
        skipped_lines, header, names, padded = 0, "", list(options.columns), False
        delimiter = _fitting_delimiter(file, head, delimiters, len(names), format)
    indexes = choose_columns(file, names, options, "" if options.columns else _ADVICE)
    if len(names) == 1 and options.separator is None:
        delimiter = _NO_DELIMITER
    may_be_unquoted = delimiter == "\t" or (delimiter == _NO_DELIMITER and format != "csv")
    part = DelimitedPart(
        file=file,
        labelled=indexes.label is not None,
        estimated_bytes=estimated_size(file),
        encoding=options.encoding,
        dialect=Dialect(
            delimiter,
            quoted=options.quoting != "none",
            padded=padded,
            backslashes=options.quoting == "backslash",
        ),
        detect_quoting=options.quoting is None and may_be_unquoted and '"' not in header,
        quoting_given=options.quoting is not None,
        skipped_lines=skipped_lines,
        names=tuple(names),
        text_index=indexes.text,
        label_index=indexes.label,
        extra_indexes=indexes.extras,
        extra_names=tuple(names[index] for index in indexes.extras),
    )
    return [part]


def _read_head(file: str, encoding: str) -> list[str]:
    """Return the file's first lines, until HEAD_LINES are not blank or MAX_TEXT_CHARS are passed."""
    head: list[str] = []
    size = n_filled = 0
    for line in decoded_lines(file, encoding):
        head.append(line)
        size += len(line)
        if not line.isspace():
            n_filled += 1
        if size > MAX_TEXT_CHARS and not n_filled:
            raise UsageError(f"{file} starts with over {MAX_TEXT_CHARS:,} blank characters. Remove them.")
        if size > MAX_TEXT_CHARS or n_filled == HEAD_LINES:
            break
    return head


class _HeaderCandidate(NamedTuple):
    """A line that may be the header when it is split by `delimiter`. The smallest candidate is the best."""

    rank: tuple[int, ...]
    preference: int  # the delimiter's index among those that are tried, which breaks ties
    number: int
    delimiter: str


def _find_header(head: list[str], delimiters: str, options: ReadOptions) -> tuple[int, str]:
    """Return the header's 1-based line number in `head`, and which of `delimiters` splits it.

    The header is the first of the lines that name the most wanted columns. If no line names any, it is the
    first line with several fields, so that the error about the missing column can list them.
    """
    wanted = {name_key(column.name) for column in options.wanted}
    candidates = []
    for preference, delimiter in enumerate(delimiters):
        widest_above = 0  # the most fields in any line since the last blank one
        for number, line in enumerate(head, 1):
            names = set(split_line(line[:_MAX_HEADER_CHARS], delimiter)) - {""} if line.strip() else set()
            n_matches = len(wanted.intersection(map(name_key, names)))
            # A single match below lines that are just as wide is a row whose text is, say, "text". Taking it
            # for the header would lose the rows above it.
            if n_matches == 1 and len(names) <= widest_above:
                n_matches = 0
            rank: tuple[int, ...]
            if n_matches:
                rank = (-n_matches, number, -len(names))
            else:
                is_blank, is_one_field = not names, len(names) < 2
                rank = (0, is_blank, is_one_field, number)
            candidates.append(_HeaderCandidate(rank, preference, number, delimiter))
            widest_above = max(widest_above, len(names)) if names else 0
    best = min(candidates)
    return best.number, best.delimiter


def _fitting_delimiter(file: str, head: list[str], delimiters: str, width: int, format: str | None) -> str:
    """Return the delimiter that splits the most records of `head` into exactly `width` fields.

    This is for a file with no header. A UsageError is raised if none of `delimiters` fits, or if several tie
    and `format` does not favour one of them.
    """

    def count_fitting_records(delimiter: str) -> int:
        return max(
            sum(
                len(fields or ()) == width for _, _, fields in split_records(head, Dialect(delimiter, quoted))
            )
            for quoted in (True, False)
        )

    if width == 1:
        return delimiters[0]
    counts = {delimiter: count_fitting_records(delimiter) for delimiter in delimiters}
    best = [delimiter for delimiter, count in counts.items() if count == max(counts.values())]
    if not counts[best[0]]:
        first = next(line for line in head if line.strip())
        raise UsageError(
            f"`columns` names {width} columns, but {file} has no row of {width} fields near its start, "
            f"which is {first[:80]!r}. Name every column, and give an unusual separator with `delimiter`."
        )
    if len(best) > 1 and (format is None or best[0] != delimiters[0]):
        raise UsageError(
            f"{file}: {best[0]!r} and {best[1]!r} both split the rows into {width} fields. "
            "Say which separates the columns with `delimiter`."
        )
    return best[0]
