"""A short exclusive lock on a folder, which also works in a bucket and expires if its holder is killed.

The holder creates a file `lease-N` in the folder, and keeps rewriting it as a heartbeat.
"""

import re
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from causal_ate.runtime import storage

# The holder rewrites its lease file this often.
_BEAT_SECONDS = 2.0
# A lease file that stays the same for this long has no living holder.
_DEAD_SECONDS = 30.0
_LEASE_NAME = re.compile(r"lease-(\d+)")


class HeldError(Exception):
    """A living process already holds the folder's lease."""


@contextmanager
def leased(folder: str) -> Iterator[None]:
    """Hold an exclusive lease on `folder` during the block, or raise `HeldError` if another process has it.

    The lease of a dead holder is taken over by creating the file with the next number. Only one process can
    create that file, so only one of several that try gets the lease.
    """
    old_numbers = _lease_numbers(folder)
    if old_numbers and not _is_abandoned(_lease_file(folder, old_numbers[-1])):
        raise HeldError
    new_number = max(old_numbers, default=-1) + 1
    try:
        storage.create(_lease_file(folder, new_number), uuid.uuid4().bytes)
    except FileExistsError:
        raise HeldError from None
    is_released = threading.Event()
    heartbeat = threading.Thread(
        target=_send_heartbeats, args=(_lease_file(folder, new_number), is_released), daemon=True
    )
    heartbeat.start()
    try:
        yield
    finally:
        is_released.set()
        heartbeat.join()
        for number in (*old_numbers, new_number):
            storage.remove(_lease_file(folder, number))


def clear(folder: str) -> None:
    """Remove every lease file from `folder`.

    The caller must know by other means that no holder is alive.
    """
    for number in _lease_numbers(folder):
        storage.remove(_lease_file(folder, number))


def _lease_numbers(folder: str) -> list[int]:
    """Return the numbers of the lease files in `folder`, in rising order."""
    return sorted(
        int(match[1]) for name in storage.names_in(folder) if (match := _LEASE_NAME.fullmatch(name))
    )


def _lease_file(folder: str, number: int) -> str:
    """Return the location of the lease file with this number."""
    return storage.join(folder, f"lease-{number}")


def _send_heartbeats(file: str, is_released: threading.Event) -> None:
    """Rewrite the lease file with random bytes every few seconds, until `is_released` is set."""
    while not is_released.wait(_BEAT_SECONDS):
        with suppress(OSError):  # The next heartbeat may get through.
            storage.write_bytes(file, uuid.uuid4().bytes)


def _is_abandoned(file: str) -> bool:
    """Return whether the holder of a lease file is dead, which may take `_DEAD_SECONDS` to tell.

    The file is watched for a change, because the clocks of two machines may disagree about its age. A file
    that disappears was released by a living holder, and does not count as abandoned.
    """
    deadline, files = time.monotonic() + _DEAD_SECONDS, storage.filesystem(file)
    with suppress(FileNotFoundError):
        first_content = files.cat_file(file)
        while files.cat_file(file) == first_content:
            if time.monotonic() > deadline:
                return True
            time.sleep(_BEAT_SECONDS / 4)
    return False
