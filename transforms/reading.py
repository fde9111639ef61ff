"""The first stages: from files or a user's collection to buckets of distinct texts, and their statistics."""

from collections.abc import Callable, Iterator
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.metrics import Metrics
from apache_beam.pvalue import AsList, AsSingleton, PCollection

from causal_ate.builds import reading
from causal_ate.builds.configuration import BuildConfig
from causal_ate.builds.elements import Bucket, CorpusStats, Layout, Rows, Size, WordCounts
from causal_ate.corpus import Part, Row, Tally, pair_rows
from causal_ate.estimator import counting
from causal_ate.estimator.lexicon import lexicon_rows
from causal_ate.runtime import worker_check
from causal_ate.runtime.workspace import Staged, Workspace
from causal_ate.transforms.common import (
    Gather,
    Step,
    by_text_bucket,
    by_word_shard,
    flat_map_tuple,
    map_tuple,
    sum_tables,
)


class AfterWorkerCheck(beam.PTransform):  # type: ignore[type-arg]
    """Passes the elements on once a worker has found the launcher's `announce`ment and loaded the models."""

    def __init__(
        self, workspace: Workspace, load_models: Callable[[], object], hints: dict[str, Any]
    ) -> None:
        super().__init__()
        self._workspace, self._load_models, self._hints = workspace, load_models, hints

    def expand(self, elements: PCollection[Any]) -> PCollection[Any]:
        # With the models' hints, so that it is one of their workers that is checked.
        check = beam.Map(_check, self._workspace, self._load_models).with_resource_hints(**self._hints)
        checked = elements.pipeline | beam.Impulse() | "CheckWorker" >> check
        return elements | "AfterCheck" >> beam.Map(lambda element, _: element, AsList(checked))


def _check(_: bytes, workspace: Workspace, load_models: Callable[[], object]) -> None:
    worker_check.check(workspace, load_models)


_PAIRS_AT_ONCE = 10_000


class ReadParts(Step):
    """From the numbered parts of a corpus's files or frame to batches of rows."""

    def expand(self, parts: PCollection[tuple[int, Part]]) -> PCollection[Rows]:
        return parts | flat_map_tuple(reading.read_part, self._config) | beam.Map(_counted)


class ReadPairs(Step):
    """From `(text, label)` pairs, or plain texts, to batches of rows."""

    def expand(self, pairs: PCollection[Any]) -> PCollection[Rows]:
        batches = pairs | beam.BatchElements(_PAIRS_AT_ONCE, _PAIRS_AT_ONCE)
        labelled = batches | beam.Map(_has_labels) | beam.CombineGlobally(any)
        return (
            batches
            | beam.FlatMap(reading.read_pairs, AsSingleton(labelled), self._config)
            | beam.Map(_counted)
        )


class GatherTexts(Step):
    """Brings equal texts together, in buckets of bounded size, and sets the held-out ones aside."""

    def expand(self, rows: PCollection[Rows]) -> PCollection[Bucket]:
        return rows | GroupByBucket() | map_tuple(reading.gather_bucket, self._config)


class GroupByBucket(beam.PTransform):  # type: ignore[type-arg]
    """Gives each bucket's number, its tables of texts, and the layout."""

    def expand(self, rows: PCollection[Rows]) -> PCollection[tuple[int, list[pa.Table], Layout]]:
        layout = AsSingleton(rows | ChooseLayout())
        return rows | beam.FlatMap(_by_bucket, layout) | beam.GroupByKey() | map_tuple(_listed, layout)


class ChooseLayout(beam.PTransform):  # type: ignore[type-arg]
    def expand(self, rows: PCollection[Rows]) -> PCollection[Layout]:
        sizes = rows | "Size" >> beam.Map(lambda batch: batch.texts.nbytes)
        return sizes | Gather(lambda each: Layout.for_size(sum(each)))


def _counted(rows: Rows) -> Rows:
    Metrics.counter("causal_ate", "texts").inc(rows.tally.texts)
    Metrics.counter("causal_ate", "rejected").inc(rows.tally.rejected)
    return rows


def _has_labels(pairs: list[Any]) -> bool:
    return any(isinstance(row, Row) and row.label for row in pair_rows(pairs))


def _by_bucket(rows: Rows, layout: Layout) -> Iterator[tuple[int, pa.Table]]:
    return by_text_bucket(rows.texts, layout.buckets)


def _listed(number: int, tables: Any, layout: Layout) -> tuple[int, list[pa.Table], Layout]:
    return number, list(tables), layout


class CountWords(Step):
    def expand(self, buckets: PCollection[Bucket]) -> PCollection[WordCounts]:
        return (
            buckets
            | beam.FlatMap(_count)
            | beam.CombinePerKey(sum_tables(counting.COUNTS, "word"))
            | map_tuple(reading.word_counts, self._config)
        )


class CorpusStatistics(Step):
    """Gives the one `CorpusStats`, with the words to measure, or refuses the corpus."""

    def __init__(
        self, config: BuildConfig, buckets: PCollection[Bucket], counts: PCollection[WordCounts]
    ) -> None:
        super().__init__(config)
        self._buckets, self._counts = buckets, counts

    def expand(self, rows: PCollection[Rows]) -> PCollection[CorpusStats]:
        batches = rows | beam.Map(_batch_facts)
        buckets = AsList(self._buckets | beam.Map(_bucket_facts))
        shards = AsList(self._counts | beam.Map(_shard_facts, self._config))
        return batches | Gather(_statistics, buckets, shards, self._config)


def _count(bucket: Bucket) -> Iterator[tuple[int, pa.Table]]:
    return by_word_shard(counting.count_words(bucket.texts), bucket.layout.shards)


def _batch_facts(batch: Rows) -> tuple[Tally, list[Staged], int]:
    return batch.tally, batch.rejected, batch.texts.nbytes


def _bucket_facts(bucket: Bucket) -> tuple[Size, list[Staged]]:
    return reading.bucket_size(bucket), bucket.held_out


def _shard_facts(shard: WordCounts, config: BuildConfig) -> tuple[Size, pa.Table]:
    settings = config.settings
    rows = lexicon_rows(shard.counts, settings.min_count, config.listed_words, bool(settings.phrases))
    return Size(words=int((~counting.are_phrases(shard.counts)).sum()), withheld=shard.withheld), rows


def _statistics(
    batches: list[tuple[Tally, list[Staged], int]],
    buckets: list[tuple[Size, list[Staged]]],
    shards: list[tuple[Size, pa.Table]],
    config: BuildConfig,
) -> CorpusStats:
    return reading.corpus_statistics(
        Tally.merge(tally for tally, _, _ in batches),
        Size.total(size for size, _ in (*buckets, *shards)),
        [rows for _, rows in shards],
        [file for _, files, _ in batches for file in files]
        + [file for _, files in buckets for file in files],
        Layout.for_size(sum(size for _, _, size in batches)),
        config,
    )
