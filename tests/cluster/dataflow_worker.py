"""Runs submitted pipelines in place of Dataflow's workers. Reads one location a line, and answers each."""

import sys
import traceback

from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

import causal_ate
from causal_ate.networks import devices
from causal_ate.runtime import storage

if __name__ == "__main__":
    if "--passes-gpu-check" in sys.argv:
        devices.check_device = lambda requested: None
    for line in sys.stdin:
        pipeline = beam_runner_api_pb2.Pipeline.FromString(storage.read_bytes(line.strip()))
        for environment in pipeline.components.environments.values():
            environment.urn = "beam:env:embedded_python:v1"
            for field in ("payload", "dependencies", "resource_hints"):
                environment.ClearField(field)
        try:
            FnApiRunner().run_via_runner_api(pipeline, PipelineOptions([]))
            print("DONE", causal_ate.__file__, flush=True)
        except Exception:
            traceback.print_exc()
            print("FAILED", causal_ate.__file__, flush=True)
