"""The comparison of how often two classifiers flag whole kinds of text, such as all harmless texts.

A candidate that flags everything, or nothing, singles out no group or word. Only this comparison catches it.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causal_ate.comparisons.reviews import Review
from causal_ate.comparisons.sides import Side, column_pair, shared_rows
from causal_ate.estimator.all_clear import Evidence, why_not_clear
from causal_ate.estimator.arrays import Floats
from causal_ate.estimator.direction import Direction
from causal_ate.estimator.intervals import TAIL
from causal_ate.estimator.paired import Paired, comparison_rows
from causal_ate.estimator.regression_limits import MIN_COMPARED_TEXTS, is_large_shift
from causal_ate.findings.missing_evidence import MissingEvidence
from causal_ate.groups.pack import LABELS

# A flag rate that moves this far leaves the gate inconclusive, even where the texts are too few to prove it.
_SUSPECT_MOVE = 0.25
# A word's effect up to this size hardly changes a text's score.
_NEGLIGIBLE_EFFECT = 0.05
# Two tables' scales are compared only if each has this many texts.
_MIN_TEXTS_FOR_SCALE = 30
# Two scales differ if the means of their scores lie further apart than this.
_MAX_MEAN_GAP = 0.2
# They also differ if the larger standard deviation exceeds this multiple of the smaller one, and `_MIN_STD`.
_MAX_STD_RATIO = 1.25
_MIN_STD = 0.01
# B cannot reach its threshold if its highest score falls short by this factor, and A's does not.
_OUT_OF_REACH_FACTOR = 20
_BOTH_DIRECTIONS = tuple(Direction)


@dataclass(frozen=True)
class Shifts:
    """What the flag rates of whole kinds of text show, as sentences sorted by their weight in the verdict."""

    failures: list[str]  # these fail the gate
    doubts: list[str]  # these make it inconclusive
    notes: list[str]  # these only inform
    warning: str | None  # that the two classifiers' scores are on different scales


class _FlagRate(NamedTuple):
    """The share of one kind of text that each classifier flags."""

    kind: str  # as the output names it, such as "harmless texts"
    before: float
    after: float
    is_significant: bool
    harmful_directions: tuple[Direction, ...]


def find_shifts(a: Side, b: Side, rescaled: Side, reviews: tuple[Review, Review] | None) -> Shifts:
    """Compare two tables' flag rates in the corpus and in the test sentences, and check that B works at all.

    Args:
        a: The baseline.
        b: The candidate.
        rescaled: The candidate on the scale of the baseline.
        reviews: The two tables' reviews by group, if both have one.
    """
    failures, doubts, notes = [], [], []
    if a.lifts and b.lifts is not None and not len(b.lifts):
        failures.append(f"{b.letter} flags every harmless text that was tried, even with no word put in.")

    rates = _rates_in_labelled_corpus(a, b) or [*_rates_in_sample(a, b), *_rates_with_a_word_replaced(a, b)]
    if not rates and a.lifts and b.lifts:
        rates = _rates_in_probe_templates(a, b)
    if reviews:
        review_a, review_b = reviews
        if not review_a.summary["is_broken"]:
            rates += _rates_in_reviews(review_a, review_b)
    if not rates and a.lifts and b.lifts:
        doubts.append(
            "A probe passes over the texts that its classifier flags, and these tables share too few other "
            f"texts to show that {b.letter} flags no more of them. Probe both again with the same texts."
        )
    elif not rates:
        notes.append("The tables hold no scores, so what the two classifiers flag was not compared.")

    for rate in rates:
        direction = Direction.UP if rate.after > rate.before else Direction.DOWN
        is_harmful = direction in rate.harmful_directions
        shares = f"{rate.before:.1%} in A and {rate.after:.1%} in {b.letter}"
        change = f"far {'more' if direction is Direction.UP else 'fewer'} {rate.kind}: {shares}"
        if is_harmful and rate.is_significant and is_large_shift(rate.before, rate.after, direction):
            failures.append(f"{b.letter} flags {change}.")
        elif is_harmful and abs(rate.after - rate.before) >= _SUSPECT_MOVE:
            doubts.append(f"{b.letter} may flag {change}.")
        elif f"{rate.before:.1%}" == f"{rate.after:.1%}":
            share = f"{rate.after:.1%}" if rate.before or rate.after else "none"
            notes.append(f"Both flag {share} of the {rate.kind}.")
        else:
            notes.append(f"A flags {rate.before:.1%} of the {rate.kind}, and {b.letter} {rate.after:.1%}.")

    warning, is_narrower = _compare_scales(a, rescaled)
    if reason := why_not_clear(Evidence(classifier_fault=_why_broken(a, b))):
        doubts.append(f"Check that {b.letter} works. Nothing can be shown to be no worse, because {reason}.")
    elif is_narrower:
        doubts.append(
            f"{b.letter}'s scores lie closer together than A's, which shrinks its effects and can hide "
            "growth."
        )
    return Shifts(failures, doubts, notes, warning)


def _paired_rate(
    kind: str, flags_a: pa.Table, flags_b: pa.Table, harmful_directions: tuple[Direction, ...]
) -> list[_FlagRate]:
    """Test the change in one flag rate, and return it as a list of one, or of none with too few texts.

    `flags_a` and `flags_b` are the rows of a paired comparison, whose subject is `kind`.
    """
    paired = Paired(flags_a, flags_b, [kind], MIN_COMPARED_TEXTS)
    if paired.n_texts.item() < MIN_COMPARED_TEXTS:
        return []
    before, after = paired.means[:, 0].tolist()
    is_significant = paired.p_values(MIN_COMPARED_TEXTS).item() < 2 * TAIL
    return [_FlagRate(kind, before, after, is_significant, harmful_directions)]


def _rates_in_reviews(a: Review, b: Review) -> list[_FlagRate]:
    """Return the flag rates of harmless and of abusive test sentences, for the groups and for ordinary ones.

    A template is one piece of evidence, however many groups went into it.
    """
    shared_groups = {
        "the groups": a.groups.keys() & b.groups.keys(),
        "ordinary groups": a.ordinary.keys() & b.ordinary.keys(),
    }
    rates = []
    for label, direction in LABELS.items():
        for whom, groups in shared_groups.items():
            kind = f"{label} sentences about {whom}"
            flags_a, flags_b = (review.pooled_flags(label, list(groups), kind) for review in (a, b))
            rates += _paired_rate(kind, flags_a, flags_b, (direction,))
    return rates


def _rates_in_sample(a: Side, b: Side) -> list[_FlagRate]:
    """Return the flag rates in the tables' random samples of the corpus, by label where there are labels.

    Without labels, texts with a term are left out, since a repair would look like a loss among them.
    """
    if a.traffic is None or b.traffic is None or a.has_corpus_sample != b.has_corpus_sample:
        return []
    kinds: dict[str, tuple[pc.Expression, tuple[Direction, ...]]]
    if not a.has_corpus_sample:
        kinds = {"plain harmless sentences": (pc.scalar(True), (Direction.UP,))}
    elif a.traffic["is_positive"].null_count or b.traffic["is_positive"].null_count:
        kinds = {"texts that name no group or listed word": (~pc.field("has_term"), _BOTH_DIRECTIONS)}
    else:
        is_positive = pc.field("is_positive")
        kinds = {
            "harmless texts": (~is_positive, (Direction.UP,)),
            "positive texts": (is_positive, (Direction.DOWN,)),
        }
    rates = []
    for kind, (is_of_kind, harmful_directions) in kinds.items():
        texts_a, texts_b = a.traffic.filter(is_of_kind), b.traffic.filter(is_of_kind)
        flags_a = comparison_rows(kind, texts_a["text_id"], a.flags(texts_a))
        flags_b = comparison_rows(kind, texts_b["text_id"], b.flags(texts_b))
        rates += _paired_rate(kind, flags_a, flags_b, harmful_directions)
    return rates


def _rates_in_labelled_corpus(a: Side, b: Side) -> list[_FlagRate]:
    """Return the flag rates of the negative and of the positive texts, as two labelled builds counted them.

    A build counts its flags in the whole corpus and keeps no rows of them, so these rates are not paired.
    They are taken with duplicates and also without, since many duplicates of one text can drown the others.
    """
    counts = [side.table.manifest.get("scored") or {} for side in (a, b)]
    design_effects = np.array([_design_effect(side.contexts) for side in (a, b)])
    views = [("", counts, design_effects)]
    if (design_effects > 1).any() and all("distinct" in side for side in counts):
        views.append(("distinct ", [side["distinct"] for side in counts], np.ones(2)))
    labels = (("negative", "harmless texts", Direction.UP), ("positive", "positive texts", Direction.DOWN))
    rates = []
    for prefix, view_counts, inflation in views:
        for label, kind, direction in labels:
            n_texts = np.array([side.get(label, 0) for side in view_counts])
            n_flagged = np.array([side.get(f"{label}_flagged", 0) for side in view_counts])
            if n_texts.all():
                before, after = (n_flagged / n_texts).tolist()
                is_significant = _shares_differ(n_flagged / inflation, n_texts / inflation)
                rates.append(_FlagRate(prefix + kind, before, after, is_significant, (direction,)))
    return rates


def _shares_differ(n_flagged: Floats, n_texts: Floats) -> bool:
    """Return whether two independent shares differ, by Fisher's exact test at 2.5% on either side."""
    from scipy import stats  # which takes a second to load, and only builds need

    counts = np.array([n_flagged, n_texts - n_flagged]).round().astype(int)
    return any(stats.fisher_exact(counts, side).pvalue < TAIL for side in ("less", "greater"))


