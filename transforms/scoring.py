"""A transform that scores texts with a table, for use in other people's pipelines."""

import math
import os
from collections.abc import Callable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.utils.shared import Shared

from causal_ate.facade import Table
from causal_ate.keywords import Scorer
from causal_ate.runtime import storage
from causal_ate.scoring import check_scorer
from causal_ate.table import table_format


class ScoreTexts(beam.PTransform):  # type: ignore[type-arg]
    """Scores the text of each element with a table, and turns the element into `(element, score)`.

    Args:
        table: A table's folder, which every worker must be able to read.
        p: The order of the norm, as in `Table.score`.
        scorer: Which of the table's scorers to use, as in `Table.score`.
        text: A function that returns an element's text. Without it, the elements must be strings.
    """

    def __init__(
        self,
        table: str | os.PathLike[str],
        *,
        p: float = math.inf,
        scorer: Scorer = "paper",
        text: Callable[[Any], str] | None = None,
    ) -> None:
        super().__init__()
        self._location = storage.absolute(table)
        check_scorer(scorer, p)
        self._p, self._scorer = p, scorer
        self._text = text

    def expand(self, elements: Any) -> Any:
        """Check that the folder holds a table, and return the `(element, score)` pairs."""
        table_format.read_manifest(self._location)  # a wrong folder fails here, not on a worker
        return elements | beam.ParDo(_Score(self._location, self._p, self._scorer, self._text))


class _Score(beam.DoFn):
    """Pairs each element with the score that the table at `location` gives its text."""

    def __init__(self, location: str, p: float, scorer: Scorer, text: Callable[[Any], str] | None) -> None:
        self._location, self._p, self._scorer, self._text = location, p, scorer, text
        self._shared = Shared()

    def setup(self) -> None:
        """Load the table, once for all the threads of this worker process."""
        self._table = self._shared.acquire(lambda: Table.load(self._location))

    def process(self, element: Any) -> Iterator[tuple[Any, float]]:
        """Yield `(element, score)`."""
        text = self._text(element) if self._text else element
        yield element, self._table.score(text, self._p, scorer=self._scorer)
