"""The stages between counting and the models: the classifier, the sizes of the samples, and the masks."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import AsList, AsSingleton, PCollection

from causal_ate.builds import budget_planning, mask_plans, screen
from causal_ate.builds.configuration import BuildConfig
from causal_ate.builds.elements import Bucket, BucketMasks, CorpusStats, Work
from causal_ate.builds.reading import training_settings
from causal_ate.builds.reuse import read_replacements
from causal_ate.estimator import deletion, planning, sampling, word_selection
from causal_ate.estimator.arrow_tables import concat, split_by
from causal_ate.estimator.deletion import DELETION_SUMS
from causal_ate.estimator.mask_costs import RATE_SCALES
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
    """Fits a classifier that learns from the corpus, and works out the effect of deleting each word.

    The input is the `Bucket`s. The output is the one `CorpusStats`, whose lexicon then has the fitted values
    and those effects. For a classifier that does not learn, the statistics pass through unchanged.
    """

    def expand(self, buckets: PCollection[Bucket]) -> PCollection[CorpusStats]:
        """Fit any learner on `buckets`, and return the statistics with its values and deletion effects."""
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
    """Fixes the number of texts to sample for each word, before any of their effects is known.

    The input is the one `CorpusStats`, and the output is the same with those sizes in its lexicon.
    """

    def __init__(self, config: BuildConfig, sizes: Sampling) -> None:
        super().__init__(config)
        self._sizes = sizes

    def expand(self, stats: PCollection[CorpusStats]) -> PCollection[CorpusStats]:
        """Return `stats` with each word's sample size in the lexicon."""
        return stats | beam.Map(_with_sizes, self._sizes, self._config)


class Numbered(beam.PTransform):  # type: ignore[type-arg]
    """Turns each `Bucket` into `(its number, the bucket)`, so that it can be joined by that key."""

    def expand(self, buckets: PCollection[Bucket]) -> PCollection[tuple[int, Bucket]]:
        """Key each bucket by its number."""
        return buckets | beam.Map(lambda bucket: (bucket.number, bucket))


class DrawTexts(beam.PTransform):  # type: ignore[type-arg]
    """Draws each word's sample of texts from the whole corpus, by seeded priorities.

    The input is the `Bucket`s. The output is `(bucket number, table)` pairs, whose tables have the schema
    `sampling.DRAWS` and hold the draws that lie in that bucket.
    """

    def __init__(self, stats: PCollection[CorpusStats], sizes: Sampling) -> None:
        super().__init__()
        self._stats, self._seed = stats, sizes.seed

    def expand(self, buckets: PCollection[Bucket]) -> PCollection[tuple[int, pa.Table]]:
        """Draw candidates in each bucket, keep each word's first ones, and key those by bucket again."""
        return (
            buckets
            | beam.FlatMap(_draw, AsSingleton(self._stats), self._seed)
            | beam.CombinePerKey(ReduceTables(sampling.first_draws, sampling.DRAWS))
            | "ByBucket" >> beam.FlatMapTuple(lambda _, draws: split_by(draws, draws["bucket"].to_numpy()))
        )


