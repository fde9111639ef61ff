"""The stages of `transforms.stages`, cut into jobs.

The cuts let a bad corpus be refused before any model work, a dry run stop at the plan, and progress be
shown against a known total.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from causal_ate.builds import configuration, mask_plans, throughput
from causal_ate.builds.budget_planning import settle
from causal_ate.builds.configuration import BuildConfig
from causal_ate.builds.elements import CorpusStats, Work
from causal_ate.builds.forecast import Forecast, at_the_start, forecast, texts_in, unplanned_work
from causal_ate.builds.measuring import check_models
from causal_ate.builds.score_cache import CHANGED
from causal_ate.builds.throughput import Rate
from causal_ate.classifiers.protocol import CHECK_TEXTS
from causal_ate.corpus import Corpus
from causal_ate.errors import BuildError, UsageError
from causal_ate.interventions import running
from causal_ate.pipelines.attempt import Attempt, ModelWork
from causal_ate.runtime import storage
from causal_ate.runtime.checkpoints import Materialized
from causal_ate.runtime.progress import Progress, beam_kept_quiet
from causal_ate.runtime.workspace import Workspace
from causal_ate.settings.builds import BuildSettings
from causal_ate.table import publishing
from causal_ate.transforms.reading import ReadParts
from causal_ate.transforms.stages import WARNINGS, Collections, Stage, stages

# Fewer masks than this take any model a few minutes at most, and are not worth a trial.
_MANY, _TRIAL_BUCKETS = 2_000, 16

_Result = TypeVar("_Result")


def build(
    corpus: Corpus, settings: BuildSettings, output: str, beam_options: Sequence[str], progress: Progress
) -> BuildConfig | Forecast:
    """Returns the configuration, whose tables are then in their folders, or a dry run's forecast."""
    with beam_kept_quiet():
        return again_if_changed(partial(_attempt, corpus, settings, output, beam_options, progress), progress)


def again_if_changed(attempt: Callable[[], _Result], progress: Progress) -> _Result:
    """Make an attempt, and one more if it finds that its stored scores are no longer the classifier's."""
    try:
        return attempt()
    except (BuildError, UsageError) as error:
        if CHANGED not in str(error):
            raise
        progress.note(str(error).replace("Run it again.", "Their work is done again."))
    return attempt()


def _attempt(
    corpus: Corpus, settings: BuildSettings, output: str, beam_options: Sequence[str], progress: Progress
) -> BuildConfig | Forecast:
    attempt = Attempt(Workspace(storage.absolute(output)), beam_options, progress)
    launcher, workspace = attempt.launcher, attempt.workspace
    with attempt.step("check", "Checking"):
        device = None if launcher.runs_here else launcher.model_device
        config = configuration.prepare(settings, workspace, corpus.files, progress.warning, device)
        launcher.check_locations(config.locations())
    with publishing.claimed(workspace, list(config.tables)):
        if not settings.dry_run:
            publishing.check_inputs(workspace.output, list(config.tables), corpus.files)
            publishing.check_output(
                workspace.output, list(config.tables), config.may_replace, config.describes
            )
        if config.classifier.shipped and not launcher.runs_in_this_process:
            config.classifier.shipped.send(workspace.path())
        jobs = _Jobs(attempt, config, corpus)
        if settings.dry_run:
            return jobs.forecast()
        jobs.run()
        return config


