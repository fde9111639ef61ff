"""The kinds of value that a setting takes, from Python and as typed on the command line."""

import math
import operator
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from causal_ate.text.arguments import has_columns

_SECONDS_IN = {"s": 1, "m": 60, "min": 60, "h": 3600}


@dataclass(frozen=True)
class Kind:
    """The values that a setting accepts, and how they are typed on the command line.

    Attributes:
        wanted: A description of a good value, which ends the sentence "X is not ...".
        convert: Gives a value its one standard form, or raises TypeError or ValueError.
        fits: Says whether a converted value is in range.
        from_text: Reads a word of the command line, before it is converted.
        metavar: What stands for the value in the help.
        choices: The only values that are allowed, if they can be listed.
        repeatable: Whether the setting holds several values.
        in_a_row: Whether one flag takes all the words that follow it.
    """

    wanted: str
    convert: Callable[[Any], Any]
    fits: Callable[[Any], object] = lambda _: True
    from_text: Callable[[str], Any] = str
    metavar: str | None = None
    choices: tuple[str, ...] | None = None
    repeatable: bool = False
    in_a_row: bool = False

    def accept(self, value: Any) -> Any:
        """Return a value from Python in its standard form, which is a tuple for a repeatable kind.

        A bad value raises a `ValueError` that says what is wanted.
        """
        if not self.repeatable:
            return self._checked(value, self.convert)
        is_list = isinstance(value, list | tuple | set | frozenset | range) or getattr(value, "ndim", 0) == 1
        return tuple(self._checked(item, self.convert) for item in (value if is_list else [value]))

    def parse(self, text: str) -> Any:
        """Return the value of a word of the command line. A bad one raises a `ValueError`."""
        return self._checked(text, lambda typed: self.convert(self.from_text(typed)))

    def _checked(self, value: Any, convert: Callable[[Any], Any]) -> Any:
        """Return `convert(value)` if that works and is in range, and otherwise raise a `ValueError`."""
        with suppress(TypeError, ValueError):
            if self.fits(converted := convert(value)):
                return converted
        raise ValueError(f"{value!r:.200} is not {self.wanted}")


def _as_integer(value: Any) -> int:
    """Return `value` as an int. A bool, a float or a string raises a `TypeError`."""
    if isinstance(value, bool):
        raise TypeError
    return operator.index(value)


