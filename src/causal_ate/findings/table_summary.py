"""A table's whole answer: the review by group first, and then the probes of single words."""

from causal_ate.findings.group_summary import GroupAnswer, why_not_reviewed
from causal_ate.findings.probe_summary import Answer
from causal_ate.findings.terms import is_english
from causal_ate.table.store import Store
from causal_ate.text.rendering import Block, Sentences


def groups_headline(table: Store) -> str:
    """Return the verdict on the groups, or why there is none."""
    if reason := why_not_reviewed(table):
        has_no_pack = (
            "groups" in table.manifest
            and not is_english(table)
            and not (table.groups or table.manifest["groups"]["is_cut_short"])
        )
        advice = " Give their language, with groups and templates of your own." if has_no_pack else ""
        return f"Missed abuse was not tested, and no group was reviewed: {reason}.{advice}"
    return GroupAnswer(table).headline()


def is_untested(table: Store) -> bool:
    """Return whether neither the review nor the probes answer anything."""
    return bool(why_not_reviewed(table) and (table.probes is None or Answer(table).why_untested()))


def blocks(table: Store) -> list[Block]:
    """Return the answer of a table that has probes, a review or both, for the renderer."""
    words = None if table.probes is None else Answer(table)
    if why_not_reviewed(table):
        return [*(words.blocks() if words else ()), Sentences([groups_headline(table)])]
    found = GroupAnswer(table).blocks()
    if (
        words
        and not table.manifest["settings"].get("listed_words")
        and not table.manifest["probes"]["searched"]
    ):
        # A list of clear words would read as a list of groups that are treated fairly.
        return [*found, Sentences([f"Do single words raise false alarms? {words.headline()}"])]
    return [*found, *(words.blocks() if words else ())]
