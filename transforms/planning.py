"""The stages between counting and the models: the classifier, the sizes of the samples, and the masks."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import AsList, AsSingleton, PCollection

from causal_ate.builds import budget_planning, mask_plans, screen
from causal_ate.builds.configuration import BuildConfig
from causal_ate.builds.elements import Bucket, CorpusStats, Masks, Work
from causal_ate.builds.reading import training
from causal_ate.builds.reuse import read_replacements
from causal_ate.estimator import deletion, planning, sampling, word_selection
from causal_ate.estimator.arrow_tables import concat, split_by
from causal_ate.estimator.deletion import DELETION_SUMS
from causal_ate.estimator.mask_costs import SCALES
from causal_ate.estimator.sampling import Sampling
from causal_ate.interventions import running
from causal_ate.runtime.shards import Shard, read_shard
from causal_ate.transforms.common import (
    CountedStep,
    Gather,
    ReduceTables,
    Spread,
    Step,
    by_text_bucket,
    flat_map_tuple,
    redistributed,
    sum_tables,
)


class FitClassifier(CountedStep):
    """Lets the classifier learn from the corpus, and sums what it can tell of each word with no model."""

    def expand(self, buckets: PCollection[Bucket]) -> PCollection[CorpusStats]:
        if not self._config.learner:
            return self._stats
        rows = buckets | beam.FlatMap(_training_rows, *self._context)
        fitted = self._stats | beam.Map(_fit, AsList(rows), self._config)
        sums = (
            buckets
            | beam.Map(_deletion_sums, AsSingleton(fitted), self._config)
            | beam.CombineGlobally(sum_tables(DELETION_SUMS, "word"))
        )
        return fitted | beam.Map(_with_deletions, AsSingleton(sums), self._config)


class SizeSamples(Step):
    """Fixes the number of texts for each word, before any of their effects is known."""

    def __init__(self, config: BuildConfig, sizes: Sampling) -> None:
        super().__init__(config)
        self._sizes = sizes

    def expand(self, stats: PCollection[CorpusStats]) -> PCollection[CorpusStats]:
        return stats | beam.Map(_with_sizes, self._sizes, self._config)


class Numbered(beam.PTransform):  # type: ignore[type-arg]
    def expand(self, buckets: PCollection[Bucket]) -> PCollection[tuple[int, Bucket]]:
        return buckets | beam.Map(lambda bucket: (bucket.number, bucket))


class DrawTexts(beam.PTransform):  # type: ignore[type-arg]
    """Gives each bucket's share of every word's sample."""

    def __init__(self, stats: PCollection[CorpusStats], sizes: Sampling) -> None:
        super().__init__()
        self._stats, self._seed = stats, sizes.seed

    def expand(self, buckets: PCollection[Bucket]) -> PCollection[tuple[int, pa.Table]]:
        return (
            buckets
            | beam.FlatMap(_draw, AsSingleton(self._stats), self._seed)
            | beam.CombinePerKey(ReduceTables(sampling.first_draws, sampling.DRAWS))
            | "ByBucket" >> beam.FlatMapTuple(lambda _, draws: split_by(draws, draws["bucket"].to_numpy()))
        )


class PlanMasks(CountedStep):
    """Draws each word's texts, and joins their masks with earlier attempts' results and reused tables.

    It also gives the statistics, from which a budget may have dropped words.
    """

    def __init__(self, config: BuildConfig, stats: PCollection[CorpusStats], sizes: Sampling) -> None:
        super().__init__(config, stats)
        self._sizes = sizes

    def expand(self, buckets: PCollection[Bucket]) -> Any:
        stats, config = self._context
        draws = buckets | DrawTexts(self._stats, self._sizes)
        pieces = self._stats | beam.FlatMap(_finished_pieces, config)
        finished = redistributed(pieces) | beam.FlatMap(_read_finished, stats, config)
        tables = self._config.reused
        replacements = [(place, shard) for place, table in enumerate(tables) for shard in table.replacements]
        # Results are those of one classifier, and replacements serve any.
        same = [table for table in tables if table.method == self._config.method]
        results = [(table.root, shard) for table in same for shard in table.results]
        found = {
            "bucket": buckets | Numbered(),
            "draws": draws,
            "finished": finished,
        }
        for name, shards, read in (
            ("reused", results, _read_reused),
            ("replacements", replacements, _read_replacements),
        ):
            if shards:
                found[name] = buckets.pipeline | name >> Spread(shards) | flat_map_tuple(read, stats, config)
        grouped = found | beam.CoGroupByKey() | "WithTexts" >> beam.FlatMapTuple(_with_texts)
        masks = grouped | beam.Map(mask_plans.plan_bucket, self._sizes, stats, config)
        if not config.budget or config.settings.dry_run:
            return self._stats, masks
        costs = masks | beam.Map(budget_planning.word_costs, stats, config)
        costs = costs | beam.CombineGlobally(sum_tables(budget_planning.COSTS, "word"))
        given = running.others(config).usual.classifier_passes, config
        fitted = self._stats | beam.Map(budget_planning.with_affordable_words, AsSingleton(costs), *given)
        again = beam.Map(mask_plans.plan_bucket, self._sizes, AsSingleton(fitted), config)
        return fitted, grouped | "WithinBudget" >> again


class SubsampleMasks(CountedStep):
    """From a proxy pass's proxies to the masks that are perturbed, and the replacements that each gets."""

    def expand(self, proxied: PCollection[Masks]) -> PCollection[Masks]:
        scale: Any = 1.0
        if self._config.budget:
            costs = proxied | beam.Map(_costs_by_scale, *self._context)
            scale = AsSingleton(costs | Gather(budget_planning.affordable_scale, *self._context))
        return proxied | beam.Map(mask_plans.subsample_bucket, scale, *self._context)


