"""The proxy for a word-level classifier: the effect of deleting the word, f(s) − f(s without the word).

It takes only arithmetic, so it is computed for every text, and not just for a sample.
"""

import numpy as np
import pyarrow as pa

from causal_ate.estimator import equations
from causal_ate.estimator.arrays import Floats
from causal_ate.estimator.arrow_tables import rows_for_keys, sum_by
from causal_ate.estimator.duplicates import DISTINCT, Moments
from causal_ate.estimator.estimation import DerivedEffects, Population, Sample, decision_effects
from causal_ate.estimator.lexicon import BagOfWords, Lexicon
from causal_ate.text.phrases import PHRASE_SEPARATOR

_DELETION_COLUMNS = Moments.column_names("deletion")
_FALSE_FLAG_COLUMNS = Moments.column_names("false_flags")
# There is a row of sums for each measured word, and `word` is its index in the lexicon.
DELETION_SUMS = pa.schema(
    {"word": pa.int64()}
    | dict.fromkeys([*_DELETION_COLUMNS, "correction_variance", "raised_positives"], pa.float64())
    | dict.fromkeys([f"{name}_proxy" for name in DerivedEffects._fields], pa.float64())
    | dict.fromkeys([*_FALSE_FLAG_COLUMNS, *(DISTINCT + name for name in _FALSE_FLAG_COLUMNS)], pa.float64())
)

# The variance of the corrections is predicted as the sum of two parts, whose weights were fitted on OLID and
# Stormfront. The first is this share of the mean squared change that one random word would cause.
_RANDOM_WORD_SHARE = 0.35
# The second is this share of the squared deletion effect, and stands for replacements of like meaning.
_SYNONYM_SHARE = 0.02
# A replacement may give back a flag that the deletion takes away. This share of such flags is allowed for.
_RESTORED_FLAG_SHARE = 0.2


def deletion_effects(bag: BagOfWords, rests: Floats, values: Floats, flag_at: float) -> tuple[Floats, Floats]:
    """Return the effect of deleting a word from each text, first on the score and then on the decision.

    `values` holds the word's value in the classifier `bag`, and `rests` what the text's other words give it.
    """
    original, deleted = bag.score(rests, values), bag.score(rests, np.zeros(1))
    return equations.replacement_effect(original, deleted), decision_effects(original, deleted, flag_at)


def with_phrase_values(lexicon: Lexicon) -> Lexicon:
    """Return the lexicon with each phrase's `value` set to the combined value of its words."""
    assert lexicon.bag
    values = lexicon["value"].copy()
    for index in np.flatnonzero(lexicon.is_phrase).tolist():
        values[index] = lexicon.bag.phrase_value(
            lexicon.values_of(lexicon.words[index].split(PHRASE_SEPARATOR))
        )
    return lexicon.with_columns(value=values)


def deletion_sums(texts: pa.Table, lexicon: Lexicon, flag_at: float) -> pa.Table:
    """Sum the effects of deleting each measured word, over all of one bucket's `texts` that contain it.

    The result has the schema `DELETION_SUMS`, and the results of several buckets can be added up.
    """
    assert lexicon.bag
    rows, words, rests = lexicon.contexts(texts)
    copies, positives = (texts[name].to_numpy()[rows] for name in ("copies", "positives"))
    effects, flips = deletion_effects(lexicon.bag, rests, lexicon["value"][words], flag_at)
    random_word_squares = _squared_change_by_random_word(lexicon.bag, lexicon, rests)
    derived = DerivedEffects.from_effects(effects, flips, positives / copies)
    sums = {
        "word": words,
        "correction_variance": _RANDOM_WORD_SHARE * random_word_squares + _SYNONYM_SHARE * effects**2,
        # A positive text whose score the word raises breaks the second assumption of Theorem 1.
        "raised_positives": np.where(effects > 0, positives, 0),
    }
    sums |= {f"{name}_proxy": copies * term for name, term in derived._asdict().items()}
    for name, weights, values in (
        ("deletion", copies, effects),
        ("false_flags", copies, derived.false_flags),
        (DISTINCT + "false_flags", np.ones(len(rows)), derived.false_flags),
    ):
        sums |= zip(Moments.column_names(name), Moments.terms(weights, values), strict=True)
    return sum_by(pa.table(sums, schema=DELETION_SUMS), ["word"])


