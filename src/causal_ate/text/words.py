"""The word rules, which say where a text's words are and under which key each is counted.

Counting, masking and scoring all find words through a table's rule. docs/formats.md describes the rules.
"""

import html
import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from html.entities import html5
from itertools import accumulate, groupby, pairwise
from typing import Any, ClassVar, NamedTuple

import regex

# Some texts were escaped twice, as in &amp;lt;.
_ENTITY = re.compile(r"&(?:amp;){0,3}(#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|[a-zA-Z][a-zA-Z0-9]{1,31});")


def unescaped(text: str) -> str:
    """Return the text with each HTML entity, such as &amp;, replaced by its one character."""
    return _ENTITY.sub(lambda match: _entity_character(match[1]), text) if "&" in text else text


def original_offsets(text: str) -> list[int]:
    """Return the offset in `text` of each character of `unescaped(text)`, followed by the text's length."""
    starts, end = list[int](), 0
    for match in _ENTITY.finditer(text):
        # An unknown entity stays as it is, and so has more characters than its first.
        extra_length = len(_entity_character(match[1])) - 1
        starts += [*range(end, match.start() + 1), *range(match.end() - extra_length, match.end())]
        end = match.end()
    return [*starts, *range(end, len(text) + 1)]


@lru_cache(maxsize=4_096)
def _entity_character(name: str) -> str:
    """Return the character of an HTML entity, given its name or number without the & and the semicolon.

    An entity that HTML lacks is returned as it was written. One that does not stand for exactly one character
    gives the replacement character.
    """
    if not name.startswith("#") and f"{name};" not in html5:
        return f"&{name};"
    character = html.unescape(f"&{name};")
    return character if len(character) == 1 else "\N{REPLACEMENT CHARACTER}"


IGNORABLE = r"\p{Default_Ignorable_Code_Point}"
HAN = r"[\p{Han}&&\p{Ideographic}]"
_EMOJI_START = r"\p{Extended_Pictographic}\p{Regional_Indicator}\p{Emoji_Modifier}"
_KEYCAP = r"[0-9#*]\uFE0F?\u20E3"
LETTER = rf"(?:(?!{_KEYCAP})[[\p{{L}}\p{{M}}\p{{N}}]--[{IGNORABLE}{_EMOJI_START}{HAN}]])"
# \X finds a flag too, but looks back over all the flags before it.
_FLAG = r"\p{Regional_Indicator}{2}(?![\p{GCB=Extend}\p{GCB=ZWJ}\p{GCB=SpacingMark}])"
ONE_CHARACTER_WORD = rf"{_KEYCAP}|{_FLAG}|(?=[{_EMOJI_START}])\X|{HAN}\p{{M}}*+"
_WORD = regex.compile(
    rf"{LETTER}++(?:{IGNORABLE}*+(?:['’]{IGNORABLE}*+)?{LETTER}++)*+|{ONE_CHARACTER_WORD}", regex.VERSION1
)
_IGNORABLES = regex.compile(IGNORABLE)
# The same rule for lower-case ASCII, where it runs several times faster.
ASCII_WORD = re.compile(r"[a-z0-9]+(?:'[a-z0-9]+)*")
# A string of up to this many characters is short enough to cache, and to normalise in Python's own way.
_MAX_SHORT_LENGTH = 64


class Word(NamedTuple):
    """A word's key and its span in the original string."""

    key: str
    start: int
    end: int


