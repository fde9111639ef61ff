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

# The collections that pass between stages, by name. Their elements are:
#   rows: a `RowBatch` for each batch that was read.
#   buckets: a `Bucket` for each bucket of distinct texts.
#   counts: a `WordCounts` for each shard of words.
#   stats: the one `CorpusStats`.
#   masks: a `BucketMasks` for each bucket.
#   work: the one `Work`, which counts the planned masks.
#   tabulated: the one `StagedTables`, which has the files of the coming tables.
#   folders: the folder of each published table.
Collections = dict[str, PCollection[Any]]
# By the names of a stage and of one of its outputs, the function that returns an element's warnings.
WARNINGS: dict[str, dict[str, Callable[[Any, BuildConfig], list[str]]]] = {
    "count": {"stats": lambda stats, _: stats.warnings},
    "publish": {"folders": tabulating.table_warnings},
}


class Stage(beam.PTransform):  # type: ignore[type-arg]
    """One stage of a build, which takes a dict of named collections and returns another.

    An output takes the place of any earlier collection with its name.
    """

    def __init__(
        self,
        name: str,
        title: str | None,
        reads: tuple[str, ...],
        expand: Callable[..., Collections],
        job: str | None = None,
    ) -> None:
        """Describe the stage.

        Args:
            name: Its label in the graph.
            title: What the progress line calls the job that it starts. With None, it shares the job of the
                stage before.
            reads: The names of the collections that it reads.
            expand: Takes those collections in that order, and returns the stage's outputs by name.
            job: The name of its job, if that is not `name`.
        """
        super().__init__()
        self.job = job or name
        self.name, self.title, self.reads, self._expand = name, title, reads, expand

    def expand(self, collections: Any) -> Any:
        """Apply the stage to those of the named `collections` that it reads, and return its outputs."""
        # Both types are `Collections`, but Beam would take that annotation for a type of element.
        return self._expand(*(collections[name] for name in self.reads))


def stages(config: BuildConfig, hints: Hints, timings: dict[str, float] | None = None) -> list[Stage]:
    """Return the stages that `config` asks for, in the order in which they run.

    `hints` are the resource hints of the steps that run models. If the build is cut into several jobs,
    `timings` is the dict that collects the seconds of each as it ends, for the manifest.
    """

    def count(rows: Any) -> Collections:
        """Bucket the distinct texts, count their words, and fit any classifier that learns."""
        buckets = rows | GatherTexts(config)
        counts = buckets | CountWords(config)
        stats = buckets | FitClassifier(config, rows | CorpusStatistics(config, buckets, counts))
        return {"buckets": buckets, "counts": counts, "stats": stats}

    def planned(masks: Any) -> Collections:
        """Return `masks` as a stage's output, with the total of their work."""
        return {"masks": masks, "work": masks | AddUpWork()}

    def plan(buckets: Any, stats: Any) -> Collections:
        """Size each word's sample, and plan the masks."""
        # A dry run has no pilot to size the sample, and so plans the pilot's own.
        sizes = config.pilot if config.pilot and config.settings.dry_run else config.sampling
        sized, masks = buckets | PlanMasks(config, stats | SizeSamples(config, sizes), sizes)
        return {"stats": sized} | planned(masks)

    def trial(buckets: Any, stats: Any) -> Collections:
        """Turn a budget in seconds into one in texts."""
        return {"stats": buckets | TimeBudget(config, stats, hints)}

    def screen(buckets: Any, stats: Any) -> Collections:
        """Choose the words to measure, and run any pilot."""
        return {"stats": buckets | Screen(config, stats, hints)}

    def proxy_pass(masks: Any, stats: Any) -> Collections:
        """Estimate each mask's effect cheaply, and choose the masks to measure in full."""
        return planned(masks | MeasureMasks(config, stats, hints) | SubsampleMasks(config, stats))

    def measure(masks: Any, stats: Any, counts: Any) -> Collections:
        """Measure the masks, and combine their effects into the files of the coming tables."""
        return {"tabulated": masks | MeasureMasks(config, stats, hints) | Tabulate(config, stats, counts)}

    def no_effects(stats: Any) -> Collections:
        """Start the coming tables empty, for a build that measures no effects."""
        return {"tabulated": stats | beam.Map(tabulating.without_effects, config)}

    def intervene(name: str, kind: Intervention, title: str | None) -> Stage:
        """Return the stage that runs the intervention `kind`."""

        def expand(buckets: Any, stats: Any, tabulated: Any) -> Collections:
            """Run the intervention, and add what it finds to the coming tables."""
            return {"tabulated": tabulated | Intervene(name, kind, stats, buckets, hints)}

        return Stage(name, title, ("buckets", "stats", "tabulated"), expand, "probes")

    def publish(tabulated: Any, stats: Any) -> Collections:
        """Publish the tables, and return their folders."""
        jobs = [stage.job for stage in ordered if stage.title]
        last_job = "measure" if timings is None else jobs[-1]
        return {"folders": tabulated | PublishTables(config, stats, timings or {}, last_job)}

    ordered = [Stage("count", "Counting", ("rows",), count)]
    if config.budget and config.budget.seconds:
        ordered.append(Stage("trial", "Timing a sample", ("buckets", "stats"), trial))
    if config.settings.measures_effects:
        if config.first_rounds_sampling:
            ordered.append(Stage("screen", "Screening", ("buckets", "stats"), screen))
        ordered.append(Stage("plan", "Planning", ("buckets", "stats"), plan))
        if config.sampling.subsampling:
            ordered.append(Stage("survey", "Proxy pass", ("masks", "stats"), proxy_pass))
        ordered.append(Stage("measure", "Measuring", ("masks", "stats", "counts"), measure))
    else:
        ordered.append(Stage("start", None, ("stats",), no_effects))
    # The interventions share one job, so that the workers start and load the models once.
    for number, (name, kind) in enumerate(running.wanted_interventions(config).items()):
        ordered.append(intervene(name, kind, kind.title if number == 0 else None))
    ordered.append(Stage("publish", None, ("tabulated", "stats"), publish))
    return ordered
