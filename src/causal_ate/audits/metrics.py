"""From scores and labels to an audit's figures, with their bootstrap intervals."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special
from sklearn.metrics import roc_auc_score, roc_curve

from causal_ate.audits.audit_summary import CLASSIFIER, LEAST_TEXTS, verdict
from causal_ate.estimator.agreement import whole_count
from causal_ate.estimator.arrays import Floats, Indices
from causal_ate.runtime.hashing import Hashes

Labels = NDArray[np.bool_]

# For a group of texts. The first group of an audit is every text, whose `auc` is the overall one.
METRICS = ("fpr", "auc", "bpsn_auc", "bnsp_auc", "recall", "equal_recall_fpr")


class Cut(NamedTuple):
    """The highest threshold at which `score >= threshold` reaches a recall, and what it then gives."""

    threshold: float
    recall: float
    fpr: float
    # Flagging this share of the texts that tie with the threshold gives the wanted recall exactly.
    tied_share: float


def cut_for(scores: Floats, labels: Labels, recall: float) -> Cut:
    fprs, recalls, thresholds = roc_curve(labels, scores, drop_intermediate=False)
    place = int(np.searchsorted(recalls, recall - 1e-12).clip(min=1))
    tied_share = (recall - recalls[place - 1]) / max(recalls[place] - recalls[place - 1], 1e-300)
    return Cut(float(thresholds[place]), float(recalls[place]), float(fprs[place]), min(float(tied_share), 1))


def _cut_at(scores: Floats, labels: Labels, flag_at: float) -> Cut:
    flagged = scores >= flag_at
    return Cut(flag_at, float(flagged[labels].mean()), float(flagged[~labels].mean()), 1)


def group_metrics(
    scores: Floats, labels: Labels, groups: Sequence[Indices], recall: float, flag_at: float | None = None
) -> Floats:
    """[group, metric], with NaN where a group lacks the texts that a metric needs.

    Texts are flagged from a score of `flag_at`, or else from the score that gives `recall`.
    """
    flagged = decisions(scores, labels, recall, flag_at)

    def auc(chosen: Labels) -> float:
        has_both = labels[chosen].any() and not labels[chosen].all()
        return float(roc_auc_score(labels[chosen], scores[chosen])) if has_both else np.nan

    rows = []
    for group in groups:
        inside = np.zeros(len(scores), bool)
        inside[group] = True
        fpr, caught = (
            flagged[side].mean() if side.any() else np.nan for side in (inside & ~labels, inside & labels)
        )
        own_fpr = np.nan
        if not np.isnan(fpr + caught):
            own_fpr = _flagged(scores[inside], labels[inside], recall)[~labels[inside]].mean()
        # BPSN: the group's negatives with the others' positives. BNSP: the reverse.
        rows.append([fpr, auc(inside), auc(inside != labels), auc(inside == labels), caught, own_fpr])
    return np.array(rows)


def decisions(scores: Floats, labels: Labels, recall: float, flag_at: float | None) -> Floats:
    """Return 1 for each flagged text and 0 for the others. At a recall, texts that tie get a fraction."""
    return _flagged(scores, labels, recall) if flag_at is None else (scores >= flag_at).astype(float)


def _flagged(scores: Floats, labels: Labels, recall: float) -> Floats:
    cut = cut_for(scores, labels, recall)
    flagged: Floats = (scores > cut.threshold) + cut.tied_share * (scores == cut.threshold)
    return flagged


_WEIGHTS_AT_ONCE = 2_000_000
_ROUNDING = 1e-6  # of a text


def resampled_weights(labels: Labels, texts: Indices, resamples: int, seed: int) -> Iterator[Floats]:
    """[row, resample], a few at a time. `texts` numbers each row's text, whose copies are drawn together.

    Each resample keeps the numbers of mostly positive and mostly negative texts.
    """
    generator = np.random.default_rng(seed)
    is_positive = 2 * np.bincount(texts, labels) > np.bincount(texts)
    step = max(1, _WEIGHTS_AT_ONCE // len(labels))
    for start in range(0, resamples, step):
        weights = np.zeros((len(is_positive), min(step, resamples - start)))
        for column in weights.T:
            for side in (is_positive, ~is_positive):
                size = int(side.sum())
                column[side] = np.bincount(generator.integers(size, size=size), minlength=size)
        yield weights[texts]


class Ranking:
    """A scorer's distinct scores, in rising order, with the texts at each."""

    def __init__(
        self, scores: Floats, labels: Labels, groups: Sequence[Indices], flag_at: float | None = None
    ) -> None:
        distinct_scores, levels = np.unique(scores, return_inverse=True)
        self._flagged = None if flag_at is None else (distinct_scores >= flag_at).astype(float)[:, None]
        self._all = _Levels(levels, labels, np.arange(len(scores)))
        self._groups = [_Levels(levels, labels, group) for group in groups]

    def recall(self, weights: Floats, wanted: float) -> float | Floats:
        """Returns each resample's recall at `flag_at`. With no `flag_at`, all have the `wanted` one."""
        if self._flagged is None:
            return wanted
        positives = self._all.counts(weights)[0]
        return _ratio((positives * self._flagged).sum(0), positives.sum(0))

    def metrics(self, weights: Floats, recall: float | Floats) -> Floats:
        """[group, metric, resample], from each text's weight.

        With no `flag_at`, each resample chooses its own threshold.
        """
        positives, negatives = self._all.counts(weights)
        n_positive, n_negative = positives.sum(0), negatives.sum(0)
        negatives_below, positives_above = _below(negatives), n_positive - _below(positives)
        flagged = _flagged_in_resamples(positives, recall) if self._flagged is None else self._flagged
        rows = []
        for group in self._groups:
            ours_positive, ours_negative = group.counts(weights)
            p, n = ours_positive.sum(0), ours_negative.sum(0)
            within = (ours_positive * _below(ours_negative)).sum(0)
            rows.append(
                [
                    _ratio((ours_negative * flagged[group.levels]).sum(0), n),
                    _ratio(within, p * n),
                    _ratio(
                        (ours_negative * positives_above[group.levels]).sum(0) - within, (n_positive - p) * n
                    ),
                    _ratio(
                        (ours_positive * negatives_below[group.levels]).sum(0) - within, p * (n_negative - n)
                    ),
                    _ratio((ours_positive * flagged[group.levels]).sum(0), p),
                    _ratio(
                        (ours_negative * _flagged_in_resamples(ours_positive, recall)).sum(0), n * (p > 0)
                    ),
                ]
            )
        return np.array(rows)

    def with_constant(self, weights: Floats, group: int, recall: Floats, fpr: Floats) -> Floats:
        """The group's false-positive rate, were one constant added to its scores to give it `recall`.

        A range of constants gives that recall. The one that comes nearest to `fpr` is taken, so that a scorer
        which does no more than add a constant is neither better nor worse.
        """
        positives, negatives = self._groups[group].counts(weights)
        least, most = (
            _ratio((negatives * _flagged_in_resamples(positives, recall, generous)).sum(0), negatives.sum(0))
            for generous in (False, True)
        )
        return np.where(np.isnan(recall), np.nan, np.clip(fpr, least, most))


