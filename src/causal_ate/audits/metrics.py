"""An audit's figures and their bootstrap intervals, from scores and labels.

A group here is any set of rows, such as the texts with one term. Identity texts are those with any term.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special
from sklearn.metrics import roc_auc_score, roc_curve

from causal_ate.audits.audit_summary import CLASSIFIER, MIN_BOOTSTRAP_TEXTS, scorer_verdict
from causal_ate.estimator.agreement import rounded_total
from causal_ate.estimator.arrays import Floats, Indices
from causal_ate.runtime.hashing import Hashes

Labels = NDArray[np.bool_]
# A `value`, with its `difference` from the classifier's and that difference's interval, `low` to `high`.
_Figure = dict[str, float | None]

# The metrics of a group, in the order in which arrays hold them. The BPSN AUC ranks the group's negatives
# against the other texts' positives, and the BNSP AUC the group's positives against the others' negatives.
# `equal_recall_fpr` is the false-positive rate at the threshold that gives the recall within the group.
METRICS = ("fpr", "auc", "bpsn_auc", "bnsp_auc", "recall", "equal_recall_fpr")
_FPR = METRICS.index("fpr")
_RECALL = METRICS.index("recall")
# The other metrics say nothing new for the group of all texts.
_METRICS_OF_ALL_TEXTS = ("fpr", "auc")

# The indices of an audit's first three groups. The terms follow, and then the values of `group_column`.
_ALL_TEXTS = 0
_IDENTITY_TEXTS = 1
_OTHER_TEXTS = 2
# The classifier is the first of an audit's scorers.
_CLASSIFIER_INDEX = 0

# A batch of resamples holds at most this many weights, which bounds the memory.
_MAX_WEIGHTS_AT_ONCE = 2_000_000
# A smaller weight of texts is a rounding error.
_ROUNDING = 1e-6


class OperatingPoint(NamedTuple):
    """A threshold, with the recall and the false-positive rate of flagging every score at or over it."""

    threshold: float
    recall: float
    fpr: float
    # Flagging only this share of the texts that tie with the threshold gives the wanted recall exactly.
    tied_share: float


def point_at_recall(scores: Floats, labels: Labels, recall: float) -> OperatingPoint:
    """Return the highest threshold that reaches `recall`, with the rates that it gives."""
    fprs, recalls, thresholds = roc_curve(labels, scores, drop_intermediate=False)
    index = int(np.searchsorted(recalls, recall - 1e-12).clip(min=1))
    tied_share = (recall - recalls[index - 1]) / max(recalls[index] - recalls[index - 1], 1e-300)
    return OperatingPoint(
        float(thresholds[index]), float(recalls[index]), float(fprs[index]), min(float(tied_share), 1)
    )


def _point_at_threshold(scores: Floats, labels: Labels, flag_at: float) -> OperatingPoint:
    """Return the recall and the false-positive rate at the fixed threshold `flag_at`."""
    flagged = scores >= flag_at
    return OperatingPoint(
        flag_at, float(flagged[labels].mean()), float(flagged[~labels].mean()), tied_share=1
    )


def group_metrics(
    scores: Floats, labels: Labels, groups: Sequence[Indices], recall: float, flag_at: float | None = None
) -> Floats:
    """Return one scorer's `METRICS` for each group, computed on the texts as they are.

    Args:
        scores: The score of each row.
        labels: Whether each row is positive.
        groups: The row indices of each group.
        recall: The recall, over all rows, that sets the threshold.
        flag_at: A fixed threshold to use instead.

    Returns:
        An array of shape (n_groups, n_metrics), with NaN where a group lacks the texts that a metric needs.
    """
    flagged = decisions(scores, labels, recall, flag_at)

    def flag_rate(is_chosen: Labels) -> float:
        return float(flagged[is_chosen].mean()) if is_chosen.any() else np.nan

    def auc(is_chosen: Labels) -> float:
        has_both_labels = labels[is_chosen].any() and not labels[is_chosen].all()
        return float(roc_auc_score(labels[is_chosen], scores[is_chosen])) if has_both_labels else np.nan

    rows = []
    for group in groups:
        in_group = np.zeros(len(scores), bool)
        in_group[group] = True
        fpr, group_recall = flag_rate(in_group & ~labels), flag_rate(in_group & labels)
        equal_recall_fpr = np.nan
        if not np.isnan(fpr + group_recall):
            flagged_within = _flagged_at_recall(scores[in_group], labels[in_group], recall)
            equal_recall_fpr = flagged_within[~labels[in_group]].mean()
        bpsn_auc = auc(in_group != labels)  # the group's negatives with the others' positives
        bnsp_auc = auc(in_group == labels)  # the group's positives with the others' negatives
        rows.append([fpr, auc(in_group), bpsn_auc, bnsp_auc, group_recall, equal_recall_fpr])
    return np.array(rows)


def decisions(scores: Floats, labels: Labels, recall: float, flag_at: float | None) -> Floats:
    """Return 1 for each flagged text and 0 for the others, at `flag_at` or else at `recall`.

    At a recall, the texts that tie with the threshold get a fraction.
    """
    if flag_at is None:
        return _flagged_at_recall(scores, labels, recall)
    return (scores >= flag_at).astype(float)


def _flagged_at_recall(scores: Floats, labels: Labels, recall: float) -> Floats:
    """Return 1 or 0 for each text, and for ties with the threshold the fraction that makes `recall` exact."""
    point = point_at_recall(scores, labels, recall)
    return np.where(scores == point.threshold, point.tied_share, scores > point.threshold)


def resampled_weights(labels: Labels, texts: Indices, resamples: int, seed: int) -> Iterator[Floats]:
    """Yield batches of bootstrap resamples, as how often each row is drawn, of shape (n_rows, batch_size).

    `texts` numbers each row's distinct text, so that duplicates are drawn together. The bootstrap is
    stratified: each resample keeps the numbers of mostly positive and of mostly negative texts.
    """
    generator = np.random.default_rng(seed)
    is_positive = 2 * np.bincount(texts, labels) > np.bincount(texts)
    batch_size = max(1, _MAX_WEIGHTS_AT_ONCE // len(labels))
    for start in range(0, resamples, batch_size):
        weights = np.zeros((len(is_positive), min(batch_size, resamples - start)))
        for resample in weights.T:
            for stratum in (is_positive, ~is_positive):
                size = int(stratum.sum())
                resample[stratum] = np.bincount(generator.integers(size, size=size), minlength=size)
        yield weights[texts]


class RankedScores:
    """One scorer's texts ranked by score, from which its metrics in many resamples follow at once.

    The scores are sorted only once. A resample then needs just the weight of the positives and of the
    negatives at each rank. All `weights` have the shape (n_rows, n_resamples).
    """

    def __init__(
        self, scores: Floats, labels: Labels, groups: Sequence[Indices], flag_at: float | None = None
    ) -> None:
        """Rank the `scores`. `groups` has each group's row indices, and `flag_at` is any fixed threshold."""
        distinct_scores, ranks = np.unique(scores, return_inverse=True)
        self._flagged = None if flag_at is None else (distinct_scores >= flag_at).astype(float)[:, None]
        self._all_texts = _RankHistogram(ranks, labels, np.arange(len(scores)))
        self._groups = [_RankHistogram(ranks, labels, group) for group in groups]

    def recall(self, weights: Floats, wanted: float) -> float | Floats:
        """Return each resample's recall at `flag_at`. With no `flag_at`, all have the `wanted` one."""
        if self._flagged is None:
            return wanted
        positives, _ = self._all_texts.counts(weights)
        return _ratio((positives * self._flagged).sum(0), positives.sum(0))

    def metrics(self, weights: Floats, recall: float | Floats) -> Floats:
        """Return the `METRICS` of each group in each resample, of shape (n_groups, n_metrics, n_resamples).

        With no `flag_at`, each resample chooses its own threshold, which gives it `recall`.
        """
        positives, negatives = self._all_texts.counts(weights)
        n_positive, n_negative = positives.sum(0), negatives.sum(0)
        negatives_below, positives_above = _weight_below(negatives), n_positive - _weight_below(positives)
        flagged = _flagged_share_by_rank(positives, recall) if self._flagged is None else self._flagged
        rows = []
        for group in self._groups:
            group_positives, group_negatives = group.counts(weights)
            p, n = group_positives.sum(0), group_negatives.sum(0)
            # An AUC is the share of the pairs of a positive and a negative that are in the right order.
            right_within = (group_positives * _weight_below(group_negatives)).sum(0)
            right_bpsn = (group_negatives * positives_above[group.ranks]).sum(0) - right_within
            right_bnsp = (group_positives * negatives_below[group.ranks]).sum(0) - right_within
            flagged_within = _flagged_share_by_rank(group_positives, recall)
            rows.append(
                [
                    _ratio((group_negatives * flagged[group.ranks]).sum(0), n),
                    _ratio(right_within, p * n),
                    _ratio(right_bpsn, (n_positive - p) * n),
                    _ratio(right_bnsp, p * (n_negative - n)),
                    _ratio((group_positives * flagged[group.ranks]).sum(0), p),
                    _ratio((group_negatives * flagged_within).sum(0), np.where(p > 0, n, 0)),
                ]
            )
        return np.array(rows)

    def fpr_with_constant(self, weights: Floats, group: int, recall: Floats, fpr: Floats) -> Floats:
        """Return a group's false-positive rate, were one constant added to its scores to give it `recall`.

        `group` is the group's index. `recall`, `fpr` and the result have an entry for each resample.

        A range of constants gives that recall. The one that comes nearest to `fpr` is taken, so that a scorer
        which does no more than add a constant is neither better nor worse.
        """
        positives, negatives = self._groups[group].counts(weights)

        def fpr_at(lowest_threshold: bool) -> Floats:
            flagged = _flagged_share_by_rank(positives, recall, lowest_threshold)
            return _ratio((negatives * flagged).sum(0), negatives.sum(0))

        min_fpr, max_fpr = fpr_at(lowest_threshold=False), fpr_at(lowest_threshold=True)
        return np.where(np.isnan(recall), np.nan, np.clip(fpr, min_fpr, max_fpr))


