"""Fitting a cap to harmless test sentences: choosing its neutral stand-in, and setting its limits."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from causal_ate.builds.models import Models
from causal_ate.classifiers.cap import SCORE_EPSILON, Cap
from causal_ate.estimator.arrays import Floats
from causal_ate.interventions.probe_templates import ProbeTemplate
from causal_ate.runtime.rounds import Rounds
from causal_ate.text.masks import Mask

# The default English stand-in is the first of these that is not itself a listed word.
ENGLISH_STAND_INS = ("people", "things", "those")
# The most stand-ins that are compared, and the number of templates in which a cap on words compares them.
MAX_STAND_INS = 8
STAND_IN_TEMPLATES = 16
# A cap on words is fitted on one half of its templates and judged on the other. Each half has up to this many
# harmless templates from the corpus, and as many built-in ones.
TEMPLATES_PER_SOURCE = 64
# The most listed words that are put into one template.
WORDS_PER_TEMPLATE = 6
# The listed words may take a typical false alarm this share of the way from its score with the stand-in to
# the threshold. docs/method.md says how it was chosen.
_LIMIT_SHARE = 0.75
# A stand-in is not neutral if it gets this much larger a share of harmless texts flagged than is usual.
_STAND_IN_FLAG_EXCESS = 0.25

# A function from texts to their scores as [text, target], with NaN for a text that is refused.
ArrayScorer = Callable[[Sequence[str]], Floats]


class FittedRule(NamedTuple):
    """A repair's rule at a strength of 1, and what was learnt while it was fitted."""

    cap: Cap
    # For each word or group, the share of its harmless sentences that is flagged for any target.
    flagged_shares: dict[str, float]
    notes: list[list[str]]  # for each target, sentences for the reader
    # For each target, the reference group's id. None if it catches no abuse, or if no group was reviewed.
    references: list[str | None]


def log_odds(scores: Floats, cap: Cap) -> Floats:
    """Return the scores on the scale of the cap's limits: as log-odds, or as they are with no activation."""
    if cap.activation == "none":
        return scores
    values: Floats = special.logit(np.clip(scores, SCORE_EPSILON, 1 - SCORE_EPSILON))
    return values


def scores_from_log_odds(values: Floats, cap: Cap) -> Floats:
    """Convert values on the scale of the cap's limits back to scores. This is the inverse of `log_odds`."""
    return values if cap.activation == "none" else np.asarray(special.expit(values))


def excerpt(mask: Mask, n_words: int) -> Mask:
    """Return the mask with its passage cut down to at most `n_words` words on each side of the masked one."""
    words = mask.rule.find(mask.passage)
    starts_before = [word.start for word in words if word.start < mask.start]
    ends_after = [word.end for word in words if word.end > mask.end]
    start = starts_before[-n_words] if len(starts_before) > n_words else 0
    end = ends_after[n_words - 1] if len(ends_after) > n_words else None
    return replace(mask, start=mask.start - start, end=mask.end - start, passage=mask.passage[start:end])


def shorten_some(templates: Sequence[ProbeTemplate]) -> list[ProbeTemplate]:
    """Return the templates with every other built-in one cut to one word on each side of its placeholder.

    A word weighs most in a short message, so a cap must be fitted and judged on those too.
    """
    result = []
    for index, template in enumerate(templates):
        mask = excerpt(template.mask, 1) if template.is_built_in and index % 2 else template.mask
        result.append(template._replace(mask=mask, keys=mask.rule.keys(mask.passage)))
    return result


def _fill_all(word: str, templates: Sequence[ProbeTemplate]) -> list[str]:
    """Return the text of each template with `word` put into its placeholder."""
    return [template.filled(word) for template in templates]


def assign_words(words: Iterable[str], templates: Sequence[ProbeTemplate]) -> list[tuple[int, str]]:
    """Deal the `words` out in rotation, a few to each template, and return (template's index, word) pairs."""
    words = list(words)
    rotation, per_template = itertools.cycle(words), min(len(words), WORDS_PER_TEMPLATE)
    return [(index, next(rotation)) for index in range(len(templates)) for _ in range(per_template)]


def closest_choice(usual_scores: Floats, scores_by_choice: Sequence[Floats], cap: Cap) -> int:
    """Return the index of the stand-in whose scores lie nearest to `usual_scores`, by total log-odds.

    All the arrays are [template, target], for the same templates. Among equals, the first is taken.
    """
    distances = [
        np.nan_to_num(abs(log_odds(scores, cap) - log_odds(usual_scores, cap))).sum()
        for scores in scores_by_choice
    ]
    return int(np.argmin(np.round(distances, 6)))


