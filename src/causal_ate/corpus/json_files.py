"""Reads JSON Lines files a line at a time, and JSON arrays by loading them whole."""

import codecs
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

from causal_ate.corpus.chats import CHAT_COLUMNS, chat_text, is_chat
from causal_ate.corpus.labels import list_cell
from causal_ate.corpus.options import ReadOptions, choose_columns, name_key
from causal_ate.corpus.parts import Part
from causal_ate.corpus.rows import (
    BROKEN_RECORD,
    CONTEXT_NOT_TEXT,
    MAX_JSON_ARRAY_BYTES,
    MAX_JSON_DEPTH,
    MAX_RECORD_CHARS,
    MAX_TEXT_CHARS,
    MORE_THAN_TEXT,
    NOT_TEXT,
    Rejected,
    Row,
    checked_row,
    nested_too_deep,
    record_too_long,
    reject,
)
from causal_ate.corpus.streams import (
    BOM,
    compression_of,
    decoded,
    decoded_lines,
    estimated_size,
    open_bytes,
    open_text,
    undecodable,
)
from causal_ate.errors import UsageError

_MAX_RECORD_BYTES = 4 * MAX_RECORD_CHARS
_BLOCK_BYTES = 1 << 16
# Numbers are kept as the strings that the file has, as they are in CSV.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str, strict=False)
_NOT_SPACE = re.compile(r"[^\s\ufeff]")


class JsonRecord(NamedTuple):
    """One record of a JSON file."""

    position: str  # for messages, such as "line 3"
    source: str  # the record as JSON text
    value: object  # the parsed record, or None if the source is not valid JSON


def line_records(file: str, encoding: str) -> Iterator[JsonRecord]:
    """Yield a record for each line of a JSON Lines file that is not blank."""
    for number, line in enumerate(decoded_lines(file, encoding), 1):
        if not line.isspace():
            yield _parse_line(file, f"line {number}", line)


def range_records(file: str, start: int, stop: int) -> Iterator[JsonRecord]:
    """Yield a record for each line that begins at a byte offset in [`start`, `stop`), and is not blank.

    The file must be uncompressed UTF-8. A record's position is its byte offset, since its line number is not
    known.
    """
    with open_bytes(file) as stream:
        offset = stream.seek(max(start - 1, 0))
        # Skip the line that began before `start`. The previous range reads it, or refuses it as too long.
        while start and offset < stop and (rest := stream.readline(_BLOCK_BYTES)):
            offset += len(rest)
            if rest.endswith(b"\n"):
                break
        while offset < stop and (content := stream.readline(_MAX_RECORD_BYTES)):
            position = f"byte {offset}"
            offset += len(content)
            if len(content) == _MAX_RECORD_BYTES:
                raise record_too_long(file, position)
            try:
                line = content.decode()
            except UnicodeDecodeError as error:
                raise undecodable(file, position, "utf-8", error) from error
            if len(line) >= MAX_RECORD_CHARS:
                raise record_too_long(file, position)
            if line.removeprefix(BOM).strip():
                yield _parse_line(file, position, line)


def document_records(file: str, encoding: str) -> Iterator[JsonRecord]:
    """Load a whole JSON file, and yield a record for each element of a top-level array.

    A top-level object, which may span several lines, is one record. ijson would stream the file, but it
    refuses the NaN that Python writes, and puts "?" for half a surrogate pair.
    """
    for number, value in enumerate(_top_level_values(file, _read_document(file, encoding)), 1):
        position = f"record {number}"
        _check_depth(file, position, value)
        yield JsonRecord(position, json.dumps(value, ensure_ascii=False), value)


def _read_document(file: str, encoding: str) -> str:
    """Return a JSON file's whole text, or raise a UsageError if it is over MAX_JSON_ARRAY_BYTES."""
    with open_bytes(file) as stream:
        content = stream.read(MAX_JSON_ARRAY_BYTES + 1)
    if len(content) > MAX_JSON_ARRAY_BYTES:
        raise UsageError(
            f"{file} is larger than the limit of {MAX_JSON_ARRAY_BYTES >> 20} MiB for a JSON array. "
            "Save it as JSON Lines, which may be of any size: jq -c '.[]' FILE > NEW.jsonl"
        )
    return decoded(file, content, encoding)


