"""A repair's working files under `OUTPUT/_work`, which stay only while they hold scores to resume from."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

from filelock import FileLock, Timeout

from causal_ate.errors import UsageError
from causal_ate.runtime import storage
from causal_ate.runtime.workspace import WORK, Workspace

# An empty file that tells a repair's working files from a build's, and from a folder of the user's.
_MARK = "repair"


class NothingToRepairError(UsageError):
    """The probes ran to their end, and the same command would be refused again."""


def holds_repair_work(output: str) -> bool:
    return storage.exists(storage.join(output, WORK, _MARK))


@contextmanager
def working_in(workspace: Workspace, keeps_scores: bool) -> Iterator[None]:
    """Keep other repairs out, and tidy up afterwards. With `keeps_scores`, even success leaves the scores."""
    output = workspace.output
    is_new = storage.is_local(output) and not os.path.exists(output)
    storage.write_bytes(storage.join(output, WORK, _MARK), b"")
    with _locked(output):
        had_scores = bool(workspace.ledgers())
        if storage.is_local(output):  # in a bucket, another attempt may be alive
            for attempt in workspace.attempts():
                storage.remove(attempt.path())
        try:
            yield
        except UsageError as error:
            is_final = isinstance(error, NothingToRepairError) and not had_scores
            _tidy(workspace, is_new, keeps_scores=not is_final)
            raise
        _tidy(workspace, is_new, keeps_scores)


def _locked(output: str) -> AbstractContextManager[object]:
    if not storage.is_local(output):
        return nullcontext()
    try:
        return FileLock(storage.join(output, WORK, "lock")).acquire(blocking=False)
    except Timeout:
        raise UsageError(
            f"Another repair is writing to {output}. Wait for it, or choose another `output`."
        ) from None


def _tidy(workspace: Workspace, is_new: bool, keeps_scores: bool) -> None:
    if keeps_scores and workspace.ledgers():
        storage.remove(workspace.path())
        return
    storage.remove(storage.join(workspace.output, WORK))
    if is_new:
        with suppress(OSError):  # it holds the repair
            os.rmdir(workspace.output)