class _RankHistogram:
    """A sparse matrix that sums the weights of one group's rows by label and by the rank of the score."""

    def __init__(self, ranks: Indices, labels: Labels, rows: Indices) -> None:
        """Prepare the sums for the group's `rows`, given the score's rank and the label of every row."""
        # `self.ranks` has the ranks that occur in the group, in rising order.
        self.ranks, positions = np.unique(ranks[rows], return_inverse=True)
        # The positives' bins come first, and the negatives' follow.
        bins = np.where(labels[rows], positions, positions + len(self.ranks))
        shape = 2 * len(self.ranks), len(labels)
        self._summing_matrix = sparse.csr_array((np.ones(len(rows)), (bins, rows)), shape)

    def counts(self, weights: Floats) -> list[Floats]:
        """Return the weight of the positives, and of the negatives, each of shape (n_ranks, n_resamples)."""
        return np.split(self._summing_matrix @ weights, 2)


def _flagged_share_by_rank(
    positives: Floats, recall: float | Floats, lowest_threshold: bool = False
) -> Floats:
    """Return the share of the texts at each rank that is flagged when each resample reaches `recall`.

    `positives` is the weight of the positive texts, and has the result's shape of (n_ranks, n_resamples). The
    threshold is the highest that gives the recall. With `lowest_threshold`, it goes on down to just above the
    next positive text.
    """
    total = positives.sum(0)
    still_wanted = recall * total - (total - positives.cumsum(0))
    is_reached = still_wanted > (-_ROUNDING if lowest_threshold else _ROUNDING)
    shares: Floats = np.where(
        positives > 0, np.clip(still_wanted / np.maximum(positives, _ROUNDING), 0, 1), is_reached
    )
    return shares


