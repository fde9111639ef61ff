"""Every way to give a classifier from Python leads to the same figures."""

import copy
import pickle
import threading

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import causal_ate
import reference
from causal_ate import Table, UsageError
from causal_ate.networks.references import Placement
from commands import assert_same, build, refusal
from configs import config_for
from tiny_models import example_rows

ROWS = example_rows()
TEXTS, LABELS = [text for text, _ in ROWS[:12]], [label for _, label in ROWS[:12]]
WORDS = ["the", "idiot", "muslim", "stupid", "women"]
EXACT = {"words": WORDS, "max_contexts": "all", "no_probes": True, "progress": False}


def fitted(labels=None, model=None):
    texts, given = zip(*ROWS, strict=True)
    return make_pipeline(TfidfVectorizer(), model or LogisticRegression(C=10)).fit(texts, labels or given)


@pytest.fixture(scope="module")
def estimator():
    return fitted()


@pytest.fixture(scope="module")
def frame(rows):
    return pd.DataFrame(rows, columns=["text", "label"])


@pytest.fixture(scope="module")
def pipeline(tiny_classifier):
    return transformers.pipeline("text-classification", tiny_classifier)


def scores(classifier, **settings):
    opened = config_for(classifier=classifier, replace_with=["thing"], dtype="float32", **settings).classifier
    return opened.load(Placement()).score_texts(TEXTS)


def test_an_estimator_gives_the_reference_and_the_commands_table(
    tmp_path, corpus, frame, estimator, tiny_mlm
):
    table = causal_ate.build(frame, classifier=estimator, mlm=tiny_mlm, **EXACT)
    replacer, classify = reference.Replacer(tiny_mlm), lambda text: estimator.predict_proba([text])[0, 1]
    reference.assert_matches(table, frame["text"], WORDS, replacer, classify)

    joblib.dump(estimator, tmp_path / "model.joblib")
    flags = ["--classifier", tmp_path / "model.joblib", "--mlm", tiny_mlm]
    sampled = causal_ate.build(frame, classifier=estimator, mlm=tiny_mlm, progress=False)
    assert_same(sampled, build(tmp_path / "out", corpus, *flags), 1e-9)
    assert f"--classifier {tmp_path}/model.joblib" in refusal("audit", tmp_path / "out", corpus)


def test_target_picks_a_class(estimator):
    probabilities = estimator.predict_proba(TEXTS)
    np.testing.assert_array_equal(scores(estimator), probabilities[:, 1:])
    np.testing.assert_array_equal(scores(estimator, target=[1, False]), probabilities[:, ::-1])
    named = fitted([("civil", "rude", "spam")[label + number % 2] for number, (_, label) in enumerate(ROWS)])
    for target in ("Spam", 2):
        np.testing.assert_array_equal(scores(named, target=target), named.predict_proba(TEXTS)[:, 2:])
    with pytest.raises(UsageError, match=r"civil, rude, spam\. Choose with `target=LABEL`"):
        scores(named)
    # With classes that are numbers, a number is never a column.
    with pytest.raises(UsageError, match="Choose from: 1, 5"):
        scores(fitted([1 + 4 * label for _, label in ROWS]), target=0)


def level(text):
    return len(text) % 8 / 8


@pytest.mark.parametrize(
    ("function", "target"),
    [
        (lambda texts: map(level, texts), None),
        (lambda texts: torch.tensor([[level(t)] for t in texts], requires_grad=True), None),
        (lambda texts: pd.Series(map(level, texts), index=texts), None),
        (lambda texts: np.array([[0, 1, level(t)] for t in texts]), 2),
        (lambda texts: {"insult": [0] * len(texts), "toxicity": [level(t) for t in texts]}, "toxicity"),
        (lambda texts: pd.DataFrame({"insult": 0, "toxicity": map(level, texts)}), "toxicity"),
        (lambda texts: [{"toxicity": level(t), "language": "en"} for t in texts], "toxicity"),
        (lambda texts: [[{"label": "a", "score": 1}, {"label": "b", "score": level(t)}] for t in texts], "b"),
    ],
)
def test_target_picks_a_column_or_a_key_of_a_functions_result(function, target):
    assert scores(function, target=target)[:, 0].tolist() == [level(text) for text in TEXTS]


