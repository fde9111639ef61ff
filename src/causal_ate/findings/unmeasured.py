"""The reasons why a table has no effect or no probe for a word, and what a budget left out.

Each reason for a missing effect completes both "it is ..." and "12 words are ...".
"""

from collections import Counter
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from causal_ate.corpus.word_lists import abbreviated_list
from causal_ate.table.manifest import BudgetRecord, Manifest
from causal_ate.table.store import Store
from causal_ate.table.table_format import has_effects, has_word_list, is_cut_short
from causal_ate.text.display import format_duration

_REFUSED = "only in texts that the classifier refused"
# What the output calls the tests, by the keys of their records in the manifest.
_TEST_NAMES = {"groups": "the review by group", "probes": "the probes"}


def why_unmeasured(table: Store, key: str) -> str:
    """Return why the table has no effect for a word or phrase, or "" if it has one.

    `key` is the word or phrase in its normalised form, and need not be in the table.
    """
    manifest, row = table.manifest, table.lookup(key)
    if not has_effects(manifest):
        return "not measured in a table of probes alone"
    if row is not None and row.word == key:
        if row.ate is not None:
            return ""
        if row.n_refused:
            return _REFUSED
        return str(_why_not_chosen(np.array([row.n_texts]), manifest)[0])
    if key not in manifest["input"].get("absent_words", ()):
        if manifest.get("exported"):
            return "not in this export"
        if manifest["counts"].get("withheld_words") and " " not in key:
            return "not in the corpus, or too rare for a table that stores no text"
        if " " in key and all(word in table.word_indices for word in key.split(" ")):
            return "not measured as a phrase"
    return "not in the measured texts" if manifest["counts"].get("held_out") else "not in the corpus"


def why_rows_are_unmeasured(rows: pa.Table, manifest: Manifest) -> NDArray[np.str_]:
    """Return why each of these rows of words has no effect, with "" for a row that has one."""
    reasons = _why_not_chosen(rows["n_texts"].to_numpy(), manifest)
    if "n_refused" in rows.column_names:
        reasons = np.where(rows["n_refused"].fill_null(0).to_numpy() > 0, _REFUSED, reasons)
    return np.where(rows["ate"].is_valid().to_numpy(), "", reasons)


def probe_texts_name(manifest: Manifest) -> str:
    """Return what to call the texts that a table's probes put words into.

    Only built-in or labelled texts are known to be "harmless texts". Any others are "texts that pass today".
    """
    record = manifest.get("probes")
    if (
        record is None
        or record["built_in_slots"] == record["slots"]
        or manifest["counts"]["positive"] is not None
    ):
        return "harmless texts"
    return "texts that pass today"


def why_unprobed(manifest: Manifest) -> str:
    """Return why a word that was to be probed went into no text, as a clause."""
    if manifest["probes"].get("is_cut_short"):
        return "the budget did not reach its probe"
    return "no passing text was found to put it in"


def too_rare_reason(manifest: Manifest) -> str:
    """Return the reason that is given for a word in fewer texts than the table's `min_count`."""
    return f"in fewer than {manifest['settings']['min_count']} distinct texts"


def counts_by_reason(counts: Mapping[str, int]) -> str:
    """Return numbers of words with their reasons as clauses, such as "12 are not listed; 1 is ..."."""
    return "; ".join(
        f"{count:,} {'is' if count == 1 else 'are'} {reason}" for reason, count in sorted(counts.items())
    )


def unmeasured_note(table: Store) -> str | None:
    """Return sentences on the words that a list of the measured ones leaves out, or None if it has all."""
    manifest, sentences = table.manifest, []
    unmeasured = table.words.filter(pc.field("ate").is_null())
    if counts := Counter(why_rows_are_unmeasured(unmeasured, manifest)):
        sentences.append(
            "Some of the corpus's words were not measured, so their effect is unknown: "
            f"{counts_by_reason(counts)}."
        )
    if absent := manifest["input"].get("absent_words"):
        sentences.append(
            f"These listed words are {why_unmeasured(table, absent[0])}, so their effect is unknown: "
            f"{abbreviated_list(absent)}."
        )
    if n_withheld := manifest["counts"].get("withheld_words"):
        sentences.append(
            f"Nothing is known of {n_withheld:,} rare words and numbers, which a table with no texts does "
            "not store."
        )
    if manifest.get("exported"):
        sentences.append("Nothing is known of the words that this export left out.")
    return " ".join(sentences) or None


def budget_sentences(budget: BudgetRecord, manifest: Manifest) -> str:
    """Return sentences on how much of a table's budget was spent, and on whether it cut any work short."""
    sentences = [f"{budget['spent']:,} of {budget['texts']:,} texts were spent."]
    if budget["seconds"]:
        sentences.append(f"That limit is what fits into {format_duration(budget['seconds'])}.")
    elif budget["is_default"]:
        sentences.append("That limit is the default for this classifier.")
    shortfalls = []
    if is_cut_short(manifest):
        shortfalls.append(f"left {budget['words_left_out']:,} words unmeasured")
    if "probes" in manifest and manifest["probes"].get("is_cut_short"):
        shortfalls.append("cut the probes short")
    if "groups" in manifest and manifest["groups"]["is_cut_short"]:
        shortfalls.append("cut the review by group short")
    if shortfalls:
        sentences.append(f"The budget {' and '.join(shortfalls)}. A larger `budget` extends the table.")
    elif finished := _budgeted_work(manifest):
        sentences.append(f"It was enough to {' and to '.join(finished)}.")
    return " ".join(sentences)


def _budgeted_work(manifest: Manifest) -> list[str]:
    """Return a phrase such as "finish the probes" for each kind of work that the table's budget paid for.

    A budget may also shrink the sample of the corpus behind an effect or a group's counts. The manifest does
    not record that, so nothing is claimed about it.
    """
    work = ["measure every chosen word"] if has_effects(manifest) else []
    tests = [name for key, name in _TEST_NAMES.items() if key in manifest]
    if tests:
        work.append(f"finish {' and '.join(tests)}")
    return work


def _why_not_chosen(n_texts: NDArray[np.int64], manifest: Manifest) -> NDArray[np.str_]:
    """Return why the build did not choose to measure each word, given the number of texts that hold it.

    A word is too rare, or else the table's list, screen or budget left it out. The table does not record
    which of those three did, so the reason names all that it had.
    """
    settings, has_listed_words = manifest["settings"], has_word_list(manifest)
    causes = []
    if has_listed_words:
        causes.append("not listed")
    if settings.get("strongest"):
        causes.append("passed over by the screen")
    if is_cut_short(manifest):
        causes.append("beyond the budget")
    is_rare = (n_texts < settings["min_count"]) & (not has_listed_words)
    return np.where(is_rare, too_rare_reason(manifest), " or ".join(causes) or "not measured")
