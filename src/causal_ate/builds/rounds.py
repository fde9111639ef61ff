"""Carrying work in rounds from one Beam step to the next.

A generator cannot be pickled, so what travels is a `State` with the answers so far. The worker that gets it
continues its own generator if it has one at that point, and otherwise replays a new one.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from causal_ate.builds.elements import Work
from causal_ate.builds.measuring import Measurer
from causal_ate.runtime.rounds import Operation, Request, Rounds

# A smaller request is answered on the spot, since a round through Beam would take longer than its work.
_LEAST_SPREAD = 64
_MOST_PIECES, _SMALLEST_PIECE = 64, 16
# A confirmation spends what a budget has to spare, which one worker must count.
_SPREAD = (Operation.SCORE, Operation.OFFER, Operation.FIT)

# The generator of the work that this process last advanced, by its name and its number of answers.
_live: dict[tuple[str, int], Rounds[Any]] = {}
_LOCK = threading.Lock()


class Answer(NamedTuple):
    """A worker's answer to one piece of a request."""

    start: int  # of the piece among the request's items
    values: list[Any]
    work: Work


@dataclass(frozen=True)
class State:
    answers: tuple[list[Any], ...] = ()
    waiting: Request | None = None  # which the workers are to answer next
    work: Work = field(default_factory=Work)
    is_done: bool = False
    result: Any = None


def pieces(state: State) -> Iterator[tuple[int, Request]]:
    """Cut the waiting request into pieces for the workers, each with its start."""
    if request := state.waiting:
        size = max(-(-len(request.items) // _MOST_PIECES), _SMALLEST_PIECE)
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
        answers: Those to the pieces of `state.waiting`, in any order and perhaps repeated by a runner.
        measurer: Answers the requests that are not spread.
        may_wait: Whether another round follows. If not, this worker finishes the work.
    """
    if state.is_done:
        return state
    history, work, values = list(state.answers), state.work, None
    if state.waiting:
        in_order = [answer for _, answer in sorted({answer.start: answer for answer in answers}.items())]
        values = [value for answer in in_order for value in answer.values]
        work += Work.total(answer.work for answer in in_order)
        if len(values) != len(state.waiting.items):
            raise RuntimeError("The runner lost some results of a round. Run the build again.")
    with _LOCK:
        rounds = _live.pop((name, len(history)), None) if state.waiting else None
    if rounds is None:
        rounds = start()
        for earlier in (None, *history) if state.waiting else ():
            rounds.send(earlier)  # type: ignore[arg-type]
    while True:
        history += [] if values is None else [values]
        try:
            request = measurer.affordable(rounds.send(values))  # type: ignore[arg-type]
        except StopIteration as end:
            return State(work=work, is_done=True, result=end.value)
        if may_wait and request.operation in _SPREAD and len(request.items) >= _LEAST_SPREAD:
            with _LOCK:
                _live.clear()
                _live[name, len(history)] = rounds
            return State(tuple(history), request, work)
        values, more = measurer.answer(request)
        work += more