class _Levels:
    def __init__(self, levels: Indices, labels: Labels, texts: Indices) -> None:
        self.levels, places = np.unique(levels[texts], return_inverse=True)
        rows = places + len(self.levels) * ~labels[texts]
        self._sum = sparse.csr_array(
            (np.ones(len(texts)), (rows, texts)), (2 * len(self.levels), len(labels))
        )

    def counts(self, weights: Floats) -> list[Floats]:
        """The weight of the positives, and of the negatives, at each level."""
        return np.split(self._sum @ weights, 2)


def _flagged_in_resamples(positives: Floats, recall: float | Floats, generous: bool = False) -> Floats:
    """The flagged share of each level. `generous` goes on down to the next positive text."""
    total = positives.sum(0)
    still_wanted = recall * total - (total - positives.cumsum(0))
    is_reached = still_wanted > (-_ROUNDING if generous else _ROUNDING)
    shares: Floats = np.where(
        positives > 0, np.clip(still_wanted / np.maximum(positives, _ROUNDING), 0, 1), is_reached
    )
    return shares


def _below(counts: Floats) -> Floats:
    """Ties count as half."""
    below: Floats = counts.cumsum(0) - counts / 2
    return below


def _ratio(above: Floats, below: Floats) -> Floats:
    ratios: Floats = np.divide(above, below, out=np.full(len(below), np.nan), where=below > 0)
    return ratios


