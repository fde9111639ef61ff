"""Reading and reducing Arrow tables. A reduction's result owes nothing to how its input is grouped."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from causal_ate.estimator.arrays import Floats


def sum_by(table: pa.Table, keys: Sequence[str]) -> pa.Table:
    """One row for each key, with every other column summed."""
    summed = [name for name in table.column_names if name not in keys]
    grouped = table.group_by(keys, use_threads=False).aggregate([(name, "sum") for name in summed])
    return grouped.rename_columns({f"{name}_sum": name for name in summed}).select(table.column_names)


def first_by(table: pa.Table, key: str, order: Sequence[tuple[str, str]], limit: int | str) -> pa.Table:
    """Each key's first rows in `order`. `limit` is their number, or the column that holds it."""
    table = table.sort_by([(key, "ascending"), *order])
    return table.filter(ranks(table, [key]) < (table[limit].to_numpy() if isinstance(limit, str) else limit))


def ranks(table: pa.Table, keys: Sequence[str]) -> NDArray[np.int64]:
    """Each row's place, from 0, among those with its keys. The table is sorted by them."""
    places, is_first = np.arange(len(table)), np.zeros(len(table), bool)
    for key in keys:
        is_first[1:] |= pc.not_equal(table[key][1:], table[key][:-1]).to_numpy()
    return places - np.maximum.accumulate(places * is_first)


def split_by(table: pa.Table, groups: NDArray[np.int64]) -> Iterator[tuple[int, pa.Table]]:
    """Each group's rows as a copy: a slice would take the whole table with it through a shuffle."""
    order = np.argsort(groups, kind="stable")
    numbers, starts = np.unique(groups[order], return_index=True)
    for number, rows in zip(numbers.tolist(), np.split(order, starts[1:]), strict=False):
        yield number, table.take(rows)


def concat(tables: Sequence[pa.Table], schema: pa.Schema) -> pa.Table:
    return pa.concat_tables([schema.empty_table(), *tables])


def aligned(table: pa.Table, key: str, wanted: pa.Array | pa.ChunkedArray) -> pa.Table:
    """The row for each wanted key, or a row of nulls."""
    return table.take(pc.index_in(wanted, value_set=table[key].combine_chunks()))


def matrix(lists: pa.ChunkedArray) -> Floats:
    """A column of equally long lists, with a row for each."""
    values: Floats = lists.combine_chunks().flatten().to_numpy()
    return values.reshape(len(lists), len(values) // max(len(lists), 1))


def of_target(masks: pa.Table, column: str, target: int) -> Floats:
    """From a column with a list for each mask. 0 where a mask has none."""
    values: Floats = pc.list_element(masks[column], target).fill_null(0.0).to_numpy()
    return values


def from_rows(rows: Sequence[tuple[Any, ...]], schema: pa.Schema) -> pa.Table:
    return (
        pa.table([list(column) for column in zip(*rows, strict=True)], schema=schema)
        if rows
        else schema.empty_table()
    )
