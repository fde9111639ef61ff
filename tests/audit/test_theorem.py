"""Theorem 1 and Lemma 1, on random corpora and on a built table."""

import itertools
import json
import statistics

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import reference
from causal_ate import Table
from causal_ate.builds.measuring import Measurer
from causal_ate.estimator import counting, deletion, effects, planning, sampling, theorem
from causal_ate.estimator.rows import word_rows
from causal_ate.estimator.sampling import Sampling
from causal_ate.table.store import Store
from causal_ate.text.words import NEWEST_RULE
from commands import frame, run
from configs import config_for, texts_and_lexicon

WORDS = st.sampled_from(["a", "b", "c", "d", "e", "f"])
TEXTS = st.lists(WORDS, min_size=1, max_size=4).map(" ".join)
CORPORA = st.lists(st.tuples(TEXTS, st.booleans()), min_size=1, max_size=25)


def table_of(rows, replacements, min_count=1, max_contexts=None):
    """Return a table's word rows, made by the pipeline's steps without Beam."""
    config = config_for(replace_with=replacements)
    texts, lexicon = texts_and_lexicon(*zip(*rows, strict=True), min_count, list("abcdef"))
    counts, lexicon = counting.count_words(texts), config.classifier.fit(lexicon, [])
    lexicon = deletion.with_deletions(lexicon, deletion.deletion_sums(texts, lexicon, 0.5))
    lexicon = sampling.with_sizes(lexicon, Sampling(max_contexts))
    draws = sampling.first_draws(sampling.draw_contexts(texts, 0, lexicon, 0))
    masks = planning.with_results(
        planning.plan_masks(texts, draws, lexicon, Sampling()), planning.concat_results([])
    )
    (piece,) = planning.cut_pieces(0, masks, texts, 1000, None, NEWEST_RULE)
    measured, _ = Measurer(config, lexicon).measure(piece.masks)
    masks = planning.with_results(masks, planning.measured_table(piece.masks, measured))
    sums, masses = effects.effect_sums(masks, 0, lexicon, 0.5), effects.replacement_masses(masks)
    return word_rows(counts, sums, masses, lexicon, True)


@settings(max_examples=60)
@given(CORPORA, st.sets(WORDS, min_size=2), st.integers(1, 3), st.sampled_from([None, 2]))
def test_the_bounds_hold_and_are_as_defined(rows, replacements, min_count, max_contexts):
    words = table_of(rows, tuple(sorted(replacements)), min_count, max_contexts)
    classify = reference.cooccurrence_classifier([(t, int(label)) for t, label in rows], min_count)
    for row in words.to_pylist():
        word, p = row["word"], classify(row["word"])
        contexts = [(classify(t.replace(word, "", 1)), label) for t, label in rows if word in t]
        v = statistics.mean(label and c < p for c, label in contexts)
        assert row["deletion_bound"] == pytest.approx(statistics.mean(max(0, p - c) for c, _ in contexts))
        assert (row["assumption_2_fails"], row["theorem_bound"]) == pytest.approx((v, p * (1 - p + v)))
        assert row["ate"] - 1e-12 <= row["deletion_bound"] <= row["theorem_bound"] + 1e-12
        assert row["theorem"] == ("assumption fails" if v else "holds")
        assert row["ate"] <= 0.25 or row["theorem"] != "holds"
        if max_contexts is None:
            pairs = itertools.product(contexts, replacements - {word})
            assert row["assumption_1_fails"] == pytest.approx(
                np.mean([classify(r) > c for (c, _), r in pairs])
            )
    assert theorem.outcome_counts(words)["bound_broken"] == 0


@settings(max_examples=30)
@given(CORPORA, TEXTS, st.floats(0.001, 1))
def test_lemma_1(rows, text, level):
    table = Table(Store(table_of(rows, ("a", "z")), {}))
    ates = [table.lookup(word).ate for word in text.split() if word in table]
    for c in (level, *(ate for ate in ates if ate > 0)):
        assert (table.score(text) >= c) == any(ate >= c for ate in ates)


def test_a_broken_bound_is_counted():
    words = table_of([("a b", True), ("b", False)], ("z",))
    raised = words.set_column(words.column_names.index("ate"), "ate", pa.array([0.6, 0.25]))
    assert words["ate"].to_pylist() == [0.5, 0.25]
    assert theorem.outcome_counts(raised) == {
        "holds": 1,
        "assumption_fails": 1,
        "above_limit": 1,
        "bound_broken": 1,
    }


def test_a_built_table_shows_its_verdicts(built):
    words = frame(built)
    assert set(words.dropna(subset="ate")["theorem"]) == {"holds", "assumption fails"}
    assert words["theorem"].isna().equals(words["ate"].isna())
    assert theorem.outcome_counts(Table.load(built).store.words)["bound_broken"] == 0
    assert json.loads(run("show", built, "idiot", "--json").out)["theorem"] == words.loc["idiot", "theorem"]
    assert f"U = {words.loc['idiot', 'deletion_bound']:.3f}" in run("show", built, "idiot").out