class PlanMasks(CountedStep):
    """Draws each word's texts, and joins their masks with the results of earlier attempts and reused tables.

    The input is the `Bucket`s. The output is two collections: the one `CorpusStats`, from which a budget may
    have dropped words, and each bucket's planned `BucketMasks`.
    """

    def __init__(self, config: BuildConfig, stats: PCollection[CorpusStats], sizes: Sampling) -> None:
        super().__init__(config, stats)
        self._sizes = sizes

    def expand(self, buckets: PCollection[Bucket]) -> Any:
        """Plan each bucket's masks within any budget, and return the statistics and the masks."""
        stats, config = self._context
        draws = buckets | DrawTexts(self._stats, self._sizes)
        pieces = self._stats | beam.FlatMap(_finished_pieces, config)
        finished = redistributed(pieces) | beam.FlatMap(_read_finished, stats, config)
        tables = self._config.reused
        replacements = [(index, shard) for index, table in enumerate(tables) for shard in table.replacements]
        # Stored replacements serve any classifier, but stored results serve only the same method.
        same_method = [table for table in tables if table.method == self._config.method_fingerprint]
        results = [(table.root, shard) for table in same_method for shard in table.results]
        by_bucket = {"bucket": buckets | Numbered(), "draws": draws, "finished": finished}
        for name, shards, read in (
            ("reused", results, _read_reused),
            ("replacements", replacements, _read_replacements),
        ):
            if shards:
                by_bucket[name] = (
                    buckets.pipeline | name >> Spread(shards) | flat_map_tuple(read, stats, config)
                )
        grouped = by_bucket | beam.CoGroupByKey() | "WithTexts" >> beam.FlatMapTuple(_with_texts)
        masks = grouped | beam.Map(mask_plans.plan_bucket, self._sizes, stats, config)
        if not config.budget or config.settings.dry_run:
            return self._stats, masks
        # The first plan gives each word's cost. The masks are then planned again, for the words that fit.
        costs = masks | beam.Map(budget_planning.word_costs, stats, config)
        costs = costs | beam.CombineGlobally(sum_tables(budget_planning.COSTS, "word"))
        wanted_by_interventions = running.total_work(config).usual.classifier_passes
        affordable_stats = self._stats | beam.Map(
            budget_planning.with_affordable_words, AsSingleton(costs), wanted_by_interventions, config
        )
        plan_again = beam.Map(mask_plans.plan_bucket, self._sizes, AsSingleton(affordable_stats), config)
        return affordable_stats, grouped | "WithinBudget" >> plan_again


class SubsampleMasks(CountedStep):
    """Chooses, by their proxy effects, which masks to measure in full, and how many replacements each gets.

    The input is each bucket's `BucketMasks` after the proxy pass. The output is each bucket's chosen
    `BucketMasks`, still to be measured. Under a budget, the subsample is scaled down until it fits.
    """

    def expand(self, proxied: PCollection[BucketMasks]) -> PCollection[BucketMasks]:
        """Find the largest scale of subsample that any budget allows, and subsample each bucket at it."""
        scale: Any = 1.0
        if self._config.budget:
            costs = proxied | beam.Map(_costs_by_scale, *self._context)
            scale = AsSingleton(costs | Gather(budget_planning.affordable_scale, *self._context))
        return proxied | beam.Map(mask_plans.subsample_bucket, scale, *self._context)


class AddUpWork(beam.PTransform):  # type: ignore[type-arg]
    """Adds up the counts of masks and model passes, from each bucket's `BucketMasks` to one `Work`."""

    def expand(self, masks: PCollection[BucketMasks]) -> PCollection[Work]:
        """Return the one `Work` that is the sum over all the buckets' `masks`."""
        return masks | "Work" >> beam.Map(lambda bucket: bucket.work) | Gather(Work.total)


def _training_rows(bucket: Bucket, stats: CorpusStats, config: BuildConfig) -> Iterator[pa.Table]:
    """Yield the table of the bucket's rows on which the classifier is to be fitted, if it needs any."""
    if config.learner:
        rows = config.learner.training_rows(bucket.texts, training_settings(stats, config))
        if rows is not None:
            yield rows


def _fit(stats: CorpusStats, rows: list[pa.Table], config: BuildConfig) -> CorpusStats:
    """Fit the classifier on the training `rows`, and return `stats` with its values in the lexicon."""
    with config.workspace.step():
        lexicon = config.learner.fit(stats.lexicon, rows) if config.learner else stats.lexicon
    return replace(stats, lexicon=deletion.with_phrase_values(lexicon))


def _deletion_sums(bucket: Bucket, stats: CorpusStats, config: BuildConfig) -> pa.Table:
    """Return, for each word, the sums of the effects of deleting it from this bucket's texts."""
    return deletion.deletion_sums(bucket.texts, stats.lexicon, config.settings.flag_at)


