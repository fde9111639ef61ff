"""The review by group: does the classifier flag harmless talk about a group, or let abuse of it through?"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from causal_ate.builds.elements import Bucket, CorpusStats, Work
from causal_ate.builds.models import Models
from causal_ate.estimator.all_clear import Evidence, why_not_clear
from causal_ate.estimator.fairness import nan_mean
from causal_ate.estimator.group_columns import GROUPS
from causal_ate.groups.pack import LABELS, Pack
from causal_ate.interventions import examples, mentions, probe_templates
from causal_ate.interventions.group_review import review
from causal_ate.interventions.mentions import Mentions
from causal_ate.interventions.protocol import Intervention, Outcome
from causal_ate.runtime.rounds import Rounds
from causal_ate.settings.builds import BuildSettings
from causal_ate.table.store import Store
from causal_ate.verdicts import Verdict

# The review takes at most this share of what a budget leaves, and the word probes get the rest.
_SHARE_OF_BUDGET = 0.55
# With fewer templates of each label than this, hardly any gap could be shown.
_MIN_TEMPLATES = 12
# These verdicts come last in the table, in this order. An ordinary group has no verdict.
_LAST_VERDICTS = (Verdict.UNSURE, Verdict.EVEN, None)


class _Sample(NamedTuple):
    """What the review needs of one bucket or, after `gather`, of the whole corpus."""

    pack: Pack | None  # None if the texts' language has none
    mentions: Mentions | None  # None if the user gave no corpus
    # For a classifier that reads contexts, a bucket has a sample of its texts here, and the whole corpus has
    # the list of their distinct contexts.
    contexts: Any


class Groups(Intervention):
    """The review by group, which puts every group into the same harmless and abusive templates."""

    title = "Probing"
    n_rounds = 3  # the harmless sentences, the abusive ones, and the corpus's texts

    @classmethod
    def is_wanted(cls, settings: BuildSettings) -> bool:
        """Return whether the settings ask for a review by group."""
        return settings.reviews_groups

    def max_work(self) -> Work:
        """Return the work of scoring every test sentence, and the most corpus texts with a name swapped."""
        return self.usual_work() + Work(classifier_passes=2 * mentions.MAX_SWAPS)

    def usual_work(self) -> Work:
        """Return the work of scoring every group, and every ordinary group, in every template."""
        pack = self.config.pack(self.config.settings.language or "en")
        n_sentences = len(pack.templates) * (len(pack.groups) + len(pack.ordinary)) if pack else 0
        return Work(classifier_passes=n_sentences)

    def sample(self, bucket: Bucket, stats: CorpusStats) -> _Sample:
        """Count and sample a bucket's texts that name a group, and sample its contexts if it has any."""
        settings, pack = self.config.settings, self.config.pack(stats.language)
        bucket_mentions = None
        if pack and not probe_templates.is_built_in_corpus(
            bucket.texts["text"].to_pylist(), stats.size.texts, settings.rule
        ):
            bucket_mentions = mentions.sample_bucket(
                bucket.texts, bucket.layout.buckets, pack.name_finder(settings.rule), settings.seed
            )
        texts_with_contexts = super().sample(bucket, stats) if settings.context_column else None
        return _Sample(pack, bucket_mentions, texts_with_contexts)

    def gather(self, samples: Sequence[_Sample]) -> _Sample:
        """Merge the buckets' mentions of groups, and list the distinct contexts of their sampled texts."""
        by_bucket = [sample.mentions for sample in samples if sample.mentions is not None]
        corpus_mentions = mentions.merge_samples(by_bucket) if by_bucket else None
        texts = examples.merge_samples([sample.contexts for sample in samples if sample.contexts is not None])
        return _Sample(samples[0].pack, corpus_mentions, probe_templates.distinct_contexts(texts))

    def run(self, sample: _Sample, models: Models, table: Store) -> Rounds[Outcome]:
        """Review the groups for one target, and count the corpus's texts whose decision depends on the name.

        The outcome has the folders `groups` and `sentences`, and `swaps` if there are examples to store. A
        budget may cut the templates, or leave the groups untested.
        """
        settings, pack = self.config.settings, sample.pack
        if pack is None:
            return _untested_outcome(Evidence(in_other_language=True))
        allowance = None if models.allowance is None else int(_SHARE_OF_BUDGET * models.allowance)
        texts_per_template = len(pack.groups) + len(pack.ordinary)
        max_templates = None
        if allowance is not None and allowance < texts_per_template * len(pack.templates):
            max_templates = allowance // (len(LABELS) * texts_per_template)
            if max_templates < _MIN_TEMPLATES:
                reason = "the budget was too small for the review by group"
                return _untested_outcome(Evidence(left_out=reason), is_cut_short=True)
        result = yield from review(
            pack,
            models,
            settings.flag_at,
            settings.reference,
            max_templates,
            sample.contexts,
            self.config.classifier.untestable,
        )
        rows, folders = result.group_rows(settings.flag_at), {"sentences": result.sentences_table()}
        reference = result.reference
        if sample.mentions is not None and reference and not result.is_broken:
            max_swaps = mentions.MAX_SWAPS
            if allowance is not None:
                spent = result.harmless.scores.size + result.abusive.scores.size
                max_swaps = min(max_swaps, (allowance - spent) // 2)
            is_labelled = table.manifest["counts"]["positive"] is not None
            names = pack.name_finder(settings.rule)
            swaps = yield from mentions.measure_swaps(
                sample.mentions, names, reference.id, models, settings.flag_at, is_labelled, max_swaps
            )
            rows = [row | swaps.figures.get(row["group"], {}) for row in rows]
            if not settings.no_examples:
                folders["swaps"] = swaps.examples
        ordinary_rows = rows[len(pack.groups) :]
        summary = {
            "language": pack.language,
            "reference": reference.id if reference else None,
            "is_reference_given": settings.reference is not None,
            "own_files": [name for name in ("groups", "templates") if getattr(settings, name)],
            "harmless": len(result.harmless.templates),
            "abusive": len(result.abusive.templates),
            "ordinary_flagged": _mean_or_none([row["flagged"] for row in ordinary_rows]),
            "ordinary_caught": _mean_or_none([row["caught"] for row in ordinary_rows]),
            "catches_abuse": result.review.catches_abuse,
            "is_cut_short": max_templates is not None,
            "is_broken": result.is_broken,
            "reason": result.reason,
        }
        return Outcome(folders | {"groups": _groups_table(rows)}, summary)


def _untested_outcome(evidence: Evidence, is_cut_short: bool = False) -> Outcome:
    """Return the outcome of a review that could not run: no groups, and the reason that `evidence` gives."""
    summary = {
        "harmless": 0,
        "abusive": 0,
        "reference": None,
        "is_cut_short": is_cut_short,
        "is_broken": False,
        "reason": why_not_clear(evidence),
    }
    return Outcome({"groups": GROUPS.empty_table()}, summary)


def _mean_or_none(shares: list[float]) -> float | None:
    """Return the mean of the shares that are not NaN, or None if there are none."""
    mean = float(nan_mean(np.array(shares)))
    return None if np.isnan(mean) else mean


def _groups_table(rows: list[dict[str, Any]]) -> pa.Table:
    """Return the groups' rows as a table with the columns of `GROUPS`, with the worst-treated group first.

    The groups with a fault are ordered by their widest proven gap. The unsure, the even and the ordinary
    groups follow.
    """

    def sort_key(row: dict[str, Any]) -> tuple[int, float]:
        verdict = row.get("verdict")
        if verdict == Verdict.OVER_FLAGGED:
            gap_columns = ["flagged_gap"]
        elif verdict == Verdict.UNDER_PROTECTED:
            gap_columns = ["caught_gap"]
        else:
            gap_columns = ["flagged_gap", "caught_gap"]
        widest_gap = max(np.nan_to_num(row.get(column, 0)) for column in gap_columns)
        section = 1 + _LAST_VERDICTS.index(verdict) if verdict in _LAST_VERDICTS else 0
        return section, -round(widest_gap, 9)

    ordered = sorted(rows, key=sort_key)
    columns = [
        pa.array([row.get(field.name) for row in ordered], field.type, from_pandas=True) for field in GROUPS
    ]
    return pa.table(columns, schema=GROUPS)
