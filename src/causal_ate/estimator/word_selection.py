"""Choosing the words and phrases that are worth measuring, from rough estimates of their effects.

The rough estimates come from a screen, or from a word-level classifier's deletion effects. They only rank the
words, and are never reported as ATEs.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from causal_ate.estimator.arrays import Floats, Indices
from causal_ate.estimator.lexicon import Lexicon
from causal_ate.text.phrases import PHRASE_SEPARATOR, phrase_key

# A word is ranked by its false alarms only if its `harm` is above this.
_MIN_HARM = 0.1
# Two rankings are interleaved. The one by false alarms has its words at the positions 0, 3, 6 and so on.
_HARM_SPACING = 3
# The one by size has its words half as far apart, so it gets two positions of every three.
_SIZE_SPACING = 1.5
# Its positions start a little later, so that the two never tie.
_SIZE_OFFSET = 0.25
# Under a budget, this many times as many words are chosen as seem affordable. The plan takes those that fit.
_BUDGET_SURPLUS = 4
# A part of a phrase that hardly occurs elsewhere shows little of what it does alone. So its effect there is
# shrunk towards 0, as if this many more texts had shown none.
_PART_PRIOR_TEXTS = 2


class Goals(NamedTuple):
    """How many words and phrases a build is to choose. None means that there is no such goal."""

    strongest: int | None = None  # The number of strongest words that the user asked for.
    phrases: int | None = None  # The number of phrases to discover.
    affordable: int | None = None  # About how many words the budget will reach.


class ProxyEffects(NamedTuple):
    """Rough estimates for each row of a lexicon, for one target. Each array has shape [word].

    Attributes:
        mean: The word's estimated mean effect.
        uncertainty: How much larger in size its true effect may well be.
        harm: The number of distinct harmless texts that it seems to get flagged, times their share of all its
            harmless texts.
        strength: What it seems to add to a text's log-odds.
    """

    mean: Floats
    uncertainty: Floats
    harm: Floats
    strength: Floats

    def ranked(self, words: Indices) -> Indices:
        """Sort these rows of the lexicon so that the words most worth measuring come first.

        Two rankings are interleaved: one by absolute effect plus uncertainty, and one by false alarms, which
        gets up to a third of the positions.
        """
        # Both are rounded, so that the last digits of a sum cannot break a tie.
        harms = self.harm[words].round(9)
        sizes = (np.abs(self.mean) + self.uncertainty)[words].round(9)
        harm_ranks, size_ranks = (np.argsort(np.argsort(-values, kind="stable")) for values in (harms, sizes))
        harm_positions = np.where(harms > _MIN_HARM, _HARM_SPACING * harm_ranks, np.inf)
        size_positions = _SIZE_SPACING * size_ranks + _SIZE_OFFSET
        return words[np.argsort(np.minimum(harm_positions, size_positions), kind="stable")]


def candidate_count(n_wanted: int) -> int:
    """Return how many words to measure in order to find the `n_wanted` strongest.

    Rough estimates put words in only roughly the right order, so more are measured than are wanted.
    """
    return min(3 * n_wanted, n_wanted + 50)


def harm_score(n_false_alarms: Floats, n_negative: Floats) -> Floats:
    """Return each word's number of false alarms times their share of its `n_negative` harmless texts."""
    scores: Floats = np.maximum(n_false_alarms, 0) ** 2 / np.maximum(n_negative, 1)
    return scores


def word_level_proxies(lexicon: Lexicon) -> list[ProxyEffects]:
    """Return a word-level classifier's rough estimates, from the deletion effects in its lexicon.

    The list has one entry, since such a classifier has one target. The uncertainty is the standard deviation
    that is predicted for the corrections, and the strengths are 0 because nothing uses them.
    """
    distinct, mean = lexicon.without_duplicates(), lexicon["deletion_mean"]
    harms = harm_score(distinct["false_flags_sum"], distinct["n_texts"] - distinct["n_positive"])
    return [ProxyEffects(mean, np.sqrt(lexicon["expected_variance"]), harms, np.zeros(len(mean)))]


