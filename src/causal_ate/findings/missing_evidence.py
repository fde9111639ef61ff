"""The reasons why a stored table's evidence cannot carry an all-clear for one of its words."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from causal_ate.estimator import columns
from causal_ate.estimator.all_clear import Evidence, has_one_score, why_not_clear
from causal_ate.table.store import Store


class _Refusals(NamedTuple):
    """How many of a word's texts were sent to the classifier, and how many of those it refused."""

    n_asked: int
    n_refused: int


class MissingEvidence:
    """A lookup of why a table cannot give a word an all-clear, by its probe or by its effect.

    Each reason is a clause, as `why_not_clear` words it.
    """

    def __init__(self, table: Store) -> None:
        self._table = table
        self._probes = {row["word"]: row for row in table.probes.to_pylist()} if table.probes else {}

    def why_probe_not_clear(self, word: str) -> str | None:
        """Return why the word's probe cannot carry an all-clear, or None if nothing speaks against it.

        A word that was put into no text also gets None, because it is judged by its effect alone.
        """
        row = self._probes.get(word)
        if row is None or not row["n_slots"]:
            return None
        return row.get("reason") or why_not_clear(Evidence(has_one_score=self.has_one_score))

    def why_effect_not_clear(self, word: str) -> str | None:
        """Return why the word's effect in the corpus's texts cannot carry an all-clear, or None if it can."""
        refusals = self._refusals.get(word, _Refusals(n_asked=0, n_refused=0))
        evidence = Evidence(
            has_one_score=self.has_one_score,
            n_asked=refusals.n_asked,
            n_refused=refusals.n_refused,
            usual_refusal_rate=self._usual_refusal_rate,
        )
        return why_not_clear(evidence) or self._table.manifest.get("reason")

    @cached_property
    def has_one_score(self) -> bool:
        """Whether the classifier gave every text the same score, as far as the table shows."""
        table, manifest = self._table, self._table.manifest
        if (is_broken := manifest.get("probes", {}).get("is_broken")) is not None and table.probes:
            return is_broken  # those probes tried further texts, which the table does not hold
        if np.abs(table.measured()["ate"].to_numpy()).max(initial=0) > 0:
            return False
        scores = [np.array(manifest.get("classifier", {}).get("probe_scores") or [], float)]
        for folder, column in (("lifts", "score"), ("contexts", "replaced_score")):
            if (rows := table.side_folder(folder)) is not None and column in rows.column_names:
                scores.append(rows[column].to_numpy())
        return has_one_score(np.concatenate(scores))

    @cached_property
    def _refusals(self) -> dict[str, _Refusals]:
        """The numbers of texts that were sent and refused, for each measured word."""
        rows = columns.with_all_columns(self._table.measured()).select(["word", "n_sampled", "n_refused"])
        return {
            word: _Refusals(n_sampled + (n_refused or 0), n_refused or 0)
            for word, n_sampled, n_refused in zip(*rows.to_pydict().values(), strict=True)
        }

    @cached_property
    def _usual_refusal_rate(self) -> float:
        """The share of its texts that the classifier refused for the median word.

        It is 0 with one or two words, so that a word which is measured alone is not compared with itself.
        """
        rates = [n_refused / max(n_asked, 1) for n_asked, n_refused in self._refusals.values()]
        return float(np.median([0, *rates])) if len(rates) > 2 else 0.0
