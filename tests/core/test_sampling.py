from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from causal_ate.estimator import planning, sampling
from causal_ate.estimator.sampling import Sampling
from configs import texts_and_lexicon


def chosen(texts, word, size, seed=0):
    """How many copies of each text are in the word's sample."""
    table, lexicon = texts_and_lexicon(texts, [False] * len(texts), listed=[word])
    lexicon = sampling.with_sizes(lexicon, Sampling(size))
    masks = planning.plan_masks(
        table, sampling.draw_contexts(table, 0, lexicon, seed), lexicon, Sampling(size)
    )
    return Counter({table["text"][mask["row"]].as_py(): mask["copies"] for mask in masks.to_pylist()})


TEXTS = [f"word {number}" for number in range(30)] + ["word again"] * 30


def test_a_sample_ignores_row_order_and_a_larger_one_extends_it():
    small, large = chosen(TEXTS, "word", 10), chosen(TEXTS, "word", 25)
    assert (len(small), len(large)) == (10, 25)
    assert small == chosen(TEXTS[::-1], "word", 10)
    assert small <= large
    assert small != chosen(TEXTS, "word", 10, seed=1)
    assert chosen(TEXTS, "word", 100) == Counter(TEXTS)


@pytest.mark.parametrize("size", [1, 3])
def test_duplicates_are_taken_in_proportion(size):
    texts = ["word a", "word b", "word c", "word d", *["word twice"] * 2, *["word again"] * 6]
    samples = [chosen(texts, "word", size, seed) for seed in range(200)]
    for text, share in (("word again", 1 / 2), ("word twice", 1 / 6)):
        shares = [sample[text] / sample.total() for sample in samples]
        assert np.mean(shares) == pytest.approx(share, abs=3 * np.std(shares) / np.sqrt(200))


def test_a_sample_is_the_smallest_that_meets_the_target_error():
    _, lexicon = texts_and_lexicon([f"a {n}" for n in range(1000)] * 3, [False] * 3000, listed=["a"])
    lexicon = lexicon.for_words(pa.array(["a"]))
    lexicon = lexicon.with_columns(expected_variance=np.array([0.01]))
    (size,) = sampling.with_sizes(lexicon, Sampling(target_error=0.01))["size"]
    assert 0.01 * (1 / size - 1 / 1000) <= 0.01**2 < 0.01 * (1 / (size - 1) - 1 / 1000)
    assert sampling.with_sizes(lexicon, Sampling(20, 0.01))["size"] == [20]
