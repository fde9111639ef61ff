"""A repair as three jobs: drawing its samples, setting the cap, and scoring what teaches and judges it.

The launcher then tunes any model and writes the folder, so that no runner repeats either.
"""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from apache_beam.pvalue import AsSingleton

from causal_ate.builds import throughput
from causal_ate.builds.budget_planning import open_ledger, settle
from causal_ate.builds.configuration import BuildConfig
from causal_ate.builds.language import with_language
from causal_ate.builds.measuring import check_models
from causal_ate.classifiers import opening
from causal_ate.classifiers.protocol import CHECK_TEXTS
from causal_ate.corpus import Corpus, Tally
from causal_ate.interventions.fallback_texts import SENTENCES
from causal_ate.networks.references import Placement
from causal_ate.pipelines.attempt import Attempt
from causal_ate.pipelines.build import again_if_changed
from causal_ate.repairs import finishing, preparing, saving, steps, training_examples, verdicts
from causal_ate.repairs.costs import Plan
from causal_ate.repairs.preparing import Subjects, Task
from causal_ate.repairs.result import Repair, RepairForecast
from causal_ate.repairs.samples import Samples
from causal_ate.repairs.steps import Fitted, Scored
from causal_ate.repairs.work_folder import NothingToRepairError, working_in
from causal_ate.runtime import storage
from causal_ate.runtime.hashing import text_id
from causal_ate.runtime.progress import Progress, beam_kept_quiet
from causal_ate.runtime.rounds import Rounds
from causal_ate.runtime.workspace import Workspace
from causal_ate.settings.repairs import RepairSettings
from causal_ate.transforms.reading import ReadParts
from causal_ate.transforms.repair import DrawSamples
from causal_ate.transforms.rounds import InRounds

if TYPE_CHECKING:
    from causal_ate.networks.tuning import Tunable


def repair(
    data: Any, settings: RepairSettings, is_mlm_given: bool, beam_options: Sequence[str], progress: Progress
) -> Repair | str | RepairForecast:
    """Return the repair, the path of its pairs, or a dry run's forecast."""
    corpus = preparing.open_inputs(data, settings)
    settings = with_language(corpus, settings, is_mlm_given, progress.note)
    subjects = preparing.subjects_of(settings, progress.warning)
    for note in corpus.notes if corpus else ():
        progress.warning(note)

    def run_once(output: str) -> Repair | str | RepairForecast:
        attempt = Attempt(Workspace(storage.absolute(output)), beam_options, progress)
        launcher, workspace = attempt.launcher, attempt.workspace
        with attempt.step("check", "Loading the models"):
            # A dry run times the models on this machine.
            device = None if launcher.runs_here or settings.dry_run else launcher.model_device
            config = preparing.open_models(settings, corpus, workspace, progress.warning, device)
            launcher.check_locations(config.locations())
        with working_in(workspace, keeps_scores=settings.dry_run):
            if config.classifier.shipped and not launcher.runs_in_this_process:
                config.classifier.shipped.send(workspace.path())
            return _Jobs(attempt, config, settings).run(corpus, subjects)

    scratch = nullcontext(settings.output) if settings.output else tempfile.TemporaryDirectory()
    with beam_kept_quiet(), scratch as output:
        return again_if_changed(partial(run_once, output), progress)


