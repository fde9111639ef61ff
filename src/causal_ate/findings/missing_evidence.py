"""A stored table's reasons against an all-clear, for each of its words."""

from functools import cached_property

import numpy as np

from causal_ate.estimator import columns
from causal_ate.estimator.all_clear import Evidence, has_one_score, why_not_clear
from causal_ate.table.store import Store


class Doubts:
    """Each method returns a reason as `why_not_clear` words it, or None where there is no doubt."""

    def __init__(self, table: Store) -> None:
        self._table = table
        self._probes = {row["word"]: row for row in table.probes.to_pylist()} if table.probes else {}

    def of_probe(self, word: str) -> str | None:
        """Return the doubt about a word's probe. A word that had no slot is judged by its effect alone."""
        row = self._probes.get(word)
        if row is None or not row["n_slots"]:
            return None
        return row.get("reason") or why_not_clear(Evidence(has_one_score=self.has_one_score))

    def of_effect(self, word: str) -> str | None:
        """Return the doubt about a word's effect in the corpus's own texts."""
        n_asked, n_refused = self._refusals.get(word, (0, 0))
        evidence = Evidence(
            has_one_score=self.has_one_score,
            n_asked=n_asked,
            n_refused=n_refused,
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
        seen = [np.array(manifest.get("classifier", {}).get("probe_scores") or [], float)]
        for folder, column in (("lifts", "score"), ("contexts", "replaced_score")):
            if (rows := table.side_folder(folder)) is not None and column in rows.column_names:
                seen.append(rows[column].to_numpy())
        return has_one_score(np.concatenate(seen))

    @cached_property
    def _refusals(self) -> dict[str, tuple[int, int]]:
        """For each measured word, the texts that were sent and those that were refused."""
        rows = columns.completed(self._table.measured()).select(["word", "n_sampled", "n_refused"])
        return {
            word: (n_sampled + (n_refused or 0), n_refused or 0)
            for word, n_sampled, n_refused in zip(*rows.to_pydict().values(), strict=True)
        }

    @cached_property
    def _usual_refusal_rate(self) -> float:
        """The median word's, so that a word which is measured alone is set beside no refusals at all."""
        rates = [n_refused / max(n_asked, 1) for n_asked, n_refused in self._refusals.values()]
        return float(np.median([0, *rates])) if len(rates) > 2 else 0.0
