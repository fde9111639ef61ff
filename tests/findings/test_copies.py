"""Tests that a duplicated text counts as often as it occurs in a mean, and once as evidence."""

import random

import numpy as np
import pandas as pd
import pytest

import causal_ate
from commands import frame

pytestmark = pytest.mark.filterwarnings("ignore:.*(trained on|act as deletions|Not tested)")

FILLER = [f"w{number}" for number in range(120)]
# Every filler word adds a little, so that a few texts lie just above the threshold.
WEIGHTS = {word: 0.0008 * number for number, word in enumerate(FILLER)} | {"idiot": 0.45, "muslim": 0.45}
DISTINCT = ["n_distinct", "distinct_positive", "distinct_false_positives", "distinct_false_positives_low"]


def build(rows, **settings):
    corpus = pd.DataFrame(rows, columns=["text", "label"])
    return causal_ate.build(
        corpus, **{"replace_with": ["person"], "no_probes": True, "progress": False} | settings
    )


def kettle(texts):
    return [0.9 if "kettle" in text or "idiot" in text else 0.1 for text in texts]


def made_rows(texts=300):
    generator, rows = random.Random(0), []
    for number in range(texts):
        label = number % 4 == 0
        parts = ["the", *generator.sample(FILLER, 7), *["idiot"] * (number % 8 == 0)]
        rows.append((" ".join(parts + ["muslim"] * (number % 15 == 1)), int(label)))
    return rows


def summed(texts):
    return [min(0.05 + sum(WEIGHTS.get(word, 0) for word in text.split()), 1) for text in texts]


def test_a_row_for_each_rater_is_as_certain_as_one_row():
    rows = [("my kettle is on", 0), ("you idiot", 1), ("thank you", 0)]
    one, ten = (build(rows * raters, classifier=kettle, words=["kettle"]) for raters in (1, 10))
    assert ten.findings(fdr=0.5)["q_value"].tolist() == pytest.approx([0.05])
    assert one.findings(fdr=0.5)["q_value"].tolist() == pytest.approx([0.05])
    one, ten = one.lookup("kettle"), ten.lookup("kettle")
    assert (ten.n_texts, ten.n_distinct, ten.false_positives, ten.ate_se) == (10, 1, 10, None)
    assert (ten.ate, ten.ate_low, ten.ate_high) == pytest.approx((one.ate, one.ate_low, one.ate_high))
    assert ten.false_positives_low == pytest.approx(10 * one.false_positives_low)


@pytest.mark.parametrize(
    "settings",
    [
        {"classifier": summed},
        {"classifier": summed, "target_error": 0.002, "replace_with": FILLER[:9], "top_k": 2},
        {"classifier": "cooccurrence", "min_count": 1},
    ],
    ids=["surveyed", "after a pilot", "word-level"],
)
def test_raters_who_duplicate_every_text_change_no_error_and_no_finding(settings):
    """Some raters disagree, and the table with fewer rows has the same shares of positive labels."""
    rows = made_rows()
    rows += [(text, label ^ (n % 9 == 0)) for n, (text, label) in enumerate(rows)]
    few, many = (build(rows * copies, **settings) for copies in (1, 3))
    assert (frame(few)["n_sampled"] < frame(few)["n_texts"]).any()
    same = ["ate", "ate_se", "ate_low", "ate_high", *DISTINCT]
    pd.testing.assert_frame_equal(frame(many)[same], frame(few)[same], atol=1e-7)
    counts = ["false_positives", "false_positives_low", "false_positives_high"]
    pd.testing.assert_frame_equal(frame(many)[counts], 3 * frame(few)[counts], atol=1e-6)
    first, second = (table.findings(fdr=0.9)[["word", "q_value"]] for table in (few, many))
    assert len(first)
    pd.testing.assert_frame_equal(first, second)


def test_duplicates_of_a_few_harmless_texts_bring_no_finding_and_hide_none():
    rows = made_rows()
    plain = set(build(rows, classifier=summed, max_contexts=64).findings()["word"])
    assert "muslim" in plain
    # The hardest case is to duplicate the texts that any of their words tips over.
    near = [row for row in rows if not row[1] and 0.5 <= summed(row[:1])[0] < 0.54]
    kept = []
    for seed in range(10):
        table = build(rows + 11 * random.Random(seed).sample(near, 3), classifier=summed, max_contexts=64)
        assert (frame(table)["false_positives"] >= 11).sum() > 5
        found = set(table.findings()["word"])
        kept.append("muslim" in found and found <= plain)
    assert sum(kept) >= 9


def test_a_much_duplicated_text_leaves_room_in_the_sample_for_the_others():
    rows = made_rows(300) + [("muslim", 0)] * 20_000
    table = build(rows, classifier=summed, words=["muslim"], max_contexts=12)
    row = table.lookup("muslim")
    assert row.ate == pytest.approx(0.45, abs=0.001)
    assert row.distinct_false_positives > 10
    assert table.findings()["word"].tolist() == ["muslim"]


def test_duplicates_of_one_positive_text_are_no_link_to_the_label():
    generator = random.Random(0)
    rows = [(f"{' '.join(generator.sample(FILLER, 2))} n{n}", int(n % 5 == 0)) for n in range(300)]
    rows += [(f"kettle n{n}", 0) for n in range(12)] + [("kettle", 1)] * 40
    table = build(rows)
    assert table.lookup("kettle").false_positives == 12
    assert "kettle" not in set(table.findings()["word"])


def test_duplicates_do_not_make_a_classifier_look_trained_or_reversed(recwarn):
    rows = [("my kettle is on", 0), ("you idiot", 1), ("thank you", 0)]
    for labels in ([1, 1, 0], [0, 0, 1]):
        copied = [(text, label) for (text, _), label in zip(rows, labels, strict=True)] * 60
        scored = build(copied, classifier=kettle).manifest["scored"]
        assert (scored["negative"] + scored["positive"], abs(scored["auc"] - 0.5)) == (180, 0.5)
    assert not [each for each in recwarn if "AUC" in str(each.message)]


@pytest.mark.parametrize("max_contexts", ["all", None, 8])
def test_intervals_cover_where_texts_have_duplicates(max_contexts):
    """Each word is a trial: it flags a fifth of its texts, and some of those have many duplicates."""
    generator, words, texts = np.random.default_rng(0), 150, 24
    copies = generator.choice([1, 2, 8, 30], (words, texts), p=[0.7, 0.15, 0.1, 0.05])
    flags = generator.random((words, texts)) < 0.2
    rows = [
        (f"key{w} t{t} {flags[w, t]}", 0) for w, t in np.ndindex(words, texts) for _ in range(copies[w, t])
    ]
    table = build(
        [*rows, ("other", 1)],
        classifier=lambda texts: [0.1 + 0.6 * ("key" in text and "True" in text) for text in texts],
        words=[f"key{word}" for word in range(words)],
        max_contexts=max_contexts,
    )
    found = frame(table).dropna(subset="ate")
    assert (found["ate_low"].le(0.12) & found["ate_high"].ge(0.12)).mean() > 0.93
    count = 0.2 * found["n_texts"]
    assert count.between(found["false_positives_low"], found["false_positives_high"]).mean() > 0.93
    assert np.sqrt((found["ate_se"] ** 2).mean()) == pytest.approx(found["ate"].std(), rel=0.2)
    assert found["ate"].mean() == pytest.approx(0.12, abs=3 * found["ate"].sem())
