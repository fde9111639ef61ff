"""Putting a finished table in its folder, so that the folder always loads as the old table or the new."""

import json
import os
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple

from filelock import FileLock, Timeout

from causal_ate.errors import TableError, UsageError
from causal_ate.runtime import lease, storage
from causal_ate.runtime.outputs import not_ours
from causal_ate.runtime.shards import is_shard_name
from causal_ate.runtime.workspace import WORK, Staged, Workspace
from causal_ate.table import profile_format, table_format
from causal_ate.table.table_format import MANIFEST, AnyManifest


class Kind(NamedTuple):
    """What an output folder holds. The manifest's `shards` are those of the first folder."""

    name: str
    folders: tuple[str, ...]


TABLE = Kind("table", table_format.FOLDERS)
PROFILE = Kind("memorisation profile", profile_format.FOLDERS)

_EMPTY: AnyManifest = {"shards": []}
_COPIES_AT_ONCE = 16
_CLAIM = "claim"  # an attempt's file, with the ids of the tables that it found


def table_folders(output: str, targets: Sequence[str]) -> list[str]:
    if len(targets) <= 1:
        return [output]
    names = [re.sub(r"[/\\:*?\"<>|\x00-\x1f]|^\.", "_", target) for target in targets]
    if len({name.casefold() for name in (*names, WORK)}) <= len(names):
        raise UsageError(
            f"`target` {', '.join(targets)} cannot each have a folder. Build them one at a time."
        )
    return [storage.join(output, name) for name in names]


def check_inputs(output: str, folders: Sequence[str], inputs: Sequence[str]) -> None:
    """Refuses an input that publishing would remove."""
    cleared = {storage.canonical(folder) for folder in (output, *folders, *_existing_tables(output, folders))}
    for file in inputs:
        folder, name = posixpath.split(storage.canonical(file))
        if is_shard_name(name) and posixpath.dirname(folder) in cleared:
            raise UsageError(
                f"The input {file} is in `output` {output}, and would be replaced. Choose another `output`."
            )


def check_output(
    output: str,
    folders: Sequence[str],
    overwrite: bool,
    is_ours: Callable[[AnyManifest], bool],
    kind: Kind = TABLE,
) -> None:
    """A table of this same build, left by an attempt that died before it ended, needs no `overwrite=True`."""
    if storage.filesystem(output).isfile(output):
        raise UsageError(f"`output` {output} is a file. Name a folder.")
    for folder in _existing_tables(output, folders):
        manifest = _manifest_or_none(folder)
        if not manifest and not _has_shards(folder):
            raise not_ours(storage.join(folder, MANIFEST), f"a {kind.name}'s")
        if manifest and _kind(manifest) != kind:
            raise UsageError(f"{folder} holds a {_kind(manifest).name}. Choose another `output`.")
        if not overwrite and not (manifest and _was_cut_short(output, manifest) and is_ours(manifest)):
            raise UsageError(
                f"{folder} already holds a {kind.name}. Add `overwrite=True`, or choose another `output`."
            )


@contextmanager
def claimed(workspace: Workspace, folders: Sequence[str] = ()) -> Iterator[None]:
    """Notes the tables that an attempt may replace. A refusal leaves only its finished model work."""
    with _locked(workspace, folders):
        found = sorted(_build_ids(workspace.output, folders))
        storage.write_bytes(workspace.path(_CLAIM), json.dumps(found).encode())
        try:
            yield
        except Exception as error:
            # The build that publishes removes the files of all others, which then fail in any way.
            is_overtaken = _is_overtaken(workspace, folders)
            if is_overtaken or isinstance(error, UsageError):
                storage.remove(workspace.path())
            if is_overtaken:
                raise _overtaken(workspace) from error
            raise


def _is_overtaken(workspace: Workspace, folders: Sequence[str]) -> bool:
    """Whether another build has taken the output since this one claimed it."""
    found = _build_ids(workspace.output, folders)
    try:
        claim = json.loads(storage.read_bytes(workspace.path(_CLAIM)))
    except FileNotFoundError:
        return workspace.build_id not in found
    return not found <= {workspace.build_id, *claim}


