"""Telling a list of paths from a list of texts."""

import io
import itertools
from pathlib import Path

import numpy as np
import pytest

from causal_ate.corpus import ReadOptions, open_corpus, open_files
from causal_ate.errors import UsageError
from causal_ate.runtime import storage
from corpus_samples import write

OPTIONS = ReadOptions(label_optional=True)
ODD_TEXTS = [
    *("*", "**", ".", "..", "/", "~", "-", "/**/*", "~nobody", "what?", "and/or?", "[removed]"),
    *("https://example.com/x", "s3://bucket is down", "a" * 10_000, "a/" * 2_000, "a\0b", "a.csv\0"),
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    for name in ("a.csv", "my data/b.csv", "shards/part-0"):
        write(tmp_path, name, "text,label\nhello,1\n")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("data", "names"),
    [
        ("a.csv", ["a.csv"]),
        (Path("a.csv"), ["a.csv"]),
        ([Path("a.csv"), "shards"], ["a.csv", "part-0"]),
        (("*.csv", "my data/*.csv", "shards/part-*"), ["a.csv", "b.csv", "part-0"]),
        (np.array(["my data"]), ["b.csv"]),
    ],
)
def test_paths_are_read_as_files(data, names):
    assert [Path(file).name for file in open_corpus(data, OPTIONS).files] == names


def test_a_url_of_a_store_is_a_path(tmp_path):
    url = f"memory://{tmp_path.name}/a.csv"
    storage.write_bytes(url, b"text\nhello\n")
    assert open_corpus([url], OPTIONS).files == (url,)
    storage.remove(url)


@pytest.mark.parametrize(
    "texts",
    [*([text] for text in ODD_TEXTS), ODD_TEXTS, ["shards", "of glass"], ["a.csv", *["some text"] * 100]],
    ids=lambda texts: ascii(texts)[:30],
)
def test_texts_never_reach_a_file_system(texts, monkeypatch):
    monkeypatch.setattr(storage, "filesystem", pytest.fail)
    (part,) = open_corpus(texts, OPTIONS).parts
    assert [row.text for row in part.read()] == texts


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (["a.csv", "some text"], "'some text' names no file.*Series"),
        (["trian.csv", "tset.jsonl.gz"], "'trian.csv' names no file"),
        (["a.csv"] * 200 + ["b.csv"], "'b.csv' names no file"),
        (["shards/part-0", "shards/part-1"], "'shards/part-1' names no file"),
        ([Path("shards"), "some text"], "'some text' names no file"),
        (["https://example.com/a.csv"], "is a URL"),
        ([Path("absent")], "No file, folder or glob match for absent"),
        ("some text", "No file, folder or glob match for some text"),
        ([], "the list is empty"),
        ([("a", 1)], r"list that starts with \('a', 1\).*DataFrame"),
        (itertools.repeat({"text": "a"}), "repeat that starts with"),
        ({"text": ["a"]}, "from this dict"),
        (io.StringIO("text\na\n"), "from this StringIO"),
        (np.array([["a", "b"]]), "from this ndarray"),
        (None, "from this NoneType"),
    ],
)
def test_doubtful_data_is_refused(data, message):
    with pytest.raises(UsageError, match=message):
        open_corpus(data, OPTIONS)


def test_open_files_takes_every_string_for_a_path():
    assert len(open_files(["."], OPTIONS).files) == 3
    with pytest.raises(UsageError, match="No file, folder or glob match for some text"):
        open_files(["some text"], OPTIONS)
