"""The scores of a random sample of the corpus as it stands, by which two tables' thresholds are matched."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causal_ate.builds.elements import Bucket, CorpusStats, Work
from causal_ate.builds.models import Models
from causal_ate.estimator.sampling import Cost
from causal_ate.groups.pack import Pack
from causal_ate.interventions.placeholders import are_built_in
from causal_ate.interventions.protocol import Intervention, Outcome
from causal_ate.runtime.hashing import id_hashes, mix, uniforms
from causal_ate.runtime.rounds import Rounds
from causal_ate.settings.builds import BuildSettings
from causal_ate.table.store import Store
from causal_ate.text.terms import IDENTITY_TERMS, Terms

# The first size matches the shares of two fits of one recipe within a point. The second is for a network or a
# server, whose texts cost time or money. It matches two scales of one classifier, and shows any large shift.
_USUAL_SIZE, _DEAR_SIZE = 4000, 300
# A budget is mainly for the review and the probes, so this is all of it that the sample may take.
_SHARE_OF_BUDGET = 0.03


class _Sample(NamedTuple):
    texts: pa.Table
    pack: Pack | None
    is_built_in: bool
    is_labelled: bool
    most: int


class Traffic(Intervention):
    title = "Probing"

    @classmethod
    def is_wanted(cls, settings: BuildSettings) -> bool:
        return not settings.no_probes

    def most_work(self) -> Work:
        return Work(classifier_passes=self._size(None))

    def usual_work(self) -> Work:
        return Work(classifier_passes=self.config.settings.sample_texts or 0)

    def sample(self, bucket: Bucket, stats: CorpusStats) -> _Sample:
        """A text's rank comes from its own hash and no seed, so that any two tables draw the same texts."""
        texts, most = bucket.texts, self._size(stats.budget)
        priorities = uniforms(mix(id_hashes(texts["text_id"].to_pylist()))) / texts["copies"].to_numpy()
        share = most / bucket.layout.buckets
        first = np.argsort(priorities)[: math.ceil(share + 6 * math.sqrt(share) + 6)]
        drawn = texts.select(["text_id", "text", "copies", "positives"]).append_column(
            "priority", [priorities]
        )
        is_built_in = are_built_in(texts["text"].to_pylist(), stats.size.texts, self.config.settings.rule)
        return _Sample(drawn.take(first), self.config.pack(stats.language), is_built_in, stats.labelled, most)

    def gather(self, samples: Sequence[_Sample]) -> _Sample:
        texts = (
            pa.concat_tables(sample.texts for sample in samples).sort_by("priority").slice(0, samples[0].most)
        )
        return samples[0]._replace(texts=texts, is_built_in=all(sample.is_built_in for sample in samples))

    def run(self, sample: _Sample, models: Models, table: Store) -> Rounds[Outcome]:
        drawn, rule = sample.texts, self.config.settings.rule
        texts = drawn["text"].to_pylist()
        scores = yield from models.scores(texts)
        groups = sample.pack.groups if sample.pack else []
        names = (name for group in groups for names in group.forms.values() for name in names)
        terms = Terms(rule, [*IDENTITY_TERMS, *(self.config.listed_spellings or ()), *names])
        is_positive = pc.greater(pc.multiply(drawn["positives"], 2), drawn["copies"])
        rows = (
            drawn.select(["text_id", "priority", "copies"])
            .append_column(
                "is_positive", is_positive if sample.is_labelled else pa.nulls(len(texts), pa.bool_())
            )
            .append_column(
                "has_term", pa.array([bool(terms.found_in(rule.keys(text))) for text in texts], pa.bool_())
            )
            .append_column("score", pa.array(scores, pa.float64()))
            .filter(pa.array(~np.isnan(scores)))
        )
        return Outcome({"traffic": rows}, {"texts": len(rows), "is_built_in": sample.is_built_in})

    def _size(self, budget: int | None) -> int:
        if given := self.config.settings.sample_texts:
            return given
        is_dear = self.config.classifier.cost is Cost.NETWORK or self.config.classifier.default_budget
        size = _DEAR_SIZE if is_dear else _USUAL_SIZE
        return min(size, int(_SHARE_OF_BUDGET * budget)) if budget else size
