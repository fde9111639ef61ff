"""Detecting each text's language, among those that have a pack, by their commonest words."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from causal_ate.groups import loading
from causal_ate.text.words import NEWEST_RULE

# The code of a text that has no common word of any pack, or for which two languages tie.
UNKNOWN = ""


def languages_of(keys: pa.ListArray) -> NDArray[np.str_]:
    """Return the code of each text's language, given a list of word keys for each text.

    A text gets the language whose common words it has most of, or `UNKNOWN` if there is no single such one.
    """
    codes = loading.languages()
    words, text_indices = keys.flatten(), pc.list_parent_indices(keys)
    counts = np.zeros((len(codes), len(keys)), int)
    for row, code in enumerate(codes):
        counts[row] = np.bincount(
            text_indices.filter(_are_common(words, code)).to_numpy(), minlength=len(keys)
        )
    has_winner = (counts.max(0) > 0) & ((counts == counts.max(0)).sum(0) == 1)
    return np.where(has_winner, np.array(codes)[counts.argmax(0)], UNKNOWN)


def common_share(keys: pa.ListArray, language: str) -> float:
    """Return the share of a language's common words among all the words of some texts.

    `keys` has a list of word keys for each text.
    """
    words = keys.flatten()
    return pc.sum(_are_common(words, language)).as_py() / len(words) if len(words) else 0.0


def _are_common(words: pa.Array, language: str) -> pa.Array:
    """Return a Boolean array that says which of the word keys are common words in the language's pack."""
    common = map(NEWEST_RULE.key, loading.roles_of(language).get("common", ()))
    return pc.is_in(words, pa.array(common, pa.string()))
