"""Telling whether a corpus is English, and whether a model's vocabulary is for the corpus's language."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import regex

# Maps words to the number of tokens that spell each, or to None where one of those is the unknown token.
CountTokens = Callable[[list[str]], list[int | None]]

# A very common word of each script. A vocabulary that must spell it out has few other words of that script.
_COMMON_WORDS = {
    "Arabic": "التي",
    "Armenian": "համար",
    "Bengali": "থেকে",
    "Cyrillic": "который",
    "Devanagari": "लेकिन",
    "Georgian": "მაგრამ",
    "Greek": "είναι",
    "Han": "这",
    "Hangul": "그리고",
    "Hebrew": "היא",
    "Hiragana": "について",
    "Tamil": "மற்றும்",
    "Telugu": "మరియు",
    "Thai": "และ",
}
# A vocabulary for English alone has all of the first, and few or none of the second.
_ENGLISH = ["although", "because", "yesterday", "remember", "something", "government"]
_NOT_ENGLISH = ["beaucoup", "jedoch", "también", "perché", "porque", "omdat", "również", "ancak", "adalah"]
# Common in English, and rare in other languages. They are a fifth or more of an English corpus's words.
_ENGLISH_FUNCTION_WORDS = frozenset(
    regex.split(
        " ",
        "the and you that this with have not but they what your it it's don't i'm she his my of be from just "
        "like about would there who can are",
    )
)
# The same of French, Spanish, German, Italian, Portuguese and Dutch, many of whose words an English
# vocabulary has.
_WESTERN_FUNCTION_WORDS = frozenset(
    regex.split(
        " ",
        "le la les est dans une des du et pour avec mon je pas el los las es en un que una por con muy para "
        "und der das ist nicht ein ich zu sie il di che per sono uma não com het een niet de",
    )
)
# The same of further languages whose words are often plain ASCII, such as Indonesian, Swedish and Polish.
_FURTHER_FUNCTION_WORDS = frozenset(
    regex.split(
        " ",
        "yang dan tidak ini itu och att det jag inte og ikke jeg bir ve bu nie jest ang ng mga kwa ei ja "
        "eine mit auf von sind wir auch os del lo se qui sur ik van",
    )
)
# A language's function words show that a corpus is in it if they make up this share of the corpus's words.
_MIN_FUNCTION_WORD_SHARE = 0.1
# English has loan words and names, so a corpus is in another language only if its foreign words exceed both
# this share and this count.
_MIN_FOREIGN_SHARE = 0.05
_MIN_FOREIGN_COUNT = 3
# An English vocabulary has most strings of up to three letters, whatever they are meant as.
_MAX_SHORT_LENGTH = 3
# The share of longer words that a vocabulary for the corpus's language should have. DistilBERT has 0.76 to
# 0.98 of them in English corpora, and 0.11 in a German one.
_MIN_KNOWN_SHARE = 0.5


class Markers(NamedTuple):
    """Counts of the words that mark a corpus as English or as another language.

    The counts of a corpus's parts add up to those of the whole.
    """

    english: int  # occurrences of English function words
    foreign: int  # occurrences of other languages' function words, and of words with letters beyond ASCII
    total: int  # occurrences of all words

    @property
    def is_english(self) -> bool:
        """Whether the corpus counts as English, which it does unless foreign markers are many.

        Texts with no marker of either kind count as English, as lists of keywords and slang often are.
        """
        return self.foreign <= max(self.english, _MIN_FOREIGN_SHARE * self.total, _MIN_FOREIGN_COUNT)


def count_markers(keys: pa.Array | pa.ChunkedArray, weights: Sequence[int] | None = None) -> Markers:
    """Count the function words of English, the words that mark another language, and all words.

    `keys` are words' keys, and `weights` says how often each occurs, if not once. Another language is marked
    by its function words, or by a letter beyond ASCII.
    """
    is_english = pc.is_in(keys, pa.array(sorted(_ENGLISH_FUNCTION_WORDS)))
    is_foreign = pc.or_(
        pc.is_in(keys, pa.array(sorted(_WESTERN_FUNCTION_WORDS | _FURTHER_FUNCTION_WORDS))),
        pc.match_substring_regex(keys, r"[^\P{L}\x00-\x7f]"),
    )
    counts = pa.repeat(1, len(keys)) if weights is None else pa.array(weights, pa.int64())
    parts = pc.filter(counts, is_english), pc.filter(counts, is_foreign), counts
    return Markers(*(pc.sum(part).as_py() or 0 for part in parts))


class VocabularyCoverage(NamedTuple):
    """The languages and scripts that a model's vocabulary covers."""

    is_english_only: bool
    unknown_scripts: tuple[str, ...]  # Unicode's names of the scripts in which it has few whole words


