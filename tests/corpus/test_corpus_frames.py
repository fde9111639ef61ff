"""Corpora in memory: DataFrames, Arrow tables, Datasets, and (text, label) pairs."""

import pickle
import subprocess
import sys
import threading

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from causal_ate.corpus import (
    MAX_TEXT_CHARS,
    Column,
    LabelRule,
    ReadOptions,
    Row,
    Tally,
    batches_of,
    check_tally,
    open_corpus,
    read_batches,
    rows_from_elements,
)
from causal_ate.errors import UsageError
from corpus_samples import outline

TEXTS = ["null", None, "007", " ", "café 😀\nnext"]
SCORE = (Column("score_column", "score"),)


def items_of(data, part_bytes=1 << 20, **options):
    parts = open_corpus(data, ReadOptions(**options), part_bytes).parts
    return [item for part in pickle.loads(pickle.dumps(parts)) for item in part.read()]


def unplaced(items):
    return [item._replace(file="") for item in items]


def outcome(data, rule):
    (batch,) = read_batches(*open_corpus(data, ReadOptions()).parts, rule)
    return batch.texts, batch.positive, [row.reason for row in batch.rejected]


@pytest.mark.parametrize(
    "labels",
    [
        pd.Series([True, False, False, True, True]),
        pd.Series([True, False, None, True, False], dtype="boolean"),
        pd.Series([1, 0, pd.NA, 1, 0], dtype="Int64"),
        pd.Series([0.7, 1, np.nan, 0, 0.25], dtype="float32"),
        pd.Series(["yes", "no", None, "no", "no"], dtype="category"),
        pd.Series(["1", "0", np.nan, "1", "x"], dtype=object),
    ],
    ids=lambda labels: str(labels.dtype),
)
@pytest.mark.parametrize("text_type", [object, "string", "category"])
def test_a_frame_reads_as_its_files_do(tmp_path, labels, text_type):
    frame = pd.DataFrame({"Text": pd.Series(TEXTS, dtype=text_type), "label": labels, "score": labels})
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_csv(tmp_path / "a.csv")
    expected = unplaced(items_of(tmp_path / "a.parquet", extras=SCORE))
    table = pa.Table.from_pandas(frame)
    for data in (frame, table, table.to_batches()[0]):
        assert unplaced(items_of(data, extras=SCORE)) == expected
    rule = LabelRule(threshold=0.7)
    assert outcome(frame, rule) == outcome(tmp_path / "a.csv", rule)
    assert outcome(frame, rule)[1][0]


def test_mixed_columns_read_as_their_csv_does(tmp_path):
    frame = pd.DataFrame(
        {
            "text": ["a", 7, 2.5, pd.NA, np.nan, "b", "c", "d", "e"],
            "label": [True, "0", np.float32(0.7), 1, 1, None, pd.NA, pd.NaT, 10**30],
        }
    )
    frame.to_csv(tmp_path / "a.csv", index=False)
    rule = LabelRule(threshold=0.7)
    reasons = ["no text"] * 2 + ["no usable label"] * 3
    assert outcome(frame, rule) == (["a", "7", "2.5", "e"], [True, False, True, True], reasons)
    assert outcome(frame, rule) == outcome(tmp_path / "a.csv", rule)


def test_values_that_are_not_texts_are_rejected_and_other_columns_ignored():
    texts = pd.Series(["half \ud83d", ["a"], threading.Lock(), b"\xff", "ok"], dtype=object)
    items = items_of(pd.DataFrame({"text": texts, "label": 1, "lock": threading.Lock()}))
    reasons = ["invalid Unicode", "text is not a string", "text is not a string", "invalid Unicode", "ok"]
    assert outline(items) == [(f"row {number}", reason) for number, reason in enumerate(reasons, 1)]
    assert items[0].file == "the DataFrame"
    binary = pa.table({"text": [b"\xff", b"ok"], "label": [0, 1]})
    assert outline(items_of(binary)) == [("row 1", "invalid Unicode"), ("row 2", "ok")]


@pytest.mark.parametrize(
    ("frame", "text_column", "label_column"),
    [
        (pd.DataFrame([["a", 1]], index=[9]), "0", "1"),
        (pd.DataFrame([["a", 1, 2, 3]], columns=["text", "label", "x", "x"]), "text", "label"),
        (pd.DataFrame({"text": ["a"], "label": [1]}).set_index("text"), "text", "label"),
        (pd.DataFrame({("p", "text"): ["a"], ("label", ""): [1]}), "p.text", "label"),
        (pd.DataFrame({"p": [{"text": "a", "q": {"y": 1}}]}), "p.text", "p.q.y"),
        (datasets.Dataset.from_dict({"p": [{"text": "a", "q": {"y": 1}}]}), "p.text", "p.q.y"),
    ],
)
def test_columns_are_found_however_they_are_named(frame, text_column, label_column):
    (row,) = items_of(frame, text_column=text_column, label_column=label_column)
    assert (row.text, row.label, row.position) == ("a", "1", "row 1")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pd.DataFrame([["a", "b", 1]], columns=["text", "text", "label"]), "2 columns that `text_column`"),
        (pd.DataFrame({"tweet": ["a"], 3: [1]}), "DataFrame has no column 'text'.*'tweet', '3'"),
        (pd.DataFrame({"text": ["a"], "label": [[[1]]]}), "'label' holds list.*`label_column`"),
        (pd.DataFrame({"text": [], "label": []}), "the DataFrame is empty"),
        (pd.DataFrame({"text": ["a" * (MAX_TEXT_CHARS + 1)], "label": [1]}), "row 1: .*1,000,000"),
        (pd.Series(["a"]), "only texts in the Series.*`label_column`"),
        (datasets.Dataset.from_dict({"text": ["a"], "label": [1]}).select([]), "the Dataset is empty"),
        (datasets.DatasetDict(test=datasets.Dataset.from_dict({"text": ["a"]})), r"Choose a split.*'test'"),
    ],
)
def test_a_frame_that_does_not_fit_is_refused(data, message):
    with pytest.raises(UsageError, match=message):
        items_of(data)


