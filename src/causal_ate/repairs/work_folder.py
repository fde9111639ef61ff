"""A repair's working files under `OUTPUT/_work`, which stay only while they hold scores to resume from."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

from filelock import FileLock, Timeout

from causal_ate.errors import UsageError
from causal_ate.runtime import storage
from causal_ate.runtime.workspace import WORK, Workspace

# The name of an empty file that tells a repair's working files from a build's, and from a folder of the
# user's.
_MARKER_FILE = "repair"


class NothingToRepairError(UsageError):
    """A refusal that comes after the classifier was probed, and that running again would only repeat."""


def holds_repair_work(output: str) -> bool:
    """Return whether the folder `output` has a `_work` folder that a repair made."""
    return storage.exists(storage.join(output, WORK, _MARKER_FILE))


@contextmanager
def working_in(workspace: Workspace, keeps_scores: bool) -> Iterator[None]:
    """Mark and lock the output folder while a repair runs in it, and clean up its working files afterwards.

    On success all of them are removed, unless `keeps_scores` asks to leave the stored scores, as a dry run
    does. After a failure or an interruption the scores stay, so that the repair can resume. The exception is
    a first attempt that finds nothing to repair.
    """
    output = workspace.output
    is_new = storage.is_local(output) and not os.path.exists(output)
    storage.write_bytes(storage.join(output, WORK, _MARKER_FILE), b"")
    with _lock(output):
        had_scores = bool(workspace.ledgers())
        if storage.is_local(output):  # in a bucket, another attempt may be alive
            for attempt in workspace.attempts():
                storage.remove(attempt.path())
        try:
            yield
        except UsageError as error:
            is_final = isinstance(error, NothingToRepairError) and not had_scores
            _clean_up(workspace, is_new, keeps_scores=not is_final)
            raise
        _clean_up(workspace, is_new, keeps_scores)


def _lock(output: str) -> AbstractContextManager[object]:
    """Lock a local `output` folder, and return the context that releases it. A bucket is not locked.

    Raise `UsageError` at once if another repair holds the lock.
    """
    if not storage.is_local(output):
        return nullcontext()
    try:
        return FileLock(storage.join(output, WORK, "lock")).acquire(blocking=False)
    except Timeout:
        raise UsageError(
            f"Another repair is writing to {output}. Wait for it, or choose another `output`."
        ) from None


def _clean_up(workspace: Workspace, is_new: bool, keeps_scores: bool) -> None:
    """Remove the working files, or only this attempt's if `keeps_scores` is set and there are stored scores.

    If `is_new` says that this attempt made the output folder, that goes too when it is left empty.
    """
    if keeps_scores and workspace.ledgers():
        storage.remove(workspace.path())
        return
    storage.remove(storage.join(workspace.output, WORK))
    if is_new:
        with suppress(OSError):  # the folder is not empty if it holds the repair
            os.rmdir(workspace.output)
