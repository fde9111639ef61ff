"""The stages that run models: timing them, the screen, measuring the masks, and the interventions."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.pvalue import AsList, AsSingleton, PCollection

from causal_ate.builds import budget_planning, forecast, mask_plans, screen, throughput
from causal_ate.builds.configuration import BuildConfig
from causal_ate.builds.elements import Bucket, BucketMasks, CorpusStats, StagedTables, Work
from causal_ate.estimator.planning import Piece
from causal_ate.interventions import running
from causal_ate.interventions.protocol import Intervention
from causal_ate.transforms.common import MODELS, CountedStep, Hints, redistributed, shared_measurer
from causal_ate.transforms.planning import AddUpWork, DrawTexts, Numbered
from causal_ate.transforms.rounds import InRounds


class MeasureMasks(CountedStep):
    """Runs the models on every mask that has no result yet, and stores the results as they are made.

    The input is each bucket's planned `BucketMasks`, and the output is the same `BucketMasks` with their
    effects filled in. Only the step `Models` has the resource hints, and a shuffle on each side keeps other
    work off its workers.
    """

    def __init__(self, config: BuildConfig, stats: PCollection[CorpusStats], hints: Hints) -> None:
        super().__init__(config, stats)
        self._hints = hints

    def expand(self, planned: PCollection[BucketMasks]) -> PCollection[BucketMasks]:
        """Cut the pending masks into pieces, measure those, and join the results back to their buckets."""
        pieces = planned | beam.FlatMap(_cut_pieces, AsSingleton(planned | AddUpWork()), self._config)
        models = beam.Map(_measure, *self._context).with_resource_hints(**self._hints)
        results = redistributed(pieces) | MODELS >> models
        numbered = planned | "Number" >> beam.Map(lambda masks: (masks.bucket, masks))
        return {"planned": numbered, "results": results} | beam.CoGroupByKey() | beam.MapTuple(_complete)


class Intervene(CountedStep):
    """Runs one intervention, such as the probes, in rounds on a sample of the texts in `buckets`.

    The input is the build's one `StagedTables`. The output is that element with the intervention's files,
    summaries and work added.
    """

    def __init__(
        self,
        name: str,
        kind: Intervention,
        stats: PCollection[CorpusStats],
        buckets: PCollection[Bucket],
        hints: Hints,
    ) -> None:
        super().__init__(kind.config, stats)
        self._name, self._kind, self._buckets, self._hints = name, kind, buckets, hints

    def expand(self, tabulated: PCollection[StagedTables]) -> PCollection[StagedTables]:
        """Sample the texts, run the intervention's rounds, and return `tabulated` with what it finds."""
        samples = AsList(self._buckets | beam.Map(self._kind.sample, AsSingleton(self._stats)))
        inputs = self._name, self._kind, samples, AsSingleton(tabulated)
        rounds = InRounds(
            running.run_intervention, inputs, self._kind.n_rounds, self._config, self._stats, self._hints
        )
        state = tabulated.pipeline | rounds
        return state | beam.Map(lambda last: replace(last.result, work=last.result.work + last.work))


class TimeBudget(CountedStep):
    """Turns a budget in seconds into one in texts, by timing the models on a worker that has them.

    The input is the `Bucket`s, from which the timed texts come. The output is the one `CorpusStats`, with its
    `budget` set.
    """

    def __init__(self, config: BuildConfig, stats: PCollection[CorpusStats], hints: Hints) -> None:
        super().__init__(config, stats)
        self._hints = hints

    def expand(self, buckets: PCollection[Bucket]) -> PCollection[CorpusStats]:
        """Time the models on a sample of `buckets`, and return the statistics with a budget in texts."""
        arguments = AsSingleton(self._stats), AsList(buckets | beam.FlatMap(throughput.sample)), self._config
        return (
            buckets.pipeline
            | beam.Impulse()
            | MODELS >> beam.Map(_time_budget, *arguments).with_resource_hints(**self._hints)
        )


