"""Small operations on Arrow tables.

The reductions can be applied to parts of a table and then to the partial results. Their result does not
depend on how the input was split, which is what Beam's combiners need.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causal_ate.estimator.arrays import Floats, Indices


def sum_by(table: pa.Table, keys: Sequence[str]) -> pa.Table:
    """Group the rows by the columns `keys`, and return one row for each group with the others summed."""
    summed = [name for name in table.column_names if name not in keys]
    grouped = table.group_by(keys, use_threads=False).aggregate([(name, "sum") for name in summed])
    return grouped.rename_columns({f"{name}_sum": name for name in summed}).select(table.column_names)


def first_rows_by(table: pa.Table, key: str, order: Sequence[tuple[str, str]], limit: int | str) -> pa.Table:
    """Return the first rows for each value of the column `key`, when they are sorted by `order`.

    `limit` is the number of rows to keep for each value, or the name of a column that holds that number.
    """
    table = table.sort_by([(key, "ascending"), *order])
    n_kept = table[limit].to_numpy() if isinstance(limit, str) else limit
    return table.filter(ranks_within_groups(table, [key]) < n_kept)


def ranks_within_groups(table: pa.Table, keys: Sequence[str]) -> Indices:
    """Return each row's rank, from 0, among the rows that have the same `keys`.

    The table must already be sorted by those columns.
    """
    indices = np.arange(len(table))
    starts_group = np.zeros(len(table), bool)
    for key in keys:
        starts_group[1:] |= pc.not_equal(table[key][1:], table[key][:-1]).to_numpy()
    group_starts = np.maximum.accumulate(np.where(starts_group, indices, 0))
    return indices - group_starts


def split_by(table: pa.Table, groups: Indices) -> Iterator[tuple[int, pa.Table]]:
    """Yield the number and the rows of each group, where `groups` holds a group's number for each row.

    The rows are copied, since a slice would take the whole table with it through a shuffle.
    """
    order = np.argsort(groups, kind="stable")
    numbers, starts = np.unique(groups[order], return_index=True)
    for number, rows in zip(numbers.tolist(), np.split(order, starts[1:]), strict=False):
        yield number, table.take(rows)


def concat(tables: Sequence[pa.Table], schema: pa.Schema) -> pa.Table:
    """Concatenate tables that have this schema. With no tables, return an empty one."""
    return pa.concat_tables([schema.empty_table(), *tables])


def rows_for_keys(table: pa.Table, key: str, values: pa.Array | pa.ChunkedArray) -> pa.Table:
    """Look up each of `values` in the column `key`, and return the matching rows in that order.

    A value that the table lacks gets a row of nulls.
    """
    return table.take(pc.index_in(values, value_set=table[key].combine_chunks()))


def to_matrix(lists: pa.ChunkedArray) -> Floats:
    """Convert a column of equally long lists to a two-dimensional array, with one row for each list."""
    values: Floats = lists.combine_chunks().flatten().to_numpy()
    return values.reshape(len(lists), len(values) // max(len(lists), 1))


def target_values(masks: pa.Table, column: str, target: int) -> Floats:
    """Return each mask's value for one target, from a column of lists with an entry for each target.

    A mask whose list is null gets 0.
    """
    values: Floats = pc.list_element(masks[column], target).fill_null(0.0).to_numpy()
    return values


def from_rows(rows: Sequence[tuple[Any, ...]], schema: pa.Schema) -> pa.Table:
    """Build a table from tuples whose items are in the order of the schema's columns."""
    if not rows:
        return schema.empty_table()
    return pa.table([list(column) for column in zip(*rows, strict=True)], schema=schema)