def _as_float(value: Any) -> float:
    """Return a real number as a float. A bool or a string raises a `TypeError`."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError
    return float(value)


def _as_text(value: Any) -> str:
    """Return a string as a plain `str`. Anything else raises a `TypeError`."""
    if not isinstance(value, str):
        raise TypeError
    return str(value)


def _as_label(value: Any) -> str:
    """Return a string, a number or a NumPy scalar as a string. Anything else raises a `TypeError`."""
    if not (isinstance(value, str | Real) or getattr(value, "ndim", None) == 0):
        raise TypeError
    return str(value)


def _as_bool(value: Any) -> bool:
    """Return a value that equals True or False as a bool. Anything else raises a `TypeError`."""
    if value not in (True, False):
        raise TypeError
    return bool(value)


def _count_or_all(value: Any) -> int | str:
    """Return "all" for that word in any casing, and otherwise `value` as an int."""
    return "all" if isinstance(value, str) and value.lower() == "all" else _as_integer(value)


def _file_or_list(value: Any) -> str | tuple[str, ...]:
    """Return a path as a string, or an iterable of strings as a tuple. A frame raises a `TypeError`."""
    if has_columns(value):
        raise TypeError  # the names of its columns would be taken for the words
    return os.fsdecode(value) if isinstance(value, str | os.PathLike) else tuple(map(_as_text, value))


def _names(value: Any) -> tuple[str, ...]:
    """Return the names in a string with commas between them, or in an iterable of strings."""
    return tuple(value.split(",")) if isinstance(value, str) else tuple(map(_as_text, value))


def seconds(time: str) -> float:
    """Return the number of seconds in a time such as 90s, 10m or 1.5h, or raise a `ValueError`."""
    if not (match := re.fullmatch(r"(\d+\.?\d*) ?(s|m|min|h)", time.strip().lower())):
        raise ValueError
    amount, unit = match.groups()
    return float(amount) * _SECONDS_IN[unit]


def _texts_or_time(value: Any) -> int | str:
    """Return a budget as an int if it is a number such as "5,000". Any other string stays, as a time."""
    if not isinstance(value, str):
        return _as_integer(value)
    return int(value.replace(",", "")) if re.fullmatch(r"\d+|\d{1,3}(,\d{3})+", value) else value


def integer(wanted: str, fits: Callable[[int], bool]) -> Kind:
    """Return the kind of the whole numbers for which `fits` holds. `wanted` describes them in messages."""
    return Kind(wanted, _as_integer, fits, int, "N")


def real(wanted: str, fits: Callable[[float], bool], metavar: str = "X") -> Kind:
    """Return the kind of the real numbers for which `fits` holds. `wanted` describes them in messages."""
    return Kind(wanted, _as_float, fits, float, metavar)


def one_of(*choices: str) -> Kind:
    """Return the kind whose only values are these strings."""
    return Kind(f"one of {', '.join(choices)}", _as_text, choices.__contains__, choices=choices)


def several(kind: Kind) -> Kind:
    """Return a kind that takes one value of `kind` or a list of them. Its flag may be repeated."""
    return replace(kind, repeatable=True)


COUNT = integer("a whole number of 1 or more", lambda value: value >= 1)
SEED = integer("a whole number from 0 to 2**64 - 1", lambda value: 0 <= value < 2**64)
COUNT_OR_ALL = Kind(
    'a whole number of 1 or more, or "all"',
    _count_or_all,
    lambda value: value == "all" or value >= 1,
    lambda text: text if text.isalpha() else int(text),
    "N|all",
)
BUDGET = Kind(
    "a number of texts, such as 5000, or a time, such as 90s, 10m or 2h",
    _texts_or_time,
    # In "10M" the letter could mean millions.
    lambda value: value > 0 if isinstance(value, int) else not value.endswith("M") and seconds(value) > 0,
    metavar="N|TIME",
)
FINITE = real("a number", math.isfinite)
SHARE = real("a share from 0 to 1", lambda value: 0 <= value <= 1, "SHARE")
INNER_SHARE = real("a share between 0 and 1, such as 0.2", lambda value: 0 < value < 1, "SHARE")
NORM = real("a number of 1 or more, or inf", lambda value: value >= 1)
SWITCH = Kind("True or False", _as_bool)
NAME = Kind("a name", _as_text, metavar="NAME")
COLUMN = Kind("the name of a column", _as_label, metavar="NAME")
NAMES = Kind("a list of names", _names, metavar="A,B,C")
LABEL = Kind("a label", _as_label, metavar="LABEL")
ANSWERS = replace(several(LABEL), in_a_row=True, metavar="ANSWER")
LOCATION = Kind("a path or a URL", os.fsdecode, metavar="FILE")
WORD_LIST = Kind("a file or a list of strings", _file_or_list, metavar="FILE")
LANGUAGE = Kind(
    "a language's code of two letters, such as tr",
    lambda code: re.split("[-_]", _as_text(code))[0].lower(),
    lambda code: re.fullmatch("[a-z]{2}", code),
    metavar="CODE",
)
# The public functions take several, and make the settings of each language by themselves.
LANGUAGES = replace(LANGUAGE)
DEVICE = Kind(
    "a device. Use auto, cpu, cuda, cuda:N or mps",
    str,
    lambda name: re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name),
    metavar="DEVICE",
)
# A name on the command line, and in Python also an object, which whatever uses the setting checks.
ANYTHING = Kind("", lambda value: value, metavar="NAME")
