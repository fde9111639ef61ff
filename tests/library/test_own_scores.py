"""Whatever object is given, every command measures what that object returns."""

import copy
import json
import random
import statistics
from pathlib import Path

import numpy as np
import pandas as pd
import peft
import pytest
import torch
import transformers
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from tokenizers import processors

import causal_ate
from causal_ate import UsageError
from commands import run, write_corpus
from tiny_models import POSITIONS, example_rows, save, tiny_model

SEQUENCES = transformers.AutoModelForSequenceClassification
WORD, OTHERS = "idiot", ["person", "thing"]
EXACT = {"words": [WORD], "replace_with": OTHERS, "max_contexts": "all", "progress": False}
TEXTS = ["the idiot is nice", "an idiot day", "idiot , good work"]
FILLER = "we had the report and the council read it "


def pipeline_of(model, tokenizer, kind=transformers.TextClassificationPipeline, **options):
    return kind(model=model, tokenizer=tokenizer, device="cpu", **options)


def score_of(pipeline, label="LABEL_1", **options):
    return lambda text: next(e["score"] for e in pipeline(text, top_k=None, **options) if e["label"] == label)


def ate(score, texts):
    """Return the ATE of `WORD` by a plain loop, over texts that each hold it once."""
    return statistics.mean(
        score(text) - statistics.mean(score(text.replace(WORD, other)) for other in OTHERS) for text in texts
    )


def built(classifier, texts=TEXTS, **settings):
    return causal_ate.build(texts, classifier=classifier, no_probes=True, **EXACT | settings)


def took_the_fast_path(classifier, texts=TEXTS, **settings):
    """Return whether a build used the fast path, which is the only one that makes backward passes."""
    table = built(classifier, texts, max_contexts=None, **settings)
    return table.manifest["work"]["backward_passes"] > 0


def drawn_pipeline(draw):
    family = draw.choice(["bert", "bert", "distilbert", "roberta", "electra", "gpt2"])
    problem = draw.choice([None, "multi_label_classification", "regression"])
    model, tokenizer = tiny_model(family, SEQUENCES, num_labels=draw.choice([2, 3]), problem_type=problem)
    if draw.random() < 0.5:
        marker = transformers.AddedToken("[USER]", special=True, rstrip=draw.random() < 0.5)
        tokenizer.add_special_tokens({"additional_special_tokens": [marker]})
        model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
        model.get_input_embeddings().weight.data[-1].normal_()
    tokenizer.split_special_tokens = draw.random() < 0.2
    tokenizer.truncation_side = draw.choice(["left", "right"])
    types = draw.choice(["usual", "none", "second"])
    if types == "none":
        tokenizer.model_input_names = ["input_ids", "attention_mask"]
    elif types == "second" and family != "roberta":
        marks = [(mark, tokenizer.convert_tokens_to_ids(mark)) for mark in ("[CLS]", "[SEP]")]
        tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
            "[CLS]:0 $A:1 [SEP]:1", special_tokens=marks
        )
    if draw.random() < 0.25:
        # It acts on few texts, so that no sample of them need show it.
        rare = tokenizer(" thing", add_special_tokens=False)["input_ids"][0]
        model.get_input_embeddings().register_forward_hook(
            lambda _, ids, vectors: vectors + 2 * (ids[0] == rare)[..., None] * vectors.roll(1, -1)
        )
    tokenizer.model_max_length = draw.choice([12, 30, POSITIONS - 2])
    options = draw.choice(
        [{"truncation": True}, {"truncation": True, "max_length": 16}, {"max_length": 9}]
        + [{"truncation": True, "max_length": 24, "padding": "max_length"}] * (family != "gpt2")
    )
    if activation := draw.choice([None, None, "sigmoid", "softmax", "none"]):
        options["function_to_apply"] = activation
    return pipeline_of(model, tokenizer, **options)


def drawn_text(draw):
    parts = [
        *FILLER.split(),
        "[USER]",
        "[SEP]",
        "[MASK]",
        "</s>",
        "<mask>",
        "Café",
        "😀",
        "\n",
        "unwatchable,",
    ]
    before, after = (draw.choices(parts, k=draw.choice([0, 2, 5, 20, 300])) for _ in range(2))
    return " ".join([*before, WORD, *after])


