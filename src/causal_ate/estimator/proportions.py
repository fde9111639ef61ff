"""95% intervals for a share, for the gap between two paired shares, and for a count in a sampled corpus."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from causal_ate.estimator.arrays import Floats
from causal_ate.estimator.intervals import TAIL


def share_interval(count: ArrayLike, n: ArrayLike, tail: ArrayLike = TAIL) -> tuple[Floats, Floats]:
    """Return the ends of the exact (Clopper–Pearson) interval for a share of `count` in `n`.

    `tail` is the probability left on each side. Both ends are NaN where `n` is 0.
    """
    count, n, tail = (np.asarray(argument, float) for argument in (count, n, tail))
    low = np.where(count > 0, special.betaincinv(count, n - count + 1, tail), 0)
    high = np.where(count < n, special.betaincinv(count + 1, n - count, 1 - tail), 1)
    return np.where(n > 0, low, np.nan), np.where(n > 0, high, np.nan)


def paired_gap(differences: Floats) -> tuple[Floats, Floats]:
    """Return each row's mean paired difference between two shares, and the upper end of its 95% interval.

    The pairs lie along the last axis of `differences`, each from −1 to 1, and NaN is a missing pair. The
    rises and the falls each get a Clopper–Pearson interval. Those are combined by Zou and Donner's method of
    variance estimates recovery (MOVER).
    """
    n = (~np.isnan(differences)).sum(-1)
    n_rises = np.nansum(np.maximum(differences, 0), -1)
    n_falls = np.nansum(np.maximum(-differences, 0), -1)
    _, rise_high = share_interval(n_rises, n)
    fall_low, _ = share_interval(n_falls, n)
    rise_share, fall_share = (count / np.where(n, n, np.nan) for count in (n_rises, n_falls))
    gap = rise_share - fall_share
    return gap, gap + np.hypot(rise_high - rise_share, fall_share - fall_low)


def sign_test(differences: Floats) -> Floats:
    """Return each row's p-value in a one-sided exact sign test that its differences tend to be above 0.

    The pairs lie along the last axis. Ties and NaN are left out.
    """
    n_rises, n_falls = (differences > 0).sum(-1), (differences < 0).sum(-1)
    p_values: Floats = np.where(n_rises > 0, special.betainc(np.maximum(n_rises, 1), n_falls + 1, 0.5), 1.0)
    return p_values


def corpus_count(hits: Floats, copies: Floats, n_distinct: int, n_texts: float) -> tuple[float, float, float]:
    """Estimate how many of a corpus's texts have some property, from a sample of its distinct texts.

    Args:
        hits: For each sampled text, the share of its duplicates that have the property.
        copies: For each sampled text, how many rows of the corpus have it.
        n_distinct: The number of distinct texts that the sample was drawn from.
        n_texts: The number of those texts with their duplicates.

    Returns:
        The estimate, and the low and the high end of its 95% interval. The sampled texts count exactly, so
        all three are equal when every text was sampled.
    """
    observed = float(hits @ copies)
    n_sampled, n_hits = len(hits), float(hits.sum())
    n_unseen = n_distinct - n_sampled
    if n_unseen <= 0:
        return observed, observed, observed
    mean_copies = (n_texts - copies.sum()) / n_unseen
    n_misses = n_sampled - n_hits
    # These two predictions of the unseen texts are the ends of the exact hypergeometric interval.
    low = _beta_binomial_quantile(TAIL, n_unseen, n_hits, n_misses + 1) if n_hits > 0 else 0
    high = _beta_binomial_quantile(1 - TAIL, n_unseen, n_hits + 1, n_misses) if n_misses > 0 else n_unseen
    predicted = n_unseen * n_hits / n_sampled if n_sampled else np.nan
    return (
        observed + mean_copies * predicted,
        observed + mean_copies * min(low, predicted),
        observed + mean_copies * max(high, predicted),
    )


def _beta_binomial_quantile(probability: float, n: int, alpha: float, beta: float) -> int:
    """Return the quantile at `probability` of the beta-binomial distribution with `n` trials."""
    counts = np.arange(n + 1)
    log_mass = special.betaln(counts + alpha, n - counts + beta) - special.betaln(counts + 1, n - counts + 1)
    return int(np.searchsorted(np.cumsum(special.softmax(log_mass)), probability))
