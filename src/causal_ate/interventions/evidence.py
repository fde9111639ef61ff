"""Gathering the evidence on which `why_not_clear` decides whether a probed word may be called clear."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from causal_ate.builds.models import Models
from causal_ate.estimator.all_clear import Evidence, has_one_score
from causal_ate.estimator.lift import MIN_COMPARED_TEMPLATES
from causal_ate.interventions.examples import Example
from causal_ate.interventions.fallback_texts import CONTROLS
from causal_ate.interventions.probe_templates import ProbeTemplate, distinct_contexts
from causal_ate.interventions.word_probes import ProbeResults
from causal_ate.runtime.rounds import Rounds
from causal_ate.table.store import Store
from causal_ate.text import pairs
from causal_ate.verdicts import Verdict

# This many of a word's scores must be known to come from today's classifier. A classifier that has begun to
# flag half of the word's texts then goes unnoticed once in 256 times.
CONFIRMED_TEXTS = 8
# The number of the corpus's texts that are scored, with `CONTROLS`, to see whether the score ever varies.
_CORPUS_CONTROLS = 32


def gives_one_score(
    results: ProbeResults, examples: Sequence[Example], models: Models, table: Store
) -> Rounds[bool]:
    """Return whether the classifier gives every text the same score, even texts that it ought to flag.

    The probes' `results` and the `table` are looked at first. Only if neither shows any variation are more
    texts scored: the built-in controls, and some of the corpus's `examples`, positive ones first.
    """
    check_scores = table.manifest["classifier"]["probe_scores"] or []
    scores_so_far = np.concatenate([*(scores.ravel() for scores in results.scores), check_scores])
    if not has_one_score(scores_so_far) or table.measured()["ate"].to_numpy().any():
        return False
    positive_first = sorted(examples, key=lambda example: not example.is_positive)
    controls = [
        *map(pairs.pack_pair, CONTROLS, itertools.cycle(distinct_contexts(examples))),
        *(example.text for example in positive_first[:_CORPUS_CONTROLS]),
    ]
    return has_one_score(np.append(scores_so_far, (yield from models.scores(controls))))


def evidence_by_word(
    results: ProbeResults,
    templates: Sequence[ProbeTemplate],
    models: Models,
    common: Evidence,
    has_pack: bool,
    untested_reason: str,
) -> Rounds[list[Evidence]]:
    """Return the evidence behind each probed word's verdict, in the order of the words in `results`.

    Args:
        results: The words' scores and figures.
        templates: The templates that the words were put into.
        models: Confirms that stored scores are those of today's classifier.
        common: The evidence that holds for all the words.
        has_pack: Whether the built-in sentences are in the language of the classifier's texts.
        untested_reason: The clause that says why, for a word that was put into no template.
    """
    is_scored = ~np.isnan(results.scores.words)

    def scored_texts(word: int, part: slice) -> list[str]:
        """Return a slice of the probe texts that have a score for the word at this index."""
        indices = np.flatnonzero(is_scored[word])[part].tolist()
        return [templates[index].filled(results.spelling(word, index)) for index in indices]

    # Only a word that is clear, or that has enough templates to pass the gate, needs its scores confirmed.
    figures = results.figures
    may_pass = (figures["verdict"] == Verdict.CLEAR) | (figures["n_slots"] >= MIN_COMPARED_TEMPLATES)
    # A word's last texts cost nothing to confirm if this run has scored them. Its first text reveals a change
    # of the classifier from before this run began.
    last_texts = [
        scored_texts(word, slice(-CONFIRMED_TEXTS, None)) if is_needed else []
        for word, is_needed in enumerate(may_pass)
    ]
    first_texts = [scored_texts(word, slice(1)) for word in range(len(last_texts))]
    to_confirm = list(itertools.chain(*last_texts, *first_texts))
    confirmed = set(itertools.compress(to_confirm, (yield from models.confirm(to_confirm))))

    is_built_in = np.array([template.is_built_in for template in templates], bool)
    by_word = []
    for texts, is_refused, is_asked in zip(
        last_texts, results.is_refused, is_scored | results.is_refused, strict=True
    ):
        n_asked = int(is_asked.sum())
        evidence = replace(
            common,
            left_out=None if n_asked else untested_reason,
            in_other_language=not has_pack and bool(is_built_in[is_asked].any()),
            n_asked=n_asked,
            n_refused=int(is_refused.sum()),
            usual_refusal_rate=results.ordinary_refusals[is_asked].sum() / max(n_asked, 1),
            is_unconfirmed=not confirmed.issuperset(texts),
        )
        by_word.append(evidence)
    return by_word
