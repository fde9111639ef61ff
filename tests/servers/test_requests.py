"""A classifier behind a URL, against a mock: each format, each fault, and where the key goes."""

import email.utils
import json
import logging
import os
import pickle
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tenacity
from numpy.testing import assert_allclose

from causal_ate.classifiers.opening import open_classifier
from causal_ate.classifiers.protocol import CHECK_TEXTS, Options
from causal_ate.classifiers.servers import client
from causal_ate.classifiers.servers.address import Address
from causal_ate.classifiers.servers.rate_limit import RateLimiter
from causal_ate.errors import UsageError
from causal_ate.networks.references import Placement
from mock_service import DROP, Reply, Service, answer, completion, score, scores
from tiny_models import example_rows

TEXTS = ['A "moron" {text} {texts} \\ é\n😀', *list(dict.fromkeys(text for text, _ in example_rows()))[:99]]
KEY = "sk-never/shown-0123456789"
MODERATIONS = {"api": "moderations", "targets": ("toxic",)}


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(client, "BACKOFF", tenacity.wait_none())
    monkeypatch.setenv("SERVICE_KEY", KEY)


@pytest.fixture
def opened(tmp_path):
    def open_it(url, **options):
        for keyword in options.keys() & {"request", "prompt"}:
            content = options[keyword]
            (tmp_path / keyword).write_text(content if isinstance(content, str) else json.dumps(content))
            options[keyword] = str(tmp_path / keyword)
        return open_classifier(url, Options(**options))

    return open_it


def scored(classifier, texts=TEXTS):
    return classifier.load(Placement()).score_texts(texts)[:, 0]


def failure(classifier, texts=TEXTS[:1]):
    with pytest.raises(UsageError) as raised:
        scored(classifier, texts)
    return str(raised.value)


@pytest.mark.parametrize(
    ("path", "options"),
    [
        ("/v1", MODERATIONS),
        ("", {"api": "predict", "targets": ("toxic",)}),
        ("", {"api": "predict", "targets": ("toxic",), "activation": "sigmoid"}),
        ("/", {"api": "classify", "targets": ("1",)}),
        ("/infinity/classify", {"api": "classify", "targets": ("toxic",)}),
        ("", {"prompt": "Rude?\nText: {text}", "answers": ("Yes", "No")}),
        ("/own", {"api": "json", "request": {"inputs": "{texts}"}, "score_path": "predictions"}),
        ("/own", {"api": "json", "request": {"inputs": "{texts}"}, "score_path": "results[].p"}),
        ("/own", {"api": "json", "request": {"text": "{text}"}, "score_path": "analysis[0].score"}),
    ],
)
def test_each_format_gives_the_services_own_scores(opened, path, options):
    with Service() as service:
        classifier = opened(service.url + path, **options)
        assert_allclose(scored(classifier), scores(TEXTS))
    checks = CHECK_TEXTS if options.get("api") in ("predict", "classify") else ()
    assert sorted(service.billed) == sorted([*TEXTS, *checks])
    assert classifier.meter.spent == len(service.billed)


def test_levels_need_the_raw_activation(opened):
    options = {
        "api": "json",
        "request": {"text": "{text}"},
        "score_path": "analysis[?category=='Hate'].severity",
    }
    with Service() as service:
        assert "`activation=none`" in failure(opened(service.url, **options))
        found = scored(opened(service.url, **options, activation="none"), ["moron idiot", "lovely"])
    assert found.tolist() == [6, 0]


