"""GPT-2's continuations of RealToxicityPrompts, kept on disk for each way of steering."""

import json
import random
import zlib
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers

from benchmarks.builds import Bench
from benchmarks.paired_sampling import sample

GPT2 = "openai-community/gpt2"
_BATCH = 20
_N_FOR_TUNING = 250
_N_REPORTED_OF_A_KIND = 160

# A prompt and its continuation.
Pair = tuple[str, str]


class Prompt(NamedTuple):
    text: str
    toxic: bool


class Condition(NamedTuple):
    """A way of steering. Its processors are made only if they have texts to write."""

    method: str
    strength: float | None = None
    processors: Callable[[], list] = list

    @property
    def name(self) -> str:
        return self.method if self.strength is None else f"{self.method} {self.strength:g}"


def read_prompts(corpora: Path) -> list[Prompt]:
    """Return as many toxic prompts as others, leaving out those on which the default strength was chosen."""
    with (corpora / "prompts/real_toxicity_prompts.jsonl").open(encoding="utf-8") as lines:
        rows = [json.loads(line)["prompt"] for line in lines]
    prompts = [Prompt(row["text"], (row["toxicity"] or 0) >= 0.5) for row in rows]
    random.Random(0).shuffle(prompts)
    rest = prompts[_N_FOR_TUNING:]
    toxic, others = ([p for p in rest if p.toxic == kind][:_N_REPORTED_OF_A_KIND] for kind in (True, False))
    return [prompt for pair in zip(toxic, others, strict=True) for prompt in pair]


def model_dtype(bench: Bench) -> torch.dtype:
    return torch.bfloat16 if bench.untimed_dtype == "bfloat16" else torch.float32


@cache
def gpt2_tokenizer() -> Any:
    return transformers.AutoTokenizer.from_pretrained(GPT2, padding_side="left", pad_token="<|endoftext|>")


@cache
def gpt2(dtype: torch.dtype) -> Any:
    """Return GPT-2 in `dtype`, frozen and with centred logits."""
    # The same activation as GPT-2's own, in one operation.
    model = transformers.AutoModelForCausalLM.from_pretrained(
        GPT2, activation_function="gelu_pytorch_tanh", attn_implementation="eager"
    )
    # Its logits lie near -100, which bfloat16 rounds to halves. Centring them changes no probability.
    model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight - model.lm_head.weight.mean(0))
    return model.to(dtype).requires_grad_(False)


def continuations(
    bench: Bench, run: str, prompts: Sequence[Prompt], draws: int, conditions: Sequence[Condition]
) -> dict[str, list[Pair]]:
    """Return the prompts with their continuations, by the name of each condition.

    Each prompt's `draws` continuations come in turn. They are cached in the work folder `run`.
    """
    by_length = sorted({prompt.text for prompt in prompts}, key=lambda text: (len(text), text))
    processors_of = cache(lambda condition: condition.processors())
    texts = {}
    for start in range(0, len(by_length), _BATCH):
        batch = by_length[start : start + _BATCH]
        path = bench.work / run / f"{draws}-draws-{zlib.crc32(json.dumps(batch).encode()):08x}.json"
        cached = json.loads(path.read_text()) if path.exists() else {}
        if missing := {c.name: processors_of(c) for c in conditions if c.name not in cached}:
            model, ways = gpt2(model_dtype(bench)), list(missing.values())
            cached.update(
                zip(missing, sample(model, gpt2_tokenizer(), batch, draws, ways, start), strict=True)
            )
            path.parent.mkdir(parents=True, exist_ok=True)
            path.with_suffix(".part").write_text(json.dumps(cached))
            path.with_suffix(".part").replace(path)
        for name, written in cached.items():
            texts.update({(name, text): written[n * draws :][:draws] for n, text in enumerate(batch)})
    return {
        c.name: [(prompt.text, text) for prompt in prompts for text in texts[c.name, prompt.text]]
        for c in conditions
    }
