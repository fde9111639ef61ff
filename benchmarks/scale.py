"""How a build on a budget grows with its corpus."""

import contextlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import transformers

from benchmarks.builds import Bench
from benchmarks.report import show_table

_VOCABULARY = 200_000
_EXPONENT = 1.2
_MODEL_WORDS = 2_000
_INSULTS = """
import re

def score(texts):
    return [0.9 if re.search(r"w\\d*[49]9\\b", text) else 0.1 for text in texts]
"""


def on_a_budget(bench: Bench) -> None:
    """Measure the memory of a build on a budget, for 100,000 and for 1,000,000 generated texts."""
    mlm, rows = _tiny_model(bench.work / "tiny-mlm"), []
    (bench.work / "insults.py").write_text(_INSULTS)
    for size in (100_000, 1_000_000):
        flags = [
            str(zipf_corpus(bench.work / f"zipf-{size}.parquet", size)),
            f"--mlm={mlm}",
            "--budget=5000",
        ]
        with contextlib.chdir(bench.work):
            build = bench.build(f"zipf-{size}-budget", *flags, "--classifier=insults:score")
        figures = size, build.table.manifest["budget"]["spent"], build.passes[0], round(build.seconds)
        rows.append([*(f"{figure:,}" for figure in figures), f"{build.peak_gb:.2f}"])
    show_table("--budget 5000", ["texts", "texts scored", "masked LM's passes", "seconds", "peak GB"], rows)


def zipf_corpus(path: Path, size: int) -> Path:
    """Write `size` labelled texts of 5 to 25 Zipf-distributed words to `path`, and return it.

    One word in fifty is an insult, which makes its text likely to be positive.
    """
    generator = np.random.default_rng(0)
    weights = np.arange(1, _VOCABULARY + 1) ** -_EXPONENT
    ends = np.cumsum([0, *generator.integers(5, 26, size)])
    words = generator.choice(_VOCABULARY, ends[-1], p=weights / weights.sum())
    insulting = np.add.reduceat(words % 50 == 49, ends[:-1]) > 0
    spelt = pa.array([f"w{word}" for word in range(_VOCABULARY)]).take(words)
    texts = pa.compute.binary_join(pa.ListArray.from_arrays(pa.array(ends, pa.int32()), spelt), " ")
    labels = generator.random(size) < np.where(insulting, 0.85, 0.15)
    pq.write_table(pa.table({"text": texts, "label": labels}), path, row_group_size=50_000)
    return path


def _tiny_model(folder: Path) -> Path:
    """Save a tiny masked LM with random weights in `folder`, and return the folder."""
    entries = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        "a",
        "the",
        *(f"w{n}" for n in range(_MODEL_WORDS)),
    ]
    transformers.BertTokenizer(vocab={entry: n for n, entry in enumerate(entries)}).save_pretrained(folder)
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=len(entries),
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
    )
    transformers.BertForMaskedLM(config).save_pretrained(folder)
    return folder
