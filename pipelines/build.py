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
from causal_ate.builds.budget_planning import charge_early_texts
from causal_ate.builds.configuration import BuildConfig
from causal_ate.builds.elements import CorpusStats, Work
from causal_ate.builds.forecast import Forecast, budget_for_seconds, forecast, long_build_note, unplanned_work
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
from causal_ate.runtime.progress import Progress, quiet_beam_logging
from causal_ate.runtime.workspace import Workspace
from causal_ate.settings.builds import BuildSettings
from causal_ate.table import publishing
from causal_ate.transforms.reading import ReadParts
from causal_ate.transforms.stages import WARNINGS, Collections, Stage, stages

# Fewer masks than this take any model a few minutes at most, so their time is not worth forecasting.
_MIN_MASKS_TO_FORECAST = 2_000
# The models are timed on texts from at most this many buckets, since the launcher must read each one.
_TRIAL_BUCKETS = 16

_Result = TypeVar("_Result")


def build(
    corpus: Corpus, settings: BuildSettings, output: str, beam_options: Sequence[str], progress: Progress
) -> BuildConfig | Forecast:
    """Build the tables of `corpus` under `output`, on the runner that `beam_options` choose.

    Returns:
        The build's configuration, whose `tables` are then in their folders. A dry run builds no table, and
        returns its forecast.
    """
    with quiet_beam_logging():
        build_once = partial(_build_once, corpus, settings, output, beam_options, progress)
        return retry_if_classifier_changed(build_once, progress)


def retry_if_classifier_changed(attempt: Callable[[], _Result], progress: Progress) -> _Result:
    """Return `attempt()`, and call it once more if it fails because the classifier has changed.

    That failure means that stored scores are no longer the classifier's. The second attempt does their work
    again.
    """
    try:
        return attempt()
    except (BuildError, UsageError) as error:
        if CHANGED not in str(error):
            raise
        progress.note(str(error).replace("Run it again.", "Their work is done again."))
    return attempt()


def _build_once(
    corpus: Corpus, settings: BuildSettings, output: str, beam_options: Sequence[str], progress: Progress
) -> BuildConfig | Forecast:
    """Check the settings, claim `output`, and run the build's jobs, or return the forecast of a dry run."""
    attempt = Attempt(Workspace(storage.absolute(output)), beam_options, progress)
    launcher, workspace = attempt.launcher, attempt.workspace
    with attempt.step("check", "Checking"):
        device = None if launcher.runs_here else launcher.model_device
        config = configuration.prepare(settings, workspace, corpus.files, progress.warning, device)
        launcher.check_locations(config.locations())
    with publishing.claim_output(workspace, list(config.tables)):
        if not settings.dry_run:
            publishing.check_inputs(workspace.output, list(config.tables), corpus.files)
            publishing.check_output(
                workspace.output, list(config.tables), config.may_replace, config.matches_manifest
            )
        if config.classifier.shipped and not launcher.runs_in_this_process:
            config.classifier.shipped.send(workspace.path())
        jobs = _Jobs(attempt, config, corpus)
        if settings.dry_run:
            return jobs.forecast()
        jobs.run()
        return config


