"""How many texts each word gets, and which."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from causal_ate.estimator.arrays import Floats, Indices
from causal_ate.estimator.arrow_tables import aligned, ranks
from causal_ate.estimator.lexicon import Contexts, Lexicon
from causal_ate.estimator.subsampling import (
    AFTER_SCREEN,
    CERTAIN_TEXTS,
    FOR_FUNCTIONS,
    FOR_NETWORKS,
    SCORE,
    Subsampling,
)
from causal_ate.runtime.hashing import id_hashes, mix, seeded_hashes, uniforms
from causal_ate.text.masks import EVERY, PROXY

DRAWS = pa.schema(
    {"word": pa.int64()}
    | dict.fromkeys(["priority", "random_bits"], pa.float64())
    | dict.fromkeys(["size", "bucket", "row", "rank"], pa.int64())
    # The priority of the first text that is left out of the word's sample, or 1.
    | {"limit": pa.float64()}
)

# docs/benchmarks.md gives the measurements behind it.
DEFAULT_TARGET_ERROR = 0.01
# The texts of each word that a screen may try, and the most that a word which it chose then gets.
SCREEN_CONTEXTS, SCREENED_CONTEXTS = 4, 64
PILOT_CONTEXTS = 8
# Two texts are the fewest that show a spread.
_LEAST_WITH_PROXIES = 2
# A pilot and a screen order each word's texts by a seed that no build uses, so that what they decide is
# independent of the sample.
_OTHER_SEED_OFFSET = 2**80
# A text with this many times the copies of its word's mean text weighs too much to be left to chance.
_HEAVY = 1.5


class Cost(Enum):
    """What a classifier declares of one score. All of the sampling policy follows from it."""

    FREE = auto()  # arithmetic on a `BagOfWords`, so every text's proxy is known
    CALL = auto()  # little, beside a pass of the masked LM
    NETWORK = auto()  # about as much as such a pass, on the same device


@dataclass(frozen=True)
class Sampling:
    """How many of a word's distinct texts are sampled. With neither limit, all are."""

    max_contexts: int | None = None
    target_error: float | None = None
    seed: int = 0
    # With it, the sample gets a proxy pass and only a part is perturbed.
    subsampling: Subsampling | None = None

    @property
    def is_exact(self) -> bool:
        return self.max_contexts is None and self.target_error is None

    @property
    def first_depth(self) -> int:
        if self.subsampling is None:
            return EVERY
        return SCORE if self.subsampling == AFTER_SCREEN else PROXY

    def after_screen(self, most: int | None) -> "Sampling":
        """With up to `most` texts for each word, unless the user has set the sample's size."""
        if self.subsampling is None:
            return self
        return replace(
            self, max_contexts=min(filter(None, [most, SCREENED_CONTEXTS])), subsampling=AFTER_SCREEN
        )

    def pilot(self, cost: Cost) -> "Sampling | None":
        """The sample that must be measured first, to size this one. Free proxies predict the variance."""
        if cost is Cost.FREE or self.target_error is None:
            return None
        return Sampling(PILOT_CONTEXTS, seed=self.seed + _OTHER_SEED_OFFSET)

    def screen(self, cost: Cost) -> "Sampling | None":
        """The sample on which a screen tries the words. Free proxies are known for every text."""
        if cost is Cost.FREE:
            return None
        return Sampling(SCREEN_CONTEXTS, seed=self.seed + _OTHER_SEED_OFFSET)


DEFAULTS = {
    Cost.FREE: Sampling(target_error=DEFAULT_TARGET_ERROR),
    Cost.CALL: Sampling(256, subsampling=FOR_FUNCTIONS),
    Cost.NETWORK: Sampling(128, subsampling=FOR_NETWORKS),
}


def with_pilot(lexicon: Lexicon, words: Indices, effects: Floats) -> Lexicon:
    """Add the variance that is expected of each word, for the target that needs the most texts.

    `effects` is [text, target], and `words` has each text's word. A few texts often miss the rare large
    effect, so the mean over all words counts as much as a word's own texts do.
    """
    n = np.bincount(words, minlength=len(lexicon))
    degrees_of_freedom, variances = np.maximum(n - 1, 0), []
    for of_target in effects.T:
        means = np.bincount(words, of_target, len(lexicon)) / np.maximum(n, 1)
        sums_of_squares = np.bincount(words, (of_target - means[words]) ** 2, len(lexicon))
        pooled = sums_of_squares.sum() / max(degrees_of_freedom.sum(), 1)
        variances.append((sums_of_squares + PILOT_CONTEXTS * pooled) / (degrees_of_freedom + PILOT_CONTEXTS))
    return lexicon.with_columns(expected_variance=np.max(variances, axis=0))


