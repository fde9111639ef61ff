"""A finished table's rows and files. `causal_ate.Table` is the face that users see of it."""

import copy
import os
import posixpath
import uuid
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from causal_ate.errors import TableError
from causal_ate.estimator import columns
from causal_ate.runtime import storage
from causal_ate.runtime.outputs import is_scratch, new_folder
from causal_ate.runtime.shards import Shard, read_shard, shard_bytes, write_shard
from causal_ate.table import table_format
from causal_ate.table.manifest import Manifest
from causal_ate.text.words import WordRule, rule_of


@dataclass(frozen=True)
class WordRow:
    """A row of the table. docs/table.md describes each column."""

    word: str
    n_texts: int
    n_positive: int | None
    n_sampled: int
    cooccurrence: float | None
    ate: float | None
    ate_se: float | None
    ate_low: float | None
    ate_high: float | None
    replacements: list[str] | None
    replacement_shares: list[float] | None
    deletion_bound: float | None = None
    theorem_bound: float | None = None
    assumption_1_fails: float | None = None
    assumption_2_fails: float | None = None
    theorem: str | None = None
    ate_abs: float | None = None
    ate_negative: float | None = None
    ate_positive: float | None = None
    false_positives: float | None = None
    false_positives_low: float | None = None
    false_positives_high: float | None = None
    true_positives: float | None = None
    n_distinct: int | None = None
    distinct_positive: float | None = None
    distinct_false_positives: float | None = None
    distinct_false_positives_low: float | None = None
    n_refused: int | None = None


_ROW = [each.name for each in fields(WordRow)]