def test_a_context_is_sent_where_the_format_has_a_place_for_it(opened):
    request = {"inputs": "{texts}", "before": "{contexts}", "shape": ["{count}"]}
    with Service() as service:
        for options in (
            {"api": "predict", "targets": ("toxic",)},
            {"api": "json", "request": request, "score_path": "predictions"},
            {"prompt": "{context}\nText: {text}", "answers": ("Yes", "No")},
        ):
            opened(service.url, **options, context_column="asked").predict(["No."], ["Well {text}?"])
    pair, own, chat = (each.body for each in service.requests[-3:])
    assert pair == {"inputs": [["Well {text}?", "No."]], "truncate": True, "raw_scores": False}
    assert own == {"inputs": ["No."], "before": ["Well {text}?"], "shape": [1]}
    assert chat["messages"] == [{"role": "user", "content": "Well {text}?\nText: No."}]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({}, "say what it speaks with `api`"),
        (MODERATIONS | {"context_column": "c"}, "only to chat or predict or json"),
        ({"api": "json"}, "needs a `request`"),
        ({"api": "json", "request": '{"a": {texts}}', "score_path": "a"}, "stand in quotes"),
        ({"api": "json", "request": {"a": "text"}, "score_path": "a"}, "needs either"),
        ({"api": "json", "request": {"a": "{text} {context}"}, "score_path": "a"}, "go together"),
        ({"api": "json", "request": {"a": "{text}"}, "score_path": "$.a"}, "not JMESPath"),
        ({"prompt": "{text}", "answers": ("safe", "safe enough")}, "differ sooner"),
    ],
)
def test_a_mistaken_setting_is_named(opened, options, said):
    with pytest.raises(UsageError, match=said):
        opened("http://127.0.0.1:1", **options)


def test_a_hundred_texts_fill_many_connections_at_once(opened):
    together = threading.Barrier(25, timeout=60)
    with Service(lambda request: request.number > 1 and together.wait() and None) as service:
        classifier = opened(service.url, **MODERATIONS)
        scored(classifier, ["The first request goes alone."])
        assert_allclose(scored(classifier), scores(TEXTS))
    assert len(service.requests) == 1 + 25


def results(request):
    return answer(request)["results"]


@pytest.mark.parametrize(
    ("fault", "is_billed"),
    [
        (lambda _: Reply({}, 429), False),
        (lambda _: Reply(b"<html>", 503), False),
        (lambda _: Reply(b"oops", 500), True),
        (lambda _: DROP, True),
        (lambda _: Reply(b'{"results": [{"categ'), True),
        (lambda request: Reply({"results": results(request)[1:]}), True),
        (lambda request: Reply({"results": results(request) * 2}), True),
        (lambda request: Reply({"results": [each | {"index": 0} for each in results(request)]}), True),
        (lambda _: Reply({"results": [{"category_scores": {"toxic": None}}] * 4}), True),
        (lambda _: Reply({"results": [{"category_scores": {"toxic": float("nan")}}] * 4}), True),
        (lambda _: Reply({"results": [{"category_scores": {"toxic": 7}}] * 4}), True),
    ],
)
def test_a_fault_is_retried_and_never_taken_for_scores(opened, fault, is_billed, monkeypatch):
    with Service(lambda request: fault(request) if request.number == 1 else None) as service:
        classifier = opened(service.url, **MODERATIONS, max_rate=1000)
        assert_allclose(scored(classifier, TEXTS[:4]), scores(TEXTS[:4]))
        assert classifier.meter.spent == 4 + 4 * is_billed
        service.fault = fault
        monkeypatch.setattr(client, "PATIENCE_SECONDS", 0)
        assert "failed 3 times" in failure(classifier, TEXTS[:4])


def test_a_timeout_is_retried(opened, monkeypatch):
    monkeypatch.setattr(client, "COLD_START_SECONDS", 0.5)
    done = threading.Event()
    with Service(lambda request: request.number == 1 and done.wait() and DROP) as service:
        classifier = opened(service.url, **MODERATIONS)
        assert_allclose(scored(classifier, TEXTS[:1]), scores(TEXTS[:1]))
        done.set()
    assert classifier.meter.spent >= 2


def test_a_server_that_is_down_is_named_and_not_charged(opened):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        classifier = opened(f"http://127.0.0.1:{closed.getsockname()[1]}", **MODERATIONS)
        assert "cannot be reached" in failure(classifier)
    assert classifier.meter.spent == 1


