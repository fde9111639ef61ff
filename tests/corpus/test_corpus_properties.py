"""Property tests: arbitrary rows read back as written, and every row is used or rejected."""

import csv
import gzip
import io
import json

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from causal_ate.corpus import LabelRule, ReadOptions, Tally, open_corpus, read_batches
from causal_ate.errors import UsageError
from causal_ate.runtime import storage
from corpus_samples import read_pairs, write

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)


def rows_without(excluded=""):
    awkward = [character for character in '"""\n\r\t,;| \\\0\ufeff\x1f[{a1' if character not in excluded]
    characters = st.sampled_from(awkward) | st.characters(codec="utf-8", exclude_characters=excluded)
    texts = st.lists(characters, min_size=1, max_size=12).map("".join).filter(str.strip)
    return st.lists(st.tuples(texts, st.sampled_from(["0", "1", "0,5", "not toxic"])), min_size=1, max_size=8)


def delimited(rows, **dialect):
    stream = io.StringIO()
    csv.writer(stream, **dialect).writerows([("text", "label"), *rows])
    return stream.getvalue()


def records(rows):
    return [{"text": text, "label": label} for text, label in rows]


def json_lines(rows):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records(rows))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


@pytest.mark.parametrize("delimiter", ",;\t")
@seeded
@given(rows=rows_without(), quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
def test_quoted_files_read_back(folder, delimiter, rows, quoting):
    file = write(folder, "a.csv", delimited(rows, delimiter=delimiter, quoting=quoting))
    expected = [(text.replace("\r\n", "\n"), label) for text, label in rows]
    assert read_pairs(file, quoting="quoted") == expected
    assert read_or_ask_for_quoting(file) in (expected, None)


@seeded
@given(rows=rows_without("\t\r\n"))
def test_unquoted_tsv_reads_back(folder, rows):
    file = write(folder, "a.tsv", "text\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in rows))
    assert read_pairs(file, quoting="none") == rows
    # A text that is itself a well-formed quoted field may lose its quotes, but never its row.
    found = read_or_ask_for_quoting(file) or rows
    assert [label for _, label in found] == [label for _, label in rows]


def read_or_ask_for_quoting(file):
    try:
        return read_pairs(file)
    except UsageError as error:
        if "`quoting=" not in str(error):
            raise
        return None


@pytest.mark.parametrize(
    ("name", "encode"),
    [
        ("a.jsonl", json_lines),
        ("a.jsonl.gz", lambda rows: gzip.compress(json_lines(rows).encode())),
        ("a.json", lambda rows: json.dumps(records(rows), indent=1)),
        ("a.parquet", lambda rows: storage.parquet_bytes(pa.Table.from_pylist(records(rows)))),
    ],
)
@seeded
@given(rows=rows_without(), part_bytes=st.integers(10, 400))
def test_json_and_parquet_read_back(folder, name, encode, rows, part_bytes):
    assert read_pairs(write(folder, name, encode(rows)), part_bytes=part_bytes) == rows


LINES = st.sampled_from(['{"text": "cut', "[]", '{"label": 1}', '{"text": "\\ud800"}']) | st.builds(
    lambda label: json.dumps({"text": "a", "label": label}),
    st.none() | st.integers(-1, 2) | st.text("abc", max_size=5),
)


@seeded
@given(lines=st.lists(LINES, min_size=1, max_size=90), batch_rows=st.integers(1, 9), data=st.data())
def test_every_row_is_used_or_rejected_however_the_tallies_merge(folder, lines, batch_rows, data):
    lines = ['{"text": "a", "label": 1}', *lines]
    rule = data.draw(st.sampled_from([None, LabelRule(), LabelRule(("a",)), LabelRule(("1",), ("b",))]))
    parts = open_corpus([write(folder, "a.jsonl", "\n".join(lines))], ReadOptions(), 200).parts
    batches = [batch for part in parts for batch in read_batches(part, rule, batch_rows)]
    tally = Tally.merge(batch.tally for batch in data.draw(st.permutations(batches)))
    assert tally.texts == sum(len(batch.texts) for batch in batches)
    assert tally.positive == sum(sum(batch.positive) for batch in batches)
    assert tally.rejected == sum(len(batch.rejected) for batch in batches)
    assert tally.rows == tally.texts + tally.rejected == len(lines)
    assert tally == Tally.merge(batch.tally for part in parts for batch in read_batches(part, rule))
