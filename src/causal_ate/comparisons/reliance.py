"""The result types and helpers that the comparison of lifts and the comparison of effects share.

A classifier's reliance on some words is the typical size of their lifts, or of their effects.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from causal_ate.estimator.arrays import Floats
from causal_ate.estimator.paired import Selection
from causal_ate.verdicts import Verdict

# The normal quantile of a two-sided 95% interval.
Z_95 = 1.959964
# The normal quantile of a power of 80%.
_Z_POWER = 0.841621
# The words are judged together only if they were tested in this many distinct texts or templates.
MIN_POOLED_TEXTS = 20


class Outcome(NamedTuple):
    """The gate's verdict on one word, with the reason as a clause."""

    word: str
    outcome: Verdict
    reason: str
    size: float = 0.0  # the growth that the word's texts show, by which failing words are sorted


@dataclass(frozen=True)
class Reliance:
    """The change in reliance on all the compared words together, by their lifts or by their effects.

    The names of the attributes are keys of the comparison's JSON.

    Attributes:
        verdict: Whether reliance grew, fell or is unchanged, or that the evidence is inconclusive.
        because_of: The words that decide the verdict by themselves, if any do.
        reliance_a: The baseline's reliance.
        reliance_b: The candidate's reliance.
        change_low: The lower end of the 95% interval of B's reliance minus A's.
        change_high: The upper end of that interval.
        least_change: The minimum change in reliance that counts.
        smallest_detectable: The smallest growth that the test has 80% power to find. It is None if there
            are too few texts.
        texts: The number of distinct texts or templates behind the test.
        paired_texts: The number of distinct texts or templates in which a word is paired.
        least_word_change: The minimum growth by which one word fails the gate.
    """

    verdict: Verdict
    because_of: list[str]
    reliance_a: float
    reliance_b: float
    change_low: float
    change_high: float
    least_change: float
    smallest_detectable: float | None
    texts: int
    paired_texts: int
    least_word_change: float


def smallest_detectable(min_change: float, margin: float, n_texts: int) -> float | None:
    """Return the smallest true growth that the test finds with 80% power, or None with too few texts.

    To be found, growth must reach both `min_change` and `margin`, which is half its 95% interval.
    """
    if n_texts < MIN_POOLED_TEXTS:
        return None
    return max(min_change, margin) + margin * _Z_POWER / Z_95


def outcomes_by_rules(
    rules: dict[tuple[Verdict, str], Selection], words: list[str], sizes: Floats
) -> list[Outcome]:
    """Give each word the verdict and the reason of the first rule that holds for it.

    Args:
        rules: For each verdict and reason, in order of precedence, a mask of the words to which it applies.
            The last rule must hold for every word.
        words: The words to judge.
        sizes: The growth that each word shows.
    """
    verdicts_and_reasons = list(rules)
    first_rules = np.argmax(list(rules.values()), axis=0).tolist()
    outcomes = []
    for word, rule, size in zip(words, first_rules, sizes, strict=True):
        verdict, reason = verdicts_and_reasons[rule]
        outcomes.append(Outcome(word, verdict, reason, size))
    return outcomes


def largest_first(words: list[str], is_chosen: Selection, changes: Floats) -> list[str]:
    """Return the chosen words, sorted by the absolute size of their `changes` with the largest first."""
    return [words[index] for index in np.argsort(-np.abs(changes), kind="stable") if is_chosen[index]]
