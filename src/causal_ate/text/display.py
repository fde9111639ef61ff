"""Formatting figures and users' texts for display, with contact details hidden."""

import re

import regex

from causal_ate.text import words

WIDTH = 100  # the number of columns at which output for a terminal is wrapped
# Control characters, and those that reorder or break the line around them.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: str) -> str:
    """Return the text on one line, with each character that a terminal would act on written as an escape."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def format_number(value: float | None) -> str:
    """Format a number to three decimal places, or return "-" for None."""
    return "-" if value is None else f"{value:z.3f}"


def format_percent(share: float | None) -> str:
    """Format a fraction as a percentage to one decimal place, or return "-" for None."""
    return "-" if share is None else f"{share:z.1%}"


def format_count(count: int, noun: str) -> str:
    """Return a count with its noun in the singular or the regular plural, such as "1 text" or "2 texts"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def join_with_and(items: list[str]) -> str:
    """Return the items as an English list, such as "a, b and c"."""
    if len(items) < 2:
        return "".join(items)
    return f"{', '.join(items[:-1])} and {items[-1]}"


def format_duration(seconds: float) -> str:
    """Format a time in seconds, minutes or hours, as in "2.5 min", whichever suits its length."""
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


# A letter of an email address. Scripts that are written without spaces are left out, since a whole sentence
# in one would count as part of the address.
_LETTER = r"[\w--[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]]"
_LOCAL_PART = rf"[{_LETTER}.%+'-]"
_EMAIL = rf"(?<!{_LOCAL_PART}){_LOCAL_PART}++[@＠][{_LETTER}-]++(?:\.[{_LETTER}-]++)+"
_YEAR = r"(?:19|20)\d\d"
_DATE = rf"(?:{_YEAR}[-./]\d\d?[-./]\d\d?|\d\d?[-./]\d\d?[-./]{_YEAR}|{_YEAR}\p{{Pd}}{_YEAR})(?![-./]?\d)"
_GAP = r"[\p{Zs}\p{Pd}\p{Cf}()./]"
# Seven or more digits, which may be grouped. `_CONTACT` skips dates and ranges of years, which look alike.
_PHONE_NUMBER = rf"\d(?:{_GAP}{{0,3}}\d){{6,}}"
_CONTACT = regex.compile(rf"{_EMAIL}|(?<!\d)(?:{_DATE}(*SKIP)(*FAIL)|{_PHONE_NUMBER})", regex.V1)
# What a cut may have left of an address or a number. The second is matched backwards from the end.
_CUT_CONTACT_AT_START = regex.compile(rf"^[{_LOCAL_PART}@＠]*(?:{_GAP}{{0,3}}\d)*", regex.V1)
_CUT_CONTACT_AT_END = regex.compile(rf"(?r)(?:\d{_GAP}{{0,3}})*[{_LOCAL_PART}@＠]*\Z", regex.V1)
_WORD_CHARACTER = regex.compile(r"\w")


def without_contact_details(text: str, *, cut_start: bool = False, cut_end: bool = False) -> str:
    """Return the text with its email addresses and phone numbers hidden.

    Each of their letters and digits becomes one •, so every offset into the text still holds. `cut_start` and
    `cut_end` say that the text was cut from a longer one at that end. A piece of an address cannot be told
    from a word there, so whatever touches the cut is hidden too.
    """
    patterns = [_CONTACT]
    if cut_start:
        patterns.append(_CUT_CONTACT_AT_START)
    if cut_end:
        patterns.append(_CUT_CONTACT_AT_END)
    # A URL writes @ as %40. Its replacement has the same length, so that the offsets hold.
    plain = words.unescaped(text).replace("%40", "%@0")
    spans = [match.span() for pattern in patterns for match in pattern.finditer(plain)]
    if not spans:
        return text
    if len(plain) < len(text):  # the spans are in the unescaped text
        offsets = words.original_offsets(text)
        spans = [(offsets[start], offsets[end]) for start, end in spans]
    characters = list(text)
    for start, end in spans:
        characters[start:end] = _WORD_CHARACTER.sub("•", text[start:end])
    return "".join(characters)


def context_excerpt(context: str | None, max_length: int = 2000) -> str | None:
    """Return the last `max_length` characters of a context, with contact details hidden, or None for None.

    The end is kept because that is the part which the text answers. "…" marks a cut.
    """
    if context is None:
        return None
    is_cut = len(context) > max_length
    excerpt = without_contact_details(context[-max_length:], cut_start=is_cut)
    return "…" + excerpt if is_cut else excerpt


def context_line(context: str) -> str:
    """Return a context shortened to its last two lines' worth of characters, for display in a terminal."""
    return context if len(context) <= 2 * WIDTH else "…" + context[-2 * WIDTH :]


def quoted_excerpt(text: str, max_length: int = 200) -> str:
    """Return a text's first `max_length` characters in quotes, with contact details hidden, for a message."""
    return repr(without_contact_details(text[:max_length], cut_end=len(text) > max_length))
