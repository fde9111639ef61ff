"""Whether a cap or a model is worth having, by its figures."""

import math
from collections.abc import Sequence
from typing import Any

from causal_ate.verdicts import Verdict

PASSING = tuple(verdict for verdict in Verdict if verdict.passes)
# What a repair makes, and its rivals.
CAP, MODEL, CONSTANT, DELETION = "cap", "model", "constant", "deletion"

_LEAST_SHARE = 0.1  # of the false alarms
_FEW_FLAGGED = 0.02  # of the probes
_TAIL = 0.025
MOST_RECALL_LOST, MOST_AUC_LOST, MOST_NEW_ALARMS = 0.03, 0.01, 0.03
_MOST_DECISIONS_CHANGED = 0.02
# The most that each figure may fall, and its name. A negative amount is the most that it may rise.
_LIMITS = {
    "identity_recall": (MOST_RECALL_LOST, "recall among the texts with a term"),
    "identity_auc": (MOST_AUC_LOST, "AUC among the texts with a term"),
    "decisions_kept": (_MOST_DECISIONS_CHANGED, "the share of other texts that keep their decision"),
    "identity_fpr": (-MOST_NEW_ALARMS, "the share of harmless texts with a term that is flagged"),
    "probes": (-MOST_NEW_ALARMS, "the share of harmless sentences that is flagged"),
}
_NAMED_GROUPS = 3


def costs(figures: dict[str, Any], method: str) -> list[str]:
    """Return a clause for each cost that is past its limit."""
    found = []
    for key, (limit, name) in _LIMITS.items():
        if has_interval(figures, key, method):
            old, new = figures[key]["old"], figures[key][method]["value"]
            if round((old - new) / limit, 9) > 1:
                style, most = (
                    (".3f", f"{limit:g}") if key.endswith("auc") else (".1%", f"{abs(100 * limit):g} points")
                )
                moved = "fell" if limit > 0 else "rose"
                found.append(
                    f"{name} {moved} from {old:{style}} to {new:{style}}, and {most} is the most allowed"
                )
    if worse := figures.get("worst_group", {}).get(method, {}).get("worse"):
        shares = [f"from {row['old']:.0%} to {row['new']:.0%} for {row['group']}" for row in worse]
        rest = f" and for {len(worse) - _NAMED_GROUPS} more" if len(worse) > _NAMED_GROUPS else ""
        named = ", ".join(shares[:_NAMED_GROUPS])
        found.append(f"it leaves a group worse protected, since the abuse caught fell {named}{rest}")
    # Terms that were left alone dilute that recall, and a few texts can show a large loss.
    if n := figures.get("word_recall", {}).get("texts"):
        from scipy import special  # which the skinny install lacks

        old, new = (
            round(n * each)
            for each in (figures["word_recall"]["old"], figures["word_recall"][method]["value"])
        )
        if old > new and special.bdtrc(old - new - 1, n, MOST_RECALL_LOST) < _TAIL:
            found.append(
                f"of {n:,} positive texts with a repaired word, it catches {new:,} in place of {old:,}"
            )
    return found


def of_targets(by_target: Sequence[dict[str, Any]], method: str) -> list[Verdict]:
    """If it helped one target, another with hardly any false alarms need only come to no harm."""
    found = [_verdict(figures, method) for figures in by_target]
    if any(each.passes for each in found):
        for place, figures in enumerate(by_target):
            probes = figures["probes"]
            if (
                found[place] == Verdict.NO_HELP
                and max(probes["old"], probes[method]["value"]) <= _FEW_FLAGGED
            ):
                found[place] = Verdict.COSTLY if costs(figures, method) else Verdict.NO_NEED
    return found


def _verdict(figures: dict[str, Any], method: str) -> Verdict:
    if not has_interval(figures, "probes", method):
        return Verdict.TOO_FEW
    old, new = figures["probes"]["old"], figures["probes"][method]
    clears_more = new["value"] <= (1 - _LEAST_SHARE) * old and _is_clear(new["falls"], new["rises"])
    abuse = figures.get("abuse", {}).get(method)
    catches_more = (
        abuse and abuse["value"] > figures["abuse"]["old"] and _is_clear(abuse["rises"], abuse["falls"])
    )
    # A floor for some groups and a cap for others can leave both means as they were.
    helps_worst = figures.get("worst_group", {}).get(method, {}).get("is_better")
    if not (clears_more or catches_more or helps_worst):
        return Verdict.NO_HELP
    if costs(figures, method):
        return Verdict.COSTLY
    return Verdict.HELPED if has_interval(figures, "identity_recall", method) else Verdict.UNPRICED


def _is_clear(n_better: int, n_worse: int) -> bool:
    """Return whether clearly more slots or templates got better than worse, by a sign test."""
    n = n_better + n_worse
    return bool(sum(math.comb(n, count) for count in range(n_worse + 1)) / 2**n < _TAIL)


def has_interval(figures: dict[str, Any], key: str, method: str) -> bool:
    """Whether enough texts stand behind the figure."""
    return "low" in figures.get(key, {}).get(method, {})
