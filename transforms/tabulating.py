"""The last steps: from measured masks to published tables."""

import time
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import AsList, AsSingleton, PCollection, TaggedOutput

from causal_ate.builds import tabulating
from causal_ate.builds.configuration import BuildConfig
from causal_ate.builds.elements import CorpusStats, Masks, Tabulated, WordCounts, Work
from causal_ate.estimator import agreement, effects, examples
from causal_ate.estimator.arrow_tables import concat, sum_by
from causal_ate.runtime.workspace import Staged
from causal_ate.transforms.common import (
    CountedStep,
    Gather,
    ReduceTables,
    by_word_shard,
    flat_map_tuple,
    sum_tables,
)

_COMBINERS = {
    "sums": sum_tables(effects.SUMS, "word"),
    "masses": sum_tables(effects.MASSES, "word", "replacement"),
    "examples": ReduceTables(examples.best_of_each_kind, examples.CANDIDATES),
}


class Tabulate(CountedStep):
    """Combines the effects by word, and stages the tables' files."""

    def __init__(
        self, config: BuildConfig, stats: PCollection[CorpusStats], counts: PCollection[WordCounts]
    ) -> None:
        super().__init__(config, stats)
        self._counts = counts

    def expand(self, measured: PCollection[Masks]) -> PCollection[Tabulated]:
        context = self._context
        partials = measured | beam.FlatMap(_partials, *context).with_outputs(*_COMBINERS)
        by_shard = {
            name: partials[name] | name >> beam.CombinePerKey(how) for name, how in _COMBINERS.items()
        }
        # One row for each measured word, like the statistics.
        sums = AsList(by_shard.pop("sums"))
        by_shard["counts"] = self._counts | beam.FlatMap(_for_each_target, *context)
        words = by_shard | beam.CoGroupByKey() | flat_map_tuple(_stage_words, sums, *context)
        sides = measured | beam.FlatMap(tabulating.stage_bucket, *context)
        totals = AsList(measured | beam.Map(_bucket_totals, self._config))
        return (words, sides) | beam.Flatten() | Gather(_tabulated, totals)


class PublishTables(CountedStep):
    """Copies the staged files and then writes the manifest. Gives each table's folder.

    `timings` has the seconds of any earlier jobs, and `job` names the one that ends here.
    """

    def __init__(
        self, config: BuildConfig, stats: PCollection[CorpusStats], timings: dict[str, float], job: str
    ) -> None:
        super().__init__(config, stats)
        self._clock = dict(timings), job, time.time()

    def expand(self, tabulated: PCollection[Tabulated]) -> PCollection[str]:
        # Publishing removes the staged files, so no step that reads them may be retried along with it.
        given = AsSingleton(tabulated), *self._context, *self._clock
        return tabulated.pipeline | beam.Impulse() | beam.FlatMap(_publish, *given)


def _publish(_: bytes, tabulated: Tabulated, *arguments: Any) -> Iterable[str]:
    return tabulating.publish_tables(tabulated, *arguments)


def _partials(measured: Masks, stats: CorpusStats, config: BuildConfig) -> Iterator[Any]:
    shards = stats.layout.shards
    for name, target, table in tabulating.partials(measured, stats, config):
        for shard, rows in by_word_shard(table, shards):
            yield TaggedOutput(name, (target * shards + shard, rows))


def _bucket_totals(measured: Masks, config: BuildConfig) -> tuple[Work, list[pa.Table]]:
    return tabulating.bucket_work(measured), list(tabulating.score_levels(measured, config))


def _tabulated(files: list[Staged], totals: list[tuple[Work, list[pa.Table]]]) -> Tabulated:
    levels = concat([table for _, tables in totals for table in tables], agreement.LEVELS)
    return Tabulated(files, Work.total(work for work, _ in totals), sum_by(levels, agreement.LEVEL_KEYS))


def _for_each_target(
    counts: WordCounts, stats: CorpusStats, config: BuildConfig
) -> Iterator[tuple[int, Any]]:
    for target in range(len(config.tables)):
        yield target * stats.layout.shards + counts.shard, counts.counts


def _stage_words(
    key: int, found: Any, sums: list[Any], stats: CorpusStats, config: BuildConfig
) -> Iterator[Staged]:
    shards = stats.layout.shards
    target, shard = divmod(key, shards)
    own = [table for other, table in sums if other // shards == target]
    return tabulating.stage_words(target, shard, found | {"sums": own}, stats, config)
