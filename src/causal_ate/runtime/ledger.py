"""One output's account with its classifier: every text that it was given, and every score.

All workers and attempts append to one numbered log. An entry is created exclusively, by one who has read all
the earlier ones and before its texts are given. So two cannot spend the same part of a budget or claim the
same text, and a kill forgets nothing that was spent.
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
from causal_ate.runtime.checkpoints import Results
from causal_ate.runtime.hashing import fingerprint
from causal_ate.runtime.meter import Meter

SCORES = pa.schema({"id": pa.binary(16), "values": pa.list_(pa.float64())})

# Plans leave this much of a budget for checks, retries and what a kill loses.
_RESERVED_SHARE, _RESERVED_TEXTS = 0.08, 24
# A kill loses one claim of each worker, so a budget is claimed in at least this many. With no
# budget, a claim has up to this many texts.
_CLAIMS, _LARGEST_CLAIM = 100, 1024
# Of a build with no budget. Each takes about 200 bytes in every worker.
_MOST_SCORES = 1_000_000
# For another worker's scores, and for an entry that is being written. Then its writer is taken for dead.
_WAIT_SECONDS, _WRITE_SECONDS = 60.0, 2.0

_Decision = TypeVar("_Decision")
_Row = tuple[float, ...]


class Spending(NamedTuple):
    texts: int = 0  # that the classifier was given
    planned: int = 0  # of those, the distinct ones that plans asked for


def plannable(limit: int) -> int:
    return int(limit * (1 - _RESERVED_SHARE)) - _RESERVED_TEXTS


class Ledger(Meter):
    def __init__(
        self,
        folder: str,
        attempt: str,
        limit: int | None,
        before: Spending,
        stored: Callable[[], Iterable[pa.Table]],
    ) -> None:
        """`before` is what went into the table that is being extended. `stored` gives tables of `SCORES`."""
        self.folder, self.limit = folder, limit
        self.spent, self._planned = before
        self._attempt, self._stored, self._results = attempt, stored, Results(folder)
        self._known: dict[bytes, _Row] = {}
        self._earlier: set[bytes] = set()  # of the known, those from other attempts and from tables
        self._claims: dict[bytes, int] = {}
        self._writers: list[str] = []  # the attempt of each entry
        self._changed_at = -1  # the entry before which the classifier was another
        self._n_forgotten, self._has_relied = 0, False
        self._prepaid, self._has_stored, self._lock = 0, False, threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Meter, ()  # each process opens its own

    @property
    def step(self) -> int | None:
        """The most work that a kill should lose."""
        return self.limit and max(self.limit // _CLAIMS, 8)

    def charge(self, texts: int) -> None:
        with self._lock:
            owed, self._prepaid = texts - self._prepaid, max(self._prepaid - texts, 0)
            while owed > 0 and self.limit is not None and self._append({"texts": owed}) is None:
                pass

    def spending(self) -> Spending:
        with self._lock:
            self._catch_up()
            return Spending(self.spent, self._planned)

    def available(self) -> int:
        """To plans. Until the reserve is used up, it is the same whatever went wrong on the way."""
        assert self.limit is not None
        spent, planned = self.spending()
        reserve = self.limit - plannable(self.limit)
        # The last sixth of the reserve is more than one claim, so that the last claim can be tried again.
        return max(0, min(self.limit - reserve - planned, self.limit - reserve // 6 - spent))

    def spare(self) -> int | None:
        """Return how many texts a check may take, or None with no budget. A third is left for retries."""
        return self.limit and (self.limit - self.spending().texts) * 2 // 3

    def has_earlier_scores(self) -> bool:
        """Return whether any score that stands was made by another attempt, or came from a table."""
        self._load(self._claims)
        return bool(self._earlier)

    def affordable(self, ids: Sequence[bytes], keep: int = 0) -> int:
        """How many of the first ids can be scored, if `keep` texts are to stay available."""
        if self.limit is None:
            return len(ids)
        left, new = max(self.available() - keep, 0), set[bytes]()
        self._load(())
        for place, each in enumerate(ids):
            if each not in self._known and each not in self._claims:
                new.add(each)
                if len(new) > left:
                    return place
        return len(ids)

    def earlier(self, ids: Collection[bytes]) -> dict[bytes, _Row]:
        """The scores among these that this attempt has not made."""
        self._load(ids)
        return {each: self._known[each] for each in ids if each in self._earlier}

    def scores(
        self, ids: Sequence[bytes], compute: Callable[[list[bytes]], NDArray[np.float64]]
    ) -> list[_Row]:
        """Computes only what no worker and no attempt has scored."""
        self._load(ids)
        missing = [each for each in dict.fromkeys(ids) if each not in self._known]
        if self.limit is None and len(self._known) > _MOST_SCORES:
            found = dict(zip(missing, map(tuple, compute(missing).tolist() if missing else ()), strict=True))
            return [found.get(each) or self._known[each] for each in ids]
        size = self.step or _LARGEST_CLAIM
        for start in range(0, len(missing), size):
            self._score(missing[start : start + size], compute, waits=True)
        deadline = time.monotonic() + _WAIT_SECONDS
        while missing := [each for each in missing if each not in self._known]:
            self._score(missing[:size], compute, waits=time.monotonic() < deadline)
            if missing[0] not in self._known:
                time.sleep(0.02)
        return [self._known[each] for each in ids]

    def rely(self) -> None:
        """Note that this attempt's work now rests on earlier scores."""
        while not self._has_relied and self._append({"relies": True}) is None:
            pass

    def forget(self) -> bool:
        """The classifier has changed, so no stored score stands. What was spent stays spent.

        Returns whether this attempt must start again, because its work or its plan rested on those scores.
        """
        self._load(self._claims)
        while self._append({"changed": len(self._earlier)}) is None:
            pass
        return self._has_relied or self.limit is not None

    def n_forgotten(self) -> int:
        """Return how many stored scores were set aside because the classifier had changed."""
        self.spending()
        return self._n_forgotten

    def decided(self, question: object, decide: Callable[[], _Decision]) -> _Decision:
        """An answer that JSON can hold. It rests on what is left, so a resumed attempt takes the first."""
        self.spending()
        location = storage.join(self.folder, "decisions", fingerprint([question, self._changed_at]))
        if not storage.exists(location):
            storage.write_bytes(location, json.dumps(decide()).encode())
        decision: _Decision = json.loads(storage.read_bytes(location))
        return decision

    def table(self) -> pa.Table:
        """All the `SCORES` that stand."""
        self.spending()
        self._load(self._claims)
        ids = sorted(self._known)
        return pa.table([ids, [self._known[each] for each in ids]], schema=SCORES)

    def _score(
        self, ids: list[bytes], compute: Callable[[list[bytes]], NDArray[np.float64]], waits: bool
    ) -> None:
        """If it `waits`, it leaves alone what another worker of this attempt has claimed."""
        number = None
        while number is None:
            self._load(ids)
            own = [each for each in ids if each not in self._known and not (waits and self._is_taken(each))]
            if not own:
                return
            number = self._append({"texts": len(own), "ids": [each.hex() for each in own]}, is_current=True)
        self._prepaid = len(own)
        try:
            self._keep(number, own, compute(own))
        except Exception:
            # Nobody need wait for these.
            with suppress(OSError):
                self._results.store(str(number), SCORES.empty_table())
            raise
        finally:
            self._prepaid = 0

    def _is_taken(self, each: bytes) -> bool:
        return each in self._claims and self._writers[self._claims[each]] == self._attempt

    def _keep(self, number: int, ids: list[bytes], scores: NDArray[np.float64]) -> None:
        rows = scores.tolist()
        self._results.store(str(number), pa.table([ids, rows], schema=SCORES))
        self._known.update(zip(ids, map(tuple, rows), strict=True))

    def _load(self, ids: Collection[bytes]) -> None:
        """Reads whatever stored scores these may have."""
        with self._lock:
            self._catch_up()
            if not self._has_stored and self._changed_at < 0:
                self._has_stored = True
                for table in self._stored():
                    self._take(table, is_earlier=True)
            unread = {self._claims[each] for each in ids if each in self._claims and each not in self._known}
            for number in sorted(unread):
                for table in self._results.stored(str(number), SCORES):
                    if not len(table):
                        self._writers[number] = ""
                    self._take(table, is_earlier=self._writers[number] != self._attempt)

    def _take(self, table: pa.Table, is_earlier: bool) -> None:
        for each, row in zip(table["id"].to_pylist(), table["values"].to_pylist(), strict=True):
            if each not in self._known:
                self._known[each] = tuple(row)
                if is_earlier:
                    self._earlier.add(each)

    def _append(self, entry: dict[str, Any], is_current: bool = False) -> int | None:
        """Its number, or None if another came first. It `is_current` if it rests on the log as last read."""
        with self._lock:
            if not is_current:
                self._catch_up()
            if self.limit is not None and self.spent + entry.get("texts", 0) > self.limit:
                raise UsageError(
                    f"The `budget` of {self.limit:,} texts is used up, by this and earlier attempts with "
                    "their retries. Their work is kept: run it again with a larger `budget`."
                )
            entry, number = entry | {"attempt": self._attempt}, len(self._writers)
            try:
                storage.create(self._file(number), json.dumps(entry).encode())
            except FileExistsError:
                return None
            self._apply(entry)
            return number

    def _catch_up(self) -> None:
        while storage.exists(location := self._file(len(self._writers))):
            self._apply(_read_entry(location))

    def _apply(self, entry: dict[str, Any]) -> None:
        number = len(self._writers)
        self._writers.append(entry.get("attempt", ""))
        self.spent += entry.get("texts", 0)
        self._has_relied |= bool(entry.get("relies")) and entry["attempt"] == self._attempt
        if "changed" in entry:
            self._n_forgotten += entry["changed"]
            self._known, self._earlier, self._claims = {}, set(), {}
            self._changed_at, self._planned = number, 0
        claimed = dict.fromkeys(map(bytes.fromhex, entry.get("ids", ())), number)
        self._planned += len(claimed.keys() - self._claims.keys())
        self._claims |= claimed

    def _file(self, number: int) -> str:
        return storage.join(self.folder, "log", str(number))


def _read_entry(location: str) -> dict[str, Any]:
    """One that was never finished is empty, since its texts were never given."""
    deadline = time.monotonic() + _WRITE_SECONDS
    while time.monotonic() < deadline:
        with suppress(ValueError):
            entry: dict[str, Any] = json.loads(storage.read_bytes(location))
            return entry
        time.sleep(0.01)
    return {}
