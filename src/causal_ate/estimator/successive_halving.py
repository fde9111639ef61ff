"""Successive halving: ever more trials for ever fewer candidates."""

from collections.abc import Callable, Iterable

import numpy as np

from causal_ate.estimator.arrays import Indices
from causal_ate.runtime.rounds import Rounds


def halve(
    schedule: Iterable[tuple[float, int]],
    available: Indices,
    leaders: Callable[[float], Indices],
    trial: Callable[[Indices, Indices], Rounds[None]],
) -> Rounds[None]:
    """Give the leading candidates more trials in each round. The screen, the pilot and the search all do.

    Args:
        schedule: For each round, the size of the field and the number of trials that its members reach.
        available: The most trials that each candidate can have.
        leaders: Returns the field of a given size, by all that the trials have shown so far.
        trial: Runs trials and records what they show. It takes each trial's candidate, and its number among
            that candidate's trials.
    """
    n_trials = np.zeros(len(available), int)
    for size, reached in schedule:
        field = leaders(size)
        more = np.maximum(np.minimum(available[field], reached) - n_trials[field], 0)
        candidates = field.repeat(more)
        numbers = n_trials[candidates] + np.arange(len(candidates)) - (np.cumsum(more) - more).repeat(more)
        n_trials[field] += more
        if len(candidates):
            yield from trial(candidates, numbers)
