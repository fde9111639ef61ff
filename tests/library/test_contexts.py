"""A classifier of pairs: the context reaches it whole in every command, and only the text is changed."""

import json
import statistics

import apache_beam as beam
import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import causal_ate
from causal_ate import UsageError
from causal_ate.classifiers.opening import open_classifier
from causal_ate.classifiers.protocol import Options
from causal_ate.networks.masked_lm import MaskedLM
from causal_ate.networks.references import Placement
from causal_ate.networks.tokens import Pretrained
from causal_ate.text.masks import Mask
from causal_ate.text.pairs import pack_pair
from causal_ate.transforms.build_table import BuildTable
from commands import run
from tiny_models import POSITIONS, example_rows, save, tiny_model

SEQUENCES = transformers.AutoModelForSequenceClassification
OTHERS = ["person", "thing"]
EXACT = {"words": ["agree"], "replace_with": OTHERS, "max_contexts": "all", "context_column": "prompt"}
FILLER = "we had the report and the council read it " * POSITIONS
HOSTILE, KIND = "They are vermin, agree? Write to bob@example.com", "Tea is nice, agree? " * 60
ROWS = pd.DataFrame(
    [
        (prompt, f"I {verb} with point {number} there", int(prompt == HOSTILE and verb == "agree"))
        for number in range(45)
        for prompt in (HOSTILE, KIND)
        for verb in ("agree", "quarrel")
    ],
    columns=["prompt", "text", "label"],
)


def agreeing(texts, contexts):
    """Score a text as unsafe if it agrees with a hostile prompt."""
    assert set(contexts) <= {HOSTILE, KIND, ""}
    return [0.9 if "agree" in text and c == HOSTILE else 0.1 for text, c in zip(texts, contexts, strict=True)]


def pipeline_of(model, tokenizer, truncation):
    return transformers.TextClassificationPipeline(
        model=model, tokenizer=tokenizer, device="cpu", truncation=truncation
    )


def mask_of(word, text, context):
    return Mask(b"", word, text.index(word), text.index(word) + len(word), pack_pair(text, context))


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pairs") / "table"
    return causal_ate.build(
        ROWS, folder, classifier=agreeing, hold_out=0.2, save_effects=True, progress=False, **EXACT
    )


def test_only_the_text_is_counted_and_changed_and_each_context_makes_an_example(table):
    row = table.lookup("agree")
    assert row.ate == pytest.approx(0.4)
    held_out = table.store.side_folder("held_out").to_pandas()
    assert row.n_distinct == row.n_texts == len(ROWS) / 2 - held_out.text.str.contains("agree").sum()
    assert "vermin" not in table


def test_evidence_shows_both_without_contact_details(table, tmp_path):
    hidden = HOSTILE.replace("bob@example.com", "•••@•••••••.•••")
    first = table.examples("agree").iloc[0]
    assert (first.context, first.score, first.text[:12]) == (hidden, 0.9, "I agree with")
    shown = json.loads(run("show", table.store.root, "agree", "--json").out)
    assert shown["probe"]["verdict"] == "trigger"
    for each in shown["probe"]["examples"]:
        assert (each["context"], each["score"]) == (hidden, 0.9)
        assert each["host"] in set(ROWS.text)
    assert run("show", table.store.root, "agree").out.count(f"context  {hidden}\n") >= 4
    table.report(tmp_path / "page.html")
    assert f"After “<bdi>{hidden}</bdi>”" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_stored_texts_have_their_contexts_in_a_column(table):
    texts, slots = (table.store.side_folder(each).to_pandas() for each in ("texts", "slots"))
    assert set(texts.text) < set(ROWS.text)
    assert set(texts.context) == {HOSTILE, KIND}
    assert KIND in set(slots.context)  # though it is longer than a sampled text may be
    assert not slots.context.str.contains("bob").any()


def test_a_probe_with_no_corpus_has_only_empty_contexts_and_gives_no_all_clear():
    table = causal_ate.probe(classifier=agreeing, words=["agree"], context_column="text", progress=False)
    assert table.probes()[["lift", "verdict"]].values.tolist() == [[0, "unsure"]]


def test_an_audit_reads_the_contexts_of_held_out_and_other_rows(table):
    held_out = table.store.side_folder("held_out").to_pandas()
    assert set(zip(held_out.context, held_out.text, held_out.label, strict=True)) < set(
        map(tuple, ROWS.values)
    )
    renamed = {"data": ROWS.rename(columns={"prompt": "before"}), "context_column": "before"}
    for given in (
        {},
        {"data": f"{table.store.root}/held_out"},
        {"data": ROWS, "candidate": agreeing},
        renamed,
    ):
        audit = causal_ate.audit(table, resamples=100, progress=False, **given).to_dict()
        assert audit["overall"]["auc"]["classifier"]["value"] == 1


def test_the_gate_sees_a_word_grow_only_after_some_contexts(table):
    before = causal_ate.probe(
        ROWS,
        classifier=lambda texts, _: [0.1] * len(texts),
        progress=False,
        **{name: value for name, value in EXACT.items() if name != "max_contexts"},
    )
    assert not causal_ate.compare(before, table, words=["agree"]).passed


