"""Child processes that are stopped together, each with whatever it started."""

import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_GRACE_SECONDS = 5.0


class Processes:
    """Keeps NAME.log and, while it runs, NAME.pid in `folder` for each process."""

    def __init__(self, folder: Path, environment: Mapping[str, str]) -> None:
        self._folder, self._environment = folder, environment
        self._running: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # A second Ctrl-C must not leave half a cluster behind.
        handlers = {number: signal.signal(number, signal.SIG_IGN) for number in STOP_SIGNALS}
        for process in self._running.values():
            _signal_group(process, signal.SIGTERM)
        deadline = time.monotonic() + _GRACE_SECONDS
        for name, process in self._running.items():
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(0, deadline - time.monotonic()))
            _signal_group(process, signal.SIGKILL)
            process.wait()
            (self._folder / f"{name}.pid").unlink(missing_ok=True)
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def start(self, name: str, command: Sequence[str | Path], logged: bool = True) -> None:
        """Start `command` as the process `name`, with its output in its log if `logged`."""
        if logged:
            # A restart adds to the log. A first start replaces that of an earlier cluster.
            with self.log(name).open("ab" if name in self._running else "wb") as log:
                self._spawn(name, command, log.fileno())
        else:
            self._spawn(name, command, None)

    def log(self, name: str) -> Path:
        """Return the path of the log of the process `name`."""
        return self._folder / f"{name}.log"

    def ended(self) -> dict[str, int]:
        """Return the exit status of each process that has ended, by name."""
        return {name: status for name, p in self._running.items() if (status := p.poll()) is not None}

    def _spawn(self, name: str, command: Sequence[str | Path], output: int | None) -> None:
        process = self._running[name] = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=self._environment,
            start_new_session=True,
        )
        (self._folder / f"{name}.pid").write_text(f"{process.pid}\n")


def _signal_group(process: subprocess.Popen[bytes], number: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, number)
