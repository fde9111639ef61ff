"""The stages of a build, in order. `BuildTable` makes one graph of them, and the launcher several jobs."""

from collections.abc import Callable
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PCollection

from causal_ate.builds import tabulating
from causal_ate.builds.configuration import BuildConfig
from causal_ate.interventions import running
from causal_ate.interventions.protocol import Intervention
from causal_ate.transforms.common import Hints
from causal_ate.transforms.measuring import Intervene, MeasureMasks, Screen, TimeBudget
from causal_ate.transforms.planning import (
    AddUpWork,
    FitClassifier,
    PlanMasks,
    SizeSamples,
    SubsampleMasks,
)
from causal_ate.transforms.reading import CorpusStatistics, CountWords, GatherTexts
from causal_ate.transforms.tabulating import PublishTables, Tabulate

# By name: rows, buckets, counts, stats, masks, work, tabulated and folders.
Collections = dict[str, PCollection[Any]]
# For a stage's collection, what gives the user's warnings from each of its elements.
WARNINGS: dict[str, dict[str, Callable[[Any, BuildConfig], list[str]]]] = {
    "count": {"stats": lambda stats, _: stats.warnings},
    "publish": {"folders": tabulating.table_warnings},
}


class Stage(beam.PTransform):  # type: ignore[type-arg]
    """From the collections that it `reads` to new ones, which take the place of those with their names."""

    def __init__(
        self,
        name: str,
        title: str | None,
        reads: tuple[str, ...],
        expand: Callable[..., Collections],
        job: str | None = None,
    ) -> None:
        """A stage with no title shares the job of the one before. `job` names its job, if `name` does not."""
        super().__init__()
        self.job = job or name
        self.name, self.title, self.reads, self._expand = name, title, reads, expand

    def expand(self, given: Any) -> Any:  # `Collections`, which Beam would take for a type of element
        return self._expand(*(given[name] for name in self.reads))


def stages(config: BuildConfig, hints: Hints, timings: dict[str, float] | None = None) -> list[Stage]:
    """`timings` has the seconds of each job that has ended, where there are several."""

    def count(rows: Any) -> Collections:
        buckets = rows | GatherTexts(config)
        counts = buckets | CountWords(config)
        stats = buckets | FitClassifier(config, rows | CorpusStatistics(config, buckets, counts))
        return {"buckets": buckets, "counts": counts, "stats": stats}

    def planned(masks: Any) -> Collections:
        return {"masks": masks, "work": masks | AddUpWork()}

    def plan(buckets: Any, stats: Any) -> Collections:
        # A dry run has no pilot to size the sample, and so plans the pilot's own.
        sizes = config.pilot if config.pilot and config.settings.dry_run else config.sampling
        sized, masks = buckets | PlanMasks(config, stats | SizeSamples(config, sizes), sizes)
        return {"stats": sized} | planned(masks)

    def trial(buckets: Any, stats: Any) -> Collections:
        return {"stats": buckets | TimeBudget(config, stats, hints)}

    def screen(buckets: Any, stats: Any) -> Collections:
        return {"stats": buckets | Screen(config, stats, hints)}

    def proxy_pass(masks: Any, stats: Any) -> Collections:
        return planned(masks | MeasureMasks(config, stats, hints) | SubsampleMasks(config, stats))

    def measure(masks: Any, stats: Any, counts: Any) -> Collections:
        return {"tabulated": masks | MeasureMasks(config, stats, hints) | Tabulate(config, stats, counts)}

    def no_effects(stats: Any) -> Collections:
        return {"tabulated": stats | beam.Map(tabulating.without_effects, config)}

    def intervene(name: str, kind: Intervention, title: str | None) -> Stage:
        def expand(buckets: Any, stats: Any, tabulated: Any) -> Collections:
            return {"tabulated": tabulated | Intervene(name, kind, stats, buckets, hints)}

        return Stage(name, title, ("buckets", "stats", "tabulated"), expand, "probes")

    def publish(tabulated: Any, stats: Any) -> Collections:
        last = "measure" if timings is None else [each.job for each in found if each.title][-1]
        return {"folders": tabulated | PublishTables(config, stats, timings or {}, last)}

    found = [Stage("count", "Counting", ("rows",), count)]
    if config.budget and config.budget.seconds:
        found.append(Stage("trial", "Timing a sample", ("buckets", "stats"), trial))
    if config.settings.measures_effects:
        if config.first_rounds:
            found.append(Stage("screen", "Screening", ("buckets", "stats"), screen))
        found.append(Stage("plan", "Planning", ("buckets", "stats"), plan))
        if config.sampling.subsampling:
            found.append(Stage("survey", "Proxy pass", ("masks", "stats"), proxy_pass))
        found.append(Stage("measure", "Measuring", ("masks", "stats", "counts"), measure))
    else:
        found.append(Stage("start", None, ("stats",), no_effects))
    # They share one job, so that the workers start and load the models once.
    for number, (name, kind) in enumerate(running.wanted(config).items()):
        found.append(intervene(name, kind, None if number else kind.title))
    found.append(Stage("publish", None, ("tabulated", "stats"), publish))
    return found
