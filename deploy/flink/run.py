#!/usr/bin/env python3
"""Run `causal-ate build` or `memorisation` on a Flink cluster on this machine, then stop the cluster.

Needs Java 17 and Maven, and a Python that has causal-ate's dependencies.
"""

import argparse
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import NoReturn

import installation
import prerequisites
import supervisor
from failure import ClusterError
from processes import STOP_SIGNALS


def main(arguments: list[str]) -> int:
    """Install and start the cluster, run the command on it, and return the exit status."""
    parser = argparse.ArgumentParser(
        usage="%(prog)s CORPUS... --output DIR [--logs DIR] [--memorisation | --program FILE] "
        "[OPTIONS] [-- BEAM OPTIONS]",
        description=__doc__,
        allow_abbrev=False,
    )
    parser.add_argument("--output", required=True, metavar="DIR", help="the table's folder")
    parser.add_argument(
        "--logs",
        type=Path,
        metavar="DIR",
        help="for logs, process ids and Flink's record of each job (default: under build/flink/logs)",
    )
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--memorisation", action="store_true", help="run that command, and not a build")
    instead.add_argument(
        "--program",
        type=Path,
        metavar="FILE",
        help="a Python program to run in the command's place, with the cluster's Beam options at the end",
    )
    split = arguments.index("--") if "--" in arguments else len(arguments)
    options, build_arguments = parser.parse_known_args(arguments[:split])
    for number in STOP_SIGNALS:
        signal.signal(number, _stop)
    try:
        prerequisites.check()
        installation.install()
        command_arguments = [*build_arguments, "--output", options.output]
        name = "memorisation" if options.memorisation else "build"
        command: list[str | Path] = [installation.BIN / "causal-ate", name, *command_arguments, "--"]
        if options.program:
            command = [installation.BIN / "python", options.program, *command_arguments]
        return supervisor.run_build(command, arguments[split + 1 :], _log_folder(options.logs))
    except (ClusterError, OSError) as error:
        print(f"{parser.prog}: {error}", file=sys.stderr)
        return 1


def _log_folder(chosen: Path | None) -> Path:
    """Create and return the folder `chosen`, or else a new dated folder in the cache."""
    folder = (chosen or installation.CACHE / "logs").resolve()
    folder.mkdir(parents=True, exist_ok=True)
    return folder if chosen else Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=folder))


def _stop(number: int, _frame: object) -> NoReturn:
    """Exit on a signal by unwinding, so that the cluster is stopped on the way out."""
    sys.exit(128 + number)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
