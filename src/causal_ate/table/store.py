"""A finished table's rows and files. Users see them through `causal_ate.Table`."""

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
    """One word's row of a table. docs/formats.md describes each column."""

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


_ROW_FIELDS = [field.name for field in fields(WordRow)]


@dataclass(eq=False, repr=False)
class Store:
    """A table whose main rows are in memory, and whose other files are read when they are needed.

    Attributes:
        words: A row for each word, sorted by word.
        manifest: How the table was made, and the list of its files.
        phrases: A row for each measured phrase, with the columns of `words`.
        root: The table's folder, or None if it has none to read from.
        left_behind: The side folders that this copy already lacked when it was opened. Any other folder that
            is missing has been lost since, which is an error.
        probes: A row for each probed word, worst first.
        groups: A row for each reviewed group, worst first, and then the ordinary groups.
    """

    words: pa.Table
    manifest: Manifest
    phrases: pa.Table | None = None
    root: str | None = None
    left_behind: frozenset[str] = frozenset()
    probes: pa.Table | None = None
    groups: pa.Table | None = None

    @classmethod
    def load(cls, location: str | os.PathLike[str]) -> Self:
        """Open the table in a folder, and read its words, phrases, probes and groups into memory."""
        root = storage.absolute(location)
        manifest = table_format.read_manifest(root)
        words = pa.concat_tables(read_shard(root, shard) for shard in manifest["shards"]).sort_by("word")
        left_behind = frozenset(table_format.folders_of(manifest)).difference(storage.names_in(root))
        store = cls(columns.with_consistent_ate_abs(words), manifest, None, root, left_behind)
        if (phrases := store.side_folder("phrases")) is not None:
            store.phrases = columns.with_consistent_ate_abs(phrases.sort_by("word"))
        store.probes, store.groups = store.side_folder("probes"), store.side_folder("groups")
        return store

    def __getstate__(self) -> dict[str, Any]:
        """Return the state to pickle, without a temporary folder, which would not outlive this process."""
        if self.root and is_scratch(self.root):
            return vars(self) | {"root": None}
        return vars(self)

    def __contains__(self, word: str) -> bool:
        """Return whether the table has a row for a word or a phrase, measured or not."""
        return self._key(word) in self.word_indices or self._phrase_row(word) is not None

    @cached_property
    def rule(self) -> WordRule:
        """The table's word rule, which splits a text into words and normalises them."""
        return rule_of(self.manifest)

    @cached_property
    def word_indices(self) -> dict[str, int]:
        """The index of each word's row in `words`, by word."""
        return {word: index for index, word in enumerate(self.words["word"].to_pylist())}

    def lookup(self, word: str) -> WordRow | None:
        """Return the row of a word or a phrase, whatever its casing, or None if the table has none."""
        index = self.word_indices.get(self._key(word.strip()))
        row = self._phrase_row(word) if index is None else self.words.slice(index, 1).to_pylist()[0]
        return None if row is None else WordRow(**{name: row[name] for name in _ROW_FIELDS if name in row})

    def measured(self) -> pa.Table:
        """Return the rows of the words and phrases whose effect was measured."""
        rows = pa.concat_tables([self.words, self.phrases]) if self.phrases else self.words
        return rows.filter(pc.field("ate").is_valid())

    def examples(self, word: str) -> list[dict[str, Any]]:
        """Return the stored example texts of a word, with contact details masked, or an empty list."""
        from causal_ate.estimator.examples import (
            quotable_examples,  # This imports NumPy, which scoring must not.
        )

        for shard in self._side_shards("examples"):
            if len(rows := read_shard(str(self.root), shard).filter(pc.field("word") == word)):
                return quotable_examples(rows.to_pylist(), self.rule)
        return []

    def probe(self, word: str) -> dict[str, Any] | None:
        """Return the row of `probes` for a word or a phrase, whatever its casing, or None if it has none."""
        key = " ".join(self.rule.keys(word))
        rows = [] if self.probes is None else self.probes.filter(pc.field("word") == key).to_pylist()
        return rows[0] if rows else None

    def side_folder(self, folder: str) -> pa.Table | None:
        """Read all rows of a side folder, such as `contexts`.

        It returns None if the table never had the folder, or if this copy was made without it.
        """
        shards = self._side_shards(folder)
        return pa.concat_tables(read_shard(str(self.root), shard) for shard in shards) if shards else None

    def has_file(self, path: str) -> bool:
        """Return whether the table's folder has a file at this relative path."""
        return self.root is not None and storage.exists(storage.join(self.root, path))

    def lacks(self, folder: str) -> bool:
        """Return whether the table was built with this side folder, but this copy does not have it."""
        is_absent = self.root is None or folder in self.left_behind
        return is_absent and bool(table_format.side_shards(self.manifest, folder))

    def check_has(self, folder: str) -> None:
        """Raise `TableError` if the table was built with this side folder, but this copy does not have it."""
        if self.lacks(folder):
            raise TableError(
                f"{self.root or 'This pickled table'} is a partial copy, without {folder}/. "
                "Load the whole table's folder. Scoring and exporting need only the words."
            )

    def save(self, location: str | os.PathLike[str]) -> None:
        """Copy the whole table, with its side files and any audit, into a new or empty folder."""
        root, manifest = storage.absolute(location), self.manifest
        if self.phrases is None:
            self.check_has("phrases")
        side_shards = [
            shard for shard in manifest.get("side_shards", []) if not shard["path"].startswith("phrases/")
        ]
        with new_folder(root):
            for shard in side_shards:
                self.check_has(posixpath.dirname(shard["path"]))
                storage.write_bytes(storage.join(root, shard["path"]), shard_bytes(str(self.root), shard))
            if self.has_file(audit := table_format.AUDIT):
                storage.copy(storage.join(str(self.root), audit), storage.join(root, audit))
            if self.phrases is not None:
                side_shards.append(write_shard(root, "phrases", manifest["build_id"], "00000", self.phrases))
            words_shard = write_shard(root, "words", manifest["build_id"], "00000", self.words)
            table_format.write_manifest(
                root, manifest | {"shards": [words_shard], "side_shards": side_shards}
            )

    def export(self, location: str | os.PathLike[str]) -> None:
        """Write a small table that is safe to share into a new or empty folder.

        It has the measured words, the word probes and the review by group. It has no phrases, no text of the
        corpus, and no names of the corpus's files.
        """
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
            side_shards = [
                write_shard(root, folder, build_id, "00000", rows)
                for folder, rows in self._shareable_side_tables().items()
                if rows
            ]
            manifest |= {
                "build_id": build_id,
                "exported": True,
                "shards": [shard],
                "side_shards": side_shards,
            }
            table_format.write_manifest(root, manifest)

    def _shareable_side_tables(self) -> dict[str, pa.Table | None]:
        """Return the rows of the probes and of the review by group that an export keeps, by folder.

        They hold no text of the corpus, and the gate needs them. A probed word that may identify someone is
        left out.
        """
        tables = {"probes": self.probes, "lifts": self.side_folder("lifts")}
        if self.probes and "is_private" in self.probes.column_names:
            private_words = self.probes.filter(self.probes["is_private"])["word"].combine_chunks()
            is_shared = ~pc.field("word").isin(private_words)
            tables = {folder: rows.filter(is_shared) for folder, rows in tables.items() if rows}
        return tables | {"groups": self.groups, "sentences": self.side_folder("sentences")}

    def _key(self, word: str) -> str:
        """Return the normalised form under which the table stores a word.

        From word rule 2 on, a form that the rule reads as one word finds that word, so "muslim's" gives
        "muslim".
        """
        key = self.rule.key(word)
        if key in self.word_indices or self.rule.version == 1:
            return key
        keys = self.rule.keys(word)
        return keys[0] if len(keys) == 1 else key

    def _phrase_row(self, text: str) -> dict[str, Any] | None:
        """Return the row of `phrases` for a text, whatever its casing, or None if there is none."""
        if self.phrases is None:
            return None
        rows = self.phrases.filter(pc.field("word") == " ".join(self.rule.keys(text))).to_pylist()
        return rows[0] if rows else None

    def _side_shards(self, folder: str) -> list[Shard]:
        """Return the manifest's entries for a side folder's files, or none if this copy lacks the folder."""
        return [] if self.lacks(folder) else table_format.side_shards(self.manifest, folder)
