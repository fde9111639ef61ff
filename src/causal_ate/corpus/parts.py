"""`Part`, the unit of reading that each format subclasses, and the rejection of a spreadsheet's totals."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from causal_ate.corpus.labels import label_value, reject_label
from causal_ate.corpus.rows import SUMMARY_ROW, Rejected, Row

_TOTAL_HEADING = re.compile(
    r"\W*((grand |sub-?)?totals?|sum|count|average|mean|total g[eé]n[eé]ral|totale|totaal|somme|suma|summe"
    r"|gesamt(ergebnis|summe)?|итого?|всего|合計|合计|总计|総計|합계)\W*",
    re.IGNORECASE,
)
# Below this, the number of a rare class may equal the labels' count or sum by chance.
_MIN_TOTAL = 10
_MAX_HEADING_CHARS = 40


def reject_summary_rows(
    rows: Iterable[Row | Rejected], named_labels: Collection[str]
) -> Iterator[Row | Rejected]:
    """Yield `rows`, with a rejection in place of each one that is a spreadsheet's total or average.

    Such a row's label is a number unlike the other labels, and either its text is a heading such as "Total"
    or the number is the sum or the count of the others. A label among `named_labels` is always a real label.
    Suspected rows are held back and yielded last.
    """
    named_values, other_labels = set(map(label_value, named_labels)), _LabelStatistics()
    suspects: list[tuple[Row, float]] = []
    for row in rows:
        if isinstance(row, Rejected) or row.label is None:
            yield row
            continue
        value = label_value(row.label)
        if (
            isinstance(value, float)
            and other_labels.is_summary_row(row.text, value)
            and value not in named_values
        ):
            suspects.append((row, value))  # it is judged again once all the other labels are known
        else:
            other_labels.add(value)
            yield row
    for row, value in suspects:
        yield reject_label(row, SUMMARY_ROW) if other_labels.is_summary_row(row.text, value) else row


class _LabelStatistics:
    """Running statistics of the labels seen so far, against which a possible total is judged."""

    def __init__(self) -> None:
        self._count = 0
        self._sum = 0.0
        self._highest = 1.0  # so that a first positive label of 1 does not stand out
        self._all_integers = True

    def add(self, value: float | str) -> None:
        """Count one label, and include it in the sum and the maximum if it is a number."""
        self._count += 1
        if isinstance(value, float):
            self._sum += value
            if value > self._highest:
                self._highest = value
            self._all_integers &= value.is_integer()

    def is_summary_row(self, text: str, value: float) -> bool:
        """Return whether a row with this `text` and the numeric label `value` summarises the labels so far.

        The value must be above them all, or be a fraction among integers. The text must be short, and be a
        heading such as "Total" unless the value is the labels' count or sum.
        """
        is_unlike = value > self._highest or (self._all_integers and not value.is_integer())
        if not is_unlike or len(text) > _MAX_HEADING_CHARS:
            return False
        is_total = value >= max(_MIN_TOTAL, 2 * self._highest) and value in (self._count, self._sum)
        return is_total or bool(_TOTAL_HEADING.fullmatch(text))


@dataclass(frozen=True)
class Part(ABC):
    """A file, or a section of a file or of an in-memory table, that a worker can read on its own."""

    file: str  # its location, or what messages call a table in memory
    labelled: bool
    estimated_bytes: int
    extra_names: tuple[str, ...] = field(default=(), kw_only=True)  # the names of the extra columns
    notes: tuple[str, ...] = field(default=(), kw_only=True)  # warnings for the user

    @abstractmethod
    def read(self) -> Iterator[Row | Rejected]:
        """Yield a row or a rejection for each row of the part that is not blank."""

    def read_with_class_names(self, labels: tuple[str, ...]) -> Iterator[Row | Rejected]:
        """Yield the rows, with class names in place of class numbers if `labels` uses names.

        `labels` are those that the user named. Only Hugging Face data has both numbers and names for its
        classes, so by default this is `read`.
        """
        return self.read()

    def read_for_labels(self, labels: tuple[str, ...]) -> Iterator[Row | Rejected]:
        """Yield the rows ready for a label rule that names `labels` as positive or negative.

        Classes are given by name if `labels` uses names, and a spreadsheet's totals are rejected.
        """
        rows = self.read_with_class_names(labels)
        return reject_summary_rows(rows, labels) if self.labelled else rows
