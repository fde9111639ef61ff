"""Parquet, Arrow and Feather files. The last two are also what a `datasets` folder holds."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import repeat

import pyarrow as pa
import pyarrow.parquet as pq

from causal_ate.corpus.cells import arrow_strings, cells_of
from causal_ate.corpus.frames import Frame, arrow_frame, frame_parts
from causal_ate.corpus.options import LABEL_KEYWORD, ReadOptions, check_flat, choose_columns
from causal_ate.corpus.parts import Part
from causal_ate.corpus.rows import MAX_TEXT_CHARS, Rejected, Row, checked_row, text_too_long
from causal_ate.corpus.streams import estimated_size
from causal_ate.errors import UsageError
from causal_ate.runtime import storage

# Few, because a small dictionary page can expand to a longest text in every row.
_BATCH_ROWS = 256
_BUFFER_BYTES = 1 << 20
# Four bytes a character, and room for the page's header and statistics.
_MAX_TEXT_BYTES = 5 * MAX_TEXT_CHARS

_Path = tuple[str, ...]


@dataclass(frozen=True)
class ParquetPart(Part):
    text_path: _Path
    label_path: _Path | None
    extra_paths: tuple[_Path, ...]
    row_groups: range
    first_row: int

    def read(self) -> Iterator[Row | Rejected]:
        columns = [".".join(path) for path in (self.text_path, self.label_path, *self.extra_paths) if path]
        number = self.first_row
        with _open(self.file, f"at or after row {number}") as parquet:
            for batch in parquet.iter_batches(_BATCH_ROWS, self.row_groups, columns, use_threads=False):
                labels = _any_cells(_column(batch, self.label_path)) if self.label_path else repeat(None)
                cells = [_any_cells(_column(batch, path)) for path in self.extra_paths]
                extras = zip(*cells, strict=True) if cells else repeat(())
                for text, label, extra in zip(_strings(batch, self.text_path), labels, extras, strict=False):
                    yield checked_row(text, label, self.file, f"row {number}", extra)
                    number += 1


def parquet_parts(file: str, options: ReadOptions, part_bytes: int) -> list[Part]:
    with _open(file, "in its footer") as parquet:
        metadata, leaves = parquet.metadata, list(_leaves(parquet.schema_arrow))
    types = dict(leaves)
    text, label, extras = choose_columns(file, [".".join(path) for path, _ in leaves], options)
    text_path, label_path = leaves[text][0], None if label is None else leaves[label][0]
    extra_paths = tuple(leaves[index][0] for index in extras)
    names = tuple(map(".".join, extra_paths))
    keywords = (options.text_keyword, LABEL_KEYWORD, *(column.keyword for column in options.extras))
    for keyword, path in zip(keywords, (text_path, label_path, *extra_paths), strict=False):
        if path:
            check_flat(file, ".".join(path), types[path], keyword)
    stored = [metadata.schema.column(index).path for index in range(metadata.num_columns)]
    text_index = stored.index(".".join(text_path))
    parts: list[Part] = []
    first_group = first_row = rows = size = 0
    for index in range(metadata.num_row_groups):
        group = metadata.row_group(index)
        text_bytes = group.column(text_index).total_uncompressed_size
        if text_bytes > _MAX_TEXT_BYTES * max(group.num_rows, 1):
            raise text_too_long(file, f"row group {index + 1}")
        rows += group.num_rows
        size += text_bytes
        if size >= part_bytes or index == metadata.num_row_groups - 1:
            groups = range(first_group, index + 1)
            layout = text_path, label_path, extra_paths, groups, first_row + 1
            parts.append(ParquetPart(file, label is not None, size, *layout, extra_names=names))
            first_group, first_row, size = index + 1, rows, 0
    return parts


@contextmanager
def _open(file: str, place: str) -> Iterator[pq.ParquetFile]:
    with storage.open_binary(file) as stream:
        try:
            yield pq.ParquetFile(
                stream, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
            )
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise UsageError(
                f"{file} is not a readable Parquet file: the fault is {place} ({str(error)[:200]!r}). "
                "Copy or write it again, or name its real format with `format`."
            ) from error


def _leaves(fields: Iterable[pa.Field], parent: _Path = ()) -> Iterator[tuple[_Path, pa.DataType]]:
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _leaves(field.type, (*parent, field.name))
        else:
            yield (*parent, field.name), field.type


def _strings(batch: pa.RecordBatch, path: _Path) -> list[str]:
    return arrow_strings(_column(batch, path))


def _any_cells(column: pa.Array) -> list[str]:
    return [cell if isinstance(cell, str) else cell.excerpt for cell in cells_of(column)]


def _column(batch: pa.RecordBatch, path: _Path) -> pa.Array:
    column = batch.column(path[0])
    for name in path[1:]:
        # Unlike `field`, `flatten` carries over the nulls of the struct itself.
        column = column.flatten()[column.type.get_field_index(name)]
    return column


FILE_MAGIC, STREAM_MAGIC = b"ARROW1", b"\xff\xff\xff\xff"

_PART_BYTES = 4 << 20


@dataclass(frozen=True)
class ArrowPart(Part):
    options: ReadOptions

    def read(self) -> Iterator[Row | Rejected]:
        return self.spelt_as(())

    def spelt_as(self, labels: tuple[str, ...]) -> Iterator[Row | Rejected]:
        first_row = 1
        with _open_arrow(self.file) as (_, batches):
            for batch in batches:
                batch.validate(full=True)  # a damaged offset would otherwise crash the process
                for part in frame_parts(
                    _frame(self.file, pa.table(batch)), self.options, _PART_BYTES, first_row
                ):
                    yield from part.spelt_as(labels)
                first_row += len(batch)


def arrow_parts(file: str, options: ReadOptions) -> list[Part]:
    with _open_arrow(file) as (schema, _):
        # One row of nulls goes through every check of the columns.
        blank = pa.table([pa.nulls(1, field.type) for field in schema], schema=schema)
        (first,) = frame_parts(_frame(file, blank), options, _PART_BYTES)
    return [ArrowPart(file, first.labelled, estimated_size(file), options, extra_names=first.extra_names)]


@contextmanager
def _open_arrow(file: str) -> Iterator[tuple[pa.Schema, Iterator[pa.RecordBatch]]]:
    with storage.open_binary(file) as stream:
        is_stream = stream.read(len(FILE_MAGIC)) != FILE_MAGIC
        stream.seek(0)
        try:
            reader = (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(stream)
            yield (
                reader.schema,
                reader if is_stream else map(reader.get_batch, range(reader.num_record_batches)),
            )
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise UsageError(
                f"{file} is not a readable Arrow file ({str(error)[:200]!r}). Copy or write it again."
            ) from error


def _frame(file: str, table: pa.Table) -> Frame:
    classes = {}
    with suppress(LookupError, TypeError, ValueError, AttributeError):
        features = json.loads(table.schema.metadata[b"huggingface"])["info"]["features"]
        # A list's items are described under "feature".
        items = {name: each.get("feature", each) for name, each in features.items() if isinstance(each, dict)}
        classes = {
            name: tuple(item["names"])
            for name, item in items.items()
            if isinstance(item, dict) and item.get("_type") == "ClassLabel"
        }
    return arrow_frame(file, table)._replace(class_names=classes)
