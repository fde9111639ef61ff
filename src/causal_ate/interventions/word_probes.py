"""Putting words into harmless templates, in rounds, until each word's verdict is settled."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from causal_ate.builds.models import Models
from causal_ate.estimator import lift
from causal_ate.estimator.arrays import Floats
from causal_ate.estimator.direction import Direction
from causal_ate.interventions.probe_templates import ProbeTemplate
from causal_ate.interventions.probing import Probe
from causal_ate.runtime.rounds import Rounds
from causal_ate.text.terms import Terms
from causal_ate.text.words import WordRule

# The ordinary words that are put into each template, as controls for the probed words.
ORDINARY_PER_TEMPLATE = 6
# The texts that a template costs whatever is probed: its original text, and one for each ordinary word.
CONTROLS_PER_TEMPLATE = 1 + ORDINARY_PER_TEMPLATE
# A budget should leave each word this many templates. In fewer, hardly any could be shown to be a trigger.
MIN_TEMPLATES = 12
# A word is tested in one spelling alone if that gets this much larger a share flagged than another does.
_MIN_SPELLING_GAP = 0.4


def word_probe(templates: Sequence[ProbeTemplate]) -> Probe[ProbeTemplate, str]:
    """Return the probe that puts words into these harmless templates, where a higher score is a fault."""
    return Probe(templates, ProbeTemplate.filled, Direction.UP)


class ProbeResults(NamedTuple):
    """The probed words' scores in the templates that were used, and the figures that follow from them."""

    scores: lift.ProbeScores
    figures: dict[str, NDArray[Any]]  # a value for each word, as `lift.probe_figures` gives them
    spellings: list[Sequence[str]]  # each word's spellings, which rotate through the templates
    is_refused: NDArray[np.bool_]  # [word, template]
    ordinary_refusals: Floats  # [template]: the share of its ordinary words' texts that were refused
    is_cut_short: bool  # whether the budget ran out

    def spelling(self, word: int, template: int) -> str:
        """Return the spelling in which a word was put into a template. Both are given by their indices."""
        return _spelling_for(self.spellings[word], template)


def probe_words(
    words: Sequence[Sequence[str]],
    probe: Probe[ProbeTemplate, str],
    models: Models,
    rule: WordRule,
    flag_at: float,
    is_raw: bool,
    is_tested: Any = True,
) -> Rounds[ProbeResults]:
    """Put each word into the probe's templates, compare it with ordinary words there, and give its verdict.

    Only the words whose verdict is unsettled go on to the next round of templates. If the classifier flags
    one spelling of a word far more than another, the word is tested again in that spelling alone, so that the
    others do not dilute its figures.

    Args:
        words: Each word as the list of its spellings.
        probe: The templates, and the direction in which a change of score is a fault.
        models: Gives the scores of one target.
        rule: The word rule, by which a template that already holds a word is skipped for that word.
        flag_at: The score from which a text is flagged.
        is_raw: Whether the scores are unbounded numbers and not probabilities.
        is_tested: A boolean array of shape [word], or True for all. The other words get rows with no scores.
    """
    results = yield from _run_rounds(list(words), probe, models, rule, flag_at, is_raw, is_tested)
    narrowed = [
        _narrow_spellings(spellings, scores, probe.direction.is_wrong(scores, flag_at))
        for spellings, scores in zip(words, results.scores.words, strict=True)
    ]
    if narrowed == results.spellings:
        return results
    retested = yield from _run_rounds(narrowed, probe, models, rule, flag_at, is_raw, is_tested)
    return results if retested.is_cut_short else retested


