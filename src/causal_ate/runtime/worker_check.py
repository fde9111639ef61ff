"""The check, on a cluster's worker, that it has what the launcher has."""

from collections.abc import Callable

from causal_ate._version import __version__
from causal_ate.errors import UsageError
from causal_ate.runtime import storage
from causal_ate.runtime.workspace import Workspace


def announce(workspace: Workspace) -> None:
    storage.write_bytes(workspace.path("launcher"), __version__.encode())


def is_announced(workspace: Workspace) -> bool:
    return storage.exists(workspace.path("launcher"))


def check(workspace: Workspace, load_models: Callable[[], object]) -> None:
    """Runs before the corpus is read, so that a fault shows in minutes and not after hours."""
    if not is_announced(workspace):
        raise UsageError(
            f"A worker cannot see `output` {workspace.output}. Use a bucket, or a disk that all share."
        )
    storage.write_bytes(workspace.path("written-by-a-worker"), b"")
    with workspace.step():
        if (launcher := storage.read_bytes(workspace.path("launcher")).decode()) != __version__:
            raise UsageError(
                f"The workers have causal-ate {__version__} and the launcher {launcher}. Install the same."
            )
        try:
            load_models()
        except UsageError as error:
            raise UsageError(f"On a worker: {error}") from error
