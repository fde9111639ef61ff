"""The paired comparison of two classifiers, the baseline A and the candidate B.

A row holds a subject, a text and a value. The subject is a word, a group or a kind of text, and the value is
a decision, a lift or an effect. The gate and the audit put all their evidence into such rows. `Paired` gives
each subject's change from A to B with a t-test, and `Changes` judges those changes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray
from scipy import special

from causal_ate.estimator.arrays import Floats, Indices
from causal_ate.estimator.direction import Direction
from causal_ate.estimator.intervals import TAIL, q_values_of

# A boolean array that selects some of the subjects.
Selection = NDArray[np.bool_]

# This keeps a division by 0 away, and lets a change that equals a limit reach it in spite of rounding.
_EPSILON = 1e-9


def comparison_rows(subjects: Any, texts: Any, values: ArrayLike, copies: ArrayLike = 1) -> pa.Table:
    """Return one classifier's evidence as a table with the columns `subject`, `text`, `value` and `copies`.

    Args:
        subjects: The subject of each row, or one string for them all.
        texts: An id of any type for each row's text.
        values: Each row's decision, lift or effect.
        copies: How often the corpus has each row's text.
    """
    values = np.asarray(values, float)
    subjects = pa.repeat(subjects, len(values)) if isinstance(subjects, str) else subjects
    weights = np.ones(len(values)) * np.asarray(copies, float)
    table = pa.table({"subject": subjects, "text": texts, "value": values, "copies": weights})
    return table.set_column(0, "subject", table["subject"].cast(pa.string()))


class Paired:
    """Two classifiers' rows, joined by subject and text, with the change in each subject's mean from A to B.

    A subject that has `min_shared` texts on both sides is *paired*, and is compared in those texts alone. Any
    other is compared in all the texts that it has. Results have an entry for each of `subjects`, in their
    order, and an axis of sides has A and then B.

    Attributes:
        subjects: The names of the subjects.
        is_paired: Whether each subject is paired.
        n_paired: Each subject's number of shared texts, or 0 if it is not paired.
        ids: The id of each joined row's text.
        subject: The index of each joined row's subject.
        text: A number for each joined row's text, which is the same for all subjects.
        values: The values, with shape [side, row], and NaN where a side lacks the row.
    """

    def __init__(self, a: pa.Table, b: pa.Table, subjects: Sequence[str], min_shared: ArrayLike = 1) -> None:
        self.subjects = list(subjects)
        names = pa.array(subjects, pa.string())
        a, b = (side.filter(pc.field("subject").isin(names)) for side in (a, b))
        both = a.join(b, ["subject", "text"], join_type="full outer", left_suffix="_a", right_suffix="_b")
        both = both.sort_by([("subject", "ascending"), ("text", "ascending")])  # A join has no fixed order.
        subject = pc.index_in(both["subject"], names).to_numpy().astype(np.int64)
        values, copies = (
            np.array([both[f"{name}_{side}"].to_numpy() for side in "ab"], float)
            for name in ("value", "copies")
        )
        is_shared = ~np.isnan(values).any(0)
        n_shared = np.bincount(subject[is_shared], minlength=len(names))
        self.is_paired: Selection = n_shared >= np.asarray(min_shared)
        self.n_paired: Indices = np.where(self.is_paired, n_shared, 0)
        is_kept = is_shared | ~self.is_paired[subject]
        self.ids: pa.Array = both["text"].filter(pa.array(is_kept)).combine_chunks()
        self.subject: Indices = subject[is_kept]
        self.text: Indices = self.ids.dictionary_encode().indices.to_numpy().astype(np.int64)
        self.values: Floats = values[:, is_kept]
        self._copies = np.fmin(*copies[:, is_kept])

    @cached_property
    def means(self) -> Floats:
        """Each subject's mean value, with shape [side, subject]. Duplicates count once, as in every test."""
        return self._weighted_means(np.ones(len(self.subject)))

    @cached_property
    def means_with_duplicates(self) -> Floats:
        """Each subject's mean value, with shape [side, subject]. A text counts as often as it occurs."""
        return self._weighted_means(self._copies)

    @cached_property
    def n_texts(self) -> Floats:
        """Each subject's number of distinct texts, on the side that has fewer."""
        fewer: Floats = self._counts.min(0)
        return fewer

    @property
    def n_paired_texts(self) -> int:
        """The number of distinct texts in which any subject is paired."""
        return len(np.unique(self.text[self.is_paired[self.subject]]))

    @cached_property
    def standard_errors(self) -> Floats:
        """The standard error of the change in each subject's mean."""
        return np.sqrt(self._sum_by_subject(self._residuals**2))

    @property
    def margins(self) -> Floats:
        """Half the width of the 95% interval for the change in each subject's mean."""
        return t_quantile(self.n_texts) * self.standard_errors

    def p_values(self, min_texts: int, beyond: float = 0.0) -> Floats:
        """Return each subject's p-value in a two-sided t-test that its mean changed by more than `beyond`.

        A subject with fewer than `min_texts` texts gets 1.
        """
        mean_a, mean_b = self.means
        excess = np.maximum(np.abs(mean_b - mean_a) - beyond, 0)
        t = excess / np.maximum(self.standard_errors, _EPSILON)
        degrees_of_freedom = np.maximum(self.n_texts - 1, 1)
        return np.where(self.n_texts >= min_texts, 2 * special.stdtr(degrees_of_freedom, -t), 1)

    def error_of_sum(self, weights: Floats) -> float:
        """Return the standard error of a sum of the subjects' changes with these `weights`.

        The error is clustered by text, so a text that several subjects share is one piece of evidence.
        """
        return float(np.linalg.norm(np.bincount(self.text, weights[self.subject] * self._residuals)))

    def most_moved_texts(self, subject: str, direction: Direction) -> list[Any]:
        """Return the ids of a subject's texts whose value moved in this direction, the largest move first."""
        values_a, values_b = self.values
        moves = direction * (values_b - values_a)
        moved = np.flatnonzero((self.subject == self.subjects.index(subject)) & (moves > 0))
        ids: list[Any] = self.ids.take(moved[np.argsort(-moves[moved], kind="stable")]).to_pylist()
        return ids

    def _sum_by_subject(self, values: Any) -> Floats:
        """Return each subject's sum of `values`, which has one entry for each joined row."""
        return np.bincount(self.subject, values, len(self.subjects)).astype(float)

    def _weighted_means(self, weights: Floats) -> Floats:
        """Return the mean values under these weights of the rows, as [side, subject], or NaN for no rows."""
        totals = np.array([self._sum_by_subject(np.nan_to_num(side) * weights) for side in self.values])
        sizes = np.array([self._sum_by_subject(np.where(np.isnan(side), 0, weights)) for side in self.values])
        means: Floats = totals / np.where(sizes, sizes, np.nan)
        return means

    @cached_property
    def _counts(self) -> Floats:
        """The number of texts that have a value, with shape [side, subject]."""
        return np.array([self._sum_by_subject(~np.isnan(side)) for side in self.values])

    @cached_property
    def _residuals(self) -> Floats:
        """Each row's residual in B minus that in A, scaled so that the squares sum to the change's variance.

        What the two sides have in common cancels, which is the gain from pairing.
        """
        n = self._counts[:, self.subject]
        deviations = np.nan_to_num(self.values - self.means[:, self.subject])
        scaled_a, scaled_b = deviations / np.sqrt(np.maximum(n * (n - 1), 1))
        residuals: Floats = scaled_b - scaled_a
        return residuals


