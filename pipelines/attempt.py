"""One attempt at a build, a repair or a profile: its jobs, their progress and time, and why one failed."""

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
from causal_ate.runtime.checkpoints import Materialized, ResultStore
from causal_ate.runtime.progress import Progress
from causal_ate.runtime.workspace import Workspace
from causal_ate.transforms.common import Materialize, ReadMaterialized, Spread
from causal_ate.transforms.reading import AfterWorkerCheck

# At most this share of the time goes on listing finished work for the progress bar.
_MAX_LISTING_SHARE = 0.01

_Element = TypeVar("_Element")


class ModelWork(NamedTuple):
    """The work that a job's models have to do, from which its progress is shown.

    Attributes:
        rows: The number of results that they will store, or 0 if it is not known.
        items: What the progress line calls those results, such as "masks".
        results: Where they are stored.
    """

    rows: int
    items: str
    results: ResultStore


class Attempt:
    """Runs Beam jobs one after another in one workspace, and passes collections from each to the next.

    Attributes:
        timings: The seconds that each named step or job has taken so far.
    """

    def __init__(self, workspace: Workspace, beam_options: Sequence[str], progress: Progress) -> None:
        self.workspace, self.progress = workspace, progress
        self.launcher = Launcher(beam_options)
        self.timings: dict[str, float] = {}
        # These keep the labels of steps and the names of folders distinct.
        self._numbers = itertools.count()
        if self.launcher.unchecked_options:
            options = ", ".join(self.launcher.unchecked_options)
            progress.note(
                f"These options go to the job server, which drops any that it does not know: {options}"
            )

    @contextmanager
    def step(self, name: str, title: str, total: int | None = None, items: str = "") -> Iterator[None]:
        """Show the block's progress under `title`, and add its seconds to `timings[name]`.

        If the block counts its work, `total` is how much there is, and `items` names the unit.
        """
        started = time.monotonic()
        with self.progress.stage(title, total, items):
            yield
        self.timings[name] = round(self.timings.get(name, 0) + time.monotonic() - started, 2)

    @contextmanager
    def job(self, name: str, title: str, work: ModelWork | None = None) -> Iterator[beam.Pipeline]:
        """Yield an empty pipeline, and run whatever the block adds to it when the block ends.

        Args:
            name: The job's name, on a cluster and in `timings`.
            title: What the progress line calls it.
            work: What its models will store, if it runs any whose results can be resumed.

        Raises:
            UsageError: If a worker found a user's mistake, in a job with no `work`.
            BuildError: If the job failed in any other way.
        """
        total, items = (work.rows, work.items) if work else (None, "")
        with self.step(name, title, total, items), less_introspection():
            pipeline = self.launcher.pipeline(name)
            with outside_interactive_beam():
                yield pipeline
            try:
                self.launcher.run(
                    pipeline, self._progress_updater(work), self.progress.note, self.workspace.stop
                )
            except Exception as error:
                if self.workspace.is_stopped():
                    raise KeyboardInterrupt from None  # the interrupt came within the user's function
                if fault := self.workspace.fault():
                    # Once the models run, the settings have passed their checks and there is work to resume.
                    error_class = BuildError if work else UsageError
                    raise error_class(fault) from error
                if isinstance(error, BuildError | UsageError):
                    raise
                cause = str(error).strip().rpartition("\n")[2] or type(error).__name__
                raise BuildError(f"{title} failed: {cause}") from error
            self.progress.update(work.rows if work else 0)

    def model_hints(self, device: str) -> dict[str, Any]:
        """Return the resource hints for steps that run models on `device`, and show any warning about it."""
        if warning := self.launcher.device_warning(device):
            self.progress.warning(warning)
        return self.launcher.model_hints(device)

    def keep(self, *collections: PCollection[Any]) -> list[Materialized[Any]]:
        """Add steps that write `collections` to the workspace, and return a handle to each.

        Once this job has ended, a later job or the launcher can read each collection's elements.
        """
        handles = [self._new_storage() for _ in collections]
        collections | f"Keep{next(self._numbers)}" >> Materialize(handles)
        return handles

    def read(self, pipeline: beam.Pipeline, stored: Materialized[_Element]) -> PCollection[_Element]:
        """Return the elements that `keep` or `hand_over` has stored, as a collection in `pipeline`."""
        return pipeline | f"Read{next(self._numbers)}" >> ReadMaterialized(stored)

    def hand_over(self, elements: Sequence[_Element]) -> Materialized[_Element]:
        """Write the launcher's `elements` to the workspace, and return the handle by which a job reads them.

        This is for data that is too large to go into a job's graph.
        """
        stored: Materialized[_Element] = self._new_storage()
        stored.close([stored.write(element) for element in elements])
        return stored

    def parts(
        self,
        pipeline: beam.Pipeline,
        corpus: Corpus,
        load_models: Callable[[], object],
        hints: dict[str, Any],
    ) -> PCollection[tuple[int, Part]]:
        """Return the corpus's parts as a collection of `(index, part)` in `pipeline`.

        On a cluster, they flow only after a worker with the resource `hints` has called `load_models`, so
        that a fault shows before the corpus is read.
        """
        numbered = list(enumerate(corpus.parts))
        parts = pipeline | Spread(numbered) if corpus.files else self.read(pipeline, self.hand_over(numbered))
        if self.launcher.runs_here:
            return parts
        worker_check.announce(self.workspace)
        return parts | AfterWorkerCheck(self.workspace, load_models, hints)

    def _new_storage(self) -> Materialized[Any]:
        """Return a handle to a new, empty folder in the workspace, for the elements of one collection."""
        return Materialized(self.workspace.path("kept", str(next(self._numbers))))

    def _progress_updater(self, work: ModelWork | None) -> Callable[[], None]:
        """Return a function that updates the progress bar with the number of results stored since this call.

        It counts them by listing their folder, and does so less often where a listing is slow.
        """
        n_before = work.results.count_rows() if work else 0
        n_done, next_listing = 0, time.monotonic()

        def tick() -> None:
            """Count the stored results if a listing is due, and update the progress bar."""
            nonlocal n_done, next_listing
            if work and (now := time.monotonic()) >= next_listing:
                # The job's last step removes the pieces while we list them, and a bucket can refuse once.
                with suppress(OSError, UsageError):
                    n_done = work.results.count_rows() - n_before
                next_listing = now + (time.monotonic() - now) / _MAX_LISTING_SHARE
            self.progress.update(n_done)

        return tick
