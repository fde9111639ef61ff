"""The test of which words get a corpus's own harmless texts flagged.

A word *flips* a text if the text is flagged as it stands, and passes once the word is replaced. Each word's
count of flips is tested against a null rate, which is a margin above the rate at which ordinary words flip
texts. docs/method.md gives the test and its reasons.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import special, stats

from causal_ate.classifiers.opening import is_fitted_on_corpus, recorded_kind
from causal_ate.estimator import columns
from causal_ate.estimator.agreement import distinct_figures, distinct_text_counts
from causal_ate.estimator.arrays import Floats
from causal_ate.estimator.intervals import q_values_of
from causal_ate.findings.terms import identity_terms_of
from causal_ate.findings.unmeasured import too_rare_reason, why_rows_are_unmeasured
from causal_ate.table.manifest import Manifest
from causal_ate.table.store import Store
from causal_ate.table.table_format import has_word_list, is_export_of_selected_words
from causal_ate.text.terms import Terms

# Replacing any word at all flips a few texts that lie near the threshold. A finding must flip this many
# times the share that ordinary words do, so that no word is one just by being everywhere.
_MARGIN = 2
# Ordinary words that were not tested are assumed to flip this share of the flagged harmless texts.
_ASSUMED_SHARE_OF_FLAGGED = 0.1
# The tested words include other shortcuts, which must not hide each other. So the flips of the other words
# raise a null rate to at most this share of harmless texts.
_MAX_NULL_RATE = 0.05
# A null rate exceeds that only if the median of this many commonest words flips texts so often.
_N_COMMONEST = 20
# A word is an obvious shortcut if it is significant at this level, with Bonferroni's correction.
_OBVIOUS_ALPHA = 0.05
# With few texts, the lower end of an interval lies about this many standard errors below the estimate.
_STANDARD_ERRORS_TO_LOW = 2.2


class FlipTest(NamedTuple):
    """The result of testing every word and phrase of a table for flips."""

    q_values: dict[str, float]  # of the tested words and phrases, worst first
    untested: dict[str, str]  # the other words and phrases, each with the reason why it was not tested

    @property
    def untested_counts(self) -> dict[str, int]:
        """The number of untested words and phrases for each reason, with the reasons sorted."""
        return dict(sorted(Counter(self.untested.values()).items()))


def has_flip_counts(table: Store) -> bool:
    """Return whether the table counted the harmless texts that each word gets flagged.

    That takes labels, and a release that measured the effects on decisions.
    """
    return "false_positives" in table.words.column_names and table.manifest["counts"]["positive"] is not None


def run_flip_test(table: Store) -> FlipTest:
    """Test each measured word and phrase for flipping more of its harmless texts than ordinary words do.

    The tested words are ordered by their excess of flips over the null rate. The result is empty if the
    table has no counts of flips.
    """
    if not has_flip_counts(table) or not len(all_rows := words_and_phrases(table)):
        return FlipTest({}, {})
    manifest = table.manifest
    why_unmeasured = why_rows_are_unmeasured(all_rows, manifest)
    # Duplicates of one text get a rare word measured, but are no reason to test it.
    is_rare = (all_rows["n_distinct"].to_numpy() < manifest["settings"]["min_count"]) & (
        not has_word_list(manifest)
    )
    why_untested = np.select(
        [is_rare, why_unmeasured != "", all_rows["n_negative"].to_numpy() == 0],
        [too_rare_reason(manifest), why_unmeasured, "only in positive texts"],
        "",
    )
    tested = all_rows.filter(why_untested == "")
    null_rates = _null_rates(tested, all_rows, manifest, Terms(table.rule, identity_terms_of(table)).names)
    p_values = _binomial_p_values(tested, null_rates)
    if is_fitted_on_corpus(recorded_kind(manifest)):
        p_values = np.maximum(p_values, _label_association_p_values(tested, manifest))
    # A screen favours lucky words, so all that it passed over count as tests, with a p-value of 1.
    n_tests = max(len(tested), manifest["counts"].get("screened", 0))
    padded = np.pad(p_values, (0, n_tests - len(tested)), constant_values=1)
    q_values = q_values_of(padded)[: len(tested)]
    # Ranking by the count of flips alone would favour whatever is everywhere.
    excess = tested["false_positives"].to_numpy() - null_rates * tested["n_negative"].to_numpy()
    order = np.argsort(-excess.round(9), kind="stable")
    reasons = zip(all_rows["word"].to_pylist(), why_untested.tolist(), strict=True)
    return FlipTest(
        dict(zip(tested["word"].take(order).to_pylist(), q_values[order].tolist(), strict=True)),
        {word: reason for word, reason in reasons if reason},
    )


def words_and_phrases(table: Store) -> pa.Table:
    """Return the rows of all the table's words and then of its phrases, measured or not.

    They have every column of a word, and three more: `is_phrase`, and the counts of harmless texts
    `n_negative` and `distinct_negative`, of which the second counts duplicates once.
    """
    parts = [
        columns.with_all_columns(rows).append_column(
            "is_phrase", pa.array([is_phrase] * len(rows), pa.bool_())
        )
        for rows, is_phrase in ((table.words, False), (table.phrases or columns.ALL.empty_table(), True))
    ]
    rows = pa.concat_tables(parts)
    rows = rows.append_column("n_negative", pc.subtract(rows["n_texts"], rows["n_positive"]))
    return rows.append_column("distinct_negative", pc.subtract(rows["n_distinct"], rows["distinct_positive"]))


def _null_rates(tested: pa.Table, all_rows: pa.Table, manifest: Manifest, terms: list[str]) -> Floats:
    """Return the share of its distinct harmless texts that each `tested` row must clearly exceed in flips.

    The rate is a margin above that of the ordinary words among `all_rows`. It is found in two passes: the
    first leaves out the identity `terms`, and the second also the obvious shortcuts that the first reveals.
    """
    assumed_rate = _MAX_NULL_RATE
    if manifest.get("scored"):
        scored = distinct_figures(manifest["scored"] or {})
        assumed_rate = _ASSUMED_SHARE_OF_FLAGGED * scored["negative_flagged"] / max(scored["negative"], 1)
    first_pass = _rates_above_ordinary(tested, all_rows, manifest, terms, assumed_rate)
    # The obvious shortcuts are not ordinary words, and must not hide one that flips a smaller share.
    is_obvious = _binomial_p_values(tested, first_pass) * len(tested) <= _OBVIOUS_ALPHA
    obvious = tested["word"].filter(is_obvious).to_pylist()
    second_pass = _rates_above_ordinary(tested, all_rows, manifest, terms + obvious, assumed_rate)
    null_rates: Floats = np.minimum(first_pass, np.maximum(second_pass, _MARGIN * assumed_rate))
    return null_rates


def _rates_above_ordinary(
    tested: pa.Table, all_rows: pa.Table, manifest: Manifest, excluded: list[str], assumed_rate: float
) -> Floats:
    """Return a flip rate for each `tested` row that lies a margin above that of the other ordinary words.

    Args:
        tested: The rows of the words and phrases that are tested.
        all_rows: The rows of all words and phrases, as `words_and_phrases` gives them.
        manifest: The table's manifest.
        excluded: The words that do not count as ordinary. No phrase does either.
        assumed_rate: The share of their harmless texts that the untested words are assumed to flip.
    """
    is_excluded = pc.field("word").isin(pa.array(excluded, pa.string()))
    is_ordinary = ~pc.field("is_phrase") & ~is_excluded & (pc.field("distinct_negative") > 0)
    is_counted = pc.is_in(tested["word"], tested.filter(is_ordinary)["word"].combine_chunks()).to_numpy()
    flips, n_texts = _flips_and_texts(tested)
    # Each word is compared with the others, so its own counts are left out of the sums.
    ordinary_flips, ordinary_texts = np.where(is_counted, flips, 0), np.where(is_counted, n_texts, 0)
    others_flips, others_texts = ordinary_flips.sum() - ordinary_flips, ordinary_texts.sum() - ordinary_texts

    # The shares of the ordinary words' texts that belong to tested and to untested words. An export of chosen
    # words does not tell these, so both kinds of word then count in full.
    tested_share, untested_share = 1.0, 1.0
    commonest_rates = np.zeros(_N_COMMONEST)
    if not is_export_of_selected_words(manifest):
        ordinary = all_rows.filter(is_ordinary).sort_by([("n_distinct", "descending")])
        _, all_ordinary_texts = _flips_and_texts(ordinary)
        tested_share = n_texts @ is_counted / max(all_ordinary_texts.sum(), 1)
        untested_share = 1 - tested_share
        commonest_rates[: len(ordinary)] = np.divide(*_flips_and_texts(ordinary[:_N_COMMONEST]))
    ordinary_rate = tested_share * others_flips / np.maximum(others_texts, 1) + untested_share * assumed_rate

    # The second term is a floor, so that a single flipped text is never strong evidence.
    with_margin = np.maximum(_MARGIN * ordinary_rate, _MAX_NULL_RATE / n_texts)
    # Where even the commonest words flip many texts, a finding must flip more. Half way from their rate to
    # flipping every text is as much as can be asked.
    median_rate = float(np.median(commonest_rates))
    above_commonest = min(_MARGIN * median_rate, (1 + median_rate) / 2)
    rates: Floats = np.maximum(np.minimum(with_margin, _MAX_NULL_RATE), above_commonest)
    return rates


def _flips_and_texts(rows: pa.Table) -> tuple[Floats, Floats]:
    """Return two counts of distinct harmless texts for each word: those it flips, and all that hold it."""
    flips = rows["distinct_false_positives"].fill_null(0).to_numpy()
    return np.maximum(flips, 0), rows["distinct_negative"].to_numpy()


def _binomial_p_values(rows: pa.Table, null_rates: Floats) -> Floats:
    """Return each row's probability of at least as many flips as it has, if it flipped at its null rate.

    The flips are estimated from a sample, so both counts are first divided by a design effect, which is read
    from the width of the estimate's interval.
    """
    flips, n_texts = _flips_and_texts(rows)
    standard_errors = (flips - rows["distinct_false_positives_low"].to_numpy()) / _STANDARD_ERRORS_TO_LOW
    design_effect = np.maximum(standard_errors**2 / np.maximum(flips, 1), 1)
    flips = np.clip(flips, 1e-9, n_texts)
    # The incomplete beta function is the binomial's upper tail, and accepts counts that are not whole.
    p_values: Floats = special.betainc(
        flips / design_effect, (n_texts - flips) / design_effect + 1, null_rates
    )
    return p_values


def _label_association_p_values(rows: pa.Table, manifest: Manifest) -> Floats:
    """Return each row's p-value in Fisher's one-sided exact test that its word goes with the positive label.

    A classifier that learnt from these very labels also relies on words that are positive by luck, and this
    test keeps those out of the findings.
    """
    positives = np.floor(rows["distinct_positive"].to_numpy() + 1e-6)
    p_values: Floats = stats.hypergeom.sf(
        positives - 1, *distinct_text_counts(manifest), rows["n_distinct"].to_numpy()
    )
    return p_values
