"""The model stage: pieces of masks through the models, with results stored as they are made."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.pvalue import AsList, AsSingleton, PCollection

from causal_ate.builds import budget_planning, forecast, mask_plans, screen, throughput
from causal_ate.builds.configuration import BuildConfig
from causal_ate.builds.elements import Bucket, CorpusStats, Masks, Tabulated, Work
from causal_ate.estimator.planning import Piece
from causal_ate.interventions import running
from causal_ate.interventions.protocol import Intervention
from causal_ate.transforms.common import MODELS, CountedStep, Hints, redistributed, shared_measurer
from causal_ate.transforms.planning import AddUpWork, DrawTexts, Numbered
from causal_ate.transforms.rounds import InRounds


class MeasureMasks(CountedStep):
    """Gives every mask its effect. Only the step `Models` has the hints, and shuffles fence it in."""

    def __init__(self, config: BuildConfig, stats: PCollection[CorpusStats], hints: Hints) -> None:
        super().__init__(config, stats)
        self._hints = hints

    def expand(self, planned: PCollection[Masks]) -> PCollection[Masks]:
        pieces = planned | beam.FlatMap(_cut_pieces, AsSingleton(planned | AddUpWork()), self._config)
        models = beam.Map(_measure, *self._context).with_resource_hints(**self._hints)
        results = redistributed(pieces) | MODELS >> models
        numbered = planned | "Number" >> beam.Map(lambda masks: (masks.bucket, masks))
        return {"planned": numbered, "results": results} | beam.CoGroupByKey() | beam.MapTuple(_complete)


class Intervene(CountedStep):
    """Adds what one intervention finds to the coming tables."""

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

    def expand(self, tabulated: PCollection[Tabulated]) -> PCollection[Tabulated]:
        samples = AsList(self._buckets | beam.Map(self._kind.sample, AsSingleton(self._stats)))
        inputs, n_rounds = (self._name, self._kind, samples, AsSingleton(tabulated)), self._kind.n_rounds
        state = tabulated.pipeline | InRounds(
            running.run, inputs, n_rounds, self._config, self._stats, self._hints
        )
        return state | beam.Map(lambda last: replace(last.result, work=last.result.work + last.work))


class TimeBudget(CountedStep):
    """Turns a budget's time into texts, by a trial on a worker that has the models."""

    def __init__(self, config: BuildConfig, stats: PCollection[CorpusStats], hints: Hints) -> None:
        super().__init__(config, stats)
        self._hints = hints

    def expand(self, buckets: PCollection[Bucket]) -> PCollection[CorpusStats]:
        given = AsSingleton(self._stats), AsList(buckets | beam.FlatMap(throughput.sample)), self._config
        return (
            buckets.pipeline
            | beam.Impulse()
            | MODELS >> beam.Map(_time_budget, *given).with_resource_hints(**self._hints)
        )


class Screen(CountedStep):
    """Chooses the words to measure and, for a target error, learns how much their effects vary."""

    def __init__(self, config: BuildConfig, stats: PCollection[CorpusStats], hints: Hints) -> None:
        super().__init__(config, stats)
        self._hints = hints

    def expand(self, buckets: PCollection[Bucket]) -> PCollection[CorpusStats]:
        sizes = self._config.first_rounds
        assert sizes
        sized = self._stats | beam.Map(screen.with_sizes, sizes, self._config)
        found = {
            "bucket": buckets | Numbered(),
            "draws": buckets | DrawTexts(sized, sizes),
        } | beam.CoGroupByKey()
        excerpts = found | beam.FlatMap(_excerpts, AsSingleton(sized))
        inputs = AsList(excerpts), running.others(self._config).usual.classifier_passes
        state = buckets.pipeline | InRounds(
            screen.run, inputs, screen.N_ROUNDS, self._config, self._stats, self._hints
        )
        return state | beam.Map(lambda last: replace(last.result, spent=last.work))


def _time_budget(_: bytes, stats: CorpusStats, samples: list[Any], config: BuildConfig) -> CorpusStats:
    def texts_in(seconds: float) -> int:
        texts = [text for _, text in sorted(samples)]
        measured = throughput.measure(texts, stats.lexicon, config, seconds * throughput.SHARE_OF_A_BUDGET)
        return forecast.texts_in(
            budget_planning.seconds_left(config), measured, running.others(config).usual, config
        )

    return budget_planning.with_time_as_texts(stats, texts_in, config)


def _excerpts(found: tuple[int, dict[str, Any]], stats: CorpusStats) -> Iterator[Any]:
    for bucket in found[1]["bucket"]:
        yield screen.excerpts(bucket.texts, list(found[1]["draws"]), stats.lexicon)


def _cut_pieces(planned: Masks, work: Work, config: BuildConfig) -> Iterator[Piece]:
    return mask_plans.pending_pieces(
        planned, mask_plans.piece_size(work, planned.is_proxy_pass, config), config
    )


def _measure(piece: Piece, stats: CorpusStats, config: BuildConfig) -> tuple[int, Any]:
    """Beam's RunInference would import torch, whatever the classifier, and the pieces are batches already."""
    rows, passes = shared_measurer(config, stats).measure_piece(
        piece, stats, mask_plans.results_of(stats, config)
    )
    Metrics.counter("causal_ate", "masks").inc(len(rows))
    Metrics.counter("causal_ate", "forward_passes").inc(passes.mlm_passes + passes.classifier_passes)
    return piece.bucket, (rows, passes)


def _complete(_: int, found: dict[str, Iterable[Any]]) -> Masks:
    (planned,) = found["planned"]
    return mask_plans.complete(planned, found["results"])
