"""The checksummed Parquet files that tables and profiles are made of."""

import hashlib
import re
from typing import NotRequired, TypedDict

import pyarrow as pa

from causal_ate.errors import TableError
from causal_ate.runtime import storage

_SHARD_NAME = re.compile(r"part-[0-9a-f]{12}-[\d-]+\.parquet")


class Shard(TypedDict):
    """A manifest's entry for one file."""

    path: str  # relative to the table's folder
    rows: NotRequired[int]  # present only for a Parquet file
    sha256: str


def write_shard(root: str, folder: str, build_id: str, number: str, table: pa.Table) -> Shard:
    """Write `table` as a Parquet file in the subfolder `folder` of `root`, and return its manifest entry.

    `number` tells the files of one subfolder apart. The name also holds `build_id`, so that a new table's
    files can be written beside an old one's.
    """
    path = f"{folder}/part-{build_id}-{number}.parquet"
    content = storage.parquet_bytes(table)
    storage.write_bytes(storage.join(root, path), content)
    return {"path": path, "rows": len(table), "sha256": hashlib.sha256(content).hexdigest()}


def read_shard(root: str, shard: Shard) -> pa.Table:
    """Read a Parquet file of the table in `root`, after verifying its checksum."""
    return storage.parse_parquet(shard_bytes(root, shard))


def shard_bytes(root: str, shard: Shard) -> bytes:
    """Return the bytes of a file of the table in `root`. A missing or damaged one raises `TableError`."""
    location = storage.join(root, shard["path"])
    try:
        content = storage.read_bytes(location)
    except FileNotFoundError:
        raise TableError(
            f"{location} is missing. If the folder has been rebuilt, load it again. "
            "Otherwise copy the whole table again, or rebuild it."
        ) from None
    if hashlib.sha256(content).hexdigest() != shard["sha256"]:
        raise TableError(f"{location} is damaged: its checksum is not the manifest's. Restore or rebuild it.")
    return content


def is_shard_name(name: str) -> bool:
    """Return whether a file name has the form that `write_shard` gives."""
    return _SHARD_NAME.fullmatch(name) is not None
