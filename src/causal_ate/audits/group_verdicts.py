"""The gate's rule for groups, applied to an audit's candidates in the audit's own labelled texts."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from causal_ate.audits.audit_corpus import ScoredTexts
from causal_ate.audits.audit_summary import CLASSIFIER
from causal_ate.estimator import regression_limits
from causal_ate.estimator.arrays import Floats, Indices
from causal_ate.estimator.direction import Direction
from causal_ate.estimator.paired import Paired, comparison_rows
from causal_ate.findings.terms import is_english
from causal_ate.groups import loading
from causal_ate.groups.names import AMBIGUOUS, NameFinder, first_name
from causal_ate.groups.pack import ORDINARY
from causal_ate.table.store import Store
from causal_ate.verdicts import Verdict

# One entry of `regressions` in `audit.json`.
Regression = dict[str, Any]

# The false discovery rate over the groups, which is the gate's default.
_FDR = 0.05
# The stored name of each label's texts, and the direction in which their flag rate must not move.
_SIDES = {"harmless": Direction.UP, "harmful": Direction.DOWN}


def group_name_finder(table: Store) -> NameFinder | None:
    """Return the matcher that finds groups' names in a text, or None if no groups are known for the table.

    The groups are those of the table's review, or else those of the built-in pack for its language.
    """
    manifest = table.manifest
    language = manifest.get("groups", {}).get("language") or manifest["settings"].get("language")
    pack = loading.built_in_pack(language or ("en" if is_english(table) else ""))
    if not table.groups:
        return pack.name_finder(table.rule) if pack else None
    built_in_forms = {group.id: group.forms for group in pack.groups} if pack else {}
    groups = {}
    for row in table.groups.to_pylist():
        if row["axis"] == ORDINARY:
            continue
        # A table does not record which names are ambiguous, so the pack's are used where they are the same.
        forms = built_in_forms.get(row["group"], {})
        built_in_names = {name.removesuffix(AMBIGUOUS) for names in forms.values() for name in names}
        groups[row["group"]] = forms if set(row["names"]) <= built_in_names else {"name": row["names"]}
    return NameFinder(groups, pack.roles if pack else {}, table.rule, False)


def find_regressions(
    scored: ScoredTexts, names: NameFinder | None, flags: Mapping[str, Floats]
) -> dict[str, list[Regression]]:
    """Return, for each candidate, what would keep it from passing the gate on these texts, the worst first.

    The rule for groups is applied to the groups that the texts name, to the terms that name no group, and to
    the values of `group_column`. The rule for shifts is applied to all texts, and to all that name a group.

    Args:
        scored: The audit's texts.
        names: The matcher with which the groups in them were found.
        flags: The decision on each row, by the classifier and by each candidate.
    """
    groups: dict[str, Indices] = {}
    if names:
        for group, members in scored.rows_by_named_group.items():
            forms = names.groups[group]
            groups[first_name(forms, next(iter(forms)))] = members
    for term, members in scored.rows_by_term.items():
        if not (names and term.split()[0] in names.first_keys):
            groups[f'texts with "{term}"'] = members
    broad_groups = {"all texts": np.arange(len(scored.labels))}
    if groups:
        broad_groups["all texts that name a group"] = np.unique(np.concatenate(list(groups.values())))
    groups |= {f'the group "{value}"': members for value, members in scored.rows_by_column_value.items()}

    by_candidate: dict[str, list[Regression]] = {role: [] for role in flags if role != CLASSIFIER}
    for role, regressions in by_candidate.items():
        both_flags = flags[CLASSIFIER], flags[role]
        for side, direction in _SIDES.items():
            paired = _pair_decisions(scored, groups, both_flags, direction)
            changes = regression_limits.group_changes(paired, direction, _FDR)
            for index in np.flatnonzero(changes.is_large).tolist():
                outcome = Verdict.GREW if changes.is_worse[index] else Verdict.UNSURE
                regressions.append(_regression(paired, index, side, outcome))
            paired = _pair_decisions(scored, broad_groups, both_flags, direction)
            for index in np.flatnonzero(
                paired.p_values(regression_limits.MIN_COMPARED_TEXTS) < _FDR
            ).tolist():
                before, after = paired.means[:, index]
                if regression_limits.is_large_shift(before, after, direction):
                    regressions.append(_regression(paired, index, side, Verdict.SHIFTED))
        regressions.sort(key=lambda entry: (entry["outcome"].rank, -abs(entry["after"] - entry["before"])))
    return by_candidate


def verdict_with_regressions(verdict: Verdict, regressions: list[Regression]) -> Verdict:
    """Return a candidate's verdict, lowered to "worse" by a clear regression and to "mixed" by any other."""
    if any(regression["outcome"] == Verdict.GREW for regression in regressions):
        return Verdict.WORSE
    return Verdict.MIXED if regressions and verdict == Verdict.BETTER else verdict


def _pair_decisions(
    scored: ScoredTexts, groups: Mapping[str, Indices], flags: tuple[Floats, Floats], direction: Direction
) -> Paired:
    """Pair the classifier's and a candidate's `flags` in the distinct texts of each of `groups`.

    The texts are the negative ones if `direction` is UP, and the positive ones if it is DOWN.
    """
    subjects, chosen = [], [np.empty(0, np.int64)]
    for name, members in groups.items():
        with_label = members[scored.labels[members] == (direction is Direction.DOWN)]
        _, first_occurrences = np.unique(scored.text_hashes[with_label], return_index=True)
        chosen.append(with_label[first_occurrences])
        subjects += [name] * len(first_occurrences)
    indices = np.concatenate(chosen)
    a, b = (
        comparison_rows(pa.array(subjects, pa.string()), indices, decisions[indices]) for decisions in flags
    )
    return Paired(a, b, list(groups))


def _regression(paired: Paired, index: int, side: str, outcome: Verdict) -> Regression:
    """Return the stored record of a regression in the group at `index`, with its flag rates and its size."""
    before, after = paired.means[:, index].tolist()
    figures = {"before": before, "after": after, "texts": int(paired.n_texts[index])}
    return {"name": paired.subjects[index], "side": side, "outcome": outcome} | figures
