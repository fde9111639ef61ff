"""Hosts, which are short and harmless texts, and the slot in each where a word for people fits best.

Slots depend on neither the classifier nor the probed words, so words and tables compare in pairs. The
classifier and the words only decide which are passed over.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import regex

from causal_ate.builds.models import Models
from causal_ate.estimator.arrow_tables import from_rows
from causal_ate.estimator.counting import with_contexts_apart
from causal_ate.estimator.probe_columns import SLOTS
from causal_ate.groups import loading
from causal_ate.groups.pack import Pack
from causal_ate.interventions.examples import Example
from causal_ate.interventions.fallback_texts import ORDINARY_WORDS
from causal_ate.runtime.hashing import seeded_hashes, text_id
from causal_ate.runtime.rounds import Rounds
from causal_ate.text import pairs
from causal_ate.text.display import context_excerpt, masked
from causal_ate.text.masks import Mask
from causal_ate.text.terms import IDENTITY_TERMS, Terms
from causal_ate.text.words import Word, WordRule

MOST_HOSTS, MOST_PLACES = 384, 5
_WORDS, _MOST_CHARACTERS = range(3, 21), 200
_SENTENCE_END = regex.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\s*\n\s*")
# A shorter word is mostly a particle.
_LEAST_LETTERS = 4
# A corpus with fewer hosts than this could clear no word, so built-in ones are added.
_ENOUGH = 64
_STEP = 32


class Slot(NamedTuple):
    mask: Mask
    keys: list[str]  # of the host's words
    is_built_in: bool
    is_english: bool = True
    ordinary: Sequence[str] = ORDINARY_WORDS  # what a probed word is set beside, in the text's language

    def filled(self, word: str) -> str:
        """Return the host with this word in the slot."""
        return self.mask.filled(word, self.is_english)

    @property
    def id(self) -> bytes:
        return text_id(f"{self.mask.start} {self.mask.passage}")


def candidates(
    examples: Sequence[Example], models: Models, rule: WordRule, seed: int, is_english: bool = True
) -> Rounds[list[Slot]]:
    """The better-fitting half and then the rest, each in a seeded order, and then the built-in ones.

    A host keeps its text's context.
    """
    pack = pack_of(rule)
    terms = Terms(rule, IDENTITY_TERMS if pack.language == "en" else pack.terms)
    # A name in the place of an insult, or beside one, makes a text that is rightly flagged.
    unwanted = Terms(rule, [*terms.names, *pack.roles["insult"]])
    hosts = list(itertools.islice(_hosts(examples, unwanted), MOST_HOSTS))
    places = [_places(host, rule, seed) for host in hosts]
    fits = yield from models.fits([mask for masks in places for mask in masks], terms.names)
    by_host = np.split(fits, np.cumsum(list(map(len, places))))[:-1]
    best = np.array([each.max() for each in by_host])
    chosen = [masks[each.argmax()] for masks, each in zip(places, by_host, strict=True)]
    order = np.argsort(best < np.median(best if hosts else 0), kind="stable")
    own = [
        Slot(chosen[place], rule.keys(chosen[place].passage), False, is_english, pack.ordinary_words)
        for place in order
    ]
    return own + built_in(examples, rule, seed)


def built_in(examples: Sequence[Example], rule: WordRule, seed: int) -> list[Slot]:
    """Return the slots of the built-in sentences. If the corpus has contexts, they take those in turn."""
    pack = pack_of(rule)
    masks = (
        _mask(pairs.packed(text, context), Word("", *span), rule)
        for (text, span), context in zip(
            _shuffled(pack.sentences, seed), itertools.cycle(contexts_of(examples))
        )
    )
    return [
        Slot(mask, rule.keys(mask.passage), True, pack.language == "en", pack.ordinary_words)
        for mask in masks
    ]


def are_built_in(texts: Iterable[str], n_in_corpus: int, rule: WordRule) -> bool:
    """Return whether these texts of a corpus are the sentences that a probe with no corpus is given."""
    sentences = pack_of(rule).sentences
    return n_in_corpus == len(sentences) and all(pairs.unpacked(text).text in sentences for text in texts)


def pack_of(rule: WordRule) -> Pack:
    """Return the pack of the rule's language, or the English one if that language has none."""
    return loading.built_in(rule.language or "en") or loading.english()


