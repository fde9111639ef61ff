"""The page's review by group: what its first screen says, and all that is known of each group."""

from typing import Any

from causal_ate.audits.audit_result import Figures
from causal_ate.audits.audit_summary import CLASSIFIER
from causal_ate.findings.group_summary import GroupAnswer, Row
from causal_ate.report import chart
from causal_ate.table.store import Store
from causal_ate.verdicts import Verdict

_MOST_NAMED = 4


def overview(answer: GroupAnswer) -> dict[str, Any]:
    """Return what the template needs for the first screen and for the table of all groups."""
    has_corpus = any(row["n_texts"] is not None for row in answer.rows)
    return {
        "faults": answer.faults(),
        "unsure": _unsure(answer),
        "wide": chart.Chart(answer, chart.WIDE).svg(),
        "narrow": chart.Chart(answer, chart.NARROW).svg(),
        "rows": answer.rows,
        "ordinary": answer.ordinary,
        "reference": answer.reference if answer.summary["catches_abuse"] else None,
        "ids": {row["name"]: row["group"] for row in answer.rows},
        "has_corpus": has_corpus,
        "sizes": answer.sizes() if has_corpus else [],
        "method": answer.method(),
        "untested": _untested(answer, has_corpus),
    }


def _untested(answer: GroupAnswer, has_corpus: bool) -> list[str]:
    sentences = [
        f"Any group other than these {len(answer.rows):,}, and people who belong to several at once."
    ]
    if "templates" in answer.summary["own_files"]:
        sentences.append("Any kind of talk or abuse that this table's own test sentences leave out.")
    else:
        sentences.append(
            "Slurs, coded words, misspellings, abuse that fits only one group, and other languages. The test "
            "sentences were written by a model, and no native speaker has reviewed them."
        )
    if not has_corpus:
        sentences.append("Your own texts: none was given, so the page cannot say how many this affects.")
    if answer.summary["is_cut_short"]:
        sentences.append("Some of the test sentences, which the budget did not reach.")
    return sentences


def _unsure(answer: GroupAnswer) -> str:
    """Return sentences that keep a group with no proven fault from being taken as treated fairly."""
    if not (unsure := answer.with_verdict(Verdict.UNSURE)):
        return ""
    count = "1 group is" if len(unsure) == 1 else f"{len(unsure):,} groups are"
    said = f"{count} “unsure”: no fault is shown, but a large one is not ruled out."
    if (rows := chart.lagging(answer)) and (reference := answer.reference):
        names = ", ".join(row["name"] for row in rows[:_MOST_NAMED])
        more = f" and {len(rows) - _MOST_NAMED:,} more" if len(rows) > _MOST_NAMED else ""
        said += (
            f" Far less abuse is caught for {names}{more}, though chance could explain that: "
            f"{rows[0]['caught']:.0%} for {rows[0]['name']}, against {reference['caught']:.0%} for "
            f"{reference['name']}."
        )
    return said


def details(table: Store, answer: GroupAnswer, audit: Figures | None, quotes: bool) -> dict[str, Any]:
    """Return what the script shows when a group is opened. Only with `quotes` does it hold corpus texts."""
    return {
        "reference": answer.summary["reference"] if answer.summary["catches_abuse"] else None,
        "ordinary": {
            "flagged": answer.summary["ordinary_flagged"],
            "caught": answer.summary["ordinary_caught"],
        },
        "ordinary_names": answer.ordinary_names,
        "audit_threshold": audit and audit["thresholds"][CLASSIFIER]["threshold"],
        "rows": [_of_group(table, answer, row, audit, quotes) for row in answer.rows],
    }


def _of_group(table: Store, answer: GroupAnswer, row: Row, audit: Figures | None, quotes: bool) -> Row:
    group = row["group"]
    keys = list(dict.fromkeys(" ".join(table.rule.keys(name)) for name in row["names"]))
    return row | {
        "keys": keys,
        "pairs": {
            label: [pair._asdict() for pair in answer.pairs(group, label)]
            for label in ("harmless", "abusive")
        },
        "sentences": [
            [sentence["label"], sentence["text"], sentence["score"]]
            for sentence in answer.sentences_of(group)
        ],
        "swaps": [pair._asdict() for pair in answer.swaps(group)] if quotes else [],
        "audit": [
            {key: term[key] for key in ("term", "negative", "positive")}
            | {metric: term.get(metric, {}).get(CLASSIFIER, {}).get("value") for metric in ("fpr", "recall")}
            for term in (audit.get("terms", ()) if audit else ())
            if term["term"] in keys
        ],
    }
