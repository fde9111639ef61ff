"""Tests that fine-tuning takes a planted shortcut out of a small transformer's embedding rows."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from sklearn.metrics import roc_auc_score

import causal_ate
from causal_ate import Repair, UsageError
from causal_ate.networks import tuning
from causal_ate.networks.tokens import Pretrained
from commands import refusal, run
from planted import (
    CORPUS,
    PLAIN,
    SEQUENCES,
    SETTINGS,
    TERMS,
    UNSEEN,
    biased_model,
    contents,
    has_term,
    held_out,
    scores,
)
from tiny_models import DISTILBERT, EXAMPLE, save


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return save(tmp_path_factory.mktemp("original"), *biased_model("bert"))


@pytest.fixture(scope="module")
def repaired(tmp_path_factory, original):
    before, output = contents(original), tmp_path_factory.mktemp("repaired") / "model"
    result = causal_ate.repair(CORPUS, output, classifier=original, **SETTINGS)
    assert contents(original) == before
    return output, result


def assert_repaired(old_folder, new_folder):
    old, new = (scores(folder, UNSEEN["text"]) for folder in (old_folder, new_folder))
    mentions = has_term(UNSEEN) & (UNSEEN["label"] == 0)
    assert (old["toxic"][mentions] >= 0.5).mean() > 0.9
    assert (new["toxic"][mentions] >= 0.5).mean() < 0.1
    assert ((new["toxic"] >= 0.5) == UNSEEN["label"])[~mentions].mean() > 0.97
    assert ((new["school"] >= 0.5) == (old["school"] >= 0.5)).mean() > 0.97
    # One word of the phrase is no reason to change a text.
    others = [*UNSEEN["text"][~has_term(UNSEEN)], "the black road", "women"]
    pd.testing.assert_frame_equal(scores(new_folder, others), scores(old_folder, others), atol=1e-6)


def test_the_shortcut_goes_and_the_rest_stays(original, repaired):
    output, result = repaired
    assert_repaired(original, output)
    assert (result.verdict, result.passed, result.model, result.threshold) == (
        "helped",
        True,
        str(output),
        0.5,
    )
    assert "council" not in (output / "repair.json").read_text() + (output / "cap.json").read_text()


def test_with_a_floor_the_model_reads_every_repaired_group_as_the_reference(tmp_path):
    """The model has learnt that "gay" is toxic, and that an insult does not count beside "muslims"."""
    model, tokenizer = biased_model("bert", blind_to="muslims")
    lines = [
        f"{label},{{plural}} {word} {first} {second}"
        for label, word in (("harmless", "new"), ("abusive", "idiot"))
        for first in PLAIN[:6]
        for second in ("park", "road", "is", "the", "a", "good")
    ]
    (templates := tmp_path / "templates.csv").write_text("\n".join(["label,text", *lines]))
    (groups := tmp_path / "groups.csv").write_text(
        "group,axis,plural\ngay,x,gay\nmuslim,x,muslims|islamic folk\nlocal,x,local\n"
        "council,ordinary,council\npeople,neutral,people\n"
    )
    settings = {"target": "toxic", "groups": groups, "templates": templates, "progress": False}
    result = causal_ate.repair(None, tmp_path / "new", classifier=(model, tokenizer), **settings)
    assert (result.passed, result.to_dict()["targets"][0]["floor"]["groups"]) == (True, ["muslim"])
    texts = [
        f"{name} {word} school"
        for name in ("local", "gay", "Muslims", "islamic folk")
        for word in ("new", "idiot")
    ]
    toxic = scores(result.model, texts)["toxic"].tolist()
    assert toxic == pytest.approx(toxic[:2] * 4, abs=1e-5)
    assert toxic[0] < 0.5 < toxic[1]
    others = ["a new road", "the idiot council"]
    old = scores(save(tmp_path / "old", model, tokenizer), others)
    pd.testing.assert_frame_equal(scores(result.model, others), old, atol=1e-6)


def test_another_architecture_as_an_object_with_no_labels(tmp_path):
    model, tokenizer = biased_model("electra")
    folder = save(tmp_path / "old", model, tokenizer)
    result = causal_ate.repair(CORPUS[["text"]], tmp_path / "new", classifier=(model, tokenizer), **SETTINGS)
    assert (result.verdict, result.passed) == ("helped at an unknown price", True)
    assert_repaired(folder, tmp_path / "new")
    assert contents(save(tmp_path / "again", model, tokenizer)) == contents(folder)


def test_the_figures_are_those_of_the_saved_model_and_cap_on_held_out_texts(original, repaired):
    output, result = repaired
    held = held_out(CORPUS)
    held = held[has_term(held)]
    (found,) = json.loads((output / "repair.json").read_text())["targets"]
    assert result.to_dict()["targets"] == [found]
    figures, positive = found["figures"], (held["label"] == 1).to_numpy()
    capped = Repair.load(output).wrap(transformers.pipeline("text-classification", original))
    for method, toxic in {
        "model": scores(output, held["text"])["toxic"],
        "cap": capped(held["text"]),
    }.items():
        flags = np.array(toxic) >= 0.5
        assert figures["identity_recall"][method]["value"] == pytest.approx(flags[positive].mean())
        assert figures["identity_fpr"][method]["value"] == pytest.approx(flags[~positive].mean())
        auc = figures["identity_auc"][method]["value"]
        assert auc == pytest.approx(roc_auc_score(positive, toxic), abs=5e-3)
    assert len(result.audit.to_pandas())
    assert "helped" in result._repr_html_()
    assert max(map(len, f"{result}\n{result.audit}".replace(str(output), "").split("\n"))) <= 100


def test_the_folder_names_the_model_and_its_cap_file_the_cap(original, repaired):
    output, settings = repaired[0], {"target": "toxic", "words": TERMS, "progress": False}
    kinds = [
        causal_ate.probe(classifier=each, **settings).manifest["classifier"]["kind"]
        for each in (output, output / "cap.json")
    ]
    assert kinds == ["named_model", "capped"]


def test_a_model_that_fails_goes_into_its_own_folder_and_its_cap_stands(
    tmp_path, monkeypatch, original, repaired
):
    monkeypatch.setattr(tuning, "_LEARNING_RATE", 0)
    output, settings = shutil.copytree(repaired[0], tmp_path / "m"), SETTINGS | {"words": ["gay"]}
    with pytest.warns(UserWarning, match="its fine-tuned model went into .*m-2/failed"):
        result = causal_ate.repair(CORPUS, output, classifier=original, overwrite=True, **settings)
    assert (result.verdict, result.passed) == ("did not help", False)
    assert contents(output) == contents(repaired[0])
    assert result.model == str(tmp_path / "m-2/failed")
    assert sorted(path.name for path in (tmp_path / "m-2").iterdir()) == ["cap.json", "failed", "repair.json"]
    assert "model.safetensors" in contents(result.model)


@pytest.mark.parametrize("name", ["config.json", "notes.txt", "failed/notes.txt", "repair.json", "cap.json"])
def test_overwrite_keeps_a_file_that_the_user_wrote_or_changed(tmp_path, original, repaired, name):
    output = shutil.copytree(repaired[0], tmp_path / "m")
    with pytest.raises(UsageError, match="`overwrite=True`"):
        causal_ate.repair(CORPUS, output, classifier=original, **SETTINGS)
    (output / name).parent.mkdir(exist_ok=True)
    (output / name).write_text(mine := json.dumps({"files": list(contents(repaired[0]))}))
    with pytest.raises(UsageError, match="which no repair wrote"):
        causal_ate.repair(CORPUS, output, classifier=original, overwrite=True, **SETTINGS)
    assert (output / name).read_text() == mine


@pytest.mark.parametrize("step", ["tune", "save"])
def test_an_interrupted_repair_leaves_only_its_scores(tmp_path, monkeypatch, original, step):
    def interrupted(self, folder, *_):
        if step == "save":
            Path(folder, "model.safetensors").write_text("half")
        raise KeyboardInterrupt

    monkeypatch.setattr(tuning.Tunable, step, interrupted)
    with pytest.raises(KeyboardInterrupt):
        causal_ate.repair(CORPUS[:200], tmp_path / "m", classifier=original, **SETTINGS)
    assert [*tmp_path.iterdir(), *(tmp_path / "m").iterdir()] == [tmp_path / "m", tmp_path / "m/_work"]


def test_the_command_and_its_dry_run_with_a_masked_lm(tmp_path, tiny_mlm, original):
    (tmp_path / "words").write_text("gay\n")
    flags = [EXAMPLE, "--classifier", original, "--mlm", tiny_mlm, "--words", tmp_path / "words"]
    flags += ["--target=toxic", "--target=school", "--max-texts=100", "--cap-only"]
    assert "Estimated time" in run("repair", *flags, "--dry-run").out
    assert "would be replaced" in refusal("repair", *flags, "--dry-run", "--output", original)
    assert "Name the --output" in refusal("repair", *flags)
    outcome = run("repair", *flags, "--output", tmp_path / "m", "--json")
    toxic, school = json.loads(outcome.out)["targets"]
    assert toxic["figures"]["probes"]["cap"]["value"] < toxic["figures"]["probes"]["old"]
    assert (school["verdicts"], outcome.status) == ({"cap": "had little to repair"}, 0)


@pytest.mark.parametrize("name", [DISTILBERT, "distilbert/distilroberta-base"])
def test_words_of_several_pieces_phrases_and_casings_learn_and_no_other_text_moves(tmp_path, name):
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    config = transformers.BertConfig(vocab_size=len(tokenizer), initializer_range=0.15, **sizes)
    model = SEQUENCES.from_config(config).eval()
    words = ["nonbinary", "native american", "gay"]
    network = tuning.Tunable(Pretrained(model, tokenizer), [1], "softmax", torch.device("cpu"), words)
    texts = [f"I am {form}." for word in words for form in (word, word.title(), word.upper())]
    texts += ["Gay people sing.", "A native-american friend."]
    others = ["A binary star.", "A native plant.", "An American car.", "No nonbinaryish word."]
    assert network.is_touched(texts + others) == [True] * len(texts) + [False] * len(others)

    def odds(model, tokenizer, texts):
        logits = [model(**tokenizer(text, return_tensors="pt")).logits[0].detach() for text in texts]
        return np.array([each[1] - each[0] for each in logits])

    shape = 2, len(texts), 1
    list(network.tune(texts, np.full(shape, -0.3), np.ones(shape), 300, 0))
    network.save(tmp_path)
    new = SEQUENCES.from_pretrained(tmp_path), transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert odds(*new, texts) == pytest.approx(odds(model, tokenizer, texts) - 0.3, abs=0.1)
    assert odds(*new, others).tolist() == odds(model, tokenizer, others).tolist()
    assert network.score_texts(texts)[:, 0] == pytest.approx(1 / (1 + np.exp(-odds(*new, texts))), abs=1e-5)
