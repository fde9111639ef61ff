"""A repair's folder, which appears whole or not at all."""

import hashlib
import itertools
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from causal_ate.classifiers.cap import FAILED
from causal_ate.errors import UsageError
from causal_ate.repairs.result import RECORD, Repair
from causal_ate.repairs.verdicts import PASSING
from causal_ate.repairs.work_folder import holds_repair_work
from causal_ate.runtime import storage
from causal_ate.runtime.workspace import WORK

PAIRS = "pairs.parquet"
# Among the working files in a bucket, it names those that an upload was about to write.
_UPLOADING = "uploading.json"


def check_output(output: str, overwrite: bool, inputs: Iterable[object]) -> None:
    """Before any model work. An input that is no file's or folder's name cannot be lost."""
    if not storage.is_local(output):
        _check_bucket(output)
        return
    folder = Path(storage.canonical(output))
    for given in (os.fspath(each) for each in inputs if isinstance(each, str | os.PathLike)):
        if os.path.exists(path := storage.canonical(given)) and Path(path).is_relative_to(folder):
            raise UsageError(f"{given} is an input, and would be replaced. Choose another `output`.")
    if os.path.ismount(folder) or Path.cwd().is_relative_to(folder):
        raise UsageError(
            f"`output` {output} is in use as a mount or a working folder. Name a new one inside it."
        )
    if folder.is_file():
        raise UsageError(f"`output` {output} is a file. Name a folder.")
    if _names_beside_work(output):
        if foreign := next(_foreign(folder), None):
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
    output: str, record: dict[str, Any], overwrite: bool, made: Mapping[str, Callable[[str], None]]
) -> str:
    """`made` saves the cap and any model into a folder. Returns the repair's folder.

    What failed neither loads from `output` nor displaces what passed there.
    """
    if not Repair(record, output).passed and _holds_what_passed(output):
        names = (f"{storage.canonical(output)}-{number}" for number in itertools.count(2))
        output = next(name for name in names if not os.path.lexists(name))
    with whole_folder(output, record, overwrite) as folder:
        for method, write in made.items():
            passed = all(each["verdicts"][method] in PASSING for each in record["targets"])
            (own := Path(folder) if passed else Path(folder, FAILED)).mkdir(exist_ok=True)
            write(os.fspath(own))
        if (aside := Path(folder, FAILED)).exists():  # so that its verdict goes wherever it is taken
            _write_record(aside, record)
    return output


@contextmanager
def whole_folder(output: str, record: dict[str, Any], overwrite: bool) -> Iterator[str]:
    """Gives a hidden folder to fill, which then takes the place of `output`."""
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
        check_output(output, overwrite, ())  # minutes have passed
        old = Path(scratch, "old")
        try:
            if target.exists():
                target.rename(old)
            new.rename(target)
        finally:
            if old.exists() and not target.exists():
                old.rename(target)


def _names_beside_work(output: str) -> set[str]:
    names = set(storage.names_in(output))
    return names - {WORK} if holds_repair_work(output) else names


def _holds_what_passed(output: str) -> bool:
    return storage.is_local(output) and bool(_names_beside_work(output) - {RECORD, PAIRS, FAILED})


def _check_bucket(output: str) -> None:
    """A bucket cannot swap one folder for another, so nothing in it is replaced."""
    if _names_beside_work(output) - {name.partition("/")[0] for name in _half_uploaded(output)}:
        raise UsageError(f"`output` {output} is not empty. In a bucket, a repair needs a new folder.")


def _half_uploaded(output: str) -> list[str]:
    location = storage.join(output, WORK, _UPLOADING)
    return list(json.loads(storage.read_bytes(location))) if storage.exists(location) else []


def _upload(folder: str, names: list[str], output: str) -> None:
    """The record goes last, since it is what makes the folder a repair."""
    _check_bucket(output)
    for name in _half_uploaded(output):
        storage.remove(storage.join(output, name))
    storage.write_bytes(storage.join(output, WORK, _UPLOADING), json.dumps(names).encode())
    for name in sorted(names, key=lambda name: name == RECORD):
        storage.copy(storage.join(folder, name), storage.join(output, name))


def _write_record(folder: Path, record: dict[str, Any]) -> None:
    """With what the folder holds, by which a later repair tells its own files from the user's."""
    record["sha256"] = {name: _digest(path) for name, path in _contents(folder).items() if path.is_file()}
    record["files"] = sorted([*record["sha256"], RECORD])
    (folder / RECORD).write_text(json.dumps(record, indent=1, allow_nan=False) + "\n")


def _foreign(folder: Path) -> Iterator[str]:
    """The earliest records have only the files' names."""
    try:
        record = json.loads((folder / RECORD).read_bytes())
        written = set(record["files"]) if "causal_ate_version" in record else set()
        digests = dict(record.get("sha256", {}))
    except (OSError, ValueError, LookupError, TypeError):
        written, digests = set(), {}
    has_own_work = holds_repair_work(os.fspath(folder))
    for name, path in _contents(folder).items():
        if has_own_work and name.partition("/")[0] == WORK:
            continue
        if path.is_dir():
            is_own = any(each.startswith(f"{name}/") for each in written)
        else:
            is_own = (
                name in written and path.is_file() and (name not in digests or digests[name] == _digest(path))
            )
        if path.is_symlink() or not is_own:
            yield name


def _contents(folder: Path) -> dict[str, Path]:
    return {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*"))}


def _digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
