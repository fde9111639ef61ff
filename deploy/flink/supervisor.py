"""Starts the cluster, and keeps it up for one build."""

import json
import os
import re
import socket
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

from failure import ClusterError
from installation import BIN
from layout import MASTER, NODES, Layout
from processes import Processes

_START_SECONDS = 180
_POLL_SECONDS = 0.5
_RESTARTS = 3
_LOG_LINES = 40


def run_build(command: Sequence[str | Path], beam_options: Sequence[str], logs: Path) -> int:
    """Start the cluster, run `command` with the Beam options, stop it, and return the exit status."""
    # A pool starts its workers with the `python` on PATH.
    environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "OMP_NUM_THREADS": "1"}
    with (
        tempfile.TemporaryDirectory(prefix="flink-", ignore_cleanup_errors=True) as scratch,
        Processes(logs, environment) as processes,
    ):
        layout = Layout(Path(scratch), archive=logs / "jobs")
        layout.write_files()
        for name, server in layout.commands().items():
            processes.start(name, server)
        job_endpoint = _wait_until_ready(layout, processes)
        print(f"Flink is up at http://{MASTER}:{layout.rest_port}, with logs in {logs}", file=sys.stderr)
        options = [*layout.beam_options(job_endpoint), *beam_options]
        processes.start("build", [*command, *options], logged=False)
        return _supervise(layout, processes)


def _wait_until_ready(layout: Layout, processes: Processes) -> str:
    """Wait for the cluster to start, and return the job server's address."""
    deadline = time.monotonic() + _START_SECONDS
    log, restarts = processes.log("job-server"), Counter[str]()
    while not (
        _is_ready(layout) and (endpoints := re.findall(r"JobService started on (\S+)\n", log.read_text()))
    ):
        _replace_ended(layout, processes, restarts)
        if time.monotonic() > deadline:
            raise ClusterError(f"No cluster after {_START_SECONDS} s. See {processes.log('*')}.")
        time.sleep(_POLL_SECONDS)
    return str(endpoints[-1])


def _is_ready(layout: Layout) -> bool:
    """Return whether every worker pool is listening and every TaskManager has registered."""
    try:
        for host in NODES.values():
            socket.create_connection((host, layout.pool_port), timeout=5).close()
        with closing(HTTPConnection(MASTER, layout.rest_port, timeout=5)) as rest:
            rest.request("GET", "/overview")
            return bool(json.load(rest.getresponse()).get("slots-total") == len(NODES))
    except OSError:
        return False


def _supervise(layout: Layout, processes: Processes) -> int:
    """Wait for the build to end, replacing dead TaskManagers, and return its exit status.

    A restarted job needs all its task slots. The other servers hold its state, so they cannot be replaced.
    """
    restarts: Counter[str] = Counter()
    while "build" not in (ended := processes.ended()):
        _replace_ended(layout, processes, restarts, "taskmanager")
        time.sleep(_POLL_SECONDS)
    status = ended["build"]
    return status if status >= 0 else 128 - status


def _replace_ended(layout: Layout, processes: Processes, restarts: Counter[str], kind: str = "") -> None:
    """Restart the ended servers whose names start with `kind`, as Kubernetes or systemd would.

    Raise `ClusterError` if another kind has ended, or one has ended too often.
    """
    for name, status in processes.ended().items():
        if name == "build":
            continue
        restarts[name] += 1
        if not name.startswith(kind) or restarts[name] > _RESTARTS:
            log = processes.log(name)
            last = "\n".join(log.read_text(errors="replace").splitlines()[-_LOG_LINES:])
            raise ClusterError(f"{name} ended with status {status}. {log} ends:\n{last}")
        print(f"{name} ended with status {status}. Starting it again.", file=sys.stderr)
        processes.start(name, layout.commands()[name])
