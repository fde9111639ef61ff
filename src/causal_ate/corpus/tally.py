"""Counts of a corpus's rows and labels, and the checks that refuse a corpus which was misread."""

import heapq
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce

from causal_ate.corpus.labels import ONLY_CLASSES, ONLY_DECIMAL, LabelRule, label_value
from causal_ate.corpus.rows import NOT_A_NUMBER, OTHER_LABEL, Rejected
from causal_ate.errors import UsageError

MAX_LISTED_LABELS = 30
MAX_EXAMPLES = 3
_MAX_LISTED_LABEL_CHARS = 60


@dataclass(frozen=True)
class Tally:
    """The counts of some rows of a corpus. Tallies add up to the same total in any order.

    Attributes:
        texts: The number of usable rows.
        positive: How many of those are positive.
        reasons: The number of rejected rows for each reason.
        examples: The first few rejections by file and position, other than those for OTHER_LABEL.
        labels: The number of rows with each label, for the labels that sort first. Those are kept, and not
            the most common ones, because their counts merge exactly.
        more_labels: Whether there are more labels than `labels` holds.
        named_found: The normalised values of the `positive` and `negative` labels that some row has.
        lowest: The lowest numeric label.
        highest: The highest numeric label.
        only_signs: Whether every numeric label is -1 or 1.
        parted_number: The first, in sorted order, of the labels such as "2,5" that were split at a comma to
            find a named label, though they could be decimal numbers.
        has_classes: Whether some label, such as "1,2,5", shows that commas separate classes.
        has_decimals: Whether some label, such as "0,05", shows that commas are decimal marks.
    """

    texts: int = 0
    positive: int = 0
    reasons: dict[str, int] = field(default_factory=dict)
    examples: tuple[Rejected, ...] = ()
    labels: dict[str, int] = field(default_factory=dict)
    more_labels: bool = False
    named_found: frozenset[float | str] = frozenset()
    lowest: float = math.inf
    highest: float = -math.inf
    only_signs: bool = True
    parted_number: str | None = None
    has_classes: bool = False
    has_decimals: bool = False

    @property
    def rejected(self) -> int:
        """The number of rejected rows, for all reasons together."""
        return sum(self.reasons.values())

    @property
    def rows(self) -> int:
        """The number of rows, both usable and rejected."""
        return self.texts + self.rejected

    @classmethod
    def of(
        cls,
        positive: Sequence[bool],
        rejected: Sequence[Rejected],
        labels: Iterable[str],
        rule: LabelRule | None,
    ) -> "Tally":
        """Count one batch of rows.

        Args:
            positive: Whether each usable row is positive.
            rejected: The batch's rejections.
            labels: Every label that `rule` was applied to, including those that it rejected.
            rule: The label rule, or None if labels are not read.
        """
        label_counts: Counter[str] = Counter()
        values = {}
        for label, count in Counter(labels).items():
            label_counts[label.strip()[:_MAX_LISTED_LABEL_CHARS]] += count
            values[label.strip()] = label_value(label)
        numbers = {value for value in values.values() if isinstance(value, float)}
        named_by_label = {label: rule.named_in(label) for label in values} if rule and rule.named else {}
        split_numbers = [
            label
            for label, named in named_by_label.items()
            if values[label] in numbers and named - {values[label]}
        ]
        unbounded = cls(
            texts=len(positive),
            positive=sum(positive),
            reasons=Counter(rejection.reason for rejection in rejected),
            examples=tuple(rejection for rejection in rejected if rejection.reason != OTHER_LABEL),
            labels=label_counts,
            named_found=frozenset().union(*named_by_label.values()),
            lowest=min(numbers, default=math.inf),
            highest=max(numbers, default=-math.inf),
            only_signs=numbers <= {-1.0, 1.0},
            parted_number=min(split_numbers, default=None),
            has_classes=any(map(ONLY_CLASSES.fullmatch, named_by_label)),
            has_decimals=any(map(ONLY_DECIMAL.fullmatch, named_by_label)),
        )
        # Adding trims the examples and the labels to their limits.
        return cls() + unbounded

    @classmethod
    def merge(cls, tallies: Iterable["Tally"]) -> "Tally":
        """Return the sum of `tallies`."""
        return reduce(cls.__add__, tallies, cls())

    def __add__(self, other: "Tally") -> "Tally":
        """Return the tally of both sets of rows, keeping only the first few examples and labels."""
        labels = Counter(self.labels) + Counter(other.labels)
        parted_numbers = [label for label in (self.parted_number, other.parted_number) if label]
        return Tally(
            texts=self.texts + other.texts,
            positive=self.positive + other.positive,
            reasons=dict(sorted((Counter(self.reasons) + Counter(other.reasons)).items())),
            examples=tuple(heapq.nsmallest(MAX_EXAMPLES, self.examples + other.examples, key=_file_order)),
            labels=dict(heapq.nsmallest(MAX_LISTED_LABELS, labels.items())),
            more_labels=self.more_labels or other.more_labels or len(labels) > MAX_LISTED_LABELS,
            named_found=self.named_found | other.named_found,
            lowest=min(self.lowest, other.lowest),
            highest=max(self.highest, other.highest),
            only_signs=self.only_signs and other.only_signs,
            parted_number=min(parted_numbers, default=None),
            has_classes=self.has_classes or other.has_classes,
            has_decimals=self.has_decimals or other.has_decimals,
        )


def _file_order(rejection: Rejected) -> tuple[str, int, Rejected]:
    """Return a key that sorts rejections by file, and then by the number in their position."""
    number = next((int(word) for word in rejection.position.split() if word.isdecimal()), 0)
    return rejection.file, number, rejection