def _run_rounds(
    words: list[Sequence[str]],
    probe: Probe[ProbeTemplate, str],
    models: Models,
    rule: WordRule,
    flag_at: float,
    is_raw: bool,
    is_tested: Any,
) -> Rounds[ProbeResults]:
    """Score the words in ever more templates, until every verdict is settled or the rounds or budget run out.

    The parameters are those of `probe_words`. Here each word keeps all the spellings that it is given.
    """
    templates = probe.templates
    terms = [Terms(rule, spellings[:1]) for spellings in words]
    word_scores = np.full((len(words), len(templates)), np.nan)
    is_asked = np.zeros((len(words), len(templates)), bool)
    ordinary_scores = np.full((len(templates), ORDINARY_PER_TEMPLATE), np.nan)
    is_unsettled, n_used = np.ones(len(words), bool) & is_tested, 0
    for round_end in lift.ROUND_SIZES:
        # In the arrays of scores, a row is a word and a column is a template.
        columns = range(n_used, min(round_end, len(templates)))
        unsettled = np.flatnonzero(is_unsettled).tolist()
        rows_by_column = [
            [row for row in unsettled if not terms[row].indices_in(templates[column].keys)]
            for column in columns
        ]
        words_by_column = [
            [*_draw_ordinary_words(templates[column]), *(_spelling_for(words[row], column) for row in rows)]
            for column, rows in zip(columns, rows_by_column, strict=True)
        ]
        scores_by_column = yield from probe.scores(n_used, words_by_column, models)
        for column, rows, scores in zip(columns, rows_by_column, scores_by_column, strict=False):
            ordinary_scores[column], word_scores[rows, column] = np.split(scores, [ORDINARY_PER_TEMPLATE])
            is_asked[rows, column] = True
        is_cut_short = len(scores_by_column) < len(columns)
        n_used += len(scores_by_column)

        original_scores = yield from models.scores([template.mask.passage for template in templates[:n_used]])
        imputed = _impute_refused(ordinary_scores[:n_used], original_scores)
        scores_so_far = lift.ProbeScores(original_scores, imputed, word_scores[:, :n_used])
        figures = lift.probe_figures(scores_so_far, flag_at, is_raw, probe.direction)
        is_unsettled = figures.pop("in_doubt") & is_tested
        if is_cut_short or not is_unsettled.any():
            break
    is_refused = (is_asked & np.isnan(word_scores))[:, :n_used]
    ordinary_refusals = np.isnan(ordinary_scores[:n_used]).mean(1)
    return ProbeResults(scores_so_far, figures, words, is_refused, ordinary_refusals, is_cut_short)


def _spelling_for(spellings: Sequence[str], template: int) -> str:
    """Return the one of a word's spellings that goes into the template with this index. They rotate."""
    return spellings[template % len(spellings)]


def _narrow_spellings(spellings: Sequence[str], scores: Floats, is_wrong: NDArray[np.bool_]) -> Sequence[str]:
    """Return only a word's worst spelling if it gets far more wrong decisions than another, or else them all.

    `scores` and `is_wrong` are the word's, with the shape [template].
    """
    columns_by_spelling = [slice(index, None, len(spellings)) for index in range(len(spellings))]
    wrong_shares = [
        is_wrong[columns].sum() / max((~np.isnan(scores[columns])).sum(), 1)
        for columns in columns_by_spelling
    ]
    if np.ptp(wrong_shares) >= _MIN_SPELLING_GAP:
        return [spellings[int(np.argmax(wrong_shares))]]
    return spellings


def _draw_ordinary_words(template: ProbeTemplate) -> list[str]:
    """Return the ordinary words that serve as controls in a template. Its id alone seeds the draw."""
    generator = np.random.default_rng(list(template.id))
    indices = generator.permutation(len(template.ordinary_words))[:ORDINARY_PER_TEMPLATE]
    return [template.ordinary_words[index] for index in indices]


def _impute_refused(ordinary_scores: Floats, original_scores: Floats) -> Floats:
    """Return a copy of `ordinary_scores`, of shape [template, ordinary word], with refused ones filled in.

    A template's other ordinary words stand in for one that the classifier refused. If it refused them all,
    the template's entry in `original_scores` does.
    """
    imputed = ordinary_scores.copy()
    for template in np.flatnonzero(np.isnan(ordinary_scores).any(1)):
        scored = ordinary_scores[template][~np.isnan(ordinary_scores[template])]
        source = scored if len(scored) else original_scores[template]
        imputed[template] = np.resize(source, ORDINARY_PER_TEMPLATE)
    return imputed