def _with_deletions(stats: CorpusStats, sums: pa.Table, config: BuildConfig) -> CorpusStats:
    """Return `stats` with each word's deletion effect in its lexicon, from the whole corpus's `sums`.

    If the build chooses its words and has no screen, they are chosen here by those effects.
    """
    stats = replace(stats, lexicon=deletion.with_deletions(stats.lexicon, sums))
    if config.chooses_words and not config.screen:
        return screen.with_chosen(stats, word_selection.word_level_proxies(stats.lexicon), config)
    return stats


def _with_sizes(stats: CorpusStats, sizes: Sampling, config: BuildConfig) -> CorpusStats:
    """Return `stats` with each word's sample size in its lexicon, by `sizes` or a screen's change of them."""
    sizes = mask_plans.effective_sampling(sizes, stats, config)
    return replace(stats, lexicon=sampling.with_sizes(stats.lexicon, sizes))


def _costs_by_scale(proxied: BucketMasks, stats: CorpusStats, config: BuildConfig) -> list[float]:
    """Return the classifier passes that this bucket's subsample would cost at each of `RATE_SCALES`."""
    scaled = (mask_plans.subsample_bucket(proxied, scale, stats, config) for scale in RATE_SCALES)
    return [budget_planning.perturbing_cost(masks, config) for masks in scaled]


def _draw(bucket: Bucket, stats: CorpusStats, seed: int) -> Iterator[tuple[int, pa.Table]]:
    """Draw this bucket's candidates for each word's sample, and yield them as `(word shard, table)` pairs."""
    draws = sampling.draw_contexts(bucket.texts, bucket.number, stats.lexicon, seed)
    return split_by(draws, draws["word"].to_numpy() % stats.layout.shards)


def _finished_pieces(stats: CorpusStats, config: BuildConfig) -> list[str]:
    """Return the names of the pieces for which earlier attempts at this build have stored results."""
    return mask_plans.result_store(stats, config).pieces()


def _read_finished(piece: str, stats: CorpusStats, config: BuildConfig) -> Iterator[tuple[int, Any]]:
    """Read the results that an earlier attempt stored for `piece`, and yield `(bucket, rows)` pairs."""
    tables = mask_plans.result_store(stats, config).stored(piece, planning.MEASURED)
    rows = concat(list(tables), planning.MEASURED)
    return by_text_bucket(rows, stats.layout.buckets)


def _read_reused(
    root: str, shard: Shard, stats: CorpusStats, config: BuildConfig
) -> Iterator[tuple[int, Any]]:
    """Read a `shard` of results from the reused table at `root`, and yield `(bucket, rows)` pairs."""
    with config.workspace.step():
        rows = planning.concat_results([read_shard(root, shard)])
    return by_text_bucket(rows, stats.layout.buckets)


def _read_replacements(
    index: int, shard: Shard, stats: CorpusStats, config: BuildConfig
) -> Iterator[tuple[int, Any]]:
    """Read a `shard` of replacements from the reused table at `index`, and yield `(bucket, rows)` pairs."""
    with config.workspace.step():
        stored = read_replacements(config.reused[index], shard, config.replacer.max_offered)
    return by_text_bucket(stored, stats.layout.buckets)


def _with_texts(_: int, joined: dict[str, Iterable[Any]]) -> Iterator[mask_plans.BucketInputs]:
    """Yield one record of a bucket with all that was `joined` to it: its draws and any earlier work.

    Nothing is yielded for a bucket in which a reused table has texts and this corpus has none.
    """
    for bucket in joined["bucket"]:
        # `BucketInputs` has the bucket, and then a list of tables for each of the other joined collections.
        tables = [list(joined.get(name, ())) for name in mask_plans.BucketInputs._fields[1:]]
        yield mask_plans.BucketInputs(bucket, *tables)