def _top_level_values(file: str, document: str) -> Iterator[object]:
    """Parse the JSON values that follow one another in `document`, and yield each, or an array's elements."""
    end = 0
    while start := _NOT_SPACE.search(document, end):
        try:
            value, end = _DECODER.raw_decode(document, start.start())
        except RecursionError:
            raise nested_too_deep(file, f"after character {end:,}") from None
        except json.JSONDecodeError as error:
            raise UsageError(
                f"{file}, line {error.lineno}, column {error.colno}: the JSON is broken or cut short "
                f"({error.msg}, near {document[max(error.pos - 30, 0) : error.pos + 30]!r}). Mend it, or if "
                "the file has one record per line, pass `format='jsonl'`."
            ) from error
        yield from value if isinstance(value, list) else [value]


def _parse_line(file: str, position: str, line: str) -> JsonRecord:
    """Parse one line of JSON Lines, ignoring a trailing comma. Broken JSON gives a record of value None."""
    source = line.removeprefix(BOM).strip().removesuffix(",")
    try:
        value = _DECODER.decode(source)
    except RecursionError:
        raise nested_too_deep(file, position) from None
    except json.JSONDecodeError:
        return JsonRecord(position, source, None)
    if source.count("{") + source.count("[") > MAX_JSON_DEPTH:
        _check_depth(file, position, value)
    return JsonRecord(position, source, value)


def _check_depth(file: str, position: str, value: object, depth: int = 1) -> None:
    """Raise a UsageError if `value`, which lies at level `depth`, nests deeper than MAX_JSON_DEPTH."""
    if isinstance(value, dict | list):
        if depth > MAX_JSON_DEPTH:
            raise nested_too_deep(file, position)
        for inner in value.values() if isinstance(value, dict) else value:
            _check_depth(file, position, inner, depth + 1)


HEAD_RECORDS = 1_000  # a wanted field must occur among this many records
_START_CHARS = 4_096
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"|\s*\[\s*\]\s*$')
_SPANS_LINES = re.compile(r"\s*(\[|\{\s*\n)")
_ADVICE = " A JSON file must be an array of objects, or have one object per line."

# The keys that lead to a field of a record.
_Path = tuple[str, ...]
# A file's fields, each with the number of messages in the longest chat that it holds, or 0 if it holds none.
_ChatLengths = dict[_Path, int]


@dataclass(frozen=True)
class JsonPart(Part):
    """A JSON file, or a byte range of a JSON Lines file, with the paths of the fields to read."""

    encoding: str
    one_per_line: bool
    text_path: _Path
    label_path: _Path | None
    extra_paths: tuple[_Path, ...]
    context_path: _Path | None  # equal to `text_path` if the context is the earlier messages of its chat
    byte_range: tuple[int, int] | None = None  # the start and stop, or None for the whole file

    def read(self) -> Iterator[Row | Rejected]:
        """Yield a row or a rejection for each record. A context, if one is read, is the first extra cell."""
        file, label_path = self.file, self.label_path
        records = (
            range_records(file, *self.byte_range)
            if self.byte_range
            else _records(file, self.encoding, self.one_per_line)
        )
        for position, source, value in records:
            if not isinstance(value, dict):
                yield reject(file, position, BROKEN_RECORD, source)
                continue
            try:
                text, *context = self._text_and_context(value)
            except _NoTextError as error:
                yield reject(file, position, str(error), source)
                continue
            label = None if label_path is None else _label_cell(_field_at(value, label_path))
            extras = (*context, *[_extra_cell(_field_at(value, path)) for path in self.extra_paths])
            yield checked_row(text, label, file, position, extras)

    def _text_and_context(self, record: dict[str, Any]) -> list[str]:
        """Return `[text]` from `record`, or `[text, context]` if a context is read.

        A chat's text is its last message, and its earlier messages go at the end of the context. A text or a
        context that is neither a string nor a chat of plain text raises a `_NoTextError`.
        """
        value = _field_at(record, self.text_path)
        earlier_messages = []
        if is_chat(value):
            earlier_messages = value[:-1]
            text = _as_text(value[-1:], NOT_TEXT)
        elif isinstance(value, list):
            raise _NoTextError(NOT_TEXT)
        else:
            text = _as_text(value, NOT_TEXT)
        if self.context_path is None:
            return [text]
        context_value = None if self.context_path == self.text_path else _field_at(record, self.context_path)
        contexts = [_as_text(context_value, CONTEXT_NOT_TEXT), _as_text(earlier_messages, CONTEXT_NOT_TEXT)]
        return [text, "\n".join(context for context in contexts if context)]


