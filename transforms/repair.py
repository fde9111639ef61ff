"""Drawing a repair's samples from the corpus."""

from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsSingleton, PCollection

from causal_ate.builds.configuration import BuildConfig
from causal_ate.builds.elements import Bucket, Rows
from causal_ate.repairs import samples
from causal_ate.repairs.samples import Finder, Samples
from causal_ate.settings.repairs import RepairSettings
from causal_ate.transforms.common import Gather, Step, add_tallies
from causal_ate.transforms.reading import GatherTexts


class DrawSamples(Step):
    """Gives the one `Samples` of a corpus, with the count of its rows."""

    def __init__(self, config: BuildConfig, find: Finder, settings: RepairSettings) -> None:
        super().__init__(config)
        self._find, self._settings = find, settings

    def expand(self, rows: PCollection[Rows]) -> PCollection[Samples]:
        tally = rows | "Tally" >> beam.Map(lambda batch: batch.tally) | Gather(add_tallies)
        return (
            rows
            | GatherTexts(self._config)
            | beam.Map(_draw, self._find, self._settings)
            | "First" >> beam.CombineGlobally(_first, self._settings.max_texts)
            | beam.Map(_samples, AsSingleton(tally))
        )


def _draw(bucket: Bucket, find: Any, settings: RepairSettings) -> Any:
    return samples.draw(bucket.texts, find, settings)


def _samples(drawn: Any, tally: Any) -> Any:
    return samples.samples_of(drawn, tally)


def _first(parts: Any, max_texts: int) -> Any:
    return samples.first_drawn(parts, max_texts)
