"""Panels with a known effect, and the command that reads them."""

import json

import numpy as np
import pandas as pd

from causal_ate.memorisation.design import Design
from commands import run

EFFECT = 2.0


def made_panel(sizes, steps, seed=0, level_gap=0.0, trend_gap=0.0):
    """Return the design and the outcomes of a simulated panel in which training adds EFFECT.

    `sizes` maps each cohort to its number of units. `level_gap` and `trend_gap` set the trained units apart
    from the controls, by a constant and by an amount for each checkpoint.
    """
    generator = np.random.default_rng(seed)
    design = Design(np.repeat(list(sizes), list(sizes.values())), np.array(steps))
    units, places = len(design.cohorts), np.arange(len(steps))
    untrained = (
        -50 + places + 3 * generator.normal(size=(units, 1)) + generator.normal(size=(units, len(steps)))
    )
    gains = EFFECT * (design.steps >= design.cohorts[:, None]) + level_gap + trend_gap * places
    return design, untrained + design.trained[:, None] * gains


def long_form(design, outcomes):
    units, steps = np.indices(outcomes.shape).reshape(2, -1)
    return pd.DataFrame(
        {
            "text_id": [f"t{unit}" for unit in units],
            "step": design.steps[steps],
            "cohort": design.cohorts[units],
            "log_likelihood": outcomes.ravel(),
        }
    )


def profile(output, *arguments):
    outcome = run("memorisation", "--output", output, *arguments)
    assert outcome.status == 0, outcome.err
    return outcome


def manifest_of(output):
    return json.loads((output / "manifest.json").read_text())
