"""`Table`: all that a user can do with a finished table.

Loading and scoring need only what the skinny wheel installs, so the other methods import as they are called.
"""

import copy
import math
import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Self, Unpack

import pyarrow as pa

from causal_ate.errors import UsageError
from causal_ate.keywords import FindingsKeywords, ReportKeywords, Scorer
from causal_ate.scoring import Explanation, RunningScore, TableScorer
from causal_ate.table.manifest import Manifest
from causal_ate.table.store import Store, WordRow
from causal_ate.table.table_format import has_effects

if TYPE_CHECKING:
    import pandas as pd

_NOTEBOOK_ROWS = 10


def check_has_effects(table: Store) -> None:
    """Raise a `UsageError` for a table of `probe`, which has no word effects and would score every text 0."""
    if not has_effects(table.manifest):
        raise UsageError(
            "This table holds probes alone, and no word's effect with which to list, score or steer. "
            "`causal-ate findings` reads it, and `causal-ate build` makes one with effects."
        )


class Table:
    """The results of `causal_ate.probe` or `causal_ate.build`: what groups and words do to a classifier.

    Open a stored one with `Table.load`.
    """

    def __init__(self, store: Store, built_with: object = None) -> None:
        """Wrap the rows and files in `store`.

        `built_with` is the classifier, if the table was built in this process. It is never stored or pickled.
        """
        self.store, self.built_with = store, built_with

    @classmethod
    def load(cls, location: str | os.PathLike[str]) -> Self:
        """Open a table's folder or bucket URL. Raise `TableError` if it is incomplete, damaged or too new."""
        return cls(Store.load(location))

    @property
    def manifest(self) -> Manifest:
        """A copy of the table's manifest, which records how it was made."""
        return copy.deepcopy(self.store.manifest)

    def __len__(self) -> int:
        return len(self.store.words)

    def __iter__(self) -> Iterator[str]:
        return iter(self.store.word_indices)

    def __contains__(self, word: str) -> bool:
        return word in self.store

    def __reduce__(self) -> tuple[type[Self], tuple[Store]]:
        return type(self), (self.store,)

    def __repr__(self) -> str:
        words, probes = self.store.words, self.store.probes
        parts = []
        if has_effects(self.store.manifest):
            parts.append(f"{len(words):,} words, {len(words) - words['ate'].null_count:,} measured")
        if probes is not None:
            parts.append(f"{len(probes):,} {'probed' if parts else 'probed words'}")
        return f"<Table of {', '.join(parts) or 'probes'}>"

    def _repr_html_(self) -> str:
        """Return what a notebook shows: the review by group, the worst probes and the strongest words."""
        from causal_ate.findings import group_summary, probe_summary
        from causal_ate.table import listing
        from causal_ate.text.rendering import Block, Grid, Sentences, as_html

        blocks: list[Block] = []
        if not group_summary.why_not_reviewed(self.store):
            blocks += group_summary.ReviewSummary(self.store).blocks()
        if self.store.probes is not None:
            answer = probe_summary.WordProbeSummary(self.store)
            blocks += [
                Sentences([answer.headline()]),
                probe_summary.probes_grid(answer.rows[:_NOTEBOOK_ROWS]),
            ]
        if has_effects(self.store.manifest):
            measured = listing.ranked(self.store.words)
            rows = [listing.cells(row) for row in measured.slice(0, _NOTEBOOK_ROWS).to_pylist()]
            sentence = (
                f"{len(measured):,} of {len(self):,} words were measured in the corpus's own texts. These "
                f"raise the score of {self.store.manifest['settings']['classifier']} most."
            )
            blocks += [Sentences([sentence]), Grid(listing.HEADER, rows, "<>>>><")]
        return as_html(blocks)

    @cached_property
    def _scorer(self) -> TableScorer:
        """The scorer that looks up this table's word effects."""
        check_has_effects(self.store)
        return TableScorer(self.store.words, self.store.rule)

    def lookup(self, word: str) -> WordRow | None:
        """Return the row of a word or a phrase, whatever its casing, or None if the table has none."""
        return self.store.lookup(word)

    def score(self, text: str, p: float = math.inf, *, scorer: Scorer = "paper") -> float:
        """Return a text's score, which is the Lp norm of max(0, ate) over its words.

        Unknown and unmeasured words count as 0, and the default `p` takes the largest effect.
        `scorer="pooled"` adds up shrunk effects instead.
        """
        return self._scorer.score(text, p, scorer)

    def score_many(
        self, texts: Iterable[str], p: float = math.inf, *, scorer: Scorer = "paper"
    ) -> list[float]:
        """Return the `score` of each text, in order."""
        return self._scorer.score_many(texts, p, scorer)

    def explain(self, text: str, p: float = math.inf, *, scorer: Scorer = "paper") -> Explanation:
        """Return a text's `score`, with the span and the signed effect of each of its words."""
        return self._scorer.explain(text, p, scorer)

    def running_score(self, p: float = math.inf) -> RunningScore:
        """Return an empty score to which words can be added one at a time, as a text is written."""
        return self._scorer.running_score(p)

    def to_pandas(self) -> "pd.DataFrame":
        """Return a row for every word of the corpus, with its counts and its effect, sorted by word."""
        return self.store.words.to_pandas()

    def phrases(self) -> "pd.DataFrame":
        """Return the measured phrases, with the columns of `to_pandas`."""
        from causal_ate.estimator import columns

        return (self.store.phrases or columns.ALL.empty_table()).to_pandas()

    def groups(self) -> "pd.DataFrame":
        """Return a row for each group, with its harmless sentences flagged and its abuse caught, worst first.

        `attrs` has the id of the `reference`, the `ordinary` groups' shares, and any `reason` why no group
        can be called even.
        """
        from causal_ate.estimator.group_columns import SHOWN
        from causal_ate.findings.table_summary import groups_headline
        from causal_ate.groups.pack import ORDINARY

        if self.store.groups is None:
            self.store.check_has("groups")
            raise UsageError(f"{groups_headline(self.store)} Run `causal-ate probe` with no `words`.")
        frame, summary = self.store.groups.select(SHOWN.names).to_pandas(), self.store.manifest["groups"]
        is_ordinary = frame["axis"] == ORDINARY
        ordinary = frame.loc[is_ordinary, ["group", "flagged", "caught"]].to_dict("records")
        frame = frame[~is_ordinary].reset_index(drop=True)
        frame.attrs |= {"reference": summary["reference"], "ordinary": ordinary, "reason": summary["reason"]}
        return frame

    def probes(self) -> "pd.DataFrame":
        """Return a row for each probed word, with its lift and its verdict, worst first."""
        from causal_ate.estimator.probe_columns import SHOWN, with_all_probe_columns

        if self.store.probes is None:
            self.store.check_has("probes")
            raise UsageError(
                "This table has no probes. Run `causal-ate probe`, or build it without `no_probes=True`."
            )
        return (
            with_all_probe_columns(self.store.probes)
            .select([*SHOWN.names, "reason", "n_refused"])
            .to_pandas()
        )

    def examples(self, word: str) -> "pd.DataFrame":
        """Return a few texts with a word or a phrase, and their scores before and after it is replaced."""
        from causal_ate.estimator.examples import SHOWN, STORED

        if (row := self.lookup(word)) is None:
            probed = " `causal-ate show` gives the texts of its probe." if self.store.probe(word) else ""
            raise UsageError(f"{word!r} is not a word or a phrase of this table.{probed}")
        self.store.check_has("examples")
        has_contexts = self.store.manifest["settings"].get("context_column")
        schema = SHOWN.append(STORED.field("context")) if has_contexts else SHOWN
        return pa.Table.from_pylist(self.store.examples(row.word), schema).to_pandas()

    def findings(self, **settings: Unpack[FindingsKeywords]) -> "pd.DataFrame":
        """Return the words and phrases that get harmless texts flagged, in the corpus or in a probe."""
        from causal_ate.findings.word_findings import findings_frame
        from causal_ate.runtime.progress import Progress

        return findings_frame(self.store, settings, Progress().warning)

    def report(self, output: str | os.PathLike[str] | None = None, **settings: Unpack[ReportKeywords]) -> str:
        """Write the table as one HTML page that works offline, and return its path.

        The page is `output`, or by default `report.html` in the table's folder.
        """
        from causal_ate.report.writing import write_report
        from causal_ate.runtime.progress import Progress

        return write_report(self.store, {**settings, "output": output}, Progress().warning)

    def save(self, location: str | os.PathLike[str]) -> None:
        """Copy the whole table to a new folder. One built with no `output` is otherwise temporary."""
        self.store.save(location)

    def export(self, location: str | os.PathLike[str]) -> None:
        """Write a copy for sharing to a new folder, with the measured words, the review and the probes.

        It scores as this table does. It holds no corpus text, no unmeasured word and no corpus file's name.
        """
        self.store.export(location)
