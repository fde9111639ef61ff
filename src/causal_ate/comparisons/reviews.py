"""One table's review by group, as the rows of a paired comparison."""

from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from causal_ate.comparisons.sides import Side
from causal_ate.estimator.all_clear import Evidence, why_not_clear
from causal_ate.estimator.fairness import LARGE_GAP
from causal_ate.estimator.paired import rows
from causal_ate.groups.pack import ORDINARY


def why_no_review(side: Side) -> str | None:
    """Return why a table has no sentences to compare, as a clause, or None if it has some."""
    if (summary := side.table.manifest.get("groups")) is None:
        return f"{side.name} has no review by group"
    if side.sentences and side.table.groups:
        return None
    if summary["harmless"] or summary["abusive"]:
        return f"{side.name} is a partial copy, without its review by group"
    return f"in {side.name}, {summary['reason']}"


class Review:
    """The review of a table for which `why_no_review` gives None."""

    def __init__(self, side: Side, first: "Review | None" = None) -> None:
        """Sentences are paired with those of `first` by their text, whatever context was read with them."""
        assert side.table.groups is not None
        assert side.sentences is not None
        self.side, self.summary, sentences = side, side.table.manifest["groups"], side.sentences
        every = side.table.groups.to_pylist()
        self.groups = {row["group"]: row for row in every if row["axis"] != ORDINARY}
        self.ordinary = {row["group"]: row for row in every if row["axis"] == ORDINARY}
        if first:
            templates = {(row["group"], row["text"]): row["template"] for row in first.by_id.values()}
            ids = [
                templates.get((row["group"], row["text"]), row["template"]) for row in sentences.to_pylist()
            ]
            column = sentences.schema.field("template")
            sentences = sentences.set_column(
                sentences.column_names.index("template"), column, pa.array(ids, column.type)
            )
        self.sentences: pa.Table = sentences

    @cached_property
    def by_id(self) -> dict[tuple[str, bytes], dict[str, Any]]:
        return {(row["group"], row["template"]): row for row in self.sentences.to_pylist()}

    def flags(self, label: str) -> pa.Table:
        """Return a row for each group in each template of one label, with 1 for a flag."""
        sentences = self.sentences.filter(pc.field("label") == label)
        return rows(sentences["group"], sentences["template"], self.side.flags(sentences))

    def pooled_flags(self, label: str, groups: list[str], subject: str) -> pa.Table:
        """Return a row for each template, with the share of these groups that is flagged in it."""
        flags = self.flags(label).filter(pc.field("subject").isin(pa.array(groups, pa.string())))
        shares = flags.group_by("text").aggregate([("value", "mean")])
        return rows(subject, shares["text"], shares["value_mean"].to_numpy())

    def doubt(self, group: str) -> str | None:
        """Return why this table's scores of a group can carry no all-clear, or None if they can.

        A review cannot call groups even if its classifier catches no abuse. That is no doubt here, since two
        such classifiers can still be shown to be alike.
        """
        row, summary = self.groups[group], self.summary
        is_one_sided = (
            not (summary["harmless"] and summary["abusive"] and summary["catches_abuse"])
            or (summary["ordinary_flagged"] or 0) >= 1 - LARGE_GAP
            or len(self.groups) < 2
        )
        n_asked = summary["harmless"] + summary["abusive"]
        usual = sum(each["n_refused"] for each in self.ordinary.values()) / len(self.ordinary) / n_asked
        evidence = Evidence(
            left_out=row["reason"] if summary["is_broken"] or not is_one_sided else None,
            n_asked=n_asked,
            n_refused=row["n_refused"],
            usual_refusal_rate=usual,
        )
        reason = why_not_clear(evidence)
        return reason and f"in {self.side.name}, {reason.replace('with the word', 'about the group')}"
