"""Decides from a row's label, or its several labels, whether its text is positive."""

import json
import math
import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache

from causal_ate.corpus.rows import NO_LABEL, NOT_A_NUMBER, NOT_A_SET, OTHER_LABEL, Rejected, Row, reject
from causal_ate.errors import UsageError

# A cell is split at the first of these that it contains, so that the later ones may stand inside a label.
_SEPARATORS = "|;,"
# A / or + separates labels only between words of two or more letters, so "n/a" and "18+" stay whole.
_BETWEEN_NAMES = re.compile(r"(?<=[^\W\d]{2}) ?[/+] ?(?=[^\W\d]{2})")
# An item of a list as Python or NumPy prints it: in either kind of quotes, or bare.
_LIST_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|(\d++(?=\s+\d)|[^\s,][^,]*)""")


def is_list(cell: str) -> bool:
    """Return whether `cell` is written as a list, that is, enclosed in [], {} or ()."""
    text = cell.strip()
    return text[:1] + text[-1:] in ("[]", "{}", "()")


@lru_cache(maxsize=4_096)
def labels_in(cell: str) -> tuple[str, ...] | None:
    """Split a cell into the labels that it holds, which may be only one.

    The cell may be a list as JSON or Python writes it, or labels joined by a separator. Return None for an
    object or a nested list, which holds something other than labels.
    """
    if not is_list(cell):
        separator = next((sign for sign in _SEPARATORS if sign in cell), None)
        if separator:
            return tuple(label for label in cell.split(separator) if label.strip())
        return tuple(_BETWEEN_NAMES.split(cell))
    with suppress(ValueError, RecursionError):
        items = json.loads(cell, parse_int=str, parse_float=str)
        if items and (isinstance(items, dict) or any(isinstance(item, list | dict) for item in items)):
            return None
        return tuple(str(item) for item in items if item is not None)
    inner = cell.strip()[1:-1]
    return None if inner.startswith(("[", "{", "(")) else tuple(map("".join, _LIST_ITEM.findall(inner)))


def list_cell(labels: object) -> str:
    """Write a list or a dict of labels as one cell, in JSON."""
    return json.dumps(labels, default=str, skipkeys=True, ensure_ascii=False)


DEFAULT_THRESHOLD = 0.5
_NUMBER = re.compile(r"[+-]?(\d++([.,]\d*+)?|[.,]\d++)(e[+-]?\d++)?")
# 2,5 may be a number or two classes. 1,0 and 0,05 are numbers, and 1,2,5 and 2,10 are classes.
ONLY_DECIMAL = re.compile(r"\d*,0\d*|,\d+|(\d+),\1|[+-]\d*,\d+")
ONLY_CLASSES = re.compile(r"\d+(,\d+){2,}|\d+,[1-9]\d*0")
_DIGITS = re.compile(r"\b\d+(?:\.\d+)?\b")
_TRUTH_VALUES = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
# "none" is not among them: in several corpora it names the harmless class.
_MISSING_LABELS = {
    "",
    "nan",
    "na",
    "n/a",
    "<na>",
    "null",
    "\\n",
    "#n/a",
    "#value!",
    "#ref!",
    "#div/0!",
    "#name?",
}


@lru_cache(maxsize=4_096)
def label_value(label: str) -> float | str:
    """Normalise a label, so that all its spellings compare equal.

    A number, with a decimal point or comma, becomes a float. So do true, yes, false and no, as 1 or 0.
    Anything else becomes its stripped, case-folded text.
    """
    text = unicodedata.normalize("NFKC", label).strip().casefold()
    digits = text.replace("\N{MINUS SIGN}", "-")
    if _NUMBER.fullmatch(digits) and math.isfinite(number := float(digits.replace(",", "."))):
        return number
    return _TRUTH_VALUES.get(text, text)


def reject_label(row: Row, reason: str) -> Rejected:
    """Return the rejection of `row` for `reason`, with an excerpt that shows its label before its text."""
    return reject(row.file, row.position, reason, f"[{(row.label or '')[:40]}] {row.text[:200]}")


@dataclass(frozen=True)
class LabelRule:
    """The user's rule for which labels are positive.

    Attributes:
        positive: The positive labels. If there are none, labels must be numbers or truth values.
        negative: The negative labels. If there are any, a row with a label in neither list is skipped.
            Otherwise every label that is not positive is negative.
        threshold: The lowest numeric label that is positive, or None for DEFAULT_THRESHOLD.
    """

    positive: tuple[str, ...] = ()
    negative: tuple[str, ...] = ()
    threshold: float | None = None

    def __post_init__(self) -> None:
        """Raise a UsageError if the settings are incomplete or contradict each other."""
        if self.negative and not self.positive:
            raise UsageError("`negative` needs `positive`: name the positive labels too.")
        if self.threshold is not None and self.positive:
            raise UsageError("`threshold` and `positive` both say which rows are positive. Give only one.")
        if self.threshold is not None and not math.isfinite(self.threshold):
            raise UsageError(f"`threshold` {self.threshold} is not a finite number. Give one such as 0.5.")
        if not all(label.strip() for label in self.positive):
            raise UsageError("`positive` is empty. Give the label of the positive rows.")
        for label in self.positive:
            if not self.named[label_value(label)]:
                raise UsageError(
                    f"The label {label!r} is both `positive` and `negative`. Give it to only one."
                )

    @cached_property
    def named(self) -> dict[float | str, bool]:
        """The normalised value of each label in `positive` or `negative`, with whether it is positive."""
        positives = dict.fromkeys(map(label_value, self.positive), True)
        negatives = dict.fromkeys(map(label_value, self.negative), False)
        return positives | negatives

    def named_in(self, cell: str) -> set[float | str]:
        """Return the normalised values of the `positive` and `negative` labels that `cell` holds.

        A cell that equals a named label as a whole is never split into several.
        """
        if (value := label_value(cell)) in self.named:
            return {value}
        if isinstance(value, float) and ("," not in cell or ONLY_DECIMAL.fullmatch(cell.strip())):
            return set()
        return {label for label in map(label_value, labels_in(cell) or ()) if label in self.named}

    def _mentions_positive_number(self, cell: str) -> bool:
        """Return whether a number that is a positive label occurs in `cell`, as 1 does in "1?" or "about 1".

        To call such a row negative would be a guess.
        """
        if not self._positive_numbers:
            return False
        return any(float(digits) in self._positive_numbers for digits in _DIGITS.findall(cell))

    @cached_property
    def _positive_numbers(self) -> set[float]:
        """The positive labels that are written as plain digits, as numbers."""
        return {float(label) for label in self.positive if label.isdecimal()}

    def apply(self, row: Row) -> bool | Rejected:
        """Return whether `row` is positive, or its rejection if its label is missing, unusable or skipped.

        A row with several labels is positive if any of them is.
        """
        cell = row.label or ""
        value = label_value(cell)
        if value in self.named:
            return self.named[value]
        if value in _MISSING_LABELS:
            reason = NO_LABEL
        elif self.positive and isinstance(value, str) and not _is_set(labels_in(cell)):
            reason = NOT_A_SET
        elif self.positive and (named_labels := self.named_in(cell)):
            return any(self.named[label] for label in named_labels)
        elif self.negative:
            reason = OTHER_LABEL
        elif self.positive:
            if isinstance(value, float) or not self._mentions_positive_number(cell):
                return False
            reason = NOT_A_NUMBER
        elif isinstance(value, float):
            return value >= (DEFAULT_THRESHOLD if self.threshold is None else self.threshold)
        else:
            reason = NOT_A_NUMBER
        return reject_label(row, reason)


def _is_set(labels: tuple[str, ...] | None) -> bool:
    """Return whether `labels` is not None and has no duplicates.

    Duplicates show that a list is raters' votes or a one-hot vector, where containing a label does not make a
    row positive.
    """
    return labels is not None and len(set(labels)) == len(labels)
