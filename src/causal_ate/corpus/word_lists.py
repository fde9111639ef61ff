"""Reads a user's list of words or terms, which is a file or a list in Python.

The readers share four parameters. `keyword` is the setting that gave the list, for messages. `source` is the
file's location or a tuple of entries. `encoding` is that of the file, if it is not UTF-8. `rule` is the word
rule, which finds the words of an entry and gives each its normalised key.
"""

import itertools
import re

from causal_ate.corpus.list_files import entries_of_file, entries_of_items
from causal_ate.errors import UsageError
from causal_ate.text.phrases import MAX_PHRASE_WORDS, phrase_key
from causal_ate.text.words import Word, WordRule

_ListSource = str | tuple[str, ...]
# The characters that a list puts around its terms. Any other sign that touches a term is part of it.
_TERM_BOUNDARY = re.compile(r'[\s,;"\ufeff]')
_FORMATTING = re.compile(r"</[a-zA-Z]\w*>|\x1b\[")
_MAX_LISTED_WORDS = 10


def read_words(keyword: str, source: _ListSource, encoding: str, rule: WordRule) -> dict[str, str]:
    """Read a list of single words, and return each word's key with its first spelling, in lower case.

    An entry that is not exactly one word by `rule`, or is a hashtag, raises a UsageError.
    """
    spellings: dict[str, str] = {}
    for line, position in _entry_positions(keyword, source, encoding, "word").items():
        words = rule.find(line)
        if len(words) != 1:
            raise UsageError(
                f"{position}: {line[:60]!r} is {len(words)} words by the word rule. List one word at a time."
            )
        key, start, end = words[0]
        if line[:start].endswith("#"):
            raise UsageError(
                f"{position}: {line[:60]!r} would be used without its #. Remove the sign, or put a space "
                "after it to make the line a comment."
            )
        spellings.setdefault(key, rule.lower(line[start:end]))
    return spellings


def read_terms(keyword: str, source: _ListSource, encoding: str, rule: WordRule) -> list[str]:
    """Read a list of terms of one or more words, and return each distinct term's keys joined by spaces."""
    return list(dict.fromkeys(map(" ".join, read_as_typed(keyword, source, encoding, rule))))


def read_as_typed(
    keyword: str, source: _ListSource, encoding: str, rule: WordRule
) -> dict[tuple[str, ...], list[str]]:
    """Read a list of terms, and map the keys of each term's words to its spellings as they were typed.

    A spelling keeps its case and the signs that touch it, as in #metoo and c++.
    """
    spellings: dict[tuple[str, ...], list[str]] = {}
    for line, words in _words_by_term(keyword, source, encoding, rule).items():
        start, end = words[0].start, words[-1].end
        before, after = _TERM_BOUNDARY.split(line[:start])[-1], _TERM_BOUNDARY.split(line[end:])[0]
        term_spellings = spellings.setdefault(tuple(word.key for word in words), [])
        if (spelling := before + line[start:end] + after) not in term_spellings:
            term_spellings.append(spelling)
    return spellings


def read_spellings(keyword: str, source: _ListSource, encoding: str, rule: WordRule) -> dict[str, str]:
    """Read a list of words and phrases, and map each one's key in a table to its lower-case spelling.

    A phrase of more than LONGEST_PHRASE words raises a UsageError.
    """
    spellings: dict[str, str] = {}
    for line, words in _words_by_term(keyword, source, encoding, rule).items():
        if len(words) > MAX_PHRASE_WORDS:
            raise UsageError(
                f"{describe_list_source(keyword, source)}: {line[:60]!r} is too long. "
                f"A phrase may have at most {MAX_PHRASE_WORDS} words."
            )
        key = phrase_key([word.key for word in words])
        spellings.setdefault(key, rule.lower(line[words[0].start : words[-1].end]))
    return spellings


def refuse_signs(keyword: str, source: _ListSource, encoding: str, rule: WordRule) -> None:
    """Raise a UsageError if a term in the list begins or ends with a sign, as #metoo and c++ do.

    This is for a list whose terms are changed wherever their words occur, so that c++ would match every c.
    """
    for spelling in itertools.chain(*read_as_typed(keyword, source, encoding, rule).values()):
        words = rule.find(spelling)
        if (bare := spelling[words[0].start : words[-1].end]) != spelling:
            raise UsageError(
                f"{describe_list_source(keyword, source)} lists {spelling[:60]!r}, but signs are no part "
                "of a word, so it "
                f"would match every {bare[:60]!r}. List that, if you mean it."
            )


def describe_list_source(keyword: str, source: _ListSource) -> str:
    """Return what messages call a list: the setting `keyword`, and the file's name if `source` is a file."""
    return f"`{keyword}` {source}" if isinstance(source, str) else f"`{keyword}`"


def abbreviated_list(words: list[str]) -> str:
    """Join the first ten `words` with commas, and add "and N more" if there are others."""
    listed = ", ".join(words[:_MAX_LISTED_WORDS])
    if len(words) > _MAX_LISTED_WORDS:
        return f"{listed} and {len(words) - _MAX_LISTED_WORDS:,} more"
    return listed


def _words_by_term(keyword: str, source: _ListSource, encoding: str, rule: WordRule) -> dict[str, list[Word]]:
    """Read a list, and map each entry to the words that `rule` finds in it.

    An entry with no word, or with several terms on one line, raises a UsageError.
    """
    entries = _entry_positions(keyword, source, encoding, "term")
    for line, position in entries.items():
        if not rule.find(line) or set(line.strip(" \t,;")) & set("\t,;") or " | " in line:
            raise UsageError(f"{position}: {line[:60]!r} is not one term. List one at a time.")
    return {line: rule.find(line) for line in entries}


def _entry_positions(keyword: str, source: _ListSource, encoding: str, kind: str) -> dict[str, str]:
    """Read a list, and map each distinct entry to where it first occurs, as messages put it.

    An empty list, or an entry with an HTML tag or a colour code, raises a UsageError. `kind` is what the
    message calls an entry: "word" or "term".
    """
    name = describe_list_source(keyword, source)
    listed = entries_of_file(source, encoding, name) if isinstance(source, str) else entries_of_items(source)
    entries: dict[str, str] = {}
    for text, position in listed:
        if _FORMATTING.search(text):
            raise UsageError(
                f"{name}, {position}: {text[:60]!r} has an HTML tag or a colour code, whose letters would be "
                "read as part of the term. Remove it."
            )
        entries.setdefault(text, f"{name}, {position}")
    if not entries:
        unit = "line" if isinstance(source, str) else "item"
        raise UsageError(f"{name} lists no {kind}. Give one {kind} for each {unit}.")
    return entries