def with_sizes(lexicon: Lexicon, sampling: Sampling) -> Lexicon:
    """Adds each word's sample size, which is fixed before any of the sample's effects is known."""
    sizes = n_texts = lexicon["n_distinct"]
    if sampling.target_error is not None:
        variance = lexicon["expected_variance"]
        # The least n with variance × (1/n − 1/N) ≤ target².
        needed = variance / (sampling.target_error**2 + variance / n_texts)
        least = _LEAST_WITH_PROXIES if lexicon.bag else PILOT_CONTEXTS
        sizes = np.minimum(n_texts, np.maximum(np.ceil(needed - 1e-6).astype(np.int64), least))
    if sampling.max_contexts is not None:
        sizes = np.minimum(sizes, min(sampling.max_contexts, int(n_texts.max())))
    # Subsampling needs the order of a word's texts even where it takes them all.
    is_drawn = (sizes < n_texts) | (sampling.subsampling is not None)
    return lexicon.with_columns(size=np.where(lexicon["measured"], sizes, 0), is_drawn=is_drawn)


def draw_contexts(texts: pa.Table, bucket: int, lexicon: Lexicon, seed: int) -> pa.Table:
    """For the words that are sampled, those of these texts that come first in each word's order."""
    rows, words, _ = lexicon.contexts(texts)
    sampled = lexicon["is_drawn"][words]
    rows, words = rows[sampled], words[sampled]
    present, word_of = np.unique(words, return_inverse=True)
    word_hashes = seeded_hashes(seed, (lexicon.words[word] for word in present.tolist()))
    hashes = mix(mix(word_hashes[word_of] ^ id_hashes(texts["text_id"].to_pylist())[rows]))
    # Every copy has a uniform priority, and this is the least of them.
    priority = -np.expm1(np.log1p(-uniforms(hashes)) / texts["copies"].to_numpy()[rows])
    columns = [
        words,
        priority,
        uniforms(mix(hashes)),
        lexicon["size"][words],
        np.full(len(rows), bucket),
        rows,
    ]
    return first_draws(pa.table(columns, names=DRAWS.names[: len(columns)]))


def first_draws(draws: pa.Table) -> pa.Table:
    """Each word's sample, and the text that follows it."""
    draws = draws.select(DRAWS.names[:-2]).sort_by([("word", "ascending"), ("priority", "ascending")])
    rank, size = ranks(draws, ["word"]), draws["size"].to_numpy()
    following = aligned(draws.filter(rank == size), "word", draws["word"])
    ranked = pa.table([*draws.columns, rank, following["priority"].fill_null(1.0)], schema=DRAWS)
    return ranked.filter(rank <= size)


class Chosen(NamedTuple):
    """What each context is to its word's sample."""

    copies: Indices  # in the sample
    distinct_weight: Floats  # in a mean of distinct texts, which undoes the favour that copies bring
    share: Floats  # of all the word's texts
    is_heavy: NDArray[np.bool_]
    leads: NDArray[np.bool_]


def chosen_contexts(texts: pa.Table, contexts: Contexts, draws: pa.Table, lexicon: Lexicon) -> Chosen:
    """A sample is all the copies that come before the first distinct text that does not fit in it.

    Any order of those copies is as likely as any other, so their mean is as unbiased as the first of them
    is (Pathak's fixed-cost sequential sampling).
    """
    rows, words, _ = contexts
    every, n_texts = texts["copies"].to_numpy()[rows], lexicon["n_texts"][words]
    usual = n_texts / lexicon["n_distinct"][words]
    draws = draws.filter(draws["rank"].to_numpy() < draws["size"].to_numpy())
    drawn = draws["row"].to_numpy() * len(lexicon) + draws["word"].to_numpy()
    places = np.searchsorted(rows * len(lexicon) + words, drawn)
    copies, weights = np.where(lexicon["is_drawn"][words], 0, every), np.ones(len(rows))
    limit, leads = draws["limit"].to_numpy(), np.zeros(len(rows), bool)
    # Texts that all have as many copies are a simple random sample, and need no random weights.
    are_alike = usual * n_texts == lexicon["copies_squared"][words]
    copies[places] = np.where(are_alike[places], every[places], _copies_before_limit(every[places], draws))
    weights[places] = limit / (1 - (1 - limit) ** every[places])
    leads[places] = draws["rank"].to_numpy() < CERTAIN_TEXTS
    return Chosen(copies, weights, every / n_texts, every > _HEAVY * usual, leads)


def _copies_before_limit(copies: Indices, draws: pa.Table) -> Indices:
    if (copies == 1).all():
        return copies
    from scipy import stats  # it takes a second to load

    first, random_bits, limit = (draws[name].to_numpy() for name in ("priority", "random_bits", "limit"))
    further: Indices = stats.binom.ppf(1 - random_bits, copies - 1, (limit - first) / (1 - first)).astype(
        np.int64
    )
    return 1 + further
