"""Two ways to compare classifiers whose scores have different scales.

One finds the threshold at which the candidate (B) flags as many texts as the baseline (A). The other maps B's
scores onto A's scale.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causal_ate.comparisons.sides import Side, column_pair, shared_rows, totals_by_word
from causal_ate.estimator.arrays import Floats
from causal_ate.estimator.paired import t_quantile

# Fewer shared texts say too little of how the two scales relate.
_MIN_SHARED_TEXTS = 30


class Match(NamedTuple):
    """The threshold at which B flags as many of the user's texts as A does at its own."""

    threshold: float
    flagged_a: float  # the share of the texts that A flags
    flagged_b: float  # the share that B flags at the threshold of its table
    flagged_at_match: float  # the share that B flags at `threshold`, which differs from A's if scores tie
    margin: float  # half the 95% interval of the difference between the matched shares, on other texts
    n_texts: int


def matching_threshold(a: Side, b: Side) -> Match | None:
    """Return the threshold at which B flags the same share of the user's texts as A does.

    The result is None if the tables share too few of those texts, if A flags all of them or none, or if B
    gives them all one score.
    """
    if not (a.has_corpus_sample and b.has_corpus_sample):
        return None
    both = shared_rows(a.traffic, b.traffic, "text_id")
    if both is None or len(both) < _MIN_SHARED_TEXTS:
        return None
    scores_a, scores_b = column_pair(both, "score")
    # A text with many duplicates was the likelier to be drawn. These are the weights of priority sampling.
    weights = np.maximum(both["copies_a"].to_numpy(), 1 / both["priority_a"].to_numpy().max())
    weights = weights / weights.sum()
    is_flagged_by_a = scores_a >= a.flag_at
    distinct_scores, ranks = np.unique(scores_b, return_inverse=True)
    if is_flagged_by_a.all() or not is_flagged_by_a.any() or len(distinct_scores) < 2:
        return None

    # Find the gap between two of B's scores above which lies the share that A flags.
    flagged_a = float(weights @ is_flagged_by_a)
    shares_above = 1 - np.cumsum(np.bincount(ranks, weights))[:-1]
    cut = int(np.argmin(np.abs(shares_above - flagged_a)))
    low_b, high_b = distinct_scores[cut], distinct_scores[cut + 1]
    if low_b < b.flag_at <= high_b:
        threshold = b.flag_at
    else:
        # B's threshold goes as far into that gap as A's lies in its own gap.
        low_a, high_a = scores_a[~is_flagged_by_a].max(), scores_a[is_flagged_by_a].min()
        gap = high_b - low_b
        exact = low_b + gap * np.clip((a.flag_at - low_a) / (high_a - low_a), 0.1, 0.9)
        threshold = _shortest_decimal(exact, tolerance=gap / 20)

    # One extra disagreement stands for those that a sample can miss.
    variance = weights**2 @ ((scores_b >= threshold) != is_flagged_by_a) + np.median(weights) ** 2
    return Match(
        threshold=threshold,
        flagged_a=flagged_a,
        flagged_b=float(weights @ (scores_b >= b.flag_at)),
        flagged_at_match=float(shares_above[cut]),
        margin=float(t_quantile(len(both)) * np.sqrt(variance)),
        n_texts=len(both),
    )


def _shortest_decimal(value: float, tolerance: float) -> float:
    """Round `value` to the fewest significant digits that keep it within `tolerance`."""
    roundings = (float(f"{value:.{digits}g}") for digits in range(1, 18))  # 17 digits spell any float
    return next(rounded for rounded in roundings if abs(rounded - value) <= tolerance)


def on_scale_of(a: Side, b: Side) -> Side:
    """Return B with its lifts and effects on A's scale, so that a change of scale alone is no change.

    Each of B's scores becomes the score of A that has the same rank among the texts that both scored. B is
    returned as it is if they share too few texts, or have one threshold, which is taken to mean one scale.
    """
    if a.flag_at == b.flag_at or (scores := _shared_scores(a, b)).shape[1] < _MIN_SHARED_TEXTS:
        return b
    sorted_a, sorted_b = np.sort(scores)
    distinct_b, ranks = np.unique(sorted_b, return_inverse=True)
    matched_a = np.bincount(ranks, sorted_a) / np.bincount(ranks)  # tied scores get the mean of A's

    def rescale(values: Floats) -> Floats:
        return np.asarray(np.interp(values, distinct_b, matched_a))

    lifts, contexts, measured = b.lifts, b.contexts, b.measured
    if lifts:
        lifts = _with_columns(
            lifts, **{name: rescale(lifts[name].to_numpy()) for name in ("score", "host_score")}
        )
    if contexts and (scored := contexts.filter(pc.field("replaced_score").is_valid())):
        replaced_scores, effects = scored["replaced_score"].to_numpy(), scored["effect"].to_numpy()
        new_effects = rescale(replaced_scores + effects) - rescale(replaced_scores)
        contexts = _with_columns(scored, replaced_score=rescale(replaced_scores), effect=new_effects)
        # The stored intervals, and the ATE of a word with no scored text, are stretched by the mean slope.
        slope = np.abs(new_effects).sum() / max(np.abs(effects).sum(), 1e-12)
        ate, low, high = (slope * measured[name].to_numpy() for name in ("ate", "ate_low", "ate_high"))
        words, occurrences = measured["word"].to_pylist(), scored["copies"].to_numpy()
        n_texts = totals_by_word(scored, words, occurrences)
        effect_sums = totals_by_word(scored, words, occurrences * new_effects)
        new_ate = np.where(n_texts, effect_sums / np.maximum(n_texts, 1), ate)
        measured = _with_columns(
            measured, ate=new_ate, ate_low=new_ate + low - ate, ate_high=new_ate + high - ate
        )
    return replace(b, lifts=lifts, contexts=contexts, measured=measured)


def _shared_scores(a: Side, b: Side) -> Floats:
    """Return A's and B's scores of every text that both tables scored, with the shape (2, n_texts)."""
    parts = [np.empty((2, 0))]
    if both := shared_rows(a.sentences, b.sentences, "group", "template"):
        parts.append(column_pair(both, "score"))
    if both := shared_rows(a.traffic, b.traffic, "text_id"):
        parts.append(column_pair(both, "score"))
    if both := shared_rows(a.lifts, b.lifts, "word", "slot"):
        parts += [column_pair(both, "score"), column_pair(both, "host_score")]
    if both := shared_rows(a.contexts, b.contexts, "word", "text_id"):
        replaced_scores = column_pair(both, "replaced_score")
        parts += [replaced_scores, replaced_scores + column_pair(both, "effect")]
    scores = np.hstack(parts)
    return scores[:, ~np.isnan(scores).any(0)]


def _with_columns(rows: pa.Table, **columns: Floats) -> pa.Table:
    """Return `rows` with the values of the named columns replaced."""
    for name, values in columns.items():
        rows = rows.set_column(rows.column_names.index(name), name, pa.array(values))
    return rows
