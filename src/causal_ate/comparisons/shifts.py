"""The paired comparison of whole kinds of text. A classifier that flags everything singles out no word."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causal_ate.comparisons.reviews import Review
from causal_ate.comparisons.sides import Side, by_side, shared
from causal_ate.estimator.all_clear import Evidence, why_not_clear
from causal_ate.estimator.arrays import Floats
from causal_ate.estimator.direction import Direction
from causal_ate.estimator.intervals import TAIL
from causal_ate.estimator.paired import Paired, rows
from causal_ate.estimator.regression_limits import LEAST_TEXTS, is_far
from causal_ate.findings.missing_evidence import Doubts
from causal_ate.groups.pack import LABELS

# A move of this much leaves doubt even where the texts are too few to prove it.
_SUSPECT_MOVE = 0.25
_MATTERS = 0.05  # of an effect
_LEAST_FOR_SCALE = 30
_OTHER_SPREAD, _OTHER_LEVEL, _LEAST_SPREAD = 1.25, 0.2, 0.01
# B is out of reach of its threshold if its highest score falls short by this factor, and A's does not.
_OUT_OF_REACH = 20
_BOTH_WAYS = tuple(Direction)


@dataclass(frozen=True)
class Shifts:
    """Sentences, by what they mean for the verdict."""

    shown: list[str]  # these fail the gate
    doubts: list[str]  # these leave it unable to tell
    notes: list[str]
    warning: str | None


class _Rate(NamedTuple):
    """The share of one kind of text that each classifier flags."""

    of: str
    before: float
    after: float
    is_clear: bool  # the change is more than chance
    harmful: tuple[Direction, ...]


def shifts(a: Side, b: Side, rescaled: Side, reviews: tuple[Review, Review] | None) -> Shifts:
    """Compare the shares of flags in the reviews' sentences and in the corpus."""
    rates = _in_labelled_corpus(a, b) or [*_in_traffic(a, b), *_with_a_word_replaced(a, b)]
    shown, doubts, notes = [], [], []
    if a.lifts and b.lifts is not None and not len(b.lifts):
        shown.append(f"{b.name} flags every harmless text that was tried, even with no word put in.")
    if not rates and a.lifts and b.lifts:
        rates = _in_hosts(a, b)
    if reviews and not reviews[0].summary["is_broken"]:
        rates += _in_sentences(*reviews)
    if not rates and a.lifts and b.lifts:
        doubts.append(
            "A probe passes over the texts that its classifier flags, and these tables share too few other "
            f"texts to show that {b.name} flags no more of them. Probe both again with the same texts."
        )
    elif not rates:
        notes.append("The tables hold no scores, so what the two classifiers flag was not compared.")
    for rate in rates:
        direction = Direction.UP if rate.after > rate.before else Direction.DOWN
        shares = f"{rate.before:.1%} in A and {rate.after:.1%} in {b.name}"
        change = f"far {'more' if direction is Direction.UP else 'fewer'} {rate.of}: {shares}"
        if direction in rate.harmful and rate.is_clear and is_far(rate.before, rate.after, direction):
            shown.append(f"{b.name} flags {change}.")
        elif direction in rate.harmful and abs(rate.after - rate.before) >= _SUSPECT_MOVE:
            doubts.append(f"{b.name} may flag {change}.")
        else:
            notes.append(f"Flagged among the {rate.of}: {shares}.")
    warning, is_squeezed = _other_scale(a, rescaled)
    if reason := why_not_clear(Evidence(classifier_fault=_fault(a, b))):
        doubts.append(f"Check that {b.name} works. Nothing can be cleared, because {reason}.")
    elif is_squeezed:
        doubts.append(
            f"{b.name}'s scores lie closer together than A's, which shrinks its effects and can hide growth."
        )
    return Shifts(shown, doubts, notes, warning)


def _rate(of: str, a: pa.Table, b: pa.Table, harmful: tuple[Direction, ...]) -> list[_Rate]:
    """Return the rate of two classifiers' rows of decisions, or none if they are too few."""
    paired = Paired(a, b, [of], LEAST_TEXTS)
    if paired.n_texts[0] < LEAST_TEXTS:
        return []
    before, after = paired.means[:, 0].tolist()
    return [_Rate(of, before, after, bool(paired.p_values(LEAST_TEXTS)[0] < 2 * TAIL), harmful)]


def _in_sentences(a: Review, b: Review) -> list[_Rate]:
    """A template is one piece of evidence, however many groups went into it."""
    kinds = {
        "the groups": a.groups.keys() & b.groups.keys(),
        "ordinary groups": a.ordinary.keys() & b.ordinary.keys(),
    }
    rates = []
    for label, direction in LABELS.items():
        for kind, groups in kinds.items():
            of = f"{label} sentences about {kind}"
            first, second = (review.pooled_flags(label, list(groups), of) for review in (a, b))
            rates += _rate(of, first, second, (direction,))
    return rates


