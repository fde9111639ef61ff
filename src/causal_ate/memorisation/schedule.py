"""Reads the training schedule, which is the texts with the step at which each was trained on."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causal_ate.corpus import Column, Part, Rejected, Row, Tally
from causal_ate.corpus.batches import BATCH_CHARS
from causal_ate.errors import UsageError
from causal_ate.estimator.arrow_tables import concat
from causal_ate.memorisation.cells import NEVER, read_cohort
from causal_ate.memorisation.design import Integers, check_size
from causal_ate.runtime.hashing import text_id

# A cohort is null if its cell was empty or said "never", and 0 only if the cell said 0.
UNITS = pa.schema({"text_id": pa.binary(), "cohort": pa.int64()})
# "place" is the row's file and position, for the message about a duplicate.
TEXTS = pa.schema([*UNITS, ("text", pa.large_string()), ("place", pa.string())])

_BATCH_ROWS = 20_000


class ScheduleBatch(NamedTuple):
    """A run of consecutive rows of the schedule: the usable ones, the rejected ones, and their counts."""

    texts: pa.Table  # with the columns of TEXTS
    rejected: list[Rejected]
    tally: Tally


def read_schedule(part: Part, column: Column, checkpoints: int) -> Iterator[ScheduleBatch]:
    """Read the texts of `part` with their cohorts, and yield them in batches. The last may be empty.

    `column` is the column of cohorts. `checkpoints` is the number of checkpoints, so that a panel that would
    be too large is refused early.
    """
    rows: list[Row] = []
    rejected: list[Rejected] = []
    chars = 0  # in this batch
    n_texts = 0  # in the whole part
    for item in part.read():
        if isinstance(item, Rejected):
            rejected.append(item)
        else:
            rows.append(item)
            chars += len(item.text)
            n_texts += 1
            check_size(n_texts, checkpoints)
        if len(rows) + len(rejected) >= _BATCH_ROWS or chars >= BATCH_CHARS:
            yield _make_batch(rows, rejected, column)
            rows, rejected, chars = [], [], 0
    yield _make_batch(rows, rejected, column)


def gather_texts(batches: Sequence[pa.Table]) -> pa.Table:
    """Join one bucket's `batches` into a table sorted by text id, and raise a UsageError for a duplicate.

    Equal texts share a bucket, so checking each bucket finds every duplicate.
    """
    texts = concat(batches, TEXTS).sort_by([("text_id", "ascending"), ("place", "ascending")])
    if len(texts) > 1:
        ids = texts["text_id"]
        if (index := pc.index(pc.equal(ids[:-1], ids[1:]), True).as_py()) >= 0:
            first, second = texts.slice(index, 2).to_pylist()
            raise UsageError(
                f"There is a duplicate text, {first['text'][:60]!r}: {first['place']} and {second['place']}. "
                "Keep one row for each text, with the step at which it was first trained on."
            )
    return texts


def cohorts_of(units: pa.Table, column: Column) -> Integers:
    """Return the cohort of each row of `units` as an array, with NEVER for an empty one.

    If `column` has both zeros and empty cells, a UsageError is raised, since 0 may then be a real step.
    """
    cohorts = units["cohort"]
    if cohorts.null_count and (zeros := pc.sum(pc.equal(cohorts, NEVER)).as_py()):
        raise UsageError(
            f"`{column.keyword}` {column.name} is 0 for {zeros:,} texts and empty for "
            f"{cohorts.null_count:,}. Both mean never trained on. If 0 is your first step, add 1 to every "
            "text's step, so that the checkpoint before training is at step 0. If not, write one of the two "
            "throughout."
        )
    return np.asarray(cohorts.fill_null(NEVER).to_numpy(), dtype=np.int64)


def _make_batch(rows: list[Row], rejected: list[Rejected], column: Column) -> ScheduleBatch:
    """Build a batch from usable `rows` and `rejected` ones, parsing each row's cohort from `column`."""
    columns = [
        [text_id(row.text) for row in rows],
        [read_cohort(row, row.extras[0], column) for row in rows],
        [row.text for row in rows],
        [f"{row.file}, {row.position}" for row in rows],
    ]
    tally = Tally.of([False] * len(rows), rejected, (), None)
    return ScheduleBatch(pa.table(columns, schema=TEXTS), rejected, tally)
