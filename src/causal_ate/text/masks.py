"""Masks, which are the unit of model work: a word's span in a text, and putting another word there."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from causal_ate.text.articles import may_be_english, with_matching_article
from causal_ate.text.words import NEWEST_RULE, WordRule, unescaped


class Depth(IntEnum):
    """The named values of a mask's `depth`, which says what work the mask gets.

    Two ranges have no names. A positive depth is a number of replacements to draw. A depth of
    `PROXY_ONLY - n`, for a few draws n, marks a *checked* mask: it is scored with every replacement, and also
    reports what n draws alone would have given.

    Tables and unfinished builds store these numbers with their results, so they must never change.
    """

    ALL_REPLACEMENTS = 0  # The text is scored with every replacement on offer.
    PROXY_ONLY = -1  # The text gets its score and a proxy for the effect, with no replacement.
    SCORE_ONLY = -16  # The text only gets its score, since a screen has already given the word's strength.


# This is far more than an average token has, so that a window of characters holds enough tokens.
_CHARACTERS_PER_TOKEN = 16


class Replacements(NamedTuple):
    """The words that may replace a masked word, each with its share of all candidates' probability.

    A masked LM gives its words in lower case, with the most probable first.
    """

    words: list[str]
    probabilities: list[float]
    windowed: bool  # whether the masked LM saw only part of the text


@dataclass(frozen=True, slots=True)
class Mask:
    """One occurrence of a word in a text, which is to be replaced.

    Attributes:
        text_id: The hash that identifies the text.
        word: The key of the word or phrase.
        start: The offset in the whole text at which the occurrence starts.
        end: The offset at which it ends.
        passage: The text from `offset` on. It may be cut short where no model would read the rest.
        offset: The offset in the whole text at which `passage` starts.
        rest: What the text's other words contribute to the score of a word-level classifier.
        stored: The replacements that an earlier table stored for this occurrence, if any.
        score: The score f(s) of the whole text for each target, if it is already known.
        depth: The number of replacements to draw, or another value that `Depth` describes.
        random_bits: 64 seeded random bits, which decide the draws.
        rule: The word rule by which the word was found.
    """

    text_id: bytes
    word: str
    start: int
    end: int
    passage: str
    offset: int = 0
    rest: float = 0.0
    stored: Replacements | None = None
    score: tuple[float, ...] | None = None
    depth: int = Depth.ALL_REPLACEMENTS
    random_bits: int = 0
    rule: WordRule = NEWEST_RULE

    @property
    def original(self) -> str:
        """The masked word as the text spells it."""
        return self.passage[self.start - self.offset : self.end - self.offset]

    def spliced(self, replacement: str) -> str:
        """Return the passage with `replacement` in place of the masked word, in that word's casing."""
        left, right = self.sides()
        return splice(left, self.original, right, replacement, self.rule)

    def with_probed_word(self, word: str, agrees_article: bool) -> str:
        """Return the passage with a probed word in place of the masked word.

        If `agrees_article` is true, an "a" or "an" before the word is changed to suit it.
        """
        left, right = self.sides()
        return splice_probed_word(left, self.original, right, word, self.rule, agrees_article)

    def seed(self, build_seed: int) -> list[int]:
        """Return the seed for random draws that depend only on the build's seed and on this occurrence."""
        return [build_seed % 2**64, self.start, int.from_bytes(self.text_id)]

    def sides(self, reach: int | None = None) -> tuple[str, str]:
        """Return the text before the word and the text after it, up to `reach` characters of each."""
        start, end = self.start - self.offset, self.end - self.offset
        if reach is None:
            return self.passage[:start], self.passage[end:]
        return self.passage[max(0, start - reach) : start], self.passage[end : end + reach]


def window_reach(token_limit: int) -> int:
    """Return how many characters on each side of a word are enough to fill a window of so many tokens.

    Tokenising no more than this keeps the cost of a mask independent of its text's length.
    """
    return _CHARACTERS_PER_TOKEN * token_limit


# A splice looks at this many characters to each side of the word. Only a longer run of invisible characters
# could join it to a word further away.
_NEIGHBOURHOOD = 64


def splice(left: str, original: str, right: str, replacement: str, rule: WordRule) -> str:
    """Return the text `left + original + right` with `replacement` in place of `original`.

    The replacement takes the original's casing. A space is added on a side where `rule` would otherwise join
    it to a neighbouring word.
    """
    word = match_casing(replacement, original, rule)
    after = right[:_NEIGHBOURHOOD]
    if not _stands_alone(left[-_NEIGHBOURHOOD:], word, "", rule):
        left += " "
    if not _stands_alone(left[-_NEIGHBOURHOOD:], word, after, rule):
        right = " " + right
    return left + word + right


def splice_probed_word(
    left: str, original: str, right: str, word: str, rule: WordRule, agrees_article: bool
) -> str:
    """Return the text with a probed word put in as `splice` does, and any "a" or "an" changed to suit it.

    The article is changed only if `agrees_article` says that the corpus is English, since "a" and "an" are
    other words elsewhere. The ATE changes one word and nothing else, so it uses `splice`.
    """
    if agrees_article:
        agreed = with_matching_article(left, match_casing(word, original, rule))
        if agreed != left and may_be_english(left + original + right):
            left = agreed
    return splice(left, original, right, word, rule)


def match_casing(replacement: str, original: str, rule: WordRule) -> str:
    """Return the replacement in the casing of the original: upper case, capitalised or unchanged.

    A replacement that has capitals of its own, such as LGBT, keeps them.
    """
    if (casing := casing_of(original)) is None or replacement != replacement.lower():
        return replacement
    return rule.cased(replacement, casing)


def casing_of(original: str) -> Callable[[str], str] | None:
    """Return the function that gives a word the original's casing: `str.upper`, `str.capitalize` or None.

    This is all that a splice takes from the original. "I" counts as capitalised, and not as upper case.
    """
    original = unescaped(original)
    if original.isupper() and sum(map(str.isupper, original)) > 1:
        return str.upper
    return str.capitalize if original[:1].istitle() else None


def _stands_alone(before: str, word: str, after: str, rule: WordRule) -> bool:
    """Return whether `word` stays a separate word between `before` and `after`, joining neither of them."""
    if before[-1:] in ("", " ") and after[:1] in ("", " "):
        return True
    spans = {
        (match.start - len(before), match.end - len(before)) for match in rule.find(before + word + after)
    }
    if (0, len(word)) in spans:
        return True
    parts = {(match.start, match.end) for match in rule.find(word)}  # the replacement may be a phrase
    return bool(parts) and parts <= spans