@dataclass(frozen=True)
class WordRule:
    """Word rule 1, and the base class of the later rules.

    A word is a run of letters, marks and digits with inner apostrophes, or one emoji or Han ideograph. Stored
    tables depend on every rule, so none ever changes: a later rule is a subclass.
    """

    language: str | None = None

    version: ClassVar[int] = 1
    # What may stand between the words of a phrase.
    gap: ClassVar["regex.Pattern[str]"] = regex.compile(r"\p{Zs}*|[-\u2010\u2011]")

    def key(self, word: str) -> str:
        """Return the key under which a word is counted and looked up: its case-folded, normalised form."""
        if word.isascii():
            return word.lower()
        # Folding can undo composition, and a key must be its own key.
        return nfkc(nfkc(_IGNORABLES.sub("", word)).casefold()).replace("’", "'")

    def find(self, text: str) -> list[Word]:
        """Return the words of a text in order, each with its key and its span."""
        if self._is_plain(text):
            return [Word(match[0], *match.span()) for match in ASCII_WORD.finditer(text.lower())]
        return [Word(self.key(text[start:end]), start, end) for start, end in self._spans(text)]

    def keys(self, text: str) -> list[str]:
        """Return the keys of a text's words in order. This is faster than `find`, which also gives spans."""
        return ASCII_WORD.findall(text.lower()) if self._is_plain(text) else self._keys_by_chunk(text)

    def _keys_by_chunk(self, text: str) -> list[str]:
        """Return the keys of a text's words, by splitting it at white space and caching each short chunk."""
        # No word spans white space, and most chunks between it have been seen before.
        cached_keys, keys = _cached_chunk_keys(self), []
        for chunk in text.split():
            keys += cached_keys(chunk) if len(chunk) <= _MAX_SHORT_LENGTH else self._chunk_keys(chunk)
        return keys

    def is_one_word(self, text: str) -> bool:
        """Return whether the whole text is exactly one word."""
        return self._spans(text) == [(0, len(text))]

    def is_gap(self, text: str, start: int, end: int) -> bool:
        """Return whether `text[start:end]` is only spaces or a hyphen, as between the words of a phrase."""
        return self.gap.fullmatch(text, start, end) is not None

    def is_unspaced(self, word: str) -> bool:
        """Return whether the rule knows the word to be of a script with no spaces. Rule 1 knows none."""
        return False

    def lower(self, word: str) -> str:
        """Return the word in lower case, or its key if lower-casing would make it another word."""
        return word.lower() if self.key(word.lower()) == self.key(word) else self.key(word)

    def cased(self, word: str, casing: Callable[[str], str]) -> str:
        """Return `casing(word)`, or the word unchanged if that would alter its key, as with a dotless i."""
        return casing(word) if self.key(casing(word)) == self.key(word) else word

    def _is_plain(self, text: str) -> bool:
        """Return whether the text is simple enough for the fast pattern `ASCII_WORD` to find its words."""
        return text.isascii()

    def _spans(self, text: str) -> list[tuple[int, int]]:
        """Return the start and the end of each word in the text."""
        return [match.span() for match in _WORD.finditer(text)]

    def _chunk_keys(self, chunk: str) -> list[str]:
        """Return the keys of the words in a chunk of text that has no white space."""
        if self._is_plain(chunk):
            return ASCII_WORD.findall(chunk.lower())
        return [word.key for word in self.find(chunk)]


FIRST_RULE = WordRule()


def nfkc(text: str) -> str:
    """Return the text in Unicode's normal form NFKC.

    Python sorts a run of combining marks in quadratic time, so those of a long text are sorted here first.
    """
    if len(text) > _MAX_SHORT_LENGTH:
        parts = "".join(unicodedata.normalize("NFKD", character) for character in text)
        runs = groupby(parts, lambda character: not unicodedata.combining(character))
        text = "".join("".join(sorted(run, key=unicodedata.combining)) for _, run in runs)
    return unicodedata.normalize("NFKC", text)


@cache
def _cached_chunk_keys(rule: WordRule) -> Callable[[str], list[str]]:
    """Return the rule's function from a chunk of text to its words' keys, with a cache for each rule."""
    return lru_cache(maxsize=1 << 16)(rule._chunk_keys)


_AT_WORD_END = rf"(?!{IGNORABLE}*+{LETTER})"
_CONSONANT = "[b-df-hj-np-tv-xzB-DF-HJ-NP-TV-XZ]"

_POSSESSIVE = rf"['’][sS]{_AT_WORD_END}"
# After these words, 's is a contraction of "is" or "us", and stays in the word.
_CONTRACTED = r"(?<=(?<![\p{L}\p{N}])(?i:it|he|she|that|let|there|here|what|who|where|how))"
# An elided French or Italian word, such as the l' of l'idiot. A splice may leave a short one before a space,
# where it must not become a word.
_ELIDED = (
    r"(?i:(?:[cdjlmnst]|un|[dns]?[aeu]ll|quest|(?:lors|jus|puis)?qu)['’](?=[aeiouhàâæéèêëîïìòôœùû])"
    rf"|(?<!['‘’])(?:[cdjlmnst]|un|qu)['’]{_AT_WORD_END})"
)

