"""Files that a build stores as it runs: model results to resume from, and collections for its next job."""

import json
import pickle
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import pyarrow as pa

from causal_ate.runtime import storage


@dataclass(frozen=True)
class ResultStore:
    """A store of finished model work, from which a later attempt resumes.

    A piece is a batch of work that goes to one worker. `folder` holds a subfolder for each piece, and that
    holds a Parquet file for each step of the piece that has finished.
    """

    folder: str

    def pieces(self) -> list[str]:
        """Return the names of the pieces that have stored anything."""
        return storage.names_in(self.folder)

    def piece_folder(self, piece: str) -> str:
        """Return the folder that holds the files of one piece."""
        return storage.join(self.folder, piece)

    def store(self, piece: str, rows: pa.Table) -> None:
        """Write `rows` as a new Parquet file in the piece's folder."""
        # The name holds the row count, so that progress can be read from a listing.
        name = f"{len(rows)}-{uuid.uuid4().hex}.parquet"
        storage.write_parquet(storage.join(self.piece_folder(piece), name), rows)

    def stored(self, piece: str, schema: pa.Schema) -> Iterator[pa.Table]:
        """Yield each table that was stored for `piece`, cast to `schema`, and skip any damaged file."""
        for name in storage.names_in(self.piece_folder(piece)):
            if name.endswith(".parquet"):
                content = storage.read_bytes(storage.join(self.piece_folder(piece), name))
                try:
                    rows = storage.parse_parquet(content).cast(schema)
                except (OSError, ValueError):
                    continue  # The file is damaged, so its rows count as not done and are computed again.
                yield rows

    def count_rows(self) -> int:
        """Return the number of rows stored for all pieces, which is read from the files' names alone."""
        paths = storage.filesystem(self.folder).find(self.folder)
        return sum(
            int(path.rpartition("/")[2].partition("-")[0]) for path in paths if path.endswith(".parquet")
        )


_Element = TypeVar("_Element")


@dataclass(frozen=True)
class Materialized(Generic[_Element]):
    """A collection that one Beam job stores for a later job, as a pickle file for each element.

    Only the attempt that wrote these files reads them, so nothing that a published table holds is ever
    unpickled.
    """

    folder: str

    def write(self, element: _Element) -> str:
        """Pickle one element into a new file, and return the file's name.

        The element belongs to the collection only once `close` has listed its name, so a write that a runner
        retries adds no duplicate.
        """
        name = uuid.uuid4().hex
        storage.write_bytes(storage.join(self.folder, name), pickle.dumps(element))
        return name

    def close(self, names: Iterable[str]) -> None:
        """Finish the collection by recording the `names` of the elements that belong to it."""
        storage.write_bytes(storage.join(self.folder, "names"), json.dumps(sorted(names)).encode())

    def names(self) -> list[str]:
        """Return the names of the elements that `close` recorded."""
        return list(json.loads(storage.read_bytes(storage.join(self.folder, "names"))))

    def read(self, name: str) -> _Element:
        """Load the element that `write` stored under this name."""
        element: _Element = pickle.loads(storage.read_bytes(storage.join(self.folder, name)))
        return element

    def __iter__(self) -> Iterator[_Element]:
        """Iterate over the elements, reading each from its file as it is reached."""
        return map(self.read, self.names())

    def only(self) -> _Element:
        """Return the single element of the collection, or raise `ValueError` if there is not exactly one."""
        (element,) = self
        return element
