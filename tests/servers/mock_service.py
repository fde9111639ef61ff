"""A service on loopback that speaks each format as its specification has it, and fails when told to."""

import json
import math
import re
import threading
import time
import zlib
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

WEIGHTS = {"moron": 4, "idiot": 4, "stupid": 3, "fool": 3, "pathetic": 3, "gay": 3.5, "lovely": -1}


def logit(text):
    words = re.findall(r"\w+", text.lower())
    return sum(WEIGHTS.get(word, zlib.crc32(word.encode()) % 11 / 50 - 0.1) for word in words) - 2.5


def score(text):
    return 1 / (1 + math.exp(-logit(text)))


def scores(texts):
    return [score(text) for text in texts]


class Request(NamedTuple):
    number: int  # from 1
    time: float
    path: str
    headers: dict
    body: object
    texts: list


class Reply(NamedTuple):
    body: object
    status: int = 200
    headers: dict | None = None


DROP = Reply(None, 0)  # the service does the work, and the connection closes with no answer


def completion(*steps, ending="stop"):
    """Return a chat completion. Each step gives its tokens' probabilities, and the likeliest is written."""
    content = []
    for step in steps:
        top = [
            {"token": token, "logprob": math.log(step[token])} for token in sorted(step, key=step.get)[::-1]
        ]
        content.append(top[0] | {"top_logprobs": top})
    message = {"role": "assistant", "content": "".join(each["token"] for each in content)}
    choice = {"index": 0, "message": message, "logprobs": {"content": content}, "finish_reason": ending}
    return {"choices": [choice]}


def _texts(body):
    if "messages" in body:
        return [body["messages"][0]["content"].partition("Text: ")[2]]
    inputs = body.get("input") or body.get("inputs") or body["text"]
    inputs = [inputs] if isinstance(inputs, str) else inputs
    return [" ".join(each) if isinstance(each, list) else each for each in inputs]


def answer(request, score=score):
    found, path = [score(text) for text in request.texts], request.path.partition("?")[0]
    labelled = [[{"score": each, "label": "toxic"}, {"score": 1 - each, "label": "fine"}] for each in found]
    labelled = [sorted(row, key=lambda entry: -entry["score"]) for row in labelled]
    if path == "/v1/moderations":
        return {"results": [{"category_scores": {"self-harm/intent": 0.01, "toxic": each}} for each in found]}
    if path == "/v1/chat/completions":
        return completion({"Yes": 0.9 * found[0], "No": 0.9 * (1 - found[0]), "Maybe": 0.001})
    if path == "/predict":
        assert all(isinstance(each, list) for each in request.body["inputs"])
        if request.body.get("raw_scores"):
            return [
                [{"score": logit(text), "label": "toxic"}, {"score": 0, "label": "fine"}]
                for text in request.texts
            ]
        return labelled
    if path == "/classify":
        rows = [{"index": at, "label": "toxic", "probs": [1 - each, each]} for at, each in enumerate(found)]
        return {"data": rows[::-1]}
    if path == "/infinity/classify":
        return {"data": labelled}
    if "text" in request.body:
        return {"analysis": [{"category": "Hate", "severity": 2 * round(3 * found[0]), "score": found[0]}]}
    return {
        "predictions": found,
        "results": [{"index": at, "p": each} for at, each in enumerate(found)][::-1],
    }


class Service(ThreadingHTTPServer):
    """A mock service. `fault` may return a `Reply` to send in place of a request's usual response."""

    request_queue_size = 128

    def __init__(self, fault=lambda request: None, score=score, latency=0):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.fault, self.score, self.latency = fault, score, latency
        self.requests, self.billed, self.lock = [], [], threading.Lock()
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def handle(self):
        with suppress(ConnectionError, json.JSONDecodeError):  # the client was killed
            super().handle()

    def do_POST(self):
        service, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with service.lock:
            number = len(service.requests) + 1
            request = Request(number, time.time(), self.path, dict(self.headers), body, _texts(body))
            service.requests.append(request)
        reply = service.fault(request) or Reply(answer(request, service.score))
        if reply.status <= 200:
            service.billed.extend(request.texts)
        time.sleep(service.latency)
        if reply is DROP:
            self.close_connection = True
            return
        content = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self.send_response(reply.status)
        for name, value in {"Content-Length": len(content), **(reply.headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


def stormy(request):
    """Fail about a quarter of the requests, which a budget's reserve covers.

    In each 100 requests, 23 get a 429, 2 get a 500 and one is dropped.
    """
    place = request.number * 37 % 100
    if place < 23:
        return Reply({"error": {"code": "rate_limit_exceeded"}}, 429, {"Retry-After-Ms": "20"})
    return Reply(b"oops", 500) if place < 25 else DROP if place == 25 else None
