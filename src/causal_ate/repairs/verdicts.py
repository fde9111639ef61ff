"""Deciding from a repair's figures whether its rule, or its fine-tuned model, is worth having.

`figures` is always one target's entry of that name in `repair.json`, which `EvaluationSet.figures` describes.
"""

import math
from collections.abc import Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from causal_ate.verdicts import Verdict

# A stored verdict is a plain string, so it is looked up here.
PASSING = tuple(verdict for verdict in Verdict if verdict.passes)

# The methods that are evaluated, as `repair.json` names them. A repair makes the first two, and the others
# are baselines to compare it with.
CAP = "cap"  # the rule, with its cap and any floor
MODEL = "model"  # the fine-tuned model
CONSTANT = "constant"  # one constant taken off every text with a repaired word
DELETION = "deletion"  # the repaired words deleted before scoring

MAX_RECALL_LOST = 0.03
MAX_AUC_LOST = 0.01
MAX_FALSE_ALARM_RISE = 0.03
_MAX_DECISIONS_CHANGED = 0.02
# A fall in false alarms is a gain only if it removes at least this share of them.
_MIN_FALSE_ALARMS_REMOVED = 0.1
# A target has little to repair if it flags at most this share of the harmless test sentences.
FEW_FALSE_ALARMS = 0.02
# The level of each one-sided test.
_SIGNIFICANCE = 0.025


class Limit(NamedTuple):
    """How much worse a repair may make one figure."""

    amount: float
    is_rise_worse: bool = False


# The figures whose price is limited, by their keys in `repair.json`.
LIMITS = {
    "identity_recall": Limit(MAX_RECALL_LOST),
    "identity_auc": Limit(MAX_AUC_LOST),
    "decisions_kept": Limit(_MAX_DECISIONS_CHANGED),
    "identity_fpr": Limit(MAX_FALSE_ALARM_RISE, is_rise_worse=True),
    "probes": Limit(MAX_FALSE_ALARM_RISE, is_rise_worse=True),
}


class Gain(Enum):
    """A significant improvement on the test sentences."""

    FEWER_FALSE_ALARMS = auto()
    HIGHER_RECALL = auto()
    HIGHER_WORST_GROUP_RECALL = auto()


class LostCatches(NamedTuple):
    """The number of real abusive texts with a repaired word, and how many are caught before and after."""

    n_texts: int
    n_before: int
    n_after: int


def judge_targets(figures_by_target: Sequence[dict[str, Any]], method: str) -> list[Verdict]:
    """Return the verdict on one `method` for each target.

    If the method helped one target, another that has hardly any false alarms need only come to no harm.
    """
    verdicts = [_judge_target(figures, method) for figures in figures_by_target]
    if not any(verdict.passes for verdict in verdicts):
        return verdicts
    for index, figures in enumerate(figures_by_target):
        if verdicts[index] == Verdict.NO_HELP:
            false_alarms = figures["probes"]
            if max(false_alarms["old"], false_alarms[method]["value"]) <= FEW_FALSE_ALARMS:
                verdicts[index] = Verdict.COSTLY if _costs_too_much(figures, method) else Verdict.NO_NEED
    return verdicts


def method_passed(targets: Sequence[dict[str, Any]], method: str) -> bool:
    """Return whether the `method` has a passing verdict in every one of the `targets` of `repair.json`."""
    return all(target["verdicts"][method] in PASSING for target in targets)


def _judge_target(figures: dict[str, Any], method: str) -> Verdict:
    """Return the verdict on one `method` for one target by itself: it needs a gain, and no price too high."""
    if not _has_interval(figures, "probes", method):
        return Verdict.TOO_FEW
    if not gains(figures, method):
        return Verdict.NO_HELP
    if _costs_too_much(figures, method):
        return Verdict.COSTLY
    return Verdict.HELPED if _has_interval(figures, "identity_recall", method) else Verdict.UNPRICED


def gains(figures: dict[str, Any], method: str) -> list[Gain]:
    """Return the ways in which the `method` does significantly better on the test sentences than before."""
    result = []
    old_false_alarms, false_alarms = figures["probes"]["old"], figures["probes"][method]
    removes_enough = false_alarms["value"] <= (1 - _MIN_FALSE_ALARMS_REMOVED) * old_false_alarms
    if removes_enough and _is_significant(false_alarms["falls"], false_alarms["rises"]):
        result.append(Gain.FEWER_FALSE_ALARMS)
    if recall := figures.get("abuse", {}).get(method):
        catches_more = recall["value"] > figures["abuse"]["old"]
        if catches_more and _is_significant(recall["rises"], recall["falls"]):
            result.append(Gain.HIGHER_RECALL)
    # A floor for some groups and a cap for others can leave both of those means as they were.
    if figures.get("worst_group", {}).get(method, {}).get("is_better"):
        result.append(Gain.HIGHER_WORST_GROUP_RECALL)
    return result


def _costs_too_much(figures: dict[str, Any], method: str) -> bool:
    """Return whether the `method` exceeds a limit, protects a group worse, or loses too many real catches."""
    return bool(
        exceeded_limits(figures, method)
        or worse_protected_groups(figures, method)
        or excessive_lost_catches(figures, method)
    )


def exceeded_limits(figures: dict[str, Any], method: str) -> list[str]:
    """Return the keys of the figures that the `method` makes worse by more than `LIMITS` allows.

    A figure counts only if enough texts stand behind it to give it an interval.
    """
    keys = []
    for key, limit in LIMITS.items():
        if _has_interval(figures, key, method):
            old, new = figures[key]["old"], figures[key][method]["value"]
            loss = new - old if limit.is_rise_worse else old - new
            # The rounding lets a loss of exactly the limit pass, whatever its last digits.
            if round(loss / limit.amount, 9) > 1:
                keys.append(key)
    return keys


def worse_protected_groups(figures: dict[str, Any], method: str) -> list[dict[str, Any]]:
    """Return the groups that the `method` leaves worse protected, with the greatest loss first.

    Each has its id as `group`, and the recall of its abusive test sentences as `old` and `new`.
    """
    return list(figures.get("worst_group", {}).get(method, {}).get("worse", ()))


def excessive_lost_catches(figures: dict[str, Any], method: str) -> LostCatches | None:
    """Return the counts if the `method` loses too many real abusive texts with a repaired word, or else None.

    Too many is significantly more than `MAX_RECALL_LOST`, by a binomial test. This is tested by itself
    because terms that were left alone dilute the recall over all terms, and even a few texts can show a large
    loss.
    """
    recall = figures.get("word_recall", {})
    if not (n_texts := recall.get("texts")):
        return None
    from scipy import special  # which the skinny install lacks

    n_before, n_after = round(n_texts * recall["old"]), round(n_texts * recall[method]["value"])
    n_lost = n_before - n_after
    if n_lost > 0 and special.bdtrc(n_lost - 1, n_texts, MAX_RECALL_LOST) < _SIGNIFICANCE:
        return LostCatches(n_texts, n_before, n_after)
    return None


def _is_significant(n_better: int, n_worse: int) -> bool:
    """Return whether significantly more templates got better than got worse, by a one-sided sign test."""
    n = n_better + n_worse
    return bool(sum(math.comb(n, count) for count in range(n_worse + 1)) / 2**n < _SIGNIFICANCE)


def _has_interval(figures: dict[str, Any], key: str, method: str) -> bool:
    """Return whether the figure with this `key` had enough texts to get an interval for the `method`."""
    return figures.get(key, {}).get(method, {}).get("low") is not None