class _Jobs:
    """The jobs of one attempt at a build, with the notes and warnings that the user sees between them."""

    def __init__(self, attempt: Attempt, config: BuildConfig, corpus: Corpus) -> None:
        self._attempt, self._config, self._corpus = attempt, config, corpus
        self._hints = attempt.model_hints(config.placement.device) if config.runs_networks else {}
        self._stages = stages(config, self._hints, attempt.timings)
        # The collections that earlier jobs have stored, by name.
        self._stored: dict[str, Materialized[Any]] = {}
        self._shown_warnings: set[str] = set()
        self._has_considered_forecast = False

    def run(self) -> None:
        """Run every stage of the build, job by job, and show the warnings about the finished tables."""
        config = self._config
        # On a cluster, the check of a worker gives the classifier a few texts, which the budget counts.
        n_check_texts = 0 if self._attempt.launcher.runs_here else len(CHECK_TEXTS)
        charge_early_texts(config, config.budget.texts if config.budget else None, n_check_texts)
        # Each stage with a title starts a job.
        starts = [index for index, stage in enumerate(self._stages) if stage.title]
        for start, end in itertools.pairwise([*starts, len(self._stages)]):
            stage = self._stages[start]
            if stage.name == "screen" or "masks" in stage.reads:
                self._note_expected_time(stage)
            self._run_job(self._stages[start:end])
        for folder in config.tables:
            self._warn(WARNINGS["publish"]["folders"](folder, config))

    def forecast(self) -> Forecast:
        """Run only the counting and the planning, and return a forecast of the build's work and time.

        The stages that need a model are skipped, so where a pilot would size the sample, the plan is the
        pilot's own. A local runner also times the models on a sample. The working files are then removed.
        """
        attempt, config, intervention_work = self._attempt, self._config, running.total_work(self._config)
        self._run_job(self._stages[:1])
        self._run_job([next(stage for stage in self._stages if stage.name == "plan")])
        self._note_resumed_masks()
        stats, rate = self._stats, None
        if attempt.launcher.runs_here:
            with attempt.step("trial", "Timing a sample"):
                rate = self._measure_rate()
            if config.budget and config.budget.seconds:
                n_texts = budget_for_seconds(config.budget.seconds, rate, intervention_work.usual, config)
                stats = replace(stats, budget=n_texts)
        result = forecast(stats, self._work, intervention_work, rate, config)
        if config.settings.output and config.settings.budget:
            charge_early_texts(config, stats.budget)
        storage.remove(attempt.workspace.path())
        return result

    def _measure_rate(self) -> Rate:
        """Time the models in this process on a sample of the corpus's texts, and return their rate."""
        buckets = itertools.islice(self._stored["buckets"], _TRIAL_BUCKETS)
        # Sorting by the texts' ids, which are hashes, puts them in a random order.
        samples = sorted(pair for bucket in buckets for pair in throughput.sample(bucket))
        texts = [text for _, text in samples]
        return throughput.measure(texts, self._stats.lexicon, self._config)

    def _note_expected_time(self, first: Stage) -> None:
        """Tell the user how long the build should take, before `first`, the first stage that runs a model.

        Only the first call does anything. Nothing is said on a cluster, under a budget of time, or if there
        is plainly little work.
        """
        if self._has_considered_forecast:
            return
        self._has_considered_forecast = True
        stats, config = self._stats, self._config
        work = self._work if "masks" in first.reads else unplanned_work(stats, config)
        has_time_budget = config.budget is not None and bool(config.budget.seconds)
        n_masks = min(work.pending, stats.budget) if stats.budget else work.pending
        if has_time_budget or n_masks < _MIN_MASKS_TO_FORECAST:
            return
        if self._attempt.launcher.runs_here:
            rate = self._measure_rate()
            charge_early_texts(config, stats.budget)
            if message := long_build_note(stats, work, running.total_work(config), rate, config):
                self._attempt.progress.note(message)

    def _run_job(self, stages: Sequence[Stage]) -> None:
        """Run `stages` as one job, store the collections that they make, and show any notes and warnings."""
        attempt, first = self._attempt, stages[0]
        if first.name == "measure":
            self._note_resumed_masks()
        with attempt.job(first.job, str(first.title), self._model_work(first)) as job:
            available: Collections = {}
            outputs: Collections = {}
            for stage in stages:
                for name in stage.reads:
                    if name not in available:
                        available[name] = self._input_collection(job, name)
                inputs = {name: available[name] for name in stage.reads}
                outputs |= inputs | stage.name >> stage
                available |= outputs
            if "folders" not in outputs:  # publishing removes the workspace
                self._stored |= zip(outputs, attempt.keep(*outputs.values()), strict=True)
        for name, warnings_of in WARNINGS.get(first.name, {}).items():
            self._warn(warnings_of(self._stored[name].only(), self._config))
        if first.name == "count":
            self._note_unrelated_work()
        if first.name == "plan":
            self._warn_of_damaged_results()

    def _input_collection(self, job: Any, name: str) -> Any:
        """Return the collection `name` in `job`: "rows" from the corpus, any other from an earlier job."""
        if name != "rows":
            return self._attempt.read(job, self._stored[name])
        check = partial(check_models, self._config)
        return self._attempt.parts(job, self._corpus, check, self._hints) | ReadParts(self._config)

    def _model_work(self, stage: Stage) -> ModelWork | None:
        """Return what the models will store in the job that `stage` starts, or None if they store nothing."""
        if "masks" in stage.reads:
            return ModelWork(self._work.pending, "masks", mask_plans.result_store(self._stats, self._config))
        if "tabulated" in stage.reads or stage.name == "screen":
            # These work in rounds, and how much they do depends on what they find.
            return ModelWork(0, "texts", mask_plans.result_store(self._stats, self._config))
        return None

    @property
    def _stats(self) -> CorpusStats:
        """The corpus's statistics, as the last job that changed them has stored them."""
        stats: CorpusStats = self._stored["stats"].only()
        return stats

    @property
    def _work(self) -> Work:
        """The counts of the planned masks, as the last job that planned any has stored them."""
        work: Work = self._stored["work"].only()
        return work

    def _warn(self, warnings: Sequence[str]) -> None:
        """Show each of `warnings` that has not been shown yet."""
        for warning in warnings:
            if warning not in self._shown_warnings:  # each target's table gives the same warnings
                self._shown_warnings.add(warning)
                self._attempt.progress.warning(warning)

    def _note_resumed_masks(self) -> None:
        """Tell the user how many of the planned masks an earlier attempt has measured, if any."""
        if (work := self._work).resumed:
            self._attempt.progress.note(
                f"{work.resumed:,} of {work.masks:,} masks are already measured, by an earlier attempt."
            )

    def _warn_of_damaged_results(self) -> None:
        """Warn the user if some stored results could not be read, and so will be measured again."""
        results = mask_plans.result_store(self._stats, self._config)
        if (damaged := results.count_rows() - self._work.stored) > 0:
            self._warn([f"{damaged:,} results in {results.folder} are damaged, so their work is done again."])

    def _note_unrelated_work(self) -> None:
        """Tell the user if the output folder holds stored work for other input or settings."""
        workspace = self._attempt.workspace
        fingerprint = self._config.fingerprint(self._stats.fingerprint)
        if not all(name.startswith(fingerprint) for name in workspace.fingerprints()):
            self._attempt.progress.note(
                f"{workspace.output} holds work for other input or settings. It is kept, and not used."
            )