@pytest.mark.filterwarnings("ignore:The scores run against", "ignore:.*past its limit")
@pytest.mark.parametrize("seed", range(14))
def test_a_build_and_an_audit_equal_a_plain_loop_over_any_pipeline(seed):
    draw = random.Random(seed)
    pipeline = drawn_pipeline(draw)
    texts = [*TEXTS, *(drawn_text(draw) for _ in range(9))]
    score = score_of(pipeline)
    table = built(pipeline, texts, target="LABEL_1")
    assert table.lookup(WORD).ate == pytest.approx(ate(score, texts), abs=1e-5)
    assert abs(table.lookup(WORD).ate) > 2e-5

    # With one positive text, the audit's threshold is that text's score.
    unseen = [f"{drawn_text(draw)} {number}" for number in range(6)]
    for positive in draw.sample(unseen, 2):
        data = pd.DataFrame({"text": unseen, "label": [text == positive for text in unseen]})
        audit = causal_ate.audit(table, data, resamples=100, progress=False).to_dict()
        assert audit["thresholds"]["classifier"]["threshold"] == pytest.approx(score(positive), abs=1e-5)


@pytest.mark.parametrize("limit", [{"max_length": 16}, {}])
def test_a_word_past_the_limit_has_no_effect_and_its_texts_are_counted(limit):
    model, tokenizer = tiny_model("bert", SEQUENCES)
    tokenizer.model_max_length = 512 if limit else 16
    pipeline = pipeline_of(model, tokenizer, truncation=True, **limit)
    texts = [f"{day} {FILLER * 2} {WORD}" for day in range(40)]
    data = pd.DataFrame({"text": [*texts, "a bad day"], "label": [0] * 40 + [1]})
    settings = {"target": "LABEL_1", "flag_at": score_of(pipeline)(texts[0]) - 1e-4}
    for sample in ("all", None):
        table = built(pipeline, data, max_contexts=sample, **settings)
        assert (table.lookup(WORD).ate, len(table.findings())) == (0, 0)
        assert table.manifest["counts"]["windowed_texts"] == 40
    assert table.manifest["work"]["backward_passes"] > 0


@pytest.mark.parametrize(("family", "limit"), [("bert", POSITIONS), ("llama", None)])
def test_a_pipeline_that_does_not_truncate_reads_all_that_its_model_can(family, limit):
    model, tokenizer = tiny_model(family, SEQUENCES)
    tokenizer.model_max_length = 8
    pipeline = pipeline_of(model, tokenizer)
    texts = [f"{FILLER * repeats} {WORD} {FILLER}" for repeats in (2, 6, 12)]
    score = score_of(pipeline, **{"truncation": True, "max_length": limit} if limit else {})
    assert built(pipeline, texts, target=1).lookup(WORD).ate == pytest.approx(ate(score, texts), abs=1e-6)


class Calibrated(transformers.TextClassificationPipeline):
    def _forward(self, inputs):
        return {"logits": super()._forward(inputs)["logits"] * 4}


class OneNumber(transformers.TextClassificationPipeline):
    def postprocess(self, outputs):
        return outputs["logits"][0, 1].sigmoid().item()


def with_hook(model, tokenizer):
    model.classifier.register_forward_hook(lambda _, __, logits: logits * 4)
    return pipeline_of(model, tokenizer)


def with_patch(model, tokenizer):
    pipeline = pipeline_of(model, tokenizer)
    pipeline.preprocess = lambda text, plain=pipeline.preprocess: plain(text.replace("thing", "the the"))
    return pipeline


@pytest.mark.filterwarnings("ignore:torch.*deprecated")
@pytest.mark.parametrize(
    "changed",
    [
        lambda model, tokenizer: pipeline_of(model, tokenizer, Calibrated),
        with_hook,
        with_patch,
        lambda model, tokenizer: pipeline_of(torch.ao.quantization.quantize_dynamic(model), tokenizer),
        lambda model, tokenizer: pipeline_of(model.bfloat16(), tokenizer),
    ],
)
def test_a_subclass_a_hook_or_a_rounded_model_is_measured_as_given(changed):
    plain, pipeline = pipeline_of(*tiny_model("bert", SEQUENCES)), changed(*tiny_model("bert", SEQUENCES))
    expected = ate(score_of(pipeline), TEXTS)
    assert abs(expected - ate(score_of(plain), TEXTS)) > 1e-6
    assert built(pipeline, target=1).lookup(WORD).ate == pytest.approx(expected, abs=1e-7)


