"""The ledger of an output: how many texts its classifier has been given, and the scores that it gave.

All workers and attempts append to one numbered log. A worker reads all the earlier entries, creates the next
one exclusively, and only then gives the classifier its texts. So two workers cannot spend the same part of a
budget or claim the same text, and a kill forgets nothing that was spent.

An entry is a JSON object with the `attempt` that wrote it, and some of these keys:

- `texts` is the number of texts that it charges to the budget.
- `ids` lists the texts that its writer claims, and whose scores it then stores under the entry's number.
- `relies` says that the attempt has used scores from an earlier attempt or a table.
- `changed` says that the classifier has changed, and counts the earlier scores that are discarded.
"""

import json
import threading
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from causal_ate.errors import UsageError
from causal_ate.runtime import storage
from causal_ate.runtime.checkpoints import ResultStore
from causal_ate.runtime.hashing import fingerprint
from causal_ate.runtime.meter import Meter

# A text's id, and its score for each target.
SCORES = pa.schema({"id": pa.binary(16), "values": pa.list_(pa.float64())})

# Plans leave a reserve for checks, retries and what a kill loses: this share of a budget, plus so many texts.
_RESERVED_SHARE = 0.08
_RESERVED_TEXTS = 24
# A kill loses one claim of each worker, so a budget is spent in about this many small claims.
_CLAIMS_PER_BUDGET = 100
# However small the budget, a claim may hold this many texts.
_MIN_CLAIM_SIZE = 8
# With no budget, a claim holds up to this many texts.
_UNBUDGETED_CLAIM_SIZE = 1024
# A build with no budget keeps about this many scores, since each takes about 200 bytes in every worker.
_MAX_KEPT_SCORES = 1_000_000
# A worker waits this long for the scores that another has claimed, and then takes that worker for dead.
_CLAIM_TIMEOUT_SECONDS = 60.0
# It waits this long for a log entry that is half written, and then takes its writer for dead.
_WRITE_TIMEOUT_SECONDS = 2.0
# This stands for the entry of the last change while there is none. It is part of the keys of decisions.
_NEVER_CHANGED = -1

_Decision = TypeVar("_Decision")
# One text's score for each target.
_Row = tuple[float, ...]


class Spending(NamedTuple):
    """How much of a budget has been used."""

    texts: int = 0  # all that the classifier was given, with checks and retries
    planned: int = 0  # the distinct texts among them that plans asked for


def plannable_texts(limit: int) -> int:
    """Return how many texts of a budget of `limit` may be planned. The rest is a reserve for retries."""
    return int(limit * (1 - _RESERVED_SHARE)) - _RESERVED_TEXTS


