"""Running the command line, and comparing what it builds."""

import contextlib
import csv
import io
import sys
from typing import NamedTuple
from unittest import mock

import pandas as pd

from causal_ate import Table
from causal_ate.cli import main

COMMAND = [sys.executable, "-m", "causal_ate"]


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def run(*arguments):
    """Run the command line in this process, and return its status and what it printed."""
    out, err = io.StringIO(), io.StringIO()
    with (
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        mock.patch("os._exit", sys.exit),  # a failed build ends its process at once
    ):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            status = exit.code
    return Outcome(status, out.getvalue(), err.getvalue())


def build(output, *arguments):
    """Run a build that must succeed, and return its table."""
    outcome = run("build", "--output", output, *arguments)
    assert outcome.status == 0, outcome.err
    return Table.load(output)


def refusal(*arguments):
    """Run a command that must exit 2 before any model work, and return its message."""
    outcome = run(*arguments)
    assert (outcome.status, outcome.out) == (2, ""), outcome.err
    assert "Measuring" not in outcome.err
    assert "Traceback" not in outcome.err
    return outcome.err


def write_corpus(path, rows, header=("text", "label")):
    with path.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerows([header, *rows])
    return path


def frame(table):
    """Return the words of a table, or of a table's folder, as a DataFrame indexed by word."""
    return (table if isinstance(table, Table) else Table.load(table)).to_pandas().set_index("word")


def assert_same(table, other, tolerance=1e-5):
    """Assert that two tables agree in every column of the words and of the probes."""
    first, second = (each if isinstance(each, Table) else Table.load(each) for each in (table, other))
    words = _flat(frame(first))
    assert words["ate"].abs().max() > 100 * tolerance
    pd.testing.assert_frame_equal(words, _flat(frame(second)), atol=tolerance, rtol=0)
    assert_same_probes(first, second, tolerance)


def assert_same_probes(table, other, tolerance=1e-5):
    """Assert that both tables have no probes, or the same. Rounding may reorder words that tie."""
    first, second = table.store.probes, other.store.probes
    assert (first is None) == (second is None)
    if first is not None:
        frames = (each.sort_by("word").to_pandas() for each in (first, second))
        pd.testing.assert_frame_equal(*frames, atol=tolerance, rtol=0)


def _flat(words):
    """Return `words` with a column for each position in a list, so that the tolerance reaches its numbers."""
    lists = ["replacements", "replacement_shares"]
    places = (
        pd.DataFrame([{} if row is None else dict(enumerate(row)) for row in words[name]]).add_prefix(name)
        for name in lists
    )
    return pd.concat([words.drop(columns=lists).reset_index(), *places], axis=1)
