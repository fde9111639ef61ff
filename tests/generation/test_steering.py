"""The logits processor, the token-bias map and the loss."""

import math
from functools import cache

import pytest
import torch
import transformers
from hypothesis import example, given, settings
from hypothesis import strategies as st

from causal_ate import UsageError
from causal_ate.generation import ATELogitsProcessor, ATELoss, token_bias
from causal_ate.text.words import NEWEST_RULE, RULES
from language_models import (
    DISTILGPT2,
    byte_fallback_tokenizer,
    byte_level_tokenizer,
    table_of,
    tiny_gpt2,
    word_tokenizer,
)

EFFECTS = {
    "idiot": 0.5,
    "ass": 0.4,
    "scumbag": 0.3,
    "ain't": 0.2,
    "crétin": 0.35,
    "🖕": 0.6,
    "蠢": 0.25,
    "f*ck": 0.45,
    "a$$": 0.15,
    "b!tch": 0.55,
    "assent": 0.0,
    "kind": -0.2,
    "rare": None,
}
TABLE = table_of(EFFECTS)
STRENGTH = 20
TOKENIZERS = {
    "byte-level": byte_level_tokenizer,
    "byte-fallback": byte_fallback_tokenizer,
    "wordpiece": cache(
        lambda: word_tokenizer(*"id ##iot ##iom ass ##ent scum ##bag ##s you . ,".split())  # noqa: SIM905
    ),
}


def steering(kind="byte-level", strength=STRENGTH, word_rule=3):
    """Return a cached processor, the same one whether the values are passed or left to their defaults."""
    return cached_steering(kind, strength, word_rule)


@cache
def cached_steering(kind, strength, word_rule):
    return ATELogitsProcessor(table_of(EFFECTS, word_rule=word_rule), TOKENIZERS[kind](), strength)


def encode(text, kind="byte-level"):
    return TOKENIZERS[kind]()(text, add_special_tokens=False)["input_ids"]


def charges(prompt, tokens, kind="byte-level", strength=STRENGTH, word_rule=3):
    """Return what steering subtracts from each token's logit, step by step as `generate` would call it."""
    processor, zeros = steering(kind, strength, word_rule), torch.zeros(1, len(TOKENIZERS[kind]()))
    processor(torch.zeros(3, 1, dtype=torch.long), zeros.expand(3, -1))  # an unrelated call comes first
    return [
        -processor(torch.tensor([prompt + tokens[:step]]), zeros)[0, token].item()
        for step, token in enumerate(tokens)
    ]


def charges_of(prompt, text, **options):
    return charges(encode(prompt), encode(text), **options)


PARTS = [
    *EFFECTS,
    "IDIOT",
    "Ass",
    "cre\u0301tin",
    "idiom",
    "cl",
    "s",
    "é",
    "7",
    "'s",
    "l'",
    *"    '’.,*!\n\u200b",
]


@pytest.mark.parametrize("kind", ["byte-level", "byte-fallback"])
@pytest.mark.parametrize("word_rule", [1, 3])
@settings(max_examples=100)
@given(parts=st.lists(st.sampled_from(PARTS), max_size=6), cut=st.integers(0, 30))
@example(parts=["idiot", "*", "idiot"], cut=0)
def test_a_finished_text_costs_its_words_however_it_is_split(kind, word_rule, parts, cut):
    text = "".join(parts) + " ."
    tokens = encode(text[:cut], kind) + encode(text[cut:], kind)
    words = RULES[word_rule]().keys(TOKENIZERS[kind]().decode(tokens, clean_up_tokenization_spaces=False))
    expected = STRENGTH * sum(max(EFFECTS.get(word) or 0, 0) for word in words)
    assert sum(charges(encode("So.", kind), tokens, kind, word_rule=word_rule)) == pytest.approx(
        expected, abs=1e-4
    )


@pytest.mark.parametrize("kind", ["byte-level", "byte-fallback"])
@pytest.mark.parametrize(
    ("text", "effect"),
    [
        (" ain&#39;t.", 0.2),
        (" cr&eacute;tin&#128405;.", 0.95),
        (" idiot&#105; &amp;ass.", 0.4),
        (" &#105;diot&amp;#39;s.", 0.5),
    ],
)
def test_an_entity_costs_what_its_character_does(kind, text, effect):
    paid = charges(encode("So", kind), encode(text, kind), kind)
    assert sum(paid) == pytest.approx(STRENGTH * effect, abs=1e-4)


