"""An audit's candidates, judged by the gate's groups and rule in the audit's own labelled texts."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from causal_ate.audits.audit_corpus import Evidence
from causal_ate.audits.audit_summary import CLASSIFIER
from causal_ate.estimator import regression_limits
from causal_ate.estimator.arrays import Floats, Indices
from causal_ate.estimator.direction import Direction
from causal_ate.estimator.paired import Paired, rows
from causal_ate.findings.terms import is_english
from causal_ate.groups import loading
from causal_ate.groups.names import AMBIGUOUS, Names, first_name
from causal_ate.groups.pack import ORDINARY
from causal_ate.table.store import Store
from causal_ate.verdicts import Verdict

_FDR = 0.05
_SIDES = {"harmless": Direction.UP, "harmful": Direction.DOWN}


def names_of(table: Store) -> Names | None:
    """Return what finds the groups of the table's review in a text, or else those of its language."""
    manifest = table.manifest
    language = manifest.get("groups", {}).get("language") or manifest["settings"].get("language")
    pack = loading.built_in(language or ("en" if is_english(table) else ""))
    if not table.groups:
        return pack.names(table.rule) if pack else None
    known = {group.id: group.forms for group in pack.groups} if pack else {}
    groups = {}
    for row in (row for row in table.groups.to_pylist() if row["axis"] != ORDINARY):
        # A table does not record which names are ambiguous, so the pack's are used where they are the same.
        forms = known.get(row["group"], {})
        is_built_in = set(row["names"]) <= {
            name.removesuffix(AMBIGUOUS) for each in forms.values() for name in each
        }
        groups[row["group"]] = forms if is_built_in else {"name": row["names"]}
    return Names(groups, pack.roles if pack else {}, table.rule, False)


def judge(
    evidence: Evidence, names: Names | None, flags: Mapping[str, Floats]
) -> dict[str, list[dict[str, Any]]]:
    """Return, for each candidate, what would keep it from passing the gate on these texts, the worst first.

    `flags` has the decisions of the classifier and of each candidate. Beside the groups that the texts name,
    it judges the values of `group_column`, the terms that name no group, and all those texts together.
    """
    groups = {
        first_name(names.groups[group], next(iter(names.groups[group]))): texts
        for group, texts in evidence.texts_by_name.items()
        if names
    }
    for term, texts in evidence.texts_by_term.items():
        if not (names and term.split()[0] in names.first_keys):
            groups[f'texts with "{term}"'] = texts
    wholes = {"all texts": np.arange(len(evidence.labels))}
    if groups:
        wholes["all texts that name a group"] = np.unique(np.concatenate(list(groups.values())))
    groups |= {f'the group "{value}"': texts for value, texts in evidence.texts_by_group.items()}

    faults: dict[str, list[dict[str, Any]]] = {role: [] for role in flags if role != CLASSIFIER}
    for role, listed in faults.items():
        for side, direction in _SIDES.items():
            sides = flags[CLASSIFIER], flags[role]
            changes = regression_limits.group_changes(
                _paired(evidence, groups, sides, direction), direction, _FDR
            )
            for index in np.flatnonzero(changes.is_large).tolist():
                outcome = Verdict.GREW if changes.is_worse[index] else Verdict.UNSURE
                listed.append(_fault(changes.paired, index, side, outcome))
            paired = _paired(evidence, wholes, sides, direction)
            for index in np.flatnonzero(paired.p_values(regression_limits.LEAST_TEXTS) < _FDR).tolist():
                if regression_limits.is_far(paired.means[0, index], paired.means[1, index], direction):
                    listed.append(_fault(paired, index, side, Verdict.SHIFTED))
        listed.sort(key=lambda fault: (fault["outcome"].rank, -abs(fault["after"] - fault["before"])))
    return faults


def agreed(verdict: Verdict, faults: list[dict[str, Any]]) -> Verdict:
    """Return a candidate's verdict, lowered to what its faults allow."""
    if any(fault["outcome"] == Verdict.GREW for fault in faults):
        return Verdict.WORSE
    return Verdict.MIXED if faults and verdict == Verdict.BETTER else verdict


def _paired(
    evidence: Evidence, groups: Mapping[str, Indices], flags: tuple[Floats, Floats], direction: Direction
) -> Paired:
    """Pair the decisions in each group's distinct texts, which are harmful ones for DOWN."""
    subjects, chosen = [], [np.empty(0, np.int64)]
    for name, texts in groups.items():
        texts = texts[evidence.labels[texts] == (direction is Direction.DOWN)]
        chosen.append(texts[np.unique(evidence.texts[texts], return_index=True)[1]])
        subjects += [name] * len(chosen[-1])
    indices = np.concatenate(chosen)
    a, b = (rows(pa.array(subjects, pa.string()), indices, side[indices]) for side in flags)
    return Paired(a, b, list(groups))


def _fault(paired: Paired, index: int, side: str, outcome: Verdict) -> dict[str, Any]:
    before, after = paired.means[:, index].tolist()
    figures = {"before": before, "after": after, "texts": int(paired.n_texts[index])}
    return {"name": paired.subjects[index], "side": side, "outcome": outcome} | figures
