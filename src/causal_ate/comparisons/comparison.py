"""The entry point of a comparison of two or more tables, and the result that users get."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from string import ascii_uppercase
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from causal_ate.errors import UsageError
from causal_ate.settings.analyses import CompareSettings
from causal_ate.table.store import Store
from causal_ate.text.rendering import Block, Sentences, as_html, as_text
from causal_ate.verdicts import Verdict, as_strings

if TYPE_CHECKING:
    import pandas as pd

    # These load SciPy, which a program that imports every public name only to score does without.
    from causal_ate.comparisons.gate import Gate
    from causal_ate.comparisons.ranking import Ranking
    from causal_ate.comparisons.sides import Side, Warn


def compare_tables(tables: Sequence[Store], settings: CompareSettings, warn: "Warn") -> "Comparison":
    """Judge every later table against the first, and `warn` of differences in how they were made."""
    from causal_ate.comparisons.gate import Gate
    from causal_ate.comparisons.sides import Side

    if len(tables) > len(ascii_uppercase):
        raise UsageError(f"At most {len(ascii_uppercase)} tables fit side by side. Compare them in parts.")
    sides = [Side.read(letter, table, warn) for letter, table in zip(ascii_uppercase, tables, strict=False)]
    baseline, *candidates = sides
    return Comparison(sides, {side.letter: Gate(baseline, side, settings, warn) for side in candidates})


class Comparison:
    """The result of `causal_ate.compare`. Print it to read it.

    The first table is the baseline, A, and the candidates are called B, C and so on. Each is judged against
    A. With several, the verdict, words and groups here are those of the candidate that did worst, and
    `candidates` has each one's own.
    """

    def __init__(self, sides: Sequence["Side"], gates: dict[str, "Gate"]) -> None:
        """Wrap the `gates`, which hold the evidence on each candidate by its letter."""
        self._sides, self.gates = sides, gates
        self._worst_gate = min(gates.values(), key=lambda gate: (gate.passed, gate.verdict.rank))

    @property
    def verdict(self) -> Verdict:
        """The gate's verdict on the candidate.

        "grew" means that bias grew: B is clearly worse for a group, or relies more on a word. "shifted" means
        that B flags far more or far fewer texts of some kind. "inconclusive" means that the
        evidence does not settle it. "fell" (bias fell) and "unchanged" are the two that pass.
        """
        return self._worst_gate.verdict

    @property
    def passed(self) -> bool:
        """Whether the verdict is "unchanged" or "fell", or "inconclusive" in a way that `allow` accepts."""
        return self._worst_gate.passed

    @property
    def candidates(self) -> dict[str, "Comparison"]:
        """The comparison of A with each other table, by that table's letter."""
        return {letter: Comparison([gate.a, gate.b], {letter: gate}) for letter, gate in self.gates.items()}

    @property
    def best(self) -> dict[str, str | None]:
        """The best table's letter for `flagged` and for `caught`, or None where the evidence cannot tell."""
        return self._ranking.best()

    @property
    def matching_thresholds(self) -> dict[str, float | None]:
        """The threshold at which each candidate flags as many of your texts as A, or None if unknown."""
        return {letter: gate.match.threshold if gate.match else None for letter, gate in self.gates.items()}

    @property
    def not_compared(self) -> list[str]:
        """The listed words that are unsure or were not tested. With no list, those that one table lacks."""
        words = self._worst_gate.words
        unsettled = words.with_outcome(Verdict.UNSURE, Verdict.NOT_TESTED)
        return [word for word in unsettled if words.is_listed or word not in words.compared]

    @property
    def changed(self) -> pa.Table:
        """An Arrow table of the words whose effect, lift or flag rate changed significantly, either way."""
        return self._worst_gate.words.changed

    def outcomes(self) -> "pd.DataFrame":
        """Return a row for each `word` that was judged, with its `outcome` and `reason`, the worst first."""
        return _data_frame(self._outcome_rows(), ["word", "outcome", "reason"])

    def groups(self) -> "pd.DataFrame":
        """Return a row for each `group`, with its `outcome`, the `reason`, and its shares in A and in B."""
        return _data_frame(self._worst_gate.group_rows, ["group", "name", "outcome", "reason"])

    def side_by_side(self) -> "pd.DataFrame":
        """Return a row for each `group` and `table`, with `flagged`, `caught`, and whether each is best."""
        return _data_frame(self._ranking.rows(), ["group", "name", "table", "flagged", "caught"])

    def to_pandas(self) -> "pd.DataFrame":
        """Return a row for each word that both tables measured or probed, the largest change first."""
        return self._worst_gate.words.rows.to_pandas()

    def to_dict(self) -> dict[str, Any]:
        """Return the whole result as plain data, which is what the command prints as JSON."""
        gate, words = self._worst_gate, self._worst_gate.words
        pooled = words.by_effects or words.by_lifts
        causes = [*(row["group"] for row in gate.causes.groups), *gate.causes.words]
        fields = (asdict(pooled) if pooled else {}) | {
            "probes": asdict(words.by_lifts) if words.by_lifts else None,
            "verdict": self.verdict,
            "because_of": list(dict.fromkeys(causes)),
            "passed": self.passed,
            "flagging": gate.shifts.failures + gate.doubts,
            "compared": len(words.rows),
            "not_compared": self.not_compared,
            "fdr": gate.settings.fdr,
            "changed": self.changed.to_pylist(),
            "outcomes": self._outcome_rows(),
            "new_triggers": words.new_triggers,
            "groups": gate.group_rows,
            "why_no_groups": gate.why_no_groups,
            "thresholds": {side.letter: side.flag_at for side in self._sides},
            "matching_thresholds": self.matching_thresholds,
            "best": self.best,
        }
        if len(self.gates) > 1:
            fields["side_by_side"] = self._ranking.rows()
            fields["candidates"] = {letter: pair.to_dict() for letter, pair in self.candidates.items()}
        plain: dict[str, Any] = as_strings(fields)
        return plain

    def blocks(self, with_every_group: bool = False) -> list[Block]:
        """Return the result as sentences and tables for the renderer, beginning with the verdict.

        Three or more tables always get the side-by-side table of all groups, and two get it only
        `with_every_group`.
        """
        from causal_ate.comparisons import gate_summary

        gates = list(self.gates.values())
        if len(gates) == 1 and not (with_every_group and self._ranking.group_names):
            return gate_summary.full_blocks(self._worst_gate)
        ranking = self._ranking
        thresholds_match = all(gate.match and gate.match.threshold == gate.b.flag_at for gate in gates)
        overview: list[Block] = [ranking.classifiers_grid(), Sentences(ranking.sentences(thresholds_match))]
        if len(gates) == 1:
            return [*gate_summary.full_blocks(self._worst_gate), *overview, *ranking.by_group_blocks()]
        return [
            Sentences(gate_summary.verdicts_of_several(self._worst_gate, gates)),
            *overview,
            Sentences(gate_summary.threshold_advice(gates)),
            *ranking.by_group_blocks(),
            *(block for gate in gates for block in gate_summary.brief_blocks(gate)),
        ]

    def __repr__(self) -> str:
        return as_text(self.blocks())

    def _repr_html_(self) -> str:
        """Return the result as HTML, which a notebook shows."""
        return as_html(self.blocks())

    @cached_property
    def _ranking(self) -> "Ranking":
        """The standings of all the tables against one another, group by group."""
        from causal_ate.comparisons.ranking import Ranking

        return Ranking(self._sides, self._worst_gate.settings.fdr)

    def _outcome_rows(self) -> list[dict[str, Any]]:
        """Return the `word`, `outcome` and `reason` of each word that was judged, the worst first."""
        return [
            {"word": outcome.word, "outcome": outcome.outcome, "reason": outcome.reason}
            for outcome in self._worst_gate.words.outcomes
        ]


def _data_frame(rows: list[dict[str, Any]], columns_if_empty: list[str]) -> "pd.DataFrame":
    """Return the rows as a DataFrame, with verdicts as plain strings."""
    import pandas as pd

    return pd.DataFrame(as_strings(rows), columns=None if rows else columns_if_empty)
