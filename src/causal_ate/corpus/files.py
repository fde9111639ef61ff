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
from causal_ate.corpus.cells import Unspellable, cell_of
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
_BESIDE_SHARDS = ("manifest.json", "audit.json", "audit-rejected.parquet", "report.html", "profile.png")
# What lies beside the data in a downloaded folder.
_DOCUMENT = re.compile(
    r"(readme|licen[cs]e|copying|notice|changelog|citation)(\.txt)?|~\$.*|thumbs\.db|desktop\.ini"
    r"|.*\.(md|rst|html|pdf|png|jpe?g|py|sh|ipynb|ya?ml|toml|cff|bib|lock)|dataset_infos?\.json",
    re.IGNORECASE,
)
# `map` and `filter` leave a copy of a dataset's rows in its folder.
_OF_DATASETS = re.compile(r"state\.json|cache-\w+\.arrow")


def expand(patterns: Sequence[str], output: str | None = None) -> tuple[tuple[str, ...], list[str]]:
    """The absolute locations of the files that the patterns name, each once, and the documents left out.

    What an earlier run wrote to `output` is left out of a folder or a glob that lies around it.
    """
    if not patterns:
        raise UsageError("No corpus was given. Name a file, a folder or a glob.")
    files: dict[str, str] = {}
    left_out: list[str] = []
    for pattern in patterns:
        found = [file for match in _matches(pattern) for file in _files_under(match)]
        if output is not None:
            found = _without_results(found, pattern, f"{storage.canonical(output)}/")
        beside = set(found)
        if data := [file for file in found if not _is_no_data(file, beside)]:
            left_out += sorted(set(found).difference(data))
            found = data
        if not found:
            raise UsageError(f"{pattern} holds no files. Name a corpus file, or a folder of them.")
        for file in found:
            files.setdefault(storage.canonical(file), file)
    return tuple(files.values()), left_out


def _is_no_data(file: str, beside: set[str]) -> bool:
    folder, name = posixpath.split(file)
    if name == "dataset_dict.json":
        splits = sorted({posixpath.relpath(posixpath.dirname(each), folder) for each in beside} - {"."})
        raise UsageError(
            f"{folder} holds the splits {', '.join(splits)} of a dataset. Name the folder of one."
        )
    if posixpath.join(folder, "dataset_info.json") in beside and _OF_DATASETS.fullmatch(name):
        return True
    return posixpath.join(folder, "repair.json") in beside or _DOCUMENT.fullmatch(name) is not None


def _without_results(files: list[str], pattern: str, output: str) -> list[str]:
    inside = {file: posixpath.basename(file) for file in files if storage.canonical(file).startswith(output)}
    shards = {file for file, name in inside.items() if is_shard_name(name)}
    if not shards or storage.canonical(pattern).startswith(output):
        return files
    return [file for file in files if file not in shards and inside.get(file) not in _BESIDE_SHARDS]


def format_by_name(file: str) -> str | None:
    stem, ending = posixpath.splitext(file.lower())
    return _FORMAT_BY_EXTENSION.get(posixpath.splitext(stem)[1] if ending in streams.ENDINGS else ending)


def _matches(pattern: str) -> list[str]:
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
    spelled = location.split("/")
    hidden_allowed = any(name.startswith((".", "_")) and set(name) & set("*?[") for name in spelled)
    matches = [
        match
        for match in matches
        if hidden_allowed or not any(_is_bookkeeping(name) for name in set(match.split("/")) - set(spelled))
    ]
    if not matches:
        raise UsageError(f"No file, folder or glob match for {pattern} (looked for {location}).")
    return matches


def _files_under(location: str) -> Iterator[str]:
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
    return name.startswith(".") or (name.startswith("_") and format_by_name(name) is None)


# In a longer list, a file's name among other strings is one more text.
_SHORT_LIST = 100
_NAME = re.compile(r"[^\0\n]{1,4096}")
_BUCKET_URL = re.compile(r"(s3a?|gs|gcs|az|abfss?|hdfs|memory)://[^\s/]+(/.*)?")
# The folder before the first wildcard. Prose has wildcards too, but also spaces.
_GLOB = re.compile(r"([^*?\[]*/)?[^\s/*?\[]*+[*?\[]\S*")
_SLASHED = re.compile(r"\S*/\S*")
_OTHER_DATA_EXTENSIONS = (".txt", *streams.ENDINGS)
_TEXTS_ADVICE = "If these are texts, pass them as a pandas Series."


def listed(data: Any) -> list[Any]:
    """The items of an iterable of paths or texts. The first is checked before a stream is read to its end."""
    kind = type(data).__name__
    is_list = isinstance(data, Iterable) and getattr(data, "ndim", 1) == 1
    if is_list and not isinstance(data, Mapping | bytes | bytearray | io.IOBase):
        items = iter(data)
        head = list(islice(items, 1))
        if not head:
            raise UsageError(f"No corpus was given: the {kind} is empty.")
        if isinstance(head[0], os.PathLike) or not isinstance(cell_of(head[0]), Unspellable):
            return [*head, *items]
        kind += f" that starts with {reprlib.repr(head[0])}"
    raise UsageError(
        f"Cannot read a corpus from this {kind}. Pass paths, a DataFrame, an Arrow table, "
        "a Hugging Face Dataset or a list of strings. Texts with labels go in a DataFrame."
    )


def are_paths(items: list[Any]) -> bool:
    """Refuses a list that looks like paths with a mistake in them, which must not be measured as texts."""
    if all(map(_is_path, items)):
        return True
    named = all(map(_has_data_extension, items))
    slashed = all(isinstance(item, str) and _is_name(item) and _SLASHED.fullmatch(item) for item in items)
    if (
        named
        or (slashed and any(map(_is_path, items)))
        or any(isinstance(item, os.PathLike) for item in items)
        or (len(items) <= _SHORT_LIST and any(_has_data_extension(item) and _is_path(item) for item in items))
    ):
        missing = next(item for item in items if not _is_path(item))
        is_url = isinstance(missing, str) and not storage.is_local(missing)
        cause = (
            "is a URL, which is read only when given as one string" if is_url else "names no file or folder"
        )
        raise UsageError(f"The list looks like paths, but {str(missing)[:200]!r} {cause}. {_TEXTS_ADVICE}")
    return False


def _is_path(item: object) -> bool:
    if not isinstance(item, str) or not _is_name(item):
        return isinstance(item, os.PathLike)
    if _BUCKET_URL.fullmatch(item):
        return True
    name = item.removeprefix("file://")
    if not storage.is_local(name):
        return False
    if _exists(name):
        return True
    glob = _GLOB.fullmatch(name)
    if not glob:
        return False
    folder = glob[1] or ""
    return _has_data_extension(name) or (_is_name(folder) and _exists(folder))


def _is_name(text: str) -> bool:
    """Strings such as ".", "/" and "*" match files, but are far more likely to be texts."""
    return bool(_NAME.fullmatch(text)) and any(map(str.isalnum, text))


def _exists(name: str) -> bool:
    # Expanding `~name` would look up a user, which may ask a directory server.
    return os.path.exists(os.path.expanduser(name) if name.startswith("~/") else name)


def _has_data_extension(item: object) -> bool:
    if not isinstance(item, str) or not _is_name(item):
        return False
    return format_by_name(item) is not None or item.lower().endswith(_OTHER_DATA_EXTENSIONS)
