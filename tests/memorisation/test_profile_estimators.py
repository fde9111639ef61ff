"""A profile's estimates, bands and test of parallel trends, on simulated panels."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from causal_ate.memorisation.design import Design, check_and_pool_design, design_warnings
from causal_ate.memorisation.estimators import estimate_profile
from made_panels import EFFECT, made_panel

STEPS = [0, 10, 20, 40, 80]


def contrast(treated, controls):
    return treated.mean() - controls.mean(), np.sqrt(
        sum(each.var() / len(each) for each in (treated, controls))
    )


def test_every_cell_is_its_definition():
    """The panel has cohorts at a checkpoint, between two, and after the last."""
    design, outcomes = made_panel({0: 9, 10: 4, 25: 5, 40: 6, 90: 3}, STEPS)
    cells = estimate_profile(design, outcomes).profile.to_pylist()
    assert len(cells) == 4 * len(STEPS)
    for cell in cells:
        treated, controls = (outcomes[design.cohorts == cohort] for cohort in (cell["cohort"], 0))
        now = STEPS.index(cell["step"])
        assert cell["n_units"] == len(treated)
        assert (cell["lag"] >= 0) == (cell["step"] >= cell["cohort"])
        assert (cell["diff"], cell["diff_se"]) == pytest.approx(contrast(treated[:, now], controls[:, now]))
        earlier = [step for step in STEPS if step < min(cell["step"], cell["cohort"])]
        if earlier:
            changes = (group[:, now] - group[:, len(earlier) - 1] for group in (treated, controls))
            assert cell["base_step"] == earlier[-1]
            assert (cell["did"], cell["did_se"]) == pytest.approx(contrast(*changes))
        else:
            assert [cell[name] for name in ("base_step", "did", "did_se", "did_low")] == [None] * 4


def test_the_summary_weights_cells_by_cohort_size():
    estimates = estimate_profile(*made_panel({0: 9, 10: 4, 25: 5, 40: 6, 90: 3}, STEPS))
    cells = estimates.profile.to_pandas().query("lag >= 0").eval("since = step - cohort")
    summary = estimates.summary.to_pylist()
    assert [row["n_units"] for row in summary] == [15, 15, 4, 4]
    for row in summary:
        some = cells[cells["lag"] == row["lag"]]
        means = np.average(some[["did", "since"]], axis=0, weights=some["n_units"])
        assert (row["did"], row["steps_since"]) == pytest.approx(means)
    # One cohort alone reaches the last lag.
    assert summary[-1]["did_se"] == pytest.approx(cells.query("lag == 3")["did_se"].item())


def test_the_band_of_independent_cells_is_sidaks():
    design = Design(np.repeat([0, 1], 2_000), np.arange(10))
    estimates = estimate_profile(design, np.random.default_rng(0).normal(size=(4_000, 10)))
    expected = stats.norm.isf((1 - 0.95**0.1) / 2)
    assert estimates.critical_values["diff"] == pytest.approx(expected, abs=0.08)


def test_the_band_of_cells_that_move_as_one_is_pointwise():
    design = Design(np.repeat([0, 1], 2_000), np.arange(10))
    estimates = estimate_profile(design, np.random.default_rng(0).normal(size=(4_000, 1)).repeat(10, axis=1))
    assert estimates.critical_values["diff"] == pytest.approx(1.96, abs=0.1)


def trials(count, **gaps):
    rows = []
    for seed in range(count):
        panel = made_panel({0: 80, 20: 30, 40: 30}, STEPS, seed, **gaps)
        estimates = estimate_profile(*panel, seed=seed, draws=199)
        row = {"rejected": estimates.parallel_trends.p_value <= 0.05}
        for label, table, name in [
            ("diff", estimates.profile, "diff"),
            ("did", estimates.profile, "did"),
            ("summary", estimates.summary, "did"),
        ]:
            after = table["lag"].to_numpy() >= 0
            value, low, high = (
                table[name + end].to_numpy() - EFFECT * after for end in ("", "_low", "_high")
            )
            known = ~np.isnan(value)
            row |= {label: value[after].mean(), f"{label}_covers": ((low <= 0) & (high >= 0))[known].all()}
        rows.append(row)
    return pd.DataFrame(rows)


def test_under_random_assignment_both_are_unbiased_and_the_bands_cover():
    found = trials(1_000)
    for name in ("diff", "did", "summary"):
        assert abs(found[name].mean()) < 3 * found[name].sem()
        assert 0.93 <= found[f"{name}_covers"].mean() <= 0.97
    assert 0.03 <= found["rejected"].mean() <= 0.07


def test_the_bands_allow_for_skew():
    """Random signs for the trained units would cover about two in three of these panels."""
    design, covered = Design(np.repeat([0, 1, 2, 3], [200, 20, 20, 20]), np.arange(8)), []
    for seed in range(300):
        outcomes = -np.random.default_rng(seed).exponential(size=(260, 8))
        cells = estimate_profile(design, outcomes, seed, draws=199).profile
        covered.append((cells["diff_low"].to_numpy() * cells["diff_high"].to_numpy() < 0).all())
    assert np.mean(covered) >= 0.93


def test_a_gap_in_level_biases_only_the_difference():
    found = trials(100, level_gap=4)
    assert found["diff"].mean() == pytest.approx(4, abs=3 * found["diff"].sem())
    assert abs(found["did"].mean()) < 3 * found["did"].sem()


def test_a_gap_in_trend_is_detected_and_located():
    design, outcomes = made_panel({0: 80, 20: 30, 80: 30}, STEPS)
    outcomes[design.cohorts == 80, 2:] += 2
    test = estimate_profile(design, outcomes).parallel_trends
    assert (test.cells, test.cohort, test.step) == (4, 80, 20)
    assert test.p_value < 0.01


def test_only_the_bands_depend_on_the_seed():
    panel = made_panel({0: 20, 20: 20}, STEPS)
    first, again, other = (estimate_profile(*panel, seed=seed).profile for seed in (1, 1, 2))
    assert first == again
    differing = [name for name in first.column_names if first[name] != other[name]]
    assert differing == ["diff_low", "diff_high", "did_low", "did_high"]


def test_a_cohort_of_one_has_an_estimate_and_no_error():
    design, outcomes = made_panel({0: 40, 10: 1, 20: 40}, STEPS)
    cells = estimate_profile(design, outcomes).profile.to_pandas().query("step > 0").set_index("cohort")
    assert cells["did"].notna().all()
    assert cells.loc[10, ["diff_se", "did_se", "did_low"]].isna().all(axis=None)
    assert cells.loc[20].notna().all(axis=None)
    assert design_warnings(design) == [
        "A cohort of one unit has no standard error or band. This affects 1 of 2 cohorts."
    ]


def test_outcomes_without_noise_give_the_effect_and_no_false_alarm():
    design = Design(np.repeat([0, 40], 5), np.array(STEPS))
    gains = EFFECT * np.outer(design.trained, design.steps >= 40)
    estimates = estimate_profile(design, np.arange(10)[:, None] / 7 + np.sqrt(STEPS) + gains)
    for name in ("did_low", "did_high"):
        assert estimates.profile[name].to_pylist()[1:] == pytest.approx([0, 0, EFFECT, EFFECT])
    assert estimates.parallel_trends.p_value == 1


def test_pooling_joins_the_cohorts_that_one_checkpoint_saw_first():
    design = Design(np.array([0, 1, 10, 11, 15, 85, 99]), np.array(STEPS))
    assert check_and_pool_design(design, pool=True).cohorts.tolist() == [0, 10, 10, 15, 15, 99, 99]
