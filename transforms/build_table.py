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
from causal_ate.builds.budget_planning import settle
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
from causal_ate.transforms.reading import (
    AfterWorkerCheck,
    ReadPairs,
)
from causal_ate.transforms.stages import WARNINGS, Collections, stages

_LOG = logging.getLogger("causal_ate")
# The caller's pipeline does the reading, and cannot stop half way.
_UNUSED = ("text_column", "label_column", "columns", "format", "delimiter", "quoting", "sheet", "dry_run")


class BuildTable(beam.PTransform):  # type: ignore[type-arg]
    """Measures the words of `(text, label)` pairs, or of plain texts, and gives each table's folder."""

    def expand(self, pairs: PCollection[Any]) -> PCollection[str]:
        config = self._prepare(pairs.pipeline)

        checked = pairs | AfterWorkerCheck(config.workspace, partial(check_models, config), self._hints)
        found: Collections = {"rows": checked | ReadPairs(config)}
        for number, stage in enumerate(stages(config, self._hints), 1):
            label = f"{number}-{stage.name}"
            made = {name: found[name] for name in stage.reads} | label >> stage
            for name, tell in WARNINGS.get(stage.name, {}).items():
                made[name] | f"{label}-warnings" >> beam.Map(_log_warnings, tell, config)
            found |= made
        return found["folders"]

    @takes(BuildSettings, without=_UNUSED)
    def __init__(
        self,
        output: str | os.PathLike[str],
        *,
        model_hints: dict[str, Any] | None = None,
        **settings: Unpack[BuildTableKeywords],
    ) -> None:
        """`output` is a folder that every worker can reach. `model_hints` are Beam's resource hints for the
        step that runs the models."""
        super().__init__()
        for keyword in settings.keys() & _UNUSED:
            raise UsageError(f"`{keyword}` does not apply to BuildTable. Leave it out.")
        self._settings = BuildSettings.from_keywords({**settings, "output": output})
        configuration.wants_labels(self._settings)
        self._output, self._hints = storage.absolute(output), model_hints or {}

    def _prepare(self, pipeline: beam.Pipeline) -> BuildConfig:
        settings, workspace = self._settings, Workspace(self._output)
        # Workers on other machines settle "auto" for themselves.
        is_local = type(pipeline.runner).__name__.endswith(("DirectRunner", "FnApiRunner"))
        config = configuration.prepare(settings, workspace, (), _LOG.warning, None if is_local else str)
        # Once now, to refuse early and to give the graph the classifier's address. It may never be run.
        with _claimed(config):
            hold_while_running(pipeline, partial(_claimed, config))
        return config


@contextmanager
def _claimed(config: BuildConfig) -> Iterator[None]:
    workspace, folders = config.workspace, list(config.tables)
    with publishing.claimed(workspace, folders):
        publishing.check_output(workspace.output, folders, config.may_replace, config.describes)
        settle(config, config.budget and config.budget.texts, len(CHECK_TEXTS))  # of the worker's check
        if not worker_check.is_announced(workspace):
            if shipped := config.classifier.shipped:
                with suppress(UsageError):  # only a worker in another process will miss it, and then says so
                    shipped.send(workspace.path())
            worker_check.announce(workspace)
        yield


def _log_warnings(element: Any, tell: Callable[[Any, BuildConfig], list[str]], config: BuildConfig) -> None:
    for warning in tell(element, config):
        _LOG.warning("%s", warning)


def hold_while_running(pipeline: beam.Pipeline, hold: Callable[[], AbstractContextManager[None]]) -> None:
    """From `run` until the result is known: at once on a local runner, and otherwise once it is awaited."""
    run = pipeline.run

    def run_holding(*arguments: Any, **options: Any) -> Any:
        with ExitStack() as stack:
            stack.enter_context(hold())
            result = run(*arguments, **options)
            if not PipelineState.is_terminal(result.state):
                _release_once_awaited(result, stack.pop_all())
        return result

    vars(pipeline)["run"] = run_holding


def _release_once_awaited(result: Any, held: ExitStack) -> None:
    wait = result.wait_until_finish

    def wait_holding(*arguments: Any, **options: Any) -> Any:
        with ExitStack() as stack:
            stack.push(held)
            state = wait(*arguments, **options)
            if not PipelineState.is_terminal(result.state):  # the wait had a time limit
                stack.pop_all()
        return state

    result.wait_until_finish = wait_holding
