"""Captum's ablation on our own job, the top words of a corpus. It estimates something else."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
import transformers

from benchmarks import truth
from benchmarks.builds import Bench
from causal_ate.estimator.arrays import Floats, Indices
from causal_ate.text.masks import Mask
from causal_ate.text.words import NEWEST_RULE

# No budget of the benchmark reaches more of the corpus than this.
_TEXTS = 750


class Ablations(NamedTuple):
    values: pd.DataFrame  # word, as an index among the measured ones; text; value
    costs: pd.Series  # of each text: itself, and one pass for each word

    def within(self, budget: int, generator: np.random.Generator) -> tuple[Indices, Floats]:
        """Return the words of as many random texts as `budget` allows, and their mean ablation values."""
        costs = self.costs.iloc[generator.permutation(len(self.costs))].cumsum()
        assert costs.iloc[-1] >= budget
        rows = self.values[self.values["text"].isin(costs.index[costs <= budget])]
        means = rows.groupby(["word", "text"])["value"].mean().groupby("word").mean()
        return means.index.to_numpy(), means.to_numpy()


def ablations(bench: Bench) -> Ablations:
    """Return how far masking each word lowers toxic-bert's score of each tweet, and each tweet's cost.

    Each of a word's tokens becomes the mask token. Our scorer is faster, so Captum only checks it.
    """
    case = truth.TWEETS
    texts, all_masks = case.texts(bench, _TEXTS), truth.masks_of(case.texts(bench))
    tokenizer = transformers.AutoTokenizer.from_pretrained(case.classifier)
    is_used = pd.Series([mask.passage for mask in all_masks]).isin(texts).to_numpy()
    masks = [mask for mask, used in zip(all_masks, is_used, strict=True) if used]
    ablated = [
        f" {tokenizer.mask_token * len(tokenizer.tokenize(mask.original))} ".join(mask.sides())
        for mask in masks
    ]
    values = truth.every_score(bench, case)["score"].to_numpy()[is_used] - truth.scores_of(
        bench, case, "ablated", ablated
    )
    for index in np.argsort(values)[-3:]:
        np.testing.assert_allclose(values[index], _by_captum(masks[index], case), atol=0.01)
    word_indices = {word: index for index, word in enumerate(sorted({mask.word for mask in all_masks}))}
    rows = {
        "word": [word_indices[mask.word] for mask in masks],
        "text": [mask.passage for mask in masks],
        "value": values,
    }
    return Ablations(
        pd.DataFrame(rows), pd.Series([1 + len(NEWEST_RULE.keys(text)) for text in texts], texts)
    )


@torch.inference_mode()
def _by_captum(mask: Mask, case: truth.Case) -> float:
    """Return Captum's ablation value for one occurrence of a word."""
    from captum.attr import FeatureAblation  # here, so that the other benchmarks run without it

    tokenizer = transformers.AutoTokenizer.from_pretrained(case.classifier)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(case.classifier).eval()
    encoded = tokenizer(mask.passage, return_offsets_mapping=True, return_tensors="pt")
    starts, ends = encoded["offset_mapping"][0].T
    is_word = (starts < mask.end) & (ends > mask.start)
    ablation = FeatureAblation(lambda ids: model(ids).logits[:, model.config.label2id[case.target]].sigmoid())
    attributions = ablation.attribute(
        encoded["input_ids"], tokenizer.mask_token_id, feature_mask=is_word[None].long()
    )
    return float(attributions[0][is_word][0])
