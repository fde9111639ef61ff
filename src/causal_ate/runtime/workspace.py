"""A build's working files, under `OUTPUT/_work`.

`runs/<build id>/` holds one attempt's files, and is cheap to make again.
`pieces/<fingerprint>/` holds finished model work, and outlives an attempt that is cut short.
"""

import hashlib
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import pyarrow as pa

from causal_ate.errors import BuildError, UsageError
from causal_ate.runtime import storage
from causal_ate.runtime.checkpoints import Results
from causal_ate.runtime.shards import Shard, write_shard

WORK = "_work"
_LEDGER, _FITS = "-ledger", "-fits"


@dataclass(frozen=True)
class Staged:
    """A file of the coming table. With no target, it belongs to every target's table."""

    root: str
    target: int | None
    shard: Shard


@dataclass(frozen=True)
class Workspace:
    output: str
    build_id: str = field(default_factory=lambda: uuid.uuid4().hex[:12])

    def path(self, *names: str) -> str:
        return storage.join(self.output, WORK, "runs", self.build_id, *names)

    def attempts(self) -> list["Workspace"]:
        """All that have files in the folder."""
        names = storage.names_in(storage.join(self.output, WORK, "runs"))
        return [Workspace(self.output, name) for name in names if re.fullmatch("[0-9a-f]{12}", name)]

    @property
    def pieces(self) -> str:
        return storage.join(self.output, WORK, "pieces")

    def results(self, fingerprint: str) -> Results:
        return Results(storage.join(self.pieces, fingerprint))

    def fingerprints(self) -> list[str]:
        """Of all the measured masks that the folder holds."""
        return [name for name in storage.names_in(self.pieces) if not name.endswith((_LEDGER, _FITS))]

    def ledger(self, scoring: str) -> str:
        return storage.join(self.pieces, scoring + _LEDGER)

    def fits(self, model: str) -> str:
        return storage.join(self.pieces, model + _FITS)

    def ledgers(self) -> list[str]:
        names = storage.names_in(self.pieces)
        return [storage.join(self.pieces, name) for name in names if name.endswith(_LEDGER)]

    def stage(self, folder: str, number: str, table: pa.Table, target: int | None = None) -> Staged:
        root = self.path("staged", "all" if target is None else str(target))
        return Staged(root, target, write_shard(root, folder, self.build_id, number, table))

    def stage_file(self, name: str, content: bytes) -> Staged:
        """Writes a file that is not Parquet, and keeps its name from build to build."""
        root = self.path("staged", "all")
        storage.write_bytes(storage.join(root, name), content)
        return Staged(root, None, {"path": name, "sha256": hashlib.sha256(content).hexdigest()})

    def stop(self) -> None:
        """Asks the workers to end at their next `step`: nothing can stop a local runner from outside."""
        storage.write_bytes(self.path("stop"), b"")

    def is_stopped(self) -> bool:
        return storage.exists(self.path("stop"))

    @contextmanager
    def step(self) -> Iterator[None]:
        """A worker's step. A user's mistake is left for the launcher, since a runner would bury it."""
        if self.is_stopped():
            raise BuildError("The build was interrupted.")
        try:
            yield
        except KeyboardInterrupt:
            self.stop()
            raise
        except UsageError as error:
            storage.write_bytes(self.path("fault"), str(error).encode(errors="backslashreplace"))
            raise

    def fault(self) -> str | None:
        location = self.path("fault")
        return storage.read_bytes(location).decode() if storage.exists(location) else None
