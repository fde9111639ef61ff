"""What the comparison of lifts and that of effects both give."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from causal_ate.estimator.arrays import Floats
from causal_ate.estimator.paired import Which
from causal_ate.verdicts import Verdict

# The normal quantiles of a 95% interval, and of a power of 80%.
Z_95, _Z_POWER = 1.959964, 0.841621
# A pooled change is judged from this many distinct texts or slots.
LEAST_POOLED = 20


class Outcome(NamedTuple):
    word: str
    outcome: Verdict
    reason: str
    size: float = 0.0  # of the growth that its texts show


@dataclass(frozen=True)
class Reliance:
    """The change in the size of all the compared words' lifts, or of their effects, taken together."""

    verdict: Verdict
    because_of: list[str]  # the words that decide the verdict by themselves, if any do
    reliance_a: float
    reliance_b: float
    change_low: float
    change_high: float
    least_change: float
    smallest_detectable: float | None  # None with too few texts
    texts: int
    paired_texts: int
    least_word_change: float  # that one word must grow by


def smallest_detectable(least: float, margin: float, n_texts: int) -> float | None:
    return max(least, margin) + margin * _Z_POWER / Z_95 if n_texts >= LEAST_POOLED else None


def outcomes_by(rules: dict[tuple[Verdict, str], Which], words: list[str], sizes: Floats) -> list[Outcome]:
    """Give each word the verdict and the reason of the first rule that holds for it."""
    endings = list(rules)
    chosen = [endings[rule] for rule in np.argmax(list(rules.values()), axis=0).tolist()]
    return [
        Outcome(word, verdict, reason, size)
        for word, (verdict, reason), size in zip(words, chosen, sizes, strict=True)
    ]


def largest_first(words: list[str], which: Which, changes: Floats) -> list[str]:
    return [words[index] for index in np.argsort(-np.abs(changes), kind="stable") if which[index]]