class _NoTextError(Exception):
    """A record has no usable text or context. The message is the reason for which its row is rejected."""


def _as_text(value: object, reason: str) -> str:
    """Return a string as it is, None as "", and a list of chat messages as their joined text.

    Any other value raises a `_NoTextError` with `reason`, or with MORE_THAN_TEXT if it is a chat that holds
    an image or a tool call.
    """
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, list) and (text := chat_text(value)) is not None:
        return text
    raise _NoTextError(MORE_THAN_TEXT if is_chat(value) else reason)


def starts_as_json(file: str, encoding: str) -> bool:
    """Return whether the file's first characters look like a JSON object or an array of objects."""
    return bool(_JSON_START.match(_read_start(file, encoding)))


def json_parts(file: str, options: ReadOptions, part_bytes: int) -> list[Part]:
    """Find the wanted fields in a JSON file's first records, and divide the file into parts.

    Uncompressed UTF-8 JSON Lines are cut every `part_bytes` bytes. Any other file is a single part, and a
    file with no records gives none.
    """
    start = _read_start(file, options.encoding)
    one_per_line = options.format == "jsonl" or not _SPANS_LINES.match(start)
    chat_lengths = _head_fields(file, _records(file, options.encoding, one_per_line), options)
    if chat_lengths is None:
        return []
    text, label, extras = _choose_paths(file, chat_lengths, options)
    size = estimated_size(file)
    extra_names = tuple(map(".".join, extras))
    context = None
    if options.context_column is not None:
        context, extras = extras[0], extras[1:]
    notes = []
    if context is None and chat_lengths[text] > 1:
        notes.append(
            "Only the last message of each chat is read. For the classifier to get the earlier ones too, "
            f"build or probe with `context_column={'.'.join(text)!r}`."
        )
    whole_file = JsonPart(
        file=file,
        labelled=label is not None,
        estimated_bytes=size,
        encoding=options.encoding,
        one_per_line=one_per_line,
        text_path=text,
        label_path=label,
        extra_paths=extras,
        context_path=context,
        extra_names=extra_names,
        notes=tuple(notes),
    )
    is_utf8 = codecs.lookup(options.encoding).name in ("utf-8", "utf-8-sig")
    if size <= part_bytes or not one_per_line or not is_utf8 or compression_of(file):
        return [whole_file]
    ranges = [(offset, min(offset + part_bytes, size)) for offset in range(0, size, part_bytes)]
    return [
        replace(whole_file, byte_range=(begin, end), estimated_bytes=end - begin) for begin, end in ranges
    ]


def _read_start(file: str, encoding: str) -> str:
    """Return the first few thousand characters of a text file, without a byte-order mark."""
    with open_text(file, encoding) as text:
        try:
            return text.read(_START_CHARS).removeprefix(BOM)
        except UnicodeError as error:
            raise undecodable(file, "near its start", encoding, error) from error


def _records(file: str, encoding: str, one_per_line: bool) -> Iterator[JsonRecord]:
    """Iterate over a file's records: a line at a time if `one_per_line`, or else loaded whole."""
    return line_records(file, encoding) if one_per_line else document_records(file, encoding)


def _head_fields(file: str, records: Iterator[JsonRecord], options: ReadOptions) -> _ChatLengths | None:
    """Return the fields that occur in the first `records`, or None if the file has no records.

    Each field's path maps to the length of the longest chat that it holds, or to 0. A UsageError is raised if
    those records are not objects, or if the file is one object that holds a whole table.
    """
    chat_lengths: _ChatLengths = {}
    size = count = 0
    first = None
    for record in islice(records, HEAD_RECORDS):
        first = first or record
        count += 1
        if isinstance(record.value, dict):
            for path, value in _leaf_fields(record.value):
                chat_lengths[path] = max(chat_lengths.get(path, 0), len(value) if is_chat(value) else 0)
        size += len(record.source)
        if size > MAX_TEXT_CHARS:
            break
    if first and not chat_lengths:
        raise UsageError(
            f"{file} does not start with JSON objects, but with {first.source[:80]!r}.{_ADVICE} "
            "For another kind of file, pass `format`."
        )
    if first and count == 1 and isinstance(first.value, dict) and not any(chat_lengths.values()):
        _refuse_whole_table(file, first.value, options)
    return chat_lengths if first else None