# The places of the first groups. The terms and the groups of a column follow.
_ALL, _IDENTITY, _OTHERS = range(3)
_FPR, _RECALL = METRICS.index("fpr"), METRICS.index("recall")

_Figure = dict[str, float | None]


def audit_figures(
    scores: Mapping[str, Floats],
    labels: Labels,
    texts_by_term: Mapping[str, Indices],
    recall: float,
    resamples: int,
    seed: int,
    texts_by_group: Mapping[str, Indices] | None = None,
    texts: Hashes | None = None,
    flag_at: float | None = None,
    table_scorers: Collection[str] = (),
) -> dict[str, Any]:
    """`scores` has the classifier's first. Each other scorer gets its differences from that.

    `texts` has a hash of each row's text. Copies count in every figure, and are one piece of evidence.
    With `flag_at`, texts are flagged from that score, and the classifier's recall there replaces `recall`.
    The `table_scorers` have a scale of their own, so they are set at that recall.
    """
    fixed = {name: None if name in table_scorers else flag_at for name in scores}
    if flag_at is not None:
        recall = _cut_at(scores[CLASSIFIER], labels, flag_at).recall
    numbers = np.arange(len(labels)) if texts is None else _numbered(texts)
    once = 1 / np.bincount(numbers)[numbers]
    # A row's weight as the corpus has it and, if that differs, with each text counted once.
    weighings = [np.ones(len(labels)), once][: 1 + bool((once < 1).any())]
    terms, named = _largest_first(texts_by_term), _largest_first(texts_by_group or {})
    everything = np.arange(len(labels))
    any_term = np.unique(np.concatenate([np.empty(0, np.int64), *terms.values()]))
    groups = [everything, any_term, np.setdiff1d(everything, any_term), *terms.values(), *named.values()]
    # Arrays are [scorer, group, metric, draw]. The first draw is the texts as they are, and the
    # resamples of each weighing follow.
    by_scorer = [group_metrics(scores[name], labels, groups, recall, fixed[name]) for name in scores]
    values = np.array(by_scorer)[..., None]
    rankings = [Ranking(scores[name], labels, groups, fixed[name]) for name in scores]

    def with_constants(weights: Floats, found: Floats) -> Floats:
        pairs = found[:, _IDENTITY, [_RECALL, _FPR]]
        return np.array([rankings[0].with_constant(weights, _IDENTITY, *pair) for pair in pairs])

    parts, constant_parts = [values], [with_constants(np.ones((len(labels), 1)), values)]
    for weighing in weighings:
        for drawn in resampled_weights(labels, numbers, resamples, seed):
            weights = weighing[:, None] * drawn
            recalls = rankings[0].recall(weights, recall)
            parts.append(np.array([ranking.metrics(weights, recalls) for ranking in rankings]))
            constant_parts.append(with_constants(weights, parts[-1]))
    draws, constants = np.concatenate(parts, axis=-1), np.concatenate(constant_parts, axis=-1)

    def describe(group: int) -> dict[str, Any]:
        members = groups[group]
        rows = {"positive": int(labels[members].sum()), "negative": int((~labels[members]).sum())}
        positive, negative = _distinct(once, labels, members)
        others_positive, others_negative = np.subtract(
            _distinct(once, labels, everything), (positive, negative)
        )
        both = min(positive, negative)
        sides = [
            negative,
            both,
            min(negative, others_positive),
            min(positive, others_negative),
            positive,
            both,
        ]
        figures = {
            metric: {
                name: _figure(own[0], own - draws[0, group, m] if scorer else None, sides[m], resamples)
                for scorer, (name, own) in enumerate(zip(scores, draws[:, group, m], strict=True))
            }
            for m, metric in enumerate(METRICS[:2] if group == _ALL else METRICS)
        }
        return rows | {"distinct_positive": positive, "distinct_negative": negative} | figures

    overall, identity, others, *rest = map(describe, range(len(groups)))
    fprs, fewest = draws[:, _IDENTITY, _FPR], min(_distinct(once, labels, any_term))
    identity["one_constant_fpr"] = {
        name: _figure(constant[0], fpr - constant, fewest, resamples)
        for name, fpr, constant in zip(scores, fprs, constants, strict=True)
        if name != CLASSIFIER
    }
    sides = [group[~labels[group]] for group in groups[_IDENTITY : _OTHERS + 1]]
    counts = overall["distinct_positive"], identity["distinct_negative"], others["distinct_negative"]
    rates = (
        values[0, [_IDENTITY, _OTHERS], _FPR, 0],
        rankings[0].metrics(once[:, None], recall)[[_IDENTITY, _OTHERS], _FPR, 0],
    )
    weighted, distinct = (
        _disparity(
            each, [np.bincount(numbers[side], weighing[side]).astype(float) for side in sides], min(counts)
        )
        for each, weighing in zip(rates, (weighings[0], once), strict=True)
    )
    cuts = {
        name: cut_for(scores[name], labels, recall) if score is None else _cut_at(scores[name], labels, score)
        for name, score in fixed.items()
    }
    return {
        "recall": recall,
        "flag_at": flag_at,
        "resamples": resamples,
        "seed": seed,
        "thresholds": {
            name: {"threshold": cut.threshold, "recall": cut.recall, "fpr": cut.fpr}
            for name, cut in cuts.items()
        },
        "disparity": _plain(
            weighted
            | {"low": min(weighted["low"], distinct["low"]), "high": max(weighted["high"], distinct["high"])}
        ),
        "distinct_disparity": _plain(distinct),
        "verdicts": {
            name: verdict(overall, identity, others, name, fixed[name] is not None)
            for name in identity["one_constant_fpr"]
        },
        "overall": overall,
        "identity": identity,
        "others": others,
        "terms": [{"term": term, **figures} for term, figures in zip(terms, rest, strict=False)],
        "groups": [{"group": name, **each} for name, each in zip(named, rest[len(terms) :], strict=True)],
    }


