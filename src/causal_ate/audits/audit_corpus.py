"""Opens an audit's corpus, and keeps each text's scores, label and terms in one pass over it."""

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
from causal_ate.corpus.files import are_paths, expand
from causal_ate.corpus.labels import label_value
from causal_ate.corpus.options import FILE_KEYWORDS
from causal_ate.corpus.rows import reject
from causal_ate.errors import UsageError
from causal_ate.estimator.arrays import Floats, Indices
from causal_ate.estimator.holdout import is_recorded, wording_hashes
from causal_ate.groups.names import Names
from causal_ate.runtime import storage
from causal_ate.runtime.hashing import Hashes, id_hashes, text_id
from causal_ate.runtime.shards import read_shard
from causal_ate.settings.analyses import AuditSettings
from causal_ate.table import table_format
from causal_ate.table.store import Store
from causal_ate.text import languages
from causal_ate.text.terms import Terms


def seen_share(table: Store, hashes: Hashes) -> float | None:
    """The share of these texts that the table was built from, or None where it keeps no record to tell."""
    checked = hashes[is_recorded(hashes, table.manifest["counts"]["texts"])]
    seen = table.side_folder("seen")
    if seen is None or not len(checked):
        return None
    return float(np.isin(checked, seen["hash"].to_numpy()).mean())


def held_out_files(table: Store) -> list[str]:
    root, shards = table.root, table_format.side_shards(table.manifest, "held_out")
    if not shards or root is None:
        raise UsageError(
            "The table holds no texts for an audit. Name a labelled corpus that it has not seen, "
            "or build it with `hold_out=0.2`."
        )
    for shard in shards:
        read_shard(root, shard)  # refuses a damaged one by name
    return [storage.join(root, shard["path"]) for shard in shards]


Scorer = Callable[[Batch], Sequence[float] | Floats]

NO_SCORE = "score is not a number"
_BATCH_ROWS = 1_000
_MOST_GROUPS = 500


@dataclass(frozen=True)
class Evidence:
    scores: dict[str, Floats]
    labels: Labels
    texts_by_term: dict[str, Indices]
    texts_by_group: dict[str, Indices]
    hashes: Hashes  # of the wording
    texts: Hashes  # equal for copies
    is_english: bool
    texts_by_name: dict[str, Indices]  # by the id of the group that they name


@dataclass(frozen=True)
class Source:
    """A labelled corpus, whose rows' extras are its ready scores and then its group."""

    corpus: Corpus
    rule: LabelRule
    score_columns: int = 0
    has_groups: bool = False

    def batches(self) -> Iterator[Batch]:
        """Their texts are packed, as every scorer takes them."""
        for part in self.corpus.parts:
            rows = part.read_for((*self.rule.positive, *self.rule.negative))
            for batch in batches_of(map(self._checked, rows), self.rule, _BATCH_ROWS):
                yield batch._replace(texts=batch.packed())

    def _checked(self, row: Row | Rejected) -> Row | Rejected:
        if isinstance(row, Row):
            for cell in row.extras[: self.score_columns]:
                if isinstance(label_value(cell), str):
                    return reject(row.file, row.position, NO_SCORE, f"[{cell[:40]}] {row.text[:200]}")
        return row


def check_rows(source: Source, max_rejected: float | None, rejected_file: str) -> Tally:
    """Reads every row before any is scored, and lists those that cannot be used in `rejected_file`."""
    tally, rejected, groups = Tally(), [], set()
    for batch in source.batches():
        groups.update(_groups(source, batch))
        if len(groups) > _MOST_GROUPS:
            raise UsageError(
                f"`group_column` has more than {_MOST_GROUPS} values. Name one that sorts texts into kinds."
            )
        tally += batch.tally
        rejected += batch.rejected
    audit_result.write_rejected(rejected_file, rejected)
    check_tally(tally, source.rule, max_rejected, rejected_file)
    if tally.positive in (0, tally.texts):
        raise UsageError(
            f"All {tally.texts:,} texts are {'positive' if tally.positive else 'negative'}, and an audit "
            "needs both kinds. Check `label_column`, `positive` and `threshold`."
        )
    return tally