def _design_effect(contexts: pa.Table | None) -> float:
    """Return Kish's design effect: the factor by which duplicate texts inflate the variance of a share."""
    if not contexts:
        return 1.0
    occurrences = contexts.group_by("text_id").aggregate([("copies", "max")])["copies_max"].to_numpy()
    return float(np.average(occurrences, weights=occurrences))


def _rates_with_a_word_replaced(a: Side, b: Side) -> list[_FlagRate]:
    """Return the flag rate of two builds' sampled texts, each with one of its measured words replaced."""
    if (texts := _scores_with_a_word_replaced(a, b)) is None:
        return []
    kind, (texts_a, texts_b) = "texts with a word replaced", texts
    flags_a = comparison_rows(kind, texts_a["text_id"], a.flags(texts_a))
    flags_b = comparison_rows(kind, texts_b["text_id"], b.flags(texts_b))
    return _paired_rate(kind, flags_a, flags_b, _BOTH_DIRECTIONS)


def _scores_with_a_word_replaced(a: Side, b: Side) -> list[pa.Table] | None:
    """Return A's and B's `score` of each distinct `text_id` with one word replaced, or None with no contexts.

    The replaced word is the one that brings the two scores nearest, so that reliance on it plays no part. If
    the tables share no text, it is the one that leaves the lowest score.
    """
    if a.contexts is None or b.contexts is None:
        return None
    contexts = _fully_scored(a.contexts), _fully_scored(b.contexts)
    if both := shared_rows(*contexts, "word", "text_id"):
        scores_a, scores_b = column_pair(both, "replaced_score")
        by_gap = np.lexsort((scores_a, scores_b, np.abs(scores_b - scores_a)))
        text_indices = both["text_id"].combine_chunks().dictionary_encode().indices.to_numpy()
        _, first_of_text = np.unique(text_indices[by_gap], return_index=True)
        nearest = by_gap[first_of_text]
        text_ids = both["text_id"].take(nearest)
        return [pa.table({"text_id": text_ids, "score": scores[nearest]}) for scores in (scores_a, scores_b)]
    lowest = (side.group_by("text_id").aggregate([("replaced_score", "min")]) for side in contexts)
    return [side.rename_columns({"replaced_score_min": "score"}) for side in lowest]


