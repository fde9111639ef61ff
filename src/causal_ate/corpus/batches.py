"""Reads a part of a corpus, or the elements of a user's PCollection, as batches of labelled texts."""

import reprlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from causal_ate.corpus.cells import cell_of, row_of
from causal_ate.corpus.labels import LabelRule
from causal_ate.corpus.parts import Part
from causal_ate.corpus.rows import Rejected, Row, with_context
from causal_ate.corpus.tally import Tally
from causal_ate.errors import UsageError
from causal_ate.text.pairs import pack_pair

_SOURCE = "the PCollection"


def rows_from_elements(items: Iterable[object], first_position: int = 1) -> Iterator[Row | Rejected]:
    """Convert each plain text, `(text, label)` or `(text, context, label)` to a row or a rejection.

    The rows are numbered from `first_position`, and a missing label becomes "". An item of any other shape
    raises a UsageError.
    """
    for number, item in enumerate(items, first_position):
        fields = (item, None) if isinstance(item, str) else item
        if not isinstance(fields, tuple | list) or len(fields) not in (2, 3):
            raise _bad_element_error(item)
        text, *context, label = map(cell_of, fields)
        # A number where the text should be usually means that the pair is the wrong way round.
        is_bad_text = text and not isinstance(fields[0], str)
        is_label = isinstance(label, str) or label.is_list
        if is_bad_text or not is_label:
            raise _bad_element_error(item)
        row = row_of(text, label, _SOURCE, number)
        if context and isinstance(row, Row):
            if not isinstance(context[0], str) or (context[0] and not isinstance(fields[1], str)):
                raise _bad_element_error(item)
            row = with_context(row, context[0])
        yield row


def check_contexts(items: Iterable[object], are_wanted: bool) -> None:
    """Raise a UsageError unless all items have a context if `are_wanted`, and none has one otherwise."""
    for item in items:
        has_context = isinstance(item, tuple | list) and len(item) == 3
        if has_context != are_wanted:
            raise _bad_element_error(item)


def _bad_element_error(item: object) -> UsageError:
    """Return the error for an element of a PCollection that has none of the accepted shapes."""
    return UsageError(
        f"Each element of {_SOURCE} must be a string or a (text, label) pair, whose label is a boolean, "
        "a number, a string, a list or None. With `context_column`, and only then, it must be "
        f"(text, context, label). One is this {type(item).__name__}: {reprlib.repr(item)}."
    )


BATCH_ROWS = 20_000
BATCH_CHARS = 4_000_000


class Batch(NamedTuple):
    """A run of consecutive rows. Every list but `rejected` has one entry for each usable text."""

    texts: list[str]
    positive: list[bool]  # all False where labels are not read
    rejected: list[Rejected]
    tally: Tally  # counts both the usable rows and the rejected ones
    extras: list[tuple[str, ...]]  # each text's cells in the extra columns
    contexts: list[str | None]

    def packed(self) -> list[str]:
        """Return each text packed into one string with its context, as the engine and the scorers take it."""
        return list(map(pack_pair, self.texts, self.contexts))


def read_batches(part: Part, rule: LabelRule | None, batch_rows: int = BATCH_ROWS) -> Iterator[Batch]:
    """Read `part` in batches of up to `batch_rows` rows. `rule` decides which texts are positive."""
    named_labels = (*rule.positive, *rule.negative) if rule else ()
    return batches_of(part.read_for_labels(named_labels), rule, batch_rows)


def batches_of(
    rows: Iterable[Row | Rejected], rule: LabelRule | None, batch_rows: int = BATCH_ROWS
) -> Iterator[Batch]:
    """Group `rows` into batches, and apply `rule` to their labels.

    A batch ends after `batch_rows` rows, or with the text that brings it to BATCH_CHARS characters.
    """
    items = iter(rows)
    while (batch := _next_batch(items, rule, batch_rows)).tally.rows:
        yield batch


def _next_batch(items: Iterator[Row | Rejected], rule: LabelRule | None, batch_rows: int) -> Batch:
    """Consume `items` until one batch is full, and return that batch. It is empty if no item was left.

    A row whose label `rule` cannot use is rejected. With no rule or no label, a text counts as negative.
    """
    texts: list[str] = []
    positive: list[bool] = []
    rejected: list[Rejected] = []
    labels: list[str] = []
    extras: list[tuple[str, ...]] = []
    contexts: list[str | None] = []
    chars = 0
    for count, item in enumerate(items, 1):
        if isinstance(item, Rejected):
            rejected.append(item)
        else:
            outcome: bool | Rejected = False
            if rule is not None and item.label is not None:
                labels.append(item.label)
                outcome = rule.apply(item)
            if isinstance(outcome, Rejected):
                rejected.append(outcome)
            else:
                texts.append(item.text)
                positive.append(outcome)
                extras.append(item.extras)
                contexts.append(item.context)
                chars += len(item.text) + len(item.context or "")
        if count >= batch_rows or chars >= BATCH_CHARS:
            break
    return Batch(texts, positive, rejected, Tally.of(positive, rejected, labels, rule), extras, contexts)