def _weight_below(counts: Floats) -> Floats:
    """Return the total of `counts` below each rank, in which the ties at that rank count as half."""
    below: Floats = counts.cumsum(0) - counts / 2
    return below


def _ratio(numerators: Floats, denominators: Floats) -> Floats:
    """Divide two arrays, with NaN wherever the denominator is not positive."""
    undefined = np.full(len(denominators), np.nan)
    ratios: Floats = np.divide(numerators, denominators, out=undefined, where=denominators > 0)
    return ratios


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
    """Compute every scorer's metrics for every group, with its differences from the classifier and verdict.

    Args:
        scores: Each scorer's score of each row, by the scorer's name. The classifier comes first.
        labels: Whether each row is positive.
        texts_by_term: The indices of the rows that hold each identity term.
        recall: The recall at which all the scorers are compared.
        resamples: The number of bootstrap resamples.
        seed: The seed of the bootstrap.
        texts_by_group: The indices of the rows with each value of `group_column`.
        texts: A hash of each row's text. Duplicates count in every figure, and are one piece of evidence.
        flag_at: A fixed threshold. If it is given, the classifier's recall there replaces `recall`.
        table_scorers: The scorers with a scale of their own, which are set at that recall and not `flag_at`.

    Returns:
        The figures and verdicts as `audit.json` stores them.
    """
    fixed_thresholds = {name: None if name in table_scorers else flag_at for name in scores}
    if flag_at is not None:
        recall = _point_at_threshold(scores[CLASSIFIER], labels, flag_at).recall

    all_rows = np.arange(len(labels))
    terms, column_values = _largest_first(texts_by_term), _largest_first(texts_by_group or {})
    identity_rows = np.unique(np.concatenate([np.empty(0, np.int64), *terms.values()]))
    other_rows = np.setdiff1d(all_rows, identity_rows)
    groups = [all_rows, identity_rows, other_rows, *terms.values(), *column_values.values()]

    text_numbers = all_rows if texts is None else _number_texts(texts)
    bootstrap = _Bootstrap(scores, labels, groups, text_numbers, recall, fixed_thresholds, resamples, seed)
    overall, identity, others, *by_subject = map(bootstrap.group_figures, range(len(groups)))
    by_term, by_value = by_subject[: len(terms)], by_subject[len(terms) :]
    identity["one_constant_fpr"] = bootstrap.one_constant_figures()
    disparity, distinct_disparity = bootstrap.disparities()

    thresholds = {}
    for name, fixed in fixed_thresholds.items():
        point = (
            point_at_recall(scores[name], labels, recall)
            if fixed is None
            else _point_at_threshold(scores[name], labels, fixed)
        )
        thresholds[name] = {"threshold": point.threshold, "recall": point.recall, "fpr": point.fpr}
    return {
        "recall": recall,
        "flag_at": flag_at,
        "resamples": resamples,
        "seed": seed,
        "thresholds": thresholds,
        "disparity": disparity,
        "distinct_disparity": distinct_disparity,
        "verdicts": {
            name: scorer_verdict(overall, identity, others, name, fixed_thresholds[name] is not None)
            for name in identity["one_constant_fpr"]
        },
        "overall": overall,
        "identity": identity,
        "others": others,
        "terms": [{"term": term, **figures} for term, figures in zip(terms, by_term, strict=True)],
        "groups": [{"group": name, **figures} for name, figures in zip(column_values, by_value, strict=True)],
    }


