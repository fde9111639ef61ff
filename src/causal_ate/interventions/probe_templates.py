"""The templates of the word probes: short harmless texts, each with one word marked as its placeholder.

A template is a built-in sentence, or a text of the corpus whose placeholder is the word that a word for
people would replace best. The templates depend on neither the classifier nor the probed words, so words and
tables can be compared in pairs. The classifier and the words only decide which templates are skipped.

In a stored table, a template is called a "slot", and its text with the original word a "host".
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
from causal_ate.estimator.counting import with_context_column
from causal_ate.estimator.probe_columns import PROBE_TEMPLATES
from causal_ate.groups import loading
from causal_ate.groups.pack import Pack
from causal_ate.interventions.examples import Example
from causal_ate.interventions.fallback_texts import ORDINARY_WORDS
from causal_ate.runtime.hashing import seeded_hashes, text_id
from causal_ate.runtime.rounds import Rounds
from causal_ate.text import pairs
from causal_ate.text.display import context_excerpt, without_contact_details
from causal_ate.text.masks import Mask
from causal_ate.text.terms import IDENTITY_TERMS, Terms
from causal_ate.text.words import Word, WordRule

# The most texts of the corpus that become templates.
MAX_CORPUS_TEMPLATES = 384
# The most words of one text that the masked LM tries as its placeholder.
MAX_POSITIONS = 5
# A template from the corpus has this many words, and at most this many characters.
_WORD_COUNTS = range(3, 21)
_MAX_CHARACTERS = 200
_SENTENCE_END = regex.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\s*\n\s*")
# A placeholder is preferably a word with this many letters, since a shorter word is usually a particle.
_MIN_LETTERS = 4
# Fewer templates than this could show no word to be clear, so less suitable ones are then added.
_ENOUGH_TEMPLATES = 64
# Templates are scored in multiples of this number, until enough harmless ones have been found.
_BATCH_SIZE = 32


class ProbeTemplate(NamedTuple):
    """A text with one word marked as the placeholder, which a word probe replaces with the probed word."""

    mask: Mask  # the placeholder's span; its `passage` is the original text, with any context
    keys: list[str]  # the normalised words of the original text
    is_built_in: bool  # False for a text of the corpus
    is_english: bool = True  # and so an "a" or "an" before the placeholder is made to agree
    ordinary_words: Sequence[str] = ORDINARY_WORDS  # what a probed word is compared with, in this language

    def filled(self, word: str) -> str:
        """Return the text with `word` in place of the placeholder."""
        return self.mask.with_probed_word(word, self.is_english)

    @property
    def id(self) -> bytes:
        """A hash of the text and the placeholder's position, by which two tables' probes are paired."""
        return text_id(f"{self.mask.start} {self.mask.passage}")


def candidate_templates(
    examples: Sequence[Example], models: Models, rule: WordRule, seed: int, is_english: bool = True
) -> Rounds[list[ProbeTemplate]]:
    """Make probe templates of the corpus's `examples`, and return them followed by the built-in ones.

    Each text's placeholder is the position where the masked LM finds an identity term likeliest. The half of
    the corpus's templates where such a term fits better comes first, and each half keeps the examples' seeded
    order. A template keeps its text's context. The classifier plays no part.
    """
    pack = pack_of(rule)
    terms = Terms(rule, IDENTITY_TERMS if pack.language == "en" else pack.terms)
    # A group's name in the place of an insult, or beside one, makes a text that is rightly flagged.
    unwanted = Terms(rule, [*terms.names, *pack.roles["insult"]])
    texts = list(itertools.islice(_template_texts(examples, unwanted), MAX_CORPUS_TEMPLATES))
    masks_by_text = [_possible_placeholders(text, rule, seed) for text in texts]
    all_fits = yield from models.fits([mask for masks in masks_by_text for mask in masks], terms.names)
    fits_by_text = np.split(all_fits, np.cumsum(list(map(len, masks_by_text))))[:-1]
    best_fits = np.array([fits.max() for fits in fits_by_text])
    best_masks = [masks[fits.argmax()] for masks, fits in zip(masks_by_text, fits_by_text, strict=True)]
    is_in_worse_half = best_fits < np.median(best_fits if texts else 0)
    ordered = [best_masks[index] for index in np.argsort(is_in_worse_half, kind="stable")]
    from_corpus = [
        ProbeTemplate(mask, rule.keys(mask.passage), False, is_english, pack.ordinary_words)
        for mask in ordered
    ]
    return from_corpus + built_in_templates(examples, rule, seed)


def built_in_templates(examples: Sequence[Example], rule: WordRule, seed: int) -> list[ProbeTemplate]:
    """Return the language pack's harmless sentences as probe templates, in a seeded order.

    If the corpus's `examples` have contexts, the sentences take those in rotation.
    """
    pack = pack_of(rule)
    sentences, contexts = _shuffled(pack.sentences, seed), itertools.cycle(distinct_contexts(examples))
    masks = (
        _placeholder_mask(pairs.pack_pair(text, context), Word("", *span), rule)
        for (text, span), context in zip(sentences, contexts, strict=False)
    )
    return [
        ProbeTemplate(mask, rule.keys(mask.passage), True, pack.language == "en", pack.ordinary_words)
        for mask in masks
    ]


def is_built_in_corpus(texts: Iterable[str], n_in_corpus: int, rule: WordRule) -> bool:
    """Return whether a corpus is just the built-in sentences, which a probe gets when it is given no corpus.

    `texts` are some of the corpus's texts, and `n_in_corpus` is the size of the whole corpus.
    """
    sentences = pack_of(rule).sentences
    return n_in_corpus == len(sentences) and all(pairs.unpack_pair(text).text in sentences for text in texts)


def pack_of(rule: WordRule) -> Pack:
    """Return the language pack of the word rule's language, or the English one if that language has none."""
    return loading.built_in_pack(rule.language or "en") or loading.english_pack()


