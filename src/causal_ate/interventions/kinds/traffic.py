"""Scoring a random sample of the corpus as it stands, so that the gate can match two tables' thresholds."""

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
from causal_ate.interventions.probe_templates import is_built_in_corpus
from causal_ate.interventions.protocol import Intervention, Outcome
from causal_ate.runtime.hashing import id_hashes, mix, uniforms
from causal_ate.runtime.rounds import Rounds
from causal_ate.settings.builds import BuildSettings
from causal_ate.table.store import Store
from causal_ate.text.terms import IDENTITY_TERMS, Terms

# This many texts are enough to match, within a point, the shares that two fits of one recipe flag.
_DEFAULT_SIZE = 4000
# A network or a server gets fewer, since its texts cost time or money. This many are enough to match two
# scales of one classifier, and to show any large shift.
_COSTLY_CLASSIFIER_SIZE = 300
# A budget is mainly for the review and the probes, so the sample may take only this share of it.
_SHARE_OF_BUDGET = 0.03


class _Sample(NamedTuple):
    """The texts that were drawn from one bucket or, after `gather`, from the whole corpus."""

    # The columns are `text_id`, `text`, `copies` (how often the corpus holds the text), `positives` (how many
    # of those are labelled positive) and `priority` (the lowest are sampled).
    texts: pa.Table
    pack: Pack | None  # of the corpus's language
    is_built_in: bool  # whether the corpus is just the built-in sentences
    is_labelled: bool
    max_size: int  # of the whole corpus's sample


class Traffic(Intervention):
    """The scoring of a random sample of the corpus's texts, with no word changed."""

    title = "Probing"

    @classmethod
    def is_wanted(cls, settings: BuildSettings) -> bool:
        """Return whether the settings allow probes, since the sample is scored whenever probes are."""
        return not settings.no_probes

    def max_work(self) -> Work:
        """Return the work of scoring the whole sample, when no budget shrinks it."""
        return Work(classifier_passes=self._sample_size(None))

    def usual_work(self) -> Work:
        """Return the work of scoring a sample whose size the user set. A default one counts as 0."""
        return Work(classifier_passes=self.config.settings.sample_texts or 0)

    def sample(self, bucket: Bucket, stats: CorpusStats) -> _Sample:
        """Draw one bucket's candidates for the sample. A text with more duplicates is likelier to be drawn.

        A text's priority comes from its own hash and no seed, so that any two tables draw the same texts.
        """
        texts, max_size = bucket.texts, self._sample_size(stats.budget)
        priorities = uniforms(mix(id_hashes(texts["text_id"].to_pylist()))) / texts["copies"].to_numpy()
        # A bucket's part of the final sample is about Poisson, so a margin of six deviations nearly always
        # holds all of it.
        expected = max_size / bucket.layout.buckets
        lowest = np.argsort(priorities)[: math.ceil(expected + 6 * math.sqrt(expected) + 6)]
        rows = texts.select(["text_id", "text", "copies", "positives"])
        rows = rows.append_column("priority", [priorities]).take(lowest)
        rule = self.config.settings.rule
        is_built_in = is_built_in_corpus(texts["text"].to_pylist(), stats.size.texts, rule)
        return _Sample(rows, self.config.pack(stats.language), is_built_in, stats.labelled, max_size)

    def gather(self, samples: Sequence[_Sample]) -> _Sample:
        """Merge the buckets' candidates, and keep those with the lowest priority up to the sample's size."""
        first = samples[0]
        candidates = pa.concat_tables(sample.texts for sample in samples)
        texts = candidates.sort_by("priority").slice(0, first.max_size)
        return first._replace(texts=texts, is_built_in=all(sample.is_built_in for sample in samples))

    def run(self, sample: _Sample, models: Models, table: Store) -> Rounds[Outcome]:
        """Score the sampled texts for one target, and return them as the folder `traffic`.

        Its columns are `text_id`, `priority`, `copies`, `is_positive`, `score`, and `has_term` for a text
        with an identity term, a listed word or a group's name. It holds no text, and no row without a score.
        """
        rule, texts = self.config.settings.rule, sample.texts["text"].to_pylist()
        scores = yield from models.scores(texts)
        groups = sample.pack.groups if sample.pack else []
        group_names = (name for group in groups for names in group.forms.values() for name in names)
        terms = Terms(rule, [*IDENTITY_TERMS, *(self.config.listed_spellings or ()), *group_names])
        has_term = pa.array([bool(terms.indices_in(rule.keys(text))) for text in texts], pa.bool_())
        if sample.is_labelled:
            # A text is positive if most of its duplicates are.
            is_positive = pc.greater(pc.multiply(sample.texts["positives"], 2), sample.texts["copies"])
        else:
            is_positive = pa.nulls(len(texts), pa.bool_())
        rows = (
            sample.texts.select(["text_id", "priority", "copies"])
            .append_column("is_positive", is_positive)
            .append_column("has_term", has_term)
            .append_column("score", pa.array(scores, pa.float64()))
            .filter(pa.array(~np.isnan(scores)))
        )
        return Outcome({"traffic": rows}, {"texts": len(rows), "is_built_in": sample.is_built_in})

    def _sample_size(self, budget: int | None) -> int:
        """Return the most texts to sample: the user's number, or one that suits the cost and `budget`."""
        if sample_texts := self.config.settings.sample_texts:
            return sample_texts
        is_costly = self.config.classifier.cost is Cost.NETWORK or self.config.classifier.default_budget
        size = _COSTLY_CLASSIFIER_SIZE if is_costly else _DEFAULT_SIZE
        return min(size, int(_SHARE_OF_BUDGET * budget)) if budget else size
