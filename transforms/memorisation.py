"""The stages of a memorisation profile: reading a training schedule, and scoring it at each checkpoint."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.metrics import Metrics
from apache_beam.ml.inference.base import ModelHandler, RunInference
from apache_beam.pvalue import AsList, AsSingleton, PBegin, PCollection

from causal_ate.builds.elements import Layout, RowBatch
from causal_ate.builds.reading import check_rows, stage_rejected
from causal_ate.corpus import Column, Part, Tally
from causal_ate.memorisation import schedule, scores
from causal_ate.memorisation.design import check_size
from causal_ate.memorisation.scores import Checkpoint, Piece
from causal_ate.runtime.checkpoints import Materialized
from causal_ate.runtime.pacing import Pacer
from causal_ate.runtime.workspace import StagedFile, Workspace
from causal_ate.transforms.common import MODELS, Hints, Spread, add_tallies, flat_map_tuple, map_tuple
from causal_ate.transforms.reading import GroupByBucket


class ReadSchedule(beam.PTransform):  # type: ignore[type-arg]
    """Reads a training schedule: texts, each with the step at which it was trained on, from `column`.

    The input is the corpus's `(index, Part)` pairs. The output is batches of `RowBatch`, whose texts have the
    schema `schedule.TEXTS`.
    """

    def __init__(self, column: Column, n_checkpoints: int, workspace: Workspace) -> None:
        super().__init__()
        self._arguments = column, n_checkpoints, workspace

    def expand(self, parts: PCollection[tuple[int, Part]]) -> PCollection[RowBatch]:
        """Read each of the corpus's `parts` into batches of texts with their training steps."""
        return parts | flat_map_tuple(_read, *self._arguments)


class GatherSchedule(beam.PTransform):  # type: ignore[type-arg]
    """Groups a schedule's texts into buckets, and refuses a text that comes twice.

    The input is batches of `RowBatch`. The output is a table for each bucket, with `text_id`, `cohort` and
    `text`.
    """

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace = workspace

    def expand(self, rows: PCollection[RowBatch]) -> PCollection[pa.Table]:
        """Group the texts of `rows` by hash, and return one table for each bucket."""
        return rows | GroupByBucket() | map_tuple(_gather, self._workspace)


class CheckSchedule(beam.PTransform):  # type: ignore[type-arg]
    """Refuses a schedule that is too large, or of which too many rows were rejected.

    The input is batches of `RowBatch`. The output is one `RowBatch` with no texts, which has the tally and
    the rejected rows of all the batches.
    """

    def __init__(self, n_checkpoints: int, max_rejected: float | None, workspace: Workspace) -> None:
        super().__init__()
        self._arguments = n_checkpoints, max_rejected, workspace

    def expand(self, rows: PCollection[RowBatch]) -> PCollection[RowBatch]:
        """Add up the batches' tallies and rejected rows, and return them as one checked `RowBatch`."""
        rejected = rows | "Rejected" >> beam.FlatMap(lambda batch: batch.rejected)
        tally = rows | "Tallies" >> beam.Map(lambda batch: batch.tally) | beam.CombineGlobally(add_tallies)
        return tally | beam.Map(_check, AsList(rejected), *self._arguments)


class ScorePieces(beam.PTransform):  # type: ignore[type-arg]
    """Scores the texts of each of `pieces` at its checkpoint, and stores the scores as they are made.

    It starts from the pipeline. The output has the checkpoint's training step for each finished piece.
    """

    def __init__(
        self,
        pieces: list[Piece],
        texts: Materialized[pa.Table],
        workspace: Workspace,
        device: str,
        hints: Hints,
    ) -> None:
        super().__init__()
        self._pieces, self._handler, self._hints = pieces, _ScoreHandler(texts, workspace, device), hints

    def expand(self, pipeline: PBegin) -> PCollection[int]:
        """Spread the pieces over the workers, score them, and return each one's training step."""
        pieces = pipeline | Spread(self._pieces)
        if not self._pieces:
            return pieces  # with no model step, the job asks for no GPU
        return pieces | MODELS >> RunInference(self._handler).with_resource_hints(**self._hints)


class StagePanel(beam.PTransform):  # type: ignore[type-arg]
    """Writes each checkpoint's scores as one shard of the panel, once all the pieces are finished.

    The input is the output of `ScorePieces`, which is only waited for. The output is `(index, Staged)` for
    each of `checkpoints`. `units` holds one table, with the texts' ids and cohorts in the panel's order.
    """

    def __init__(
        self, checkpoints: Sequence[Checkpoint], units: Materialized[pa.Table], workspace: Workspace
    ) -> None:
        super().__init__()
        self._checkpoints, self._units, self._workspace = checkpoints, units, workspace

    def expand(self, finished: PCollection[int]) -> PCollection[tuple[int, StagedFile]]:
        """Wait for all of `finished`, and return each checkpoint's index with its staged shard."""
        # The side input is also a fusion break, which keeps this step off the GPU workers.
        done = AsSingleton(finished | beam.combiners.Count.Globally())
        numbered = finished.pipeline | Spread(enumerate(self._checkpoints))
        return numbered | map_tuple(_stage_shard, self._units, self._workspace, done)