def vocabulary_coverage(count_tokens: CountTokens) -> VocabularyCoverage:
    """Return whether a model's vocabulary is for English alone, and which scripts it lacks.

    Both are judged by the number of tokens that `count_tokens` gives for a few common words.
    """
    is_english_only = (
        all(n == 1 for n in count_tokens(_ENGLISH))
        and count_tokens(_NOT_ENGLISH).count(1) < len(_NOT_ENGLISH) / 2
    )
    # A word that the vocabulary has may take two tokens, since the mark of a word's start may be one.
    tokens = zip(_COMMON_WORDS, count_tokens(list(_COMMON_WORDS.values())), strict=True)
    return VocabularyCoverage(is_english_only, tuple(script for script, n in tokens if n is None or n > 2))


def words_in_unknown_scripts(n_texts: Mapping[str, int], coverage: VocabularyCoverage) -> list[str]:
    """Return the words among the keys of `n_texts` that start in a script which the vocabulary lacks."""
    if not coverage.unknown_scripts:
        return []
    pattern = regex.compile("|".join(rf"\p{{{script}}}" for script in coverage.unknown_scripts))
    return [word for word in n_texts if not word.isascii() and pattern.match(word)]


def foreign_words(n_texts: Mapping[str, int], count_tokens: CountTokens) -> list[str]:
    """Return words that show a corpus to be in another language than English, or none if it seems English.

    A corpus is foreign if another language's function words are common in it. It is also foreign if it has
    few English function words and the vocabulary lacks most of its longer words. Either of those alone may be
    English: slang, or texts whose stop words were removed.

    Args:
        n_texts: The number of texts that hold each of the corpus's common words.
        count_tokens: Counts the tokens of words in an English vocabulary.

    Returns:
        The longer words that the vocabulary lacks or, if it lacks none, the foreign function words.
    """
    english_share = share(n_texts, [word for word in n_texts if word in _ENGLISH_FUNCTION_WORDS])
    foreign = [word for word in n_texts if word in _WESTERN_FUNCTION_WORDS]
    if len(foreign) > 1 and share(n_texts, foreign) > max(english_share, _MIN_FUNCTION_WORD_SHARE):
        _, unknown = _unknown_long_words(n_texts, count_tokens)
        return unknown or foreign
    if english_share >= _MIN_FUNCTION_WORD_SHARE:
        return []
    longer, unknown = _unknown_long_words(n_texts, count_tokens)
    return unknown if share(longer, unknown) > 1 - _MIN_KNOWN_SHARE else []


def _unknown_long_words(
    n_texts: Mapping[str, int], count_tokens: CountTokens
) -> tuple[dict[str, int], list[str]]:
    """Return the counts of the words of over three letters, and those of them that are not one token."""
    longer = {word: n for word, n in n_texts.items() if len(word) > _MAX_SHORT_LENGTH and word.isalpha()}
    unknown = (
        [word for word, n in zip(longer, count_tokens(list(longer)), strict=True) if n != 1] if longer else []
    )
    return longer, unknown


def share(n_texts: Mapping[str, int], words: list[str]) -> float:
    """Return the share of the total count in `n_texts` that belongs to these words, or 0 if it is empty."""
    return sum(n_texts[word] for word in words) / (sum(n_texts.values()) or 1)
