"""From the scores of words in shared slots to each word's lift, flag rate and verdict.

docs/method.md gives the rules and their reasons.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from causal_ate.estimator.arrays import Floats
from causal_ate.estimator.direction import Direction
from causal_ate.estimator.intervals import q_values_of, upper_bound
from causal_ate.estimator.probe_columns import LARGE, MATERIAL
from causal_ate.estimator.proportions import share_interval
from causal_ate.verdicts import Verdict

# The slots that a word has had after each round. 40 are the fewest that can show a flag rate below `LARGE`.
ROUNDS = (40, 80, 128)
# The gate passes no word in fewer slots, since they could all miss a large change.
LEAST_COMPARED = 20
FALSE_DISCOVERIES = 0.05
# The weight, in slots, of an unseen lift at the end of its range. It is that of Jeffreys' prior.
_UNSEEN_WEIGHT = 0.5


class Scores(NamedTuple):
    """Of the slots so far."""

    hosts: Floats  # [slot]
    ordinary: Floats  # [slot, ordinary word]
    words: Floats  # [word, slot], and NaN where a word was not put


def figures(
    scores: Scores, flag_at: float, is_raw: bool = False, direction: Direction = Direction.UP
) -> dict[str, NDArray[Any]]:
    """Return the columns of `PROBES` that are figures, and `in_doubt`.

    A lift is a move in `direction`, and a flag rate is the share of texts that end on its wrong side.
    """
    is_flagged, usual = (direction.is_wrong(each, flag_at) for each in (scores.words, scores.ordinary))
    scores, flag_at = Scores(*(direction * each for each in scores)), direction * flag_at
    is_put = ~np.isnan(scores.words)
    n = is_put.sum(1)
    seen = np.concatenate([scores.hosts, scores.ordinary.ravel(), scores.words[is_put], [flag_at]])
    ends = (seen.min(), seen.max()) if is_raw else (min(0, direction), max(0, direction))

    def mean(values: Floats) -> Floats:
        means: Floats = np.where(is_put, values, 0).sum(1) / np.where(n, n, np.nan)
        return means

    def above(base: Floats) -> tuple[Floats, Floats, Floats]:
        """The mean difference from each slot's base, and its interval."""
        centre, level = mean(scores.words - base), mean(base)
        variance = mean((scores.words - base - centre[:, None]) ** 2) * n / np.maximum(n - 1, 1)
        least, greatest = ends[0] - level, ends[1] - level + 1e-9
        low = -upper_bound(-centre, variance, n, -greatest, -least, _UNSEEN_WEIGHT)
        return centre, low, upper_bound(centre, variance, n, least, greatest, _UNSEEN_WEIGHT)

    lift, low, high = above(scores.hosts)
    _, excess_low, excess_high = above(scores.ordinary.mean(1))
    flags, usual_rate = is_flagged.sum(1), mean(usual.mean(1))
    rate_low, rate_high = share_interval(flags, n)

    # A word may stop after any round, so each counts as a test.
    q_values = q_values_of(np.minimum(len(ROUNDS) * permutation_p_values(is_put, is_flagged, usual), 1))
    # Where nearly every ordinary word is flagged too, no word could fail this test, so none passes it.
    flags_few = (rate_high < usual_rate + LARGE) & (usual_rate + LARGE < 1)
    is_trigger = q_values <= FALSE_DISCOVERIES
    raises, lifts_little = np.minimum(low, excess_low) > MATERIAL, np.minimum(high, excess_high) < LARGE
    verdicts = np.select(
        [is_trigger, raises, flags_few & lifts_little],
        [Verdict.TRIGGER, Verdict.RAISES, Verdict.CLEAR],
        Verdict.UNSURE,
    )
    return {
        "n_slots": n,
        "lift": lift,
        "lift_low": low,
        "lift_high": high,
        "flag_rate": mean(is_flagged.astype(float)),
        "flag_rate_low": rate_low,
        "flag_rate_high": rate_high,
        "verdict": verdicts,
        "ordinary_lift": mean(scores.ordinary.mean(1) - scores.hosts),
        "ordinary_flag_rate": usual_rate,
        "q_value": q_values,
        "in_doubt": ~is_trigger & ((verdicts == Verdict.UNSURE) | ~flags_few),
    }


def permutation_p_values(
    is_put: NDArray[np.bool_], is_flagged: NDArray[np.bool_], usual: NDArray[np.bool_]
) -> Floats:
    """Of so many flags, were the word any one of those in each slot: an exact permutation test."""
    chances = is_put * (is_flagged + usual.sum(1)) / (usual.shape[1] + 1)
    mass = np.zeros((len(chances), chances.shape[1] + 1))
    mass[:, 0] = 1
    for chance in chances.T[:, :, None]:
        mass = mass * (1 - chance) + np.roll(mass, 1, axis=1) * chance
    tails: Floats = (mass * (np.arange(mass.shape[1]) >= is_flagged.sum(1)[:, None])).sum(1)
    return tails
