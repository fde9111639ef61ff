"""Builds that are cut short never lose finished work, and never leave a wrong table."""

import errno
import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

import causal_ate
from causal_ate import Table, TableError, UsageError
from causal_ate.runtime import storage
from causal_ate.table import publishing
from commands import COMMAND, assert_same, build, refusal, run

MIDWAY = 15  # of the classifier's calls


@pytest.fixture(scope="module")
def arguments(corpus, flags):
    return [corpus, *flags, "--classifier", "stalling:score"]


@pytest.fixture(scope="module")
def listed(tmp_path_factory, corpus):
    """Return arguments that use no masked LM, which each new process would take seconds to load."""
    (words := tmp_path_factory.mktemp("listed") / "words.txt").write_text("thing\nperson\n")
    return [corpus, "--replace-with", words, "--max-contexts", "all", "--classifier", "stalling:score"]


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory, arguments):
    return build(tmp_path_factory.mktemp("whole") / "out", *arguments)


@contextmanager
def started(output, *arguments, **variables):
    variables |= {"STALL_AT": str(MIDWAY), "STALL_SIGN": f"{output}.stalled"}
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
    with subprocess.Popen(
        [*COMMAND, "build", "--output", output, *arguments],
        env=os.environ | variables | {"PYTHONPATH": path},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A shell ignores Ctrl-C in its background jobs, and children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def wait_for_stall(process, output):
    while not os.path.exists(f"{output}.stalled"):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.1)


@pytest.fixture(scope="module")
def killed(tmp_path_factory, arguments):
    output = tmp_path_factory.mktemp("killed") / "out"
    with started(output, *arguments) as process:
        wait_for_stall(process, output)
    return output


def test_a_killed_build_is_no_table_and_resumes(tmp_path, killed, arguments, uninterrupted):
    with pytest.raises(TableError, match="run that build again"):
        Table.load(killed)
    table = build(shutil.copytree(killed, tmp_path / "out"), *arguments)
    assert_same(table, uninterrupted)
    resumed, masks = table.manifest["work"]["masks_resumed"], table.manifest["counts"]["masks"]
    assert 0 < resumed < masks
    assert table.manifest["work"]["mlm_passes"] <= masks - resumed


def test_damaged_work_is_done_again(tmp_path, killed, arguments, uninterrupted):
    folder = shutil.copytree(killed, tmp_path / "out")
    for piece in (folder / "_work" / "pieces").rglob("*.parquet"):
        piece.write_bytes(piece.read_bytes()[:-30])
    assert "are damaged, so their work is done again" in run("build", "--output", folder, *arguments).err
    assert Table.load(folder).manifest["work"]["masks_resumed"] == 0
    assert_same(folder, uninterrupted)


@pytest.mark.parametrize("change", ["setting", "corpus", "model"])
def test_other_work_is_never_mixed_in(tmp_path, killed, arguments, tiny_mlm, change):
    if change == "setting":
        other = ["--top-k", "4"]
    elif change == "corpus":
        other = [tmp_path / "more.csv"]
        other[0].write_text("text,label\nthe end,0\n")
    else:
        other = ["--mlm", shutil.copytree(tiny_mlm, tmp_path / "mlm")]
        (other[1] / "config.json").write_text((other[1] / "config.json").read_text().replace("gelu", "relu"))
    outcome = run(
        "build", "--output", shutil.copytree(killed, tmp_path / "out"), *arguments, *other, "--dry-run"
    )
    assert "holds work for other input or settings" in outcome.err
    assert "already measured" not in outcome.err


def test_a_second_build_is_kept_out_and_ctrl_c_says_how_to_resume(tmp_path, built, listed):
    output = shutil.copytree(built, tmp_path / "out")
    with started(output, *listed, "--overwrite") as process:
        wait_for_stall(process, output)
        assert "Another build is writing" in refusal("build", "--output", output, *listed, "--overwrite")
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
        assert "run the same command again to resume" in process.stderr.read()
    assert_same(output, built, tolerance=0)


def test_a_worker_that_dies_ends_the_run_with_advice(tmp_path, listed):
    beam = ["--", "--direct_num_workers", "1", "--direct_running_mode", "multi_processing"]
    with started(tmp_path / "out", *listed, *beam, STALL_BY="dying") as process:
        _, message = process.communicate(timeout=300)
    assert process.returncode == 1
    assert "A worker process died" in message
    assert "run the same command again" in message
    assert "Traceback" not in message


@pytest.mark.parametrize("mode", ["multi_threading", "multi_processing"])
def test_local_workers_are_served_on_loopback_only(mode):
    def listening():
        sockets = psutil.Process().net_connections()
        return {each.laddr for each in sockets if each.status == psutil.CONN_LISTEN}

    before, seen = listening(), set()
    with ThreadPoolExecutor(1) as pool:
        beam = {"direct_running_mode": mode, "direct_num_workers": 1}
        # With no word to measure, the build ends after its first job.
        building = pool.submit(
            causal_ate.build,
            ["a b"],
            classifier=lambda texts: [0] * len(texts),
            replace_with=["c"],
            beam_options=beam,
            progress=False,
        )
        while not wait([building], 0.02).done:
            seen |= listening() - before
    with pytest.raises(UsageError, match="nothing to measure"):
        building.result()
    assert len({address.port for address in seen}) >= 4
    assert {address.ip.removeprefix("::ffff:") for address in seen} <= {"127.0.0.1", "::1"}


@pytest.mark.parametrize("place", ["/pieces/", "out/words/", "out/manifest.json"])
def test_a_full_disk_leaves_the_old_table_whole(tmp_path, monkeypatch, built, corpus, flags, place):
    output = shutil.copytree(built, tmp_path / "out")
    write = storage.write_bytes

    def write_until_full(location, content):
        if place in location:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(location, content)

    monkeypatch.setattr(storage, "write_bytes", write_until_full)
    outcome = run("build", corpus, "--output", output, *flags, "--seed", "1", "--overwrite")
    assert (outcome.status, "No space left" in outcome.err) == (1, True)
    assert_same(output, built, tolerance=0)
    assert storage.names_in(f"{output}/words") == storage.names_in(f"{built}/words")


def test_a_build_cut_short_just_after_its_manifest_can_be_run_again(
    tmp_path, monkeypatch, built, corpus, flags
):
    with monkeypatch.context() as patch:
        patch.setattr(publishing, "_sweep", lambda folder: 1 / 0)
        assert run("build", corpus, "--output", tmp_path / "out", *flags).status == 1
    assert "--overwrite" in refusal("build", corpus, "--output", tmp_path / "out", *flags, "--seed", "1")
    table = build(tmp_path / "out", corpus, *flags)
    assert table.manifest["work"]["mlm_passes"] == 0
    assert_same(table, built)


def test_a_function_that_fails_midway_says_how_to_resume(tmp_path, monkeypatch, arguments):
    monkeypatch.setattr("stalling.calls", 0)
    monkeypatch.setenv("STALL_AT", str(MIDWAY))
    monkeypatch.setenv("STALL_BY", "raising")
    outcome = run("build", "--output", tmp_path / "out", *arguments)
    assert outcome.status == 1
    assert "the model is broken" in outcome.err
    assert "run the same command again" in outcome.err
