"""Builds that read from and write to a real S3 server and a Cloud Storage emulator."""

import json
import signal
import subprocess
import sys
import threading
import time
from contextlib import nullcontext
from http.server import BaseHTTPRequestHandler, HTTPServer, ThreadingHTTPServer

import fsspec
import pytest

import causal_ate
from causal_ate import Table
from causal_ate.errors import UsageError
from causal_ate.runtime import storage
from cloud_builds import CORPUS, assert_equals_local_table, build_command, python_module, run
from cloud_servers import GCS_BUCKET, S3_BUCKET, object_stores

pytestmark = pytest.mark.cloud
in_each_store = pytest.mark.parametrize("bucket", [S3_BUCKET, GCS_BUCKET], ids=["s3", "gcs"])


@pytest.fixture(scope="module", autouse=True)
def _servers(tmp_path_factory):
    with object_stores(tmp_path_factory.mktemp("stores"), s3=True):
        yield


def _files(folder):
    # SeaweedFS keeps an empty folder for a while, and s3fs finds it as a file.
    return [path for path in storage.filesystem(folder).find(folder) if path.endswith((".parquet", ".json"))]


def _assert_scores_without_beam(table):
    command = python_module("causal_ate", "score", table, "you idiot", "--json")
    finished = run([command[0], "-X", "importtime", *command[1:]])
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in finished.stderr.splitlines()}
    assert imported & {"s3fs", "gcsfs"}
    assert not imported & {"apache_beam", "torch", "transformers"}
    assert repr(Table.load(table).score("you idiot"))[:6] in finished.stdout


def test_s3_build_is_killed_resumed_and_loaded():
    corpus, output = f"{S3_BUCKET}/in/comments.csv", f"{S3_BUCKET}/table"
    storage.write_bytes(corpus, CORPUS.read_bytes())
    command = build_command(corpus, output, "--device", "cpu")

    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as build:
        try:
            deadline = time.monotonic() + 300
            while not _files(f"{output}/_work/pieces"):
                assert build.poll() is None, build.stderr.read()
                assert time.monotonic() < deadline
                time.sleep(0.05)
        finally:
            build.kill()
    assert build.returncode == -signal.SIGKILL
    with pytest.raises(UsageError, match="cut short"):
        Table.load(output)

    run(command)
    manifest = json.loads(storage.read_bytes(f"{output}/manifest.json"))
    assert 0 < manifest["work"]["masks_resumed"] < manifest["counts"]["masks"]
    assert not _files(f"{output}/_work")
    assert_equals_local_table(output)
    _assert_scores_without_beam(output)


def test_gcs_build_from_a_glob_is_loaded():
    header, *rows = CORPUS.read_bytes().splitlines(keepends=True)
    for name, part in (("a", rows[:100]), ("b", rows[100:])):
        storage.write_bytes(f"{GCS_BUCKET}/in/{name}.csv", b"".join([header, *part]))
    output = f"{GCS_BUCKET}/table"

    run(build_command(f"{GCS_BUCKET}/in/*.csv", output, "--device", "cpu"))
    assert not _files(f"{output}/_work")
    assert_equals_local_table(output)
    _assert_scores_without_beam(output)


@in_each_store
def test_only_one_writer_creates_a_file(bucket):
    storage.create(f"{bucket}/created", b"first")
    with pytest.raises(FileExistsError):
        storage.create(f"{bucket}/created", b"second")
    assert storage.read_bytes(f"{bucket}/created") == b"first"


