"""Finding a corpus's files in folders, globs and object stores, and reading plain lines."""

import gzip
import io
import os
import pickle
import sys

import fsspec
import pyarrow as pa
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from fsspec.spec import AbstractBufferedFile

from causal_ate.corpus import ReadOptions, open_files, read_lines
from causal_ate.errors import UsageError
from causal_ate.runtime import storage
from corpus_samples import read_pairs, write

CSV = "text,label\na,1\n"
JSONL = '{"text": "b", "label": 0}\n'


def test_a_folder_gives_its_shards_and_passes_over_bookkeeping(tmp_path):
    shards = [write(tmp_path, name, CSV) for name in ("_extra.csv", "a.csv", "sub/b.csv")]
    for name in ("_SUCCESS", ".a.csv.crc", "_temporary/c.csv", ".git/d.csv"):
        write(tmp_path, name, "other")
    for pattern in ("", "*", "**/*.csv"):
        assert open_files([str(tmp_path / pattern)], ReadOptions()).files == tuple(shards)
    for name in ("README.md", "sub/LICENSE"):
        write(tmp_path, name, "About these files\n")
    corpus = open_files([str(tmp_path)], ReadOptions())
    assert corpus.files == tuple(shards)
    assert corpus.notes == ("These files are not corpus data, and were left out: README.md, LICENSE",)
    write(tmp_path, "more.txt", "This might be data\n")
    with pytest.raises(UsageError, match=r"more\.txt"):
        read_pairs(tmp_path)


def test_a_file_matched_twice_is_read_once(tmp_path, monkeypatch):
    file = write(tmp_path, "a.csv", CSV)
    (tmp_path / "link.csv").symlink_to(file)
    monkeypatch.chdir(tmp_path)
    corpus = open_files(["a.csv", "*.csv", "."], ReadOptions())
    assert (corpus.files, corpus.estimated_bytes) == ((file,), len(CSV))
    assert pickle.loads(pickle.dumps(corpus)) == corpus


def test_an_existing_name_is_not_a_glob(tmp_path):
    write(tmp_path, "d1.csv", "text,label\nwrong,0\n")
    assert read_pairs(write(tmp_path, "d[1].csv", CSV)) == [("a", "1")]


def test_an_empty_shard_has_no_rows_and_no_say_in_the_columns(tmp_path):
    write(tmp_path, "a.jsonl", "")
    with pytest.raises(UsageError, match="no rows"):
        read_pairs(tmp_path)
    write(tmp_path, "b.jsonl", JSONL)
    assert read_pairs(tmp_path, label_optional=True) == [("b", "0")]


def test_optional_labels_are_in_every_file_or_in_none(tmp_path):
    write(tmp_path, "a.csv", "id,text\n1,a\n")
    assert read_pairs(tmp_path, label_optional=True) == [("a", None)]
    assert not open_files([str(tmp_path)], ReadOptions(label_optional=True)).labelled
    write(tmp_path, "b.jsonl", JSONL)
    with pytest.raises(UsageError, match=r"b\.jsonl has the column 'label', but .*a\.csv does not"):
        read_pairs(tmp_path, label_optional=True)


@pytest.mark.parametrize("name", ["absent.csv", "*.tsv", ""])
def test_a_pattern_with_no_files_is_refused(tmp_path, name):
    with pytest.raises(UsageError, match=tmp_path.name):
        read_pairs(tmp_path / name)


def test_a_gzip_cut_short_is_refused(tmp_path):
    content = gzip.compress((CSV + "".join(f"text {index},0\n" for index in range(30_000))).encode())
    with pytest.raises(UsageError, match=r"a\.csv\.gz: .*cut short"):
        read_pairs(write(tmp_path, "a.csv.gz", content[:-100]))


class Store(MemoryFileSystem):
    """Hands out the kind of file object that S3 and GCS do."""

    protocol = "store"

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("store://"))

    def _open(self, path, mode="rb", **settings):
        return AbstractBufferedFile(self, path) if mode == "rb" else super()._open(path, mode, **settings)


def test_files_in_an_object_store_are_read():
    fsspec.register_implementation("store", Store, clobber=True)
    storage.write_bytes("store://corpus/a.csv.gz", gzip.compress(CSV.encode()))
    storage.write_bytes("store://corpus/b.jsonl", JSONL.encode() * 2)
    storage.write_parquet("store://corpus/c.parquet", pa.table({"text": ["c"], "label": [1]}))
    try:
        for pattern in ("store://corpus", "store://corpus/*"):
            assert read_pairs(pattern, part_bytes=20) == [("a", "1"), ("b", "0"), ("b", "0"), ("c", "1")]
    finally:
        storage.remove("store://corpus")


@pytest.mark.parametrize(
    ("options", "flag"),
    [
        ({"encoding": "utf-9"}, "`encoding`"),
        ({"encoding": "hex"}, "`encoding`"),
        ({"format": "xlsx"}, "`format`"),
        ({"delimiter": "::"}, "`delimiter`"),
        ({"quoting": "all"}, "`quoting`"),
        ({"columns": ()}, "`columns`"),
        ({"text_column": "label"}, "`text_column`"),
    ],
)
def test_a_bad_option_names_its_keyword(options, flag):
    with pytest.raises(UsageError, match=flag):
        ReadOptions(**options)


def test_plain_lines_come_without_their_ends(tmp_path):
    file = write(tmp_path, "words.txt.gz", gzip.compress("\ufeffcafé\r\n\r\n a, b".encode()))
    assert list(read_lines(file, "utf-8")) == ["café", "", " a, b"]
    with pytest.raises(UsageError, match=r"Cannot read .*absent"):
        list(read_lines(str(tmp_path / "absent"), "utf-8"))


def test_plain_lines_come_from_standard_input_and_leave_it_open(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(b"caf\xe9\nb\n"))))
    assert list(read_lines("-", "cp1252")) == ["café", "b"]
    assert not sys.stdin.closed


def test_plain_lines_come_from_a_pipe():
    reading, writing = os.pipe()
    os.write(writing, b"a\nb\n")
    os.close(writing)
    try:
        assert list(read_lines(f"/dev/fd/{reading}", "utf-8")) == ["a", "b"]
    finally:
        os.close(reading)
