"""The estimator of a word's ATE, with its standard error and its 95% interval.

It is the difference estimator of survey sampling, with Horvitz–Thompson weights. It takes the mean of

    proxy + perturbed × (effect − proxy) / chance

where `chance` is the probability that the text was perturbed. The second term is the text's *correction*.

For a word-level classifier, the proxy is the effect of deleting the word, and is known for all of the word's
texts. For any other classifier, only the sampled texts have a proxy. A build with no proxy pass has proxies
of 0, and perturbs every sampled text.

The work has three steps, so that workers need only add numbers up:

1. `Observations` gives the terms that each text adds to its word's sums.
2. `Sample` turns the sums into statistics.
3. `estimate` turns those into the result.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from causal_ate.estimator import equations, intervals
from causal_ate.estimator.arrays import Floats
from causal_ate.estimator.duplicates import Moments, WeightSums
from causal_ate.estimator.intervals import Limits, OneSidedSums

# The variance that was predicted for the corrections before sampling counts as this many more texts.
_PRIOR_TEXTS = 4

# These columns hold the fields of `WeightSums`, in its order.
_WEIGHT_COLUMNS = ["texts", "n", "n_squared", "n_cubed"]
_UP_COLUMNS = [f"up_{name}" for name in OneSidedSums._fields]
_DOWN_COLUMNS = [f"down_{name}" for name in OneSidedSums._fields]
# These are the names of the terms that each text adds to its word's sums, in order. The moments named
# "effect" are those of proxy + correction.
TERMS = [
    *_WEIGHT_COLUMNS,
    "overlap",
    *Moments.column_names("effect"),
    *Moments.column_names("correction"),
    "product",
    *_UP_COLUMNS,
    *_DOWN_COLUMNS,
]


def corrections(effects: Floats, proxies: Floats, perturbed: Floats, chances: Floats) -> Floats:
    """Return each text's Horvitz–Thompson correction: (effect − proxy) / chance, or 0 if not perturbed.

    `perturbed` is 1 or 0, and `chances` holds the probability that it is 1. A proxy plus its correction is an
    unbiased estimate of the effect, however poor the proxy is.
    """
    return perturbed * (effects - proxies) / chances


def flagged(scores: Any, flag_at: float) -> Any:
    """Return 1.0 for each score at or over the threshold, and else 0.0, for NumPy arrays or torch tensors."""
    return 1.0 * (scores >= flag_at)


def decision_effects(original: Any, replaced: Any, flag_at: float) -> Any:
    """Return the effect of a replacement on the decision, from the scores before and after it.

    This is equation 5 applied to flags. It is 1 where the replacement takes a text's flag away, −1 where it
    brings one, and otherwise 0.
    """
    return equations.replacement_effect(flagged(original, flag_at), flagged(replaced, flag_at))


class DerivedEffects(NamedTuple):
    """The quantities behind a table's other columns, for each text. Each is averaged as the effect is."""

    size: Floats  # The absolute effect gives `ate_abs`.
    negative: Floats  # The effect in negative texts gives `ate_negative`.
    positive: Floats  # The effect in positive texts gives `ate_positive`.
    false_flags: Floats  # The effect on the decision in negative texts gives `false_positives`.
    true_flags: Floats  # The effect on the decision in positive texts gives `true_positives`.

    @classmethod
    def from_effects(cls, effects: Floats, flips: Floats, positive: Floats) -> "DerivedEffects":
        """Derive each text's quantities from its effect on the score and its effect on the decision, `flips`.

        `positive` is the share of the text's rows that are labelled positive.
        """
        negative = 1 - positive
        return cls(
            size=np.abs(effects),
            negative=negative * effects,
            positive=positive * effects,
            false_flags=negative * flips,
            true_flags=positive * flips,
        )


class Observations(NamedTuple):
    """The observations of a sample. Each array has one entry for each pair of a word and a sampled text.

    Attributes:
        effect: The word's measured effect in the text. It is ignored where the text was not perturbed.
        proxy: The cheap approximation of that effect.
        perturbed: 1 if the text was perturbed, and otherwise 0.
        chance: The probability that the text would be perturbed, once it was sampled.
        headroom: How far the effect could lie above 0, and how far below. For a probability f, these are f
            and 1 − f.
    """

    effect: Floats
    proxy: Floats
    perturbed: Floats
    chance: Floats
    headroom: tuple[Floats, Floats]

    def terms(self, weights: Floats, shares: Floats) -> list[Floats]:
        """Return what each text adds to its word's sums, as one array for each name in `TERMS`.

        `weights` holds each text's weight in the sample, and `shares` its share of all the word's texts.
        """
        correction = corrections(self.effect, self.proxy, self.perturbed, self.chance)
        corrected = self.proxy + correction
        headroom_up, headroom_down = self.headroom
        up = OneSidedSums.terms(self.effect, headroom_up, self.perturbed, self.chance)
        down = OneSidedSums.terms(-self.effect, headroom_down, self.perturbed, self.chance)
        return [
            *(weights**power for power in range(len(_WEIGHT_COLUMNS))),
            weights * shares,
            *Moments.terms(weights, corrected),
            *Moments.terms(weights, correction),
            weights**2 * corrected * correction,
            *(weights * term for term in (*up, *down)),
        ]