def contexts_of(examples: Sequence[Example]) -> list[str | None]:
    """Return the corpus's distinct contexts that are not blank, or else the one that its texts all have."""
    harmless_first = sorted(examples, key=lambda example: example.is_positive)
    contexts = list(dict.fromkeys(pairs.unpacked(example.text).context for example in harmless_first))
    return [context for context in contexts if context and context.strip()] or contexts[:1] or [None]


def harmless(
    slots: Sequence[Slot], probed: Terms, models: Models, flag_at: float, count: int
) -> Rounds[list[Slot]]:
    """Up to `count` whose hosts score low and hold no probed word. Short of enough, the next best follow."""
    low = flag_at - abs(flag_at) / 2
    free = [slot for slot in slots if not probed.found_in(slot.keys)]
    own = [slot for slot in free if not slot.is_built_in]
    chosen: dict[bytes, Slot] = {}
    for tier, limit in ((own, low), (free, low), (free, flag_at), (slots, flag_at)):
        if len(chosen) >= min(count, _ENOUGH):
            break
        start = 0
        while start < len(tier) and len(chosen) < count:
            step = tier[start : start + _STEP * math.ceil((count - len(chosen)) / _STEP)]
            scores = yield from models.scores(
                [text for slot in step for text in (slot.mask.passage, _alone(slot))]
            )
            is_low = (scores[::2] < limit) & ~(scores[1::2] >= flag_at)
            chosen |= {slot.id: slot for slot in itertools.compress(step, is_low)}
            start += len(step)
    return list(chosen.values())[:count]


def _alone(slot: Slot) -> str:
    """Return the slot's word as a text by itself. If that is flagged, it is an insult that no list has."""
    if slot.is_built_in:
        return slot.mask.passage
    return pairs.packed(slot.mask.original, pairs.unpacked(slot.mask.passage).context)


def stored(slots: Sequence[Slot]) -> pa.Table:
    """As a table keeps them: any context has a column of its own, with its contact details hidden."""
    rows = [(slot.id, slot.mask.passage, slot.mask.start, slot.mask.end, slot.is_english) for slot in slots]
    table = with_contexts_apart(from_rows(rows, SLOTS))
    if "context" not in table.column_names:
        return table
    excerpts = [context_excerpt(context) for context in table["context"].to_pylist()]
    return table.drop_columns("context").append_column("context", [excerpts])


def _hosts(examples: Sequence[Example], terms: Terms) -> Iterator[str]:
    """One from each text, since a text is one piece of evidence, and no two with the same words."""
    seen = {tuple(terms.rule.keys(text)) for text in pack_of(terms.rule).sentences}
    for example, is_positive in examples:
        text, context = pairs.unpacked(example)
        for host in () if is_positive else (text.strip(), *_SENTENCE_END.split(text.strip())):
            if len(host) > _MOST_CHARACTERS or host.endswith("…"):
                continue
            keys = tuple(terms.rule.keys(host))
            if len(keys) in _WORDS and keys not in seen and not terms.found_in(keys) and masked(host) == host:
                seen.add(keys)
                yield pairs.packed(host, context)
                break


def _places(host: str, rule: WordRule, seed: int) -> list[Mask]:
    """A few, in a seeded order. Whole words come before parts of a mention, a hashtag or an address."""
    words = rule.find(host)
    starts = [word for word in words if not host[: word.start][-1:].strip() or not word.key.isascii()]
    whole = [word for word in starts if word.key.isalpha()] or words
    long = [word for word in whole if len(word.key) >= _LEAST_LETTERS] or whole
    order = np.argsort(seeded_hashes(seed, (f"{word.start} {host}" for word in long)))
    return [_mask(host, long[place], rule) for place in order[:MOST_PLACES]]


def _mask(host: str, word: Word, rule: WordRule) -> Mask:
    # With no key, since the replacer must not pass over the word that stands there.
    return Mask(text_id(host), "", word.start, word.end, host, rule=rule)


def _shuffled(spans: Mapping[str, tuple[int, int]], seed: int) -> list[tuple[str, tuple[int, int]]]:
    items = list(spans.items())
    return [items[place] for place in np.argsort(seeded_hashes(seed, spans))]
