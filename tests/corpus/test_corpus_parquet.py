"""Parquet files: types of labels, nested columns, row groups and damage."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from causal_ate.corpus import ReadOptions, open_corpus
from causal_ate.errors import UsageError
from corpus_samples import outline, read_items, read_pairs, write


def saved(folder, columns, **settings):
    pq.write_table(pa.table(columns), folder / "a.parquet", **settings)
    return folder / "a.parquet"


@pytest.mark.parametrize(
    ("labels", "spelled"),
    [
        (pa.array([1, None]), ["1", ""]),
        (pa.array([True, False]), ["true", "false"]),
        (pa.array([0.7, float("nan")], pa.float32()), ["0.7", "nan"]),
        (pa.array(["x", "y"]).dictionary_encode(), ["x", "y"]),
    ],
)
def test_labels_of_any_type_are_spelled_out(tmp_path, labels, spelled):
    file = saved(tmp_path, {"Text": ["a\r\nb", "007"], "label": labels})
    assert read_pairs(file) == list(zip(["a\r\nb", "007"], spelled, strict=True))


def test_struct_fields_are_named_with_dots(tmp_path):
    file = saved(tmp_path, {"p": [{"id": 1, "score": 1, "text": "a"}, None]})
    items = read_items(file, text_column="p.text", label_column="p.score")
    assert outline(items) == [("row 1", "a"), ("row 2", "no text")]
    assert items[0].label == "1"


def test_small_row_groups_share_a_part_and_rows_keep_their_numbers(tmp_path):
    texts = [f"text {index}" for index in range(100)]
    file = saved(tmp_path, {"text": texts, "label": [0] * 100}, row_group_size=10)
    assert len(open_corpus([str(file)], ReadOptions()).parts) == 1
    assert len(open_corpus([str(file)], ReadOptions(), part_bytes=1).parts) == 10
    assert outline(read_items(file, part_bytes=400)) == [(f"row {n}", t) for n, t in enumerate(texts, 1)]


def test_a_missing_or_list_column_is_refused(tmp_path):
    file = saved(tmp_path, {"text": ["a"], "tags": [[{"a": 1}]]})
    with pytest.raises(UsageError, match=r"no column 'label'.*'text', 'tags'"):
        read_pairs(file)
    with pytest.raises(UsageError, match=r"'tags' holds list.*`label_column`"):
        read_pairs(file, label_column="tags")


def test_damage_is_refused(tmp_path):
    texts = [f"text {index}" for index in range(1_000)]
    content = saved(tmp_path, {"text": texts, "label": [0] * 1_000}, write_page_checksum=True).read_bytes()
    for damaged in (content[:-20], content[:200] + b"????" + content[204:]):
        with pytest.raises(UsageError, match=r"b\.parquet is not a readable Parquet file"):
            read_pairs(write(tmp_path, "b.parquet", damaged))
