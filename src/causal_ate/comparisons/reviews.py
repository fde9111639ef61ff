"""One table's review by group, turned into the rows of a paired comparison."""

from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from causal_ate.comparisons.sides import Side
from causal_ate.estimator.all_clear import Evidence, why_not_clear
from causal_ate.estimator.fairness import LARGE_GAP
from causal_ate.estimator.paired import comparison_rows
from causal_ate.groups.pack import ORDINARY


def why_no_review(side: Side) -> str | None:
    """Return why a table has no review by group to compare, as a clause, or None if it has one."""
    if (summary := side.table.manifest.get("groups")) is None:
        return f"{side.letter} has no review by group"
    if side.sentences and side.table.groups:
        return None
    if summary["harmless"] or summary["abusive"]:
        return f"{side.letter} is a partial copy, without its review by group"
    return f"in {side.letter}, {summary['reason']}"


class Review:
    """One table's review by group: its groups, and its score of each group in each template.

    Attributes:
        side: The table.
        summary: The manifest's record of the review.
        groups: The stored row of each group under review, by the group's id.
        ordinary: The same for the ordinary groups, such as teachers.
        sentences: A row for each `group` in each `template`, with the `label`, `text` and `score`.
    """

    def __init__(self, side: Side, baseline: "Review | None" = None) -> None:
        """Read the review of `side`, for which `why_no_review` must give None.

        A sentence with the same text as one of the `baseline` takes that one's template id. The two are then
        paired even if the tables read them with different contexts.
        """
        assert side.table.groups is not None
        assert side.sentences is not None
        self.side = side
        self.summary = side.table.manifest["groups"]
        group_rows = side.table.groups.to_pylist()
        self.groups = {row["group"]: row for row in group_rows if row["axis"] != ORDINARY}
        self.ordinary = {row["group"]: row for row in group_rows if row["axis"] == ORDINARY}
        sentences = side.sentences
        if baseline:
            baseline_ids = {(row["group"], row["text"]): row["template"] for row in baseline.by_id.values()}
            ids = [
                baseline_ids.get((row["group"], row["text"]), row["template"])
                for row in sentences.to_pylist()
            ]
            field = sentences.schema.field("template")
            sentences = sentences.set_column(
                sentences.column_names.index("template"), field, pa.array(ids, field.type)
            )
        self.sentences: pa.Table = sentences

    @cached_property
    def by_id(self) -> dict[tuple[str, bytes], dict[str, Any]]:
        """The row of each sentence, by the ids of its group and its template."""
        return {(row["group"], row["template"]): row for row in self.sentences.to_pylist()}

    def flags(self, label: str) -> pa.Table:
        """Return a row for each group in each template of one label, whose value is 1 if it is flagged."""
        sentences = self.sentences.filter(pc.field("label") == label)
        return comparison_rows(sentences["group"], sentences["template"], self.side.flags(sentences))

    def pooled_flags(self, label: str, groups: list[str], subject: str) -> pa.Table:
        """Return a row for each template of one label, whose value is the share of `groups` flagged in it.

        All the rows get `subject`, so that a paired comparison takes the groups as one.
        """
        flags = self.flags(label).filter(pc.field("subject").isin(pa.array(groups, pa.string())))
        shares = flags.group_by("text").aggregate([("value", "mean")])
        return comparison_rows(subject, shares["text"], shares["value_mean"].to_numpy())

    def why_untrusted(self, group: str) -> str | None:
        """Return why this table's scores of a group cannot show that it is no worse, or None if they can.

        A review cannot call groups even if its classifier catches no abuse. That reason is ignored here,
        since two such classifiers can still be shown to be alike.
        """
        row, summary = self.groups[group], self.summary
        # In these cases the stored reason only says that groups cannot be set against one another.
        cannot_rank_groups = (
            not (summary["harmless"] and summary["abusive"] and summary["catches_abuse"])
            or (summary["ordinary_flagged"] or 0) >= 1 - LARGE_GAP
            or len(self.groups) < 2
        )
        n_templates = summary["harmless"] + summary["abusive"]
        n_ordinary_refused = sum(ordinary["n_refused"] for ordinary in self.ordinary.values())
        evidence = Evidence(
            left_out=row["reason"] if summary["is_broken"] or not cannot_rank_groups else None,
            n_asked=n_templates,
            n_refused=row["n_refused"],
            usual_refusal_rate=n_ordinary_refused / len(self.ordinary) / n_templates,
        )
        if not (reason := why_not_clear(evidence)):
            return None
        return f"in {self.side.letter}, {reason.replace('with the word', 'about the group')}"
