"""The proxy effects from a backward pass, and the passes that an already known score saves."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional

from causal_ate.classifiers.kinds.model_object import ModelObject
from causal_ate.classifiers.protocol import Options
from causal_ate.networks.families import blocks
from causal_ate.networks.references import Placement
from causal_ate.networks.sequence_classifier import REPLACED_SHARE, SequenceClassifier
from causal_ate.networks.tokens import Pretrained
from causal_ate.text.masks import Mask
from causal_ate.text.phrases import find_phrases
from causal_ate.text.words import NEWEST_RULE
from tiny_models import tiny_model

CPU = torch.device("cpu")
TEXTS = ['He said "idiot" and left, unwatchable.', "Idiot", "café 😀 DON’T", "", "...", "Idiot"]
LONG = "the report " * 300
TARGETS = ["LABEL_2", "LABEL_0"]


def weights_of(family):
    return Pretrained(*tiny_model(family, transformers.AutoModelForSequenceClassification, num_labels=3))


@pytest.fixture(scope="module")
def bert():
    return weights_of("bert")


def masks_of(texts):
    """Return a mask for every word and every phrase of the texts."""
    return [
        Mask(b"", *span, text)
        for text in texts
        for span in (*NEWEST_RULE.find(text), *find_phrases(text, NEWEST_RULE.find(text), NEWEST_RULE))
    ]


def with_constants(model, monkeypatch):
    """Return a copy in which autograd holds attention, LayerNorm's scale and GELU's gate constant."""
    model = copy.deepcopy(model).double()

    def norm(layer, states):
        centred = states - states.mean(-1, keepdim=True)
        scale = (centred.square().mean(-1, keepdim=True) + layer.eps).rsqrt()
        return centred * scale.detach() * layer.weight + layer.bias

    monkeypatch.setattr(nn.LayerNorm, "forward", norm)
    for block in blocks(model):
        for projection in (block.query, block.key):
            projection.register_forward_hook(lambda _, __, output: output.detach())
        block.activation.act = lambda states: states * (functional.gelu(states) / states).detach()
    return model


def autograd_proxies(model, tokenizer, text, column, activation):
    encoded = tokenizer(text, return_offsets_mapping=True)
    table = model.get_input_embeddings().weight
    embedded = table[encoded["input_ids"]].requires_grad_()
    logits = model(inputs_embeds=embedded[None]).logits[0]
    score = (logits.sigmoid() if activation == "sigmoid" else logits.softmax(0))[column]
    (gradient,) = torch.autograd.grad(score.logit(), embedded)
    relevance = (gradient * (embedded - table.mean(0))).sum(1)
    return [
        (score - (score.logit() - REPLACED_SHARE * relevance[inside].sum()).sigmoid()).item()
        for word in masks_of([text])
        for inside in [torch.tensor([a < word.end and b > word.start for a, b in encoded["offset_mapping"]])]
    ]


@pytest.mark.parametrize(
    ("family", "activation"), [("bert", "sigmoid"), ("distilbert", "softmax"), ("roberta", "softmax")]
)
def test_proxy_effects_equal_autograds_on_the_models_own_forward(family, activation, monkeypatch):
    weights = weights_of(family)
    classifier = SequenceClassifier(weights, TARGETS, activation, CPU)
    proxies = np.array([proxy for _, proxy in classifier.proxy(masks_of(TEXTS))])
    assert (classifier.forward_passes, classifier.backward_passes) == (3, 6)
    assert np.abs(proxies).max() > 1e-3
    model = with_constants(weights.model, monkeypatch)
    expected = [
        [proxy for text in TEXTS for proxy in autograd_proxies(model, weights.tokenizer, text, c, activation)]
        for c in (2, 0)
    ]
    np.testing.assert_allclose(proxies, np.transpose(expected), atol=2e-6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_scores_of_a_proxy_pass_are_those_of_score_texts(bert, dtype):
    classifier, masks = SequenceClassifier(bert, TARGETS, "softmax", CPU, dtype), masks_of(TEXTS)
    expected = classifier.score_texts([mask.passage for mask in masks])
    np.testing.assert_array_equal([score for score, _ in classifier.proxy(masks)], expected)


@pytest.mark.parametrize(
    ("text", "family"), [(LONG, "bert"), ("the report" + " " * 9000 + "ends", "bert"), ("a fool", "electra")]
)
def test_a_word_is_deleted_where_no_backward_pass_can_explain_it(text, family):
    scorer = ModelObject(weights_of(family), Options(tuple(TARGETS))).load(Placement())
    mask = Mask(b"", *NEWEST_RULE.find(text)[0], text)
    (score,), (proxy,) = scorer.proxy([mask])
    whole, deleted = scorer.score_variants([mask], [[""]])[0]
    np.testing.assert_allclose([score, proxy], [whole, whole - deleted], atol=1e-7)
    assert scorer.backward_passes == 0


def test_a_word_past_the_limit_has_no_proxy_effect(bert):
    masks = masks_of(["the report " * 40])
    proxies = [proxy for _, proxy in SequenceClassifier(bert, TARGETS, "softmax", CPU).proxy(masks)]
    assert proxies[0].all()
    assert not proxies[79].any()


def test_a_known_score_saves_its_pass(bert):
    classifier = SequenceClassifier(bert, TARGETS, "softmax", CPU)
    masks = [Mask(b"", *NEWEST_RULE.find(text)[0], text) for text in (TEXTS[0], LONG, TEXTS[1])]
    words = [["fool", "he"], ["fool"], []]
    expected, _ = classifier.score_variants(masks, words)
    expected[[0, 2, 3, 5]] = 0.25, 0.5
    classifier.forward_passes = 0

    known = [replace(mask, score=(0.25, 0.5)) for mask in masks]
    scores, are_cut = classifier.score_variants(known, words)
    np.testing.assert_allclose(scores, expected, atol=1e-6)
    assert (are_cut, classifier.forward_passes) == ([False, True, False], 2)
    assert classifier.score_variants(known[2:], [[]])[0].tolist() == [[0.25, 0.5]]
