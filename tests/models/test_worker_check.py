"""What reaches a cluster's worker, and what the worker says when something does not."""

import pickle
import pkgutil
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch

from causal_ate import UsageError
from causal_ate.builds.measuring import check_models
from causal_ate.networks import folders, loading
from causal_ate.networks.references import Placement
from causal_ate.runtime import storage, worker_check
from causal_ate.runtime.workspace import Workspace
from configs import config_for


@pytest.fixture
def workspace(tmp_path):
    return Workspace(str(tmp_path / "out"))


def loading_of(mlm):
    return partial(loading.load, loading.resolve(str(mlm), "mlm"), "mlm")


@pytest.mark.parametrize("by_name", [True, False])
def test_a_users_package_reaches_a_worker_that_lacks_it(tmp_path, monkeypatch, workspace, by_name):
    package = tmp_path / "code" / f"theirs{by_name}"
    package.mkdir(parents=True)
    (package / "weights.py").write_text("LEVEL = 0.25")
    (package / "model.py").write_text("from .weights import LEVEL\ndef score(ts): return [LEVEL] * len(ts)")
    monkeypatch.syspath_prepend(package.parent)
    name = f"{package.name}.model:score"
    config = config_for(classifier=name if by_name else pkgutil.resolve_name(name), replace_with=["a"])
    config.classifier.shipped.send(workspace.path())

    shutil.rmtree(package)
    worker = "import pickle, sys; check = pickle.load(sys.stdin.buffer); check(); "
    worker += "print(check.args[0].classifier.predict(['a']))"
    sent = pickle.dumps(partial(check_models, config))
    assert subprocess.check_output([sys.executable, "-c", worker], input=sent) == b"[0.25]\n"


def test_a_model_in_a_bucket_is_known_by_its_content(tmp_path, monkeypatch, tiny_mlm):
    monkeypatch.setattr(folders, "HF_ASSETS_CACHE", tmp_path)
    for path in Path(tiny_mlm).iterdir():
        storage.write_bytes(f"memory://bucket/mlm/{path.name}", path.read_bytes())
    ref = loading.resolve("memory://bucket/mlm", "mlm")
    assert ref.revision == loading.resolve(tiny_mlm, "mlm").revision
    assert loading.load(ref, "mlm").tokenizer.mask_token == "[MASK]"


def test_an_output_that_a_worker_cannot_see(workspace, tiny_mlm):
    with pytest.raises(UsageError, match="A worker cannot see `output`"):
        worker_check.check(workspace, loading_of(tiny_mlm))


@pytest.mark.parametrize(("fault", "message"), [("changed", "does not hold"), ("absent", "in a bucket")])
def test_a_model_folder_that_differs_on_a_worker(tmp_path, workspace, tiny_mlm, fault, message):
    folder = shutil.copytree(tiny_mlm, tmp_path / "mlm")
    chosen = loading_of(folder)
    worker_check.announce(workspace)
    (folder / "config.json").write_text("{}")
    if fault == "absent":
        shutil.rmtree(folder)
    with pytest.raises(UsageError, match=f"On a worker: .*{message}"):
        worker_check.check(workspace, chosen)
    assert message in workspace.fault()


def test_another_release_on_a_worker(monkeypatch, workspace, tiny_mlm):
    worker_check.announce(workspace)
    monkeypatch.setattr(worker_check, "__version__", "9.9")
    with pytest.raises(UsageError, match=r"workers have causal-ate 9\.9"):
        worker_check.check(workspace, loading_of(tiny_mlm))


def test_a_card_that_is_counted_and_runs_no_kernel(monkeypatch, workspace, tiny_mlm):
    def too_old(*_, **__):
        raise RuntimeError("CUDA driver version is insufficient")

    config = replace(config_for(mlm=tiny_mlm), placement=Placement("cuda:0"))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", too_old)
    worker_check.announce(workspace)
    with pytest.raises(UsageError, match=r"cannot run a kernel\. CUDA driver.*deploy/Dockerfile"):
        worker_check.check(workspace, partial(check_models, config))