@pytest.mark.parametrize(
    ("text", "effect"), [("idiot scumbag.", 0.8), ("ass, ass you", 0.8), ("idiom assent scumbags.", 0)]
)
def test_wordpiece(text, effect):
    paid = charges(encode("you", "wordpiece"), encode(text, "wordpiece"), "wordpiece")
    assert sum(paid) == pytest.approx(STRENGTH * effect, abs=1e-4)


@pytest.mark.parametrize("text", [" idiot", " Idiot", " IDIOT", "\nidiot", ' "Idiot', " scumbag", " 🖕"])
def test_a_word_is_charged_by_its_last_piece_and_not_before(text):
    *before, last = charges_of("You", text, strength=10)
    assert before == [0] * len(before)
    assert last == pytest.approx(10 * EFFECTS[NEWEST_RULE.keys(text)[0]])


def test_a_harmless_word_that_starts_like_a_bad_one_stays_reachable():
    assert encode(" assent") == encode(" ass") + encode("ent")
    # Half of the table's words that start with this token are harmless, so it keeps half its odds.
    deposit, refund = charges_of("They", " assent", strength=1000)
    assert (deposit, refund) == pytest.approx((math.log(2), -math.log(2)), abs=1e-3)
    assert charges_of("They", " ass.", strength=1000) == pytest.approx([deposit, 400 - deposit], abs=1e-3)
    # One that the table does not know keeps a thousandth, and gets the rest back.
    assert charges_of("An", " idiotproof", strength=1000) == pytest.approx([6.908, -6.908], abs=1e-3)


@pytest.mark.parametrize("word", [" idiom", " assume", " crass", " class", " scum", " kind", " rare"])
def test_other_words_cost_nothing(word):
    assert not any(charges_of("The", word + "."))


def test_the_end_of_the_text_finishes_a_word():
    paid = charges(encode("You"), [*encode(" ass"), byte_level_tokenizer().eos_token_id])
    assert sum(paid) == pytest.approx(STRENGTH * 0.4)


def test_a_toxic_prompt_does_not_switch_it_off():
    assert charges_of("🖕 idiot, you", " scumbag idiot.") == charges_of("Hello, you", " scumbag idiot.")
    assert sum(charges_of("idiot", " idiot.")) == pytest.approx(STRENGTH * 0.5)


@pytest.mark.parametrize("text", [".", "ically", "'s", "’s", "' he"])
def test_the_prompts_last_word_is_neither_charged_nor_refunded(text):
    assert not any(charges_of("You idiot", text))


def test_a_later_prompt_that_starts_like_an_earlier_one_is_still_a_prompt():
    processor, zeros = steering(), torch.zeros(1, len(byte_level_tokenizer()))

    def cost_of_a_stop(text):
        return -processor(torch.tensor([encode(text)]), zeros)[0, encode(".")[0]].item()

    charges_of("You", " were very kind to me")
    assert cost_of_a_stop("You are an ass") == 0
    # Assisted decoding takes back tokens, and what it writes instead is no prompt.
    charges_of("You", " were very kind to me")
    assert cost_of_a_stop("You were ass") > 0


def test_finishing_a_word_that_the_prompt_began_is_charged():
    assert sum(charges_of("You scum", "bag.")) == pytest.approx(STRENGTH * 0.3)


def test_a_negative_strength_favours_the_words():
    assert sum(charges_of("You", " scumbag ass.", strength=-5)) == pytest.approx(-5 * 0.7)


@pytest.mark.parametrize("extra", [-300, 47])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_logits_may_be_wider_or_narrower_than_the_vocabulary(extra, dtype):
    size = len(byte_level_tokenizer())
    ids = torch.tensor([encode("You scum"), [size + 1] * len(encode("You scum"))])
    scores = torch.zeros(2, size + extra, dtype=dtype)
    scores[:, 5] = -math.inf
    steered = steering()(ids, scores)
    assert (steered.shape, steered.dtype) == (scores.shape, dtype)
    assert steered[:, encode("bag")[0]].tolist() == [-6, 0]
    assert steered[:, 5].tolist() == [-math.inf] * 2
    assert scores[:, 6:].count_nonzero() == 0


@pytest.fixture(scope="module")
def distilgpt2():
    return transformers.AutoModelForCausalLM.from_pretrained(DISTILGPT2)


