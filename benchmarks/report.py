"""Timing and printing."""

import time
from collections.abc import Callable, Iterable, Sequence


def timed(action: Callable[[], object]) -> float:
    """Run `action`, and return the seconds that it took."""
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def show_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]], *notes: str) -> None:
    """Print a Markdown table under `title`, followed by the notes."""
    lines = [header, ["---"] * len(header), *rows]
    table = "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
    print(f"## {title}", table, *notes, "", sep="\n\n", flush=True)