_NEAR_START = rf"(?<!{LETTER}[*$!@'’]{{0,8}})\p{{L}}?"
# Signs that censor letters, as in f*ck and a$$hole. One star between longer words must stand for a vowel, and
# not open an *aside*.
_CENSORED = (
    r"\$[*$!@#%]{0,7}+|\*[*$!@#%]{1,7}+"
    rf"|(?<={_NEAR_START}\p{{L}})\*|\*(?=\p{{L}}{{1,2}}{_AT_WORD_END})"
    rf"|(?<={_CONSONANT})\*(?={_CONSONANT}(?!\p{{L}}{{0,30}}+\*{_AT_WORD_END}))"
)
# A ! or @ that stands for a vowel, as in b!tch, and is not part of a handle or an address, or before a
# missing space.
_FOR_A_VOWEL = (
    r"(?!(?<=\p{Ll}).\p{Lu}|@[\w-]{1,63}\.[a-z])"
    rf"(?:(?<={_NEAR_START}{_CONSONANT})(?<!(?i:rt|ok|[aeou]h))[!@](?=[a-zA-Z])"
    rf"|[!@](?={_CONSONANT}{{1,2}}{_AT_WORD_END}))"
)
# What may join two runs of letters into one word.
_JOINT = (
    rf"{IGNORABLE}*+(?:(?:{_CONTRACTED}|(?!{_POSSESSIVE}))['’]{IGNORABLE}*+)?"
    rf"|(?<=[\p{{L}}\p{{M}}])(?:{_CENSORED}|{_FOR_A_VOWEL})(?=\p{{L}})"
)
# Signs that censor a word's end, as in f*** and a$$. Stars after a longer word are emphasis.
_CENSORED_END = r"(?:(?<=(?<![\w*$!@'’])\p{L}{1,2})\*{2,8}+|(?<=\p{L})\${2,8}+)(?![\w*$])"
# A word of rule 2, in group 1. A possessive or an elided word is matched outside the group, so that it starts
# no word.
_SECOND_WORD = regex.compile(
    rf"{_POSSESSIVE}|{_ELIDED}"
    rf"|({LETTER}++(?:(?:{_JOINT}){LETTER}++)*+(?:{_CENSORED_END})?|{ONE_CHARACTER_WORD})",
    regex.VERSION1,
)
# This matches wherever `_plain_keys` might disagree with rule 2. It starts with one set of characters, which
# `re` scans for quickly.
_NOT_PLAIN = re.compile(
    r"[*$!@'\x80-\U0010ffff]"
    r"(?:(?<![\x00-\x7f])|(?<=')(?!(?<=[A-Za-z]')[b-df-gj-np-rtv-z])"
    r"|(?<=[A-Za-z][*$])|(?<=[A-Za-z][!@])[A-Za-z])"
)
# A table for `bytes.translate`, which lowers capitals and turns whatever is no part of a word into a space.
_LOWER_OR_SPACE = re.sub(b"[^a-z0-9']", b" ", bytes(range(256)).lower())

# The letters of the scripts that only a dictionary can split into words.
_SEGMENTED = r"[[\p{scx=Hiragana}\p{scx=Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]&&[\p{L}\p{M}]]"
_UNSPACED = regex.compile(rf"(?:{_SEGMENTED}|{HAN})++", regex.VERSION1)
_HAS_SEGMENTED = regex.compile(rf"(?!\p{{Inherited}}){_SEGMENTED}", regex.VERSION1)
# Arabic's tatweel and vowel marks, and Hebrew's points. A hamza makes another letter, and stays.
_OPTIONAL_MARKS = regex.compile(
    r"[\u0640\u064B-\u0652\u0656-\u065F\u0670[[\u0591-\u05C7\u0610-\u061A\u06D6-\u06ED]&&\p{Mn}]]",
    regex.VERSION1,
)
TURKIC = ("tr", "az")
_TURKIC_LOWER = str.maketrans("Iİ", "ıi")


