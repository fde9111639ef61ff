"""The words of a corpus that may identify a person, which a table for sharing must not hold."""

import regex

# Phone and account numbers are cut into words at their spaces and dashes, so a part of one counts too.
_NUMBER = regex.compile(r"^\P{L}*\d{3}\P{L}*$|\d{7}")


def is_private(key: str, n_distinct: int) -> bool:
    """Return whether a word may identify a person, given the number of distinct texts that hold it.

    That is so for a number of three or more digits, and for a word that occurs in only one distinct text, as
    names and tokens do.
    """
    return n_distinct < 2 or _NUMBER.search(key) is not None
