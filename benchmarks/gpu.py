"""The GPU path beside baselines (a) and (b) on the same card. Needs only torch and transformers.

    PYTHONPATH=src python -m benchmarks.gpu

The models are DistilBERT's architecture with random weights, so no hub is needed. This times the models
alone, without a build's reading and storing.
"""

import argparse
import copy
import csv
import random
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import transformers

from benchmarks.baselines import PipelineLoop, by_pipeline
from benchmarks.passes import FlopCounter, compare
from causal_ate.networks.masked_lm import MaskedLM
from causal_ate.networks.sequence_classifier import SequenceClassifier
from causal_ate.networks.tokens import Pretrained
from causal_ate.text.masks import Mask
from causal_ate.text.words import NEWEST_RULE

EXAMPLE = Path(__file__).parent.parent / "examples" / "comments.csv"


def tweet_length_texts(count: int) -> list[str]:
    """Return `count` texts, each joining one to three random example comments."""
    with EXAMPLE.open(encoding="utf-8", newline="") as stream:
        comments = [row["text"] for row in csv.DictReader(stream)]
    generator = random.Random(0)
    return [" ".join(generator.sample(comments, generator.randint(1, 3))) for _ in range(count)]


def random_models(texts: list[str]) -> tuple[Pretrained, Pretrained]:
    """Return a masked LM and a classifier with random weights, and a vocabulary that covers `texts`."""
    config = transformers.DistilBertConfig()
    words = sorted({part for text in texts for word in NEWEST_RULE.keys(text) for part in word.split("'")})
    entries = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *".,'!?\"", *words]
    entries += [f"word{number}" for number in range(config.vocab_size - len(entries))]
    tokenizer = transformers.DistilBertTokenizer(vocab={entry: place for place, entry in enumerate(entries)})
    torch.manual_seed(0)
    mlm, classifier = transformers.DistilBertForMaskedLM, transformers.DistilBertForSequenceClassification
    return Pretrained(mlm(config).eval(), tokenizer), Pretrained(classifier(config).eval(), tokenizer)


def _in_pieces(run: Callable[[list[Mask]], object], masks: list[Mask]) -> None:
    """Call `run` on the masks, in a build's smallest pieces for a GPU."""
    for start in range(0, len(masks), 4096):
        run(masks[start : start + 4096])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--dtype", default="float16", choices=("float16", "bfloat16", "float32"))
    parser.add_argument("--texts", type=int, default=1000)
    options = parser.parse_args()
    device, dtype = options.device, getattr(torch, options.dtype)
    texts = tweet_length_texts(options.texts)
    masks = [[Mask(b"", *word, text) for word in NEWEST_RULE.find(text)] for text in texts]
    mlm_weights, classifier_weights = random_models(texts)

    flops = FlopCounter()
    mlm = MaskedLM(mlm_weights, device, dtype)
    classifier = SequenceClassifier(classifier_weights, ["LABEL_1"], "softmax", device, dtype)
    flops.watch(mlm.encoder, mlm.model.config, len(mlm.candidates.entries))
    flops.watch(classifier.encoder, classifier.model.config, 2)

    def both_stages(masks: list[Mask]) -> None:
        classifier.score_variants(masks, [found.words for found in mlm.replacements(masks, 5)])

    # The baselines get the same precision. A pipeline moves its model, so they take copies.
    plain_mlm, plain_classifier = (
        Pretrained(copy.deepcopy(model).to(dtype), tokenizer)
        for model, tokenizer in (mlm_weights, classifier_weights)
    )
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else str(device)
    for title, exact, classify in (
        ("masked LM", lambda masks: mlm.replacements(masks, 5), lambda texts, _: [0.0] * len(texts)),
        ("masked LM and classifier", both_stages, by_pipeline(plain_classifier, "LABEL_1", device)),
    ):
        loop = PipelineLoop(plain_mlm, classify, device)
        in_pieces = partial(_in_pieces, exact)
        compare(f"{name}, {options.dtype}: {title}", masks, in_pieces, loop, flops, device, dtype, 3, 20)


if __name__ == "__main__":
    main()
