"""The settings that say how to read a corpus, and finding the columns that they name."""

import io
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import pyarrow as pa

from causal_ate.errors import MissingColumnError, UsageError

FORMATS = ("csv", "tsv", "jsonl", "json", "parquet", "texts")
QUOTINGS = ("quoted", "none", "backslash")
# These settings say how a file is laid out, and mean nothing for a table in memory.
FILE_KEYWORDS = ("columns", "encoding", "format", "delimiter", "quoting", "sheet")
LABEL_KEYWORD = "label_column"
CONTEXT_KEYWORD = "context_column"


class Column(NamedTuple):
    """A column to read: its `name` in the data, and the `keyword` of the setting that gave that name."""

    keyword: str
    name: str


@dataclass(frozen=True)
class ReadOptions:
    """The columns to read from a corpus, and the layout of its files.

    Attributes:
        text_column: The name of the column of texts.
        label_column: The name of the column of labels, or None to read no labels.
        label_optional: Whether data that lacks the label column is read without labels, and not refused.
        columns: The names of all columns in order, for a file that has no header.
        encoding: The encoding of text files.
        format: One of FORMATS, or None to tell it from each file's name and first bytes.
        delimiter: The separator of a CSV file's columns, or None to detect it.
        quoting: One of QUOTINGS, or None to detect it.
        sheet: The sheet of a workbook, or None for the one that has the text column.
        text_keyword: The setting by which messages refer to the text column.
        extras: Further columns that every file must have. A row holds their cells in this order.
        every_column: Whether all remaining columns are read too, after `extras`.
    """

    text_column: str = "text"
    label_column: str | None = "label"
    label_optional: bool = False
    columns: tuple[str, ...] | None = None
    encoding: str = "utf-8"
    format: str | None = None
    delimiter: str | None = None
    quoting: str | None = None
    sheet: str | None = None
    text_keyword: str = "text_column"
    extras: tuple[Column, ...] = ()
    every_column: bool = False

    def __post_init__(self) -> None:
        """Raise a UsageError if a setting is empty or unknown, or if two settings name the same column."""
        check_encoding(self.encoding)
        for keyword, name in self.wanted:
            if not name.strip():
                raise UsageError(f"`{keyword}` is empty. Give the name of a column.")
        for first, second in combinations(self.wanted, 2):
            # A column of chats holds both the text and its context. If the column turns out to hold
            # anything else, `choose_columns` refuses it.
            may_be_chat = (first.keyword, second.keyword) == (self.text_keyword, CONTEXT_KEYWORD)
            if first.name == second.name and not may_be_chat:
                raise UsageError(
                    f"`{first.keyword}` and `{second.keyword}` are both {first.name!r}. Change one."
                )
        if self.columns is not None and not any(name.strip() for name in self.columns):
            raise UsageError("`columns` is empty. Name every column in order, such as text and label.")
        if self.format not in (None, *FORMATS):
            raise UsageError(f"`format` {self.format!r} is not known. Choose from {', '.join(FORMATS)}.")
        if self.quoting not in (None, *QUOTINGS):
            raise UsageError(f"`quoting` {self.quoting!r} is not known. Choose from {', '.join(QUOTINGS)}.")
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise UsageError(
                f"`delimiter` {self.delimiter!r} cannot separate columns. "
                "Give the word tab, or one character other than a quote or a line end."
            )

    @property
    def wanted(self) -> list[Column]:
        """The columns to read: the text column, then the label column if labels are read, then the extras."""
        label = [] if self.label_column is None else [Column(LABEL_KEYWORD, self.label_column)]
        return [Column(self.text_keyword, self.text_column), *label, *self.extras]

    @property
    def context_column(self) -> str | None:
        """The name of the context column, or None if none is read. It is always the first of `extras`."""
        if self.extras and self.extras[0].keyword == CONTEXT_KEYWORD:
            return self.extras[0].name
        return None

    def with_context(self, name: str | None) -> "ReadOptions":
        """Return options that also read the column `name` as each row's context. None changes nothing."""
        return self if name is None else replace(self, extras=(Column(CONTEXT_KEYWORD, name), *self.extras))

    @property
    def separator(self) -> str | None:
        """The character that `delimiter` stands for, where "tab" means a tab. It is None if none was set."""
        return "\t" if self.delimiter in ("tab", "\\t") else self.delimiter


