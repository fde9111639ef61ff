"""The paired comparison of words in the corpus's own texts.

Effects show what probes miss: a word that nobody asked about, or one that matters only in its usual company.
Tables that share no texts, such as exports, are compared by their stored intervals.
"""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import special

from causal_ate.comparisons import reliance
from causal_ate.comparisons.reliance import Z_95, Outcome, Reliance
from causal_ate.comparisons.sides import by_side, totals
from causal_ate.estimator.arrays import Floats
from causal_ate.estimator.effects import CONTEXTS
from causal_ate.estimator.intervals import q_values_of
from causal_ate.estimator.paired import Paired, Which, growth, rows, t_quantile
from causal_ate.verdicts import Verdict

# Fitting the same recipe again seldom moves the words' mean effect by this share and by this size.
_LEAST_SHARE, _LEAST_CHANGE = 0.25, 0.005
_MUCH = 0.1  # of one word's effect
# A word is paired in this many texts or in half of its own, tested in this many, and cleared in this many.
_ENOUGH_SHARED, _LEAST_TESTED, _LEAST_CLEARED = 8, 3, 5
_ROUNDING = 1e-4
# Most effects are near 0, so a few texts may show none of a rare large change. One more text has this one.
_LEAST_UNSEEN = 0.25


def much(sizes: Floats | float, min_change: float | None) -> Floats:
    """Return the growth that no word with an effect of this size may show, however rare it is."""
    if min_change is not None:
        return np.full(np.shape(sizes), min_change)
    limits: Floats = np.maximum(_LEAST_SHARE * np.asarray(sizes), _MUCH)
    return limits


