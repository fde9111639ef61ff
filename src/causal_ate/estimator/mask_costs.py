"""What planned masks will cost, in texts that the classifier is given."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from causal_ate.estimator.arrays import Floats, Indices
from causal_ate.estimator.lexicon import Lexicon
from causal_ate.estimator.sampling import Sampling
from causal_ate.estimator.subsampling import CERTAIN_TEXTS, SCORE, is_first_pass
from causal_ate.text.masks import PROXY

# A budget may scale the rates of subsampling by one of these.
SCALES = 2 ** -(np.arange(29) / 4)
# The rewrites that a sampled text of a screened word is expected to get.
_REWRITES = 0.8
# What a strong word usually takes. Most are rare, and a budget should reach this many common ones.
_TEXTS_PER_WORD, _FULL_SAMPLES, _LEAST_SAMPLE = 32, 12, 4


def passes(depths: Indices, most_offered: int) -> Indices:
    """The rewrites of masks at these depths."""
    return np.where(depths > 0, np.minimum(depths, most_offered), most_offered)


def likely_cost(lexicon: Lexicon, sampling: Sampling, most_offered: int) -> float:
    """Of every measured word, before any text is drawn."""
    sizes = lexicon["n_distinct"][lexicon["measured"]].clip(max=sampling.max_contexts)
    if sampling.subsampling is None:
        return float(sizes.sum() * (1 + most_offered))
    return float((2 + _REWRITES) * sizes.sum() + most_offered * CERTAIN_TEXTS * len(sizes))


def affordable_words(texts: int) -> int:
    return max(texts // _TEXTS_PER_WORD, 1)


def affordable_texts(texts: int, words: int) -> int:
    """For each word. A sample doubles at a time, so that most larger budgets keep it as it is."""
    return int(2 ** np.floor(np.log2(max(texts / 2 / min(words, _FULL_SAMPLES), _LEAST_SAMPLE))))


def mask_costs(masks: pa.Table, words: Lexicon, most_offered: int) -> Floats:
    """`words` has each mask's. A text's own score counts for its word of the best rank.

    A first pass is followed by as many rewrites as are then affordable, so those are only allowed for.
    """
    depths, order = masks["depth"].to_numpy(), np.argsort(words["rank"], kind="stable")
    own = np.zeros(len(masks))
    own[order[np.unique(masks["row"].to_numpy()[order], return_index=True)[1]]] = 1
    each = np.where(depths == SCORE, 1, most_offered)
    later = np.select(
        [masks["is_heavy"].to_numpy(), masks["leads"].to_numpy()], [most_offered, each], _REWRITES
    )
    costs: Floats = own + np.where(
        is_first_pass(depths), (depths == PROXY) + later, passes(depths, most_offered)
    )
    return costs


def first_that_fit(costs: Floats, ranks: Indices, allowed: float) -> NDArray[np.bool_]:
    """By rank. A word that would take more than is left is passed over for cheaper ones."""
    fits = np.zeros(len(costs), bool)
    for place in np.argsort(ranks, kind="stable").tolist():
        if costs[place] <= allowed:
            fits[place], allowed = True, allowed - costs[place]
    return fits
