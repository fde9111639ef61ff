"""What `causal-ate memorisation` is asked to do."""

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
    step: int
    name: str  # a folder or a hub name
    revision: str | None


@dataclass(frozen=True)
class Scoring:
    checkpoints: tuple[NamedCheckpoint, ...]  # by step
    device: str = "auto"
    dtype: str = "float32"
    trust_remote_code: bool = False
    max_rejected: float | None = None
    beam_options: tuple[str, ...] = ()


@dataclass(frozen=True)
class Request:
    inputs: tuple[str, ...]
    output: str
    reading: ReadOptions
    scoring: Scoring | None = None  # None if the inputs are a ready panel
    pool: bool = False
    seed: int = 0
    overwrite: bool = False

    @property
    def settings(self) -> dict[str, Any]:
        columns = dict(self.reading.wanted)
        precision = {"dtype": self.scoring.dtype} if self.scoring else {}
        return columns | precision | {"pool": self.pool, "seed": self.seed}


def parse_checkpoints(values: Sequence[str]) -> tuple[NamedCheckpoint, ...]:
    """From values of `checkpoint`: STEPS=MODEL, where MODEL may hold {step} and end in @REVISION."""
    checkpoints = sorted((found for value in values for found in _parse(value)), key=lambda each: each.step)
    for first, second in pairwise(checkpoints):
        if first.step == second.step:
            raise UsageError(
                f"`checkpoint` has a duplicate step, {first.step}: {first.name} and {second.name}. "
                "Give each step once."
            )
    steps: dict[tuple[str, str | None], int] = {}
    for step, name, revision in checkpoints:
        if (earlier := steps.setdefault((name.rstrip("/"), revision), step)) != step:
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


def _parse(value: str) -> list[NamedCheckpoint]:
    steps, _, model = value.partition("=")
    if not _STEPS.fullmatch(steps) or not model.strip():
        raise UsageError(f"`checkpoint` {value[:200]!r} is not STEPS=MODEL. Write it {_EXAMPLE}.")
    # The step goes in as it was typed, so 0100 finds checkpoint-0100.
    return [_named(int(step), model.replace("{step}", step.strip())) for step in steps.split(",")]


def _named(step: int, model: str) -> NamedCheckpoint:
    # The shell leaves a ~ after STEPS= alone.
    model = os.path.expanduser(model)
    if not storage.is_local(model) or os.path.isdir(model):
        return NamedCheckpoint(step, model, None)
    name, _, revision = model.partition("@")
    if os.path.isdir(name):
        raise UsageError(f"`checkpoint` {model}: {name} is a folder, which has no revisions. Leave out @.")
    return NamedCheckpoint(step, name, revision or None)
