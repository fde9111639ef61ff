"""Reads Parquet, Arrow and Feather files. A Hugging Face `datasets` folder holds Arrow files."""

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

# Batches are small, because a small dictionary page can expand to a text of the maximum length in every row.
_BATCH_ROWS = 256
_BUFFER_BYTES = 1 << 20
# Four bytes a character, and room for the page's header and statistics.
_MAX_TEXT_BYTES = 5 * MAX_TEXT_CHARS

# A column's name, followed by the field names that lead into it if it is a struct.
_Path = tuple[str, ...]


@dataclass(frozen=True)
class ParquetPart(Part):
    """Consecutive row groups of a Parquet file, with the paths of the columns to read."""

    text_path: _Path
    label_path: _Path | None
    extra_paths: tuple[_Path, ...]
    row_groups: range
    first_row: int  # the 1-based number, in the whole file, of this part's first row

    def read(self) -> Iterator[Row | Rejected]:
        """Yield a row or a rejection for each row of these row groups, reading only the wanted columns."""
        columns = [".".join(path) for path in (self.text_path, self.label_path, *self.extra_paths) if path]
        number = self.first_row
        with _open_parquet(self.file, f"at or after row {number}") as parquet:
            for batch in parquet.iter_batches(_BATCH_ROWS, self.row_groups, columns, use_threads=False):
                labels = (
                    _cell_strings(_nested_column(batch, self.label_path)) if self.label_path else repeat(None)
                )
                cells = [_cell_strings(_nested_column(batch, path)) for path in self.extra_paths]
                extras = zip(*cells, strict=True) if cells else repeat(())
                for text, label, extra in zip(
                    _column_strings(batch, self.text_path), labels, extras, strict=False
                ):
                    yield checked_row(text, label, self.file, f"row {number}", extra)
                    number += 1


def parquet_parts(file: str, options: ReadOptions, part_bytes: int) -> list[Part]:
    """Check a Parquet file's columns, and divide its row groups into parts.

    Only the footer is read. A part ends with the row group that brings its text column to `part_bytes`
    uncompressed bytes.
    """
    with _open_parquet(file, "in its footer") as parquet:
        metadata, leaves = parquet.metadata, list(_leaf_fields(parquet.schema_arrow))
    types = dict(leaves)
    paths = [path for path, _ in leaves]
    text, label, extras = choose_columns(file, [".".join(path) for path in paths], options)
    text_path = paths[text]
    label_path = None if label is None else paths[label]
    extra_paths = tuple(paths[index] for index in extras)
    extra_names = tuple(map(".".join, extra_paths))
    keywords = (options.text_keyword, LABEL_KEYWORD, *(column.keyword for column in options.extras))
    for keyword, path in zip(keywords, (text_path, label_path, *extra_paths), strict=False):
        if path:
            check_flat(file, ".".join(path), types[path], keyword)
    stored_paths = [metadata.schema.column(index).path for index in range(metadata.num_columns)]
    text_index = stored_paths.index(".".join(text_path))
    parts: list[Part] = []
    first_group = first_row = n_rows = size = 0
    for index in range(metadata.num_row_groups):
        group = metadata.row_group(index)
        text_bytes = group.column(text_index).total_uncompressed_size
        if text_bytes > _MAX_TEXT_BYTES * max(group.num_rows, 1):
            raise text_too_long(file, f"row group {index + 1}")
        n_rows += group.num_rows
        size += text_bytes
        if size >= part_bytes or index == metadata.num_row_groups - 1:
            part = ParquetPart(
                file=file,
                labelled=label is not None,
                estimated_bytes=size,
                text_path=text_path,
                label_path=label_path,
                extra_paths=extra_paths,
                row_groups=range(first_group, index + 1),
                first_row=first_row + 1,
                extra_names=extra_names,
            )
            parts.append(part)
            first_group, first_row, size = index + 1, n_rows, 0
    return parts


@contextmanager
def _open_parquet(file: str, position: str) -> Iterator[pq.ParquetFile]:
    """Open a Parquet file, and turn any damage that the `with` block meets into a UsageError.

    `position` tells the user where the damage is, as in "in its footer".
    """
    with storage.open_binary(file) as stream:
        try:
            yield pq.ParquetFile(
                stream, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
            )
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise UsageError(
                f"{file} is not a readable Parquet file: the fault is {position} ({str(error)[:200]!r}). "
                "Copy or write it again, or name its real format with `format`."
            ) from error