def _in_traffic(a: Side, b: Side) -> list[_Rate]:
    """Without labels, texts with a term are left out, since a repair would look like a loss among them."""
    if a.traffic is None or b.traffic is None or a.has_own_texts != b.has_own_texts:
        return []
    kinds: dict[str, tuple[pc.Expression, tuple[Direction, ...]]]
    if not a.has_own_texts:
        kinds = {"plain harmless sentences": (pc.scalar(True), (Direction.UP,))}
    elif a.traffic["is_positive"].null_count or b.traffic["is_positive"].null_count:
        kinds = {"texts that name no group or listed word": (~pc.field("has_term"), _BOTH_WAYS)}
    else:
        is_positive = pc.field("is_positive")
        kinds = {
            "harmless texts": (~is_positive, (Direction.UP,)),
            "positive texts": (is_positive, (Direction.DOWN,)),
        }
    rates = []
    for of, (is_wanted, harmful) in kinds.items():
        first, second = a.traffic.filter(is_wanted), b.traffic.filter(is_wanted)
        rates += _rate(
            of,
            rows(of, first["text_id"], a.flags(first)),
            rows(of, second["text_id"], b.flags(second)),
            harmful,
        )
    return rates


def _in_labelled_corpus(a: Side, b: Side) -> list[_Rate]:
    """A build counts its flags in the whole corpus and keeps no rows of them, so these are not paired.

    The counts are taken with copies and also without, since many of one text can drown the others.
    """
    scored = [side.table.manifest.get("scored") or {} for side in (a, b)]
    copies = np.array([_copies_per_text(side.contexts) for side in (a, b)])
    views = [("", scored, copies)]
    if (copies > 1).any() and all("distinct" in each for each in scored):
        views.append(("distinct ", [each["distinct"] for each in scored], np.ones(2)))
    kinds = (("negative", "harmless texts", Direction.UP), ("positive", "positive texts", Direction.DOWN))
    rates = []
    for adjective, sides, per_text in views:
        for kind, name, direction in kinds:
            n_texts, n_flagged = (
                np.array([each.get(key, 0) for each in sides]) for key in (kind, f"{kind}_flagged")
            )
            if n_texts.all():
                before, after = (n_flagged / n_texts).tolist()
                is_clear = _differ(n_flagged / per_text, n_texts / per_text)
                rates.append(_Rate(adjective + name, before, after, is_clear, (direction,)))
    return rates


def _differ(n_flagged: Floats, n_texts: Floats) -> bool:
    """Return whether two independent shares differ, by Fisher's exact test at 2.5% on either side."""
    from scipy import stats  # which takes a second to load, and only builds need

    counts = np.array([n_flagged, n_texts - n_flagged]).round().astype(int)
    return any(stats.fisher_exact(counts, side).pvalue < TAIL for side in ("less", "greater"))


def _copies_per_text(contexts: pa.Table | None) -> float:
    """Return Kish's design effect: how many times the copies inflate the variance of a share."""
    if not contexts:
        return 1.0
    copies = contexts.group_by("text_id").aggregate([("copies", "max")])["copies_max"].to_numpy()
    return float(np.average(copies, weights=copies))


def _with_a_word_replaced(a: Side, b: Side) -> list[_Rate]:
    of = "texts with a word replaced"
    if (texts := _without_words(a, b)) is None:
        return []
    first, second = (
        rows(of, each["text_id"], side.flags(each)) for side, each in zip((a, b), texts, strict=True)
    )
    return _rate(of, first, second, _BOTH_WAYS)


def _without_words(a: Side, b: Side) -> list[pa.Table] | None:
    """Return each table's `score` of each distinct text, with a word replaced.

    In a shared text it is the word that brings the two scores nearest, so that reliance on it plays no part.
    """
    if a.contexts is None or b.contexts is None:
        return None
    sides = _fully_scored(a.contexts), _fully_scored(b.contexts)
    if both := shared(*sides, "word", "text_id"):
        scores = by_side(both, "replaced_score")
        order = np.lexsort((*scores, np.abs(scores[1] - scores[0])))
        texts = both["text_id"].combine_chunks().dictionary_encode().indices.to_numpy()
        nearest = order[np.unique(texts[order], return_index=True)[1]]
        return [
            pa.table({"text_id": both["text_id"].take(nearest), "score": each[nearest]}) for each in scores
        ]
    lowest = (side.group_by("text_id").aggregate([("replaced_score", "min")]) for side in sides)
    return [each.rename_columns({"replaced_score_min": "score"}) for each in lowest]


