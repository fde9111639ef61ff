"""Flags, made from the library's settings: the keyword `min_count` is the flag `--min-count`."""

import argparse
import os
from collections.abc import Callable, Collection, Sequence
from typing import Any

from causal_ate.cli.output import as_flag, with_flags
from causal_ate.settings import kinds
from causal_ate.settings.declaring import Setting, Settings


def parsed(kind: kinds.Kind) -> Callable[[str], Any]:
    """Return a function for argparse's `type` that converts and checks a typed value of this kind."""

    def parse(text: str) -> Any:
        try:
            return kind.parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return parse


def add_settings(
    parser: argparse.ArgumentParser,
    settings: type[Settings],
    required: Collection[str] = (),
    usual: Sequence[str] = (),
) -> None:
    """Add a flag to `parser` for each setting that the class `settings` declares.

    The keywords in `required` must be given. The help opens with those in `usual`, whatever their groups.
    """
    groups: dict[str | None, Any] = {None: parser}
    declared = dict(settings.declared())
    for title in dict.fromkeys(setting.group for setting in declared.values()):
        groups[title] = groups.get(title) or parser.add_argument_group(title)
    # A command's own settings come before those that it shares with others.
    not_inherited = vars(settings).get("__annotations__", {})
    for keyword in dict.fromkeys([*usual, *sorted(declared, key=lambda name: name not in not_inherited)]):
        setting = declared[keyword]
        group = groups[None if keyword in usual else setting.group]
        group.add_argument(as_flag(keyword), required=keyword in required, **_argparse_options(setting))


def keywords(options: argparse.Namespace, settings: type[Settings]) -> dict[str, Any]:
    """Return the parsed values of the flags of `settings` as Python keywords, without the unset ones."""
    values = ((keyword, getattr(options, keyword)) for keyword, _ in settings.declared())
    return {keyword: value for keyword, value in values if value is not None}


class Location(os.PathLike[str]):
    """A word of the command line that names files, and so is never taken for a text.

    Unlike a `Path`, it leaves a URL as it is.
    """

    def __init__(self, name: str) -> None:
        self._name = name

    def __fspath__(self) -> str:
        return self._name


class OneColumn(argparse.Action):
    """The action of a flag that names a column, which refuses a second and different name.

    argparse would keep the last of a repeated flag, and so leave a column out without a word.
    """

    def __call__(
        self, parser: Any, namespace: argparse.Namespace, value: Any, flag: str | None = None
    ) -> None:
        if (earlier := getattr(namespace, self.dest, None)) not in (self.default, value):
            parser.error(f"{flag} takes one name, and was given {earlier!r} and {value!r}. Keep one")
        setattr(namespace, self.dest, value)


def _argparse_options(setting: Setting) -> dict[str, Any]:
    """Return the keywords of argparse's `add_argument` that make a flag of this setting."""
    kind, text = setting.kind, with_flags(setting.help).replace("%", "%%")
    if kind is kinds.SWITCH:
        return {"action": "store_true", "help": text}
    if kind.in_a_row:
        return {"action": "extend", "nargs": "+", "metavar": setting.metavar, "help": text}
    if kind.repeatable:
        text += "; repeatable"
    elif setting.default is not None:
        text += f" (default: {setting.default})"
    values = {"choices": kind.choices} if kind.choices else {"type": parsed(kind), "metavar": setting.metavar}
    if kind.repeatable or kind is kinds.LANGUAGES:
        return {"action": "append", "help": text, **values}
    return {"action": OneColumn if kind is kinds.COLUMN else "store", "help": text, **values}
