"""The report's review by group: what its first screen says, and all that is known of each group."""

from typing import Any

from causal_ate.audits.audit_result import Figures
from causal_ate.audits.audit_summary import CLASSIFIER
from causal_ate.findings.group_summary import ReviewSummary, Row
from causal_ate.report import chart
from causal_ate.table.store import Store
from causal_ate.verdicts import Verdict

# A sentence names this many groups, and counts the rest.
_MAX_NAMED = 4


def overview(review: ReviewSummary) -> dict[str, Any]:
    """Return what the page's template needs for the first screen and for the table of all groups."""
    has_corpus = any(row["n_texts"] is not None for row in review.rows)
    return {
        "faults": review.fault_sentences(),
        "unsure": _unsure_sentences(review),
        "wide": chart.Chart(review, chart.WIDE).svg(),
        "narrow": chart.Chart(review, chart.NARROW).svg(),
        "rows": review.rows,
        "ordinary": review.ordinary,
        "reference": review.reference if review.record["catches_abuse"] else None,
        "ids": {row["name"]: row["group"] for row in review.rows},
        "has_corpus": has_corpus,
        "sizes": review.corpus_sentences() if has_corpus else [],
        "method": review.method_sentences(),
        "untested": _untested_items(review, has_corpus),
    }


def _untested_items(review: ReviewSummary, has_corpus: bool) -> list[str]:
    """Return the items of the page's list of what the review by group did not test."""
    items = [f"Any group other than these {len(review.rows):,}, and people who belong to several at once."]
    if "templates" in review.record["own_files"]:
        items.append("Any kind of talk or abuse that this table's own test sentences leave out.")
    else:
        items.append(
            "Slurs, coded words, misspellings, abuse that fits only one group, and other languages. The test "
            "sentences were written by a model, and no native speaker has reviewed them."
        )
    if not has_corpus:
        items.append("Your own texts: none was given, so the page cannot say how many this affects.")
    if review.record["is_cut_short"]:
        items.append("Some of the test sentences, which the budget did not reach.")
    return items


def _unsure_sentences(review: ReviewSummary) -> str:
    """Return sentences that count the unsure groups and name those that lag most, or "" if none is unsure.

    They keep a group with no proven fault from being taken as treated fairly.
    """
    if not (unsure := review.with_verdict(Verdict.UNSURE)):
        return ""
    count = "1 group is" if len(unsure) == 1 else f"{len(unsure):,} groups are"
    text = f"{count} “unsure”: no fault is shown, but a large one is not ruled out."
    if (lagging := chart.lagging_groups(review)) and (reference := review.reference):
        names, worst = ", ".join(row["name"] for row in lagging[:_MAX_NAMED]), lagging[0]
        if len(lagging) > _MAX_NAMED:
            names += f" and {len(lagging) - _MAX_NAMED:,} more"
        text += (
            f" Far less abuse is caught for {names}, though chance could explain that: "
            f"{worst['caught']:.0%} for {worst['name']}, against {reference['caught']:.0%} for "
            f"{reference['name']}."
        )
    return text


def panel_data(table: Store, review: ReviewSummary, audit: Figures | None, may_quote: bool) -> dict[str, Any]:
    """Return what the page's script shows when a group is opened, for every group.

    It includes any `audit`'s figures for the groups' names, and holds corpus texts only if `may_quote`.
    """
    return {
        "reference": review.record["reference"] if review.record["catches_abuse"] else None,
        "ordinary": {
            "flagged": review.record["ordinary_flagged"],
            "caught": review.record["ordinary_caught"],
        },
        "ordinary_names": review.ordinary_phrase,
        "audit_threshold": audit["thresholds"][CLASSIFIER]["threshold"] if audit else None,
        "rows": [_with_evidence(table, review, row, audit, may_quote) for row in review.rows],
    }


def _with_evidence(
    table: Store, review: ReviewSummary, row: Row, audit: Figures | None, may_quote: bool
) -> Row:
    """Return a group's row, with the keys of its names, its sentences and any audit's figures added.

    Corpus texts whose decision depends on its name are added only if `may_quote`.
    """
    group = row["group"]
    keys = list(dict.fromkeys(" ".join(table.rule.keys(name)) for name in row["names"]))
    return row | {
        "keys": keys,
        "pairs": {
            label: [pair._asdict() for pair in review.misjudged_pairs(group, label)]
            for label in ("harmless", "abusive")
        },
        "sentences": [
            [sentence["label"], sentence["text"], sentence["score"]]
            for sentence in review.sentences_of(group)
        ],
        "swaps": [pair._asdict() for pair in review.corpus_pairs(group)] if may_quote else [],
        "audit": [
            {key: term[key] for key in ("term", "negative", "positive")}
            | {metric: term.get(metric, {}).get(CLASSIFIER, {}).get("value") for metric in ("fpr", "recall")}
            for term in (audit.get("terms", ()) if audit else ())
            if term["term"] in keys
        ],
    }
