"""Writes the "Commands" section of docs/reference.md from the command line's own parser.

Run `python scripts/reference.py` after you change a flag or its help.
"""

import argparse
import itertools
from collections import defaultdict
from pathlib import Path
from types import ModuleType

from causal_ate.cli import COMMANDS_BY_TASK, command_name

PAGE = Path(__file__).parents[1] / "docs/reference.md"
MARK = "<!-- scripts/reference.py writes everything below this line. -->\n"


def current_page() -> str:
    """Return the page as it should be: its own text down to the mark, and then today's flags."""
    first_command: dict[str, str] = {}
    sections = [_section(module, first_command) for module in itertools.chain(*COMMANDS_BY_TASK.values())]
    return "\n".join([PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK, *sections])


def _section(module: ModuleType, first_command: dict[str, str]) -> str:
    """Return the Markdown for the command in `module`.

    A flag is described only under the first command that has it. `first_command` remembers which that was,
    by the flag's line, and gains this command's new flags.
    """
    command = command_name(module)
    parser = argparse.ArgumentParser(add_help=False)
    module.add_arguments(parser)
    # argparse has no public way to list its arguments.
    operands = [_spelling(action) for action in parser._actions if not action.option_strings]
    usage = " ".join(["causal-ate", command, *operands])
    paragraphs, shared = [f"### {command}\n", f"`{usage}`. {module.__doc__}\n"], defaultdict(list)
    by_title = defaultdict(list)
    for group in parser._action_groups:
        title = "" if group in (parser._positionals, parser._optionals) else str(group.title)
        for action in filter(lambda action: action.help, group._group_actions):
            line = _line(action)
            if (first := first_command.setdefault(line, command)) != command and action.option_strings:
                shared[first].append(f"`{action.option_strings[-1]}`")
            else:
                by_title[title].append(line)
    for title, lines in by_title.items():
        heading = f"**{title[0].upper()}{title[1:]}**\n\n" if title else ""
        paragraphs.append(heading + "".join(lines))
    for first, flags in shared.items():
        paragraphs.append(f"Shared with [`{first}`](#{first}): {', '.join(flags)}.\n")
    return "\n".join(paragraphs)


def _line(action: argparse.Action) -> str:
    """Return an argument's item in a Markdown list, with its help."""
    required = " (required)" if action.required and action.option_strings else ""
    return f"- `{_spelling(action)}`{required}: {str(action.help) % vars(action)}\n"


def _spelling(action: argparse.Action) -> str:
    """Return how an argument is typed, such as `--min-count N` or `[CORPUS...]`."""
    value = "|".join(action.choices) if action.choices else action.metavar or action.dest.upper()
    value = value if isinstance(value, str) else " ".join(value)
    if not action.option_strings:
        return {"+": f"{value}...", "*": f"[{value}...]", "?": f"[{value}]"}.get(str(action.nargs), value)
    return ", ".join(action.option_strings) + (f" {value}" if action.nargs != 0 else "")


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