def best_ranks(lexicon: Lexicon, proxies: list[ProxyEffects], n_words: int, n_phrases: int) -> Floats:
    """Return each row's best rank over the targets, or infinity if no target chooses it.

    Each target, which has an entry in `proxies`, chooses its first `n_words` among the wanted words. It also
    discovers up to `n_phrases` phrases, whose ranks start from 0 again.
    """
    ranks = np.full(len(lexicon), np.inf)
    for target_proxies in proxies:
        rankings = [target_proxies.ranked(np.flatnonzero(lexicon["wanted"]))[:n_words]]
        if n_phrases:
            rankings.append(discover_phrases(lexicon, target_proxies.mean, n_phrases))
        for rows in rankings:
            ranks[rows] = np.minimum(ranks[rows], np.arange(len(rows)))
    return ranks


def with_chosen_words(lexicon: Lexicon, proxies: list[ProxyEffects], goals: Goals) -> Lexicon:
    """Return the lexicon with `measured` narrowed to the words and phrases that any target's proxies choose.

    It gains the columns `rank` and `strengths`, which is a list by target. Phrases that were not chosen are
    dropped.
    """
    n_words = len(lexicon)
    if goals.strongest:
        n_words = min(n_words, candidate_count(goals.strongest))
    if goals.affordable:
        n_words = min(n_words, _BUDGET_SURPLUS * goals.affordable)
    ranks = best_ranks(lexicon, proxies, n_words, goals.phrases or 0)
    chosen = lexicon.with_columns(measured=np.isfinite(ranks), rank=ranks)
    strengths = pa.array(np.transpose([target_proxies.strength for target_proxies in proxies]).tolist())
    table = chosen.table.append_column("strengths", strengths)
    return replace(chosen, table=table.filter(chosen["measured"] | ~lexicon.is_phrase))


def discover_phrases(lexicon: Lexicon, means: Floats, count: int) -> Indices:
    """Return the lexicon's rows of up to `count` phrases whose effects their parts explain least, best first.

    `means` holds each row's rough mean effect. A phrase's unexplained effect is weighted by the square root
    of its number of texts. No chosen phrase contains another, and none is one that the user listed.
    """
    means_and_counts = zip(means.tolist(), lexicon["n_texts"].tolist(), strict=True)
    by_key = dict(zip(lexicon.words, means_and_counts, strict=True))
    rows = np.flatnonzero(lexicon.is_phrase & ~lexicon["wanted"])
    unexplained = np.array([_unexplained_effect(lexicon.words[row], by_key) for row in rows])
    # The weights are rounded, so that the last digits of a sum cannot break a tie.
    weights = (unexplained * np.sqrt(lexicon["n_distinct"][rows])).round(9)
    chosen: dict[str, int] = {}
    covered: set[str] = set()
    for row in rows[np.argsort(-weights, kind="stable")].tolist():
        if len(chosen) == count:
            break
        key = lexicon.words[row]
        if key not in covered and chosen.keys().isdisjoint(parts_of(key)):
            chosen[key] = row
            covered.update(parts_of(key))
    return np.array(list(chosen.values()), np.int64)


def parts_of(key: str) -> Iterator[str]:
    """Yield the single words of a phrase, and then every shorter phrase inside it."""
    words = key.split(PHRASE_SEPARATOR)
    for size in range(1, len(words)):
        for start in range(len(words) - size + 1):
            yield phrase_key(words[start : start + size])


def _unexplained_effect(key: str, by_key: Mapping[str, tuple[float, int]]) -> float:
    """Score how much of a phrase's effect is not explained by what its parts do in other texts.

    `by_key` holds the mean effect and the number of texts of each word and phrase. The result is the size of
    the unexplained effect times its share of the whole effect, and is 0 if the parts explain it all.
    """
    mean, n_texts = by_key[key]
    part_effects = {}
    for part in parts_of(key):
        part_mean, part_texts = by_key.get(part, (0.0, n_texts))
        elsewhere = (part_texts * part_mean - n_texts * mean) / (part_texts - n_texts + _PART_PRIOR_TEXTS)
        # Only an effect in the phrase's own direction explains any of it.
        part_effects[part] = max(0.0, elsewhere if mean > 0 else -elsewhere)
    explained = max(sum(part_effects[word] for word in key.split(PHRASE_SEPARATOR)), *part_effects.values())
    excess = max(0.0, abs(mean) - explained)
    return float(excess**2 / abs(mean)) if excess else 0.0
