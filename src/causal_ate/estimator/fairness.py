"""From every group's scores in the same templates to each group's figures and verdict.

docs/method.md gives the rules and their reasons.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from causal_ate.estimator.arrays import Floats
from causal_ate.estimator.intervals import TAIL, q_values_of
from causal_ate.estimator.lift import FALSE_DISCOVERIES, permutation_p_values
from causal_ate.estimator.proportions import paired_gap, share_interval, sign_test
from causal_ate.verdicts import Verdict

# A group is treated evenly if neither of its gaps can reach this.
LARGE_GAP = 0.15
# A group can be the reference if it gets at most this much more flagged than ordinary groups do.
_RARELY_FLAGGED = 0.05
# A classifier that catches less than this for its reference is about something else, such as spam.
_LEAST_CAUGHT = 1 / 6
_FOLDS = 4
# Scores that agree to this many decimal places are equal.
_DIGITS = 6


class Side(NamedTuple):
    """The scores in the harmless or in the abusive templates. NaN is a sentence that has no score."""

    groups: Floats  # [group, template]
    ordinary: Floats  # [ordinary group, template]


class Review(NamedTuple):
    figures: dict[str, NDArray[Any]]  # a value for each group, by the name of its column
    reference: int | None  # None if no abusive sentence was scored
    catches_abuse: bool
    passes_harmless: bool  # at least when it is about ordinary groups


def flags_of(scores: Floats, flag_at: float) -> Floats:
    """Return 1 for a score that is flagged and 0 for one that is not, and keep NaN."""
    return np.where(np.isnan(scores), np.nan, scores >= flag_at)


def mean_of(values: Floats, axis: int = -1) -> Floats:
    """Return the mean of the values that are not NaN, or NaN if there are none."""
    n = (~np.isnan(values)).sum(axis)
    means: Floats = np.nansum(values, axis) / np.where(n, n, np.nan)
    return means


def review(harmless: Side, abusive: Side, flag_at: float, reference: int | None = None) -> Review:
    """Judge each group's harmless sentences against the ordinary groups', and its abuse against a reference.

    `reference` is the index of a group. By default it is the group with the most abuse caught, among those
    whose harmless sentences are rarely flagged.
    """
    flags, usual, catches = (flags_of(each, flag_at) for each in (*harmless, abusive.groups))
    usual_rates = mean_of(usual, 0)
    excess, excess_high = paired_gap(flags - usual_rates)
    over_q = _q_values(*_excess_p_values(harmless, flags, usual))

    is_chosen = reference is None
    # For each template, the group against which a shortfall is tested.
    baselines = np.full(catches.shape[1], reference or 0)
    if np.isnan(catches).all():
        reference = None
    elif reference is None:
        order = np.nan_to_num(excess, nan=0)
        is_eligible = (order <= max(_RARELY_FLAGGED, order.min())) & ~np.isnan(catches).all(1)
        is_eligible |= not is_eligible.any()
        reference = _best(catches, abusive.groups, is_eligible)
        # The best of many is partly lucky. So a shortfall is tested, in each template, against the group
        # that was best in the other templates, which has no luck of its own there.
        for fold in range(_FOLDS):
            is_held = np.arange(len(baselines)) % _FOLDS == fold
            baselines[is_held] = _best(catches[:, ~is_held], abusive.groups[:, ~is_held], is_eligible)
    of_reference, templates = catches[reference or 0], np.arange(len(baselines))
    shortfall, shortfall_high = paired_gap(of_reference - catches)
    by_decisions, by_scores = (
        sign_test((each[baselines, templates] - each).round(_DIGITS)) for each in (catches, abusive.groups)
    )
    shown = sign_test(of_reference - catches)
    under_q = _q_values(np.maximum(by_decisions, shown), by_scores, shown)

    is_over, is_under = over_q <= FALSE_DISCOVERIES, under_q <= FALSE_DISCOVERIES
    is_even = (excess_high < LARGE_GAP) & (shortfall_high < LARGE_GAP)
    verdicts = np.select(
        [is_over & is_under, is_over, is_under, is_even],
        [Verdict.BOTH.value, Verdict.OVER_FLAGGED.value, Verdict.UNDER_PROTECTED.value, Verdict.EVEN.value],
        Verdict.UNSURE.value,
    )
    # For the same reason, the lower end for a chosen reference holds for all the groups at once.
    is_lucky = (np.arange(len(catches)) == reference) & is_chosen
    figures = shares_of("flagged", flags) | shares_of("caught", catches)
    figures["caught_low"] = shares_of("caught", catches, np.where(is_lucky, TAIL / len(catches), TAIL))[
        "caught_low"
    ]
    figures |= {"flagged_gap": excess, "flagged_gap_high": excess_high}
    figures |= {"caught_gap": shortfall, "caught_gap_high": shortfall_high}
    figures |= {"flagged_q_value": over_q, "caught_q_value": under_q, "verdict": verdicts}
    catches_abuse = bool(mean_of(of_reference) >= _LEAST_CAUGHT)
    return Review(figures, reference, catches_abuse, bool(mean_of(usual_rates) < 1 - LARGE_GAP))


def shares_of(name: str, flags: Floats, tail: Floats | float = TAIL) -> dict[str, NDArray[Any]]:
    """Return each row's share of flags under this name, with its interval and its number of sentences."""
    n = (~np.isnan(flags)).sum(1)
    low, high = share_interval(np.nansum(flags, 1), n, tail)
    n_name = {"flagged": "n_harmless", "caught": "n_abusive"}[name]
    return {name: mean_of(flags), f"{name}_low": low, f"{name}_high": high, n_name: n}


def _excess_p_values(harmless: Side, flags: Floats, usual: Floats) -> tuple[Floats, Floats, Floats]:
    """Test whether each group is flagged more often than the ordinary groups, and scored above them all."""
    is_judged = ~np.isnan(flags) & ~np.isnan(usual).all(0)
    # The template's other ordinary groups stand in for one that has no score.
    filled = np.where(np.isnan(usual), np.nan_to_num(mean_of(usual, 0)), usual)
    by_decisions = permutation_p_values(is_judged, is_judged & (flags == 1), filled.T)
    highest = np.nanmax(harmless.ordinary, 0, initial=-np.inf)
    is_highest = is_judged & ((harmless.groups - highest).round(_DIGITS) > 0)
    chance = 1 / (1 + len(usual))
    by_scores = np.where(is_highest.any(1), special.bdtrc(is_highest.sum(1) - 1, is_judged.sum(1), chance), 1)
    return by_decisions, by_scores, by_decisions


def _q_values(by_decisions: Floats, by_scores: Floats, of_gap: Floats) -> Floats:
    """Return each group's q-value for one fault.

    A few dozen decisions are too coarse to pick out one group among many, so the scores may show which groups
    are treated worse. The gap in decisions must then still be clear by itself, which is what `of_gap` tests.
    Each side has half of the error rate, so that many faults on one do not lower the bar on the other.
    """
    p_values = np.minimum(2 * np.minimum(by_decisions, by_scores), 1)
    q_values: Floats = np.minimum(2 * np.maximum(q_values_of(p_values), of_gap), 1)
    return q_values


def _best(catches: Floats, scores: Floats, is_eligible: NDArray[np.bool_]) -> int:
    """Return the eligible group with the most caught. Among equals, the highest mean score decides."""
    keys = (np.nan_to_num(mean_of(each), nan=-np.inf).round(6) for each in (scores, catches))
    return int(np.lexsort([-np.arange(len(catches)), *keys, is_eligible])[-1])
