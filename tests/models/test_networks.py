"""The masked LM and the sequence classifier, for each family that has a fast path."""

import numpy as np
import pytest
import torch
import transformers

from causal_ate.networks.masked_lm import MaskedLM
from causal_ate.networks.sequence_classifier import SequenceClassifier
from causal_ate.networks.tokens import Pretrained
from causal_ate.text.masks import Mask
from causal_ate.text.words import NEWEST_RULE
from tiny_models import POSITIONS, tiny_model

CPU = torch.device("cpu")
TEXTS = [
    "Idiot",
    'He said "idiot" and left the meeting early, as he always does.',
    "fill the [MASK] in [SEP] now, a <mask> b <s>x</s>",
    "İstanbul café 😀 DON’T",
    "the report " * 300 + "idiot",
]


def masks_of(text):
    return [Mask(b"", *word, text) for word in NEWEST_RULE.find(text)[-12:]]


MASKS = [mask for text in TEXTS for mask in masks_of(text)]


@pytest.fixture(scope="module", params=["bert", "distilbert", "roberta", "xlm-roberta"])
def family(request):
    return request.param


@pytest.fixture(scope="module")
def mlm_weights(family):
    return Pretrained(*tiny_model(family, transformers.AutoModelForMaskedLM))


@pytest.fixture(scope="module")
def mlm(mlm_weights):
    return MaskedLM(mlm_weights, CPU)


@pytest.fixture(scope="module")
def classifier_weights(family):
    return Pretrained(*tiny_model(family, transformers.AutoModelForSequenceClassification))


def classifier(weights, allow_fast_path=True):
    return SequenceClassifier(weights, ["LABEL_1"], "softmax", CPU, allow_fast_path=allow_fast_path)


def distributions(mlm, masks):
    (rows,), _ = mlm.select(masks, lambda rows, _: (rows,), keep_original=False)
    return rows


def seen_by(network, action):
    """Call `action`, and return the token ids that reach the network's encoder."""
    seen, rows = [], network.encoder.rows
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(network.encoder, "rows", lambda ids, places: seen.extend(ids) or rows(ids, places))
        action()
    return seen


def test_the_fast_masked_lm_equals_the_plain_one(mlm, mlm_weights, monkeypatch):
    # The candidates depend on the tokenizer alone, and XLM-R's take seconds to find.
    monkeypatch.setattr("causal_ate.networks.masked_lm.find_candidates", lambda *_: mlm.candidates)
    plain = MaskedLM(mlm_weights, CPU, allow_fast_path=False)
    assert mlm.encoder is not None
    assert plain.encoder is None
    torch.testing.assert_close(distributions(mlm, MASKS), distributions(plain, MASKS), rtol=1e-4, atol=0)


def test_the_fast_classifier_equals_the_plain_one(classifier_weights):
    words = [["fool", "unwatchable"]] * len(MASKS)
    tuned, plain = (classifier(classifier_weights, t).score_variants(MASKS, words)[0] for t in (True, False))
    assert np.ptp(plain) > 0.01
    np.testing.assert_allclose(tuned, plain, atol=1e-6)


def test_a_short_text_alone_and_beside_long_ones(mlm):
    torch.testing.assert_close(
        distributions(mlm, MASKS[:1])[0], distributions(mlm, MASKS)[0], rtol=1e-4, atol=0
    )


def test_candidates_are_whole_words_other_than_the_original(mlm):
    assert all(NEWEST_RULE.is_one_word(word) for word in mlm.candidates.words)
    rows = distributions(mlm, masks_of("the report"))
    torch.testing.assert_close(rows.sum(1), torch.ones(2))
    assert rows[1, mlm.candidates.index["report"]] == 0 < rows[0, mlm.candidates.index["report"]]


def test_text_that_spells_a_special_token_is_plain_text_to_the_masked_lm(mlm):
    tokenizer = mlm.tokens.tokenizer
    special = set(tokenizer.all_special_ids) - {tokenizer.unk_token_id}
    masked = seen_by(mlm, lambda: mlm.replacements(masks_of(TEXTS[2]), 5))
    assert {tuple(token for token in ids[1:-1] if token in special) for ids in masked} == {
        (tokenizer.mask_token_id,)
    }


def test_a_word_far_into_a_text_is_replaced_in_a_window_and_never_scored(mlm, classifier_weights):
    mask, scorer = MASKS[-1], classifier(classifier_weights)
    (masked,) = seen_by(mlm, lambda: mlm.replacements([mask], 5))
    assert POSITIONS - 2 <= len(masked) <= POSITIONS
    assert masked[-2] == mlm.tokens.tokenizer.mask_token_id
    assert [found.windowed for found in mlm.replacements([MASKS[0], mask], 5)] == [False, True]

    (scored,) = seen_by(scorer, lambda: scorer.score_variants([mask], [["unwatchable"]]))
    assert list(scored[:-1]) == scorer.tokens.tokenizer(mask.passage)["input_ids"][: len(scored) - 1]
    assert POSITIONS - 2 <= len(scored) <= POSITIONS


def test_a_masks_cost_does_not_grow_with_a_text_past_the_window(mlm, classifier_weights, monkeypatch):
    scorer, read = classifier(classifier_weights), []
    for tokens in (mlm.tokens, scorer.tokens):
        encode = tokens.encode
        monkeypatch.setattr(
            tokens, "encode", lambda texts, f=encode: read.extend(map(len, texts)) or f(texts)
        )
    costs = []
    for repeats in (1_000, 90_000):
        text = "the report " * repeats
        mask = Mask(b"", "the", len(text) // 2, len(text) // 2 + 3, text)
        mlm.replacements([mask], 5)
        scorer.score_variants([mask], [["fool"]])
        costs.append(sum(read))
        read.clear()
    assert costs[0] == costs[1] > 0


def test_another_architecture_takes_the_plain_path():
    weights = Pretrained(*tiny_model("electra", transformers.AutoModelForMaskedLM))
    mlm = MaskedLM(weights, CPU)
    (found,) = mlm.replacements(masks_of("the stupid report")[1:2], 1, keep_original=True)
    filled = transformers.pipeline("fill-mask", model=weights.model, tokenizer=weights.tokenizer, top_k=50)
    assert mlm.encoder is None
    assert found.words[0] == next(
        e["token_str"] for e in filled("the [MASK] report") if NEWEST_RULE.is_one_word(e["token_str"])
    )
