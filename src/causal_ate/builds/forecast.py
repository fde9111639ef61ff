"""The forecast of what a build will cost, from its plan and the measured speed of its models."""

import bisect
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from causal_ate.builds import budget_planning
from causal_ate.builds.budgets import MIN_BUDGET
from causal_ate.builds.configuration import BuildConfig
from causal_ate.builds.elements import CorpusStats, Work
from causal_ate.builds.throughput import Rate
from causal_ate.estimator import mask_costs, screening, word_selection
from causal_ate.estimator.sampling import SCREENED_CONTEXTS, Cost
from causal_ate.runtime.ledger import plannable_texts
from causal_ate.text.display import format_duration

# A build that will take longer than this says so at the start.
_LONG_BUILD_SECONDS = 180
# After a screen, each sampled text gets this many rewrites on average, and as many passes of the masked LM.
_SCREENED_REWRITES = 0.8
# The characters of a typical probe, which is a short text or a test sentence.
_PROBE_CHARACTERS = 45
# The characters of a typical word, which the screen scores by itself.
_WORD_CHARACTERS = 6
# The scores of four typical texts and their proxy effects. A classifier is sure of three texts for each one
# that it is unsure of.
_TYPICAL_SCORES = np.array([0.005, 0.005, 0.005, 0.3])
_TYPICAL_PROXIES = np.array([0, 0, 0, 0.05])
# The search for the budget that fits a time stops at this many texts, which no build reaches.
_MAX_BUDGET = 2**40


class InterventionWork(NamedTuple):
    """The model work of the interventions, such as the review by group and the probes, for all targets."""

    worst_case: Work  # an upper bound
    usual: Work  # what they are likely to take


@dataclass(frozen=True, repr=False)
class Forecast:
    """What a dry run predicts that a build will cost.

    Attributes:
        texts: The texts of the corpus, without any that are held out.
        measured_words: The words and phrases that would be measured. With a budget, it is an upper bound.
        masks: An upper bound on the occurrences of those words that would be replaced.
        mlm_passes: An upper bound on the forward passes of the masked LM.
        classifier_passes: An upper bound on the forward passes of the classifier.
        seconds: The likely time of the model work for one worker. It is None for a cluster, whose devices
            cannot be timed from here.
        pilot_only: Whether the figures cover only the pilot, whose results will size the main sample.
        _likely: The passes that are likely, where a proxy pass or a screen decides how much is done.
        positive: The texts with a positive label, or None without labels.
        probe_passes: How many of `classifier_passes` are for the review by group and the probes.
        budget: The budget in texts, if there is one.
        texts_used: The texts that the dry run itself gave the classifier.
    """

    texts: int
    measured_words: int
    masks: int
    mlm_passes: int
    classifier_passes: int
    seconds: float | None
    pilot_only: bool
    _likely: Work | None = None
    positive: int | None = None
    probe_passes: int = 0
    budget: int | None = None
    texts_used: int = 0

    def __repr__(self) -> str:
        """Return the forecast as the lines that a dry run prints, each with a heading."""
        rows = {}
        if self.seconds is not None:
            rows["Estimated time"] = (
                f"{format_duration(self.seconds)} of model work for one worker on this device"
            )
        labels = "no labels" if self.positive is None else f"{self.positive:,} positive"
        rows["Texts"] = f"{self.texts:,} ({labels})"
        words = f"up to {self.measured_words:,}" if self.budget else f"{self.measured_words:,}"
        masks = f"up to {self.masks:,}" if self._likely or self.budget else f"{self.masks:,}"
        rows["Words"] = f"{words} to measure, by replacing {masks} of their occurrences"
        rows["Forward passes"] = f"up to {_passes_by_model(self.mlm_passes, self.classifier_passes)}"
        if self._likely:
            likely_mlm = _round_to_digits(self._likely.mlm_passes)
            likely_classifier = _round_to_digits(self._likely.classifier_passes)
            if likely_mlm or likely_classifier:
                rows["Likely passes"] = f"about {_passes_by_model(likely_mlm, likely_classifier)}"
        if self.probe_passes:
            rows["Probes"] = (
                f"up to {self.probe_passes:,} of the classifier's passes are for the review by group and the "
                "word probes"
            )
        if self.budget:
            rows["Budget"] = f"at most {self.budget:,} texts for the classifier"
        rows["This dry run"] = f"gave the classifier {self.texts_used:,} texts, and built no table"
        lines = [f"{heading:<16}{text}" for heading, text in rows.items()]
        if self.pilot_only:
            lines.append(
                "These figures cover only the pilot, a small first sample of each word's texts. The main "
                "sample's size depends on how much the effects vary there."
            )
        return "\n".join(lines)


