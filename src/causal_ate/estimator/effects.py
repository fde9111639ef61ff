"""Reducing measured masks to sums for each word, which can be added up over the buckets of a corpus."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causal_ate.estimator.arrays import Floats, Indices
from causal_ate.estimator.arrow_tables import sum_by, target_values
from causal_ate.estimator.counting import TEXT_ID
from causal_ate.estimator.deletion import deletion_effects
from causal_ate.estimator.duplicates import DISTINCT
from causal_ate.estimator.estimation import (
    TERMS,
    DerivedEffects,
    Observations,
    corrections,
    decision_effects,
    flagged,
)
from causal_ate.estimator.lexicon import Lexicon
from causal_ate.estimator.subsampling import unbiased_absolute_effect

# The sums hold `TERMS` three times. With no prefix they are for the effect on the score. With this prefix
# they are for the false alarms that the word causes.
FALSE_FLAGS_PREFIX = "flags_"
# With this one they are for those false alarms with duplicates counted once.
DISTINCT_FALSE_FLAGS_PREFIX = DISTINCT + FALSE_FLAGS_PREFIX
_SUMMED_COLUMNS = [
    *(prefix + name for prefix in ("", FALSE_FLAGS_PREFIX, DISTINCT_FALSE_FLAGS_PREFIX) for name in TERMS),
    *(f"{name}_{part}" for part in ("proxy", "correction") for name in DerivedEffects._fields),
    "above_context",  # The replacements that break the first assumption of Theorem 1.
    "perturbed",
    "n_positive",
    "refused",
]
EFFECT_SUMS = pa.schema({"word": pa.string()} | dict.fromkeys(_SUMMED_COLUMNS, pa.float64()))
# `mass` is the total probability that a replacement received, over a word's occurrences.
REPLACEMENT_MASSES = pa.schema({"word": pa.string(), "replacement": pa.string(), "mass": pa.float64()})
# A table stores a row of these for each word in each of its sampled texts.
CONTEXTS = pa.schema(
    {"word": pa.string(), "text_id": TEXT_ID, "copies": pa.int64()}
    | dict.fromkeys(["effect", "replaced_score"], pa.float64())
)

# These columns of a mask are the same for all of a word's occurrences in one text.
_CONTEXT_COLUMNS = [
    "word",
    "row",
    "copies",
    "positive",
    "rest",
    "chance",
    "check_chance",
    "distinct_weight",
    "share",
]


def effect_sums(
    masks: pa.Table, target: int, lexicon: Lexicon, flag_at: float, passed_over: pa.Table | None = None
) -> pa.Table:
    """Sum one bucket's measurements for each word, with the text as the unit of observation.

    Args:
        masks: The masks that were perturbed, with their results.
        target: The index of the classifier's output.
        lexicon: The measured words.
        flag_at: The threshold.
        passed_over: The masks that got a proxy but were not perturbed, if there was a proxy pass.

    Returns:
        A table with the schema `EFFECT_SUMS`, and a row for each word that has a sampled text in this bucket.
    """
    texts = _averaged_by_text(masks, passed_over, target, lexicon)

    def column(name: str) -> Floats:
        return np.array(texts[name].to_numpy(), float)

    effect, score, positive = column("effect"), column("score"), column("positive")
    perturbed, chance = column("perturbed"), column("chance")
    copies, share = column("copies"), column("share")
    words = lexicon.for_words(texts["word"])
    proxy, proxy_flips = _proxy_effects(texts, words, flag_at)
    size = unbiased_absolute_effect(effect, column("drawn_effect"), column("check_chance"))
    measured = DerivedEffects.from_effects(effect, column("flips"), positive)._replace(size=size)
    proxies = DerivedEffects.from_effects(proxy, proxy_flips, positive)
    derived_corrections = [
        corrections(value, its_proxy, perturbed, chance)
        for value, its_proxy in zip(measured, proxies, strict=True)
    ]

    ones = np.ones(len(texts))
    score_headroom = (ones, ones) if lexicon.is_raw else (score, 1 - score)
    on_scores = Observations(effect, proxy, perturbed, chance, score_headroom)
    # Only a harmless text that is flagged can lose a false alarm, and only one that passes can gain one.
    is_flagged, negative = flagged(score, flag_at), 1 - positive
    flag_headroom = negative * is_flagged, negative * (1 - is_flagged)
    on_flags = Observations(measured.false_flags, proxies.false_flags, perturbed, chance, flag_headroom)
    # These follow the order of `_SUMMED_COLUMNS`.
    terms = [
        *on_scores.terms(copies, share),
        *on_flags.terms(copies, share),
        *on_flags.terms(column("distinct_weight"), 1 / words["n_distinct"]),
        *(copies * term for term in (*proxies, *derived_corrections)),
        *(copies * term for term in (column("above_context"), perturbed, positive)),
        np.zeros(len(texts)),  # `refusal_sums` counts the refused texts.
    ]
    return sum_by(pa.table([texts["word"], *terms], schema=EFFECT_SUMS), ["word"])


def refusal_sums(words: list[str]) -> pa.Table:
    """Return a row of `EFFECT_SUMS` for each of `words` that counts one refused text and nothing else."""
    terms = (np.full(len(words), 1.0 if name == "refused" else 0.0) for name in _SUMMED_COLUMNS)
    return pa.table([pa.array(words, pa.string()), *terms], schema=EFFECT_SUMS)


def _proxy_effects(texts: pa.Table, words: Lexicon, flag_at: float) -> tuple[Floats, Floats]:
    """Return the proxy for each text's effect on the score, and the proxy for its effect on the decision.

    `words` holds the word of each row of `texts`. A word-level classifier's proxies are computed here, and
    any other's come from the proxy pass.
    """
    if words.bag:
        return deletion_effects(words.bag, texts["rest"].to_numpy(), words["value"], flag_at)
    score, proxy = texts["score"].to_numpy(), texts["proxy"].to_numpy()
    return proxy, decision_effects(score, score - proxy, flag_at)


def effects_by_text(
    masks: pa.Table, text_ids: pa.ChunkedArray, target: int, lexicon: Lexicon, passed_over: pa.Table | None
) -> pa.Table:
    """Return each word's effect in each of its sampled texts, by which the gate pairs two tables.

    `masks` were perturbed and `passed_over` were not, and `text_ids` holds the id of each of the bucket's
    texts. The result has the schema `CONTEXTS`. Its `effect` is proxy + correction, and its `replaced_score`
    is the mean score with the word replaced, or null if the text was not perturbed.
    """
    texts = _averaged_by_text(masks, passed_over, target, lexicon)
    effect, proxy, score, perturbed, chance = (
        texts[name].to_numpy() for name in ("effect", "proxy", "score", "perturbed", "chance")
    )
    corrected = proxy + corrections(effect, proxy, perturbed, chance)
    replaced_score = pa.array(score - effect, mask=perturbed == 0)
    columns = [texts["word"], text_ids.take(texts["row"]), texts["copies"], corrected, replaced_score]
    return pa.table(columns, schema=CONTEXTS)


def _averaged_by_text(
    masks: pa.Table, passed_over: pa.Table | None, target: int, lexicon: Lexicon
) -> pa.Table:
    """Average one target's results over a word's occurrences in each text.

    `masks` were perturbed, and `passed_over` got only a proxy. The result has a row for each pair of a word
    and a text. It has `_CONTEXT_COLUMNS`, `perturbed` as 1 or 0, and the means `effect`, `drawn_effect`,
    `above_context`, `flips`, `score` and `proxy`.
    """

    def occurrences(rows: pa.Table, perturbed: float, effects: Floats, above_context: Floats) -> pa.Table:
        values = {
            "perturbed": np.full(len(rows), perturbed),
            "effect": effects,
            "drawn_effect": target_values(rows, "drawn_effects", target),
            "above_context": above_context,
            "flips": target_values(rows, "flips", target),
            "score": target_values(rows, "scores", target),
            "proxy": target_values(rows, "proxies", target),
        }
        return pa.table({name: rows[name] for name in _CONTEXT_COLUMNS} | values)

    parts = [occurrences(masks, 1.0, target_values(masks, "effects", target), _above_context(masks, lexicon))]
    if passed_over is not None:
        # The column `effects` of a proxy pass holds proxies, so these masks have no measured effect.
        zeros = np.zeros(len(passed_over))
        parts.append(occurrences(passed_over, 0.0, zeros, zeros))
    averaged = ["effect", "drawn_effect", "above_context", "flips", "score", "proxy"]
    grouped = pa.concat_tables(parts).group_by([*_CONTEXT_COLUMNS, "perturbed"], use_threads=False)
    texts = grouped.aggregate([(name, "mean") for name in averaged])
    return texts.rename_columns({f"{name}_mean": name for name in averaged})


def _above_context(masks: pa.Table, lexicon: Lexicon) -> Floats:
    """Return the share of each mask's replacements that have a higher value than any other word of its text.

    Those break the first assumption of Theorem 1. The shares are 0 if the theorem is not about this
    classifier.
    """
    if not (lexicon.bag and lexicon.bag.has_theorem):
        return np.zeros(len(masks))
    mask_indices, words, shares = _flattened_replacements(masks)
    words = words.dictionary_encode()
    values = np.array(lexicon.values_of([lexicon.rule.key(word) for word in words.dictionary.to_pylist()]))
    is_above = values[words.indices.to_numpy()] > masks["rest"].to_numpy()[mask_indices]
    return np.bincount(mask_indices, np.where(is_above, shares, 0), len(masks)).astype(float)


def replacement_masses(masks: pa.Table) -> pa.Table:
    """Sum the probability of each replacement over each word's perturbed masks.

    A mask is weighted by its text's duplicates, and inversely to its chance of being perturbed. The result
    has the schema `REPLACEMENT_MASSES`.
    """
    mask_indices, words, shares = _flattened_replacements(masks)
    weights = masks["copies"].to_numpy() / masks["chance"].to_numpy()
    columns = [masks["word"].take(mask_indices), words, shares * weights[mask_indices]]
    return sum_by(pa.table(columns, schema=REPLACEMENT_MASSES), ["word", "replacement"])


def _flattened_replacements(masks: pa.Table) -> tuple[Indices, pa.Array, Floats]:
    """Flatten the masks' lists of replacements into three arrays, with one entry for each replacement.

    They hold the index of its mask, its word, and its probability rescaled to sum to 1 within that mask.
    """
    words, probabilities = (masks[name].combine_chunks() for name in ("replacements", "probabilities"))
    mask_indices = pc.list_parent_indices(words).to_numpy()
    shares = probabilities.flatten().to_numpy().astype(float)
    return mask_indices, words.flatten(), shares / np.bincount(mask_indices, shares)[mask_indices]
