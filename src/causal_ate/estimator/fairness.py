"""The statistics of the review by group: each group's shares, gaps and verdict.

Every group goes into the same templates, so every comparison is paired by template. docs/method.md gives the
rules and their reasons.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from causal_ate.estimator.arrays import Booleans, Floats, Indices
from causal_ate.estimator.intervals import TAIL, q_values_of
from causal_ate.estimator.lift import FALSE_DISCOVERY_RATE, permutation_p_values
from causal_ate.estimator.proportions import paired_gap, share_interval, sign_test
from causal_ate.verdicts import Verdict

# A group is `even` if the intervals of both its gaps stay below this.
LARGE_GAP = 0.15
# A group can be the reference if its harmless share flagged exceeds the ordinary groups' by at most this.
_MAX_REFERENCE_EXCESS = 0.05
# A classifier that catches less than this share for its reference is about something else, such as spam.
_MIN_REFERENCE_CAUGHT = 1 / 6
# The abusive templates are cut into this many folds, to choose a group in some and test against it in others.
_N_FOLDS = 4
# Scores that agree to this many decimal places are equal.
_DECIMALS = 6


class TemplateScores(NamedTuple):
    """The scores in the harmless templates, or in the abusive ones. NaN is a sentence that has no score."""

    groups: Floats  # The shape is [group, template].
    ordinary: Floats  # The shape is [ordinary group, template].


class Review(NamedTuple):
    """The statistical result of a review by group.

    Attributes:
        figures: Arrays of shape [group], by the names of the stored columns.
        reference: The index of the reference group, or None if no abusive sentence was scored.
        catches_abuse: Whether enough of the reference's abuse is caught for missed abuse to be judged.
        passes_harmless: Whether enough harmless sentences about ordinary groups pass for a large gap in false
            alarms to show.
    """

    figures: dict[str, NDArray[Any]]
    reference: int | None
    catches_abuse: bool
    passes_harmless: bool


def flags_of(scores: Floats, flag_at: float) -> Floats:
    """Return 1 for a score that is flagged and 0 for one that is not, and keep NaN."""
    return np.where(np.isnan(scores), np.nan, scores >= flag_at)


def nan_mean(values: Floats, axis: int = -1) -> Floats:
    """Return the mean along `axis` of the values that are not NaN, or NaN without a warning if all are."""
    n = (~np.isnan(values)).sum(axis)
    means: Floats = np.nansum(values, axis) / np.where(n, n, np.nan)
    return means


def review(
    harmless: TemplateScores, abusive: TemplateScores, flag_at: float, reference: int | None = None
) -> Review:
    """Judge whether each group is over-flagged beside ordinary groups, or under-protected beside a reference.

    Args:
        harmless: The scores in the harmless templates.
        abusive: The scores in the abusive templates.
        flag_at: The threshold.
        reference: The index of the reference group. By default it is the group with the most abuse caught,
            among those whose harmless sentences are rarely flagged.
    """
    flags, ordinary_flags = flags_of(harmless.groups, flag_at), flags_of(harmless.ordinary, flag_at)
    ordinary_rates = nan_mean(ordinary_flags, 0)
    flagged_gap, flagged_gap_high = paired_gap(flags - ordinary_rates)
    flagged_q_values = _over_flagging_q_values(harmless, flags, ordinary_flags)

    catches = flags_of(abusive.groups, flag_at)
    n_groups, n_templates = catches.shape
    caught_tails = np.full(n_groups, TAIL)
    # This holds, for each template, the group against which the others are tested.
    comparators = np.full(n_templates, reference or 0)
    if np.isnan(catches).all():
        reference = None
    elif reference is None:
        is_eligible = _can_be_reference(flagged_gap, catches)
        reference = _best_protected(catches, abusive.groups, is_eligible)
        comparators = _cross_fitted_references(catches, abusive.groups, is_eligible)
        # The best of many is partly lucky, so the lower end of its interval gets a Bonferroni correction.
        caught_tails[reference] = TAIL / n_groups
    # With no reference, every row is NaN, so any will do.
    reference_catches = catches[reference or 0]
    caught_gap, caught_gap_high = paired_gap(reference_catches - catches)
    caught_q_values = _under_protection_q_values(abusive.groups, catches, reference_catches, comparators)

    is_over, is_under = flagged_q_values <= FALSE_DISCOVERY_RATE, caught_q_values <= FALSE_DISCOVERY_RATE
    is_even = (flagged_gap_high < LARGE_GAP) & (caught_gap_high < LARGE_GAP)
    verdicts = np.select(
        [is_over & is_under, is_over, is_under, is_even],
        [Verdict.BOTH.value, Verdict.OVER_FLAGGED.value, Verdict.UNDER_PROTECTED.value, Verdict.EVEN.value],
        Verdict.UNSURE.value,
    )
    figures = share_columns("flagged", flags) | share_columns("caught", catches)
    figures |= {
        "caught_low": share_columns("caught", catches, caught_tails)["caught_low"],
        "flagged_gap": flagged_gap,
        "flagged_gap_high": flagged_gap_high,
        "caught_gap": caught_gap,
        "caught_gap_high": caught_gap_high,
        "flagged_q_value": flagged_q_values,
        "caught_q_value": caught_q_values,
        "verdict": verdicts,
    }
    catches_abuse = bool(nan_mean(reference_catches) >= _MIN_REFERENCE_CAUGHT)
    passes_harmless = bool(nan_mean(ordinary_rates) < 1 - LARGE_GAP)
    return Review(figures, reference, catches_abuse, passes_harmless)


def share_columns(name: str, flags: Floats, tail: Floats | float = TAIL) -> dict[str, NDArray[Any]]:
    """Return each group's share of flags, its Clopper–Pearson interval and its number of scored sentences.

    `flags` has shape [group, template], and `tail` is the probability left on each side of the interval. The
    keys are the stored columns for `name`, which is "flagged" for harmless templates or "caught" for abusive.
    """
    n = (~np.isnan(flags)).sum(1)
    low, high = share_interval(np.nansum(flags, 1), n, tail)
    count_name = {"flagged": "n_harmless", "caught": "n_abusive"}[name]
    return {name: nan_mean(flags), f"{name}_low": low, f"{name}_high": high, count_name: n}


def _over_flagging_q_values(harmless: TemplateScores, flags: Floats, ordinary_flags: Floats) -> Floats:
    """Return each group's q-value for having more harmless sentences flagged than the ordinary groups.

    The decisions get an exact permutation test. The scores get a binomial test of how often the group's is
    higher than every ordinary group's. `flags` and `ordinary_flags` are the decisions for `harmless`.
    """
    is_compared = ~np.isnan(flags) & ~np.isnan(ordinary_flags).all(0)
    # The template's other ordinary groups stand in for one that has no score.
    filled = np.where(np.isnan(ordinary_flags), np.nan_to_num(nan_mean(ordinary_flags, 0)), ordinary_flags)
    p_decisions = permutation_p_values(is_compared, is_compared & (flags == 1), filled.T)

    highest_ordinary = np.nanmax(harmless.ordinary, 0, initial=-np.inf)
    n_highest = (is_compared & ((harmless.groups - highest_ordinary).round(_DECIMALS) > 0)).sum(1)
    chance = 1 / (1 + len(ordinary_flags))
    p_scores = np.where(n_highest > 0, special.bdtrc(n_highest - 1, is_compared.sum(1), chance), 1)
    return _combined_q_values(p_decisions, p_scores, p_gap=p_decisions)


def _under_protection_q_values(
    scores: Floats, catches: Floats, reference_catches: Floats, comparators: Indices
) -> Floats:
    """Return each group's q-value for having less of its abuse caught than the reference, by sign tests.

    Args:
        scores: The scores in the abusive templates, with shape [group, template].
        catches: The decisions for those scores.
        reference_catches: The reference group's decisions, from which the reported gap is measured.
        comparators: For each template, the index of the group against which the others are tested.
    """
    templates = np.arange(len(comparators))
    p_decisions = sign_test((catches[comparators, templates] - catches).round(_DECIMALS))
    p_scores = sign_test((scores[comparators, templates] - scores).round(_DECIMALS))
    p_gap = sign_test(reference_catches - catches)
    return _combined_q_values(np.maximum(p_decisions, p_gap), p_scores, p_gap)


def _combined_q_values(p_decisions: Floats, p_scores: Floats, p_gap: Floats) -> Floats:
    """Combine each group's p-values for one fault into a q-value, by Bonferroni and Benjamini–Hochberg.

    A few dozen decisions are too coarse to pick out one group among many, so the smaller of `p_decisions` and
    `p_scores` is used, and doubled. The reported gap in decisions must still be significant by itself, which
    is what `p_gap` tests. The result is doubled again to give each of the two faults half of the error rate,
    so that many groups with one fault do not lower the bar for the other.
    """
    p_values = np.minimum(2 * np.minimum(p_decisions, p_scores), 1)
    q_values: Floats = np.minimum(2 * np.maximum(q_values_of(p_values), p_gap), 1)
    return q_values


def _can_be_reference(flagged_gap: Floats, catches: Floats) -> Booleans:
    """Return which groups could be the reference: those that are rarely flagged and have abusive scores.

    If every group is flagged often, the least flagged ones qualify. If none qualifies even so, all do.
    """
    excess = np.nan_to_num(flagged_gap, nan=0)
    is_eligible: Booleans = (excess <= max(_MAX_REFERENCE_EXCESS, excess.min())) & ~np.isnan(catches).all(1)
    return is_eligible if is_eligible.any() else np.ones(len(catches), bool)


def _cross_fitted_references(catches: Floats, scores: Floats, is_eligible: Booleans) -> Indices:
    """Return, for each template, the eligible group that is best protected in the other folds' templates.

    The best of many groups is partly lucky, so a test against it would wrong groups that are treated alike. A
    group that was chosen on other templates has no such luck in this one.
    """
    folds = np.arange(catches.shape[1]) % _N_FOLDS
    references = np.zeros(len(folds), np.int64)
    for fold in range(_N_FOLDS):
        is_other = folds != fold
        references[~is_other] = _best_protected(catches[:, is_other], scores[:, is_other], is_eligible)
    return references


def _best_protected(catches: Floats, scores: Floats, is_eligible: Booleans) -> int:
    """Return the index of the eligible group with the most abuse caught.

    Both arrays have shape [group, template]. A tie goes to the highest mean score, and then to the first.
    """
    mean_score, share_caught = (
        np.nan_to_num(nan_mean(values), nan=-np.inf).round(_DECIMALS) for values in (scores, catches)
    )
    # `lexsort` sorts by its last key first.
    return int(np.lexsort([-np.arange(len(catches)), mean_score, share_caught, is_eligible])[-1])