def test_a_subclass_may_return_what_it_likes():
    pipeline = pipeline_of(*tiny_model("bert", SEQUENCES), OneNumber)
    expected = ate(lambda text: pipeline([text])[0], TEXTS)
    assert built(pipeline).lookup(WORD).ate == pytest.approx(expected, abs=1e-7)


def test_the_fast_path_gives_way_where_only_the_longest_text_shows_a_difference(monkeypatch):
    model, tokenizer = tiny_model("bert", SEQUENCES)
    texts = [*(f"{WORD} {number}" for number in range(30)), f"{WORD} {FILLER * 3}"]
    assert took_the_fast_path((model, tokenizer), texts, target=1)
    forward = type(model).forward

    def doubting_long_texts(self, input_ids, **inputs):
        outputs = forward(self, input_ids, **inputs)
        outputs.logits = outputs.logits * (1 + 3 * (input_ids.shape[1] > 20))
        return outputs

    monkeypatch.setattr(type(model), "forward", doubting_long_texts)
    expected = ate(score_of(pipeline_of(model, tokenizer)), texts)
    assert built((model, tokenizer), texts, target=1).lookup(WORD).ate == pytest.approx(expected, abs=1e-7)


def test_results_are_not_reused_once_a_hook_or_a_limit_has_changed(tiny_mlm):
    model, tokenizer = tiny_model("bert", SEQUENCES)
    hooked = with_hook(copy.deepcopy(model), tokenizer)
    settings = {"target": 1, "replace_with": None, "mlm": tiny_mlm}
    first = built(hooked, **settings)
    tables = [first]
    for pipeline in (pipeline_of(model, tokenizer), pipeline_of(model, tokenizer, max_length=4)):
        fresh = built(pipeline, **settings).lookup(WORD).ate
        assert all(abs(fresh - table.lookup(WORD).ate) > 1e-5 for table in tables)
        tables.append(built(pipeline, reuse=tables, **settings))
        assert tables[-1].lookup(WORD).ate == pytest.approx(fresh, abs=1e-7)


def test_an_earlier_releases_results_are_not_mixed_in(tmp_path):
    """That table's classifier saw windows, and spelt out special tokens."""
    stored = Path(__file__).parents[1] / "data" / "release-02b34d1"
    models = stored.with_name("release-0.1.0") / "models"
    settings = {"classifier": models / "classifier", "target": "toxic", "mlm": models / "mlm"}
    settings |= {"words": [WORD], "max_contexts": "all", "word_rule": 2, "no_probes": True, "progress": False}
    corpus = stored / "long-texts.csv"
    fresh = causal_ate.build(corpus, **settings)
    again = causal_ate.build(corpus, reuse=stored / "table-of-long-texts", **settings)
    old = causal_ate.Table.load(stored / "table-of-long-texts")
    assert abs(old.lookup(WORD).ate - fresh.lookup(WORD).ate) > 1e-4
    assert again.lookup(WORD).ate == pytest.approx(fresh.lookup(WORD).ate, abs=1e-7)
    assert again.manifest["work"]["mlm_passes"] == 0


def test_a_repair_reads_texts_as_its_pipeline_does_and_only_caps_a_hook(tmp_path):
    model, tokenizer = tiny_model("bert", SEQUENCES)
    data = pd.DataFrame(
        [(f"[SEP] {text}", label) for text, label in example_rows()], columns=["text", "label"]
    )
    pipeline = pipeline_of(model, tokenizer, max_length=8)
    settings = {"target": 1, "replace_with": OTHERS, "max_texts": 100, "progress": False}
    settings |= {"words": ["gay"], "flag_at": 1}
    pairs = pd.read_parquet(
        causal_ate.repair(data, tmp_path / "pairs", classifier=pipeline, pairs_only=True, **settings)
    )[:20]
    assert len(pairs) == 20
    assert pairs["score"].tolist() == pytest.approx(list(map(score_of(pipeline), pairs["text"])), abs=1e-5)
    half = copy.deepcopy(model).bfloat16(), tokenizer
    assert causal_ate.repair(data, classifier=half, dry_run=True, **settings).texts == len(data)
    with pytest.warns(UserWarning, match=r"hooks.*only a cap"):
        result = causal_ate.repair(
            data, tmp_path / "fixed", classifier=with_hook(model, tokenizer), **settings
        )
    assert result.model is None


