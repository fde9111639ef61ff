"""Expands the files, folders and globs that a user names, and tells them from a list of texts."""

import io
import os
import posixpath
import re
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from causal_ate.corpus import streams
from causal_ate.corpus.cells import NonTextCell, cell_of
from causal_ate.errors import UsageError
from causal_ate.runtime import storage
from causal_ate.runtime.shards import is_shard_name

_FORMAT_BY_EXTENSION = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".parquet": "parquet",
    **dict.fromkeys([".arrow", ".feather"], "arrow"),
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], "workbook"),
}
# The files that this package writes to an output folder beside its shards.
_RESULT_FILES = ("manifest.json", "audit.json", "audit-rejected.parquet", "report.html", "profile.png")
# The documents, scripts and system files that lie beside the data in a downloaded folder.
_DOCUMENT = re.compile(
    r"(readme|licen[cs]e|copying|notice|changelog|citation)(\.txt)?|~\$.*|thumbs\.db|desktop\.ini"
    r"|.*\.(md|rst|html|pdf|png|jpe?g|py|sh|ipynb|ya?ml|toml|cff|bib|lock)|dataset_infos?\.json",
    re.IGNORECASE,
)
# In a Hugging Face dataset's folder, `map` and `filter` leave cache files that duplicate its rows.
_DATASET_BOOKKEEPING = re.compile(r"state\.json|cache-\w+\.arrow")


def expand_patterns(patterns: Sequence[str], output: str | None = None) -> tuple[tuple[str, ...], list[str]]:
    """Expand file names, folders and globs to the corpus files that they stand for.

    Args:
        patterns: The paths, URLs or globs that the user gave.
        output: The run's output folder. What an earlier run wrote there is left out of a folder or a glob
            that encloses it.

    Returns:
        The absolute locations of the corpus files, each once, and those of the auxiliary files, such as a
            README, that were left out. A pattern that matches only auxiliary files keeps them.
    """
    if not patterns:
        raise UsageError("No corpus was given. Name a file, a folder or a glob.")
    files: dict[str, str] = {}  # by canonical location, so that a file which is named twice is read once
    left_out: list[str] = []
    for pattern in patterns:
        matched = [file for match in _glob_matches(pattern) for file in _files_under(match)]
        if output is not None:
            matched = _without_results(matched, pattern, f"{storage.canonical(output)}/")
        all_matched = set(matched)
        if data_files := [file for file in matched if not _is_auxiliary_file(file, all_matched)]:
            left_out += sorted(set(matched).difference(data_files))
            matched = data_files
        if not matched:
            raise UsageError(f"{pattern} holds no files. Name a corpus file, or a folder of them.")
        for file in matched:
            files.setdefault(storage.canonical(file), file)
    return tuple(files.values()), left_out


def _is_auxiliary_file(file: str, all_matched: set[str]) -> bool:
    """Return whether `file` holds no corpus data: it is a document, a dataset's cache or part of a repair.

    `all_matched` holds all the files that the same pattern matched. The index file of a dataset with several
    splits raises a UsageError, since the user must choose a split.
    """
    folder, name = posixpath.split(file)
    if name == "dataset_dict.json":
        splits = sorted(
            {posixpath.relpath(posixpath.dirname(other), folder) for other in all_matched} - {"."}
        )
        raise UsageError(
            f"{folder} holds the splits {', '.join(splits)} of a dataset. Name the folder of one."
        )
    if posixpath.join(folder, "dataset_info.json") in all_matched and _DATASET_BOOKKEEPING.fullmatch(name):
        return True
    return posixpath.join(folder, "repair.json") in all_matched or _DOCUMENT.fullmatch(name) is not None


def _without_results(files: list[str], pattern: str, output: str) -> list[str]:
    """Return `files` without the shards and other results that an earlier run wrote under `output`.

    Nothing is removed if `pattern` itself points inside `output`, or if no shard is there.
    """
    inside = {file: posixpath.basename(file) for file in files if storage.canonical(file).startswith(output)}
    shards = {file for file, name in inside.items() if is_shard_name(name)}
    if not shards or storage.canonical(pattern).startswith(output):
        return files
    return [file for file in files if file not in shards and inside.get(file) not in _RESULT_FILES]


def format_by_name(file: str) -> str | None:
    """Return the format that the file's extension stands for, or None. A compression ending is ignored."""
    stem, extension = posixpath.splitext(file.lower())
    if extension in streams.ENDINGS:
        _, extension = posixpath.splitext(stem)
    return _FORMAT_BY_EXTENSION.get(extension)


def _glob_matches(pattern: str) -> list[str]:
    """Return the absolute locations of the files and folders that `pattern` matches, in sorted order.

    An existing name is never treated as a glob. A pattern that matches nothing raises a UsageError.
    """
    if not pattern or pattern == "-":
        raise UsageError(f"The corpus {pattern!r} is not a file. Save the corpus to a file and name that.")
    location = storage.absolute(pattern)
    if storage.exists(location):
        return [location]
    filesystem = storage.filesystem(location)
    matches = [
        match if storage.is_local(location) else filesystem.unstrip_protocol(match)
        for match in sorted(filesystem.glob(location))
    ]
    # As in a shell, a hidden name is matched only by a pattern that spells out its dot.
    segments = location.split("/")
    hidden_allowed = any(name.startswith((".", "_")) and set(name) & set("*?[") for name in segments)
    matches = [
        match
        for match in matches
        if hidden_allowed or not any(_is_bookkeeping(name) for name in set(match.split("/")) - set(segments))
    ]
    if not matches:
        raise UsageError(f"No file, folder or glob match for {pattern} (looked for {location}).")
    return matches


