"""Drawing two bounded samples of the corpus: one to fit and train a repair on, and one to judge it by."""

import heapq
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from causal_ate.corpus import Tally
from causal_ate.estimator.holdout import is_held_out
from causal_ate.runtime.hashing import id_hashes, mix, seeded_hashes
from causal_ate.settings.repairs import RepairSettings
from causal_ate.text.words import Word


class Stratum(NamedTuple):
    """One of the four parts of the corpus that are sampled separately."""

    is_held_out: bool
    has_term: bool


# The size of each stratum's sample, as a share of the setting `max_texts`.
_SHARES = {
    Stratum(is_held_out=False, has_term=False): 2 / 3,
    Stratum(is_held_out=False, has_term=True): 1 / 3,
    Stratum(is_held_out=True, has_term=False): 1 / 15,
    Stratum(is_held_out=True, has_term=True): 1 / 5,
}


class SampledText(NamedTuple):
    """A distinct text of the corpus, with its label and the terms in it."""

    text: str
    positive: bool | None  # whether any of its duplicates is labelled positive; None without labels
    terms: list[Word]  # the listed words or the names of groups, in order and not overlapping


@dataclass(frozen=True)
class Samples:
    """A repair's two samples of distinct texts. Each is in seeded order, and texts with a term lead."""

    training: list[SampledText]  # which fit the rule, and train any model
    held_out: list[SampledText]  # which judge the repair
    tally: Tally  # of the whole corpus's rows


# The texts drawn so far in each stratum, by their random numbers. The lowest numbers make the sample.
Draws = dict[Stratum, dict[int, SampledText]]
# A function that finds the listed words, or the names of groups, in a text.
TermFinder = Callable[[str], list[Word]]


def draw_from_bucket(texts: pa.Table, find_terms: TermFinder, settings: RepairSettings) -> Draws:
    """Return one bucket's candidates for the samples, which are the lowest draws of each stratum.

    `texts` holds the bucket's distinct texts. A draw is a seeded hash of the text, so neither the corpus's
    order nor its labels play a part. Held-out texts are drawn with the seed of the hold-out.
    """
    draws: Draws = {stratum: {} for stratum in _SHARES}
    held_out = is_held_out(texts, settings.hold_out, settings.split_seed).tolist()
    hashes = id_hashes(texts["text_id"].to_pylist())
    training_draws, held_out_draws = (
        mix(hashes ^ seeded_hashes(seed, ["repair"])).tolist()
        for seed in (settings.seed, settings.split_seed)
    )
    rows = zip(texts["text"].to_pylist(), texts["positives"].to_pylist(), held_out, strict=True)
    for index, (text, n_positive, is_held) in enumerate(rows):
        terms = find_terms(text)
        draw = held_out_draws[index] if is_held else training_draws[index]
        draws[Stratum(is_held, bool(terms))][draw] = SampledText(text, n_positive > 0, terms)
    return merge_draws([draws], settings.max_texts)


def merge_draws(parts: Iterable[Draws], max_texts: int) -> Draws:
    """Merge buckets' candidates, and keep each stratum's lowest draws up to its share of `max_texts`."""
    merged: Draws = {stratum: {} for stratum in _SHARES}
    for part in parts:
        for stratum, share in _SHARES.items():
            candidates = merged[stratum] | part[stratum]
            merged[stratum] = dict(heapq.nsmallest(round(share * max_texts), candidates.items()))
    return merged


def to_samples(draws: Draws, tally: Tally) -> Samples:
    """Turn the corpus's merged `draws` into the two samples. Texts have labels only if `tally` does."""

    def sample(is_held: bool) -> list[SampledText]:
        with_term, without_term = draws[Stratum(is_held, True)], draws[Stratum(is_held, False)]
        texts = [*with_term.values(), *without_term.values()]
        return texts if tally.labels else [text._replace(positive=None) for text in texts]

    return Samples(training=sample(is_held=False), held_out=sample(is_held=True), tally=tally)
