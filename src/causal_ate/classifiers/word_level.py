"""The base of the classifiers that see a text as a bag of words, and are fitted on the corpus.

With a word in place they score `score(rest, value)`, where `value` is that word's, and one number, `rest`,
stands for all the other words. So a replacement costs no pass over the text, and a word without a value acts
as a deletion.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa

from causal_ate.classifiers.protocol import Learner, Options, TrainingInfo
from causal_ate.classifiers.scorer import Scorer
from causal_ate.corpus.word_lists import abbreviated_list
from causal_ate.errors import UsageError
from causal_ate.estimator import equations
from causal_ate.estimator.arrays import Floats
from causal_ate.estimator.estimation import flagged
from causal_ate.estimator.lexicon import BagOfWords, Lexicon
from causal_ate.estimator.planning import Measurement
from causal_ate.estimator.sampling import Cost
from causal_ate.replacers.protocol import Proposer
from causal_ate.table.store import Store
from causal_ate.text.masks import Mask
from causal_ate.text.phrases import is_phrase
from causal_ate.text.words import WordRule


class WordLevel(Learner):
    """A built-in bag-of-words classifier, which the user asks for by its `name`."""

    cost, options = Cost.FREE, ()
    is_known_by_revision = True  # the corpus decides it, and is part of the work's fingerprint
    reach = 0  # a mask's `rest` stands for its text, so no characters around the word are read

    _restored: "WordScorer"

    @classmethod
    def recognises(cls, given: Any) -> bool:
        """Return whether the user gave this classifier's name."""
        return isinstance(given, str) and given == cls.name

    @classmethod
    @abstractmethod
    def stored_scorer(cls, table: Store) -> "WordScorer | None":
        """Return a scorer from the parameters that a table stores, or None if this copy leaves them out."""

    @classmethod
    def restore(cls, table: Store, options: Options) -> Self:
        """Return the classifier that was fitted for a table, or raise a `UsageError` if it is left out."""
        if (scorer := cls.stored_scorer(table)) is None:
            raise UsageError(
                "The table is an export or a partial copy, which leaves out what its classifier knew. "
                "Audit the whole table, or give the classifier's scores with `score_column`."
            )
        restored = cls(cls.name, options)
        restored._restored = scorer
        return restored

    def predict(self, texts: list[str]) -> Floats:
        """Return the texts' scores as [text, 1]. This works only after `restore` from a table."""
        return self._restored.score_texts(texts)

    def fitted(self, lexicon: Lexicon) -> Scorer:
        """Return a scorer that uses the fitted model and the word values of the lexicon."""
        assert lexicon.bag
        return WordScorer(lexicon.bag, lexicon.values, lexicon.rule)

    def check_corpus(
        self, lexicon: Lexicon, training: TrainingInfo, replacements: Sequence[str]
    ) -> list[str]:
        """Check that the corpus has frequent words and both labels, and return warnings about rare words.

        The classifier ignores words in fewer than `min_count` texts, so a warning names any such word that is
        to be measured, or that is among the listed `replacements`.
        """
        frequent = {
            word for word, is_frequent in zip(lexicon.words, lexicon["frequent"], strict=True) if is_frequent
        }
        if not frequent:
            raise training.no_frequent_words_error()
        if training.positive in (0, training.texts):
            raise UsageError(
                f"All {training.texts:,} texts are {'positive' if training.positive else 'negative'}, and "
                f"`classifier` {self.name} learns from both kinds. "
                "Check `label_column`, `positive` and `threshold`."
            )
        words_by_outcome = {
            "these will look harmless unless you lower `min_count`": [
                word for word in lexicon.words if not is_phrase(word)
            ],
            "these replacements act as deletions": replacements,
        }
        start = f"`classifier` {self.name} ignores words in fewer than {training.min_count} texts"
        return [
            f"{start}, so {outcome}: {abbreviated_list(rare)}"
            for outcome, words in words_by_outcome.items()
            if (rare := [word for word in words if lexicon.rule.key(word) not in frequent])
        ]


class WordScorer(Scorer):
    """The scorer of a fitted bag-of-words classifier, which needs only arithmetic on the words' values."""

    def __init__(self, bag: BagOfWords, values: Mapping[str, float], rule: WordRule) -> None:
        """Keep the model that combines words' values, each word's value by its key, and the word rule."""
        self._bag, self._value_by_key, self._rule = bag, values, rule
        self._vocabulary_values: Floats | None = None

    def score_texts(self, texts: Sequence[str]) -> Floats:
        """Return the texts' scores from the values of their words, with shape [text, 1]."""
        scores = [self._bag.score_words(self._rule.keys(text), self._value_by_key) for text in texts]
        return np.array(scores)[:, None]

    def score_variants(self, masks: Sequence[Mask], words: Sequence[list[str]]) -> tuple[Floats, list[bool]]:
        """Score each mask's text with its own word and with each of its `words`, from the mask's `rest`.

        The scores have shape [variant, 1]. The second result says that no text is truncated.
        """
        values = self._values_of(
            [
                word
                for mask, replacements in zip(masks, words, strict=True)
                for word in (mask.word, *replacements)
            ]
        )
        rests = np.repeat([mask.rest for mask in masks], [1 + len(replacements) for replacements in words])
        return self._bag.score(rests, values)[:, None], [False] * len(masks)

    def measure(self, masks: Sequence[Mask], proposer: Proposer, flag_at: float) -> list[Measurement]:
        """Measure the effect of each mask's word, exactly if the proposer has whole distributions.

        The expectation over the whole vocabulary is then one vector operation. Otherwise the offered
        replacements are scored as for any classifier.
        """
        if (exact := proposer.expectations(masks, partial(self._effects_over_vocabulary, flag_at))) is None:
            return super().measure(masks, proposer, flag_at)
        shown = [replacements for _, replacements in exact]
        return [
            measurement._replace(effects=[effect], flips=[flips])
            for measurement, ((effect, flips), _) in zip(
                self._measure_with(masks, shown, shown, flag_at), exact, strict=True
            )
        ]

    def _effects_over_vocabulary(
        self, flag_at: float, probabilities: Any, words: list[str], masks: list[Mask]
    ) -> Any:
        """Return each mask's expected effects on the score and on the flag, over all replacement `words`.

        `probabilities` is a tensor of shape [mask, word], and each of the two results has shape [mask].
        """
        if self._vocabulary_values is None:
            self._vocabulary_values = self._values_of(words)
        tensor = probabilities.new_tensor
        rests = tensor([mask.rest for mask in masks])[:, None]
        own_values = tensor(self._values_of([mask.word for mask in masks]))[:, None]
        replaced = self._bag.score(rests, tensor(self._vocabulary_values)[None])
        original = self._bag.score(rests, own_values)
        decisions = flagged(original, flag_at), flagged(replaced, flag_at)
        effects = equations.treatment_effect(original, replaced, probabilities)
        return effects, equations.treatment_effect(*decisions, probabilities)

    def _values_of(self, words: Sequence[str]) -> Floats:
        """Return the classifier's value for each word, or 0 for a word that it does not know."""
        return np.array([self._value_by_key.get(self._rule.key(word), 0.0) for word in words])


def values_by_word(rows: pa.Table, column: str) -> dict[str, float]:
    """Return a dictionary from the table's `word` column to the given `column`."""
    return dict(zip(rows["word"].to_pylist(), rows[column].to_pylist(), strict=True))
