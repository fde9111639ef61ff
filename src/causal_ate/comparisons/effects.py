"""The paired comparison of words' effects in the corpus's own texts.

Effects show what probes miss: a word that nobody asked about, or one that matters only in its usual company.
Tables that share no texts, such as exports, are compared by their stored intervals.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import special

from causal_ate.comparisons import reliance
from causal_ate.comparisons.reliance import Z_95, Outcome, Reliance
from causal_ate.comparisons.sides import column_pair, totals_by_word
from causal_ate.estimator.arrays import Floats
from causal_ate.estimator.effects import CONTEXTS
from causal_ate.estimator.intervals import q_values_of
from causal_ate.estimator.paired import Paired, Selection, comparison_rows, growth, t_quantile
from causal_ate.verdicts import Verdict

# The words' mean effect must change by this share of itself, and also by `_MIN_POOLED_CHANGE`. Retraining the
# same model seldom does both.
_MIN_CHANGE_SHARE = 0.25
_MIN_POOLED_CHANGE = 0.005
# Growth of one word's effect is large from this size, or from `_MIN_CHANGE_SHARE` of the effect if more.
_LARGE_GROWTH = 0.1
# A word is paired if the tables share this many of its distinct texts, or half of them.
_ENOUGH_SHARED_TEXTS = 8
# A word gets the paired test if it has this many shared texts.
_MIN_TEXTS_TO_TEST = 3
# A word can be called no worse only if it has this many distinct texts.
_MIN_TEXTS_TO_PASS = 5
# A smaller change of an effect may be a classifier's rounding.
_ROUNDING = 1e-4
# Most effects are near 0, so a few texts may show none of a rare large change. The intervals therefore allow
# for one more text, with a change of at least this size.
_MIN_UNSEEN_CHANGE = 0.25

# The reason of a word that fails by its effect, and not by its probe.
EFFECT_GREW = "its effect clearly moved away from 0"


def large_growth(effect_sizes: Floats | float, min_change: float | None) -> Floats:
    """Return the growth that no single word may show, however rare it is, for each of `effect_sizes`.

    That is the user's `min_change`, or by default a quarter of the effect and at least 0.1.
    """
    if min_change is not None:
        return np.full(np.shape(effect_sizes), min_change)
    limits: Floats = np.maximum(_MIN_CHANGE_SHARE * np.asarray(effect_sizes), _LARGE_GROWTH)
    return limits


def _effect_rows(contexts: pa.Table | None) -> pa.Table:
    """Return the effect of each word in each of its sampled texts, as the rows of a paired comparison."""
    contexts = contexts or CONTEXTS.empty_table()
    effects, occurrences = contexts["effect"].to_numpy(), contexts["copies"].to_numpy()
    return comparison_rows(contexts["word"], contexts["text_id"], effects, occurrences)


class _Interval(NamedTuple):
    """An estimate with the ends of its 95% interval."""

    low: float
    estimate: float
    high: float


class EffectChanges:
    """The changes from the baseline (A) to the candidate (B) in the words that both tables measured.

    Arrays have an entry for each of `words`. Those of shape (2, n_words) have A's row and then B's.
    """

    def __init__(
        self,
        measured_a: pa.Table,
        measured_b: pa.Table,
        fdr: float,
        min_change: float | None = None,
        contexts: tuple[pa.Table | None, pa.Table | None] = (None, None),
    ) -> None:
        """Pair the words of two tables, text by text where they share enough texts.

        Args:
            measured_a: A's measured words, with `word`, `ate`, `ate_low`, `ate_high` and `n_texts`.
            measured_b: The same for B.
            fdr: The false discovery rate of the tests of single words.
            min_change: The user's minimum change, which replaces the default ones.
            contexts: A's and B's effects in single texts, as in `Side.contexts`.
        """
        columns = ["word", "ate", "ate_low", "ate_high", "n_texts"]
        a, b = measured_a.select(columns), measured_b.select(columns)
        both = a.join(b, "word", join_type="inner", left_suffix="_a", right_suffix="_b").sort_by("word")
        self.words: list[str] = both["word"].to_pylist()
        self._fdr, self._min_change, self._contexts = fdr, min_change, contexts
        self._ate = column_pair(both, "ate")
        self._ate_low = column_pair(both, "ate_low")
        self._ate_high = column_pair(both, "ate_high")
        n_texts = column_pair(both, "n_texts")
        self._n_texts = n_texts.min(0)
        self._n_distinct = (n_texts * [self._distinct_shares(side) for side in contexts]).min(0).round()

        rows_a, rows_b = map(_effect_rows, contexts)
        min_shared = np.clip(self._n_distinct / 2, 1, _ENOUGH_SHARED_TEXTS)
        self.paired = paired = Paired(rows_a, rows_b, self.words, min_shared)
        # The tests count the duplicates of a text once, and the reported figures count them all.
        self._effects = np.where(paired.is_paired, paired.means, self._ate)
        self._effects_with_duplicates = np.where(paired.is_paired, paired.means_with_duplicates, self._ate)

        # The distances from B's ATE minus A's to the ends of its 95% interval. Effects are skewed, so
        # `ate_se` would understate them. The facing sides of the two stored intervals do not.
        below_a, below_b = self._ate - self._ate_low
        above_a, above_b = self._ate_high - self._ate
        self._lower_margins: Floats = np.hypot(above_a, below_b)
        self._upper_margins: Floats = np.hypot(below_a, above_b)

    def pooled(self, is_same_table: bool = False, is_unasked: bool = False) -> Reliance:
        """Return the change in reliance on all the words together, with its verdict.

        Reliance is the mean absolute effect, with the words weighted by their numbers of texts.

        Args:
            is_same_table: Whether A and B are one table, which is then unchanged however few its texts are.
            is_unasked: Whether these are words that nobody asked about. Retraining always moves some of
                those, so only a large change of one word or a change of the mean counts.
        """
        sizes_a, _ = np.abs(self._effects)
        n_texts, margin = self._count_distinct_texts(), self._margin_of_sum(self._weights)
        min_change = self._min_pooled_change(float(sizes_a @ self._weights))
        verdict, is_decisive = self._pooled_verdict(min_change, margin, n_texts, is_unasked)
        if verdict is None:
            is_small = n_texts >= reliance.MIN_POOLED_TEXTS and (
                max(self._total_move(1).high, self._total_move(-1).high) < min_change
            )
            verdict = Verdict.UNCHANGED if is_small or is_same_table else Verdict.INCONCLUSIVE

        reported_a, reported_b = np.average(np.abs(self._effects_with_duplicates), 1, self._n_texts).tolist()
        reported_min_change = self._min_pooled_change(reported_a)
        # Duplicates count in the reported means and not in the test, so the interval holds both changes.
        low, high = sorted([float(self._size_changes @ self._weights), reported_b - reported_a])
        return Reliance(
            verdict=verdict,
            because_of=reliance.largest_first(self.words, is_decisive, self._size_changes),
            reliance_a=reported_a,
            reliance_b=reported_b,
            change_low=low - margin,
            change_high=high + margin,
            least_change=reported_min_change,
            smallest_detectable=reliance.smallest_detectable(reported_min_change, margin, n_texts),
            texts=n_texts,
            paired_texts=self.paired.n_paired_texts,
            least_word_change=_LARGE_GROWTH if self._min_change is None else self._min_change,
        )

    def _pooled_verdict(
        self, min_change: float, margin: float, n_texts: int, is_unasked: bool
    ) -> tuple[Verdict | None, Selection]:
        """Test whether reliance on the words grew, and then whether it fell.

        Growth is judged first and by itself, so that no fall can hide it.

        Args:
            min_change: The minimum change in the mean absolute effect.
            margin: Half the 95% interval of that change.
            n_texts: The number of distinct texts of all the words.
            is_unasked: Whether these are words that nobody asked about, as in `pooled`.

        Returns:
            The verdict, or None if there is no sign of either move, and a mask of the words that decide it
            by themselves.
        """
        weights, no_words = self._weights, np.zeros(len(self.words), bool)
        has_enough_texts = n_texts >= reliance.MIN_POOLED_TEXTS
        smaller_sizes = np.abs(self._effects).min(0)
        large = large_growth(smaller_sizes, self._min_change)
        # One listed word decides if it moved by more than both its own effect and four minimum changes.
        min_word_change = np.minimum(np.maximum(smaller_sizes, min_change / _MIN_CHANGE_SHARE), large)

        effects_a, effects_b = self._effects
        for verdict, sign, distances, is_shown_by_intervals in (
            (Verdict.GREW, 1, growth(effects_a, effects_b), self._grew_by_intervals),
            (Verdict.FELL, -1, growth(effects_b, effects_a), self._fell_by_intervals),
        ):
            moves = np.where(self._is_changed, distances, 0)
            mean_move = sign * float(self._size_changes @ weights)
            if is_unasked and (moves > large).any():
                return verdict, moves > large
            if has_enough_texts and mean_move >= min_change and mean_move > margin:
                return verdict, no_words
            if is_unasked:
                continue
            is_decisive = is_shown_by_intervals
            if has_enough_texts:
                is_decisive = is_decisive | (moves > min_word_change)
            if is_decisive.any():
                return verdict, is_decisive
            if has_enough_texts and (
                moves @ weights > min_change or self._total_move(sign, only_paired=True).low > min_change
            ):
                return verdict, moves > 0
            if self._total_move(sign).estimate > min_change:
                return Verdict.INCONCLUSIVE, no_words
        return None, no_words

    def failing_words(self, pooled: Reliance | None, is_unasked: bool) -> Selection:
        """Return a mask of the words whose growth fails the gate, given the result of `pooled`."""
        if pooled is None or pooled.verdict != Verdict.GREW:
            return np.zeros(len(self.words), bool)
        if is_unasked and pooled.because_of:
            return np.isin(self.words, pooled.because_of)
        sizes_a, sizes_b = np.abs(self._effects)
        # The test with the smaller p-value says in which direction a word changed.
        is_by_pairs = self._paired_p_values < self._unpaired_p_values
        is_further: Selection = np.where(is_by_pairs, sizes_b > sizes_a, self._ends_beyond_zero)
        return self._grew_by_intervals | (is_further & self._is_changed)

    def outcomes(self, grew: Selection, is_same_table: bool, flag_at: float | None) -> list[Outcome]:
        """Return the verdict on each word by its effects, with the reason.

        Args:
            grew: The mask that `failing_words` gave.
            is_same_table: Whether A and B are one table, in which case no word is worse.
            flag_at: A threshold. If it is given, a word can be called no worse only by texts that B would
                pass without the word.
        """
        seen_growth = np.maximum(growth(*self._effects), growth(*self._effects_with_duplicates))
        large = large_growth(np.abs(self._effects).min(0), self._min_change)
        is_rare = self._n_distinct < _MIN_TEXTS_TO_PASS
        is_flagged_anyway = self._is_flagged_anyway(flag_at)
        rules = {
            (Verdict.CLEARED, "the two are one table"): np.full(len(self.words), is_same_table),
            (Verdict.GREW, EFFECT_GREW): grew,
            (Verdict.UNSURE, "its texts show much growth, but do not prove it"): seen_growth > large,
            (Verdict.NOT_TESTED, f"in fewer than {_MIN_TEXTS_TO_PASS} distinct texts"): is_rare,
            (Verdict.NOT_TESTED, "nearly all its texts are flagged without it"): is_flagged_anyway,
            (Verdict.NOT_TESTED, "too few texts to rule out much growth"): self._max_growth() > large,
            (Verdict.CLEARED, "it cannot have grown much"): np.ones(len(self.words), bool),
        }
        return reliance.outcomes_by_rules(rules, self.words, seen_growth)

    def rows(self, grew: Selection) -> pa.Table:
        """Return a row for each word, with its ATE in A and in B and the test of the change.

        `grew` is the mask that `failing_words` gave, and becomes a column.
        """
        ate_a, ate_b = self._ate
        paired_a, paired_b = self._effects_with_duplicates
        columns = {
            "word": pa.array(self.words, pa.string()),
            "ate_a": ate_a,
            "ate_b": ate_b,
            "change": ate_b - ate_a,
            "p_value": np.minimum(self._paired_p_values, self._unpaired_p_values),
            "q_value": self._q_values,
            "changed": self._is_changed,
            "grew": grew,
            "paired_texts": self.paired.n_paired,
            "paired_change": pa.array(paired_b - paired_a, mask=~self.paired.is_paired),
        }
        return pa.table(columns)

    @cached_property
    def _weights(self) -> Floats:
        """Each word's weight in the pooled test, in proportion to its distinct texts. They sum to 1."""
        weights: Floats = self._n_distinct / self._n_distinct.sum()
        return weights

    @cached_property
    def _size_changes(self) -> Floats:
        """Each word's absolute effect in B, minus that in A."""
        sizes_a, sizes_b = np.abs(self._effects)
        changes: Floats = sizes_b - sizes_a
        return changes

    @cached_property
    def _paired_p_values(self) -> Floats:
        """Each word's p-value from the paired t-test in its shared texts, or 1 if it is not paired."""
        p_values = self.paired.p_values(_MIN_TEXTS_TO_TEST, max(self._min_change or 0, _ROUNDING))
        return np.where(self.paired.is_paired, p_values, 1.0)

    @cached_property
    def _unpaired_p_values(self) -> Floats:
        """Each word's p-value from a z-test of its two ATEs, whose error comes from the stored intervals."""
        ate_a, ate_b = self._ate
        margins = np.maximum(np.where(ate_b > ate_a, self._lower_margins, self._upper_margins), 1e-9)
        excess = np.maximum(np.abs(ate_b - ate_a) - (self._min_change or 0), 0)
        p_values: Floats = 2 * special.ndtr(-excess * Z_95 / margins)
        # Duplicates pull an ATE towards one text, so there the distinct texts must show the change too.
        has_duplicates = self.paired.is_paired & (self._n_distinct < self._n_texts)
        return np.where(has_duplicates, np.maximum(p_values, self._paired_p_values), p_values)

    @cached_property
    def _q_values(self) -> Floats:
        """Each word's Benjamini–Hochberg q-value, from the smaller of its paired and unpaired p-values.

        The unpaired test is very cautious on shared texts, so taking the smaller adds no false discoveries.
        """
        return q_values_of(np.minimum(self._paired_p_values, self._unpaired_p_values))

    @property
    def _is_changed(self) -> Selection:
        """A mask of the words whose effect changed significantly, in either direction."""
        return self._q_values <= self._fdr

    @property
    def _ends_beyond_zero(self) -> Selection:
        """A mask of the words whose interval in B excludes 0, on the side towards which the ATE moved."""
        (ate_a, ate_b), (_, low_b), (_, high_b) = self._ate, self._ate_low, self._ate_high
        is_beyond: Selection = np.where(ate_b > ate_a, low_b > 0, high_b < 0)
        return is_beyond

    @cached_property
    def _is_changed_by_intervals(self) -> Selection:
        """A mask of the words whose change is significant by the unpaired test alone."""
        return q_values_of(self._unpaired_p_values) <= self._fdr

    @property
    def _grew_by_intervals(self) -> Selection:
        """A mask of the words whose effect moved away from 0, by the stored intervals alone."""
        return self._is_changed_by_intervals & self._ends_beyond_zero

    @property
    def _fell_by_intervals(self) -> Selection:
        """A mask of the words whose effect moved towards 0, by the stored intervals alone."""
        size_a, size_b = np.abs(self._ate)
        fell: Selection = self._is_changed_by_intervals & ~self._grew_by_intervals & (size_b < size_a)
        return fell

    def _min_pooled_change(self, baseline_reliance: float) -> float:
        """Return the minimum change in the mean absolute effect: the user's, or else a share of A's."""
        if self._min_change is not None:
            return self._min_change
        return max(_MIN_CHANGE_SHARE * baseline_reliance, _MIN_POOLED_CHANGE)

    def _total_move(self, sign: int, only_paired: bool = False) -> _Interval:
        """Return the weighted sum of the rises in effect size if `sign` is 1, or of the falls if it is -1.

        The sum is never negative, and comes with its 95% interval. `only_paired` leaves out unpaired words.
        """
        is_counted = sign * self._size_changes >= 0
        if only_paired:
            is_counted &= self.paired.is_paired
        weights = np.where(is_counted, self._weights, 0)
        total, margin = float(abs(self._size_changes @ weights)), self._margin_of_sum(weights)
        return _Interval(total - margin, total, total + margin)

    def _max_growth(self) -> Floats:
        """Return the most growth that each word's 95% interval allows, by the test that allows less."""
        ate_a, ate_b = self._ate
        unpaired = np.maximum(
            growth(ate_a, ate_b - self._lower_margins), growth(ate_a, ate_b + self._upper_margins)
        )
        (effects_a, effects_b), n_paired = self._effects, self.paired.n_paired
        margins = np.hypot(self.paired.margins, _MIN_UNSEEN_CHANGE / np.maximum(n_paired, 1))
        paired = np.maximum(growth(effects_a, effects_b - margins), growth(effects_a, effects_b + margins))
        return np.where(n_paired >= _MIN_TEXTS_TO_TEST, np.minimum(paired, unpaired), unpaired)

    def _is_flagged_anyway(self, flag_at: float | None) -> Selection:
        """Return a mask of the words nearly all of whose texts B flags even with the word replaced.

        Such texts cannot show that a word gets texts flagged. With no `flag_at`, no word is marked.
        """
        _, contexts = self._contexts
        if flag_at is None or contexts is None:
            return np.zeros(len(self.words), bool)
        n_flagged = totals_by_word(contexts.filter(pc.field("replaced_score") >= flag_at), self.words)
        n_scored = totals_by_word(contexts.filter(pc.field("replaced_score").is_valid()), self.words)
        n_passing: Floats = (self._n_distinct * (1 - n_flagged / np.maximum(n_scored, 1))).round()
        return n_passing < _MIN_TEXTS_TO_TEST

    def _distinct_shares(self, contexts: pa.Table | None) -> Floats:
        """Return the share of each word's sampled texts that is left when duplicates count once."""
        if contexts is None:
            return np.ones(len(self.words))
        n_occurrences = totals_by_word(contexts, self.words, contexts["copies"].to_numpy())
        shares: Floats = np.maximum(totals_by_word(contexts, self.words), 1) / np.maximum(n_occurrences, 1)
        return shares

    def _count_distinct_texts(self) -> int:
        """Return the number of distinct texts of all the words.

        A text with several of the words counts once, as far as the tables' contexts show that.
        """
        n_unpaired = int(self._n_distinct[~self.paired.is_paired].sum())
        is_compared = pc.field("word").isin(pa.array(self.words, pa.string()))
        n_sampled = [len(pc.unique(side.filter(is_compared)["text_id"])) for side in self._contexts if side]
        return min([self.paired.n_paired_texts + n_unpaired, *n_sampled])

    def _margin_of_sum(self, weights: Floats) -> float:
        """Return half the 95% interval of the sum of the words' growth, with these `weights` on the words.

        Residuals are taken from the mean of all the words, since a word with one or two texts shows no
        variance itself. They are summed by text, so that a text with several words is one piece of evidence.
        """
        paired = self.paired
        is_paired_row = paired.is_paired[paired.subject]
        words, texts = paired.subject[is_paired_row], paired.text[is_paired_row]
        effects_a, effects_b = paired.values[:, is_paired_row]
        # A negative effect grows by falling.
        changes = (effects_b - effects_a) * np.where(self._effects.sum(0) < 0, -1, 1)[words]
        row_weights = weights[words] / paired.n_paired[words]
        paired_margin = 0.0
        if row_weights.any():
            residuals = np.bincount(texts, row_weights * (changes - np.average(changes, weights=row_weights)))
            n = max(paired.n_paired_texts, 2)
            standard_error = np.sqrt(residuals @ residuals * n / (n - 1))
            unseen_change = max(np.abs([effects_a, effects_b]).max(), _MIN_UNSEEN_CHANGE)
            paired_margin = np.hypot(t_quantile(n) * standard_error, unseen_change * row_weights.max())
        unpaired_margins = weights * np.maximum(self._lower_margins, self._upper_margins)
        return float(np.hypot(paired_margin, np.linalg.norm(unpaired_margins[~paired.is_paired])))