class Screen(CountedStep):
    """Chooses the words to measure and, for a target error, learns how much their effects vary.

    The input is the `Bucket`s. The output is the one `CorpusStats`, with the chosen words, their variances
    and the work that was spent.
    """

    def __init__(self, config: BuildConfig, stats: PCollection[CorpusStats], hints: Hints) -> None:
        super().__init__(config, stats)
        self._hints = hints

    def expand(self, buckets: PCollection[Bucket]) -> PCollection[CorpusStats]:
        """Draw excerpts for each word, run the screen and the pilot on them, and return the statistics."""
        sizes = self._config.first_rounds_sampling
        assert sizes
        sized = self._stats | beam.Map(screen.with_sizes, sizes, self._config)
        by_bucket = {"bucket": buckets | Numbered(), "draws": buckets | DrawTexts(sized, sizes)}
        joined = by_bucket | beam.CoGroupByKey()
        excerpts = joined | beam.FlatMap(_excerpts, AsSingleton(sized))
        wanted_by_interventions = running.total_work(self._config).usual.classifier_passes
        inputs = AsList(excerpts), wanted_by_interventions
        state = buckets.pipeline | InRounds(
            screen.run, inputs, screen.N_ROUNDS, self._config, self._stats, self._hints
        )
        return state | beam.Map(lambda last: replace(last.result, spent=last.work))


def _time_budget(_: bytes, stats: CorpusStats, samples: list[Any], config: BuildConfig) -> CorpusStats:
    """Return `stats` with the budget's seconds turned into the number of texts that can be scored in them.

    `samples` holds the `(id, text)` pairs on which the models are timed.
    """

    def texts_in(seconds: float) -> int:
        """Time the models, and return how many texts fit in what is left of a budget of `seconds`."""
        texts = [text for _, text in sorted(samples)]
        rate = throughput.measure(texts, stats.lexicon, config, seconds * throughput.SHARE_OF_A_BUDGET)
        return forecast.budget_for_seconds(
            budget_planning.seconds_left(config), rate, running.total_work(config).usual, config
        )

    return budget_planning.convert_time_budget(stats, texts_in, config)


def _excerpts(joined: tuple[int, dict[str, Any]], stats: CorpusStats) -> Iterator[Any]:
    """Yield a table of excerpts around the drawn words, from one bucket that is joined with its draws."""
    _, by_name = joined
    for bucket in by_name["bucket"]:
        yield screen.excerpts(bucket.texts, list(by_name["draws"]), stats.lexicon)


def _cut_pieces(planned: BucketMasks, work: Work, config: BuildConfig) -> Iterator[Piece]:
    """Cut a bucket's unmeasured masks into pieces for the workers, sized by the whole build's `work`."""
    size = mask_plans.piece_size(work, planned.is_proxy_pass, config)
    return mask_plans.pending_pieces(planned, size, config)


def _measure(piece: Piece, stats: CorpusStats, config: BuildConfig) -> tuple[int, Any]:
    """Measure one piece of masks, and return `(its bucket's number, (result rows, model passes))`.

    Beam's RunInference is not used. It would import torch whatever the classifier, and the pieces are batches
    already.
    """
    measurer = shared_measurer(config, stats)
    rows, passes = measurer.measure_piece(piece, stats, mask_plans.result_store(stats, config))
    Metrics.counter("causal_ate", "masks").inc(len(rows))
    Metrics.counter("causal_ate", "forward_passes").inc(passes.mlm_passes + passes.classifier_passes)
    return piece.bucket, (rows, passes)


def _complete(_: int, joined: dict[str, Iterable[Any]]) -> BucketMasks:
    """Return a bucket's "planned" masks with the "results" of its pieces filled in, one for each mask."""
    (planned,) = joined["planned"]
    return mask_plans.merge_results(planned, joined["results"])
