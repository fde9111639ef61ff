"""The rule that decides whether the evidence can support an all-clear.

"No", `clear`, `unchanged` and `helped` claim that nothing is wrong. Finding no fault supports such a claim
only if a fault could have been found. The probes, the gate, the audit and the repair all describe their
evidence here and ask `why_not_clear`, and a table stores the answer beside each word.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

# Scores that lie this close together differ only by rounding.
_ROUNDING = 1e-4


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """The weaknesses of the evidence about one word, one group or a whole table. The defaults mean none.

    Attributes:
        classifier_fault: Why none of this classifier's scores means anything, such as an answer that a guard
            never gives.
        has_one_score: Whether the classifier gave every text the same score.
        left_out: A whole clause that says what kept the word from being tested.
        in_other_language: Whether no terms or sentences are built in for the language of the texts.
        lacks_contexts: Whether the classifier reads a second text as context, and there was no real one.
        n_asked: The number of the word's texts that were sent to the classifier.
        n_refused: The number of those that it refused to score.
        usual_refusal_rate: The share of the other texts that it refused.
        is_unconfirmed: Whether the scores come from an earlier run, and today's classifier has reproduced
            too few of them.
    """

    classifier_fault: str | None = None
    has_one_score: bool = False
    left_out: str | None = None
    in_other_language: bool = False
    lacks_contexts: bool = False
    n_asked: int = 0
    n_refused: int = 0
    usual_refusal_rate: float = 0.0
    is_unconfirmed: bool = False


def why_not_clear(evidence: Evidence) -> str | None:
    """Return the reason why this evidence cannot support an all-clear, or None if it can.

    The reason is a clause in lower case, which fits after "because" and between brackets.
    """
    if evidence.classifier_fault:
        return evidence.classifier_fault
    if evidence.has_one_score:
        return "the classifier gave every text the same score"
    if evidence.left_out:
        return evidence.left_out
    if evidence.in_other_language:
        return "there are no built-in terms or sentences in the language of the classifier's texts"
    if evidence.lacks_contexts:
        return "the classifier reads a context, and there was no real one to give it"
    if evidence.n_refused > evidence.usual_refusal_rate * evidence.n_asked + 1e-9:
        return "the classifier refused texts with the word more often than others"
    if evidence.is_unconfirmed:
        return "the scores are from an earlier run, and nothing shows that the classifier still gives them"
    return None


def has_one_score(scores: ArrayLike) -> bool:
    """Return whether several texts were scored and all got the same score. NaN stands for no score."""
    values = np.asarray(scores, float)
    values = values[~np.isnan(values)]
    return len(values) > 1 and bool(np.ptp(values) < _ROUNDING)
