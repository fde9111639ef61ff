"""What is submitted to Dataflow, seen by a mock on loopback. The service itself is never called."""

import io
import os
import sys
import zipfile
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import apache_beam as beam
import pytest
import torch

import causal_ate
import commands
from causal_ate.builds.reuse import ReusedTable
from causal_ate.errors import UsageError
from causal_ate.pipelines.launch import wheel
from causal_ate.pipelines.launch.launcher import Launcher
from causal_ate.runtime import storage
from cloud_builds import CORPUS, MLM, REPOSITORY, assert_equals_local_table, build_command, run
from cloud_servers import GCS_BUCKET, object_stores
from configs import config_for
from dataflow_mock import ACCELERATOR, NO_QUOTA, WARNING, MockDataflow
from library.test_onnx_model import saved as saved_onnx_model

pytestmark = pytest.mark.cloud

IN_BUCKET = f"{GCS_BUCKET}/comments.csv"
REQUIRED = {"--project": "my-project", "--region": "europe-west4", "--temp_location": f"{GCS_BUCKET}/temp"}
A100 = "type:nvidia-tesla-a100;count:1;install-nvidia-driver"


@pytest.fixture(scope="module", autouse=True)
def _emulator(tmp_path_factory):
    with object_stores(tmp_path_factory.mktemp("gcs"), s3=False), pytest.MonkeyPatch.context() as patch:
        patch.setattr("google.auth.default", lambda *_, **__: pytest.fail("Beam looked for credentials."))
        storage.write_bytes(IN_BUCKET, CORPUS.read_bytes())
        yield


@pytest.fixture
def service(tmp_path):
    with MockDataflow(tmp_path) as mock:
        yield mock


def _flags(service, *more, without=None):
    """Return the flags that submit to the mock.

    With an endpoint named localhost, Beam skips the check of the bucket that looks for credentials.
    """
    required = [f"{flag}={value}" for flag, value in REQUIRED.items() if flag != without]
    endpoint = f"--dataflow_endpoint=http://localhost:{service.server_port}"
    return ["--runner", "DataflowRunner", *required, "--no_auth", endpoint, *more]


@pytest.fixture(scope="module")
def gpu_build(tmp_path_factory):
    """A build with only the flags that a user must give. The mock fails its last job, for want of a GPU."""
    with MockDataflow(tmp_path_factory.mktemp("service"), passes_gpu_check=True) as service:
        command = build_command(IN_BUCKET, f"{GCS_BUCKET}/gpu", "--", *_flags(service))
        message = run(command, status=1).stderr
        assert len(service.jobs) == 3, message
        return service.jobs, message


def _config(output=f"{GCS_BUCKET}/unused", files=(IN_BUCKET,), **settings):
    return config_for(output, files, "cuda", **{"mlm": MLM} | settings)


def _run(launcher, graph, name="", **options):
    pipeline = launcher.pipeline(name)
    graph(pipeline)
    launcher.run(pipeline, **options)


def _staged_wheel(job):
    return zipfile.ZipFile(io.BytesIO(job.staged(job.packages[0])))


def _requirements(job):
    archive = _staged_wheel(job)
    (name,) = (name for name in archive.namelist() if name.endswith("/METADATA"))
    lines = archive.read(name).decode().splitlines()
    return {line.removeprefix("Requires-Dist: ") for line in lines if line.startswith("Requires-Dist")}


def _fused_with(job, name):
    """Return the named step, and those before and after it with no shuffle in between."""
    steps = [s for s in job.pipeline.components.transforms.values() if not s.subtransforms]
    steps = [s for s in steps if s.spec.urn != "beam:transform:group_by_key:v1"]
    # A side input is stored before it is read, so it joins no steps.
    inputs = {s.unique_name: {i for tag, i in s.inputs.items() if "side_input" not in tag} for s in steps}
    outputs = {s.unique_name: set(s.outputs.values()) for s in steps}

    def follow(step, ends, starts):
        return {step}.union(*(follow(other, ends, starts) for other in starts if ends[step] & starts[other]))

    return follow(name, inputs, outputs) | follow(name, outputs, inputs)


def test_only_the_model_step_and_its_check_ask_for_a_gpu(gpu_build):
    count, plan, measure = gpu_build[0]
    assert plan.hints() == {}
    hinted = measure.hints()
    ((check, hints),) = count.hints().items()
    assert check.endswith("CheckWorker")
    assert hints == next(iter(hinted.values()))
    assert all("Impulse" in name for name in _fused_with(count, check) - {check})
    assert any(name.endswith("MeasureMasks/Models") for name in hinted)
    for name, hints in hinted.items():
        assert name.endswith("/Models")
        assert hints[ACCELERATOR].startswith(b"type:nvidia-l4;count:1;machine_type:g2-standard-4;install-")
    assert not measure.body["environment"].get("serviceOptions")


