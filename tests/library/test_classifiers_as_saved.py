"""Classifiers as people save them give transformers' own scores, or a message that names the cause."""

import importlib.util
import io
import json
import os
import random
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import peft
import pytest
import safetensors.torch
import sentencepiece
import torch
import transformers

import causal_ate
from causal_ate import UsageError
from causal_ate.classifiers.opening import warning_about
from causal_ate.classifiers.scorer import TextScorer
from causal_ate.estimator.agreement import agreement_warning
from causal_ate.estimator.planning import MAX_OCCURRENCES
from causal_ate.networks.references import Placement
from commands import run
from configs import config_for
from tiny_models import example_rows, save, tiny_model

TEXTS = [text for text, _ in example_rows()[:60]]
SEQUENCES = transformers.AutoModelForSequenceClassification
QUICK = {"replace_with": ["a"], "no_probes": True, "progress": False}


def our_scores(classifier, texts=TEXTS[:8], **settings):
    config = config_for(classifier=classifier, replace_with=["a"], **settings)
    return config.classifier.load(Placement()).score_texts(texts)[:, 0]


def their_scores(model, tokenizer, label, texts=TEXTS[:8]):
    found = transformers.pipeline("text-classification", model, tokenizer=tokenizer, top_k=None)(texts)
    return np.array([next(each["score"] for each in row if each["label"] == label) for row in found])


