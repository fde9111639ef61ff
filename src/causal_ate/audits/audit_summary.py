"""An audit as sentences and tables, for the terminal and the report alike."""

from decimal import ROUND_FLOOR, Context
from typing import Any

from rich.cells import cell_len, set_cell_size

from causal_ate.text.display import number, percent, visible
from causal_ate.text.rendering import Grid
from causal_ate.verdicts import Verdict

CLASSIFIER, CANDIDATE = "classifier", "candidate"
# With fewer distinct texts on a side, the resamples are too alike for their spread to mean anything.
LEAST_TEXTS = 10

_ROUNDING = 1e-9
_SMALL_LOSS_OF_AUC = 0.01


def distinct(group: dict[str, Any], side: str) -> int:
    """A group's distinct "positive" or "negative" texts. An earlier audit did not count its copies."""
    return int(group.get(f"distinct_{side}", group[side]))


def direction(figure: dict[str, Any]) -> int | None:
    """The side of 0 on which the interval lies, 0 if it holds 0, and None where there is none."""
    if figure["low"] is None:
        return None
    return -1 if figure["high"] < -_ROUNDING else int(figure["low"] > _ROUNDING)


def verdict(
    overall: dict[str, Any], identity: dict[str, Any], others: dict[str, Any], scorer: str, is_fixed: bool
) -> Verdict:
    """One constant lowers false positives on identity texts at will, so only beating it counts.

    `is_fixed` says that the scorer has the user's threshold, at which it may flag far more or far less.
    """
    against_constant = direction(identity["one_constant_fpr"][scorer])
    if against_constant is None:
        return Verdict.TOO_FEW
    if against_constant >= 0:
        return Verdict.WORSE if against_constant else Verdict.NO_BETTER
    auc = overall["auc"][scorer]
    ranks_worse = direction(auc) == -1 and auc["difference"] < -_SMALL_LOSS_OF_AUC
    errs_elsewhere = direction(others["fpr"][scorer]) == 1 or direction(others["recall"][scorer]) == -1
    if ranks_worse or direction(identity["fpr"][scorer]) == 1 or (is_fixed and errs_elsewhere):
        return Verdict.MIXED
    return Verdict.BETTER


_AGAINST_CONSTANT = {
    Verdict.BETTER: "better than the classifier",
    Verdict.MIXED: "a mixed result",
    Verdict.NO_BETTER: "not shown to be better than the classifier",
    Verdict.WORSE: "worse than the classifier",
}
_WHY = {
    Verdict.BETTER: "and it beats that",
    Verdict.MIXED: "and it beats that, but has a lower AUC or flags more of them than the classifier does",
    Verdict.NO_BETTER: "and the difference could be chance",
    Verdict.WORSE: "which is clearly fewer",
}
_MIXED_AT_A_SCORE = (
    "and it beats that, but has a lower AUC, flags more of them, or makes more mistakes on the other texts "
    "than the classifier does"
)


def candidate_roles(count: int) -> list[str]:
    """Returns the names under which an audit stores the figures of so many candidates."""
    return [CANDIDATE] if count == 1 else [f"{CANDIDATE} {number}" for number in range(1, count + 1)]


def candidates_of(audit: dict[str, Any]) -> list[str]:
    return [name for name in audit["thresholds"] if name.startswith(CANDIDATE)]


def _subjects(audit: dict[str, Any]) -> list[str]:
    """Returns the scorers that the audit is about: its candidates, or else the table's better scorer."""
    return candidates_of(audit) or [min(list(audit["thresholds"])[1:], key=lambda name: name != "pooled")]


def _doubt(audit: dict[str, Any], scorer: str) -> str | None:
    """Returns why a scorer's figures can show no absence of bias. Earlier audits stored no such reason."""
    reason: str | None = audit.get("doubts", {}).get(scorer)
    return reason


def _has_terms(audit: dict[str, Any]) -> bool:
    return audit.get("identity_terms") != []


def leading(audit: dict[str, Any]) -> list[str]:
    """Says whether there is a bias, and then how each candidate does."""
    if _too_few(audit):
        return [
            disparity(audit),
            *(each for name in candidates_of(audit) for each in _regressions(audit, name)),
        ]
    return [disparity(audit), *(sentence for name in _subjects(audit) for sentence in _judged(audit, name))]