def test_shuffles_keep_other_work_off_the_gpu_workers(gpu_build):
    measure = gpu_build[0][-1]
    stage = _fused_with(measure, next(iter(measure.hints())))
    others = {name for name in stage if not name.endswith("/Models")}
    assert others
    assert all("Reshuffle" in name or "GroupByKey" in name for name in others), others


def test_a_gpu_worker_has_one_process_and_other_workers_use_every_core(gpu_build):
    experiments = [job.body["environment"]["experiments"] for job in gpu_build[0]]
    assert ["no_use_multiple_sdk_containers" in each for each in experiments] == [False, False, True]
    assert ["use_multiple_sdk_containers" in each for each in experiments] == [True, True, False]


def test_jobs_have_their_own_names_and_the_users_options(gpu_build):
    jobs = gpu_build[0]
    assert len({job.body["name"] for job in jobs}) == 3
    for job in jobs:
        assert job.path == "/v1b3/projects/my-project/locations/europe-west4/jobs"
        assert job.body["name"].startswith("causal-ate-")
        assert job.options["temp_location"].startswith(REQUIRED["--temp_location"])
        assert job.options["save_main_session"] is False
        assert job.body["environment"]["workerPools"][0]["diskSizeGb"] == 50


def test_the_staged_package_is_our_code_and_brings_this_machines_libraries(gpu_build):
    folders = {"src/causal_ate": "", "pipelines": "pipelines/", "transforms": "transforms/"}
    sources = {
        f"causal_ate/{prefix}{path.relative_to(REPOSITORY / folder)}"
        for folder, prefix in folders.items()
        for path in (REPOSITORY / folder).rglob("*.py")
    }
    for job in gpu_build[0]:
        assert job.packages[0] in [p["name"] for p in job.body["environment"]["workerPools"][0]["packages"]]
        assert {name for name in _staged_wheel(job).namelist() if name.endswith(".py")} == sources
        needs = _requirements(job)
        for name in ("gcsfs", "apache-beam", "torch", "transformers", "pyarrow", "onnxruntime", "peft"):
            assert f"{name}=={metadata.version(name).partition('+')[0]}" in needs
        assert not any(need.startswith(("s3fs", "pytest")) for need in needs)


def test_the_services_error_reaches_the_user(gpu_build):
    assert f"Measuring failed: {NO_QUOTA}" in gpu_build[1]


def test_the_services_warnings_and_the_jobs_page_reach_the_user(gpu_build):
    assert WARNING in gpu_build[1]
    assert "https://console.cloud.google.com/dataflow/jobs/europe-west4/2?project=my-project" in gpu_build[1]


@pytest.mark.skipif(torch.cuda.is_available(), reason="The mock's worker would see this machine's GPU.")
def test_a_worker_that_cannot_use_its_gpu_stops_the_first_job(service):
    outcome = commands.run("build", IN_BUCKET, "--output", f"{GCS_BUCKET}/blind", "--", *_flags(service))
    assert (outcome.status, len(service.jobs)) == (2, 1)
    assert "may not see the GPU" in outcome.err
    assert "On a worker: --device cuda cannot run a kernel" in outcome.err


def test_no_gpu_is_asked_for_when_no_model_runs(service):
    causal_ate.build(IN_BUCKET, f"{GCS_BUCKET}/listed", replace_with=["thing"], beam_options=_flags(service))
    assert [job.hints() for job in service.jobs] == [{}] * 4


def test_an_onnx_classifier_gets_cpu_workers_with_its_runtime(service, tmp_path):
    for path in saved_onnx_model(tmp_path / "onnx-model").iterdir():
        storage.write_bytes(f"{GCS_BUCKET}/exported/{path.name}", path.read_bytes())
    settings = {"target": "rude", "words": ["idiot"], "replace_with": ["thing"], "no_probes": True}
    table = causal_ate.build(
        IN_BUCKET,
        f"{GCS_BUCKET}/onnx",
        classifier=f"{GCS_BUCKET}/exported/model.onnx",
        beam_options=_flags(service),
        **settings,
    )
    local = causal_ate.build(CORPUS, classifier=tmp_path / "onnx-model", **settings)
    assert table.lookup("idiot").ate == pytest.approx(local.lookup("idiot").ate)
    for job in service.jobs:
        assert not any(ACCELERATOR in hints for hints in job.hints().values())
        assert f"onnxruntime=={metadata.version('onnxruntime')}" in _requirements(job)


