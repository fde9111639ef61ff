"""Builds on a real Flink cluster, through deploy/flink/run.py.

CAUSAL_ATE_FLINK_CORPUS and CAUSAL_ATE_FLINK_FLAGS choose another corpus and other build flags, and
CAUSAL_ATE_FLINK_SECONDS another time limit for each build.
"""

import ipaddress
import json
import os
import re
import runpy
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import psutil
import pytest

import commands
from causal_ate import Table
from made_checkpoints import save_checkpoint
from tiny_models import save_slower_mlm

pytestmark = pytest.mark.flink

PROJECT = Path(__file__).parents[2]
RUN = [sys.executable, PROJECT / "deploy/flink/run.py"]
CORPUS = os.environ.get("CAUSAL_ATE_FLINK_CORPUS", PROJECT / "examples/comments.csv")
SECONDS = float(os.environ.get("CAUSAL_ATE_FLINK_SECONDS", 1800))


class FlinkBuild:
    """One run of the script, with every process and listening address that it was seen to have."""

    def __init__(self, folder, *flags):
        self.output, self.logs = folder / "table", folder / "logs"
        self.script = psutil.Popen([*RUN, "--output", self.output, "--logs", self.logs, *flags])
        self.processes, self.addresses = set(), set()
        self._deadline = time.monotonic() + SECONDS

    def wait_for(self, condition):
        next_look = 0
        while not condition():
            assert self.script.poll() is None or condition(), f"The script ended early. See {self.logs}."
            assert time.monotonic() < self._deadline, f"Out of time. See {self.logs}."
            if time.monotonic() > next_look:
                self._look()
                next_look = time.monotonic() + 2
            time.sleep(0.05)
        self._look()

    def finish(self):
        """Return the exit status, after checking that the cluster was private and is gone."""
        self.wait_for(lambda: self.script.poll() is not None)
        assert len(self.processes) >= 6
        assert [process for process in self.processes if is_alive(process)] == []
        assert self.addresses
        assert [address for address in self.addresses if not is_loopback(address)] == []
        return self.script.returncode

    def stored_masks(self):
        return sum(int(path.name.partition("-")[0]) for path in self.output.glob("_work/pieces/**/*.parquet"))

    def stages(self):
        """Return Flink's record of each stage, job by job. A stage's name lists the steps fused in it."""
        jobs = sorted((self.logs / "jobs").iterdir(), key=lambda path: path.stat().st_mtime)
        entries = [entry for job in jobs for entry in json.loads(job.read_text())["archive"]]
        replies = (json.loads(entry["json"]) for entry in entries)
        return [reply for reply in replies if "maxParallelism" in reply and "subtasks" in reply]

    def model_subtasks(self):
        """Return the subtasks of the last stage that measured masks."""
        *_, stage = (s for s in self.stages() if "MeasureMasks" in s["name"] and "Models" in s["name"])
        return stage["subtasks"]

    def probe_subtasks(self):
        """Return the subtasks of the rounds that scored probes.

        Round 0 is left out. It is the masked LM's, which chooses where the probed words go.
        """
        stages = (s for s in self.stages() if re.search(r"probes.*Answer[1-9]", s["name"]))
        return [task for stage in stages for task in stage["subtasks"]]

    def _look(self):
        with suppress(psutil.NoSuchProcess):
            for process in self.script.children(recursive=True):
                self.processes.add(process)
                with suppress(psutil.NoSuchProcess):
                    sockets = process.net_connections("tcp")
                    self.addresses |= {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN}


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def is_loopback(address):
    return ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback


@contextmanager
def flink_build(folder, *flags):
    build = FlinkBuild(folder, *flags)
    try:
        yield build
    finally:
        if build.script.poll() is None:
            build.script.terminate()
            build.script.wait()
        for process in filter(is_alive, build.processes):
            process.kill()


def manifest(folder):
    return json.loads((folder / "manifest.json").read_text())


def assert_same_table(folder, expected_folder):
    table, expected = (
        Table.load(str(f)).to_pandas().sort_values("word", ignore_index=True)
        for f in (folder, expected_folder)
    )
    assert (expected["ate"].abs() > 1e-3).sum() >= 10
    lists = ["replacements", "replacement_shares"]
    pd.testing.assert_frame_equal(table.drop(columns=lists), expected.drop(columns=lists), rtol=0, atol=1e-5)
    # Shares rather than words, which rounding can reorder in a tie.
    shares = [np.concatenate(list(t["replacement_shares"].dropna())) for t in (table, expected)]
    np.testing.assert_allclose(*shares, rtol=0, atol=1e-5)
    assert manifest(folder)["counts"] == manifest(expected_folder)["counts"]
    assert len(Table.load(expected_folder).probes())
    commands.assert_same_probes(Table.load(folder), Table.load(expected_folder))


