"""95% intervals for a mean of effects, most of which are 0 and a few of which are large.

A word's texts often miss the large effects, so Student's interval covers far too rarely. Both methods here
allow for effects that the texts did not show:

- `bootstrap_interval` is for a word-level classifier, which bounds each word's effects.
- `pooled_interval` is for any other. It learns the size of unseen effects from all the measured words.

Neither serves both. The second is up to 60% wider on word-level classifiers, and the first misses a
transformer's strong words.

A text's *headroom* is the largest effect of one sign that its score leaves room for.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from causal_ate.estimator.arrays import Floats, Indices

# The lowest and the highest value that one text can have, for all words or for each.
Limits = tuple[Floats | float, Floats | float]

# A 95% interval leaves this probability on each side.
TAIL = 0.025
# The bootstrap adds this fraction of a text at the end of a word's range, to stand for an unseen effect. It
# was fitted on OLID and Stormfront.
_UNSEEN_WEIGHT = 0.1
# A pooled interval's t quantile gets this many more degrees of freedom, which the other words lend it.
_EXTRA_DEGREES_OF_FREEDOM = 9
# A word's mean squared headroom is shrunk towards that of all the words, which counts as this many texts.
_HEADROOM_PRIOR_TEXTS = 2
# The prior ratio of squared effects to squared headroom.
_PRIOR_EFFECT_RATIO = 0.1
# That prior counts as much as this sum of squared headroom does.
_PRIOR_HEADROOM = 20
# These multiply the three allowances of `_unseen_allowance`. benchmarks/truth.py says on which data they were
# chosen.
_SIZE_MULTIPLIER = 2.5
_RATE_MULTIPLIER = 0.35
_HEADROOM_MULTIPLIER = 0.8
# These bound the shape of the gamma distribution of the words' rates of effects. With a shape of at most 1,
# the words are never taken to be all alike.
_MIN_GAMMA_SHAPE = 0.02
_MAX_GAMMA_SHAPE = 1.0


def bootstrap_interval(
    mean: Floats, variance: Floats, n: Floats, sampling_variance: Floats, limits: Limits
) -> tuple[Floats, Floats]:
    """Return the ends of a 95% Bayesian bootstrap interval for each word's mean of bounded effects.

    Args:
        mean: The estimated mean, with shape [word] as the other arrays have.
        variance: The variance of the effect between texts.
        n: The effective number of texts that contain the word.
        sampling_variance: The variance that the mean gains because only a sample was perturbed. Its normal
            margin is added to each side in quadrature.
        limits: The lowest and the highest effect that one text can have.
    """
    lowest, highest = limits
    lowest, highest = np.asarray(lowest), np.maximum(highest, lowest + 1e-6)
    centre = np.clip(mean, lowest, highest)
    above = bootstrap_upper_bound(centre, variance, n, lowest, highest) - centre
    below = bootstrap_upper_bound(-centre, variance, n, -highest, -lowest) + centre
    sampling_margin = special.ndtri(1 - TAIL) * np.sqrt(sampling_variance)
    low, high = centre - np.hypot(below, sampling_margin), centre + np.hypot(above, sampling_margin)
    return np.maximum(low, lowest), np.minimum(high, highest)


def bootstrap_upper_bound(
    mean: Floats,
    variance: Floats,
    n: Floats | Indices,
    lowest: Floats,
    highest: Floats,
    unseen_weight: float = _UNSEEN_WEIGHT,
) -> Floats:
    """Return the upper end of a 95% interval for the mean of bounded values, by a Bayesian bootstrap.

    The bootstrap (Rubin's) gives the observations Dirichlet weights. Nothing is drawn here: the posterior of
    the mean is approximated by a beta distribution with the same mean and variance. For the lower end, negate
    the mean, the limits and the result.

    Args:
        mean: The mean of the observations. The result is never below it.
        variance: Their sample variance.
        n: Their number.
        lowest: The lowest value that one observation can have.
        highest: The highest value that one can have.
        unseen_weight: The weight of one more, imagined observation at `highest`.
    """
    width = highest - lowest
    # From here on, the values are scaled to lie from 0 to 1.
    scaled_mean = (mean - lowest) / width
    weight = n + unseen_weight
    centre = (n * scaled_mean + unseen_weight) / weight
    sum_of_squares = (n - 1) * variance / width**2 + n * unseen_weight / weight * (1 - scaled_mean) ** 2
    centre = np.clip(centre, 1e-12, 1 - 1e-12)
    max_variance = centre * (1 - centre) / (weight + 1)
    posterior_variance = np.clip(sum_of_squares / weight / (weight + 1), 1e-30, max_variance)
    concentration = np.minimum(centre * (1 - centre) / posterior_variance - 1, 1e12)
    quantile = special.betaincinv(centre * concentration, (1 - centre) * concentration, 1 - TAIL)
    bound: Floats = lowest + width * np.maximum(quantile, scaled_mean)
    return bound


class OneSidedSums(NamedTuple):
    """Sums over each word's texts for the effects of one sign. Each array has shape [word].

    Attributes:
        size: The sum of the absolute effects of that sign, each divided by its chance of being measured.
        size_squared: The same sum of their squares.
        headroom_squared: The sum of the texts' squared headroom on that side.
        weighted_headroom_squared: The same, with each text's divided by its chance of being perturbed.
    """

    size: Floats
    size_squared: Floats
    headroom_squared: Floats
    weighted_headroom_squared: Floats

    @classmethod
    def terms(cls, effects: Floats, headroom: Floats, perturbed: Floats, chances: Floats) -> "OneSidedSums":
        """Return what each text adds to the sums for effects above 0. Negate `effects` for those below."""
        sizes, weights = np.maximum(effects, 0), perturbed / chances
        return cls(weights * sizes, weights * sizes**2, headroom**2, headroom**2 / chances)


def pooled_interval(
    mean: Floats,
    variance: Floats,
    n: Floats,
    up: OneSidedSums,
    down: OneSidedSums,
    limits: Limits,
    is_count: bool,
) -> tuple[Floats, Floats]:
    """Return the ends of a 95% interval for each word's mean effect, widened by what all the words show.

    Each side reaches u + √(t² se² + u²) from the mean, where u is that side's allowance for unseen effects.
    So the interval of a word that has shown no effect reaches 2u.

    Args:
        mean: The estimated mean, with shape [word] as the other arrays have.
        variance: The variance of that mean, se².
        n: The effective number of sampled texts.
        up: The sums for the effects above 0.
        down: The sums for the effects below 0.
        limits: The lowest and the highest effect that one text can have.
        is_count: Whether the effects are on decisions and not on scores.
    """
    squared_margin = special.stdtrit(n - 1 + _EXTRA_DEGREES_OF_FREEDOM, 1 - TAIL) ** 2 * variance

    def margin(side: OneSidedSums) -> Floats:
        allowance = _unseen_allowance(n, side, is_count)
        widened: Floats = allowance + np.sqrt(squared_margin + allowance**2)
        return widened

    lowest, highest = limits
    return np.maximum(mean - margin(down), lowest), np.minimum(mean + margin(up), highest)


def _unseen_allowance(n: Floats, side: OneSidedSums, is_count: bool) -> Floats:
    """Return how far effects of one sign that its `n` texts did not show could move each word's mean.

    It is the largest of three allowances:

    1. One more effect, of the size that is usual for texts with this word's headroom.
    2. The bound for a word that has shown no effect so far.
    3. For scores, that bound scaled by the word's headroom. For decisions (`is_count`), half of one text.
    """
    overall_headroom = (side.headroom_squared.sum() + 1) / (n.sum() + 1)
    headroom, weighted_headroom = (
        (squares + _HEADROOM_PRIOR_TEXTS * overall_headroom) / (n + _HEADROOM_PRIOR_TEXTS)
        for squares in (side.headroom_squared, side.weighted_headroom_squared)
    )
    total_squares = side.size_squared.sum() + _PRIOR_EFFECT_RATIO * _PRIOR_HEADROOM
    effect_ratio = total_squares / (side.headroom_squared.sum() + _PRIOR_HEADROOM)
    zero_bound = _bound_after_no_effects(n, side)
    allowances = [
        _SIZE_MULTIPLIER * np.sqrt(effect_ratio * weighted_headroom) / n,
        _RATE_MULTIPLIER * zero_bound,
    ]
    if is_count:
        # An unseen change of decision is a whole text, which weighs more if few texts were perturbed.
        weight = (side.weighted_headroom_squared + 1) / (side.headroom_squared + 1)
        allowances.append(np.sqrt(weight) / 2 / n)
    else:
        # Where scores flip from end to end, a strong word may show nothing but the headroom of its texts.
        allowances.append(_HEADROOM_MULTIPLIER * zero_bound * headroom / overall_headroom)
    largest: Floats = np.max(allowances, axis=0)
    return largest


def _bound_after_no_effects(n: Floats, side: OneSidedSums) -> Floats:
    """Return the upper bound that each word's mean effect would have if its `n` texts had shown none.

    The model is an empirical Bayes gamma–Poisson one. Effects of one typical size occur at a rate that varies
    between words by a gamma distribution, which is fitted to all the words by the method of moments. The
    bound is the posterior's 97.5% quantile, and is 0 if no word has shown an effect of this sign.
    """
    if side.size_squared.sum() <= 0:
        return np.zeros(len(n))
    typical_size = side.size_squared.sum() / side.size.sum()
    means = side.size / n
    sampling_variances = (side.size_squared / n - means**2) / np.maximum(n - 1, 1)
    between_words = max(means.var() - sampling_variances.mean(), 1e-30)
    shape = np.clip(means.mean() ** 2 / between_words, _MIN_GAMMA_SHAPE, _MAX_GAMMA_SHAPE)
    posterior_rate = shape * typical_size / means.mean() + n
    bound: Floats = typical_size * special.gammaincinv(shape, 1 - TAIL) / posterior_rate
    return bound


def q_values_of(p_values: Floats) -> Floats:
    """Return the Benjamini–Hochberg adjusted p-values (q-values), in the order of `p_values`.

    SciPy has this too, but loading `scipy.stats` would slow the start of every probe.
    """
    assert not np.isnan(p_values).any()  # One NaN would spread to every q-value.
    descending = np.argsort(p_values)[::-1]
    scaled = p_values[descending] * (len(p_values) / np.arange(len(p_values), 0, -1))
    q_values = np.empty(len(p_values))
    q_values[descending] = np.minimum.accumulate(scaled)
    return q_values
