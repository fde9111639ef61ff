"""A build's first rounds: the screen, which chooses the words, and the pilot, which sizes their samples."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from causal_ate.builds import budget_planning
from causal_ate.builds.configuration import BuildConfig
from causal_ate.builds.elements import CorpusStats
from causal_ate.builds.models import Models
from causal_ate.classifiers.scorer import variant_texts
from causal_ate.estimator import mask_costs, sampling, screening, word_selection
from causal_ate.estimator.arrays import Floats, Indices
from causal_ate.estimator.arrow_tables import concat, from_rows
from causal_ate.estimator.lexicon import Lexicon
from causal_ate.estimator.sampling import PILOT_CONTEXTS, SCREEN_CONTEXTS, Sampling
from causal_ate.estimator.subsampling import draw_replacements
from causal_ate.estimator.successive_halving import run_successive_halving
from causal_ate.estimator.word_selection import Goals, ProxyEffects
from causal_ate.runtime.hashing import text_id
from causal_ate.runtime.ledger import Ledger, plannable_texts
from causal_ate.runtime.rounds import Rounds
from causal_ate.text import pairs
from causal_ate.text.masks import Depth, Mask
from causal_ate.text.phrases import find_wanted

# An occurrence of a word at `start:end` of an excerpt. `word` is its index in the lexicon, and `rank` is the
# text's position in that word's random order of texts.
_EXCERPTS = pa.schema(
    {"word": pa.int64(), "rank": pa.int64(), "text": pa.string(), "start": pa.int64(), "end": pa.int64()}
    | {"random_bits": pa.float64()}
)
# An excerpt has up to this many characters to each side of its word. It can be short because it only ranks
# the words, and it must be because one worker holds all the excerpts.
_EXCERPT_REACH = 400
# Two rounds score the words alone. Each of three halvings and the pilot then take two more, one for
# replacements and one for scores.
N_ROUNDS = 10


def is_needed(stats: CorpusStats, config: BuildConfig) -> bool:
    """Return whether a screen must choose the words.

    It must for `strongest` and `phrases`, and for a budget that the whole table is unlikely to fit in.
    """
    return bool(config.settings.strongest or config.settings.phrases) or _exceeds_budget(stats, config)


def _exceeds_budget(stats: CorpusStats, config: BuildConfig) -> bool:
    """Return whether there is a budget, and measuring every word would probably cost more than it allows."""
    if stats.budget is None:
        return False
    likely_cost = mask_costs.likely_cost(stats.lexicon, config.sampling, config.replacer.max_offered)
    available = plannable_texts(stats.budget)
    if not config.settings.no_probes:
        # The interventions are assumed to want their whole share.
        available = budget_planning.texts_for_effects(available, wanted_by_interventions=available)
    return likely_cost > available


def _needs_pilot(lexicon: Lexicon, config: BuildConfig) -> NDArray[np.bool_]:
    """Return, for each word of the lexicon, whether the pilot should estimate its variance.

    A word with no more texts than a pilot takes is measured in all of them, whatever its variance.
    """
    return (lexicon["n_distinct"] > PILOT_CONTEXTS) & (config.pilot is not None)


def with_sizes(stats: CorpusStats, sizes: Sampling, config: BuildConfig) -> CorpusStats:
    """Return `stats` with each word's sample size for the screen and the pilot, from the sampling `sizes`.

    Only the words that one of the two will try stay marked as measured.
    """
    is_tried = is_needed(stats, config) | _needs_pilot(stats.lexicon, config)
    lexicon = stats.lexicon.with_columns(measured=stats.lexicon["measured"] & is_tried)
    lexicon = sampling.with_sizes(lexicon, sizes)
    return replace(stats, lexicon=lexicon.with_columns(is_drawn=lexicon["measured"]))


def excerpts(texts: pa.Table, draws: list[pa.Table], lexicon: Lexicon) -> pa.Table:
    """Return an excerpt around a word's first occurrence in each of a bucket's texts that was drawn for it.

    Args:
        texts: The bucket's texts.
        draws: The texts that were drawn for each word, with the schema `sampling.DRAWS`.
        lexicon: The words that the draws refer to by index.

    Returns:
        A row for each word and drawn text, with the schema `_EXCERPTS`.
    """
    drawn_texts = concat(draws, sampling.DRAWS).sort_by("row")
    drawn_texts = drawn_texts.filter(drawn_texts["rank"].to_numpy() < drawn_texts["size"].to_numpy())
    # For each text's row, its draws by the key of their word.
    draws_by_row: dict[int, dict[str, dict[str, Any]]] = {}
    for draw in drawn_texts.to_pylist():
        draws_by_row.setdefault(draw["row"], {})[lexicon.words[draw["word"]]] = draw
    rows = []
    for row, draws_by_key in draws_by_row.items():
        text = texts["text"][row].as_py()
        plain, context = pairs.unpack_pair(text)
        # They are reversed so that the dictionary ends up with each word's first occurrence.
        occurrences = {word.key: word for word in reversed(find_wanted(text, draws_by_key, lexicon.rule))}
        for key, (_, start, end) in occurrences.items():
            draw = draws_by_key[key]
            offset = max(start - _EXCERPT_REACH, 0)
            excerpt = pairs.pack_pair(plain[offset : end + _EXCERPT_REACH], context)
            rows.append(
                (draw["word"], draw["rank"], excerpt, start - offset, end - offset, draw["random_bits"])
            )
    return from_rows(rows, _EXCERPTS)


def run(
    excerpts: Sequence[pa.Table],
    wanted_by_interventions: int,
    stats: CorpusStats,
    config: BuildConfig,
    ledger: Ledger,
) -> Rounds[CorpusStats]:
    """Run the screen and the pilot in rounds, as far as the build needs them.

    Args:
        excerpts: Each bucket's excerpts, in which the words are tried.
        wanted_by_interventions: The texts that the probes and other interventions would usually take.
        stats: The statistics of the corpus.
        config: The build's configuration.
        ledger: The ledger, which stores the decisions about the budget.

    Returns:
        The statistics, with the words that the screen chose and the variances that the pilot found.
    """
    trials = _Trials(concat(excerpts, _EXCERPTS), stats.lexicon, config)
    if config.screen and is_needed(stats, config):
        stats = yield from _run_screen(trials, stats, wanted_by_interventions, config, ledger)
    else:
        stats = replace(stats, lexicon=stats.lexicon.with_columns(rank=np.arange(len(stats.lexicon))))
    if config.pilot:
        stats = yield from _run_pilot(trials, stats, config, ledger)
    return stats


def _run_pilot(
    trials: "_Trials", stats: CorpusStats, config: BuildConfig, ledger: Ledger
) -> Rounds[CorpusStats]:
    """Measure each common word in a few texts, and return `stats` with the variance of its effects.

    Under a budget, only as many of the best-ranked words are tried as the pilot's share pays for.
    """
    lexicon = stats.lexicon
    # A screen drops the phrases that it did not choose, so the rows may have moved.
    trial_indices = np.searchsorted(trials.words, lexicon.words).astype(int)
    wanted = np.flatnonzero(lexicon["measured"] & _needs_pilot(lexicon, config))
    wanted = wanted[np.argsort(lexicon["rank"][wanted], kind="stable")]
    if stats.budget:
        available = ledger.decide_once(
            ["pilot", *budget_planning.decision_key(stats, config)], ledger.available
        )
        per_word = PILOT_CONTEXTS * (1 + config.replacer.max_offered)
        for_effects = budget_planning.texts_for_effects(available, wanted_by_interventions=available)
        wanted = wanted[: int(budget_planning.PILOT_SHARE * for_effects) // per_word]
    trials.n_reserved = 0
    # The word of each text that was tried, and its effects as [text, target].
    tried, effects = np.zeros(0, int), np.zeros((0, len(config.tables)))

    def trial(words: Indices, ranks: Indices) -> Rounds[None]:
        """Measure each word in its text of that rank with every replacement, and keep the effects."""
        nonlocal tried, effects
        original, rewritten = yield from trials.rewrites(trial_indices[words], ranks, Depth.ALL_REPLACEMENTS)
        is_scored = ~np.isnan(original + rewritten).any(1)
        tried, effects = words[is_scored], (original - rewritten)[is_scored]

    # The pilot is successive halving with a single round, in which every wanted word takes part.
    yield from run_successive_halving(
        [(len(wanted), PILOT_CONTEXTS)], trials.available[trial_indices], lambda _: wanted, trial
    )
    return replace(stats, lexicon=sampling.with_pilot(lexicon, tried, effects))


def _run_screen(
    trials: "_Trials", stats: CorpusStats, wanted_by_interventions: int, config: BuildConfig, ledger: Ledger
) -> Rounds[CorpusStats]:
    """Rank the words by trying them in a few texts, and return `stats` with only the chosen ones measured.

    Under a budget, the screen takes its share, and chooses about as many words as the rest can pay for once
    the interventions have `wanted_by_interventions` or their share.
    """
    lexicon, goals, allowance, max_texts = stats.lexicon, _goals(config), None, None
    if stats.budget:
        # The rounds follow from the whole budget, and what is left of it may cut them short.
        plannable_budget = plannable_texts(stats.budget)
        allowance = round(budget_planning.SCREEN_SHARE * plannable_budget)
        trials.n_reserved = ledger.decide_once(
            ["screen", *budget_planning.decision_key(stats, config)],
            lambda: round((1 - budget_planning.SCREEN_SHARE) * ledger.available()),
        )
        if _exceeds_budget(stats, config):
            for_effects = budget_planning.texts_for_effects(
                plannable_budget - allowance, wanted_by_interventions
            )
            goals = goals._replace(affordable=mask_costs.affordable_words(for_effects))
            max_texts = mask_costs.affordable_sample_size(for_effects, int(lexicon["wanted"].sum()))
    proxies = yield from screening.screen(
        lexicon, trials, goals, allowance, config.settings.flag_at if stats.labelled else None
    )
    is_narrowed = goals.strongest or goals.affordable
    return replace(
        with_chosen(stats, proxies, config, goals),
        after_screen=config.sampling.after_screen(max_texts) if is_narrowed else None,
    )


def _goals(config: BuildConfig) -> Goals:
    """Return how many of the strongest words and how many phrases the user asked for."""
    return Goals(config.settings.strongest, config.settings.phrases)


def with_chosen(
    stats: CorpusStats, proxies: list[ProxyEffects], config: BuildConfig, goals: Goals | None = None
) -> CorpusStats:
    """Return `stats` with only the words that rank best by their proxy effects still marked as measured.

    It also records how many words there were to choose from, and how many a budget left out.

    Args:
        stats: The statistics of the corpus.
        proxies: The proxy effects of all words, for each target.
        config: The build's configuration.
        goals: How many words and phrases to choose. By default they are what the settings ask for.
    """
    goals = goals or _goals(config)
    lexicon = word_selection.with_chosen_words(stats.lexicon, proxies, goals)
    unlimited = word_selection.with_chosen_words(stats.lexicon, proxies, goals._replace(affordable=None))
    return replace(
        stats,
        lexicon=lexicon,
        screened=int(stats.lexicon["measured"].sum()) if goals != Goals() else 0,
        words_left_out=int(unlimited["measured"].sum() - lexicon["measured"].sum()),
    )


class _Trials:
    """Scores the words of a lexicon by themselves and in their excerpts, for the screen and the pilot.

    Attributes:
        words: The lexicon's words, which the methods refer to by index.
        available: The number of excerpts that each word has.
        sizes: The number of those that the screen may use.
        n_reserved: The texts of the budget that the trials must leave for later work.
    """

    def __init__(self, excerpts: pa.Table, lexicon: Lexicon, config: BuildConfig) -> None:
        """Index the `excerpts` by word, so that a word's excerpt of any rank can be looked up."""
        self._excerpts = excerpts.sort_by([("word", "ascending"), ("rank", "ascending")])
        self._lexicon, self._models = lexicon, Models(len(config.tables))
        self._context = "" if config.settings.context_column else None
        self.words, self.n_reserved = np.array(lexicon.words, object), 0
        self.available = np.bincount(self._excerpts["word"].to_numpy(), minlength=len(lexicon))
        self.sizes = np.minimum(self.available, SCREEN_CONTEXTS)
        self._starts = np.cumsum(self.available) - self.available

    def alone(self, groups: Sequence[Indices]) -> Rounds[Floats]:
        """Score each group of words as a text of its own, and return the scores as [group, target].

        A group holds indices of the lexicon. Its text is those words in lower case, with spaces between them.
        """
        masks = iter(self._masks(self._rows(np.concatenate([np.empty(0, int), *groups]), 0)))
        texts = (" ".join(next(masks).original.lower() for _ in group) for group in groups)
        return self._models.all_scores(
            [pairs.pack_pair(text, self._context) for text in texts], self.n_reserved
        )

    def rewrites(self, words: Indices, ranks: Indices, draws: int = 1) -> Rounds[tuple[Floats, Floats]]:
        """Score one excerpt for each of `words`, both as it is and with the word replaced.

        Args:
            words: Indices in the lexicon, which may repeat.
            ranks: For each of them, which of that word's excerpts to use.
            draws: How many replacements to draw for each, or `Depth.ALL_REPLACEMENTS` for all of them.

        Returns:
            Two arrays of shape [word, target]: the excerpts' scores, and their rewrites' mean scores.
        """
        masks = self._masks(self._rows(words, ranks))
        offers = yield from self._models.offers(masks)
        used = [
            draw_replacements(offer.scored, draws, mask.random_bits)
            for mask, offer in zip(masks, offers, strict=True)
        ]
        scores = yield from self._models.all_scores(
            list(variant_texts(masks, [replacements.words for replacements in used])), self.n_reserved
        )
        # A mask's first row is its own text, and the others are its rewrites.
        by_mask = np.split(scores, np.cumsum([1 + len(replacements.words) for replacements in used])[:-1])
        rewritten = [
            np.average(rows[1:], 0, replacements.probabilities)
            for rows, replacements in zip(by_mask, used, strict=True)
        ]
        return np.array([rows[0] for rows in by_mask]), np.array(rewritten)

    def _rows(self, words: Indices, ranks: Indices | int) -> list[dict[str, Any]]:
        """Return, for each of `words`, the row of its excerpt of that rank."""
        return list(self._excerpts.take(self._starts[words] + ranks).to_pylist())

    def _masks(self, rows: list[dict[str, Any]]) -> list[Mask]:
        """Return a mask for the word in each of these rows of excerpts."""
        lexicon = self._lexicon
        return [
            Mask(
                text_id(row["text"]),
                lexicon.words[row["word"]],
                row["start"],
                row["end"],
                row["text"],
                random_bits=int(row["random_bits"] * 2**64),
                rule=lexicon.rule,
            )
            for row in rows
        ]