DEFAULT_REJECTED_SHARE = 0.1
ALWAYS_ALLOWED_REJECTIONS = 3


def check_tally(
    tally: Tally, rule: LabelRule | None, max_rejected: float | None, rejected_folder: str | None
) -> None:
    """Raise a UsageError if a corpus has no rows, has labels that do not fit, or has too many bad rows.

    Args:
        tally: The counts of the whole corpus.
        rule: The label rule, or None if labels are not read.
        max_rejected: The largest share of rows that may be rejected. None allows DEFAULT_REJECTED_SHARE, or
            ALWAYS_ALLOWED_REJECTIONS rows if that is more.
        rejected_folder: Where the rejected rows are listed, if anywhere, for the message.
    """
    if max_rejected is not None and not 0 <= max_rejected <= 1:
        raise UsageError(f"`max_rejected` {max_rejected} is not a share. Give 0 to 1, such as 0.25.")
    if not tally.rows:
        raise UsageError("The corpus has no rows: there is nothing below the header.")
    if rule is not None and tally.texts and not tally.labels and rule != LabelRule():
        raise UsageError(
            "`positive` and `threshold` need labels, but the corpus has no label column. "
            "Name it with `label_column`."
        )
    if rule is not None and tally.labels:
        _check_labels(tally, rule)
    column_keywords = "and `text_column`" if rule is None else "`text_column` and `label_column`"
    _check_rejections(tally, max_rejected, rejected_folder, column_keywords)


def _check_labels(tally: Tally, rule: LabelRule) -> None:
    """Raise a UsageError if the labels in `tally` leave it unclear which rows `rule` makes positive.

    That is so if a named label never occurs, if a comma is ambiguous, if most labels are words that the rule
    cannot use, or if numbers fall outside 0 to 1 and the rule has no threshold or positive label.
    """
    for keyword, labels in (("positive", rule.positive), ("negative", rule.negative)):
        for label in labels:
            if label_value(label) not in tally.named_found:
                raise UsageError(
                    f"No row has the label {label!r} given to `{keyword}`. {_describe_labels(tally)} "
                    f"Give `{keyword}` one of those, or choose another `label_column`."
                )
    if (ambiguous := tally.parted_number) and (tally.has_decimals or not tally.has_classes):
        raise UsageError(
            f"The label {ambiguous!r} may be two classes, or a number with a decimal comma. "
            f"{_describe_labels(tally)} For classes, write {ambiguous.replace(',', ';')!r}, or name the "
            "whole label with `positive`. For scores, use `threshold`."
        )
    if tally.reasons.get(NOT_A_NUMBER, 0) >= max(tally.texts, 1):
        raise UsageError(
            f"The labels are not numbers or true/false. {_describe_labels(tally)} "
            "Say which are positive with `positive='LABEL'`."
        )
    outside_unit_range = tally.lowest < 0 or tally.highest > 1
    if not rule.positive and rule.threshold is None and outside_unit_range and not tally.only_signs:
        if (tally.lowest, tally.highest) == (-1, 1) and {*map(label_value, tally.labels)} == {-1, 0, 1}:
            raise UsageError(
                f"{_describe_labels(tally)} If -1 marks a row that was not labelled, skip those rows with "
                "`positive=1` `negative=0`. If it is a class, name the positive ones with `positive` alone."
            )
        raise UsageError(
            f"The labels run from {tally.lowest:g} to {tally.highest:g}, so it is not clear which are "
            f"positive. {_describe_labels(tally)} Name the positive classes with `positive='LABEL'`, "
            "or the lowest positive score with `threshold`."
        )


def _check_rejections(
    tally: Tally, max_rejected: float | None, rejected_folder: str | None, column_keywords: str
) -> None:
    """Raise a UsageError, with examples, if too many rows were rejected or no text is left.

    Rows that were skipped for being neither positive nor negative do not count. `column_keywords` names the
    settings that the message tells the user to check. The other parameters are those of `check_tally`.
    """
    faults = {reason: count for reason, count in tally.reasons.items() if reason != OTHER_LABEL}
    faulty = sum(faults.values())
    limit = DEFAULT_REJECTED_SHARE if max_rejected is None else max_rejected
    allowed = faulty / tally.rows <= limit or (max_rejected is None and faulty <= ALWAYS_ALLOWED_REJECTIONS)
    if allowed and tally.texts:
        return
    reasons = ", ".join(f"{reason} ({count:,})" for reason, count in faults.items())
    lines = [
        f"{faulty:,} of {tally.rows:,} rows ({faulty / tally.rows:.1%}) cannot be used: {reasons}.",
        *(f"  {row.file}, {row.position}: {row.reason}: {row.excerpt[:80]!r}" for row in tally.examples),
    ]
    if NOT_A_NUMBER in faults:
        lines.append(
            f"{_describe_labels(tally)} If these are classes, name the positive ones with `positive`."
        )
    advice = (
        f"Mend them, or raise the share `max_rejected` from {limit:g} to go on without them."
        if tally.texts
        else f"No text is left: check the data, {column_keywords}."
    )
    if rejected_folder:
        advice = f"All of them are listed in {rejected_folder}. {advice}"
    raise UsageError("\n".join([*lines, advice]))


def _describe_labels(tally: Tally) -> str:
    """Return a sentence that lists the tally's labels with their counts, the most common first."""
    commonest_first = sorted(tally.labels.items(), key=lambda entry: -entry[1])
    listed = ", ".join(f"{label!r} ({count:,})" for label, count in commonest_first)
    return f"Labels found: {listed}{' and others' if tally.more_labels else ''}."
