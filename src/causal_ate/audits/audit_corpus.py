"""The opening of an audit's labelled corpus, and the one pass that scores its texts and finds their terms."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from causal_ate.audits import audit_result
from causal_ate.audits.metrics import Labels
from causal_ate.corpus import (
    Batch,
    Column,
    Corpus,
    LabelRule,
    ReadOptions,
    Rejected,
    Row,
    Tally,
    batches_of,
    check_tally,
    open_corpus,
    open_files,
)
from causal_ate.corpus.files import are_paths, expand_patterns
from causal_ate.corpus.labels import label_value
from causal_ate.corpus.options import FILE_KEYWORDS
from causal_ate.corpus.rows import reject
from causal_ate.errors import UsageError
from causal_ate.estimator.arrays import Floats, Indices
from causal_ate.estimator.holdout import is_recorded, wording_hashes
from causal_ate.groups.names import NameFinder
from causal_ate.runtime import storage
from causal_ate.runtime.hashing import Hashes, id_hashes, text_id
from causal_ate.runtime.shards import read_shard
from causal_ate.settings.analyses import AuditSettings
from causal_ate.table import table_format
from causal_ate.table.store import Store
from causal_ate.text import languages
from causal_ate.text.terms import Terms

# A function that returns a score for each text of a batch.
BatchScorer = Callable[[Batch], Sequence[float] | Floats]

# The reason that is stored for a row whose column of scores cannot be read.
NO_SCORE = "score is not a number"
_BATCH_ROWS = 1_000
# A `group_column` with more values than this probably holds ids or scores.
_MAX_GROUPS = 500


@dataclass(frozen=True)
class ScoredTexts:
    """Everything that an audit keeps of its corpus. Arrays have an entry for each row.

    Attributes:
        scores: The scores of each scorer, by its name. A text that a service refused has NaN.
        labels: Whether each row is positive.
        rows_by_term: The indices of the rows that hold each identity term.
        rows_by_column_value: The indices of the rows with each value of `group_column`.
        rows_by_named_group: The indices of the rows that name each group, by the group's id.
        wording_hashes: Hashes that are equal for texts with the same words, whatever their punctuation.
        text_hashes: Hashes that are equal only for exact duplicates.
        is_english: Whether the texts as a whole seem to be in English.
    """

    scores: dict[str, Floats]
    labels: Labels
    rows_by_term: dict[str, Indices]
    rows_by_column_value: dict[str, Indices]
    rows_by_named_group: dict[str, Indices]
    wording_hashes: Hashes
    text_hashes: Hashes
    is_english: bool


@dataclass(frozen=True)
class LabelledCorpus:
    """An audit's corpus with the rule for its labels.

    The `extras` of each row are its `n_score_columns` precomputed scores, and then its group if there is a
    `group_column`.
    """

    corpus: Corpus
    label_rule: LabelRule
    n_score_columns: int = 0
    has_group_column: bool = False

    def batches(self) -> Iterator[Batch]:
        """Yield the rows in batches, with each text packed together with its context, as scorers take it."""
        for part in self.corpus.parts:
            rows = part.read_for_labels((*self.label_rule.positive, *self.label_rule.negative))
            for batch in batches_of(map(self._reject_bad_score, rows), self.label_rule, _BATCH_ROWS):
                yield batch._replace(texts=batch.packed())

    def group_values(self, batch: Batch) -> list[str]:
        """Return each row's value of `group_column`, or an empty list if there is no such column."""
        if not self.has_group_column:
            return []
        return [cells[self.n_score_columns].strip() or "(empty)" for cells in batch.extras]

    def _reject_bad_score(self, row: Row | Rejected) -> Row | Rejected:
        """Return the row as it is, or as a rejected one if any of its precomputed scores is not a number."""
        if isinstance(row, Row):
            for cell in row.extras[: self.n_score_columns]:
                if isinstance(label_value(cell), str):
                    return reject(row.file, row.position, NO_SCORE, f"[{cell[:40]}] {row.text[:200]}")
        return row


