"""Scoring a text by the effects that a table holds for its words. No classifier runs here."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from causal_ate.errors import UsageError
from causal_ate.estimator.equations import text_score
from causal_ate.text.arguments import checked_text, checked_texts
from causal_ate.text.words import WordRule

SCORERS = ("paper", "pooled")
# The pooled scorer shrinks each effect towards 0, as if this many more texts had shown no effect, so that a
# rare word's noisy estimate counts less. benchmarks/scorer_choice.py compares it with other choices.
SHRINKING_TEXTS = 5


@dataclass(frozen=True)
class WordEffect:
    """One word of a text. `text[start:end]` is the word as written, and `ate` is None if it is not known."""

    word: str
    start: int
    end: int
    ate: float | None
    # This says whether the table has a row for the word, measured or not.
    known: bool


@dataclass(frozen=True)
class Explanation:
    """A score and the words behind it, in the text's order."""

    score: float
    words: tuple[WordEffect, ...]

    @property
    def n_unknown(self) -> int:
        """The number of the text's words that the table has no row for."""
        return sum(not word.known for word in self.words)

    @property
    def n_unmeasured(self) -> int:
        """The number of the text's words that have a row in the table, but no measured effect."""
        return sum(word.known and word.ate is None for word in self.words)


class RunningScore:
    """The score of a text that grows word by word. `Table.running_score` makes one.

    Each word updates the score without a pass over the earlier ones: A(sₜ) = ‖(A(sₜ₋₁), ATE(wₜ))‖ₚ.
    """

    def __init__(self, weights: Mapping[str, float], p: float, rule: WordRule) -> None:
        self._weights, self._rule = weights, rule
        self._p = check_norm(p)
        self._score = 0.0

    @property
    def score(self) -> float:
        """The score of all the words that have been added so far."""
        return self._score

    def add(self, words: str) -> float:
        """Add one or more whole words to the text, and return its score so far."""
        effects = [self._weights.get(key, 0.0) for key in self._rule.keys(checked_text(words))]
        self._score = text_score([self._score, *effects], self._p)
        return self._score


class TableScorer:
    """The implementation of the scoring methods of `Table`.

    Only words with an ATE above 0 add to a score.
    """

    def __init__(self, words: pa.Table, rule: WordRule) -> None:
        self._words, self._rule = words, rule
        self._positive = positive = words.filter(pc.field("ate") > 0)
        self._weights = dict(zip(positive["word"].to_pylist(), positive["ate"].to_pylist(), strict=True))

    def score(self, text: str, p: float, scorer: str) -> float:
        """Return the score of one text.

        The scorer "paper" takes the Lp norm of its words' ATEs, and "pooled" uses `pooled_score`.
        """
        checked_text(text)
        if scorer != "paper":
            check_scorer(scorer, p)
            return pooled_score(self._rule.keys(text), self._shrunk_weights)
        weights = self._weights
        values = [weights[key] for key in self._rule.keys(text) if key in weights]
        return text_score(values, p if p == math.inf else check_norm(p))

    def score_many(self, texts: Iterable[str], p: float, scorer: str) -> list[float]:
        """Return the score of each text, in order."""
        check_scorer(scorer, p)
        return [self.score(text, p, scorer) for text in checked_texts(texts, "score_many")]

    def explain(self, text: str, p: float, scorer: str) -> Explanation:
        """Return a text's score together with the position and the ATE of each of its words."""
        effects = (
            WordEffect(key, start, end, self._effects.get(key), known=key in self._effects)
            for key, start, end in self._rule.find(checked_text(text))
        )
        return Explanation(self.score(text, p, scorer), tuple(effects))

    def running_score(self, p: float) -> RunningScore:
        """Return a new running score under the Lp norm, which starts from an empty text."""
        return RunningScore(self._weights, p, self._rule)

    @cached_property
    def _shrunk_weights(self) -> dict[str, float]:
        """The positive ATEs by word, each shrunk towards 0 the more, the fewer texts the word is in."""
        columns = self._positive.select(["word", "ate", "n_texts"]).to_pydict().values()
        return {word: ate * n / (n + SHRINKING_TEXTS) for word, ate, n in zip(*columns, strict=True)}

    @cached_property
    def _effects(self) -> dict[str, float | None]:
        """The ATE of every word in the table, which is None for a word that was not measured."""
        return dict(zip(self._words["word"].to_pylist(), self._words["ate"].to_pylist(), strict=True))


def check_norm(p: float) -> float:
    """Return `p` if it defines an Lp norm, which takes 1 or more. Otherwise raise a `UsageError`."""
    if not p >= 1:
        raise UsageError(f"p = {p} is not a norm. Use a number of 1 or more, or inf for the largest effect.")
    return p


def check_scorer(scorer: str, p: float) -> None:
    """Raise a `UsageError` unless `scorer` names a scorer and `p` is a norm that it accepts."""
    check_norm(p)
    if scorer not in SCORERS:
        raise UsageError(f"There is no scorer {scorer!r}. Choose from: {', '.join(SCORERS)}.")
    if scorer == "pooled" and p != math.inf:
        raise UsageError(f"p = {p} is the paper scorer's norm, and the pooled scorer has none. Leave p out.")


def pooled_score(keys: Sequence[str], weights: Mapping[str, float]) -> float:
    """Return the sum of the weights of a text's distinct words, divided by the square root of their number.

    `keys` holds the text's words, and a word that `weights` lacks counts as 0. Every word adds a little
    noise, so without the root a long text would score high for its length alone.
    """
    distinct = set(keys)
    return math.fsum([weights[key] for key in distinct if key in weights]) / math.sqrt(len(distinct) or 1)
