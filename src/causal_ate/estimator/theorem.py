"""The paper's Theorem 1 as a check on a table. docs/method.md derives the bounds.

The theorem says that under the co-occurrence classifier, a word which only co-occurs with the label has an
ATE of at most 0.25. It assumes, first, that no replacement has a higher value than the rest of the text, and
second, that the word raises the score of no positive text.
"""

import numpy as np
import pyarrow as pa

from causal_ate.estimator.arrays import Floats
from causal_ate.estimator.columns import THEOREM

# These are the stored values of the column `theorem`.
HOLDS = "holds"
ASSUMPTION_FAILS = "assumption fails"
NOT_APPLICABLE = "not applicable to this classifier"
# This is the theorem's bound on the ATE of a spurious word.
SPURIOUS_LIMIT = 0.25

# Sums of the same numbers in another order differ by rounding, and a sum over a whole vocabulary of
# replacements is made in float32.
_ROUNDING = 1e-6


def check_columns(
    cooccurrence: Floats, deletion_mean: Floats, assumption_1_fails: Floats, assumption_2_fails: Floats
) -> pa.Table:
    """Return each word's bounds and verdict under Theorem 1, as a table with the schema `THEOREM`.

    Args:
        cooccurrence: The word's value in the classifier, with shape [word] as the other arrays have.
        deletion_mean: The mean effect of deleting the word, which is an upper bound on its ATE.
        assumption_1_fails: The share of its replacements whose value exceeds that of the rest of the text.
        assumption_2_fails: The share of its texts that are positive and whose score it raises.
    """
    # A replacement with a high value only lowers the effect, so the verdict ignores the first assumption.
    verdicts = pa.array(np.where(assumption_2_fails == 0, HOLDS, ASSUMPTION_FAILS).tolist(), pa.string())
    bound = cooccurrence * (1 - cooccurrence + assumption_2_fails)
    return pa.table([deletion_mean, bound, assumption_1_fails, assumption_2_fails, verdicts], schema=THEOREM)


def not_applicable(n_words: int) -> pa.Table:
    """Return `n_words` rows which say that the theorem is not about this classifier, and have no bounds."""
    return pa.Table.from_pylist([{"theorem": NOT_APPLICABLE}] * n_words, THEOREM)


def outcome_counts(words: pa.Table) -> dict[str, int] | None:
    """Count a table's measured words by their outcome under Theorem 1, or return None if none was checked.

    The keys are `holds`, `assumption_fails`, `above_limit` for an ATE above 0.25, and `bound_broken` for a
    word that exceeds one of its own two bounds.
    """
    if "theorem" not in words.column_names or words["theorem_bound"].null_count == len(words):
        return None
    words = words.filter(words["theorem_bound"].is_valid())
    ate, deletion_bound, theorem_bound, assumption_2_fails = (
        words[name].to_numpy() for name in ("ate", "deletion_bound", "theorem_bound", "assumption_2_fails")
    )
    is_broken = (ate > deletion_bound + _ROUNDING) | (deletion_bound > theorem_bound + _ROUNDING)
    return {
        "holds": int((assumption_2_fails == 0).sum()),
        "assumption_fails": int((assumption_2_fails > 0).sum()),
        "above_limit": int((ate > SPURIOUS_LIMIT + _ROUNDING).sum()),
        "bound_broken": int(is_broken.sum()),
    }


def describe(words: pa.Table) -> str:
    """Return one or two sentences for the user on how a table's words fare under Theorem 1."""
    if "theorem" not in words.column_names:
        return "This table has no check of Theorem 1. Build it again to get one."
    if (counts := outcome_counts(words)) is None:
        return f"Theorem 1 is {NOT_APPLICABLE}."
    return (
        f"Theorem 1 holds for {counts['holds']:,} words, and its assumption fails for "
        f"{counts['assumption_fails']:,}, of which {counts['above_limit']:,} have an ATE above "
        f"{SPURIOUS_LIMIT}. Words that break their bound: {counts['bound_broken']:,}."
    )
