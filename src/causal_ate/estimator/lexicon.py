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
from causal_ate.estimator.arrays import Booleans, Floats, Indices
from causal_ate.estimator.arrow_tables import rows_for_keys
from causal_ate.estimator.counting import are_phrases
from causal_ate.estimator.duplicates import DISTINCT, WeightSums
from causal_ate.text.phrases import PHRASE_SEPARATOR
from causal_ate.text.words import NEWEST_RULE, WordRule

# These columns hold the fields of `WeightSums`, in its order.
_WEIGHT_COLUMNS = ("n_distinct", "n_texts", "copies_squared", "copies_cubed")
_NOT_IN_LEXICON = -1


class Contexts(NamedTuple):
    """The pairs of a measured word and a text that contains it. Each array has one entry for each pair."""

    rows: Indices  # The text's row in the table of texts.
    words: Indices  # The word's row in the lexicon.
    rests: Floats  # What a `BagOfWords` makes of the text's other words, or 0 for any other classifier.


class BagOfWords(ABC):
    """The rule by which a word-level classifier combines the values of a text's words into a score.

    A word's *value* is its entry in the lexicon, such as its co-occurrence or its coefficient. The *rest* is
    one number that stands for all the other words of a text, such as the largest of their values, or their
    sum. A replacement's score follows from its value and the rest, with no pass over the text.
    """

    has_theorem: ClassVar[bool] = False  # This says whether the paper's Theorem 1 is about the classifier.

    @abstractmethod
    def rests(self, values: Floats, rows: Indices) -> Floats:
        """Return, for each occurrence of a word, the one number that stands for the other words of its text.

        `values` holds the value of each occurrence, and `rows` says which text it is in.
        """

    @abstractmethod
    def score(self, rest: Any, value: Any) -> Any:
        """Return the probability for a text made of this `rest` and one word with this `value`.

        Both are NumPy arrays or torch tensors that broadcast.
        """

    @abstractmethod
    def score_words(self, keys: Sequence[str], values: Mapping[str, float]) -> float:
        """Return the probability for a whole text, from its words `keys` and the `values` of known words."""

    @abstractmethod
    def phrase_value(self, values: Sequence[float]) -> float:
        """Combine the values of several words into the one value that stands for them as a phrase."""

    @abstractmethod
    def condensed(self, values: Sequence[float]) -> list[float]:
        """Reduce the values of a text's words, however many, to the few numbers that `rest_without` needs."""

    @abstractmethod
    def rest_without(self, condensed: list[float], removed: Sequence[float]) -> float:
        """Return the rest of a condensed text once a phrase with the values `removed` is taken out."""

    @abstractmethod
    def effect_range(self, values: Floats) -> tuple[Floats, Floats]:
        """Return the lowest and the highest effect that words with these values can have in any text."""


def lexicon_rows(
    counts: pa.Table, min_count: int, listed: Collection[str] | None, discovers_phrases: bool = False
) -> pa.Table:
    """Return the rows of `counts` that belong in the lexicon, which are the frequent and the measured ones.

    Args:
        counts: The numbers of texts of words and phrases.
        min_count: The number of texts from which a word or a phrase is common.
        listed: The words and phrases that the user asked for, or None for all the frequent words.
        discovers_phrases: Whether phrases are to be discovered. Everything common then counts as measured,
            until a screen has chosen.

    Returns:
        Those rows, with four more columns. `frequent` marks the common single words, `wanted` what the user
        asked for, and `measured` what is to be measured. `value` is a frequent word's co-occurrence, and
        otherwise 0.
    """
    n_texts = counts["n_texts"].to_numpy()
    is_common = n_texts >= min_count
    is_frequent = is_common & ~are_phrases(counts)
    if listed is None:
        is_wanted = is_frequent
    else:
        is_wanted = pc.is_in(counts["word"], pa.array(list(listed), pa.string())).to_numpy()
    is_measured = is_wanted | is_common if discovers_phrases else is_wanted
    values = np.where(is_frequent, equations.cooccurrence(counts["n_positive"].to_numpy(), n_texts), 0.0)
    columns = {"frequent": is_frequent, "wanted": is_wanted, "measured": is_measured, "value": values}
    rows = pa.table({name: counts[name] for name in counts.column_names} | columns)
    return rows.filter(is_frequent | is_measured)