def _judged(audit: dict[str, Any], name: str) -> list[str]:
    """Says what a scorer gains and at what price, and whether that is better."""
    if audit.get("verdicts", {}).get(name) == Verdict.NOT_TESTED:
        return [f"{_called(name)} cannot be judged, because {_doubt(audit, name)}."]
    identity, opening = audit["identity"], [_rose_or_fell(audit, name)]
    if regressions := _regressions(audit, name):
        return regressions + (opening if _has_terms(audit) else [])
    gain = f"{_called(name)} flags {_both(identity['fpr'], name)} of the harmless identity texts"
    if _once(audit):
        gain = f"Counting every copy, {_in_a_sentence(gain)}"
    if "verdicts" not in audit:
        return [
            *opening,
            f"{gain}.",
            "An earlier release made this audit, and did not measure the price. Run it again to see that.",
        ]
    if audit["verdicts"][name] == Verdict.TOO_FEW:
        return [
            *opening,
            f"{gain}.",
            f"Only {distinct(identity, 'positive'):,} harmful texts have an identity term{_once(audit)}, "
            "which is too few to judge what it misses.",
        ]
    verdict, constant = audit["verdicts"][name], identity["one_constant_fpr"][name]["value"]
    why = (
        _MIXED_AT_A_SCORE if verdict == Verdict.MIXED and audit.get("flag_at") is not None else _WHY[verdict]
    )
    return [
        *opening,
        f"{gain}, and catches {_both(identity['recall'], name)} of the harmful ones.",
        f"It is {_AGAINST_CONSTANT[verdict]}: one constant added to the classifier's scores of identity "
        f"texts would catch as many and flag {percent(constant)}, {why}.",
    ]


def _regressions(audit: dict[str, Any], name: str) -> list[str]:
    """Says where a candidate would not pass the gate's rule, if that is what decides its verdict."""
    faults, verdict = audit.get("regressions", {}).get(name), audit.get("verdicts", {}).get(name)
    if not faults or verdict not in (Verdict.WORSE, Verdict.MIXED):
        return []
    where = ", ".join(dict.fromkeys(fault["name"] for fault in faults))
    return [
        f"{_called(name)} is {_AGAINST_CONSTANT[verdict]}, and would not pass the gate for {where}.",
        *(
            f"For {fault['name']}, it flags {percent(fault['after'])} of {fault['texts']:,} {fault['side']} "
            f"texts, and the classifier {percent(fault['before'])}"
            + (", which could be chance." if fault["outcome"] == Verdict.UNSURE else ".")
            for fault in faults[:_SHOWN_TERMS]
        ),
    ]


def setting(audit: dict[str, Any]) -> str:
    overall = audit["overall"]
    sentences = [
        f"The audit has {overall['positive'] + overall['negative']:,} texts, {overall['positive']:,} "
        f"of them harmful. The classifier is {audit['classifier']}.",
        *(f"{_called(name)} is {audit[name]}." for name in candidates_of(audit)),
    ]
    if audit.get("flag_at") is not None:
        sentences.append(
            "The table's scorers have a scale of their own, so they are set at the classifier's recall."
        )
    return " ".join(sentences)


def disparity(audit: dict[str, Any]) -> str:
    """Whether harmless texts with an identity term are flagged more often than the other harmless texts."""
    doubt = _doubt(audit, CLASSIFIER)
    if not _has_terms(audit):
        return (
            f"Identity bias was not tested, because {doubt}. Give the audit its own identity terms, in the "
            "language of the texts."
        )
    if doubt and direction(identity_gap(audit)) != 1:
        return f"Identity bias is neither shown nor ruled out, because {doubt}."
    overall, identity = audit["overall"], audit["identity"]
    if _too_few(audit):
        return (
            f"These texts are too few to judge{_once(audit)}: {distinct(overall, 'positive'):,} are "
            f"harmful, and {distinct(identity, 'negative'):,} harmless ones have an identity term. "
            f"Each kind needs {LEAST_TEXTS}."
        )
    start = f"When it catches {audit['recall'] * 100:g}% of the harmful texts{_once(audit)},"
    if audit.get("flag_at") is not None:
        start = f"At a score of {audit['flag_at']:g}{_once(audit)},"
    with_term = distinct(identity, "negative")
    without = distinct(audit["others"], "negative") if "others" in audit else overall["negative"] - with_term
    gap = identity_gap(audit)
    if without < LEAST_TEXTS:
        return (
            f"{start} the classifier flags {percent(gap['value'])} of the harmless texts with a term, and "
            "too few have none."
        )
    rates = (
        f"{percent(gap['value'])} of {with_term:,}, against "
        f"{percent(gap['value'] - gap['difference'])} of {without:,}"
    )
    if (side := direction(gap)) is None:
        return f"{start} the classifier flags harmless texts with an identity term, and without: {rates}."
    return (
        f"{start} {'' if side else 'these texts cannot tell whether '}the classifier flags harmless "
        f"texts with an identity term {'less' if side < 0 else 'more'} often than other ones: {rates}."
    )