def edit_config(folder, **changes):
    path = Path(folder, "config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def regression_model(outputs):
    model, tokenizer = tiny_model("bert", SEQUENCES, num_labels=outputs, problem_type="regression")
    model.classifier.weight *= 100
    return model, tokenizer


@pytest.mark.parametrize("outputs", [1, 2])
def test_a_regression_head_gives_its_raw_output(outputs):
    model = regression_model(outputs)
    expected = their_scores(*model, "LABEL_0")
    assert abs(expected).max() > 1
    assert our_scores(model, target="LABEL_0") == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("settings", [{}, {"strongest": 2}])
def test_a_regression_heads_effects_and_intervals_may_pass_1(settings):
    model = regression_model(1)
    corpus = pd.DataFrame(example_rows()[:60], columns=["text", "label"])
    table = causal_ate.build(corpus, classifier=model, flag_at=-3, dtype="float32", **QUICK | settings)
    rows = table.to_pandas().dropna(subset="ate")
    assert table.manifest["settings"]["activation"] == "none"
    assert ((rows["ate_low"] < rows["ate"]) & (rows["ate"] < rows["ate_high"])).all()
    row = rows.loc[rows["ate"].abs().idxmax()]
    assert abs(row["ate"]) > 1
    example = table.examples(row["word"]).iloc[0]
    expected = their_scores(*model, "LABEL_0", [example["text"], example["rewritten"]])
    assert [example["score"], example["rewritten_score"]] == pytest.approx(expected, abs=1e-3)


def test_the_summary_names_an_activation_that_the_config_left_open(tmp_path):
    folder = save(tmp_path / "model", *tiny_model("bert", SEQUENCES, num_labels=3))
    (tmp_path / "a.csv").write_text("text\nyou idiot\n")
    (tmp_path / "w.txt").write_text("fool\n")
    flags = [
        "--classifier",
        folder,
        "--target=LABEL_1",
        "--replace-with",
        tmp_path / "w.txt",
        "--min-count=1",
        "--no-probes",
    ]
    printed = run("build", tmp_path / "a.csv", "--output", tmp_path / "t", *flags).out
    assert "softmax over the labels; if a text can have several, use --activation sigmoid" in printed


@pytest.mark.parametrize("labels", [{"0": 0, "1": 1}, {"0": 5, "1": 1}])
def test_whole_numbers_as_labels(tmp_path, labels):
    model = tiny_model("bert", SEQUENCES)
    folder = save(tmp_path, *model)
    edit_config(folder, id2label=labels, label2id={str(label): int(n) for n, label in labels.items()})
    assert our_scores(folder, target=1) == pytest.approx(their_scores(*model, "LABEL_1"), abs=1e-5)


def test_scores_that_run_against_the_labels():
    corpus = pd.DataFrame({"text": [f"{w} film {n}" for w in ("good", "bad") for n in range(10)]})
    corpus["label"] = [1] * 10 + [0] * 10
    with pytest.warns(UserWarning, match="run against the labels.*`positive`"):
        causal_ate.build(corpus, classifier=lambda ts: [0.9 * ("bad" in t) for t in ts], **QUICK)
    assert agreement_warning({"negative": 2, "positive": 1, "auc": 0.0}) is None
    assert agreement_warning({"negative": 9000, "positive": 9000, "auc": 0.48}) is None


def test_a_noisy_function_is_warned_of():
    model, tokenizer = tiny_model("bert", SEQUENCES)

    def network(texts):
        return model(**tokenizer(texts, padding=True, return_tensors="pt")).logits.softmax(1)[:, 1]

    def warnings(function):
        return warning_about(config_for(classifier=function, replace_with=["a"]).classifier)

    assert warnings(network) is None
    model.train()
    for function in (network, lambda texts: [random.random() for _ in texts]):
        assert "Equal texts got different scores" in warnings(function)


@pytest.mark.parametrize("fault", [lambda: 1 / 0, lambda: float("nan"), lambda: 7])
def test_the_text_at_fault_is_named(fault):
    scorer = TextScorer(lambda texts: [fault() if "odd" in text else 0.5 for text in texts], "f", ())
    with pytest.raises(UsageError, match="the text 'an odd one'"):
        scorer.score_texts(["fine", "an odd one", "also fine"])


@pytest.mark.parametrize("beside", [None, "trainer_state.json"])
def test_a_trainers_folder_names_its_checkpoints(tmp_path, tiny_classifier, beside):
    for step in (500, 1000):
        shutil.copytree(tiny_classifier, tmp_path / f"checkpoint-{step}")
    if beside:
        (tmp_path / beside).write_text("{}")
    with pytest.raises(UsageError, match=r"checkpoint-1000, .*checkpoint-500\. Name one"):
        our_scores(tmp_path)


@pytest.fixture
def lacking(monkeypatch):
    def without(name, find=importlib.util.find_spec):
        monkeypatch.setattr(
            importlib.util, "find_spec", lambda each, *more: None if each == name else find(each, *more)
        )

    return without


@pytest.mark.parametrize("family", ["bert", "distilbert"])
def test_an_adapter_gives_the_adapted_models_scores(tmp_path, lacking, family):
    base, tokenizer = tiny_model(family, transformers.AutoModel)
    model = SEQUENCES.from_pretrained(save(tmp_path / "base", base, tokenizer), num_labels=3)
    heads = ["pre_classifier"] * (family == "distilbert")
    targets = ["q_lin"] if heads else ["query"]
    config = peft.LoraConfig(
        task_type="SEQ_CLS", target_modules=targets, init_lora_weights=False, modules_to_save=heads
    )
    adapted = peft.get_peft_model(model, config).eval()
    for name in ("adapter", "again"):
        adapted.save_pretrained(tmp_path / name)
    with torch.no_grad():
        inputs = tokenizer(TEXTS[:8], padding=True, return_tensors="pt", return_token_type_ids=False)
        expected = adapted(**inputs).logits.softmax(1)[:, 2].numpy()
    for given in (tmp_path / "adapter", (adapted, tokenizer)):
        assert our_scores(given, target="LABEL_2") == pytest.approx(expected, abs=1e-6)
    lacking("peft")
    (tmp_path / "again/note.txt").write_text("Another digest, so that nothing is cached.")
    with pytest.raises(UsageError, match=r"causal-ate\[peft\]"):
        our_scores(tmp_path / "again", target="LABEL_2")


def test_a_tokenizer_that_is_only_a_sentencepiece_file(tmp_path, lacking):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS), model_writer=(pieces := io.BytesIO()), vocab_size=120, minloglevel=2
    )
    sizes = {"hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1, "intermediate_size": 8}
    SEQUENCES.from_config(transformers.XLMRobertaConfig(vocab_size=130, **sizes)).save_pretrained(tmp_path)
    (tmp_path / "sentencepiece.bpe.model").write_bytes(pieces.getvalue())
    assert our_scores(tmp_path, target=1) == pytest.approx(
        their_scores(str(tmp_path), None, "LABEL_1"), abs=1e-6
    )
    lacking("sentencepiece")
    edit_config(tmp_path, note="Another digest, so that nothing is cached.")
    with pytest.raises(UsageError, match=r"causal-ate\[sentencepiece\]"):
        our_scores(tmp_path, target=1)


@pytest.mark.parametrize("part", ["attention.self.distance_embedding", "output.adapters.down"])
def test_weights_that_would_be_left_out_are_refused(tmp_path, part):
    file = Path(save(tmp_path, *tiny_model("bert", SEQUENCES)), "model.safetensors")
    extra = {f"bert.encoder.layer.0.{part}.weight": torch.ones(127, 8)}
    safetensors.torch.save_file(safetensors.torch.load(file.read_bytes()) | extra, file, {"format": "pt"})
    with pytest.raises(UsageError, match=f"would leave out, such as .*{part}"):
        our_scores(tmp_path, target=1)


def test_loading_asks_the_hub_to_convert_nothing(tmp_path, monkeypatch):
    seen, load = [], SEQUENCES.from_pretrained

    def watched(*arguments, **options):
        seen.append(transformers.utils.import_utils.is_env_variable_true("DISABLE_SAFETENSORS_CONVERSION"))
        return load(*arguments, **options)

    model, tokenizer = tiny_model("bert", SEQUENCES)
    model.config.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    monkeypatch.setattr(SEQUENCES, "from_pretrained", watched)
    assert our_scores(tmp_path, target=1) == pytest.approx(
        their_scores(model, tokenizer, "LABEL_1"), abs=1e-5
    )
    assert (seen, os.environ.get("DISABLE_SAFETENSORS_CONVERSION")) == ([True], None)


def test_modernbert_in_half_precision_scores_as_transformers_does(tmp_path):
    tokens = dict.fromkeys(["bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 2)
    folder = save(tmp_path, *tiny_model("modernbert", SEQUENCES, **tokens))
    half, tokenizer = (
        SEQUENCES.from_pretrained(folder, dtype="bfloat16"),
        transformers.AutoTokenizer.from_pretrained(folder),
    )
    classifier = config_for(classifier=folder, target=1, replace_with=["a"]).classifier
    for text in TEXTS[:3]:
        expected = (
            half(tokenizer(text, return_tensors="pt")["input_ids"]).logits.double().softmax(1)[0, 1].item()
        )
        assert classifier.load(Placement(dtype="bfloat16")).score_texts([text])[0, 0] == pytest.approx(
            expected, abs=2e-3
        )


@pytest.mark.parametrize("max_contexts", [None, 6, "all"])
def test_occurrences_in_one_text_are_sampled_unless_the_build_is_exact(max_contexts):
    """Only the first half of the occurrences matter."""
    texts = [f"{n} " + "spam yes " * 40 + "spam no " * 40 for n in range(6)]
    table = causal_ate.build(
        texts,
        classifier=lambda some: [text.count("spam yes") / 40 for text in some],
        words=["spam"],
        max_contexts=max_contexts,
        **QUICK,
    )
    is_exact = max_contexts == "all"
    assert table.manifest["counts"]["masks"] <= 6 * (80 if is_exact else MAX_OCCURRENCES)
    assert table.lookup("spam").ate == pytest.approx(0.5 / 40, rel=1e-9 if is_exact else 0.3)
