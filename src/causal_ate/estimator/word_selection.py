"""Choosing the words and phrases that are worth measuring, from proxy effects. No proxy is ever an ATE."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from causal_ate.estimator.arrays import Floats, Indices
from causal_ate.estimator.lexicon import Lexicon
from causal_ate.text.phrases import JOINER, phrase_key

_LEAST_HARM = 0.1
# Of this many places in the ranking, one goes to a word that seems to get harmless texts flagged.
_PLACES_PER_HARM = 3


class Goals(NamedTuple):
    strongest: int | None = None
    phrases: int | None = None
    affordable: int | None = None  # about as many words as a budget will reach


class ProxyEffects(NamedTuple):
    """Of each word of a lexicon, for one target."""

    mean: Floats
    slack: Floats  # how much larger its effect may well be
    harm: Floats  # the distinct harmless texts that it seems to get flagged, times their share
    strength: Floats  # what it seems to add to the log-odds

    def ranked(self, words: Indices) -> Indices:
        """These places, with the strongest on either side and the most harmful first."""
        # Rounded, so that the last digits of a sum cannot break a tie.
        harm, size = self.harm[words].round(9), (np.abs(self.mean) + self.slack)[words].round(9)
        by_harm, by_size = (np.argsort(np.argsort(-each, kind="stable")) for each in (harm, size))
        turns = np.where(harm > _LEAST_HARM, _PLACES_PER_HARM * by_harm, np.inf)
        return words[np.argsort(np.minimum(turns, 1.5 * by_size + 0.25), kind="stable")]


def candidates(count: int) -> int:
    """Proxies put words in only roughly the right order, so more are measured than are wanted."""
    return min(3 * count, count + 50)


def harm(flags: Floats, negative: Floats) -> Floats:
    found: Floats = np.maximum(flags, 0) ** 2 / np.maximum(negative, 1)
    return found


def known_proxies(lexicon: Lexicon) -> list[ProxyEffects]:
    """The deletion terms of a word-level classifier, and the spread that is expected of their corrections."""
    distinct, mean = lexicon.without_copies(), lexicon["deletion_mean"]
    harms = harm(distinct["false_flags_sum"], distinct["n_texts"] - distinct["n_positive"])
    return [ProxyEffects(mean, np.sqrt(lexicon["expected_variance"]), harms, 0 * mean)]


def ranks_of(lexicon: Lexicon, proxies: list[ProxyEffects], words: int, phrases: int) -> Floats:
    """Each row's best place among any target's first `words` or `phrases`, or infinity."""
    ranks = np.full(len(lexicon), np.inf)
    for by_proxy in proxies:
        found = [by_proxy.ranked(np.flatnonzero(lexicon["wanted"]))[:words]]
        if phrases:
            found.append(discover(lexicon, by_proxy.mean, phrases))
        for places in found:
            ranks[places] = np.minimum(ranks[places], np.arange(len(places)))
    return ranks


def with_chosen(lexicon: Lexicon, proxies: list[ProxyEffects], goals: Goals) -> Lexicon:
    """Leaves as measured what the proxies of any target choose, with its `rank` and `strengths`."""
    # A budget's plan takes as many of these as fit.
    limits = goals.strongest and candidates(goals.strongest), goals.affordable and 4 * goals.affordable
    ranks = ranks_of(lexicon, proxies, min(filter(None, [*limits, len(lexicon)])), goals.phrases or 0)
    chosen = lexicon.with_columns(measured=np.isfinite(ranks), rank=ranks)
    strengths = pa.array(np.transpose([each.strength for each in proxies]).tolist())
    table = chosen.table.append_column("strengths", strengths)
    return replace(chosen, table=table.filter(chosen["measured"] | ~lexicon.is_phrase))


# A part that hardly occurs elsewhere shows little of what it does alone.
_DOUBTING_TEXTS = 2


def discover(lexicon: Lexicon, means: Floats, count: int) -> Indices:
    """The places of up to `count` phrases. None holds another, and none is one that the user listed."""
    known = dict(
        zip(lexicon.words, zip(means.tolist(), lexicon["n_texts"].tolist(), strict=True), strict=True)
    )
    places = np.flatnonzero(lexicon.is_phrase & ~lexicon["wanted"])
    excess = np.array([_excess(lexicon.words[place], known) for place in places])
    # Rounded, so that the last digits of a sum cannot break a tie.
    weights = (excess * np.sqrt(lexicon["n_distinct"][places])).round(9)
    chosen: dict[str, int] = {}
    covered: set[str] = set()
    for place in places[np.argsort(-weights, kind="stable")].tolist():
        if len(chosen) == count:
            break
        key = lexicon.words[place]
        if key not in covered and chosen.keys().isdisjoint(parts_of(key)):
            chosen[key] = place
            covered.update(parts_of(key))
    return np.array(list(chosen.values()), np.int64)


def parts_of(key: str) -> Iterator[str]:
    """Its words, and the shorter phrases in it."""
    words = key.split(JOINER)
    for size in range(1, len(words)):
        for start in range(len(words) - size + 1):
            yield phrase_key(words[start : start + size])


def _excess(key: str, known: Mapping[str, tuple[float, int]]) -> float:
    """Grows with the effect that its parts do not have in other texts."""
    mean, n = known[key]
    alone = {}
    for part in parts_of(key):
        theirs, texts = known.get(part, (0.0, n))
        elsewhere = (texts * theirs - n * mean) / (texts - n + _DOUBTING_TEXTS)
        alone[part] = max(0.0, elsewhere if mean > 0 else -elsewhere)
    explained = max(sum(alone[word] for word in key.split(JOINER)), *alone.values())
    excess = max(0.0, abs(mean) - explained)
    return float(excess**2 / abs(mean)) if excess else 0.0