def _passes_by_model(mlm_passes: int, classifier_passes: int) -> str:
    """Return the numbers of passes as a phrase, which leaves out a masked LM that makes none."""
    of_classifier = f"{classifier_passes:,} of the classifier"
    return f"{mlm_passes:,} of the masked LM, {of_classifier}" if mlm_passes else of_classifier


def forecast(
    stats: CorpusStats, work: Work, interventions: InterventionWork, rate: Rate | None, config: BuildConfig
) -> Forecast:
    """Return the forecast of a dry run: upper bounds on a build's model passes, and its likely time.

    Args:
        stats: The statistics of the corpus.
        work: The counts of the planned sample or of its pilot, as if every word had passed any screen.
        interventions: The work of the review by group and the probes.
        rate: The measured speed of the models, or None on a cluster.
        config: The build's configuration.
    """
    has_proxy_pass = config.sampling.subsampling is not None
    # It is not yet known which masks a proxy pass will choose, so any of them may need replacements.
    n_masks = work.masks if has_proxy_pass else work.pending
    n_unreplaced = work.masks if has_proxy_pass else work.need_replacements
    proxy_passes = 2 * work.pending if has_proxy_pass else 0
    screen_passes = 0
    if config.screen:
        n_words = int(stats.lexicon["measured"].sum())
        screen_passes = n_words + screening.max_halving_cost(_n_requested(config) or n_words, n_words)

    mlm_passes = (
        n_unreplaced + screen_passes + interventions.worst_case.mlm_passes if config.replacer.model else 0
    )
    classifier_passes = probe_passes = 0
    if config.classifier.cost is not Cost.FREE:
        probe_passes = interventions.worst_case.classifier_passes
        # Each mask counts its own text too, which is scored again if a window, a piece or a step separates
        # it from the previous mask of that text.
        effect_passes = n_masks * (1 + config.replacer.max_offered)
        classifier_passes = effect_passes + proxy_passes + screen_passes + probe_passes
        if stats.budget:
            probe_passes = min(probe_passes, stats.budget)
            classifier_passes = min(classifier_passes, stats.budget)

    likely, seconds = _likely_work(stats, work, interventions, rate, config) if rate else (None, None)
    return Forecast(
        texts=stats.size.texts,
        positive=stats.size.positive if stats.labelled else None,
        measured_words=_max_measured_words(stats, config),
        masks=work.masks,
        mlm_passes=mlm_passes,
        classifier_passes=classifier_passes,
        seconds=seconds,
        probe_passes=probe_passes,
        pilot_only=config.pilot is not None,
        _likely=likely if has_proxy_pass or config.screen else None,
        budget=stats.budget,
        texts_used=config.classifier.meter.spent,
    )


def unplanned_work(stats: CorpusStats, config: BuildConfig) -> Work:
    """Estimate the masks and texts of a build before it is planned, as if no earlier work were stored."""
    lexicon, distinct = stats.lexicon, stats.size.distinct
    masks = int(lexicon["n_distinct"][lexicon["measured"]].clip(max=config.sampling.max_contexts).sum())
    # This is the expected number of distinct texts that so many masks fall in, if they fall at random.
    texts = round(distinct * -math.expm1(-masks / distinct))
    return Work(masks=masks, pending=masks, need_replacements=masks, pending_texts=texts)


