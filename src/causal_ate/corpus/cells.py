"""Converts the values of an in-memory column to the strings that a CSV file would hold for them."""

import datetime
import enum
import numbers
import reprlib
import sys
import uuid
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from causal_ate.corpus.labels import list_cell
from causal_ate.corpus.rows import NOT_TEXT, Rejected, Row, checked_row, reject

_SCALAR_TYPES = (numbers.Number, np.bool_, np.datetime64, datetime.date, enum.Enum, uuid.UUID)
_SLICE_ROWS = 4_096


class NonTextCell(NamedTuple):
    """A stand-in for a value that is not text or a scalar, such as a list.

    The value itself is not kept, because cells are sent to workers and it may not pickle.
    """

    excerpt: str  # the value as a string, which may be shortened
    is_list: bool = False  # if so, the excerpt is the whole list as JSON


Cell = str | NonTextCell


def is_instance(value: object, module: str, name: str) -> bool:
    """Return whether `value` is an instance of the class `name` of `module`, without importing the module.

    A caller who holds such a value has already imported its module.
    """
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def cell_of(value: object) -> Cell:
    """Convert a Python value to a cell.

    Strings, bytes and scalars become strings, and a missing value such as None or NaN becomes "". Anything
    else becomes a `NonTextCell`.
    """
    if isinstance(value, str):
        # Make a plain str: a subclass may print as something else, and a worker may be unable to import it.
        return str.__str__(value)
    if isinstance(value, bytes):
        # Bytes that are not UTF-8 become half surrogates, for which their row is rejected.
        return value.decode(errors="surrogateescape")
    if isinstance(value, _SCALAR_TYPES):
        # Only NaN and NaT differ from themselves.
        return "" if value != value else str(value)
    if value is None or value is getattr(sys.modules.get("pandas"), "NA", None):
        return ""
    if isinstance(value, list | tuple | set | frozenset) or (isinstance(value, np.ndarray) and value.ndim):
        return NonTextCell(list_cell(list(value)), is_list=True)
    return NonTextCell(reprlib.repr(value))


def arrow_strings(column: Any) -> list[str]:
    """Cast an Arrow array to a list of Python strings, with "" for null."""
    return [value or "" for value in column.cast(pa.large_string()).to_pylist()]


def cells_of(column: Iterable[object]) -> Iterator[Cell]:
    """Yield a cell for each value of an Arrow array, or of any iterable of Python values."""
    if not isinstance(column, pa.Array | pa.ChunkedArray):
        yield from map(cell_of, column)
        return
    for start in range(0, len(column), _SLICE_ROWS):
        values = column.slice(start, _SLICE_ROWS)
        try:
            yield from arrow_strings(values)
        except pa.ArrowException:
            yield from map(_arrow_cell, values.to_pylist())


def _arrow_cell(value: object) -> Cell:
    """Convert a value that came from Arrow to a cell, as `cell_of` does, but keep a dict whole, as JSON."""
    return NonTextCell(list_cell(value)) if isinstance(value, dict) else cell_of(value)


def row_of(
    text: Cell, label: Cell | None, file: str, number: int, extras: Iterable[Cell] = ()
) -> Row | Rejected:
    """Build the row at 1-based position `number` of `file` from its cells, or reject it.

    The rules are those for JSON. A text that is a list or an object rejects the row, and such a value among
    `extras` is kept as a string and not left empty. A label may be a list, but any other object counts as
    missing.
    """
    if isinstance(text, NonTextCell):
        return reject(file, f"row {number}", NOT_TEXT, text.excerpt)
    extra_strings = tuple([cell if isinstance(cell, str) else cell.excerpt for cell in extras])
    if isinstance(label, NonTextCell):
        label = label.excerpt if label.is_list else ""
    return checked_row(text, label, file, f"row {number}", extra_strings)
