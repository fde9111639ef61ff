"""Equations 1 to 8 of "Causal ATE Mitigates Unintended Bias in Controlled Text Generation".

The paper is Madhavan and Wadhawan 2024, https://aclanthology.org/2024.conll-1.11. Every table and every score
is computed through these functions. docs/method.md settles what the paper leaves open.

In the equations, s is a text, w is a word, w′ is a replacement for it, and f is the classifier's score.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from causal_ate.estimator.arrays import Floats, Indices


def texts_containing(words: Indices, copies: Indices, positives: Indices) -> tuple[Indices, Indices]:
    """Equation 1: count the positive texts that contain each word, and all the texts that contain it.

    The arguments have one entry for each pair of a word and a distinct text that contains it.

    Args:
        words: The index of the word.
        copies: How many rows of the corpus have the text.
        positives: How many of those rows are labelled positive.

    Returns:
        The two counts, positive texts first, each with one entry for each index of a word.
    """
    import numpy as np  # Scoring imports this module, and must work without NumPy.

    return np.bincount(words, positives).astype(np.int64), np.bincount(words, copies).astype(np.int64)


def cooccurrence(n_positive: Indices, n_texts: Indices) -> Floats:
    """Equation 2: return each word's co-occurrence with the label, the share of its texts that are positive.

    In the paper's notation, â(w) = n(A(s) = 1 | w ∈ s) / n(s | w ∈ s).
    """
    return n_positive / n_texts


def text_attribute(words: Iterable[str], cooccurrences: Mapping[str, float]) -> float:
    """Equation 3: return the co-occurrence classifier's score of a text, Â(s).

    That is the largest co-occurrence â(w) among its `words`. A word that `cooccurrences` lacks counts as 0.
    """
    return max((cooccurrences.get(word, 0.0) for word in words), default=0.0)


def attribute_with_word(rest: Any, value: Any) -> Any:
    """Equation 4: return the co-occurrence classifier's score of a text that has a given word in it.

    Â(s) = max{â(w₁), ..., â(wₖ)} is the larger of that word's co-occurrence, `value`, and the largest among
    the other words, `rest`. Both are NumPy arrays or torch tensors that broadcast.
    """
    return value.clip(min=rest)


def replacement_effect(original: Any, replaced: Any) -> Any:
    """Equation 5: return the effect of one replacement, which is the original score minus the new one.

    TE(s, w, w′) = f(s) − f(s′), where s′ has w′ in the place of w.
    """
    return original - replaced


def treatment_effect(original: Any, replaced: Any, probabilities: Any) -> Any:
    """Equation 6: return a word's effect in one text, which is the expected fall in score on replacing it.

    TE(s, w) = f(s) − Σ q(w′) f(s′). The arguments are NumPy arrays or torch tensors that broadcast.

    Args:
        original: The text's own score, f(s).
        replaced: Its score with each replacement, f(s′), along the last axis.
        probabilities: The probability q(w′) of each replacement. They sum to 1 along the last axis.
    """
    # The differences are taken first, so that replacements which change nothing give exactly 0.
    return (probabilities * replacement_effect(original, replaced)).sum(-1)


def average_treatment_effect(proxy_mean: Floats, correction_sum: Floats, n_sampled: Floats) -> Floats:
    """Equation 7: estimate ATE(w), the mean of the word's effect TE(s, w) over the texts that contain it.

    This is the difference estimator of survey sampling. Each effect is split into a cheap proxy, whose mean
    is `proxy_mean`, and a correction, which is summed over a random sample of `n_sampled` texts. With proxies
    of 0, the result is the sample's mean effect. Each argument has one entry for each word.
    """
    return proxy_mean + correction_sum / n_sampled


def text_score(effects: Sequence[float], p: float = math.inf) -> float:
    """Equation 8: return a text's score A(s), which is the Lp norm of its words' ATEs.

    For p = ∞ that is the largest of them. The caller must leave negative values out of `effects`.
    """
    largest = max(effects) if effects else 0.0
    if p == math.inf or largest == 0:
        return largest
    # The terms are scaled by the largest, since a large p would otherwise round them all to 0.
    return largest * math.pow(sum([(effect / largest) ** p for effect in effects]), 1 / p)