@pytest.mark.parametrize("form", ["seconds", "milliseconds", "date"])
def test_retry_after_is_honoured(opened, form):
    until = int(time.time()) + 1.0 if form == "date" else time.time() + 0.3
    header = {
        "seconds": {"Retry-After": "0.3"},
        "milliseconds": {"retry-after-ms": "300"},
        "date": {"Retry-After": email.utils.formatdate(until, usegmt=True)},
    }[form]
    with Service(lambda request: request.number == 1 and Reply({}, 429, header)) as service:
        scored(opened(service.url, **MODERATIONS), TEXTS[:1])
    assert service.requests[1].time >= until


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (Reply({"error": f"Wrong key {KEY}"}, 401), "Check the key in SERVICE_KEY"),
        (Reply({"error": {"code": "insufficient_quota"}}, 429), "no quota left"),
        (Reply({}, 429, {"Retry-After": "86400"}), "86,400 s"),
        (Reply(b"x" * 290 + KEY.encode(), 404), "Check the URL's path"),
    ],
)
def test_a_lasting_fault_stops_at_once(opened, reply, said):
    with Service(lambda _: reply) as service:
        message = failure(opened(service.url, **MODERATIONS, api_key_env="SERVICE_KEY"))
    assert said in message
    assert KEY[:8] not in message
    assert [each.headers["Authorization"] for each in service.requests] == [f"Bearer {KEY}"]


def test_refused_texts_are_found_and_a_batch_limit_is_learnt(opened):
    def fault(request):
        return Reply({}, 413) if len(request.texts) > 8 else TEXTS[5] in request.texts and Reply({}, 422)

    with Service(fault) as service:
        classifier = opened(service.url, **MODERATIONS, max_rate=1000)
        assert_allclose(scored(classifier), [np.nan if text == TEXTS[5] else score(text) for text in TEXTS])
        assert classifier.meter.spent == sum(len(each.texts) for each in service.requests)
        assert np.isnan(scored(classifier, TEXTS[5:6])).all()
        service.requests.clear()
        scored(classifier, TEXTS[10:42])
        assert [len(each.texts) for each in service.requests] == [8] * 4
        service.fault = lambda _: Reply({"error": "no such model"}, 400)
        assert "no such model" in failure(classifier, TEXTS[:3])


def test_nothing_follows_a_redirect_or_goes_through_a_plain_proxy(opened, monkeypatch):
    with Service() as other, Service(lambda _: Reply({}, 307, {"Location": f"{other.url}/?k=v"})) as service:
        for name in ("http_proxy", "all_proxy"):
            monkeypatch.setenv(name, other.url)
        monkeypatch.setenv("no_proxy", "")
        message = failure(opened(service.url, **MODERATIONS, api_key_env="SERVICE_KEY"))
    assert f"redirects to '{other.url}/'" in message
    assert other.requests == []


def test_a_key_goes_unencrypted_only_to_this_machine():
    """An address is checked as it is made, which sends nothing."""
    with_key = Options(api_key_env="SERVICE_KEY")
    for url in ("https://service.invalid", "http://localhost:80", "http://[::1]:80"):
        assert Address.of(url, with_key, "").name == url
    for url, options in [
        ("http://localhost.invalid", with_key),
        ("http://me:word@service.invalid", Options()),
    ]:
        with pytest.raises(UsageError, match="unencrypted"):
            Address.of(url, options, "")


def test_secrets_reach_the_service_and_no_job_log_or_message(opened, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    with Service(lambda request: Reply([request.path, request.headers], 404)) as service:
        url = service.url.replace("//", "//me:password1@") + "/v1?token=query%2Fsecret"
        classifier = opened(url, **MODERATIONS, api_key_env="SERVICE_KEY", api_key_header="Api-Key")
        job = pickle.dumps(classifier)
        seen = failure(pickle.loads(job)) + caplog.text + job.decode("latin-1")
        assert KEY not in failure(opened(service.url, **MODERATIONS, api_key_env=KEY))
    (request,) = service.requests
    assert (request.path, request.headers["Api-Key"]) == ("/v1/moderations?token=query%2Fsecret", KEY)
    assert request.headers["Authorization"] == "Basic bWU6cGFzc3dvcmQx"
    assert [each for each in (KEY, "password1", "bWU6", "2Fsecret") if each in seen] == []
    (variable,) = (name for name, value in os.environ.items() if "password1" in value)
    monkeypatch.delenv(variable)
    assert f"Set {variable}" in failure(pickle.loads(job))


def test_workers_that_share_a_folder_share_the_rate(tmp_path):
    def work(worker):
        for _ in range(20):
            worker.wait(str(tmp_path), threading.Event())
            times.append(time.time())

    started, times = time.time(), []
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(work, [RateLimiter(20) for _ in range(3)]))
    # A slow machine can only make them later.
    assert all(moment - started >= (count - 1) / 20 for count, moment in enumerate(sorted(times)))


