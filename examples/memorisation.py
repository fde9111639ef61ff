"""Trains a tiny GPT-2 on a known schedule, profiles it, and checks one cohort by training again without it.

    python examples/memorisation.py out/memorisation

Nothing is downloaded. docs/benchmarks.md has the results.
"""

import argparse
import csv
import random
import subprocess
import sys
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import pandas as pd
import torch
import transformers

BATCH = 16
# By the first checkpoint the model has learnt the language, so that what follows is about single texts.
CHECKPOINTS = range(300, 421, 10)
CONTROLS = 1_000
WORDS_IN_A_TEXT = 16
# The cohort that the second run goes without, by its checkpoint.
LEFT_OUT = 340


def made_up_texts(count: int, seed: int) -> list[str]:
    """Return distinct random walks over the example corpus's words.

    One step in four is a jump to any word.
    """
    with Path(__file__).with_name("comments.csv").open(encoding="utf-8", newline="") as stream:
        words = [word for row in csv.DictReader(stream) for word in row["text"].lower().split()]
    followers = defaultdict(list)
    for word, follower in pairwise([*words, words[0]]):
        followers[word].append(follower)
    generator = random.Random(seed)
    texts: dict[str, None] = {}
    while len(texts) < count:
        walk = [generator.choice(words)]
        while len(walk) < WORDS_IN_A_TEXT:
            walk.append(generator.choice(words if generator.random() < 0.25 else followers[walk[-1]]))
        texts[" ".join(walk)] = None
    return list(texts)


def train(
    schedule: dict[int, list[str]], tokenizer: transformers.PreTrainedTokenizerBase, folder: Path, seed: int
) -> None:
    """Train a tiny GPT-2 on the schedule, and save its checkpoints in `folder`.

    One pass. Checkpoint N has seen the batches of steps 1 to N.
    """
    torch.manual_seed(seed)
    config = transformers.GPT2Config(
        vocab_size=len(tokenizer),
        n_positions=64,
        n_embd=96,
        n_layer=2,
        n_head=4,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        # Without dropout, two runs differ only by their texts.
        **dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0),
    )
    model = transformers.GPT2LMHeadModel(config)
    optimiser = torch.optim.AdamW(model.parameters(), lr=2e-3)
    for step, texts in schedule.items():
        batch = tokenizer([tokenizer.bos_token + text for text in texts], padding=True, return_tensors="pt")
        model(
            **batch, labels=batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
        ).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        if step in CHECKPOINTS:
            model.save_pretrained(folder / f"checkpoint-{step}")
            tokenizer.save_pretrained(folder / f"checkpoint-{step}")


def profile(texts: Path, run: Path, output: Path, quiet: bool = False) -> None:
    """Run `causal-ate memorisation` on the checkpoints in `run`, writing to `output`."""
    checkpoints = f"{','.join(map(str, CHECKPOINTS))}={run}/checkpoint-{{step}}"
    command = ["memorisation", str(texts), "--checkpoint", checkpoints, "--pool", "--output", str(output)]
    subprocess.run(
        [sys.executable, "-m", "causal_ate", *command, "--overwrite"],
        check=True,
        stdout=subprocess.DEVNULL if quiet else None,
    )


def beside_retraining(output: Path, retrained: Path, left_out: list[int]) -> pd.DataFrame:
    """Return the cohort's estimates, and how much likelier its texts are than in the run without them."""
    seen, unseen = (
        pd.read_parquet(folder / "panel").set_index(["step", "cohort", "text_id"])["log_likelihood"]
        for folder in (output, retrained)
    )
    gain = (seen - unseen).reset_index("cohort")
    of_cohort, of_controls = (
        gain[gain["cohort"].isin(cohorts)].groupby("step")["log_likelihood"] for cohorts in (left_out, [0])
    )
    cells = pd.read_parquet(output / "profile").query(f"cohort == {LEFT_OUT} and lag >= 0").set_index("step")
    return cells[["did", "did_se"]].assign(
        retraining=of_cohort.mean(), retraining_se=of_cohort.sem(), controls_gain=of_controls.mean()
    )


def show_cells(output: Path) -> None:
    """Print a summary of the profile's estimates before training and at training."""
    cells = pd.read_parquet(output / "profile").dropna(subset="did")
    for title, some in (
        ("Before training", cells.query("lag < 0")),
        ("At training", cells.query("lag == 0")),
    ):
        print(
            f"{title}: {len(some)} cells from {some['did'].min():.2f} to {some['did'].max():.2f}, mean "
            f"{some['did'].mean():.2f}. Bands above 0: {(some['did_low'] > 0).sum()}; "
            f"below 0: {(some['did_high'] < 0).sum()}."
        )


def main(folder: Path, seed: int) -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    steps = range(1, CHECKPOINTS[-1] + 1)
    left_out = list(range(LEFT_OUT - CHECKPOINTS.step + 1, LEFT_OUT + 1))
    texts = made_up_texts(BATCH * (len(steps) + len(left_out)) + CONTROLS, seed)
    schedule = {step: [texts.pop() for _ in range(BATCH)] for step in steps}
    # Other texts take the cohort's place, so that both runs train for as long.
    other_schedule = schedule | {step: [texts.pop() for _ in range(BATCH)] for step in left_out}

    early_texts = [text for step in steps[: CHECKPOINTS[0]] for text in schedule[step]]
    tokenizer = transformers.GPT2Tokenizer().train_new_from_iterator(early_texts, 1_500, show_progress=False)
    tokenizer.pad_token = tokenizer.eos_token
    folder.mkdir(parents=True, exist_ok=True)
    rows = [(text, step) for step in steps[CHECKPOINTS[0] :] for text in schedule[step]]
    rows += [(text, "") for text in texts]
    pd.DataFrame(rows, columns=["text", "cohort"]).to_csv(folder / "texts.csv", index=False)

    print("Training", file=sys.stderr)
    train(schedule, tokenizer, folder / "run", seed)
    profile(folder / "texts.csv", folder / "run", folder / "profile")
    show_cells(folder / "profile")

    print(f"Training again without cohort {LEFT_OUT}", file=sys.stderr)
    train(other_schedule, tokenizer, folder / "other-run", seed)
    profile(folder / "texts.csv", folder / "other-run", folder / "other-profile", quiet=True)
    print(beside_retraining(folder / "profile", folder / "other-profile", left_out).round(2).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path, help="for the texts, the checkpoints and the profiles")
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
