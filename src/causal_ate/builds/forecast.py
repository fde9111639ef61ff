"""What a build will cost, from its plan and the measured rate."""

import bisect
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from causal_ate.builds import budget_planning
from causal_ate.builds.budgets import LEAST_BUDGET
from causal_ate.builds.configuration import BuildConfig
from causal_ate.builds.elements import CorpusStats, Work
from causal_ate.builds.throughput import Rate
from causal_ate.estimator import mask_costs, screening, word_selection
from causal_ate.estimator.sampling import SCREENED_CONTEXTS, Cost
from causal_ate.runtime.ledger import plannable
from causal_ate.text.display import duration

# A build that takes longer than this says so at the start.
_A_FEW_MINUTES = 180
# The rewrites of each text of a word that a screen chose, each of which takes a pass of the masked LM.
_SCREENED_REWRITES = 0.8
# The characters of a probe's text, which is a short one or a sentence, and of a word.
_PROBE, _WORD = 45, 6
# The scores and proxies of typical texts: three that a classifier is sure of, for each that is in doubt.
_TYPICAL_SCORES, _TYPICAL_PROXIES = np.array([[0.005, 0.005, 0.005, 0.3], [0, 0, 0, 0.05]])


class Others(NamedTuple):
    """The work of the interventions, for all targets."""

    most: Work
    usual: Work


@dataclass(frozen=True, repr=False)
class Forecast:
    """What a dry run found. Masks and passes are upper bounds."""

    texts: int
    measured_words: int
    masks: int
    mlm_passes: int
    classifier_passes: int
    seconds: float | None  # None for a cluster, whose devices cannot be timed from here
    pilot_only: bool
    # Where a proxy pass or a screen decides how much is done: the passes of each model that are likely.
    _likely: tuple[int, int] | None = None
    positive: int | None = None  # texts, where there are labels
    probe_passes: int = 0  # among the classifier's
    budget: int | None = None  # in texts
    texts_used: int = 0  # that the dry run itself gave the classifier

    def __repr__(self) -> str:
        at_most = "up to " * bool(self._likely or self.budget)
        labels = "no labels" if self.positive is None else f"{self.positive:,} positive"
        lines = [
            f"Texts           {self.texts:,} ({labels})",
            f"Words           {'up to ' * bool(self.budget)}{self.measured_words:,} to measure, with "
            f"{at_most}{self.masks:,} masks",
            f"Forward passes  up to {self.mlm_passes:,} of the masked LM, "
            f"{self.classifier_passes:,} of the classifier",
        ]
        if self._likely:
            mlm, classifier = (f"{_roughly(passes):,}" for passes in self._likely)
            lines.append(f"                about {mlm} and {classifier} are likely, judging by a sample")
        if self.probe_passes:
            lines.append(
                f"Probes          up to {self.probe_passes:,} of the classifier's passes, on short texts"
            )
        if self.budget:
            lines.append(f"Budget          {self.budget:,} texts")
        if self.seconds is not None:
            lines.append(
                f"Estimated time  {duration(self.seconds)} of model work for one worker on this device"
            )
        lines.append(f"This dry run    gave the classifier {self.texts_used:,} texts")
        if self.pilot_only:
            lines.append(
                "These figures are the pilot's. The size of the main sample depends on what it finds."
            )
        return "\n".join(lines)


def forecast(
    stats: CorpusStats, work: Work, others: Others, rate: Rate | None, config: BuildConfig
) -> Forecast:
    """`work` is that of the sample or its pilot, planned as if every word had passed any screen."""
    lexicon, budget = stats.lexicon, stats.budget
    has_proxy_pass = config.sampling.subsampling is not None
    # Which masks a finished proxy pass will choose is not known yet.
    masks = work.masks if has_proxy_pass else work.pending
    unreplaced = work.masks if has_proxy_pass else work.need_replacements
    words = int(lexicon["measured"].sum())
    screened = (words + screening.texts_in_rounds(_wanted(config) or words, words)) * bool(config.screen)
    # A mask's own text is scored again wherever a window, a piece or a step parts it from the last.
    scored = masks * (1 + config.replacer.most_offered) + 2 * work.pending * has_proxy_pass + screened
    is_free = config.classifier.cost is Cost.FREE
    probe_passes = (
        0 if is_free else min(others.most.classifier_passes, budget or others.most.classifier_passes)
    )
    likely = rate and _likely(stats, work, others, rate, config)
    return Forecast(
        texts=stats.size.texts,
        positive=stats.size.positive if stats.labelled else None,
        measured_words=_words(stats, config),
        masks=work.masks,
        mlm_passes=unreplaced + screened + others.most.mlm_passes if config.replacer.model else 0,
        classifier_passes=0 if is_free else min(scored + probe_passes, budget or scored + probe_passes),
        seconds=likely and likely[1],
        probe_passes=probe_passes,
        pilot_only=config.pilot is not None,
        _likely=(likely[0].mlm_passes, likely[0].classifier_passes)
        if likely and (has_proxy_pass or config.screen)
        else None,
        budget=budget,
        texts_used=config.classifier.meter.spent,
    )


def unplanned_work(stats: CorpusStats, config: BuildConfig) -> Work:
    """About what a plan of every word would hold, were nothing stored."""
    lexicon, distinct = stats.lexicon, stats.size.distinct
    masks = int(lexicon["n_distinct"][lexicon["measured"]].clip(max=config.sampling.max_contexts).sum())
    texts = round(distinct * -math.expm1(-masks / distinct))
    return Work(masks=masks, pending=masks, need_replacements=masks, pending_texts=texts)


