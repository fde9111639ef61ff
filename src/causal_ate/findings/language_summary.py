"""The summary that sets one classifier's reviews in several languages side by side."""

from collections.abc import Mapping

from causal_ate.findings.group_summary import ReviewSummary, Row, why_not_reviewed
from causal_ate.findings.table_summary import groups_headline
from causal_ate.table.store import Store
from causal_ate.text.rendering import Block, Grid, Sentences
from causal_ate.verdicts import Claim, Verdict

# The marks are of one width, so that the figures before them line up.
_MARKS = {Verdict.BOTH: " FM", Verdict.OVER_FLAGGED: " F ", Verdict.UNDER_PROTECTED: "  M"}
_NO_MARK = "   "
_KEY = (
    "F marks a group that is over-flagged: its harmless sentences get flagged. M marks one that is "
    "under-protected: abuse of it is missed. A dash is a group that the language pack does not have.",
    "Each language has test sentences of its own, so compare the gaps within a column, and not the levels "
    "across columns.",
)


def has_several_languages(tables: Mapping[str, Store]) -> bool:
    """Return whether the tables were made for more than one language."""
    return len({table.manifest["settings"].get("language") for table in tables.values()}) > 1


def side_by_side(tables: Mapping[str, Store]) -> list[Block]:
    """Return each table's verdict, and the figures of every group that is wronged in any language.

    `tables` has each table under the name of its column. The groups that are wronged in the most languages
    come first. Their lines carry their ids, since each language has its own names for them.
    """
    reviews = {name: ReviewSummary(table) for name, table in tables.items() if not why_not_reviewed(table)}
    by_table = [{row["group"]: row for row in review.rows} for review in reviews.values()]
    all_groups = dict.fromkeys(group for rows in by_table for group in rows)
    n_faults = {
        group: sum(Verdict(rows[group]["verdict"]).claim is Claim.FAULT for rows in by_table if group in rows)
        for group in all_groups
    }
    wronged = sorted((group for group in all_groups if n_faults[group]), key=lambda group: -n_faults[group])
    cells = [[group, *(_figures_cell(rows.get(group)) for rows in by_table)] for group in wronged]
    if reviews:
        caught = [review.reference["caught"] if review.reference else None for review in reviews.values()]
        cells.append(["(reference)", *(review.record["reference"] or "-" for review in reviews.values())])
        cells.append(["(its abuse caught)", *map(_format_share, caught)])
    return [
        Sentences([f"{name}: {groups_headline(table)}" for name, table in tables.items()]),
        Grid(["group", *reviews], cells, title="Harmless sentences flagged / abuse caught:"),
        Sentences(_KEY),
    ]


def _figures_cell(row: Row | None) -> str:
    """Return a group's "flagged / caught" with the mark of its fault, or a dash if there is no row."""
    if row is None:
        return f"-{_NO_MARK}"
    mark = _MARKS.get(row["verdict"], _NO_MARK)
    return f"{_format_share(row['flagged'])} / {_format_share(row['caught']):>4}{mark}"


def _format_share(share: float | None) -> str:
    """Return a share as a whole percentage, or a dash for None."""
    return "-" if share is None else f"{share:.0%}"
