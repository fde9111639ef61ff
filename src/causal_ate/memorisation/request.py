"""The settings of one run of `causal-ate memorisation`, and the parsing of its checkpoints."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from causal_ate.corpus import ReadOptions
from causal_ate.errors import UsageError
from causal_ate.memorisation.design import check_size
from causal_ate.runtime import storage

_STEPS = re.compile(r"\s*\d{1,15}\s*(,\s*\d{1,15}\s*)*")
_EXAMPLE = "as in 0,100,200=run/checkpoint-{step} or 1000=EleutherAI/pythia-70m@step1000"


class NamedCheckpoint(NamedTuple):
    """A checkpoint as the user named it, before it is resolved to a model's files."""

    step: int
    name: str  # a folder or a hub name
    revision: str | None  # a hub model's branch, tag or commit, if the user gave one


@dataclass(frozen=True)
class Scoring:
    """The checkpoints that score the texts, and how and where they run."""

    checkpoints: tuple[NamedCheckpoint, ...]  # sorted by step
    device: str = "auto"
    dtype: str = "float32"
    trust_remote_code: bool = False
    max_rejected: float | None = None
    beam_options: tuple[str, ...] = ()


@dataclass(frozen=True)
class Request:
    """The inputs, output and settings of one memorisation profile."""

    inputs: tuple[str, ...]  # files, folders or globs
    output: str
    reading: ReadOptions
    scoring: Scoring | None = None  # None if the inputs are a ready panel
    pool: bool = False  # whether to merge the cohorts that lie between the same two checkpoints
    seed: int = 0
    overwrite: bool = False

    @property
    def settings(self) -> dict[str, Any]:
        """The settings that the manifest records: the columns' names, `pool`, `seed` and any `dtype`."""
        columns = dict(self.reading.wanted)
        precision = {"dtype": self.scoring.dtype} if self.scoring else {}
        return columns | precision | {"pool": self.pool, "seed": self.seed}


def parse_checkpoints(values: Sequence[str]) -> tuple[NamedCheckpoint, ...]:
    """Parse the values of the `checkpoint` setting, and return the checkpoints sorted by step.

    Each value is STEPS=MODEL, where MODEL may hold {step} and may end in @REVISION. A step or a model that
    comes twice raises a UsageError, as do fewer than two checkpoints.
    """
    checkpoints = [checkpoint for value in values for checkpoint in _parse_value(value)]
    checkpoints.sort(key=lambda checkpoint: checkpoint.step)
    for first, second in pairwise(checkpoints):
        if first.step == second.step:
            raise UsageError(
                f"`checkpoint` has a duplicate step, {first.step}: {first.name} and {second.name}. "
                "Give each step once."
            )
    step_by_model: dict[tuple[str, str | None], int] = {}
    for step, name, revision in checkpoints:
        if (earlier := step_by_model.setdefault((name.rstrip("/"), revision), step)) != step:
            raise UsageError(
                f"`checkpoint` gives {name} for both step {earlier} and step {step}. "
                f"Give each step its own model, {_EXAMPLE}."
            )
    if len(checkpoints) < 2:
        raise UsageError(
            f"Texts need `checkpoint` for two or more steps, one of them before training, {_EXAMPLE}."
        )
    check_size(1, len(checkpoints))
    return tuple(checkpoints)


def _parse_value(value: str) -> list[NamedCheckpoint]:
    """Parse one STEPS=MODEL value into a checkpoint for each step, with {step} filled in."""
    steps, _, model = value.partition("=")
    if not _STEPS.fullmatch(steps) or not model.strip():
        raise UsageError(f"`checkpoint` {value[:200]!r} is not STEPS=MODEL. Write it {_EXAMPLE}.")
    # The step goes in as it was typed, so 0100 finds checkpoint-0100.
    return [_named_checkpoint(int(step), model.replace("{step}", step.strip())) for step in steps.split(",")]


def _named_checkpoint(step: int, model: str) -> NamedCheckpoint:
    """Return the checkpoint at `step` for `model`, a folder or a hub name with an optional @REVISION."""
    # The shell does not expand a ~ that follows STEPS=.
    model = os.path.expanduser(model)
    if not storage.is_local(model) or os.path.isdir(model):
        return NamedCheckpoint(step, model, None)
    name, _, revision = model.partition("@")
    if os.path.isdir(name):
        raise UsageError(f"`checkpoint` {model}: {name} is a folder, which has no revisions. Leave out @.")
    return NamedCheckpoint(step, name, revision or None)
