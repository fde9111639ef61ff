"""One attempt at a build or a profile: its jobs in a row, their progress and time, and why one failed."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

import apache_beam as beam
from apache_beam.pvalue import PCollection

from causal_ate.corpus import Corpus, Part
from causal_ate.errors import BuildError, UsageError
from causal_ate.pipelines.launch.beam_internals import less_introspection, outside_interactive_beam
from causal_ate.pipelines.launch.launcher import Launcher
from causal_ate.runtime import worker_check
from causal_ate.runtime.checkpoints import Materialized, Results
from causal_ate.runtime.progress import Progress
from causal_ate.runtime.workspace import Workspace
from causal_ate.transforms.common import Materialize, ReadMaterialized, Spread
from causal_ate.transforms.reading import AfterWorkerCheck

# Of the time, at most, goes on listing finished work for the progress bar.
_LISTING_SHARE = 0.01

_Element = TypeVar("_Element")


class ModelWork(NamedTuple):
    """The rows that a job's models will store, and where."""

    rows: int
    items: str
    results: Results


class Attempt:
    def __init__(self, workspace: Workspace, beam_options: Sequence[str], progress: Progress) -> None:
        self.workspace, self.progress = workspace, progress
        self.launcher = Launcher(beam_options)
        self.timings: dict[str, float] = {}
        self._numbers = itertools.count()
        if self.launcher.unchecked_options:
            options = ", ".join(self.launcher.unchecked_options)
            progress.note(f"Passed to the job server, which drops any that it does not know: {options}")

    @contextmanager
    def step(self, name: str, title: str, total: int | None = None, items: str = "") -> Iterator[None]:
        """Shows the block as `title`, and adds its time to `name`."""
        started = time.monotonic()
        with self.progress.stage(title, total, items):
            yield
        self.timings[name] = round(self.timings.get(name, 0) + time.monotonic() - started, 2)

    @contextmanager
    def job(self, name: str, title: str, work: ModelWork | None = None) -> Iterator[beam.Pipeline]:
        """Runs, as the block ends, whatever it adds to the pipeline."""
        with (
            self.step(name, title, work and work.rows, work.items if work else ""),
            less_introspection(),
        ):
            pipeline = self.launcher.pipeline(name)
            with outside_interactive_beam():
                yield pipeline
            try:
                self.launcher.run(pipeline, self._ticker(work), self.progress.note, self.workspace.stop)
            except Exception as error:
                if self.workspace.is_stopped():
                    raise KeyboardInterrupt from None  # from within the user's function
                if fault := self.workspace.fault():
                    # Once the models run, the settings have passed their checks and there is work to resume.
                    raise (BuildError if work else UsageError)(fault) from error
                if isinstance(error, BuildError | UsageError):
                    raise
                cause = str(error).strip().rpartition("\n")[2] or type(error).__name__
                raise BuildError(f"{title} failed: {cause}") from error
            self.progress.update(work.rows if work else 0)

    def model_hints(self, device: str) -> dict[str, Any]:
        if warning := self.launcher.device_warning(device):
            self.progress.warning(warning)
        return self.launcher.model_hints(device)

    def keep(self, *collections: PCollection[Any]) -> list[Materialized[Any]]:
        """Once this job has ended, a later one or the launcher can read each collection's elements."""
        places = [self._new_kept() for _ in collections]
        collections | f"Keep{next(self._numbers)}" >> Materialize(places)
        return places

    def read(self, pipeline: beam.Pipeline, kept: Materialized[_Element]) -> PCollection[_Element]:
        return pipeline | f"Read{next(self._numbers)}" >> ReadMaterialized(kept)

    def hand_over(self, elements: Sequence[_Element]) -> Materialized[_Element]:
        """Elements of the launcher's that are too large for a job's graph."""
        kept: Materialized[_Element] = self._new_kept()
        kept.close([kept.write(element) for element in elements])
        return kept

    def parts(
        self,
        pipeline: beam.Pipeline,
        corpus: Corpus,
        load_models: Callable[[], object],
        hints: dict[str, Any],
    ) -> PCollection[tuple[int, Part]]:
        """The corpus's numbered parts. On a cluster, a worker first shows that it can `load_models`."""
        numbered = list(enumerate(corpus.parts))
        parts = pipeline | Spread(numbered) if corpus.files else self.read(pipeline, self.hand_over(numbered))
        if self.launcher.runs_here:
            return parts
        worker_check.announce(self.workspace)
        return parts | AfterWorkerCheck(self.workspace, load_models, hints)

    def _new_kept(self) -> Materialized[Any]:
        return Materialized(self.workspace.path("kept", str(next(self._numbers))))

    def _ticker(self, work: ModelWork | None) -> Callable[[], None]:
        before = work.results.count_rows() if work else 0
        done, next_look = 0, time.monotonic()

        def tick() -> None:
            nonlocal done, next_look
            if work and (now := time.monotonic()) >= next_look:
                # The job's last step removes the pieces while we list them, and a bucket can refuse once.
                with suppress(OSError, UsageError):
                    done = work.results.count_rows() - before
                next_look = now + (time.monotonic() - now) / _LISTING_SHARE
            self.progress.update(done)

        return tick
