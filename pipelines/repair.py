"""A repair as three Beam jobs: drawing its samples, fitting its rule, and scoring what trains and judges it.

The launching process then fine-tunes any model and writes the folder, so that no runner repeats either.
"""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from apache_beam.pvalue import AsSingleton

from causal_ate.builds import throughput
from causal_ate.builds.budget_planning import charge_early_texts, open_ledger
from causal_ate.builds.configuration import BuildConfig
from causal_ate.builds.language import with_language
from causal_ate.builds.measuring import check_models
from causal_ate.classifiers import opening
from causal_ate.classifiers.cap import FAILED_FOLDER
from causal_ate.classifiers.protocol import CHECK_TEXTS
from causal_ate.corpus import Corpus, Tally
from causal_ate.interventions.fallback_texts import SENTENCES
from causal_ate.networks.references import Placement
from causal_ate.pipelines.attempt import Attempt
from causal_ate.pipelines.build import retry_if_classifier_changed
from causal_ate.repairs import finishing, preparing, saving, steps, training_examples, verdicts
from causal_ate.repairs.costs import Plan
from causal_ate.repairs.preparing import Subjects, Task
from causal_ate.repairs.result import Repair, RepairForecast
from causal_ate.repairs.samples import Samples
from causal_ate.repairs.steps import FitResult, ScoreResult
from causal_ate.repairs.work_folder import NothingToRepairError, working_in
from causal_ate.runtime import storage
from causal_ate.runtime.hashing import text_id
from causal_ate.runtime.progress import Progress, quiet_beam_logging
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
    """Run a whole repair, and return it, or the path of its pairs for `pairs_only`, or a dry run's forecast.

    Args:
        data: The corpus in any form that `open_corpus` takes, or None.
        settings: The repair's settings.
        is_mlm_given: Whether the user named the masked LM, which then stays whatever the texts' language.
        beam_options: Beam's own command-line options, which choose the runner.
        progress: Shows the stages, the notes and the warnings.
    """
    corpus = preparing.open_inputs(data, settings)
    settings = with_language(corpus, settings, is_mlm_given, progress.note)
    subjects = preparing.read_subjects(settings, progress.warning)
    for note in corpus.notes if corpus else ():
        progress.warning(note)

    def run_once(output: str) -> Repair | str | RepairForecast:
        """Open the models, and make one attempt at the repair with its working files under `output`."""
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

    # Only a dry run may have no output folder.
    folder = nullcontext(settings.output) if settings.output else tempfile.TemporaryDirectory()
    with quiet_beam_logging(), folder as output:
        return retry_if_classifier_changed(partial(run_once, output), progress)