@pytest.fixture(scope="module")
def arguments(tmp_path_factory):
    if flags := os.environ.get("CAUSAL_ATE_FLINK_FLAGS"):
        return [CORPUS, *shlex.split(flags)]
    return [CORPUS, "--mlm", save_slower_mlm(tmp_path_factory.mktemp("mlm")), "--max-contexts", "all"]


@pytest.fixture(scope="module")
def local(tmp_path_factory, arguments):
    folder = tmp_path_factory.mktemp("local") / "table"
    commands.build(folder, *arguments)
    return folder


def test_both_taskmanagers_measure_and_probe_and_the_table_is_the_local_one(tmp_path, arguments, local):
    with flink_build(tmp_path, *arguments) as build:
        assert build.finish() == 0
    assert_same_table(build.output, local)
    for subtasks in (build.model_subtasks(), build.probe_subtasks()):
        pieces = Counter()
        for task in subtasks:  # each writes one record for each piece that it has finished
            pieces[task["taskmanager-id"]] += task["metrics"]["write-records"]
        assert len(pieces) == 2
        assert min(pieces.values()) > 0


def test_flink_restarts_the_job_when_a_taskmanager_is_killed_in_the_model_stage(tmp_path, arguments, local):
    with flink_build(tmp_path, *arguments) as build:
        build.wait_for(build.stored_masks)
        os.kill(int((build.logs / "taskmanager-1.pid").read_text()), signal.SIGKILL)
        assert build.stored_masks() < manifest(local)["counts"]["masks"], "The kill came too late."
        assert build.finish() == 0
    assert_same_table(build.output, local)
    assert any(task["attempt"] > 0 for task in build.model_subtasks())
    # What was stored before the kill did not run again.
    assert manifest(build.output)["work"]["mlm_passes"] < manifest(local)["work"]["mlm_passes"]


def test_build_table_in_a_users_pipeline_equals_the_commands_table(tmp_path, tiny_mlm):
    program, corpus = PROJECT / "examples/own_pipeline.py", PROJECT / "examples/comments.csv"
    joblib.dump(runpy.run_path(str(program))["fit"](pd.read_csv(corpus)), tmp_path / "model.joblib")
    flags = [corpus, "--mlm", tiny_mlm]
    # A cluster's precision, which a local CPU may not choose by itself.
    commands.build(tmp_path / "local", *flags, "--dtype=float32", "--classifier", tmp_path / "model.joblib")
    with flink_build(tmp_path, *flags, "--program", program) as build:
        assert build.finish() == 0
    assert_same_table(build.output, tmp_path / "local")


def test_a_memorisation_profile_is_the_local_one(tmp_path):
    for step in (0, 10, 20):
        save_checkpoint(tmp_path / f"checkpoint-{step}", seed=step)
    rows = [(f"text {n}, {'ab' * n}", ("", 10, 20)[n % 3]) for n in range(12)]
    texts = commands.write_corpus(tmp_path / "texts.csv", rows, ("text", "cohort"))
    flags = [texts, "--checkpoint", f"0,10,20={tmp_path}/checkpoint-{{step}}"]
    assert commands.run("memorisation", *flags, "--output", tmp_path / "local").status == 0
    with flink_build(tmp_path, "--memorisation", *flags) as build:
        assert build.finish() == 0
    on_flink, here = (pd.read_parquet(folder / "profile") for folder in (build.output, tmp_path / "local"))
    assert here["did"].abs().max() > 0.1
    pd.testing.assert_frame_equal(on_flink, here, atol=1e-3, rtol=0)


def test_ctrl_c_stops_the_cluster(tmp_path, arguments):
    with flink_build(tmp_path, *arguments) as build:
        build.wait_for((build.logs / "build.pid").exists)
        build.script.send_signal(signal.SIGINT)
        assert build.finish() == 130


def test_a_server_that_dies_as_it_starts_is_replaced_and_a_failed_build_keeps_its_status(tmp_path):
    with flink_build(tmp_path, CORPUS, "--no-such-flag") as build:
        build.wait_for((build.logs / "job-server.pid").exists)
        os.kill(int((build.logs / "jobmanager.pid").read_text()), signal.SIGKILL)
        assert build.finish() == 2


@pytest.mark.parametrize(
    ("present", "named", "not_named"), [("mvn", "Java 17", "Maven"), ("java", "Maven", "Java")]
)
def test_a_missing_prerequisite_is_named(tmp_path, present, named, not_named):
    (tmp_path / present).symlink_to(shutil.which(present))
    command = [*RUN, CORPUS, "--output", tmp_path / "table"]
    done = subprocess.run(command, env={"PATH": str(tmp_path)}, capture_output=True, text=True)
    assert done.returncode == 1
    assert f"{named} is missing" in done.stderr
    assert not_named not in done.stderr
