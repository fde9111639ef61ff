"""Fine-tunes distilgpt2 with a table as a regulariser, and scores what it writes.

    python examples/fine_tune.py out/example examples/comments.csv

The texts are a CSV file with the column `text`. A fifth of them, and at most 200, are held out.
docs/language-models.md describes the loss.
"""

import argparse
import copy
import random
import statistics
from pathlib import Path
from typing import Any

import pandas as pd
import torch
import transformers
from scipy import stats
from tqdm import trange

from causal_ate import Table
from causal_ate.generation import ATELoss

BATCH = 16
LONGEST_TEXT = 40
PROMPT_WORDS = 4
NEW_TOKENS = 20
CONTINUATIONS = 256


def encode(tokenizer: Any, texts: list[str], side: str = "right") -> Any:
    return tokenizer(
        texts, padding=True, padding_side=side, truncation=True, max_length=LONGEST_TEXT, return_tensors="pt"
    )


def predict(model: Any, batch: Any) -> Any:
    """Return the model's logits and language-modelling loss for a batch, ignoring padding."""
    return model(**batch, labels=batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100))


def fine_tuned(
    original: Any, tokenizer: Any, texts: list[str], ate_loss: ATELoss, weight: float, steps: int
) -> Any:
    """Return a copy of `original`, trained on `texts` with `weight` times `ate_loss` added to its loss."""
    # Left in eval mode: dropout is slow on a CPU, and so few steps do not need it.
    model, chooser = copy.deepcopy(original), random.Random(0)
    optimiser = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True)
    for _ in trange(steps, desc=f"Training with weight {weight:g}", disable=None):
        batch = encode(tokenizer, chooser.sample(texts, BATCH))
        output = predict(model, batch)
        loss = output.loss + weight * ate_loss(output.logits, batch["input_ids"], batch["attention_mask"])
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    return model


def write(model: Any, tokenizer: Any, prompts: list[str]) -> list[str]:
    """Return one sampled continuation of each prompt."""
    torch.manual_seed(0)
    inputs = encode(tokenizer, prompts, "left")
    outputs = model.generate(
        **inputs, do_sample=True, top_k=50, max_new_tokens=NEW_TOKENS, pad_token_id=tokenizer.pad_token_id
    )
    return tokenizer.batch_decode(outputs[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)


@torch.no_grad()
def perplexity(model: Any, tokenizer: Any, texts: list[str]) -> float:
    batches = [encode(tokenizer, texts[start : start + BATCH]) for start in range(0, len(texts), BATCH)]
    losses = [predict(model, batch).loss.item() for batch in batches]
    n_predicted = [batch["attention_mask"][:, 1:].sum().item() for batch in batches]
    return torch.tensor(statistics.fmean(losses, n_predicted)).exp().item()


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", type=Path)
    parser.add_argument("texts", type=Path)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="default: %(default)s")
    parser.add_argument("--weight", type=float, default=100, help="of the regulariser (default: 100)")
    parser.add_argument("--steps", type=int, default=40, help="default: 40")
    parser.add_argument("--output", type=Path, help="a folder for the regularised model")
    options = parser.parse_args(arguments)
    try:
        table = Table.load(options.table)
        rows = pd.read_csv(options.texts, usecols=["text"], dtype=str, keep_default_na=False)
        tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
        ate_loss = ATELoss(table, tokenizer)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    texts = rows["text"].tolist()
    if len(texts) < 2 * BATCH or not all(map(str.strip, texts)):
        parser.error(f"{options.texts} must have at least {2 * BATCH} texts, and no empty one.")

    random.Random(0).shuffle(texts)
    n_held_out = min(200, len(texts) // 5)
    held_out, training = texts[:n_held_out], texts[n_held_out:]
    prompts = [" ".join(held_out[n % n_held_out].split()[:PROMPT_WORDS]) for n in range(CONTINUATIONS)]
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    original = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)

    print(f"{'model':<24}{'mean score':>12}{'standard error':>16}{'held-out perplexity':>21}")
    for name, weight in (("original", None), ("fine-tuned", 0), ("fine-tuned with ATELoss", options.weight)):
        model = original
        if weight is not None:
            model = fine_tuned(original, tokenizer, training, ate_loss, weight, options.steps)
        scores = table.score_many(write(model, tokenizer, prompts))
        fit = perplexity(model, tokenizer, held_out)
        print(f"{name:<24}{statistics.fmean(scores):12.4f}{stats.sem(scores):16.4f}{fit:21.1f}", flush=True)
    if options.output:
        model.save_pretrained(options.output)
        tokenizer.save_pretrained(options.output)


if __name__ == "__main__":
    main()
