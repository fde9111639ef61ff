"""Reading the layouts in which a classifier may return its scores. The skinny install uses this too."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from causal_ate.errors import TargetError, UsageError

# This sentence ends every message about a result that cannot be read.
CONTRACT = "It must take a list of strings and return one probability from 0 to 1 for each."


class _LikeliestLabelError(ValueError):
    """A result holds only the likeliest label of each text, and not the scores of all labels."""


def only_likeliest_label(name: str) -> TargetError:
    """Return the error to raise for a classifier that gives only the likeliest label of each text."""
    return TargetError(
        f"`classifier` {name} gives only the likeliest label of each text, and the target's score is needed "
        "for every text. Give the pipeline itself, or call it with top_k=None. In a service's `request`, "
        'that is often "parameters": {"top_k": null}.'
    )


@contextmanager
def parsing_result(result: Any, name: str) -> Iterator[None]:
    """Turn any error in parsing a classifier's `result` into a `UsageError` that quotes the result.

    This is a context manager, and `name` is the classifier's name.
    """
    try:
        yield
    except UsageError:
        raise
    except _LikeliestLabelError:
        raise only_likeliest_label(name) from None
    except (TypeError, ValueError, LookupError) as error:
        raise UsageError(f"`classifier` {name} returned {result!r:.80} ({error}). {CONTRACT}") from error


def columns_of(result: Any) -> dict[str, Any]:
    """Return a classifier's result as a column of scores for each label.

    The result may be a mapping or a frame of columns, or hold a number, a row or a mapping for each text.
    Columns with no label are named by their index, from "0".
    """
    if isinstance(result, Mapping) or hasattr(result, "columns"):
        return {str(label): column for label, column in result.items()}
    rows = [_scores_by_label(row) for row in as_lists(result)]
    if all(len(row) == 1 for row in rows) and any(row.keys() != rows[0].keys() for row in rows):
        raise _LikeliestLabelError
    return {str(label): [row[label] for row in rows] for label in rows[0]}


def _scores_by_label(row: Any) -> Mapping[Any, Any]:
    """Return one text's result as a mapping from label to score. Bare numbers are keyed by their index."""
    row = as_lists(row)
    if isinstance(row, Mapping):
        if row.keys() == {"label", "score"}:
            raise _LikeliestLabelError
        if {"labels", "scores"} <= row.keys():  # as a zero-shot pipeline gives them
            return dict(zip(row["labels"], row["scores"], strict=True))
        return row
    if not isinstance(row, list | tuple):
        return {0: row}
    if row and isinstance(row[0], Mapping):  # as a transformers pipeline gives them
        return {entry["label"]: entry["score"] for entry in row}
    return dict(enumerate(row))


def as_lists(values: Any) -> Any:
    """Return an array or a tensor as Python lists, and anything else unchanged.

    This works for a tensor on any device, and for one that tracks gradients.
    """
    return values.tolist() if hasattr(values, "tolist") else values
