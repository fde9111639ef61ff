"""From measured masks to sums that can be added up over a corpus."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causal_ate.estimator.arrays import Floats, Indices
from causal_ate.estimator.arrow_tables import of_target, sum_by
from causal_ate.estimator.counting import TEXT_ID
from causal_ate.estimator.deletion import deletions
from causal_ate.estimator.duplicates import DISTINCT
from causal_ate.estimator.estimation import TERMS, ByLabel, Texts, corrections, flagged, flips
from causal_ate.estimator.lexicon import Lexicon
from causal_ate.estimator.subsampling import unbiased_size

# The sums have `TERMS` for the effect, and again with each of these before the names.
FLAGS, DISTINCT_FLAGS = "flags_", DISTINCT + "flags_"
_SUMMED = [
    *(prefix + name for prefix in ("", FLAGS, DISTINCT_FLAGS) for name in TERMS),
    *(f"{name}_{part}" for part in ("proxy", "correction") for name in ByLabel._fields),
    *("above_context", "perturbed", "n_positive", "refused"),
]
SUMS = pa.schema({"word": pa.string()} | dict.fromkeys(_SUMMED, pa.float64()))
MASSES = pa.schema({"word": pa.string(), "replacement": pa.string(), "mass": pa.float64()})
CONTEXTS = pa.schema(
    {"word": pa.string(), "text_id": TEXT_ID, "copies": pa.int64()}
    | dict.fromkeys(["effect", "replaced_score"], pa.float64())
)

_OF_TEXT = ["word", "row", "copies", "positive", "rest", "chance", "check_chance", "distinct_weight", "share"]


def effect_sums(
    masks: pa.Table, target: int, lexicon: Lexicon, flag_at: float, passed_over: pa.Table | None = None
) -> pa.Table:
    """Sums with the text as the unit. `passed_over` has the masks that got only the proxy pass."""
    texts = _by_text(masks, passed_over, target, lexicon)
    names = ["effect", "flips", "score", "copies", "positive", "share", "chance", "perturbed"]
    effect, flipped, score, copies, positive, share, chance, perturbed = (
        texts[name].to_numpy().astype(float) for name in names
    )
    words = lexicon.of(texts["word"])
    proxy, proxy_flips = _proxies(texts, words, flag_at)
    size = unbiased_size(effect, texts["by_draws"].to_numpy(), texts["check_chance"].to_numpy())
    measured = ByLabel.terms(effect, flipped, positive)._replace(size=size)
    proxies = ByLabel.terms(proxy, proxy_flips, positive)
    corrected = (corrections(*pair, perturbed, chance) for pair in zip(measured, proxies, strict=True))

    headroom = (np.ones(len(score)),) * 2 if lexicon.is_raw else (score, 1 - score)
    is_flagged, negative = flagged(score, flag_at), 1 - positive
    may_flip = negative * is_flagged, negative * (1 - is_flagged)
    flags = Texts(measured.false_flags, proxies.false_flags, perturbed, chance, may_flip)
    terms = [
        *Texts(effect, proxy, perturbed, chance, headroom).terms(copies, share),
        *flags.terms(copies, share),
        *flags.terms(texts["distinct_weight"].to_numpy(), 1 / words["n_distinct"]),
        *(copies * term for term in (*proxies, *corrected, texts["above"].to_numpy(), perturbed, positive)),
        np.zeros(len(texts)),
    ]
    return sum_by(pa.table([texts["word"], *terms], schema=SUMS), ["word"])


def refusal_sums(words: list[str]) -> pa.Table:
    """Return `SUMS` that only count a refused text for each of these words."""
    terms = (np.full(len(words), float(name == "refused")) for name in _SUMMED)
    return pa.table([pa.array(words, pa.string()), *terms], schema=SUMS)


def _proxies(texts: pa.Table, words: Lexicon, flag_at: float) -> tuple[Floats, Floats]:
    """Of each text's effect on the score, and on the decision."""
    if words.bag:
        return deletions(words.bag, texts["rest"].to_numpy(), words["value"], flag_at)
    score, proxy = texts["score"].to_numpy(), texts["proxy"].to_numpy()
    return proxy, flips(score, score - proxy, flag_at)


def contexts(
    masks: pa.Table, text_ids: pa.ChunkedArray, target: int, lexicon: Lexicon, passed_over: pa.Table | None
) -> pa.Table:
    """Each word's effect in each sampled text, by which two tables are paired."""
    texts = _by_text(masks, passed_over, target, lexicon)
    effect, proxy, score, perturbed, chance = (
        texts[name].to_numpy() for name in ("effect", "proxy", "score", "perturbed", "chance")
    )
    figures = (
        proxy + corrections(effect, proxy, perturbed, chance),
        pa.array(score - effect, mask=perturbed == 0),
    )
    return pa.table([texts["word"], text_ids.take(texts["row"]), texts["copies"], *figures], schema=CONTEXTS)


def _by_text(masks: pa.Table, passed_over: pa.Table | None, target: int, lexicon: Lexicon) -> pa.Table:
    """A word's occurrences in one text are averaged."""

    def occurrences(rows: pa.Table, perturbed: float, above: Floats) -> pa.Table:
        # A proxy pass's `effects` are proxies.
        values = {"effect": perturbed * of_target(rows, "effects", target), "above": above}
        values["by_draws"] = of_target(rows, "drawn_effects", target)
        for name, column in (("flips", "flips"), ("score", "scores"), ("proxy", "proxies")):
            values[name] = of_target(rows, column, target)
        return pa.table(
            {name: rows[name] for name in _OF_TEXT} | {"perturbed": np.full(len(rows), perturbed)} | values
        )

    parts = [occurrences(masks, 1.0, _above_context(masks, lexicon))]
    if passed_over is not None:
        parts.append(occurrences(passed_over, 0.0, np.zeros(len(passed_over))))
    means = ["effect", "by_draws", "above", "flips", "score", "proxy"]
    grouped = pa.concat_tables(parts).group_by([*_OF_TEXT, "perturbed"], use_threads=False)
    texts = grouped.aggregate([(name, "mean") for name in means])
    return texts.rename_columns({f"{name}_mean": name for name in means})


def _above_context(masks: pa.Table, lexicon: Lexicon) -> Floats:
    """The share of each mask's replacements that break the first assumption of Theorem 1."""
    if not (lexicon.bag and lexicon.bag.has_theorem):
        return np.zeros(len(masks))
    parents, words, shares = _replacement_shares(masks)
    words = words.dictionary_encode()
    values = np.array(lexicon.values_of([lexicon.rule.key(word) for word in words.dictionary.to_pylist()]))
    above = values[words.indices.to_numpy()] > masks["rest"].to_numpy()[parents]
    return np.bincount(parents, shares * above, len(masks)).astype(float)


def replacement_masses(masks: pa.Table) -> pa.Table:
    """The probability that each word's replacements received, over its sampled occurrences."""
    parents, words, shares = _replacement_shares(masks)
    weights = masks["copies"].to_numpy() / masks["chance"].to_numpy()
    masses = [masks["word"].take(parents), words, shares * weights[parents]]
    return sum_by(pa.table(masses, schema=MASSES), ["word", "replacement"])


def _replacement_shares(masks: pa.Table) -> tuple[Indices, pa.Array, Floats]:
    """Every replacement's mask, its word, and its share among those of that mask."""
    words, probabilities = (masks[name].combine_chunks() for name in ("replacements", "probabilities"))
    parents = pc.list_parent_indices(words).to_numpy()
    shares = probabilities.flatten().to_numpy().astype(float)
    return parents, words.flatten(), shares / np.bincount(parents, shares)[parents]
