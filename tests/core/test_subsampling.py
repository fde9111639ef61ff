"""Drawn replacements and subsampled texts keep the mean."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from causal_ate.classifiers.scorer import Scorer
from causal_ate.estimator import effects, planning, sampling, subsampling
from causal_ate.estimator.sampling import Sampling
from causal_ate.replacers.protocol import Offer, Proposer
from causal_ate.text.masks import Depth, Mask, Replacements
from configs import texts_and_lexicon

OFFERED = Replacements(["the", "a", "this", "my", "no"], [0.3, 0.1, 0.05, 0.04, 0.01], False)
TEXTS = [f"word {number}" for number in range(60)] + ["word word twice"] + ["word copied"] * 3


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_draws_follow_the_probabilities_whatever_their_order(depth):
    backwards = Replacements(OFFERED.words[::-1], OFFERED.probabilities[::-1], False)
    totals = Counter()
    for random_bits in range(2**53, 2**64, 2**54):
        used = subsampling.draw_replacements(OFFERED, depth, random_bits)
        assert (sum(used.probabilities), used) == (
            depth,
            subsampling.draw_replacements(backwards, depth, random_bits),
        )
        totals.update(dict(zip(used.words, used.probabilities, strict=True)))
    shares = [totals[word] / totals.total() for word in OFFERED.words]
    assert shares == pytest.approx(np.divide(OFFERED.probabilities, 0.5), abs=1e-3)
    assert sum(subsampling.draw_replacements(OFFERED, depth, 2**64 - 1).probabilities) == depth
    assert subsampling.draw_replacements(OFFERED, Depth.ALL_REPLACEMENTS, 0) == OFFERED


def with_values(masks, scores, values):
    found = [
        Mask(row["text_id"], "", row["start"], row["end"], "", depth=row["depth"])
        for row in masks.to_pylist()
    ]
    rows = masks["row"].to_pylist()
    results = [planning.Measurement([scores[row]], [values[row]], [0.0]) for row in rows]
    return planning.with_results(masks, planning.measured_table(found, results))


def subsampled(seed, scores, proxies, flag_at=None):
    texts, lexicon = texts_and_lexicon(TEXTS, [False] * len(TEXTS), listed=["word"])
    sizes = Sampling(128, seed=seed, subsampling=subsampling.FOR_NETWORKS)
    lexicon = sampling.with_sizes(lexicon, sizes)
    masks = planning.plan_masks(texts, sampling.draw_contexts(texts, 0, lexicon, seed), lexicon, sizes)
    proxied = with_values(masks, scores, proxies)
    return (
        subsampling.subsample(proxied, np.full(len(masks), len(TEXTS)), sizes.subsampling, flag_at),
        texts,
        lexicon,
    )


def test_the_mean_is_unbiased_even_when_the_proxies_are_wrong():
    true, proxies = np.random.default_rng(0).random((2, 62)) * [[0.8], [-0.05]]
    scores, found, perturbed = np.full(62, 0.9), [], []
    for seed in range(300):
        masks, texts, lexicon = subsampled(seed, scores, proxies)
        chosen = with_values(masks.filter(masks["chosen"]), scores, true)
        passed_over = masks.filter(pa.compute.invert(masks["chosen"]))
        (sums,) = effects.effect_sums(chosen, 0, lexicon, 0.5, passed_over).to_pylist()
        found.append(sums["effect_sum"] / sums["n"])
        perturbed.append(sums["perturbed"])
    truth = np.average(true, weights=texts["copies"])
    assert np.mean(found) == pytest.approx(truth, abs=3 * np.std(found) / np.sqrt(300))
    assert subsampling.CERTAIN_TEXTS <= min(perturbed) < max(perturbed) < 50


def test_copied_texts_and_flagged_harmless_ones_are_never_passed_over():
    scores = np.where(np.arange(62) % 2, 0.501, 0.0)
    masks = subsampled(0, scores, np.full(62, 0.001), flag_at=0.5)[0].to_pandas()
    assert masks[(masks["copies"] > 1) | (masks["row"] % 2 == 1)]["chance"].eq(1).all()
    assert masks[masks["copies"] > 1]["depth"].tolist() == [Depth.ALL_REPLACEMENTS]
    assert masks[masks["row"] % 2 == 0]["chosen"].mean() < 0.5
    assert masks.groupby("row")["chosen"].nunique().eq(1).all()


class BothWays(Scorer, Proposer):
    """Two replacements lower the score by 0.4 and one raises it by 0.4, at equal probabilities."""

    def score_texts(self, texts):
        raise NotImplementedError

    def score_variants(self, masks, words):
        scores = [score for each in words for score in (0.5, *(0.9 if w == "up" else 0.1 for w in each))]
        return np.array(scores)[:, None], [False] * len(masks)

    def offers(self, masks):
        return [Offer(*[Replacements(["down", "lower", "up"], [1 / 3] * 3, False)] * 2)] * len(masks)


def test_checks_of_a_few_texts_take_the_bias_out_of_the_size_of_drawn_effects():
    n = 10_000
    texts, lexicon = texts_and_lexicon([f"word {i}" for i in range(n)], [False] * n, listed=["word"])
    sizes = Sampling(n, subsampling=subsampling.FOR_NETWORKS)
    lexicon = sampling.with_sizes(lexicon, sizes)
    masks = planning.plan_masks(texts, sampling.draw_contexts(texts, 0, lexicon, 0), lexicon, sizes)
    proxied = with_values(masks, np.full(n, 0.5), np.zeros(n))
    # At this size, each text gets one draw.
    masks = subsampling.subsample(proxied, np.full(n, 15), sizes.subsampling, None)
    (piece,) = planning.cut_pieces(
        0, planning.with_results(masks, planning.concat_results([])), texts, n, None, lexicon.rule
    )
    measured = BothWays().measure(piece.masks, BothWays(), 0.5)
    masks = planning.with_results(masks, planning.measured_table(piece.masks, measured))
    assert np.abs([each.effects for each in measured]).mean() > 0.38
    (sums,) = effects.effect_sums(masks, 0, lexicon, 0.5).to_pylist()
    # The standard error is about 0.03.
    assert (sums["size_proxy"] + sums["size_correction"]) / n == pytest.approx(0.4 / 3, abs=0.08)
