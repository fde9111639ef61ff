"""The limits on the length of a text or a record, the size of a JSON array, and nesting."""

import gzip
import tracemalloc

import pyarrow as pa
import pytest

from causal_ate.corpus import MAX_JSON_DEPTH, MAX_RECORD_CHARS, MAX_TEXT_CHARS, read_lines
from causal_ate.errors import UsageError
from causal_ate.runtime import storage
from corpus_samples import read_pairs, write

WRITERS = {
    "a.csv": lambda text: f"text,label\n{text},1\n",
    "a.jsonl": lambda text: f'{{"text": "{text}", "label": 1}}\n',
    "a.json": lambda text: f'[{{"text": "{text}", "label": 1}}]',
    "a.parquet": lambda text: storage.parquet_bytes(pa.table({"text": [text], "label": [1]})),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_text_may_reach_the_limit_but_not_pass_it(tmp_path, name):
    text = "😀" * MAX_TEXT_CHARS
    assert read_pairs(write(tmp_path, name, WRITERS[name](text))) == [(text, "1")]
    with pytest.raises(UsageError, match="1,000,000 characters"):
        read_pairs(write(tmp_path, name, WRITERS[name](text + "a")))


def test_a_plain_line_has_the_limit_of_a_text(tmp_path):
    with pytest.raises(UsageError, match=r"line 2: .*1,000,000 characters"):
        list(read_lines(write(tmp_path, "a.txt", "a\n" + "b" * (MAX_TEXT_CHARS + 1)), "utf-8"))


@pytest.mark.parametrize(
    ("name", "start", "filler"),
    [
        ("a.csv.gz", "text,label\n", "a"),
        ("a.csv.gz", 'text,label\n"', "a" * 999 + "\n"),
        ("a.jsonl.gz", '{"text": "', "a"),
    ],
    ids=["line", "quote", "jsonl"],
)
def test_a_two_gigabyte_record_is_refused_without_being_loaded(tmp_path, name, start, filler):
    megabyte = gzip.compress(filler.encode() * (1_000_000 // len(filler)))
    file = write(tmp_path, name, gzip.compress(start.encode()) + megabyte * 2_000)
    tracemalloc.start()
    try:
        with pytest.raises(UsageError, match="16,000,000 characters"):
            read_pairs(file)
        assert tracemalloc.get_traced_memory()[1] < 10 * MAX_RECORD_CHARS
    finally:
        tracemalloc.stop()


def test_a_two_gigabyte_array_is_refused_at_its_limit(tmp_path):
    megabyte = gzip.compress(b'{"text": "a", "label": 1},' * 40_000)
    with pytest.raises(UsageError, match=r"512 MiB .* JSON Lines"):
        read_pairs(write(tmp_path, "a.json.gz", gzip.compress(b"[") + megabyte * 2_000))


@pytest.mark.parametrize("layout", ["%s\n", "[%s]"])
def test_nesting_may_reach_the_limit_but_not_pass_it(tmp_path, layout):
    def nested(depth):
        record = f'{{"text": "{"[" * 500}", "label": 1, "x": {"[" * (depth - 1)}{"]" * (depth - 1)}}}'
        return write(tmp_path, "a.json", layout % record)

    assert read_pairs(nested(MAX_JSON_DEPTH)) == [("[" * 500, "1")]
    for depth in (MAX_JSON_DEPTH + 1, 100_000):
        with pytest.raises(UsageError, match="100 levels"):
            read_pairs(nested(depth))
