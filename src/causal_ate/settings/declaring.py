"""How a setting is declared, and what derives from the declaration."""

import difflib
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

from causal_ate.errors import UsageError
from causal_ate.settings.kinds import Kind

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Setting(NamedTuple):
    """The declaration of one setting, from which its keyword, its flag and its help are made."""

    default: Any
    kind: Kind
    help: str
    group: str | None  # The heading under which the command line's help lists it.
    metavar: str | None  # What stands for its value in that help.
    recorded: bool  # Whether a table's manifest holds its value.


def setting(
    default: Any,
    kind: Kind,
    help: str,
    group: str | None = None,
    *,
    metavar: str | None = None,
    recorded: bool = False,
) -> Any:
    """Return a dataclass field that declares a setting. The parameters are the fields of `Setting`."""
    declared = Setting(default, kind, help, group, metavar or kind.metavar, recorded)
    return field(default=default, metadata={"setting": declared})


def like(settings: "type[Settings]", keyword: str) -> Any:
    """Return a dataclass field that declares `keyword` exactly as the class `settings` does."""
    declared = dict(settings.declared())[keyword]
    return field(default=declared.default, metadata={"setting": declared})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The base of each command's settings, whose values are converted and checked as an instance is made.

    A subclass declares each field with `setting`. A value of None stands for the default.
    """

    # Inherited settings that do not apply, and so keep their defaults.
    unused: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        for keyword, declared in self.declared():
            value = getattr(self, keyword)
            try:
                accepted = declared.default if value is None else declared.kind.accept(value)
            except ValueError as error:
                raise UsageError(f"`{keyword}` {error}.") from None
            object.__setattr__(self, keyword, accepted)
        self.check()

    def check(self) -> None:
        """Raise a `UsageError` if some settings contradict each other. Subclasses add the rules."""

    @classmethod
    def declared(cls) -> Iterator[tuple[str, Setting]]:
        """Yield the keyword and the declaration of each setting that applies to this class."""
        return ((item.name, item.metadata["setting"]) for item in fields(cls) if item.name not in cls.unused)

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """Return the settings with these values. An unknown keyword raises a `TypeError`."""
        known = dict(cls.declared())
        for keyword in keywords.keys() - known.keys():
            close = difflib.get_close_matches(keyword, known, 1)
            advice = f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(known)}."
            raise TypeError(f"There is no keyword {keyword!r}. {advice}")
        return cls(**keywords)

    def recorded(self) -> dict[str, Any]:
        """Return the settings that a table's manifest holds, with each tuple as a list, as in JSON."""
        values = (
            (item.name, getattr(self, item.name))
            for item in fields(self)
            if item.metadata["setting"].recorded
        )
        return {keyword: list(value) if isinstance(value, tuple) else value for keyword, value in values}


def takes(settings: type[Settings], without: Collection[str] = ()) -> Callable[[_Function], _Function]:
    """Return a decorator that spells out a function's `**settings` in its signature and docstring.

    That lets `help` and completion show every keyword of the class `settings`, except those in `without`.
    """

    def describe(function: _Function) -> _Function:
        signature = inspect.signature(function)
        named = [
            parameter
            for parameter in signature.parameters.values()
            if parameter.kind != parameter.VAR_KEYWORD
        ]
        declared = {keyword: item for keyword, item in settings.declared() if keyword not in without}
        added = [
            inspect.Parameter(keyword, inspect.Parameter.KEYWORD_ONLY, default=item.default)
            for keyword, item in declared.items()
            if keyword not in signature.parameters
        ]
        function.__signature__ = signature.replace(parameters=named + added)  # type: ignore[attr-defined]
        lines = (f"    {keyword}: {item.help}" for keyword, item in declared.items())
        function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Settings:", *lines])
        return function

    return describe
