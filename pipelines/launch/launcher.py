"""Choosing a runner from Beam's options, and running one job on it while watching it."""

import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, wait
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions
from apache_beam.runners.runner import create_runner

from causal_ate.errors import BuildError, UsageError
from causal_ate.pipelines.launch import local
from causal_ate.pipelines.launch.dataflow import Dataflow
from causal_ate.pipelines.launch.options import ParsedOnce, SharedByJobs, unknown_options

_LOCAL_RUNNERS = ("direct", "fnapi", "switchingdirect")
_POLL_SECONDS = 1.0
# How long to wait for the workers after Ctrl-C. A worker's step takes about 10 seconds.
_STOPPING_SECONDS = 15.0


class Launcher:
    """Creates and runs jobs on the runner that a user's Beam options choose.

    Attributes:
        runs_here: Whether the runner is the local one.
        runs_in_this_process: Whether it is local and also starts no worker processes.
        unchecked_options: The options that Beam does not know, and which go to a job server unchecked.
    """

    def __init__(self, arguments: Sequence[str]) -> None:
        """Parse Beam's command-line `arguments`, and raise `UsageError` for a bad option or runner."""
        unknown = unknown_options(arguments)
        self._arguments = list(arguments)
        # Type checks choose compact coders for a cluster. Locally, they take longer than they save.
        self._local_options = SharedByJobs(
            self._arguments, save_main_session=False, pipeline_type_check=False
        )
        runner = self._local_options.view_as(StandardOptions).runner or "direct"
        kind = runner.rpartition(".")[2].lower().removesuffix("runner")
        self.runs_here = kind in _LOCAL_RUNNERS
        self.runs_in_this_process = self.runs_here and not local.has_worker_processes(self._local_options)
        # A job server adds options of its own, such as Flink's --number_of_execution_retries.
        has_job_server = not self.runs_here and kind != "dataflow"
        for option, suggestion in unknown.items():
            if suggestion or not has_job_server:
                advice = (
                    f"Did you mean {suggestion}?"
                    if suggestion
                    else "causal-ate's own settings do not go there."
                )
                raise UsageError(f"{option}, in `beam_options`, is not one of Beam's options. {advice}")
        self.unchecked_options = list(unknown)
        self._dataflow = Dataflow(self._options()) if kind == "dataflow" else None
        if not self.runs_here:
            try:
                create_runner(runner)
            except (ValueError, ImportError) as error:
                raise UsageError(f"--runner {runner}: {error}") from error

    def check_locations(self, locations: Iterable[tuple[str, str]]) -> None:
        """Raise `UsageError` for a location that this runner's workers are known to be unable to open.

        Each item of `locations` is what to call it in a message, and then its path or URL. Only Dataflow
        refuses any.
        """
        if self._dataflow:
            self._dataflow.check_locations(locations)

    def model_hints(self, device: str) -> dict[str, Any]:
        """Return the resource hints for steps that run models on `device`. Only Dataflow has any."""
        return self._dataflow.model_hints(device) if self._dataflow else {}

    def device_warning(self, device: str) -> str | None:
        """Return a warning if this runner's workers may be unable to use `device`, and else None."""
        return self._dataflow.device_warning(device) if self._dataflow else None

    def model_device(self, device: str) -> str:
        """Return the device that the setting `device` means on the workers, as far as is known here."""
        return self._dataflow.model_device(device) if self._dataflow else device

    def pipeline(self, name: str) -> beam.Pipeline:
        """Return an empty pipeline for the next job. On Dataflow, the job's name ends in `name`."""
        if self.runs_here:
            # DirectRunner would download another engine when it is online.
            return beam.Pipeline("FnApiRunner", self._local_options)
        options = self._dataflow.job_options(self._options(), name) if self._dataflow else self._options()
        return beam.Pipeline(options=options)

    def run(
        self,
        pipeline: beam.Pipeline,
        tick: Callable[[], None] = lambda: None,
        note: Callable[[str], None] = lambda message: None,
        stop: Callable[[], None] = lambda: None,
    ) -> None:
        """Run `pipeline` to its end, and raise whatever error it fails with.

        Args:
            pipeline: The job.
            tick: Is called about once a second while the job runs.
            note: Is called with each message for the user.
            stop: Is called on Ctrl-C, to ask a local job's workers to end. A cluster's job goes on.
        """
        outcome: Future[None] = Future()

        def run_to_end() -> None:
            """Submit the job, wait for it, and put its success or its error into `outcome`."""
            try:
                result = self._dataflow.submit(pipeline, note) if self._dataflow else pipeline.run()
                state = result.wait_until_finish()
                if state != "DONE":
                    raise BuildError(f"The job ended as {state}.")
                outcome.set_result(None)
            except BaseException as error:
                if not outcome.done():
                    outcome.set_exception(error)

        with local.workers(pipeline.options, outcome):
            # It runs in a thread, since the local runner waits for ever on a worker that has died.
            threading.Thread(target=run_to_end, daemon=True).start()
            try:
                while not wait([outcome], _POLL_SECONDS).done:
                    tick()
            except KeyboardInterrupt:
                if self.runs_here:
                    stop()
                    if not wait([outcome], _POLL_SECONDS).done:
                        note("Stopping once the step under way is stored. Interrupt again to stop at once.")
                        wait([outcome], _STOPPING_SECONDS)
                raise
        outcome.result()

    def _options(self) -> PipelineOptions:
        """Return a fresh copy of the user's options, for a job on a cluster."""
        # Nothing of ours lives in __main__, so the workers do not need its session.
        return ParsedOnce(self._arguments, save_main_session=False)
