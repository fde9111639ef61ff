"""Quoted texts hold no contact details, and a build with no examples holds no text."""

import base64
import gzip
import json
import re
import zlib
from pathlib import Path

import pandas as pd
import pytest

import causal_ate
from causal_ate import Table, UsageError
from causal_ate.text.terms import IDENTITY_TERMS
from commands import build, run, write_corpus

ADDRESS, NUMBER = "jo.idiot+zq@qmail.example.org", "+1 (415) 555-0132"
TELLING = re.compile("zq|qma|ail\\.|example\\.o|415|555|0132")
# The details lie across every edge of an excerpt.
ROWS = [(f"{ADDRESS} {'x' * gap} you idiot {'y' * gap} {NUMBER}", 1) for gap in (95, 105, 110)] + [
    (f"{NUMBER} {'x' * 1988} a fool {'y' * 1985} {ADDRESS}", 1),
    ("on 2019-03-12 10:30 a friend paid $1,000,000 for 1939-1945 medals", 0),
    (f"write to {ADDRESS} my good neighbour", 0),
]
BROKEN = [(f"{'z ' * gap}{ADDRESS} {NUMBER}", 1, "extra") for gap in (0, 80, 92)]


def score(texts):
    return [0.9 * ("idiot" in text) for text in texts]


@pytest.fixture(scope="module")
def arguments(tmp_path_factory):
    folder = tmp_path_factory.mktemp("contacts")
    (folder / "neutral.txt").write_text("thing\n")
    (folder / "words.txt").write_text("idiot\nfool\nfriend\nneighbour\norg\n")
    flags = ["--replace-with", folder / "neutral.txt", "--words", folder / "words.txt", "--max-rejected=1"]
    return [write_corpus(folder / "corpus.csv", ROWS + BROKEN), "--classifier", f"{__name__}:score", *flags]


def payloads(table, output, **settings):
    page = Path(table.report(output, **settings)).read_text()
    packed = re.findall(r'<script type="text/plain"[^>]*>(.*?)</script>', page, re.DOTALL)
    return [json.loads(gzip.decompress(base64.b64decode(each))) for each in packed]


def strings(value):
    if isinstance(value, str):
        return value
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return "\n".join(map(strings, inner))


@pytest.mark.parametrize("release", ["this", "earlier"])
def test_contact_details_are_masked_wherever_a_text_is_quoted(tmp_path, monkeypatch, arguments, release):
    with monkeypatch.context() as patch:
        if release == "earlier":
            patch.setattr("causal_ate.estimator.examples.without_contact_details", lambda text: text)
        table = build(tmp_path / "out", *arguments)
    stored = strings(pd.read_parquet(tmp_path / "out/examples").to_dict("records"))
    assert bool(TELLING.search(stored)) == (release == "earlier")

    words = ["idiot", "fool", "friend", "neighbour", "org"]
    shown = [json.loads(run("show", tmp_path / "out", word, "--json").out) for word in words]
    quoted = [shown, payloads(table, tmp_path / "page.html")[1:]]
    quoted += [table.examples(word).to_dict("records") for word in words]
    quoted += [table.store.side_folder("slots").to_pylist()]
    assert strings(quoted).count("•••") > 20
    assert not TELLING.search(strings(quoted))
    assert (
        table.examples("neighbour")["text"][0] == "write to ••.•••••+••@•••••.•••••••.••• my good neighbour"
    )
    assert table.examples("friend")["text"][0] == ROWS[4][0]
    assert table.examples("org").empty

    excerpts = pd.read_parquet(tmp_path / "out/rejected")["excerpt"]
    assert len(excerpts) == len(BROKEN)
    assert excerpts.str.contains("•••").all()
    assert not excerpts.str.contains(TELLING).any()


def test_a_refusal_quotes_no_contact_details(tmp_path, arguments):
    message = run("build", "--output", tmp_path, *arguments, "--max-rejected=0").err
    assert "•••@•••" in message.replace("+", "•")
    assert "qmail" not in message


def test_with_no_examples_no_text_is_stored_and_no_rare_word_reaches_the_report(tmp_path, arguments):
    whole = build(tmp_path / "whole", *arguments)
    bare = build(tmp_path / "bare", *arguments, "--no-examples")
    assert bare.to_pandas().dropna(subset="ate").to_csv(index=False) == whole.to_pandas().dropna(
        subset="ate"
    ).to_csv(index=False)
    stored = [pd.read_parquet(path).to_dict("records") for path in (tmp_path / "bare").rglob("*.parquet")]
    assert not re.search("you idiot|z z|good neighbour|•|medals|0132", strings(stored))
    assert len(pd.read_parquet(tmp_path / "bare/rejected")) == len(BROKEN)
    assert Table.load(tmp_path / "bare").examples("idiot").empty

    page = tmp_path / "page.html"
    default = json.dumps(payloads(whole, page))
    assert [str(zlib.crc32(word)) in default for word in (b"medals", b"0132")] == [True, False]
    for table, settings in ((bare, {}), (whole, {"no_examples": True})):
        content = json.dumps(payloads(table, page, **settings))
        assert not re.search(f"medals|{zlib.crc32(b'medals')}", content)


@pytest.mark.parametrize("setting", [{"hold_out": 0.2}, {"save_effects": True}])
def test_what_stores_texts_does_not_go_with_no_examples(setting):
    with pytest.raises(UsageError, match="stores texts"):
        causal_ate.build(["a"], classifier=score, no_examples=True, **setting)


def test_escaped_contact_details_are_masked_and_duplicates_bring_no_rare_word_into_a_bare_report(tmp_path):
    texts = [f"the cat said {word}" for word in "abcdefgh"] + ["call 07700900123 about the cat"] * 5
    texts.append("dog jane.doe&#64;example.com or 555&nbsp;867&nbsp;5309 or joe%40example.org")
    settings = {"classifier": lambda some: [0.5 * ("dog" in t) for t in some], "replace_with": ["a"]}
    table = causal_ate.build(texts, min_count=1, progress=False, **settings)
    assert not re.search("jane|joe|example|555|5309", table.examples("dog").to_csv())

    (tmp_path / "page.html").touch()
    table = causal_ate.build(texts, progress=False, **settings)
    page = Path(table.report(tmp_path / "page.html", no_examples=True)).read_text(encoding="utf-8")
    listed = json.loads(gzip.decompress(base64.b64decode(re.search(r'id="listed">(.*?)<', page, re.S)[1])))
    assert set(listed["columns"]["word"]) - set(IDENTITY_TERMS) == {"cat", "said", "the"}
