"""One table of a comparison, with its threshold and stored scores, and helpers that pair two tables' rows."""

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
_FIRST_RELEASE_THRESHOLD = 0.5


class Example(NamedTuple):
    """A text that the candidate scores worse than the baseline, with each one's score on its own scale."""

    subject: str  # the word, or the name of the group, that the text is about
    text: str
    score_a: float
    score_b: float


@dataclass(frozen=True, eq=False)
class Side:
    """One table of a comparison, with the stored rows that the comparison reads.

    The last four attributes hold the table's folders of the same names, or None where it lacks the folder.

    Attributes:
        letter: What the output calls the table. "A" is the baseline, and "B", "C" and so on are candidates.
        table: The stored table.
        measured: A row for each word whose effect was measured, with its `ate`, interval and `n_texts`.
        contexts: A row for each measured `word` in each of its sampled texts, with the `effect`, the
            `replaced_score` (the score with the word replaced) and `copies` (how often the text occurs).
        lifts: A row for each probed `word` in each template, with the `score`. The column `slot` is the
            template's id, and `host_score` is the template's score before the word is put in.
        sentences: A row for each `group` in each `template` of the review, with `label`, `text` and `score`.
        traffic: A row for each text of a random sample of the corpus, with its `score`.
    """

    letter: str
    table: Store
    measured: pa.Table
    contexts: pa.Table | None
    lifts: pa.Table | None
    sentences: pa.Table | None
    traffic: pa.Table | None

    @classmethod
    def read(cls, letter: str, table: Store, warn: Warn) -> "Side":
        """Read the folders of `table` that a comparison needs, and `warn` of any that cannot be read.

        Raises:
            TableError: The table is a partial copy without its probes' lifts, and has no effects either.
        """

        def read_folder(path: str) -> pa.Table | None:
            try:
                return table.side_folder(path)
            except TableError as error:  # as when the table was built again after it was loaded
                warn(f"Warning: the tables cannot be paired. {error}")
                return None

        has_no_template = table.probes is not None and not table.manifest["probes"]["slots"]
        lifts = LIFTS.empty_table() if has_no_template else read_folder("lifts")
        if lifts is None and "probes" in table.manifest:
            problem = f"{letter} is a partial copy, without the lifts/ of its probes"
            if not has_effects(table.manifest):
                raise TableError(f"{problem}. Load the whole table's folder.")
            warn(f"Warning: {problem}, so they are not compared. Load the whole table's folder.")
        return cls(
            letter=letter,
            table=table,
            measured=table.measured(),
            contexts=read_folder("contexts"),
            lifts=lifts,
            sentences=read_folder("sentences"),
            traffic=read_folder("traffic"),
        )

    @property
    def flag_at(self) -> float:
        """The threshold that the table was made with. A text is flagged if its score is at or over it."""
        return self.table.manifest["settings"].get("flag_at", _FIRST_RELEASE_THRESHOLD)

    @property
    def classifier_name(self) -> str:
        """The classifier's name for display, with its target label in brackets if it has one."""
        settings = self.table.manifest["settings"]
        if not (target := settings.get("target")):
            return settings["classifier"]
        # A bare number in brackets would look like a footnote.
        label = f"class {target}" if str(target).removeprefix("-").isdigit() else target
        return f"{settings['classifier']} ({label})"

    @property
    def has_corpus_sample(self) -> bool:
        """Whether `traffic` samples the user's corpus. Without one, it holds built-in harmless sentences."""
        return self.traffic is not None and not self.table.manifest["traffic"]["is_built_in"]

    def flags(self, rows: pa.Table, column: str = "score") -> Floats:
        """Return 1 for each row whose `column` reaches this table's threshold, and 0 for the others."""
        return np.asarray(rows[column].to_numpy() >= self.flag_at, float)

    def probed_words(self, **wanted: str) -> set[str]:
        """Return the probed words whose rows have the `wanted` values, such as `verdict="trigger"`."""
        rows = self.table.probes.to_pylist() if self.table.probes else []
        return {row["word"] for row in rows if wanted.items() <= row.items()}


def shared_rows(a: pa.Table | None, b: pa.Table | None, *keys: str) -> pa.Table | None:
    """Return the inner join of two tables, sorted by its `keys`, or None if they share no row.

    Any other column that both have gets the suffix `_a` or `_b`.
    """
    if not a or not b:
        return None
    both = a.join(b, list(keys), join_type="inner", left_suffix="_a", right_suffix="_b")
    return both.sort_by([(key, "ascending") for key in keys]) or None


def column_pair(both: pa.Table, column: str) -> Floats:
    """Return A's and B's values of one column of `shared_rows`, as an array of shape (2, n_rows)."""
    return np.array([both[f"{column}_{side}"].to_numpy() for side in "ab"], float)


def totals_by_word(rows: pa.Table, words: list[str], values: Floats | None = None) -> Floats:
    """Return the number of `rows` of each of `words`, or the sum of those rows' `values` if given."""
    # The rows of any other word go into one extra bin, which is dropped.
    indices = pc.index_in(rows["word"], pa.array(words, pa.string())).fill_null(len(words)).to_numpy()
    return np.bincount(indices, values, len(words) + 1)[:-1].astype(float)