class SecondRule(WordRule):
    """Word rule 2, which adds special cases to rule 1.

    It keeps censored words such as f*ck whole, and leaves out possessives and elided articles. It splits
    Japanese, Thai, Lao, Khmer and Burmese by dictionary, knows the Turkic dotted and dotless i, and ignores
    the optional marks of Arabic and Hebrew.
    """

    version = 2
    gap = regex.compile(rf"(?:['’][sS])?(?:\p{{Zs}}*|[-\u2010\u2011]){_ELIDED}?", regex.VERSION1)

    def key(self, word: str) -> str:
        """Return a word's key as rule 1 does, with Turkic casing and no optional Arabic or Hebrew marks."""
        if self.language in TURKIC:
            word = nfkc(word).translate(_TURKIC_LOWER)
        key = super().key(word)
        if key.isascii() or (bare := _OPTIONAL_MARKS.sub("", key)) == key:
            return key
        return nfkc(bare) if bare.strip() else key

    def keys(self, text: str) -> list[str]:
        """Return the keys of a text's words in order, by a fast route wherever the text is plain ASCII."""
        if self.language in TURKIC:
            return super().keys(text)
        # Most texts are plain but for a chunk or two between spaces.
        keys, end = [], 0
        while special := _NOT_PLAIN.search(text, end):
            start = text.rfind(" ", 0, special.start()) + 1
            keys += _plain_keys(text[end:start])
            if (end := text.find(" ", start)) < 0:
                end = len(text)
            keys += self._keys_by_chunk(text[start:end])
        return keys + _plain_keys(text[end:]) if end else _plain_keys(text)

    def is_unspaced(self, word: str) -> bool:
        """Return whether the word is in a script that puts no spaces between words, such as Han or Thai."""
        return _UNSPACED.fullmatch(word) is not None

    def lower(self, word: str) -> str:
        """Return the word in lower case as rule 1 does, but with I as ı and İ as i in a Turkic language."""
        return super().lower(word.translate(_TURKIC_LOWER) if self.language in TURKIC else word)

    def cased(self, word: str, casing: Callable[[str], str]) -> str:
        """Return `casing(word)` unless that would alter its key. In a Turkic language, i becomes İ."""
        if self.language in TURKIC:
            if casing is str.upper:
                dotted = word.replace("i", "İ")
            else:
                dotted = "İ" + word[1:] if word.startswith("i") else word
            return casing(dotted) if self.key(casing(dotted)) == self.key(word) else word
        return super().cased(word, casing)

    def _is_plain(self, text: str) -> bool:
        """Return whether the text has none of this rule's special cases, so that the ASCII route suits it."""
        return not _NOT_PLAIN.search(text) and not (self.language in TURKIC and "I" in text)

    def _spans(self, text: str) -> list[tuple[int, int]]:
        """Return the start and the end of each word in the text, without possessives and elided articles."""
        segments = pairwise([0, *_dictionary_cuts(text), len(text)])
        return [
            match.span() for bounds in segments for match in _SECOND_WORD.finditer(text, *bounds) if match[1]
        ]


def _plain_keys(text: str) -> list[str]:
    """Return the lower-case words of a plain ASCII text, several times faster than a regular expression."""
    return text.encode().translate(_LOWER_OR_SPACE).decode().split()


def _dictionary_cuts(text: str) -> list[int]:
    """Return the offsets at which ICU's dictionaries split Japanese, Thai, Lao, Khmer and Burmese into words.

    ICU is given each run of such script whole, with any ideographs in it.
    """
    if text.isascii() or not _HAS_SEGMENTED.search(text):
        return []
    from icu4py.breakers import WordBreaker  # its dictionaries are large

    return [
        cut
        for run in _UNSPACED.finditer(text)
        if _HAS_SEGMENTED.search(run[0])
        # The words' lengths are added up, because ICU's own offsets count UTF-16 units.
        for cut in accumulate(map(len, WordBreaker(run[0], "und")), initial=run.start())
    ]


class ThirdRule(SecondRule):
    """Word rule 3, which is rule 2 with each HTML entity read as its character."""

    version = 3

    @cached_property
    def _second(self) -> SecondRule:
        """An instance of rule 2 for the same language, to which unescaped text is handed.

        `super()` would not do, because its methods call one another and would unescape a text twice.
        """
        return SecondRule(self.language)

    def key(self, word: str) -> str:
        """Return a word's key under rule 2, after unescaping its HTML entities."""
        return self._second.key(unescaped(word))

    def keys(self, text: str) -> list[str]:
        """Return the keys of a text's words under rule 2, after unescaping its HTML entities."""
        return self._second.keys(unescaped(text) if "&" in text else text)

    def find(self, text: str) -> list[Word]:
        """Return the words of the unescaped text, each with its key and its span in the original text."""
        words = self._second.find(plain := unescaped(text))
        if plain == text:
            return words
        offsets = original_offsets(text)
        return [Word(key, offsets[start], offsets[end]) for key, start, end in words]

    def is_one_word(self, text: str) -> bool:
        """Return whether the text is exactly one word once its HTML entities are unescaped."""
        return self._second.is_one_word(unescaped(text))

    def is_gap(self, text: str, start: int, end: int) -> bool:
        """Return whether `text[start:end]`, once unescaped, may stand between the words of a phrase."""
        if "&" in text[start:end]:
            return self.gap.fullmatch(unescaped(text[start:end])) is not None
        return super().is_gap(text, start, end)


RULES = {rule.version: rule for rule in (WordRule, SecondRule, ThirdRule)}
NEWEST_RULE = RULES[max(RULES)]()


def rule_of(manifest: Mapping[str, Any]) -> WordRule:
    """Return the word rule that a table was built with, in the table's language, from its manifest."""
    return RULES[manifest.get("word_rule_version", 1)](manifest.get("settings", {}).get("language"))
