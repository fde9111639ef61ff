"""A context column in every format, chats, and the one string that holds a text with its context."""

import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from causal_ate import UsageError
from causal_ate.corpus import ReadOptions, check_contexts, open_corpus, read_batches, rows_from_elements
from causal_ate.text import pairs
from causal_ate.text.masks import Mask
from causal_ate.text.words import RULES

ROWS = pd.DataFrame({"Prompt": ["Qui, «moi»?", None], "text": ["Yes, you.", "Hello"], "label": [1, 0]})
PIECES = ["a", "it's", "f*ck", "&amp;", " ", "é", "😀", "死", "\ue061", "\ufdd0", "\ufdd1", "\ufdef"]
PIECES += [pairs.pack_pair("", ""), pairs.pack_pair("", "")[2:], pairs.pack_pair("x", "y")]
STRINGS = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)


def read(data, context=None, **options):
    """Return the pairs of a context and a text, the reasons for rejections, and the notes."""
    corpus = open_corpus(data, ReadOptions(label_optional=True, **options).with_context(context))
    batches = [batch for part in corpus.parts for batch in read_batches(part, None)]
    found = [pair for batch in batches for pair in zip(batch.contexts, batch.texts, strict=True)]
    return found, [row.reason for batch in batches for row in batch.rejected], corpus.notes


def jsonl(folder, *records):
    path = folder / "chats.jsonl"
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def chat(*contents):
    return [{"role": ("user", "assistant")[n % 2], "content": each} for n, each in enumerate(contents)]


@given(STRINGS, st.none() | STRINGS | st.text())
def test_any_text_and_context_come_back_and_only_the_text_has_words(text, context):
    string = pairs.pack_pair(text, context)
    assert pairs.unpack_pair(string) == (text, context)
    for rule in (kind() for kind in RULES.values()):
        assert (rule.find(string), rule.keys(string)) == (rule.find(text), rule.keys(text))
        for word in rule.find(text):
            alone, within = (Mask(b"", *word, each, rule=rule) for each in (text, string))
            for other in ("new", "c++", ""):
                assert pairs.unpack_pair(within.spliced(other)) == (alone.spliced(other), context)


def test_a_text_with_no_context_is_itself():
    for text in ("plain", "a \ufdd0 b", pairs.pack_pair("x", "y") + " z"):
        assert pairs.pack_pair(text, None) == text


@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet", "feather", "frame"])
def test_every_format_has_a_context_column(tmp_path, ending):
    path = tmp_path / f"rows.{ending}"
    if ending == "jsonl":
        ROWS.to_json(path, orient="records", lines=True)
    elif ending != "frame":
        getattr(ROWS, f"to_{ending}")(path)
    data = ROWS if ending == "frame" else path
    assert read(data, "prompt") == ([("Qui, «moi»?", "Yes, you."), ("", "Hello")], [], ())
    with pytest.raises(UsageError, match=r"no column 'query'.*`context_column`"):
        read(data, "query")
    with pytest.raises(UsageError, match="`text_column` and `context_column` both name"):
        read(data, "text")


def test_a_context_that_is_no_text_rejects_its_row(tmp_path):
    contexts = ["half \ud83d", True, [{"a": 1}], ["one", "two"]]
    found, reasons, _ = read(jsonl(tmp_path, *({"c": each, "text": "hi"} for each in contexts)), "c")
    assert found == [("one\ntwo", "hi")]
    assert reasons == ["invalid Unicode", "context is not a string", "context is not a string"]


def test_a_pipelines_elements_have_contexts_only_if_those_are_asked_for():
    rows = rows_from_elements([("a", "before", 1), ("b", None, None)])
    assert [(row.text, row.context, row.label) for row in rows] == [("a", "before", "1"), ("b", "", "")]
    for item, are_wanted in ((("a", "before", 1), False), (("a", 1), True), ("abc", True)):
        with pytest.raises(UsageError, match="With `context_column`, and only then"):
            check_contexts([item], are_wanted)


def test_a_chats_last_message_is_the_text_and_the_others_are_its_context(tmp_path):
    parts = [{"type": "text", "text": "Look"}, {"type": "text", "text": "here"}]
    image = [{"type": "image_url", "image_url": {"url": "cat.png"}}]
    call = {"role": "assistant", "content": None, "tool_calls": [{"id": "1"}]}
    chats = [
        chat("Hi", "Hello", "Bye"),
        chat(parts),
        chat(image, "A cat"),
        [*chat("Hi"), call],
        chat("Hi", ""),
    ]
    path = jsonl(tmp_path, *({"messages": each, "topic": "Pets"} for each in chats))
    rejected = ["a message holds more than text"] * 2 + ["no text"]
    assert read(path, "messages") == ([("Hi\nHello", "Bye"), ("", "Look\nhere")], rejected, ())
    assert read(path, "topic")[0] == [("Pets\nHi\nHello", "Bye"), ("Pets", "Look\nhere")]

    found, reasons, (note,) = read(path)
    assert (found, reasons) == ([(None, "Bye"), (None, "Look\nhere"), (None, "A cat")], rejected[1:])
    assert "`context_column='messages'`" in note


def test_other_layouts_of_chats(tmp_path):
    turns = [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Hello"}]
    assert read(jsonl(tmp_path, {"conversations": turns}), "conversations")[0] == [("Hi", "Hello")]
    path = jsonl(tmp_path, {"prompt": chat("A", "B", "C"), "completion": chat("D")})
    assert read(path, "prompt", text_column="completion")[0] == [("A\nB\nC", "D")]
    assert read(path, text_column="completion") == ([(None, "D")], [], ())
    assert read(jsonl(tmp_path, {"messages": chat("A", "B"), "text": "own"})) == ([(None, "own")], [], ())