class EffectChanges:
    """How the words that both tables measured have changed. Arrays have an entry for each word."""

    def __init__(
        self,
        first: pa.Table,
        second: pa.Table,
        fdr: float,
        min_change: float | None = None,
        contexts: tuple[pa.Table | None, pa.Table | None] = (None, None),
    ) -> None:
        a, b = (side.select(["word", "ate", "ate_low", "ate_high", "n_texts"]) for side in (first, second))
        both = a.join(b, "word", join_type="inner", left_suffix="_a", right_suffix="_b").sort_by("word")
        self.words: list[str] = both["word"].to_pylist()
        self._fdr, self._min_change, self._contexts = fdr, min_change, contexts
        self._ate, self._low, self._high, n_texts = (
            by_side(both, column) for column in ("ate", "ate_low", "ate_high", "n_texts")
        )
        self._n_texts = n_texts.min(0)
        self._n_distinct = (n_texts * [self._distinct_shares(side) for side in contexts]).min(0).round()
        a, b = (
            rows(side["word"], side["text_id"], side["effect"].to_numpy(), side["copies"].to_numpy())
            for side in (each or CONTEXTS.empty_table() for each in contexts)
        )
        self.paired = paired = Paired(a, b, self.words, np.clip(self._n_distinct / 2, 1, _ENOUGH_SHARED))
        # The first are tested and the second are reported. Both are [side, word].
        self._effects = np.where(paired.is_paired, paired.means, self._ate)
        self._with_copies = np.where(paired.is_paired, paired.means_with_copies, self._ate)
        # Effects are skewed, so `ate_se` understates the error. The facing sides of two intervals do not.
        below, above = self._ate - self._low, self._high - self._ate
        self._margins: Floats = np.hypot([above[0], below[0]], [below[1], above[1]])

    def pooled(self, is_one_table: bool = False, is_wide: bool = False) -> Reliance:
        """Judge the size of the effects, averaged over the words by their numbers of texts.

        `is_wide` is for words that nobody asked about. A refit always moves some, so only much growth counts.
        """
        weights, sizes = self._n_distinct / self._n_distinct.sum(), np.abs(self._effects)
        rises, before = sizes[1] - sizes[0], float(sizes[0] @ weights)
        reported = np.average(np.abs(self._with_copies), 1, self._n_texts).tolist()
        least, reported_least = (
            max(_LEAST_SHARE * each, _LEAST_CHANGE) if self._min_change is None else self._min_change
            for each in (before, reported[0])
        )
        n_texts, margin = self._count_texts(), self._margin(weights)
        is_enough, limit = n_texts >= reliance.LEAST_POOLED, much(sizes.min(0), self._min_change)
        word_least = np.minimum(np.maximum(sizes.min(0), least / _LEAST_SHARE), limit)

        def bounds(sign: int, among: Which | bool = True) -> Floats:
            """Return the 95% interval of all rises together, or of all falls, with their sum between."""
            part = np.where(among & (sign * rises >= 0), weights, 0)
            ends: Floats = np.array([-1, 0, 1]) * self._margin(part) + abs(rises @ part)
            return ends

        def judged() -> tuple[Verdict, Which | None]:
            # Growth comes first, and is judged apart, so that no fall can hide it.
            for way, sign, is_plain in zip(
                (Verdict.GREW, Verdict.FELL), (1, -1), self._moved_apart, strict=True
            ):
                moves = np.where(self._is_changed, growth(*self._effects[::sign]), 0)
                net = sign * float(rises @ weights)
                if is_wide and (moves > limit).any():
                    return way, moves > limit
                if is_enough and net >= least and net > margin:
                    return way, None
                if is_wide:
                    continue
                if (decisive := is_plain | (is_enough & (moves > word_least))).any():
                    return way, decisive
                if is_enough and (moves @ weights > least or bounds(sign, self.paired.is_paired)[0] > least):
                    return way, moves > 0
                if bounds(sign)[1] > least:
                    return Verdict.INCONCLUSIVE, None
            is_small = is_enough and max(bounds(1)[2], bounds(-1)[2]) < least
            return Verdict.UNCHANGED if is_small or is_one_table else Verdict.INCONCLUSIVE, None

        verdict, decisive = judged()
        # Copies count in the reported means and not in the test, so the interval holds both changes.
        low, high = sorted([float(rises @ weights), reported[1] - reported[0]])
        return Reliance(
            verdict,
            [] if decisive is None else reliance.largest_first(self.words, decisive, rises),
            *(reported[0], reported[1], low - margin, high + margin, reported_least),
            reliance.smallest_detectable(reported_least, margin, n_texts),
            n_texts,
            self.paired.n_paired_texts,
            _MUCH if self._min_change is None else self._min_change,
        )

    def grown(self, pooled: Reliance | None, is_wide: bool) -> Which:
        """Return the words whose growth fails the gate."""
        if pooled is None or pooled.verdict != Verdict.GREW:
            return np.zeros(len(self.words), bool)
        if is_wide and pooled.because_of:
            return np.isin(self.words, pooled.because_of)
        (a, b), is_by_pairs = np.abs(self._effects), self._paired_p < self._unpaired_p
        is_further: Which = np.where(is_by_pairs, b > a, self._ends_beyond_zero) & self._is_changed
        return self._moved_apart[0] | is_further

    def outcomes(self, grown: Which, is_one_table: bool, flag_at: float | None) -> list[Outcome]:
        """With a `flag_at`, a word is cleared only by texts that B would pass without it."""
        seen = np.maximum(growth(*self._effects), growth(*self._with_copies))
        limit, every = much(np.abs(self._effects).min(0), self._min_change), np.ones(len(self.words), bool)
        is_rare, has_no_room = self._n_distinct < _LEAST_CLEARED, self._has_no_room(flag_at)
        rules = {
            (Verdict.CLEARED, "the two are one table"): every & is_one_table,
            (Verdict.GREW, "its effect clearly moved away from 0"): grown,
            (Verdict.UNSURE, "its texts show much growth, but do not prove it"): seen > limit,
            (Verdict.NOT_TESTED, f"in fewer than {_LEAST_CLEARED} distinct texts"): is_rare,
            (Verdict.NOT_TESTED, "nearly all its texts are flagged without it"): has_no_room,
            (Verdict.NOT_TESTED, "too few texts to rule out much growth"): self._most_growth() > limit,
            (Verdict.CLEARED, "it cannot have grown much"): every,
        }
        return reliance.outcomes_by(rules, self.words, seen)

    def rows(self, grew: Which) -> pa.Table:
        a, b = self._ate
        columns = {
            "word": pa.array(self.words, pa.string()),
            "ate_a": a,
            "ate_b": b,
            "change": b - a,
            "p_value": np.minimum(self._paired_p, self._unpaired_p),
            "q_value": self._q_values,
            "changed": self._is_changed,
            "grew": grew,
            "paired_texts": self.paired.n_paired,
            "paired_change": pa.array(np.diff(self._with_copies, axis=0)[0], mask=~self.paired.is_paired),
        }
        return pa.table(columns)

    @cached_property
    def _paired_p(self) -> Floats:
        p_values = self.paired.p_values(_LEAST_TESTED, max(self._min_change or 0, _ROUNDING))
        return np.where(self.paired.is_paired, p_values, 1.0)

    @cached_property
    def _unpaired_p(self) -> Floats:
        a, b = self._ate
        margin = np.maximum(np.where(b > a, *self._margins), 1e-9)
        p_values: Floats = 2 * special.ndtr(
            -np.maximum(np.abs(b - a) - (self._min_change or 0), 0) * Z_95 / margin
        )
        # Copies pull an ATE towards one text, so there the distinct texts must show the change too.
        has_copies = self.paired.is_paired & (self._n_distinct < self._n_texts)
        return np.where(has_copies, np.maximum(p_values, self._paired_p), p_values)

    @cached_property
    def _q_values(self) -> Floats:
        """The unpaired test is very cautious on shared texts, so taking the smaller costs no false alarms."""
        return q_values_of(np.minimum(self._paired_p, self._unpaired_p))

    @property
    def _is_changed(self) -> Which:
        return self._q_values <= self._fdr

    @property
    def _ends_beyond_zero(self) -> Which:
        is_beyond: Which = np.where(self._ate[1] > self._ate[0], self._low[1] > 0, self._high[1] < 0)
        return is_beyond

    @cached_property
    def _moved_apart(self) -> tuple[Which, Which]:
        """The words whose reliance grew, and those whose reliance fell, by their stored intervals alone."""
        is_changed, (a, b) = q_values_of(self._unpaired_p) <= self._fdr, np.abs(self._ate)
        grew = is_changed & self._ends_beyond_zero
        return grew, is_changed & ~grew & (b < a)

    def _most_growth(self) -> Floats:
        """Return the far end of each word's 95% interval, by the test that gives the nearer one."""
        (a, b), (below, above), n = self._ate, self._margins, self.paired.n_paired
        unpaired = np.maximum(growth(a, b - below), growth(a, b + above))
        (a, b), margin = self._effects, np.hypot(self.paired.margins, _LEAST_UNSEEN / np.maximum(n, 1))
        paired = np.maximum(growth(a, b - margin), growth(a, b + margin))
        return np.where(n >= _LEAST_TESTED, np.minimum(paired, unpaired), unpaired)

    def _has_no_room(self, flag_at: float | None) -> Which:
        """A text that B flags whatever stands in the word's place cannot show that the word raises flags."""
        if flag_at is None or (contexts := self._contexts[1]) is None:
            return np.zeros(len(self.words), bool)
        n_flagged = totals(contexts.filter(pc.field("replaced_score") >= flag_at), self.words)
        n_known = totals(contexts.filter(pc.field("replaced_score").is_valid()), self.words)
        has_no_room: Which = (
            self._n_distinct * (1 - n_flagged / np.maximum(n_known, 1))
        ).round() < _LEAST_TESTED
        return has_no_room

    def _distinct_shares(self, contexts: pa.Table | None) -> Floats:
        """Return the share of each word's sampled texts that is left when copies count once."""
        if contexts is None:
            return np.ones(len(self.words))
        n_copies = totals(contexts, self.words, contexts["copies"].to_numpy())
        shares: Floats = np.maximum(totals(contexts, self.words), 1) / np.maximum(n_copies, 1)
        return shares

    def _count_texts(self) -> int:
        """Return the distinct texts of all the words. One with several counts once, where that is known."""
        is_compared = pc.field("word").isin(pa.array(self.words, pa.string()))
        limits = [len(pc.unique(side.filter(is_compared)["text_id"])) for side in self._contexts if side]
        return min(
            [self.paired.n_paired_texts + int(self._n_distinct[~self.paired.is_paired].sum()), *limits]
        )

    def _margin(self, weights: Floats) -> float:
        """Return half the 95% interval of a weighted sum of the words' growth.

        Rows vary about the mean of all the words, since a word with one or two texts shows no spread itself.
        """
        paired = self.paired
        is_kept = paired.is_paired[paired.subject]
        words, texts, (a, b) = paired.subject[is_kept], paired.text[is_kept], paired.values[:, is_kept]
        change = (b - a) * np.where(self._effects.sum(0) < 0, -1, 1)[words]
        shares, margin = weights[words] / paired.n_paired[words], 0.0
        if shares.any():
            residuals = np.bincount(texts, shares * (change - np.average(change, weights=shares)))
            n = max(paired.n_paired_texts, 2)
            unseen = max(np.abs([a, b]).max(), _LEAST_UNSEEN)
            margin = np.hypot(
                t_quantile(n) * np.sqrt(residuals @ residuals * n / (n - 1)), unseen * shares.max()
            )
        return float(np.hypot(margin, np.linalg.norm((weights * self._margins.max(0))[~paired.is_paired])))
