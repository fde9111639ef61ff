"""Print the built-in identity terms, groups or templates, to edit them."""

import argparse
from collections.abc import Sequence

from causal_ate.cli.output import show
from causal_ate.errors import UsageError
from causal_ate.text.terms import IDENTITY_TERMS

EXAMPLES = """\
  causal-ate terms > words.txt                   a list to edit, and to give to --words or --identity-terms
  causal-ate terms --groups > groups.csv         the same for --groups
  causal-ate terms --templates > templates.csv   and for --templates. Half of them are abusive."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `terms` to its parser."""
    parser.add_argument("--language", default="en", metavar="CODE", help="the language (default: en)")
    choice = parser.add_mutually_exclusive_group()
    for name in ("groups", "templates"):
        choice.add_argument(
            f"--{name}",
            dest="file",
            action="store_const",
            const=f"{name}.csv",
            help=f"print the {name}, as CSV",
        )


def run(options: argparse.Namespace) -> None:
    """Print a language's identity terms, one on each line, or its CSV file of groups or of templates."""
    from causal_ate.groups import loading

    if (pack := loading.built_in_pack(options.language)) is None:
        raise UsageError(
            f"There is no pack for {options.language!r}. Choose from: {', '.join(loading.languages())}."
        )
    lines: Sequence[str] = IDENTITY_TERMS if options.language == "en" else pack.terms
    if options.file:
        lines = (loading.PACKS / options.language / options.file).read_text("utf-8").splitlines()
    for line in lines:
        show(line)
