"""The one estimator: the mean of proxy + (effect − proxy) / probability, with its error and interval.

The second term is a text's *correction*, and is 0 if the text was not perturbed. A word-level classifier's
proxy is the deletion term, which is known for all of a word's texts. Any other has one only for the sampled
texts. Without a proxy pass it is 0, and every sampled text is perturbed.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from causal_ate.estimator import equations, intervals
from causal_ate.estimator.arrays import Floats
from causal_ate.estimator.duplicates import Moments, Weights
from causal_ate.estimator.intervals import Limits, Side

# The weight, in texts, of the variance that was expected of the corrections before sampling.
_EXPECTED_WEIGHT = 4

_WEIGHTS = ["texts", "n", "n_squared", "n_cubed"]
_SIDES = {side: [f"{side}_{name}" for name in Side._fields] for side in ("up", "down")}
# The names of what `Texts.terms` gives.
TERMS = [*_WEIGHTS, "overlap", *Moments.names("effect"), *Moments.names("correction"), "product"]
TERMS += [*_SIDES["up"], *_SIDES["down"]]


def corrections(effects: Floats, proxies: Floats, perturbed: Floats, chances: Floats) -> Floats:
    """With these added, proxies have the mean of the effects, however poor they are."""
    return perturbed * (effects - proxies) / chances


def flagged(scores: Any, flag_at: float) -> Any:
    """1 or 0, for NumPy arrays or torch tensors."""
    return 1.0 * (scores >= flag_at)


def flips(original: Any, replaced: Any, flag_at: float) -> Any:
    """Equation 5 for the decision: 1 where a change takes a text's flag away, and −1 where it brings one."""
    return equations.replacement_effect(flagged(original, flag_at), flagged(replaced, flag_at))


class ByLabel(NamedTuple):
    """What one text adds to the table's further columns, each of which is estimated as the effect is."""

    size: Floats
    negative: Floats
    positive: Floats
    false_flags: Floats
    true_flags: Floats

    @classmethod
    def terms(cls, effects: Floats, flipped: Floats, positive: Floats) -> "ByLabel":
        """`positive` is the share of a text's copies that are positive."""
        negative = 1 - positive
        return cls(
            np.abs(effects), negative * effects, positive * effects, negative * flipped, positive * flipped
        )


class Texts(NamedTuple):
    """An entry for each pair of a word and a sampled text."""

    effect: Floats  # of no account where the text was not perturbed
    proxy: Floats
    perturbed: Floats  # 1 or 0
    chance: Floats  # of that, once the text was sampled
    headroom: tuple[Floats, Floats]  # how far the effect could lie above 0, and below

    def terms(self, weights: Floats, shares: Floats) -> list[Floats]:
        """Each text's `TERMS`, from its weight in the sample and its share of all the word's texts."""
        correction = corrections(self.effect, self.proxy, self.perturbed, self.chance)
        corrected = self.proxy + correction
        sides = (
            Side.terms(sign * self.effect, headroom, self.perturbed, self.chance)
            for sign, headroom in zip((1, -1), self.headroom, strict=True)
        )
        return [
            *(weights**power for power in range(4)),
            weights * shares,
            *Moments.terms(weights, corrected),
            *Moments.terms(weights, correction),
            weights**2 * corrected * correction,
            *(weights * term for side in sides for term in side),
        ]


class Sample(NamedTuple):
    """Sums over the independent texts that each word's sample is worth. A scatter is of deviations."""

    n: Floats
    proxy: Floats
    correction: Floats
    scatter: Floats  # of proxy + correction
    correction_scatter: Floats
    joint_scatter: Floats  # of proxy and correction
    overlap: Floats  # each text's share of the sample, times its share of all the word's texts
    up: Side
    down: Side

    @classmethod
    def of(cls, sums: pa.Table | Mapping[str, Floats], prefix: str = "") -> "Sample":
        """From the sums of `TERMS`, which have `prefix` before their names."""
        found = {name: np.asarray(sums[prefix + name]) for name in TERMS}
        weights = Weights(*map(found.__getitem__, _WEIGHTS))
        effect, correction = (
            Moments(*map(found.__getitem__, Moments.names(name))) for name in ("effect", "correction")
        )
        scale = weights.n / weights.total
        return cls(
            weights.n,
            scale * (effect.sum - correction.sum),
            scale * correction.sum,
            weights.scatter(effect),
            weights.scatter(correction),
            weights.joint_scatter(effect, correction, found["product"])
            - weights.joint_scatter(correction, correction, correction.squares),
            found["overlap"] / weights.total,
            *(Side(*(scale * found[name] for name in names)) for names in _SIDES.values()),
        )


class Population(NamedTuple):
    """Proxies that are known for all of each word's texts, and not only for its sample."""

    n: Floats
    mean: Floats
    scatter: Floats
    expected_variance: Floats  # of the corrections


class Estimate(NamedTuple):
    ate: Floats
    se: Floats  # NaN for a sample of one
    low: Floats
    high: Floats


def estimate(
    sample: Sample, population: Population | None = None, limits: Limits = (-1, 1), is_count: bool = False
) -> Estimate:
    """For all measured words at once, since intervals may pool them. `limits` bound one text's effect."""
    n = sample.n
    proxy = sample.proxy / n if population is None else population.mean
    ate = equations.average_treatment_effect(proxy, sample.correction, n)
    if population is None:
        variance = sample.scatter / np.maximum(n - 1, 1) / n
        low, high = intervals.pooled(ate, variance, n, sample.up, sample.down, limits, is_count)
    else:
        among_texts, by_sampling, at_most = _variances(sample, population)
        variance = among_texts / population.n + by_sampling
        low, high = intervals.bootstrapped(ate, among_texts, population.n, at_most, limits)
    se = np.where(n > 1, np.sqrt(variance), np.nan)
    return Estimate(ate, se, np.minimum(low, ate), np.maximum(high, ate))


def _variances(sample: Sample, population: Population) -> tuple[Floats, Floats, Floats]:
    """That of one text's effect, what sampling the corrections adds to their mean's, and a bound for that."""
    n, total, freedom = sample.n, population.n, np.maximum(sample.n - 1, 1)
    of_proxy = population.scatter / np.maximum(total - 1, 1)
    of_correction = sample.correction_scatter / freedom
    # The two variances come from different texts, so the sample's covariance can exceed their bound.
    bound = np.sqrt(of_proxy * of_correction)
    of_effect = np.maximum(
        of_proxy + of_correction + 2 * np.clip(sample.joint_scatter / freedom, -bound, bound), 0
    )
    # The squared distance between the texts' shares of the sample and of the population, but for rounding.
    unsampled = 1 / n + 1 / total - 2 * sample.overlap
    unsampled = np.where(unsampled * n > 1e-12, unsampled, 0)
    # A few sampled corrections are often all 0, which must not read as certainty.
    guarded = sample.correction_scatter + _EXPECTED_WEIGHT * population.expected_variance
    guarded /= n - 1 + _EXPECTED_WEIGHT
    return of_effect, unsampled * guarded, unsampled * np.maximum(guarded, of_correction)
