"""Logistic regression on word counts, fitted on a bounded sample of the corpus."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causal_ate.classifiers.protocol import Training
from causal_ate.classifiers.word_level import WordLevel, WordScorer, by_word
from causal_ate.errors import UsageError
from causal_ate.estimator.arrays import Floats, Indices
from causal_ate.estimator.lexicon import BagOfWords, Lexicon
from causal_ate.runtime.hashing import id_hashes, mix, seeded_hashes
from causal_ate.table.store import Store

# The sample is drawn at the rate that gives about this many words, so one worker can hold it.
SAMPLE_WORDS = 5_000_000


class Logistic(WordLevel):
    name = "logistic"
    description = "a logistic regression on word counts, fitted on the same texts"

    def training_rows(self, texts: pa.Table, training: Training) -> pa.Table:
        draws = mix(id_hashes(texts["text_id"].to_pylist()) ^ seeded_hashes(training.seed, ["logistic"]))
        return texts.select(["text_id", "copies", "positives", "words"]).filter(
            draws / 2.0**64 * training.occurrences <= SAMPLE_WORDS
        )

    def fit(self, lexicon: Lexicon, rows: Sequence[pa.Table]) -> Lexicon:
        """Gives each frequent word its coefficient as its value, under an L2 penalty with C = 1."""
        from scipy import sparse
        from sklearn.linear_model import LogisticRegression

        sample = pa.concat_tables(rows).sort_by("text_id")
        texts, words = lexicon.occurrences(sample)
        features = sparse.csr_matrix(
            (lexicon["frequent"][words] * 1.0, (texts, words)), (len(sample), len(lexicon))
        )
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
        bag = Summed(intercept, float(values.min(initial=0)), float(values.max(initial=0)))
        return replace(lexicon.with_columns(value=values), bag=bag)

    def stored_rows(self, lexicon: Lexicon) -> pa.Table:
        assert isinstance(lexicon.bag, Summed)
        words = lexicon.table.filter(lexicon.table["frequent"])
        coefficients = [lexicon.bag.intercept, *words["value"].to_pylist()]
        return pa.table({"word": [None, *words["word"].to_pylist()], "coefficient": coefficients})

    @classmethod
    def stored_scorer(cls, table: Store) -> WordScorer | None:
        if (rows := table.side_folder("classifier")) is None:
            return None
        is_intercept = pc.field("word").is_null()
        intercept = rows.filter(is_intercept)["coefficient"][0].as_py()
        return WordScorer(Summed(intercept), by_word(rows.filter(~is_intercept), "coefficient"), table.rule)


@dataclass(frozen=True)
class Summed(BagOfWords):
    intercept: float
    least_value: float = -math.inf
    greatest_value: float = math.inf

    def rests(self, values: Floats, rows: Indices) -> Floats:
        rests: Floats = self.intercept + np.bincount(rows, weights=values)[rows] - values
        return rests

    def score(self, rest: Any, value: Any) -> Any:
        return 1 / (1 + np.e ** -(rest + value).clip(min=-60))

    def score_words(self, keys: Sequence[str], values: Mapping[str, float]) -> float:
        return float(self.score(self.intercept, np.float64(math.fsum(values.get(key, 0.0) for key in keys))))

    def joined(self, values: Sequence[float]) -> float:
        return math.fsum(values)

    def condensed(self, values: Sequence[float]) -> list[float]:
        return [self.intercept + self.joined(values)]

    def rest_without(self, condensed: list[float], removed: Sequence[float]) -> float:
        return condensed[0] - self.joined(removed)

    def effect_range(self, values: Floats) -> tuple[Floats, Floats]:
        # A step of x in the logit moves a probability by at most tanh(x / 4).
        return np.tanh((values - self.greatest_value) / 4), np.tanh((values - self.least_value) / 4)
