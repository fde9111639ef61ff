"""What a build can take from earlier tables: their replacements, and the work of the same classifier."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from causal_ate.errors import UsageError
from causal_ate.estimator.planning import STORED_REPLACEMENTS
from causal_ate.replacers.protocol import Replacer
from causal_ate.runtime import storage
from causal_ate.runtime.shards import Shard, read_shard
from causal_ate.table import table_format
from causal_ate.table.manifest import Manifest
from causal_ate.table.store import Store
from causal_ate.table.table_format import SCORES
from causal_ate.text.words import rule_of


@dataclass(frozen=True)
class ReusedTable:
    """The files of an earlier table that a build may read.

    Attributes:
        root: The table's folder.
        method: The fingerprint of how its effects were measured. Its results apply only if the build has the
            same one. It is None if there are none to take, as in the earliest tables.
        replacements: The files of the masked LM's replacements.
        results: The files of each mask's result.
        scores: The files of each text's score, if they are this classifier's.
        side_shards: All of its side files.
        has_other_rule: Whether it was built with another word rule.
    """

    root: str
    method: str | None
    replacements: list[Shard]
    results: list[Shard]
    scores: list[Shard]
    side_shards: list[Shard]
    has_other_rule: bool = False


def manifests_of(tables: Sequence[Any]) -> dict[str, Manifest]:
    """Return the manifest of each table by its folder. A table is given as a folder or a loaded `Table`."""
    return {root: table_format.read_manifest(root) for root in map(_folder_of, tables)}


def reusable(
    manifests: dict[str, Manifest],
    replacer: Replacer,
    dtype: str,
    scoring: str,
    warning: Callable[[str], None],
) -> tuple[ReusedTable, ...]:
    """Return what this build can take from each of the tables that `reuse` names.

    It raises `UsageError` for a table that has neither this classifier's scores nor the replacements that
    `replacer` would compute.

    Args:
        manifests: The tables' manifests, by folder.
        replacer: This build's replacer.
        dtype: This build's precision.
        scoring: The fingerprint of this build's classifier. Only a table with the same one gives scores.
        warning: Is called if another precision or language makes a table less useful than expected.
    """
    tables = []
    for root, manifest in manifests.items():
        their_dtype = manifest["settings"]["dtype"]
        scores = table_format.side_shards(manifest, SCORES) if manifest.get("scoring") == scoring else []
        only_scores = ReusedTable(
            root, method=None, replacements=[], results=[], scores=scores, side_shards=[]
        )
        # The default precision depends on the machine and the build, so this mismatch is no one's mistake.
        is_coarser = dtype == "float32" and their_dtype != "float32"
        if mismatch := _why_no_replacements(manifest, replacer, their_dtype if is_coarser else dtype):
            if not scores:
                raise UsageError(f"`reuse` {root} does not fit: {mismatch}. Match it, or leave out `reuse`.")
            tables.append(only_scores)
        elif is_coarser:
            warning(
                f"`reuse` {root} was built in {their_dtype} and this build is in float32, so no effect is "
                f"taken from it. To reuse it, add `dtype={their_dtype!r}`."
            )
            tables.append(only_scores)
        elif rule_of(manifest).language != replacer.rule.language:
            warning(f"`reuse` {root} was built with another `language`, so nothing is taken from it.")
        else:
            tables.append(replace(take_all(root, manifest, replacer), scores=scores))
    return tuple(tables)


def take_all(root: str, manifest: Manifest, replacer: Replacer) -> ReusedTable:
    """Return all the stored work of the table in `root`, which must have been made with the same models."""
    return ReusedTable(
        root,
        method=manifest.get("method"),
        replacements=table_format.side_shards(manifest, "replacements"),
        results=table_format.side_shards(manifest, "results"),
        scores=table_format.side_shards(manifest, SCORES),
        side_shards=manifest.get("side_shards", []),
        has_other_rule=rule_of(manifest) != replacer.rule,
    )


def read_replacements(table: ReusedTable, shard: Shard, top_k: int) -> pa.Table:
    """Read one file of a reused table's replacements, and keep the `top_k` likeliest for each mask.

    The result has the schema `planning.STORED_REPLACEMENTS`.
    """
    stored = read_shard(table.root, shard)
    if table.has_other_rule:
        # Under another word rule, only the words in ASCII have the same candidates.
        stored = stored.filter(pc.string_is_ascii(stored["word"]))
    stored = stored.select(STORED_REPLACEMENTS.names)
    columns = [
        pc.list_slice(column, 0, top_k) if pa.types.is_list(column.type) else column
        for column in stored.columns
    ]
    return pa.table(columns, schema=STORED_REPLACEMENTS)


def _why_no_replacements(manifest: Manifest, replacer: Replacer, dtype: str) -> str | None:
    """Return why a table's stored replacements do not suit `replacer` in this precision, or None if they do.

    The reason is a clause for an error message.
    """
    settings, mlm = manifest["settings"], manifest["models"]["mlm"]
    if not (replacer.model and replacer.is_reusable):
        return "`replace_with` and `top_k='all'` take only scores, and it has none of this classifier's"
    if not (mlm and table_format.side_shards(manifest, "replacements")) or settings["top_k"] == "all":
        return "it stores no replacements, as with an export, a probe, `top_k='all'` or `replace_with`"
    if mlm["revision"] != replacer.model.revision:
        return f"it was built with `mlm` {mlm['name']} at revision {mlm['revision']}"
    if settings["top_k"] < replacer.max_offered:
        return f"it was built with `top_k={settings['top_k']}`"
    if settings["keep_original"] != replacer.keep_original:
        return f"it was built {'with' if settings['keep_original'] else 'without'} `keep_original=True`"
    if settings["dtype"] != dtype:
        return f"it was built with `dtype={settings['dtype']!r}`"
    return None


def _folder_of(table: Any) -> str:
    """Return the absolute folder of a table that is given as a path or as a loaded `Table`."""
    if isinstance(table, str | os.PathLike):
        return storage.absolute(table)
    if isinstance(store := getattr(table, "store", None), Store) and store.root:
        return store.root
    raise UsageError(f"`reuse` {table!r:.80} has no folder. Give a table's folder, or a loaded Table.")
