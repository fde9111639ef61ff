"""Small models of the real architectures, with seeded random weights."""

import csv
import string
from pathlib import Path

import torch
import transformers

from causal_ate.text.words import NEWEST_RULE

EXAMPLE = Path(__file__).parent.parent / "examples" / "comments.csv"
DISTILBERT = "distilbert/distilbert-base-uncased"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
ROBERTA = "FacebookAI/roberta-base"
TOKENIZERS = {"roberta": ROBERTA, "xlm-roberta": "FacebookAI/xlm-roberta-base"}
POSITIONS = 64


def example_rows():
    with EXAMPLE.open(encoding="utf-8", newline="") as stream:
        return [(row["text"], int(row["label"])) for row in csv.DictReader(stream)]


def example_tokenizer():
    """Return a WordPiece tokenizer of the example corpus's words, which spells out any other."""
    words = {
        part for text, _ in example_rows() for word in NEWEST_RULE.keys(text) for part in word.split("'")
    }
    letters = string.ascii_lowercase + string.digits
    entries = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.punctuation]
    entries += [*sorted(words.union(letters)), *(f"##{letter}" for letter in letters)]
    return transformers.BertTokenizer(vocab={entry: place for place, entry in enumerate(entries)})


def tiny_model(family, auto_class, width=32, inner=64, **settings):
    """Return a small frozen model of the architecture `family` with random weights, and its tokenizer."""
    name = TOKENIZERS.get(family)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name) if name else example_tokenizer()
    config = transformers.AutoConfig.for_model(
        family,
        vocab_size=len(tokenizer),
        pad_token_id=tokenizer.pad_token_id,
        hidden_size=width,
        num_hidden_layers=3,
        num_attention_heads=4,
        intermediate_size=inner,
        hidden_dim=inner,
        max_position_embeddings=POSITIONS,
        **settings,
    )
    torch.manual_seed(0)
    model = auto_class.from_config(config).eval()
    # The usual start has zero biases and nearly equal outputs, which would hide most mistakes.
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter) * 0.85 / parameter.shape[-1] ** 0.5)
    return model.requires_grad_(False), tokenizer


def save(folder, model, tokenizer):
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def save_slower_mlm(folder):
    """Save a masked LM that takes a few seconds over the example, so a test has time to kill it."""
    return save(folder, *tiny_model("bert", transformers.AutoModelForMaskedLM, width=256, inner=3072))
