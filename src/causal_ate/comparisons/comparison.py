"""A finished comparison of two or more tables, as users see it."""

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
    """Judge every later table against the first."""
    from causal_ate.comparisons.gate import Gate
    from causal_ate.comparisons.sides import Side

    if len(tables) > len(ascii_uppercase):
        raise UsageError(f"At most {len(ascii_uppercase)} tables fit side by side. Compare them in parts.")
    sides = [Side.read(letter, table, warn) for letter, table in zip(ascii_uppercase, tables, strict=False)]
    return Comparison(sides, {side.name: Gate(sides[0], side, settings, warn) for side in sides[1:]})


class Comparison:
    """What `causal_ate.compare` found. Print it to read it.

    The tables are called A, B, C and so on. With more than two, each is judged against A, and the verdict,
    words and groups here are those of the candidate that did worst. `candidates` has each one's own.
    """

    def __init__(self, sides: Sequence["Side"], gates: dict[str, "Gate"]) -> None:
        self._sides, self.gates = sides, gates
        self._gate = min(gates.values(), key=lambda gate: (gate.passed, gate.verdict.rank))

    @property
    def verdict(self) -> Verdict:
        """It is "grew" if B is clearly worse for a group or relies more on a word, and "shifted" if its
        decisions moved far for everyone. "fell" and "unchanged" pass, and "inconclusive" lacks evidence."""
        return self._gate.verdict

    @property
    def passed(self) -> bool:
        """Whether the verdict is "unchanged" or "fell", or "inconclusive" in a way that `allow` accepts."""
        return self._gate.passed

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
        """The threshold at which each candidate flags as many of your texts as A, if that is known."""
        return {letter: gate.match.threshold if gate.match else None for letter, gate in self.gates.items()}

    @property
    def not_compared(self) -> list[str]:
        """The listed words that neither grew nor were cleared. With no list, those that one table lacks."""
        words = self._gate.words
        still_open = words.with_outcome(Verdict.UNSURE, Verdict.NOT_TESTED)
        return [word for word in still_open if words.is_listed or word not in words.compared]

    @property
    def changed(self) -> pa.Table:
        return self._gate.words.changed

    def outcomes(self) -> "pd.DataFrame":
        """Each `word` that was asked about, its `outcome` and the `reason`, the worst first."""
        return _frame(self._outcomes(), ["word", "outcome", "reason"])

    def groups(self) -> "pd.DataFrame":
        """Each `group`, its `outcome` and the `reason`, with `flagged` and `caught` in A and B."""
        return _frame(self._gate.group_rows, ["group", "name", "outcome", "reason"])

    def side_by_side(self) -> "pd.DataFrame":
        """A row for each `group` and `table`, with `flagged`, `caught`, and whether they are the best."""
        return _frame(self._ranking.rows(), ["group", "name", "table", "flagged", "caught"])

    def to_pandas(self) -> "pd.DataFrame":
        """A row for each word that both tables measured or probed, the largest change first."""
        return self._gate.words.rows.to_pandas()

    def to_dict(self) -> dict[str, Any]:
        """What the command prints as JSON."""
        gate, words = self._gate, self._gate.words
        pooled, (groups, causes) = words.by_effects or words.by_lifts, gate.causes
        fields = (asdict(pooled) if pooled else {}) | {
            "probes": words.by_lifts and asdict(words.by_lifts),
            "verdict": self.verdict,
            "because_of": list(dict.fromkeys([*(row["group"] for row in groups), *causes])),
            "passed": self.passed,
            "flagging": gate.shifts.shown + gate.doubts,
            "compared": len(words.rows),
            "not_compared": self.not_compared,
            "fdr": gate.settings.fdr,
            "changed": self.changed.to_pylist(),
            "outcomes": self._outcomes(),
            "new_triggers": words.new_triggers,
            "groups": gate.group_rows,
            "why_no_groups": gate.why_no_groups,
            "thresholds": {side.name: side.flag_at for side in self._sides},
            "matching_thresholds": self.matching_thresholds,
            "best": self.best,
        }
        if len(self.gates) > 1:
            fields["side_by_side"] = self._ranking.rows()
            fields["candidates"] = {letter: each.to_dict() for letter, each in self.candidates.items()}
        plain: dict[str, Any] = as_strings(fields)
        return plain

    def blocks(self, with_every_group: bool = False) -> list[Block]:
        """Return the answer for the renderer. Two tables get the table of all groups only on request."""
        from causal_ate.comparisons import gate_summary

        if len(self.gates) == 1 and not (with_every_group and self._ranking.names):
            return gate_summary.blocks(self._gate)
        ranking = self._ranking
        side_by_side: list[Block] = [Sentences(ranking.sentences()), ranking.summary()]
        if len(self.gates) == 1:
            return [*gate_summary.blocks(self._gate), *side_by_side, *ranking.blocks()]
        advice = Sentences([gate_summary.advice(gate) for gate in self.gates.values()])
        verdicts = [block for gate in self.gates.values() for block in gate_summary.in_brief(gate)]
        return [*side_by_side, advice, *ranking.blocks(), *verdicts]

    def __repr__(self) -> str:
        return as_text(self.blocks())

    def _repr_html_(self) -> str:
        return as_html(self.blocks())

    @cached_property
    def _ranking(self) -> "Ranking":
        from causal_ate.comparisons.ranking import Ranking

        return Ranking(self._sides, self._gate.settings.fdr)

    def _outcomes(self) -> list[dict[str, Any]]:
        outcomes = self._gate.words.outcomes
        return [{"word": each.word, "outcome": each.outcome, "reason": each.reason} for each in outcomes]


def _frame(rows: list[dict[str, Any]], columns_if_empty: list[str]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(as_strings(rows), columns=None if rows else columns_if_empty)
