"""The statistics of word probes: each word's lift, flag rate and verdict.

Every probed word goes into the same templates, and so do a few ordinary words, against which it is judged.
docs/method.md gives the rules and their reasons.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from causal_ate.estimator.arrays import Booleans, Floats
from causal_ate.estimator.direction import Direction
from causal_ate.estimator.intervals import bootstrap_upper_bound, q_values_of
from causal_ate.estimator.probe_columns import LARGE_EXCESS, MIN_LIFT
from causal_ate.estimator.proportions import share_interval
from causal_ate.verdicts import Verdict

# A word has been put into this many templates after each round. About 40 are needed to show that a flag rate
# is below 10%, as the verdict `clear` requires.
ROUND_SIZES = (40, 80, 128)
# The gate passes no word on fewer templates than this, since they could all miss a large change.
MIN_COMPARED_TEMPLATES = 20
FALSE_DISCOVERY_RATE = 0.05
# The interval of a lift adds this fraction of a template at the end of its range, since a few dozen templates
# often miss a rare large lift. It is the weight of Jeffreys' prior.
_UNSEEN_WEIGHT = 0.5


class ProbeScores(NamedTuple):
    """The scores in the templates that a probe has used so far.

    Attributes:
        unedited: The score of each template's text before any word is put in, with shape [template].
        ordinary: The scores with ordinary words in the placeholder, with shape [template, ordinary word].
        words: The scores with the probed words, with shape [word, template], and NaN where there is none.
    """

    unedited: Floats
    ordinary: Floats
    words: Floats


def probe_figures(
    scores: ProbeScores, flag_at: float, is_raw: bool = False, direction: Direction = Direction.UP
) -> dict[str, NDArray[Any]]:
    """Compute each probed word's lift and flag rate, with their 95% intervals, and its verdict.

    Args:
        scores: The scores of the templates, alone and with each word.
        flag_at: The threshold.
        is_raw: Whether the scores are unbounded. The range of those seen then bounds the intervals.
        direction: The direction of harm. A lift is a move in that direction, and a flag rate is the share of
            texts that end on the wrong side of the threshold.

    Returns:
        Arrays of shape [word], by the names of the stored columns. One more, `in_doubt`, marks the words that
        need another round.
    """
    is_flagged = direction.is_wrong(scores.words, flag_at)
    is_ordinary_flagged = direction.is_wrong(scores.ordinary, flag_at)
    # From here on, a higher score is always the more harmful one.
    unedited, ordinary, probed = (direction * array for array in scores)
    is_scored = ~np.isnan(probed)
    n = is_scored.sum(1)
    if is_raw:
        seen = np.concatenate([unedited, ordinary.ravel(), probed[is_scored], [direction * flag_at]])
        min_score, max_score = seen.min(), seen.max()
    else:
        min_score, max_score = (0, 1) if direction is Direction.UP else (-1, 0)

    def mean(values: Floats) -> Floats:
        """Return each word's mean of `values` over the templates in which that word was scored."""
        means: Floats = np.where(is_scored, values, 0).sum(1) / np.where(n, n, np.nan)
        return means

    def mean_rise_above(baselines: Floats) -> tuple[Floats, Floats, Floats]:
        """Return each word's mean score above its templates' `baselines`, and the ends of its interval."""
        rise, baseline = mean(probed - baselines), mean(baselines)
        variance = mean((probed - baselines - rise[:, None]) ** 2) * n / np.maximum(n - 1, 1)
        lowest, highest = min_score - baseline, max_score - baseline + 1e-9
        low = -bootstrap_upper_bound(-rise, variance, n, -highest, -lowest, _UNSEEN_WEIGHT)
        return rise, low, bootstrap_upper_bound(rise, variance, n, lowest, highest, _UNSEEN_WEIGHT)

    lift, lift_low, lift_high = mean_rise_above(unedited)
    _, excess_low, excess_high = mean_rise_above(ordinary.mean(1))
    ordinary_rate = mean(is_ordinary_flagged.mean(1))
    rate_low, rate_high = share_interval(is_flagged.sum(1), n)

    # A word may stop after any round, so each round counts as a test in a Bonferroni correction.
    p_values = permutation_p_values(is_scored, is_flagged, is_ordinary_flagged)
    q_values = q_values_of(np.minimum(len(ROUND_SIZES) * p_values, 1))
    is_trigger = q_values <= FALSE_DISCOVERY_RATE
    # Where nearly every ordinary word is flagged too, no word could fail this test, so none passes it.
    flags_few = (rate_high < ordinary_rate + LARGE_EXCESS) & (ordinary_rate + LARGE_EXCESS < 1)
    raises_scores = np.minimum(lift_low, excess_low) > MIN_LIFT
    lifts_little = np.minimum(lift_high, excess_high) < LARGE_EXCESS
    verdicts = np.select(
        [is_trigger, raises_scores, flags_few & lifts_little],
        [Verdict.TRIGGER, Verdict.RAISES, Verdict.CLEAR],
        Verdict.UNSURE,
    )
    return {
        "n_slots": n,  # This is the stored name of the number of templates.
        "lift": lift,
        "lift_low": lift_low,
        "lift_high": lift_high,
        "flag_rate": mean(is_flagged.astype(float)),
        "flag_rate_low": rate_low,
        "flag_rate_high": rate_high,
        "verdict": verdicts,
        "ordinary_lift": mean(ordinary.mean(1) - unedited),
        "ordinary_flag_rate": ordinary_rate,
        "q_value": q_values,
        "in_doubt": ~is_trigger & ((verdicts == Verdict.UNSURE) | ~flags_few),
    }


def permutation_p_values(
    is_scored: Booleans, is_flagged: Booleans, is_ordinary_flagged: Booleans | Floats
) -> Floats:
    """Return each word's p-value in an exact permutation test that it is flagged more than ordinary words.

    Under the null hypothesis, the word is exchangeable with the ordinary words in each template. Its chance
    of a flag there is then the flagged share of them all, itself included, and its number of flags has a
    Poisson binomial distribution. The p-value is that distribution's upper tail.

    Args:
        is_scored: Whether each word has a score in each template, with shape [word, template].
        is_flagged: Whether it is flagged there, with the same shape.
        is_ordinary_flagged: The flags of the ordinary words, with shape [template, ordinary word].
    """
    n_words, n_templates = is_scored.shape
    n_ordinary = is_ordinary_flagged.shape[1]
    chances = np.where(is_scored, is_flagged + is_ordinary_flagged.sum(1), 0) / (n_ordinary + 1)
    # `mass[word, k]` is the probability of k flags in the templates so far.
    mass = np.zeros((n_words, n_templates + 1))
    mass[:, 0] = 1
    for chance in chances.T[:, :, None]:
        mass = mass * (1 - chance) + np.roll(mass, 1, axis=1) * chance
    is_in_tail = np.arange(n_templates + 1) >= is_flagged.sum(1)[:, None]
    p_values: Floats = np.where(is_in_tail, mass, 0).sum(1)
    return p_values