class _Bootstrap:
    """All the scorers' metrics in the texts as they are and in paired resamples, and the figures from those.

    A draw is one weighting of the rows. The first draw is the texts as they are. The resamples follow, and
    where there are duplicates they follow again with each distinct text counted once.
    """

    def __init__(
        self,
        scores: Mapping[str, Floats],
        labels: Labels,
        groups: Sequence[Indices],
        text_numbers: Indices,
        recall: float,
        fixed_thresholds: Mapping[str, float | None],
        resamples: int,
        seed: int,
    ) -> None:
        """Compute the metrics in every draw.

        `groups` has each group's row indices, and `text_numbers` numbers each row's distinct text. A scorer
        whose entry in `fixed_thresholds` is None is set at `recall`. The rest is as in `audit_figures`.
        """
        self._names, self._labels, self._groups = list(scores), labels, groups
        self._text_numbers, self._recall, self._resamples = text_numbers, recall, resamples
        # With these weights of the rows, each distinct text counts once.
        self._distinct_weights: Floats = 1 / np.bincount(text_numbers)[text_numbers]
        weightings = [np.ones(len(labels))]
        if (self._distinct_weights < 1).any():
            weightings.append(self._distinct_weights)
        rankings = [RankedScores(scores[name], labels, groups, fixed_thresholds[name]) for name in scores]
        self._classifier = rankings[_CLASSIFIER_INDEX]

        observed = [
            group_metrics(scores[name], labels, groups, recall, fixed_thresholds[name]) for name in scores
        ]
        metrics = np.array(observed)[..., None]
        batches, constant_batches = [metrics], [self._fprs_with_constant(np.ones((len(labels), 1)), metrics)]
        for weighting in weightings:
            for drawn in resampled_weights(labels, text_numbers, resamples, seed):
                weights = weighting[:, None] * drawn
                recalls = self._classifier.recall(weights, recall)
                metrics = np.array([ranking.metrics(weights, recalls) for ranking in rankings])
                batches.append(metrics)
                constant_batches.append(self._fprs_with_constant(weights, metrics))
        self._draws = np.concatenate(batches, axis=-1)  # (n_scorers, n_groups, n_metrics, n_draws)
        self._constant_draws = np.concatenate(constant_batches, axis=-1)  # (n_scorers, n_draws)

    def group_figures(self, group: int) -> dict[str, Any]:
        """Return the counts of texts of the group at this index, and each metric's figure for each scorer."""
        labels = self._labels[self._groups[group]]
        n_positive, n_negative = self._distinct_counts(group)
        n_all_positive, n_all_negative = self._distinct_counts(_ALL_TEXTS)
        # A metric's interval rests on the scarcer of the kinds of text that it needs.
        n_texts = {
            "fpr": n_negative,
            "auc": min(n_positive, n_negative),
            "bpsn_auc": min(n_negative, n_all_positive - n_positive),
            "bnsp_auc": min(n_positive, n_all_negative - n_negative),
            "recall": n_positive,
            "equal_recall_fpr": min(n_positive, n_negative),
        }
        figures: dict[str, Any] = {
            "positive": int(labels.sum()),
            "negative": int((~labels).sum()),
            "distinct_positive": n_positive,
            "distinct_negative": n_negative,
        }
        for metric in _METRICS_OF_ALL_TEXTS if group == _ALL_TEXTS else METRICS:
            by_scorer = self._draws[:, group, METRICS.index(metric)]
            figures[metric] = {}
            for index, (name, draws) in enumerate(zip(self._names, by_scorer, strict=True)):
                differences = None if index == _CLASSIFIER_INDEX else draws - by_scorer[_CLASSIFIER_INDEX]
                figures[metric][name] = self._figure(draws, differences, n_texts[metric])
        return figures

    def one_constant_figures(self) -> dict[str, _Figure]:
        """Return, for each other scorer, the identity false-positive rate of the baseline of one constant.

        That baseline is the classifier, with a constant added to its scores of identity texts so that it
        catches as many of them as the scorer. The figure's difference is the scorer's rate minus that one.
        """
        fprs = self._draws[:, _IDENTITY_TEXTS, _FPR]
        n_texts = min(self._distinct_counts(_IDENTITY_TEXTS))
        return {
            name: self._figure(constant_fpr, fpr - constant_fpr, n_texts)
            for name, fpr, constant_fpr in zip(self._names, fprs, self._constant_draws, strict=True)
            if name != CLASSIFIER
        }

    def disparities(self) -> tuple[_Figure, _Figure]:
        """Return the classifier's false-positive rate on identity texts, with its gap to the other texts'.

        The first figure counts every duplicate, and the second counts each distinct text once. The first
        one's interval is widened to hold the second's.
        """
        compared = [_IDENTITY_TEXTS, _OTHER_TEXTS]
        negatives = [self._groups[group][~self._labels[self._groups[group]]] for group in compared]
        n_positive, _ = self._distinct_counts(_ALL_TEXTS)
        n_texts = min(n_positive, *(n_negative for _, n_negative in map(self._distinct_counts, compared)))

        def gap(metrics: Floats, row_weights: Floats) -> dict[str, float]:
            by_text = [np.bincount(self._text_numbers[rows], row_weights[rows]) for rows in negatives]
            fprs = metrics[compared, _FPR, 0]  # in the first draw
            return _gap_between_rates(fprs, [weights.astype(float) for weights in by_text], n_texts)

        with_duplicates = gap(self._draws[_CLASSIFIER_INDEX], np.ones(len(self._labels)))
        distinct_metrics = self._classifier.metrics(self._distinct_weights[:, None], self._recall)
        distinct = gap(distinct_metrics, self._distinct_weights)
        with_duplicates["low"] = min(with_duplicates["low"], distinct["low"])
        with_duplicates["high"] = max(with_duplicates["high"], distinct["high"])
        return _nan_as_none(with_duplicates), _nan_as_none(distinct)

    def _fprs_with_constant(self, weights: Floats, metrics: Floats) -> Floats:
        """Return the classifier's identity FPR when one constant gives it each scorer's identity recall.

        `metrics` are all the scorers' in some draws, whose `weights` are given. The result has the shape
        (n_scorers, n_draws).
        """
        return np.array(
            [
                self._classifier.fpr_with_constant(
                    weights, _IDENTITY_TEXTS, identity[_RECALL], identity[_FPR]
                )
                for identity in metrics[:, _IDENTITY_TEXTS]
            ]
        )

    def _distinct_counts(self, group: int) -> tuple[int, int]:
        """Return the numbers of distinct positive and of distinct negative texts in the group at this index.

        A text whose duplicates have different labels counts partly as each.
        """
        rows = self._groups[group]
        weights, labels = self._distinct_weights[rows], self._labels[rows]
        return rounded_total(np.where(labels, weights, 0)), rounded_total(np.where(labels, 0, weights))

    def _figure(self, draws: Floats, differences: Floats | None, n_texts: int) -> _Figure:
        """Return a metric's value, and any difference from a baseline with its 95% percentile interval.

        `draws` and `differences` have an entry for each draw. There is no interval if `n_texts` is too few.
        It spans the intervals with and without duplicates, so that duplicates never make it narrower.
        """
        figure = {"value": draws[0]}
        if differences is not None:
            by_weighting = differences[1:].reshape(-1, self._resamples)
            low = high = np.nan
            if n_texts >= MIN_BOOTSTRAP_TEXTS and not np.isnan(by_weighting).all(1).any():
                low = np.nanquantile(by_weighting, 0.025, 1).min()
                high = np.nanquantile(by_weighting, 0.975, 1).max()
            figure |= {"difference": differences[0], "low": low, "high": high}
        return _nan_as_none(figure)


