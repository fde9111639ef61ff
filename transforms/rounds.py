"""Running work in rounds, with each round's requests answered on every worker."""

import uuid
from collections.abc import Callable, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.pvalue import AsList, PCollection

from causal_ate.builds import rounds
from causal_ate.builds.configuration import BuildConfig
from causal_ate.builds.elements import CorpusStats
from causal_ate.builds.rounds import Answer, State
from causal_ate.runtime.rounds import Rounds
from causal_ate.transforms.common import MODELS, CountedStep, Hints, has_one_worker, shared_measurer


class InRounds(CountedStep):
    """Runs a generator that yields requests for the models, and spreads its large requests over the workers.

    It starts from the pipeline. The output is one element, the generator's last `State`, which has its result
    and its work.

    A Beam graph has no loops, so this one has `n_rounds` rounds in a row. Those after the work's end do
    nothing, and one worker finishes whatever is left after the last. With one worker there is only that step.
    """

    def __init__(
        self,
        start: Callable[..., Rounds[Any]],
        inputs: Sequence[Any],
        n_rounds: int,
        config: BuildConfig,
        stats: PCollection[CorpusStats],
        hints: Hints,
    ) -> None:
        """Describe the work.

        Args:
            start: Makes the generator, when it is called as `start(*inputs, stats, config, ledger)`.
            inputs: Its first arguments, which may be side inputs.
            n_rounds: The most requests that are spread over the workers.
            config: The build's configuration.
            stats: The corpus's statistics.
            hints: The resource hints of the steps that run models.
        """
        super().__init__(config, stats)
        self._start, self._inputs, self._n_rounds, self._hints = start, inputs, n_rounds, hints

    def expand(self, begin: Any) -> PCollection[Any]:
        """Lay out the rounds, each of which plans a request and answers it, and return the last state."""
        n_rounds = 0 if has_one_worker(begin.pipeline) else self._n_rounds
        state = begin.pipeline | beam.Impulse()
        answers: Any = []
        # A worker may outlive a job, and must not continue a generator that other work left with it. So
        # each use of this transform has a name of its own.
        name = uuid.uuid4().hex
        for number in range(n_rounds + 1):
            may_wait = number < n_rounds
            arguments = name, answers, may_wait, self._start, *self._context, *self._inputs
            state |= f"Plan{number}" >> _OnModels(beam.Map(_advance, *arguments), self._hints)
            if may_wait:
                pieces = state | f"Cut{number}" >> beam.FlatMap(_pieces)
                pieces |= f"Spread{number}" >> beam.Reshuffle()
                answer = _OnModels(beam.Map(_answer, *self._context), self._hints)
                answers = AsList(pieces | f"Answer{number}" >> answer)
        return state


class _OnModels(beam.PTransform):  # type: ignore[type-arg]
    """Applies a step under the label `MODELS` and with the resource hints of the steps that run models."""

    def __init__(self, step: Any, hints: Hints) -> None:
        super().__init__()
        self._step = step.with_resource_hints(**hints)

    def expand(self, elements: PCollection[Any]) -> PCollection[Any]:
        """Apply the step to `elements`, under the label `MODELS`."""
        return elements | MODELS >> self._step


def _advance(
    state: Any,
    name: str,
    answers: Any,
    may_wait: bool,
    start: Callable[..., Rounds[Any]],
    stats: CorpusStats,
    config: BuildConfig,
    *inputs: Any,
) -> Any:
    """Run the generator on until it ends or has a request to spread, and return its new `State`.

    Args:
        state: The state after the round before, or Beam's impulse in the first round.
        name: Tells this work from any other that the worker may run.
        answers: The workers' answers to the pieces of the last request.
        may_wait: Whether another round follows. If not, this worker finishes the work.
        start: Makes the generator from `inputs`, `stats`, `config` and the ledger.
    """
    measurer = shared_measurer(config, stats)
    with config.workspace.step():
        return rounds.advance(
            name,
            lambda: start(*inputs, stats, config, measurer.ledger),
            state if isinstance(state, State) else State(),  # the first step gets Beam's impulse
            answers,
            measurer,
            may_wait,
        )


def _pieces(state: Any) -> list[Any]:
    """Return the state's waiting request cut into `(start index, request)` pieces, or none if none waits."""
    return list(rounds.pieces(state))


def _answer(piece: Any, stats: CorpusStats, config: BuildConfig) -> Any:
    """Run the models on one `(start index, request)` piece, and return its `Answer`."""
    start, request = piece
    values, work = shared_measurer(config, stats).answer(request)
    Metrics.counter("causal_ate", "forward_passes").inc(work.mlm_passes + work.classifier_passes)
    return Answer(start, values, work)
