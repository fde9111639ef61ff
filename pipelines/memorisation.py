"""A memorisation profile from texts and checkpoints: the checks, a job that reads and a job that scores."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from causal_ate.corpus import open_files
from causal_ate.estimator.arrow_tables import concat
from causal_ate.memorisation import results, schedule, scores
from causal_ate.memorisation.checkpoints import ROLE, SLOT, check_checkpoint
from causal_ate.memorisation.design import Design, settle_design, warnings
from causal_ate.memorisation.request import Request, Scoring
from causal_ate.memorisation.scores import Checkpoint
from causal_ate.networks import devices, loading
from causal_ate.pipelines.attempt import Attempt, ModelWork
from causal_ate.runtime import storage
from causal_ate.runtime.checkpoints import Materialized
from causal_ate.runtime.progress import Progress, beam_kept_quiet
from causal_ate.runtime.shards import read_shard
from causal_ate.runtime.workspace import Staged, Workspace
from causal_ate.table import profile_format
from causal_ate.transforms.memorisation import (
    CheckSchedule,
    GatherSchedule,
    ReadSchedule,
    ScorePieces,
    StagePanel,
)


@beam_kept_quiet()
def profile_of_texts(request: Request, scoring: Scoring, progress: Progress) -> results.Result:
    attempt = Attempt(Workspace(storage.absolute(request.output)), scoring.beam_options, progress)
    launcher, workspace, column = attempt.launcher, attempt.workspace, request.reading.extras[0]
    corpus = open_files(request.inputs, request.reading, output=request.output)
    for note in corpus.notes:
        progress.warning(note)
    launcher.check_locations(
        [*(("The texts", file) for file in corpus.files), ("`output`", workspace.output)]
    )
    with results.claimed(workspace, request, corpus):
        with attempt.step("check", "Checking"):
            device = (devices.settle_device if launcher.runs_here else launcher.model_device)(scoring.device)
            checkpoints = _resolve(attempt, scoring)

        with attempt.job("read", "Reading") as job:
            check = partial(_check_worker, checkpoints[0], device)
            parts = attempt.parts(job, corpus, check, attempt.model_hints(scoring.device))
            rows = parts | ReadSchedule(column, len(checkpoints), workspace)
            texts, checked = attempt.keep(
                rows | GatherSchedule(workspace),
                rows | CheckSchedule(len(checkpoints), scoring.max_rejected, workspace),
            )
        units = concat([bucket.select(schedule.UNITS.names) for bucket in texts], schedule.UNITS)
        units, read = units.sort_by("text_id"), checked.only()
        steps = np.array([checkpoint.step for checkpoint in checkpoints])
        design = settle_design(Design(schedule.cohorts_of(units, column), steps), request.pool)
        for warning in warnings(design):
            progress.warning(warning)

        shards, scored = _score(attempt, scoring, checkpoints, texts, units, device)
        outcomes = np.empty((len(units), len(checkpoints)))
        windowed = np.zeros(len(units), dtype=bool)
        for place, file in enumerate(shards):
            shard = read_shard(file.root, file.shard)
            outcomes[:, place] = shard["log_likelihood"].to_numpy()
            windowed |= shard["windowed"].to_numpy()
        facts = {
            "counts": {
                "rejected": read.tally.rejected,
                "rejected_by_reason": read.tally.reasons,
                "windowed_texts": int(windowed.sum()),
            },
            "checkpoints": [_entry(*pair) for pair in zip(checkpoints, shards, strict=True)],
            "work": {"scored": scored, "reused": outcomes.size - scored},
            "timings": attempt.timings,
        }
        staged = [*shards, *read.rejected]
        return results.publish_profile(request, corpus, workspace, design, outcomes, facts, staged)


def _check_worker(checkpoint: Checkpoint, device: str) -> None:
    devices.try_device(device)
    check_checkpoint(checkpoint.model, checkpoint.dtype)


def _resolve(attempt: Attempt, scoring: Scoring) -> list[Checkpoint]:
    published = scores.published_shards(profile_format.manifest_or_none(attempt.workspace.output))
    checkpoints = []
    for step, name, revision in scoring.checkpoints:
        model = loading.resolve(name, ROLE, scoring.trust_remote_code, revision)
        if model.is_folder:
            attempt.launcher.check_locations([(f"`{ROLE}`", model.name)])
        checkpoint = Checkpoint(step, model, scoring.dtype)
        checkpoints.append(replace(checkpoint, published=published.get(checkpoint.fingerprint)))
    return checkpoints


def _score(
    attempt: Attempt,
    scoring: Scoring,
    checkpoints: list[Checkpoint],
    texts: Materialized[pa.Table],
    units: pa.Table,
    device: str,
) -> tuple[list[Staged], int]:
    """Returns the panel's shards by step, and the number of scores that were missing."""
    workspace = attempt.workspace
    # Checkpoints with the same files share their scores.
    distinct = list({each.fingerprint: each for each in checkpoints}.values())
    with attempt.step("check", "Checking checkpoints"):
        pending = [len(scores.unscored(units, scores.known_scores(workspace, each))) for each in distinct]
        models = [each.model for each, missing in zip(distinct, pending, strict=True) if missing]
        for place, model in enumerate(models):
            # Of those that must be downloaded, one stands for all.
            if place == 0 or (model.is_folder and storage.is_local(model.name)):
                check_checkpoint(model, scoring.dtype)
    wanted = len(units) * len(distinct)
    if finished := wanted - sum(pending):
        attempt.progress.note(f"{finished:,} of {wanted:,} scores are there from an earlier run.")
    pieces, hints = scores.cut_pieces(distinct, pending), attempt.launcher.model_hints(scoring.device)
    with attempt.job(
        "score", "Computing", ModelWork(sum(pending), "scores", scores.results_of(workspace))
    ) as job:
        steps = job | ScorePieces(pieces, texts, workspace, device, hints)
        (panel,) = attempt.keep(steps | StagePanel(checkpoints, attempt.hand_over([units]), workspace))
    SLOT.empty()
    by_place = dict(panel)
    return [by_place[place] for place in sorted(by_place)], sum(pending)


def _entry(checkpoint: Checkpoint, file: Staged) -> dict[str, Any]:
    return {
        "step": checkpoint.step,
        "name": checkpoint.model.name,
        "revision": checkpoint.model.revision,
        "fingerprint": checkpoint.fingerprint,
        "shard": file.shard["path"],
    }
