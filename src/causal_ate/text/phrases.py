"""Phrases: two to four words in a row, with nothing but spaces or a hyphen between them."""

from collections.abc import Collection, Iterator, Sequence

from causal_ate.text.words import Word, WordRule

MAX_PHRASE_WORDS = 4  # in words
# Joins a phrase's keys inside a build. A space would not do: NFKC gives a few single words one.
PHRASE_SEPARATOR = "\x1f"


def phrase_key(keys: Sequence[str]) -> str:
    """Return the key of the phrase whose words have these keys."""
    return PHRASE_SEPARATOR.join(keys)


def is_phrase(key: str) -> bool:
    """Return whether a key is that of a phrase, and not of a single word."""
    return PHRASE_SEPARATOR in key


def key_with_spaces(key: str) -> str:
    """Return a key as users and tables write it, with spaces between a phrase's words."""
    return key.replace(PHRASE_SEPARATOR, " ")


def find_phrases(
    text: str, words: Sequence[Word], rule: WordRule, wanted: Collection[str] | None = None
) -> Iterator[Word]:
    """Yield the key and the span of every phrase in a text, including phrases that overlap.

    `words` are the text's words as `rule` finds them. If `wanted` is given, only phrases with those keys are
    yielded.
    """
    run_start = 0
    for last in range(1, len(words)):
        if not rule.is_gap(text, words[last - 1].end, words[last].start):
            run_start = last
        key = words[last].key
        for first in range(last - 1, max(run_start, last - MAX_PHRASE_WORDS + 1) - 1, -1):
            key = words[first].key + PHRASE_SEPARATOR + key
            if wanted is None or key in wanted:
                yield Word(key, words[first].start, words[last].end)


def find_wanted(text: str, wanted: Collection[str], rule: WordRule) -> list[Word]:
    """Return every occurrence in the text of the words and phrases whose keys are `wanted`, words first."""
    words = rule.find(text)
    phrases = find_phrases(text, words, rule, wanted) if any(map(is_phrase, wanted)) else ()
    return [*(word for word in words if word.key in wanted), *phrases]