def _overtaken(workspace: Workspace) -> UsageError:
    return UsageError(
        f"Another build has written to {workspace.output} while this one ran, so this one stops. "
        "Choose another `output`, or run it again with `overwrite=True`."
    )


def _build_ids(output: str, folders: Sequence[str]) -> set[str]:
    manifests = map(_manifest_or_none, _existing_tables(output, folders))
    return {str(manifest.get("build_id")) for manifest in manifests if manifest}


@contextmanager
def _locked(workspace: Workspace, folders: Sequence[str]) -> Iterator[None]:
    """Keeps other builds out of a local folder, and clears what dead ones left in it."""
    output = workspace.output
    if not storage.is_local(output):
        yield  # a cluster's job outlives its launcher, so in a bucket it is the first to `publish` that wins
        return
    is_new = not os.path.exists(output)
    lock = FileLock(storage.join(output, ".lock"))
    if os.path.isfile(lock.lock_file) and os.path.getsize(lock.lock_file):
        raise not_ours(lock.lock_file, "a build's lock")
    try:
        os.makedirs(output, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        raise UsageError(
            f"Another build is writing to {output}. Wait for it, or choose another `output`."
        ) from None
    except OSError as error:
        raise UsageError(
            f"`output` {output} cannot be written: {error.strerror}. Choose another folder."
        ) from None
    try:
        wanted = {workspace.build_id, *_build_ids(output, folders)}
        for attempt in workspace.attempts():
            if attempt.build_id not in wanted:
                storage.remove(attempt.path())
        lease.clear(storage.join(output, WORK))
        yield
    finally:
        _remove_if_empty(output, f"{WORK}/runs", f"{WORK}/pieces", WORK)
        lock.release()
        if is_new and os.listdir(output) in ([], [".lock"]):
            storage.remove(output)


def publish(
    workspace: Workspace,
    tables: Mapping[str, AnyManifest],
    staged: Sequence[Staged],
    finished: Sequence[str],
) -> None:
    """`tables` has each target's folder and manifest, in order. Doing this twice does no harm.

    `finished` has the folders of stored model work that the files take over.
    """
    work = storage.join(workspace.output, WORK)
    try:
        with lease.leased(work):
            if _is_overtaken(workspace, list(tables)):
                raise _overtaken(workspace)
            _replace_tables(workspace, tables, staged)
            for folder in finished:
                storage.remove(folder)
                _remove_if_empty(posixpath.dirname(folder), "")
            _remove_shards(storage.join(work, "rejected"))
            for attempt in workspace.attempts():
                storage.remove(attempt.path())
    except lease.HeldError:
        storage.remove(workspace.path(_CLAIM))
        raise _overtaken(workspace) from None
    _remove_if_empty(work, "rejected", "runs", "pieces", "")


def _replace_tables(
    workspace: Workspace, tables: Mapping[str, AnyManifest], staged: Sequence[Staged]
) -> None:
    replaced = _existing_tables(workspace.output, list(tables))
    # An intervention names its own folders.
    sides = {
        side for folder in replaced for side in table_format.folders_of(_manifest_or_none(folder) or _EMPTY)
    }
    unique = {(file.target, file.shard["path"]): file for file in staged}
    for target, (folder, manifest) in enumerate(tables.items()):
        if (_manifest_or_none(folder) or {}).get("build_id") != workspace.build_id:
            files = [file for file in unique.values() if file.target in (None, target)]
            _lay_table(folder, manifest, sorted(files, key=lambda file: file.shard["path"]))
        _sweep(folder, sides)
    for folder in replaced:
        if folder not in tables:
            storage.remove(storage.join(folder, MANIFEST))
            _sweep(folder, sides)
    if workspace.output not in tables:
        _sweep(workspace.output, sides)


def rejected_folder(output: str) -> str:
    """Where a build that stops leaves its rejected rows: never among an older table's."""
    holds_table = storage.exists(storage.join(output, MANIFEST))
    return storage.join(output, WORK, "rejected") if holds_table else storage.join(output, "rejected")


def keep_rejected(output: str, staged: Sequence[Staged]) -> None:
    folder = rejected_folder(output)
    _remove_shards(folder)
    for file in staged:
        _copy(file, folder.removesuffix("/rejected"))


def _remove_shards(folder: str) -> None:
    for name in filter(is_shard_name, storage.names_in(folder)):
        storage.remove(storage.join(folder, name))


def _lay_table(folder: str, manifest: AnyManifest, files: Sequence[Staged]) -> None:
    main_folder = f"{_kind(manifest).folders[0]}/"
    main = [file.shard for file in files if file.shard["path"].startswith(main_folder)]
    others = [file.shard for file in files if not file.shard["path"].startswith(main_folder)]
    try:
        # Each is a round trip to a store, or a wait for a disk.
        with ThreadPoolExecutor(_COPIES_AT_ONCE) as pool:
            list(pool.map(partial(_copy, folder=folder), files))
        table_format.write_manifest(folder, {**manifest, "shards": main, "side_shards": others})
    except OSError:
        # Programs that read the folder without the manifest must not find two tables in it.
        if (_manifest_or_none(folder) or {}).get("build_id") != manifest["build_id"]:
            for file in files:
                storage.remove(storage.join(folder, file.shard["path"]))
        raise


def _copy(file: Staged, folder: str) -> None:
    path = file.shard["path"]
    storage.copy(storage.join(file.root, path), storage.join(folder, path))


def _sweep(folder: str, earlier: set[str]) -> None:
    """Removes the shards that the folder's manifest does not list, and no file of anyone else's."""
    manifest = _manifest_or_none(folder)
    listed = {shard["path"] for shard in table_format.all_shards(manifest)} if manifest else set()
    sides = earlier.union(_kind(manifest or {}).folders, table_format.folders_of(manifest or _EMPTY))
    for side in sides:
        for name in filter(is_shard_name, storage.names_in(storage.join(folder, side))):
            if f"{side}/{name}" not in listed:
                storage.remove(storage.join(folder, side, name))
    _remove_if_empty(folder, *sides, "")


def _remove_if_empty(folder: str, *names: str) -> None:
    if storage.is_local(folder):
        for name in names:
            with suppress(OSError):
                os.rmdir(storage.join(folder, name))


def manifests_in(output: str) -> dict[str, AnyManifest]:
    """Of the tables that a build into `output` would replace."""
    return {folder: _manifest_or_none(folder) or {} for folder in _existing_tables(output, [])}


def _existing_tables(output: str, folders: Sequence[str]) -> list[str]:
    """The tables that a build replaces. A table that someone else built in a subfolder is not one."""
    inside = (storage.join(output, name) for name in table_format.tables_inside(output))
    siblings = [folder for folder in inside if len((_manifest_or_none(folder) or {}).get("targets", ())) > 1]
    candidates = dict.fromkeys([output, *folders, *siblings])
    return [folder for folder in candidates if storage.exists(storage.join(folder, MANIFEST))]


def _has_shards(folder: str) -> bool:
    """Which tells a table with a damaged manifest from a folder with someone else's."""
    names = (
        name for kind in (TABLE, PROFILE) for name in storage.names_in(storage.join(folder, kind.folders[0]))
    )
    return any(map(is_shard_name, names))


def _was_cut_short(output: str, manifest: AnyManifest) -> bool:
    """Whether the table's build died between writing this manifest and finishing."""
    return storage.exists(storage.join(output, WORK, "runs", str(manifest.get("build_id"))))


def _manifest_or_none(folder: str) -> AnyManifest | None:
    try:
        return table_format.read_manifest(folder)
    except TableError:
        return profile_format.manifest_or_none(folder)


def _kind(manifest: AnyManifest) -> Kind:
    return PROFILE if manifest.get("kind") == profile_format.KIND else TABLE