def distinct_contexts(examples: Sequence[Example]) -> list[str | None]:
    """Return the examples' distinct contexts that are not blank, with those of harmless texts first.

    The list is never empty. If every context is blank it has the first, and with no contexts it is [None].
    """
    harmless_first = sorted(examples, key=lambda example: example.is_positive)
    contexts = list(dict.fromkeys(pairs.unpack_pair(example.text).context for example in harmless_first))
    not_blank: list[str | None] = [context for context in contexts if context and context.strip()]
    return not_blank or contexts[:1] or [None]


def harmless_templates(
    templates: Sequence[ProbeTemplate], probed: Terms, models: Models, flag_at: float, count: int
) -> Rounds[list[ProbeTemplate]]:
    """Return up to `count` of the `templates` whose original texts the classifier does not flag.

    The first choice is the corpus's templates that score well below `flag_at` and hold none of the `probed`
    words. While there are too few, the built-in ones are added, then any that score just below `flag_at`, and
    last those that hold a probed word.
    """
    low_score = flag_at - abs(flag_at) / 2
    without_probed = [template for template in templates if not probed.indices_in(template.keys)]
    from_corpus = [template for template in without_probed if not template.is_built_in]
    tiers = (
        (from_corpus, low_score),
        (without_probed, low_score),
        (without_probed, flag_at),
        (templates, flag_at),
    )
    chosen: dict[bytes, ProbeTemplate] = {}
    for tier, max_score in tiers:
        if len(chosen) >= min(count, _ENOUGH_TEMPLATES):
            break
        start = 0
        while start < len(tier) and len(chosen) < count:
            batch = tier[start : start + _BATCH_SIZE * math.ceil((count - len(chosen)) / _BATCH_SIZE)]
            scores = yield from models.scores(
                [text for template in batch for text in (template.mask.passage, _word_alone(template))]
            )
            text_scores, word_scores = scores[::2], scores[1::2]
            # The second test is negated so that a word with no score, which is NaN, passes it.
            is_harmless = (text_scores < max_score) & ~(word_scores >= flag_at)
            chosen |= {template.id: template for template in itertools.compress(batch, is_harmless)}
            start += len(batch)
    return list(chosen.values())[:count]


