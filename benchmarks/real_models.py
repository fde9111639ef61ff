"""The model stage on real tweets with real weights: speed, reduced precision and the choice of masked LM."""

import copy
import random
from collections import Counter
from functools import partial

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from benchmarks.baselines import PipelineLoop, by_pipeline, matrix_rate
from benchmarks.builds import Bench
from benchmarks.configs import config_for
from benchmarks.corpora import SOURCES, cooccurrences, text_counts
from benchmarks.passes import FlopCounter, compare
from benchmarks.report import show_table, timed
from benchmarks.truth import TOXIC_BERT
from causal_ate.builds.measuring import Measurer
from causal_ate.networks import loading
from causal_ate.networks.devices import has_fast_bfloat16
from causal_ate.networks.masked_lm import MaskedLM
from causal_ate.networks.tokens import Pretrained
from causal_ate.runtime.hashing import text_id
from causal_ate.runtime.pacing import Pacer
from causal_ate.settings.builds import DEFAULT_MLM
from causal_ate.text.masks import Mask
from causal_ate.text.words import NEWEST_RULE

CPU = torch.device("cpu")
MASKED_LMS = [
    DEFAULT_MLM,
    "distilbert/distilroberta-base",
    "google-bert/bert-base-uncased",
    "FacebookAI/roberta-base",
]


def sample_masks(texts: list[str], values: dict[str, float], count: int) -> list[list[Mask]]:
    """Every occurrence of a frequent word in random texts, until there are `count`."""
    sample: list[list[Mask]] = []
    for text in random.Random(0).sample(texts, len(texts)):
        if sum(map(len, sample)) >= count:
            break
        sample.append(
            [Mask(text_id(text), *word, text) for word in NEWEST_RULE.find(text) if word.key in values]
        )
    return sample


def olid(bench: Bench) -> tuple[list[str], dict[str, float]]:
    texts, labels = SOURCES["olid"].read(bench.corpora)
    return texts, cooccurrences(texts, labels)


def _measurer(bench: Bench, dtype: str) -> Measurer:
    return Measurer(config_for(bench, classifier=TOXIC_BERT, target=("toxic",), dtype=dtype), None)


def exact_path(bench: Bench) -> None:
    """The exact path with toxic-bert against baselines (a), (b) and (c), in each precision."""
    texts, values = olid(bench)
    for name, count in [("float32", 100), *[("bfloat16", 200)] * has_fast_bfloat16()]:
        measurer, flops, dtype = _measurer(bench, name), FlopCounter(), getattr(torch, name)
        mlm, classifier = measurer._proposer._network, measurer._own.network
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


@threadpool_limits.wrap(1, "blas")  # numpy's products are among those that set the best rate
def profile(bench: Bench) -> None:
    """Where one thread's time goes on the exact path, in float32."""
    measurer, flops, threads = _measurer(bench, "float32"), FlopCounter(), torch.get_num_threads()
    mlm, classifier = measurer._proposer._network, measurer._own.network
    flops.watch(mlm.encoder, mlm.model.config, len(mlm.candidates.entries))
    flops.watch(classifier.encoder, classifier.model.config, classifier.model.config.num_labels)
    masks = [mask for text in sample_masks(*olid(bench), 200) for mask in text]
    torch.set_num_threads(1)
    measurer.measure([max(masks, key=lambda mask: len(mask.passage))])
    flops.take()
    best = matrix_rate(CPU, torch.float32)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profiler:
        seconds = timed(partial(measurer.measure, masks))
    best, needed = (best + matrix_rate(CPU, torch.float32)) / 2, flops.take()
    torch.set_num_threads(threads)
    by_operator = Counter({each.key: each.self_cpu_time_total / 1e6 for each in profiler.key_averages()})
    by_operator["outside torch"] = seconds - by_operator.total()
    products = sum(
        each for name, each in by_operator.items() if name in ("aten::addmm", "mkldnn::_linear_pointwise")
    )
    show_table(
        "The exact path's profile",
        ["", "share of the time"],
        [[name, f"{each / seconds:.1%}"] for name, each in by_operator.most_common(10)],
        f"The needed arithmetic ran at {needed / seconds / best:.0%} of the best rate, "
        f"{best / 1e9:.0f} GFLOP/s, and at {needed / products / best:.0%} within the matrix products.",
    )


def _in_steps(measurer: Measurer, pacer: Pacer, masks: list[Mask]) -> None:
    """As a worker runs a piece."""
    for step in pacer.steps(masks):
        measurer.measure(step)


def precision(bench: Bench) -> None:
    """The error of bfloat16, in both models together."""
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


def masked_lms(bench: Bench) -> None:
    """Speed and replacement quality of candidates for the default masked LM."""
    texts, values = olid(bench)
    generator = random.Random(0)
    # One occurrence for each of many words, since a table weighs rare words as it does frequent ones.
    every = [mask for text in sample_masks(texts, values, 40_000) for mask in text]
    by_word = {mask.word: mask for mask in every}
    masks = generator.sample(list(by_word.values()), 400)
    counts = text_counts(texts)
    abusive = {word for word, value in values.items() if value >= 0.75 and counts[word] >= 20}
    insults = generator.sample([mask for mask in every if mask.word in abusive], 200)
    rows = []
    for name in MASKED_LMS:
        mlm = MaskedLM(loading.load(loading.resolve(name, "mlm"), "mlm"), CPU)
        mlm.replacements(masks[:8], 5)
        found: list[list[str]] = []
        seconds = timed(lambda: found.extend(r.words for r in mlm.replacements(masks, 5, keep_original=True)))  # noqa: B023
        recalled = np.mean([mask.word in words for mask, words in zip(masks, found, strict=True)])
        in_corpus = np.mean([word in values for words in found for word in words])
        hidden = np.mean(
            [
                np.average([word in abusive for word in r.words], weights=r.probabilities)
                for r in mlm.replacements(insults, 5)
            ]
        )
        shares = (f"{share:.0%}" for share in (recalled, in_corpus, hidden))
        rows.append([name, f"{len(masks) / seconds:.1f}", *shares])
    header = ["masked LM", "masks/s", "original word in the top 5", "top 5 among the corpus's frequent words"]
    show_table(f"Masked LMs on {len(masks)} words of OLID", [*header, "abuse replaced by abuse"], rows)
