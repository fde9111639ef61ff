"""The last steps: from measured masks to published tables."""

import time
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import AsList, AsSingleton, PCollection, TaggedOutput

from causal_ate.builds import tabulating
from causal_ate.builds.configuration import BuildConfig
from causal_ate.builds.elements import BucketMasks, CorpusStats, StagedTables, WordCounts, Work
from causal_ate.estimator import agreement, effects, examples
from causal_ate.estimator.arrow_tables import concat, sum_by
from causal_ate.runtime.workspace import StagedFile
from causal_ate.transforms.common import (
    CountedStep,
    Gather,
    ReduceTables,
    by_word_shard,
    flat_map_tuple,
    sum_tables,
)

# How the buckets' partial results are combined: the sums of each word's effects, the probability mass of each
# of its replacements, and its best examples.
_COMBINERS = {
    "sums": sum_tables(effects.EFFECT_SUMS, "word"),
    "masses": sum_tables(effects.REPLACEMENT_MASSES, "word", "replacement"),
    "examples": ReduceTables(examples.best_of_each_kind, examples.CANDIDATES),
}


class Tabulate(CountedStep):
    """Combines the masks' effects by word, and writes the files of the coming tables to the workspace.

    The input is each bucket's measured `BucketMasks`, which are joined with the word `counts`. The output is
    the one `StagedTables`, which lists those files.
    """

    def __init__(
        self, config: BuildConfig, stats: PCollection[CorpusStats], counts: PCollection[WordCounts]
    ) -> None:
        super().__init__(config, stats)
        self._counts = counts

    def expand(self, measured: PCollection[BucketMasks]) -> PCollection[StagedTables]:
        """Stage the files of each word shard and of each bucket, and gather them into one `StagedTables`."""
        context = self._context
        partials = measured | beam.FlatMap(_partials, *context).with_outputs(*_COMBINERS)
        by_shard = {
            name: partials[name] | name >> beam.CombinePerKey(combiner)
            for name, combiner in _COMBINERS.items()
        }
        # The sums have one row for each measured word, like the statistics, so they fit in a side input.
        sums = AsList(by_shard.pop("sums"))
        by_shard["counts"] = self._counts | beam.FlatMap(_for_each_target, *context)
        word_files = by_shard | beam.CoGroupByKey() | flat_map_tuple(_stage_words, sums, *context)
        bucket_files = measured | beam.FlatMap(tabulating.stage_bucket, *context)
        totals = AsList(measured | beam.Map(_bucket_totals, self._config))
        return (word_files, bucket_files) | beam.Flatten() | Gather(_tabulated, totals)


class PublishTables(CountedStep):
    """Publishes each target's table, by copying its staged files and then writing its manifest.

    The input is the one `StagedTables`, and the output is the folder of each table. `timings` has the seconds
    of any earlier jobs, and `job` names the one that ends here.
    """

    def __init__(
        self, config: BuildConfig, stats: PCollection[CorpusStats], timings: dict[str, float], job: str
    ) -> None:
        super().__init__(config, stats)
        self._clock = dict(timings), job, time.time()

    def expand(self, tabulated: PCollection[StagedTables]) -> PCollection[str]:
        """Publish the tables in a step of their own, and return their folders."""
        # Publishing removes the staged files, so no step that reads them may be retried along with it.
        arguments = AsSingleton(tabulated), *self._context, *self._clock
        return tabulated.pipeline | beam.Impulse() | beam.FlatMap(_publish, *arguments)


def _publish(_: bytes, tabulated: StagedTables, *arguments: Any) -> Iterable[str]:
    """Publish the tables and return their folders. `arguments` are the others of `publish_tables`."""
    return tabulating.publish_tables(tabulated, *arguments)


def _partials(measured: BucketMasks, stats: CorpusStats, config: BuildConfig) -> Iterator[Any]:
    """Yield one bucket's partial results by word, each tagged with the name of its combiner.

    An element is `(key, rows)`. The key stands for a target and a word shard, as `target * n_shards + shard`.
    """
    n_shards = stats.layout.shards
    for name, target, table in tabulating.partial_aggregates(measured, stats, config):
        for shard, rows in by_word_shard(table, n_shards):
            yield TaggedOutput(name, (target * n_shards + shard, rows))


def _bucket_totals(measured: BucketMasks, config: BuildConfig) -> tuple[Work, list[pa.Table]]:
    """Return a bucket's work, and for each target a table of the levels of its texts' scores, by label."""
    return tabulating.bucket_work(measured), list(tabulating.score_levels(measured, config))


def _tabulated(files: list[StagedFile], totals: list[tuple[Work, list[pa.Table]]]) -> StagedTables:
    """Return the one `StagedTables`, with all the staged `files` and the sum of the buckets' `totals`."""
    levels = concat([table for _, tables in totals for table in tables], agreement.SCORE_HISTOGRAM)
    return StagedTables(
        files, Work.total(work for work, _ in totals), sum_by(levels, agreement.HISTOGRAM_KEYS)
    )


def _for_each_target(
    counts: WordCounts, stats: CorpusStats, config: BuildConfig
) -> Iterator[tuple[int, Any]]:
    """Yield a shard's word counts once for each target, under the key `target * n_shards + shard`."""
    for target in range(len(config.tables)):
        yield target * stats.layout.shards + counts.shard, counts.counts


def _stage_words(
    key: int, joined: Any, sums: list[Any], stats: CorpusStats, config: BuildConfig
) -> Iterator[StagedFile]:
    """Write the words, phrases and examples of one target and word shard, and yield the staged files.

    Args:
        key: The target and the shard, as `target * n_shards + shard`.
        joined: That key's counts, replacement masses and examples, by name.
        sums: The `(key, table)` pairs of every key's sums of effects. All of the target's are used, since a
            word's interval draws on the other words.
    """
    n_shards = stats.layout.shards
    target, shard = divmod(key, n_shards)
    target_sums = [table for sums_key, table in sums if sums_key // n_shards == target]
    return tabulating.stage_words(target, shard, joined | {"sums": target_sums}, stats, config)
