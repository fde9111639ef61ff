"""A memorisation profile from texts and checkpoints: the checks, a job that reads and a job that scores."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from causal_ate.corpus import open_files
from causal_ate.estimator.arrow_tables import concat
from causal_ate.memorisation import results, schedule, scores
from causal_ate.memorisation.checkpoints import CHECKPOINT_CACHE, ROLE, check_checkpoint
from causal_ate.memorisation.design import Design, check_and_pool_design, design_warnings
from causal_ate.memorisation.request import Request, Scoring
from causal_ate.memorisation.scores import Checkpoint
from causal_ate.networks import devices, loading
from causal_ate.pipelines.attempt import Attempt, ModelWork
from causal_ate.runtime import storage
from causal_ate.runtime.checkpoints import Materialized
from causal_ate.runtime.progress import Progress, quiet_beam_logging
from causal_ate.runtime.shards import read_shard
from causal_ate.runtime.workspace import StagedFile, Workspace
from causal_ate.table import profile_format
from causal_ate.transforms.memorisation import (
    CheckSchedule,
    GatherSchedule,
    ReadSchedule,
    ScorePieces,
    StagePanel,
)


@quiet_beam_logging()
def profile_of_texts(request: Request, scoring: Scoring, progress: Progress) -> results.ProfileResult:
    """Score the texts at every checkpoint, and estimate and publish their memorisation profile.

    Args:
        request: The files of texts and their training steps, how to estimate, and the output folder.
        scoring: The checkpoints, and where and how they run.
        progress: Where progress, notes and warnings go.

    Returns:
        The published profile.
    """
    attempt = Attempt(Workspace(storage.absolute(request.output)), scoring.beam_options, progress)
    launcher, workspace = attempt.launcher, attempt.workspace
    step_column = request.reading.extras[0]  # it holds the step at which each text was trained on
    corpus = open_files(request.inputs, request.reading, output=request.output)
    for note in corpus.notes:
        progress.warning(note)
    launcher.check_locations(
        [*(("The texts", file) for file in corpus.files), ("`output`", workspace.output)]
    )
    with results.claim_profile_folder(workspace, request, corpus):
        with attempt.step("check", "Checking"):
            resolve_device = devices.resolve_device_name if launcher.runs_here else launcher.model_device
            device = resolve_device(scoring.device)
            checkpoints = _resolve_checkpoints(attempt, scoring)

        with attempt.job("read", "Reading") as job:
            check = partial(_check_worker, checkpoints[0], device)
            parts = attempt.parts(job, corpus, check, attempt.model_hints(scoring.device))
            rows = parts | ReadSchedule(step_column, len(checkpoints), workspace)
            texts, checked = attempt.keep(
                rows | GatherSchedule(workspace),
                rows | CheckSchedule(len(checkpoints), scoring.max_rejected, workspace),
            )
        units = concat([bucket.select(schedule.UNITS.names) for bucket in texts], schedule.UNITS)
        units, read_summary = units.sort_by("text_id"), checked.only()
        steps = np.array([checkpoint.step for checkpoint in checkpoints])
        design = check_and_pool_design(Design(schedule.cohorts_of(units, step_column), steps), request.pool)
        for warning in design_warnings(design):
            progress.warning(warning)

        shards, n_scored = _score_checkpoints(attempt, scoring, checkpoints, texts, units, device)
        outcomes = np.empty((len(units), len(checkpoints)))
        windowed = np.zeros(len(units), dtype=bool)
        for index, file in enumerate(shards):
            shard = read_shard(file.root, file.shard)
            outcomes[:, index] = shard["log_likelihood"].to_numpy()
            windowed |= shard["windowed"].to_numpy()
        facts = {
            "counts": {
                "rejected": read_summary.tally.rejected,
                "rejected_by_reason": read_summary.tally.reasons,
                "windowed_texts": int(windowed.sum()),
            },
            "checkpoints": [_manifest_entry(*pair) for pair in zip(checkpoints, shards, strict=True)],
            "work": {"scored": n_scored, "reused": outcomes.size - n_scored},
            "timings": attempt.timings,
        }
        staged = [*shards, *read_summary.rejected]
        return results.publish_profile(request, corpus, workspace, design, outcomes, facts, staged)


def _check_worker(checkpoint: Checkpoint, device: str) -> None:
    """Raise `UsageError` if this worker cannot run a kernel on `device`, or cannot load `checkpoint`."""
    devices.check_device(device)
    check_checkpoint(checkpoint.model, checkpoint.dtype)


def _resolve_checkpoints(attempt: Attempt, scoring: Scoring) -> list[Checkpoint]:
    """Pin each checkpoint to its revision, with any scores that the output's earlier profile has for it."""
    published = scores.published_shards(profile_format.manifest_or_none(attempt.workspace.output))
    checkpoints = []
    for step, name, revision in scoring.checkpoints:
        model = loading.resolve(name, ROLE, scoring.trust_remote_code, revision)
        if model.is_folder:
            attempt.launcher.check_locations([(f"`{ROLE}`", model.name)])
        checkpoint = Checkpoint(step, model, scoring.dtype)
        checkpoints.append(replace(checkpoint, published=published.get(checkpoint.fingerprint)))
    return checkpoints


