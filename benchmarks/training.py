"""Training the small classifiers that some benchmarks measure."""

import random
from collections.abc import Sequence
from typing import Any

import torch

_BATCH = 32


def train(
    model: Any, tokenizer: Any, texts: Sequence[str], labels: Sequence[int], epochs: int, rate: float
) -> None:
    """Train the classifier in place with AdamW at the learning rate `rate`, and leave it in eval mode."""
    optimiser = torch.optim.AdamW(model.train().parameters(), rate)
    for epoch in range(epochs):
        order = random.Random(epoch).sample(range(len(texts)), len(texts))
        for batch in (order[start : start + _BATCH] for start in range(0, len(order), _BATCH)):
            inputs = tokenizer([texts[place] for place in batch], padding=True, return_tensors="pt")
            model(**inputs, labels=torch.tensor([labels[place] for place in batch])).loss.backward()
            optimiser.step()
            optimiser.zero_grad()
    model.eval()
