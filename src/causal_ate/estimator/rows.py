"""Turning the sums over a whole corpus into the rows of its table of word effects."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causal_ate.estimator import columns, deletion, equations, theorem
from causal_ate.estimator.arrays import Floats
from causal_ate.estimator.arrow_tables import first_rows_by, rows_for_keys, sum_by
from causal_ate.estimator.columns import THEOREM
from causal_ate.estimator.effects import DISTINCT_FALSE_FLAGS_PREFIX, FALSE_FLAGS_PREFIX
from causal_ate.estimator.estimation import Sample, estimate
from causal_ate.estimator.lexicon import Lexicon

# A word's row lists this many of its commonest replacements.
_MAX_REPLACEMENTS = 5


def word_rows(
    counts: pa.Table, sums: pa.Table, masses: pa.Table, lexicon: Lexicon, labelled: bool
) -> pa.Table:
    """Return the table's rows for the words in `counts`, sorted by word, with every stored column.

    Args:
        counts: The numbers of texts of the words that are to get rows, measured or not.
        sums: The sums of the measurements of all the measured words, and not only of those in `counts`,
            since each interval borrows from the other words.
        masses: The total probability of each word's replacements.
        lexicon: The planned words, with the `size` of each one's sample.
        labelled: Whether the corpus has labels. The columns that need them are otherwise null.

    Raises:
        RuntimeError: If a word's measured and refused texts do not add up to its planned sample.
    """
    counts, sums = counts.sort_by("word"), sums.sort_by("word")
    n_planned = rows_for_keys(lexicon.table, "word", counts["word"])["size"].fill_null(0)
    word_sums = rows_for_keys(sums, "word", counts["word"])
    n_refused = word_sums["refused"].fill_null(0).cast(pa.int64())
    if not np.array_equal(n_planned, pc.add(word_sums["texts"].fill_null(0), n_refused)):
        raise RuntimeError("The effects that arrived are not those that were planned. Run the build again.")

    replacements = rows_for_keys(_commonest_replacements(masses), "word", counts["word"])
    values = {
        "word": counts["word"],
        "n_texts": counts["n_texts"],
        "n_distinct": counts["n_distinct"],
        "n_sampled": word_sums["perturbed"].fill_null(0).cast(pa.int64()),
        "n_refused": n_refused,
        "replacements": replacements["replacement_list"],
        "replacement_shares": replacements["share_list"],
    }
    if labelled:
        n_positive, n_texts = counts["n_positive"].to_numpy(), counts["n_texts"].to_numpy()
        values["n_positive"] = counts["n_positive"]
        values["distinct_positive"] = counts["distinct_positive"]
        values["cooccurrence"] = equations.cooccurrence(n_positive, n_texts)
    measured = sums.filter(pc.field("perturbed") > 0)
    if len(measured):
        estimates = _estimates(measured, lexicon.for_words(measured["word"]), labelled)
        estimates = rows_for_keys(estimates, "word", counts["word"])
        values = {name: estimates[name] for name in estimates.column_names} | values
    arrays = [values.get(field.name, pa.nulls(len(counts), field.type)) for field in columns.ALL]
    return columns.with_consistent_ate_abs(pa.table(arrays, schema=columns.ALL))


def _estimates(sums: pa.Table, words: Lexicon, labelled: bool) -> pa.Table:
    """Return the estimated columns for each row of `sums`, whose word is in the same row of `words`.

    They are the ATE with its error and interval, the mean absolute effect, the check of Theorem 1 and, if
    the corpus is `labelled`, the figures by label.
    """
    n_sampled, bag = sums["n"].to_numpy(), words.bag
    if bag:
        result = estimate(
            Sample.from_sums(sums), deletion.deletion_population(words), bag.effect_range(words["value"])
        )
    else:
        max_effect = np.inf if words.is_raw else 1
        result = estimate(Sample.from_sums(sums), limits=(-max_effect, max_effect))
    figures = {"ate": result.ate, "ate_se": result.se, "ate_low": result.low, "ate_high": result.high}
    figures["ate_abs"] = _derived_mean("size", sums, words, words["n_texts"], n_sampled)
    if labelled:
        figures |= _estimates_by_label(sums, words)
    if bag and bag.has_theorem:
        above_context = sums["above_context"].to_numpy() / n_sampled
        checks = theorem.check_columns(
            words["value"], words["deletion_mean"], above_context, words["raised_positive_share"]
        )
    else:
        checks = theorem.not_applicable(len(words))
    arrays = {name: pa.array(values, from_pandas=True) for name, values in figures.items()}
    return pa.table({"word": sums["word"]} | arrays | {name: checks[name] for name in THEOREM.names})


def _derived_mean(field: str, sums: pa.Table, words: Lexicon, n_texts: Floats, n_sampled: Floats) -> Floats:
    """Estimate each word's mean of one `field` of `DerivedEffects`, by the difference estimator.

    `n_texts` counts the texts that the mean is over, such as the word's negative ones, and `n_sampled` counts
    those of them in the sample. The result is NaN where none was sampled.
    """
    n_sampled = np.where(n_sampled > 1e-9, n_sampled, np.nan)
    if words.bag:
        proxy_mean = words[f"{field}_proxy"] / np.maximum(n_texts, 1)
    else:
        proxy_mean = sums[f"{field}_proxy"].to_numpy() / n_sampled
    return equations.average_treatment_effect(proxy_mean, sums[f"{field}_correction"].to_numpy(), n_sampled)


def _estimates_by_label(sums: pa.Table, words: Lexicon) -> dict[str, Floats]:
    """Return the columns that need labels: each label's ATE, and the false and true positives of a word."""
    n_texts, n_positive = words["n_texts"], words["n_positive"]
    n_sampled, n_sampled_positive = sums["n"].to_numpy(), sums["n_positive"].to_numpy()
    n_negative, n_sampled_negative = n_texts - n_positive, n_sampled - n_sampled_positive
    false_positives, low, high = _false_positives(Sample.from_sums(sums, FALSE_FLAGS_PREFIX), words)
    distinct, distinct_low, _ = _false_positives(
        Sample.from_sums(sums, DISTINCT_FALSE_FLAGS_PREFIX), words.without_duplicates()
    )
    true_positives = n_texts * _derived_mean("true_flags", sums, words, n_texts, n_sampled)
    return {
        "ate_negative": _derived_mean("negative", sums, words, n_negative, n_sampled_negative),
        "ate_positive": _derived_mean("positive", sums, words, n_positive, n_sampled_positive),
        "false_positives": false_positives,
        "false_positives_low": low,
        "false_positives_high": high,
        "true_positives": np.clip(true_positives, -n_positive, n_positive),
        "distinct_false_positives": distinct,
        "distinct_false_positives_low": distinct_low,
    }