def _leaf_fields(fields: Iterable[pa.Field], parent: _Path = ()) -> Iterator[tuple[_Path, pa.DataType]]:
    """Yield the path and type of every field that is not a struct, descending into the structs."""
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _leaf_fields(field.type, (*parent, field.name))
        else:
            yield (*parent, field.name), field.type


def _column_strings(batch: pa.RecordBatch, path: _Path) -> list[str]:
    """Return the values of the column at `path` as strings, with "" for null."""
    return arrow_strings(_nested_column(batch, path))


def _cell_strings(column: pa.Array) -> list[str]:
    """Return a column of any type as strings. Lists and structs become JSON, and null becomes ""."""
    return [cell if isinstance(cell, str) else cell.excerpt for cell in cells_of(column)]


def _nested_column(batch: pa.RecordBatch, path: _Path) -> pa.Array:
    """Return the column of `batch` at `path`, following the path through struct fields."""
    column = batch.column(path[0])
    for name in path[1:]:
        # Unlike `field`, `flatten` carries over the nulls of the struct itself.
        column = column.flatten()[column.type.get_field_index(name)]
    return column


# The first bytes of a Parquet file, of Arrow's file format (Feather) and of Arrow's stream format.
PARQUET_MAGIC = b"PAR1"
ARROW_FILE_MAGIC = b"ARROW1"
ARROW_STREAM_MAGIC = b"\xff\xff\xff\xff"

# The size of the slices in which a record batch is converted to rows.
_PART_BYTES = 4 << 20


@dataclass(frozen=True)
class ArrowPart(Part):
    """A whole Arrow or Feather file."""

    options: ReadOptions

    def read(self) -> Iterator[Row | Rejected]:
        """Yield a row or a rejection for each row of the file, with any class labels as numbers."""
        return self.read_with_class_names(())

    def read_with_class_names(self, labels: tuple[str, ...]) -> Iterator[Row | Rejected]:
        """Yield the file's rows, with class names in place of class numbers if `labels` uses names."""
        first_row = 1
        with _open_arrow(self.file) as (_, batches):
            for batch in batches:
                batch.validate(full=True)  # a damaged offset would otherwise crash the process
                frame = _frame_with_class_names(self.file, pa.table(batch))
                for part in frame_parts(frame, self.options, _PART_BYTES, first_row):
                    yield from part.read_with_class_names(labels)
                first_row += len(batch)


def arrow_parts(file: str, options: ReadOptions) -> list[Part]:
    """Check an Arrow or Feather file's columns against `options`, and return the file as a single part."""
    with _open_arrow(file) as (schema, _):
        # One row of nulls goes through every check of the columns.
        blank = pa.table([pa.nulls(1, field.type) for field in schema], schema=schema)
        (first,) = frame_parts(_frame_with_class_names(file, blank), options, _PART_BYTES)
    return [ArrowPart(file, first.labelled, estimated_size(file), options, extra_names=first.extra_names)]


@contextmanager
def _open_arrow(file: str) -> Iterator[tuple[pa.Schema, Iterator[pa.RecordBatch]]]:
    """Open an Arrow file or stream, and yield its schema and an iterator over its record batches.

    Any damage that the `with` block meets becomes a UsageError.
    """
    with storage.open_binary(file) as stream:
        is_stream = stream.read(len(ARROW_FILE_MAGIC)) != ARROW_FILE_MAGIC
        stream.seek(0)
        try:
            if is_stream:
                batches = reader = pa.ipc.open_stream(stream)
            else:
                reader = pa.ipc.open_file(stream)
                batches = map(reader.get_batch, range(reader.num_record_batches))
            yield reader.schema, batches
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise UsageError(
                f"{file} is not a readable Arrow file ({str(error)[:200]!r}). Copy or write it again."
            ) from error


def _frame_with_class_names(file: str, table: pa.Table) -> Frame:
    """Wrap `table` as a frame, with the names of any `ClassLabel` columns in its Hugging Face metadata."""
    classes = {}
    with suppress(LookupError, TypeError, ValueError, AttributeError):
        features = json.loads(table.schema.metadata[b"huggingface"])["info"]["features"]
        # A list's items are described under "feature".
        items = {
            name: feature.get("feature", feature)
            for name, feature in features.items()
            if isinstance(feature, dict)
        }
        classes = {
            name: tuple(item["names"])
            for name, item in items.items()
            if isinstance(item, dict) and item.get("_type") == "ClassLabel"
        }
    return arrow_frame(file, table)._replace(class_names=classes)