class _Jobs:
    """One attempt at a repair: its Beam jobs, and the work that this process does between and after them."""

    def __init__(self, attempt: Attempt, config: BuildConfig, settings: RepairSettings) -> None:
        self._attempt, self._config, self._progress = attempt, config, attempt.progress
        # The classifier may be an object of the user's, which must stay out of the jobs' graphs.
        self._settings = replace(settings, classifier=config.classifier.name)
        self._output = settings.output or ""
        self._hints = attempt.model_hints(config.placement.device) if config.runs_networks else {}
        self._stats = preparing.empty_corpus_stats(config)

    def run(self, corpus: Corpus | None, subjects: Subjects) -> Repair | str | RepairForecast:
        """Sample the corpus and plan the repair, and then forecast it, write its pairs or carry it out."""
        settings, config = self._settings, self._config
        samples = Samples([], [], Tally()) if corpus is None else self._draw_samples(corpus, subjects)
        plan = preparing.make_plan(subjects, samples, settings, config)
        task = preparing.make_task(subjects.words, plan, settings, config, self._progress.warning)
        if subjects.pack and (plan.share < 1 or plan.pack is None):
            share = f"only {plan.share:.0%}" if plan.pack else "none"
            self._progress.warning(
                f"The `budget` allows {share} of the templates, so a gap between groups may go unseen."
            )
        if settings.dry_run:
            return self._forecast(plan)
        if config.workspace.ledgers():
            self._progress.note("Scores from an earlier attempt are used where they still hold.")
        # Remote workers checked the classifier while they read the corpus, and the budget counts those texts.
        is_worker_checked = corpus is not None and not self._attempt.launcher.runs_here
        charge_early_texts(config, self._stats.budget, len(CHECK_TEXTS) if is_worker_checked else 0)
        fitted = self._fit(task)
        return self._write_pairs(task, fitted) if settings.pairs_only else self._finish(task, fitted)

    def _draw_samples(self, corpus: Corpus, subjects: Subjects) -> Samples:
        """Run the job that reads the corpus and draws the repair's samples, and check its rows."""
        attempt, config = self._attempt, self._config
        with attempt.job("count", "Reading") as job:
            rows = attempt.parts(job, corpus, partial(check_models, config), self._hints) | ReadParts(config)
            find_terms = subjects.term_finder(self._settings.rule)
            (output,) = attempt.keep(rows | DrawSamples(config, find_terms, self._settings))
        samples: Samples = output.only()
        preparing.check_rows(samples, self._settings, self._progress.warning)
        return samples

    def _forecast(self, plan: Plan) -> RepairForecast:
        """Time the models on a sample of texts, and return the dry run's forecast for the `plan`."""
        texts = [text.text for text in plan.samples.held_out] or list(SENTENCES)
        with self._attempt.step("trial", "Timing a sample"):
            rate = throughput.measure(sorted(texts, key=text_id), self._stats.lexicon, self._config)
            return plan.forecast(rate)

    def _fit(self, task: Task) -> FitResult:
        """Run the job that fits the rule, or raise `NothingToRepairError` if every text is flagged."""
        fitted: FitResult | None = self._run_step("Probing", steps.fit, steps.FITTING_ROUNDS, (task, {}))
        if fitted is None:
            raise NothingToRepairError(
                f"`classifier` {task.empty_cap.classifier} flags every text that was tried, at `flag_at` "
                f"{task.empty_cap.flag_at:g}. Check that threshold, and `target`."
            )
        return fitted

    def _score(self, task: Task, fitted: FitResult, texts_to_keep: Sequence[str] | None) -> ScoreResult:
        """Run the job that scores the training examples and the texts that judge the repair.

        `texts_to_keep` are further examples whose scores must not change. With None, no examples are made.
        """
        inputs = task, fitted.scores.by_text, fitted, texts_to_keep, self._config.classifier.untestable
        scored: ScoreResult = self._run_step("Scoring", steps.score, steps.SCORING_ROUNDS, inputs)
        return scored

    def _run_step(
        self, title: str, step: Callable[..., Rounds[Any]], n_rounds: int, inputs: tuple[Any, ...]
    ) -> Any:
        """Run one `step` of the repair as a Beam job with this `title`, and return the step's result.

        Its first `n_rounds` requests are spread over the workers. `inputs` is as `steps.start_step` takes it.
        """
        attempt = self._attempt
        with attempt.job(step.__name__, title) as job:
            stats = attempt.read(job, attempt.hand_over([self._stats]))
            step_inputs = AsSingleton(attempt.read(job, attempt.hand_over([inputs])))
            rounds = InRounds(
                steps.start_step, (step, step_inputs), n_rounds, self._config, stats, self._hints
            )
            (output,) = attempt.keep(job | rounds)
        return output.only().result

    def _write_pairs(self, task: Task, fitted: FitResult) -> str:
        """Score the training examples, write them to `pairs.parquet` in the output, and return its path."""
        if not fitted.cap.subjects:
            raise NothingToRepairError(
                "The review shows no group that a repair could help, so there are no pairs. Give `words`."
            )
        examples = self._score(task, fitted, texts_to_keep=()).examples
        assert examples
        with saving.atomic_folder(
            self._output, self._record_header(task), self._settings.overwrite
        ) as folder:
            storage.write_parquet(storage.join(folder, saving.PAIRS_FILE), examples.pairs_table(fitted.cap))
        return storage.join(self._output, saving.PAIRS_FILE)

    def _finish(self, task: Task, fitted: FitResult) -> Repair:
        """Score what is left, fine-tune any model, judge the repair and save it. Warn if it did not pass."""
        progress, network = self._progress, self._model_to_fine_tune(fitted)
        texts_to_keep = finishing.texts_to_keep(task, fitted, network) if network else None
        scored = self._score(task, fitted, texts_to_keep)
        if fitted.cap.subjects and (n_refused := scored.scores.n_refused):
            progress.warning(f"The classifier refused {n_refused:,} texts, which were left out.")
        if network and scored.examples:
            finishing.fine_tune(task, fitted, scored.examples, network, progress)
        with progress.stage("Judging"):
            record = self._record_header(task) | {"targets": finishing.judge(task, fitted, scored, network)}
        writers: dict[str, Callable[[str], None]] = {}
        if fitted.cap.subjects:
            writers[verdicts.CAP] = fitted.cap.save
        if network:
            writers[verdicts.MODEL] = network.save
        folder = saving.save(self._output, record, self._settings.overwrite, writers)
        result = Repair(record, folder)
        if not result.passed:
            failed = [method for method in writers if not verdicts.method_passed(record["targets"], method)]
            progress.warning(_failure_warning(failed, folder))
        return result

    def _model_to_fine_tune(self, fitted: FitResult) -> "Tunable | None":
        """Return a trainable copy of the transformers classifier, or None if none is to be trained."""
        settings = self._settings
        if settings.cap_only or not fitted.cap.subjects:
            return None
        placement = Placement(settings.device, settings.dtype)
        words = list(training_examples.trained_words(fitted.cap))
        return opening.tunable_copy(self._config.classifier, placement, words, self._progress.warning)

    def _record_header(self, task: Task) -> dict[str, Any]:
        """Return `repair.json` without its targets, counting the texts scored here and by workers."""
        classifier = self._config.classifier
        by_launcher = classifier.meter.spent
        by_workers = open_ledger(self._config, self._stats.budget).spending().texts
        return finishing.record_header(task, classifier, by_launcher + by_workers)


def _failure_warning(failed_methods: Sequence[str], folder: str) -> str:
    """Return the warning that the repair in `folder` did not pass, with where its failed parts were saved."""
    if not failed_methods:
        return "The repair did not pass."
    names = {verdicts.CAP: "its cap", verdicts.MODEL: "its fine-tuned model"}
    parts = " and ".join(names[method] for method in failed_methods)
    return f"The repair did not pass, so {parts} went into {storage.join(folder, FAILED_FOLDER)}."
