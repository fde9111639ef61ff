"""Estimates a profile and puts it in its folder."""

import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from causal_ate._version import __version__
from causal_ate.corpus import Corpus, open_files
from causal_ate.corpus.rows import REPEATED_HEADER
from causal_ate.estimator.arrays import Floats
from causal_ate.memorisation import estimators
from causal_ate.memorisation.design import Design, settle_design, warnings
from causal_ate.memorisation.estimators import Estimates, estimate
from causal_ate.memorisation.panel_files import read_panel
from causal_ate.memorisation.plot import SIGNATURE, picture
from causal_ate.memorisation.request import Request
from causal_ate.memorisation.scores import results_of
from causal_ate.runtime import storage
from causal_ate.runtime.outputs import check_replaceable
from causal_ate.runtime.workspace import Staged, Workspace
from causal_ate.table import profile_format, publishing
from causal_ate.table.table_format import AnyManifest, all_shards


class Result(NamedTuple):
    manifest: AnyManifest
    estimates: Estimates


def profile_of_panel(request: Request, note: Callable[[str], None]) -> Result:
    corpus = open_files(request.inputs, request.reading, output=request.output)
    workspace = Workspace(storage.absolute(request.output))
    with claimed(workspace, request, corpus):
        started = time.monotonic()
        panel = read_panel(corpus, request.reading)
        design = settle_design(panel.design, request.pool)
        for warning in warnings(design):
            note(warning)
        rejected = {REPEATED_HEADER: panel.repeated_headers} if panel.repeated_headers else {}
        facts = {
            "counts": {"rejected": panel.repeated_headers, "rejected_by_reason": rejected},
            "checkpoints": [{"step": step} for step in design.steps.tolist()],
            "timings": {"read": round(time.monotonic() - started, 2)},
        }
        return publish_profile(request, corpus, workspace, design, panel.outcomes, facts)


@contextmanager
def claimed(workspace: Workspace, request: Request, corpus: Corpus) -> Iterator[None]:
    """Checks the output folder, and holds it for the block."""
    output = workspace.output

    def is_ours(manifest: AnyManifest) -> bool:
        return (manifest["settings"], manifest["input"]) == (request.settings, {"files": list(corpus.files)})

    publishing.check_inputs(output, [], corpus.files)
    publishing.check_output(output, [], request.overwrite, is_ours, publishing.PROFILE)
    check_replaceable(
        storage.join(output, profile_format.PICTURE), "a profile's picture", partial(_is_our_picture, output)
    )
    with publishing.claimed(workspace):
        # Again, since another run may have finished just before the claim.
        publishing.check_output(output, [], request.overwrite, is_ours, publishing.PROFILE)
        yield


def _is_our_picture(output: str, content: bytes) -> bool:
    """The first release signed no picture, and a run that is cut short lists none."""
    manifest = profile_format.manifest_or_none(output)
    listed = [shard["sha256"] for shard in all_shards(manifest)] if manifest else []
    return SIGNATURE.encode() in content or hashlib.sha256(content).hexdigest() in listed


def publish_profile(
    request: Request,
    corpus: Corpus,
    workspace: Workspace,
    design: Design,
    outcomes: Floats,
    facts: AnyManifest,
    staged: Sequence[Staged] = (),
) -> Result:
    """`facts` has the checkpoints, and the counts and timings so far. `staged` is the other files."""
    started = time.monotonic()
    estimates = estimate(design, outcomes, request.seed)
    label = "Effect on log-likelihood (nats)" if request.scoring else "Effect on the outcome"
    files = [
        workspace.stage("profile", "00000", estimates.profile),
        workspace.stage("summary", "00000", estimates.summary),
        workspace.stage_file(profile_format.PICTURE, picture(estimates, label)),
        *staged,
    ]
    counts = {
        "units": len(design.cohorts),
        "controls": int((~design.trained).sum()),
        "cohorts": len(estimates.profile) // len(design.steps),
    }
    trends = estimates.parallel_trends
    manifest = {
        "kind": profile_format.KIND,
        "format_version": profile_format.FORMAT_VERSION,
        "causal_ate_version": __version__,
        "build_id": workspace.build_id,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "input": {"files": list(corpus.files)},
        "settings": request.settings,
        **facts,
        "counts": counts | facts["counts"],
        "timings": facts["timings"] | {"estimate": round(time.monotonic() - started, 2)},
        "bands": {
            "level": estimators.LEVEL,
            "draws": estimators.DRAWS,
            "critical_values": estimates.critical_values,
        },
        "parallel_trends": trends and trends._asdict(),
    }
    scored = (each["fingerprint"] for each in facts["checkpoints"] if "fingerprint" in each)
    pieces = [results_of(workspace).of_piece(fingerprint) for fingerprint in scored]
    publishing.publish(workspace, {workspace.output: manifest}, files, pieces)
    return Result(manifest, estimates)
