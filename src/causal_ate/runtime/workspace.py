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
from causal_ate.runtime.checkpoints import ResultStore
from causal_ate.runtime.shards import Shard, write_shard

WORK = "_work"
# These endings mark the folders under `pieces/` that hold no measured masks: the ledger of a classifier's
# scores, and that of the masked LM's probabilities of words at a mask.
_LEDGER_SUFFIX = "-ledger"
_FITS_SUFFIX = "-fits"


@dataclass(frozen=True)
class StagedFile:
    """A file that has been written in the workspace, and waits to be published as part of a table.

    Attributes:
        root: The folder in the workspace that holds it for now.
        target: The index of the target whose table gets it, or None if every target's table does.
        shard: Its entry for the manifest, whose path is relative to `root`.
    """

    root: str
    target: int | None
    shard: Shard


@dataclass(frozen=True)
class Workspace:
    """The working files of one attempt at a build into the folder `output`.

    Each attempt has a random `build_id`, which its published table keeps.
    """

    output: str
    build_id: str = field(default_factory=lambda: uuid.uuid4().hex[:12])

    def path(self, *names: str) -> str:
        """Return a location inside this attempt's own folder, or that folder itself if given no names."""
        return storage.join(self.output, WORK, "runs", self.build_id, *names)

    def attempts(self) -> list["Workspace"]:
        """Return a workspace for each attempt that has files under this output, this one included."""
        names = storage.names_in(storage.join(self.output, WORK, "runs"))
        return [Workspace(self.output, name) for name in names if re.fullmatch("[0-9a-f]{12}", name)]

    @property
    def pieces(self) -> str:
        """The folder of finished model work, which all attempts at this output share."""
        return storage.join(self.output, WORK, "pieces")

    def results(self, fingerprint: str) -> ResultStore:
        """Return the store of measured masks for the input and settings that have this fingerprint."""
        return ResultStore(storage.join(self.pieces, fingerprint))

    def fingerprints(self) -> list[str]:
        """Return the fingerprint of each store of measured masks that this output holds."""
        return [
            name
            for name in storage.names_in(self.pieces)
            if not name.endswith((_LEDGER_SUFFIX, _FITS_SUFFIX))
        ]

    def ledger(self, scoring: str) -> str:
        """Return the folder of the ledger of scores for the classifier whose fingerprint is `scoring`."""
        return storage.join(self.pieces, scoring + _LEDGER_SUFFIX)

    def fits(self, model: str) -> str:
        """Return the folder of stored word probabilities for the masked LM whose fingerprint is `model`."""
        return storage.join(self.pieces, model + _FITS_SUFFIX)

    def ledgers(self) -> list[str]:
        """Return the folder of every ledger of scores that this output holds."""
        names = storage.names_in(self.pieces)
        return [storage.join(self.pieces, name) for name in names if name.endswith(_LEDGER_SUFFIX)]

    def stage(self, folder: str, number: str, table: pa.Table, target: int | None = None) -> StagedFile:
        """Write `table` as a Parquet file in the workspace, to be published later in the subfolder `folder`.

        `number` tells the files of that subfolder apart. `target` is the index of the target whose table gets
        the file, or None for all of them.
        """
        root = self.path("staged", "all" if target is None else str(target))
        return StagedFile(root, target, write_shard(root, folder, self.build_id, number, table))

    def stage_file(self, name: str, content: bytes) -> StagedFile:
        """Write a file that is not Parquet in the workspace, to be published later under exactly `name`."""
        root = self.path("staged", "all")
        storage.write_bytes(storage.join(root, name), content)
        return StagedFile(root, None, {"path": name, "sha256": hashlib.sha256(content).hexdigest()})

    def stop(self) -> None:
        """Ask the workers to end at their next `step`, by writing a file that they look for.

        Nothing else can stop a local runner from outside.
        """
        storage.write_bytes(self.path("stop"), b"")

    def is_stopped(self) -> bool:
        """Return whether `stop` has been called for this attempt, in any process."""
        return storage.exists(self.path("stop"))

    @contextmanager
    def step(self) -> Iterator[None]:
        """Guard one step of a worker's work: check for a stop first, and record a user's error if it fails.

        The message of a `UsageError` is saved for the launcher to read with `fault`, since a runner would
        bury it in its own errors. Ctrl-C in the block stops the other workers too.
        """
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
        """Return the message of the `UsageError` that a worker recorded in `step`, or None."""
        location = self.path("fault")
        return storage.read_bytes(location).decode() if storage.exists(location) else None
