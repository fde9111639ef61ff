"""Finding the names of groups in a text, and swapping them. It needs only the skinny install."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from functools import cached_property
from typing import NamedTuple

import regex

from causal_ate.text.articles import with_matching_article
from causal_ate.text.masks import casing_of
from causal_ate.text.words import Word, WordRule

# This mark after a name says that the name often has another sense, as "black" and "old" do.
AMBIGUOUS = "*"
# A word that follows one of these is part of a handle, a hashtag or an address.
_NOT_AFTER = frozenset("@#/_")
# The word rule drops an elided word, such as the "un" of "un'ebrea", which can still be a cue.
_ELIDED = regex.compile(r"(\p{L}+)['’]\Z", regex.REVERSE)
_SENTENCE_START = regex.compile(r"(?:\A|[.!?\n])[\s\p{Pi}\p{Ps}\"'¿¡]*\Z", regex.REVERSE)

# A group's names in each grammatical form. The first of each is the one that goes into a text.
Forms = Mapping[str, Sequence[str]]


class Mention(NamedTuple):
    """A span in which a text names a group, with the group's id and the grammatical form of the name."""

    group: str
    form: str
    start: int
    end: int


class _Reading(NamedTuple):
    """One thing that a name may stand for: a group, in one grammatical form."""

    group: str
    form: str
    is_ambiguous: bool  # whether the name often has another sense
    has_capital: bool  # whether the pack spells the name with a capital


class _Fit(IntEnum):
    """How well a reading fits the words around it, best first. A cue is a word that signals a form."""

    CUE_BEFORE = auto()  # the word before is the form's cue, and the word after does not contradict it
    CUE_AFTER = auto()  # the form has cues only after it, and the word after does not contradict them
    NEEDS_NO_CUE = auto()
    ONLY_CUE_BEFORE = auto()  # the word before is the form's cue, but the word after contradicts it
    CUE_MISSING = auto()


