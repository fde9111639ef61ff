"""The texts from which a model learns the cap, each with the cap's score as its target."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from causal_ate.classifiers.cap import Cap
from causal_ate.estimator.arrays import Floats
from causal_ate.groups.names import AMBIGUOUS, first_name
from causal_ate.groups.pack import Pack
from causal_ate.interventions.placeholders import Slot
from causal_ate.repairs.fitting import excerpt, odds
from causal_ate.repairs.samples import Text
from causal_ate.text.masks import Mask
from causal_ate.text.phrases import phrase_key

KEPT, TAKEN_OUT, PUT_IN, SWAPPED = "kept", "taken out", "put in", "swapped"
_AS_WRITTEN = (KEPT, TAKEN_OUT)

PASSES = 1.5
MOST_KEPT = 100  # texts with no repaired word that a tuned row reaches
_ROWS, MOST_MENTIONS = 1600, 450
_GROUPS_PER_TEMPLATE = 12
_ROWS_PER_WORD, _LEAST_PER_WORD = 400, 12
# A word's share of the rows follows the share of its probes that are flagged, plus this.
_ANY_WORD = 0.1
# Words that take turns in one slot share its text with the stand-in, which is scored once.
_WORDS_PER_SLOT = 2
# On each side of the term. People write short messages too, and those cost least to learn from.
_WORDS_AROUND = (1, 2, 3, 4, 7, 10)
# A false alarm is to fall below the threshold by this share of what the cap typically takes it to.
_MARGIN = 0.75
# What a miss below and a miss above count.
_CLEARED, _FLAGGED, _UNSURE, _OTHER = (0.1, 5), (2, 0.5), (0.1, 0.1), (0.5, 0.5)
_FAR_ONE_IN = 3  # of the real texts far below the threshold, which only keep those in order
_REAL = 2  # a text of the corpus counts this many times
# Of every eight slots, one is capitalised and one in capitals.
_CASINGS: tuple[Callable[[str], str], ...] = (*[str] * 3, str.capitalize, *[str] * 3, str.upper)


class Row(NamedTuple):
    text: str
    positive: bool | None
    kind: str
    term: str | None


class _Place(NamedTuple):
    mask: Mask
    positive: bool | None
    kind: str


@dataclass(frozen=True)
class Lessons:
    rows: list[Row]
    scores: Floats  # [row, target]
    targets: Floats

    @property
    def texts(self) -> list[str]:
        return [row.text for row in self.rows]

    def aims(self, cap: Cap) -> tuple[list[str], Floats, Floats]:
        """The texts worth learning, the range of each one's move in log-odds, and the weights of misses.

        An embedding row is a blunt handle, so it is moved only for the texts that the cap clears by a margin.
        """
        threshold = odds(np.array(cap.flag_at), cap)
        old, new = (odds(each, cap) - threshold for each in (self.scores, self.targets))
        is_freed = (old >= 0) & (new < 0)
        depths = (-each[chosen] for each, chosen in zip(new.T, is_freed.T, strict=True))
        typical = np.array([np.median(each) if len(each) else 1 for each in depths])
        margin, is_real = _MARGIN * typical, np.array([row.kind in _AS_WRITTEN for row in self.rows])
        highest = np.maximum(old, new)  # a floor may raise a score
        is_near = highest > -margin
        sure = is_near * np.clip((-new - margin) / (typical - margin), 0, 1)
        least = np.where(sure > 0, new, np.minimum(highest, np.maximum(new, margin)))
        most = np.where(sure > 0, -margin, highest)

        cleared, flagged, unsure, other = np.reshape([_CLEARED, _FLAGGED, _UNSURE, _OTHER], (4, 2, 1, 1))
        weights = np.select([new >= 0, is_freed], [flagged, unsure], other) * _REAL ** is_real[:, None]
        weights = np.where(sure > 0, sure * cleared, weights)
        places = np.flatnonzero(is_near.any(1) | is_real & (np.arange(len(old)) % _FAR_ONE_IN == 0))
        shifts = np.array([least, most]) - old
        return [self.rows[place].text for place in places], shifts[:, places], weights[:, places]

    def to_arrow(self, cap: Cap) -> pa.Table:
        columns = {
            "text": pa.array(self.texts, pa.string()),
            "label": pa.array([row.positive for row in self.rows], pa.bool_()).cast(pa.int64()),
            "kind": pa.array([row.kind for row in self.rows], pa.string()),
            "term": pa.array([row.term for row in self.rows], pa.string()),
            "counterpart": pa.array([row.term and cap.neutral(row.text) for row in self.rows], pa.string()),
        }
        for place, ending in enumerate([f"_{name}" for name in cap.limits] if len(cap.limits) > 1 else [""]):
            columns |= {f"score{ending}": self.scores[:, place], f"target{ending}": self.targets[:, place]}
        return pa.table(columns)


def most_rows(words: int) -> int:
    """For this many words, or fewer."""
    return max(min(_ROWS, words * _ROWS_PER_WORD), words * _LEAST_PER_WORD) + MOST_MENTIONS


def tuned_words(cap: Cap) -> dict[str, str]:
    """Return the words whose embedding rows learn. Each name of a group comes with its grammatical form."""
    if cap.groups is None:
        return dict.fromkeys(cap.words, "")
    names, unsought = cap.groups.names_to_cap, cap.groups.roles.get("only in templates", ())
    # A row cannot tell the senses of an ambiguous name apart, so that is left alone.
    return {
        name: form
        for group in cap.subjects
        for form, spellings in names[group].items()
        for name in spellings
        if form not in unsought and not name.endswith(AMBIGUOUS)
    }


def shared_rows(cap: Cap) -> dict[str, str]:
    """Return, for each word that is to be read as another, that other: the reference's name in its form."""
    floor = next(filter(None, cap.floors), None)
    if floor is None or cap.groups is None:
        return {}
    reference = cap.groups.names[floor.reference]
    return {name: first_name(reference, form) for name, form in tuned_words(cap).items()}