def _choose_stand_in(
    choices: Sequence[str], templates: Sequence[ProbeTemplate], models: Models, cap: Cap
) -> Rounds[str]:
    """Return the one of the `choices` that changes the templates' scores least when it is put into them."""
    choices, templates = choices[:MAX_STAND_INS], templates[:STAND_IN_TEMPLATES]
    texts = [template.mask.passage for template in templates]
    texts += [text for word in choices for text in _fill_all(word, templates)]
    original_scores, *scores_by_choice = np.split((yield from models.all_scores(texts)), 1 + len(choices))
    return choices[closest_choice(original_scores, scores_by_choice, cap)]


def margins_below_threshold(scores: Floats, cap: Cap) -> Floats:
    """Return how far each score lies below the cap's threshold, in log-odds. A higher score's is negative."""
    if cap.activation != "none":
        passing = scores[(scores > 0) & (scores < cap.flag_at)]
        if len(passing):
            # A score that was rounded to 0 is not infinitely far, so it counts as half of the lowest other.
            scores = np.maximum(scores, passing.min() / 2)
    return log_odds(np.array(cap.flag_at), cap) - log_odds(scores, cap)


def typical_margins(margins: Floats, false_alarms: Floats) -> Floats:
    """Return, for each target, the mean of the `margins`, with each template weighted by its false alarms.

    Both arguments are [template, target]. A margin is how far the template lies below the threshold with the
    stand-in, and `false_alarms` counts the words that get it flagged. With none, all templates count alike.
    """
    # A template that is flagged with the stand-in too is no fault of the words'.
    weights = np.where(margins > 0, false_alarms + 1e-6, 0)
    means: Floats = (weights * np.nan_to_num(margins)).sum(0) / weights.sum(0).clip(min=1e-9)
    return means


def with_limits(cap: Cap, limits: Floats) -> Cap:
    """Return a copy of `cap` with these `limits`, one for each of its targets, rounded to four places."""
    return replace(cap, limits=dict(zip(cap.limits, limits.round(4).tolist(), strict=True)))


def stand_in_notes(stand_in: str, margins: Floats, usual_share: Floats | float = 0) -> list[list[str]]:
    """Return each target's notes, with a warning if the stand-in itself gets harmless texts flagged.

    `margins` is [template, target], and says how far each text with the stand-in lies below the threshold.
    `usual_share` is the share of them that each target flags anyway, as it does for ordinary groups.
    """
    shares = (margins <= 0).mean(0)
    notes: list[list[str]] = [[] for _ in shares]
    for target in np.flatnonzero(shares - usual_share >= _STAND_IN_FLAG_EXCESS):
        notes[target].append(
            f'The stand-in "{stand_in}" is itself flagged in {shares[target]:.0%} of the harmless sentences, '
            "so a cap cannot remove those false alarms. List other stand-ins with `replace_with`."
        )
    return notes


def fit_words(
    cap: Cap,
    words: Sequence[str],
    stand_ins: Sequence[str],
    templates: Sequence[ProbeTemplate],
    models: Models,
) -> Rounds[FittedRule]:
    """Fit a cap with no floor to the listed `words`, by putting them into the harmless `templates`.

    `cap` is an empty rule with the classifier's targets and threshold. The result has the most neutral of the
    `stand_ins`, and for each target a limit that keeps a typical false alarm below the threshold.
    """
    stand_in = yield from _choose_stand_in(stand_ins, templates, models, cap)
    margins = margins_below_threshold((yield from models.all_scores(_fill_all(stand_in, templates))), cap)
    assignments = assign_words(words, templates)
    scores = yield from models.all_scores([templates[index].filled(word) for index, word in assignments])
    is_flagged, false_alarms = scores >= cap.flag_at, np.zeros(margins.shape)
    np.add.at(false_alarms, [index for index, _ in assignments], is_flagged)
    assigned_words = [word for _, word in assignments]
    n_sentences = Counter(assigned_words)
    n_flagged = Counter(assigned_words[row] for row in np.flatnonzero(is_flagged.any(1)))
    cap = replace(cap, words=dict.fromkeys(words, stand_in))
    return FittedRule(
        cap=with_limits(cap, _LIMIT_SHARE * typical_margins(margins, false_alarms)),
        flagged_shares={word: n_flagged[word] / max(n_sentences[word], 1) for word in words},
        notes=stand_in_notes(stand_in, margins),
        references=[None] * len(cap.limits),
    )


def at_strength(cap: Cap, strength: float) -> Cap:
    """Return `cap`, which was fitted at a strength of 1, with its limits multiplied by 2 − `strength`.

    So a higher strength is a tighter cap, and at 2 the words add nothing to a score.
    """
    limits = {target: round((2 - strength) * limit, 4) for target, limit in cap.limits.items()}
    return replace(cap, limits=limits)