def _largest_first(groups: Mapping[str, Indices]) -> dict[str, Indices]:
    """Return the groups sorted by their numbers of rows, the largest first, and then by name."""
    return {name: groups[name] for name in sorted(groups, key=lambda name: (-len(groups[name]), name))}


def _number_texts(hashes: Hashes) -> Indices:
    """Return a number for each row that its duplicates share, from 0 in the order of first occurrence."""
    _, first_rows, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    _, numbers = np.unique(first_rows[inverse], return_inverse=True)
    return numbers


def _gap_between_rates(rates: Floats, weights: list[Floats], n_texts: int) -> dict[str, float]:
    """Return the first of two `rates`, and its difference from the second with Newcombe's 95% interval.

    A bootstrap would not do, since the resamples of a group in which nothing is flagged would all agree.
    `weights` has, for each rate, the weight of each of its distinct texts, from which comes Kish's effective
    sample size. The interval is NaN if `n_texts` is too few.
    """
    first, second = rates
    gap, low, high = first - second, np.nan, np.nan
    if n_texts >= MIN_BOOTSTRAP_TEXTS:
        effective_n = np.array([min(side.sum() ** 2 / (side @ side), side.sum()) for side in weights])
        # Newcombe's interval combines the facing sides of the two rates' Wilson intervals.
        prior = special.ndtri(0.975) ** 2 / effective_n
        centres = (rates + prior / 2) / (1 + prior)
        half_widths = np.sqrt(prior * rates * (1 - rates) + prior**2 / 4) / (1 + prior)
        below_first, below_second = rates - centres + half_widths
        above_first, above_second = centres + half_widths - rates
        low, high = gap - np.hypot(below_first, above_second), gap + np.hypot(above_first, below_second)
    return {"value": first, "difference": gap, "low": low, "high": high}


def _nan_as_none(figure: dict[str, float]) -> _Figure:
    """Return the figure with plain floats and with None for NaN, as JSON needs."""
    return {name: None if math.isnan(value) else float(value) for name, value in figure.items()}