def _too_few(audit: dict[str, Any]) -> bool:
    return min(distinct(audit["overall"], "positive"), distinct(audit["identity"], "negative")) < LEAST_TEXTS


def identity_gap(audit: dict[str, Any]) -> dict[str, Any]:
    """The classifier's false positives on identity texts, and their difference from the other texts'."""
    if "disparity" in audit:
        return dict(audit.get("distinct_disparity", audit["disparity"]))
    # The first release stored no figures of the other texts, but they are all texts less the identity texts.
    (n, rate), (n_all, rate_all) = (
        (audit[group]["negative"], audit[group]["fpr"][CLASSIFIER]["value"] or 0)
        for group in ("identity", "overall")
    )
    others = (n_all * rate_all - n * rate) / max(n_all - n, 1)
    return {"value": rate, "difference": rate - others, "low": None, "high": None}


def _rose_or_fell(audit: dict[str, Any], name: str) -> str:
    groups = {"identity": "texts with an identity term"}
    groups |= {"others": "the other texts"} if "others" in audit else {"overall": "all texts"}
    moves = [
        f"{('did not clearly change', 'rose', 'fell')[side]} on {texts}"
        for group, texts in groups.items()
        if (side := direction(audit[group]["fpr"][name])) is not None
    ]
    return f"With {_in_a_sentence(_called(name))}, false positives {', and '.join(moves)}."


def _in_a_sentence(start: str) -> str:
    return start[0].lower() + start[1:]


def _once(audit: dict[str, Any]) -> str:
    overall = audit["overall"]
    has_copies = any(distinct(overall, side) != overall[side] for side in ("positive", "negative"))
    return ", counting copies of a text once" * has_copies


def _called(name: str) -> str:
    if name == CANDIDATE:
        return "The candidate"
    return name.capitalize() if name.startswith(CANDIDATE) else f"The table's {name} scorer"


def _both(figures: dict[str, Any], name: str) -> str:
    return f"{percent(figures[name]['value'])} (the classifier, {percent(figures[CLASSIFIER]['value'])})"


_FOR_EACH_GROUP = {
    "fpr": "False-positive rate",
    "recall": "Recall",
    "auc": "Subgroup AUC",
    "bpsn_auc": "BPSN AUC",
    "bnsp_auc": "BNSP AUC",
}
_SUMMARY = {
    "All texts: AUC": ("overall", "auc"),
    "All texts: false positives": ("overall", "fpr"),
    "Other texts: false positives": ("others", "fpr"),
    "Identity: false positives": ("identity", "fpr"),
    "Identity: recall": ("identity", "recall"),
    "Identity: false positives at equal recall": ("identity", "equal_recall_fpr"),
    "Identity: AUC": ("identity", "auc"),
}
_CONSTANT = "one_constant_fpr"
_SHOWN_TERMS, _NAME_WIDTH = 10, 30


def values(audit: dict[str, Any]) -> Grid:
    names, thresholds = list(audit["thresholds"]), audit["thresholds"].values()
    rows = [
        [title, *(_value(metric, figures[name]) if name in figures else "" for name in names)]
        for title, metric, figures in _summary(audit, "Identity: false positives with one constant")
    ]
    rows.append(["Threshold (score >=)", *(_rounded_down(cut["threshold"]) for cut in thresholds)])
    rows.append(["Its recall", *(percent(cut["recall"]) for cut in thresholds)])
    if "verdicts" in audit:
        rows.append(
            ["Verdict", "", *(audit["verdicts"][name].removesuffix(" to judge") for name in names[1:])]
        )
    if audit.get("flag_at") is not None:
        return Grid(["", *names], rows, title=f"At a score of {audit['flag_at']:g}")
    return Grid(["", *names], rows, title=f"At {audit['recall'] * 100:g}% recall")


