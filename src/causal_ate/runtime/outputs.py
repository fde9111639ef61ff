"""Where commands write: guards for a user's files, and folders for tables that have no `output`."""

import os
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache

from causal_ate.errors import UsageError
from causal_ate.runtime import storage
from causal_ate.runtime.workspace import WORK, Workspace


def check_not_input(keyword: str, outputs: Iterable[str], inputs: Iterable[object]) -> None:
    """An input that is not a file's name, such as a list, cannot be lost."""
    written = set(map(storage.canonical, outputs))
    for given in inputs:
        if isinstance(given, str) and storage.canonical(given) in written:
            raise UsageError(f"{given} is an input, and would be replaced. Choose another `{keyword}`.")


def check_replaceable(location: str, what: str, is_ours: Callable[[bytes], bool]) -> None:
    """Refuses a file that an earlier run did not write, as told by its content."""
    content = storage.read_bytes(location) if storage.filesystem(location).isfile(location) else b""
    if content and not is_ours(content):
        raise not_ours(location, what)


def not_ours(location: str, what: str) -> UsageError:
    return UsageError(
        f"{location} is not {what}, and would be replaced. Move it, or choose another `output`."
    )


@contextmanager
def new_folder(root: str) -> Iterator[None]:
    """For writing into a folder that is new or empty. A failure leaves it empty, so that a retry works."""
    if storage.names_in(root) or storage.filesystem(root).isfile(root):
        raise UsageError(f"{root} already exists. Name a new or empty folder.")
    try:
        yield
    except BaseException:
        for name in storage.names_in(root):
            storage.remove(storage.join(root, name))
        raise


# Folders with model work that no table has taken. The next build moves it into its own, where it may apply.
_unfinished: list[str] = []


@contextmanager
def scratch_folder() -> Iterator[str]:
    """Always a new one, since any earlier folder may hold a table that is in use."""
    folder = storage.join(_root().name, uuid.uuid4().hex[:12], "table")
    if _unfinished:
        os.makedirs(storage.join(folder, WORK))
        os.rename(Workspace(_unfinished.pop()).pieces, Workspace(folder).pieces)
    try:
        yield folder
    finally:
        if Workspace(folder).fingerprints():
            _unfinished.append(folder)


def is_scratch(folder: str) -> bool:
    return bool(_root.cache_info().currsize) and folder.startswith(f"{_root().name}/")


@cache
def _root() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="causal-ate-", ignore_cleanup_errors=True)
