"""Wall times beside those of an earlier release, whose checkout `--release` names."""

import statistics
import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from benchmarks.builds import Bench
from benchmarks.corpora import SOURCES
from benchmarks.report import show_table, timed
from benchmarks.truth import TOXIC_BERT
from causal_ate.text.display import format_duration

_RUNS = 3
_FUNCTION = """
import causal_ate

def probe():
    causal_ate.probe(
        classifier=lambda texts: [0.9 if "idiot" in text else 0.1 for text in texts],
        words=["idiot", "teacher"],
        progress=False,
    )

probe()
"""
_AGAIN = f"{_FUNCTION}\nimport timeit\nprint(timeit.timeit(probe, number=5) / 5)"


def start(bench: Bench) -> None:
    """Short jobs, of whose time the start is a large part."""
    command = ["-m", "causal_ate", "probe", f"--classifier={TOXIC_BERT}", "--target=toxic"]
    timers: dict[str, Callable[[Bench], float]] = {
        "`probe` of toxic-bert": lambda code: timed(partial(_python, code, *command)),
        "A small probe of a function": lambda code: timed(partial(_python, code, "-c", _FUNCTION)),
        "The same, again in one process": lambda code: float(_python(code, "-c", _AGAIN)),
    }
    checkouts, rows = _checkouts(bench), []
    for code in checkouts:  # so that neither pays for compiling its source or for reading the weights first
        _python(code, *command)
    for name, timer in timers.items():
        runs = [[timer(code) for code in checkouts] for _ in range(_RUNS)]
        earlier, today = map(statistics.median, zip(*runs, strict=True))
        rows.append([name, f"{earlier:.2f}", f"{today:.2f}", f"{today / earlier:.2f}"])
    note = f"Seconds, as the median of {_RUNS} runs in turn."
    show_table("The start", ["", "earlier release", "this checkout", "ratio"], rows, note)


def strongest_ratio(bench: Bench) -> None:
    """All of OLID, once with each checkout."""
    flags = [*SOURCES["olid"].flags(bench.corpora), f"--classifier={TOXIC_BERT}", "--target=toxic"]
    flags += ["--strongest=100", "--no-probes"]
    rows, seconds = [], []
    for name, code in zip(("earlier release", "this checkout"), _checkouts(bench), strict=True):
        forecast, build = code.dry_run(*flags), code.build(f"strongest-ratio-{len(rows)}", *flags)
        seconds.append(build.seconds)
        times = map(format_duration, (build.seconds, forecast.seconds))
        rows.append([name, *times, f"{forecast.seconds / build.seconds:.2f}", f"{build.flops / 1e12:.0f}"])
    show_table(
        "--strongest 100",
        ["", "time", "forecast", "forecast over time", "TFLOP"],
        rows,
        f"This checkout took {seconds[1] / seconds[0]:.2f} of the earlier release's time.",
    )


def _checkouts(bench: Bench) -> tuple[Bench, Bench]:
    """Return the bench for the earlier release, and then for this checkout."""
    if bench.release is None or not (bench.release / "src" / "causal_ate").is_dir():
        raise SystemExit("This benchmark needs --release, with the folder of an earlier release's checkout.")
    return replace(bench, checkout=bench.release), bench


def _python(code: Bench, *arguments: str) -> str:
    return subprocess.check_output([sys.executable, "-P", *arguments], env=code.environment, text=True)
