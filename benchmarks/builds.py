"""Whole builds, run as a user runs them, with their wall time, arithmetic and memory."""

import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from causal_ate import Table

_CHECKOUT = Path(__file__).parent.parent
_SECONDS_PER_UNIT = {"s": 1, "min": 60, "h": 3600}


@dataclass(frozen=True)
class Build:
    folder: Path
    seconds: float
    flops: float
    memory_gb: list[float]  # once a second

    @property
    def table(self) -> Table:
        return Table.load(self.folder)

    @property
    def peak_gb(self) -> float:
        return max(self.memory_gb)

    @property
    def model_seconds(self) -> float:
        """The seconds that the build spent in its stages that run models."""
        timings = self.table.manifest["timings"]
        return float(sum(timings.get(stage, 0) for stage in ("screen", "survey", "measure")))

    @property
    def passes(self) -> tuple[int, int]:
        """The passes of the masked LM, and those of the classifier in either direction."""
        work = self.table.manifest["work"]
        return work["mlm_passes"], work["classifier_passes"] + work.get("backward_passes", 0)


@dataclass(frozen=True)
class DryRun:
    passes: tuple[int, int]
    seconds: float


@dataclass(frozen=True)
class Bench:
    corpora: Path
    work: Path
    untimed_dtype: str = "auto"

    @property
    def environment(self) -> dict[str, str]:
        return os.environ | {"PYTHONPATH": str(_CHECKOUT / "src")}

    def build(self, name: str, *flags: str, resume: bool = False) -> Build:
        """Run a build into the work folder `name`, and return it with its time, FLOPs and memory."""
        folder, count = self.work / name, self.work / "flops.txt"
        if not resume:
            shutil.rmtree(folder, ignore_errors=True)
        script = _CHECKOUT / "benchmarks" / "arithmetic.py"
        command = [sys.executable, "-P", str(script), str(count), "build", f"--output={folder}", *flags]
        started, memory = time.monotonic(), []
        process = psutil.Popen(command, stdout=sys.stderr, env=self.environment)
        while process.poll() is None:
            with suppress(psutil.Error):
                memory.append(process.memory_info().rss / 1e9)
                process.wait(1)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        return Build(folder, time.monotonic() - started, float(count.read_text()), memory)

    def dry_run(self, *flags: str) -> DryRun:
        """Run a build with `--dry-run`, and return the passes and the time that it forecasts."""
        command = [
            sys.executable,
            "-P",
            "-m",
            "causal_ate",
            "build",
            f"--output={self.work / 'dry'}",
            "--dry-run",
        ]
        printed = subprocess.check_output([*command, *flags], env=self.environment, text=True)
        print(printed, file=sys.stderr)
        ((mlm, classifier),) = re.findall(r"up to ([\d,]+) of the masked LM, ([\d,]+)", printed)
        ((amount, unit),) = re.findall(r"Estimated time +([\d.]+) (\w+)", printed)
        passes = int(mlm.replace(",", "")), int(classifier.replace(",", ""))
        return DryRun(passes, float(amount) * _SECONDS_PER_UNIT[unit])

    def untimed(self, name: str, *flags: str) -> Path:
        """Return the folder of the table `name`, building it only if no earlier run did."""
        folder = self.work / name
        if not (folder / "manifest.json").exists():
            self.build(name, f"--dtype={self.untimed_dtype}", *flags, resume=True)
        return folder
