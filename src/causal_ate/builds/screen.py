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
from causal_ate.classifiers.scorer import variants
from causal_ate.estimator import mask_costs, sampling, screening, word_selection
from causal_ate.estimator.arrays import Floats, Indices
from causal_ate.estimator.arrow_tables import concat, from_rows
from causal_ate.estimator.lexicon import Lexicon
from causal_ate.estimator.sampling import PILOT_CONTEXTS, SCREEN_CONTEXTS, Sampling
from causal_ate.estimator.subsampling import drawn
from causal_ate.estimator.successive_halving import halve
from causal_ate.estimator.word_selection import Goals, ProxyEffects
from causal_ate.runtime.hashing import text_id
from causal_ate.runtime.ledger import Ledger, plannable
from causal_ate.runtime.rounds import Rounds
from causal_ate.text import pairs
from causal_ate.text.masks import EVERY, Mask
from causal_ate.text.phrases import find_wanted

_EXCERPTS = pa.schema(
    {"word": pa.int64(), "turn": pa.int64(), "text": pa.string(), "start": pa.int64(), "end": pa.int64()}
    | {"random_bits": pa.float64()}
)
# Characters to each side of a word. One worker holds all the excerpts, and they only rank the words.
_REACH = 400
# Two for the words alone, and replacements and scores for each of three halvings and for the pilot.
N_ROUNDS = 10


def is_needed(stats: CorpusStats, config: BuildConfig) -> bool:
    """Not for a budget that the whole table is likely to fit in."""
    return bool(config.settings.strongest or config.settings.phrases) or _is_short(stats, config)


def _is_short(stats: CorpusStats, config: BuildConfig) -> bool:
    if stats.budget is None:
        return False
    likely = mask_costs.likely_cost(stats.lexicon, config.sampling, config.replacer.most_offered)
    available = plannable(stats.budget)
    return likely > (
        available if config.settings.no_probes else budget_planning.for_effects(available, available)
    )


def _needs_pilot(lexicon: Lexicon, config: BuildConfig) -> NDArray[np.bool_]:
    """A word with no more texts than a pilot takes is measured in all of them, whatever its variance."""
    return (lexicon["n_distinct"] > PILOT_CONTEXTS) & (config.pilot is not None)


def with_sizes(stats: CorpusStats, sizes: Sampling, config: BuildConfig) -> CorpusStats:
    """Return the statistics with the sizes of the sample from which the first rounds take their texts."""
    is_tried = is_needed(stats, config) | _needs_pilot(stats.lexicon, config)
    lexicon = stats.lexicon.with_columns(measured=stats.lexicon["measured"] & is_tried)
    lexicon = sampling.with_sizes(lexicon, sizes)
    return replace(stats, lexicon=lexicon.with_columns(is_drawn=lexicon["measured"]))


def excerpts(texts: pa.Table, draws: list[pa.Table], lexicon: Lexicon) -> pa.Table:
    """One occurrence of the word in each of a bucket's drawn texts."""
    drawn_texts = concat(draws, sampling.DRAWS).sort_by("row")
    drawn_texts = drawn_texts.filter(drawn_texts["rank"].to_numpy() < drawn_texts["size"].to_numpy())
    by_row: dict[int, dict[str, tuple[int, int, float]]] = {}
    for each in drawn_texts.to_pylist():
        by_row.setdefault(each["row"], {})[lexicon.words[each["word"]]] = (
            each["word"],
            each["rank"],
            each["random_bits"],
        )
    rows = []
    for row, wanted in by_row.items():
        text = texts["text"][row].as_py()
        plain, context = pairs.unpacked(text)
        for key, (_, start, end) in {
            word.key: word for word in find_wanted(text, wanted, lexicon.rule)[::-1]
        }.items():
            word, turn, bits = wanted[key]
            first = max(start - _REACH, 0)
            excerpt = pairs.packed(plain[first : end + _REACH], context)
            rows.append((word, turn, excerpt, start - first, end - first, bits))
    return from_rows(rows, _EXCERPTS)


def run(
    excerpts: Sequence[pa.Table],
    wanted_by_interventions: int,
    stats: CorpusStats,
    config: BuildConfig,
    ledger: Ledger,
) -> Rounds[CorpusStats]:
    """Return the statistics with the words that the screen chose, and the variances that the pilot found."""
    trials = _Trials(concat(excerpts, _EXCERPTS), stats.lexicon, config)
    if config.screen and is_needed(stats, config):
        stats = yield from _screened(trials, stats, wanted_by_interventions, config, ledger)
    else:
        stats = replace(stats, lexicon=stats.lexicon.with_columns(rank=np.arange(len(stats.lexicon))))
    if config.pilot:
        stats = yield from _piloted(trials, stats, config, ledger)
    return stats