def gather(
    source: Source,
    scorers: Mapping[str, Scorer],
    terms: Terms,
    names: Names | None,
    progress: Callable[[int], object],
) -> Evidence:
    scores: dict[str, list[float]] = {name: [] for name in scorers}
    texts_by_term: dict[str, list[int]] = defaultdict(list)
    texts_by_group: dict[str, list[int]] = defaultdict(list)
    texts_by_name: dict[str, list[int]] = defaultdict(list)
    labels: list[bool] = []
    hashes, texts = [], []
    word_counts: Counter[str] = Counter()
    for batch in source.batches():
        for number, group in enumerate(_groups(source, batch), len(labels)):
            texts_by_group[group].append(number)
        word_lists = [terms.rule.keys(text) for text in batch.texts]
        for number, words in enumerate(word_lists, len(labels)):
            word_counts.update(words)
            for term in terms.found_in(words):
                texts_by_term[terms.names[term]].append(number)
            if names and not names.first_keys.isdisjoint(words):
                for group in {mention.group for mention in names.find(batch.texts[number - len(labels)])}:
                    texts_by_name[group].append(number)
        hashes.append(wording_hashes(word_lists))
        texts.append(id_hashes(map(text_id, batch.texts)))
        labels += batch.positive
        for name, scorer in scorers.items():
            scores[name].extend(scorer(batch) if batch.texts else ())
        progress(len(labels))
    return Evidence(
        {name: np.array(values) for name, values in scores.items()},
        np.array(labels),
        {term: np.array(rows) for term, rows in texts_by_term.items()},
        {group: np.array(rows) for group, rows in texts_by_group.items()},
        np.concatenate(hashes),
        np.concatenate(texts),
        languages.count_markers(
            pa.array(list(word_counts), pa.string()), list(word_counts.values())
        ).is_english,
        {group: np.array(rows) for group, rows in sorted(texts_by_name.items())},
    )


def ready_scores(extra: int) -> Scorer:
    return lambda batch: [float(label_value(cells[extra])) for cells in batch.extras]


def _groups(source: Source, batch: Batch) -> list[str]:
    return [cells[-1].strip() or "(empty)" for cells in batch.extras] if source.has_groups else []


def open_source(
    table: Store, data: Any, settings: AuditSettings, candidate_columns: Mapping[str, str] | None = None
) -> Source:
    rule = settings.label_rule
    scores = [Column("score_column", settings.score_column)] if settings.score_column else []
    scores += [Column(role, name) for role, name in (candidate_columns or {}).items()]
    groups = [Column("group_column", settings.group_column)] if settings.group_column else []
    context = table.manifest["settings"].get("context_column")
    held_out_context = context and "context"
    another = None if settings.context_column == context else settings.context_column
    if another and not (context or settings.score_column):
        raise UsageError(
            "The table was built with no `context_column`, so its classifier reads none. Build it with one."
        )
    if data is None:
        if (
            rule != LabelRule()
            or settings.text_column
            or settings.label_column
            or another
            or scores
            or groups
        ):
            raise UsageError("Column and label settings describe a corpus, and none was given. Name one.")
        return Source(open_files(held_out_files(table), ReadOptions().with_context(held_out_context)), rule)
    built: Mapping[str, Any] = table.manifest["settings"]
    if _is_held_out(table, data):
        built, context = {"text_column": "text", "label_column": None}, held_out_context
    # The build's labels mean nothing in another column.
    if (
        rule == LabelRule()
        and built["label_column"]
        and settings.label_column in (None, built["label_column"])
    ):
        rule = LabelRule(tuple(built["positive"]), tuple(built["negative"]), built["threshold"])
    settings = replace(settings, **(_reading_of_build(table, data) | settings.file_options))
    options = settings.read_options(
        settings.text_column or built["text_column"],
        settings.label_column or built["label_column"] or "label",
    )
    options = replace(options, extras=(*scores, *groups)).with_context(another or context)
    corpus = open_corpus(data, options)
    return Source(corpus, rule, len(scores), bool(groups))


def _reading_of_build(table: Store, data: Any) -> dict[str, Any]:
    """For files that the build read too. Another may well have a header, or another encoding."""
    built = table.manifest["input"]
    given = data if isinstance(data, list | tuple) else [data]
    if not built.get("reading") or not all(isinstance(each, str | os.PathLike) for each in given):
        return {}
    if not isinstance(data, str | os.PathLike) and not (given and are_paths(list(given))):
        return {}
    files, _ = expand([os.fsdecode(each) for each in given])
    is_same = set(map(storage.canonical, files)) <= set(map(storage.canonical, built["files"]))
    return {key: value for key, value in built["reading"].items() if is_same and key in FILE_KEYWORDS}


def _is_held_out(table: Store, data: Any) -> bool:
    first = data[0] if isinstance(data, list | tuple) and data else data
    if not table.root or not isinstance(first, str | os.PathLike):
        return False
    return storage.absolute(first).startswith(storage.join(table.root, "held_out"))