def long_build_note(
    stats: CorpusStats, work: Work, interventions: InterventionWork, rate: Rate, config: BuildConfig
) -> str | None:
    """Return a note of how long the build will take, or None if that is under three minutes.

    Where a budget would shorten the build, the note suggests one of about a quarter of the time. The
    arguments are those of `forecast`.
    """
    _, seconds = _likely_work(stats, work, interventions, rate, config)
    if seconds < _LONG_BUILD_SECONDS:
        return None
    message = f"This will take about {format_duration(seconds)}."
    if stats.budget or config.learner:
        return message
    minutes = max(_round_to_digits(seconds / 60 / 4, digits=1), 2)
    texts = _round_to_digits(budget_for_seconds(60 * minutes, rate, interventions.usual, config))
    return (
        f"{message} To stop sooner, press Ctrl-C and add `budget={minutes}m`, which is about {texts:,} "
        "texts. That measures only the strongest words, and a larger budget can extend the table later."
    )


def _n_requested(config: BuildConfig) -> int:
    """Return how many words and phrases `strongest` and `phrases` ask for, over all targets."""
    return ((config.settings.strongest or 0) + (config.settings.phrases or 0)) * len(config.tables)


def _max_measured_words(stats: CorpusStats, config: BuildConfig) -> int:
    """Return the most words and phrases that the build will measure, once any screen has chosen."""
    lexicon, settings, targets = stats.lexicon, config.settings, len(config.tables)
    if not config.screen:
        return int(lexicon["measured"].sum())
    words = int(lexicon["wanted"].sum())
    words = min(words, word_selection.candidate_count(settings.strongest or words) * targets)
    return min(int(lexicon["measured"].sum()), words + (settings.phrases or 0) * targets)


def budget_for_seconds(seconds: float, rate: Rate, interventions: Work, config: BuildConfig) -> int:
    """Return the largest budget in texts whose model work fits in `seconds` at the measured `rate`.

    `interventions` is the usual work of the review by group and the probes. However short the time, the
    result is at least twice the smallest budget that is allowed.
    """
    limits = range(2 * MIN_BUDGET, _MAX_BUDGET)
    n_fitting = bisect.bisect(
        limits, seconds, key=lambda limit: _total_seconds(_work_on_budget(limit, interventions, config), rate)
    )
    return limits[max(n_fitting - 1, 0)]


class _WorkByLength(NamedTuple):
    """The likely model work of a build, split by the length of its texts, which decides their speed."""

    on_words: Work  # single words, which the screen scores
    on_corpus: Work  # texts of the corpus, and their rewrites
    on_probes: Work  # the short texts of the interventions


def _total_seconds(passes: _WorkByLength, rate: Rate) -> float:
    """Return how long all this work takes at the measured `rate`."""
    on_words = rate.seconds(passes.on_words, _WORD_CHARACTERS)
    on_probes = rate.seconds(passes.on_probes, _PROBE_CHARACTERS)
    return sum([on_words, rate.seconds(passes.on_corpus), on_probes])


def _likely_work(
    stats: CorpusStats, work: Work, interventions: InterventionWork, rate: Rate, config: BuildConfig
) -> tuple[Work, float]:
    """Return the model passes that the build is likely to take within any budget, and their seconds."""
    passes = _work_without_budget(stats, work, interventions.usual, rate.has_relevance, config)
    if stats.budget and Work.total(passes).classifier_passes > plannable_texts(stats.budget):
        passes = _work_on_budget(stats.budget, interventions.usual, config)
    total = Work.total(passes)
    if not config.replacer.model:
        total = replace(total, mlm_passes=0)
    return total, _total_seconds(passes, rate)


