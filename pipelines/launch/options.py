"""Beam's own options: finding those that it would drop with only a warning, and parsing them only once."""

import argparse
import difflib
import re
from collections.abc import Sequence
from typing import Any, NoReturn, Self
from weakref import WeakKeyDictionary

from apache_beam.options.pipeline_options import PipelineOptions

from causal_ate.errors import UsageError

# An unknown option counts as a typo of a known one if difflib finds them at least this similar.
_MIN_SIMILARITY = 0.85


def unknown_options(arguments: Sequence[str]) -> dict[str, str | None]:
    """Map each option in `arguments` that Beam does not know to the one that was likely meant, or to None."""
    if not arguments:
        return {}
    parsers: list[argparse.ArgumentParser] = []
    PipelineOptions([]).get_all_options(add_extra_args_fn=parsers.append)
    parser = _Parser(parents=parsers, allow_abbrev=False, add_help=False)
    _, unparsed = parser.parse_known_args(list(arguments))
    # Any word after the first that is not an option is an option's value.
    words = unparsed[:1] + [word for word in unparsed if word.startswith("--")]
    known = re.findall(r"--[\w-]+", parser.format_usage())
    suggestions: dict[str, str | None] = {}
    for word in words:
        option = word.partition("=")[0]
        matches = difflib.get_close_matches(option, known, n=1, cutoff=_MIN_SIMILARITY)
        suggestions[option] = matches[0] if matches else None
    return suggestions


class ParsedOnce(PipelineOptions):
    """Pipeline options that parse their flags only once for each class of view.

    Beam parses them again for each view, and takes thousands of views. Caching is safe because all the views
    share their values.
    """

    def view_as(self, cls: Any) -> Any:
        """Return the cached view of these options as the class `cls`."""
        views = _VIEWS.setdefault(self, {})
        if cls not in views:
            views[cls] = super().view_as(cls)
        return views[cls]


class SharedByJobs(ParsedOnce):
    """Pipeline options that are never copied, so that all local jobs share them.

    Beam copies the options for each job, and would then parse them again. A local job changes none of them.
    """

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Return these very options, and no copy."""
        return self


# The cached views lie outside the options, so that a copy of the options gets views of its own.
_VIEWS: WeakKeyDictionary[ParsedOnce, dict[type, PipelineOptions]] = WeakKeyDictionary()


class _Parser(argparse.ArgumentParser):
    """An argument parser that raises `UsageError` where argparse would print and exit."""

    def error(self, message: str) -> NoReturn:
        """Raise argparse's `message` as a `UsageError`."""
        raise UsageError(f"In `beam_options`: {message}")

    def print_help(self, file: object = None) -> NoReturn:
        """Raise `UsageError` in place of printing Beam's help."""
        self.error("Beam's help is not available here.")