class Ledger(Meter):
    """One process's view of an output's shared log, which enforces the budget and caches the scores."""

    def __init__(
        self,
        folder: str,
        attempt: str,
        limit: int | None,
        before: Spending,
        read_tables: Callable[[], Iterable[pa.Table]],
    ) -> None:
        """Open the ledger in `folder`. Nothing is read until it is needed.

        Args:
            folder: Where the log and the scores are kept.
            attempt: The build id of this attempt.
            limit: The budget in texts, or None for no budget.
            before: What was spent on the table that this build extends.
            read_tables: Returns the scores that reused tables hold, as Arrow tables with the schema `SCORES`.
        """
        self.folder, self.limit = folder, limit
        self.spent, self._planned = before
        self._attempt, self._read_tables, self._results = attempt, read_tables, ResultStore(folder)
        self._scores_by_id: dict[bytes, _Row] = {}
        # The texts whose scores came from other attempts or from tables.
        self._earlier_ids: set[bytes] = set()
        # For each claimed text, the number of the last entry that claimed it.
        self._claims: dict[bytes, int] = {}
        # For each entry, the attempt that wrote it, or "" if its writer gave up.
        self._writers: list[str] = []
        # The number of the last entry that recorded a change of the classifier.
        self._changed_at = _NEVER_CHANGED
        self._n_forgotten = 0
        self._has_relied = False
        # The texts that the current claim has paid for, which `charge` must not count again.
        self._prepaid = 0
        self._has_read_tables = False
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as a plain `Meter`, since each process opens its own ledger."""
        return Meter, ()

    @property
    def step(self) -> int | None:
        """The number of texts in one claim, which is the most that a kill loses, or None with no budget."""
        return None if self.limit is None else max(self.limit // _CLAIMS_PER_BUDGET, _MIN_CLAIM_SIZE)

    def charge(self, texts: int) -> None:
        """Charge `texts` to the budget, apart from those that the current claim has already paid for.

        It raises `UsageError` if they would exceed the budget. With no budget it records nothing.
        """
        with self._lock:
            owed = texts - self._prepaid
            self._prepaid = max(self._prepaid - texts, 0)
            if owed > 0 and self.limit is not None:
                while self._try_append({"texts": owed}) is None:
                    pass

    def spending(self) -> Spending:
        """Return what all workers and attempts have spent so far, after reading any new log entries."""
        with self._lock:
            self._catch_up()
            return Spending(self.spent, self._planned)

    def available(self) -> int:
        """Return how many more texts a plan may spend. There must be a budget.

        Checks and retries come out of the reserve first, so a failure does not change the plan until the
        reserve is nearly used up.
        """
        assert self.limit is not None
        spent, planned = self.spending()
        reserve = self.limit - plannable_texts(self.limit)
        # The last sixth of the reserve is more than one claim, so that the last claim can be tried again.
        return max(0, min(self.limit - reserve - planned, self.limit - reserve // 6 - spent))

    def spare(self) -> int | None:
        """Return how many texts a check may score again, or None with no budget.

        That is two thirds of what is unspent, which leaves a third for retries.
        """
        return None if self.limit is None else (self.limit - self.spending().texts) * 2 // 3

    def has_earlier_scores(self) -> bool:
        """Return whether any score that is still valid came from another attempt or from a table."""
        self._load_scores(self._claims)
        return bool(self._earlier_ids)

    def affordable(self, ids: Sequence[bytes], n_reserved: int = 0) -> int:
        """Return how many of `ids`, from the first on, can be scored within the budget.

        `n_reserved` texts of the budget are left for later work. A text that is already scored or claimed
        costs nothing.
        """
        if self.limit is None:
            return len(ids)
        n_left, new_ids = max(self.available() - n_reserved, 0), set[bytes]()
        self._load_scores(())
        for index, text_id in enumerate(ids):
            if text_id not in self._scores_by_id and text_id not in self._claims:
                new_ids.add(text_id)
                if len(new_ids) > n_left:
                    return index
        return len(ids)

    def earlier(self, ids: Collection[bytes]) -> dict[bytes, _Row]:
        """Return the scores, by id, of those of `ids` that another attempt or a table supplied."""
        self._load_scores(ids)
        return {text_id: self._scores_by_id[text_id] for text_id in ids if text_id in self._earlier_ids}

    def scores(
        self, ids: Sequence[bytes], compute: Callable[[list[bytes]], NDArray[np.float64]]
    ) -> list[_Row]:
        """Return the scores of each text, computing only those that no worker or attempt has stored.

        It waits for texts that another worker has claimed, and scores them itself if that takes too long.

        Args:
            ids: The ids of the texts, which may repeat.
            compute: Scores the texts with the given ids, and returns an array of shape [text, target].

        Returns:
            For each id, a tuple with its score for each target.
        """
        self._load_scores(ids)
        missing = [text_id for text_id in dict.fromkeys(ids) if text_id not in self._scores_by_id]
        if self.limit is None and len(self._scores_by_id) > _MAX_KEPT_SCORES:
            # The cache is full, so these scores are neither claimed nor kept.
            rows = compute(missing).tolist() if missing else []
            computed = dict(zip(missing, map(tuple, rows), strict=True))
            return [computed.get(text_id) or self._scores_by_id[text_id] for text_id in ids]
        size = self.step or _UNBUDGETED_CLAIM_SIZE
        for start in range(0, len(missing), size):
            self._claim_and_score(missing[start : start + size], compute, skips_claimed=True)
        # Whatever is still missing has been claimed by another worker.
        deadline = time.monotonic() + _CLAIM_TIMEOUT_SECONDS
        while missing := [text_id for text_id in missing if text_id not in self._scores_by_id]:
            self._claim_and_score(missing[:size], compute, skips_claimed=time.monotonic() < deadline)
            if missing[0] not in self._scores_by_id:
                time.sleep(0.02)
        return [self._scores_by_id[text_id] for text_id in ids]

    def rely(self) -> None:
        """Record in the log, once, that this attempt has used scores from another attempt or a table."""
        while not self._has_relied and self._try_append({"relies": True}) is None:
            pass

    def forget(self) -> bool:
        """Discard all stored scores because the classifier has changed, and return whether to start again.

        The attempt must start again if it has used the discarded scores, or has a budget, whose plan counted
        on them. What was spent stays spent.
        """
        self._load_scores(self._claims)
        while self._try_append({"changed": len(self._earlier_ids)}) is None:
            pass
        return self._has_relied or self.limit is not None

    def n_forgotten(self) -> int:
        """Return how many stored scores were set aside because the classifier had changed."""
        with self._lock:
            self._catch_up()
        return self._n_forgotten

    def decide_once(self, key: object, decide: Callable[[], _Decision]) -> _Decision:
        """Return the decision that is stored under `key`, first calling `decide` to make it if there is none.

        A decision about spending depends on what is left of the budget, so a resumed attempt would decide
        differently. Storing it makes every attempt follow the first one's plan, until the classifier changes.
        Both `key` and the decision must be values that JSON can hold.
        """
        with self._lock:
            self._catch_up()
        location = storage.join(self.folder, "decisions", fingerprint([key, self._changed_at]))
        if not storage.exists(location):
            storage.write_bytes(location, json.dumps(decide()).encode())
        decision: _Decision = json.loads(storage.read_bytes(location))
        return decision

    def table(self) -> pa.Table:
        """Return all valid scores as an Arrow table with the schema `SCORES`, sorted by id."""
        with self._lock:
            self._catch_up()
        self._load_scores(self._claims)
        ids = sorted(self._scores_by_id)
        return pa.table([ids, [self._scores_by_id[text_id] for text_id in ids]], schema=SCORES)

    def _claim_and_score(
        self, ids: list[bytes], compute: Callable[[list[bytes]], NDArray[np.float64]], skips_claimed: bool
    ) -> None:
        """Claim the unscored texts among `ids` in the log, score them with `compute`, and store the scores.

        With `skips_claimed`, it leaves alone the texts that another worker of this attempt has claimed.
        """
        number = None
        while number is None:
            self._load_scores(ids)
            unscored = [text_id for text_id in ids if text_id not in self._scores_by_id]
            if skips_claimed:
                unscored = [text_id for text_id in unscored if not self._is_claimed_by_this_attempt(text_id)]
            if not unscored:
                return
            claim = {"texts": len(unscored), "ids": [text_id.hex() for text_id in unscored]}
            number = self._try_append(claim, is_caught_up=True)
        self._prepaid = len(unscored)
        try:
            self._store_scores(number, unscored, compute(unscored))
        except Exception:
            # An empty table tells the other workers not to wait for these scores.
            with suppress(OSError):
                self._results.store(str(number), SCORES.empty_table())
            raise
        finally:
            self._prepaid = 0

    def _is_claimed_by_this_attempt(self, text_id: bytes) -> bool:
        """Return whether a worker of this attempt has claimed the text, and has not given up on it."""
        return text_id in self._claims and self._writers[self._claims[text_id]] == self._attempt

    def _store_scores(self, number: int, ids: list[bytes], scores: NDArray[np.float64]) -> None:
        """Save the `scores` of the texts that log entry `number` claimed, both in a file and in memory."""
        rows = scores.tolist()
        self._results.store(str(number), pa.table([ids, rows], schema=SCORES))
        self._scores_by_id.update(zip(ids, map(tuple, rows), strict=True))

    def _load_scores(self, ids: Collection[bytes]) -> None:
        """Read new log entries, and load into memory any stored scores that the texts `ids` have.

        The first call also loads the scores of reused tables, unless the classifier has changed.
        """
        with self._lock:
            self._catch_up()
            if not self._has_read_tables and self._changed_at == _NEVER_CHANGED:
                self._has_read_tables = True
                for table in self._read_tables():
                    self._add_scores(table, is_earlier=True)
            unread = {
                self._claims[text_id]
                for text_id in ids
                if text_id in self._claims and text_id not in self._scores_by_id
            }
            for number in sorted(unread):
                for table in self._results.stored(str(number), SCORES):
                    if not len(table):  # The claim's writer failed, and gave it up.
                        self._writers[number] = ""
                    self._add_scores(table, is_earlier=self._writers[number] != self._attempt)

    def _add_scores(self, table: pa.Table, is_earlier: bool) -> None:
        """Add the rows of a `SCORES` table to the scores in memory, keeping any that are already there.

        `is_earlier` says that they came from another attempt or from a reused table.
        """
        for text_id, row in zip(table["id"].to_pylist(), table["values"].to_pylist(), strict=True):
            if text_id not in self._scores_by_id:
                self._scores_by_id[text_id] = tuple(row)
                if is_earlier:
                    self._earlier_ids.add(text_id)

    def _try_append(self, entry: dict[str, Any], is_caught_up: bool = False) -> int | None:
        """Append `entry` to the log and return its number, or return None if another writer took that number.

        It raises `UsageError` if the entry would exceed the budget. New entries are read first, unless
        `is_caught_up` says that `entry` was worked out from the log as it was last read. Such an entry must
        fail if the log has grown since.
        """
        with self._lock:
            if not is_caught_up:
                self._catch_up()
            if self.limit is not None and self.spent + entry.get("texts", 0) > self.limit:
                raise UsageError(
                    f"The `budget` of {self.limit:,} texts is used up, by this and earlier attempts with "
                    "their retries. Their work is kept: run it again with a larger `budget`."
                )
            entry, number = entry | {"attempt": self._attempt}, len(self._writers)
            try:
                storage.create(self._entry_file(number), json.dumps(entry).encode())
            except FileExistsError:
                return None
            self._apply(entry)
            return number

    def _catch_up(self) -> None:
        """Read and apply the log entries that have been written since the last read."""
        while storage.exists(location := self._entry_file(len(self._writers))):
            self._apply(_read_entry(location))

    def _apply(self, entry: dict[str, Any]) -> None:
        """Update the spending, claims and scores in memory with the next entry of the log."""
        number = len(self._writers)
        self._writers.append(entry.get("attempt", ""))
        self.spent += entry.get("texts", 0)
        if entry.get("relies") and entry["attempt"] == self._attempt:
            self._has_relied = True
        if "changed" in entry:
            self._n_forgotten += entry["changed"]
            self._scores_by_id, self._earlier_ids, self._claims = {}, set(), {}
            self._changed_at, self._planned = number, 0
        claimed = dict.fromkeys(map(bytes.fromhex, entry.get("ids", ())), number)
        self._planned += len(claimed.keys() - self._claims.keys())
        self._claims |= claimed

    def _entry_file(self, number: int) -> str:
        """Return the location of the log entry with this number."""
        return storage.join(self.folder, "log", str(number))


def _read_entry(location: str) -> dict[str, Any]:
    """Read a log entry, waiting briefly if it is still being written.

    An entry that is never finished is returned as empty, since its writer died before scoring any text.
    """
    deadline = time.monotonic() + _WRITE_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with suppress(ValueError):
            entry: dict[str, Any] = json.loads(storage.read_bytes(location))
            return entry
        time.sleep(0.01)
    return {}