def _squared_change_by_random_word(bag: BagOfWords, lexicon: Lexicon, rests: Floats) -> Floats:
    """Return, for each text, the mean squared change in its score when a random word is added to it.

    Each of `rests` stands for one text. The word is drawn from the lexicon by its number of texts.
    """
    values, n_texts = (lexicon[name][~lexicon.is_phrase] for name in ("value", "n_texts"))
    shares, edges = np.histogram(values, bins=200, weights=n_texts / n_texts.sum())
    midpoints = (edges[None, :-1] + edges[None, 1:]) / 2
    # The rests are rounded to a fixed grid, so that a text's result does not depend on the rest of its batch.
    distinct_rests, rest_indices = np.unique(rests.round(3), return_inverse=True)
    distinct_rests = distinct_rests[:, None]
    changes = bag.score(distinct_rests, midpoints) - bag.score(distinct_rests, np.zeros(1))
    mean_squares: Floats = (changes**2 @ shares)[rest_indices]
    return mean_squares


def with_deletions(lexicon: Lexicon, sums: pa.Table) -> Lexicon:
    """Return the lexicon with the statistics of deleting each word from all of its texts.

    `sums` holds the whole corpus's `DELETION_SUMS`. The new columns are the mean effect and its sum of
    squares, the variance predicted for the corrections, the share of texts that break the second assumption
    of Theorem 1, and the other sums as they are.
    """
    sums = rows_for_keys(sums, "word", pa.array(np.arange(len(lexicon))))
    columns = {name: sums[name].fill_null(0.0).to_numpy() for name in DELETION_SUMS.names if name != "word"}
    moments = Moments(*map(columns.pop, _DELETION_COLUMNS))
    n_texts = lexicon["n_texts"]
    return lexicon.with_columns(
        deletion_mean=moments.sum / n_texts,
        deletion_sum_of_squares=lexicon.weight_sums.sum_of_squares(moments),
        expected_variance=columns.pop("correction_variance") / lexicon["n_distinct"],
        raised_positive_share=columns.pop("raised_positives") / n_texts,
        **columns,
    )


def deletion_population(words: Lexicon) -> Population:
    """Return the statistics of the deletion effects on the score, over all of each word's texts.

    `words` must have the columns that `with_deletions` adds.
    """
    return Population(
        words.weight_sums.effective_n,
        words["deletion_mean"],
        words["deletion_sum_of_squares"],
        words["expected_variance"],
    )


def false_flag_population(words: Lexicon, sample: Sample) -> Population:
    """Return the statistics of the false alarms that deleting each word removes, over all of its texts.

    Their mean is the proxy for the share of a word's texts that are harmless and are flagged because of it.
    `sample` holds the sampled corrections to that proxy, from which their variance is predicted.
    """
    weights = words.weight_sums
    moments = Moments(*(words[name] for name in _FALSE_FLAG_COLUMNS))
    mean, sum_of_squares = moments.sum / weights.sum_w, weights.sum_of_squares(moments)
    # A word's few sampled texts may include no negative one, so the mean squared correction of a negative
    # text is pooled over all the words.
    negative_share = 1 - words["n_positive"] / words["n_texts"]
    squared_corrections = sample.correction_sum_of_squares + sample.correction_sum**2 / sample.n
    pooled_variance = negative_share * (squared_corrections.sum() + 1) / (negative_share @ sample.n + 1)
    restored_variance = _RESTORED_FLAG_SHARE * (sum_of_squares / weights.effective_n + mean**2)
    return Population(weights.effective_n, mean, sum_of_squares, pooled_variance + restored_variance)
