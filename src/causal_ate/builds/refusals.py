"""The texts that a service refused to score, which a table counts and quotes."""

import pyarrow as pa

from causal_ate.runtime import storage
from causal_ate.runtime.checkpoints import ResultStore
from causal_ate.runtime.hashing import text_id
from causal_ate.runtime.shards import read_shard
from causal_ate.runtime.workspace import Workspace
from causal_ate.table import table_format
from causal_ate.table.manifest import Manifest
from causal_ate.text import pairs
from causal_ate.text.display import quoted_excerpt, without_contact_details

FOLDER = "refused"
_SCHEMA = pa.schema({"text_id": pa.binary(16), "text": pa.string()})
# A table keeps this much of the start of each refused text.
_EXCERPT_CHARACTERS = 200
# The warning quotes this many of them, and this much of each.
_N_QUOTED = 3
_QUOTED_CHARACTERS = 60


def store(workspace: Workspace, texts: list[str]) -> None:
    """Save the id and the start of each refused text in the workspace, with contact details masked."""
    excerpts = [without_contact_details(pairs.unpack_pair(text).text)[:_EXCERPT_CHARACTERS] for text in texts]
    ResultStore(workspace.path()).store(
        FOLDER, pa.table([list(map(text_id, texts)), excerpts], schema=_SCHEMA)
    )


def read_all(workspace: Workspace) -> pa.Table:
    """Return the distinct refused texts that this attempt's workers stored, as `text_id` and `text`."""
    tables = [_SCHEMA.empty_table(), *ResultStore(workspace.path()).stored(FOLDER, _SCHEMA)]
    return pa.concat_tables(tables).group_by(_SCHEMA.names).aggregate([]).sort_by("text_id")


def warning(folder: str, manifest: Manifest) -> str | None:
    """Return a warning that counts and quotes a published table's refused texts, or None if it has none."""
    if not (count := manifest["counts"].get("refused")):
        return None
    message = (
        f"The classifier refused {count:,} texts. They are left out of the figures, and the column n_refused "
        "counts them for each word."
    )
    for shard in table_format.side_shards(manifest, FOLDER):
        texts = read_shard(folder, shard)["text"][:_N_QUOTED].to_pylist()
        quotes = ", ".join(quoted_excerpt(text, _QUOTED_CHARACTERS) for text in texts)
        message += f" They are in {storage.join(folder, FOLDER)}, and include {quotes}."
    return message