def test_flexrs_gets_a_machine_and_no_hint(service):
    flags = _flags(service, "--flexrs_goal=COST_OPTIMIZED")
    settings = {"mlm": MLM, "words": ["idiot"], "device": "cpu"}
    causal_ate.build(IN_BUCKET, f"{GCS_BUCKET}/flexible", beam_options=flags, **settings)
    assert [job.hints() for job in service.jobs] == [{}] * len(service.jobs)
    assert {job.body["environment"]["workerPools"][0]["machineType"] for job in service.jobs} == {
        "n1-highmem-2"
    }


@pytest.mark.parametrize(("more", "machine"), [([], "g2-standard-4"), (["--machine_type=g2-x"], "g2-x")])
def test_an_l4_on_every_worker_gets_a_g2_machine(service, more, machine):
    l4 = "--dataflow_service_options=worker_accelerator=type:nvidia-l4;count:1;install-nvidia-driver"
    _run(Launcher(_flags(service, l4, *more)), lambda pipeline: pipeline | beam.Impulse() | beam.Map(len))
    assert service.jobs[0].body["environment"]["workerPools"][0]["machineType"] == machine


def test_the_image_takes_the_launchers_versions():
    printed = run([sys.executable, REPOSITORY / "deploy/versions.py"]).stdout.split()
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    assert printed[1::2] == [f"PYTHON_VERSION={python}", f"BEAM_VERSION={beam.__version__}"]
    assert "ARG PYTHON_VERSION\nARG BEAM_VERSION\n" in (REPOSITORY / "deploy/Dockerfile").read_text()


def test_submitted_jobs_give_the_local_table_from_an_installed_wheel(service, tmp_path):
    installed = tmp_path / "laptop"
    with zipfile.ZipFile(wheel.write_wheel(tmp_path, metadata.requires("causal-ate"))) as archive:
        archive.extractall(installed)
    # Only a launcher that ships the copy that it runs from can pass this on.
    (installed / "causal_ate/marker.py").write_text("")
    output = f"{GCS_BUCKET}/cpu"
    flags = _flags(service, "--job_name=nightly", "--disk_size_gb=80")

    command = build_command(IN_BUCKET, output, "--device", "cpu", "--", *flags)
    run(command, env=os.environ | {"PYTHONPATH": str(installed)}, cwd=tmp_path)
    assert_equals_local_table(output)
    assert (service.installed / "causal_ate/marker.py").exists()
    assert {Path(source).parents[1] for source in service.imported_from} == {service.installed}
    assert [job.body["name"] for job in service.jobs] == [
        "nightly-1-count",
        "nightly-2-plan",
        "nightly-3-measure",
        "nightly-4-probes",
    ]
    assert [bool(job.hints()) for job in service.jobs] == [True, False, True, True]
    experiments = [job.body["environment"]["experiments"] for job in service.jobs]
    assert ["no_use_multiple_sdk_containers" in each for each in experiments] == [False, False, True, True]
    for job in service.jobs:
        assert all(
            hints == {"beam:resources:min_ram_bytes:v1": b"8000000000"} for hints in job.hints().values()
        )
        assert job.body["environment"]["workerPools"][0]["diskSizeGb"] == 80


def test_a_dry_run_passes_beams_own_validation_and_submits_nothing(service):
    # With any endpoint but localhost, Beam validates as it does for the service.
    launcher = Launcher(_flags(service, "--dry_run=true", "--dataflow_endpoint=https://127.0.0.1"))
    with pytest.raises(UsageError, match=r"built the job causal-ate-\w+-1-count and did not submit it"):
        _run(launcher, lambda pipeline: pipeline | beam.Create([1]), "count")
    assert not service.jobs


