"""Setting a cap by probes: its stand-in and its limits."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from causal_ate.builds.models import Models
from causal_ate.classifiers.cap import NEARLY_CERTAIN, Cap
from causal_ate.estimator.arrays import Floats
from causal_ate.interventions.placeholders import Slot
from causal_ate.runtime.rounds import Rounds
from causal_ate.text.masks import Mask

STAND_INS = ("people", "things", "those")
MOST_STAND_INS, STAND_IN_SLOTS = 8, 16
# Each half has this many harmless hosts of the corpus, and as many built-in ones.
HOSTS, WORDS_PER_SLOT = 64, 6
# The words may take a typical false alarm this share of the way to the threshold. docs/repair.md says how it
# was chosen.
_OF_THE_WAY = 0.75
# A stand-in that gets this much more of the harmless texts flagged is not neutral.
_OFTEN_FLAGGED = 0.25

# From texts to [text, target], with NaN for a text that is refused.
Score = Callable[[Sequence[str]], Floats]


def odds(scores: Floats, cap: Cap) -> Floats:
    """The scale of the cap's limits."""
    if cap.activation == "none":
        return scores
    found: Floats = special.logit(np.clip(scores, NEARLY_CERTAIN, 1 - NEARLY_CERTAIN))
    return found


def scores_of(levels: Floats, cap: Cap) -> Floats:
    return levels if cap.activation == "none" else np.asarray(special.expit(levels))


def excerpt(mask: Mask, around: int) -> Mask:
    """With up to this many words on each side."""
    words = mask.rule.find(mask.passage)
    before = [word.start for word in words if word.start < mask.start]
    after = [word.end for word in words if word.end > mask.end]
    start = before[-around] if len(before) > around else 0
    passage = mask.passage[start : after[around - 1] if len(after) > around else None]
    return replace(mask, start=mask.start - start, end=mask.end - start, passage=passage)


def with_short(slots: Sequence[Slot]) -> list[Slot]:
    """Every other built-in one is cut to a few words, since one word weighs most in a short message."""
    found = []
    for place, slot in enumerate(slots):
        mask = excerpt(slot.mask, 1) if slot.is_built_in and place % 2 else slot.mask
        found.append(slot._replace(mask=mask, keys=mask.rule.keys(mask.passage)))
    return found


def put(word: str, slots: Sequence[Slot]) -> list[str]:
    return [slot.filled(word) for slot in slots]


def probes(words: Iterable[str], slots: Sequence[Slot]) -> list[tuple[int, str]]:
    """Places of slots, each with a few of the words, which take turns."""
    turns = itertools.cycle(words := list(words))
    return [(place, next(turns)) for place in range(len(slots)) for _ in words[:WORDS_PER_SLOT]]


def least_moving(usual: Floats, by_choice: Sequence[Floats], cap: Cap) -> int:
    """Return the index of the stand-in whose scores lie nearest to the usual ones in the same texts."""
    moves = [np.nan_to_num(abs(odds(scores, cap) - odds(usual, cap))).sum() for scores in by_choice]
    return int(np.argmin(np.round(moves, 6)))


def stand_in(choices: Sequence[str], slots: Sequence[Slot], models: Models, cap: Cap) -> Rounds[str]:
    """Return the word that moves the hosts' scores least."""
    choices, slots = choices[:MOST_STAND_INS], slots[:STAND_IN_SLOTS]
    texts = [slot.mask.passage for slot in slots] + [text for word in choices for text in put(word, slots)]
    hosts, *by_word = np.split((yield from models.all_scores(texts)), 1 + len(choices))
    return choices[least_moving(hosts, by_word, cap)]


def distances(scores: Floats, cap: Cap) -> Floats:
    """Return how far these scores, of harmless texts with the stand-in, lie below the threshold."""
    if cap.activation != "none" and len(low := scores[(scores > 0) & (scores < cap.flag_at)]):
        scores = np.maximum(scores, low.min() / 2)  # a score that was rounded to 0 is not infinitely far
    return odds(np.array(cap.flag_at), cap) - odds(scores, cap)


def typical_distances(below: Floats, false_alarms: Floats) -> Floats:
    """Return, for each target, the mean distance of the texts in which the words raise false alarms.

    Both arguments are [text, target]. Where the words raise none, every text counts alike.
    """
    # A text that is flagged with the stand-in too is no fault of the word's.
    weights = (false_alarms + 1e-6) * (below > 0)
    means: Floats = (weights * np.nan_to_num(below)).sum(0) / weights.sum(0).clip(min=1e-9)
    return means


def with_limits(cap: Cap, limits: Floats) -> Cap:
    return replace(cap, limits=dict(zip(cap.limits, limits.round(4).tolist(), strict=True)))


def stand_in_faults(word: str, below: Floats, usually_flagged: Floats | float = 0) -> list[str | None]:
    """Return, for each target, a sentence that says so if the stand-in itself gets harmless texts flagged."""
    shares = (below <= 0).mean(0)
    return [
        f'The stand-in "{word}" is itself flagged, in {share:.0%} of the harmless sentences, so a cap cannot '
        "clear those. List other stand-ins as `replace_with`."
        if excess >= _OFTEN_FLAGGED
        else None
        for share, excess in zip(shares, shares - usually_flagged, strict=True)
    ]


class Setting(NamedTuple):
    """A rule at a strength of 1, and what was learnt while it was set. The lists are by target."""

    cap: Cap
    flagged_shares: dict[str, float]  # of the harmless probes of each word or group, for any target
    notes: list[list[str]]  # sentences for the reader
    references: list[str | None]  # None if the classifier catches no abuse, or no group was reviewed


def cap_words(
    cap: Cap, words: Sequence[str], stand_ins: Sequence[str], slots: Sequence[Slot], models: Models
) -> Rounds[Setting]:
    """Set a plain cap on these words, by their probes in harmless slots."""
    chosen = yield from stand_in(stand_ins, slots, models, cap)
    below = distances((yield from models.all_scores(put(chosen, slots))), cap)
    tried = probes(words, slots)
    scores = yield from models.all_scores([slots[index].filled(word) for index, word in tried])
    is_flagged, false_alarms = scores >= cap.flag_at, np.zeros(below.shape)
    np.add.at(false_alarms, [index for index, _ in tried], is_flagged)
    totals = Counter(word for _, word in tried)
    flags = Counter(tried[index][1] for index in np.flatnonzero(is_flagged.any(1)))
    cap = replace(cap, words=dict.fromkeys(words, chosen))
    return Setting(
        with_limits(cap, _OF_THE_WAY * typical_distances(below, false_alarms)),
        {word: flags[word] / max(totals[word], 1) for word in words},
        [[fault] if fault else [] for fault in stand_in_faults(chosen, below)],
        [None] * len(cap.limits),
    )


def at_strength(cap: Cap, strength: float) -> Cap:
    """From the cap of strength 1. At 2, the words add nothing."""
    return replace(cap, limits={key: round((2 - strength) * each, 4) for key, each in cap.limits.items()})
