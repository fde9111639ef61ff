"""Model folders, on disk or in a bucket, known by a digest of their content."""

import hashlib
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock
from huggingface_hub.constants import HF_ASSETS_CACHE

from causal_ate.errors import UsageError
from causal_ate.networks.references import ModelRef
from causal_ate.runtime import storage
from causal_ate.runtime.hashing import fingerprint

_CONFIG_FILES = ("config.json", "adapter_config.json")
_MAX_FOLDERS_SHOWN = 5


def content_digest(folder: str, role: str, files: Sequence[str] = ()) -> str:
    """Return a hash of the names and contents of a model's files.

    Args:
        folder: The model's folder, on disk or in a bucket.
        role: The setting that names the model, for error messages.
        files: The paths in the folder to hash. By default, all the files at its top that are not hidden.
    """
    digests = {}
    for name in _file_names(folder, role, files):
        with storage.open_binary(storage.join(folder, name)) as stream:
            digests[name] = hashlib.file_digest(stream, "sha256").hexdigest()  # type: ignore[call-overload]
    return fingerprint(digests)


def local_copy(ref: ModelRef, role: str) -> str:
    """Return the path of a folder on this machine with the content that `ref` pinned at launch.

    A folder in a bucket is downloaded once for each machine. If the content has changed, a `UsageError` names
    the setting `role`.
    """
    if storage.is_local(ref.name):
        _check_content(ref.name, ref, role)
        return ref.name
    copy = Path(HF_ASSETS_CACHE, "causal-ate", str(ref.revision))
    copy.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{copy}.lock"), tempfile.TemporaryDirectory(dir=copy.parent) as scratch:
        if not copy.exists():
            download = Path(scratch, "model")
            download.mkdir()
            for name in _file_names(ref.name, role, ref.files):
                (download / name).parent.mkdir(parents=True, exist_ok=True)
                storage.filesystem(ref.name).get_file(
                    storage.join(ref.name, name), os.fspath(download / name)
                )
            _check_content(os.fspath(download), ref, role)
            download.rename(copy)
    return os.fspath(copy)


def _check_content(folder: str, ref: ModelRef, role: str) -> None:
    """Raise `UsageError` unless the files in `folder` have the digest that `ref` pinned."""
    if content_digest(folder, role, ref.files) != ref.revision:
        raise UsageError(
            f"`{role}` {ref.name} does not hold the files that it held when the build began. "
            "Leave the folder unchanged during a build, and give every worker the same one."
        )


def _file_names(folder: str, role: str, wanted: Sequence[str]) -> list[str]:
    """Return those of the `wanted` files that `folder` holds, or by default the visible files at its top.

    Raises `UsageError` if there are none, or if it is only the subfolders that hold models.
    """
    filesystem = storage.filesystem(folder)
    candidates = wanted or [name for name in storage.names_in(folder) if not name.startswith(".")]
    names = [name for name in candidates if filesystem.isfile(storage.join(folder, name))]
    if not wanted and not set(_CONFIG_FILES).intersection(names):
        children = [storage.join(folder, name) for name in storage.names_in(folder)]
        models = [
            path
            for path in children
            if any(filesystem.isfile(storage.join(path, name)) for name in _CONFIG_FILES)
        ]
        if models:
            models.sort(key=lambda name: (len(name), name), reverse=True)  # the last checkpoint first
            raise UsageError(
                f"`{role}` {folder} holds no model itself, but these folders in it do: "
                f"{', '.join(models[:_MAX_FOLDERS_SHOWN])}. Name one of them."
            )
    if not names:
        raise UsageError(
            f"`{role}` {folder} is not a folder with a model's files on this machine. "
            "For a cluster, put the folder in a bucket or on a disk that every worker shares."
        )
    return names
