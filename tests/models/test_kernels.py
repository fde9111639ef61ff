"""Each way of running a model gives the same numbers, and leaves the model as it was."""

import copy

import numpy as np
import pytest
import torch
import transformers
from torch.nn import functional

from causal_ate.networks import devices, kernels, packing
from causal_ate.networks.batching import TOKEN_BUDGETS, Batcher
from causal_ate.networks.masked_lm import MaskedLM
from causal_ate.networks.sequence_classifier import SequenceClassifier
from causal_ate.networks.tokens import Pretrained
from causal_ate.text.masks import Mask
from causal_ate.text.words import NEWEST_RULE
from tiny_models import example_rows, tiny_model

CPU = torch.device("cpu")
TEXTS = ["Idiot", *(text for text, _ in example_rows()[:20]), "the report " * 300]
MASKS = [Mask(b"", *word, text) for text in TEXTS[:-1] for word in NEWEST_RULE.find(text)]
needs_onednn = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch lacks oneDNN")


@pytest.fixture
def weights():
    return Pretrained(*tiny_model("bert", transformers.AutoModelForSequenceClassification))


def classifier(weights, dtype=torch.float32, allow_fast_path=True):
    return SequenceClassifier(weights, ["LABEL_1"], "softmax", CPU, dtype, allow_fast_path)


def scores_and_proxies(weights):
    network = classifier(weights)
    return np.concatenate([network.score_texts(TEXTS), *zip(*network.proxy(MASKS), strict=True)])


@needs_onednn
def test_both_kernels_agree(weights, monkeypatch):
    found = []
    for choice in (False, True):
        monkeypatch.setattr(kernels, "onednn_is_faster", lambda _, choice=choice: choice)
        found.append(scores_and_proxies(weights))
    np.testing.assert_allclose(*found, atol=1e-6)


@needs_onednn
def test_onednn_meets_few_shapes(monkeypatch):
    shapes, product = set(), kernels.onednn_product
    monkeypatch.setattr(kernels, "onednn_is_faster", lambda _: True)
    monkeypatch.setattr(kernels, "onednn_product", lambda x, *rest: shapes.add(x.shape) or product(x, *rest))
    dense = kernels.Dense(torch.ones(3, 4), None, CPU, torch.float32)
    assert all(dense(torch.ones(count, 4)).shape == (count, 3) for count in range(1, 257))
    assert len(shapes) <= 4


def test_the_trial_falls_back_and_restores_the_threads(monkeypatch):
    threads = torch.get_num_threads()
    monkeypatch.setattr(kernels, "onednn_product", lambda *_: torch.ops.mkldnn._no_such_operator)
    assert not kernels.onednn_is_faster.__wrapped__(torch.float32)
    assert torch.get_num_threads() == threads


def test_bfloat16_is_fast_only_with_instructions(monkeypatch):
    for name in ("_is_avx512_bf16_supported", "_is_amx_tile_supported"):
        monkeypatch.setattr(torch.cpu, name, lambda: False)
    assert not devices.has_fast_bfloat16()


