"""Which words get a corpus's own harmless texts flagged. docs/method.md gives the test and its reasons."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import special, stats

from causal_ate.classifiers.opening import learns, recorded_kind
from causal_ate.estimator import columns
from causal_ate.estimator.agreement import distinct_scored, distinct_texts
from causal_ate.estimator.arrays import Floats
from causal_ate.estimator.intervals import q_values_of
from causal_ate.findings.terms import terms_of
from causal_ate.findings.unmeasured import too_rare, why_rows_are_unmeasured
from causal_ate.table.manifest import Manifest
from causal_ate.table.store import Store
from causal_ate.table.table_format import has_list, is_export_of_chosen
from causal_ate.text.terms import Terms

# Replacing any word at all flips a few texts that lie near the threshold. A finding must flip this many
# times the share that ordinary words do, so that no word is one just by being everywhere.
_MARGIN = 2
# Ordinary words that were not tested are taken to flip this share of the flagged harmless texts.
_OF_FLAGGED = 0.1
# Other shortcuts are among the tested words, so those raise the bar to at most this share of harmless texts.
_MOST_SHARE = 0.05
# Only what most of this many commonest words flip can set a higher one.
_COMMONEST = 20
# A word is a plain shortcut at this level, with Bonferroni's correction.
_PLAIN = 0.05
# The standard errors from an estimate to the lower end of its interval, about, for a few texts.
_ERRORS_TO_LOW = 2.2


class Flips(NamedTuple):
    q_values: dict[str, float]  # of the tested words and phrases, worst first
    untested: dict[str, str]  # the other rows, and why

    @property
    def counts(self) -> dict[str, int]:
        return dict(sorted(Counter(self.untested.values()).items()))


def counts_flips(table: Store) -> bool:
    """That takes labels, and a release that measured decisions."""
    return "false_positives" in table.words.column_names and table.manifest["counts"]["positive"] is not None


def flips_of(table: Store) -> Flips:
    if not counts_flips(table) or not len(every := every_row(table)):
        return Flips({}, {})
    manifest, unmeasured = table.manifest, why_rows_are_unmeasured(every, table.manifest)
    # Copies get a rare word measured, and are no reason to test it.
    is_rare = (every["n_distinct"].to_numpy() < manifest["settings"]["min_count"]) & (not has_list(manifest))
    reasons = np.select(
        [is_rare, unmeasured != "", every["n_negative"].to_numpy() == 0],
        [too_rare(manifest), unmeasured, "only in positive texts"],
        "",
    )
    rows = every.filter(reasons == "")
    bar = _bars(rows, every, manifest, Terms(table.rule, terms_of(table)).names)
    p_values = _beyond(rows, bar)
    if learns(recorded_kind(manifest)):
        p_values = np.maximum(p_values, _beyond_its_fit(rows, manifest))
    # A screen favours the lucky, so all that it passed over count as tested.
    screened = max(len(rows), manifest["counts"].get("screened", 0))
    padded = np.pad(p_values, (0, screened - len(rows)), constant_values=1)
    q_values = q_values_of(padded)[: len(rows)]
    # The count alone would favour whatever is everywhere.
    excess = rows["false_positives"].to_numpy() - bar * rows["n_negative"].to_numpy()
    order = np.argsort(-excess.round(9), kind="stable")
    by_word = zip(every["word"].to_pylist(), reasons.tolist(), strict=True)
    return Flips(
        dict(zip(rows["word"].take(order).to_pylist(), q_values[order].tolist(), strict=True)),
        {word: reason for word, reason in by_word if reason},
    )


def every_row(table: Store) -> pa.Table:
    parts = [
        columns.completed(rows).append_column("is_phrase", pa.array([is_phrase] * len(rows), pa.bool_()))
        for rows, is_phrase in ((table.words, False), (table.phrases or columns.ALL.empty_table(), True))
    ]
    rows = pa.concat_tables(parts)
    rows = rows.append_column("n_negative", pc.subtract(rows["n_texts"], rows["n_positive"]))
    return rows.append_column("distinct_negative", pc.subtract(rows["n_distinct"], rows["distinct_positive"]))


def _bars(rows: pa.Table, every: pa.Table, manifest: Manifest, terms: list[str]) -> Floats:
    """The share of its harmless texts that each of `rows` must flip. Each distinct text counts once."""
    assumed = _MOST_SHARE
    if manifest.get("scored"):
        scored = distinct_scored(manifest["scored"] or {})
        assumed = _OF_FLAGGED * scored["negative_flagged"] / max(scored["negative"], 1)
    first = _ordinary_shares(rows, every, manifest, terms, assumed)
    # The plain shortcuts are no ordinary words, and must not hide one that flips a smaller share.
    plain = rows["word"].filter(_beyond(rows, first) * len(rows) <= _PLAIN).to_pylist()
    second = _ordinary_shares(rows, every, manifest, terms + plain, assumed)
    bars: Floats = np.minimum(first, np.maximum(second, _MARGIN * assumed))
    return bars


def _ordinary_shares(
    rows: pa.Table, every: pa.Table, manifest: Manifest, unusual: list[str], assumed: float
) -> Floats:
    """A margin above what the other words flip. Those that were not tested flip the `assumed` share."""
    is_unusual = pc.field("word").isin(pa.array(unusual, pa.string()))
    is_ordinary = ~pc.field("is_phrase") & ~is_unusual & (pc.field("distinct_negative") > 0)
    counted = pc.is_in(rows["word"], rows.filter(is_ordinary)["word"].combine_chunks()).to_numpy()
    flips, n = _flips(rows)
    others_flips, others_n = ((each * counted).sum() - each * counted for each in (flips, n))
    tested, untested, common = 1.0, 1.0, np.zeros(_COMMONEST)  # shares of the ordinary words' texts
    if not is_export_of_chosen(manifest):
        ordinary = every.filter(is_ordinary).sort_by([("n_distinct", "descending")])
        tested = n @ counted / max(_flips(ordinary)[1].sum(), 1)
        untested = 1 - tested
        common[: len(ordinary)] = np.divide(*_flips(ordinary[:_COMMONEST]))
    ordinary_share = tested * others_flips / np.maximum(others_n, 1) + untested * assumed
    # The last term sees to it that one text is never strong evidence.
    bar = np.maximum(_MARGIN * ordinary_share, _MOST_SHARE / n)
    # Half way to flipping them all is as much as can be asked.
    usual = float(np.median(common))
    shares: Floats = np.maximum(np.minimum(bar, _MOST_SHARE), min(_MARGIN * usual, (1 + usual) / 2))
    return shares


def _flips(rows: pa.Table) -> tuple[Floats, Floats]:
    """The distinct harmless texts that each word gets flagged, and all that hold it."""
    flips = rows["distinct_false_positives"].fill_null(0).to_numpy()
    return np.maximum(flips, 0), rows["distinct_negative"].to_numpy()


def _beyond(rows: pa.Table, shares: Floats) -> Floats:
    """The chance of so many flips at these shares, in as many texts as the sample is worth."""
    (flips, n), low = _flips(rows), rows["distinct_false_positives_low"].to_numpy()
    texts_per_text = np.maximum(((flips - low) / _ERRORS_TO_LOW) ** 2 / np.maximum(flips, 1), 1)
    counted = np.clip(flips, 1e-9, n)
    chance: Floats = special.betainc(counted / texts_per_text, (n - counted) / texts_per_text + 1, shares)
    return chance


def _beyond_its_fit(rows: pa.Table, manifest: Manifest) -> Floats:
    """A classifier that learnt from these very labels also relies on words that are positive by luck."""
    positives = np.floor(rows["distinct_positive"].to_numpy() + 1e-6)
    chance: Floats = stats.hypergeom.sf(
        positives - 1, *distinct_texts(manifest), rows["n_distinct"].to_numpy()
    )
    return chance
