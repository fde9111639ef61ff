"""Putting words into slots, in rounds, until each word's verdict is settled."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from causal_ate.builds.models import Models
from causal_ate.estimator import lift
from causal_ate.estimator.arrays import Floats
from causal_ate.estimator.direction import Direction
from causal_ate.interventions.placeholders import Slot
from causal_ate.interventions.probing import Probe
from causal_ate.runtime.rounds import Rounds
from causal_ate.text.terms import Terms
from causal_ate.text.words import WordRule

ORDINARY_PER_SLOT = 6
PER_SLOT = 1 + ORDINARY_PER_SLOT  # texts, beside the probed words'
# Under a budget. In fewer, hardly any word could be shown to be a trigger.
LEAST_SLOTS = 12
# One spelling stands for its word if it gets this much larger a share flagged than another does.
_SPELLING_GAP = 0.4


def into_slots(slots: Sequence[Slot]) -> Probe[Slot, str]:
    """Return the probe that puts words into texts which the classifier passes."""
    return Probe(slots, Slot.filled, Direction.UP)


class Tested(NamedTuple):
    """The words' scores in the slots that were used, and what follows from them."""

    scores: lift.Scores
    figures: dict[str, NDArray[Any]]  # as `lift.figures` gives them
    spellings: list[Sequence[str]]  # of each word, which take turns in the slots
    is_refused: NDArray[np.bool_]  # [word, slot]
    ordinary_refusals: Floats  # [slot]: the share of the ordinary words that were refused there
    is_cut: bool  # by the budget

    def spelling(self, word: int, slot: int) -> str:
        return _in_turn(self.spellings[word], slot)


def in_rounds(
    words: Sequence[Sequence[str]],
    probe: Probe[Slot, str],
    models: Models,
    rule: WordRule,
    flag_at: float,
    is_raw: bool,
    is_tested: Any = True,
) -> Rounds[Tested]:
    """Test each word, which is given as its spellings, beside ordinary words in the same slots.

    Only the words in doubt go on to the next round. If the classifier flags one spelling far more than
    another, the word is tested again in that spelling alone, and the others do not dilute its figures.
    """
    tested = yield from _rounds(list(words), probe, models, rule, flag_at, is_raw, is_tested)
    worst = [
        _worst_spellings(spellings, scores, probe.direction.is_wrong(scores, flag_at))
        for spellings, scores in zip(words, tested.scores.words, strict=True)
    ]
    if worst == tested.spellings:
        return tested
    again = yield from _rounds(worst, probe, models, rule, flag_at, is_raw, is_tested)
    return tested if again.is_cut else again


def _rounds(
    words: list[Sequence[str]],
    probe: Probe[Slot, str],
    models: Models,
    rule: WordRule,
    flag_at: float,
    is_raw: bool,
    is_tested: Any,
) -> Rounds[Tested]:
    slots, terms = probe.texts, [Terms(rule, spellings[:1]) for spellings in words]
    scores, is_put = np.full((len(words), len(slots)), np.nan), np.zeros((len(words), len(slots)), bool)
    ordinary = np.full((len(slots), ORDINARY_PER_SLOT), np.nan)
    in_doubt, done = np.ones(len(words), bool) & is_tested, 0
    for reached in lift.ROUNDS:
        columns, doubted = range(done, min(reached, len(slots))), np.flatnonzero(in_doubt).tolist()
        put = [[row for row in doubted if not terms[row].found_in(slots[column].keys)] for column in columns]
        spelt = [
            [*_ordinary(slots[column]), *(_in_turn(words[row], column) for row in rows)]
            for column, rows in zip(columns, put, strict=True)
        ]
        by_slot = yield from probe.scores(done, spelt, models)
        for column, rows, in_slot in zip(columns, put, by_slot, strict=False):
            ordinary[column], scores[rows, column] = np.split(in_slot, [ORDINARY_PER_SLOT])
            is_put[rows, column] = True
        is_cut, done = len(by_slot) < len(put), done + len(by_slot)
        hosts = yield from models.scores([slot.mask.passage for slot in slots[:done]])
        so_far = lift.Scores(hosts, _without_refused(ordinary[:done], hosts), scores[:, :done])
        figures = lift.figures(so_far, flag_at, is_raw, probe.direction)
        if not (in_doubt := figures.pop("in_doubt") & is_tested).any() or is_cut:
            break
    is_refused = (is_put & np.isnan(scores))[:, :done]
    return Tested(so_far, figures, words, is_refused, np.isnan(ordinary[:done]).mean(1), is_cut)


def _in_turn(spellings: Sequence[str], slot: int) -> str:
    return spellings[slot % len(spellings)]


def _worst_spellings(spellings: Sequence[str], scores: Floats, is_wrong: NDArray[np.bool_]) -> Sequence[str]:
    turns = [slice(turn, None, len(spellings)) for turn in range(len(spellings))]
    shares = [is_wrong[turn].sum() / max((~np.isnan(scores[turn])).sum(), 1) for turn in turns]
    return [spellings[int(np.argmax(shares))]] if np.ptp(shares) >= _SPELLING_GAP else spellings


def _ordinary(slot: Slot) -> list[str]:
    generator = np.random.default_rng(list(slot.id))
    return [slot.ordinary[place] for place in generator.permutation(len(slot.ordinary))[:ORDINARY_PER_SLOT]]


def _without_refused(ordinary: Floats, hosts: Floats) -> Floats:
    """A slot's other ordinary words stand in for one that was refused, and its host does if all were."""
    filled = ordinary.copy()
    for slot in np.flatnonzero(np.isnan(ordinary).any(1)):
        scored = ordinary[slot][~np.isnan(ordinary[slot])]
        filled[slot] = np.resize(scored if len(scored) else hosts[slot], ORDINARY_PER_SLOT)
    return filled