@dataclass(frozen=True)
class Lexicon:
    """The frequent and the measured words and phrases, with all that a build knows about each.

    `lexicon["n_texts"]` returns a column as a NumPy array. Elsewhere, a word is often given as the index of
    its row here.

    Attributes:
        table: A row for each word or phrase, sorted by word. It starts with the columns of `lexicon_rows`,
            and the planning stages add more.
        rule: The rule that cuts texts into words.
        is_raw: Whether the scores are not probabilities, so that nothing bounds an effect.
        bag: The rule of a word-level classifier, once it is fitted. It is None for any other classifier.
    """

    table: pa.Table
    rule: WordRule = NEWEST_RULE
    is_raw: bool = False
    bag: BagOfWords | None = None

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, column: str) -> NDArray[Any]:
        values: NDArray[Any] = self.table[column].to_numpy()
        return values

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the fields alone, without the cached properties."""
        return Lexicon, (self.table, self.rule, self.is_raw, self.bag)

    @cached_property
    def words(self) -> list[str]:
        """The word or phrase of each row."""
        return list(self.table["word"].to_pylist())

    @cached_property
    def values(self) -> dict[str, float]:
        """Each word's value in a word-level classifier, such as its co-occurrence or its coefficient."""
        return dict(zip(self.words, self["value"].tolist(), strict=True))

    @cached_property
    def is_phrase(self) -> Booleans:
        """Whether each row is a phrase of several words."""
        return are_phrases(self.table)

    @property
    def weight_sums(self) -> WeightSums:
        """The sums of the powers of the texts' numbers of duplicates, over all of each word's texts."""
        return WeightSums(*(self[name] for name in _WEIGHT_COLUMNS))

    def without_duplicates(self) -> "Lexicon":
        """Return the lexicon with each distinct text counted once.

        The counts are replaced, and so is every sum that has a counterpart for distinct texts.
        """
        names = [name for name in self.table.column_names if DISTINCT + name in self.table.column_names]
        return self.with_columns(
            **dict.fromkeys(_WEIGHT_COLUMNS, self["n_distinct"]),
            **{name: self[DISTINCT + name] for name in names},
            n_positive=self["distinct_positive"],
        )

    def for_words(self, words: pa.ChunkedArray) -> "Lexicon":
        """Return a lexicon with the row of each of `words`, in their order and with their repeats."""
        return replace(self, table=rows_for_keys(self.table, "word", words))

    def with_columns(self, **columns: NDArray[Any]) -> "Lexicon":
        """Return a copy of the lexicon with these columns added, in place of any of the same names."""
        table = self.table.drop_columns([name for name in columns if name in self.table.column_names])
        for name, values in columns.items():
            table = table.append_column(name, pa.array(values))
        return replace(self, table=table)

    def occurrences(self, texts: pa.Table, column: str = "words") -> tuple[Indices, Indices]:
        """Find every occurrence of the lexicon's words in a `column` of `texts` that holds lists of words.

        The result is two arrays: each occurrence's row in `texts`, and its word's row in the lexicon.
        """
        lists = texts[column].combine_chunks()
        indices = pc.index_in(lists.flatten(), value_set=self.table["word"].combine_chunks())
        words = indices.fill_null(_NOT_IN_LEXICON).to_numpy()
        rows = pc.list_parent_indices(lists).to_numpy()
        is_known = words != _NOT_IN_LEXICON
        return rows[is_known].astype(np.int64), words[is_known].astype(np.int64)

    def contexts(self, texts: pa.Table) -> Contexts:
        """Return every pair of a measured word or phrase and one of `texts` that contains it.

        The pairs are sorted by text and then by word. A word that a text repeats gives one pair, since all
        its occurrences there have the same rest.
        """
        rows, words = self.occurrences(texts)
        rests = self.bag.rests(self["value"][words], rows) if self.bag else np.zeros(len(rows))
        if self.is_phrase.any():
            phrase_rows, phrases = self.occurrences(texts, "phrases")
            is_measured = self["measured"][phrases]
            phrase_rows, phrases = phrase_rows[is_measured], phrases[is_measured]
            rests = np.append(rests, self._phrase_rests(texts, phrase_rows, phrases))
            rows, words = np.append(rows, phrase_rows), np.append(words, phrases)
        _, first = np.unique(rows * len(self) + words, return_index=True)
        first = first[self["measured"][words[first]]]
        return Contexts(rows[first], words[first], rests[first])

    def values_of(self, keys: Sequence[str]) -> list[float]:
        """Return the value of each of these words in a word-level classifier, or 0 for an unknown word."""
        return [self.values.get(key, 0.0) for key in keys]

    def _phrase_rests(self, texts: pa.Table, rows: Indices, phrases: Indices) -> Floats:
        """Return, for each occurrence of a phrase, the number that stands for the other words of its text.

        `rows` are the occurrences' rows in `texts`, and `phrases` their rows in the lexicon. Without a
        word-level classifier, the result is 0.
        """
        if self.bag is None:
            return np.zeros(len(rows))
        condensed = [self.bag.condensed(self.values_of(keys)) for keys in texts["words"].to_pylist()]
        removed = (self.values_of(self.words[phrase].split(PHRASE_SEPARATOR)) for phrase in phrases.tolist())
        pairs = zip(rows.tolist(), removed, strict=True)
        return np.array([self.bag.rest_without(condensed[row], values) for row, values in pairs])
