"""Checking and writing a repair's output folder, which appears whole or not at all."""

import hashlib
import itertools
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from causal_ate.classifiers.cap import FAILED_FOLDER
from causal_ate.errors import UsageError
from causal_ate.repairs.result import RECORD_FILE, Repair
from causal_ate.repairs.verdicts import method_passed
from causal_ate.repairs.work_folder import holds_repair_work
from causal_ate.runtime import storage
from causal_ate.runtime.workspace import WORK

PAIRS_FILE = "pairs.parquet"
# In a bucket, this working file lists the files that an upload was about to write.
_UPLOAD_LIST_FILE = "uploading.json"


def check_output(output: str, overwrite: bool, inputs: Iterable[object]) -> None:
    """Raise `UsageError` if a repair cannot be written to `output`, or if writing it would destroy anything.

    The folder must be new or empty, or with `overwrite` hold only an earlier repair. None of the `inputs` may
    lie inside it, and those that name no file or folder are ignored. This runs before any model work.
    """
    if not storage.is_local(output):
        _check_bucket(output)
        return
    folder = Path(storage.canonical(output))
    for name in (os.fspath(value) for value in inputs if isinstance(value, str | os.PathLike)):
        if os.path.exists(path := storage.canonical(name)) and Path(path).is_relative_to(folder):
            raise UsageError(f"{name} is an input, and would be replaced. Choose another `output`.")
    if os.path.ismount(folder) or Path.cwd().is_relative_to(folder):
        raise UsageError(
            f"`output` {output} is in use as a mount or a working folder. Name a new one inside it."
        )
    if folder.is_file():
        raise UsageError(f"`output` {output} is a file. Name a folder.")
    if _names_except_work(output):
        if foreign := next(_foreign_files(folder), None):
            raise UsageError(
                f"`output` {output} holds {foreign}, which no repair wrote or which has changed since. "
                "Name a new folder."
            )
        if not overwrite:
            raise UsageError(
                f"{output} already holds a repair. Add `overwrite=True`, or choose another `output`."
            )
    nearest = next(parent for parent in folder.parents if parent.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise UsageError(f"`output` {output} cannot be made in {nearest}. Choose another folder.")


def save(
    output: str, record: dict[str, Any], overwrite: bool, writers: Mapping[str, Callable[[str], None]]
) -> str:
    """Write a repair's cap, any model and its `record` to `output`, and return the folder that was written.

    `writers` maps each method that the repair made to a function that saves it into a folder. A method that
    did not pass goes into the subfolder "failed", so that nothing loads it by accident. A repair that did not
    pass never replaces one that did: it goes to OUTPUT-2, or to the next free number.
    """
    if not Repair(record, output).passed and _holds_passed_repair(output):
        names = (f"{storage.canonical(output)}-{number}" for number in itertools.count(2))
        output = next(name for name in names if not os.path.lexists(name))
    with atomic_folder(output, record, overwrite) as folder:
        failed_folder = Path(folder, FAILED_FOLDER)
        for method, write in writers.items():
            destination = Path(folder) if method_passed(record["targets"], method) else failed_folder
            destination.mkdir(exist_ok=True)
            write(os.fspath(destination))
        # The subfolder gets a copy of the record, so that its verdict goes wherever it is taken.
        if failed_folder.exists():
            _write_record(failed_folder, record)
    return output


@contextmanager
def atomic_folder(output: str, record: dict[str, Any], overwrite: bool) -> Iterator[str]:
    """Yield a temporary folder to fill, which then gets the `record` and takes the place of `output`.

    A local folder is swapped in by renaming, so an earlier repair stays whole if anything fails. For a
    bucket, the files are uploaded.
    """
    if not storage.is_local(output):
        with tempfile.TemporaryDirectory(prefix="causal-ate-") as scratch:
            yield scratch
            _write_record(Path(scratch), record)
            _upload(scratch, record["files"], output)
        return
    target = Path(storage.canonical(output))
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{target.name}-", dir=target.parent) as scratch:
        new = Path(scratch, "new")
        new.mkdir()
        yield os.fspath(new)
        _write_record(new, record)
        # Minutes have passed since the first check, so the user may have put something there.
        check_output(output, overwrite, ())
        old = Path(scratch, "old")
        try:
            if target.exists():
                target.rename(old)
            new.rename(target)
        finally:
            if old.exists() and not target.exists():
                old.rename(target)


def _names_except_work(output: str) -> set[str]:
    """Return the names of the entries in the folder `output`, without a `_work` folder that a repair made."""
    names = set(storage.names_in(output))
    return names - {WORK} if holds_repair_work(output) else names


def _holds_passed_repair(output: str) -> bool:
    """Return whether `output` is a local folder that holds a cap or a model which passed."""
    if not storage.is_local(output):
        return False
    return bool(_names_except_work(output) - {RECORD_FILE, PAIRS_FILE, FAILED_FOLDER})


def _check_bucket(output: str) -> None:
    """Raise `UsageError` if a bucket's folder holds anything but a repair's working files and broken upload.

    A bucket cannot swap one folder for another, so nothing in it is ever replaced.
    """
    from_broken_upload = {name.partition("/")[0] for name in _unfinished_upload(output)}
    if _names_except_work(output) - from_broken_upload:
        raise UsageError(f"`output` {output} is not empty. In a bucket, a repair needs a new folder.")


def _unfinished_upload(output: str) -> list[str]:
    """Return the files that an interrupted upload to `output` was to write, if there was one."""
    location = storage.join(output, WORK, _UPLOAD_LIST_FILE)
    return list(json.loads(storage.read_bytes(location))) if storage.exists(location) else []


def _upload(folder: str, names: list[str], output: str) -> None:
    """Copy the files `names` from a local `folder` to a bucket, after removing any interrupted upload's.

    The record goes last, since it is what makes the folder a repair.
    """
    _check_bucket(output)
    for name in _unfinished_upload(output):
        storage.remove(storage.join(output, name))
    storage.write_bytes(storage.join(output, WORK, _UPLOAD_LIST_FILE), json.dumps(names).encode())
    for name in sorted(names, key=lambda name: name == RECORD_FILE):
        storage.copy(storage.join(folder, name), storage.join(output, name))


def _write_record(folder: Path, record: dict[str, Any]) -> None:
    """Add the names and hashes of the folder's files to `record`, in place, and write it as `repair.json`.

    By those, a later repair tells the files that it may replace from the user's.
    """
    record["sha256"] = {name: _sha256(path) for name, path in _contents(folder).items() if path.is_file()}
    record["files"] = sorted([*record["sha256"], RECORD_FILE])
    (folder / RECORD_FILE).write_text(json.dumps(record, indent=1, allow_nan=False) + "\n")


def _foreign_files(folder: Path) -> Iterator[str]:
    """Yield the relative path of everything in `folder` that no repair wrote, or that has changed since.

    A symbolic link always counts. The earliest records have no hashes, so their files are known by name
    alone.
    """
    try:
        record = json.loads((folder / RECORD_FILE).read_bytes())
        written = set(record["files"]) if "causal_ate_version" in record else set()
        hashes = dict(record.get("sha256", {}))
    except (OSError, ValueError, LookupError, TypeError):
        written, hashes = set(), {}
    has_repair_work = holds_repair_work(os.fspath(folder))
    for name, path in _contents(folder).items():
        if has_repair_work and name.partition("/")[0] == WORK:
            continue
        if path.is_dir():
            is_from_repair = any(file.startswith(f"{name}/") for file in written)
        elif name in written and path.is_file():
            is_from_repair = name not in hashes or hashes[name] == _sha256(path)
        else:
            is_from_repair = False
        if path.is_symlink() or not is_from_repair:
            yield name


def _contents(folder: Path) -> dict[str, Path]:
    """Return every file and subfolder under `folder`, at any depth and in order, by its relative path."""
    return {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*"))}


def _sha256(path: Path) -> str:
    """Return the SHA-256 hash of a file's content, in hexadecimal."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
