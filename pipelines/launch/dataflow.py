"""What a build needs on Google Cloud Dataflow: its checks, its GPUs, its package and its job names."""

import importlib.util
import re
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import (
    DebugOptions,
    GoogleCloudOptions,
    PipelineOptions,
    SetupOptions,
    StandardOptions,
    TestOptions,
    WorkerOptions,
)
from apache_beam.transforms.resources import resource_hints_from_options

from causal_ate.errors import UsageError
from causal_ate.pipelines.launch import beam_internals, wheel
from causal_ate.runtime import storage
from causal_ate.transforms.common import MODELS

# The default accelerator. It has the newest driver, because torch's wheels follow the newest CUDA.
_DEFAULT_ACCELERATOR = "type:nvidia-l4;count:1;install-nvidia-driver:latest"
# Each of these GPUs comes only with its own series of machines. This is the smallest, which has one GPU.
_MACHINES = {
    "nvidia-l4": "g2-standard-4",
    "nvidia-tesla-a100": "a2-highgpu-1g",
    "nvidia-a100-80gb": "a2-ultragpu-1g",
}
_GPU_WORKER_RAM = "12GB"
# The default machine has 3.75 GB, and two models of BERT's size peak near 5 GB.
_CPU_WORKER_RAM = "8GB"
# FlexRS takes no resource hints, so its machine is named. This one has 13 GB.
_FLEXRS_MACHINE = "n1-highmem-2"
# CUDA torch and the SDK's image can fill the default 25 GB.
_DISK_GB = 50
# The extras that a model may need, with their libraries.
_MODEL_EXTRAS = {"onnx": "onnxruntime", "peft": "peft", "sentencepiece": "sentencepiece"}
_CONSOLE = "https://console.cloud.google.com/dataflow/jobs"
# The options that a user must give, each with an example for the error message.
_REQUIRED_OPTIONS = {"project": "my-project", "region": "us-central1", "temp_location": "gs://my-bucket/temp"}


