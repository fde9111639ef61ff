"""Publishes a finished table, so that its folder always loads as either the old table or the new one.

The new files are copied in beside the old ones, the manifest is replaced in one write, and only then are the
old files removed. Memorisation profiles are published in the same way.
"""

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
from causal_ate.runtime.outputs import foreign_file_error
from causal_ate.runtime.shards import is_shard_name
from causal_ate.runtime.workspace import WORK, StagedFile, Workspace
from causal_ate.table import profile_format, table_format
from causal_ate.table.table_format import MANIFEST, AnyManifest


class Kind(NamedTuple):
    """A kind of output: a table or a memorisation profile."""

    name: str  # as messages call it
    folders: tuple[str, ...]  # the subfolders that it may have

    @property
    def main_folder(self) -> str:
        """The subfolder whose files the manifest lists as `shards`. All others are `side_shards`."""
        return self.folders[0]


TABLE = Kind("table", table_format.FOLDERS)
PROFILE = Kind("memorisation profile", profile_format.FOLDERS)

_EMPTY_MANIFEST: AnyManifest = {"shards": []}
_CONCURRENT_COPIES = 16
# An attempt's file with the build ids of the tables that the output held when the attempt began.
_CLAIM = "claim"
# Among the names that `_remove_if_empty` takes, this one stands for the folder that holds the others.
_FOLDER_ITSELF = ""


def table_folders(output: str, targets: Sequence[str]) -> list[str]:
    """Return the folder of each target's table: `output` itself for one target, or else a subfolder each.

    It raises `UsageError` if two targets would share a folder, or one would take the working folder's name.
    """
    if len(targets) <= 1:
        return [output]
    names = [re.sub(r"[/\\:*?\"<>|\x00-\x1f]|^\.", "_", target) for target in targets]
    if len({name.casefold() for name in (*names, WORK)}) <= len(names):
        raise UsageError(
            f"`target` {', '.join(targets)} cannot each have a folder. Build them one at a time."
        )
    return [storage.join(output, name) for name in names]


def check_inputs(output: str, folders: Sequence[str], inputs: Sequence[str]) -> None:
    """Raise `UsageError` if one of the `inputs` is a file of a table that this build would replace.

    `folders` has the folder of each target's table, where those are known.
    """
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
    """Raise `UsageError` unless a build may write its tables into `output`.

    An existing table needs `overwrite`, unless this same build wrote it in an attempt that died before it
    ended. An output of another kind, or someone else's `manifest.json`, is never replaced.

    Args:
        output: The output folder.
        folders: The folder of each target's table, where those are known.
        overwrite: Whether an existing table may be replaced.
        is_ours: Returns whether a manifest has this build's input and settings.
        kind: What is being written.
    """
    if storage.filesystem(output).isfile(output):
        raise UsageError(f"`output` {output} is a file. Name a folder.")
    for folder in _existing_tables(output, folders):
        manifest = _manifest_or_none(folder)
        if not manifest and not _has_shards(folder):
            raise foreign_file_error(storage.join(folder, MANIFEST), f"a {kind.name}'s")
        if manifest and _kind(manifest) != kind:
            raise UsageError(f"{folder} holds a {_kind(manifest).name}. Choose another `output`.")
        if overwrite:
            continue
        is_resumed = manifest and _was_cut_short(output, manifest) and is_ours(manifest)
        if not is_resumed:
            raise UsageError(
                f"{folder} already holds a {kind.name}. Add `overwrite=True`, or choose another `output`."
            )


@contextmanager
def claim_output(workspace: Workspace, folders: Sequence[str] = ()) -> Iterator[None]:
    """Claim the output for one attempt during the block, and record which tables the attempt may replace.

    A local folder is also locked. If the block raises `UsageError`, the attempt's own files are removed, and
    only its finished model work is kept. If it fails after another build has published to the output, the
    error says so. `folders` has the folder of each target's table.
    """
    with _locked(workspace, folders):
        existing_ids = sorted(_build_ids(workspace.output, folders))
        storage.write_bytes(workspace.path(_CLAIM), json.dumps(existing_ids).encode())
        try:
            yield
        except Exception as error:
            # The build that publishes removes the files of all others, which then fail in any way.
            is_overtaken = _is_overtaken(workspace, folders)
            if is_overtaken or isinstance(error, UsageError):
                storage.remove(workspace.path())
            if is_overtaken:
                raise _overtaken_error(workspace) from error
            raise


def _is_overtaken(workspace: Workspace, folders: Sequence[str]) -> bool:
    """Return whether another build has published to the output since this attempt claimed it."""
    current_ids = _build_ids(workspace.output, folders)
    try:
        ids_at_start = json.loads(storage.read_bytes(workspace.path(_CLAIM)))
    except FileNotFoundError:
        # Publishing removes every attempt's claim, so either this attempt has published or another has.
        return workspace.build_id not in current_ids
    return not current_ids <= {workspace.build_id, *ids_at_start}


