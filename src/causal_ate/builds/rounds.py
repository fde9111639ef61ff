"""Carries work in rounds from one Beam step to the next.

A generator cannot be pickled, so what travels is a `State` with the answers so far. The worker that gets it
continues its own generator if it has one at that point. Otherwise it starts a new generator, and replays
those answers to it.
"""

import math
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from causal_ate.builds.elements import Work
from causal_ate.builds.measuring import Measurer
from causal_ate.runtime.rounds import Operation, Request, Rounds

# A request with fewer items is answered on the spot, since a round through Beam would take longer than it.
_MIN_ITEMS_TO_SPREAD = 64
# A larger request is cut into at most this many pieces, of at least this many items each.
_MAX_PIECES = 64
_MIN_PIECE_SIZE = 16
# `CONFIRM` is never spread over workers: it spends what a budget has to spare, which one worker must count.
_SPREAD_OPERATIONS = (Operation.SCORE, Operation.OFFER, Operation.FIT)

# The generator of the work that this process last advanced, by its name and its number of answers.
_live_generators: dict[tuple[str, int], Rounds[Any]] = {}
_LOCK = threading.Lock()


class Answer(NamedTuple):
    """A worker's answer to one piece of a request."""

    start: int  # the index of the piece's first item in the request
    values: list[Any]
    work: Work


@dataclass(frozen=True)
class State:
    """How far some work in rounds has got, in a form that can be pickled."""

    answers: tuple[list[Any], ...] = ()  # the answer to each request so far
    waiting: Request | None = None  # the request that the workers are to answer next
    work: Work = field(default_factory=Work)  # the model passes so far
    is_done: bool = False
    result: Any = None  # what the generator returned, once it is done


def pieces(state: State) -> Iterator[tuple[int, Request]]:
    """Cut the waiting request into smaller ones for the workers, and yield each with its first index."""
    if request := state.waiting:
        size = max(math.ceil(len(request.items) / _MAX_PIECES), _MIN_PIECE_SIZE)
        for start in range(0, len(request.items), size):
            yield start, replace(request, items=request.items[start : start + size])


def advance(
    name: str,
    start: Callable[[], Rounds[Any]],
    state: State,
    answers: Iterable[Answer],
    measurer: Measurer,
    may_wait: bool,
) -> State:
    """Give the work its answers, and run it on until it ends or has a request that is worth spreading.

    Args:
        name: Tells this work from any other that the process may run.
        start: Makes the generator.
        state: What the last call returned.
        answers: The answers to the pieces of `state.waiting`, in any order. A runner may repeat some.
        measurer: Answers the requests that are not spread.
        may_wait: Whether another round follows. If not, this worker finishes the work.

    Returns:
        A state that either has the result, or has the next request for the workers.
    """
    if state.is_done:
        return state
    history, work, values = list(state.answers), state.work, None
    if state.waiting:
        by_start = {answer.start: answer for answer in answers}
        in_order = [by_start[index] for index in sorted(by_start)]
        values = [value for answer in in_order for value in answer.values]
        work += Work.total(answer.work for answer in in_order)
        if len(values) != len(state.waiting.items):
            raise RuntimeError("The runner lost some results of a round. Run the build again.")
    with _LOCK:
        rounds = _live_generators.pop((name, len(history)), None) if state.waiting else None
    if rounds is None:
        rounds = start()
        if state.waiting:
            # Replay the work up to the waiting request. Sending None starts a generator.
            for earlier in (None, *history):
                rounds.send(earlier)  # type: ignore[arg-type]
    while True:
        if values is not None:
            history.append(values)
        try:
            request = measurer.affordable(rounds.send(values))  # type: ignore[arg-type]
        except StopIteration as end:
            return State(work=work, is_done=True, result=end.value)
        if (
            may_wait
            and request.operation in _SPREAD_OPERATIONS
            and len(request.items) >= _MIN_ITEMS_TO_SPREAD
        ):
            with _LOCK:
                _live_generators.clear()
                _live_generators[name, len(history)] = rounds
            return State(tuple(history), request, work)
        values, passes = measurer.answer(request)
        work += passes