def _refuse_whole_table(file: str, value: dict[str, Any], options: ReadOptions) -> None:
    """Raise a UsageError if `value`, a file's only object, holds a whole table and not a single row.

    It may be in one of pandas' layouts, or have its rows under one key. The message says how to convert it.
    """
    texts = _field_at(value, tuple(options.text_column.split(".")))
    list_keys = [key for key, item in value.items() if isinstance(item, list) and item and key != "columns"]
    row_keys = [key for key in list_keys if isinstance(value[key][0], dict | list)]
    if isinstance(texts, dict | list):
        layout, load = "column by column, as pandas' to_json does by default", "pd.read_json(FILE)"
    elif texts is not None or options.text_column in value:
        return
    elif row_keys == ["data"] and "columns" in value:
        layout, load = "in pandas' split layout", 'pd.read_json(FILE, orient="split")'
    elif row_keys:
        layout, load = (
            f"under the key {row_keys[0]!r}",
            f"pd.DataFrame(json.load(open(FILE))[{row_keys[0]!r}])",
        )
    elif all(isinstance(item, dict) and options.text_column in item for item in value.values()):
        layout, load = "under a key for each row", 'pd.read_json(FILE, orient="index")'
    else:
        return
    raise UsageError(
        f"{file} is one object that holds its rows {layout}.{_ADVICE} Convert it with "
        f'{load}.to_json(NEW, orient="records", lines=True).'
    )


def _leaf_fields(record: dict[str, Any], parent: _Path = ()) -> Iterator[tuple[_Path, object]]:
    """Yield the path and value of each field of `record`, descending into objects that are not empty."""
    for key, value in record.items():
        if isinstance(value, dict) and value:
            yield from _leaf_fields(value, (*parent, key))
        else:
            yield (*parent, key), value


def _choose_paths(
    file: str, chat_lengths: _ChatLengths, options: ReadOptions
) -> tuple[_Path, _Path | None, tuple[_Path, ...]]:
    """Return the paths of the text field, of the label field or None, and of the extra fields.

    They are chosen among the keys of `chat_lengths`. If the text column has its default name and the file
    lacks it, a usual column of chats such as "messages" is read instead.
    """
    # Records may spell one key in several ways. `_field_at` allows for that, so the spellings count as one
    # column, and not as an ambiguous choice.
    wanted = {column.name for column in options.wanted}
    spellings: dict[str, _Path] = {}
    for path in chat_lengths:
        name = ".".join(path)
        if name in wanted or name_key(name) not in spellings:
            spellings[name_key(name)] = path
    distinct = list(spellings.values())
    chat_keys = [name for name, path in spellings.items() if chat_lengths[path]]
    if options.text_column == ReadOptions.text_column and options.text_column not in spellings:
        chat_columns = (name for name in CHAT_COLUMNS if name in chat_keys)
        options = replace(options, text_column=next(chat_columns, options.text_column))
    # A column of chats may be both the text and the context. `choose_columns` refuses a column that is named
    # twice, so the context is taken out of the extras and put back afterwards.
    text_key = name_key(options.text_column)
    is_own_context = text_key in chat_keys and text_key == name_key(options.context_column or "")
    if is_own_context:
        options = replace(options, extras=options.extras[1:])
    text, label, extras = choose_columns(file, [".".join(path) for path in distinct], options, _ADVICE)
    if is_own_context:
        extras = (text, *extras)
    label_path = None if label is None else distinct[label]
    return distinct[text], label_path, tuple(distinct[index] for index in extras)


def _field_at(value: Any, path: _Path) -> object:
    """Return the value at `path` in nested objects, or None if it is absent.

    A key that is not there exactly is matched as column names are, ignoring case, spaces, `_` and `-`.
    """
    for key in path:
        if not isinstance(value, dict):
            return None
        if key in value:
            value = value[key]
        else:
            value = next((value[other] for other in value if name_key(other) == name_key(key)), None)
    return value


def _extra_cell(value: object) -> str:
    """Return the value of an extra field as a string: "" for None, and JSON for anything but a string.

    Only null and an absent key give an empty cell in place of a value, because a caller may give an empty
    cell a meaning.
    """
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value)


def _label_cell(label: object) -> str:
    """Return a JSON label as a string: "true" or "false", JSON for a list or an object, and "" for null."""
    if isinstance(label, bool):
        return "true" if label else "false"
    if isinstance(label, list | dict):
        return list_cell(label)
    return label if isinstance(label, str) else ""