def _score_checkpoints(
    attempt: Attempt,
    scoring: Scoring,
    checkpoints: list[Checkpoint],
    texts: Materialized[pa.Table],
    units: pa.Table,
    device: str,
) -> tuple[list[StagedFile], int]:
    """Run the job that scores each text at each checkpoint, apart from the scores that are already stored.

    `texts` holds the buckets of texts, and `units` has the `text_id` and the `cohort` of each, sorted by id.

    Returns:
        A staged shard of the panel for each of `checkpoints`, in their order, and the number of scores that
        had to be computed.
    """
    workspace = attempt.workspace
    # Checkpoints with the same files share their scores.
    distinct = list({checkpoint.fingerprint: checkpoint for checkpoint in checkpoints}.values())
    with attempt.step("check", "Checking checkpoints"):
        pending = [
            len(scores.unscored(units, scores.known_scores(workspace, checkpoint))) for checkpoint in distinct
        ]
        models = [
            checkpoint.model for checkpoint, n_missing in zip(distinct, pending, strict=True) if n_missing
        ]
        for index, model in enumerate(models):
            # Each local folder is checked. Downloads are slow, so the first model stands for all the others.
            if index == 0 or (model.is_folder and storage.is_local(model.name)):
                check_checkpoint(model, scoring.dtype)
    n_scores = len(units) * len(distinct)
    if n_finished := n_scores - sum(pending):
        attempt.progress.note(f"{n_finished:,} of {n_scores:,} scores are there from an earlier run.")
    pieces = scores.cut_pieces(distinct, pending)
    hints = attempt.launcher.model_hints(scoring.device)
    work = ModelWork(sum(pending), "scores", scores.checkpoint_score_store(workspace))
    with attempt.job("score", "Computing", work) as job:
        steps = job | ScorePieces(pieces, texts, workspace, device, hints)
        (panel,) = attempt.keep(steps | StagePanel(checkpoints, attempt.hand_over([units]), workspace))
    CHECKPOINT_CACHE.empty()  # a local job leaves its last checkpoint loaded in this process
    shard_by_index = dict(panel)
    return [shard_by_index[index] for index in sorted(shard_by_index)], sum(pending)


def _manifest_entry(checkpoint: Checkpoint, file: StagedFile) -> dict[str, Any]:
    """Return what the profile's manifest records of `checkpoint`, whose shard of the panel is `file`."""
    return {
        "step": checkpoint.step,
        "name": checkpoint.model.name,
        "revision": checkpoint.model.revision,
        "fingerprint": checkpoint.fingerprint,
        "shard": file.shard["path"],
    }
