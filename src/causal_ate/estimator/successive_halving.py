"""Successive halving, which finds the best candidates by giving ever more trials to ever fewer of them."""

from collections.abc import Callable, Iterable

import numpy as np

from causal_ate.estimator.arrays import Indices
from causal_ate.runtime.rounds import Rounds


def run_successive_halving(
    schedule: Iterable[tuple[float, int]],
    available: Indices,
    leaders: Callable[[float], Indices],
    trial: Callable[[Indices, Indices], Rounds[None]],
) -> Rounds[None]:
    """Run successive halving: in each round, choose the leading candidates and give them more trials.

    The screen, the pilot and the search for trigger words all use it.

    Args:
        schedule: For each round, a size to pass to `leaders`, and the total number of trials that each of
            those leaders is brought up to.
        available: The largest number of trials that each candidate can have.
        leaders: Returns the indices of the best candidates for a given size, by all the trials so far.
        trial: Runs trials and records their results. It takes each trial's candidate, and the trial's index
            among those of that candidate.
    """
    n_trials = np.zeros(len(available), int)
    for size, n_wanted in schedule:
        leading = leaders(size)
        n_new = np.maximum(np.minimum(available[leading], n_wanted) - n_trials[leading], 0)
        candidates = leading.repeat(n_new)
        starts = (np.cumsum(n_new) - n_new).repeat(n_new)
        trial_indices = n_trials[candidates] + np.arange(len(candidates)) - starts
        n_trials[leading] += n_new
        if len(candidates):
            yield from trial(candidates, trial_indices)