def _read(
    number: int, part: Part, column: Column, n_checkpoints: int, workspace: Workspace
) -> Iterator[RowBatch]:
    """Yield the batches of the corpus's part with this `number`, and stage their rejected rows as files."""
    with workspace.step():
        for index, batch in enumerate(schedule.read_schedule(part, column, n_checkpoints)):
            rejected = stage_rejected(batch.rejected, f"{number:05}-{index:05}", workspace)
            yield RowBatch(batch.texts, batch.tally, rejected)


def _gather(_: int, batches: list[pa.Table], _layout: Layout, workspace: Workspace) -> pa.Table:
    """Return one bucket's texts as one table, sorted by id, or raise `UsageError` for a duplicate text."""
    with workspace.step():
        return schedule.gather_texts(batches).drop_columns("place")


def _check(
    tally: Tally,
    rejected: list[StagedFile],
    n_checkpoints: int,
    max_rejected: float | None,
    workspace: Workspace,
) -> RowBatch:
    """Return a `RowBatch` with no texts that carries `tally` and `rejected`, after checking them.

    Raises `UsageError` if there are too many texts for the checkpoints, or if too many rows were rejected.
    """
    with workspace.step():
        check_size(tally.texts, n_checkpoints)
        check_rows(tally, rejected, None, max_rejected, workspace)
    return RowBatch(schedule.TEXTS.empty_table(), tally, list(rejected))


def _stage_shard(
    index: int, checkpoint: Checkpoint, units: Materialized[pa.Table], workspace: Workspace, _pieces: int
) -> tuple[int, StagedFile]:
    """Write the scores of `checkpoint` as the panel's shard number `index`, and return `(index, file)`.

    `_pieces` is not read. It is the side input that makes this step wait for all the scoring.
    """
    shard = scores.panel_shard(units.only(), workspace, checkpoint)
    return index, workspace.stage("panel", f"{index:05}", shard)


def _text_length(item: tuple[bytes, str]) -> int:
    """Return the number of characters in the text of an `(id, text)` pair."""
    _, text = item
    return len(text)


class _ScoreHandler(ModelHandler[Piece, int, Pacer]):
    """The handler by which Beam's RunInference scores pieces of texts at their checkpoints.

    Each piece names its own checkpoint, so the "model" that Beam loads ahead is only a `Pacer`.
    """

    def __init__(self, texts: Materialized[pa.Table], workspace: Workspace, device: str) -> None:
        super().__init__()
        self._texts, self._workspace, self._device = texts, workspace, device

    def batch_elements_kwargs(self) -> dict[str, Any]:
        """Ask Beam for batches of one piece, since a piece is a batch already."""
        return {"min_batch_size": 1, "max_batch_size": 1}

    def get_num_bytes(self, batch: Sequence[Piece]) -> int:
        """Report a size of 0, since Beam's default would pickle every batch just for a metric."""
        return 0

    def load_model(self) -> Pacer:
        """Return the `Pacer` that cuts this worker's scoring into steps of a few seconds, and no model."""
        return Pacer()

    def run_inference(
        self, batch: Sequence[Piece], model: Pacer, inference_args: dict[str, Any] | None = None
    ) -> Iterable[int]:
        """Score and store each piece of `batch`, and return the training step of each one's checkpoint."""
        with self._workspace.step():
            return [self._score(piece, model) for piece in batch]

    def _score(self, piece: Piece, pacer: Pacer) -> int:
        """Score the piece's unscored texts at its checkpoint, and return that checkpoint's training step.

        The scores are stored after each slice that `pacer` cuts, so that a killed worker loses little.
        """
        from causal_ate.memorisation.checkpoints import CHECKPOINT_CACHE  # only this stage needs torch

        checkpoint, workspace = piece.checkpoint, self._workspace
        with CHECKPOINT_CACHE.holding(checkpoint.model, self._device, checkpoint.dtype) as loaded:
            for texts in scores.unscored_texts_of_piece(piece, self._texts, workspace):
                for text_slice in pacer.slices(texts, _text_length):
                    ids, strings = zip(*text_slice, strict=True)
                    with workspace.step():
                        columns = [ids, *zip(*loaded.score(list(strings)), strict=True)]
                    table = pa.table(list(map(list, columns)), schema=scores.SCORES)
                    scores.checkpoint_score_store(workspace).store(checkpoint.fingerprint, table)
                    Metrics.counter("causal_ate", "scores").inc(len(text_slice))
        return checkpoint.step
