"""The default sampling for whole-text classifiers, the screen, reuse of effects, precision and forecasts."""

import math

import numpy as np
import pandas as pd
import pytest

import causal_ate
from causal_ate.networks import devices
from causal_ate.text.words import NEWEST_RULE
from commands import assert_same, frame
from configs import config_for
from tiny_models import example_rows

WEIGHTS = {"idiot": 4, "stupid": 3, "moron": 3, "gay": 1.5, "thanks": -4}
CORPUS = pd.DataFrame(example_rows(), columns=["text", "label"])


def scorer(weights):
    def score(texts):
        assert all(text.strip() for text in texts)
        return [
            1 / (1 + math.exp(1 - sum(weights.get(key, 0) for key in NEWEST_RULE.keys(text))))
            for text in texts
        ]

    return score


def passes(table):
    return sum(count for name, count in table.manifest["work"].items() if name.endswith("_passes"))


@pytest.fixture(scope="module")
def build(tiny_mlm):
    settings = {"classifier": scorer(WEIGHTS), "mlm": tiny_mlm, "dtype": "float32", "progress": False}
    return lambda data=CORPUS, **more: causal_ate.build(data, **settings | more)


@pytest.fixture(scope="module")
def exact(build):
    return build(max_contexts="all")


@pytest.fixture(scope="module")
def default(build):
    return build()


@pytest.fixture(scope="module")
def model(tiny_classifier):
    return {"classifier": tiny_classifier, "target": "toxic"}


def test_the_default_is_near_the_exact_table_with_fewer_masks(default, exact):
    found, truth = (frame(table).dropna(subset="ate") for table in (default, exact))
    assert default.manifest["work"]["mlm_passes"] < 0.7 * exact.manifest["work"]["mlm_passes"]
    assert np.sqrt(((found["ate"] - truth["ate"]) ** 2).mean()) < 0.01 < truth["ate"].std()
    for name in ("ate", "false_positives"):
        assert truth[name].between(found[f"{name}_low"] - 1e-9, found[f"{name}_high"] + 1e-9).mean() > 0.94
    assert found["n_sampled"].between(2, found["n_texts"]).all()


def test_a_network_gets_proxies_from_one_backward_pass_a_text_in_any_row_order(build, model):
    model = model | {"no_probes": True}
    table = build(**model)
    work, masks = table.manifest["work"], table.manifest["counts"]["masks"]
    assert 0.9 * CORPUS["text"].nunique() < work["backward_passes"] < 1.1 * CORPUS["text"].nunique()
    assert work["classifier_passes"] < work["backward_passes"] + 2 * masks
    assert_same(table, build(CORPUS[::-1], **model), 1e-6)


def test_the_size_of_a_networks_effects_is_the_exact_tables_on_average(model, monkeypatch):
    """These replacements move the score both ways, so one that is drawn overstates the size of their mean."""
    # This is about the estimate itself, before it is raised to the size of the ATE.
    monkeypatch.setattr("causal_ate.estimator.columns.with_consistent_ate_abs", lambda rows: rows)
    words = ["you", "idiot", "thanks", "the", "people"]
    settings = model | {"replace_with": words, "dtype": "float32", "progress": False}
    exact, *seeds = (
        frame(causal_ate.build(CORPUS, **settings, **more))["ate_abs"]
        for more in ({"max_contexts": "all"}, *({"seed": seed} for seed in range(4)))
    )
    errors = (sum(seeds) / len(seeds) - exact).dropna()
    assert abs(errors.mean()) < 3 * errors.sem()


@pytest.mark.parametrize("explicit", [{"max_contexts": 64}, {"save_effects": True}])
def test_an_explicit_size_and_saved_effects_take_every_replacement(build, exact, explicit):
    found, truth = frame(build(**explicit, reuse=exact)).dropna(subset="ate"), frame(exact)
    assert found["n_sampled"].equals(found["n_texts"].clip(upper=64))
    whole = found.index[found["n_texts"] <= 64]
    np.testing.assert_allclose(found["ate"][whole], truth["ate"][whole], atol=1e-6)


