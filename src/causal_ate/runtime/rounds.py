"""Rounds: work whose next texts depend on the scores of the last ones.

Such work is written as a generator. It plans some texts and yields them in a `Request`, is sent their
answers, updates its own state and plans again. It runs no model itself, so Beam can spread each request
over all workers. It must make the same requests whenever it is sent the same answers, because a worker that
takes it over replays it from the start.
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, TypeVar

_Result = TypeVar("_Result")


class Operation(Enum):
    """What is asked of the models, for each item of a request."""

    SCORE = auto()  # a text's score for each target
    CONFIRM = auto()  # whether a text's score is known to be that of today's classifier
    OFFER = auto()  # a mask's replacements
    FIT = auto()  # the masked LM's probability that one of some words stands at a mask
    VOCABULARY = auto()  # the replacer's words


@dataclass(frozen=True)
class Request:
    """Its answer is a list with an entry for each item. Past a budget, entries are None or missing."""

    operation: Operation
    items: Sequence[Any]
    words: Sequence[str] = ()  # for `FIT`
    keep: int = 0  # for `SCORE`, the texts that must stay available in the budget
    needs_all: bool = False  # for `SCORE`, a budget that runs out is an error and leaves no text out
    step: int | None = None  # for `SCORE`, the most texts whose scores a kill may lose


Rounds = Generator[Request, list[Any], _Result]


def answered(rounds: Rounds[_Result], answer: Callable[[Request], list[Any]]) -> _Result:
    """Run all the rounds in this process, and return their result."""
    try:
        request = next(rounds)
        while True:
            request = rounds.send(answer(request))
    except StopIteration as end:
        result: _Result = end.value
        return result
