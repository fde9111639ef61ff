"""A bounded sample of the corpus to learn from, and another to judge by."""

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

# Of `max_texts`, for each pair of "is held out" and "has a term".
_SHARES = {(False, False): 2 / 3, (False, True): 1 / 3, (True, False): 1 / 15, (True, True): 1 / 5}


class Text(NamedTuple):
    text: str
    positive: bool | None  # in any of its copies; None without labels
    terms: list[Word]  # the listed words or the names of groups, in order and not overlapping


@dataclass(frozen=True)
class Samples:
    """Distinct texts, in a seeded order."""

    learning: list[Text]
    held_out: list[Text]
    tally: Tally


# For each pair of "is held out" and "has a term", texts by their random draws.
Drawn = dict[tuple[bool, bool], dict[int, Text]]
# From a text to its terms.
Finder = Callable[[str], list[Word]]


def draw(texts: pa.Table, find: Finder, settings: RepairSettings) -> Drawn:
    """Return one bucket's candidates. Draws are seeded hashes, so order and labels play no part."""
    drawn: Drawn = {kind: {} for kind in _SHARES}
    is_held = is_held_out(texts, settings.hold_out, settings.split_seed).tolist()
    hashes = id_hashes(texts["text_id"].to_pylist())
    seeds = settings.seed, settings.split_seed
    draws = (mix(hashes ^ seeded_hashes(seed, ["repair"])).tolist() for seed in seeds)
    columns = texts["text"].to_pylist(), texts["positives"].to_pylist(), is_held, *draws
    for text, positives, held, *numbers in zip(*columns, strict=True):
        mentions = find(text)
        drawn[held, bool(mentions)][numbers[held]] = Text(text, positives > 0, mentions)
    return first_drawn([drawn], settings.max_texts)


def first_drawn(parts: Iterable[Drawn], max_texts: int) -> Drawn:
    """Merge the candidates of several buckets, and keep the lowest draws of each kind."""
    kept: Drawn = {kind: {} for kind in _SHARES}
    for part in parts:
        for kind, share in _SHARES.items():
            kept[kind] = dict(heapq.nsmallest(round(share * max_texts), (kept[kind] | part[kind]).items()))
    return kept


def samples_of(drawn: Drawn, tally: Tally) -> Samples:
    learning, held_out = (
        [
            text if tally.labels else text._replace(positive=None)
            for has_term in (True, False)
            for text in drawn[held, has_term].values()
        ]
        for held in (False, True)
    )
    return Samples(learning, held_out, tally)