def rows_for_groups(
    cap: Cap, flagged: Mapping[str, float], pack: Pack, texts: Sequence[Text], seed: int
) -> list[Row]:
    """Return the corpus's texts about the repaired groups, and some of the review's sentences."""
    generator, rows, covered = np.random.default_rng(seed), list[Row](), set(cap.subjects)
    mentions = [(word, text) for text in texts for word in text.terms[:1] if word.key in covered]
    for word, text in mentions[:MOST_MENTIONS]:
        passage = excerpt(Mask(b"", *word, text.text, rule=cap.rule), max(_WORDS_AROUND)).passage
        rows.append(Row(passage, text.positive, TAKEN_OUT, word.key))
    groups = [group for group in pack.groups if group.id in covered]
    shares = np.array([flagged[group.id] + _ANY_WORD for group in groups])
    count = min(_GROUPS_PER_TEMPLATE, len(groups))
    for template in pack.templates:
        for index in generator.choice(len(groups), count, replace=False, p=shares / shares.sum()):
            sentence = pack.filled(template, groups[index])
            rows.append(Row(sentence, template.label == "abusive", PUT_IN, groups[index].id))
    return list({row.text: row for row in rows}.values())


def rows_for(
    cap: Cap, flagged: Mapping[str, float], slots: Sequence[Slot], texts: Sequence[Text], seed: int
) -> list[Row]:
    """No label is needed, and no sentence need be true, since the cap gives any text its target."""
    generator, rows = np.random.default_rng(seed), list[Row]()
    mentions = [
        (Mask(b"", *word, text.text, rule=cap.rule), text.positive)
        for text in texts
        for word in text.terms[:2]
    ]
    by_key = {phrase_key(cap.rule.keys(word)): word for word in cap.words}
    for mask, positive in [pair for pair in mentions if pair[0].word in by_key][:MOST_MENTIONS]:
        rows.append(Row(excerpt(mask, max(_WORDS_AROUND)).passage, positive, TAKEN_OUT, by_key[mask.word]))
    swapped = [_Place(mask, positive, SWAPPED) for mask, positive in mentions]
    # Hosts of the corpus far outnumber the built-in ones, which are the surest to be harmless.
    own, built_in = (
        [_Place(slot.mask, False, PUT_IN) for slot in slots if slot.is_built_in == each]
        for each in (False, True)
    )
    sources = [each for each in (swapped, own, swapped, built_in) if each]
    shares = np.array([flagged[word] + _ANY_WORD for word in cap.words])
    counts = (most_rows(len(shares)) - MOST_MENTIONS) * shares / shares.sum()
    words = np.repeat(np.array([*cap.words], object), counts.astype(int))
    for turn, place in enumerate(generator.permutation(len(words)) if sources else ()):
        if turn % _WORDS_PER_SLOT == 0:
            source = sources[turn // _WORDS_PER_SLOT % len(sources)]
            mask, positive, kind = source[generator.integers(len(source))]
            short = excerpt(mask, generator.choice(_WORDS_AROUND))
            casing = _CASINGS[generator.integers(len(_CASINGS))]
        rows.append(Row(short.spliced(casing(words[place])), positive, kind, words[place]))
    # A real text that was also made up counts as real.
    return list({row.text: row for row in reversed(rows)}.values())[::-1]
