"""The first phase of sampling: how many of its texts each word gets, and which.

Each of a word's texts has a *priority*, which is a hash of the seed, the word and the text. The sample is the
texts with the lowest priorities. So it does not depend on the order of the rows or on the number of workers,
and a larger sample extends a smaller one.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from causal_ate.estimator.arrays import Booleans, Floats, Indices
from causal_ate.estimator.arrow_tables import ranks_within_groups, rows_for_keys
from causal_ate.estimator.lexicon import Contexts, Lexicon
from causal_ate.estimator.subsampling import (
    AFTER_SCREEN,
    CERTAIN_TEXTS,
    FOR_FUNCTIONS,
    FOR_NETWORKS,
    Subsampling,
)
from causal_ate.runtime.hashing import id_hashes, mix, seeded_hashes, uniforms
from causal_ate.text.masks import Depth

# A draw is one text that is in the running for one word's sample.
DRAWS = pa.schema(
    {
        "word": pa.int64(),  # The word's row in the lexicon.
        "priority": pa.float64(),
        "random_bits": pa.float64(),  # A second uniform number, which is independent of the priority.
        "size": pa.int64(),  # The size of the word's sample.
        "bucket": pa.int64(),
        "row": pa.int64(),  # The text's row in its bucket.
        "rank": pa.int64(),  # The text's rank among the word's texts, by priority.
        "limit": pa.float64(),  # The priority of the first text that is left out of the sample, or 1.
    }
)
_UNRANKED_COLUMNS = [name for name in DRAWS.names if name not in ("rank", "limit")]

# This is the standard error that sampling may add to a word-level classifier's ATEs. docs/benchmarks.md gives
# the measurements behind it.
DEFAULT_TARGET_ERROR = 0.01
# A screen may try a word in this many texts.
SCREEN_CONTEXTS = 4
# A word that the screen chose is then measured in at most this many.
SCREENED_CONTEXTS = 64
# A pilot estimates a word's variance from this many texts.
PILOT_CONTEXTS = 8
# A word-level classifier's sample has at least two texts, which are the fewest that show a variance.
_MIN_WORD_LEVEL_SAMPLE = 2
# A pilot and a screen order each word's texts by a seed that no build uses, so that what they decide is
# independent of the sample.
_OTHER_SEED_OFFSET = 2**80
# A text is *heavy* if it has over this many times the duplicates of its word's mean text. It then weighs too
# much to be left to chance.
_HEAVY_RATIO = 1.5


class Cost(Enum):
    """What one score costs, as the classifier declares it. The whole sampling policy follows from this."""

    FREE = auto()  # A score is arithmetic on a `BagOfWords`, so every text's proxy is known.
    CALL = auto()  # A score costs little beside a pass of the masked LM.
    NETWORK = auto()  # A score costs about as much as such a pass, on the same device.


@dataclass(frozen=True)
class Sampling:
    """A policy for how many of a word's distinct texts are sampled. With neither limit, all of them are.

    Attributes:
        max_contexts: The largest number of texts for one word.
        target_error: The standard error that sampling may add to a word's ATE.
        seed: The seed of the texts' priorities.
        subsampling: If it is set, the sample gets a first pass, and only a part of it is then perturbed.
    """

    max_contexts: int | None = None
    target_error: float | None = None
    seed: int = 0
    subsampling: Subsampling | None = None

    @property
    def is_exact(self) -> bool:
        """Whether every text is measured, because neither limit is set."""
        return self.max_contexts is None and self.target_error is None

    @property
    def first_depth(self) -> Depth:
        """The work that every sampled mask gets at first: all its replacements, a proxy, or only a score."""
        if self.subsampling is None:
            return Depth.ALL_REPLACEMENTS
        return Depth.SCORE_ONLY if self.subsampling == AFTER_SCREEN else Depth.PROXY_ONLY

    def after_screen(self, max_texts: int | None) -> "Sampling":
        """Return the cheaper policy for the words that a screen chose, with up to `max_texts` texts for each.

        A policy with no subsampling, such as one whose size the user has set, is returned unchanged.
        """
        if self.subsampling is None:
            return self
        max_contexts = min(max_texts, SCREENED_CONTEXTS) if max_texts else SCREENED_CONTEXTS
        return replace(self, max_contexts=max_contexts, subsampling=AFTER_SCREEN)

    def pilot(self, cost: Cost) -> "Sampling | None":
        """Return the policy of the pilot sample that estimates each word's variance, or None for no pilot.

        Only a target error needs the variances, and a word-level classifier's proxies predict them for free.
        """
        if cost is Cost.FREE or self.target_error is None:
            return None
        return Sampling(PILOT_CONTEXTS, seed=self.seed + _OTHER_SEED_OFFSET)

    def screen(self, cost: Cost) -> "Sampling | None":
        """Return the policy of the small sample in which a screen tries the words.

        The result is None for a word-level classifier, whose free proxies rank the words without one.
        """
        if cost is Cost.FREE:
            return None
        return Sampling(SCREEN_CONTEXTS, seed=self.seed + _OTHER_SEED_OFFSET)


DEFAULTS = {
    Cost.FREE: Sampling(target_error=DEFAULT_TARGET_ERROR),
    Cost.CALL: Sampling(max_contexts=256, subsampling=FOR_FUNCTIONS),
    Cost.NETWORK: Sampling(max_contexts=128, subsampling=FOR_NETWORKS),
}


def with_pilot(lexicon: Lexicon, words: Indices, effects: Floats) -> Lexicon:
    """Return the lexicon with each word's `expected_variance`, estimated from the effects in a pilot sample.

    A few texts often miss the rare large effect, so each word's variance is shrunk towards the pooled
    variance of all the words, which counts about as much as its own texts. The largest over the targets is
    taken.

    Args:
        lexicon: The words.
        words: The lexicon's row for the word of each pilot text.
        effects: The measured effects, with shape [text, target].
    """
    n = np.bincount(words, minlength=len(lexicon))
    degrees_of_freedom = np.maximum(n - 1, 0)
    variances = []
    for target_effects in effects.T:
        means = np.bincount(words, target_effects, len(lexicon)) / np.maximum(n, 1)
        sums_of_squares = np.bincount(words, (target_effects - means[words]) ** 2, len(lexicon))
        pooled = sums_of_squares.sum() / max(degrees_of_freedom.sum(), 1)
        variances.append((sums_of_squares + PILOT_CONTEXTS * pooled) / (degrees_of_freedom + PILOT_CONTEXTS))
    return lexicon.with_columns(expected_variance=np.max(variances, axis=0))


def with_sizes(lexicon: Lexicon, sampling: Sampling) -> Lexicon:
    """Return the lexicon with the `size` of each word's sample, which is 0 if the word is not measured.

    The sizes are fixed before any of the sample's effects is known, which keeps the estimates unbiased. One
    more column, `is_drawn`, marks the words whose texts must be ranked by priority.
    """
    sizes = n_distinct = lexicon["n_distinct"]
    if sampling.target_error is not None:
        variance = lexicon["expected_variance"]
        # This is the smallest n for which variance × (1/n − 1/N) ≤ target².
        needed = variance / (sampling.target_error**2 + variance / n_distinct)
        min_size = _MIN_WORD_LEVEL_SAMPLE if lexicon.bag else PILOT_CONTEXTS
        sizes = np.minimum(n_distinct, np.maximum(np.ceil(needed - 1e-6).astype(np.int64), min_size))
    if sampling.max_contexts is not None:
        sizes = np.minimum(sizes, min(sampling.max_contexts, int(n_distinct.max())))
    # Subsampling needs the order of a word's texts even where the sample takes them all.
    is_drawn = (sizes < n_distinct) | (sampling.subsampling is not None)
    return lexicon.with_columns(size=np.where(lexicon["measured"], sizes, 0), is_drawn=is_drawn)


def draw_contexts(texts: pa.Table, bucket: int, lexicon: Lexicon, seed: int) -> pa.Table:
    """Give one bucket's `texts` a seeded priority for each sampled word, and keep each word's lowest.

    The result has the schema `DRAWS`. Pass those of all the buckets to `first_draws` for the final samples.
    """
    rows, words, _ = lexicon.contexts(texts)
    is_drawn = lexicon["is_drawn"][words]
    rows, words = rows[is_drawn], words[is_drawn]
    distinct_words, word_indices = np.unique(words, return_inverse=True)
    word_hashes = seeded_hashes(seed, (lexicon.words[word] for word in distinct_words.tolist()))
    hashes = mix(mix(word_hashes[word_indices] ^ id_hashes(texts["text_id"].to_pylist())[rows]))
    columns = {
        "word": words,
        # Each duplicate of a text has a uniform priority, and this is distributed as the lowest of those.
        "priority": -np.expm1(np.log1p(-uniforms(hashes)) / texts["copies"].to_numpy()[rows]),
        "random_bits": uniforms(mix(hashes)),
        "size": lexicon["size"][words],
        "bucket": np.full(len(rows), bucket),
        "row": rows,
    }
    return first_draws(pa.table(columns))


def first_draws(draws: pa.Table) -> pa.Table:
    """Keep the draws with the lowest priorities for each word: its sample, and the one text that follows it.

    `rank` and `limit` are computed anew, so the results for several buckets can be merged and reduced again.
    """
    draws = draws.select(_UNRANKED_COLUMNS).sort_by([("word", "ascending"), ("priority", "ascending")])
    rank, size = ranks_within_groups(draws, ["word"]), draws["size"].to_numpy()
    first_left_out = rows_for_keys(draws.filter(rank == size), "word", draws["word"])
    ranked = pa.table([*draws.columns, rank, first_left_out["priority"].fill_null(1.0)], schema=DRAWS)
    return ranked.filter(rank <= size)


class SampleMembership(NamedTuple):
    """The part that texts play in words' samples. Each array has an entry for each pair of a word and a text.

    Attributes:
        copies: How many of the text's rows are in the sample, which is 0 if it was not sampled.
        distinct_weight: Its weight in a mean over distinct texts, which undoes the higher chance that
            duplicates give it.
        share: Its share of all the rows that contain the word.
        is_heavy: Whether it has so many duplicates that it is always perturbed, with every replacement.
        is_leading: Whether it is among the first few of the sample, which are always perturbed.
    """

    copies: Indices
    distinct_weight: Floats
    share: Floats
    is_heavy: Booleans
    is_leading: Booleans


def sample_membership(
    texts: pa.Table, contexts: Contexts, draws: pa.Table, lexicon: Lexicon
) -> SampleMembership:
    """Return whether each of a bucket's `contexts` is in its word's sample, and with what weight.

    `draws` holds this bucket's part of the final samples. A word that needs no draws takes all its texts.

    Think of all the rows with a word in the order of their priorities. The sample is every row that comes
    before the first distinct text that does not fit in it. Any order of those rows is as likely as any other,
    so their mean is as unbiased as the first of them is. This is Pathak's fixed-cost sequential sampling.
    """
    rows, words, _ = contexts
    all_copies, n_texts = texts["copies"].to_numpy()[rows], lexicon["n_texts"][words]
    mean_copies = n_texts / lexicon["n_distinct"][words]
    draws = draws.filter(draws["rank"].to_numpy() < draws["size"].to_numpy())
    # The contexts are sorted by text and then by word, so one integer for each pair finds the drawn ones.
    drawn_ids = draws["row"].to_numpy() * len(lexicon) + draws["word"].to_numpy()
    sampled = np.searchsorted(rows * len(lexicon) + words, drawn_ids)

    copies = np.where(lexicon["is_drawn"][words], 0, all_copies)
    # Texts that all have as many duplicates are a simple random sample, and need no random weights.
    are_alike = mean_copies * n_texts == lexicon["copies_squared"][words]
    copies[sampled] = np.where(
        are_alike[sampled], all_copies[sampled], _copies_before_limit(all_copies[sampled], draws)
    )
    limit = draws["limit"].to_numpy()
    distinct_weight = np.ones(len(rows))
    distinct_weight[sampled] = limit / (1 - (1 - limit) ** all_copies[sampled])
    is_leading = np.zeros(len(rows), bool)
    is_leading[sampled] = draws["rank"].to_numpy() < CERTAIN_TEXTS
    is_heavy = all_copies > _HEAVY_RATIO * mean_copies
    return SampleMembership(copies, distinct_weight, all_copies / n_texts, is_heavy, is_leading)


def _copies_before_limit(copies: Indices, draws: pa.Table) -> Indices:
    """Draw how many of each sampled text's `copies` have a priority below the `limit` of its sample.

    The first one does, since its priority is the text's. The number of the others is binomial, and is drawn
    with the seeded `random_bits`.
    """
    if (copies == 1).all():
        return copies
    from scipy import stats  # It takes a second to load.

    priority, uniform, limit = (draws[name].to_numpy() for name in ("priority", "random_bits", "limit"))
    chance = (limit - priority) / (1 - priority)
    n_others: Indices = stats.binom.ppf(1 - uniform, copies - 1, chance).astype(np.int64)
    return 1 + n_others