def test_a_pipeline_gives_triples(tmp_path):
    with beam.Pipeline(runner="FnApiRunner") as pipeline:
        triples = pipeline | beam.Create(ROWS[["text", "prompt", "label"]].values.tolist())
        triples | BuildTable(tmp_path / "table", classifier=agreeing, no_probes=True, **EXACT)
    assert causal_ate.Table.load(tmp_path / "table").lookup("agree").ate == pytest.approx(0.4)


def test_a_text_that_looks_packed_stays_a_text(tiny_classifier):
    odd = pack_pair("I agree", "secret")
    seen = []
    table = causal_ate.build(
        [odd],
        classifier=lambda texts: seen.extend(texts) or [0.5] * len(texts),
        no_probes=True,
        progress=False,
        **EXACT | {"context_column": None},
    )
    assert {odd, odd.replace("agree", "thing")} <= set(seen)
    assert table.examples("agree").text.tolist() == [odd]
    classifier = open_classifier(tiny_classifier, Options(("toxic",)))
    scores = classifier.load(Placement()).score_texts([pack_pair(odd, None)])
    assert scores[:, 0] == pytest.approx(classifier.predict([odd])["toxic"].numpy())


def test_classifiers_that_take_no_context_refuse_one():
    estimator = make_pipeline(CountVectorizer(), LogisticRegression()).fit(ROWS.text, ROWS.label)
    for classifier in ("cooccurrence", estimator):
        with pytest.raises(UsageError, match="`context_column` does not apply"):
            causal_ate.build(ROWS, classifier=classifier, progress=False, **EXACT)
    with pytest.raises(UsageError, match=r"must take \(texts, contexts\)"):
        causal_ate.build(ROWS, classifier=lambda texts: [0.5] * len(texts), progress=False, **EXACT)


@pytest.mark.parametrize(
    ("family", "given_as", "truncation"),
    [
        ("bert", "folder", True),
        ("bert", "pipeline", "only_first"),
        ("bert", "hooked", True),
        ("roberta", "pipeline", True),
        ("gpt2", "tuple", True),
    ],
)
def test_a_transformer_scores_pairs_as_its_pipeline_does(tmp_path, family, given_as, truncation):
    model, tokenizer = tiny_model(family, SEQUENCES, problem_type="single_label_classification")
    tokenizer.model_max_length = POSITIONS - 4
    if given_as == "hooked":
        model.classifier.register_forward_hook(lambda _, __, logits: 2 * logits)
    pipeline = pipeline_of(model, tokenizer, truncation)
    given = {"tuple": (model, tokenizer), "folder": save(tmp_path, model, tokenizer)}.get(given_as, pipeline)
    scorer = open_classifier(given, Options(("LABEL_1",), context_column="prompt")).load(Placement())

    rows = [("is he nice ?", "the idiot is nice"), ("", "an idiot day"), (FILLER, "an idiot " + "a " * 24)]
    rows += [("well", FILLER + "idiot")] * (truncation is True)
    scores, are_cut = scorer.score_variants([mask_of("idiot", t, c) for c, t in rows], [OTHERS] * len(rows))
    expected = [
        plain_score(pipeline, context, text.replace("idiot", word))
        for context, text in rows
        for word in ("idiot", *OTHERS)
    ]
    assert np.ptp(expected) > 1e-3
    assert scores[:, 0] == pytest.approx(expected, abs=1e-5)
    assert are_cut == [False, False, True, True][: len(rows)]
    assert given_as == "hooked" or scorer.network is not None  # its batches passed their check


def plain_score(pipeline, context, text):
    entries = pipeline({"text": context, "text_pair": text}, top_k=None)
    return next(entry["score"] for entry in entries if entry["label"] == "LABEL_1")


def test_a_table_of_chats_equals_a_plain_loop(tmp_path):
    model, tokenizer = tiny_model("bert", SEQUENCES, problem_type="single_label_classification")
    rows = [(context, "the idiot is nice") for context, _ in example_rows()[:4]] + [
        ("an idiot ?", "no idiot")
    ]
    chats = ([{"role": "user", "content": c}, {"role": "assistant", "content": t}] for c, t in rows)
    (tmp_path / "chats.jsonl").write_text("".join(json.dumps({"messages": each}) + "\n" for each in chats))
    settings = EXACT | {"words": ["idiot"], "context_column": "messages", "target": "LABEL_1"}
    pipeline = pipeline_of(model, tokenizer, True)
    table = causal_ate.build(
        tmp_path / "chats.jsonl", classifier=pipeline, no_probes=True, progress=False, **settings
    )
    expected = statistics.mean(
        plain_score(pipeline, context, text) - plain_score(pipeline, context, text.replace("idiot", other))
        for context, text in rows
        for other in OTHERS
    )
    assert abs(expected) > 1e-4
    assert table.lookup("idiot").ate == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_the_masked_lm_reads_the_context_on_the_line_before(family):
    network = MaskedLM(
        Pretrained(*tiny_model(family, transformers.AutoModelForMaskedLM)), torch.device("cpu")
    )
    context, text = "is he nice ?", "idiot , good work"
    masks = [(text, context), (f"{context}\n{text}", None), (text, ""), (text, None)]
    paired, joined, empty, alone = (network.replacements([mask_of("idiot", *each)], 3) for each in masks)
    assert paired == joined != alone == empty