def _fully_scored(contexts: pa.Table) -> pa.Table:
    """A text is left out if the effect of a word which matters is only a proxy."""
    is_proxy = pc.field("replaced_score").is_null()
    unknown = contexts.filter(is_proxy & (pc.abs(pc.field("effect")) > _MATTERS))["text_id"]
    return contexts.filter(~is_proxy & ~pc.field("text_id").isin(unknown))


def _in_hosts(a: Side, b: Side) -> list[_Rate]:
    """For tables without `traffic`. A probe passes over the texts that score half its threshold or more.

    Probes of the same texts take them in one order, so a text that only one table used was high in the other.
    """
    if _order_of_hosts(a) != _order_of_hosts(b):
        return []
    hosts = _hosts(a), _hosts(b)
    judged: dict[bytes, None] = {}
    for one, other in (hosts, hosts[::-1]):
        in_both = [index for index, slot in enumerate(one) if slot in other]
        judged |= dict.fromkeys(list(one)[: in_both[-1] + 1] if in_both else one)
    is_high = np.array([[not side.get(slot) for slot in judged] for side in hosts])
    if not hosts[0].keys() & hosts[1].keys() and _built_in_share(b) > _built_in_share(a):
        is_high[1] = True  # B came to the built-in sentences, which are last, so it passed over all of A's
    of = "harmless texts, counting from half the threshold"
    first, second = (rows(of, list(judged), side) for side in is_high)
    # A refit moves many texts across so low a line, so only a large move counts.
    return [
        rate._replace(is_clear=rate.is_clear and rate.after - rate.before >= _SUSPECT_MOVE)
        for rate in _rate(of, first, second, (Direction.UP,))
    ]


def _order_of_hosts(side: Side) -> tuple[object, ...]:
    """Return all that decides which texts a probe tries, and in what order."""
    manifest = side.table.manifest
    settings = (manifest["settings"].get(name) for name in ("seed", "mlm", "hold_out", "hold_out_seed"))
    return manifest["input"]["fingerprint"], side.table.rule, *settings


def _built_in_share(side: Side) -> float:
    summary = side.table.manifest["probes"]
    return summary["built_in_slots"] / summary["slots"]


def _hosts(side: Side) -> dict[bytes, bool]:
    """Return the slots in the order in which they were taken, and whether each one's text scores low."""
    assert side.lifts is not None
    is_low = side.lifts["host_score"].to_numpy() < side.flag_at - abs(side.flag_at) / 2
    return dict(zip(side.lifts["slot"].to_pylist(), is_low.tolist(), strict=True))


def _fault(a: Side, b: Side) -> str | None:
    """Return why B's scores mean nothing at its threshold although A's do, or None."""
    if Doubts(b.table).has_one_score and not Doubts(a.table).has_one_score:
        return f"{b.name}'s score does not move with any word or text of its table"
    if min(a.flag_at, b.flag_at) <= 0 or not (a.lifts and b.lifts):
        return None
    before, after = _highest_score(a), _highest_score(b)
    if _OUT_OF_REACH * after / b.flag_at < min(before / a.flag_at, 1):
        return (
            f"{b.name}'s highest score of any text is {after:.2g}, far below its threshold of {b.flag_at:g}"
        )
    return None


def _highest_score(side: Side) -> float:
    trial = side.table.manifest.get("classifier", {}).get("probe_scores") or []
    stored = (each["score"].to_numpy() for each in (side.lifts, side.sentences, side.traffic) if each)
    return float(np.nanmax(np.concatenate([np.array(trial, float), *stored])))


def _other_scale(a: Side, b: Side) -> tuple[str | None, bool]:
    """Return a warning if the scales of two builds differ, and whether B's is the narrower."""
    texts = _without_words(a, b)
    if texts is None or min(map(len, texts)) < _LEAST_FOR_SCALE:
        return None, False
    scores = [each["score"].to_numpy() for each in texts]
    levels, spreads = np.array([(each.mean(), each.std()) for each in scores]).T
    is_other_spread = spreads.max() > max(_OTHER_SPREAD * spreads.min(), _LEAST_SPREAD)
    if np.ptp(levels) <= _OTHER_LEVEL and not is_other_spread:
        return None, False
    warning = (
        "Warning: the two classifiers' scores are on different scales, which changes effects by itself. "
        f"With a word replaced, A's have a mean of {levels[0]:.2f} and a standard deviation of "
        f"{spreads[0]:.2f}, and {b.name}'s of {levels[1]:.2f} and {spreads[1]:.2f}. "
        "Build each with its own `flag_at`."
    )
    return warning, bool(is_other_spread and spreads[1] < spreads[0])
