"""What a build can take from earlier tables: replacements, and the work of its own classifier."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from causal_ate.errors import UsageError
from causal_ate.estimator.planning import STORED
from causal_ate.replacers.protocol import Replacer
from causal_ate.runtime import storage
from causal_ate.runtime.shards import Shard, read_shard
from causal_ate.table import table_format
from causal_ate.table.manifest import Manifest
from causal_ate.table.store import Store
from causal_ate.table.table_format import SCORES
from causal_ate.text.words import rule_of


@dataclass(frozen=True)
class Reused:
    root: str
    method: str | None  # the first tables stored no results
    replacements: list[Shard]
    results: list[Shard]
    scores: list[Shard]  # if they are this classifier's
    side_shards: list[Shard]  # all of them
    has_other_rule: bool = False


def manifests_of(tables: Sequence[Any]) -> dict[str, Manifest]:
    return {root: table_format.read_manifest(root) for root in map(_folder_of, tables)}


def reusable(
    manifests: dict[str, Manifest],
    replacer: Replacer,
    dtype: str,
    scoring: str,
    warning: Callable[[str], None],
) -> tuple[Reused, ...]:
    """Refuses a table that has neither this classifier's scores nor what `replacer` would compute."""
    found = []
    for root, manifest in manifests.items():
        theirs = manifest["settings"]["dtype"]
        scores = table_format.side_shards(manifest, SCORES) * (manifest.get("scoring") == scoring)
        only_scores = Reused(root, None, [], [], scores, [])
        # The default precision depends on the machine and the build, so this mismatch is no one's mistake.
        is_coarser = theirs != dtype == "float32"
        if difference := _difference(manifest, replacer, theirs if is_coarser else dtype):
            if not scores:
                raise UsageError(
                    f"`reuse` {root} does not fit: {difference}. Match it, or leave out `reuse`."
                )
            found.append(only_scores)
        elif is_coarser:
            warning(
                f"`reuse` {root} was built in {theirs} and this build is in float32, so no effect is taken "
                f"from it. To reuse it, add `dtype={theirs!r}`."
            )
            found.append(only_scores)
        elif rule_of(manifest).language != replacer.rule.language:
            warning(f"`reuse` {root} was built with another `language`, so nothing is taken from it.")
        else:
            found.append(replace(own(root, manifest, replacer), scores=scores))
    return tuple(found)


def own(root: str, manifest: Manifest, replacer: Replacer) -> Reused:
    """All of a table that was made with these models."""
    folders = (table_format.side_shards(manifest, folder) for folder in ("replacements", "results", SCORES))
    replacements, results, scores = folders
    has_other_rule = rule_of(manifest) != replacer.rule
    every = manifest.get("side_shards", [])
    return Reused(root, manifest.get("method"), replacements, results, scores, every, has_other_rule)


def read_replacements(table: Reused, shard: Shard, top_k: int) -> pa.Table:
    stored = read_shard(table.root, shard)
    if table.has_other_rule:  # under which other scripts have other candidates
        stored = stored.filter(pc.string_is_ascii(stored["word"]))
    stored = stored.select(STORED.names)
    columns = [pc.list_slice(c, 0, top_k) if pa.types.is_list(c.type) else c for c in stored.columns]
    return pa.table(columns, schema=STORED)


def _difference(manifest: Manifest, replacer: Replacer, dtype: str) -> str | None:
    settings, mlm = manifest["settings"], manifest["models"]["mlm"]
    if not (replacer.model and replacer.is_reusable):
        return "`replace_with` and `top_k='all'` take only scores, and it has none of this classifier's"
    if not (mlm and table_format.side_shards(manifest, "replacements")) or settings["top_k"] == "all":
        return "it stores no replacements, as with an export, a probe, `top_k='all'` or `replace_with`"
    if mlm["revision"] != replacer.model.revision:
        return f"it was built with `mlm` {mlm['name']} at revision {mlm['revision']}"
    if settings["top_k"] < replacer.most_offered:
        return f"it was built with `top_k={settings['top_k']}`"
    if settings["keep_original"] != replacer.keep_original:
        return f"it was built {'with' if settings['keep_original'] else 'without'} `keep_original=True`"
    if settings["dtype"] != dtype:
        return f"it was built with `dtype={settings['dtype']!r}`"
    return None


def _folder_of(table: Any) -> str:
    if isinstance(table, str | os.PathLike):
        return storage.absolute(table)
    if isinstance(store := getattr(table, "store", None), Store) and store.root:
        return store.root
    raise UsageError(f"`reuse` {table!r:.80} has no folder. Give a table's folder, or a loaded Table.")
