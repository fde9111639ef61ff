"""JSON Lines files and JSON arrays, read whole or by byte range."""

import gzip
import json

import pytest

from causal_ate.errors import UsageError
from corpus_samples import outline, read_items, read_pairs, write

RECORDS = [{"text": "café 😀", "label": 1}, {"text": "a\nb", "label": 0.5}, {"text": 7, "label": False}]
ROWS = [("café 😀", "1"), ("a\nb", "0.5"), ("7", "false")]
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", LINES),
        ("a.json", LINES),
        ("part-0000", LINES),
        ("a.JSONL.gz", gzip.compress(LINES.encode(), mtime=0)),
        ("a.jsonl", "\ufeff" + LINES.replace("\n", "\r\n\r\n")),
        ("a.jsonl", LINES.replace('"text"', '"Text "', 1)),
        ("a.json", json.dumps(RECORDS)),
        ("a.jsonl", "\ufeff" + json.dumps(RECORDS, indent=2)),
        ("a.json", "\n".join(json.dumps(record, indent=2) for record in RECORDS)),
    ],
)
def test_every_json_layout_gives_the_same_rows(tmp_path, name, content):
    assert read_pairs(write(tmp_path, name, content)) == ROWS


def test_nested_fields_are_named_with_dots(tmp_path):
    file = write(tmp_path, "a.jsonl", '{"p": {"text": "a", "score": 0.9}}\n{"p": {"text": "b"}}\n')
    assert read_pairs(file, text_column="p.text", label_column="p.score") == [("a", "0.9"), ("b", "")]
    with pytest.raises(UsageError, match=r"'p\.text', 'p\.score'"):
        read_pairs(file)


def test_faulty_records_are_rejected_with_valid_excerpts(tmp_path):
    lines = [
        '{"text": "half \\ud83d"}',
        '{"text": "cut',
        "[1]",
        '{"text": ["a"]}',
        '{"label": 1}',
    ]
    items = read_items(write(tmp_path, "a.jsonl", "\n".join([*lines, '{"text": "ok", "label": 0}'])))
    assert outline(items) == [
        ("line 1", "invalid Unicode"),
        ("line 2", "broken record"),
        ("line 3", "broken record"),
        ("line 4", "text is not a string"),
        ("line 5", "no text"),
        ("line 6", "ok"),
    ]
    assert items[0].excerpt == "half \\ud83d"


def test_byte_ranges_of_every_size_give_each_row_once(tmp_path):
    content = ("\ufeff" + LINES + "\r\n" + LINES).rstrip()
    file = write(tmp_path, "a.jsonl", content)
    for part_bytes in range(1, len(content)):
        assert read_pairs(file, part_bytes=part_bytes) == ROWS * 2
    assert read_items(file, part_bytes=10)[1].position == f"byte {3 + LINES.index(chr(10)) + 1}"


def test_a_long_array_is_read_whole(tmp_path):
    rows = [(f"text {index} " * (20_000 if index == 2_000 else 1), "1") for index in range(5_000)]
    file = write(tmp_path, "a.json", json.dumps([{"text": text, "label": 1} for text, _ in rows]))
    assert read_pairs(file) == rows


def test_an_array_as_python_writes_it(tmp_path):
    records = [{"text": "a", "label": float("nan")}, {"text": "half \ud83d", "label": 1}]
    items = read_items(write(tmp_path, "a.json", json.dumps(records)))
    assert outline(items) == [("record 1", "a"), ("record 2", "invalid Unicode")]


@pytest.mark.parametrize("cut", [1, 5])
def test_an_array_cut_short_is_refused(tmp_path, cut):
    with pytest.raises(UsageError, match=r"a\.json, line 1, column \d+: .*cut short"):
        read_pairs(write(tmp_path, "a.json", json.dumps(RECORDS)[:-cut]))


@pytest.mark.parametrize("content", ['["a", "b"]', "text,label\na,1\n", json.dumps({"data": RECORDS})])
def test_json_of_another_shape_is_refused(tmp_path, content):
    with pytest.raises(UsageError, match="array of objects"):
        read_pairs(write(tmp_path, "a.json", content))
