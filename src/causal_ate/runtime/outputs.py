"""Checks that a command will not overwrite a user's files, and temporary folders for tables."""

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
    """Raise `UsageError` if one of the `outputs` is also one of the `inputs`.

    `keyword` is the setting that the message asks the user to change. An input that is not the name of a
    file, such as a list, cannot be overwritten and is ignored.
    """
    written = set(map(storage.canonical, outputs))
    for source in inputs:
        if isinstance(source, str) and storage.canonical(source) in written:
            raise UsageError(f"{source} is an input, and would be replaced. Choose another `{keyword}`.")


def check_replaceable(location: str, description: str, is_ours: Callable[[bytes], bool]) -> None:
    """Raise `UsageError` if `location` holds a file that an earlier run did not write.

    `is_ours` tells that from the file's content, and `description` names the expected file in the message, as
    in "a report". A missing or empty file may always be replaced.
    """
    content = storage.read_bytes(location) if storage.filesystem(location).isfile(location) else b""
    if content and not is_ours(content):
        raise foreign_file_error(location, description)


def foreign_file_error(location: str, description: str) -> UsageError:
    """Return the error for a file in the output's way that is not the kind named by `description`."""
    return UsageError(
        f"{location} is not {description}, and would be replaced. Move it, or choose another `output`."
    )


@contextmanager
def new_folder(root: str) -> Iterator[None]:
    """Guard a block that writes into `root`, and raise `UsageError` unless that folder is new or empty.

    If the block fails, the folder is emptied again, so that a retry works.
    """
    if storage.names_in(root) or storage.filesystem(root).isfile(root):
        raise UsageError(f"{root} already exists. Name a new or empty folder.")
    try:
        yield
    except BaseException:
        for name in storage.names_in(root):
            storage.remove(storage.join(root, name))
        raise


# The temporary folders of builds that were cut short. The next build moves their finished model work into
# its own folder, and resumes from it if the input and settings match.
_unfinished: list[str] = []


@contextmanager
def scratch_folder() -> Iterator[str]:
    """Yield a temporary output folder for a table that was given no `output`.

    The folder is always new, since an earlier one may hold a table that is still in use. It inherits the
    finished model work of the last such build that was cut short.
    """
    folder = storage.join(_scratch_root().name, uuid.uuid4().hex[:12], "table")
    if _unfinished:
        os.makedirs(storage.join(folder, WORK))
        os.rename(Workspace(_unfinished.pop()).pieces, Workspace(folder).pieces)
    try:
        yield folder
    finally:
        if Workspace(folder).fingerprints():
            _unfinished.append(folder)


def is_scratch(folder: str) -> bool:
    """Return whether `folder` is one of this process's temporary folders, which vanish when it exits."""
    # Asking for the root would create it.
    has_root = _scratch_root.cache_info().currsize > 0
    return has_root and folder.startswith(f"{_scratch_root().name}/")


@cache
def _scratch_root() -> "tempfile.TemporaryDirectory[str]":
    """Return the directory that holds all of this process's temporary folders, creating it on first use."""
    return tempfile.TemporaryDirectory(prefix="causal-ate-", ignore_cleanup_errors=True)
