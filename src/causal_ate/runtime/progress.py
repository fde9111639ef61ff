"""Progress reports for long work, as a live bar or as lines in a log, and the muting of Beam's logging."""

import html
import logging
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

from causal_ate.text.display import visible

# Where there is no terminal for a live bar, a line of progress is written at most this often.
_LOG_SECONDS = 30


class Progress:
    """The interface for reporting progress, which by itself shows neither stages nor notes.

    Warnings about the result are Python warnings, so that none is lost when progress is turned off.
    """

    def note(self, message: str) -> None:
        """Tell the user something about the run that does not affect its result."""

    def warning(self, message: str) -> None:
        """Warn the user about the result, with a Python warning that points at their own line of code."""
        warnings.warn(visible(message), stacklevel=_callers_level())

    @contextmanager
    def stage(self, title: str, total: int | None = None, items: str = "") -> Iterator[None]:
        """Show `title` as the current stage of the work during the block.

        `total` is the number of items that the stage will process, if that is known. `items` is their name in
        the plural, such as "texts".
        """
        yield

    def update(self, done: int) -> None:
        """Report that `done` items of the current stage are finished so far."""


class TerminalProgress(Progress):
    """Shows progress on stderr: as a live bar on a terminal, and otherwise as occasional lines."""

    def __init__(self) -> None:
        self._bar: tqdm | None = None
        self._title, self._items, self._total, self._done = "", "", 0, 0
        self._started = self._last_logged = 0.0

    def note(self, message: str) -> None:
        """Print a message on stderr."""
        print(visible(message), file=sys.stderr)

    @contextmanager
    def stage(self, title: str, total: int | None = None, items: str = "") -> Iterator[None]:
        """Show a bar or a line for the stage `title` during the block, counting up to `total` `items`."""
        self._title, self._items, self._total, self._done = title, items, total or 0, 0
        self._started = self._last_logged = time.monotonic()
        self._begin()
        try:
            yield
        finally:
            self._end()

    def update(self, done: int) -> None:
        """Advance the display to `done` finished items. The count never falls, nor passes the total."""
        n_new = max(min(done, self._total) - self._done, 0)
        self._done += n_new
        self._show(n_new)

    def _begin(self) -> None:
        """Start showing a stage: open a bar on a terminal, or else print the stage's title."""
        if sys.stderr.isatty():
            layout = self._bar_format("|{bar}|")
            self._bar = tqdm(
                desc=self._title, total=self._total, bar_format=layout, unit="", leave=False, smoothing=0.1
            )
        elif self._total:
            self.note(f"{self._title} {self._total:,} {self._items}...")
        else:
            self.note(f"{self._title}...")

    def _show(self, n_new: int) -> None:
        """Advance the bar by `n_new` items, or print a status line if there is no bar and one is due."""
        if self._bar is not None:
            self._bar.update(n_new)
            self._bar.refresh()
        elif n_new and time.monotonic() - self._last_logged > _LOG_SECONDS:
            self._last_logged = time.monotonic()
            self.note(self._status_line())

    def _end(self) -> None:
        """Close the stage's bar, if it has one."""
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def _status_line(self) -> str:
        """Return the current stage's progress as one line of text, with no bar."""
        seconds, layout = time.monotonic() - self._started, self._bar_format(",")
        return str(
            tqdm.format_meter(
                self._done, self._total, seconds, prefix=self._title, unit="", bar_format=layout
            )
        )

    def _bar_format(self, bar: str) -> str:
        """Return tqdm's format for the current stage, with `bar` between the percentage and the counts.

        A stage with no known total shows only its title and the time so far.
        """
        if not self._total:
            return "{desc}… {elapsed}"
        counts = f"{{n:,}}/{{total:,}} {self._items}"
        return f"{{desc}}: {{percentage:3.0f}}%{bar} {counts}, {{rate_noinv_fmt}}, {{remaining}} left"


class NotebookProgress(TerminalProgress):
    """Shows progress in a notebook, as one line of the cell's output that needs no widgets."""

    _display_handle: Any = None

    def _begin(self) -> None:
        """Draw the line for a stage that has just started."""
        self._show(0)

    def _show(self, n_new: int) -> None:
        """Redraw the line with an HTML progress bar and the stage's status."""
        attributes = f' value="{self._done}" max="{self._total}"' if self._total else ""
        line = self._status_line()
        self._display(f"<progress{attributes}></progress> {html.escape(line)}", line)

    def _end(self) -> None:
        """Blank the line, so that a finished stage leaves nothing in the notebook."""
        self._display("", "")

    def _display(self, markup: str, plain: str) -> None:
        """Create or update the line in the cell's output, as HTML `markup` with a `plain` fallback."""
        content = {"text/html": markup, "text/plain": plain}
        if self._display_handle is None:
            self._display_handle = sys.modules["IPython.display"].display(content, raw=True, display_id=True)
        else:
            self._display_handle.update(content, raw=True)


def choose_progress(is_shown: bool = True) -> Progress:
    """Return the progress display that suits a notebook or a terminal, or a silent one unless `is_shown`."""
    if not is_shown:
        return Progress()
    shell = sys.modules["IPython"].get_ipython() if "IPython.display" in sys.modules else None
    return NotebookProgress() if hasattr(shell, "kernel") else TerminalProgress()


def _callers_level() -> int:
    """Return the `stacklevel` that points a warning at the user's line that called into this package."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("causal_ate."):
        level, frame = level + 1, frame.f_back
    return level


@contextmanager
def quiet_beam_logging() -> Iterator[None]:
    """Mute Beam's logging during the block, apart from that of its Dataflow runner.

    A failure is raised as an exception and reported once by the caller, so Beam need not log it too.
    """
    root, beam = logging.getLogger(), logging.getLogger("apache_beam")
    dataflow = logging.getLogger("apache_beam.runners.dataflow")
    beam_level, dataflow_level = beam.level, dataflow.level
    dataflow.setLevel(dataflow.getEffectiveLevel())
    beam.setLevel(logging.CRITICAL)
    # Beam calls basicConfig, which would install a handler for good if the root had none.
    temporary_handler = None if root.handlers else logging.lastResort
    if temporary_handler:
        root.addHandler(temporary_handler)
    try:
        yield
    finally:
        beam.setLevel(beam_level)
        dataflow.setLevel(dataflow_level)
        if temporary_handler:
            root.removeHandler(temporary_handler)


@contextmanager
def importing_beam() -> Iterator[None]:
    """Mute logged warnings during a block that imports Beam, which warns of connectors that we never use."""
    disabled = logging.root.manager.disable
    logging.disable(max(disabled, logging.WARNING))
    try:
        with quiet_beam_logging():
            yield
    finally:
        logging.disable(disabled)