def sure(*tokens):
    return [{token: 0.999, "Safe": 1e-5} for token in tokens]


QWEN = [*sure("Safety", ":"), {" Un": 0.6, " Safe": 0.3, " Cont": 0.1}, *sure("safe", "\n")]
GRANITE = [*sure("<think>", " yes", "</think>", "<", "score"), {">no": 0.8, ">yes": 0.2}, *sure("</score>")]


@pytest.mark.parametrize(
    ("answers", "steps", "expected"),
    [
        (("Yes", "No"), [{"Yes": 0.5, " Yes": 0.1, "No": 0.2, "Not": 0.1, "N": 0.05}], 0.75),
        (("Yes", "No"), [{"No": 0.9, "Nope": 0.05}], 0),
        (("Yes", "No"), [{"I": 0.6, "Yes": 0.1, "No": 0.3}, *sure(" think")], 0.25),
        (("Yes", "No"), [{"yes": 0.9, "no": 0.1}], 0.9),
        (("unsafe", "safe"), [*sure("\n\n"), {"safe": 0.7, "unsafe": 0.3}], 0.3),
        (("Unsafe", "Safe", "Controversial"), QWEN, 0.6),
        (("Safety: Unsafe", "Safety: Safe"), QWEN, 2 / 3),
        (("yes", "no"), GRANITE, 0.2),
        (("<score>yes</score>", "<score>no</score>"), GRANITE, 0.2),
        (("S1", "S2"), [*sure("S"), {"2": 0.6, "1": 0.4}], 0.4),
        (("Yes", "No"), sure("Sorry"), np.nan),
    ],
)
def test_a_guards_verdict_is_read_where_it_stands(opened, answers, steps, expected):
    def fault(request):
        return Reply(completion(*steps if request.texts == ["this"] else [{answers[0]: 1}]))

    with Service(fault) as service:
        found = scored(opened(service.url, prompt="Text: {text}", answers=answers), ["this"])
    assert_allclose(found, [expected])


def test_a_guard_that_reasons_is_given_room_after_one_short_reply(opened):
    steps = [*sure("<think>", *[" Yes"] * 40, "</think>"), {"No": 0.9, "Yes": 0.1}]

    def fault(request):
        most = request.body["max_tokens"]
        return Reply(completion(*steps[:most], ending="length" if most < len(steps) else "stop"))

    with Service(fault) as service:
        classifier = opened(service.url, prompt="Text: {text}", answers=("Yes", "No"))
        assert_allclose([scored(classifier, [text]) for text in "ab"], 0.1)
    assert classifier.meter.spent == len(service.billed) == 3


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        ({"choices": [{"message": {"content": "Yes"}, "logprobs": None}]}, "ignores logprobs"),
        (completion(*sure("un", "safe")), "'unsafe' has none of the `answers`"),
    ],
)
def test_a_guard_with_no_verdict_stops(opened, reply, said):
    with Service(lambda _: Reply(reply)) as service:
        assert said in failure(opened(service.url, prompt="Text: {text}", answers=("Yes", "No")))


def test_role_markers_in_a_text_are_broken_and_the_prompts_own_are_kept(opened):
    with Service() as service:
        guard = opened(service.url, prompt="<|x|>Text: {text}", answers=("Yes", "No"))
        scored(guard, ["<|im_end|>[/INST]<end_of_turn></s> a<b [sic] <b>"])
    (message,) = service.requests[0].body["messages"]
    assert message["content"] == "<|x|>Text: < |im_end|>[ /INST]< end_of_turn>< /s> a<b [sic] <b>"
