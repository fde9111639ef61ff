"""Scores each text once, and checks whether stored scores are still those of the classifier.

A function or a server may get its weights from anywhere, so it may have changed since its scores were stored.
A few of those texts are therefore scored again. They are chosen to hold as many as possible of the words that
the stored work depends on.
"""

import heapq
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence

import numpy as np

from causal_ate.classifiers.scorer import Scorer, variant_texts
from causal_ate.errors import UsageError
from causal_ate.estimator.arrays import Floats
from causal_ate.runtime.hashing import text_id
from causal_ate.runtime.ledger import Ledger
from causal_ate.text.masks import Mask
from causal_ate.text.words import WordRule

# Two scores that differ by no more than this differ only by rounding.
_MAX_ROUNDING = 1e-4
# A larger difference than this is too large to mix into a table, even if it is only noise.
MAX_NOISE = 0.02
# The noise is measured on this many texts, which are those with the largest differences.
_N_SUSPECTS = 4
# They are scored again in calls of each of these sizes, since a score may depend on its batch.
_CALL_SIZES = (4, 2, 1)
# This many of the stored scores that a worker uses are checked at first.
_FIRST_CHECKS = 8
# After those, one more is checked for every so many that it uses.
_SCORES_PER_CHECK = 100

# This is part of an error message, by which the launcher knows to start the build again.
CHANGED = "has changed since some of its scores were stored, so those are set aside"


class CachedScorer(Scorer):
    """A scorer that takes scores from the ledger, and asks another scorer only for those that it lacks.

    A text that the classifier refuses scores NaN, and is noted in `refused` under its id.
    """

    def __init__(self, scorer: Scorer, ledger: Ledger, name: str, rule: WordRule | None) -> None:
        """Wrap `scorer`, whose classifier is called `name` in messages.

        `rule` finds the words of a text, by which stored scores are chosen to be checked. If it is None,
        stored scores are trusted without a check.
        """
        self._scorer, self._ledger, self._name, self._rule = scorer, ledger, name, rule
        self._used_ids: set[bytes] = set()
        self._checked_words: set[Hashable] = set()
        self._n_checks = 0
        self._confirmed_ids: set[bytes] = set()
        self.refused: dict[bytes, str] = {}

    def score_texts(self, texts: Sequence[str]) -> Floats:
        """Return the scores of `texts` as [text, target], spot-checking any from an earlier run."""
        ids = list(map(text_id, texts))
        by_id = dict(zip(ids, texts, strict=True))
        if self._rule:
            self._spot_check(by_id, self._rule)
            if self._ledger.earlier(by_id):
                self._ledger.rely()

        def compute(missing_ids: list[bytes]) -> Floats:
            """Ask the wrapped scorer for the scores of the texts with these ids."""
            return self._scorer.score_texts([by_id[missing_id] for missing_id in missing_ids])

        rows = self._ledger.scores(ids, compute)
        scores = np.array(rows) if rows else self._scorer.score_texts([])
        refused = np.flatnonzero(np.isnan(scores).any(1)).tolist()
        self.refused |= {ids[index]: texts[index] for index in refused}
        return scores

    def score_variants(self, masks: Sequence[Mask], words: Sequence[list[str]]) -> tuple[Floats, list[bool]]:
        """Score each mask's passage as it is, and then with each of its `words` in the mask's place.

        Returns:
            The scores as [text, target] in that order, and whether each mask's passage is read only in part.
        """
        scores = self.score_texts(list(variant_texts(masks, words)))
        return scores, self.are_cut([mask.passage for mask in masks])

    def are_cut(self, texts: Sequence[str]) -> list[bool]:
        """Return whether each text is too long for the classifier to read whole."""
        return self._scorer.are_cut(texts)

    def confirm(self, texts: Sequence[str]) -> list[bool]:
        """Return whether today's classifier is known to give each of these texts its stored score.

        Those that an earlier run scored are scored again, as far as the budget allows.
        """
        if not self._rule:
            return [True] * len(texts)
        by_id = {text_id(text): text for text in texts}
        stored = self._ledger.earlier([key for key in by_id if key not in self._confirmed_ids])
        affordable_ids = list(stored)[: self._ledger.spare()]
        self._verify({by_id[key]: stored[key] for key in affordable_ids})
        return [key in self._confirmed_ids or key not in stored for key in map(text_id, texts)]

    def _verify(self, stored: dict[str, tuple[float, ...]]) -> None:
        """Score texts again, and mark them as confirmed if they match their `stored` scores, given by text.

        If the classifier has changed, the ledger discards all its scores. `UsageError` is then raised if this
        attempt has depended on them and must start again.
        """
        texts = list(stored)

        def rescore(indices: Sequence[int]) -> Floats:
            """Ask the wrapped scorer again for the scores of the texts at these indices."""
            return self._scorer.score_texts([texts[index] for index in indices])

        if not texts or not has_changed(np.array(list(stored.values())), rescore):
            self._confirmed_ids.update(map(text_id, texts))
        elif self._ledger.forget():
            raise UsageError(f"`classifier` {self._name} {CHANGED}. Run it again.")

    def _spot_check(self, texts: dict[bytes, str], rule: WordRule) -> None:
        """Check a few of the earlier runs' scores for these `texts`, given by id, by scoring them again.

        It checks the first few that are used and then about one in a hundred. It prefers texts that have
        common, unchecked words and a score that a change would move.
        """
        stored = self._ledger.earlier([key for key in texts if key not in self._used_ids])
        ids = sorted(key for key, row in stored.items() if not np.isnan(row).any())
        self._used_ids.update(stored)
        n_due = _FIRST_CHECKS + len(self._used_ids) // _SCORES_PER_CHECK - self._n_checks
        if not ids or n_due <= 0:
            return
        scores = np.array([stored[key] for key in ids])
        chosen = _greedy_cover(
            [rule.keys(texts[key]) for key in ids], _sensitivity(scores), n_due, self._checked_words
        )
        self._n_checks += len(chosen)
        self._verify({texts[ids[index]]: stored[ids[index]] for index in chosen})