def _piloted(
    trials: "_Trials", stats: CorpusStats, config: BuildConfig, ledger: Ledger
) -> Rounds[CorpusStats]:
    lexicon = stats.lexicon
    # A screen drops the phrases that it did not choose, so the rows may have moved.
    places = np.searchsorted(trials.words, lexicon.words).astype(int)
    wanted = np.flatnonzero(lexicon["measured"] & _needs_pilot(lexicon, config))
    wanted = wanted[np.argsort(lexicon["rank"][wanted], kind="stable")]
    if stats.budget:
        available = ledger.decided(["pilot", *budget_planning.question(stats, config)], ledger.available)
        per_word = PILOT_CONTEXTS * (1 + config.replacer.most_offered)
        wanted = wanted[
            : int(budget_planning.PILOT_SHARE * budget_planning.for_effects(available, available)) // per_word
        ]
    trials.keep, tried, effects = 0, np.zeros(0, int), np.zeros((0, len(config.tables)))

    def trial(words: Indices, turns: Indices) -> Rounds[None]:
        nonlocal tried, effects
        own, rewritten = yield from trials.rewrites(places[words], turns, EVERY)
        is_scored = ~np.isnan(own + rewritten).any(1)
        tried, effects = words[is_scored], (own - rewritten)[is_scored]

    yield from halve([(len(wanted), PILOT_CONTEXTS)], trials.available[places], lambda _: wanted, trial)
    return replace(stats, lexicon=sampling.with_pilot(lexicon, tried, effects))


def _screened(
    trials: "_Trials", stats: CorpusStats, wanted_by_interventions: int, config: BuildConfig, ledger: Ledger
) -> Rounds[CorpusStats]:
    lexicon, goals, allowance, most = stats.lexicon, _goals(stats, config), None, None
    if stats.budget:
        # The rounds follow from the whole budget, and what is left of it may cut them short.
        whole = plannable(stats.budget)
        allowance = round(budget_planning.SCREEN_SHARE * whole)
        trials.keep = ledger.decided(
            ["screen", *budget_planning.question(stats, config)],
            lambda: round((1 - budget_planning.SCREEN_SHARE) * ledger.available()),
        )
        if _is_short(stats, config):
            for_effects = budget_planning.for_effects(whole - allowance, wanted_by_interventions)
            goals = goals._replace(affordable=mask_costs.affordable_words(for_effects))
            most = mask_costs.affordable_texts(for_effects, int(lexicon["wanted"].sum()))
    proxies = yield from screening.screen(
        lexicon, trials, goals, allowance, config.settings.flag_at if stats.labelled else None
    )
    is_narrowed = goals.strongest or goals.affordable
    return replace(
        with_chosen(stats, proxies, config, goals),
        after_screen=config.sampling.after_screen(most) if is_narrowed else None,
    )


def _goals(stats: CorpusStats, config: BuildConfig) -> Goals:
    return Goals(config.settings.strongest, config.settings.phrases)


def with_chosen(
    stats: CorpusStats, proxies: list[ProxyEffects], config: BuildConfig, goals: Goals | None = None
) -> CorpusStats:
    goals = goals or _goals(stats, config)
    lexicon = word_selection.with_chosen(stats.lexicon, proxies, goals)
    unlimited = word_selection.with_chosen(stats.lexicon, proxies, goals._replace(affordable=None))
    return replace(
        stats,
        lexicon=lexicon,
        screened=int(stats.lexicon["measured"].sum()) if goals != Goals() else 0,
        words_left_out=int(unlimited["measured"].sum() - lexicon["measured"].sum()),
    )


class _Trials:
    """Tries the words of a lexicon in their excerpts."""

    def __init__(self, excerpts: pa.Table, lexicon: Lexicon, config: BuildConfig) -> None:
        self._excerpts = excerpts.sort_by([("word", "ascending"), ("turn", "ascending")])
        self._lexicon, self._models = lexicon, Models(len(config.tables))
        self._context = "" if config.settings.context_column else None
        self.words, self.keep = np.array(lexicon.words, object), 0
        self.available = np.bincount(self._excerpts["word"].to_numpy(), minlength=len(lexicon))
        self.sizes = np.minimum(self.available, SCREEN_CONTEXTS)
        self._starts = np.cumsum(self.available) - self.available

    def alone(self, groups: Sequence[Indices]) -> Rounds[Floats]:
        masks = iter(self._masks(self._rows(np.concatenate([np.empty(0, int), *groups]), 0)))
        texts = (" ".join(next(masks).original.lower() for _ in group) for group in groups)
        return self._models.all_scores([pairs.packed(text, self._context) for text in texts], self.keep)

    def rewrites(self, words: Indices, turns: Indices, draws: int = 1) -> Rounds[tuple[Floats, Floats]]:
        """Return the score of each word's text of that turn, and the mean over its drawn replacements."""
        masks = self._masks(self._rows(words, turns))
        offers = yield from self._models.offers(masks)
        used = [drawn(offer.used, draws, mask.random_bits) for mask, offer in zip(masks, offers, strict=True)]
        scores = yield from self._models.all_scores(
            list(variants(masks, [each.words for each in used])), self.keep
        )
        by_mask = np.split(scores, np.cumsum([1 + len(each.words) for each in used])[:-1])
        rewritten = [
            np.average(rows[1:], 0, each.probabilities) for rows, each in zip(by_mask, used, strict=True)
        ]
        return np.array([rows[0] for rows in by_mask]), np.array(rewritten)

    def _rows(self, words: Indices, turns: Indices | int) -> list[dict[str, Any]]:
        return list(self._excerpts.take(self._starts[words] + turns).to_pylist())

    def _masks(self, rows: list[dict[str, Any]]) -> list[Mask]:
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
