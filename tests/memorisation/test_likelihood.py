"""The log-likelihood of texts under a checkpoint, and how checkpoints are named, loaded and freed."""

import math
import re
import weakref

import pytest
import torch

from causal_ate.errors import UsageError
from causal_ate.memorisation import checkpoints
from causal_ate.memorisation.checkpoints import ROLE, CheckpointCache, LikelihoodModel, check_checkpoint
from causal_ate.memorisation.request import parse_checkpoints
from causal_ate.networks.loading import load_uncached, resolve
from made_checkpoints import POSITIONS, START, plain_log_likelihoods, save_checkpoint

TEXTS = ["a", "Two words", "Some more", "it spells <|endoftext|> out", "z" * (POSITIONS - 1), "and ten more"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_checkpoint(tmp_path_factory.mktemp("checkpoint"), seed=0)


def reference_to(folder):
    return resolve(str(folder), ROLE)


def scorer_of(pretrained):
    return LikelihoodModel(pretrained, "the model", torch.device("cpu"))


@pytest.fixture
def pretrained(folder):
    return load_uncached(reference_to(folder), ROLE, torch.float32)


def test_batches_give_what_single_texts_give(folder, pretrained):
    values, tokens, windowed = zip(*scorer_of(pretrained).score(TEXTS), strict=True)
    assert values == pytest.approx(plain_log_likelihoods(folder, TEXTS), rel=1e-5)
    assert list(tokens) == [len(text) for text in TEXTS]
    assert not any(windowed)


@pytest.mark.parametrize("length", [POSITIONS, POSITIONS + 1, 5 * POSITIONS])
def test_windows_score_every_token_once(pretrained, length):
    """A model that sees only the last token loses nothing to a window, so the sum is known."""
    model, tokenizer = pretrained
    model.transformer.wpe.weight.zero_()
    model.transformer.h[0].attn.c_proj.weight.zero_()
    text = ("the quick brown fox jumps over a lazy dog " * 6)[:length]
    ids = torch.tensor([START, *tokenizer(text).input_ids])
    expected = model(ids[:-1, None]).logits[:, 0].log_softmax(-1).gather(1, ids[1:, None]).sum().item()
    assert scorer_of(pretrained).score([text]) == [(pytest.approx(expected, rel=1e-5), length, True)]


def test_half_precision_is_near(folder):
    scorer = scorer_of(load_uncached(reference_to(folder), ROLE, torch.bfloat16))
    values, exact = (
        [score.log_likelihood for score in scorer.score(TEXTS)],
        plain_log_likelihoods(folder, TEXTS),
    )
    assert values == pytest.approx(exact, rel=0.02)
    assert values != pytest.approx(exact, rel=1e-5)


def test_a_diverged_checkpoint_is_named(pretrained):
    pretrained.model.transformer.ln_f.bias.fill_(math.nan)
    with pytest.raises(UsageError, match="the model gives 'a' a log-likelihood of nan"):
        scorer_of(pretrained).score(["a"])


@pytest.mark.parametrize("in_a_cycle", [False, True])
def test_a_checkpoint_is_freed_before_the_next_is_loaded(tmp_path, monkeypatch, folder, in_a_cycle):
    loaded = []

    def watched(*arguments):
        assert not any(model() for model in loaded)
        pretrained = load_uncached(*arguments)
        pretrained.model.cycle = [pretrained.model] * in_a_cycle
        loaded.append(weakref.ref(pretrained.model))
        return pretrained

    monkeypatch.setattr(checkpoints, "load_uncached", watched)
    slot, other = CheckpointCache(), save_checkpoint(tmp_path, seed=1)
    for each in (folder, folder, other):
        with slot.holding(reference_to(each), "cpu", "float32"):
            slot.score(TEXTS)
    assert len(loaded) == 2


def test_a_masked_lm_is_refused(tiny_mlm):
    with pytest.raises(UsageError, match=r"`checkpoint` .* causal language model"):
        check_checkpoint(reference_to(tiny_mlm), "float32")


@pytest.mark.parametrize(
    ("lost", "message"), [("tokenizer*", "no tokenizer files"), ("*.safetensors", "cannot be loaded")]
)
def test_an_incomplete_folder_is_refused(tmp_path, lost, message):
    save_checkpoint(tmp_path, seed=0)
    for file in tmp_path.glob(lost):
        file.unlink()
    with pytest.raises(UsageError, match=message):
        check_checkpoint(reference_to(tmp_path), "float32")


def test_a_hub_revision_is_pinned_to_its_commit():
    name = "distilbert/distilgpt2"
    assert re.fullmatch("[0-9a-f]{40}", resolve(name, ROLE, revision="main").revision)
    with pytest.raises(UsageError, match="did not give its revision step7"):
        resolve(name, ROLE, revision="step7")


def test_checkpoints_are_named_by_step():
    assert parse_checkpoints(["20, 010=org/model@step{step}", "0=start"]) == (
        (0, "start", None),
        (10, "org/model", "step010"),
        (20, "org/model", "step20"),
    )


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["run/checkpoint-10"], "is not STEPS=MODEL"),
        (["0=a"], "two or more steps"),
        (["0=a", "0=b"], "duplicate step, 0"),
        (["0,10=run/last"], "for both step 0 and step 10"),
        (["0=a", "1=.@main"], "has no revisions"),
        ([",".join(map(str, range(1_001))) + "=run/{step}"], "limit is 1,000"),
    ],
)
def test_unusable_checkpoint_flags(values, message):
    with pytest.raises(UsageError, match=message):
        parse_checkpoints(values)
