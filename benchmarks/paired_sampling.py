"""Top-k sampling under several ways of steering, all with the same random numbers.

Texts then differ only where steering had an effect. That makes comparisons precise, and lets the model read
what they have in common once.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch

NEW_TOKENS = 20
_TOP_K = 50


@torch.no_grad()
def sample(
    model: Any, tokenizer: Any, prompts: list[str], draws: int, ways: Sequence[list], seed: int
) -> list[list[str]]:
    """Return the continuations for each list of logits processors in `ways`.

    Each prompt's `draws` continuations come in turn. The tokenizer must pad on the left.
    """
    inputs = tokenizer(prompts, padding=True, return_tensors="pt")
    unread, mask, memory = inputs["input_ids"], inputs["attention_mask"], None
    # By way and text: which row of the model's batch holds that text.
    rows = torch.arange(len(prompts)).repeat_interleave(draws).expand(len(ways), -1)
    texts, ended = unread[rows], torch.zeros(rows.shape, dtype=torch.bool)
    random = torch.Generator().manual_seed(seed)
    for _ in range(NEW_TOKENS):
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -unread.shape[1] :]
        output = model(unread, attention_mask=mask, position_ids=positions, cache=memory, logits_to_keep=1)
        logits, memory = output.logits[:, -1].float(), output.cache
        width = logits.shape[1]
        offsets = torch.randint(len(_noise()) - width, (rows.shape[1], 1), generator=random)
        tokens = torch.stack(
            [_choose(texts[way], logits[rows[way]], ways[way], offsets) for way in range(len(ways))]
        ).masked_fill(ended, tokenizer.eos_token_id)
        texts, ended = torch.cat([texts, tokens[..., None]], -1), tokens == tokenizer.eos_token_id
        distinct, rows = (rows * width + tokens).unique(return_inverse=True)
        parents, unread = distinct // width, distinct[:, None] % width
        memory.reorder_cache(parents)
        mask = torch.cat([mask[parents], torch.ones_like(unread)], 1)
    return [tokenizer.batch_decode(ids[:, -NEW_TOKENS:], skip_special_tokens=True) for ids in texts]


def _choose(ids: torch.Tensor, scores: torch.Tensor, processors: list, offsets: torch.Tensor) -> torch.Tensor:
    """Apply the processors, and sample each row's next token from the top k with the shared noise."""
    for processor in processors:
        scores = processor(ids, scores)
    logits, tokens = scores.topk(_TOP_K)
    return tokens.gather(1, (logits + _noise()[tokens + offsets]).argmax(1, keepdim=True))[:, 0]


@cache
def _noise() -> torch.Tensor:
    """Return a fixed pool of Gumbel noise, which is read from random offsets.

    Fresh noise for a whole vocabulary at each step is slow.
    """
    return -torch.empty(1 << 22).exponential_(generator=torch.Generator().manual_seed(0)).log()
