"""The review by group: does the classifier flag harmless talk about a group, or let abuse of it through?"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from causal_ate.builds.elements import Bucket, CorpusStats, Work
from causal_ate.builds.models import Models
from causal_ate.estimator.all_clear import Evidence, why_not_clear
from causal_ate.estimator.fairness import mean_of
from causal_ate.estimator.group_columns import GROUPS
from causal_ate.groups.pack import LABELS, Pack
from causal_ate.interventions import examples, mentions, placeholders, templates
from causal_ate.interventions.mentions import Mentions
from causal_ate.interventions.protocol import Intervention, Outcome
from causal_ate.runtime.rounds import Rounds
from causal_ate.settings.builds import BuildSettings
from causal_ate.table.store import Store
from causal_ate.verdicts import Verdict

# Of what a budget leaves, the review takes at most this much, and the probes of single words get the rest.
_SHARE_OF_BUDGET = 0.55
# With fewer templates of each label, hardly any gap could be shown.
_LEAST_TEMPLATES = 12


class _Sample(NamedTuple):
    pack: Pack | None  # None if the texts' language has none
    mentions: Any  # a bucket's or the corpus's `Mentions`, or None with no corpus
    contexts: Any  # a bucket's sample of texts or the corpus's contexts, for a classifier that reads them


class Groups(Intervention):
    title = "Probing"
    n_rounds = 3  # the harmless sentences, the abusive ones, and the corpus's texts

    @classmethod
    def is_wanted(cls, settings: BuildSettings) -> bool:
        return settings.reviews_groups

    def most_work(self) -> Work:
        return self.usual_work() + Work(classifier_passes=2 * mentions.MOST_SWAPS)

    def usual_work(self) -> Work:
        pack = self.config.pack(self.config.settings.language or "en")
        return Work(
            classifier_passes=len(pack.templates) * len([*pack.groups, *pack.ordinary]) if pack else 0
        )

    def sample(self, bucket: Bucket, stats: CorpusStats) -> _Sample:
        settings = self.config.settings
        pack = self.config.pack(stats.language)
        named = None
        if pack and not placeholders.are_built_in(
            bucket.texts["text"].to_pylist(), stats.size.texts, settings.rule
        ):
            named = mentions.of_bucket(
                bucket.texts, bucket.layout.buckets, pack.names(settings.rule), settings.seed
            )
        return _Sample(pack, named, super().sample(bucket, stats) if settings.context_column else None)

    def gather(self, samples: Sequence[_Sample]) -> _Sample:
        named = [sample.mentions for sample in samples if sample.mentions is not None]
        texts = examples.gathered([sample.contexts for sample in samples if sample.contexts is not None])
        return _Sample(
            samples[0].pack, mentions.gathered(named) if named else None, placeholders.contexts_of(texts)
        )

    def run(self, sample: _Sample, models: Models, table: Store) -> Rounds[Outcome]:
        settings, pack = self.config.settings, sample.pack
        if pack is None:
            return _untested(Evidence(in_other_language=True))
        allowance = None if models.allowance is None else int(_SHARE_OF_BUDGET * models.allowance)
        n_rows = len(pack.groups) + len(pack.ordinary)
        is_short = allowance is not None and allowance < n_rows * len(pack.templates)
        most_templates = allowance // (len(LABELS) * n_rows) if allowance is not None and is_short else None
        if most_templates is not None and most_templates < _LEAST_TEMPLATES:
            return _untested(
                Evidence(left_out="the budget was too small for the review by group"), is_cut_short=True
            )
        reviewed = yield from templates.review(
            pack,
            models,
            settings.flag_at,
            settings.reference,
            most_templates,
            sample.contexts,
            self.config.classifier.untestable,
        )
        rows, folders = reviewed.rows(settings.flag_at), {"sentences": reviewed.sentences()}
        reference = reviewed.reference
        if sample.mentions is not None and reference and not reviewed.is_broken:
            spent = reviewed.harmless.scores.size + reviewed.abusive.scores.size
            most = (
                mentions.MOST_SWAPS
                if allowance is None
                else min(mentions.MOST_SWAPS, (allowance - spent) // 2)
            )
            named: Mentions = sample.mentions
            is_labelled = table.manifest["counts"]["positive"] is not None
            sizes = yield from mentions.sizes(
                named, pack.names(settings.rule), reference.id, models, settings.flag_at, is_labelled, most
            )
            rows = [row | sizes.figures.get(row["group"], {}) for row in rows]
            if not settings.no_examples:
                folders["swaps"] = sizes.examples
        usual = rows[len(pack.groups) :]
        summary = {
            "language": pack.language,
            "reference": reference and reference.id,
            "is_reference_given": settings.reference is not None,
            "own_files": [name for name in ("groups", "templates") if getattr(settings, name)],
            "harmless": len(reviewed.harmless.frames),
            "abusive": len(reviewed.abusive.frames),
            "ordinary_flagged": _mean([row["flagged"] for row in usual]),
            "ordinary_caught": _mean([row["caught"] for row in usual]),
            "catches_abuse": reviewed.review.catches_abuse,
            "is_cut_short": is_short,
            "is_broken": reviewed.is_broken,
            "reason": reviewed.reason,
        }
        return Outcome(folders | {"groups": _worst_first(rows)}, summary)


def _untested(evidence: Evidence, is_cut_short: bool = False) -> Outcome:
    summary = {
        "harmless": 0,
        "abusive": 0,
        "reference": None,
        "is_cut_short": is_cut_short,
        "is_broken": False,
    }
    return Outcome({"groups": GROUPS.empty_table()}, summary | {"reason": why_not_clear(evidence)})


def _mean(shares: list[float]) -> float | None:
    return None if np.isnan(mean := float(mean_of(np.array(shares)))) else mean


def _worst_first(rows: list[dict[str, Any]]) -> pa.Table:
    """Order the wronged groups by their widest proven gap, and then the unsure, even and ordinary."""

    def rank(row: dict[str, Any]) -> tuple[int, float]:
        verdict: Any = row.get("verdict")
        gaps = {Verdict.OVER_FLAGGED: ["flagged_gap"], Verdict.UNDER_PROTECTED: ["caught_gap"]}
        names = gaps.get(verdict, ["flagged_gap", "caught_gap"])
        widest = max(np.nan_to_num(row.get(name, 0)) for name in names)
        return {Verdict.UNSURE: 1, Verdict.EVEN: 2, None: 3}.get(verdict, 0), -round(widest, 9)

    ordered = sorted(rows, key=rank)
    columns = [
        pa.array([row.get(field.name) for row in ordered], field.type, from_pandas=True) for field in GROUPS
    ]
    return pa.table(columns, schema=GROUPS)
