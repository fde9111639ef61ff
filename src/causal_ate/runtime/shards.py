"""The checksummed Parquet files that tables and profiles are made of."""

import hashlib
import re
from typing import NotRequired, TypedDict

import pyarrow as pa

from causal_ate.errors import TableError
from causal_ate.runtime import storage

_SHARD_NAME = re.compile(r"part-[0-9a-f]{12}-[\d-]+\.parquet")


class Shard(TypedDict):
    """A file as a manifest lists it."""

    path: str  # inside the folder
    rows: NotRequired[int]  # of a Parquet file
    sha256: str


def write_shard(root: str, folder: str, build_id: str, number: str, table: pa.Table) -> Shard:
    """Each build names its files apart, so a new table can be laid beside an old one."""
    path = f"{folder}/part-{build_id}-{number}.parquet"
    content = storage.parquet_bytes(table)
    storage.write_bytes(storage.join(root, path), content)
    return {"path": path, "rows": len(table), "sha256": hashlib.sha256(content).hexdigest()}


def read_shard(root: str, shard: Shard) -> pa.Table:
    return storage.parse_parquet(shard_bytes(root, shard))


def shard_bytes(root: str, shard: Shard) -> bytes:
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
    return _SHARD_NAME.fullmatch(name) is not None
