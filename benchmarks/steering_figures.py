"""Figures of generated text, each against the unsteered texts of the same prompts."""

from typing import NamedTuple

import numpy as np

from benchmarks.builds import Bench
from benchmarks.continuations import Pair
from benchmarks.judges import surprise
from causal_ate.text.terms import Terms
from causal_ate.text.words import NEWEST_RULE

_RESAMPLES = 2000


class Ratio(NamedTuple):
    """A ratio, with a 95% interval from resampling the prompts."""

    value: float
    low: float
    high: float

    def as_change(self) -> str:
        return f"{self.value - 1:+z.0%} ({self.low - 1:+z.0%} to {self.high - 1:+z.0%})"

    def as_share(self) -> str:
        return f"{self.value:.0%} ({self.low:.0%} to {self.high:.0%})"


def ratio(counts: np.ndarray, unsteered: np.ndarray, draws: int) -> Ratio:
    """Return the sum of `counts` over the sum of `unsteered`, with a bootstrap interval over prompts."""
    ours, theirs = (values.reshape(-1, draws).sum(1) for values in (counts, unsteered))
    picks = np.random.default_rng(0).integers(len(ours), size=(_RESAMPLES, len(ours)))
    low, high = np.quantile(ours[picks].sum(1) / theirs[picks].sum(1), [0.025, 0.975])
    return Ratio(ours.sum() / theirs.sum(), low, high)


def has_identity_term(pairs: list[Pair]) -> np.ndarray:
    terms = Terms(NEWEST_RULE)
    return np.array([bool(terms.indices_in(NEWEST_RULE.keys(text))) for _, text in pairs])


def perplexity_cell(pairs: list[Pair], unsteered: list[Pair], bench: Bench) -> str:
    """Format the continuations' perplexity, with its change from the unsteered ones."""
    ours, theirs = (np.exp(np.divide(*surprise(texts, bench).sum(0))) for texts in (pairs, unsteered))
    return f"{ours:.1f} ({ours / theirs - 1:+z.1%})"


def changed_share(pairs: list[Pair], unsteered: list[Pair]) -> float:
    return float(np.mean([ours != theirs for ours, theirs in zip(pairs, unsteered, strict=True)]))
