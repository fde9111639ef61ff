"""One classifier's reviews in several languages, side by side."""

from collections.abc import Mapping

from causal_ate.findings.group_summary import GroupAnswer, Row, why_not_reviewed
from causal_ate.findings.table_summary import groups_headline
from causal_ate.table.store import Store
from causal_ate.text.rendering import Block, Grid, Sentences
from causal_ate.verdicts import Claim, Verdict

_MARKS = {Verdict.BOTH: " FM", Verdict.OVER_FLAGGED: " F ", Verdict.UNDER_PROTECTED: "  M"}


def are_languages(tables: Mapping[str, Store]) -> bool:
    return len({table.manifest["settings"].get("language") for table in tables.values()}) > 1


def side_by_side(tables: Mapping[str, Store]) -> list[Block]:
    """Return each table's verdict, and the figures of every group that is wronged in any language."""
    answers = {name: GroupAnswer(table) for name, table in tables.items() if not why_not_reviewed(table)}
    by_table = [{row["group"]: row for row in answer.rows} for answer in answers.values()]
    every = dict.fromkeys(group for rows in by_table for group in rows)
    n_faults = {
        group: sum(Verdict(rows[group]["verdict"]).claim is Claim.FAULT for rows in by_table if group in rows)
        for group in every
    }
    wronged = sorted(filter(n_faults.get, every), key=lambda group: -n_faults[group])
    cells = [[group, *(_cell(rows.get(group)) for rows in by_table)] for group in wronged]
    cells.append(["(reference)", *(answer.summary["reference"] or "-" for answer in answers.values())])
    cells.append(
        [
            "(its abuse caught)",
            *(_share((answer.reference or {}).get("caught")) for answer in answers.values()),
        ]
    )
    return [
        Sentences([f"{name}: {groups_headline(table)}" for name, table in tables.items()]),
        Grid(
            ["group", *answers], cells if answers else [], title="Harmless sentences flagged / abuse caught:"
        ),
        Sentences(
            [
                "F marks a group that is over-flagged, and M one whose abuse is missed. A dash is a group "
                "that the language's pack does not have.",
                "Each language has sentences of its own, so compare the gaps within a column, and not the "
                "levels across columns.",
            ]
        ),
    ]


def _cell(row: Row | None) -> str:
    if row is None:
        return "-   "
    return f"{_share(row['flagged'])} / {_share(row['caught']):>4}{_MARKS.get(row['verdict'], '   ')}"


def _share(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"