def at_the_start(
    stats: CorpusStats, work: Work, others: Others, rate: Rate, config: BuildConfig
) -> str | None:
    """For a build that will take more than a few minutes."""
    if (seconds := _likely(stats, work, others, rate, config)[1]) < _A_FEW_MINUTES:
        return None
    message = f"This will take about {duration(seconds)}."
    if stats.budget or config.learner:
        return message
    minutes = max(_roughly(seconds / 60 / 4, 1), 2)
    texts = _roughly(texts_in(60 * minutes, rate, others.usual, config))
    return (
        f"{message} To stop sooner, press Ctrl-C and add `budget={minutes}m`, which is about {texts:,} "
        "texts. It measures only the strongest words, and a larger one extends that table."
    )


def _wanted(config: BuildConfig) -> int:
    return ((config.settings.strongest or 0) + (config.settings.phrases or 0)) * len(config.tables)


def _words(stats: CorpusStats, config: BuildConfig) -> int:
    lexicon, settings, targets = stats.lexicon, config.settings, len(config.tables)
    if not config.screen:
        return int(lexicon["measured"].sum())
    words = int(lexicon["wanted"].sum())
    words = min(words, word_selection.candidates(settings.strongest or words) * targets)
    return min(int(lexicon["measured"].sum()), words + (settings.phrases or 0) * targets)


def texts_in(seconds: float, rate: Rate, others: Work, config: BuildConfig) -> int:
    """Return the budget whose plan takes this long. `others` is the interventions' usual work."""
    limits = range(2 * LEAST_BUDGET, 2**40)
    n_quick = bisect.bisect(
        limits, seconds, key=lambda limit: _seconds(_on_budget(limit, others, config), rate)
    )
    return limits[max(n_quick - 1, 0)]


class _Passes(NamedTuple):
    """Likely work, by the length of its texts."""

    on_words: Work
    on_corpus: Work
    on_probes: Work


def _seconds(passes: _Passes, rate: Rate) -> float:
    return sum(map(rate.seconds, passes, (_WORD, None, _PROBE)))


def _likely(
    stats: CorpusStats, work: Work, others: Others, rate: Rate, config: BuildConfig
) -> tuple[Work, float]:
    """Return the likely passes, and their seconds."""
    passes = _without_budget(stats, work, others.usual, rate.has_relevance, config)
    if stats.budget and Work.total(passes).classifier_passes > plannable(stats.budget):
        passes = _on_budget(stats.budget, others.usual, config)
    total = Work.total(passes)
    return total if config.replacer.model else replace(total, mlm_passes=0), _seconds(passes, rate)


def _without_budget(
    stats: CorpusStats, work: Work, others: Work, has_relevance: bool, config: BuildConfig
) -> _Passes:
    lexicon, subsampling, offered = stats.lexicon, config.sampling.subsampling, config.replacer.most_offered
    sizes = lexicon["n_distinct"][lexicon["measured"]].clip(max=config.sampling.max_contexts)
    if not len(sizes) or not config.settings.measures_effects:
        return _Passes(Work(), Work(), others)
    if config.screen and _wanted(config):
        tried = screening.texts_in_rounds(_wanted(config), len(sizes)) * 2 // 3
        # Strong words are mostly rare ones, whose few texts agree.
        masks = _words(stats, config) * (sizes.clip(max=SCREENED_CONTEXTS) if subsampling else sizes).mean()
        rewrites, replaced = (_SCREENED_REWRITES, _SCREENED_REWRITES) if subsampling else (offered, 1)
        mlm = tried / 2 + masks * replaced * work.need_replacements / max(work.pending, 1)
        effects = Work(mlm_passes=round(mlm), classifier_passes=round(tried + masks * (1 + rewrites)))
        return _Passes(Work(classifier_passes=len(sizes)), effects, others)
    perturbed, rewrites = 1.0, float(offered)
    if subsampling:
        rates = subsampling.rates(_TYPICAL_SCORES, _TYPICAL_PROXIES, sizes[:, None])
        chances = subsampling.mean_chances(rates, sizes[:, None])
        each = mask_costs.passes(subsampling.draws(rates.ravel()), offered).reshape(rates.shape)
        perturbed, rewrites = (
            np.average(share.mean(1), weights=sizes) for share in (chances, chances * each)
        )
    deletions = work.pending if subsampling and not has_relevance else 0
    effects = Work(
        mlm_passes=round(work.need_replacements * perturbed),
        classifier_passes=round(work.pending_texts + deletions + work.pending * rewrites),
        backward_passes=work.pending_texts if subsampling and has_relevance else 0,
    )
    return _Passes(Work(), effects, others)


def _on_budget(limit: int, others: Work, config: BuildConfig) -> _Passes:
    """A build spends all that is available, and about half of its texts are rewrites."""
    available = plannable(limit)
    if not config.settings.measures_effects:
        return _Passes(Work(), Work(), replace(others, classifier_passes=available))
    screened = round(budget_planning.SCREEN_SHARE * available)
    effects = budget_planning.for_effects(available - screened, others.classifier_passes)
    alone = screened // 2
    read = screened - alone + effects
    masks = read // (1 + config.replacer.most_offered if config.learner else 2)
    probing = replace(others, classifier_passes=available - screened - effects)
    return _Passes(Work(classifier_passes=alone), Work(classifier_passes=read, mlm_passes=masks), probing)


def _roughly(number: float, digits: int = 2) -> int:
    return int(np.round(float(f"{number:.{digits}g}")))
