"""Drawing a repair's samples from the corpus."""

from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsSingleton, PCollection

from causal_ate.builds.configuration import BuildConfig
from causal_ate.builds.elements import Bucket, RowBatch
from causal_ate.repairs import samples
from causal_ate.repairs.samples import Samples, TermFinder
from causal_ate.settings.repairs import RepairSettings
from causal_ate.transforms.common import Gather, Step, add_tallies
from causal_ate.transforms.reading import GatherTexts


class DrawSamples(Step):
    """The transform from a corpus's rows to the one `Samples` that a repair is fitted on and judged by."""

    def __init__(self, config: BuildConfig, find_terms: TermFinder, settings: RepairSettings) -> None:
        super().__init__(config)
        self._find_terms, self._settings = find_terms, settings

    def expand(self, rows: PCollection[RowBatch]) -> PCollection[Samples]:
        """Draw candidates from each bucket of distinct texts, merge them, and add the tally of the rows."""
        tally = rows | "Tally" >> beam.Map(lambda batch: batch.tally) | Gather(add_tallies)
        return (
            rows
            | GatherTexts(self._config)
            | beam.Map(_draw, self._find_terms, self._settings)
            | "First" >> beam.CombineGlobally(_merge, self._settings.max_texts)
            | beam.Map(_to_samples, AsSingleton(tally))
        )


def _draw(bucket: Bucket, find_terms: Any, settings: RepairSettings) -> Any:
    """Return one bucket's candidates for the repair's samples."""
    return samples.draw_from_bucket(bucket.texts, find_terms, settings)


def _merge(parts: Any, max_texts: int) -> Any:
    """Merge several buckets' candidates, and keep only as many as the samples can take."""
    return samples.merge_draws(parts, max_texts)


def _to_samples(draws: Any, tally: Any) -> Any:
    """Return the repair's `Samples`, from the whole corpus's merged candidates and its tally of rows."""
    return samples.to_samples(draws, tally)