def open_labelled_corpus(
    table: Store, data: Any, settings: AuditSettings, candidate_columns: Mapping[str, str] | None = None
) -> LabelledCorpus:
    """Open the corpus of an audit. Column and label settings that the user left out are the build's.

    Args:
        table: The table that is audited.
        data: The corpus in any form that `build` takes, or None for the texts that the build held out.
        settings: The audit's settings.
        candidate_columns: The columns that hold candidates' precomputed scores, by the candidate's role.
    """
    label_rule = settings.label_rule
    score_columns = [Column("score_column", settings.score_column)] if settings.score_column else []
    score_columns += [Column(role, name) for role, name in (candidate_columns or {}).items()]
    group_columns = [Column("group_column", settings.group_column)] if settings.group_column else []
    context_column = table.manifest["settings"].get("context_column")
    held_out_context_column = "context" if context_column else None
    new_context_column = None if settings.context_column == context_column else settings.context_column
    if new_context_column and not (context_column or settings.score_column):
        raise UsageError(
            "The table was built with no `context_column`, so its classifier reads none. Build it with one."
        )
    if data is None:
        names_a_column = (
            settings.text_column
            or settings.label_column
            or new_context_column
            or score_columns
            or group_columns
        )
        if names_a_column or label_rule != LabelRule():
            raise UsageError("Column and label settings describe a corpus, and none was given. Name one.")
        options = ReadOptions().with_context(held_out_context_column)
        return LabelledCorpus(open_files(_held_out_files(table), options), label_rule)

    built: Mapping[str, Any] = table.manifest["settings"]
    if _is_held_out(table, data):
        built, context_column = {"text_column": "text", "label_column": None}, held_out_context_column
    # The build's rule for labels applies only to the build's column, since it means nothing in another.
    is_same_label_column = built["label_column"] and settings.label_column in (None, built["label_column"])
    if label_rule == LabelRule() and is_same_label_column:
        label_rule = LabelRule(tuple(built["positive"]), tuple(built["negative"]), built["threshold"])
    settings = replace(settings, **(_file_options_of_build(table, data) | settings.file_options))
    options = settings.read_options(
        settings.text_column or built["text_column"],
        settings.label_column or built["label_column"] or "label",
    )
    options = replace(options, extras=(*score_columns, *group_columns))
    corpus = open_corpus(data, options.with_context(new_context_column or context_column))
    return LabelledCorpus(corpus, label_rule, len(score_columns), bool(group_columns))


def _held_out_files(table: Store) -> list[str]:
    """Return the paths of the texts that the build held out, or raise an error if it kept none."""
    root, shards = table.root, table_format.side_shards(table.manifest, "held_out")
    if not shards or root is None:
        raise UsageError(
            "The table holds no texts for an audit. Name a labelled corpus that it has not seen, "
            "or build it with `hold_out=0.2`."
        )
    for shard in shards:
        read_shard(root, shard)  # refuses a damaged one by name
    return [storage.join(root, shard["path"]) for shard in shards]


def _file_options_of_build(table: Store, data: Any) -> dict[str, Any]:
    """Return the options with which the build read its files, if `data` names only files that it read.

    Any other file gets none of them, since it may well have a header or another encoding.
    """
    build_input = table.manifest["input"]
    paths = data if isinstance(data, list | tuple) else [data]
    if not build_input.get("reading") or not all(isinstance(path, str | os.PathLike) for path in paths):
        return {}
    # A list of strings may be the texts themselves.
    if not isinstance(data, str | os.PathLike) and not (paths and are_paths(list(paths))):
        return {}
    files, _ = expand_patterns([os.fsdecode(path) for path in paths])
    if not set(map(storage.canonical, files)) <= set(map(storage.canonical, build_input["files"])):
        return {}
    return {key: value for key, value in build_input["reading"].items() if key in FILE_KEYWORDS}


def _is_held_out(table: Store, data: Any) -> bool:
    """Return whether `data` is a path, or starts with one, in the table's own folder of held-out texts."""
    first = data[0] if isinstance(data, list | tuple) and data else data
    if not table.root or not isinstance(first, str | os.PathLike):
        return False
    return storage.absolute(first).startswith(storage.join(table.root, "held_out"))


