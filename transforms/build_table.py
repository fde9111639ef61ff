"""The whole build, inside a pipeline of the user's own."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, Unpack

import apache_beam as beam
from apache_beam.pvalue import PCollection
from apache_beam.runners.runner import PipelineState

from causal_ate.builds import configuration
from causal_ate.builds.budget_planning import charge_early_texts
from causal_ate.builds.configuration import BuildConfig
from causal_ate.builds.measuring import check_models
from causal_ate.classifiers.protocol import CHECK_TEXTS
from causal_ate.errors import UsageError
from causal_ate.keywords import BuildTableKeywords
from causal_ate.runtime import storage, worker_check
from causal_ate.runtime.workspace import Workspace
from causal_ate.settings.builds import BuildSettings
from causal_ate.settings.declaring import takes
from causal_ate.table import publishing
from causal_ate.transforms.reading import AfterWorkerCheck, ReadPairs
from causal_ate.transforms.stages import WARNINGS, Collections, stages

_LOG = logging.getLogger("causal_ate")
# These settings do not apply, since the caller's pipeline does the reading, and cannot stop half way.
_INAPPLICABLE_SETTINGS = (
    "text_column",
    "label_column",
    "columns",
    "format",
    "delimiter",
    "quoting",
    "sheet",
    "dry_run",
)


class BuildTable(beam.PTransform):  # type: ignore[type-arg]
    """Builds a table of word effects from the texts of a collection, as `causal_ate.build` does from files.

    The input elements are `(text, label)` pairs or plain texts, or `(text, context, label)` if
    `context_column` is set. The output has the folder of each target's table, as a string, once that table is
    complete. Warnings go to the logger `causal_ate`.
    """

    @takes(BuildSettings, without=_INAPPLICABLE_SETTINGS)
    def __init__(
        self,
        output: str | os.PathLike[str],
        *,
        model_hints: dict[str, Any] | None = None,
        **settings: Unpack[BuildTableKeywords],
    ) -> None:
        """Check the settings, which are those of `build` apart from `dry_run` and those that read files.

        Args:
            output: The folder for the tables, which every worker must be able to reach.
            model_hints: Beam's resource hints for the steps that run the models.
        """
        super().__init__()
        for keyword in settings.keys() & _INAPPLICABLE_SETTINGS:
            raise UsageError(f"`{keyword}` does not apply to BuildTable. Leave it out.")
        self._settings = BuildSettings.from_keywords({**settings, "output": output})
        configuration.requires_labels(self._settings)
        self._output, self._hints = storage.absolute(output), model_hints or {}

    def expand(self, pairs: PCollection[Any]) -> PCollection[str]:
        """Add every stage of the build to the pipeline, and return the collection of the tables' folders."""
        config = self._prepare(pairs.pipeline)

        checked = pairs | AfterWorkerCheck(config.workspace, partial(check_models, config), self._hints)
        collections: Collections = {"rows": checked | ReadPairs(config)}
        for number, stage in enumerate(stages(config, self._hints), 1):
            label = f"{number}-{stage.name}"
            inputs = {name: collections[name] for name in stage.reads}
            outputs = inputs | label >> stage
            for name, warnings_of in WARNINGS.get(stage.name, {}).items():
                outputs[name] | f"{label}-warnings" >> beam.Map(_log_warnings, warnings_of, config)
            collections |= outputs
        return collections["folders"]

    def _prepare(self, pipeline: beam.Pipeline) -> BuildConfig:
        """Return the build's checked config, and make `pipeline` lock the output while it runs."""
        settings, workspace = self._settings, Workspace(self._output)
        is_local = type(pipeline.runner).__name__.endswith(("DirectRunner", "FnApiRunner"))
        # `str` passes the device on as it is, so that workers on other machines settle "auto" for themselves.
        remote_device = None if is_local else str
        config = configuration.prepare(settings, workspace, (), _LOG.warning, remote_device)
        # The output is claimed once now, to refuse early and to give the graph the classifier's address. That
        # claim ends at once, since the pipeline may never be run.
        with _claimed(config):
            hold_while_running(pipeline, partial(_claimed, config))
        return config


@contextmanager
def _claimed(config: BuildConfig) -> Iterator[None]:
    """Lock the build's output within the block, once it is checked and the workspace is ready for workers.

    The workspace gets any classifier that must be sent to them, and the file that their check looks for.
    """
    workspace, folders = config.workspace, list(config.tables)
    with publishing.claim_output(workspace, folders):
        publishing.check_output(workspace.output, folders, config.may_replace, config.matches_manifest)
        # The check of a worker gives the classifier a few texts, which the budget counts.
        charge_early_texts(config, config.budget.texts if config.budget else None, len(CHECK_TEXTS))
        if not worker_check.is_announced(workspace):
            if shipped := config.classifier.shipped:
                # If it cannot be sent, only a worker in another process will miss it, and will then say so.
                with suppress(UsageError):
                    shipped.send(workspace.path())
            worker_check.announce(workspace)
        yield


def _log_warnings(
    element: Any, warnings_of: Callable[[Any, BuildConfig], list[str]], config: BuildConfig
) -> None:
    """Log each warning that `warnings_of` gives for one element of a stage's output."""
    for warning in warnings_of(element, config):
        _LOG.warning("%s", warning)


def hold_while_running(pipeline: beam.Pipeline, hold: Callable[[], AbstractContextManager[None]]) -> None:
    """Wrap `pipeline.run`, so that the context manager from `hold()` is held for as long as the job runs.

    It is released when the result is known. On a local runner, that is as `run` returns. Otherwise it is when
    `wait_until_finish` has seen the job end.
    """
    run = pipeline.run

    def run_holding(*arguments: Any, **options: Any) -> Any:
        """Run the pipeline within `hold()`, which stays held if the job has not ended."""
        with ExitStack() as stack:
            stack.enter_context(hold())
            result = run(*arguments, **options)
            if not PipelineState.is_terminal(result.state):
                _release_once_awaited(result, stack.pop_all())
        return result

    vars(pipeline)["run"] = run_holding


def _release_once_awaited(result: Any, held: ExitStack) -> None:
    """Wrap `result.wait_until_finish`, so that it closes `held` when the job has ended or the wait fails."""
    wait = result.wait_until_finish

    def wait_holding(*arguments: Any, **options: Any) -> Any:
        """Wait for the job, and close `held` unless the wait times out first."""
        with ExitStack() as stack:
            stack.push(held)
            state = wait(*arguments, **options)
            if not PipelineState.is_terminal(result.state):  # the wait had a time limit
                stack.pop_all()
        return state

    result.wait_until_finish = wait_holding