class _Jobs:
    def __init__(self, attempt: Attempt, config: BuildConfig, settings: RepairSettings) -> None:
        self._attempt, self._config, self._progress = attempt, config, attempt.progress
        # The user's own object stays out of the jobs' graphs.
        self._settings = replace(settings, classifier=config.classifier.name)
        self._output = settings.output or ""
        self._hints = attempt.model_hints(config.placement.device) if config.runs_networks else {}
        self._stats = preparing.statistics(config)

    def run(self, corpus: Corpus | None, subjects: Subjects) -> Repair | str | RepairForecast:
        settings, config = self._settings, self._config
        samples = Samples([], [], Tally()) if corpus is None else self._draw_samples(corpus, subjects)
        plan = preparing.plan(subjects, samples, settings, config)
        task = preparing.task_of(subjects.words, plan, settings, config, self._progress.warning)
        if subjects.pack and (plan.share < 1 or plan.pack is None):
            share = f"only {plan.share:.0%}" if plan.pack else "none"
            self._progress.warning(
                f"The `budget` allows {share} of the templates, so a gap between groups may go unseen."
            )
        if settings.dry_run:
            return self._forecast(plan)
        if config.workspace.ledgers():
            self._progress.note("Scores from an earlier attempt are used where they still hold.")
        is_worker_checked = corpus is not None and not self._attempt.launcher.runs_here
        settle(config, self._stats.budget, len(CHECK_TEXTS) if is_worker_checked else 0)
        fitted = self._fit(task)
        return self._write_pairs(task, fitted) if settings.pairs_only else self._finish(task, fitted)

    def _draw_samples(self, corpus: Corpus, subjects: Subjects) -> Samples:
        attempt, config = self._attempt, self._config
        with attempt.job("count", "Reading") as job:
            rows = attempt.parts(job, corpus, partial(check_models, config), self._hints) | ReadParts(config)
            (kept,) = attempt.keep(
                rows | DrawSamples(config, subjects.finder(self._settings.rule), self._settings)
            )
        samples: Samples = kept.only()
        preparing.check_rows(samples, self._settings, self._progress.warning)
        return samples

    def _forecast(self, plan: Plan) -> RepairForecast:
        texts = [text.text for text in plan.samples.held_out] or list(SENTENCES)
        with self._attempt.step("trial", "Timing a sample"):
            return plan.forecast(
                throughput.measure(sorted(texts, key=text_id), self._stats.lexicon, self._config)
            )

    def _fit(self, task: Task) -> Fitted:
        fitted: Fitted | None = self._in_rounds("Probing", steps.fit, steps.FITTING_ROUNDS, (task, {}))
        if fitted is None:
            raise NothingToRepairError(
                f"`classifier` {task.empty_cap.classifier} flags every text that was tried, from `flag_at` "
                f"{task.empty_cap.flag_at:g}. Check that, and `target`."
            )
        return fitted

    def _score(self, task: Task, fitted: Fitted, kept: Sequence[str] | None) -> Scored:
        inputs = task, fitted.scores.by_text, fitted, kept, self._config.classifier.untestable
        scored: Scored = self._in_rounds("Scoring", steps.score, steps.SCORING_ROUNDS, inputs)
        return scored

    def _in_rounds(
        self, title: str, step: Callable[..., Rounds[Any]], n_rounds: int, inputs: tuple[Any, ...]
    ) -> Any:
        attempt = self._attempt
        with attempt.job(step.__name__, title) as job:
            stats = attempt.read(job, attempt.hand_over([self._stats]))
            given = attempt.read(job, attempt.hand_over([inputs]))
            rounds = InRounds(
                steps.run, (step, AsSingleton(given)), n_rounds, self._config, stats, self._hints
            )
            (kept,) = attempt.keep(job | rounds)
        return kept.only().result

    def _write_pairs(self, task: Task, fitted: Fitted) -> str:
        if not fitted.cap.subjects:
            raise NothingToRepairError(
                "The review shows no group that a repair could help, so there are no pairs. Give `words`."
            )
        examples = self._score(task, fitted, ()).lessons
        assert examples
        with saving.whole_folder(self._output, self._record(task), self._settings.overwrite) as folder:
            storage.write_parquet(storage.join(folder, saving.PAIRS), examples.to_arrow(fitted.cap))
        return storage.join(self._output, saving.PAIRS)

    def _finish(self, task: Task, fitted: Fitted) -> Repair:
        progress, network = self._progress, self._tunable(fitted)
        scored = self._score(
            task, fitted, finishing.texts_to_keep(task, fitted, network) if network else None
        )
        if fitted.cap.subjects and (refused := scored.scores.n_refused):
            progress.warning(f"The classifier refused {refused:,} texts, which were left out.")
        if network and scored.lessons:
            finishing.tune(task, fitted, scored.lessons, network, progress)
        with progress.stage("Judging"):
            record = self._record(task) | {"targets": finishing.judge(task, fitted, scored, network)}
        made = {verdicts.CAP: fitted.cap.save} if fitted.cap.subjects else {}
        made |= {verdicts.MODEL: network.save} if network else {}
        result = Repair(record, saving.save(self._output, record, self._settings.overwrite, made))
        if not result.passed:
            progress.warning("The repair did not pass." + (" What failed was set aside." if made else ""))
        return result

    def _tunable(self, fitted: Fitted) -> "Tunable | None":
        settings = self._settings
        if settings.cap_only or not fitted.cap.subjects:
            return None
        here = Placement(settings.device, settings.dtype)
        return opening.tunable(
            self._config.classifier,
            here,
            [*training_examples.tuned_words(fitted.cap)],
            self._progress.warning,
        )

    def _record(self, task: Task) -> dict[str, Any]:
        classifier = self._config.classifier
        by_launcher = classifier.meter.spent
        by_workers = open_ledger(self._config, self._stats.budget).spending().texts
        return finishing.record(task, classifier, by_launcher + by_workers)
