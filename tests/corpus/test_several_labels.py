"""Cells with several labels, totals below the rows, and frames of other libraries."""

import json

import datasets
import pandas as pd
import polars as pl
import pytest

import causal_ate
from causal_ate import UsageError
from commands import write_corpus

LISTS = [["toxic"], ["insult", "toxic"]] * 4 + [[], ["not toxic", "spam"]] * 4


def frame(labels):
    return pd.DataFrame({"text": [f"you text{n}" for n in range(len(labels))], "label": labels})


def built(data, **settings):
    return causal_ate.build(
        data, words=["you"], replace_with=["you"], no_probes=True, progress=False, **settings
    )


def counted(data, **settings):
    """Return the number of texts, and the number of positive ones."""
    forecast = built(data, dry_run=True, **settings)
    return forecast.texts, forecast.positive


def test_joined_labels_count_in_a_build_and_in_its_audit():
    data = frame(["toxic", "toxic,insult"] * 4 + ["ok"] * 8)
    table = built(data, positive="toxic")
    assert table.lookup("you").n_positive == 8
    with pytest.warns(UserWarning, match="built from"):
        audit = causal_ate.audit(table, data, positive="toxic", progress=False)
    assert audit.to_dict()["overall"]["positive"] == 8


def test_each_way_to_write_several_labels():
    toxic = ["insult, Toxic", "a;toxic", "a, b|toxic", "['a b', 'toxic']", "['a' 'toxic']", "{a,toxic}"]
    others = ["not toxic", "not toxic,spam", "[]", '["toxic, maybe"]', "toxic, maybe|spam", "non-toxic/skip"]
    assert counted(frame(toxic + others), positive="toxic") == (12, 6)


def test_a_label_that_is_named_whole_is_never_split():
    labels = ["hate, aimed", '["x", "hate, aimed"]', "rude,ok", "rude, in jest", "ok,spam", "spam", "hate, x"]
    names = {"positive": ["hate, aimed", "rude"], "negative": ["rude, in jest", "ok"]}
    assert counted(frame(labels), **names) == (5, 3)


def test_class_numbers_and_decimal_commas():
    assert counted(frame(["2", "2,10"] * 4 + ["0", "12", "3,4", "[12 20]"]), positive="2") == (12, 8)
    assert counted(frame(["1,0", "0,0", "0,0", "0,5", "0,01"]), positive=1) == (5, 1)
    with pytest.raises(UsageError, match="'1,5' may be two classes, or a number with a decimal comma"):
        counted(frame(["1", "1,5", "3", "4,5", "5"]), positive=5)


def test_a_positive_number_with_stray_text_is_not_taken_for_a_negative():
    assert counted(frame(["1", "0", "none", "0?", "[10, 11]", "1?", "about 1"]), positive=1) == (5, 1)


def test_lists_in_files(tmp_path):
    frame(LISTS).to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    frame(LISTS).to_parquet(tmp_path / "b.parquet")
    frame(LISTS).to_csv(tmp_path / "c.csv")
    assert counted(tmp_path, positive="toxic") == (48, 24)


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
def test_lists_in_a_frame(kind):
    assert counted(kind(frame(LISTS).to_dict("list")), positive="toxic") == (16, 8)


def test_a_polars_series_holds_texts():
    assert counted(pl.Series(["you one", "you two"]), classifier=lambda texts: [0.5] * len(texts))[0] == 2


def test_a_datasets_lists_of_classes_have_names(tmp_path):
    data = datasets.Dataset.from_dict(frame([[0], [1, 2], [2], [], [0, 1]]).to_dict("list"))
    data = data.cast_column("label", datasets.Sequence(datasets.ClassLabel(names=["joy", "fear", "anger"])))
    data.save_to_disk(tmp_path)
    assert counted(data, positive="anger") == counted(tmp_path, positive="anger") == (5, 2)


def test_votes_and_objects_are_not_taken_for_sets_of_labels(tmp_path):
    labels = [[0, 0, 1], [1, 0, 0], [{"rater": 1}], [1, 1, 0], [1]]
    (tmp_path / "a.jsonl").write_text("\n".join(json.dumps({"text": "you", "label": x}) for x in labels))
    with pytest.raises(UsageError, match=r"list of votes or of objects \(4\)"):
        counted(tmp_path / "a.jsonl", positive=1)


def test_a_total_is_rejected_and_counted(tmp_path):
    rows = frame([1] * 12 + [0] * 28).to_numpy().tolist()
    legitimate = [("total", 0), ("Mean", 1), ("a rare class", 7), ("total idiot", 9)]
    write_corpus(tmp_path / "a.csv", [*rows, *legitimate, ("Total", 168)])
    write_corpus(tmp_path / "b.csv", [*rows, ("Toxic in all", 12), ("Average:", 0.3)])
    counts = built(tmp_path, positive=1).manifest["counts"]
    assert (counts["texts"], counts["positive"]) == (84, 25)
    assert counts["rejected_by_reason"] == {"a total, not a text": 3}


def test_a_total_is_no_score_and_an_early_rating_is_no_total():
    data = pd.DataFrame({"text": ["average", "you", "you too", "Total"], "label": [3, 5, 1, 9]})
    assert counted(data, threshold=3, min_count=1) == (3, 2)


@pytest.mark.parametrize("cell", ["('toxic', 'insult')", "('toxic',)", "insult/toxic", "toxic + insult"])
def test_other_ways_to_join_labels(cell):
    data = pd.DataFrame({"text": ["a b", "a c", "a d"], "label": [cell, "not toxic", "toxic"]})
    forecast = causal_ate.build(
        data, positive="toxic", min_count=1, replace_with=["e"], dry_run=True, progress=False
    )
    assert forecast.positive == 2
