"""Every combiner, under any grouping and order, gives what one pass over its input gives."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from apache_beam import CombineFn
from hypothesis import given, settings
from hypothesis import strategies as st

from causal_ate.builds import budget_planning
from causal_ate.builds.elements import Work
from causal_ate.corpus import LabelRule, Rejected, Tally
from causal_ate.estimator import counting, effects, examples, sampling
from causal_ate.estimator.deletion import DELETION_SUMS
from causal_ate.transforms.common import ReduceTables, add_tallies, sum_tables

ROWS = 60
PLANS = st.tuples(st.permutations(range(ROWS)), st.lists(st.integers(0, ROWS), max_size=8), st.randoms())


def random_table(schema):
    generator = np.random.default_rng(0)
    keys = generator.integers(0, 5, ROWS)
    columns = {}
    for field in schema:
        if field.name in ("word", "size"):
            values = keys + 1
        elif field.name in ("replacement", "kind", "target"):
            values = generator.integers(0, 3, ROWS)
        else:
            values = generator.permutation(ROWS)
        if pa.types.is_list(field.type):
            columns[field.name] = [[str(value)] for value in values]
        elif pa.types.is_fixed_size_binary(field.type):
            columns[field.name] = [bytes([value] * 16) for value in values]
        else:
            columns[field.name] = pa.array(values).cast(field.type)
    return pa.table(columns, schema=schema)


def combine(combiner, make_input, plan):
    """Adds in sequence, merges and compacts, as a runner may."""
    order, cuts, generator = plan
    accumulators = [combiner.create_accumulator() for _ in range(3)]
    for part in np.split(np.array(order), sorted(cuts)):
        place = generator.randrange(3)
        accumulators[place] = combiner.add_input(accumulators[place], make_input(part))
        if generator.random() < 0.3:
            accumulators[place] = combiner.compact(accumulators[place])
    first = combiner.compact(combiner.merge_accumulators(accumulators[:2]))
    return combiner.extract_output(combiner.merge_accumulators([accumulators[2], first]))


def summed(schema, *keys):
    return sum_tables(schema, *keys), schema, lambda frame: frame.groupby(list(keys), as_index=False).sum()


def first_draws(frame):
    ranks = frame.groupby("word")["priority"].rank().astype(int) - 1
    following = frame["priority"].where(ranks == frame["size"]).groupby(frame["word"]).transform("max")
    return frame.assign(rank=ranks, limit=following.fillna(1))[ranks <= frame["size"]]


def first_of_each_kind(frame):
    return frame.sort_values("sort_key").groupby(["word", "kind"]).head(3)


@pytest.mark.parametrize(
    ("combiner", "schema", "expected"),
    [
        summed(counting.COUNTS, "word"),
        summed(DELETION_SUMS, "word"),
        summed(effects.EFFECT_SUMS, "word"),
        summed(effects.REPLACEMENT_MASSES, "word", "replacement"),
        (ReduceTables(sampling.first_draws, sampling.DRAWS), sampling.DRAWS, first_draws),
        (
            ReduceTables(examples.best_of_each_kind, examples.CANDIDATES),
            examples.CANDIDATES,
            first_of_each_kind,
        ),
        summed(budget_planning.COSTS, "word"),
    ],
)
@settings(max_examples=20)
@given(plan=PLANS)
def test_table_combiners(combiner, schema, expected, plan):
    table = random_table(schema)
    found = combine(combiner, table.take, plan).to_pandas()
    columns = schema.names[:3]
    found, wanted = (
        frame.sort_values(columns, ignore_index=True) for frame in (found, expected(table.to_pandas()))
    )
    pd.testing.assert_frame_equal(found, wanted)


@settings(max_examples=20)
@given(PLANS)
def test_totals(plan):
    def totals(part):
        return Work(masks=len(part), pending=int(part.sum()))

    assert combine(CombineFn.from_callable(Work.total), totals, plan) == Work(masks=60, pending=1770)


@settings(max_examples=20)
@given(PLANS)
def test_tallies(plan):
    def tally(part):
        rejected = [Rejected("file", f"line {row}", "no text", "") for row in part if row % 10 == 0]
        positive = [bool(row % 2) for row in part if row % 10]
        return Tally.of(positive, rejected, [str(int(label)) for label in positive], LabelRule())

    found = combine(CombineFn.from_callable(add_tallies), tally, plan)
    assert (found.rows, found.texts, found.positive, found.reasons) == (60, 54, 30, {"no text": 6})
    assert found.labels == {"0": 24, "1": 30}
