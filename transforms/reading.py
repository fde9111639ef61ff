"""The first stages: from files or a user's collection to buckets of distinct texts, and their statistics."""

from collections.abc import Callable, Iterator
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.metrics import Metrics
from apache_beam.pvalue import AsList, AsSingleton, PCollection

from causal_ate.builds import reading
from causal_ate.builds.configuration import BuildConfig
from causal_ate.builds.elements import Bucket, CorpusCounts, CorpusStats, Layout, RowBatch, WordCounts
from causal_ate.corpus import Part, Row, Tally, rows_from_elements
from causal_ate.estimator import counting
from causal_ate.estimator.lexicon import lexicon_rows
from causal_ate.runtime import worker_check
from causal_ate.runtime.workspace import StagedFile, Workspace
from causal_ate.transforms.common import (
    Gather,
    Step,
    by_text_bucket,
    by_word_shard,
    flat_map_tuple,
    map_tuple,
    sum_tables,
)

# The number of a user's elements that make one batch of rows.
_PAIRS_PER_BATCH = 10_000


class AfterWorkerCheck(beam.PTransform):  # type: ignore[type-arg]
    """Passes any elements on unchanged, but only after one worker has shown that it can do the work.

    That worker must see the launcher's file in the workspace, have the same release, and succeed in
    `load_models`.
    """

    def __init__(
        self, workspace: Workspace, load_models: Callable[[], object], hints: dict[str, Any]
    ) -> None:
        super().__init__()
        self._workspace, self._load_models, self._hints = workspace, load_models, hints

    def expand(self, elements: PCollection[Any]) -> PCollection[Any]:
        """Run the check once, and return `elements`, which wait for it as a side input."""
        # The check has the models' resource hints, so that it runs on the kind of worker that they will.
        check = beam.Map(_check, self._workspace, self._load_models).with_resource_hints(**self._hints)
        checked = elements.pipeline | beam.Impulse() | "CheckWorker" >> check
        return elements | "AfterCheck" >> beam.Map(lambda element, _: element, AsList(checked))


def _check(_: bytes, workspace: Workspace, load_models: Callable[[], object]) -> None:
    """Raise `UsageError` unless this worker has the launcher's workspace and release, and the models."""
    worker_check.check(workspace, load_models)


class ReadParts(Step):
    """Reads a corpus's files or frame, from `(index, Part)` pairs to batches of `RowBatch`."""

    def expand(self, parts: PCollection[tuple[int, Part]]) -> PCollection[RowBatch]:
        """Read each of the corpus's `parts` into batches of rows, and count them in Beam's metrics."""
        return parts | flat_map_tuple(reading.read_part, self._config) | beam.Map(_counted)


class ReadPairs(Step):
    """Reads a user's collection, from `(text, label)` pairs or plain texts to batches of `RowBatch`."""

    def expand(self, pairs: PCollection[Any]) -> PCollection[RowBatch]:
        """Batch the `pairs` and read them. A missing label is a fault only if some other pair has one."""
        batches = pairs | beam.BatchElements(_PAIRS_PER_BATCH, _PAIRS_PER_BATCH)
        labelled = batches | beam.Map(_has_labels) | beam.CombineGlobally(any)
        return (
            batches
            | beam.FlatMap(reading.read_pairs, AsSingleton(labelled), self._config)
            | beam.Map(_counted)
        )


class GatherTexts(Step):
    """Merges duplicate texts into buckets of bounded size, and sets the held-out texts aside.

    The input is batches of `RowBatch`, and the output is a `Bucket` for each bucket that has texts.
    """

    def expand(self, rows: PCollection[RowBatch]) -> PCollection[Bucket]:
        """Group the texts of `rows` by hash, and return a `Bucket` of distinct texts for each group."""
        return rows | GroupByBucket() | map_tuple(reading.gather_bucket, self._config)


class GroupByBucket(beam.PTransform):  # type: ignore[type-arg]
    """Shuffles texts into buckets by their hashes, so that equal texts come together.

    The input is batches of `RowBatch`. The output is `(bucket number, its tables of texts, Layout)`.
    """

    def expand(self, rows: PCollection[RowBatch]) -> PCollection[tuple[int, list[pa.Table], Layout]]:
        """Choose the layout, and return each bucket's number with its tables of texts and that layout."""
        layout = AsSingleton(rows | ChooseLayout())
        return rows | beam.FlatMap(_by_bucket, layout) | beam.GroupByKey() | map_tuple(_listed, layout)


class ChooseLayout(beam.PTransform):  # type: ignore[type-arg]
    """Chooses the numbers of buckets and shards by total size, from batches of `RowBatch` to one `Layout`."""

    def expand(self, rows: PCollection[RowBatch]) -> PCollection[Layout]:
        """Return the one `Layout` that suits the total bytes of the texts in `rows`."""
        sizes = rows | "Size" >> beam.Map(lambda batch: batch.texts.nbytes)
        return sizes | Gather(lambda batch_bytes: Layout.for_size(sum(batch_bytes)))