def _work_without_budget(
    stats: CorpusStats, work: Work, interventions: Work, has_relevance: bool, config: BuildConfig
) -> _WorkByLength:
    """Estimate the model passes that the build takes if no budget limits it.

    Args:
        stats: The statistics of the corpus.
        work: The counts of the planned masks.
        interventions: The usual work of the review by group and the probes.
        has_relevance: Whether the classifier gives a text's proxies with one backward pass. Otherwise each
            mask takes a forward pass with its word deleted.
        config: The build's configuration.
    """
    lexicon, subsampling, offered = stats.lexicon, config.sampling.subsampling, config.replacer.max_offered
    sizes = lexicon["n_distinct"][lexicon["measured"]].clip(max=config.sampling.max_contexts)
    if not len(sizes) or not config.settings.measures_effects:
        return _WorkByLength(Work(), Work(), interventions)
    if config.screen and _n_requested(config):
        # The screen is taken to need about two thirds of its upper bound.
        screen_texts = screening.max_halving_cost(_n_requested(config), len(sizes)) * 2 // 3
        # Strong words are mostly rare ones, whose few texts agree.
        screened_sizes = sizes.clip(max=SCREENED_CONTEXTS) if subsampling else sizes
        masks = _max_measured_words(stats, config) * screened_sizes.mean()
        rewrites, replaced_share = (_SCREENED_REWRITES, _SCREENED_REWRITES) if subsampling else (offered, 1)
        mlm_passes = screen_texts / 2 + masks * replaced_share * work.need_replacements / max(work.pending, 1)
        effects = Work(
            mlm_passes=round(mlm_passes), classifier_passes=round(screen_texts + masks * (1 + rewrites))
        )
        return _WorkByLength(Work(classifier_passes=len(sizes)), effects, interventions)
    perturbed_share, rewrites = 1.0, float(offered)
    if subsampling:
        # These arrays are [word, typical text].
        rates = subsampling.rates(_TYPICAL_SCORES, _TYPICAL_PROXIES, sizes[:, None])
        chances = subsampling.mean_chances(rates, sizes[:, None])
        rewrites_by_text = mask_costs.rewrite_counts(subsampling.draws(rates.ravel()), offered).reshape(
            rates.shape
        )
        perturbed_share = np.average(chances.mean(1), weights=sizes)
        rewrites = np.average((chances * rewrites_by_text).mean(1), weights=sizes)
    deletions = work.pending if subsampling and not has_relevance else 0
    effects = Work(
        mlm_passes=round(work.need_replacements * perturbed_share),
        classifier_passes=round(work.pending_texts + deletions + work.pending * rewrites),
        backward_passes=work.pending_texts if subsampling and has_relevance else 0,
    )
    return _WorkByLength(Work(), effects, interventions)


def _work_on_budget(limit: int, interventions: Work, config: BuildConfig) -> _WorkByLength:
    """Estimate the model passes of a build that spends all of a budget of `limit` texts.

    The budget is shared among the screen, the effects and the `interventions`. About half of the screen's
    texts are single words, and about half of the corpus's texts that are scored are rewrites.
    """
    available = plannable_texts(limit)
    if not config.settings.measures_effects:
        return _WorkByLength(Work(), Work(), replace(interventions, classifier_passes=available))
    screen_texts = round(budget_planning.SCREEN_SHARE * available)
    effect_texts = budget_planning.texts_for_effects(
        available - screen_texts, interventions.classifier_passes
    )
    single_words = screen_texts // 2
    corpus_texts = screen_texts - single_words + effect_texts
    masks = corpus_texts // (1 + config.replacer.max_offered if config.learner else 2)
    probing = replace(interventions, classifier_passes=available - screen_texts - effect_texts)
    return _WorkByLength(
        Work(classifier_passes=single_words), Work(classifier_passes=corpus_texts, mlm_passes=masks), probing
    )


def _round_to_digits(number: float, digits: int = 2) -> int:
    """Round a number to so many significant digits, and return it as an integer."""
    return int(np.round(float(f"{number:.{digits}g}")))
