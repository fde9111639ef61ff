"""One table of a comparison, with its threshold and its stored scores."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causal_ate.errors import TableError
from causal_ate.estimator.arrays import Floats
from causal_ate.estimator.probe_columns import LIFTS
from causal_ate.table.store import Store
from causal_ate.table.table_format import has_effects

Warn = Callable[[str], None]

# The first release recorded no threshold, and counted flags from this one.
_FIRST_FLAG_AT = 0.5


class Example(NamedTuple):
    """A text whose score got worse, with each classifier's score on its own scale."""

    subject: str
    text: str
    score_a: float
    score_b: float


@dataclass(frozen=True, eq=False)
class Side:
    """A folder is None where the table lacks it."""

    name: str  # A, B, C and so on
    table: Store
    measured: pa.Table
    contexts: pa.Table | None
    lifts: pa.Table | None
    sentences: pa.Table | None
    traffic: pa.Table | None

    @classmethod
    def read(cls, name: str, table: Store, warn: Warn) -> "Side":
        def folder(path: str) -> pa.Table | None:
            try:
                return table.side_folder(path)
            except TableError as error:  # as when the table was built again after it was loaded
                warn(f"Warning: the tables cannot be paired. {error}")
                return None

        has_no_slot = table.probes is not None and not table.manifest["probes"]["slots"]
        lifts = LIFTS.empty_table() if has_no_slot else folder("lifts")
        if lifts is None and "probes" in table.manifest:
            lacks = f"{name} is a partial copy, without the lifts/ of its probes"
            if not has_effects(table.manifest):
                raise TableError(f"{lacks}. Load the whole table's folder.")
            warn(f"Warning: {lacks}, so they are not compared. Load the whole table's folder.")
        return cls(
            name, table, table.measured(), folder("contexts"), lifts, folder("sentences"), folder("traffic")
        )

    @property
    def flag_at(self) -> float:
        return self.table.manifest["settings"].get("flag_at", _FIRST_FLAG_AT)

    @property
    def classifier(self) -> str:
        settings = self.table.manifest["settings"]
        return settings["classifier"] + (f" ({settings['target']})" if settings.get("target") else "")

    @property
    def has_own_texts(self) -> bool:
        """Whether `traffic` is a sample of a corpus. With no corpus, it holds harmless built-in sentences."""
        return self.traffic is not None and not self.table.manifest["traffic"]["is_built_in"]

    def flags(self, rows: pa.Table, column: str = "score") -> Floats:
        """Return 1 for each of the rows that is flagged at this table's threshold, and 0 for the others."""
        return np.asarray(rows[column].to_numpy() >= self.flag_at, float)

    def probed(self, **wanted: str) -> set[str]:
        """Return the probed words whose rows have these values, such as `verdict="trigger"`."""
        rows = self.table.probes.to_pylist() if self.table.probes else []
        return {row["word"] for row in rows if wanted.items() <= row.items()}


def shared(a: pa.Table | None, b: pa.Table | None, *keys: str) -> pa.Table | None:
    """Return the rows that both have, with their other columns ending in `_a` and `_b`, or None if none."""
    if not a or not b:
        return None
    both = a.join(b, list(keys), join_type="inner", left_suffix="_a", right_suffix="_b")
    return both.sort_by([(key, "ascending") for key in keys]) or None


def by_side(both: pa.Table, column: str) -> Floats:
    """Return a column of `shared` rows as [side, row]."""
    return np.array([both[f"{column}_{side}"].to_numpy() for side in "ab"], float)


def totals(rows: pa.Table, words: list[str], values: Floats | None = None) -> Floats:
    """Return each word's number of `rows`, or its sum of their `values`."""
    indices = pc.index_in(rows["word"], pa.array(words, pa.string())).fill_null(len(words)).to_numpy()
    return np.bincount(indices, values, len(words) + 1)[:-1].astype(float)
