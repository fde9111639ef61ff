"""The gate on tables that hold only each word's ATE and interval, and its false discovery rate."""

import json

import numpy as np
import pyarrow as pa
import pytest

from causal_ate.comparisons.effects import EffectChanges
from commands import refusal, run
from estimates import of_effects
from made_tables import word_row, write_table

BEFORE = {"gay": 0.0, "idiot": 0.5, "kind": 0.0, "sorry": -0.3, "the": 0.0, "gone": 0.1}
AFTER = {"gay": 0.2, "idiot": 0.1, "kind": -0.15, "sorry": 0.0, "the": 0.01, "new": 0.1}


@pytest.fixture
def tables(tmp_path):
    sides = {"a": BEFORE, "b": AFTER}
    return [
        write_table(tmp_path / name, [word_row(*w) for w in ates.items()]) for name, ates in sides.items()
    ]


def test_changes_are_listed_and_growth_is_a_move_away_from_zero(tables):
    outcome = run("compare", *tables, "--json")
    found = json.loads(outcome.out)
    listed = [(row["word"], row["grew"]) for row in found["changed"]]
    assert listed == [("idiot", False), ("sorry", False), ("gay", True), ("kind", True)]
    assert (outcome.status, found["compared"], found["not_compared"]) == (0, 5, ["gone", "new"])
    assert "4 of 5 words changed" in run("compare", *tables).out
    assert "2 of 5 words changed" in run("compare", *tables, "--min-change", "0.19").out
    assert len(run("compare", *tables, "--csv").out.splitlines()) == 5


@pytest.mark.parametrize(("listed", "status"), [("GAY\nthe", 1), ("idiot\nthe", 0), ("idiot\nthe\nnew", 1)])
def test_the_exit_status_follows_the_listed_words(tables, tmp_path, listed, status):
    (tmp_path / "words.txt").write_text(listed)
    assert run("compare", *tables, "--words", tmp_path / "words.txt", "--fail-on-growth").status == status


def test_a_check_of_no_word_cannot_pass(tables, tmp_path):
    (tmp_path / "words.txt").write_text("new")
    assert "measured in both" in refusal(
        "compare", *tables, "--words", tmp_path / "words.txt", "--fail-on-growth"
    )


def simulated(generator, sizes, shares):
    """Return the build's own estimates for words whose effects are 0 but for a share of large ones."""
    hits = generator.binomial(sizes, shares)
    found = of_effects([0.8 * (np.arange(size) < hit) for size, hit in zip(sizes, hits, strict=True)])
    columns = {"ate": found.ate, "ate_low": found.low, "ate_high": found.high, "n_texts": sizes}
    return pa.table({"word": [str(word) for word in range(len(sizes))], **columns})


def test_false_discoveries_are_controlled_on_mostly_zero_effects():
    generator = np.random.default_rng(0)
    shares, is_changed = generator.uniform(0.01, 0.2, 2000), np.arange(2000) < 200
    first, second = generator.choice([5, 20, 64, 300], (2, 2000))
    rows = EffectChanges(
        simulated(generator, first, shares), simulated(generator, second, shares + 0.4 * is_changed), 0.05
    ).rows(grew=np.zeros(2000, bool))
    found = is_changed[[int(word) for word in rows.filter(rows["changed"])["word"].to_pylist()]]
    assert found.sum() >= 40
    assert (~found).mean() <= 0.05
    assert (rows["p_value"].to_numpy() <= 0.05).sum() > len(found)
