"""Of two builds into one folder of a bucket, one is refused and the other's table is whole."""

import fsspec
import pandas as pd
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import causal_ate
from causal_ate import Table, UsageError
from causal_ate.runtime import lease

OUTPUT = "watched://bucket/table"


class Watched(MemoryFileSystem):
    """A bucket in memory that runs an action once, just before writing a file with `place` in its name."""

    protocol = "watched"
    place, action = "", None

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.replace("watched://", "/"))

    def pipe_file(self, path, value, **options):
        # The ledger is written under the models' lock, which a second build in this process would wait for.
        if Watched.action and self.place in path and "-ledger/" not in path:
            action, Watched.action = Watched.action, None
            action()
        super().pipe_file(path, value, **options)


@pytest.fixture(autouse=True)
def _bucket(monkeypatch):
    fsspec.register_implementation("watched", Watched, clobber=True)
    for name, value in {"store": {}, "pseudo_dirs": [""], "action": None}.items():
        monkeypatch.setattr(Watched, name, value)
    monkeypatch.setattr(lease, "_BEAT_SECONDS", 0.05)


def build(weight, **settings):
    """Build a table and return `weight`, or return None if the build is refused."""
    try:
        causal_ate.build(
            [f"a muslim said {number}" for number in range(9)],
            OUTPUT,
            classifier=lambda texts: [weight * ("muslim" in text) for text in texts],
            replace_with=["person"],
            max_contexts="all",
            progress=False,
            **settings,
        )
    except UsageError as error:
        if "Another build" not in str(error):
            raise
        return None
    return weight


def assert_whole(weight):
    assert Table.load(OUTPUT).lookup("muslim").ate == pytest.approx(weight)
    assert len(Table.load(OUTPUT).examples("muslim")) == 3
    assert pd.read_parquet(f"{OUTPUT}/words")["word"].is_unique


@pytest.mark.parametrize(
    ("place", "overwrite", "winner"),
    [
        ("/pieces/", False, 0.2),
        ("/lease-", True, 0.2),
        ("manifest.json", False, 0.1),
        ("manifest.json", True, 0.1),
    ],
)
def test_one_of_two_builds_is_refused(place, overwrite, winner):
    if overwrite:
        build(0.9)
    outcomes = []
    Watched.place = place
    Watched.action = lambda: outcomes.append(build(0.2, seed=1, overwrite=overwrite))
    outcomes.append(build(0.1, overwrite=overwrite))
    assert set(outcomes) == {winner, None}
    assert_whole(winner)


def test_a_build_that_is_killed_as_it_publishes_is_resumed(monkeypatch):
    left = {}
    Watched.place, Watched.action = "manifest.json", lambda: left.update(Watched.store)
    build(0.1)
    assert any("lease" in name for name in left)
    Watched.store.clear()
    Watched.store.update(left)
    monkeypatch.setattr(lease, "_DEAD_SECONDS", 0.2)
    assert build(0.1) == 0.1
    assert Table.load(OUTPUT).manifest["work"]["masks_resumed"] == 27
    assert_whole(0.1)
    assert not [name for name in Watched.store if "_work" in name]