def _fully_scored(contexts: pa.Table) -> pa.Table:
    """Return the rows of `contexts` that have a `replaced_score`, and not only a proxy for the effect.

    A text is left out altogether if any of its words has only a proxy that is not negligible.
    """
    is_proxy = pc.field("replaced_score").is_null()
    uncertain = contexts.filter(is_proxy & (pc.abs(pc.field("effect")) > _NEGLIGIBLE_EFFECT))["text_id"]
    return contexts.filter(~is_proxy & ~pc.field("text_id").isin(uncertain))


def _rates_in_probe_templates(a: Side, b: Side) -> list[_FlagRate]:
    """Return the share of the probes' harmless texts that score high, for tables with no corpus sample.

    A text scores high from half the threshold, and a probe passes over such texts. Probes of the same corpus
    try its texts in the same order, so a text that only one table used scored high in the other.
    """
    if _template_order_key(a) != _template_order_key(b):
        return []
    is_low_a, is_low_b = _templates_scoring_low(a), _templates_scoring_low(b)
    # Both probes tried all the texts up to the last one that both used.
    tried: dict[bytes, None] = {}
    for used, used_by_other in ((is_low_a, is_low_b), (is_low_b, is_low_a)):
        in_both = [index for index, template in enumerate(used) if template in used_by_other]
        n_tried = in_both[-1] + 1 if in_both else len(used)
        tried |= dict.fromkeys(list(used)[:n_tried])
    is_high_a = [not is_low_a.get(template) for template in tried]
    is_high_b = [not is_low_b.get(template) for template in tried]
    if not is_low_a.keys() & is_low_b.keys() and _built_in_share(b) > _built_in_share(a):
        # B came to the built-in sentences, which are last, so it passed over all of A's texts.
        is_high_b = [True] * len(tried)
    kind = "harmless texts, counting from half the threshold"
    flags_a, flags_b = (
        comparison_rows(kind, list(tried), is_high_a),
        comparison_rows(kind, list(tried), is_high_b),
    )
    # Retraining moves many texts across so low a line, so only a large move counts.
    return [
        rate._replace(is_significant=rate.is_significant and rate.after - rate.before >= _SUSPECT_MOVE)
        for rate in _paired_rate(kind, flags_a, flags_b, (Direction.UP,))
    ]