def _overtaken_error(workspace: Workspace) -> UsageError:
    """Return the error that says that another build has written to the output in the meantime."""
    return UsageError(
        f"Another build has written to {workspace.output} while this one ran, so this one stops. "
        "Choose another `output`, or run it again with `overwrite=True`."
    )


def _build_ids(output: str, folders: Sequence[str]) -> set[str]:
    """Return the build ids of the existing tables that a build into `output` would replace."""
    manifests = map(_manifest_or_none, _existing_tables(output, folders))
    return {str(manifest.get("build_id")) for manifest in manifests if manifest}


@contextmanager
def _locked(workspace: Workspace, folders: Sequence[str]) -> Iterator[None]:
    """Lock a local output folder against other builds during the block, or raise `UsageError`.

    It first removes the files that dead attempts left, apart from their finished model work. Afterwards it
    removes an output folder that it created and that has stayed empty. A bucket is not locked.
    """
    output = workspace.output
    if not storage.is_local(output):
        # A cluster's job outlives its launcher, so in a bucket the first build to `publish` wins.
        yield
        return
    is_new = not os.path.exists(output)
    lock = FileLock(storage.join(output, ".lock"))
    if os.path.isfile(lock.lock_file) and os.path.getsize(lock.lock_file):
        raise foreign_file_error(lock.lock_file, "a build's lock")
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
        live_ids = {workspace.build_id, *_build_ids(output, folders)}
        for attempt in workspace.attempts():
            if attempt.build_id not in live_ids:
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
    staged: Sequence[StagedFile],
    finished: Sequence[str],
) -> None:
    """Replace the output's tables with the staged ones, and remove the working files.

    Calling it twice does no harm. It raises `UsageError` if another build has published first.

    Args:
        workspace: The attempt that staged the files.
        tables: The manifest of each target's table, by folder and in the order of the targets.
        staged: The files of all the tables.
        finished: The folders of stored model work that the new tables make unnecessary, which are removed.
    """
    work = storage.join(workspace.output, WORK)
    try:
        with lease.leased(work):
            if _is_overtaken(workspace, list(tables)):
                raise _overtaken_error(workspace)
            _replace_tables(workspace, tables, staged)
            for folder in finished:
                storage.remove(folder)
                _remove_if_empty(posixpath.dirname(folder), _FOLDER_ITSELF)
            _remove_shards(storage.join(work, "rejected"))
            for attempt in workspace.attempts():
                storage.remove(attempt.path())
    except lease.HeldError:
        storage.remove(workspace.path(_CLAIM))
        raise _overtaken_error(workspace) from None
    _remove_if_empty(work, "rejected", "runs", "pieces", _FOLDER_ITSELF)


def _replace_tables(
    workspace: Workspace, tables: Mapping[str, AnyManifest], staged: Sequence[StagedFile]
) -> None:
    """Write each target's new table, and then remove what is left of the old tables.

    `tables` has each target's manifest by folder, and `staged` the files of them all. A table that this
    attempt has already written is not written again.
    """
    old_tables = _existing_tables(workspace.output, list(tables))
    # An intervention names its own subfolders, so only the old manifests can tell which ones exist.
    old_subfolders = {
        subfolder
        for folder in old_tables
        for subfolder in table_format.folders_of(_manifest_or_none(folder) or _EMPTY_MANIFEST)
    }
    unique_files = {(file.target, file.shard["path"]): file for file in staged}
    for target, (folder, manifest) in enumerate(tables.items()):
        if (_manifest_or_none(folder) or {}).get("build_id") != workspace.build_id:
            files = [file for file in unique_files.values() if file.target in (None, target)]
            _write_table(folder, manifest, sorted(files, key=lambda file: file.shard["path"]))
        _sweep(folder, old_subfolders)
    for folder in old_tables:
        if folder not in tables:
            storage.remove(storage.join(folder, MANIFEST))
            _sweep(folder, old_subfolders)
    if workspace.output not in tables:
        _sweep(workspace.output, old_subfolders)


def rejected_folder(output: str) -> str:
    """Return the folder in which a build that stops leaves its rejected rows.

    If the output holds an older table, that is under `_work`, so that the rows never mix with that table's.
    """
    holds_table = storage.exists(storage.join(output, MANIFEST))
    return storage.join(output, WORK, "rejected") if holds_table else storage.join(output, "rejected")


def keep_rejected(output: str, staged: Sequence[StagedFile]) -> None:
    """Copy the `staged` files of rejected rows to `rejected_folder`, in place of any earlier ones."""
    folder = rejected_folder(output)
    _remove_shards(folder)
    for file in staged:
        _copy_staged(file, folder.removesuffix("/rejected"))