class Dataflow:
    """Checks a user's Dataflow options, adapts them to each job, and submits the jobs."""

    def __init__(self, options: PipelineOptions) -> None:
        """Read the user's `options`, and raise `UsageError` if jobs could not run on Dataflow with them."""
        _check_extra()
        _check_options(options)
        cloud = options.view_as(GoogleCloudOptions)
        # A user can ask for a GPU by a hint, which only the model steps get, or for every worker.
        self._accelerator_hint = _value_of("accelerator", options.view_as(StandardOptions).resource_hints)
        self._worker_accelerator = _value_of("worker_accelerator", cloud.dataflow_service_options)
        self._flexrs_goal = cloud.flexrs_goal
        self._has_image = bool(options.view_as(WorkerOptions).sdk_container_image)
        self._check_accelerator()
        self._check_hints(options.view_as(StandardOptions).resource_hints)
        self._job_prefix = cloud.job_name or f"causal-ate-{uuid.uuid4().hex[:8]}"
        self._n_jobs = 0
        self._extras = {"gcs"}

    def check_locations(self, locations: Iterable[tuple[str, str]]) -> None:
        """Raise `UsageError` if a location is on this machine, and note the extras that the others need.

        Each item of `locations` is what to call it in a message, and then its path or URL. The workers will
        install the extras, to open those object stores.
        """
        for role, location in locations:
            if storage.is_local(location):
                raise UsageError(
                    f"{role} {location} is on this machine, and Dataflow's workers cannot reach it. "
                    "Use a location in a bucket, such as gs://my-bucket/name."
                )
            if extra := storage.extra_for(location):
                self._extras.add(extra)

    def model_device(self, device: str) -> str:
        """Return the device that the setting `device` means on a worker, where "auto" is "cuda".

        Raises `UsageError` if no worker can have that device, or if it conflicts with the other options.
        """
        asked = self._accelerator_hint or self._worker_accelerator
        if device not in ("auto", "cpu", "cuda", "cuda:0"):
            raise UsageError(
                f"`device` {device}: a Dataflow worker has one CUDA GPU or none. Use auto, cuda or cpu."
            )
        if device == "cpu" and asked:
            raise UsageError(
                f"`device='cpu'` would leave the accelerator {asked} idle, and so would an ONNX classifier "
                "with no masked LM. Leave out the accelerator, or give it a model to run."
            )
        if device != "cpu" and self._flexrs_goal:
            raise UsageError(
                f"--flexrs_goal {self._flexrs_goal} gives no GPU workers. "
                "Leave it out, or add `device='cpu'`."
            )
        return "cuda" if device == "auto" else device

    def model_hints(self, device: str) -> dict[str, Any]:
        """Return the resource hints for steps that run models on `device`: their memory, and any GPU.

        There are none with FlexRS or with a GPU on every worker, since Dataflow then takes no hints.
        """
        on_cpu = self.model_device(device) == "cpu"
        if self._worker_accelerator or self._flexrs_goal:
            return {}
        if on_cpu:
            return {"min_ram": _CPU_WORKER_RAM}
        accelerator = _with_machine(self._accelerator_hint or _DEFAULT_ACCELERATOR)
        return {"accelerator": accelerator, "min_ram": _GPU_WORKER_RAM}

    def device_warning(self, device: str) -> str | None:
        """Return a warning if models are to run on a GPU in Dataflow's default container, and else None."""
        if self._has_image or self.model_device(device) == "cpu":
            return None
        return (
            "Dataflow's own container may not see the GPU. Build deploy/Dockerfile and add "
            "--sdk_container_image, or use `device='cpu'`. The first job stops if the GPU fails."
        )

    def job_options(self, options: PipelineOptions, name: str) -> PipelineOptions:
        """Change the user's `options` in place into those of the next job, and return them.

        The job gets a numbered name that ends in `name`, and a default disk and machine type.
        """
        self._n_jobs += 1
        # The jobs are numbered, so that a list of them shows them in their order.
        options.view_as(GoogleCloudOptions).job_name = f"{self._job_prefix}-{self._n_jobs}-{name}".rstrip("-")
        standard, workers = options.view_as(StandardOptions), options.view_as(WorkerOptions)
        # If the accelerator stayed among the job's hints, it would go to every step.
        standard.resource_hints = [
            hint for hint in standard.resource_hints if not hint.startswith("accelerator=")
        ]
        workers.disk_size_gb = workers.disk_size_gb or _DISK_GB
        default_machine = (
            _FLEXRS_MACHINE if self._flexrs_goal else _machine_for(self._worker_accelerator or "")
        )
        workers.machine_type = workers.machine_type or default_machine
        return options

    def submit(self, pipeline: beam.Pipeline, note: Callable[[str], None]) -> Any:
        """Submit `pipeline` with this package as a wheel, and return Beam's result without waiting for it.

        `note` is called with messages that give the job's page and the command that cancels it.
        """
        options = pipeline.options
        debug, setup = options.view_as(DebugOptions), options.view_as(SetupOptions)
        if _runs_models(pipeline) and not debug.lookup_experiment("use_multiple_sdk_containers"):
            # Otherwise each core has a process, and each process its own copy of the models.
            debug.add_experiment("no_use_multiple_sdk_containers")
        # An image keeps its own libraries. It still gets our code, which the pickled graph must match.
        with tempfile.TemporaryDirectory() as folder:
            requirements = wheel.requirements(self._extras | self._model_extras(), pinned=not self._has_image)
            package = wheel.write_wheel(Path(folder), requirements)
            # Ours goes first, since the user's own packages may depend on it.
            setup.extra_packages = [str(package), *(setup.extra_packages or ())]
            result: Any = pipeline.run()
        cloud = options.view_as(GoogleCloudOptions)
        if options.view_as(TestOptions).dry_run:
            raise UsageError(
                f"--dry_run: Beam built the job {cloud.job_name} and did not submit it. "
                "Each later job needs this one's results: leave out --dry_run to go on."
            )
        note(
            f"Submitted {cloud.job_name}: {_CONSOLE}/{cloud.region}/{result.job_id()}?project={cloud.project}"
        )
        note(
            "It runs on if this command stops; to end it: gcloud dataflow jobs "
            f"cancel {result.job_id()} --project {cloud.project} --region {cloud.region}"
        )
        return result

    def _model_extras(self) -> set[str]:
        """Return the extras for models that the workers should install.

        They are those that are installed here, since any model or function of the user's may need them. An
        image's workers may be unable to install anything, so they are asked only for those in use.
        """
        if self._has_image:
            return {extra for extra, library in _MODEL_EXTRAS.items() if sys.modules.get(library)}
        return {extra for extra, library in _MODEL_EXTRAS.items() if importlib.util.find_spec(library)}

    def _check_accelerator(self) -> None:
        """Raise `UsageError` if a GPU is asked for in both ways, or if a worker would get several."""
        if self._accelerator_hint and self._worker_accelerator:
            raise UsageError(
                f"--resource_hints accelerator={self._accelerator_hint} and "
                f"worker_accelerator={self._worker_accelerator} cannot be combined on Dataflow. "
                "Keep the hint, which gives GPUs to the model stage only."
            )
        asked = self._accelerator_hint or self._worker_accelerator or ""
        if (count := re.search(r"count:(\d+)", asked)) and int(count[1]) > 1:
            raise UsageError(
                f"The accelerator {asked} has {count[1]} GPUs on each worker, whose one process uses one. "
                "Use count:1, and raise --max_num_workers."
            )

    def _check_hints(self, hints: list[str]) -> None:
        """Raise `UsageError` if there are resource `hints` together with FlexRS or a GPU on every worker.

        Any hint turns on Dataflow's right fitting, which works with neither of those.
        """
        conflicts = {"--flexrs_goal": self._flexrs_goal, "worker_accelerator": self._worker_accelerator}
        for flag, value in conflicts.items():
            if hints and value:
                raise UsageError(
                    f"--resource_hints {hints[0]} and {flag}={value} cannot be combined on Dataflow. "
                    "Leave out the hint, and size the workers with --machine_type."
                )