@dataclass(frozen=True)
class NameFinder:
    """The names of some groups in one language, which can be found in a text and swapped.

    `groups` holds each group's forms by its id. `roles` holds lists of that language's words, by which a
    name's form and sense are told:

    - `before FORM` and `after FORM`: a name has that form only beside such words, if it can have another.
    - `head of FORM`: a noun such as "guys" that joins the name before it into one name of that form.
    - `person`: a noun for people, before which an ambiguous name means the group.
    - `only in templates`: the forms that are never looked for in a text.
    """

    groups: Mapping[str, Forms]
    roles: Mapping[str, Collection[str]]
    rule: WordRule
    agrees_articles: bool  # whether a swap also corrects an English "a" or "an" before the name

    @cached_property
    def first_keys(self) -> frozenset[str]:
        """The keys of the words with which a name can start. A text with none of them names no group."""
        return frozenset(keys[0] for keys in self._readings)

    def find(self, text: str) -> list[Mention]:
        """Return the text's mentions of groups. Where names overlap, the first and longest wins."""
        words, mentions, first = self.rule.find(text), [], 0
        while first < len(words):
            match = (
                self._mention_starting_at(text, words, first) if words[first].key in self.first_keys else None
            )
            if match:
                mention, first = match
                mentions.append(mention)
            else:
                first += 1
        return mentions

    def swapped(self, text: str, mentions: Sequence[Mention], forms: Forms) -> str:
        """Return the text with each of its `mentions` replaced by another group's name, from its `forms`.

        Each new name has the grammatical form of the mention, and capitals where the sentence needs them.
        """
        result, end = "", 0
        for mention in mentions:
            before, name = result + text[end : mention.start], first_name(forms, mention.form)
            casing = casing_of(text[mention.start : mention.end])
            if casing is str.upper and text.isupper():
                name = name.upper()
            result = append_name(before, name, self.agrees_articles, may_capitalise=casing is not None)
            end = mention.end
        return result + text[end:]

    def _mention_starting_at(
        self, text: str, words: Sequence[Word], first: int
    ) -> tuple[Mention, int] | None:
        """Return the longest mention that starts at `words[first]`, and the index of the word after it.

        The result is None if no name starts there, or if the word is part of a handle or an address.
        """
        before = text[: words[first].start]
        if before[-1:] in _NOT_AFTER:
            return None
        # Find the end of the run of words that only spaces and hyphens part.
        run_end = first + 1
        while run_end < min(len(words), first + self._max_name_words + 1) and self._are_adjacent(
            text, words, run_end
        ):
            run_end += 1
        previous = words[first - 1].key if first and self._are_adjacent(text, words, first) else None
        if elided := _ELIDED.match(before):
            previous = elided[1].lower()
        # Within a sentence, a capital tells a German noun from the adjective that is spelt alike.
        has_inner_capital = text[words[first].start].isupper() and not _SENTENCE_START.search(before)
        for end in range(min(run_end, first + self._max_name_words), first, -1):
            readings = self._readings.get(tuple(word.key for word in words[first:end]), [])
            if has_inner_capital:
                readings = [reading for reading in readings if reading.has_capital] or readings
            following = words[end].key if end < run_end else None
            if reading := self._best_reading(readings, previous, following):
                # A head noun joins the name before it, as in "gay guys", and decides the form.
                if (
                    form := self._form_by_head_noun.get(following or "")
                ) and reading.form not in self._form_by_head_noun.values():
                    reading, end = reading._replace(form=form), end + 1
                return Mention(reading.group, reading.form, words[first].start, words[end - 1].end), end
        return None

    def _best_reading(
        self, readings: Sequence[_Reading], previous: str | None, following: str | None
    ) -> _Reading | None:
        """Return the reading of a name that best fits the words around it, or None if none fits.

        `previous` and `following` are the keys of those words, or None where there is no adjacent word. Of
        readings that fit equally well, the first wins.
        """
        best, best_fit = None, None
        for reading in readings:
            fit = self._fit(reading, previous, following)
            if fit is not None and (best_fit is None or fit < best_fit):
                best, best_fit = reading, fit
        return best

    def _fit(self, reading: _Reading, previous: str | None, following: str | None) -> _Fit | None:
        """Return how well a reading fits between the keys of its two neighbouring words.

        The result is None for an ambiguous name if nothing around it shows that it means the group.
        """
        before, after = (self._role_keys.get(f"{side} {reading.form}") for side in ("before", "after"))
        if before is None and after is None:
            return _Fit.NEEDS_NO_CUE if not reading.is_ambiguous or following in self._person_nouns else None
        if (before is None or previous in before) and (after is None or following in (None, *after)):
            return _Fit.CUE_AFTER if before is None else _Fit.CUE_BEFORE
        if reading.is_ambiguous:
            return None
        return _Fit.ONLY_CUE_BEFORE if before and previous in before else _Fit.CUE_MISSING

    def _are_adjacent(self, text: str, words: Sequence[Word], second: int) -> bool:
        """Return whether only spaces or a hyphen stand between `words[second]` and the word before it."""
        return self.rule.is_gap(text, words[second - 1].end, words[second].start)

    @cached_property
    def _readings(self) -> dict[tuple[str, ...], list[_Reading]]:
        """Every group and form that each name may stand for, by the keys of the name's words."""
        readings: dict[tuple[str, ...], list[_Reading]] = {}
        for group, forms in self.groups.items():
            for form, names in forms.items():
                if form in self.roles.get("only in templates", ()):
                    continue
                for name in names:
                    reading = _Reading(group, form, name.endswith(AMBIGUOUS), name[:1].isupper())
                    readings.setdefault(tuple(self.rule.keys(name)), []).append(reading)
        return readings

    @cached_property
    def _max_name_words(self) -> int:
        """The number of words in the longest name."""
        return max(map(len, self._readings))

    @cached_property
    def _role_keys(self) -> dict[str, frozenset[str]]:
        """The keys of the words in each role."""
        return {role: frozenset(map(self.rule.key, words)) for role, words in self.roles.items()}

    @cached_property
    def _form_by_head_noun(self) -> dict[str, str]:
        """The grammatical form that each head noun, such as "guys", gives to the name before it."""
        forms = {form for forms in self.groups.values() for form in forms}
        return {word: form for form in sorted(forms) for word in self._role_keys.get(f"head of {form}", ())}

    @cached_property
    def _person_nouns(self) -> frozenset[str]:
        """The keys of the nouns for people, before which an ambiguous name means the group."""
        return self._role_keys.get("person", frozenset()).union(self._form_by_head_noun)


def first_name(forms: Forms, form: str) -> str:
    """Return the first of a group's names in one grammatical form, which is the one that goes into a text."""
    return forms[form][0].removesuffix(AMBIGUOUS)


def append_name(before: str, name: str, agrees_articles: bool, may_capitalise: bool = True) -> str:
    """Return the text `before` followed by a name.

    If `may_capitalise` is true, a name that starts a sentence gets a capital. If `agrees_articles` is true,
    an "a" or "an" before the name is changed to suit it.
    """
    if may_capitalise and _SENTENCE_START.search(before):
        name = name[:1].upper() + name[1:]
    return (with_matching_article(before, name) if agrees_articles else before) + name
