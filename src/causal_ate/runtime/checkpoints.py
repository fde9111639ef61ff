"""What is stored on the way: finished model work for a later attempt, and collections for the next job."""

import json
import pickle
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import pyarrow as pa

from causal_ate.runtime import storage


@dataclass(frozen=True)
class Results:
    """A folder for each piece of work, and in it a file for each step."""

    folder: str

    def pieces(self) -> list[str]:
        return storage.names_in(self.folder)

    def of_piece(self, piece: str) -> str:
        return storage.join(self.folder, piece)

    def store(self, piece: str, rows: pa.Table) -> None:
        # The name holds the row count, so that progress can be read from a listing.
        name = f"{len(rows)}-{uuid.uuid4().hex}.parquet"
        storage.write_parquet(storage.join(self.of_piece(piece), name), rows)

    def stored(self, piece: str, schema: pa.Schema) -> Iterator[pa.Table]:
        for name in storage.names_in(self.of_piece(piece)):
            if name.endswith(".parquet"):
                content = storage.read_bytes(storage.join(self.of_piece(piece), name))
                try:
                    rows = storage.parse_parquet(content).cast(schema)
                except (OSError, ValueError):
                    continue  # damaged, so its rows count as not done and run again
                yield rows

    def count_rows(self) -> int:
        paths = storage.filesystem(self.folder).find(self.folder)
        return sum(
            int(path.rpartition("/")[2].partition("-")[0]) for path in paths if path.endswith(".parquet")
        )


_Element = TypeVar("_Element")


@dataclass(frozen=True)
class Materialized(Generic[_Element]):
    """Only the attempt that wrote these files reads them, so nothing that a table holds is unpickled."""

    folder: str

    def write(self, element: _Element) -> str:
        """Returns the element's name. It counts once `close` has listed it, so a retry adds nothing."""
        name = uuid.uuid4().hex
        storage.write_bytes(storage.join(self.folder, name), pickle.dumps(element))
        return name

    def close(self, names: Iterable[str]) -> None:
        storage.write_bytes(storage.join(self.folder, "names"), json.dumps(sorted(names)).encode())

    def names(self) -> list[str]:
        return list(json.loads(storage.read_bytes(storage.join(self.folder, "names"))))

    def read(self, name: str) -> _Element:
        element: _Element = pickle.loads(storage.read_bytes(storage.join(self.folder, name)))
        return element

    def __iter__(self) -> Iterator[_Element]:
        return map(self.read, self.names())

    def only(self) -> _Element:
        (element,) = self
        return element
