"""Two classifiers' scores have different scales. This finds B's matching threshold, and A's scale for B."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causal_ate.comparisons.sides import Side, by_side, shared, totals
from causal_ate.estimator.arrays import Floats
from causal_ate.estimator.paired import t_quantile

_LEAST_TEXTS = 30


class Match(NamedTuple):
    """The threshold at which B flags as many of the user's texts as A does at its own."""

    threshold: float
    flagged_a: float
    flagged_b: float  # at B's own threshold
    flagged_at_match: float  # which differs from A's share if many of B's scores tie
    margin: float  # half the 95% interval of the difference between the two shares, on other texts
    texts: int


def matching_threshold(a: Side, b: Side) -> Match | None:
    """Return None if the tables share too few of the user's texts, or if A flags all of them or none."""
    both = shared(a.traffic, b.traffic, "text_id") if a.has_own_texts and b.has_own_texts else None
    if both is None or len(both) < _LEAST_TEXTS:
        return None
    first, second = by_side(both, "score")
    # A text with many copies was the likelier to be drawn. These are the weights of priority sampling.
    weights = np.maximum(both["copies_a"].to_numpy(), 1 / both["priority_a"].to_numpy().max())
    weights, is_flagged = weights / weights.sum(), first >= a.flag_at
    levels, level = np.unique(second, return_inverse=True)
    if is_flagged.all() or not is_flagged.any() or len(levels) < 2:
        return None
    share = float(weights @ is_flagged)
    shares_above = 1 - np.cumsum(np.bincount(level, weights))[:-1]
    cut = int(np.argmin(np.abs(shares_above - share)))
    # B's threshold goes as far into the gap between two of its scores as A's lies in its own gap.
    below, above = first[~is_flagged].max(), first[is_flagged].min()
    low, gap = levels[cut], levels[cut + 1] - levels[cut]
    exact = low + gap * np.clip((a.flag_at - below) / (above - below), 0.1, 0.9)
    roundings = (float(f"{exact:.{digits}g}") for digits in range(1, 18))
    threshold = next(each for each in roundings if abs(each - exact) <= gap / 20)
    threshold = b.flag_at if low < b.flag_at <= levels[cut + 1] else threshold
    # One more disagreement stands for those that a sample can miss.
    variance = weights**2 @ ((second >= threshold) != is_flagged) + np.median(weights) ** 2
    margin = float(t_quantile(len(both)) * np.sqrt(variance))
    flagged_b = float(weights @ (second >= b.flag_at))
    return Match(threshold, share, flagged_b, float(shares_above[cut]), margin, len(both))


def on_scale_of(a: Side, b: Side) -> Side:
    """Return B with its lifts and effects on A's scale, so that a change of scale alone is no change.

    Each of B's scores becomes the score of A that has the same rank among the texts that both scored. Tables
    with one threshold are taken to have one scale, and B is then returned as it is.
    """
    if a.flag_at == b.flag_at or (scores := _shared_scores(a, b)).shape[1] < _LEAST_TEXTS:
        return b
    first, second = np.sort(scores)
    levels, level = np.unique(second, return_inverse=True)
    matched = np.bincount(level, first) / np.bincount(level)

    def rescaled(values: Floats) -> Floats:
        return np.asarray(np.interp(values, levels, matched))

    lifts, contexts, measured = b.lifts, b.contexts, b.measured
    if lifts:
        lifts = _with(lifts, **{name: rescaled(lifts[name].to_numpy()) for name in ("score", "host_score")})
    if contexts and (known := contexts.filter(pc.field("replaced_score").is_valid())):
        without, effects = known["replaced_score"].to_numpy(), known["effect"].to_numpy()
        new_effects = rescaled(without + effects) - rescaled(without)
        contexts = _with(known, replaced_score=rescaled(without), effect=new_effects)
        words, copies = measured["word"].to_pylist(), known["copies"].to_numpy()
        slope = np.abs(new_effects).sum() / max(np.abs(effects).sum(), 1e-12)
        ate, low, high = (slope * measured[name].to_numpy() for name in ("ate", "ate_low", "ate_high"))
        n_texts = totals(known, words, copies)
        mean = np.where(n_texts, totals(known, words, copies * new_effects) / np.maximum(n_texts, 1), ate)
        measured = _with(measured, ate=mean, ate_low=mean + low - ate, ate_high=mean + high - ate)
    return replace(b, lifts=lifts, contexts=contexts, measured=measured)


def _shared_scores(a: Side, b: Side) -> Floats:
    """Return [side, text] for every text that both tables scored."""
    parts = [np.empty((2, 0))]
    if both := shared(a.sentences, b.sentences, "group", "template"):
        parts.append(by_side(both, "score"))
    if both := shared(a.traffic, b.traffic, "text_id"):
        parts.append(by_side(both, "score"))
    if both := shared(a.lifts, b.lifts, "word", "slot"):
        parts += [by_side(both, "score"), by_side(both, "host_score")]
    if both := shared(a.contexts, b.contexts, "word", "text_id"):
        parts += [by_side(both, "replaced_score"), by_side(both, "replaced_score") + by_side(both, "effect")]
    scores = np.hstack(parts)
    return scores[:, ~np.isnan(scores).any(0)]


def _with(rows: pa.Table, **columns: Floats) -> pa.Table:
    for name, values in columns.items():
        rows = rows.set_column(rows.column_names.index(name), name, pa.array(values))
    return rows