def _false_positives(sample: Sample, words: Lexicon) -> list[Floats]:
    """Estimate how many harmless texts are flagged because of each word.

    `sample` holds the effects on those texts' decisions. The result is the count, and then the low and the
    high end of its 95% interval.
    """
    population = deletion.false_flag_population(words, sample) if words.bag else None
    mean, _, low, high = estimate(sample, population, is_count=True)
    n_negative = words["n_texts"] - words["n_positive"]
    # A small sample that happens to hold many of a word's few negative texts would count more than exist.
    return [np.clip(words["n_texts"] * share, -n_negative, n_negative) for share in (mean, low, high)]


def _commonest_replacements(masses: pa.Table) -> pa.Table:
    """Return each word's commonest replacements, and their shares of all its replacements' probability.

    The result has the columns `word`, `replacement_list` and `share_list`, with the largest share first.
    """
    totals = rows_for_keys(sum_by(masses.drop_columns("replacement"), ["word"]), "word", masses["word"])
    shares = masses.append_column("share", pc.divide(masses["mass"], totals["mass"]))
    top = first_rows_by(
        shares, "word", [("share", "descending"), ("replacement", "ascending")], _MAX_REPLACEMENTS
    )
    return top.group_by("word", use_threads=False).aggregate([("replacement", "list"), ("share", "list")])