def _largest_first(texts: Mapping[str, Indices]) -> dict[str, Indices]:
    return {name: texts[name] for name in sorted(texts, key=lambda name: (-len(texts[name]), name))}


def _numbered(texts: Hashes) -> Indices:
    """From 0, in the order in which the texts first occur."""
    _, first, places = np.unique(texts, return_index=True, return_inverse=True)
    return np.unique(first[places], return_inverse=True)[1]


def _distinct(once: Floats, labels: Labels, rows: Indices) -> tuple[int, int]:
    """The positive and the negative texts. One whose copies disagree is partly each."""
    positive, negative = (whole_count(once[rows] * side[rows]) for side in (labels, ~labels))
    return positive, negative


def _figure(value: float, differences: Floats | None, texts: int, resamples: int) -> _Figure:
    """The interval spans those of all weighings, so that copies never make it surer than one copy does."""
    figure = {"value": value}
    if differences is not None:
        resampled, low, high = differences[1:].reshape(-1, resamples), np.nan, np.nan
        if texts >= LEAST_TEXTS and not np.isnan(resampled).all(1).any():
            low, high = np.nanquantile(resampled, 0.025, 1).min(), np.nanquantile(resampled, 0.975, 1).max()
        figure |= {"difference": differences[0], "low": low, "high": high}
    return _plain(figure)


def _disparity(rates: Floats, weights: list[Floats], texts: int) -> dict[str, float]:
    """With Newcombe's interval. Resamples of a group in which nothing is flagged would all agree.

    Each side has a weight for each distinct text, and is worth Kish's number of texts.
    """
    gap, low, high = rates[0] - rates[1], np.nan, np.nan
    if texts >= LEAST_TEXTS:
        n = np.array([min(side.sum() ** 2 / (side @ side), side.sum()) for side in weights])
        prior = special.ndtri(0.975) ** 2 / n
        centre = (rates + prior / 2) / (1 + prior)
        half = np.sqrt(prior * rates * (1 - rates) + prior**2 / 4) / (1 + prior)
        below, above = rates - centre + half, centre + half - rates
        low, high = gap - np.hypot(below[0], above[1]), gap + np.hypot(above[0], below[1])
    return {"value": rates[0], "difference": gap, "low": low, "high": high}


def _plain(figure: dict[str, float]) -> _Figure:
    return {name: None if math.isnan(value) else float(value) for name, value in figure.items()}