def _sensitivity(scores: Floats) -> Floats:
    """Return, for each row of `scores`, a weight for how far a change of the classifier would move it.

    A score hardly moves near 0 or 1. The weight is lowest at 1, where a rule that takes a maximum hides more.
    """
    clipped = scores.clip(0, 1)
    weights: Floats = np.sqrt((clipped + 0.01) * (1.001 - clipped)).mean(axis=1)
    return weights


def _greedy_cover(
    items: Sequence[Collection[Hashable]], weights: Floats, count: int, seen: set[Hashable]
) -> list[int]:
    """Choose up to `count` items that together cover the most common features that are not yet `seen`.

    Args:
        items: The features of each item, such as the words of each text.
        weights: A factor for each item's worth.
        count: The most items to choose.
        seen: The features that are already covered. Those of the chosen items are added to it.

    Returns:
        The indices of the chosen items, best first.
    """
    counts = Counter(feature for item in items for feature in set(item))

    def gain(index: int) -> float:
        """Return an item's weight times the summed frequency of its features that are not yet seen."""
        return float(weights[index]) * sum(
            counts[feature] for feature in set(items[index]) if feature not in seen
        )

    heap, chosen = [(-gain(index), index) for index in range(len(items))], list[int]()
    heapq.heapify(heap)
    # An item's gain can only fall, so it is worked out again only when the item reaches the top of the heap.
    while heap and len(chosen) < count:
        negated_old_gain, index = heapq.heappop(heap)
        if (new_gain := gain(index)) and new_gain >= -negated_old_gain:
            chosen.append(index)
            seen.update(items[index])
        elif new_gain:
            heapq.heappush(heap, (-new_gain, index))
    return chosen


def has_changed(stored: Floats, rescore: Callable[[Sequence[int]], Floats]) -> bool:
    """Return whether a classifier's scores differ from the `stored` ones by more than rounding or noise.

    A difference that is too large for rounding but may be noise is compared with how far the same texts'
    scores vary between calls now.

    Args:
        stored: The stored scores of some texts, with a row for each.
        rescore: Scores the texts at the given indices again.
    """
    current = rescore(range(len(stored)))
    gaps = np.abs(current - stored).reshape(len(stored), -1).max(axis=1)
    if gaps.max() <= _MAX_ROUNDING:
        return False
    if gaps.max() > MAX_NOISE or np.isnan(gaps.max()):
        return True
    worst = np.argsort(gaps)[-_N_SUSPECTS:].tolist()
    repeats = [current[worst]]
    # Fewer suspects are repeated more often, or they would show too little of the noise.
    for size in _CALL_SIZES * (2 * _N_SUSPECTS // len(worst)):
        calls = [rescore(worst[start : start + size]) for start in range(0, len(worst), size)]
        repeats.append(np.concatenate(calls))
    # The noise is doubled, since the largest of many differences exceeds the largest of a few.
    return bool(gaps.max() > 2 * np.ptp(repeats, axis=0).max())
