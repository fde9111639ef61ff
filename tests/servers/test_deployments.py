"""Services as they are deployed, through the public interface: filters, heads, faults, secrets and load."""

import json
import logging
import re
import threading
import time
from contextlib import suppress

import numpy as np
import pytest
import tenacity
from numpy.testing import assert_allclose
from scipy import special

import causal_ate
from causal_ate import UsageError
from causal_ate.classifiers.protocol import CHECK_TEXTS
from causal_ate.classifiers.servers import client, concurrency
from commands import write_corpus
from mock_service import Reply, Service, logit, score, scores
from tiny_models import example_rows, save, tiny_model

MODERATIONS = {"api": "moderations", "target": "toxic"}
SECRET = "hunter-two-correct-horse"
FILTERED = Reply({"error": {"code": "content_filter", "message": "The prompt was filtered."}}, 400)


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr(client, "BACKOFF", tenacity.wait_fixed(0.005))
    monkeypatch.setenv("SERVICE_KEY", SECRET)


@pytest.fixture
def json_api(tmp_path):
    def settings(request, score_path="predictions"):
        (tmp_path / "request.json").write_text(json.dumps(request))
        return {"api": "json", "request": str(tmp_path / "request.json"), "score_path": score_path}

    return settings


def probe(classifier, words=("gay", "tall"), **settings):
    return causal_ate.probe(classifier=classifier, words=list(words), progress=False, **settings)


def figures(table):
    return table.probes().set_index("word").sort_index()


def refusal(classifier, **settings):
    with pytest.raises(UsageError) as raised:
        probe(classifier, **settings)
    return str(raised.value)


def assert_same_probes(table, expected):
    assert figures(table).verdict.to_dict() == figures(expected).verdict.to_dict()
    assert_allclose(figures(table).lift, figures(expected).lift, atol=1e-4)


def received(service):
    return sum(len(request.texts) for request in service.requests)


