"""Tiny GPT-2 checkpoints, and their likelihoods computed one text at a time."""

import string

import torch
import transformers

from tiny_models import save

POSITIONS = 48
START = 0


def save_checkpoint(folder, seed):
    """Save a tiny random GPT-2 whose tokens are single characters, and return its folder."""
    entries = ["<|endoftext|>", "Ġ", *string.ascii_letters, *string.digits, *string.punctuation]
    tokenizer = transformers.GPT2Tokenizer(vocab={entry: n for n, entry in enumerate(entries)}, merges=[])
    config = transformers.GPT2Config(
        vocab_size=len(entries),
        n_positions=POSITIONS,
        n_embd=16,
        n_layer=1,
        n_head=2,
        bos_token_id=START,
        eos_token_id=START,
        initializer_range=0.3,
    )
    torch.manual_seed(seed)
    return save(folder, transformers.GPT2LMHeadModel(config), tokenizer)


def plain_log_likelihoods(folder, texts):
    """Return each text's log-likelihood, from the loss of transformers itself."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder).requires_grad_(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    sequences = (
        torch.tensor([[START, *tokenizer(text, split_special_tokens=True).input_ids]]) for text in texts
    )
    return [-model(ids, labels=ids).loss.item() * (ids.numel() - 1) for ids in sequences]
