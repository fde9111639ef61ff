"""The `causal-ate` command. Results go to stdout and everything else to stderr."""

import argparse
import gc
import itertools
import os
import sys
import textwrap
from collections.abc import Sequence
from types import ModuleType
from typing import NoReturn

from causal_ate._version import __version__
from causal_ate.cli import (
    audit,
    build,
    compare,
    counterfactual,
    export,
    findings,
    generate,
    groups,
    memorisation,
    probe,
    repair,
    report,
    score,
    show,
    terms,
    token_bias,
    top,
)
from causal_ate.cli.output import prepare_stdout, tell
from causal_ate.errors import UsageError
from causal_ate.text.display import WIDTH

# Each command is a module with a docstring, `EXAMPLES`, `add_arguments` and `run`.
COMMANDS_BY_TASK = {
    "Find out whether a classifier is fair, and fix it": (probe, report, repair, compare),
    "Look closer at the result": (groups, findings, show, terms),
    "Measure what each word of your own texts does": (build, top, audit),
    "Score texts with those word effects": (score, export),
    "Steer and study a language model": (generate, counterfactual, token_bias, memorisation),
}
_DESCRIPTION = """\
Find out whether a text classifier is fair to each group, and what each word causes in it.

Start with:
  causal-ate probe --classifier unitary/toxic-bert --target toxic"""
_TAKES_WORDS_AFTER_DASHES = ("probe", "build", "score", "memorisation", "repair")
_NAME_WIDTH = 20
_COLLECTIONS_BETWEEN_FULL_ONES = 1_000


class _Parser(argparse.ArgumentParser):
    """A parser whose mistakes are reported like any other, as a `UsageError`."""

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return the exit status: 0 for success, 1 for a failure and 2 for a mistake.

    `arguments` are the words after `causal-ate`. By default they are those of this process.
    """
    prepare_stdout()
    if arguments is None:  # the process is the command's own
        _collect_less_garbage()
    try:
        options = _parse(list(sys.argv[1:] if arguments is None else arguments))
        status: int = options.run(options) or 0
        sys.stdout.flush()
        return status
    except UsageError as error:
        tell(f"causal-ate: {error}")
        return 2
    except BrokenPipeError:
        # The reader has what it wants, as with `| head`. Python must not flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as error:
        tell(f"causal-ate: {error}")
        return 1
    except KeyboardInterrupt:
        return 130


def _collect_less_garbage() -> None:
    """Make full collections rare.

    Each walks the million objects of Beam, torch and transformers, and their import would start a dozen.
    Young objects are collected as often as ever. `gc.freeze` would hasten the exit too, but Triton then
    prints a list of leaks.
    """
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, _COLLECTIONS_BETWEEN_FULL_ONES)


def command_name(module: ModuleType) -> str:
    """Return the name under which a command's module is typed, such as `token-bias`."""
    return module.__name__.rpartition(".")[2].replace("_", "-")


def _command_list() -> str:
    """Return the part of the help that lists the commands by task. argparse can only list them in one run."""
    sections = []
    for task, modules in COMMANDS_BY_TASK.items():
        entries = [
            textwrap.fill(
                str(module.__doc__),
                WIDTH,
                initial_indent=f"    {command_name(module)}".ljust(_NAME_WIDTH),
                subsequent_indent=" " * _NAME_WIDTH,
            )
            for module in modules
        ]
        sections.append("\n".join([f"{task}:", *entries]))
    return "\n\n".join(sections)


def _parse(arguments: list[str]) -> argparse.Namespace:
    """Return the options in `arguments`, with the command's function as `run`.

    Whatever follows `--` is left unparsed in `after_dashes`, for Beam or as texts to score.
    """
    parser = _Parser(
        prog="causal-ate",
        description=f"{_DESCRIPTION}\n\n{_command_list()}",
        epilog="`causal-ate COMMAND --help` gives a command's flags and some examples.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        usage="%(prog)s COMMAND [options]",
    )
    parser.add_argument("--version", action="version", version=f"causal-ate {__version__}")
    commands = parser.add_subparsers(
        prog=parser.prog, metavar="COMMAND", required=True, help=argparse.SUPPRESS
    )
    by_name = {}
    for module in itertools.chain(*COMMANDS_BY_TASK.values()):
        command = by_name[command_name(module)] = commands.add_parser(
            command_name(module),
            description=module.__doc__,
            epilog=f"examples:\n{module.EXAMPLES}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    if not arguments or arguments[0] not in by_name:
        return parser.parse_args(arguments)

    name, *arguments = arguments
    after_dashes: list[str] = []
    if "--" in arguments:
        split = arguments.index("--")
        arguments, after_dashes = arguments[:split], arguments[split + 1 :]
    if after_dashes and name not in _TAKES_WORDS_AFTER_DASHES:
        by_name[name].error(f"unrecognized arguments: -- {' '.join(after_dashes)}")
    # Intermixed parsing lets texts and files follow a flag.
    return by_name[name].parse_intermixed_args(arguments, argparse.Namespace(after_dashes=after_dashes))