@pytest.mark.parametrize(
    ("classifier", "settings", "message"),
    [
        (lambda texts: [[0.2, 0.8]] * len(texts), {}, "several labels: 0, 1"),
        (lambda texts: [0.5] * len(texts), {"target": "toxic"}, "gives one score"),
        (lambda texts: [{"label": "a", "score": 0.9}] * len(texts), {}, "Give the pipeline itself"),
        (lambda texts: [0.5], {}, "1 scores for 3 texts"),
        (lambda texts: [1.5] * len(texts), {}, "returned 1.5"),
        (lambda texts: [None] * len(texts), {}, "one probability"),
        (lambda texts: [0.5] * len(texts), {"activation": "softmax"}, "whose softmax is 1"),
        (fitted(), {"activation": "sigmoid"}, "only to a model's logits"),
        (make_pipeline(TfidfVectorizer(), LogisticRegression()), {}, "must be fitted"),
        (LogisticRegression().fit([[0], [1]], [0, 1]), {}, "starts with its vectorizer"),
        (fitted(model=LinearSVC()), {}, "CalibratedClassifierCV"),
        ("absent.joblib", {}, "absent.joblib cannot be loaded"),
        (3, {}, "is no classifier"),
    ],
)
def test_a_classifier_that_does_not_fit_is_refused(classifier, settings, message):
    with pytest.raises(UsageError, match=message):
        scores(classifier, **settings)


def test_a_pipeline_takes_the_fast_path_and_equals_its_folder(frame, pipeline, tiny_classifier, tiny_mlm):
    settings = {"target": "insult", "mlm": tiny_mlm, **EXACT}
    by_name = causal_ate.build(frame, classifier=tiny_classifier, **settings)
    assert_same(causal_ate.build(frame, classifier=pipeline, **settings), by_name, 1e-9)
    opened = config_for(classifier=pipeline, target="insult", replace_with=["thing"]).classifier
    assert opened.load(Placement()).network.encoder is not None
    unseen = pd.DataFrame(ROWS[100:140], columns=["text", "label"])
    audit = causal_ate.audit(by_name, unseen, classifier=pipeline, resamples=100, progress=False)
    assert audit.to_dict()["warnings"] == []


def test_a_model_in_training_is_measured_without_dropout_and_left_as_it_was(pipeline):
    model = copy.deepcopy(pipeline.model).train().requires_grad_(True)
    expected = scores(pipeline, target="toxic")
    np.testing.assert_array_equal(scores((model, pipeline.tokenizer), target="toxic"), expected)
    assert all(module.training for module in model.modules())
    assert all(weight.requires_grad and weight.grad is None for weight in model.parameters())


def test_a_model_that_was_tuned_in_memory_is_another_classifier(pipeline):
    def revision(model):
        given = pipeline.tokenizer, model
        return config_for(classifier=given, target=0, replace_with=["thing"]).classifier.revision

    tuned = copy.deepcopy(pipeline.model)
    assert revision(tuned) == revision(pipeline.model)
    tuned.classifier.bias.data[0] += 1e-3
    assert revision(tuned) != revision(pipeline.model)


def test_a_pipelines_own_activation_is_kept(tiny_classifier):
    pipeline = transformers.pipeline("text-classification", tiny_classifier, function_to_apply="softmax")
    expected = [next(e["score"] for e in row if e["label"] == "toxic") for row in pipeline(TEXTS, top_k=None)]
    np.testing.assert_allclose(scores(pipeline, target="toxic")[:, 0], expected, atol=1e-6)


def test_other_transformers_objects_are_refused(pipeline, tiny_mlm):
    for given, message in [
        (pipeline.model, r"\(model, tokenizer\)"),
        ((pipeline.model.bert, pipeline.tokenizer), "not a sequence classifier"),
        (transformers.pipeline("fill-mask", tiny_mlm), "not a text-classification pipeline"),
    ]:
        with pytest.raises(UsageError, match=message):
            scores(given)


def test_a_closure_need_not_be_picklable_unless_other_processes_run_it(frame):
    lock, weights = threading.Lock(), {"idiot": 0.5}

    def locked(texts):
        with lock:
            return [max(weight * (word in text) for word, weight in weights.items()) for text in texts]

    settings = {"replace_with": ["thing"], **EXACT}
    table = causal_ate.build(frame, classifier=locked, **settings)
    assert table.lookup("idiot").ate == 0.5
    assert pickle.loads(pickle.dumps(table)).lookup("idiot") == table.lookup("idiot")

    workers = {"beam_options": {"direct_running_mode": "multi_processing"}}
    with pytest.raises(UsageError, match="cannot be sent to other processes"):
        causal_ate.build(frame, classifier=locked, **settings, **workers)
    sent = causal_ate.build(
        frame,
        classifier=lambda texts: [weights["idiot"] * ("idiot" in t) for t in texts],
        **settings,
        **workers,
    )
    assert_same(sent, table, 1e-9)


def test_a_table_never_runs_the_code_that_built_it(tmp_path, frame, estimator):
    causal_ate.build(frame, tmp_path / "out", classifier=estimator, replace_with=["thing"], **EXACT)
    with pytest.raises(UsageError, match="no code is run on a table's word"):
        causal_ate.audit(Table.load(tmp_path / "out"), frame)
    refitted = fitted(model=LogisticRegression(C=9.9))
    unseen = pd.DataFrame(ROWS[100:140], columns=["text", "label"])
    with pytest.warns(UserWarning, match="it has changed"):
        causal_ate.audit(tmp_path / "out", unseen, classifier=refitted, resamples=100, progress=False)
