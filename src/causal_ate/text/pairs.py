"""Packing a text and its fixed context into one string, which is hashed, spliced and stored as any text is.

The text comes first, so its offsets hold. The context follows in private-use characters, one for each of its
bytes. No word rule finds a word in those, so nothing counts or changes the context.
"""

from collections.abc import Iterable
from typing import NamedTuple

# Unicode keeps these noncharacters for a program's own use. The space lets a splice treat the text's last
# word as it would at the end of a string.
_OPEN = " \ufdd0"
_CLOSE = "\ufdd1\ufdef"
_PRIVATE_USE = {byte: 0xE000 + byte for byte in range(256)}


class Pair(NamedTuple):
    """A text and its context, such as a reply and the prompt that it answers."""

    text: str
    context: str | None = None


def pack_pair(text: str, context: str | None) -> str:
    """Return one string that holds a text and its context, and from which `unpack_pair` recovers both.

    A text with no context is returned as it is. If such a text happens to end as a packed pair does, that
    ending is doubled, so that it is not mistaken for a pair.
    """
    if context is None:
        return text + _CLOSE if text.endswith(_CLOSE) else text
    return text + _OPEN + context.encode().decode("latin-1").translate(_PRIVATE_USE) + _CLOSE


def is_packed(string: str) -> bool:
    """Return whether a string ends with the marker of `pack_pair`, and so is more than a plain text."""
    return string.endswith(_CLOSE)


def unpack_pair(string: str) -> Pair:
    """Return the text and the context that `pack_pair` put into a string. A plain text has no context."""
    if not is_packed(string):
        return Pair(string)
    rest = string.removesuffix(_CLOSE)
    if is_packed(rest):  # a text with no context, whose ending was doubled
        return Pair(rest)
    text, opening, encoded_context = rest.rpartition(_OPEN)
    if not opening:
        return Pair(string)
    # The low byte of each private-use character is a byte of the context.
    return Pair(text, encoded_context.encode("utf-16-le")[::2].decode(errors="replace"))


def classifier_arguments(strings: Iterable[str]) -> tuple[list[str]] | tuple[list[str], list[str]]:
    """Unpack strings into a classifier's arguments: the texts, and then the contexts if any has one."""
    pairs = list(map(unpack_pair, strings))
    texts = [pair.text for pair in pairs]
    if all(pair.context is None for pair in pairs):
        return (texts,)
    return texts, [pair.context or "" for pair in pairs]
