"""Every use of a part of Beam that Beam does not promise to keep. None of them has a public alternative."""

import importlib
import inspect
import os
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest import mock

import apache_beam.pipeline
import apache_beam.transforms.core
import grpc
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.options.pipeline_options_validator import PipelineOptionsValidator
from apache_beam.runners.portability import local_job_service
from apache_beam.runners.portability.fn_api_runner import worker_handlers
from apache_beam.runners.worker import statecache
from apache_beam.transforms import userstate
from apache_beam.typehints import decorators


def is_worker_thread(thread: threading.Thread | None) -> bool:
    """Return whether `thread` is the one in which the local runner runs a worker process.

    The runner waits for ever on a worker process that has died. Only this thread's error shows the death.
    """
    return thread is not None and thread.name == "run_worker"


def is_lost_connection(error: BaseException | None) -> bool:
    """Return whether `error` is a gRPC error, with which each thread that spoke to a dead worker fails."""
    return isinstance(error, grpc.RpcError)


def listening_threads() -> set[threading.Thread]:
    """Return the local runner's threads that wait on a worker, and so fail when it dies."""
    names = ("run_worker", "beam_control_read", "read_grpc_client_inputs")
    return {thread for thread in threading.enumerate() if thread.name in names}


@dataclass
class Started:
    """The gRPC servers and the worker processes that the local runner has started."""

    servers: list[grpc.Server] = field(default_factory=list)
    processes: list[subprocess.Popen[bytes]] = field(default_factory=list)


@contextmanager
def serving_on_loopback() -> Iterator[Started]:
    """Bind the local runner's servers to localhost within the block, and yield a record of what it starts.

    Those servers ask for no password, and Beam would bind them to every interface.
    """
    started = Started()

    def server(*arguments: Any, **options: Any) -> grpc.Server:
        """Create and record a gRPC server that listens on localhost, whatever address it is given."""
        grpc_server = grpc.server(*arguments, **options)
        bind = grpc_server.add_insecure_port
        grpc_server.add_insecure_port = lambda address: bind(f"localhost:{address.rpartition(':')[2]}")
        started.servers.append(grpc_server)
        return grpc_server

    def popen(command: str, **options: Any) -> subprocess.Popen[bytes]:
        """Start and record a worker process."""
        if os.name == "posix":
            command = "exec " + command  # so that the process is the worker itself, and not a shell around it
        started.processes.append(subprocess.Popen(command, **options))
        return started.processes[-1]

    patched_grpc = SimpleNamespace(**vars(grpc) | {"server": server})
    patched_subprocess = SimpleNamespace(**vars(subprocess) | {"Popen": popen})
    with (
        mock.patch.object(worker_handlers, "grpc", patched_grpc),
        mock.patch.multiple(local_job_service, grpc=patched_grpc, subprocess=patched_subprocess),
    ):
        yield started


def import_dataflow_client() -> None:
    """Import Beam's Dataflow client, which raises `ImportError` if Google's libraries are missing.

    Beam itself imports it only as it submits a job, and names no extra when that fails.
    """
    importlib.import_module("apache_beam.runners.dataflow.internal.apiclient")


def options_validator(options: PipelineOptions) -> Any:
    """Return Beam's validator of Dataflow's options, without the checks that contact Google."""
    return PipelineOptionsValidator(options, None)


@contextmanager
def outside_interactive_beam() -> Iterator[None]:
    """Make Beam build graphs within the block as if it were not in IPython.

    In IPython, building any graph imports Beam's interactive runner, which fails with pandas 3.
    """
    module = vars(apache_beam.pipeline)
    original = module.get("alter_label_if_ipython")
    module["alter_label_if_ipython"] = lambda *_: None
    try:
        yield
    finally:
        module["alter_label_if_ipython"] = original


@contextmanager
def less_introspection() -> Iterator[None]:
    """Cache or turn off Beam's inspection of its own steps within the block, to make small jobs faster.

    That inspection would be half of a small build's time. Beam inspects every method of every step many times
    over, reads their source, records a traceback for each type hint, and lists the globals of every loaded
    module each time that it weighs a side input.
    """
    core, find_specs = apache_beam.transforms.core, userstate.get_dofn_specs
    find_signature = getattr(core, "get_signature", inspect.signature)
    signatures: dict[Any, Any] = {}
    specs: dict[Any, Any] = {}

    def get_signature(function: Any) -> Any:
        """Return the signature of `function`, which is cached if it is a method."""
        if not inspect.ismethod(function):
            return find_signature(function)
        if function.__func__ not in signatures:
            signatures[function.__func__] = find_signature(function)
        return signatures[function.__func__]

    def get_dofn_specs(step: Any) -> Any:
        """Return the state and timer specs of a DoFn, cached by its class and its `process` method."""
        if (key := (type(step), getattr(step.process, "__func__", None))) not in specs:
            specs[key] = find_specs(step)
        return specs[key]

    weigh = partial(statecache.objsize.get_deep_size, exclude_modules_globals=False)

    def yields_and_returns(_: Any) -> bool:
        """Answer no to Beam's check for a function that both yields and returns, without reading it."""
        return False

    with (
        mock.patch.object(decorators, "TRACEBACK_LIMIT", 0, create=True),
        mock.patch.object(core, "_check_fn_use_yield_and_return", yields_and_returns, create=True),
        mock.patch.object(core, "get_signature", get_signature, create=True),
        mock.patch.object(userstate, "get_dofn_specs", get_dofn_specs),
        mock.patch.object(statecache, "objsize", SimpleNamespace(get_deep_size=weigh)),
    ):
        yield
