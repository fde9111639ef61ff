"""The part of Dataflow's REST API that Beam calls, on loopback. It installs each job's staged package and
runs the staged graph with it. It has no GPUs, so a model step that asks for one fails."""

import json
import os
import subprocess
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from apache_beam.portability.api import beam_runner_api_pb2

from causal_ate.runtime import storage
from cloud_builds import python_module, run

ACCELERATOR = "beam:resources:accelerator:v1"
NO_QUOTA = "Quota 'NVIDIA_L4_GPUS' exceeded."
WARNING = "The network has no route to the internet."


@dataclass
class Job:
    path: str
    body: dict
    state: Future | None = None

    @property
    def options(self):
        return self.body["environment"]["sdkPipelineOptions"]["options"]

    @property
    def pipeline(self):
        return beam_runner_api_pb2.Pipeline.FromString(storage.read_bytes(self.options["pipelineUrl"]))

    def staged(self, name):
        return storage.read_bytes(storage.join(self.options["staging_location"], name))

    @property
    def packages(self):
        return self.staged("extra_packages.txt").decode().split()

    def hints(self):
        """Return the resource hints of each step that has any, by the step's name."""
        parts = self.pipeline.components
        return {
            step.unique_name: dict(parts.environments[step.environment_id].resource_hints)
            for step in parts.transforms.values()
            if step.environment_id
            and not step.subtransforms
            and parts.environments[step.environment_id].resource_hints
        }


class MockDataflow(ThreadingHTTPServer):
    def __init__(self, folder: Path, passes_gpu_check=False):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.jobs: list[Job] = []
        self._worker_flags = ["--passes-gpu-check"] * passes_gpu_check
        self.installed = folder / "site-packages"
        self.imported_from: set[str] = set()
        self._folder, self._worker, self._queue = folder, None, ThreadPoolExecutor(1)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def server_close(self):
        self.shutdown()
        if self._worker:
            self._worker.kill()
        self._queue.shutdown()
        if self._worker:
            self._worker.communicate()
        super().server_close()

    def submit(self, job):
        self.jobs.append(job)
        job.state = self._queue.submit(self._execute, job)
        wait([job.state], timeout=30)  # spares Beam's five-second polls

    def _execute(self, job):
        if any(ACCELERATOR in hints for name, hints in job.hints().items() if "CheckWorker" not in name):
            return "FAILED"
        if not self._worker:
            package = self._folder / job.packages[0]
            package.write_bytes(job.staged(package.name))
            pip = [sys.executable, "-m", "pip", "--disable-pip-version-check", "install", "--no-index"]
            run([*pip, "--no-deps", "--no-compile", "--target", self.installed, package])
            self._worker = subprocess.Popen(
                [*python_module("dataflow_worker"), *self._worker_flags],
                env=os.environ | {"PYTHONPATH": str(self.installed)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        print(job.options["pipelineUrl"], file=self._worker.stdin, flush=True)
        state, source = self._worker.stdout.readline().strip().split(" ", 1)
        self.imported_from.add(source)
        return state

    def describe(self, number):
        job = self.jobs[number]
        state = (
            "RUNNING" if not job.state.done() else "FAILED" if job.state.exception() else job.state.result()
        )
        return {"id": str(number), "name": job.body["name"], "currentState": f"JOB_STATE_{state}"}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.submit(Job(self.path.partition("?")[0], body))
        reply = self.server.describe(len(self.server.jobs) - 1)
        # As on the service, a failure and its message arrive by polling.
        self._reply(reply | {"currentState": reply["currentState"].replace("FAILED", "RUNNING")})

    def do_GET(self):
        number, _, rest = self.path.partition("?")[0].partition("/jobs/")[2].partition("/")
        job = self.server.describe(int(number))
        if rest != "messages":
            self._reply(job)
            return
        hinted = self.server.jobs[int(number)].hints()
        message = {
            "time": "2026-01-01T00:00:00Z",
            "messageImportance": "JOB_MESSAGE_ERROR",
            "messageText": NO_QUOTA if hinted else "A worker failed.",
        }
        warning = message | {"messageImportance": "JOB_MESSAGE_WARNING", "messageText": WARNING}
        self._reply({"jobMessages": [warning, message] if job["currentState"].endswith("FAILED") else []})

    def _reply(self, body):
        content = json.dumps(body).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass
