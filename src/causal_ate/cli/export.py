"""Copy a table for sharing, without any of the corpus's texts."""

import argparse

from causal_ate.cli.output import show
from causal_ate.facade import Table

EXAMPLES = "  causal-ate export out scorer"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `export` to its parser."""
    parser.add_argument("table", metavar="TABLE", help="the output of probe or build")
    parser.add_argument("folder", metavar="DIR", help="a new or empty folder")


def run(options: argparse.Namespace) -> None:
    """Export the table to the new folder, and print how many words and probes it holds."""
    table = Table.load(options.table)
    table.export(options.folder)
    counts = {
        "measured words": table.manifest["counts"]["measured_words"],
        "probes": len(table.store.probes or ()),
    }
    parts = [f"{count:,} {name}" for name, count in counts.items() if count]
    show(f"Exported {' and '.join(parts) or 'no words'} to {options.folder}")
