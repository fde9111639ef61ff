"""A table's scorer as a step of other people's pipelines."""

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
    """Turns each element into `(element, score)`.

    Args:
        table: a table's folder, which every worker must be able to read.
        p, scorer: as in `Table.score`.
        text: gives an element's text. Without it, the elements are strings.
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
        table_format.read_manifest(self._location)  # a wrong folder fails here, not on a worker
        return elements | beam.ParDo(_Score(self._location, self._p, self._scorer, self._text))


class _Score(beam.DoFn):
    def __init__(self, location: str, p: float, scorer: Scorer, text: Callable[[Any], str] | None) -> None:
        self._location, self._p, self._scorer, self._text = location, p, scorer, text
        self._shared = Shared()

    def setup(self) -> None:
        self._table = self._shared.acquire(lambda: Table.load(self._location))

    def process(self, element: Any) -> Iterator[tuple[Any, float]]:
        yield (
            element,
            self._table.score(self._text(element) if self._text else element, self._p, scorer=self._scorer),
        )
