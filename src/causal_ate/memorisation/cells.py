"""Parses steps, cohorts and outcomes from the cells of a file."""

import re
import unicodedata
from functools import lru_cache

from causal_ate.corpus import Column, Row
from causal_ate.errors import UsageError

# The cohort of the controls, which were never trained on. Panels store this value.
NEVER = 0

_NEVER_SPELLINGS = {
    *("", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "none", "never"),
    *("inf", "+inf", "infinity", "∞"),
}
_NUMBER = re.compile(r"[+-]?(\d++([.,]\d*+)?|[.,]\d++)(e[+-]?\d++)?")
# A number such as 1,000 or 1.000 is a decimal in some countries, and a thousand times as much in the others.
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_MAX_STEP = 10**15
# Variances square the outcomes, and those squares must not overflow.
_MAX_OUTCOME = 1e100


def read_step(row: Row, cell: str, column: Column) -> int:
    """Parse `cell` as a checkpoint's step, or raise a UsageError that names its `row` and `column`."""
    step = _whole_number(cell)
    if step is None:
        raise _cell_error(row, cell, column, "Give a whole number, with no thousands separator.")
    return step


def read_cohort(row: Row, cell: str, column: Column) -> int | None:
    """Parse `cell` as the step at which a unit was trained on.

    Return None if it is empty or says "never" in words, and 0 if it says 0, so that a caller can tell the two
    apart. Anything but those or a whole number raises a UsageError that names its `row` and `column`.
    """
    cohort = _whole_number(cell)
    if cohort is None and _normalised(cell) not in _NEVER_SPELLINGS:
        advice = "Give the step of training as a whole number with no thousands separator, or none for never."
        raise _cell_error(row, cell, column, advice)
    return cohort


class OutcomeReader:
    """A parser of one column of numbers, which may have decimal points or decimal commas but not both.

    Call `read` for each cell, and then `finish`.
    """

    def __init__(self, column: Column) -> None:
        self._column = column
        self._first_with_point: str | None = None
        self._first_with_comma: tuple[Row, str] | None = None
        self._comma_is_decimal = False

    def read(self, row: Row, cell: str) -> float:
        """Parse one `cell` of `row` as a float, or raise a UsageError if it is missing or too large."""
        try:
            value = float(cell)
        except ValueError:
            value = self._parse_localised(row, cell)
        if self._first_with_point is None and "." in cell:
            self._first_with_point = cell
        if not abs(value) <= _MAX_OUTCOME:
            raise self._bad_outcome_error(row, cell)
        return value

    def finish(self) -> None:
        """Raise a UsageError if the column mixed commas with points, or its commas may separate thousands."""
        if self._first_with_comma and (self._first_with_point or not self._comma_is_decimal):
            cause = (
                f"another row has {self._first_with_point[:40]!r}"
                if self._first_with_point
                else "it may separate thousands"
            )
            advice = f"Its comma is unclear, since {cause}. Write every outcome as in 1234.5."
            raise _cell_error(*self._first_with_comma, self._column, advice)

    def _parse_localised(self, row: Row, cell: str) -> float:
        """Parse a number that `float` refuses, such as one with a decimal comma or a Unicode minus sign.

        A comma is recorded, for `finish` to judge.
        """
        normalised = _normalised(cell)
        if not _NUMBER.fullmatch(normalised):
            raise self._bad_outcome_error(row, cell)
        if "," in normalised:
            self._first_with_comma = self._first_with_comma or (row, cell)
            self._comma_is_decimal |= not _MAYBE_THOUSANDS.fullmatch(normalised)
        return float(normalised.replace(",", "."))

    def _bad_outcome_error(self, row: Row, cell: str) -> UsageError:
        """Return the error for a `cell` that is not a finite number within the limit."""
        advice = (
            f"Every unit needs a finite number at every step, up to {_MAX_OUTCOME:g} in size and with no "
            f"thousands separator. Fill in the missing outcome, or remove all rows of {row.text[:60]!r}."
        )
        return _cell_error(row, cell, self._column, advice)


def _normalised(cell: str) -> str:
    """Return `cell` in NFKC, stripped and case-folded, with an ASCII minus sign."""
    return unicodedata.normalize("NFKC", cell).strip().casefold().replace("\N{MINUS SIGN}", "-")


@lru_cache(maxsize=4_096)
def _whole_number(cell: str) -> int | None:
    """Parse `cell` as an integer, or return None if it is not one, is too large, or is like "1,000"."""
    normalised = _normalised(cell)
    if not _NUMBER.fullmatch(normalised) or _MAYBE_THOUSANDS.fullmatch(normalised):
        return None
    number = float(normalised.replace(",", "."))
    return int(number) if number.is_integer() and abs(number) <= _MAX_STEP else None


def _cell_error(row: Row, cell: str, column: Column, advice: str) -> UsageError:
    """Return the error that gives a bad cell's file, position, column and value, followed by `advice`."""
    value = repr(cell[:60]) if cell.strip() else "empty"
    return UsageError(f"{row.file}, {row.position}: `{column.keyword}` {column.name} is {value}. {advice}")