@pytest.mark.parametrize(
    ("answers", "error"),
    [([409, 409, 200], None), ([409, 412], FileExistsError), ([409] * 9, OSError), ([400], OSError)],
)
def test_a_conditional_write_that_meets_another_is_tried_again(monkeypatch, answers, error):
    codes = {400: "InvalidArgument", 409: "ConditionalRequestConflict", 412: "PreconditionFailed"}
    conditions = []

    class Racing(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"  # the client waits for its 100 Continue

        def do_PUT(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            conditions.append(self.headers["If-None-Match"])
            status = answers[len(conditions) - 1]
            self.answer(status, f"<Error><Code>{codes[status]}</Code></Error>" if status in codes else "")

        def do_HEAD(self):
            self.answer(200 if 412 in answers[: len(conditions)] else 404, "")

        def do_GET(self):
            self.answer(200, "<ListBucketResult><KeyCount>0</KeyCount></ListBucketResult>")

        def answer(self, status, body):
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode())

    # A real server cannot be made to answer 409 on demand.
    with ThreadingHTTPServer(("127.0.0.1", 0), Racing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": endpoint, "key": "a", "secret": "b"})
        monkeypatch.setattr(storage, "_FIRST_PAUSE_SECONDS", 0)
        try:
            with pytest.raises(error) if error else nullcontext():
                storage.create("s3://racing/lease", b"mine")
        finally:
            server.shutdown()
    assert conditions == ["*"] * len(answers)


@in_each_store
@pytest.mark.parametrize(("place", "winner"), [("/pieces/", 0.2), ("manifest.json", 0.1)])
def test_one_of_two_builds_into_a_folder_is_refused(monkeypatch, bucket, place, winner):
    output, write, outcomes = f"{bucket}/raced-{winner}", storage.write_bytes, {}

    def build(weight):
        outcomes[weight] = "built"
        try:
            causal_ate.build(
                [f"a muslim said {number}" for number in range(9)],
                output,
                classifier=lambda texts: [weight * ("muslim" in text) for text in texts],
                replace_with=["person"],
                max_contexts="all",
            )
        except UsageError as error:
            outcomes[weight] = str(error)

    def write_after_another_build(location, content):
        # The ledger is written under the process's one lock on the models, which the other build needs too.
        if place in location and "-ledger/" not in location and len(outcomes) == 1:
            build(0.2)
        write(location, content)

    monkeypatch.setattr(storage, "write_bytes", write_after_another_build)
    build(0.1)
    assert outcomes.pop(winner) == "built"
    assert "Another build" in outcomes.popitem()[1]
    table = Table.load(output)
    assert (table.lookup("muslim").ate, len(table.examples("muslim"))) == (pytest.approx(winner), 3)
    assert len(_files(f"{output}/words")) == len(table.manifest["shards"])


@in_each_store
def test_a_folder_does_not_list_its_own_marker(bucket):
    storage.filesystem(bucket).pipe_file(f"{bucket}/marked/", b"")
    storage.write_bytes(f"{bucket}/marked/a.csv", b"a")
    storage.write_bytes(f"{bucket}/marked/inner/b.csv", b"b")
    assert storage.names_in(f"{bucket}/marked") == ["a.csv", "inner"]
    assert storage.names_in(f"{bucket}/marked/a.csv") == []
    assert storage.names_in(f"{bucket}/absent") == []


@in_each_store
def test_a_removed_folder_is_gone_at_once(bucket):
    """A build's leftover folder would let the next build replace its table without --overwrite."""
    storage.write_bytes(f"{bucket}/done/runs/id/texts/0.parquet", b"x")
    assert storage.exists(f"{bucket}/done/runs/id")
    storage.remove(f"{bucket}/done/runs")
    assert not storage.exists(f"{bucket}/done/runs/id")


@in_each_store
def test_a_name_with_brackets_is_not_removed_as_a_pattern(bucket):
    for folder in ("run[1]", "run1"):
        storage.write_bytes(f"{bucket}/{folder}/inner/file", b"x")
    storage.remove(f"{bucket}/run[1]/inner")
    assert not storage.exists(f"{bucket}/run[1]/inner/file")
    assert storage.exists(f"{bucket}/run1/inner/file")


def test_a_missing_bucket_is_named():
    with pytest.raises(UsageError, match="There is no bucket gs://absent"):
        storage.write_bytes("gs://absent/table/file", b"x")


def test_a_wrong_key_is_not_taken_for_a_missing_file(monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistyped")
    message = run(build_command(f"{S3_BUCKET}/ready", f"{S3_BUCKET}/refused"), status=2).stderr
    assert f"No access to {S3_BUCKET}/" in message
    assert "AWS_SECRET_ACCESS_KEY" in message


def test_a_forbidden_bucket_says_how_to_sign_in(monkeypatch):
    class Forbidding(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(403)

    # The emulator lets everyone in.
    with HTTPServer(("127.0.0.1", 0), Forbidding) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{server.server_port}")
        try:
            message = run(python_module("causal_ate", "top", "gs://theirs/table"), status=2).stderr
        finally:
            server.shutdown()
    assert "No access to gs://theirs/table" in message
    assert "gcloud auth application-default login" in message


@pytest.mark.parametrize(
    ("bucket", "library", "extra"), [(S3_BUCKET, "s3fs", "s3"), (GCS_BUCKET, "gcsfs", "gcs")]
)
def test_a_missing_extra_is_named_with_its_command(bucket, library, extra):
    script = f"import sys; sys.modules['{library}'] = None; from causal_ate.cli import main; sys.exit(main())"
    message = run([sys.executable, "-c", script, "top", f"{bucket}/table"], status=2).stderr
    assert f"pip install 'causal-ate[{extra}]'" in message