def _remove_shards(folder: str) -> None:
    """Remove the Parquet files that a build wrote in `folder`, and leave any other file."""
    for name in filter(is_shard_name, storage.names_in(folder)):
        storage.remove(storage.join(folder, name))


def _write_table(folder: str, manifest: AnyManifest, files: Sequence[StagedFile]) -> None:
    """Copy the staged `files` into `folder`, and then write the `manifest` with the list of those files.

    If that fails before the manifest is written, the copies are removed again.
    """
    main_folder = f"{_kind(manifest).main_folder}/"
    main_shards = [file.shard for file in files if file.shard["path"].startswith(main_folder)]
    side_shards = [file.shard for file in files if not file.shard["path"].startswith(main_folder)]
    try:
        # The copies run in threads, since each is a round trip to a store or a wait for a disk.
        with ThreadPoolExecutor(_CONCURRENT_COPIES) as pool:
            list(pool.map(partial(_copy_staged, folder=folder), files))
        table_format.write_manifest(folder, {**manifest, "shards": main_shards, "side_shards": side_shards})
    except OSError:
        # Programs that read the folder without the manifest must not find two tables in it.
        if (_manifest_or_none(folder) or {}).get("build_id") != manifest["build_id"]:
            for file in files:
                storage.remove(storage.join(folder, file.shard["path"]))
        raise


def _copy_staged(file: StagedFile, folder: str) -> None:
    """Copy a staged file from the workspace to its path in the table's `folder`."""
    path = file.shard["path"]
    storage.copy(storage.join(file.root, path), storage.join(folder, path))


def _sweep(folder: str, old_subfolders: set[str]) -> None:
    """Remove the Parquet files of earlier builds, which the manifest in `folder` does not list.

    It looks in the usual subfolders, in those of the manifest and in `old_subfolders`, and removes the ones
    that end up empty. A file that no build wrote is left alone.
    """
    manifest = _manifest_or_none(folder)
    listed = {shard["path"] for shard in table_format.all_shards(manifest)} if manifest else set()
    subfolders = old_subfolders.union(
        _kind(manifest or {}).folders, table_format.folders_of(manifest or _EMPTY_MANIFEST)
    )
    for subfolder in subfolders:
        for name in filter(is_shard_name, storage.names_in(storage.join(folder, subfolder))):
            if f"{subfolder}/{name}" not in listed:
                storage.remove(storage.join(folder, subfolder, name))
    _remove_if_empty(folder, *subfolders, _FOLDER_ITSELF)


def _remove_if_empty(folder: str, *names: str) -> None:
    """Remove those of the named subfolders of a local `folder` that are empty, in the given order."""
    if storage.is_local(folder):
        for name in names:
            with suppress(OSError):
                os.rmdir(storage.join(folder, name))


def manifests_in(output: str) -> dict[str, AnyManifest]:
    """Return the manifests of the tables that a build into `output` would replace, by folder.

    A manifest that cannot be read is given as an empty dictionary.
    """
    return {folder: _manifest_or_none(folder) or {} for folder in _existing_tables(output, [])}


def _existing_tables(output: str, folders: Sequence[str]) -> list[str]:
    """Return the folders of the existing tables that a build into `output` would replace.

    They are those of `output` and `folders` that hold a manifest, and any subfolder that a build of several
    targets wrote. A table that someone built into a subfolder by itself is not among them.
    """
    inside = (storage.join(output, name) for name in table_format.tables_inside(output))
    siblings = [folder for folder in inside if len((_manifest_or_none(folder) or {}).get("targets", ())) > 1]
    candidates = dict.fromkeys([output, *folders, *siblings])
    return [folder for folder in candidates if storage.exists(storage.join(folder, MANIFEST))]


def _has_shards(folder: str) -> bool:
    """Return whether `folder` holds the main Parquet files of a table or of a profile.

    That tells a table whose manifest is damaged from a folder with someone else's `manifest.json`.
    """
    names = (
        name for kind in (TABLE, PROFILE) for name in storage.names_in(storage.join(folder, kind.main_folder))
    )
    return any(map(is_shard_name, names))


def _was_cut_short(output: str, manifest: AnyManifest) -> bool:
    """Return whether the build that wrote this manifest died before it removed its working files."""
    return storage.exists(storage.join(output, WORK, "runs", str(manifest.get("build_id"))))


def _manifest_or_none(folder: str) -> AnyManifest | None:
    """Return the manifest of the table or profile in `folder`, or None if it is missing or unreadable."""
    try:
        return table_format.read_manifest(folder)
    except TableError:
        return profile_format.manifest_or_none(folder)


def _kind(manifest: AnyManifest) -> Kind:
    """Return whether a manifest is that of a table or of a memorisation profile, as `TABLE` or `PROFILE`."""
    return PROFILE if manifest.get("kind") == profile_format.KIND else TABLE