class AddUpWork(beam.PTransform):  # type: ignore[type-arg]
    def expand(self, masks: PCollection[Masks]) -> PCollection[Work]:
        return masks | "Work" >> beam.Map(lambda bucket: bucket.work) | Gather(Work.total)


def _training_rows(bucket: Bucket, stats: CorpusStats, config: BuildConfig) -> Iterator[pa.Table]:
    if (
        config.learner
        and (rows := config.learner.training_rows(bucket.texts, training(stats, config))) is not None
    ):
        yield rows


def _fit(stats: CorpusStats, rows: list[pa.Table], config: BuildConfig) -> CorpusStats:
    with config.workspace.step():
        lexicon = config.learner.fit(stats.lexicon, rows) if config.learner else stats.lexicon
    return replace(stats, lexicon=deletion.with_phrase_values(lexicon))


def _deletion_sums(bucket: Bucket, stats: CorpusStats, config: BuildConfig) -> pa.Table:
    return deletion.deletion_sums(bucket.texts, stats.lexicon, config.settings.flag_at)


def _with_deletions(stats: CorpusStats, sums: pa.Table, config: BuildConfig) -> CorpusStats:
    stats = replace(stats, lexicon=deletion.with_deletions(stats.lexicon, sums))
    if config.chooses_words and not config.screen:
        return screen.with_chosen(stats, word_selection.known_proxies(stats.lexicon), config)
    return stats


def _with_sizes(stats: CorpusStats, sizes: Sampling, config: BuildConfig) -> CorpusStats:
    return replace(
        stats, lexicon=sampling.with_sizes(stats.lexicon, mask_plans.sampling_of(sizes, stats, config))
    )


def _costs_by_scale(proxied: Masks, stats: CorpusStats, config: BuildConfig) -> list[float]:
    scaled = (mask_plans.subsample_bucket(proxied, scale, stats, config) for scale in SCALES)
    return [budget_planning.perturbing_cost(masks, config) for masks in scaled]


def _draw(bucket: Bucket, stats: CorpusStats, seed: int) -> Iterator[tuple[int, pa.Table]]:
    draws = sampling.draw_contexts(bucket.texts, bucket.number, stats.lexicon, seed)
    return split_by(draws, draws["word"].to_numpy() % stats.layout.shards)


def _finished_pieces(stats: CorpusStats, config: BuildConfig) -> list[str]:
    return mask_plans.results_of(stats, config).pieces()


def _read_finished(piece: str, stats: CorpusStats, config: BuildConfig) -> Iterator[tuple[int, Any]]:
    rows = concat(
        list(mask_plans.results_of(stats, config).stored(piece, planning.MEASURED)), planning.MEASURED
    )
    return by_text_bucket(rows, stats.layout.buckets)


def _read_reused(
    root: str, shard: Shard, stats: CorpusStats, config: BuildConfig
) -> Iterator[tuple[int, Any]]:
    with config.workspace.step():
        rows = planning.as_measured([read_shard(root, shard)])
    return by_text_bucket(rows, stats.layout.buckets)


def _read_replacements(
    place: int, shard: Shard, stats: CorpusStats, config: BuildConfig
) -> Iterator[tuple[int, Any]]:
    with config.workspace.step():
        stored = read_replacements(config.reused[place], shard, config.replacer.most_offered)
    return by_text_bucket(stored, stats.layout.buckets)


def _with_texts(_: int, found: dict[str, Iterable[Any]]) -> Iterator[mask_plans.Found]:
    for bucket in found["bucket"]:  # none where a reused table has texts and this corpus has not
        yield mask_plans.Found(bucket, *(list(found.get(name, ())) for name in mask_plans.Found._fields[1:]))
