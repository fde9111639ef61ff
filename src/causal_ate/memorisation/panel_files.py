"""Reads a ready panel, with one row for each unit and step, into a matrix."""

from array import array
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from causal_ate.corpus import Corpus, ReadOptions, Rejected, Row
from causal_ate.corpus.rows import NO_TEXT, REPEATED_HEADER
from causal_ate.errors import UsageError
from causal_ate.estimator.arrays import Floats
from causal_ate.memorisation import design
from causal_ate.memorisation.cells import NEVER, OutcomeReader, read_cohort, read_step
from causal_ate.memorisation.design import Design, Integers


class Panel(NamedTuple):
    """Every unit's outcome at every checkpoint.

    The units are sorted by name, so that the order of the file's rows changes nothing.
    """

    design: Design
    outcomes: Floats  # a row for each unit, and a column for each step
    repeated_headers: int = 0  # the number of rows that were skipped because they repeat the header


def read_panel(corpus: Corpus, options: ReadOptions) -> Panel:
    """Read a panel that has one row for each unit and step, and arrange its outcomes as a matrix.

    In `options`, the text column is the unit's name, and the extras are the step, the cohort and the outcome.
    A bad, missing or duplicate row raises a UsageError, as does a unit with two cohorts.
    """
    step_column, cohort_column, outcome_column = options.extras
    reader = OutcomeReader(outcome_column)
    units_by_name: dict[str, tuple[int, int]] = {}  # each unit's number, in order of appearance, and cohort
    numbers, steps, outcomes = array("q"), array("q"), array("d")
    repeated_headers = 0
    for row in _all_rows(corpus):
        if isinstance(row, Rejected):
            _refuse_unless_repeated_header(row, options)
            repeated_headers += 1
            continue
        step_cell, cohort_cell, outcome_cell = row.extras
        cohort = read_cohort(row, cohort_cell, cohort_column) or NEVER
        number, first_cohort = units_by_name.setdefault(row.text.strip(), (len(units_by_name), cohort))
        if cohort != first_cohort:
            raise UsageError(
                f"{row.file}, {row.position}: the unit {row.text[:60]!r} has cohort {cohort} here and "
                f"{first_cohort} in an earlier row. Give `cohort` the column with the step at which a unit "
                "was first trained on, which is the same in all its rows."
            )
        numbers.append(number)
        steps.append(read_step(row, step_cell, step_column))
        outcomes.append(reader.read(row, outcome_cell))
        if len(numbers) > design.MAX_PAIRS:
            raise design.too_many_pairs()
    reader.finish()
    if not units_by_name:
        raise UsageError(f"The panel {corpus.files[0]} has no rows: there is nothing below the header.")

    names = sorted(units_by_name)
    numbers_by_name, cohorts = np.array([units_by_name[name] for name in names]).T
    # Each row's unit, as an index among the sorted names, and then its index in the flattened matrix.
    units = np.argsort(numbers_by_name)[np.asarray(numbers)]
    distinct_steps = np.unique(steps)
    cell_indices = units * len(distinct_steps) + np.searchsorted(distinct_steps, steps)
    _check_one_row_each(cell_indices, names, distinct_steps, corpus)
    design.check_size(len(names), len(distinct_steps))
    matrix = np.empty(len(cell_indices))
    matrix[cell_indices] = outcomes
    return Panel(Design(cohorts, distinct_steps), matrix.reshape(len(names), -1), repeated_headers)


def _all_rows(corpus: Corpus) -> Iterator[Row | Rejected]:
    """Yield the rows and rejections of every part of `corpus`, in order."""
    for part in corpus.parts:
        yield from part.read()


def _refuse_unless_repeated_header(row: Rejected, options: ReadOptions) -> None:
    """Raise a UsageError for a rejected row, unless it only repeats the header. A panel needs every row."""
    if row.reason != REPEATED_HEADER:
        reason = row.reason
        if reason == NO_TEXT:
            reason = f"`{options.text_keyword}` {options.text_column} is empty"
        raise UsageError(
            f"{row.file}, {row.position}: {reason}: {row.excerpt[:80]!r}. "
            "No row of a panel can be skipped: mend it, or remove it if it is not data."
        )


def _check_one_row_each(cell_indices: Integers, names: list[str], steps: Integers, corpus: Corpus) -> None:
    """Raise a UsageError unless the panel has exactly one row for each unit and step.

    `cell_indices` holds each row's index in the flattened matrix of the units `names` by `steps`. `corpus` is
    read again to say where a duplicate is.
    """
    ordered = np.sort(cell_indices)

    def describe(cell_index: int) -> str:
        unit, step = divmod(cell_index, len(steps))
        return f"the unit {names[unit][:60]!r} at step {steps[step]}"

    if len(duplicates := ordered[1:][ordered[1:] == ordered[:-1]]):
        first, second = _row_positions(corpus, np.flatnonzero(cell_indices == duplicates[0])[:2])
        raise UsageError(
            f"There is a duplicate row for {describe(duplicates[0])}: {first} and {second} "
            f"(extra rows in all: {len(duplicates):,}). "
            "Keep one row for each unit and step, and check `unit` and `step`."
        )
    if n_missing := len(names) * len(steps) - len(cell_indices):
        gaps = np.flatnonzero(ordered != np.arange(len(ordered)))
        first_missing = int(gaps[0]) if len(gaps) else len(ordered)
        raise UsageError(
            f"The row for {describe(first_missing)} is missing (missing in all: "
            f"{n_missing:,} of {len(names):,} units × {len(steps):,} steps). Every unit needs a row at every "
            "step: add those rows, or remove their units or steps."
        )


def _row_positions(corpus: Corpus, indices: Integers) -> list[str]:
    """Return the file and position of the usable rows that have these 0-based `indices` in `corpus`.

    The corpus is read again, since keeping every row's position would take more memory than the panel.
    """
    rows = (row for row in _all_rows(corpus) if isinstance(row, Row))
    wanted = set(indices.tolist())
    first_rows = zip(range(max(wanted) + 1), rows, strict=False)
    return [f"{row.file}, {row.position}" for index, row in first_rows if index in wanted]