def _machine_for(accelerator: str) -> str | None:
    """Return the machine type that the GPU in an `accelerator` string needs, or None if it needs none."""
    kind = re.search(r"\btype:([^;]+)", accelerator)
    return _MACHINES.get(kind[1]) if kind else None


def _with_machine(accelerator: str) -> str:
    """Return an `accelerator` string with the machine type that its GPU needs, unless it names one."""
    machine = _machine_for(accelerator)
    if machine is None or "machine_type:" in accelerator:
        return accelerator
    return re.sub(r"\bcount:\d+", rf"\g<0>;machine_type:{machine}", accelerator)


def _check_extra() -> None:
    """Raise `UsageError` if Google's client libraries for Dataflow and Cloud Storage are not installed."""
    try:
        beam_internals.import_dataflow_client()
        importlib.import_module("gcsfs")
    except ImportError as error:
        raise UsageError(
            f"--runner DataflowRunner needs Google's client libraries ({error}). "
            f"Install them: {storage.install_command('dataflow')}"
        ) from error


def _check_options(options: PipelineOptions) -> None:
    """Raise `UsageError` if a Dataflow option is missing, invalid or unsuited to a series of batch jobs.

    Left to itself, Beam would take a region from gcloud's settings, and create a bucket in place of a bad
    location.
    """
    cloud = options.view_as(GoogleCloudOptions)
    if missing := [name for name in _REQUIRED_OPTIONS if not getattr(cloud, name)]:
        example = " ".join(f"--{name} {_REQUIRED_OPTIONS[name]}" for name in missing)
        flags = ", ".join(f"--{name}" for name in missing)
        raise UsageError(f"--runner DataflowRunner needs {flags}. Add to `beam_options`: {example}")
    validator = beam_internals.options_validator(options)
    for name in ("temp_location", "staging_location"):
        if getattr(cloud, name) and validator.validate_gcs_path(cloud, name):
            raise UsageError(
                f"--{name} {getattr(cloud, name)} is not a folder in Cloud Storage. "
                f"Give one such as {_REQUIRED_OPTIONS['temp_location']}."
            )
    cloud.dataflow_endpoint = None  # this check refuses a local endpoint that Beam goes on to accept
    if errors := validator.validate_cloud_options(cloud):
        raise UsageError(f"In `beam_options`: {errors[0]}")
    unsuited = {
        "template_location": cloud.template_location,
        "update": cloud.update,
        "streaming": options.view_as(StandardOptions).streaming,
    }
    for name, value in unsuited.items():
        if value:
            raise UsageError(f"--{name} does not suit a build, which is batch jobs in a row. Leave it out.")
    try:
        resource_hints_from_options(options)
    except ValueError as error:
        raise UsageError(
            f"--resource_hints: {error} "
            f"Give one such as min_ram=16GB or 'accelerator={_DEFAULT_ACCELERATOR}'."
        ) from error


def _value_of(name: str, settings: list[str] | None) -> str | None:
    """Return the value of the last "name=value" in `settings` that has this `name`, or None."""
    values = [item.partition("=")[2] for item in settings or () if item.startswith(f"{name}=")]
    return values[-1] if values else None


def _runs_models(pipeline: beam.Pipeline) -> bool:
    """Return whether `pipeline` has a step that runs models, which its label `MODELS` shows."""
    return any(label.rpartition("/")[2] == MODELS for label in pipeline.applied_labels)