def check_rows(source: LabelledCorpus, max_rejected: float | None, rejected_file: str) -> Tally:
    """Read and count every row before any is scored, and list those that cannot be used in `rejected_file`.

    Raises:
        UsageError: More rows are rejected than `max_rejected` allows, all texts have one label, or
            `group_column` has too many values.
    """
    tally, rejected, groups = Tally(), [], set()
    for batch in source.batches():
        groups.update(source.group_values(batch))
        if len(groups) > _MAX_GROUPS:
            raise UsageError(
                f"`group_column` has more than {_MAX_GROUPS} values. Name one that sorts texts into kinds."
            )
        tally += batch.tally
        rejected += batch.rejected
    audit_result.write_rejected(rejected_file, rejected)
    check_tally(tally, source.label_rule, max_rejected, rejected_file)
    if tally.positive in (0, tally.texts):
        raise UsageError(
            f"All {tally.texts:,} texts are {'positive' if tally.positive else 'negative'}, and an audit "
            "needs both kinds. Check `label_column`, `positive` and `threshold`."
        )
    return tally


def score_corpus(
    source: LabelledCorpus,
    scorers: Mapping[str, BatchScorer],
    terms: Terms,
    names: NameFinder | None,
    progress: Callable[[int], object],
) -> ScoredTexts:
    """Score every text with every scorer in one pass, and note which terms and groups each text holds.

    Args:
        source: The corpus.
        scorers: The scorers, by name.
        terms: The identity terms to look for.
        names: The groups' names to look for, if any.
        progress: A function that is called after each batch with the number of rows done.
    """
    scores: dict[str, list[float]] = {name: [] for name in scorers}
    rows_by_term: dict[str, list[int]] = defaultdict(list)
    rows_by_column_value: dict[str, list[int]] = defaultdict(list)
    rows_by_named_group: dict[str, list[int]] = defaultdict(list)
    labels: list[bool] = []
    wordings, text_hashes = [], []
    word_counts: Counter[str] = Counter()
    for batch in source.batches():
        first_row = len(labels)
        for row, value in enumerate(source.group_values(batch), first_row):
            rows_by_column_value[value].append(row)
        word_lists = [terms.rule.keys(text) for text in batch.texts]
        for row, (text, words) in enumerate(zip(batch.texts, word_lists, strict=True), first_row):
            word_counts.update(words)
            for term in terms.indices_in(words):
                rows_by_term[terms.names[term]].append(row)
            if names and not names.first_keys.isdisjoint(words):
                for group in {mention.group for mention in names.find(text)}:
                    rows_by_named_group[group].append(row)
        wordings.append(wording_hashes(word_lists))
        text_hashes.append(id_hashes(map(text_id, batch.texts)))
        labels += batch.positive
        if batch.texts:
            for name, scorer in scorers.items():
                scores[name].extend(scorer(batch))
        progress(len(labels))
    markers = languages.count_markers(pa.array(list(word_counts), pa.string()), list(word_counts.values()))
    return ScoredTexts(
        scores={name: np.array(values) for name, values in scores.items()},
        labels=np.array(labels),
        rows_by_term={term: np.array(rows) for term, rows in rows_by_term.items()},
        rows_by_column_value={value: np.array(rows) for value, rows in rows_by_column_value.items()},
        rows_by_named_group={group: np.array(rows) for group, rows in sorted(rows_by_named_group.items())},
        wording_hashes=np.concatenate(wordings),
        text_hashes=np.concatenate(text_hashes),
        is_english=markers.is_english,
    )


def column_scorer(index: int) -> BatchScorer:
    """Return a scorer that reads each row's precomputed score from the score column at this index."""
    return lambda batch: [float(label_value(cells[index])) for cells in batch.extras]


def seen_share(table: Store, hashes: Hashes) -> float | None:
    """Return the share of some texts that the table was built from, or None if it keeps no record to tell.

    `hashes` are those of the texts' wording. A large table records only a sample, so this is an estimate.
    """
    checkable = hashes[is_recorded(hashes, table.manifest["counts"]["texts"])]
    seen = table.side_folder("seen")
    if seen is None or not len(checkable):
        return None
    return float(np.isin(checkable, seen["hash"].to_numpy()).mean())