@pytest.mark.parametrize(
    ("keyword", "value"),
    [("columns", ("a",)), ("delimiter", ";"), ("quoting", "none"), ("format", "csv"), ("encoding", "cp1252")],
)
def test_options_for_files_are_refused(keyword, value):
    with pytest.raises(UsageError, match=f"`{keyword}` says how to read a file"):
        items_of(pd.DataFrame({"text": ["a"], "label": [1]}), **{keyword: value})


@pytest.mark.parametrize("make", [pd.DataFrame, pa.table, datasets.Dataset.from_dict])
def test_parts_are_small_and_hold_only_the_wanted_columns(make):
    texts = [f"{index} " + "é" * (400 if index < 50 else 5) for index in range(2_000)]
    data = make({"text": texts, "label": [1] * 2_000, "other": ["unwanted"] * 2_000})
    corpus = open_corpus(data, ReadOptions(), 10_000)
    assert (corpus.files, corpus.labelled) == ((), True)
    pickles = [pickle.dumps(part) for part in corpus.parts]
    assert max(map(len, pickles)) < 12_000
    assert b"unwanted" not in b"".join(pickles)
    assert outline(items_of(data, 10_000)) == [(f"row {n}", text) for n, text in enumerate(texts, 1)]


def test_a_dataset_gives_the_rows_that_it_shows():
    whole = datasets.Dataset.from_dict({"text": [f"t{n}" for n in range(30)], "label": list(range(30))})
    data = whole.shuffle(seed=0).filter(lambda row: row["label"] % 2).select(range(2, 9))
    expected = [(row["text"], str(row["label"])) for row in data]
    for shown in (data, data.with_format("numpy", columns=["label"])):
        assert [row[:2] for row in items_of(shown)] == expected


def classified(names):
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=names))
    return datasets.Dataset.from_dict({"text": ["a", "b", "c"], "label": [0, 1, -1]}, features)


@pytest.mark.parametrize(
    ("names", "positive", "expected"),
    [
        (["hate", "fine"], (), [False, True]),
        (["hate", "fine"], ("0",), [True, False]),
        (["hate", "fine"], ("Hate",), [True, False]),
        (["yes", "no"], ("yes",), [True, False]),
        (["yes", "no"], ("1",), [False, True]),
    ],
)
def test_a_class_is_chosen_by_number_or_by_name(names, positive, expected):
    assert outcome(classified(names), LabelRule(positive)) == (["a", "b"], expected, ["no usable label"])


def test_a_mistyped_class_is_answered_with_the_names():
    rule = LabelRule(("haet",))
    batches = read_batches(*open_corpus(classified(["hate", "fine"]), ReadOptions()).parts, rule)
    with pytest.raises(UsageError, match=r"'haet'.*'fine' \(1\), 'hate' \(1\)"):
        check_tally(Tally.merge(batch.tally for batch in batches), rule, None, "rejected")


@pytest.mark.parametrize("make", [list, tuple, iter, np.array, pd.Series, pa.array])
def test_texts_alone_have_no_labels(make):
    items = items_of(make(TEXTS), label_optional=True)
    assert [text for _, text in outline(items)] == ["null", "no text", "007", "no text", TEXTS[-1]]
    assert {item.label for item in items if isinstance(item, Row)} == {None}


def test_a_list_of_texts_loads_neither_pandas_nor_datasets():
    program = (
        "import sys; from causal_ate.corpus import *\n"
        "list(open_corpus(['a b', None], ReadOptions(label_column=None)).parts[0].read())\n"
        "assert not {'pandas', 'datasets'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_pairs_take_labels_of_any_plain_type():
    labels = [True, np.False_, 1, np.int8(0), 0.5, np.float32(0.25), "yes", None, np.nan]
    items = [*(("a", label) for label in labels), ["b", 1], "plain", (None, 1), ("\ud83d", 1)]
    rows = list(rows_from_elements(items, 11))
    assert [row.label for row in rows if row.position in ("row 18", "row 21")] == ["", ""]
    first, second = batches_of(rows, LabelRule(), 7)
    assert first.positive == [True, False, True, False, True, False, True]
    assert second.texts == ["b"]
    assert [row.reason for row in second.rejected] == ["no usable label"] * 3 + ["no text", "invalid Unicode"]


@pytest.mark.parametrize(
    "item", [{"text": "a", "label": 1}, ("a", 1, 2), (1, "a"), ("a", {"b": 1}), None, b"ab"]
)
def test_another_element_is_refused(item):
    with pytest.raises(UsageError, match=r"a string or a \(text, label\) pair"):
        list(rows_from_elements([item]))
