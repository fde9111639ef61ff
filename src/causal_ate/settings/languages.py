"""Cutting a command with several languages into the settings of each language's build."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from causal_ate.errors import UsageError
from causal_ate.runtime import storage
from causal_ate.settings import kinds
from causal_ate.settings.builds import BuildSettings

# These hold words of one language, or describe one run.
_ONE_LANGUAGE_ONLY = ("words", "groups", "templates", "reuse", "dry_run")


def split_by_language(
    kind: type[BuildSettings], keywords: Mapping[str, Any], has_corpus: bool
) -> list[BuildSettings]:
    """Return the settings, of the class `kind`, for each language that the user's `keywords` name.

    If there are several languages, each gets a folder in the output and an equal part of the budget. If
    `has_corpus`, each also takes only the texts that are in its language.
    """
    languages = keywords.get("language")
    codes = languages if isinstance(languages, list | tuple) else [languages]
    by_code = (kind.from_keywords({**keywords, "language": code}) for code in codes or [None])
    distinct = list({settings.language: settings for settings in by_code}.values())
    if len(distinct) == 1:
        return distinct
    for keyword in _ONE_LANGUAGE_ONLY:
        if getattr(distinct[0], keyword):
            raise UsageError(f"`{keyword}` goes with one `language`. Run the command once for each.")
    return [
        replace(
            settings,
            output=settings.output and storage.join(settings.output, str(settings.language)),
            only_language=has_corpus,
            budget=_part_of(settings.budget, len(distinct)),
        )
        for settings in distinct
    ]


def _part_of(budget: int | str | None, n_parts: int) -> int | str | None:
    """Return one of `n_parts` equal parts of a budget, which is a number of texts, a time or None."""
    if budget is None:
        return None
    return budget // n_parts if isinstance(budget, int) else f"{kinds.seconds(budget) / n_parts:.1f}s"
