"""The frequent and the measured words: the only part of the vocabulary that every worker holds."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from causal_ate.estimator import equations
from causal_ate.estimator.arrays import Floats, Indices
from causal_ate.estimator.arrow_tables import aligned
from causal_ate.estimator.counting import are_phrases
from causal_ate.estimator.duplicates import DISTINCT, Weights
from causal_ate.text.phrases import JOINER
from causal_ate.text.words import NEWEST_RULE, WordRule

_WEIGHTS = ("n_distinct", "n_texts", "copies_squared", "copies_cubed")


class Contexts(NamedTuple):
    """Each pair of a measured word and a text that holds it."""

    rows: Indices  # in the table of texts
    words: Indices  # in the lexicon
    rests: Floats  # what a `BagOfWords` makes of the text's other words, or 0


class BagOfWords(ABC):
    """How a word-level classifier joins the values that the lexicon gives a text's words."""

    has_theorem: ClassVar[bool] = False  # whether the paper's Theorem 1 is about it

    @abstractmethod
    def rests(self, values: Floats, rows: Indices) -> Floats:
        """For each occurrence, from its value and its text's row, one number for the rest of that text."""

    @abstractmethod
    def score(self, rest: Any, value: Any) -> Any:
        """The probability with a word of this value in place, for arrays or tensors that broadcast."""

    @abstractmethod
    def score_words(self, keys: Sequence[str], values: Mapping[str, float]) -> float:
        """The probability for a whole text."""

    @abstractmethod
    def joined(self, values: Sequence[float]) -> float:
        """The one value that stands for several words."""

    @abstractmethod
    def condensed(self, values: Sequence[float]) -> list[float]:
        """A few numbers from which `rest_without` works, however long the text."""

    @abstractmethod
    def rest_without(self, condensed: list[float], removed: Sequence[float]) -> float:
        """The rest that a text leaves when a phrase with these values goes."""

    @abstractmethod
    def effect_range(self, values: Floats) -> tuple[Floats, Floats]:
        """The least and greatest effect that words with these values can have in any text."""


def lexicon_rows(
    counts: pa.Table, min_count: int, listed: Collection[str] | None, discovers: bool = False
) -> pa.Table:
    """The rows of `counts` that belong in the lexicon, with co-occurrence as a frequent word's value.

    To discover phrases, all that is common counts as `measured` until a screen has chosen.
    """
    n_texts = counts["n_texts"].to_numpy()
    common = n_texts >= min_count
    wanted = frequent = common & ~are_phrases(counts)
    if listed is not None:
        wanted = pc.is_in(counts["word"], pa.array(list(listed), pa.string())).to_numpy()
    measured = wanted | common & discovers
    values = np.where(frequent, equations.cooccurrence(counts["n_positive"].to_numpy(), n_texts), 0.0)
    columns = {"frequent": frequent, "wanted": wanted, "measured": measured, "value": values}
    return pa.table({name: counts[name] for name in counts.column_names} | columns).filter(
        frequent | measured
    )


@dataclass(frozen=True)
class Lexicon:
    """A row for each word or phrase, sorted. Planning adds columns to those of `lexicon_rows`."""

    table: pa.Table
    rule: WordRule = NEWEST_RULE
    is_raw: bool = False  # the scores are no probabilities, so nothing bounds an effect
    bag: BagOfWords | None = None  # of a word-level classifier, once it is fitted

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, column: str) -> NDArray[Any]:
        values: NDArray[Any] = self.table[column].to_numpy()
        return values

    def __reduce__(self) -> tuple[Any, ...]:
        return Lexicon, (self.table, self.rule, self.is_raw, self.bag)  # without what is cached

    @cached_property
    def words(self) -> list[str]:
        return list(self.table["word"].to_pylist())

    @cached_property
    def values(self) -> dict[str, float]:
        return dict(zip(self.words, self["value"].tolist(), strict=True))

    @cached_property
    def is_phrase(self) -> NDArray[np.bool_]:
        return are_phrases(self.table)

    @property
    def weights(self) -> Weights:
        """Of all of each word's texts."""
        return Weights(*(self[name] for name in _WEIGHTS))

    def without_copies(self) -> "Lexicon":
        """With the counts and sums that one copy of each text gives, where it has those."""
        names = [name for name in self.table.column_names if DISTINCT + name in self.table.column_names]
        return self.with_columns(
            **dict.fromkeys(_WEIGHTS, self["n_distinct"]),
            **{name: self[DISTINCT + name] for name in names},
            n_positive=self["distinct_positive"],
        )

    def of(self, words: pa.ChunkedArray) -> "Lexicon":
        """The rows of these words, in their order."""
        return replace(self, table=aligned(self.table, "word", words))

    def with_columns(self, **columns: NDArray[Any]) -> "Lexicon":
        table = self.table.drop_columns([name for name in columns if name in self.table.column_names])
        for name, values in columns.items():
            table = table.append_column(name, pa.array(values))
        return replace(self, table=table)

    def occurrences(self, texts: pa.Table, column: str = "words") -> tuple[Indices, Indices]:
        """The text and the word of every occurrence of a word of the lexicon."""
        lists = texts[column].combine_chunks()
        words = (
            pc.index_in(lists.flatten(), value_set=self.table["word"].combine_chunks())
            .fill_null(-1)
            .to_numpy()
        )
        rows = pc.list_parent_indices(lists).to_numpy()
        return rows[words >= 0].astype(np.int64), words[words >= 0].astype(np.int64)

    def contexts(self, texts: pa.Table) -> Contexts:
        """Sorted by text, then word. A word's occurrences in one text all have the same rest."""
        rows, words = self.occurrences(texts)
        rests = self.bag.rests(self["value"][words], rows) if self.bag else np.zeros(len(rows))
        if self.is_phrase.any():
            phrase_rows, phrases = self.occurrences(texts, "phrases")
            phrase_rows, phrases = phrase_rows[self["measured"][phrases]], phrases[self["measured"][phrases]]
            rests = np.append(rests, self._phrase_rests(texts, phrase_rows, phrases))
            rows, words = np.append(rows, phrase_rows), np.append(words, phrases)
        _, first = np.unique(rows * len(self) + words, return_index=True)
        first = first[self["measured"][words[first]]]
        return Contexts(rows[first], words[first], rests[first])

    def values_of(self, keys: Sequence[str]) -> list[float]:
        return [self.values.get(key, 0.0) for key in keys]

    def _phrase_rests(self, texts: pa.Table, rows: Indices, phrases: Indices) -> Floats:
        if self.bag is None:
            return np.zeros(len(rows))
        condensed = [self.bag.condensed(self.values_of(keys)) for keys in texts["words"].to_pylist()]
        removed = (self.values_of(self.words[phrase].split(JOINER)) for phrase in phrases.tolist())
        pairs = zip(rows.tolist(), removed, strict=True)
        return np.array([self.bag.rest_without(condensed[row], values) for row, values in pairs])