class _Jobs:
    def __init__(self, attempt: Attempt, config: BuildConfig, corpus: Corpus) -> None:
        self._attempt, self._config, self._corpus = attempt, config, corpus
        self._hints = attempt.model_hints(config.placement.device) if config.runs_networks else {}
        self._stages = stages(config, self._hints, attempt.timings)
        self._kept: dict[str, Materialized[Any]] = {}
        self._told: set[str] = set()
        self._has_told_time = False

    def run(self) -> None:
        config = self._config
        checks = 0 if self._attempt.launcher.runs_here else len(CHECK_TEXTS)  # of a cluster's worker
        settle(config, config.budget and config.budget.texts, checks)
        starts = [place for place, stage in enumerate(self._stages) if stage.title]
        for start, end in itertools.pairwise([*starts, len(self._stages)]):
            stage = self._stages[start]
            if stage.name == "screen" or "masks" in stage.reads:
                self._tell_of_time(stage)
            self._job(self._stages[start:end])
        for folder in config.tables:
            self._warn(WARNINGS["publish"]["folders"](folder, config))

    def forecast(self) -> Forecast:
        """Runs the stages that need no model, up to the first plan whose sizes only a model can settle."""
        attempt, config, others = self._attempt, self._config, running.others(self._config)
        self._job(self._stages[:1])
        self._job([next(stage for stage in self._stages if stage.name == "plan")])
        self._tell_of_resumed()
        stats, measured = self._stats, None
        if attempt.launcher.runs_here:
            with attempt.step("trial", "Timing a sample"):
                measured = self._rate()
            if config.budget and config.budget.seconds:
                stats = replace(stats, budget=texts_in(config.budget.seconds, measured, others.usual, config))
        found = forecast(stats, self._work, others, measured, config)
        if config.settings.output and config.settings.budget:
            settle(config, stats.budget)
        storage.remove(attempt.workspace.path())
        return found

    def _rate(self) -> Rate:
        samples = itertools.islice(self._kept["buckets"], _TRIAL_BUCKETS)
        texts = [text for _, text in sorted(pair for bucket in samples for pair in throughput.sample(bucket))]
        return throughput.measure(texts, self._stats.lexicon, self._config)

    def _tell_of_time(self, first: Stage) -> None:
        """Before the first model work, unless there is plainly little of it."""
        stats, config, had_told, self._has_told_time = self._stats, self._config, self._has_told_time, True
        work = self._work if "masks" in first.reads else unplanned_work(stats, config)
        is_timed = config.budget and config.budget.seconds
        if had_told or is_timed or min(work.pending, stats.budget or _MANY) < _MANY:
            return
        if self._attempt.launcher.runs_here:
            measured = self._rate()
            settle(config, stats.budget)
            if message := at_the_start(stats, work, running.others(config), measured, config):
                self._attempt.progress.note(message)

    def _job(self, stages: Sequence[Stage]) -> None:
        attempt, first = self._attempt, stages[0]
        if first.name == "measure":
            self._tell_of_resumed()
        with attempt.job(first.job, str(first.title), self._model_work(first)) as job:
            found: Collections = {}
            made: Collections = {}
            for stage in stages:
                found |= {name: self._source(job, name) for name in stage.reads if name not in found}
                made |= {name: found[name] for name in stage.reads} | stage.name >> stage
                found |= made
            if "folders" not in made:  # publishing removes the workspace
                self._kept |= zip(made, attempt.keep(*made.values()), strict=True)
        for name, tell in WARNINGS.get(first.name, {}).items():
            self._warn(tell(self._kept[name].only(), self._config))
        if first.name == "count":
            self._tell_of_other_work()
        if first.name == "plan":
            self._tell_of_damage()

    def _source(self, job: Any, name: str) -> Any:
        if name != "rows":
            return self._attempt.read(job, self._kept[name])
        check = partial(check_models, self._config)
        return self._attempt.parts(job, self._corpus, check, self._hints) | ReadParts(self._config)

    def _model_work(self, stage: Stage) -> ModelWork | None:
        if "masks" in stage.reads:
            return ModelWork(self._work.pending, "masks", mask_plans.results_of(self._stats, self._config))
        if "tabulated" in stage.reads or stage.name == "screen":  # whose work depends on what it finds
            return ModelWork(0, "texts", mask_plans.results_of(self._stats, self._config))
        return None

    @property
    def _stats(self) -> CorpusStats:
        stats: CorpusStats = self._kept["stats"].only()
        return stats

    @property
    def _work(self) -> Work:
        work: Work = self._kept["work"].only()
        return work

    def _warn(self, warnings: Sequence[str]) -> None:
        for warning in warnings:
            if warning not in self._told:  # each target's table has the same
                self._told.add(warning)
                self._attempt.progress.warning(warning)

    def _tell_of_resumed(self) -> None:
        if (work := self._work).resumed:
            self._attempt.progress.note(
                f"{work.resumed:,} of {work.masks:,} masks are already measured, by an earlier attempt."
            )

    def _tell_of_damage(self) -> None:
        results = mask_plans.results_of(self._stats, self._config)
        if (damaged := results.count_rows() - self._work.stored) > 0:
            self._warn([f"{damaged:,} results in {results.folder} are damaged, so their work is done again."])

    def _tell_of_other_work(self) -> None:
        workspace, own = self._attempt.workspace, self._config.fingerprint(self._stats.fingerprint)
        if not all(name.startswith(own) for name in workspace.fingerprints()):
            self._attempt.progress.note(
                f"{workspace.output} holds work for other input or settings. It is kept, and not used."
            )
