"""The stages of a memorisation profile: reading a training schedule, and scoring it at each checkpoint."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.metrics import Metrics
from apache_beam.ml.inference.base import ModelHandler, RunInference
from apache_beam.pvalue import AsList, AsSingleton, PBegin, PCollection

from causal_ate.builds.elements import Layout, Rows
from causal_ate.builds.reading import check_rows, stage_rejected
from causal_ate.corpus import Column, Part, Tally
from causal_ate.memorisation import schedule, scores
from causal_ate.memorisation.design import check_size
from causal_ate.memorisation.scores import Checkpoint, Piece
from causal_ate.runtime.checkpoints import Materialized
from causal_ate.runtime.pacing import Pacer
from causal_ate.runtime.workspace import Staged, Workspace
from causal_ate.transforms.common import MODELS, Hints, Spread, add_tallies, flat_map_tuple, map_tuple
from causal_ate.transforms.reading import GroupByBucket


class ReadSchedule(beam.PTransform):  # type: ignore[type-arg]
    """From a corpus's numbered parts to batches of texts, each with the step at which it was trained on."""

    def __init__(self, column: Column, checkpoints: int, workspace: Workspace) -> None:
        super().__init__()
        self._arguments = column, checkpoints, workspace

    def expand(self, parts: PCollection[tuple[int, Part]]) -> PCollection[Rows]:
        return parts | flat_map_tuple(_read, *self._arguments)


class GatherSchedule(beam.PTransform):  # type: ignore[type-arg]
    """Gives buckets of texts, and refuses a text that comes twice."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace = workspace

    def expand(self, rows: PCollection[Rows]) -> PCollection[pa.Table]:
        return rows | GroupByBucket() | map_tuple(_gather, self._workspace)


class CheckSchedule(beam.PTransform):  # type: ignore[type-arg]
    """Gives one batch with no texts, which has the tally and the rejected rows of all."""

    def __init__(self, checkpoints: int, max_rejected: float | None, workspace: Workspace) -> None:
        super().__init__()
        self._arguments = checkpoints, max_rejected, workspace

    def expand(self, rows: PCollection[Rows]) -> PCollection[Rows]:
        rejected = rows | "Rejected" >> beam.FlatMap(lambda batch: batch.rejected)
        tally = rows | "Tallies" >> beam.Map(lambda batch: batch.tally) | beam.CombineGlobally(add_tallies)
        return tally | beam.Map(_check, AsList(rejected), *self._arguments)


class ScorePieces(beam.PTransform):  # type: ignore[type-arg]
    """Stores the pieces' scores as they are made. Gives the step of each finished piece."""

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
        pieces = pipeline | Spread(self._pieces)
        if not self._pieces:
            return pieces  # and no GPU is asked for
        return pieces | MODELS >> RunInference(self._handler).with_resource_hints(**self._hints)


class StagePanel(beam.PTransform):  # type: ignore[type-arg]
    """Gives each checkpoint's place and its shard of the panel, once all pieces are finished."""

    def __init__(
        self, checkpoints: Sequence[Checkpoint], units: Materialized[pa.Table], workspace: Workspace
    ) -> None:
        super().__init__()
        self._checkpoints, self._units, self._workspace = checkpoints, units, workspace

    def expand(self, finished: PCollection[int]) -> PCollection[tuple[int, Staged]]:
        # The side input is also a fusion break, which keeps this step off the GPU workers.
        done = AsSingleton(finished | beam.combiners.Count.Globally())
        numbered = finished.pipeline | Spread(enumerate(self._checkpoints))
        return numbered | map_tuple(_stage_shard, self._units, self._workspace, done)


def _read(number: int, part: Part, column: Column, checkpoints: int, workspace: Workspace) -> Iterator[Rows]:
    with workspace.step():
        for place, batch in enumerate(schedule.read_schedule(part, column, checkpoints)):
            rejected = stage_rejected(batch.rejected, f"{number:05}-{place:05}", workspace)
            yield Rows(batch.texts, batch.tally, rejected)


def _gather(_: int, batches: list[pa.Table], _layout: Layout, workspace: Workspace) -> pa.Table:
    with workspace.step():
        return schedule.gather_texts(batches).drop_columns("place")


def _check(
    tally: Tally, rejected: list[Staged], checkpoints: int, max_rejected: float | None, workspace: Workspace
) -> Rows:
    with workspace.step():
        check_size(tally.texts, checkpoints)
        check_rows(tally, rejected, None, max_rejected, workspace)
    return Rows(schedule.TEXTS.empty_table(), tally, list(rejected))


def _stage_shard(
    place: int, checkpoint: Checkpoint, units: Materialized[pa.Table], workspace: Workspace, _pieces: int
) -> tuple[int, Staged]:
    return place, workspace.stage(
        "panel", f"{place:05}", scores.panel_shard(units.only(), workspace, checkpoint)
    )


class _ScoreHandler(ModelHandler[Piece, int, Pacer]):
    """Each piece names its own model, so all that is loaded ahead is the pace."""

    def __init__(self, texts: Materialized[pa.Table], workspace: Workspace, device: str) -> None:
        super().__init__()
        self._texts, self._workspace, self._device = texts, workspace, device

    def batch_elements_kwargs(self) -> dict[str, Any]:
        return {"min_batch_size": 1, "max_batch_size": 1}  # a piece is a batch already

    def get_num_bytes(self, batch: Sequence[Piece]) -> int:
        return 0  # the default pickles every batch, for a metric

    def load_model(self) -> Pacer:
        return Pacer()

    def run_inference(
        self, batch: Sequence[Piece], model: Pacer, inference_args: dict[str, Any] | None = None
    ) -> Iterable[int]:
        with self._workspace.step():
            return [self._score(piece, model) for piece in batch]

    def _score(self, piece: Piece, pacer: Pacer) -> int:
        from causal_ate.memorisation.checkpoints import SLOT  # only this stage needs torch

        checkpoint, workspace = piece.checkpoint, self._workspace
        with SLOT.holding(checkpoint.model, self._device, checkpoint.dtype) as slot:
            for texts in scores.texts_of(piece, self._texts, workspace):
                for step in pacer.slices(texts, lambda item: len(item[1])):
                    ids, strings = zip(*step, strict=True)
                    with workspace.step():
                        columns = [ids, *zip(*slot.score(list(strings)), strict=True)]
                    table = pa.table(list(map(list, columns)), schema=scores.SCORES)
                    scores.results_of(workspace).store(checkpoint.fingerprint, table)
                    Metrics.counter("causal_ate", "scores").inc(len(step))
        return checkpoint.step