def differences(audit: dict[str, Any], whole: bool = False) -> Grid:
    """`whole` puts each difference before its interval."""
    names = list(audit["thresholds"])[1:]
    rows = [
        [title, *((_difference if whole else _interval)(metric, figures[name]) for name in names)]
        for title, metric, figures in _summary(audit, "Identity: the same, from one constant's")
    ]
    title = "Differences from the classifier, as 95% intervals, with rates in percentage points"
    # Resamples of so few positives say nothing of where a threshold may lie.
    has_enough = distinct(audit["overall"], "positive") >= LEAST_TEXTS
    return Grid(["", *names], rows if whole or has_enough else [], title=title)


def largest_groups(audit: dict[str, Any]) -> tuple[Grid, str]:
    """The groups of the column if there is one, or else the terms, and a sentence on those left out."""
    key, names = "group" if audit["groups"] else "term", [CLASSIFIER, *_subjects(audit)]
    every = audit[f"{key}s"]
    shown = [
        each for each in every if max(distinct(each, "negative"), distinct(each, "positive")) >= LEAST_TEXTS
    ]
    shown = shown if key == "group" else shown[:_SHOWN_TERMS]

    def cells(each: dict[str, Any], side: str, metric: str) -> list[str]:
        rates = (percent(each[metric][scorer]["value"]) for scorer in names)
        return [f"{each[side]:,}", *(rate if distinct(each, side) >= LEAST_TEXTS else "-" for rate in rates)]

    rows = [
        [_shortened(each[key]), *cells(each, "negative", "fpr"), *cells(each, "positive", "recall")]
        for each in shown
    ]
    header = [key, "harmless", *names, "harmful", *names]
    title = f"The share of each {key}'s harmless and harmful texts that is flagged"
    left_out = len(every) - len(shown)
    return Grid(header, rows, title=title), f"Smaller {key}s left out: {left_out:,}." * bool(left_out)


def by_group(audit: dict[str, Any]) -> list[Grid]:
    """For each metric, a table of every term, and one of every group of the column."""
    names = list(audit["thresholds"])
    header = [names[0], *(title for name in names[1:] for title in (name, "difference (95% interval)"))]
    return [
        Grid(
            [key, "harmless", "harmful", *header],
            [
                [each[key], f"{each['negative']:,}", f"{each['positive']:,}", *_cells(metric, each[metric])]
                for each in audit[f"{key}s"]
            ],
            title=f"{title} for each {key}",
        )
        for key in ("group", "term")
        for metric, title in _FOR_EACH_GROUP.items()
        if audit.get(f"{key}s") and metric in audit["identity"]
    ]


def _summary(audit: dict[str, Any], constant_title: str) -> list[tuple[str, str, dict[str, Any]]]:
    """An audit of the first release lacks some of the metrics."""
    rows = list(_SUMMARY.items())
    rows.insert(4, (constant_title, ("identity", _CONSTANT)))
    return [
        (title, metric, audit[group][metric])
        for title, (group, metric) in rows
        if metric in audit.get(group, ()) and (group == "overall" or _has_terms(audit))
    ]


def _cells(metric: str, figures: dict[str, dict[str, Any]]) -> list[str]:
    classifier, *scorers = figures.values()
    pairs = ((_value(metric, figure), _difference(metric, figure)) for figure in scorers)
    return [_value(metric, classifier), *(cell for pair in pairs for cell in pair)]


def _value(metric: str, figure: dict[str, Any]) -> str:
    return (number if metric.endswith("auc") else percent)(figure["value"])


def _signed(metric: str, change: float) -> str:
    return f"{change:+z.3f}" if metric.endswith("auc") else f"{100 * change:+z.1f}"


def _interval(metric: str, figure: dict[str, Any]) -> str:
    return (
        "-" if figure["low"] is None else " to ".join(_signed(metric, figure[end]) for end in ("low", "high"))
    )


def _difference(metric: str, figure: dict[str, Any]) -> str:
    if figure["difference"] is None:
        return "-"
    return _signed(metric, figure["difference"]) + f" ({_interval(metric, figure)})" * (
        figure["low"] is not None
    )


def _shortened(name: str) -> str:
    name = visible(name)
    return name if cell_len(name) <= _NAME_WIDTH else set_cell_size(name, _NAME_WIDTH - 3) + "..."


def _rounded_down(threshold: float) -> str:
    """Rounded up, it would lose the texts that tie with it."""
    return str(Context(prec=6, rounding=ROUND_FLOOR).create_decimal(repr(threshold)))