def _files_under(location: str) -> Iterator[str]:
    """Yield `location` if it is a file, or else every file below it that is not hidden or a marker."""
    filesystem = storage.filesystem(location)
    if filesystem.isfile(location):
        yield location
    elif filesystem.isdir(location):
        for name in storage.names_in(location):
            if name and not _is_bookkeeping(name):
                yield from _files_under(storage.join(location, name))
    else:
        raise UsageError(
            f"{location} is a pipe or a broken link. A corpus is read more than once, so it must be a file."
        )


def _is_bookkeeping(name: str) -> bool:
    """Return whether a file or folder name is hidden, or is a marker such as `_SUCCESS`."""
    return name.startswith(".") or (name.startswith("_") and format_by_name(name) is None)


# In a list longer than this, a file's name among other strings is taken to be one more text.
_MAX_SHORT_LIST = 100
_NAME = re.compile(r"[^\0\n]{1,4096}")
_BUCKET_URL = re.compile(r"(s3a?|gs|gcs|az|abfss?|hdfs|memory)://[^\s/]+(/.*)?")
# The group is the folder before the first wildcard. Prose has wildcards too, but it also has spaces.
_GLOB = re.compile(r"([^*?\[]*/)?[^\s/*?\[]*+[*?\[]\S*")
_SLASHED = re.compile(r"\S*/\S*")
_OTHER_DATA_EXTENSIONS = (".txt", *streams.ENDINGS)
_TEXTS_ADVICE = "If these are texts, pass them as a pandas Series."


def list_items(data: Any) -> list[Any]:
    """Return an iterable of paths or texts as a list, or raise a UsageError if `data` is anything else.

    The first item is checked before the others are read, so that a wrong stream is not read to its end.
    """
    kind = type(data).__name__
    is_list = isinstance(data, Iterable) and getattr(data, "ndim", 1) == 1
    if is_list and not isinstance(data, Mapping | bytes | bytearray | io.IOBase):
        items = iter(data)
        head = list(islice(items, 1))
        if not head:
            raise UsageError(f"No corpus was given: the {kind} is empty.")
        if isinstance(head[0], os.PathLike) or not isinstance(cell_of(head[0]), NonTextCell):
            return [*head, *items]
        kind += f" that starts with {reprlib.repr(head[0])}"
    raise UsageError(
        f"Cannot read a corpus from this {kind}. Pass paths, a DataFrame, an Arrow table, "
        "a Hugging Face Dataset or a list of strings. Texts with labels go in a DataFrame."
    )


def are_paths(items: list[Any]) -> bool:
    """Return True if all `items` are paths, and False if they are texts.

    A list that looks like paths with a mistake in one raises a UsageError, because its file names must not be
    measured as texts.
    """
    if all(map(_is_path, items)):
        return True
    all_have_extensions = all(map(_has_data_extension, items))
    all_have_slashes = all(
        isinstance(item, str) and _could_be_file_name(item) and _SLASHED.fullmatch(item) for item in items
    )
    if (
        all_have_extensions
        or (all_have_slashes and any(map(_is_path, items)))
        or any(isinstance(item, os.PathLike) for item in items)
        or (
            len(items) <= _MAX_SHORT_LIST
            and any(_has_data_extension(item) and _is_path(item) for item in items)
        )
    ):
        missing = next(item for item in items if not _is_path(item))
        is_url = isinstance(missing, str) and not storage.is_local(missing)
        cause = (
            "is a URL, which is read only when given as one string" if is_url else "names no file or folder"
        )
        raise UsageError(f"The list looks like paths, but {str(missing)[:200]!r} {cause}. {_TEXTS_ADVICE}")
    return False


def _is_path(item: object) -> bool:
    """Return whether `item` is a path object, a bucket URL, an existing local name or a plausible glob."""
    if not isinstance(item, str) or not _could_be_file_name(item):
        return isinstance(item, os.PathLike)
    if _BUCKET_URL.fullmatch(item):
        return True
    name = item.removeprefix("file://")
    if not storage.is_local(name):
        return False
    if _exists_locally(name):
        return True
    glob = _GLOB.fullmatch(name)
    if not glob:
        return False
    folder = glob[1] or ""
    return _has_data_extension(name) or (_could_be_file_name(folder) and _exists_locally(folder))


def _could_be_file_name(text: str) -> bool:
    """Return whether `text` is one short line with a letter or a digit, and so could name a file.

    Strings such as ".", "/" and "*" match files, but are far more likely to be texts.
    """
    return bool(_NAME.fullmatch(text)) and any(map(str.isalnum, text))


def _exists_locally(name: str) -> bool:
    """Return whether a local file or folder has this name, where a leading `~/` is the home folder."""
    # Expanding `~name` would look up a user, which may ask a directory server.
    return os.path.exists(os.path.expanduser(name) if name.startswith("~/") else name)


def _has_data_extension(item: object) -> bool:
    """Return whether `item` is a string that ends as a data file does, as in .csv, .txt or .gz."""
    if not isinstance(item, str) or not _could_be_file_name(item):
        return False
    return format_by_name(item) is not None or item.lower().endswith(_OTHER_DATA_EXTENSIONS)
