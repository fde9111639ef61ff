"""The progress of long work: a live bar or occasional lines in a log, with Beam's own logging held back."""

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

_LOG_SECONDS = 30


class Progress:
    """Shows no stages. Cautions about the result are Python warnings, so that none is lost."""

    def note(self, message: str) -> None:
        """Something to know about the run."""

    def warning(self, message: str) -> None:
        """Something to know about the result."""
        warnings.warn(visible(message), stacklevel=_callers_level())

    @contextmanager
    def stage(self, title: str, total: int | None = None, items: str = "") -> Iterator[None]:
        yield

    def update(self, done: int) -> None:
        """The items of the current stage that are done."""


class TerminalProgress(Progress):
    """On stderr."""

    def __init__(self) -> None:
        self._bar: tqdm | None = None
        self._title, self._items, self._total, self._done = "", "", 0, 0
        self._started = self._shown = 0.0

    def note(self, message: str) -> None:
        print(visible(message), file=sys.stderr)

    @contextmanager
    def stage(self, title: str, total: int | None = None, items: str = "") -> Iterator[None]:
        self._title, self._items, self._total, self._done = title, items, total or 0, 0
        self._started = self._shown = time.monotonic()
        self._begin()
        try:
            yield
        finally:
            self._end()

    def update(self, done: int) -> None:
        gained = max(min(done, self._total) - self._done, 0)
        self._done += gained
        self._show(gained)

    def _begin(self) -> None:
        if sys.stderr.isatty():
            layout = self._layout("|{bar}|")
            self._bar = tqdm(
                desc=self._title, total=self._total, bar_format=layout, unit="", leave=False, smoothing=0.1
            )
        else:
            self.note(
                f"{self._title} {self._total:,} {self._items}..." if self._total else f"{self._title}..."
            )

    def _show(self, gained: int) -> None:
        if self._bar is not None:
            self._bar.update(gained)
            self._bar.refresh()
        elif gained and time.monotonic() - self._shown > _LOG_SECONDS:
            self._shown = time.monotonic()
            self.note(self._line())

    def _end(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def _line(self) -> str:
        seconds, layout = time.monotonic() - self._started, self._layout(",")
        return str(
            tqdm.format_meter(
                self._done, self._total, seconds, prefix=self._title, unit="", bar_format=layout
            )
        )

    def _layout(self, bar: str) -> str:
        if not self._total:
            return "{desc}… {elapsed}"
        counts = f"{{n:,}}/{{total:,}} {self._items}"
        return f"{{desc}}: {{percentage:3.0f}}%{bar} {counts}, {{rate_noinv_fmt}}, {{remaining}} left"


class NotebookProgress(TerminalProgress):
    """One line of the cell's output, which needs no widgets and is empty at the end."""

    _line_shown: Any = None

    def _begin(self) -> None:
        self._show(0)

    def _show(self, gained: int) -> None:
        amount = f' value="{self._done}" max="{self._total}"' if self._total else ""
        line = self._line()
        self._display(f"<progress{amount}></progress> {html.escape(line)}", line)

    def _end(self) -> None:
        self._display("", "")

    def _display(self, markup: str, plain: str) -> None:
        content = {"text/html": markup, "text/plain": plain}
        if self._line_shown is None:
            self._line_shown = sys.modules["IPython.display"].display(content, raw=True, display_id=True)
        else:
            self._line_shown.update(content, raw=True)


def progress_here(shown: bool = True) -> Progress:
    if not shown:
        return Progress()
    shell = "IPython.display" in sys.modules and sys.modules["IPython"].get_ipython()
    return NotebookProgress() if hasattr(shell, "kernel") else TerminalProgress()


def _callers_level() -> int:
    """The stack level of the user's line that called into this package."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("causal_ate."):
        level, frame = level + 1, frame.f_back
    return level


@contextmanager
def beam_kept_quiet() -> Iterator[None]:
    """A failure is raised, and reported once, by the caller. What Dataflow itself warns of still shows."""
    root, beam = logging.getLogger(), logging.getLogger("apache_beam")
    service = logging.getLogger("apache_beam.runners.dataflow")
    level, service_level = beam.level, service.level
    service.setLevel(service.getEffectiveLevel())
    beam.setLevel(logging.CRITICAL)
    # Beam calls basicConfig, which would install a handler for good if the root had none.
    stand_in = None if root.handlers else logging.lastResort
    if stand_in:
        root.addHandler(stand_in)
    try:
        yield
    finally:
        beam.setLevel(level)
        service.setLevel(service_level)
        if stand_in:
            root.removeHandler(stand_in)


@contextmanager
def importing_beam() -> Iterator[None]:
    """Its import warns about connectors that our jobs never use."""
    disabled = logging.root.manager.disable
    logging.disable(max(disabled, logging.WARNING))
    try:
        with beam_kept_quiet():
            yield
    finally:
        logging.disable(disabled)