def check_encoding(encoding: str) -> None:
    """Raise a UsageError unless `encoding` is a text encoding that Python knows."""
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
    except (LookupError, ValueError) as error:
        raise UsageError(
            f"`encoding` {encoding!r} is not a text encoding. Common ones are utf-8, utf-16 and cp1252."
        ) from error


_MAX_LISTED_NAMES = 30
_LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_WORD_GAP = re.compile(r"[\s_-]+")


class ColumnIndexes(NamedTuple):
    """The indexes of the text, label and extra columns among a file's columns."""

    text: int
    label: int | None
    extras: tuple[int, ...]


def name_key(name: str) -> str:
    """Normalise a column name for matching, so that `Comment Text` and `comment_text` are equal."""
    return _WORD_GAP.sub("_", unicodedata.normalize("NFKC", name).strip().casefold())


def choose_columns(file: str, names: Sequence[str], options: ReadOptions, advice: str = "") -> ColumnIndexes:
    """Find the columns that `options` asks for among a file's column names, and return their indexes.

    Args:
        file: The name of the file or frame, for messages.
        names: The names of all its columns, in order.
        options: The columns to find.
        advice: A sentence to add to the error if the text column is missing.

    Raises:
        UsageError: A required column is missing or ambiguous, or two settings match the same column.
    """
    indexes: dict[str, int] = {}
    for keyword, wanted in options.wanted:
        index = _find_column(file, names, wanted, keyword)
        if index is None:
            if keyword == LABEL_KEYWORD and options.label_optional:
                continue
            raise _missing_column_error(file, names, wanted, keyword, "" if indexes else advice)
        for other_keyword, other_index in indexes.items():
            if other_index == index:
                raise UsageError(
                    f"{file}: `{other_keyword}` and `{keyword}` both name {names[index]!r}. Change one."
                )
        indexes[keyword] = index
    extras = tuple(indexes[keyword] for keyword, _ in options.extras)
    if options.every_column:
        extras += tuple(index for index in range(len(names)) if index not in indexes.values())
    return ColumnIndexes(indexes[options.text_keyword], indexes.get(LABEL_KEYWORD), extras)


def check_flat(file: str, name: str, type: pa.DataType, keyword: str) -> None:
    """Raise a UsageError if the Arrow `type` of the column `name` is nested, such as a list or a map.

    `keyword` is the setting that chose the column. The label column may also hold lists of scalars.
    """
    is_list_of_labels = keyword == LABEL_KEYWORD and isinstance(type, _LIST_TYPES)
    if pa.types.is_nested(type.value_type if is_list_of_labels else type):
        raise UsageError(
            f"{file}: the column {name!r} holds {type}, not one value a row. Choose another with `{keyword}`."
        )


def _find_column(file: str, names: Sequence[str], wanted: str, keyword: str) -> int | None:
    """Return the index of the column called `wanted` among `names`, or None if there is none.

    An exact match wins over one that ignores case, spaces, `_` and `-`. Several matches raise a UsageError.
    """
    exact = [index for index, name in enumerate(names) if name == wanted]
    matches = exact or [index for index, name in enumerate(names) if name_key(name) == name_key(wanted)]
    if len(matches) > 1:
        raise UsageError(
            f"{file} has {len(matches)} columns that `{keyword}` {wanted!r} could mean: "
            f"{_format_names([names[index] for index in matches])}. "
            "Give the exact name, or rename the others."
        )
    return matches[0] if matches else None


def _missing_column_error(
    file: str, names: Sequence[str], wanted: str, keyword: str, advice: str
) -> UsageError:
    """Return the error that says that `file` lacks the column `wanted`, and lists those that it has."""
    error = MissingColumnError(
        f"{file} has no column {wanted!r}. Its columns are: {_format_names(names)}. "
        f"Choose one with `{keyword}`.{advice}"
    )
    error.keyword = keyword
    return error


def _format_names(names: Sequence[str]) -> str:
    """Return the first column names, quoted and joined by commas, and a count of any that are left out."""
    listed = ", ".join(repr(name[:60]) for name in names[:_MAX_LISTED_NAMES]) or "none"
    if len(names) > _MAX_LISTED_NAMES:
        return f"{listed} and {len(names) - _MAX_LISTED_NAMES:,} more"
    return listed
