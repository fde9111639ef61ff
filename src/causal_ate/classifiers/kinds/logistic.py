"""Logistic regression on word counts, fitted on a bounded sample of the corpus."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causal_ate.classifiers.protocol import TrainingInfo
from causal_ate.classifiers.word_level import WordLevel, WordScorer, values_by_word
from causal_ate.errors import UsageError
from causal_ate.estimator.arrays import Floats, Indices
from causal_ate.estimator.lexicon import BagOfWords, Lexicon
from causal_ate.runtime.hashing import id_hashes, mix, seeded_hashes
from causal_ate.table.store import Store

# The sample is drawn at the rate that gives about this many words, so one worker can hold it.
SAMPLE_WORDS = 5_000_000


class Logistic(WordLevel):
    """A logistic regression on the counts of frequent words, fitted on the corpus and its labels."""

    name = "logistic"
    description = "a logistic regression on word counts, fitted on the same texts"

    def training_rows(self, texts: pa.Table, training: TrainingInfo) -> pa.Table:
        """Return a seeded random sample of one bucket's texts, with the columns that `fit` needs.

        The samples of all buckets hold about `SAMPLE_WORDS` words together.
        """
        draws = mix(id_hashes(texts["text_id"].to_pylist()) ^ seeded_hashes(training.seed, ["logistic"]))
        # "copies" is the stored name for the number of times that a text occurs in the corpus.
        return texts.select(["text_id", "copies", "positives", "words"]).filter(
            draws / 2.0**64 * training.occurrences <= SAMPLE_WORDS
        )

    def fit(self, lexicon: Lexicon, rows: Sequence[pa.Table]) -> Lexicon:
        """Fit the regression on the sampled rows, and return the lexicon with each coefficient as a value.

        The penalty is L2 with C = 1. Raises a `UsageError` if the sample has only one label.
        """
        from scipy import sparse
        from sklearn.linear_model import LogisticRegression

        sample = pa.concat_tables(rows).sort_by("text_id")
        texts, words = lexicon.occurrences(sample)
        features = sparse.csr_matrix(
            (lexicon["frequent"][words].astype(float), (texts, words)), (len(sample), len(lexicon))
        )
        # Each distinct text is two rows, one for each label, weighted by its duplicates with that label.
        positives = sample["positives"].to_numpy()
        weights = np.concatenate([sample["copies"].to_numpy() - positives, positives])
        labels = np.repeat([0, 1], len(sample))
        used = weights > 0
        if len(set(labels[used])) < 2:
            raise UsageError(
                "`classifier='logistic'` needs positive and negative texts, and its sample has one kind "
                "only. Check `label_column` and `positive`."
            )
        # Newton steps reach the one optimum, so rounding on another machine cannot move the table.
        model = LogisticRegression(solver="newton-cg", tol=1e-10, max_iter=200)
        model.fit(sparse.vstack([features, features]).tocsr()[used], labels[used], weights[used])
        (values,), (intercept,) = model.coef_, model.intercept_.tolist()
        bag = SummedValues(intercept, float(values.min(initial=0)), float(values.max(initial=0)))
        return replace(lexicon.with_columns(value=values), bag=bag)

    def stored_rows(self, lexicon: Lexicon) -> pa.Table:
        """Return a table of each frequent `word` and its `coefficient`. The intercept's word is null."""
        assert isinstance(lexicon.bag, SummedValues)
        words = lexicon.table.filter(lexicon.table["frequent"])
        coefficients = [lexicon.bag.intercept, *words["value"].to_pylist()]
        return pa.table({"word": [None, *words["word"].to_pylist()], "coefficient": coefficients})

    @classmethod
    def stored_scorer(cls, table: Store) -> WordScorer | None:
        """Return a scorer from the coefficients that a table stores, or None if this copy lacks them."""
        if (rows := table.side_folder("classifier")) is None:
            return None
        is_intercept = pc.field("word").is_null()
        intercept = rows.filter(is_intercept)["coefficient"][0].as_py()
        return WordScorer(
            SummedValues(intercept), values_by_word(rows.filter(~is_intercept), "coefficient"), table.rule
        )


@dataclass(frozen=True)
class SummedValues(BagOfWords):
    """The bag-of-words model whose score is the sigmoid of an intercept plus a text's word values."""

    intercept: float
    # The smallest and the largest coefficient of any word.
    min_value: float = -math.inf
    max_value: float = math.inf

    def rests(self, values: Floats, rows: Indices) -> Floats:
        """Return for each occurrence the logit of its text without it: the intercept plus the other values.

        `values` holds the value of each occurrence, and `rows` the index of its text.
        """
        rests: Floats = self.intercept + np.bincount(rows, weights=values)[rows] - values
        return rests

    def score(self, rest: Any, value: Any) -> Any:
        """Return the sigmoid of a word's value plus the rest of its text, for arrays or tensors."""
        # The clip keeps the power from overflowing.
        return 1 / (1 + np.e ** -(rest + value).clip(min=-60))

    def score_words(self, keys: Sequence[str], values: Mapping[str, float]) -> float:
        """Return a text's probability from the keys of its words. An unknown word adds nothing."""
        return float(self.score(self.intercept, np.float64(math.fsum(values.get(key, 0.0) for key in keys))))

    def phrase_value(self, values: Sequence[float]) -> float:
        """Return the one value that stands for several words, which is the sum of theirs."""
        return math.fsum(values)

    def condensed(self, values: Sequence[float]) -> list[float]:
        """Return a list of one number, the text's logit, from which any phrase's values can be subtracted."""
        return [self.intercept + self.phrase_value(values)]

    def rest_without(self, condensed: list[float], removed: Sequence[float]) -> float:
        """Return a text's logit, which `condensed` holds, minus the values of the `removed` words."""
        return condensed[0] - self.phrase_value(removed)

    def effect_range(self, values: Floats) -> tuple[Floats, Floats]:
        """Return the smallest and the largest effect that words with these values can have in any text."""
        # A step of x in the logit moves a probability by at most tanh(x / 4).
        return np.tanh((values - self.max_value) / 4), np.tanh((values - self.min_value) / 4)
