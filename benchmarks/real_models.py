"""The model stage on real tweets with real weights: their speed, and the error of reduced precision."""

import copy
import random
from functools import partial

import numpy as np
import torch

from benchmarks.baselines import PipelineLoop, by_pipeline
from benchmarks.builds import Bench
from benchmarks.configs import config_for
from benchmarks.corpora import SOURCES, cooccurrences
from benchmarks.passes import FlopCounter, compare
from benchmarks.report import show_table
from benchmarks.truth import TOXIC_BERT
from causal_ate.builds.measuring import Measurer
from causal_ate.networks.devices import has_fast_bfloat16
from causal_ate.networks.tokens import Pretrained
from causal_ate.runtime.hashing import text_id
from causal_ate.runtime.pacing import Pacer
from causal_ate.text.masks import Mask
from causal_ate.text.words import NEWEST_RULE

CPU = torch.device("cpu")


def sample_masks(texts: list[str], values: dict[str, float], count: int) -> list[list[Mask]]:
    """Return the masks of the words of `values` in random texts, by text, until there are `count`."""
    sample: list[list[Mask]] = []
    for text in random.Random(0).sample(texts, len(texts)):
        if sum(map(len, sample)) >= count:
            break
        sample.append(
            [Mask(text_id(text), *word, text) for word in NEWEST_RULE.find(text) if word.key in values]
        )
    return sample


def olid(bench: Bench) -> tuple[list[str], dict[str, float]]:
    """Return OLID's texts, and the co-occurrence of each of its frequent words."""
    texts, labels = SOURCES["olid"].read(bench.corpora)
    return texts, cooccurrences(texts, labels)


def _measurer(bench: Bench, dtype: str) -> Measurer:
    return Measurer(config_for(bench, classifier=TOXIC_BERT, target=("toxic",), dtype=dtype), None)


def exact_path(bench: Bench) -> None:
    """Measure the exact path's speed with toxic-bert against the baselines, in each precision."""
    texts, values = olid(bench)
    for name, count in [("float32", 100), *[("bfloat16", 200)] * has_fast_bfloat16()]:
        measurer, flops, dtype = _measurer(bench, name), FlopCounter(), getattr(torch, name)
        mlm, classifier = measurer._proposer._network, measurer._scorer.network
        flops.watch(mlm.encoder, mlm.model.config, len(mlm.candidates.entries))
        flops.watch(classifier.encoder, classifier.model.config, classifier.model.config.num_labels)
        plain_mlm, plain_classifier = (
            Pretrained(copy.deepcopy(each.model).to(dtype), each.tokens.tokenizer)
            for each in (mlm, classifier)
        )
        compare(
            f"Exact path on OLID with {TOXIC_BERT}, in {name}",
            sample_masks(texts, values, count),
            partial(_in_steps, measurer, Pacer()),
            PipelineLoop(plain_mlm, by_pipeline(plain_classifier, "toxic", CPU), CPU),
            flops,
            CPU,
            dtype,
            rounds=3,
            baseline_step=6,
        )


def _in_steps(measurer: Measurer, pacer: Pacer, masks: list[Mask]) -> None:
    """Measure the masks in paced steps, as a worker runs a piece."""
    for step in pacer.steps(masks):
        measurer.measure(step)


def precision(bench: Bench) -> None:
    """Measure the error of an effect when both models run in bfloat16, against float32."""
    masks = [mask for text in sample_masks(*olid(bench), 1000) for mask in text][::7]
    precise, coarse = (
        [m.effects[0] for m in _measurer(bench, dtype).measure(masks)[0]] for dtype in ("float32", "bfloat16")
    )
    errors = np.abs(np.subtract(precise, coarse))
    figures = (f"{figure:.4f}" for figure in (np.median(errors), np.sqrt((errors**2).mean()), errors.max()))
    show_table(
        "bfloat16 against float32: the error of one effect",
        ["masks", "median", "RMS", "largest"],
        [[len(masks), *figures]],
    )