def test_strongest_measures_only_candidates_on_either_side_and_stores_no_proxy(build, exact):
    found = frame(build(strongest=2, max_contexts="all", no_labels=True)).dropna(subset="ate")
    assert len(found) == 6
    assert set(WEIGHTS) <= set(found.index)
    np.testing.assert_allclose(found["ate"], frame(exact)["ate"][found.index], atol=1e-6)


def test_strongest_needs_no_proxy_pass_for_a_word_level_classifier(build):
    table = build(classifier="cooccurrence", strongest=3)
    assert {"idiot", "moron", "stupid"} <= set(frame(table).dropna(subset="ate").index)
    assert (table.manifest["counts"]["measured_words"], "screen" in table.manifest["timings"]) == (9, False)


@pytest.mark.parametrize("kind", ["function", "network"])
def test_a_grown_corpus_pays_for_its_new_texts_and_gives_a_fresh_builds_table(build, model, default, kind):
    settings = model if kind == "network" else {}
    fresh = build(**settings) if settings else default
    earlier = build(CORPUS[:382], **settings)
    grown = build(**settings, reuse=earlier)
    assert_same(grown, fresh, 1e-6)
    # A function may have changed, so it scores everything again and only the masked LM is spared.
    if kind == "function":
        assert grown.manifest["work"]["mlm_passes"] < 0.3 * fresh.manifest["work"]["mlm_passes"]
    else:
        assert passes(grown) < 0.3 * passes(fresh)


def test_a_function_whose_weights_changed_reuses_replacements_and_no_effect(build, default):
    changed = scorer(WEIGHTS | {"gay": 1.6})
    again = build(classifier=changed, reuse=default)
    assert again.manifest["method"] == default.manifest["method"]
    assert again.manifest["work"]["mlm_passes"] < 0.1 * default.manifest["work"]["mlm_passes"]
    assert again.lookup("gay").ate == pytest.approx(build(classifier=changed).lookup("gay").ate, abs=1e-6)
    assert again.lookup("gay").ate > default.lookup("gay").ate + 0.01


@pytest.mark.parametrize("more", [{}, {"strongest": 2}, {"max_contexts": 3}, {"phrases": 2}])
def test_a_forecast_is_an_upper_bound_also_where_texts_need_windows(build, model, more):
    texts = [*CORPUS["text"][:40], " ".join(CORPUS["text"][:40])]
    forecast, work = (
        build(texts, **model, **more, dry_run=True),
        build(texts, **model, **more).manifest["work"],
    )
    assert 0 < work["mlm_passes"] <= forecast.mlm_passes
    assert 0 < work["classifier_passes"] <= forecast.classifier_passes
    assert forecast.seconds > 0


@pytest.mark.parametrize(
    ("has_instructions", "settings", "dtype"),
    [
        (True, {}, "bfloat16"),
        (False, {}, "float32"),
        (True, {"max_contexts": "all"}, "float32"),
        (True, {"remote_device": "cpu"}, "float32"),
    ],
)
def test_auto_is_bfloat16_only_where_it_is_fast_and_sampled(
    tiny_mlm, monkeypatch, has_instructions, settings, dtype
):
    monkeypatch.setattr(devices, "has_fast_bfloat16", lambda: has_instructions)
    assert config_for(mlm=tiny_mlm, device="cpu", **settings).placement.dtype == dtype


def test_reuse_keeps_working_across_the_precisions_that_auto_chooses(build, default, tiny_mlm, monkeypatch):
    monkeypatch.setattr(devices, "has_fast_bfloat16", lambda: True)
    assert config_for(mlm=tiny_mlm, device="cpu", reuse=(default,)).placement.dtype == "float32"
    coarse = build(words=["idiot"], dtype="auto", device="cpu")
    with pytest.warns(UserWarning, match="was built in bfloat16 and this build is in float32"):
        exact = build(words=["idiot"], dtype="auto", device="cpu", max_contexts="all", reuse=coarse)
    assert exact.manifest["work"]["masks_reused"] == 0
