"""The proxy of a word-level classifier: f(s) − f(s without the word), which is free for every text."""

import numpy as np
import pyarrow as pa

from causal_ate.estimator import equations
from causal_ate.estimator.arrays import Floats
from causal_ate.estimator.arrow_tables import aligned, sum_by
from causal_ate.estimator.duplicates import DISTINCT, Moments
from causal_ate.estimator.estimation import ByLabel, Population, Sample, flips
from causal_ate.estimator.lexicon import BagOfWords, Lexicon
from causal_ate.text.phrases import JOINER

_FALSE_FLAGS = Moments.names("false_flags")
DELETION_SUMS = pa.schema(
    {"word": pa.int64()}
    | dict.fromkeys([*Moments.names("deletion"), "spread", "decisive"], pa.float64())
    | dict.fromkeys([f"{name}_proxy" for name in ByLabel._fields], pa.float64())
    | dict.fromkeys([*_FALSE_FLAGS, *(DISTINCT + name for name in _FALSE_FLAGS)], pa.float64())
)

# The corrections' variance, as fitted on OLID and Stormfront: a share of what one random word would cause,
# and a share of the squared deletion term for replacements of like meaning.
_RANDOM_SHARE = 0.35
_SYNONYM_SHARE = 0.02
_RETURNING_SHARE = 0.2


def deletions(bag: BagOfWords, rests: Floats, values: Floats, flag_at: float) -> tuple[Floats, Floats]:
    """What deleting words with these values does to the score, and to the decision."""
    scores = bag.score(rests, values), bag.score(rests, np.zeros(1))
    return equations.replacement_effect(*scores), flips(*scores, flag_at)


def with_phrase_values(lexicon: Lexicon) -> Lexicon:
    assert lexicon.bag
    values = lexicon["value"].copy()
    for place in np.flatnonzero(lexicon.is_phrase).tolist():
        values[place] = lexicon.bag.joined(lexicon.values_of(lexicon.words[place].split(JOINER)))
    return lexicon.with_columns(value=values)


def deletion_sums(texts: pa.Table, lexicon: Lexicon, flag_at: float) -> pa.Table:
    """`DELETION_SUMS` over every context."""
    assert lexicon.bag
    rows, words, rests = lexicon.contexts(texts)
    copies, positives = (texts[name].to_numpy()[rows] for name in ("copies", "positives"))
    deletion, flipped = deletions(lexicon.bag, rests, lexicon["value"][words], flag_at)
    spread = _RANDOM_SHARE * _by_random_word(lexicon.bag, lexicon, rests) + _SYNONYM_SHARE * deletion**2
    # The positive texts whose score the word raises: those that break the paper's second assumption.
    decisive = positives * (deletion > 0)
    terms = ByLabel.terms(deletion, flipped, positives / copies)
    sums = {"word": words, "spread": spread, "decisive": decisive}
    sums |= {f"{name}_proxy": copies * term for name, term in terms._asdict().items()}
    for name, weights, values in (
        ("deletion", copies, deletion),
        ("false_flags", copies, terms.false_flags),
        (DISTINCT + "false_flags", np.ones(len(rows)), terms.false_flags),
    ):
        sums |= zip(Moments.names(name), Moments.terms(weights, values), strict=True)
    return sum_by(pa.table(sums, schema=DELETION_SUMS), ["word"])


def _by_random_word(bag: BagOfWords, lexicon: Lexicon, rests: Floats) -> Floats:
    """The mean squared change in score when a random word of the corpus joins these contexts."""
    values, n_texts = (lexicon[name][~lexicon.is_phrase] for name in ("value", "n_texts"))
    shares, edges = np.histogram(values, bins=200, weights=n_texts / n_texts.sum())
    # Rounded, so that a context's result does not depend on which others share its batch.
    levels, level_of = np.unique(rests.round(3), return_inverse=True)
    levels, middles = levels[:, None], (edges[None, :-1] + edges[None, 1:]) / 2
    changes = bag.score(levels, middles) - bag.score(levels, np.zeros(1))
    squares: Floats = (changes**2 @ shares)[level_of]
    return squares


def with_deletions(lexicon: Lexicon, sums: pa.Table) -> Lexicon:
    """Adds what deleting each word does over all of its texts, and the variance expected of the rest."""
    sums = aligned(sums, "word", pa.array(np.arange(len(lexicon))))
    columns = {name: sums[name].fill_null(0.0).to_numpy() for name in DELETION_SUMS.names[1:]}
    deletion, n_texts = Moments(*map(columns.pop, Moments.names("deletion"))), lexicon["n_texts"]
    return lexicon.with_columns(
        deletion_mean=deletion.sum / n_texts,
        deletion_scatter=lexicon.weights.scatter(deletion),
        expected_variance=columns.pop("spread") / lexicon["n_distinct"],
        decisive_share=columns.pop("decisive") / n_texts,
        **columns,
    )


def population(words: Lexicon) -> Population:
    known = (words[name] for name in ("deletion_mean", "deletion_scatter", "expected_variance"))
    return Population(words.weights.n, *known)


def population_of_flags(words: Lexicon, sample: Sample) -> Population:
    """For the share of a word's texts that are harmless and flagged because of it."""
    weights, flags = words.weights, Moments(*(words[name] for name in _FALSE_FLAGS))
    mean, scatter = flags.sum / weights.total, weights.scatter(flags)
    # A word's few sampled texts may hold no negative one, so all the words say what to expect of those.
    negative = 1 - words["n_positive"] / words["n_texts"]
    squares = sample.correction_scatter + sample.correction**2 / sample.n
    expected = negative * (squares.sum() + 1) / (negative @ sample.n + 1)
    # A replacement may also give back any flag that the deletion takes away.
    return Population(weights.n, mean, scatter, expected + _RETURNING_SHARE * (scatter / weights.n + mean**2))