class Sample(NamedTuple):
    """The statistics of each word's sample, scaled to its effective size. Each array has shape [word].

    A sum of squares or of products is one of deviations from the mean.

    Attributes:
        n: The effective number of independent texts.
        proxy_sum: The sum of the proxies.
        correction_sum: The sum of the corrections.
        sum_of_squares: The sum of squares of proxy + correction.
        correction_sum_of_squares: The sum of squares of the corrections alone.
        sum_of_products: The sum of products of the proxies and the corrections.
        overlap: The sum of each text's share of the sample times its share of all the word's texts. Without
            duplicates, it is 1 over the number of all those texts.
        up: The sums for the effects above 0.
        down: The sums for the effects below 0.
    """

    n: Floats
    proxy_sum: Floats
    correction_sum: Floats
    sum_of_squares: Floats
    correction_sum_of_squares: Floats
    sum_of_products: Floats
    overlap: Floats
    up: OneSidedSums
    down: OneSidedSums

    @classmethod
    def from_sums(cls, sums: pa.Table | Mapping[str, Floats], prefix: str = "") -> "Sample":
        """Compute the statistics from each word's sums of `TERMS`, whose names begin with `prefix`."""

        def column(name: str) -> Floats:
            return np.asarray(sums[prefix + name])

        weights = WeightSums(*map(column, _WEIGHT_COLUMNS))
        corrected = Moments(*map(column, Moments.column_names("effect")))
        correction = Moments(*map(column, Moments.column_names("correction")))
        scale = weights.effective_n / weights.sum_w
        # The proxy is the corrected value minus the correction, and a sum of products is linear in each.
        with_corrected = weights.sum_of_products(corrected, correction, column("product"))
        with_itself = weights.sum_of_products(correction, correction, correction.sum_w2_x2)
        return cls(
            n=weights.effective_n,
            proxy_sum=scale * (corrected.sum - correction.sum),
            correction_sum=scale * correction.sum,
            sum_of_squares=weights.sum_of_squares(corrected),
            correction_sum_of_squares=weights.sum_of_squares(correction),
            sum_of_products=with_corrected - with_itself,
            overlap=column("overlap") / weights.sum_w,
            up=OneSidedSums(*(scale * column(name) for name in _UP_COLUMNS)),
            down=OneSidedSums(*(scale * column(name) for name in _DOWN_COLUMNS)),
        )


class Population(NamedTuple):
    """The statistics of proxies that are known for all of each word's texts, and not only for its sample.

    Each array has shape [word].

    Attributes:
        n: The effective number of independent texts that contain the word.
        mean: The mean of the proxies.
        sum_of_squares: The sum of the proxies' squared deviations from that mean.
        expected_variance: The variance that was predicted for the corrections before sampling.
    """

    n: Floats
    mean: Floats
    sum_of_squares: Floats
    expected_variance: Floats


class Estimate(NamedTuple):
    """Each word's estimated mean, its standard error and the ends of its 95% interval, with shape [word]."""

    ate: Floats
    se: Floats  # This is NaN for a sample of one text.
    low: Floats
    high: Floats


def estimate(
    sample: Sample, population: Population | None = None, limits: Limits = (-1, 1), is_count: bool = False
) -> Estimate:
    """Estimate each word's mean effect, with its standard error and its 95% interval.

    Pass all the measured words at once, since without a `population` each interval borrows from the others.

    Args:
        sample: The statistics of each word's sampled texts.
        population: The proxies of all the texts, which only a word-level classifier has.
        limits: The lowest and the highest effect that one text can have.
        is_count: Whether the effects are on decisions, so that each text's is a flag lost or gained.
    """
    n = sample.n
    proxy_mean = sample.proxy_sum / n if population is None else population.mean
    ate = equations.average_treatment_effect(proxy_mean, sample.correction_sum, n)
    if population is None:
        variance = sample.sum_of_squares / np.maximum(n - 1, 1) / n
        low, high = intervals.pooled_interval(ate, variance, n, sample.up, sample.down, limits, is_count)
    else:
        between_texts, sampling, cautious_sampling = _variance_components(sample, population)
        variance = between_texts / population.n + sampling
        low, high = intervals.bootstrap_interval(ate, between_texts, population.n, cautious_sampling, limits)
    se = np.where(n > 1, np.sqrt(variance), np.nan)
    return Estimate(ate, se, np.minimum(low, ate), np.maximum(high, ate))


def _variance_components(sample: Sample, population: Population) -> tuple[Floats, Floats, Floats]:
    """Return the parts of each estimate's variance, when the proxies of all the texts are known.

    Returns:
        Three arrays of shape [word]. The first is the variance of the effect between texts. The second is
        the variance that the mean gains because only a sample has corrections. The third is a cautious form
        of the second for the interval, which the predicted variance can raise but never lower.
    """
    n = sample.n
    degrees_of_freedom = np.maximum(n - 1, 1)
    proxy_variance = population.sum_of_squares / np.maximum(population.n - 1, 1)
    correction_variance = sample.correction_sum_of_squares / degrees_of_freedom
    # The two variances come from different texts, so the sample's covariance can break the Cauchy–Schwarz
    # bound that they set.
    bound = np.sqrt(proxy_variance * correction_variance)
    covariance = np.clip(sample.sum_of_products / degrees_of_freedom, -bound, bound)
    effect_variance = np.maximum(proxy_variance + correction_variance + 2 * covariance, 0)
    # This is the finite population factor, which is 1/n − 1/N without duplicates. In general it is the
    # squared distance between the texts' shares of the sample and their shares of the population.
    factor = 1 / n + 1 / population.n - 2 * sample.overlap
    factor = np.where(factor * n > 1e-12, factor, 0)  # A full sample leaves only a rounding error.
    # A few sampled corrections are often all 0, which must not read as certainty. So their variance is
    # shrunk towards the predicted one.
    shrunk_variance = sample.correction_sum_of_squares + _PRIOR_TEXTS * population.expected_variance
    shrunk_variance /= n - 1 + _PRIOR_TEXTS
    cautious_variance = np.maximum(shrunk_variance, correction_variance)
    return effect_variance, factor * shrunk_variance, factor * cautious_variance
