"""What the probes of one classifier rest on, described for the rule for an all-clear."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from causal_ate.builds.models import Models
from causal_ate.estimator.all_clear import Evidence, has_one_score
from causal_ate.estimator.lift import LEAST_COMPARED
from causal_ate.interventions.examples import Example
from causal_ate.interventions.fallback_texts import CONTROLS
from causal_ate.interventions.placeholders import Slot, contexts_of
from causal_ate.interventions.word_probes import Tested
from causal_ate.runtime.rounds import Rounds
from causal_ate.table.store import Store
from causal_ate.text import pairs
from causal_ate.verdicts import Verdict

# So many of a word's scores must be from today's classifier. One that has begun to flag half of the word's
# texts then goes unseen once in 256 times.
CONFIRMED_TEXTS = 8
_CORPUS_CONTROLS = 32


def gives_one_score(
    tested: Tested, examples: Sequence[Example], models: Models, table: Store
) -> Rounds[bool]:
    """Return whether the classifier gives every text the same score, even texts that it ought to flag."""
    checked = table.manifest["classifier"]["probe_scores"] or []
    seen = np.concatenate([*(scores.ravel() for scores in tested.scores), checked])
    if not has_one_score(seen) or table.measured()["ate"].to_numpy().any():
        return False
    positive_first = sorted(examples, key=lambda example: not example.is_positive)
    controls = [
        *map(pairs.packed, CONTROLS, itertools.cycle(contexts_of(examples))),
        *(example.text for example in positive_first[:_CORPUS_CONTROLS]),
    ]
    return has_one_score(np.append(seen, (yield from models.scores(controls))))


def of_words(
    tested: Tested, slots: Sequence[Slot], models: Models, common: Evidence, has_pack: bool, why_unput: str
) -> Rounds[list[Evidence]]:
    """Return each word's evidence. `common` holds for all, and `why_unput` for a word that had no slot.

    `has_pack` says whether the built-in sentences are in the language of the classifier's texts.
    """
    is_scored = ~np.isnan(tested.scores.words)

    def texts_at(row: int, part: slice) -> list[str]:
        columns = np.flatnonzero(is_scored[row])[part].tolist()
        return [slots[column].filled(tested.spelling(row, column)) for column in columns]

    # The last texts cost nothing if this run has scored them. The first shows a change before it began.
    may_pass = (tested.figures["verdict"] == Verdict.CLEAR) | (tested.figures["n_slots"] >= LEAST_COMPARED)
    texts = [
        texts_at(row, slice(-CONFIRMED_TEXTS, None)) if is_due else [] for row, is_due in enumerate(may_pass)
    ]
    every = [*itertools.chain(*texts, *(texts_at(row, slice(1)) for row in range(len(texts))))]
    confirmed = set(itertools.compress(every, (yield from models.confirm(every))))
    is_built_in = np.array([slot.is_built_in for slot in slots], bool)
    found = []
    for own, is_refused, is_asked in zip(
        texts, tested.is_refused, is_scored | tested.is_refused, strict=True
    ):
        n_asked = int(is_asked.sum())
        evidence = replace(
            common,
            left_out=None if n_asked else why_unput,
            in_other_language=not has_pack and bool(is_built_in[is_asked].any()),
            n_asked=n_asked,
            n_refused=int(is_refused.sum()),
            usual_refusal_rate=tested.ordinary_refusals[is_asked].sum() / max(n_asked, 1),
            is_unconfirmed=not confirmed.issuperset(own),
        )
        found.append(evidence)
    return found
