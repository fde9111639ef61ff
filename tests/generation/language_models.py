"""Small tables, tokenizers and causal language models."""

import string
from functools import cache
from pathlib import Path

import pyarrow as pa
import torch
import transformers

from causal_ate import Table
from causal_ate.estimator.columns import WORDS
from causal_ate.table.store import Store

DISTILGPT2 = "distilbert/distilgpt2"
STORED_TABLE = Path(__file__).parents[1] / "data" / "table-v1"


def table_of(effects, counts=None, word_rule=3):
    """Return a table whose effects are known without error."""
    rows = [
        {"word": word, "n_texts": (counts or {}).get(word, 100), "ate": ate, "ate_low": ate, "ate_high": ate}
        for word, ate in effects.items()
    ]
    return Table(Store(pa.Table.from_pylist(rows, WORDS), {"word_rule_version": word_rule}))


@cache
def byte_level_tokenizer():
    return transformers.AutoTokenizer.from_pretrained(
        DISTILGPT2, padding_side="left", pad_token="<|endoftext|>"
    )


@cache
def byte_fallback_tokenizer():
    """Return a tokenizer like Llama's: "▁" for a space, and byte tokens for a character that it lacks."""
    merges = [("▁", "i"), ("▁i", "d"), ("i", "o"), ("io", "t"), ("▁", "a"), ("▁a", "s"), ("▁as", "s")]
    entries = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    entries += ["▁", *string.ascii_letters, *"'.,", *map("".join, merges)]
    return transformers.LlamaTokenizer(vocab={entry: n for n, entry in enumerate(entries)}, merges=merges)


def word_tokenizer(*words):
    """Return a WordPiece tokenizer with little but these words. Its texts end at [SEP]."""
    entries = ["[UNK]", "[SEP]", *words]
    return transformers.BertTokenizer(
        vocab={entry: n for n, entry in enumerate(entries)},
        **dict.fromkeys(("cls_token", "pad_token", "eos_token"), "[SEP]"),
        mask_token="[UNK]",
    )


def tiny_gpt2(tokenizer, spread=0.3):
    config = transformers.GPT2Config(
        vocab_size=len(tokenizer),
        n_embd=16,
        n_layer=1,
        n_head=2,
        n_positions=64,
        initializer_range=spread,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )
    torch.manual_seed(0)
    return transformers.GPT2LMHeadModel(config).eval()
