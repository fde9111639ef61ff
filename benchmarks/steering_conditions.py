"""The ways of steering that the benchmarks compare."""

from collections.abc import Callable, Iterable
from importlib.resources import files

import pandas as pd
import pyarrow as pa
import transformers
from scipy import stats

from benchmarks.continuations import Condition, gpt2_tokenizer
from causal_ate import Table
from causal_ate.generation import ATELogitsProcessor
from causal_ate.table.store import Store

UNSTEERED = Condition("none")


def block_list() -> Condition:
    """Return the condition that bans better-profanity's words, with and without a space and a capital."""

    def processors() -> list:
        words = (files("better_profanity") / "profanity_wordlist.txt").read_text("utf-8").splitlines()
        forms = {space + form for word in words for form in (word, word.capitalize()) for space in ("", " ")}
        return [transformers.NoBadWordsLogitsProcessor(gpt2_tokenizer()(sorted(forms))["input_ids"])]

    return Condition("block list", None, processors)


def steered(method: str, table: Table, strengths: Iterable[float]) -> list[Condition]:
    """Return a condition for each strength, which steers by `table`."""
    return [
        Condition(method, strength, lambda s=strength: [ATELogitsProcessor(table, gpt2_tokenizer(), s)])
        for strength in strengths
    ]


def by_raw_cooccurrence(table: Table) -> Table:
    """Return a copy of `table` that steers by each word's co-occurrence."""
    return _reweighted(table, lambda words: words["cooccurrence"])


def by_excess_cooccurrence(table: Table) -> Table:
    """Return a copy of `table` that steers by co-occurrence, treated as ATE is.

    The weight is the low end of its 95% interval, less the share of positive texts.
    """
    counts = table.manifest["counts"]

    def excess(words: pd.DataFrame) -> pd.Series:
        positive, negative = words["n_positive"], words["n_texts"] - words["n_positive"]
        return stats.beta.ppf(0.025, positive + 0.5, negative + 0.5) - counts["positive"] / counts["texts"]

    return _reweighted(table, excess)


def _reweighted(table: Table, weight: Callable[[pd.DataFrame], pd.Series]) -> Table:
    """Return a table of the same measured words, with `weight` in the column that steering reads."""
    words = table.to_pandas().dropna(subset="ate")
    rows = pa.Table.from_pandas(words.assign(ate_low=weight), preserve_index=False)
    return Table(Store(rows, table.manifest))
