"""Why a table has no effect for a word. Each reason completes "it is ..." and "12 words are ..."."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from causal_ate.corpus.word_lists import some
from causal_ate.table.manifest import BudgetRecord, Manifest
from causal_ate.table.store import Store
from causal_ate.table.table_format import has_effects, has_list, is_cut_short
from causal_ate.text.display import duration

_REFUSED = "only in texts that the classifier refused"


def why_unmeasured(table: Store, key: str) -> str:
    """For the key of any word or phrase, and "" for one that has an effect."""
    manifest, row = table.manifest, table.lookup(key)
    if not has_effects(manifest):
        return "not measured in a table of probes alone"
    if row is not None and row.word == key:
        if row.ate is None and row.n_refused:
            return _REFUSED
        return "" if row.ate is not None else str(_reasons(np.array([row.n_texts]), manifest)[0])
    if key not in manifest["input"].get("absent_words", ()):
        if manifest.get("exported"):
            return "not in this export"
        if manifest["counts"].get("withheld_words") and " " not in key:
            return "not in the corpus, or too rare for a table that stores no text"
        if " " in key and all(word in table.places for word in key.split(" ")):
            return "not measured as a phrase"
    return "not in the measured texts" if manifest["counts"].get("held_out") else "not in the corpus"


def why_rows_are_unmeasured(rows: pa.Table, manifest: Manifest) -> NDArray[np.str_]:
    reasons = _reasons(rows["n_texts"].to_numpy(), manifest)
    if "n_refused" in rows.column_names:
        reasons = np.where(rows["n_refused"].fill_null(0).to_numpy() > 0, _REFUSED, reasons)
    return np.where(rows["ate"].is_valid().to_numpy(), "", reasons)


def hosts_name(manifest: Manifest) -> str:
    """Return what to call the texts of a table's probes. Only built-in or labelled ones are harmless."""
    summary = manifest.get("probes")
    if (
        summary is None
        or summary["built_in_slots"] == summary["slots"]
        or manifest["counts"]["positive"] is not None
    ):
        return "harmless texts"
    return "texts that pass today"


def why_unprobed(manifest: Manifest) -> str:
    """Of a word that was to be probed."""
    if manifest["probes"].get("is_cut_short"):
        return "the budget did not reach its probe"
    return "no passing text was found to put it in"


def too_rare(manifest: Manifest) -> str:
    return f"in fewer than {manifest['settings']['min_count']} distinct texts"


def left_out(table: Store) -> str | None:
    """What a list of the measured words is silent about."""
    manifest = table.manifest
    counts = Counter(why_rows_are_unmeasured(table.words.filter(pc.field("ate").is_null()), manifest))
    found = [f"{count:,} of the corpus's words, {reason}" for reason, count in sorted(counts.items())]
    if absent := manifest["input"].get("absent_words"):
        found.append(f"listed, but {why_unmeasured(table, absent[0])}: {some(absent)}")
    if withheld := manifest["counts"].get("withheld_words"):
        found.append(f"{withheld:,} rare words and numbers, which a table with no texts does not store")
    if manifest.get("exported"):
        found.append("all that this export left out")
    return f"Not measured, and so not cleared: {'; '.join(found)}." if found else None


def budget_sentence(budget: BudgetRecord, manifest: Manifest) -> str:
    source = f", from {duration(budget['seconds'])}" if budget["seconds"] else ""
    source = source or ", which is the default for this classifier" * budget["is_default"]
    spent = f"{budget['spent']:,} of {budget['texts']:,} texts{source}."
    short = [f"{budget['words_left_out']:,} words unmeasured"] * is_cut_short(manifest)
    short += ["the probes short"] * bool("probes" in manifest and manifest["probes"].get("is_cut_short"))
    short += (
        ["the review by group short"] if "groups" in manifest and manifest["groups"]["is_cut_short"] else []
    )
    return spent + f" It left {' and '.join(short)}. A larger `budget` extends the table." * bool(short)


def _reasons(n_texts: NDArray[np.int64], manifest: Manifest) -> NDArray[np.str_]:
    settings, is_listed = manifest["settings"], has_list(manifest)
    unchosen = ["not listed"] * is_listed + ["passed over by the screen"] * bool(settings.get("strongest"))
    unchosen += ["beyond the budget"] * is_cut_short(manifest)
    is_rare = (n_texts < settings["min_count"]) & (not is_listed)
    return np.where(is_rare, too_rare(manifest), " or ".join(unchosen) or "not measured")
