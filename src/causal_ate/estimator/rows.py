"""From a corpus's sums to the rows of its table."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causal_ate.estimator import columns, deletion, equations, theorem
from causal_ate.estimator.arrays import Floats
from causal_ate.estimator.arrow_tables import aligned, first_by, sum_by
from causal_ate.estimator.columns import THEOREM
from causal_ate.estimator.effects import DISTINCT_FLAGS, FLAGS
from causal_ate.estimator.estimation import Sample, estimate
from causal_ate.estimator.lexicon import Lexicon

_REPLACEMENTS_KEPT = 5


def word_rows(
    counts: pa.Table, sums: pa.Table, masses: pa.Table, lexicon: Lexicon, labelled: bool
) -> pa.Table:
    """The table's rows for the words in `counts`. `sums` has all measured words, which intervals pool."""
    counts, sums = counts.sort_by("word"), sums.sort_by("word")
    planned = aligned(lexicon.table, "word", counts["word"])["size"].fill_null(0)
    arrived = aligned(sums, "word", counts["word"])
    n_refused = arrived["refused"].fill_null(0).cast(pa.int64())
    if not np.array_equal(planned, pc.add(arrived["texts"].fill_null(0), n_refused)):
        raise RuntimeError("The effects that arrived are not those that were planned. Run the build again.")

    common = aligned(_common_replacements(masses), "word", counts["word"])
    rows = {
        "word": counts["word"],
        "n_texts": counts["n_texts"],
        "n_distinct": counts["n_distinct"],
        "n_sampled": arrived["perturbed"].fill_null(0).cast(pa.int64()),
        "n_refused": n_refused,
        "replacements": common["replacement_list"],
        "replacement_shares": common["share_list"],
    }
    if labelled:
        shares = equations.cooccurrence(counts["n_positive"].to_numpy(), counts["n_texts"].to_numpy())
        rows |= {name: counts[name] for name in ("n_positive", "distinct_positive")} | {
            "cooccurrence": shares
        }
    if len(sums := sums.filter(pc.field("perturbed") > 0)):
        measured = aligned(_estimates(sums, lexicon.of(sums["word"]), labelled), "word", counts["word"])
        rows = {name: measured[name] for name in measured.column_names} | rows
    every = [rows.get(field.name, pa.nulls(len(counts), field.type)) for field in columns.ALL]
    return columns.with_possible_sizes(pa.table(every, schema=columns.ALL))


def _estimates(sums: pa.Table, words: Lexicon, labelled: bool) -> pa.Table:
    n, bag, most = sums["n"].to_numpy(), words.bag, np.inf if words.is_raw else 1
    if bag:
        ate = estimate(Sample.of(sums), deletion.population(words), bag.effect_range(words["value"]))
    else:
        ate = estimate(Sample.of(sums), limits=(-most, most))
    found = dict(zip(["ate", "ate_se", "ate_low", "ate_high"], ate, strict=True))
    found["ate_abs"] = _mean("size", sums, words, words["n_texts"], n)
    if labelled:
        found |= _by_label(sums, words)
    if bag and bag.has_theorem:
        above = sums["above_context"].to_numpy() / n
        checks = theorem.checked(words["value"], words["deletion_mean"], above, words["decisive_share"])
    else:
        checks = theorem.not_applicable(len(words))
    figures = {name: pa.array(values, from_pandas=True) for name, values in found.items()}
    return pa.table({"word": sums["word"]} | figures | {name: checks[name] for name in THEOREM.names})


def _mean(term: str, sums: pa.Table, words: Lexicon, total: Floats, sampled: Floats) -> Floats:
    """Of a term of `ByLabel`, among the `total` texts that it is about. NaN where none was sampled."""
    sampled, name = np.where(sampled > 1e-9, sampled, np.nan), f"{term}_proxy"
    proxy = words[name] / np.maximum(total, 1) if words.bag else sums[name].to_numpy() / sampled
    return equations.average_treatment_effect(proxy, sums[f"{term}_correction"].to_numpy(), sampled)


def _by_label(sums: pa.Table, words: Lexicon) -> dict[str, Floats]:
    n_texts, n_positive = words["n_texts"], words["n_positive"]
    n, sampled_positive = sums["n"].to_numpy(), sums["n_positive"].to_numpy()
    false, low, high = _false_positives(Sample.of(sums, FLAGS), words)
    distinct, distinct_low, _ = _false_positives(Sample.of(sums, DISTINCT_FLAGS), words.without_copies())
    true = n_texts * _mean("true_flags", sums, words, n_texts, n)
    return {
        "ate_negative": _mean("negative", sums, words, n_texts - n_positive, n - sampled_positive),
        "ate_positive": _mean("positive", sums, words, n_positive, sampled_positive),
        "false_positives": false,
        "false_positives_low": low,
        "false_positives_high": high,
        "true_positives": np.clip(true, -n_positive, n_positive),
        "distinct_false_positives": distinct,
        "distinct_false_positives_low": distinct_low,
    }


def _false_positives(sample: Sample, words: Lexicon) -> list[Floats]:
    """The count, and the ends of its interval."""
    population = deletion.population_of_flags(words, sample) if words.bag else None
    share, _, low, high = estimate(sample, population, is_count=True)
    n_negative = words["n_texts"] - words["n_positive"]
    # A small sample that happens to hold many of a word's few texts of one kind would count more than exist.
    return [np.clip(words["n_texts"] * each, -n_negative, n_negative) for each in (share, low, high)]


def _common_replacements(masses: pa.Table) -> pa.Table:
    totals = aligned(sum_by(masses.drop_columns("replacement"), ["word"]), "word", masses["word"])
    shares = masses.append_column("share", pc.divide(masses["mass"], totals["mass"]))
    top = first_by(
        shares, "word", [("share", "descending"), ("replacement", "ascending")], _REPLACEMENTS_KEPT
    )
    return top.group_by("word", use_threads=False).aggregate([("replacement", "list"), ("share", "list")])