@dataclass(eq=False, repr=False)
class Store:
    words: pa.Table
    manifest: Manifest
    phrases: pa.Table | None = None
    root: str | None = None  # the folder with its examples and other side files
    # The side folders that this copy lacked when it was opened. Any other that is missing has been lost.
    left_behind: frozenset[str] = frozenset()
    probes: pa.Table | None = None  # worst first
    groups: pa.Table | None = None  # worst first, and then the ordinary ones

    @classmethod
    def load(cls, location: str | os.PathLike[str]) -> Self:
        root = storage.absolute(location)
        manifest = table_format.read_manifest(root)
        words = pa.concat_tables(read_shard(root, shard) for shard in manifest["shards"]).sort_by("word")
        left_behind = frozenset(table_format.folders_of(manifest)).difference(storage.names_in(root))
        store = cls(columns.with_possible_sizes(words), manifest, None, root, left_behind)
        if (phrases := store.side_folder("phrases")) is not None:
            store.phrases = columns.with_possible_sizes(phrases.sort_by("word"))
        store.probes, store.groups = store.side_folder("probes"), store.side_folder("groups")
        return store

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"root": None} if self.root and is_scratch(self.root) else vars(self)

    def __contains__(self, word: str) -> bool:
        return self._key(word) in self.places or self._phrase_row(word) is not None

    @cached_property
    def rule(self) -> WordRule:
        return rule_of(self.manifest)

    @cached_property
    def places(self) -> dict[str, int]:
        """Of each word in `words`."""
        return {word: place for place, word in enumerate(self.words["word"].to_pylist())}

    def lookup(self, word: str) -> WordRow | None:
        place = self.places.get(self._key(word.strip()))
        row = self._phrase_row(word) if place is None else self.words.slice(place, 1).to_pylist()[0]
        return None if row is None else WordRow(**{name: row[name] for name in _ROW if name in row})

    def measured(self) -> pa.Table:
        """Words and phrases."""
        rows = pa.concat_tables([self.words, *filter(None, [self.phrases])])
        return rows.filter(pc.field("ate").is_valid())

    def examples(self, word: str) -> list[dict[str, Any]]:
        from causal_ate.estimator.examples import quotable  # scoring does without NumPy

        for shard in self._side_shards("examples"):
            if len(rows := read_shard(str(self.root), shard).filter(pc.field("word") == word)):
                return quotable(rows.to_pylist(), self.rule)
        return []

    def probe(self, word: str) -> dict[str, Any] | None:
        """The row of `probes` for a word or a phrase, whatever its casing."""
        key = " ".join(self.rule.keys(word))
        rows = [] if self.probes is None else self.probes.filter(pc.field("word") == key).to_pylist()
        return rows[0] if rows else None

    def side_folder(self, folder: str) -> pa.Table | None:
        """None from a table that never had the folder, or a copy that left it behind."""
        shards = self._side_shards(folder)
        return pa.concat_tables(read_shard(str(self.root), shard) for shard in shards) if shards else None

    def has_file(self, path: str) -> bool:
        return self.root is not None and storage.exists(storage.join(self.root, path))

    def lacks(self, folder: str) -> bool:
        """Whether this is a copy without a side folder that the table was built with."""
        is_absent = self.root is None or folder in self.left_behind
        return is_absent and bool(table_format.side_shards(self.manifest, folder))

    def check_has(self, folder: str) -> None:
        if self.lacks(folder):
            raise TableError(
                f"{self.root or 'This pickled table'} is a partial copy, without {folder}/. "
                "Load the whole table's folder. Scoring and `export` need only the words."
            )

    def save(self, location: str | os.PathLike[str]) -> None:
        root, manifest = storage.absolute(location), self.manifest
        if self.phrases is None:
            self.check_has("phrases")
        kept = [
            shard for shard in manifest.get("side_shards", []) if not shard["path"].startswith("phrases/")
        ]
        with new_folder(root):
            for shard in kept:
                self.check_has(posixpath.dirname(shard["path"]))
                storage.write_bytes(storage.join(root, shard["path"]), shard_bytes(str(self.root), shard))
            if self.has_file(table_format.AUDIT):
                storage.copy(
                    storage.join(str(self.root), table_format.AUDIT), storage.join(root, table_format.AUDIT)
                )
            if self.phrases is not None:
                kept.append(write_shard(root, "phrases", manifest["build_id"], "00000", self.phrases))
            words = write_shard(root, "words", manifest["build_id"], "00000", self.words)
            table_format.write_manifest(root, manifest | {"shards": [words], "side_shards": kept})

    def export(self, location: str | os.PathLike[str]) -> None:
        root = storage.absolute(location)
        measured = self.words.filter(pc.field("ate").is_valid())
        build_id = uuid.uuid4().hex[:12]
        manifest = copy.deepcopy(self.manifest)
        manifest["input"].pop("files", None)
        manifest["input"].pop("reading", None)
        manifest["counts"] |= {"words": len(measured), "phrases": 0}
        manifest.pop("targets", None)
        with new_folder(root):
            shard = write_shard(root, "words", build_id, "00000", measured)
            # They hold no text of the corpus, and a gate needs them.
            probes = {"probes": self.probes, "lifts": self.side_folder("lifts")}
            if self.probes and "is_private" in self.probes.column_names:
                private = self.probes.filter(self.probes["is_private"])["word"].combine_chunks()
                is_shared = ~pc.field("word").isin(private)
                probes = {name: rows and rows.filter(is_shared) for name, rows in probes.items()}
            probes |= {"groups": self.groups, "sentences": self.side_folder("sentences")}
            sides = [
                write_shard(root, name, build_id, "00000", rows) for name, rows in probes.items() if rows
            ]
            manifest |= {"build_id": build_id, "exported": True, "shards": [shard], "side_shards": sides}
            table_format.write_manifest(root, manifest)

    def _key(self, word: str) -> str:
        """From word rule 2 on, that of "muslim's" is "muslim"."""
        key = self.rule.key(word)
        if key in self.places or self.rule.version == 1:
            return key
        keys = self.rule.keys(word)
        return keys[0] if len(keys) == 1 else key

    def _phrase_row(self, text: str) -> dict[str, Any] | None:
        if self.phrases is None:
            return None
        rows = self.phrases.filter(pc.field("word") == " ".join(self.rule.keys(text))).to_pylist()
        return rows[0] if rows else None

    def _side_shards(self, folder: str) -> list[Shard]:
        return [] if self.lacks(folder) else table_format.side_shards(self.manifest, folder)
