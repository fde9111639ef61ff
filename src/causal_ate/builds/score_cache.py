"""Scoring each text once, and telling whether stored scores are still the classifier's.

A function or a server may get its weights from anywhere. So a few stored scores are made again, chosen to
hold as many of the words that the stored work rests on as they can.
"""

import heapq
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence

import numpy as np

from causal_ate.classifiers.scorer import Scorer, variants
from causal_ate.errors import UsageError
from causal_ate.estimator.arrays import Floats
from causal_ate.runtime.hashing import text_id
from causal_ate.runtime.ledger import Ledger
from causal_ate.text.masks import Mask
from causal_ate.text.words import WordRule

# A difference up to the first is rounding. One beyond the second is too large to mix in, even as noise.
ROUNDING, MOST_NOISE = 1e-4, 0.02
# The worst differences are scored again in calls of each size, since a score may depend on its batch.
_SUSPECTS, _CALL_SIZES = 4, (4, 2, 1)
# Of the stored scores that are taken, this many are checked, and then one in so many.
_FIRST_CHECKS, _ONE_IN = 8, 100


CHANGED = "has changed since some of its scores were stored, so those are set aside"


class Cached(Scorer):
    """Asks `scorer` only for what the ledger lacks. A refused text scores NaN."""

    def __init__(self, scorer: Scorer, ledger: Ledger, name: str, rule: WordRule | None) -> None:
        """Without a `rule` to find their words, stored scores are taken on trust."""
        self._scorer, self._ledger, self._name, self._rule = scorer, ledger, name, rule
        self._taken: set[bytes] = set()
        self._seen: set[Hashable] = set()
        self._checks = 0
        self._confirmed: set[bytes] = set()
        self.refused: dict[bytes, str] = {}

    def score_texts(self, texts: Sequence[str]) -> Floats:
        ids = list(map(text_id, texts))
        by_id = dict(zip(ids, texts, strict=True))
        if self._rule:
            self._check(by_id, self._rule)
            if self._ledger.earlier(by_id):
                self._ledger.rely()
        rows = self._ledger.scores(ids, lambda some: self._scorer.score_texts([by_id[each] for each in some]))
        scores = np.array(rows) if rows else self._scorer.score_texts([])
        refused = np.flatnonzero(np.isnan(scores).any(1)).tolist()
        self.refused |= {ids[place]: texts[place] for place in refused}
        return scores

    def score_variants(self, masks: Sequence[Mask], words: Sequence[list[str]]) -> tuple[Floats, list[bool]]:
        scores = self.score_texts(list(variants(masks, words)))
        return scores, self.are_cut([mask.passage for mask in masks])

    def are_cut(self, texts: Sequence[str]) -> list[bool]:
        return self._scorer.are_cut(texts)

    def confirm(self, texts: Sequence[str]) -> list[bool]:
        """Return whether today's classifier is known to give each of these texts its stored score.

        Those that an earlier run scored are scored again, as far as the budget allows.
        """
        if not self._rule:
            return [True] * len(texts)
        by_id = {text_id(text): text for text in texts}
        stored = self._ledger.earlier([each for each in by_id if each not in self._confirmed])
        self._compare({by_id[each]: stored[each] for each in list(stored)[: self._ledger.spare()]})
        return [(each := text_id(text)) in self._confirmed or each not in stored for text in texts]

    def _compare(self, stored: dict[str, tuple[float, ...]]) -> None:
        texts = list(stored)

        def rescore(places: Sequence[int]) -> Floats:
            return self._scorer.score_texts([texts[place] for place in places])

        if not texts or not has_changed(np.array(list(stored.values())), rescore):
            self._confirmed.update(map(text_id, texts))
        elif self._ledger.forget():
            raise UsageError(f"`classifier` {self._name} {CHANGED}. Run it again.")

    def _check(self, texts: dict[bytes, str], rule: WordRule) -> None:
        stored = self._ledger.earlier([each for each in texts if each not in self._taken])
        ids = sorted(each for each, row in stored.items() if not np.isnan(row).any())
        self._taken.update(stored)
        count = _FIRST_CHECKS + len(self._taken) // _ONE_IN - self._checks
        if not ids or count <= 0:
            return
        scores = np.array([stored[each] for each in ids])
        chosen = covering([rule.keys(texts[each]) for each in ids], mobility(scores), count, self._seen)
        self._checks += len(chosen)
        self._compare({texts[ids[place]]: stored[ids[place]] for place in chosen})


def mobility(scores: Floats) -> Floats:
    """Of each row. Near 0 and 1 a score hardly moves, and a rule that takes a maximum hides more at 1."""
    level = scores.clip(0, 1)
    found: Floats = np.sqrt((level + 0.01) * (1.001 - level)).mean(axis=1)
    return found


def covering(
    items: Sequence[Collection[Hashable]], weights: Floats, count: int, seen: set[Hashable]
) -> list[int]:
    """The places of up to `count` items that hold the most of what is common and not yet `seen`."""
    counts = Counter(feature for item in items for feature in set(item))

    def gain(place: int) -> float:
        return float(weights[place]) * sum(counts[each] for each in set(items[place]) if each not in seen)

    waiting, chosen = [(-gain(place), place) for place in range(len(items))], list[int]()
    heapq.heapify(waiting)
    while waiting and len(chosen) < count:
        was, place = heapq.heappop(waiting)
        if (now := gain(place)) and now >= -was:
            chosen.append(place)
            seen.update(items[place])
        elif now:
            heapq.heappush(waiting, (-now, place))
    return chosen


def has_changed(stored: Floats, rescore: Callable[[Sequence[int]], Floats]) -> bool:
    """`rescore` makes the rows at some places again. Noise is how far the same rows move now."""
    now = rescore(range(len(stored)))
    gaps = np.abs(now - stored).reshape(len(stored), -1).max(axis=1)
    if not ROUNDING < gaps.max() <= MOST_NOISE:
        return not gaps.max() <= ROUNDING
    worst = np.argsort(gaps)[-_SUSPECTS:].tolist()
    repeats = [now[worst]]
    # Fewer suspects are repeated more often, or they would show too little of the noise.
    for size in _CALL_SIZES * (2 * _SUSPECTS // len(worst)):
        repeats.append(np.concatenate([rescore(worst[at : at + size]) for at in range(0, len(worst), size)]))
    # Twice, since the largest of many differences exceeds the largest of a few.
    return bool(gaps.max() > 2 * np.ptp(repeats, axis=0).max())