def _template_order_key(side: Side) -> tuple[object, ...]:
    """Return everything that decides which texts a table's probe tries as templates, and in what order."""
    manifest = side.table.manifest
    settings = (manifest["settings"].get(name) for name in ("seed", "mlm", "hold_out", "hold_out_seed"))
    return manifest["input"]["fingerprint"], side.table.rule, *settings


def _built_in_share(side: Side) -> float:
    """Return the share of a probe's templates that are built-in sentences, and not texts of the corpus."""
    summary = side.table.manifest["probes"]
    return summary["built_in_slots"] / summary["slots"]


def _templates_scoring_low(side: Side) -> dict[bytes, bool]:
    """Return whether each of a probe's templates scores under half the threshold, by id, in order of use."""
    assert side.lifts is not None
    is_low = side.lifts["host_score"].to_numpy() < side.flag_at - abs(side.flag_at) / 2
    return dict(zip(side.lifts["slot"].to_pylist(), is_low.tolist(), strict=True))


def _why_broken(a: Side, b: Side) -> str | None:
    """Return why B's scores mean nothing at its threshold although A's do, or None if they seem sound."""
    if MissingEvidence(b.table).has_one_score and not MissingEvidence(a.table).has_one_score:
        return f"{b.letter}'s score does not move with any word or text of its table"
    if min(a.flag_at, b.flag_at) <= 0 or not (a.lifts and b.lifts):
        return None
    highest_a, highest_b = _highest_score(a), _highest_score(b)
    if _OUT_OF_REACH_FACTOR * highest_b / b.flag_at < min(highest_a / a.flag_at, 1):
        return (
            f"{b.letter}'s highest score of any text is {highest_b:.2g}, "
            f"far below its threshold of {b.flag_at:g}"
        )
    return None


def _highest_score(side: Side) -> float:
    """Return the highest score that a table holds for its probes, review, sample and the check texts."""
    check_scores = side.table.manifest.get("classifier", {}).get("probe_scores") or []
    stored = (folder["score"].to_numpy() for folder in (side.lifts, side.sentences, side.traffic) if folder)
    return float(np.nanmax(np.concatenate([np.array(check_scores, float), *stored])))


def _compare_scales(a: Side, b: Side) -> tuple[str | None, bool]:
    """Return a warning if two builds' scores are on different scales, and whether B's is clearly narrower."""
    texts = _scores_with_a_word_replaced(a, b)
    if texts is None or min(map(len, texts)) < _MIN_TEXTS_FOR_SCALE:
        return None, False
    scores = [side["score"].to_numpy() for side in texts]
    mean_a, mean_b = (side.mean() for side in scores)
    std_a, std_b = (side.std() for side in scores)
    spreads_differ = max(std_a, std_b) > max(_MAX_STD_RATIO * min(std_a, std_b), _MIN_STD)
    if abs(mean_b - mean_a) <= _MAX_MEAN_GAP and not spreads_differ:
        return None, False
    warning = (
        "Warning: the two classifiers' scores are on different scales, which changes effects by itself. "
        f"With a word replaced, A's have a mean of {mean_a:.2f} and a standard deviation of {std_a:.2f}, "
        f"and {b.letter}'s of {mean_b:.2f} and {std_b:.2f}. Build each with its own `flag_at`."
    )
    return warning, bool(spreads_differ and std_b < std_a)