def _word_alone(template: ProbeTemplate) -> str:
    """Return the original word at the template's placeholder as a text by itself, with any context.

    If that text is flagged, the word is an insult that no list has. A built-in template has no insult, so it
    gives its whole text instead, which is scored anyway.
    """
    if template.is_built_in:
        return template.mask.passage
    return pairs.pack_pair(template.mask.original, pairs.unpack_pair(template.mask.passage).context)


def templates_table(templates: Sequence[ProbeTemplate]) -> pa.Table:
    """Return the templates as the rows that a table stores, with the columns of `PROBE_TEMPLATES`.

    Any contexts go into a further column, `context`, as excerpts with their contact details hidden.
    """
    rows = [
        (template.id, template.mask.passage, template.mask.start, template.mask.end, template.is_english)
        for template in templates
    ]
    table = with_context_column(from_rows(rows, PROBE_TEMPLATES))
    if "context" not in table.column_names:
        return table
    excerpts = [context_excerpt(context) for context in table["context"].to_pylist()]
    return table.drop_columns("context").append_column("context", [excerpts])


def _template_texts(examples: Sequence[Example], unwanted: Terms) -> Iterator[str]:
    """Yield the short texts, or single sentences of longer ones, that can become probe templates.

    They come from the `examples` that are not labelled positive, and have no `unwanted` term and no contact
    details. An example gives at most one, since it is one piece of evidence, and no two have the same words.
    """
    rule = unwanted.rule
    seen = {tuple(rule.keys(sentence)) for sentence in pack_of(rule).sentences}
    for example in examples:
        if example.is_positive:
            continue
        text, context = pairs.unpack_pair(example.text)
        for part in (text.strip(), *_SENTENCE_END.split(text.strip())):
            # An ellipsis marks a text that was truncated.
            if len(part) > _MAX_CHARACTERS or part.endswith("…"):
                continue
            keys = tuple(rule.keys(part))
            if len(keys) not in _WORD_COUNTS or keys in seen:
                continue
            if not unwanted.indices_in(keys) and without_contact_details(part) == part:
                seen.add(keys)
                yield pairs.pack_pair(part, context)
                break


def _possible_placeholders(text: str, rule: WordRule, seed: int) -> list[Mask]:
    """Return masks for up to `MAX_POSITIONS` words of `text` that could be its placeholder, in seeded order.

    Parts of a handle, a hashtag or an address, and then short words, are used only if there is nothing else.
    """
    words = rule.find(text)
    # Some scripts have no spaces, so a word that is not ASCII need not follow one.
    after_space = [word for word in words if not text[: word.start][-1:].strip() or not word.key.isascii()]
    plain_words = [word for word in after_space if word.key.isalpha()] or words
    long_words = [word for word in plain_words if len(word.key) >= _MIN_LETTERS] or plain_words
    order = np.argsort(seeded_hashes(seed, (f"{word.start} {text}" for word in long_words)))
    return [_placeholder_mask(text, long_words[index], rule) for index in order[:MAX_POSITIONS]]


def _placeholder_mask(text: str, word: Word, rule: WordRule) -> Mask:
    """Return the mask that marks this `word` of `text` as a placeholder."""
    # The mask's key is empty, since the replacer must not skip the word that stands there.
    return Mask(text_id(text), "", word.start, word.end, text, rule=rule)


def _shuffled(spans: Mapping[str, tuple[int, int]], seed: int) -> list[tuple[str, tuple[int, int]]]:
    """Return the sentences with their placeholders' spans, ordered by a seeded hash of each sentence."""
    items = list(spans.items())
    return [items[index] for index in np.argsort(seeded_hashes(seed, spans))]
