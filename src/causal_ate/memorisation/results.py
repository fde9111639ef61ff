"""Estimates a profile, and writes it to its output folder."""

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
from causal_ate.memorisation.design import Design, check_and_pool_design, design_warnings
from causal_ate.memorisation.estimators import Estimates, estimate_profile
from causal_ate.memorisation.panel_files import read_panel
from causal_ate.memorisation.plot import SIGNATURE, draw_profile
from causal_ate.memorisation.request import Request
from causal_ate.memorisation.scores import checkpoint_score_store
from causal_ate.runtime import storage
from causal_ate.runtime.outputs import check_replaceable
from causal_ate.runtime.workspace import StagedFile, Workspace
from causal_ate.table import profile_format, publishing
from causal_ate.table.table_format import AnyManifest, all_shards


class ProfileResult(NamedTuple):
    """A finished profile: the manifest that was written, and the estimates."""

    manifest: AnyManifest
    estimates: Estimates


def profile_of_panel(request: Request, note: Callable[[str], None]) -> ProfileResult:
    """Read the ready panel that `request` names, estimate its profile, and write the output folder.

    `note` is called with each warning for the user.
    """
    corpus = open_files(request.inputs, request.reading, output=request.output)
    workspace = Workspace(storage.absolute(request.output))
    with claim_profile_folder(workspace, request, corpus):
        started = time.monotonic()
        panel = read_panel(corpus, request.reading)
        design = check_and_pool_design(panel.design, request.pool)
        for warning in design_warnings(design):
            note(warning)
        rejected = {REPEATED_HEADER: panel.repeated_headers} if panel.repeated_headers else {}
        facts = {
            "counts": {"rejected": panel.repeated_headers, "rejected_by_reason": rejected},
            "checkpoints": [{"step": step} for step in design.steps.tolist()],
            "timings": {"read": round(time.monotonic() - started, 2)},
        }
        return publish_profile(request, corpus, workspace, design, panel.outcomes, facts)


@contextmanager
def claim_profile_folder(workspace: Workspace, request: Request, corpus: Corpus) -> Iterator[None]:
    """Check that the output folder may be written, and lock it against other runs for the `with` block."""
    output = workspace.output

    def is_same_request(manifest: AnyManifest) -> bool:
        return (manifest["settings"], manifest["input"]) == (request.settings, {"files": list(corpus.files)})

    publishing.check_inputs(output, [], corpus.files)
    publishing.check_output(output, [], request.overwrite, is_same_request, publishing.PROFILE)
    check_replaceable(
        storage.join(output, profile_format.PICTURE), "a profile's picture", partial(_is_our_picture, output)
    )
    with publishing.claim_output(workspace):
        # Check again, since another run may have finished just before the claim.
        publishing.check_output(output, [], request.overwrite, is_same_request, publishing.PROFILE)
        yield


def _is_our_picture(output: str, content: bytes) -> bool:
    """Return whether a run of this command wrote the picture `content` in `output`, so it may be replaced.

    Either its signature or its hash in the manifest shows that. Both are needed: the first release signed no
    picture, and a run that was cut short lists none in a manifest.
    """
    manifest = profile_format.manifest_or_none(output)
    listed_hashes = [shard["sha256"] for shard in all_shards(manifest)] if manifest else []
    return SIGNATURE.encode() in content or hashlib.sha256(content).hexdigest() in listed_hashes


def publish_profile(
    request: Request,
    corpus: Corpus,
    workspace: Workspace,
    design: Design,
    outcomes: Floats,
    facts: AnyManifest,
    staged: Sequence[StagedFile] = (),
) -> ProfileResult:
    """Estimate the profile, and write its tables, picture and manifest to the output folder.

    Args:
        request: The run's settings.
        corpus: The input, whose files the manifest lists.
        workspace: The output folder, which the caller has claimed.
        design: The checked design.
        outcomes: The outcomes, of shape (units, checkpoints).
        facts: Entries for the manifest: at least "checkpoints", and the "counts" and "timings" so far.
        staged: Other files to publish with the profile, such as the panel's shards.
    """
    started = time.monotonic()
    estimates = estimate_profile(design, outcomes, request.seed)
    label = "Effect on log-likelihood (nats)" if request.scoring else "Effect on the outcome"
    files = [
        workspace.stage("profile", "00000", estimates.profile),
        workspace.stage("summary", "00000", estimates.summary),
        workspace.stage_file(profile_format.PICTURE, draw_profile(estimates, label)),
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
        "parallel_trends": None if trends is None else trends._asdict(),
    }
    fingerprints = (entry["fingerprint"] for entry in facts["checkpoints"] if "fingerprint" in entry)
    pieces = [checkpoint_score_store(workspace).piece_folder(fingerprint) for fingerprint in fingerprints]
    publishing.publish(workspace, {workspace.output: manifest}, files, pieces)
    return ProfileResult(manifest, estimates)
