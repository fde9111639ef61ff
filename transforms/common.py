"""What the transforms share: base classes, combiners, and steps that spread, gather and store elements."""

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

# The measurer of the last build, under that build's id. It is held here because Beam drops its own reference
# when a runner closes a bundle processor, and the models would then be loaded again.
_last_measurer: dict[str, Measurer] = {}
_LOCK = threading.Lock()


def shared_measurer(config: BuildConfig, stats: CorpusStats) -> Measurer:
    """Return this process's one `Measurer` for the build, which holds its models, and create it if need be.

    The measurer of any earlier build is dropped.
    """
    build_id = config.workspace.build_id
    with _LOCK, config.workspace.step():
        if build_id not in _last_measurer:
            _last_measurer.clear()
            _last_measurer[build_id] = Measurer(config, stats.lexicon, open_ledger(config, stats.budget))
        return _last_measurer[build_id]


class Step(beam.PTransform):  # type: ignore[type-arg]
    """A transform that has the build's configuration."""

    def __init__(self, config: BuildConfig) -> None:
        super().__init__()
        self._config = config


class CountedStep(Step):
    """A transform that comes after the counting, and reads the corpus's statistics as a side input."""

    def __init__(self, config: BuildConfig, stats: PCollection[CorpusStats]) -> None:
        super().__init__(config)
        self._stats = stats

    @property
    def _context(self) -> tuple[Any, BuildConfig]:
        """The statistics as a side input, and the config. Most functions in `builds` take these two last."""
        return AsSingleton(self._stats), self._config


