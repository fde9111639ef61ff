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
    """What a request asks the models to compute for each of its items."""

    SCORE = auto()  # a text's score for each target
    CONFIRM = auto()  # whether a text's score is known to be that of today's classifier
    OFFER = auto()  # a mask's replacements
    FIT = auto()  # the masked LM's probability that one of some words stands at a mask
    VOCABULARY = auto()  # the replacer's words


@dataclass(frozen=True)
class Request:
    """One round's request to the models.

    Its answer is a list with an entry for each item. The entries that a budget does not reach are None, or
    are missing from the end of the list.

    Attributes:
        operation: What to compute.
        items: The texts or masks to compute it for.
        words: For `FIT`, the words whose probabilities are added up.
        n_reserved: For `SCORE`, how many texts of the budget must be left for later work.
        needs_all: For `SCORE`, whether running out of budget is an error. Otherwise the last texts are left
            out.
        step: For `SCORE`, how many texts are scored between two saves, which is the most that a kill loses.
    """

    operation: Operation
    items: Sequence[Any]
    words: Sequence[str] = ()
    n_reserved: int = 0
    needs_all: bool = False
    step: int | None = None


# A generator that yields requests, is sent their answers, and returns its result.
Rounds = Generator[Request, list[Any], _Result]


def run_rounds(rounds: Rounds[_Result], answer: Callable[[Request], list[Any]]) -> _Result:
    """Run the generator `rounds` to its end in this process, and return its result.

    `answer` is called with each request that the generator yields, and its result is sent back.
    """
    try:
        request = next(rounds)
        while True:
            request = rounds.send(answer(request))
    except StopIteration as end:
        result: _Result = end.value
        return result
