"""Tokens that are joined from a text's cached chunks equal those of tokenising each whole string."""

import copy
import random

import pytest
import torch
import transformers
from tokenizers import normalizers, pre_tokenizers

from causal_ate.networks.masked_lm import MaskedLM
from causal_ate.networks.passages import Variants, Windows
from causal_ate.networks.tokens import InputTokens, Pretrained, Tokens, share_room
from causal_ate.text.masks import Mask
from causal_ate.text.words import NEWEST_RULE
from tiny_models import example_tokenizer, tiny_model

PARTS = [
    *("the", "report", "Idiot", "STUPID", "I", "didn't", "DON’T"),
    *("'s", "'", "unwatchable", "42", "café", "İstanbul"),
    *("ΟΔΟΣ", "ǅ", "ß", "ﬁ", "¨", "漢字", "ไทย"),
    *('"', ",", "...", "!", "#", "@", "-", "_", "▁", "Ġ", "##"),
    *("😀", "👩‍👩‍👧", "🇫🇷", "1️⃣"),
    *("[MASK]", "[SEP]", "[UNK]", "<mask>", "<s>", "</s>", "<unk>"),
    *"\n\t\x00\x1c\x85\xa0\u0301\u0600\u200b\u200d\u2009\u3000\ufe0f\ufffd",
    "  ",
    "x" * 120,
]
REPLACEMENTS = ["fool", "unwatchable", "s", "didn't", "ı", "é", "漢", "😀", "7", "white people", ""]


def joining_tokenizer():
    """Return a tokenizer that makes one word of "the report", and so looks across a space."""
    tokenizer = example_tokenizer()
    tokenizer.backend_tokenizer.normalizer = normalizers.Replace("e r", "x")
    return tokenizer


@pytest.fixture(scope="module", params=["bert", "distilbert", "roberta", "xlm-roberta", "joining"])
def weights(request):
    joining = request.param == "joining"
    model, tokenizer = tiny_model("bert" if joining else request.param, transformers.AutoModel, width=4)
    weights = Pretrained(model, joining_tokenizer() if joining else tokenizer)
    assert InputTokens(weights).cuts_at_spaces != joining
    return weights


@pytest.fixture(scope="module")
def tokens(weights):
    return Tokens(weights)


def random_text(generator, parts):
    return "".join(generator.choice(PARTS) + generator.choice(["", " ", " "]) for _ in range(parts))


@pytest.mark.parametrize("side", ["right", "left"])
def test_variants_are_the_tokenizers_own_for_the_spliced_strings(weights, side):
    tokenizer = copy.copy(weights.tokenizer)
    tokenizer.truncation_side = side
    tokens, generator = InputTokens(Pretrained(weights.model, tokenizer)), random.Random(0)
    reader, limit = Variants(tokens), len(tokens.frame(())) + tokens.room
    gap = " " * 3 * tokens.reach
    texts = [random_text(generator, parts) for parts in [7] * 100 + [60] * 15 + [700] * 3]
    for text in [*texts, f"the{gap}idiot{gap}report", f"the {'x' * 2 * tokens.reach} report"]:
        found = NEWEST_RULE.find(text)
        for word in generator.sample(found, min(len(found), 4)) + found[:1] + found[-1:]:
            mask, words = Mask(b"", *word, text), generator.sample(REPLACEMENTS, generator.randrange(4))
            strings = [text, *map(mask.spliced, words)]
            expected = tokenizer(strings, truncation=True, max_length=limit)["input_ids"]
            variants, is_cut = reader.tokenise(mask, words)
            assert [list(tokens.frame(ids)) for ids in variants] == expected
            assert tokens.read(strings) == variants
            assert is_cut == (len(tokenizer(text, verbose=False)["input_ids"]) > limit)


@pytest.mark.parametrize(("family", "swallowed"), [("bert", None), ("roberta", " ")])
def test_the_masked_lm_reads_each_side_as_it_is_alone(family, swallowed):
    mlm = MaskedLM(Pretrained(*tiny_model(family, transformers.AutoModelForMaskedLM)), torch.device("cpu"))
    generator, tokens = random.Random(0), mlm.tokens
    for parts in [*range(80), 700]:
        text, reader = random_text(generator, parts), Windows(tokens)
        for word in NEWEST_RULE.find(text)[::7]:
            mask = Mask(b"", *word, text)
            sides = mask.sides(tokens.reach)
            left, right = tokens.encode([sides[0].rstrip(swallowed), sides[1]])
            before, after = share_room(len(left), len(right), tokens.room - 1)
            ids = tokens.frame((*left[len(left) - before :], tokens.tokenizer.mask_token_id, *right[:after]))
            windowed = before + after < len(left) + len(right) or tokens.reach in map(len, sides)
            assert mlm._input(*reader.around(mask)) == ((ids, len(tokens.prefix) + before), windowed)


def test_any_span_has_the_tokens_that_it_has_alone(tokens):
    generator = random.Random(0)
    for _ in range(100):
        text = random_text(generator, 20)
        passage = Windows(tokens).around(Mask(b"", "", 0, 1, text))[0].passage
        for _ in range(10):
            start, end = sorted(generator.choices(range(len(text) + 1), k=2))
            (alone,) = tokens.encode([text[start:end]])
            assert passage.ids(start, end) == alone


@pytest.mark.parametrize("parts", [10, 300])
def test_every_token_that_is_read_has_a_span(weights, parts):
    tokens, text = InputTokens(weights), random_text(random.Random(0), parts)
    assert len(tokens.spans(text)) == len(tokens.read([text])[0])


@pytest.mark.parametrize(
    "change",
    [
        lambda tokenizer: tokenizer.add_tokens(["the report"]),
        lambda tokenizer: setattr(tokenizer.backend_tokenizer, "pre_tokenizer", pre_tokenizers.Punctuation()),
    ],
)
def test_a_tokenizer_that_may_join_words_is_not_cut(change):
    model, tokenizer = tiny_model("bert", transformers.AutoModel)
    change(tokenizer)
    assert not Tokens(Pretrained(model, tokenizer)).cuts_at_spaces


def test_the_tokenizers_own_options_are_neither_used_nor_changed():
    model, tokenizer = tiny_model("bert", transformers.AutoModel)
    tokenizer("the", padding="max_length", truncation=True, max_length=4)
    before = tokenizer.backend_tokenizer.to_str()
    assert [len(ids) for ids in Tokens(Pretrained(model, tokenizer)).encode(["the", "the " * 9])] == [1, 9]
    assert tokenizer.backend_tokenizer.to_str() == before
    assert not tokenizer.backend_tokenizer.encode_special_tokens
