"""Which texts each checkpoint has scored, which it still has to, and its shard of the panel."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causal_ate.errors import TableError
from causal_ate.estimator.arrow_tables import aligned, concat
from causal_ate.memorisation.cells import NEVER
from causal_ate.networks.references import ModelRef
from causal_ate.runtime.checkpoints import Results
from causal_ate.runtime.hashing import fingerprint
from causal_ate.runtime.shards import Shard, read_shard
from causal_ate.runtime.workspace import Workspace
from causal_ate.table import profile_format, table_format
from causal_ate.table.table_format import AnyManifest

# Of the definition of a text's log-likelihood. A new one keeps old scores from being used.
SCORE_VERSION = 1
SCORES = pa.schema(
    {"text_id": pa.binary(), "log_likelihood": pa.float64(), "tokens": pa.int64(), "windowed": pa.bool_()}
)

# Enough pieces to keep a cluster busy, each with enough texts to be worth loading a checkpoint for.
_PIECES = 64
_SMALLEST_PIECE = 1_024


@dataclass(frozen=True)
class Checkpoint:
    step: int
    model: ModelRef
    dtype: str
    # Its scores in the profile that the output folder holds, if there are any.
    published: Shard | None = None

    @property
    def fingerprint(self) -> str:
        """Of all that decides a text's score. A folder may move, and be given another step."""
        return fingerprint([self.model.revision, self.model.trust_remote_code, self.dtype, SCORE_VERSION])


class Piece(NamedTuple):
    """The texts of share `number` of `shares` that a checkpoint has not scored."""

    checkpoint: Checkpoint
    number: int
    shares: int


def published_shards(manifest: AnyManifest | None) -> dict[str, Shard]:
    """A profile's panel shards, by the fingerprint of their checkpoint."""
    if manifest is None:
        return {}
    shards = {shard["path"]: shard for shard in table_format.side_shards(manifest, "panel")}
    scored = (each for each in manifest["checkpoints"] if each.get("shard") in shards)
    return {each["fingerprint"]: shards[each["shard"]] for each in scored}


def results_of(workspace: Workspace) -> Results:
    """A piece for each checkpoint, named by its fingerprint."""
    return workspace.results(profile_format.KIND)


def known_scores(workspace: Workspace, checkpoint: Checkpoint) -> pa.Table:
    """From a run that finished and from any that did not. A text may come twice."""
    tables = list(results_of(workspace).stored(checkpoint.fingerprint, SCORES))
    if checkpoint.published:
        with suppress(TableError):  # damaged, so its texts are scored again
            shard = read_shard(workspace.output, checkpoint.published).select(SCORES.names)
            ids = pa.array(map(bytes.fromhex, shard["text_id"].to_pylist()), pa.binary())
            tables.append(shard.set_column(0, "text_id", ids))
    return concat(tables, SCORES)


def unscored(texts: pa.Table, known: pa.Table) -> pa.Table:
    return texts.filter(pc.invert(pc.is_in(texts["text_id"], known["text_id"].combine_chunks())))


def cut_pieces(checkpoints: Sequence[Checkpoint], pending: Sequence[int]) -> list[Piece]:
    """`pending` is the number of texts that each checkpoint lacks."""
    size = max(sum(pending) / _PIECES, _SMALLEST_PIECE)
    counts = [max(1, math.floor(texts / size)) if texts else 0 for texts in pending]
    return [
        Piece(checkpoint, number, count)
        for checkpoint, count in zip(checkpoints, counts, strict=True)
        for number in range(count)
    ]


def texts_of(
    piece: Piece, buckets: Iterable[pa.Table], workspace: Workspace
) -> Iterator[list[tuple[bytes, str]]]:
    """A bucket at a time. A runner that repeats the piece finds what the last attempt finished."""
    known = known_scores(workspace, piece.checkpoint)
    for bucket, texts in enumerate(buckets):
        share = np.arange(bucket, bucket + len(texts)) % piece.shares == piece.number
        texts = unscored(texts.filter(share), known)
        yield list(zip(texts["text_id"].to_pylist(), texts["text"].to_pylist(), strict=True))


def panel_shard(units: pa.Table, workspace: Workspace, checkpoint: Checkpoint) -> pa.Table:
    """One row for each text, in the order of `units`."""
    scores = aligned(known_scores(workspace, checkpoint), "text_id", units["text_id"])
    if missing := scores["log_likelihood"].null_count:
        raise RuntimeError(f"The scores of {missing} texts at step {checkpoint.step} are missing.")
    columns = [
        [identity.hex() for identity in units["text_id"].to_pylist()],
        units["cohort"].fill_null(NEVER),
        np.full(len(units), checkpoint.step),
        *scores.columns[1:],
    ]
    return pa.table(columns, schema=profile_format.PANEL)