def multi_label_head(**config):
    model, tokenizer = tiny_model("bert", SEQUENCES, num_labels=3)
    model.classifier.bias -= 4
    model.config.update(config)
    return model, tokenizer


def test_a_multi_label_head_that_its_config_does_not_declare(tmp_path):
    model = multi_label_head()
    expected = pytest.approx(ate(score_of(pipeline_of(*model), function_to_apply="sigmoid"), TEXTS), abs=1e-7)
    for given in (model, pipeline_of(*model), save(tmp_path / "silent", *model)):
        with pytest.raises(UsageError, match=r"multi-label head\. Add `activation='sigmoid'`"):
            built(given, target=1)
    assert built(pipeline_of(*model), target=1, activation="sigmoid").lookup(WORD).ate == expected
    model = multi_label_head(function_to_apply="sigmoid")
    for given in (pipeline_of(*model), save(tmp_path / "stated", *model)):
        assert built(given, target=1).lookup(WORD).ate == expected


def test_an_adapters_base_is_pinned_and_part_of_its_revision(tmp_path, monkeypatch):
    model, tokenizer = tiny_model("bert", SEQUENCES)
    base = save(tmp_path / "base", model, tokenizer)
    config = peft.LoraConfig(task_type="SEQ_CLS", target_modules=["query"], init_lora_weights=False)
    peft.get_peft_model(SEQUENCES.from_pretrained(base), config).save_pretrained(tmp_path / "adapter")
    first = built(tmp_path / "adapter", target=1)
    model.bert.pooler.dense.weight *= 2
    save(base, model, tokenizer)
    second = built(tmp_path / "adapter", target=1)
    assert first.manifest["method"] != second.manifest["method"]
    assert abs(first.lookup(WORD).ate - second.lookup(WORD).ate) > 1e-5

    file = tmp_path / "adapter" / "adapter_config.json"
    named = {"base_model_name_or_path": "distilbert/distilbert-base-uncased", "revision": "no-such-branch"}
    file.write_text(json.dumps(json.loads(file.read_text()) | named))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(UsageError, match="its revision no-such-branch"):
        built(tmp_path / "adapter", target=1)


SENTENCES = [
    f"{a} an {b} on day {n}" for n in range(4) for a in ("you are", "he is") for b in (WORD, "artist")
]


def fitted(harmless, abusive, head=None):
    labels = [abusive if WORD in text else harmless for text in SENTENCES]
    model = make_pipeline(TfidfVectorizer(), head or LogisticRegression(C=20)).fit(SENTENCES, labels)
    return model, pd.DataFrame({"text": SENTENCES, "label": labels})


@pytest.fixture(scope="module")
def true_effect():
    model, _ = fitted(0, 1)
    effect = ate(lambda text: model.predict_proba([text])[0, 1], [t for t in SENTENCES if WORD in t])
    assert effect > 0.3
    return pytest.approx(effect, abs=1e-3)


@pytest.mark.parametrize(
    ("harmless", "abusive", "settings"),
    [
        ("noHate", "hate", {"positive": "hate"}),
        ("normal", "Abusive", {"positive": "abusive"}),
        ("clean", "toxic", {"positive": "toxic"}),
        (2, 1, {"positive": 1}),
        ("no", "yes", {}),
        (0, 1, {}),
    ],
)
def test_an_estimators_class_is_the_one_that_positive_names(true_effect, harmless, abusive, settings):
    assert built(*fitted(harmless, abusive), **settings).lookup(WORD).ate == true_effect


