"""Reads in-memory data: pandas, polars, Arrow and Hugging Face tables, and plain lists of texts.

A worker cannot open such data by name, so each of its parts carries its own rows.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, NamedTuple

import pyarrow as pa

from causal_ate.corpus.cells import Cell, cells_of, is_instance, row_of
from causal_ate.corpus.labels import is_list, label_value, labels_in, list_cell
from causal_ate.corpus.options import (
    FILE_KEYWORDS,
    LABEL_KEYWORD,
    ReadOptions,
    check_flat,
    choose_columns,
    name_key,
)
from causal_ate.corpus.parts import Part
from causal_ate.corpus.rows import Rejected, Row
from causal_ate.errors import UsageError

_GATHERED_ROWS = 10_000


class Frame(NamedTuple):
    """A table in memory, seen in the same way whichever library it comes from.

    Attributes:
        name: What messages call the table, such as "the DataFrame".
        column_names: The names of its columns, with dots for nested fields, as in Parquet.
        column: A function from a column's index to its values, as an Arrow array or Python values.
        class_names: For each column that holds class numbers, the names of the classes in order.
    """

    name: str
    column_names: list[str]
    column: Callable[[int], Iterable[object]]
    class_names: Mapping[str, tuple[str, ...]] = {}


def frame_of(data: Any, options: ReadOptions) -> Frame | None:
    """Wrap a pandas, polars, Arrow or Hugging Face object as a frame, or return None for any other type.

    A DatasetDict or a LazyFrame raises a UsageError that says what to pass instead.
    """
    if is_instance(data, "pandas", "DataFrame"):
        columns = list(_pandas_columns(data, options))
        column_values = [values for _, values in columns]
        return Frame("the DataFrame", [name for name, _ in columns], lambda index: column_values[index])
    if is_instance(data, "pandas", "Series"):
        return frame_of_texts("the Series", _as_arrow(data), options)
    if isinstance(data, pa.Table | pa.RecordBatch):
        return arrow_frame("the Arrow table", pa.table(data) if isinstance(data, pa.RecordBatch) else data)
    if isinstance(data, pa.Array | pa.ChunkedArray):
        return frame_of_texts("the Arrow array", data, options)
    if is_instance(data, "datasets", "Dataset"):
        return _dataset_frame(data.with_format("arrow").flatten())
    if is_instance(data, "datasets", "DatasetDict"):
        raise UsageError(
            f"The data is a DatasetDict with the splits {', '.join(map(str, data))}. "
            f"Choose a split, as in data[{str(next(iter(data), 'train'))!r}]."
        )
    if is_instance(data, "polars", "LazyFrame"):
        raise UsageError("The data is a LazyFrame, which has no rows yet. Pass data.collect().")
    if hasattr(data, "__arrow_c_stream__"):
        return _streamed_frame(f"the {type(data).__name__}", pa.chunked_array(data), options)
    return None


def _streamed_frame(name: str, rows: pa.ChunkedArray, options: ReadOptions) -> Frame:
    """Wrap the `rows` from Arrow's stream interface, which polars and DuckDB have, as a frame.

    That interface gives a table as an array of structs. Any other array is a single column of texts.
    """
    if not pa.types.is_struct(rows.type):
        return frame_of_texts(name, rows, options)
    return arrow_frame(name, pa.table(rows.flatten(), names=[field.name for field in rows.type]))


def arrow_frame(name: str, table: pa.Table) -> Frame:
    """Wrap an Arrow table as a frame called `name`, with a column for each field of its structs."""
    table = _flattened(table)
    return Frame(name, table.column_names, table.column)


def frame_of_texts(name: str, texts: Iterable[object], options: ReadOptions) -> Frame:
    """Wrap plain `texts` as a frame of one column, or raise a UsageError if `options` needs another."""
    needed = options.extras if options.label_optional else options.wanted[1:]
    if needed:
        raise UsageError(
            f"There are only texts in {name}, and no column {needed[0].name!r} for `{needed[0].keyword}`. "
            "Pass a DataFrame that has both."
        )
    return Frame(name, [options.text_column], lambda _: texts)


def _pandas_columns(data: Any, options: ReadOptions) -> Iterator[tuple[str, Iterable[object]]]:
    """Yield the name and values of each column and named index level of a pandas DataFrame.

    A column that `options` cannot want gets empty values, and its data is never touched. A wanted column of
    dicts is flattened into a column for each key.
    """
    wanted = [name_key(column.name) for column in options.wanted]
    # A named index is a column of the file that the frame is saved to.
    levels = [name for name in data.index.names if name is not None and name not in data.columns]
    for index, label in enumerate([*data.columns, *levels]):
        name_parts = map(str, label) if isinstance(label, tuple) else [str(label)]
        name = ".".join(part for part in name_parts if part)
        # A wanted name may be this column's, or that of a field nested in it.
        if not any(f"{key}.".startswith(f"{name_key(name)}.") for key in wanted):
            yield name, ()
            continue
        series = data.iloc[:, index] if index < data.shape[1] else data.index.get_level_values(label)
        values = _as_arrow(series)
        if isinstance(values, pa.Array | pa.ChunkedArray):
            table = _flattened(pa.table({name: values}))
            yield from zip(table.column_names, table.columns, strict=True)
        else:
            yield name, values


def _as_arrow(series: Any) -> Any:
    """Convert a pandas series to the Arrow array that Parquet would store.

    Return the series itself if Arrow cannot hold it, as with mixed types or invalid Unicode.
    """
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, ValueError, TypeError, OverflowError):
        return series


def _flattened(table: pa.Table) -> pa.Table:
    """Replace each struct column of `table`, at any depth, with a column for each of its fields."""
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def _dataset_frame(dataset: Any) -> Frame:
    """Wrap a flattened Hugging Face Dataset in Arrow format as a frame, with the names of its classes."""
    names = dataset.column_names
    # A list's items are described by its `feature`.
    items = {name: getattr(feature, "feature", feature) for name, feature in dataset.features.items()}
    classes = {
        name: tuple(item.names) for name, item in items.items() if is_instance(item, "datasets", "ClassLabel")
    }

    def column(index: int) -> Any:
        # Not `dataset.data`, which still has the rows that `select` and `filter` took out.
        batches = dataset.select_columns([names[index]]).iter(_GATHERED_ROWS)
        chunks = [batch.column(0).combine_chunks() for batch in batches]
        return pa.chunked_array(chunks, dataset.data.schema.field(names[index]).type)

    return Frame("the Dataset", names, column, classes)


# The bytes that pickle adds to each string.
_CELL_OVERHEAD_BYTES = 4
# Hugging Face's class number for a row that has no label.
_NO_CLASS = "-1"

_Cells = tuple[Cell, ...]


@dataclass(frozen=True)
class FramePart(Part):
    """Consecutive rows of an in-memory table, which the part carries with it as cells."""

    first_row: int  # the 1-based number, in the whole table, of this part's first row
    # The texts, then the labels if there are any, then the extra columns.
    columns: tuple[_Cells, ...] = field(repr=False)
    class_names: tuple[str, ...]  # by class number, if the labels are a Hugging Face ClassLabel

    def read(self) -> Iterator[Row | Rejected]:
        """Yield a row or a rejection for each row that the part holds, with any class labels as numbers."""
        for number, (text, *others) in enumerate(zip(*self.columns, strict=True), self.first_row):
            label = others.pop(0) if self.labelled else None
            yield row_of(text, label, self.file, number, others)

    def read_with_class_names(self, labels: tuple[str, ...]) -> Iterator[Row | Rejected]:
        """Yield the rows, with class names in place of class numbers if `labels` uses names.

        `labels` are those that the user named. They use names if any is a class name or is not a number.
        """
        folded_names = {name.strip().casefold() for name in self.class_names}
        by_name = any(
            label.strip().casefold() in folded_names or isinstance(label_value(label), str)
            for label in labels
        )
        names = {str(number): name for number, name in enumerate(self.class_names)} if by_name else {}
        for item in self.read():
            if isinstance(item, Row) and item.label in names:
                item = item._replace(label=names[item.label])
            elif isinstance(item, Row) and names and item.label and is_list(item.label):
                row_labels = [names.get(label, label) for label in labels_in(item.label) or ()]
                item = item._replace(label=list_cell(row_labels))
            yield item


def frame_parts(frame: Frame, options: ReadOptions, part_bytes: int, first_row: int = 1) -> list[Part]:
    """Copy the wanted columns of `frame` into parts of about `part_bytes` bytes each.

    The rows are numbered from `first_row`. A missing or nested column raises a UsageError.
    """
    text, label, extras = choose_columns(frame.name, frame.column_names, options)
    keywords = (options.text_keyword, LABEL_KEYWORD, *(column.keyword for column in options.extras))
    columns = []
    for keyword, index in zip_longest(keywords, (text, label, *extras)):
        if index is not None:
            values = frame.column(index)
            if keyword and isinstance(values, pa.Array | pa.ChunkedArray):
                check_flat(frame.name, frame.column_names[index], values.type, keyword)
            columns.append(cells_of(values))
    classes = () if label is None else frame.class_names.get(frame.column_names[label], ())
    if classes:
        columns[1] = ("" if cell == _NO_CLASS else cell for cell in columns[1])
    parts: list[Part] = []
    extra_names = tuple(frame.column_names[index] for index in extras)
    for rows, size in _chunks_by_size(zip(*columns, strict=True), part_bytes):
        cells = tuple(zip(*rows, strict=True))
        parts.append(
            FramePart(frame.name, label is not None, size, first_row, cells, classes, extra_names=extra_names)
        )
        first_row += len(rows)
    return parts


def refuse_file_options(name: str, options: ReadOptions) -> None:
    """Raise a UsageError if `options` sets a file's layout, since the data called `name` is in memory."""
    for keyword in FILE_KEYWORDS:
        if getattr(options, keyword) != getattr(ReadOptions, keyword):
            raise UsageError(f"`{keyword}` says how to read a file, but {name} is in memory. Leave it out.")


def _chunks_by_size(rows: Iterable[_Cells], part_bytes: int) -> Iterator[tuple[list[_Cells], int]]:
    """Yield consecutive lists of `rows`, each with its estimated size in bytes once pickled.

    A list ends with the row that brings it to `part_bytes`.
    """
    chunk: list[_Cells] = []
    size = 0
    for row in rows:
        chunk.append(row)
        for cell in row:
            size += len(str(cell).encode(errors="replace")) + _CELL_OVERHEAD_BYTES
        if size >= part_bytes:
            yield chunk, size
            chunk, size = [], 0
    if chunk:
        yield chunk, size