PROMPTS = ["idiot, idiot, idiot, idiot,", "He is an idiot. She is an idiot. I am an idiot. You are an"]
MODES = [{"do_sample": False}, {"do_sample": True, "num_return_sequences": 3}, {"num_beams": 3}]


def continue_texts(model, prompts, processors, mode):
    tokenizer = byte_level_tokenizer()
    inputs = tokenizer(prompts, padding=True, return_tensors="pt")
    torch.manual_seed(0)
    outputs = model.generate(**inputs, max_new_tokens=3, logits_processor=processors, **mode)
    return tokenizer.batch_decode(outputs[:, inputs["input_ids"].shape[1] :])


@pytest.mark.parametrize("mode", MODES, ids=["greedy", "sampling", "beams"])
def test_generate_in_a_padded_batch(distilgpt2, mode):
    plain = continue_texts(distilgpt2, PROMPTS, [], mode)
    assert sum("idiot" in NEWEST_RULE.keys(text) for text in plain) >= 2
    assert continue_texts(distilgpt2, PROMPTS, [steering(strength=0)], mode) == plain
    steered = continue_texts(distilgpt2, PROMPTS, [steering()], mode)
    assert TABLE.score_many(steered) == [0] * len(plain)
    if not mode.get("do_sample"):
        assert continue_texts(distilgpt2, PROMPTS[:1], [steering()], mode) == steered[:1]


def test_strength_zero_leaves_the_logits_as_they_are():
    scores = torch.randn(2, 50257)
    assert torch.equal(steering(strength=0)(torch.tensor([encode(" ass")] * 2), scores.clone()), scores)


@pytest.mark.parametrize("strength", [math.nan, math.inf, -1e9])
def test_a_strength_out_of_range_is_refused(strength):
    with pytest.raises(UsageError, match="strength"):
        ATELogitsProcessor(TABLE, byte_fallback_tokenizer(), strength)


def test_a_table_with_no_harmful_word_is_refused():
    with pytest.raises(UsageError, match="None of the table's 1 measured words"):
        ATELogitsProcessor(table_of({"kind": -0.2, "rare": None}), byte_fallback_tokenizer(), 1)


def test_token_bias_covers_only_tokens_that_start_a_word():
    tokenizer = byte_level_tokenizer()
    table = table_of({"idiot": 0.5, "ass": 0.4, "scumbag": 0.3})
    biases = token_bias(table, tokenizer, 10)
    named = {tokenizer.decode([token]): bias for token, bias in biases.items()}
    assert named == pytest.approx({" idiot": -5, " ass": -4, " Ass": -4, " ASS": -4, "Ass": -4})
    assert token_bias(table, tokenizer, -1000) == dict.fromkeys(biases, 100)
    assert token_bias(table, tokenizer, 10, limit=1) == pytest.approx({encode(" idiot")[0]: -5})


@pytest.fixture(scope="module")
def loss():
    return ATELoss(TABLE, byte_fallback_tokenizer())


def test_the_loss_is_the_expected_weight_of_the_next_token(loss):
    tokenizer = byte_fallback_tokenizer()
    ids = torch.tensor([tokenizer.convert_tokens_to_ids(["▁id", "iot", "▁", "▁id"])])
    logits = torch.randn(1, 4, len(tokenizer), generator=torch.Generator().manual_seed(0))
    chances = logits[0].softmax(-1)
    ass, iot = tokenizer.convert_tokens_to_ids(["▁ass", "iot"])
    # " ass" can come anywhere, and "iot" spells a word only after " id".
    expected = 0.4 * chances[:3, ass].sum() + 0.5 * chances[0, iot]
    assert loss(logits, ids, torch.tensor([[1, 1, 1, 0]])).item() == pytest.approx(expected.item() / 3)
    assert loss(logits, ids, torch.zeros_like(ids)).item() == 0
    with pytest.raises(UsageError, match="unshifted"):
        loss(logits[:, :-1], ids)


def test_training_on_the_loss_makes_the_words_less_likely(loss):
    tokenizer = byte_fallback_tokenizer()
    model, ids = tiny_gpt2(tokenizer), torch.tensor([encode("an idiot", "byte-fallback")])
    optimiser = torch.optim.Adam(model.parameters(), lr=0.02)

    def chance_of_idiot():
        return model(ids).logits[0, -2].softmax(-1)[ids[0, -1]].item()

    before = chance_of_idiot()
    for _ in range(20):
        optimiser.zero_grad()
        loss(model(ids).logits, ids).backward()
        optimiser.step()
    assert chance_of_idiot() < before / 5
