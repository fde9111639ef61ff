"""The paper's classifier: the largest co-occurrence among a text's words."""

import heapq
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causal_ate.classifiers.word_level import WordLevel, WordScorer, values_by_word
from causal_ate.estimator import equations
from causal_ate.estimator.arrays import Floats, Indices
from causal_ate.estimator.lexicon import BagOfWords, Lexicon
from causal_ate.table.store import Store
from causal_ate.table.table_format import is_export_of_selected_words
from causal_ate.text.phrases import MAX_PHRASE_WORDS


class Cooccurrence(WordLevel):
    """The classifier that scores a text by the largest share of positive texts among those of its words."""

    name = "cooccurrence"
    description = "the co-occurrence classifier, which gives a text the highest value among its words"

    def fit(self, lexicon: Lexicon, rows: Sequence[pa.Table]) -> Lexicon:
        """Return the lexicon with a model that takes the largest of a text's word values.

        The lexicon's values are co-occurrences already, so no training rows are needed.
        """
        return replace(lexicon, bag=LargestValue(float(lexicon["value"].max(initial=0))))

    @classmethod
    def stored_scorer(cls, table: Store) -> WordScorer | None:
        """Return a scorer from a table's stored co-occurrences, or None for an export of chosen words."""
        manifest = table.manifest
        if is_export_of_selected_words(manifest):
            return None
        frequent = table.words.filter(pc.field("n_texts") >= manifest["settings"]["min_count"])
        return WordScorer(LargestValue(), values_by_word(frequent, "cooccurrence"), table.rule)


@dataclass(frozen=True)
class LargestValue(BagOfWords):
    """The bag-of-words model whose score is the largest value among a text's words."""

    has_theorem = True

    max_value: float = 1.0  # the largest value of any word

    def rests(self, values: Floats, rows: Indices) -> Floats:
        """Return for each occurrence the largest value among the other words of its text.

        `values` holds the value of each occurrence, and `rows` the index of its text.
        """
        best, runner_up = np.zeros((2, rows.max(initial=0) + 1))
        np.maximum.at(best, rows, values)
        is_best = values == best[rows]
        np.maximum.at(runner_up, rows[~is_best], values[~is_best])
        ties = np.bincount(rows[is_best], minlength=len(best))
        rests: Floats = np.where(is_best & (ties[rows] == 1), runner_up[rows], best[rows])
        return rests

    def score(self, rest: Any, value: Any) -> Any:
        """Return the larger of a word's value and the rest of its text, for arrays or tensors."""
        return equations.attribute_with_word(rest, value)

    def score_words(self, keys: Sequence[str], values: Mapping[str, float]) -> float:
        """Return a text's score, which is the largest value among its words' keys. An unknown word has 0."""
        return equations.text_attribute(keys, values)

    def phrase_value(self, values: Sequence[float]) -> float:
        """Return the one value that stands for several words, which is the largest of theirs."""
        return max(values, default=0.0)

    def condensed(self, values: Sequence[float]) -> list[float]:
        """Return a text's few largest values, enough that one is left after any phrase is removed."""
        return heapq.nlargest(MAX_PHRASE_WORDS + 1, values)

    def rest_without(self, condensed: list[float], removed: Sequence[float]) -> float:
        """Return the largest of a text's `condensed` values once the `removed` ones are taken out."""
        return max(Counter(condensed) - Counter(removed), default=0.0)

    def effect_range(self, values: Floats) -> tuple[Floats, Floats]:
        """Return the smallest and the largest effect that words with these values can have in any text."""
        return values - self.max_value, values
