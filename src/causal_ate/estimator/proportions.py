"""95% intervals for a share, for the gap between two paired shares, and for a count in a sampled corpus."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from causal_ate.estimator.arrays import Floats
from causal_ate.estimator.intervals import TAIL


def share_interval(count: ArrayLike, n: ArrayLike, tail: ArrayLike = TAIL) -> tuple[Floats, Floats]:
    """Return Clopper and Pearson's interval for `count` of `n`. Both ends are NaN where `n` is 0."""
    count, n, tail = (np.asarray(each, float) for each in (count, n, tail))
    low = np.where(count > 0, special.betaincinv(count, n - count + 1, tail), 0)
    high = np.where(count < n, special.betaincinv(count + 1, n - count, 1 - tail), 1)
    return np.where(n > 0, low, np.nan), np.where(n > 0, high, np.nan)


def paired_gap(differences: Floats) -> tuple[Floats, Floats]:
    """Return the mean of each row's differences, which lie from −1 to 1, and its interval's upper end.

    The rises and the falls each get the interval of a share, and those are joined by Zou and Donner's method.
    NaN stands for a pair that is missing.
    """
    n = (~np.isnan(differences)).sum(-1)
    rises, falls = (np.nansum(np.maximum(sign * differences, 0), -1) for sign in (1, -1))
    rise_high, fall_low = share_interval(rises, n)[1], share_interval(falls, n)[0]
    rise, fall = (count / np.where(n, n, np.nan) for count in (rises, falls))
    gap = rise - fall
    return gap, gap + np.hypot(rise_high - rise, fall - fall_low)


def sign_test(differences: Floats) -> Floats:
    """Return, for each row, the chance of so many rises if each change were as likely to be a fall."""
    rises, falls = (differences > 0).sum(-1), (differences < 0).sum(-1)
    p_values: Floats = np.where(rises > 0, special.betainc(np.maximum(rises, 1), falls + 1, 0.5), 1.0)
    return p_values


def corpus_count(hits: Floats, copies: Floats, n_distinct: int, n_texts: float) -> tuple[float, float, float]:
    """Estimate how many of a corpus's texts have some property, from a sample of its distinct texts.

    Args:
        hits: For each sampled text, the share of its copies that have the property.
        copies: For each sampled text, how often the corpus holds it.
        n_distinct: The distinct texts that the sample was drawn from.
        n_texts: The same with their copies.

    Returns:
        The estimate and the ends of its interval. The sampled texts count exactly, so all three are equal
        when the sample is the whole.
    """
    known, n, k = float(hits @ copies), len(hits), float(hits.sum())
    if (unseen := n_distinct - n) <= 0:
        return known, known, known
    copies_each = (n_texts - copies.sum()) / unseen
    # These two predictions of the unseen texts are the ends of the exact hypergeometric interval.
    low = _beta_binomial_quantile(TAIL, unseen, k, n - k + 1) if k > 0 else 0
    high = _beta_binomial_quantile(1 - TAIL, unseen, k + 1, n - k) if k < n else unseen
    estimate = unseen * k / n if n else np.nan
    return (
        known + copies_each * estimate,
        known + copies_each * min(low, estimate),
        known + copies_each * max(high, estimate),
    )


def _beta_binomial_quantile(share: float, n: int, alpha: float, beta: float) -> int:
    counts = np.arange(n + 1)
    log_mass = special.betaln(counts + alpha, n - counts + beta) - special.betaln(counts + 1, n - counts + 1)
    return int(np.searchsorted(np.cumsum(special.softmax(log_mass)), share))
