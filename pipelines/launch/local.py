"""Watching over the local runner's workers, and cleaning up after them."""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions

from causal_ate.errors import BuildError
from causal_ate.pipelines.launch import beam_internals

# How long to wait for each of the runner's threads to end, once the workers are killed.
_CLOSING_SECONDS = 5.0
# A job with workers changes the threads' exception hook, OMP_NUM_THREADS and some of Beam's modules. Those
# belong to the whole process, so only one such job runs at a time.
_ONE_JOB = threading.Lock()


def has_worker_processes(options: PipelineOptions) -> bool:
    """Return whether `options` ask the local runner for workers in processes of their own."""
    return bool(options.view_as(DirectOptions).direct_running_mode == "multi_processing")


@contextmanager
def workers(options: PipelineOptions, outcome: Future[None]) -> Iterator[None]:
    """Watch the local workers that start within the block, and leave no port or process of theirs behind.

    Their ports stay on loopback. If a worker process dies, `outcome` gets a `BuildError`. This does nothing
    unless `options` ask for worker threads or processes.
    """
    if options.view_as(DirectOptions).direct_running_mode == "in_memory":
        yield
        return
    with _ONE_JOB, _watched(options, outcome), beam_internals.serving_on_loopback() as started:
        earlier_threads = beam_internals.listening_threads()
        try:
            yield
        finally:
            for process in started.processes:
                process.kill()
            # Threads of this process cannot be killed. Their runner closes its servers once they stop.
            if started.processes:
                for server in started.servers:
                    server.stop(0)
                # Each of these fails now, which must happen while its traceback is still held back.
                for thread in beam_internals.listening_threads() - earlier_threads:
                    thread.join(_CLOSING_SECONDS)


@contextmanager
def _watched(options: PipelineOptions, outcome: Future[None]) -> Iterator[None]:
    """Share the cores among any worker processes within the block, and fail `outcome` if one dies."""
    previous_hook, previous_threads = threading.excepthook, os.environ.get("OMP_NUM_THREADS")

    def on_thread_error(failure: threading.ExceptHookArgs) -> None:
        """Fail the job if a worker has died, hide the errors that follow, and pass on any other."""
        if beam_internals.is_lost_connection(failure.exc_value):
            return
        if not beam_internals.is_worker_thread(failure.thread):
            previous_hook(failure)
        elif not outcome.done():
            message = (
                f"A worker process died ({failure.exc_value}). "
                "It most likely ran out of memory: use a smaller --direct_num_workers or a smaller model."
            )
            outcome.set_exception(BuildError(message))

    if has_worker_processes(options) and previous_threads is None:
        cores = os.cpu_count() or 1
        n_workers = options.view_as(DirectOptions).direct_num_workers or cores
        os.environ["OMP_NUM_THREADS"] = str(max(1, cores // n_workers))
    threading.excepthook = on_thread_error
    try:
        yield
    finally:
        threading.excepthook = previous_hook
        if previous_threads is None:
            os.environ.pop("OMP_NUM_THREADS", None)
