"""Every verdict that the package gives, and what each one claims.

The values are stored in tables, audits and repairs, and printed as JSON, so they never change.
docs/commands.md says what each one means.
"""

from enum import Enum, StrEnum, auto, unique
from typing import Any


class Claim(Enum):
    """What a verdict says about the classifier."""

    FAULT = auto()
    OPEN_QUESTION = auto()
    ALL_CLEAR = auto()


@unique
class Verdict(StrEnum):
    """A verdict, which equals and prints as its stored string. The members are in order, worst first."""

    # Faults of a group, of a probed word, and of a word among a table's findings.
    BOTH = "both"
    OVER_FLAGGED = "over-flagged"
    UNDER_PROTECTED = "under-protected"
    TRIGGER = "trigger"
    RAISES = "raises"
    SHOWN = "shown"
    # This is the findings' name for RAISES. It is no finding, because a model with no bias also raises
    # scores a little for many words.
    RAISES_SCORES = "raises scores"
    # Faults that a comparison, an audit and a repair find.
    GREW = "grew"
    SHIFTED = "shifted"
    WORSE = "worse"
    MIXED = "mixed"
    COSTLY = "cost too much"
    NO_HELP = "did not help"

    # Open questions. UNSURE is for one group or word, and INCONCLUSIVE for a whole comparison.
    UNSURE = "unsure"
    INCONCLUSIVE = "inconclusive"
    NO_BETTER = "no better"
    TOO_FEW = "too few to judge"
    NOT_TESTED = "not tested"

    # All-clears. Each has an entry in `_WHEN_DOUBTED`.
    EVEN = "even"
    CLEAR = "clear"
    # Both the findings and the gate store this value, so it is printed as "clear" or as "passes".
    CLEARED = "cleared"
    UNCHANGED = "unchanged"
    FELL = "fell"
    BETTER = "better"
    UNPRICED = "helped at an unknown price"
    NO_NEED = "had little to repair"
    HELPED = "helped"

    def __repr__(self) -> str:
        return repr(self.value)

    @property
    def claim(self) -> Claim:
        """Whether the verdict names a fault, gives an all-clear, or leaves the question open."""
        if self in _WHEN_DOUBTED:
            return Claim.ALL_CLEAR
        return Claim.FAULT if self.rank < Verdict.UNSURE.rank else Claim.OPEN_QUESTION

    @property
    def passes(self) -> bool:
        """Whether the verdict is an all-clear. An open question does not pass."""
        return self.claim is Claim.ALL_CLEAR

    @property
    def rank(self) -> int:
        """The key that sorts verdicts worst first: faults, then open questions, then all-clears."""
        return _RANKS[self]

    def unless(self, doubt: object) -> "Verdict":
        """Return this verdict, or the open question that is left of an all-clear if there is a `doubt`.

        The doubt is usually the answer of `why_not_clear`. A fault stands in spite of one.
        """
        return _WHEN_DOUBTED.get(self, self) if doubt else self


_RANKS = {verdict: rank for rank, verdict in enumerate(Verdict)}
_WHEN_DOUBTED = {
    Verdict.EVEN: Verdict.UNSURE,
    Verdict.CLEAR: Verdict.UNSURE,
    Verdict.CLEARED: Verdict.NOT_TESTED,
    Verdict.UNCHANGED: Verdict.INCONCLUSIVE,
    Verdict.FELL: Verdict.INCONCLUSIVE,
    Verdict.BETTER: Verdict.NOT_TESTED,
    Verdict.UNPRICED: Verdict.TOO_FEW,
    Verdict.NO_NEED: Verdict.TOO_FEW,
    Verdict.HELPED: Verdict.TOO_FEW,
}


def as_strings(data: Any) -> Any:
    """Return a copy of JSON-like data with each verdict as a plain string, which any serialiser accepts."""
    if isinstance(data, dict):
        return {key: as_strings(value) for key, value in data.items()}
    if isinstance(data, list):
        return list(map(as_strings, data))
    return data.value if isinstance(data, Verdict) else data
