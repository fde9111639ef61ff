"""What the transforms share."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.options.pipeline_options import DirectOptions
from apache_beam.pvalue import AsList, AsSingleton, PBegin, PCollection

from causal_ate.builds.budget_planning import open_ledger
from causal_ate.builds.configuration import BuildConfig
from causal_ate.builds.elements import CorpusStats
from causal_ate.builds.measuring import Measurer
from causal_ate.corpus import Tally
from causal_ate.estimator.arrow_tables import concat, split_by, sum_by
from causal_ate.runtime.checkpoints import Materialized
from causal_ate.runtime.hashing import text_buckets, word_shards

# The label of each step that runs models.
MODELS = "Models"
# Beam's resource hints for those steps.
Hints = dict[str, Any]

# By build. Beam drops its own reference when a runner closes a bundle processor.
_last_measurer: dict[str, Measurer] = {}
_LOCK = threading.Lock()


def shared_measurer(config: BuildConfig, stats: CorpusStats) -> Measurer:
    build_id = config.workspace.build_id
    with _LOCK, config.workspace.step():
        if build_id not in _last_measurer:
            _last_measurer.clear()
            _last_measurer[build_id] = Measurer(config, stats.lexicon, open_ledger(config, stats.budget))
        return _last_measurer[build_id]


class Step(beam.PTransform):  # type: ignore[type-arg]
    def __init__(self, config: BuildConfig) -> None:
        super().__init__()
        self._config = config


class CountedStep(Step):
    """A stage after the statistics, which its workers read as a side input."""

    def __init__(self, config: BuildConfig, stats: PCollection[CorpusStats]) -> None:
        super().__init__(config)
        self._stats = stats

    @property
    def _context(self) -> tuple[Any, BuildConfig]:
        """The last arguments of the functions in `causal_ate.builds`."""
        return AsSingleton(self._stats), self._config


def map_tuple(function: Callable[..., Any], *arguments: Any) -> Any:
    """`beam.MapTuple`, for a function whose further arguments have no defaults."""
    return function.__name__ >> beam.Map(lambda items, *more: function(*items, *more), *arguments)


def flat_map_tuple(function: Callable[..., Any], *arguments: Any) -> Any:
    return function.__name__ >> beam.FlatMap(lambda items, *more: function(*items, *more), *arguments)


# Combiners and groupings. Elements are whole batches, so Beam's cost for each element does not matter,
# and keys are buckets and shards, so no word is a hot key.

_LEAST_BACKLOG = 50_000


class ReduceTables(beam.CombineFn):
    """Combines tables with one of the reductions in `causal_ate.estimator.arrow_tables`."""

    def __init__(self, reduce: Callable[[pa.Table], pa.Table], schema: pa.Schema) -> None:
        self._reduce, self._schema = reduce, schema

    def create_accumulator(self) -> list[pa.Table]:
        return []

    def add_input(self, tables: list[pa.Table], table: pa.Table) -> list[pa.Table]:
        tables.append(table)
        # Waiting until the backlog outweighs the reduced table keeps the total work linear.
        backlog = sum(map(len, tables[1:]))
        return (
            self.compact(tables)
            if backlog > max(len(tables[0]), _LEAST_BACKLOG) or len(tables) > 100
            else tables
        )

    def merge_accumulators(self, accumulators: Iterable[list[pa.Table]]) -> list[pa.Table]:
        merged = self.create_accumulator()
        for tables in accumulators:
            for table in tables:
                merged = self.add_input(merged, table)
        return merged

    def compact(self, tables: list[pa.Table]) -> list[pa.Table]:
        return [self.extract_output(tables)]

    def extract_output(self, tables: list[pa.Table]) -> pa.Table:
        return self._reduce(concat(tables, self._schema))


def sum_tables(schema: pa.Schema, *keys: str) -> ReduceTables:
    return ReduceTables(partial(sum_by, keys=keys), schema)


def add_tallies(tallies: Iterable[Tally]) -> Tally:
    return Tally.merge(tallies)


def by_text_bucket(table: pa.Table, buckets: int) -> Iterator[tuple[int, pa.Table]]:
    return split_by(table, text_buckets(table["text_id"].to_pylist(), buckets))


def by_word_shard(table: pa.Table, shards: int) -> Iterator[tuple[int, pa.Table]]:
    return split_by(table, word_shards(table["word"].to_pylist(), shards))


class Gather(beam.PTransform):  # type: ignore[type-arg]
    """Calls a function once, on a list of all the elements. They must be small, such as one for each bucket.

    A global combine takes a dozen steps, and a small build's time goes on Beam's steps.
    """

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        super().__init__()
        self._function, self._arguments = function, arguments

    def expand(self, elements: PCollection[Any]) -> PCollection[Any]:
        function, given = self._function, (AsList(elements), *self._arguments)
        return (
            elements.pipeline | beam.Impulse() | "Once" >> beam.Map(lambda _, *rest: function(*rest), *given)
        )


def redistributed(elements: PCollection[Any]) -> PCollection[Any]:
    """Free to go to different workers, if there are several."""
    return elements if has_one_worker(elements.pipeline) else elements | beam.Reshuffle()


def has_one_worker(pipeline: beam.Pipeline) -> bool:
    is_local = type(pipeline.runner).__name__ == "FnApiRunner"
    return is_local and pipeline.options.view_as(DirectOptions).direct_num_workers == 1


class Spread(beam.PTransform):  # type: ignore[type-arg]
    """Starts from a list, with its items free to go to different workers."""

    def __init__(self, items: Iterable[Any]) -> None:
        super().__init__()
        self._items = list(items)

    def expand(self, pipeline: PBegin) -> PCollection[Any]:
        items = pipeline | beam.Impulse() | beam.FlatMap(_items, self._items)
        return redistributed(items) if len(self._items) > 1 else items


def _items(_: bytes, items: Any) -> Iterable[Any]:
    return items


class Materialize(beam.PTransform):  # type: ignore[type-arg]
    """Writes each of several collections to its own place."""

    def __init__(self, places: Sequence[Materialized[Any]]) -> None:
        super().__init__()
        self._places = places

    def expand(self, collections: Any) -> Any:
        names = (
            AsList(elements | f"Write{number}" >> beam.Map(kept.write))
            for number, (elements, kept) in enumerate(zip(collections, self._places, strict=True))
        )
        return collections[0].pipeline | beam.Impulse() | beam.Map(_close, self._places, *names)


def _close(_: bytes, places: Any, *names: list[str]) -> None:
    for kept, written in zip(places, names, strict=True):
        kept.close(written)


class ReadMaterialized(beam.PTransform):  # type: ignore[type-arg]
    def __init__(self, kept: Materialized[Any]) -> None:
        super().__init__()
        self._kept = kept

    def expand(self, pipeline: PBegin) -> PCollection[Any]:
        names = self._kept.names()
        if len(names) == 1 or has_one_worker(pipeline.pipeline):
            return pipeline | beam.Impulse() | beam.FlatMap(_items, self._kept)
        return pipeline | Spread(names) | beam.Map(self._kept.read).with_output_types(Any)
