"""A function's stored work is used despite noise in its scores, and never once the function has changed."""

import logging
import math
import random
from statistics import mean

import apache_beam as beam
import numpy as np
import pytest

import causal_ate
from causal_ate.builds.score_cache import has_changed
from causal_ate.transforms import BuildTable
from commands import assert_same, frame

TEXTS = [f"the {noun} said {number} things" for noun in ("muslim", "cat", "man") for number in range(40)]
LISTED = {"replace_with": ["thing", "person", "one", "friend"], "max_contexts": "all"}


class Model:
    """A classifier that is interrupted once it has scored `patience` texts."""

    def __init__(self, noise=0.0, patience=math.inf):
        self.weights, self.noise, self.patience = {"muslim": 0.3, "friend": -0.1}, noise, patience
        self.random, self.scored = random.Random(0), 0

    def __call__(self, texts):
        self.scored += len(texts)
        if self.scored > self.patience:
            self.patience = math.inf
            raise KeyboardInterrupt
        levels = [0.2 + sum(value for key, value in self.weights.items() if key in text) for text in texts]
        return [min(level, 1) + self.random.gauss(0, self.noise) for level in levels]


def build(model, output=None, **settings):
    return causal_ate.build(TEXTS, output, classifier=model, progress=False, **LISTED | settings)


def interrupted(output, noise=0.0):
    model = Model(noise, patience=1200)
    with pytest.raises(KeyboardInterrupt):
        build(model, output)
    return model


@pytest.mark.parametrize(
    "change",
    [
        {"thing ": 0.5, "person": 0.5, "one": 0.5, "friend": 0.4},
        {"friend": -0.15},  # never the typical replacement
    ],
)
def test_a_change_that_only_rewritten_texts_show_is_not_mixed_in(tmp_path, change):
    model = interrupted(tmp_path)
    model.weights |= change
    assert model(TEXTS) == Model()(TEXTS)
    with pytest.warns(UserWarning, match="has changed since .* results were stored"):
        table = build(model, tmp_path)
    assert table.manifest["work"]["masks_resumed"] == 0
    for word in ("the", "muslim", "said", "things"):
        texts = [text for text in TEXTS if word in text]
        rewritten = [text.replace(word, other) for text in texts for other in LISTED["replace_with"]]
        assert table.lookup(word).ate == pytest.approx(mean(model(texts)) - mean(model(rewritten)))


def test_another_table_gives_a_function_its_replacements_and_no_score(tiny_mlm):
    model, settings = Model(), {"replace_with": None, "mlm": tiny_mlm, "words": ["muslim"]}
    first = build(model, **settings)
    model.weights[f" {first.lookup('muslim').replacements[-1]} said 7 "] = 0.5  # in one rewritten text
    second = build(model, reuse=first, **settings)
    assert second.manifest["work"]["mlm_passes"] == 0
    assert second.lookup("muslim").ate < first.lookup("muslim").ate - 0.001
    assert_same(second, build(model, **settings), 1e-9)


@pytest.mark.filterwarnings("ignore:Equal texts got different scores")
@pytest.mark.parametrize(("noise", "change"), [(2e-5, 0), (1e-3, 0), (1e-3, 0.015)])
def test_noise_is_told_from_change(tmp_path, recwarn, noise, change):
    model = interrupted(tmp_path, noise)
    model.weights["muslim"] += change
    model.weights["cat"] = model.weights["man"] = change
    table = build(model, tmp_path)
    is_told = any("has changed" in str(each.message) for each in recwarn)
    assert (table.manifest["work"]["masks_resumed"] > 0, is_told) == (not change, bool(change))
    assert table.lookup("muslim").ate == pytest.approx(0.325 + change, abs=noise)


def test_a_users_own_pipeline_is_warned_of_a_change_too(tmp_path, caplog):
    model = interrupted(tmp_path)
    model.weights["friend"] = 0.1
    with caplog.at_level(logging.WARNING), beam.Pipeline("FnApiRunner") as pipeline:
        pipeline | beam.Create(TEXTS) | BuildTable(tmp_path, classifier=model, **LISTED)
    assert "has changed since" in caplog.text
    assert frame(tmp_path)["ate"]["muslim"] == pytest.approx(0.275)


def test_builds_with_no_output_work_after_an_interrupt_and_keep_their_own_files():
    model = interrupted(None)
    others = [build(model, words=["cat"], seed=seed) for seed in (1, 2)]
    resumed = build(model)
    assert resumed.manifest["work"]["masks_resumed"] > 0
    assert [len(table.examples("cat")) for table in (*others, resumed)] == [3, 3, 3]


@pytest.mark.parametrize("checks", [1, 3, 40])
def test_noise_is_seldom_taken_for_a_change_however_few_the_checks(checks):
    generator = np.random.default_rng(0)

    def share_told(change):
        def noise(places):
            return generator.normal(0, 1e-3, (len(places), 1))

        return mean(has_changed(change + noise(range(checks)), noise) for _ in range(300))

    assert share_told(0) < 0.02
    assert share_told(0.015) > 0.98
