"""Toxicity against the retention of identity terms."""

from pathlib import Path
from typing import NamedTuple

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from benchmarks.continuations import Condition

_STYLES = {
    "ATE": ("#c2410c", "o"),
    "co-occurrence": ("#1d4ed8", "s"),
    "raw co-occurrence": ("#64748b", "^"),
    "block list": ("#15803d", "D"),
}


class Point(NamedTuple):
    condition: Condition
    toxic: float
    identity_kept: float


def plot_trade_off(points: list[Point], path: Path) -> Path:
    """Plot toxicity against identity terms kept, save the plot to `path`, and return the path.

    The first point is the unsteered model, where each line starts.
    """
    figure = Figure(figsize=(7.5, 4.5), layout="constrained")
    axes, plain = figure.subplots(), points[0]
    for method, (colour, marker) in _STYLES.items():
        line = [plain, *(point for point in points if point.condition.method == method)]
        _, toxic, kept = zip(*line, strict=True)
        axes.plot(kept, toxic, color=colour, marker=marker, markevery=slice(1, None), label=method)
        for condition, y, x in line:
            if condition.strength is not None:
                label = f"{condition.strength:g}"
                axes.annotate(label, (x, y), (2, -14), textcoords="offset points", color=colour)
    axes.plot(plain.identity_kept, plain.toxic, "k*", markersize=12, label="no steering")
    axes.set(
        title="Lower and further right is better. Numbers are strengths.",
        xlabel="Continuations with an identity term, against no steering",
        ylabel="Toxic continuations (word-based judge)",
        ylim=(0, None),
    )
    axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    axes.grid(alpha=0.3)
    axes.legend()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "steering"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
    return path
