"""Running long work from a command."""

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from causal_ate.cli.output import tell
from causal_ate.errors import BuildError
from causal_ate.runtime.progress import TerminalProgress

_RESUME = "Finished model work is kept: run the same command again to resume."


class CommandProgress(TerminalProgress):
    """Progress in a terminal, whose notes and warnings name flags in place of Python's keywords."""

    def note(self, message: str) -> None:
        tell(message)

    def warning(self, message: str) -> None:
        tell(message)


@contextmanager
def resumable_job() -> Iterator[None]:
    """End the process with advice on resuming, if the block is interrupted or its job fails."""
    try:
        yield
    except KeyboardInterrupt:
        _abandon(f"Interrupted. {_RESUME}", 130)
    except (BuildError, OSError) as error:
        if os.environ.get("CAUSAL_ATE_TRACEBACK"):
            tell(traceback.format_exc())
        _abandon(f"causal-ate: {error}\n{_RESUME}", 1)


def _abandon(message: str, status: int) -> NoReturn:
    """Print `message` and end the process at once with `status`.

    A normal exit would wait for a worker that hangs.
    """
    tell(message)
    sys.stderr.flush()
    os._exit(status)