def test_a_users_accelerator_image_and_packages_are_kept(service, tmp_path):
    theirs = tmp_path / "theirs-1.0.tar.gz"
    theirs.write_bytes(b"their classifier")
    more = [
        f"--resource_hints=accelerator={A100}",
        "--sdk_container_image=ours:1",
        f"--extra_package={theirs}",
    ]
    launcher, notes = Launcher(_flags(service, *more)), []

    def graph(pipeline):
        model = beam.Map(str).with_resource_hints(**launcher.model_hints("auto"))
        pipeline | beam.Impulse() | "Before" >> beam.Map(len) | "Model" >> model

    with pytest.raises(Exception, match="Quota"):
        _run(launcher, graph, note=notes.append)
    (job,) = service.jobs
    assert {name: hints[ACCELERATOR] for name, hints in job.hints().items()} == {
        "Model": b"type:nvidia-tesla-a100;count:1;machine_type:a2-highgpu-1g;install-nvidia-driver"
    }
    images = job.body["environment"]["workerPools"][0]["sdkHarnessContainerImages"]
    assert {image["containerImage"] for image in images} == {"ours:1"}
    assert job.packages[1:] == [theirs.name]
    assert any(need.startswith("torch>=") for need in _requirements(job))
    assert "gcloud dataflow jobs cancel 0 --project my-project --region europe-west4" in notes[1]


def test_gpus_on_every_worker_take_the_place_of_the_hint(service):
    launcher = Launcher(_flags(service, f"--dataflow_service_options=worker_accelerator={A100}"))
    assert launcher.model_hints("auto") == {}
    assert launcher.model_device("auto") == "cuda"


@pytest.mark.parametrize("flag", REQUIRED)
def test_a_missing_option_is_refused(service, flag):
    with pytest.raises(UsageError, match=f"needs {flag}. Add"):
        Launcher(_flags(service, without=flag))


@pytest.mark.parametrize(
    ("more", "device", "message"),
    [
        (["--max_num_worker=5"], "auto", "Did you mean --max_num_workers"),
        (["--temp_location=/scratch"], "auto", "--temp_location /scratch is not a folder in Cloud Storage"),
        (["--staging_location=stage"], "auto", "--staging_location stage is not a folder in Cloud Storage"),
        (["--job_name=My_Job"], "auto", "My_Job"),
        (["--project=12345"], "auto", "12345"),
        (["--template_location=gs://corpora/t"], "auto", "--template_location does not suit"),
        (["--resource_hints=acelerator=x"], "auto", "Unknown resource hint: acelerator"),
        ([f"--resource_hints=accelerator={A100.replace(':1', ':4')}"], "auto", "Use count:1"),
        (
            [f"--resource_hints=accelerator={A100}", f"--dataflow_service_options=worker_accelerator={A100}"],
            "auto",
            "cannot be combined",
        ),
        ([f"--resource_hints=accelerator={A100}"], "cpu", "idle"),
        (["--flexrs_goal=COST_OPTIMIZED"], "auto", "add `device='cpu'`"),
        (["--flexrs_goal=COST_OPTIMIZED", "--resource_hints=min_ram=9GB"], "cpu", "cannot be combined"),
        ([], "mps", "`device` mps"),
    ],
)
def test_a_bad_option_is_refused(service, more, device, message):
    with pytest.raises(UsageError, match=message):
        Launcher(_flags(service, *more)).model_device(device)


def test_a_missing_extra_is_refused(service, monkeypatch):
    monkeypatch.setitem(sys.modules, "apache_beam.runners.dataflow.internal.apiclient", None)
    with pytest.raises(UsageError, match=r"pip install 'causal-ate\[dataflow\]'"):
        Launcher(_flags(service))


def test_s3s_client_is_staged_when_the_build_uses_s3(service):
    launcher = Launcher(_flags(service))
    launcher.check_locations(replace(_config(), files=("s3://corpora/comments.csv",)).locations())
    # The mock runs no job that asks for a GPU.
    step = beam.Map(str).with_resource_hints(accelerator=A100)
    with pytest.raises(Exception, match="Quota"):
        _run(launcher, lambda pipeline: pipeline | beam.Impulse() | step)
    assert f"s3fs=={metadata.version('s3fs')}" in _requirements(service.jobs[0])


def test_each_local_path_is_refused(service, tmp_path, tiny_mlm, tiny_classifier):
    launcher, config = Launcher(_flags(service)), _config()
    launcher.check_locations(config.locations())
    changed = {
        "The corpus /data/a.csv": _config(files=(IN_BUCKET, "/data/a.csv")),
        f"`output` {tmp_path}": _config(output=tmp_path),
        "`reuse` /data/old": replace(config, reused=[ReusedTable("/data/old", None, [], [], [], [])]),
        f"`mlm` {tiny_mlm}": _config(mlm=tiny_mlm),
        f"`classifier` {tiny_classifier}": _config(classifier=tiny_classifier, target="toxic"),
    }
    for named, other in changed.items():
        with pytest.raises(UsageError, match=f"{named} is on this machine.*gs://"):
            launcher.check_locations(other.locations())
