"""The cluster's addresses and settings, and the command that starts each of its processes."""

import itertools
import random
import socket
from pathlib import Path

from failure import ClusterError
from installation import BIN, FLINK_JARS, HERE, JOB_SERVER_JARS, LOOPBACK_JAR

MASTER = "127.0.0.1"
# Each stands for one machine, with a TaskManager and a worker pool.
NODES = {"1": "127.0.0.2", "2": "127.0.0.3"}
# A job has one pool address for all TaskManagers, so each resolves this name to its own node. They cannot
# share a pool: both call their first worker "1-1", and would stop each other's.
_POOL_NAME = "worker-pool"

# Below those that a system hands out by itself. One of those could be taken while Java starts.
_PORTS = range(20_000, 32_768)

_OPENED = ("lang", "net", "io", "nio", "text", "time", "util", "util.concurrent", "util.concurrent.atomic")
_JAVA_OPTIONS = (
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",  # the cores are for the models, not for Java's optimiser
    "-Djava.net.preferIPv4Stack=true",
    "--add-opens=java.base/sun.nio.ch=ALL-UNNAMED",
    *(f"--add-opens=java.base/java.{package}=ALL-UNNAMED" for package in _OPENED),
)

_SETTINGS = {
    "jobmanager.rpc.address": MASTER,
    "jobmanager.bind-host": MASTER,
    "rest.address": MASTER,
    "rest.bind-address": MASTER,
    "taskmanager.numberOfTaskSlots": 1,
    # Flink's start scripts would work these out.
    "taskmanager.cpu.cores": 1,
    "taskmanager.memory.task.heap.size": "768m",
    "taskmanager.memory.task.off-heap.size": "256m",
    "taskmanager.memory.framework.heap.size": "128m",
    "taskmanager.memory.framework.off-heap.size": "128m",
    "taskmanager.memory.managed.size": "256m",
    # By default each shuffle takes 16 MB at once, and BuildTable has dozens of small ones in one job.
    "taskmanager.network.sort-shuffle.min-buffers": 128,
    "taskmanager.memory.network.min": "512m",
    "taskmanager.memory.network.max": "512m",
    "taskmanager.memory.jvm-metaspace.size": "256m",
    "taskmanager.memory.jvm-overhead.min": "192m",
    "taskmanager.memory.jvm-overhead.max": "192m",
    # Beam ignores --environment_cache_millis unless its classes come from Flink's own class path.
    "classloader.resolve-order": "parent-first",
    # Without checkpoints, Flink's default is never to restart a job.
    "restart-strategy.type": "fixed-delay",
    "restart-strategy.fixed-delay.attempts": 10,  # one lost TaskManager can use several
    "restart-strategy.fixed-delay.delay": "5s",
    # So that a dead TaskManager is noticed before the job is restarted on it.
    "heartbeat.interval": "1s",
}


class Layout:
    def __init__(self, scratch: Path, archive: Path) -> None:
        self._scratch, self._archive = scratch, archive
        self._rpc_port, self.rest_port, self.pool_port = _free_ports(3)

    def write_files(self) -> None:
        """Write Flink's configuration, and a hosts file for each address, to the scratch folder."""
        settings = _SETTINGS | {
            "jobmanager.rpc.port": self._rpc_port,
            "rest.port": self.rest_port,
            "jobmanager.archive.fs.dir": self._archive.as_uri(),
        }
        (self._scratch / "config.yaml").write_text("".join(f"{k}: {v}\n" for k, v in settings.items()))
        for host in (MASTER, *NODES.values()):
            names = f"{MASTER} localhost {socket.gethostname()}\n{host} {_POOL_NAME}\n"
            (self._scratch / f"hosts-{host}").write_text(names)

    def commands(self) -> dict[str, list[str]]:
        """Return the command that starts each of the cluster's processes, by the process's name."""
        commands = {
            "jobmanager": self._flink(MASTER, "entrypoint.StandaloneSessionClusterEntrypoint"),
            "job-server": [
                *self._java(MASTER, JOB_SERVER_JARS),
                "org.apache.beam.runners.flink.FlinkJobServerDriver",
                f"--flink-master={MASTER}:{self.rest_port}",
                f"--job-host={MASTER}",
                "--job-port=0",
                "--artifact-port=0",
                "--expansion-port=0",
                f"--artifacts-dir={self._scratch / 'artifacts'}",
            ],
        }
        for node, host in NODES.items():
            commands[f"taskmanager-{node}"] = [
                *self._flink(host, "taskexecutor.TaskManagerRunner"),
                f"-Dtaskmanager.host={host}",
                f"-Dtaskmanager.bind-host={host}",
            ]
            pool = [BIN / "python", HERE / "worker_pool.py", f"{host}:{self.pool_port}"]
            commands[f"worker-pool-{node}"] = list(map(str, pool))
        return commands

    def beam_options(self, job_endpoint: str) -> list[str]:
        return [
            "--runner=PortableRunner",
            f"--job_endpoint={job_endpoint}",
            "--environment_type=EXTERNAL",
            f"--environment_config={_POOL_NAME}:{self.pool_port}",
            "--environment_cache_millis=60000",
            f"--parallelism={len(NODES)}",
        ]

    def _flink(self, host: str, main: str) -> list[str]:
        """Return the command that runs Flink's class `main` on `host`."""
        return [
            *self._java(host, FLINK_JARS, JOB_SERVER_JARS),
            f"-Dlog4j.configurationFile={HERE / 'log4j2.properties'}",
            f"org.apache.flink.runtime.{main}",
            f"--configDir={self._scratch}",
        ]

    def _java(self, host: str, *folders: Path) -> list[str]:
        """Return the start of a Java command for `host`, with the jars of `folders` on its class path."""
        return [
            "java",
            "-Xmx1g",
            *_JAVA_OPTIONS,
            f"-Djava.io.tmpdir={self._scratch}",
            f"-Djdk.net.hosts.file={self._scratch / f'hosts-{host}'}",
            f"--class-path={LOOPBACK_JAR}:" + ":".join(str(folder / "*") for folder in folders),
        ]


def _free_ports(count: int) -> list[int]:
    """Return `count` random ports that are free on every address of the cluster."""
    for host in NODES.values():
        try:
            socket.create_server((host, 0)).close()
        except OSError as error:
            advice = f"On macOS, add it with `sudo ifconfig lo0 alias {host}`."
            raise ClusterError(f"Cannot listen on the loopback address {host}. {advice}") from error
    ports = (port for port in random.sample(_PORTS, len(_PORTS)) if _is_free(port))
    return list(itertools.islice(ports, count))


def _is_free(port: int) -> bool:
    try:
        for host in (MASTER, *NODES.values()):
            socket.create_server((host, port)).close()
    except OSError:
        return False
    return True
