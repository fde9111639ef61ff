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

_CONFIGS = ("config.json", "adapter_config.json")


def content_digest(folder: str, role: str, files: Sequence[str] = ()) -> str:
    digests = {}
    for name in _file_names(folder, role, files):
        with storage.open_binary(storage.join(folder, name)) as stream:
            digests[name] = hashlib.file_digest(stream, "sha256").hexdigest()  # type: ignore[call-overload]
    return fingerprint(digests)


def local_copy(ref: ModelRef, role: str) -> str:
    """A folder on this machine with the content that was pinned at launch. A host downloads it once."""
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
    if content_digest(folder, role, ref.files) != ref.revision:
        raise UsageError(
            f"`{role}` {ref.name} does not hold the files that it held when the build began. "
            "Leave the folder unchanged during a build, and give every worker the same one."
        )


def _file_names(folder: str, role: str, wanted: Sequence[str]) -> list[str]:
    files = storage.filesystem(folder)
    names = [
        name
        for name in wanted or (name for name in storage.names_in(folder) if not name.startswith("."))
        if files.isfile(storage.join(folder, name))
    ]
    if not wanted and not set(_CONFIGS).intersection(names):
        inside = [storage.join(folder, name) for name in storage.names_in(folder)]
        models = [each for each in inside if any(files.isfile(storage.join(each, name)) for name in _CONFIGS)]
        if models:
            models.sort(key=lambda name: (len(name), name), reverse=True)  # the last checkpoint first
            raise UsageError(
                f"`{role}` {folder} holds no model itself, but these folders in it do: "
                f"{', '.join(models[:5])}. Name one of them."
            )
    if not names:
        raise UsageError(
            f"`{role}` {folder} is not a folder with a model's files on this machine. "
            "For a cluster, put the folder in a bucket or on a disk that every worker shares."
        )
    return names
