"""A brief hold on a folder, which works in a bucket too, and which a killed process does not keep."""

import re
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from causal_ate.runtime import storage

# The holder rewrites its file this often. One that stays the same for `_DEAD_SECONDS` has no holder.
_BEAT_SECONDS, _DEAD_SECONDS = 2.0, 30.0
_NAME = re.compile(r"lease-(\d+)")


class HeldError(Exception):
    """A living process holds the folder."""


@contextmanager
def leased(folder: str) -> Iterator[None]:
    """A dead holder is succeeded under the next number, so only one of several heirs gets it."""
    numbers = _numbers(folder)
    if numbers and not _is_abandoned(_file(folder, numbers[-1])):
        raise HeldError
    own = max(numbers, default=-1) + 1
    try:
        storage.create(_file(folder, own), uuid.uuid4().bytes)
    except FileExistsError:
        raise HeldError from None
    done = threading.Event()
    heart = threading.Thread(target=_beat, args=(_file(folder, own), done), daemon=True)
    heart.start()
    try:
        yield
    finally:
        done.set()
        heart.join()
        for number in (*numbers, own):
            storage.remove(_file(folder, number))


def clear(folder: str) -> None:
    """For a caller that knows by other means that no holder lives."""
    for number in _numbers(folder):
        storage.remove(_file(folder, number))


def _numbers(folder: str) -> list[int]:
    return sorted(int(found[1]) for name in storage.names_in(folder) if (found := _NAME.fullmatch(name)))


def _file(folder: str, number: int) -> str:
    return storage.join(folder, f"lease-{number}")


def _beat(file: str, done: threading.Event) -> None:
    while not done.wait(_BEAT_SECONDS):
        with suppress(OSError):  # the next beat may get through
            storage.write_bytes(file, uuid.uuid4().bytes)


def _is_abandoned(file: str) -> bool:
    """By watching it, since the clocks of two machines may disagree."""
    deadline, files = time.monotonic() + _DEAD_SECONDS, storage.filesystem(file)
    with suppress(FileNotFoundError):
        first = files.cat_file(file)
        while files.cat_file(file) == first:
            if time.monotonic() > deadline:
                return True
            time.sleep(_BEAT_SECONDS / 4)
    return False
