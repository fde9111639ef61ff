"""Reads the entries of a file that lists words: plain lines, a CSV column, or a JSON or YAML list."""

import csv
import json
import posixpath
import re
from collections.abc import Iterable
from typing import NamedTuple

from causal_ate.corpus.streams import compression_of, read_list
from causal_ate.errors import UsageError

_REMEDY = "Save it as plain text, with one term on each line."
_UNSUPPORTED_FORMATS = {
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers"], "a workbook"),
    **dict.fromkeys([".doc", ".docx", ".odt", ".rtf", ".pdf"], "a document"),
    **dict.fromkeys([".jsonl", ".ndjson"], "JSON Lines"),
    **dict.fromkeys([".arrow", ".feather"], "Arrow"),
    **dict.fromkeys([".htm", ".html"], "HTML"),
    **dict.fromkeys([".js", ".py", ".ts"], "source code"),
    ".parquet": "Parquet",
    ".toml": "TOML",
    ".xml": "XML",
}

# A sign that touches a word is part of the term, as in #metoo and c#.
_COMMENT = re.compile(r"(?:^|\s)(?:#(?:$|[\s#!*=~-])|//).*|^\s*;\s.*")
_HASHTAG_AMONG_WORDS = re.compile(r"^#\w\S*\s+\w|\w\S*\s+#\w")
# A heading, a key with its value, a numbered item or a tag, whose other parts would be read as words.
_STRUCTURE = re.compile(r"^\[.*\]$|^[{<].*[}>]$|\w[\"']?:(?:\s|$)|\s=\s|^\d+[.)]\s")

# The names of a column of terms. A table may have one of each kind, and then the specific one is read.
_SPECIFIC_HEADER = re.compile(
    r"(?:\w+ )*(?:words|terms|keywords|phrases)|(?:identity )?(?:word|term|keyword|phrase)"
)
# pandas calls an unnamed column 0.
_GENERIC_HEADER = re.compile(
    r"(?:token|text|group|name|value|item|lemma)s?|identity|identities|entry|(?:word|block) ?list|0"
)
_MAY_BE_HEADER = re.compile(r"_|[\s-](?:word|term|name|list)$", re.IGNORECASE)
_MAX_TITLE_ROWS = 5


class Entry(NamedTuple):
    """One entry of a list, without its comment and outer spaces."""

    text: str
    position: str  # for a message, such as "line 3"


def entries_of_items(items: Iterable[str]) -> list[Entry]:
    """Return the entries of a Python list of strings, without comments and blank items.

    The items may be the lines of a file that the user read, so they may have comments too.
    """
    return _without_comments(items, "item")


def entries_of_file(location: str, encoding: str, name: str) -> list[Entry]:
    """Read the list file at `location`, and return its entries without comments or a header.

    The file's ending gives its format. `name` is what messages call the file.
    """
    stem, ending = posixpath.splitext(location.lower())
    if compression_of(location):
        ending = posixpath.splitext(stem)[1]
    if ending in _UNSUPPORTED_FORMATS:
        raise UsageError(f"{name} is {_UNSUPPORTED_FORMATS[ending]}, which is not read as a list. {_REMEDY}")
    lines = read_list(location, encoding)
    content = "\n".join(lines)
    # A pipe has no name to tell its format by.
    if ending == ".json" or re.match(r'\s*[\[{]\s*"', content):
        return _structured_entries(content, "JSON", name)
    if ending in (".yaml", ".yml"):
        return _structured_entries(content, "YAML", name)
    entries = _without_comments(lines, "line")
    if ending in (".csv", ".tsv", ".tab"):
        return _csv_entries(lines, entries, name)
    for entry in entries:
        _check_line(entry, name)
    return entries


def _without_comments(lines: Iterable[str], unit: str) -> list[Entry]:
    """Strip the comments from `lines`, and return an entry for each that is not then blank.

    `unit` is the word for its position in messages: "line" or "item".
    """
    texts = (_COMMENT.sub("", line).strip() for line in lines)
    return [Entry(text, f"{unit} {number}") for number, text in enumerate(texts, 1) if text]


def _check_line(entry: Entry, name: str) -> None:
    """Raise a UsageError if `entry` may be a heading, markup or a term with a comment, and not one term.

    An entry in double quotes always passes. `name` is what messages call the list.
    """
    if entry.text.startswith('"') and entry.text.endswith('"'):
        return
    opening = f"{name}, {entry.position}: {entry.text[:60]!r}"
    if _HASHTAG_AMONG_WORDS.search(entry.text):
        raise UsageError(
            f"{opening} may hold a comment or a hashtag. Put a space after the # of a comment, or double "
            "quotes around a term."
        )
    if _STRUCTURE.search(entry.text):
        raise UsageError(
            f"{opening} looks like a heading or markup, and not one term. Remove it, or put double quotes "
            "around a term. A YAML file's name must end in .yaml."
        )


