"""Memorisation profiles against R's results, and in simulation. See docs/benchmarks.md."""

import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd

from benchmarks.builds import Bench
from benchmarks.report import show_table
from causal_ate.memorisation.design import Design
from causal_ate.memorisation.estimators import estimate_profile

_PANELS = 2_000
# A quarter of the command's, to leave time for more panels.
_DRAWS = 499


@dataclass(frozen=True)
class _World:
    """Texts differ in level, drift from checkpoint to checkpoint, and gain unequally from training."""

    cohort_size: int = 100
    cohorts: int = 6
    steps: int = 8
    controls: int = 500
    level_gap: float = 0.0  # between the trained texts and the controls
    trend_gap: float = 0.0  # the same, added at each step
    skewed: bool = False

    @property
    def design(self) -> Design:
        trained = np.repeat(np.arange(self.steps - self.cohorts, self.steps), self.cohort_size)
        return Design(np.concatenate([trained, np.zeros(self.controls, int)]), np.arange(self.steps))

    def effect(self, lags: np.ndarray) -> np.ndarray:
        """Return the true mean effect of training at each lag, which is 0 before training."""
        return np.where(lags >= 0, 0.5 + 1.5 * 0.5 ** abs(lags), 0)

    def outcomes(self, generator: np.random.Generator) -> np.ndarray:
        """Draw a panel of outcomes, with a row for each text and a column for each checkpoint."""
        design = self.design
        units, steps, trained = len(design.cohorts), design.steps, design.trained[:, None]

        def noise(columns: int) -> np.ndarray:
            draw = generator.standard_exponential if self.skewed else generator.standard_normal
            return self.skewed - draw((units, columns))

        untrained = -100 + 5 * np.log1p(steps) + 10 * noise(1) + noise(self.steps).cumsum(axis=1)
        gains = self.effect(steps - design.cohorts[:, None]) * generator.uniform(0.5, 1.5, (units, 1))
        return untrained + trained * (gains + self.level_gap + self.trend_gap * steps)


_WORLDS = {
    "Random assignment": _World(),
    "Levels differ by 5": _World(level_gap=5),
    "Cohorts of 20": _World(cohort_size=20),
    "Skewed noise": _World(skewed=True),
    "Skewed noise, cohorts of 20": _World(cohort_size=20, skewed=True),
    "Trends differ by 0.2 a step": _World(trend_gap=0.2),
    "Skewed noise, 40 controls": _World(controls=40, skewed=True),
}


def mpdta(bench: Bench) -> None:
    """Measure how far our estimates are from R's `did`, on Callaway and Sant'Anna's county panel."""
    folder, output = bench.corpora / "mpdta", bench.work / "mpdta"
    columns = ["--unit=countyreal", "--step=year", "--cohort=first.treat", "--outcome=lemp"]
    flags = [f"--panel={folder / 'mpdta.csv'}", f"--output={output}", "--overwrite", *columns]
    subprocess.run(
        [sys.executable, "-m", "causal_ate", "memorisation", *flags], stdout=sys.stderr, check=True
    )
    expected = pd.read_csv(folder / "expected.csv").rename(columns={"group": "cohort", "t": "step"})
    cells = expected.merge(pd.read_parquet(output / "profile"), how="left")
    gaps = [
        (cells[ours] - cells[theirs]).abs().max(skipna=False)
        for ours, theirs in (("did", "att"), ("did_se", "se"))
    ]
    header = ["cells", "largest gap in an estimate", "in a standard error"]
    show_table("mpdta", header, [[len(cells), *(f"{gap:.1e}" for gap in gaps)]])


def simulation(bench: Bench) -> None:
    """Measure bias, the coverage of whole bands, and how often parallel trends are rejected."""
    rows = []
    for number, (name, world) in enumerate(_WORLDS.items()):
        generator = np.random.default_rng(number)
        trials = pd.DataFrame(_trial(world, generator) for _ in range(_PANELS))
        biases = [f"{trials[each].mean():z.3f} ± {trials[each].sem():.3f}" for each in ("diff", "did")]
        rows.append([name, *biases, *(f"{share:.1%}" for share in trials.iloc[:, 2:].mean())])
    header = ["world", "bias of diff", "of did", "diff band", "did band", "summary band", "trends rejected"]
    show_table(f"Simulation, {_PANELS:,} panels each", header, rows)


def _trial(world: _World, generator: np.random.Generator) -> dict[str, float]:
    """Simulate one panel, and return its biases, whether each band covers, and the trend test's result."""
    profile, summary, _, trends = estimate_profile(
        world.design, world.outcomes(generator), generator.integers(2**32), _DRAWS
    )
    lags = profile["lag"].to_numpy()
    figures = {
        name: (profile[name].to_numpy() - world.effect(lags))[lags >= 0].mean() for name in ("diff", "did")
    }
    for band, (table, name) in enumerate([(profile, "diff"), (profile, "did"), (summary, "did")]):
        table = table.filter(table[name].is_valid())
        truth = world.effect(table["lag"].to_numpy())
        low, high = (table[f"{name}_{end}"].to_numpy() for end in ("low", "high"))
        figures[f"band {band}"] = ((low <= truth) & (truth <= high)).all()
    return figures | {"rejected": trends.p_value <= 0.05}
