"""Cutting a command with several languages into the settings of each language's build."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from causal_ate.errors import UsageError
from causal_ate.runtime import storage
from causal_ate.settings import kinds
from causal_ate.settings.builds import BuildSettings

# These hold words of one language, or describe one run.
_OF_ONE_LANGUAGE = ("words", "groups", "templates", "reuse", "dry_run")


def split_by_language(
    kind: type[BuildSettings], keywords: Mapping[str, Any], has_corpus: bool
) -> list[BuildSettings]:
    """Return each language's settings. Of several, each gets a folder, its texts and an equal budget."""
    given = keywords.get("language")
    codes = given if isinstance(given, list | tuple) else [given]
    every = (kind.from_keywords({**keywords, "language": code}) for code in codes or [None])
    distinct = list({settings.language: settings for settings in every}.values())
    if len(distinct) == 1:
        return distinct
    for keyword in (keyword for keyword in _OF_ONE_LANGUAGE if getattr(distinct[0], keyword)):
        raise UsageError(f"`{keyword}` goes with one `language`. Run the command once for each.")
    budget = distinct[0].budget
    if budget is not None:
        budget = (
            budget // len(distinct)
            if isinstance(budget, int)
            else f"{kinds.seconds(budget) / len(distinct):.1f}s"
        )
    return [
        replace(
            settings,
            output=settings.output and storage.join(settings.output, str(settings.language)),
            only_language=has_corpus,
            budget=budget,
        )
        for settings in distinct
    ]
