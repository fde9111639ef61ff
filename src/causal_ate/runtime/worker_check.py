"""The check that a cluster's worker has the launcher's output folder, package version and models."""

from collections.abc import Callable

from causal_ate._version import __version__
from causal_ate.errors import UsageError
from causal_ate.runtime import storage
from causal_ate.runtime.workspace import Workspace


def announce(workspace: Workspace) -> None:
    """Write the launcher's package version into the workspace, for `check` to find on a worker."""
    storage.write_bytes(workspace.path("launcher"), __version__.encode())


def is_announced(workspace: Workspace) -> bool:
    """Return whether this process can see the file that the launcher wrote with `announce`."""
    return storage.exists(workspace.path("launcher"))


def check(workspace: Workspace, load_models: Callable[[], object]) -> None:
    """Raise `UsageError` unless this worker can run the build.

    The worker must be able to read and write the workspace, have the launcher's version of this package, and
    succeed in calling `load_models`. The check runs before the corpus is read, so that a fault shows in
    minutes and not after hours.
    """
    if not is_announced(workspace):
        raise UsageError(
            f"A worker cannot see `output` {workspace.output}. Use a bucket, or a disk that all share."
        )
    storage.write_bytes(workspace.path("written-by-a-worker"), b"")
    with workspace.step():
        if (launcher_version := storage.read_bytes(workspace.path("launcher")).decode()) != __version__:
            raise UsageError(
                f"The workers have causal-ate {__version__} and the launcher {launcher_version}. "
                "Install the same version on both."
            )
        try:
            load_models()
        except UsageError as error:
            raise UsageError(f"On a worker: {error}") from error