def test_auto_never_means_mps(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert (devices.resolve_device_name("auto"), devices.resolve_device_name("mps")) == ("cpu", "mps")


def varlen_by_hand(query, key, value, query_bounds, key_bounds, longest_query, longest_key):
    assert query_bounds.dtype == key_bounds.dtype == torch.int32
    lengths = query_bounds.diff().tolist()
    assert longest_query == longest_key == max(lengths)
    parts = (states.transpose(0, 1).split(lengths, 1) for states in (query, key, value))
    return torch.cat(list(map(functional.scaled_dot_product_attention, *parts)), 1).transpose(0, 1)


@pytest.mark.parametrize("varlen", [None, varlen_by_hand])
def test_a_gpus_attention_equals_a_cpus(weights, monkeypatch, varlen):
    expected = scores_and_proxies(weights)
    monkeypatch.setattr(packing, "_CPU_MAX_PADDING_RATIO", packing._GPU_MAX_PADDING_RATIO)
    monkeypatch.setattr(packing, "_varlen_kernel", lambda *_: varlen)
    np.testing.assert_allclose(scores_and_proxies(weights), expected, atol=1e-6)


def test_a_proxy_pass_never_waits_for_the_device(weights, monkeypatch):
    """A tensor on the meta device has no values, so any read by the host raises."""
    monkeypatch.setitem(TOKEN_BUDGETS, "meta", 200)
    on_meta = SequenceClassifier(weights, ["LABEL_1"], "softmax", torch.device("meta"), torch.float16)
    with pytest.raises(NotImplementedError, match="meta tensor") as raised:
        on_meta.proxy(MASKS)
    assert ".cpu()" in str(raised.traceback[-1].statement)


def test_a_batch_is_one_group_unless_padding_would_blow_it_up():
    assert packing.split_by_length(range(5, 90), 4) == [slice(0, 85)]
    assert packing.split_by_length([8] * 100 + [500, 512], 4) == [slice(0, 100), slice(100, 102)]
    assert packing.split_by_length([3, 3, 4, 2]) == [slice(0, 2), slice(2, 3), slice(3, 4)]


def test_overlapping_batches_start_before_the_last_text_is_read():
    batcher, events = Batcher(CPU, overlap=True), []
    batcher.budget = 100

    def forward(batch):
        events.append("run")
        return torch.tensor(batch), torch.tensor(batch)

    lengths = (events.append("read") or 10 + index % 7 for index in range(50))
    assert batcher.run(forward, lengths)[0].tolist() == list(range(50))
    assert events.index("run") < 12


def test_overlap_loses_no_mask_that_shares_a_pass():
    mlm = MaskedLM(Pretrained(*tiny_model("bert", transformers.AutoModelForMaskedLM)), CPU)
    masks = [Mask(b"", *word, text) for text in TEXTS[:3] * 2 for word in NEWEST_RULE.find(text)]
    expected = mlm.select(masks, lambda rows, _: (rows,), False)
    mlm.batcher = Batcher(CPU, overlap=True)
    mlm.batcher.budget = 100
    torch.testing.assert_close(mlm.select(masks, lambda rows, _: (rows,), False), expected)


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_a_decoder_with_no_pad_token_runs_in_batches(family):
    model, tokenizer = tiny_model(family, transformers.AutoModelForSequenceClassification)
    model.config.pad_token_id = None
    texts, sizes = ["the report", "you idiot", "the fool", "a"], []
    with torch.no_grad():
        alone = [
            model(torch.tensor([tokenizer(text)["input_ids"]])).logits.softmax(1)[0, 1] for text in texts
        ]
    model.score.register_forward_hook(lambda _, __, output: sizes.append(len(output)))
    np.testing.assert_allclose(
        classifier(Pretrained(model, tokenizer)).score_texts(texts)[:, 0], alone, atol=1e-6
    )
    assert max(sizes) > 1
    assert model.config.pad_token_id is None


@pytest.mark.parametrize("allow_fast_path", [True, False])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_model_in_training_is_scored_without_dropout_and_left_alone(weights, dtype, allow_fast_path):
    expected = classifier(weights, dtype, allow_fast_path).score_texts(TEXTS)
    model = weights.model.train().requires_grad_()
    before = copy.deepcopy(model.state_dict())
    network = classifier(weights, dtype, allow_fast_path)
    network.proxy(MASKS)
    np.testing.assert_array_equal(network.score_texts(TEXTS), expected)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model.training
    assert all(parameter.requires_grad and parameter.grad is None for parameter in model.parameters())


def test_a_layer_of_the_users_own_takes_the_plain_path(weights):
    class Doubled(torch.nn.Linear):
        def forward(self, states):
            return 2 * super().forward(states)

    weights.model.classifier = Doubled(32, 2).eval()
    assert classifier(weights).encoder is None


def test_half_precision_keeps_rotary_frequencies():
    model, tokenizer = tiny_model("llama", transformers.AutoModelForSequenceClassification)
    half = classifier(Pretrained(model, tokenizer), torch.bfloat16).model
    assert half.dtype == torch.bfloat16
    assert torch.equal(half.model.rotary_emb.inv_freq, model.model.rotary_emb.inv_freq)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_keeps_in_float32_what_transformers_does(tmp_path, dtype):
    sizes = {"d_ff": 16, "d_kv": 8, "decoder_start_token_id": 0, "eos_token_id": 3}
    model, tokenizer = tiny_model("t5", transformers.AutoModelForSequenceClassification, **sizes)
    model.save_pretrained(tmp_path)
    theirs = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path, dtype=dtype)
    ours = classifier(Pretrained(model, tokenizer), dtype).model
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
    assert len({weight.dtype for weight in ours.parameters()}) == 1 + (dtype == torch.float16)