def map_tuple(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return a step that maps each tuple to `function(*element, *arguments)`, labelled by the function.

    It stands in for `beam.MapTuple`, which needs the further arguments to have defaults.
    """
    return function.__name__ >> beam.Map(lambda element, *rest: function(*element, *rest), *arguments)


def flat_map_tuple(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return a step that emits every item of `function(*element, *arguments)`, for each tuple."""
    return function.__name__ >> beam.FlatMap(lambda element, *rest: function(*element, *rest), *arguments)


# In the combiners and groupings below, elements are whole batches, so Beam's cost for each element does not
# matter. Keys are buckets of texts and shards of words, so no word is a hot key.

# A combiner lets at least this many rows wait before it reduces them.
_MIN_BACKLOG_ROWS = 50_000
# It reduces sooner if it holds more tables than this, since each has an overhead.
_MAX_WAITING_TABLES = 100


class ReduceTables(beam.CombineFn):
    """Combines Arrow tables into one, by a reduction such as those in `causal_ate.estimator.arrow_tables`.

    `reduce` takes the concatenated tables, which have `schema`, and is applied again to its own results. The
    accumulator is a list of tables: the one that is reduced so far, and then those that wait.
    """

    def __init__(self, reduce: Callable[[pa.Table], pa.Table], schema: pa.Schema) -> None:
        self._reduce, self._schema = reduce, schema

    def create_accumulator(self) -> list[pa.Table]:
        return []

    def add_input(self, tables: list[pa.Table], table: pa.Table) -> list[pa.Table]:
        """Append `table` to the accumulator `tables`, and reduce them to one if enough are waiting."""
        tables.append(table)
        # Waiting until the backlog outweighs the reduced table keeps the total work linear.
        backlog = sum(map(len, tables[1:]))
        if backlog > max(len(tables[0]), _MIN_BACKLOG_ROWS) or len(tables) > _MAX_WAITING_TABLES:
            return self.compact(tables)
        return tables

    def merge_accumulators(self, accumulators: Iterable[list[pa.Table]]) -> list[pa.Table]:
        """Return one accumulator with the tables of all the `accumulators`, reduced as they pile up."""
        merged = self.create_accumulator()
        for tables in accumulators:
            for table in tables:
                merged = self.add_input(merged, table)
        return merged

    def compact(self, tables: list[pa.Table]) -> list[pa.Table]:
        """Return an accumulator with just one table, which is the reduction of `tables`."""
        return [self.extract_output(tables)]

    def extract_output(self, tables: list[pa.Table]) -> pa.Table:
        """Concatenate `tables`, and return their reduction."""
        return self._reduce(concat(tables, self._schema))


def sum_tables(schema: pa.Schema, *keys: str) -> ReduceTables:
    """Return a combiner of tables with `schema`, which sums the other columns for each value of `keys`."""
    return ReduceTables(partial(sum_by, keys=keys), schema)


def add_tallies(tallies: Iterable[Tally]) -> Tally:
    """Merge the counts of read and rejected rows from several batches into one `Tally`."""
    return Tally.merge(tallies)


def by_text_bucket(table: pa.Table, n_buckets: int) -> Iterator[tuple[int, pa.Table]]:
    """Split `table` among `n_buckets` by the hash of its `text_id`, and yield each `(bucket, rows)`."""
    return split_by(table, text_buckets(table["text_id"].to_pylist(), n_buckets))


def by_word_shard(table: pa.Table, n_shards: int) -> Iterator[tuple[int, pa.Table]]:
    """Split `table` among `n_shards` by the hash of its `word`, and yield each `(shard, rows)`."""
    return split_by(table, word_shards(table["word"].to_pylist(), n_shards))


class Gather(beam.PTransform):  # type: ignore[type-arg]
    """Reduces a collection to one element, `function(list of all the elements, *arguments)`.

    The elements must be few and small, such as one for each bucket. This stands in for a global combine,
    which takes a dozen of Beam's steps, and a small build's time goes on those steps.
    """

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        super().__init__()
        self._function, self._arguments = function, arguments

    def expand(self, elements: PCollection[Any]) -> PCollection[Any]:
        """Return a collection of one element: the function's result on a list of all the `elements`."""
        function = self._function  # so that the lambda does not pickle the whole transform
        once = beam.Map(lambda _, *arguments: function(*arguments), AsList(elements), *self._arguments)
        return elements.pipeline | beam.Impulse() | "Once" >> once


def redistributed(elements: PCollection[Any]) -> PCollection[Any]:
    """Return `elements` reshuffled among the workers, or as they are if there is only one worker."""
    return elements if has_one_worker(elements.pipeline) else elements | beam.Reshuffle()


def has_one_worker(pipeline: beam.Pipeline) -> bool:
    """Return whether `pipeline` runs on the local runner with a single worker."""
    is_local = type(pipeline.runner).__name__ == "FnApiRunner"
    return is_local and pipeline.options.view_as(DirectOptions).direct_num_workers == 1


class Spread(beam.PTransform):  # type: ignore[type-arg]
    """Starts a collection from the items of a list, which are then free to go to different workers."""

    def __init__(self, items: Iterable[Any]) -> None:
        super().__init__()
        self._items = list(items)

    def expand(self, pipeline: PBegin) -> PCollection[Any]:
        """Return the items as a collection, reshuffled among the workers if there are several."""
        items = pipeline | beam.Impulse() | beam.FlatMap(_items, self._items)
        return redistributed(items) if len(self._items) > 1 else items


def _items(_: bytes, items: Any) -> Iterable[Any]:
    """Ignore Beam's impulse and return `items`, so that a `FlatMap` emits each of them."""
    return items


class Materialize(beam.PTransform):  # type: ignore[type-arg]
    """Writes each of several collections to its own folder, where a later job or the launcher can read it.

    The input is a tuple of collections, one for each of `destinations`. The output is of no use.
    """

    def __init__(self, destinations: Sequence[Materialized[Any]]) -> None:
        super().__init__()
        self._destinations = destinations

    def expand(self, collections: Any) -> Any:
        """Write each element to a file, and then list each collection's files, which completes it."""
        names = (
            AsList(elements | f"Write{number}" >> beam.Map(stored.write))
            for number, (elements, stored) in enumerate(zip(collections, self._destinations, strict=True))
        )
        return collections[0].pipeline | beam.Impulse() | beam.Map(_close, self._destinations, *names)


def _close(_: bytes, destinations: Any, *names: list[str]) -> None:
    """Complete each of `destinations` by storing the list of the `names` of its elements' files.

    A file that a failed try left behind is not in the list, and so is never read.
    """
    for stored, written in zip(destinations, names, strict=True):
        stored.close(written)


class ReadMaterialized(beam.PTransform):  # type: ignore[type-arg]
    """Starts a collection from the elements that an earlier job or the launcher has stored."""

    def __init__(self, stored: Materialized[Any]) -> None:
        super().__init__()
        self._stored = stored

    def expand(self, pipeline: PBegin) -> PCollection[Any]:
        """Read the stored elements, spread over the workers if there are several of both."""
        names = self._stored.names()
        if len(names) == 1 or has_one_worker(pipeline.pipeline):
            return pipeline | beam.Impulse() | beam.FlatMap(_items, self._stored)
        return pipeline | Spread(names) | beam.Map(self._stored.read).with_output_types(Any)