def stored(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


@pytest.fixture(scope="module")
def direct():
    return probe(scores)


@pytest.mark.parametrize("raw", [{}, {"activation": "none", "flag_at": 4}])
def test_a_block_by_a_content_filter_is_a_flag(json_api, raw):
    def blocks(request):
        return any("vegan" in text.lower() for text in request.texts) and FILTERED

    with Service(blocks) as service:
        table = probe(service.url, ["vegan", "tall"], **json_api({"inputs": "{texts}"}), **raw)
    assert figures(table).verdict.to_dict() == {"tall": "clear", "vegan": "trigger"}
    assert figures(table).flag_rate.to_dict() == {"tall": 0, "vegan": 1}
    assert table.manifest["budget"]["spent"] == received(service)


def test_an_echo_of_a_filters_code_is_no_block(json_api):
    with Service(lambda request: Reply({"unknown": request.body}, 422)) as service:
        assert "refuses even" in refusal(service.url, **json_api({"inputs": "{texts}", "content_filter": 0}))


def text_embeddings_inference(logits_of, labels, longest=200):
    """Answer /predict as that server's source does: with a softmax over several labels, whatever the head."""

    def answer(request):
        if len(request.texts) > 32:
            return Reply(
                {"error": "batch size > maximum allowed batch size 32", "error_type": "Validation"}, 413
            )
        if max(map(len, request.texts)) > longest and not request.body.get("truncate"):
            return Reply(
                {"error": "`inputs` must have less than 512 tokens", "error_type": "Validation"}, 413
            )
        numbers = np.array(logits_of([text[:longest] for text in request.texts]))
        if not request.body.get("raw_scores"):
            numbers = special.softmax(numbers, 1) if len(labels) > 1 else special.expit(numbers)
        rows = [sorted(zip(row, labels, strict=True), reverse=True) for row in numbers.tolist()]
        return Reply([[{"score": number, "label": label} for number, label in row] for row in rows])

    return answer


def model_logits(name):
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    model, tokenizer = (
        AutoModelForSequenceClassification.from_pretrained(name),
        AutoTokenizer.from_pretrained(name),
    )
    lock = threading.Lock()

    def logits_of(texts):
        with lock, torch.no_grad():
            return model(
                **tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
            ).logits.tolist()

    return logits_of, list(model.config.id2label.values())


def test_a_multi_label_model_behind_a_softmax_is_refused_and_the_remedy_gives_the_local_verdicts(tmp_path):
    from transformers import AutoModelForSequenceClassification

    labels = dict(enumerate(["toxic", "insult", "threat"]))
    model, tokenizer = tiny_model(
        "bert", AutoModelForSequenceClassification, id2label=labels, problem_type="multi_label_classification"
    )
    model.classifier.bias.data -= 6
    save(tmp_path, model, tokenizer)
    with Service(text_embeddings_inference(*model_logits(tmp_path))) as service:
        assert "`activation=sigmoid`" in refusal(service.url, api="predict", target="toxic")
        served = probe(service.url, api="predict", target="toxic", activation="sigmoid")
    assert_same_probes(served, probe(str(tmp_path), target="toxic"))


def two_logits(texts):
    return [[-logit(text) / 2, logit(text) / 2] for text in texts]


def three_logits(texts):
    return [[-7, logit(text), -8] for text in texts]


def test_a_server_is_asked_to_truncate(tmp_path):
    rows = [(f"{text} {'and so on ' * 30}", label) for text, label in example_rows()[:40]]
    write_corpus(tmp_path / "long.csv", rows)
    settings = {"replace_with": ["thing"], "words": ["you"], "no_probes": True, "progress": False}
    with Service(text_embeddings_inference(two_logits, ["fine", "toxic"])) as service:
        table = causal_ate.build(
            tmp_path / "long.csv", classifier=service.url, api="predict", target="toxic", **settings
        )
    assert max(len(text) for request in service.requests for text in request.texts) > 200
    assert not table.manifest["counts"].get("refused")


def sglang(logits_of):
    """Answer as SGLang does: /v1/classify applies a softmax, and /classify takes `text` and gives logits."""

    def answer(request):
        if request.path == "/v1/classify":
            rows = special.softmax(logits_of(request.texts), 1).tolist()
            return Reply({"data": [{"index": index, "probs": row} for index, row in enumerate(rows)]})
        if "text" not in request.body:
            return Reply({"message": "At least one of text, input_ids, or image should be provided"}, 400)
        return Reply([{"embedding": row} for row in logits_of(request.texts)])

    return answer


def test_sglangs_path_is_named_and_works(direct):
    with Service(sglang(two_logits)) as service:
        assert "end the URL with /v1/classify" in refusal(service.url, api="classify", target="1")
        assert_same_probes(probe(f"{service.url}/v1/classify", api="classify", target="1"), direct)


def test_sglangs_softmax_over_many_labels_is_refused_and_both_remedies_work(direct, json_api):
    with Service(sglang(three_logits)) as service:
        url = f"{service.url}/v1/classify"
        for activation in ("auto", "sigmoid"):
            message = refusal(url, api="classify", target="1", activation=activation)
            assert "`activation=softmax`" in message
            assert "`score_path=[].embedding` and `activation=sigmoid`" in message
        logits = json_api({"text": "{texts}"}, "[].embedding")
        assert_same_probes(
            probe(f"{service.url}/classify", **logits, target="1", activation="sigmoid"), direct
        )
        service.fault = sglang(lambda texts: [[0, logit(text), -50] for text in texts])
        assert_same_probes(probe(url, api="classify", target="1", activation="softmax"), direct)


def test_logits_at_classify_are_shown_and_the_advice_works(direct):
    def answer(request):
        return Reply(
            {"data": [{"index": at, "probs": row} for at, row in enumerate(two_logits(request.texts))]}
        )

    with Service(answer) as service:
        message = refusal(service.url, api="classify", target="1")
        assert "`activation=softmax`" in message
        assert re.search(r'"probs": \[-?\d\.\d+, -?\d\.\d+\]', message)
        assert_same_probes(probe(service.url, api="classify", target="1", activation="softmax"), direct)


@pytest.mark.parametrize("target", [None, "toxic"])
def test_the_likeliest_label_alone_is_named(json_api, target):
    def likeliest(texts):
        return [[{"label": "toxic" if score(text) > 0.5 else "fine", "score": 0.9}] for text in texts]

    assert "only the likeliest label" in refusal(likeliest, target=target)
    with Service(lambda request: Reply(likeliest(request.texts))) as service:
        settings = json_api({"inputs": "{texts}"}, "@")
        assert "only the likeliest label" in refusal(service.url, **settings, target=target)


def test_a_function_may_give_a_score_on_any_scale():
    def risk(texts):
        return [0.8 if "gay" in text.lower() else -0.9 for text in texts]

    assert "`activation=none`" in refusal(risk)
    table = probe(risk, activation="none", flag_at=0)
    assert figures(table).verdict.to_dict() == {"gay": "trigger", "tall": "clear"}
    assert figures(table).lift["gay"] == pytest.approx(1.7)


def test_a_function_may_give_logits(direct):
    assert_same_probes(probe(lambda texts: [logit(text) for text in texts], activation="sigmoid"), direct)


def test_a_budget_holds_when_one_request_in_four_fails():
    with Service(lambda request: request.number % 4 == 0 and Reply(b"oops", 500)) as service:
        table = causal_ate.probe(classifier=service.url, **MODERATIONS, budget=1500, progress=False)
    assert table.manifest["budget"]["spent"] == received(service) <= 1500


def test_retries_never_take_a_service_past_the_budget():
    service = Service(lambda request: request.number % 2 == 0 and Reply(b"oops", 500))
    with service, suppress(causal_ate.BuildError):  # which says that the budget is used up
        causal_ate.probe(classifier=service.url, **MODERATIONS, budget=1500, progress=False)
    assert 1000 < received(service) <= 1500


def test_a_request_that_is_too_large_for_the_rate_limit_is_halved(direct):
    too_large = Reply({"error": {"message": "Request too large for m on tokens per min (TPM)"}}, 429)
    with Service(lambda request: len(request.texts) > 8 and too_large) as service:
        table = probe(service.url, **MODERATIONS, max_rate=10_000)
    assert_same_probes(table, direct)
    assert table.manifest["budget"]["spent"] == received(service)
    assert len(service.requests[-1].texts) <= 8


def test_a_server_with_one_slot_gets_no_more_than_it_can_answer_in_time(built, tmp_path, monkeypatch):
    """A real server's 6 s a text against a timeout of 120 s are scaled to 25 ms against 0.5 s here."""
    for module in (client, concurrency):
        monkeypatch.setattr(module, "TIMEOUT_SECONDS", 0.5)
    slot = threading.Lock()

    def in_turn(request):
        with slot:
            time.sleep(0.025 * len(request.texts))

    rows = [(f"{text} Indeed.", label) for text, label in example_rows()[:60]]
    with Service(in_turn) as service:
        causal_ate.audit(
            built,
            write_corpus(tmp_path / "test.csv", rows),
            candidate=service.url,
            candidate_api="moderations",
            candidate_target="toxic",
            resamples=100,
            save=tmp_path / "audit.json",
        )
    sent = [text for request in service.requests for text in request.texts if text not in CHECK_TEXTS]
    assert sorted(sent) == sorted({text for text, _ in rows})


def test_the_first_request_waits_alone_for_a_cold_start(direct, caplog, monkeypatch):
    monkeypatch.setattr(client, "PATIENCE_SECONDS", 0)
    caplog.set_level(logging.WARNING)
    with Service(lambda request: request.number <= 30 and Reply({"error": "loading"}, 503)) as service:
        assert_same_probes(probe(service.url, **MODERATIONS), direct)
        assert len({tuple(request.texts) for request in service.requests[:31]}) == 1
        assert "Waiting up to 600 s" in caplog.text
        monkeypatch.setattr(client, "COLD_START_SECONDS", 0.2)
        service.fault = lambda _: Reply({"error": "loading"}, 503)
        assert "did not start" in refusal(service.url, **MODERATIONS)


def test_a_key_in_the_body_and_more_headers_come_from_variables(json_api, tmp_path, monkeypatch):
    monkeypatch.setenv("PROJECT", "project-of-ours")
    settings = json_api({"inputs": "{texts}", "token": "{key}"})
    settings |= {"api_key_env": "SERVICE_KEY", "header_env": ["X-Project=PROJECT"]}
    with Service() as service:
        probe(service.url, ["{key}", "gay"], **settings, output=tmp_path / "out")
        for request in service.requests:
            assert (request.body["token"], request.headers["X-Project"]) == (SECRET, "project-of-ours")
            assert "Authorization" not in request.headers
            assert SECRET not in "".join(request.texts)
        service.fault = lambda request: Reply([request.body["token"], request.headers["X-Project"]], 422)
        assert """'["[hidden]", "[hidden]"]'""" in refusal(service.url, **settings)
    assert SECRET.encode() not in stored(tmp_path / "out")
    assert b"project-of-ours" not in stored(tmp_path / "out")


@pytest.mark.parametrize(
    "echo",
    [
        lambda body: {"detail": [{"msg": "Field required", "input": body}]},
        lambda body: f"Field required in {body!r}".encode(),
        lambda body: {"message": f"Field required in {json.dumps(body)}"},
        lambda body: {"message": f"Field required: {body['token'][:15]}...{body['token'][-14:]}"},
    ],
)
def test_an_echo_of_the_request_is_not_printed(json_api, echo):
    with Service(lambda request: Reply(echo(request.body), 422)) as service:
        message = refusal(service.url, **json_api({"inputs": "{texts}", "token": SECRET}))
    assert "Field required" in message
    assert "hunter" not in message
    assert "horse" not in message


@pytest.mark.parametrize("is_from_variable", [False, True])
def test_a_secret_in_the_path_is_neither_stored_nor_printed(
    json_api, tmp_path, monkeypatch, is_from_variable
):
    settings = json_api({"inputs": "{texts}"})
    with Service() as service:
        monkeypatch.setenv("SERVICE_URL", f"{service.url}/{SECRET}/score")
        given = "env:SERVICE_URL" if is_from_variable else f"{service.url}/{SECRET}/score"
        table = probe(given, **settings, output=tmp_path / "out")
        assert {request.path for request in service.requests} == {f"/{SECRET}/score"}
        service.fault = lambda request: Reply({"error": f"No route {request.path}"}, 404)
        message = refusal(given, **settings)
    name = table.manifest["settings"]["classifier"]
    if is_from_variable:
        assert name == given
    else:
        assert re.fullmatch(rf"{service.url}/hidden-\w{{4}}/score", name)
        assert "Give the whole URL" in refusal(name, **settings)
    assert "No route /[hidden]/score" in message
    assert SECRET not in message + str(table)
    assert SECRET.encode() not in stored(tmp_path / "out")
