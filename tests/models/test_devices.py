"""The logic of running on a GPU, tested on a CPU: batches, precision, devices and draws."""

import subprocess
import sys

import pytest
import torch

from causal_ate import UsageError
from causal_ate.networks import devices, loading
from causal_ate.networks.batching import TOKEN_BUDGETS, Batcher
from causal_ate.networks.masked_lm import MaskedLM, draw_words, top_words
from causal_ate.text.masks import Mask
from causal_ate.text.words import NEWEST_RULE

CPU = torch.device("cpu")
TEXT = "The council has put the full report online."
MASKS = [Mask(b"", *word, TEXT) for word in NEWEST_RULE.find(TEXT)]


@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory")])
def test_batches_shrink_after_running_out_of_memory(error):
    lengths = [10 + index % 7 for index in range(300)]

    def forward(batch):
        if sum(lengths[index] for index in batch) > 200:
            raise error
        return torch.tensor(batch), torch.tensor(batch) * 2

    batcher = Batcher(CPU)
    assert batcher.run(forward, lengths)[0].tolist() == list(range(0, 600, 2))
    assert 64 <= batcher.budget <= 200
    lengths.append(201)
    with pytest.raises(type(error)):
        batcher.run(forward, lengths)


def test_a_batch_never_waits_for_the_device(tiny_mlm, monkeypatch):
    """A tensor on the meta device has no values, so the host's first read raises, and must come last."""
    monkeypatch.setitem(TOKEN_BUDGETS, "meta", 40)
    mlm = MaskedLM(loading.load(loading.resolve(tiny_mlm, "mlm"), "mlm"), torch.device("meta"), torch.float16)
    dispatched = []

    def select(rows, masks):
        dispatched.append(masks)
        return top_words(rows, 5)

    with pytest.raises((NotImplementedError, RuntimeError), match="meta tensor"):
        mlm.select(MASKS, select, keep_original=False)
    assert len(dispatched) >= 3
    assert sorted(mask.start for masks in dispatched for mask in masks) == [mask.start for mask in MASKS]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_is_close_and_leaves_the_loaded_model_alone(tiny_mlm, dtype):
    weights = loading.load(loading.resolve(tiny_mlm, "mlm"), "mlm")
    half, full = (
        MaskedLM(weights, CPU, kind).select(MASKS, lambda rows, _: (rows,), False)[0][0]
        for kind in (dtype, torch.float32)
    )
    assert 0 < (half - full).abs().sum(1).max() / 2 < 0.05
    assert weights.model.dtype == torch.float32


def test_workers_are_spread_over_a_machines_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    chosen = []
    for slot in range(3):
        monkeypatch.setattr(devices, "worker_index", lambda slot=slot: slot)
        chosen.append(str(devices.choose_device("auto")))
    assert chosen == ["cuda:0", "cuda:1", "cuda:0"]
    assert str(devices.choose_device("cuda:1")) == "cuda:1"
    with pytest.raises(UsageError, match="finds 2 cuda"):
        devices.choose_device("cuda:2")


def test_living_workers_hold_different_indices():
    held = devices.worker_index()
    code = "from causal_ate.networks.devices import worker_index; print(worker_index())"
    assert int(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout) != held


def test_draws_are_seeded_and_unbiased_for_the_whole_expectation():
    trials = 4000
    probabilities = (1 / torch.arange(1.0, 41)).expand(trials, -1) / (1 / torch.arange(1.0, 41)).sum()
    values = torch.linspace(0, 1, 40)
    weights, words = draw_words(probabilities, [[seed] for seed in range(trials)], 4, 4)
    means = (weights * values[words]).sum(1)
    assert float(means.mean()) == pytest.approx(
        float(probabilities[0] @ values), abs=3 * float(means.std()) / trials**0.5
    )
    assert torch.equal(draw_words(probabilities[:1], [[7]], 4, 4)[1][0], words[7])
