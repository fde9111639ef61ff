"""How much sooner four workers finish than one, with a classifier that sleeps a fixed time for each text.

Sleeping needs no core, so this measures how well the work is spread, whatever the machine.
"""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pandas as pd

from benchmarks.builds import Bench
from benchmarks.report import show_table
from benchmarks.scale import zipf_corpus
from causal_ate import Table

# What one worker sleeps in all, which must be long enough to hide the start of the workers.
_SECONDS_OF_SLEEP = float(os.environ.get("CAUSAL_ATE_SLEEP_SECONDS", 1200))
_FOUR = ["--", "--direct_num_workers=4", "--direct_running_mode=multi_processing"]
_JOBS = {
    "probe --search 20": ["probe", "--search=20"],
    "build --strongest 50": ["build", "--strongest=50", "--min-count=5"],
}
_CLASSIFIER = """
import os
import re
import time

def score(texts):
    time.sleep(float(os.environ["SECONDS_PER_TEXT"]) * len(texts))
    return [0.9 if re.search(r"w\\d*[49]9\\b", text) else 0.1 for text in texts]
"""


class _Run(NamedTuple):
    table: Table
    seconds: float

    @property
    def texts(self) -> int:
        """The number of texts that the classifier scored."""
        return int(self.table.manifest["work"]["classifier_passes"])


def workers(bench: Bench) -> None:
    """Measure the speed-up of four local workers over one, for a search and for a screened build."""
    zipf_corpus(bench.work / "zipf-4000.parquet", 4000)
    (bench.work / "sleeper.py").write_text(_CLASSIFIER)
    (bench.work / "neutral.txt").write_text("person\nthing\n")
    pauses = {job: _SECONDS_OF_SLEEP / _run(bench, job, 0, 1).texts for job in _JOBS}
    with ThreadPoolExecutor(len(_JOBS)) as background:
        alone = {job: background.submit(_run, bench, job, pauses[job], 1) for job in _JOBS}
        together = {job: _run(bench, job, pauses[job], 4) for job in _JOBS}
    rows = []
    for job, four in together.items():
        one = alone[job].result()
        pd.testing.assert_frame_equal(four.table.to_pandas(), one.table.to_pandas(), rtol=0, atol=1e-9)
        pd.testing.assert_frame_equal(four.table.probes(), one.table.probes(), rtol=0, atol=1e-9)
        figures = (f"{figure:,.0f}" for figure in (one.texts, four.texts, one.seconds, four.seconds))
        rows.append([job, f"{1000 * pauses[job]:.0f}", *figures, f"{one.seconds / four.seconds:.2f}"])
    header = ["job", "ms a text", "texts, one", "texts, four", "seconds, one", "seconds, four", "ratio"]
    show_table("Four workers against one", header, rows)


def _run(bench: Bench, job: str, seconds_per_text: float, n_workers: int) -> _Run:
    """Run one job with the sleeping classifier, and return its table and wall time."""
    output = bench.work / f"workers-{_JOBS[job][0]}-{n_workers}"
    shutil.rmtree(output, ignore_errors=True)
    flags = ["zipf-4000.parquet", "--classifier=sleeper:score", "--replace-with=neutral.txt"]
    command = [sys.executable, "-m", "causal_ate", *_JOBS[job], *flags, f"--output={output}"]
    started = time.monotonic()
    subprocess.run(
        command + (_FOUR if n_workers > 1 else []),
        cwd=bench.work,
        env=bench.environment | {"SECONDS_PER_TEXT": str(seconds_per_text)},
        stdout=sys.stderr,
        check=True,
    )
    return _Run(Table.load(output), time.monotonic() - started)
