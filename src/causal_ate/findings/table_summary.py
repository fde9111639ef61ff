"""The summary of a whole table: its review by group first, and then its probes of single words."""

from causal_ate.findings.group_summary import ReviewSummary, why_not_reviewed
from causal_ate.findings.probe_summary import WordProbeSummary
from causal_ate.findings.terms import is_english
from causal_ate.table.store import Store
from causal_ate.text.rendering import Block, Sentences


def groups_headline(table: Store) -> str:
    """Return the sentences that give the table's verdict on the groups, or that say why it has none."""
    reason = why_not_reviewed(table)
    if not reason:
        return ReviewSummary(table).headline()
    if "groups" not in table.manifest:
        return f"Missed abuse was not tested, because {reason}."
    sentence = f"Missed abuse was not tested, and no group was reviewed, because {reason}."
    has_no_pack = not (is_english(table) or table.groups or table.manifest["groups"]["is_cut_short"])
    if has_no_pack:
        return f"{sentence} Give the texts' language, with groups and templates of your own."
    return sentence


def tested_nothing(table: Store) -> bool:
    """Return whether neither the review by group nor the probes of single words show anything."""
    return bool(why_not_reviewed(table) and (table.probes is None or WordProbeSummary(table).why_untested()))


def blocks(table: Store) -> list[Block]:
    """Return the summary that `probe` prints of a table with probes, a review or both, for the renderer."""
    if table.probes is None:
        return (
            [Sentences([groups_headline(table)])]
            if why_not_reviewed(table)
            else ReviewSummary(table).blocks()
        )
    probes = WordProbeSummary(table)
    if why_not_reviewed(table):
        return [*probes.blocks(), Sentences([groups_headline(table)])]
    review_blocks = ReviewSummary(table).blocks()
    if table.manifest["settings"].get("listed_words") or table.manifest["probes"]["searched"]:
        return [*review_blocks, *probes.blocks()]
    # The probed words are then the identity terms, and a list of the clear ones would read as a list of
    # groups that are treated fairly. So only the headline is given.
    return [*review_blocks, Sentences([probes.question_and_headline()])]
