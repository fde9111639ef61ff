"""The texts that a service would not score, which a table counts and names."""

import pyarrow as pa

from causal_ate.runtime import storage
from causal_ate.runtime.checkpoints import Results
from causal_ate.runtime.hashing import text_id
from causal_ate.runtime.shards import read_shard
from causal_ate.runtime.workspace import Workspace
from causal_ate.table import table_format
from causal_ate.table.manifest import Manifest
from causal_ate.text import pairs
from causal_ate.text.display import masked, quoted

FOLDER = "refused"
_SCHEMA = pa.schema({"text_id": pa.binary(16), "text": pa.string()})
_EXCERPT, _NAMED = 200, 3


def store(workspace: Workspace, texts: list[str]) -> None:
    excerpts = [masked(pairs.unpacked(text).text)[:_EXCERPT] for text in texts]
    Results(workspace.path()).store(FOLDER, pa.table([list(map(text_id, texts)), excerpts], schema=_SCHEMA))


def gathered(workspace: Workspace) -> pa.Table:
    tables = [_SCHEMA.empty_table(), *Results(workspace.path()).stored(FOLDER, _SCHEMA)]
    return pa.concat_tables(tables).group_by(_SCHEMA.names).aggregate([]).sort_by("text_id")


def warning(folder: str, manifest: Manifest) -> str | None:
    if not (count := manifest["counts"].get("refused")):
        return None
    named = [
        f" They are in {storage.join(folder, FOLDER)}, and include "
        f"{', '.join(quoted(text, 60) for text in read_shard(folder, shard)['text'][:_NAMED].to_pylist())}."
        for shard in table_format.side_shards(manifest, FOLDER)
    ]
    return (
        f"The classifier refused {count:,} texts. They are left out of the figures, and each word's "
        f"are counted as its n_refused.{''.join(named)}"
    )
