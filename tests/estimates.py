"""The estimates that given effects lead to, with a row for each word."""

import numpy as np

from causal_ate.estimator.estimation import TERMS, Observations, Sample, estimate


def sample_of(effects, proxies=0, scores=None, total=None):
    """Return the estimator's sample for `effects`, which has a row for each word.

    Every text is perturbed. By default it has just the headroom that its effect takes.
    """
    n = np.array([len(row) for row in effects])
    effects = np.concatenate(list(effects))
    scores = np.maximum(effects, 0) + (effects < 0) * (1 + effects) if scores is None else np.ravel(scores)
    ones = np.ones(len(effects))
    texts = Observations(effects, np.ravel(proxies), ones, ones, (scores, 1 - scores))
    sums = (
        np.add.reduceat(term, np.cumsum(n) - n) for term in texts.terms(ones, ones / (total or n.repeat(n)))
    )
    return Sample.from_sums(dict(zip(TERMS, sums, strict=True)))


def of_effects(effects, scores=None):
    """Return the estimate for each word, from its row of `effects`."""
    return estimate(sample_of(effects, scores=scores))
