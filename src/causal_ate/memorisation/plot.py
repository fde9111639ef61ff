"""Draws a profile: its heat map, the effect at training, and the effect by time since training."""

import io
from typing import Any

import matplotlib as mpl
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from causal_ate.memorisation.design import Integers
from causal_ate.memorisation.estimators import Estimates

_RED = "#b2182b"
# Past this many points, bars would merge.
_MAX_BARS = 40
# This goes into the PNG's metadata, by which a later run knows that it may replace the file.
SIGNATURE = "causal-ate memorisation"


def draw_profile(estimates: Estimates, effect_label: str) -> bytes:
    """Draw the profile's heat map and two plots of its effects, and return them as the bytes of one PNG.

    `effect_label` labels the effect's axes. It must never be a user's text, which matplotlib could read as
    mathematics.
    """
    with mpl.rc_context():
        mpl.rcdefaults()  # a user's style may call for LaTeX
        figure = Figure(figsize=(11, 5.5), dpi=110, layout="constrained")
        axes = figure.subplot_mosaic([["map", "at"], ["map", "since"]], width_ratios=[3, 2])
        _draw_heat_map(axes["map"], estimates.profile, effect_label)
        _draw_effect_with_band(axes["at"], estimates.profile.filter(pc.field("lag") == 0), "cohort")
        axes["at"].set(title="At training, with the 95% band", xlabel="Cohort", ylabel=effect_label)
        _draw_effect_with_band(axes["since"], estimates.summary, "lag")
        axes["since"].set(title="Mean of cohorts", xlabel="Checkpoints since training", ylabel=effect_label)
        stream = io.BytesIO()
        figure.savefig(stream, format="png", metadata={"Software": SIGNATURE})
    return stream.getvalue()


def _draw_heat_map(axes: Axes, profile: pa.Table, effect_label: str) -> None:
    """Draw `did` by cohort and checkpoint on `axes`, with a stepped line where training happens."""
    cohorts, steps = (np.unique(profile[name].to_numpy()) for name in ("cohort", "step"))
    effects, lags = (profile[name].to_numpy().reshape(len(cohorts), -1) for name in ("did", "lag"))
    limit = np.nanmax(abs(effects)) or 1.0
    colours = mpl.colormaps["RdBu_r"].with_extremes(bad="0.8")
    image = axes.imshow(effects, colours, vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest")
    onsets = np.repeat(-lags[:, 0], 2) - 0.5
    axes.plot(onsets, np.repeat(np.arange(len(cohorts) + 1), 2)[1:-1] - 0.5, color="black", linewidth=1)
    axes.set(
        title="Difference-in-differences (right of the line: after training)",
        xlabel="Checkpoint step",
        ylabel="Cohort: the step of training",
        xlim=(-0.5, len(steps) - 0.5),
        ylim=(len(cohorts) - 0.5, -0.5),
    )
    _label_ticks(axes.xaxis, steps, max_ticks=70 // (2 + len(str(steps[-1]))))
    _label_ticks(axes.yaxis, cohorts, max_ticks=20)
    axes.figure.colorbar(image, ax=axes, label=effect_label)


def _label_ticks(axis: Axis, values: Integers, max_ticks: int) -> None:
    """Give `axis` about `max_ticks` ticks at most, each labelled with the entry of `values` at its index.

    The heat map's cells are all of one size however the steps are spaced, so its coordinates are indices.
    """
    axis.set_major_locator(MaxNLocator(max_ticks, integer=True, min_n_ticks=1))
    axis.set_major_formatter(
        FuncFormatter(lambda index, _: str(values[int(index)]) if 0 <= index < len(values) else "")
    )


def _draw_effect_with_band(axes: Axes, rows: pa.Table, x_column: str) -> None:
    """Plot `did` against the column `x_column` of `rows`, with its band as error bars or a shaded area."""
    x_values: Any = rows[x_column].to_numpy()
    effect, low, high = (rows[name].to_numpy() for name in ("did", "did_low", "did_high"))
    axes.axhline(0, color="0.5", linewidth=0.8)
    if len(rows) <= _MAX_BARS:
        axes.vlines(x_values, low, high, color=_RED, alpha=0.5)
        axes.plot(x_values, effect, "o", color=_RED, markersize=4)
    else:
        axes.fill_between(x_values, low, high, color=_RED, alpha=0.2, linewidth=0)
        axes.plot(x_values, effect, color=_RED, linewidth=1)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.ticklabel_format(axis="x", useOffset=False)