def _counted(rows: RowBatch) -> RowBatch:
    """Add a batch's texts and rejected rows to Beam's counters, and return the batch unchanged."""
    Metrics.counter("causal_ate", "texts").inc(rows.tally.texts)
    Metrics.counter("causal_ate", "rejected").inc(rows.tally.rejected)
    return rows


def _has_labels(pairs: list[Any]) -> bool:
    """Return whether any readable element of `pairs` has a label."""
    return any(isinstance(row, Row) and row.label for row in rows_from_elements(pairs))


def _by_bucket(rows: RowBatch, layout: Layout) -> Iterator[tuple[int, pa.Table]]:
    """Split a batch's texts by their hashes, and yield `(bucket number, table)` pairs."""
    return by_text_bucket(rows.texts, layout.buckets)


def _listed(number: int, tables: Any, layout: Layout) -> tuple[int, list[pa.Table], Layout]:
    """Return a bucket's `number`, its grouped `tables` as a list, and the `layout`."""
    return number, list(tables), layout


class CountWords(Step):
    """Counts the texts, and the positive texts, in which each word occurs.

    The input is the `Bucket`s, and the output is a `WordCounts` for each shard of words.
    """

    def expand(self, buckets: PCollection[Bucket]) -> PCollection[WordCounts]:
        """Count each bucket's words, and add up the counts within each shard of words."""
        return (
            buckets
            | beam.FlatMap(_count)
            | beam.CombinePerKey(sum_tables(counting.COUNTS, "word"))
            | map_tuple(reading.word_counts, self._config)
        )


class CorpusStatistics(Step):
    """Works out the corpus's statistics and the words to measure, or refuses the corpus.

    The input is batches of `RowBatch`, and the `buckets` and word `counts` are side inputs. The output is the
    one `CorpusStats`.
    """

    def __init__(
        self, config: BuildConfig, buckets: PCollection[Bucket], counts: PCollection[WordCounts]
    ) -> None:
        super().__init__(config)
        self._buckets, self._counts = buckets, counts

    def expand(self, rows: PCollection[RowBatch]) -> PCollection[CorpusStats]:
        """Summarise each batch, bucket and shard, and combine the summaries into the one `CorpusStats`."""
        batches = rows | beam.Map(_batch_facts)
        buckets = AsList(self._buckets | beam.Map(_bucket_facts))
        shards = AsList(self._counts | beam.Map(_shard_facts, self._config))
        return batches | Gather(_statistics, buckets, shards, self._config)


def _count(bucket: Bucket) -> Iterator[tuple[int, pa.Table]]:
    """Count the words of one bucket's texts, and yield the counts as `(word shard, table)` pairs."""
    return by_word_shard(counting.count_words(bucket.texts), bucket.layout.shards)


def _batch_facts(batch: RowBatch) -> tuple[Tally, list[StagedFile], int]:
    """Return a batch's tally, its files of rejected rows, and the size of its texts in bytes."""
    return batch.tally, batch.rejected, batch.texts.nbytes


def _bucket_facts(bucket: Bucket) -> tuple[CorpusCounts, list[StagedFile]]:
    """Return a bucket's counts of texts and word occurrences, and its files of held-out texts."""
    return reading.bucket_size(bucket), bucket.held_out


def _shard_facts(shard: WordCounts, config: BuildConfig) -> tuple[CorpusCounts, pa.Table]:
    """Return a shard's counts of words and of withheld words, and its rows of the lexicon."""
    settings = config.settings
    rows = lexicon_rows(shard.counts, settings.min_count, config.listed_words, bool(settings.phrases))
    n_words = int((~counting.are_phrases(shard.counts)).sum())
    return CorpusCounts(words=n_words, withheld=shard.withheld), rows


def _statistics(
    batches: list[tuple[Tally, list[StagedFile], int]],
    buckets: list[tuple[CorpusCounts, list[StagedFile]]],
    shards: list[tuple[CorpusCounts, pa.Table]],
    config: BuildConfig,
) -> CorpusStats:
    """Return the corpus's statistics, or raise `UsageError` if no table can be built from it.

    `batches`, `buckets` and `shards` hold the results of `_batch_facts`, `_bucket_facts` and `_shard_facts`.
    """
    tally = Tally.merge(batch_tally for batch_tally, _, _ in batches)
    size = CorpusCounts.total(part_size for part_size, _ in (*buckets, *shards))
    lexicon_tables = [rows for _, rows in shards]
    rejected = [file for _, files, _ in batches for file in files]
    held_out = [file for _, files in buckets for file in files]
    layout = Layout.for_size(sum(n_bytes for _, _, n_bytes in batches))
    return reading.corpus_statistics(tally, size, lexicon_tables, rejected + held_out, layout, config)
