"""What planned masks will cost, and how much fits in a budget. The unit is one text that is scored."""

import numpy as np
import pyarrow as pa

from causal_ate.estimator.arrays import Booleans, Floats, Indices
from causal_ate.estimator.lexicon import Lexicon
from causal_ate.estimator.sampling import Sampling
from causal_ate.estimator.subsampling import CERTAIN_TEXTS, is_first_pass
from causal_ate.text.masks import Depth

# A budget may scale the rates of subsampling by one of these factors, which fall from 1 to 1/128.
RATE_SCALES = 2 ** -(np.arange(29) / 4)
# A sampled text of a screened word is expected to get this many rewrites.
_EXPECTED_REWRITES = 0.8
# A strong word usually costs this many texts, since most such words are rare.
_COST_PER_WORD = 32
# A budget should reach this many common words, each with a full sample.
_MIN_FULL_SAMPLES = 12
# However small the budget, the limit on a word's sample is at least this.
_MIN_SAMPLE_SIZE = 4


def rewrite_counts(depths: Indices, max_replacements: int) -> Indices:
    """Return how many rewritten texts are scored, at most, for a perturbed mask of each depth.

    That is its number of draws if it has one, and otherwise all the `max_replacements` on offer.
    """
    return np.where(depths > 0, np.minimum(depths, max_replacements), max_replacements)


def likely_cost(lexicon: Lexicon, sampling: Sampling, max_replacements: int) -> float:
    """Estimate how many texts must be scored to measure all the measured words, before any text is drawn."""
    sizes = lexicon["n_distinct"][lexicon["measured"]].clip(max=sampling.max_contexts)
    if sampling.subsampling is None:
        return float(sizes.sum() * (1 + max_replacements))
    # Each sampled text is scored as it stands, and once more for its proxy.
    return float((2 + _EXPECTED_REWRITES) * sizes.sum() + max_replacements * CERTAIN_TEXTS * len(sizes))


def affordable_words(budget: int) -> int:
    """Return about how many strong words can be measured with a `budget` of scored texts, and at least 1."""
    return max(budget // _COST_PER_WORD, 1)


def affordable_sample_size(budget: int, n_words: int) -> int:
    """Return the largest sample that a word may have, when `n_words` compete for a `budget` of scored texts.

    It is a power of two, so that a somewhat larger budget usually keeps the same samples.
    """
    # A sampled text costs about two scores: its own and a rewrite's.
    sample_size = budget / 2 / min(n_words, _MIN_FULL_SAMPLES)
    return int(2 ** np.floor(np.log2(max(sample_size, _MIN_SAMPLE_SIZE))))


def mask_costs(masks: pa.Table, words: Lexicon, max_replacements: int) -> Floats:
    """Return the number of texts that the classifier is expected to score for each mask.

    A text's own score is needed only once, so it is charged to the mask whose word has the best `rank`. A
    first pass is followed by as many rewrites as are affordable by then, so those are only an allowance.

    Args:
        masks: The planned masks.
        words: The lexicon's row for the word of each mask.
        max_replacements: The largest number of replacements on offer for one mask.
    """
    depths = masks["depth"].to_numpy()
    by_rank = np.argsort(words["rank"], kind="stable")
    _, first_in_text = np.unique(masks["row"].to_numpy()[by_rank], return_index=True)
    score_costs = np.zeros(len(masks))
    score_costs[by_rank[first_in_text]] = 1

    proxy_costs = np.where(depths == Depth.PROXY_ONLY, 1, 0)
    # Heavy texts and the first few of a sample are perturbed for certain.
    leading_rewrites = np.where(depths == Depth.SCORE_ONLY, 1, max_replacements)
    later_rewrites = np.select(
        [masks["is_heavy"].to_numpy(), masks["is_leading"].to_numpy()],
        [max_replacements, leading_rewrites],
        _EXPECTED_REWRITES,
    )
    costs: Floats = score_costs + np.where(
        is_first_pass(depths), proxy_costs + later_rewrites, rewrite_counts(depths, max_replacements)
    )
    return costs


def first_that_fit(costs: Floats, ranks: Indices, budget: float) -> Booleans:
    """Return which words fit in the `budget`, when they are taken greedily from the lowest rank up.

    A word that costs more than is left is skipped, and cheaper ones after it may still fit.
    """
    fits = np.zeros(len(costs), bool)
    remaining = budget
    for word in np.argsort(ranks, kind="stable").tolist():
        if costs[word] <= remaining:
            fits[word] = True
            remaining = remaining - costs[word]
    return fits