def _structured_entries(content: str, format: str, name: str) -> list[Entry]:
    """Parse `content` as the `format` "JSON" or "YAML", and return the entries of its one list of strings.

    The list may stand alone or under a single key. Anything else raises a UsageError about `name`.
    """
    import yaml

    try:
        if format == "JSON":
            document = json.loads(content, parse_int=str, parse_float=str)
        else:
            # The base loader keeps every value as text, where others would turn `no` into False.
            document = yaml.load(content, yaml.BaseLoader)
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        cause = " ".join(str(error).split())
        raise UsageError(f"{name} is not valid {format} ({cause:.200}). {_REMEDY}") from error
    if isinstance(document, dict) and len(document) == 1:
        (document,) = document.values()
    if not isinstance(document, list):
        raise UsageError(f"{name} is {format}, but does not hold just one list of strings. {_REMEDY}")
    for number, item in enumerate(document, 1):
        if not isinstance(item, str) or (not item and format == "YAML"):
            raise UsageError(
                f"{name}, item {number}: this {format} list has {item!r:.60} in place of a term. Give each "
                "as a string in double quotes."
            )
    return entries_of_items(document)


def _csv_entries(lines: list[str], entries: list[Entry], name: str) -> list[Entry]:
    """Return the entries in the column of terms that the header of a CSV or TSV file names.

    `lines` are the file's lines, and `entries` are those lines read as a plain list. A file with no header
    gives `entries`. A first line that may be some other header raises a UsageError about `name`.
    """
    # A comment's line is left blank, so that the rows keep their lines' numbers.
    rows = [line if _COMMENT.sub("", line).strip() else "" for line in lines]
    filled = [index for index, row in enumerate(rows) if re.search(r'[^\s,;|"]', row)]
    if filled and (header := _parse_header(rows[filled[0]], [_SPECIFIC_HEADER])):
        return _column_entries(rows, filled[0], header, name)
    # A row of titles such as "Group 1" may stand above the true header.
    for index in filled[1:_MAX_TITLE_ROWS]:
        if _parse_header(rows[index], [_SPECIFIC_HEADER]):
            raise UsageError(
                f"{name}, line {index + 1}: {rows[index][:60]!r} looks like this CSV file's header. Remove "
                "the lines above it, or if they are terms, add a first line that says: word"
            )
    if filled and (header := _parse_header(rows[filled[0]], [_SPECIFIC_HEADER, _GENERIC_HEADER])):
        return _column_entries(rows, filled[0], header, name)
    if entries and _first_may_be_header(entries):
        raise UsageError(
            f"{name}, {entries[0].position}: {entries[0].text[:60]!r} may be this CSV file's header or a "
            "term. Make the first line a header that calls the column of terms: word"
        )
    for entry in entries:
        _check_line(entry, name)
    return entries


class _Header(NamedTuple):
    """The header of a CSV list: its delimiter, its cells, and the index of the column of terms."""

    delimiter: str
    cells: list[str]
    column: int


def _parse_header(line: str, patterns: Iterable[re.Pattern[str]]) -> _Header | None:
    """Parse `line` as a header in which one column's name matches one of `patterns`.

    The first pattern that matches any column decides. Return None if none does, or if it matches several.
    """
    delimiter = max(",;\t|", key=line.count)
    cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True))
    names = [" ".join(re.findall(r"[^\W_]+", cell.lower())) for cell in cells]
    for pattern in patterns:
        columns = [column for column, cell in enumerate(names) if pattern.fullmatch(cell)]
        if columns:
            return _Header(delimiter, cells, columns[0]) if len(columns) == 1 else None
    return None


def _first_may_be_header(entries: list[Entry]) -> bool:
    """Return whether the first of `entries` looks like a header rather than a term.

    It does if it alone has capitals, reads like a column's name, as "bad_words" does, or has several fields.
    """
    first, *others = (entry.text for entry in entries)
    is_the_only_capital = first != first.lower() and "".join(others).islower()
    return is_the_only_capital or bool(_MAY_BE_HEADER.search(first) or re.search(r"\w\W*[,;\t|]\W*\w", first))


def _column_entries(rows: list[str], header_row: int, header: _Header, name: str) -> list[Entry]:
    """Return the entries in the column of terms, from the `rows` below the 0-based index `header_row`.

    Blank rows and repeats of the header are skipped. A row that does not fit the header raises a UsageError
    about `name`.
    """
    entries = []
    for number, row in enumerate(rows[header_row + 1 :], header_row + 2):
        try:
            cells = next(csv.reader([row], delimiter=header.delimiter, skipinitialspace=True, strict=True))
        except csv.Error as error:
            raise UsageError(
                f"{name}, line {number}: this is not a row of CSV ({error}). {_REMEDY}"
            ) from error
        if not "".join(cells).strip() or cells == header.cells:  # files that were joined repeat their header
            continue
        if len(cells) <= header.column or "".join(cells[len(header.cells) :]).strip():
            raise UsageError(
                f"{name}, line {number}: {row[:60]!r} does not have the columns of this CSV file's header. "
                "List one term in each row."
            )
        if text := _COMMENT.sub("", cells[header.column]).strip():
            entries.append(Entry(text, f"line {number}"))
    return entries