@dataclass(frozen=True, eq=False)
class Changes:
    """The judgement of which subjects got worse or better from A to B. Arrays have shape [subject].

    A change counts only if it is both statistically significant and large enough to matter.

    Attributes:
        paired: The two classifiers' rows.
        direction: The direction in which a change is harmful. None means away from 0.
        min_change: The minimum change that counts, for all subjects or for each.
        fdr: The false discovery rate to allow among the subjects.
        min_texts: The number of texts from which a subject is tested.
    """

    paired: Paired
    direction: Direction | None
    min_change: Floats | float
    fdr: float
    min_texts: int

    @property
    def is_tested(self) -> Selection:
        """Whether each subject has enough texts to be tested."""
        return self.paired.n_texts >= self.min_texts

    @cached_property
    def q_values(self) -> Floats:
        """The Benjamini–Hochberg adjusted p-value of each subject's change, or 1 if it was not tested."""
        q_values = np.ones(len(self.paired.subjects))
        q_values[self.is_tested] = q_values_of(self.paired.p_values(self.min_texts)[self.is_tested])
        return q_values

    @property
    def is_significant(self) -> Selection:
        """Whether each subject's change is statistically significant, whatever its size and direction."""
        return self.q_values <= self.fdr

    @property
    def harm(self) -> Floats:
        """How far each subject's mean moved in the harmful direction. An improvement gives 0 or less."""
        mean_a, mean_b = self.paired.means
        return self._harm(mean_a, mean_b)

    @property
    def harm_upper_bound(self) -> Floats:
        """Each subject's move in the harmful direction, at the worse end of its 95% interval."""
        mean_a, mean_b = self.paired.means
        margins = self.paired.margins
        return np.maximum(self._harm(mean_a, mean_b - margins), self._harm(mean_a, mean_b + margins))

    @property
    def is_large(self) -> Selection:
        """Whether each subject was tested and worsened by the minimum change, significantly or not."""
        return self.is_tested & (self.harm >= self.min_change - _EPSILON)

    @property
    def is_worse(self) -> Selection:
        """Whether each subject worsened significantly, and by at least the minimum change."""
        return self.is_significant & self.is_large

    @property
    def is_better(self) -> Selection:
        """Whether each subject improved significantly, by so much that the reverse change would count."""
        mean_a, mean_b = self.paired.means
        return (
            self.is_significant & ~self.is_worse & (self._harm(mean_b, mean_a) >= self.min_change - _EPSILON)
        )

    def _harm(self, before: Floats, after: Floats) -> Floats:
        """Return how far each value moved in the harmful direction, from `before` to `after`."""
        return growth(before, after) if self.direction is None else self.direction.value * (after - before)


def growth(before: Floats, after: Floats) -> Floats:
    """Return how far each value moved away from 0, or 0 if it moved towards 0 and kept its sign.

    A value that changed its sign grew by all of its new size.
    """
    common_size = np.where(before * after > 0, np.minimum(np.abs(before), np.abs(after)), 0)
    distance: Floats = np.abs(after) - common_size
    return distance


def t_quantile(n_texts: ArrayLike) -> Floats:
    """Return Student's 97.5% quantile for a mean of `n_texts`, which turns a standard error into a margin."""
    quantiles: Floats = special.stdtrit(np.maximum(np.asarray(n_texts) - 1, 1), 1 - TAIL)
    return quantiles
