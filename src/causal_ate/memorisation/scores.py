"""Tracks the texts that each checkpoint has scored, divides the rest into work, and builds the panel."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causal_ate.errors import TableError
from causal_ate.estimator.arrow_tables import concat, rows_for_keys
from causal_ate.memorisation.cells import NEVER
from causal_ate.networks.references import ModelRef
from causal_ate.runtime.checkpoints import ResultStore
from causal_ate.runtime.hashing import fingerprint
from causal_ate.runtime.shards import Shard, read_shard
from causal_ate.runtime.workspace import Workspace
from causal_ate.table import profile_format, table_format
from causal_ate.table.table_format import AnyManifest

# The version of the definition of a text's log-likelihood. Raising it keeps old scores from being reused.
SCORE_VERSION = 1
SCORES = pa.schema(
    {"text_id": pa.binary(), "log_likelihood": pa.float64(), "tokens": pa.int64(), "windowed": pa.bool_()}
)

# There should be enough pieces to keep a cluster busy, each with enough texts to be worth loading a
# checkpoint for.
_TARGET_PIECES = 64
_MIN_PIECE_TEXTS = 1_024


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint that has been resolved to an exact model, with the precision in which it scores."""

    step: int
    model: ModelRef
    dtype: str
    # Its scores in the profile that the output folder holds, if there are any.
    published: Shard | None = None

    @property
    def fingerprint(self) -> str:
        """A hash of everything that decides a text's score under this checkpoint.

        The name and the step are left out, since a folder may move or be given another step.
        """
        return fingerprint([self.model.revision, self.model.trust_remote_code, self.dtype, SCORE_VERSION])


class Piece(NamedTuple):
    """A unit of scoring work: the texts that a checkpoint has not yet scored, in one share of all texts.

    The texts are dealt into `shares` equal shares, and `number` is the 0-based index of this one.
    """

    checkpoint: Checkpoint
    number: int
    shares: int


def published_shards(manifest: AnyManifest | None) -> dict[str, Shard]:
    """Return the panel shards that a profile's `manifest` lists, by their checkpoint's fingerprint."""
    if manifest is None:
        return {}
    shards = {shard["path"]: shard for shard in table_format.side_shards(manifest, "panel")}
    scored = (entry for entry in manifest["checkpoints"] if entry.get("shard") in shards)
    return {entry["fingerprint"]: shards[entry["shard"]] for entry in scored}


def checkpoint_score_store(workspace: Workspace) -> ResultStore:
    """Return the workspace's store of computed scores, which files them by their checkpoint's fingerprint."""
    return workspace.results(profile_format.KIND)


def known_scores(workspace: Workspace, checkpoint: Checkpoint) -> pa.Table:
    """Return all the scores that `checkpoint` already has, as a table with the columns of SCORES.

    They come from unfinished runs and from the published profile, so a text may occur twice.
    """
    tables = list(checkpoint_score_store(workspace).stored(checkpoint.fingerprint, SCORES))
    if checkpoint.published:
        with suppress(TableError):  # damaged, so its texts are scored again
            shard = read_shard(workspace.output, checkpoint.published).select(SCORES.names)
            ids = pa.array(map(bytes.fromhex, shard["text_id"].to_pylist()), pa.binary())
            tables.append(shard.set_column(0, "text_id", ids))
    return concat(tables, SCORES)


def unscored(texts: pa.Table, known: pa.Table) -> pa.Table:
    """Return the rows of `texts` whose "text_id" is not among the `known` scores."""
    return texts.filter(pc.invert(pc.is_in(texts["text_id"], known["text_id"].combine_chunks())))


def cut_pieces(checkpoints: Sequence[Checkpoint], pending: Sequence[int]) -> list[Piece]:
    """Divide the scoring that is left into pieces, with more for a checkpoint that has more to do.

    `pending` holds the number of texts that each of `checkpoints` has not scored. One with none gets no
    piece.
    """
    size = max(sum(pending) / _TARGET_PIECES, _MIN_PIECE_TEXTS)
    counts = [max(1, math.floor(n_texts / size)) if n_texts else 0 for n_texts in pending]
    return [
        Piece(checkpoint, number, count)
        for checkpoint, count in zip(checkpoints, counts, strict=True)
        for number in range(count)
    ]


def unscored_texts_of_piece(
    piece: Piece, buckets: Iterable[pa.Table], workspace: Workspace
) -> Iterator[list[tuple[bytes, str]]]:
    """Yield the id and text of everything that `piece` still has to score, as one list for each bucket.

    Stored scores are read first, so a runner that repeats the piece skips what the last attempt finished.
    """
    known = known_scores(workspace, piece.checkpoint)
    for bucket, texts in enumerate(buckets):
        in_share = np.arange(bucket, bucket + len(texts)) % piece.shares == piece.number
        texts = unscored(texts.filter(in_share), known)
        yield list(zip(texts["text_id"].to_pylist(), texts["text"].to_pylist(), strict=True))


def panel_shard(units: pa.Table, workspace: Workspace, checkpoint: Checkpoint) -> pa.Table:
    """Return one checkpoint's part of the panel: each text's id, cohort, step and score.

    The rows are in the order of `units`, and the columns are those of `profile_format.PANEL`.
    """
    scores = rows_for_keys(known_scores(workspace, checkpoint), "text_id", units["text_id"])
    if n_missing := scores["log_likelihood"].null_count:
        raise RuntimeError(f"The scores of {n_missing} texts at step {checkpoint.step} are missing.")
    columns = [
        [text_id.hex() for text_id in units["text_id"].to_pylist()],
        units["cohort"].fill_null(NEVER),
        np.full(len(units), checkpoint.step),
        *scores.columns[1:],
    ]
    return pa.table(columns, schema=profile_format.PANEL)