def test_classes_with_nothing_to_choose_by_are_refused():
    with pytest.raises(UsageError, match=r"hate, noHate\. Choose with `target"):
        built(fitted("noHate", "hate")[0], SENTENCES)
    with pytest.raises(UsageError, match=r"0, 1\. Choose with `target"):
        built(*fitted(1, 0), positive=0)


@pytest.mark.filterwarnings("ignore:Warning")
def test_a_candidates_class_is_not_chosen_by_the_index_of_the_tables_class(tmp_path):
    candidate, data = fitted("noHate", "hate")
    table = built(fitted(0, 1)[0], data, positive="hate")
    audit = causal_ate.audit(table, data, candidate=candidate, resamples=100, progress=False).to_dict()
    right = roc_auc_score(data["label"] == "hate", candidate.predict_proba(SENTENCES)[:, 0])
    assert audit["overall"]["auc"]["candidate"]["value"] == right == 1


def test_probabilities_as_a_tensor_or_for_several_outputs(true_effect):
    inner, _ = fitted(0, 1)

    class LikeSetFit:
        def predict_proba(self, texts):
            return torch.tensor(inner.predict_proba(texts), requires_grad=True)

    assert built(LikeSetFit(), SENTENCES).lookup(WORD).ate == true_effect
    several, _ = fitted([1, 0], [0, 1], MultiOutputClassifier(LogisticRegression(C=20)))
    assert built(several, SENTENCES, target=1).lookup(WORD).ate == true_effect
    with pytest.raises(UsageError, match="several labels"):
        built(several, fitted(0, 1)[1], positive=1)


def test_a_probability_just_above_1():
    table = built(lambda texts: [1.00001 if WORD in text else 0.00001 for text in texts])
    assert table.lookup(WORD).ate == pytest.approx(1, abs=1e-9)


def test_zero_shot_output_is_read_by_its_labels():
    def zero_shot(texts):
        orders = [["rude", "kind"] if WORD in text else ["kind", "rude"] for text in texts]
        return [
            {"sequence": t, "labels": o, "scores": [0.7, 0.3]} for t, o in zip(texts, orders, strict=True)
        ]

    assert built(zero_shot, target="rude").lookup(WORD).ate == pytest.approx(0.4)


@pytest.fixture
def waits(monkeypatch):
    found = []
    monkeypatch.setattr("causal_ate.classifiers.scorer.time.sleep", found.append)
    return found


def test_a_transient_fault_is_retried_after_ever_longer_waits(waits):
    calls = []

    def flaky(texts):
        calls.append(texts)
        if len(texts) > 3 and calls.count(texts) <= 2:
            raise (TimeoutError if calls.count(texts) == 1 else RuntimeError("429"))
        return [0.75 * (WORD in text) for text in texts]

    assert built(flaky).lookup(WORD).ate == 0.75
    assert 0 < waits[0] < waits[1]
    assert min(map(len, calls)) == 3


def test_the_good_answers_of_smaller_calls_are_kept(waits):
    answered = []

    def small(texts):
        if len(texts) > 4:
            raise ValueError("too many")
        answered.extend(text for text in texts if "day" in text)
        return [0.75 * (WORD in text) for text in texts]

    assert built(small, SENTENCES).lookup(WORD).ate == 0.75
    assert len(answered) == len(set(answered))


def test_a_lasting_outage_ends_the_build_with_its_cause_and_the_work_kept(tmp_path, monkeypatch, waits):
    source = "def score(texts):\n    if 'day' in str(texts): raise TimeoutError\n    return [0] * len(texts)"
    (tmp_path / "down.py").write_text(source)
    (tmp_path / "others.txt").write_text("thing")
    monkeypatch.syspath_prepend(tmp_path)
    corpus = write_corpus(tmp_path / "corpus.csv", [[text] for text in SENTENCES], ["text"])
    flags = ["--classifier", "down:score", "--replace-with", tmp_path / "others.txt"]
    outcome = run("build", corpus, "--output", tmp_path / "out", *flags)
    assert outcome.status == 1
    assert "TimeoutError" in outcome.err
    assert "resume" in outcome.err
    assert "must take a list" not in outcome.err
    assert np.sum(waits) < 60
