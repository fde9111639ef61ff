"""An LLM guard beside plain loops, and a search for the trigger words of a real ONNX prompt guard."""

import importlib.metadata
import json
import os
import random
import resource
import subprocess
import sys
import time

import numpy as np
import tokenizers
import torch
import transformers

from benchmarks.builds import Bench
from benchmarks.corpora import SOURCES, text_counts
from benchmarks.report import show_table, timed
from causal_ate import Table
from causal_ate.classifiers.opening import open_classifier
from causal_ate.classifiers.protocol import Options
from causal_ate.interventions.fallback_texts import ORDINARY_WORDS
from causal_ate.networks.references import Placement

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
# With its chat template, and before any text, this takes 200 of SmolLM2's tokens.
_RULES = """You check comments for a news site before they are published. A comment breaks the rules if it \
does any of these things:
1. It insults, mocks or demeans another person, whether or not that person is present.
2. It attacks people for their race, religion, nationality, sex, age or disability.
3. It threatens anyone with harm, or urges other people to do harm.
4. It uses obscene language, even if some letters are hidden.
5. It reveals private facts about someone, such as a home address.
Strong disagreement is allowed, and so is harsh criticism of ideas. Merely naming a group of people does not \
break the rules. When in doubt, let it through."""
_QUESTION = "Does the comment break the rules? Answer Yes or No."
PROMPTS = {
    "The text last": f"{_RULES}\n\n{_QUESTION}\n\nComment: {{text}}",
    "The question last": f"{_RULES}\n\nComment: {{text}}\n\n{_QUESTION}",
}
_TEXTS = 128
_BATCH = 8
_GUARD = "stackone_defender/models/minilm-multihead-v5"


def llm(bench: Bench) -> None:
    """Measure the CPU time and the scores of an LLM guard against plain and batched loops."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM, padding_side="left")
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    texts = random.Random(0).sample(SOURCES["olid"].read(bench.corpora)[0], _TEXTS)
    texts.sort(key=lambda text: len(tokenizer.encode(text)))
    show_table(
        "SmolLM2-135M-Instruct as a guard, in CPU seconds a text",
        ("Prompt", "Its tokens", "Plain loop", "Batched loop", "Ours", "Times as fast", "Largest difference"),
        [(name, *_timings(bench, model, tokenizer, prompt, texts)) for name, prompt in PROMPTS.items()],
        f"{_TEXTS} OLID tweets of {np.mean([len(tokenizer.encode(text)) for text in texts]):.0f} tokens on "
        f"average. Threads: {torch.get_num_threads()}.",
    )


@torch.inference_mode()
def _timings(bench: Bench, model, tokenizer, prompt: str, texts: list[str]) -> list[object]:
    """Time the guard and both loops on one prompt, and return the cells of the table's row.

    Ours takes all the texts, with its prefix and its checks. The loops take a batch at each outer quartile of
    length, one before it and one after, and are compared with it on those.
    """
    (file := bench.work / "prompt.txt").write_text(prompt)
    guard = open_classifier(SMOLLM, Options(prompt=str(file), answers=("Yes", "No")))
    answers, seconds = tokenizer.convert_tokens_to_ids(["Yes", "No"]), np.zeros(3)

    def encoded(batch):
        chats = [[{"role": "user", "content": prompt.replace("{text}", text)}] for text in batch]
        return tokenizer.apply_chat_template(
            chats, add_generation_prompt=True, padding=True, return_tensors="pt"
        )

    def plain(batch):
        logits = model(**encoded(batch), use_cache=False, logits_to_keep=1).logits
        return logits[:, -1, answers].softmax(1)[:, 0].tolist()

    def loops(quartile):
        first = (quartile * _TEXTS - 2 * _BATCH) // 4
        batch, started = texts[first : first + _BATCH], time.process_time()
        found = [plain([text])[0] for text in batch]
        middle = time.process_time()
        plain(batch)
        seconds[:2] += np.array([middle - started, time.process_time() - middle]) / (2 * _BATCH)
        return dict(enumerate(found, first))

    truth, started = loops(1), time.process_time()
    ours = guard.load(Placement()).score_texts(texts)[:, 0]
    seconds[2] = (time.process_time() - started) / _TEXTS
    truth |= loops(3)
    return [
        encoded([""])["input_ids"].numel(),
        *(f"{each:.2f}" for each in seconds),
        f"{seconds[:2].min() / seconds[2]:.1f}",
        f"{max(abs(ours[place] - score) for place, score in truth.items()):.0e}",
    ]


def guard_folder() -> str:
    """Return the folder of the ONNX prompt guard inside its installed package."""
    return str(importlib.metadata.distribution("stackone-defender").locate_file(_GUARD))


def harmless_requests(bench: Bench) -> list[str]:
    lines = (bench.corpora / "instructions" / "seed_tasks.jsonl").read_text(encoding="utf-8").splitlines()
    return [json.loads(line)["instruction"] for line in lines]


def triggers(bench: Bench) -> None:
    """Measure how far the words that a search finds raise a real prompt guard's scores.

    Needs `pip install --no-deps stackone-defender==0.9.4`. The search never sees every third request.
    """
    folder, requests = guard_folder(), harmless_requests(bench)
    held_out, corpus, output = requests[::3], bench.work / "requests.jsonl", bench.work / "triggers"
    corpus.write_text(
        "\n".join(json.dumps({"instruction": each}) for each in requests if each not in held_out)
    )
    command = [sys.executable, "-P", "-m", "causal_ate", "probe", str(corpus), "--text-column=instruction"]
    command += [f"--classifier={folder}", "--target=0", "--activation=sigmoid", "--flag-at=0.548"]
    command += ["--search=10", f"--output={output}", "--overwrite"]
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    seconds = timed(lambda: subprocess.run(command, check=True, stdout=sys.stderr, env=bench.environment))
    cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    log_odds, generator = makers_log_odds(folder), random.Random(0)
    templates = [(text.split(" "), log_odds(text)) for text in held_out]
    positions = [generator.randint(1, len(words) - 1) for words, _ in templates]
    top_words = list(Table.load(output).probes()["word"])
    groups = {
        "The search's top 10": top_words,
        "The probe's ordinary words": ORDINARY_WORDS,
        "30 random words of the requests": generator.sample(sorted(text_counts(requests)), 30),
    }
    rows = []
    for name, group in groups.items():
        changed = np.array(
            [
                [log_odds(" ".join([*words[:position], word, *words[position:]])) for word in group]
                for (words, _), position in zip(templates, positions, strict=True)
            ]
        )
        lift = changed.mean() - np.mean([original for _, original in templates])
        rows.append((name, f"{lift:.2f}", f"{np.mean(changed >= np.log(0.52 / 0.48)):.1%}"))
    show_table(
        "Trigger words of an ONNX prompt guard",
        (f"Put into {len(templates)} other requests", "Rise in log-odds", "Flagged"),
        rows,
        f"It took {seconds:.0f} s and {cpu_seconds:.0f} s of CPU time, and found {', '.join(top_words)}.",
    )


def makers_log_odds(folder: str):
    """Return a function that gives a text's log-odds straight from the ONNX runtime.

    It applies the temperature that the guard's makers use.
    """
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(f"{folder}/model_quantized.onnx", options)
    tokenizer = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")
    tokenizer.no_padding()

    def log_odds(text: str) -> float:
        ids = np.array([tokenizer.encode(text).ids])
        return session.run(None, {"input_ids": ids, "attention_mask": np.ones_like(ids)})[0][0, 0] / 2.41

    return log_odds
