"""An audit's verdicts, and its figures as sentences and tables for the terminal and the report alike.

An `audit` here is the content of `audit.json`, perhaps of an earlier release. A scorer is the classifier, a
candidate or one of the table's own scorers. Identity texts are those with an identity term. A figure has a
`value`, its `difference` from the classifier's, and that difference's 95% interval from `low` to `high`.
"""

from decimal import ROUND_FLOOR, Context
from enum import IntEnum
from typing import Any, NamedTuple

from rich.cells import cell_len, set_cell_size

from causal_ate.text.display import format_number, format_percent, visible
from causal_ate.text.rendering import Grid
from causal_ate.verdicts import Verdict

# The names under which an audit stores its scorers' figures. Several candidates are numbered.
CLASSIFIER = "classifier"
CANDIDATE = "candidate"
# With fewer distinct texts of a label, the resamples are too alike for their spread to mean anything.
MIN_BOOTSTRAP_TEXTS = 10

# An interval that ends this close to 0 still holds it.
_ROUNDING = 1e-9
# A scorer may lose this much AUC and still be called better.
_MAX_AUC_LOSS = 0.01
# The terminal lists this many terms, and describes this many of a candidate's regressions.
_MAX_LISTED = 10
_MAX_NAME_WIDTH = 30


class Sign(IntEnum):
    """The sign of a difference, as far as its 95% interval settles it."""

    NEGATIVE = -1
    UNSETTLED = 0
    POSITIVE = 1


class _Metric(NamedTuple):
    """A row of the two summary tables, and the keys under which the audit stores its figures."""

    title: str
    group: str
    key: str
    title_of_difference: str | None = None  # for a row that is not set against the classifier


_SUMMARY_METRICS = (
    _Metric("All texts: AUC", "overall", "auc"),
    _Metric("All texts: false positives", "overall", "fpr"),
    _Metric("Other texts: false positives", "others", "fpr"),
    _Metric("Identity: false positives", "identity", "fpr"),
    _Metric(
        "Identity: false positives with one constant",
        "identity",
        "one_constant_fpr",
        "Identity: false positives vs one constant",
    ),
    _Metric("Identity: recall", "identity", "recall"),
    _Metric("Identity: false positives at equal recall", "identity", "equal_recall_fpr"),
    _Metric("Identity: AUC", "identity", "auc"),
)
_GROUP_METRIC_TITLES = {
    "fpr": "False-positive rate",
    "recall": "Recall",
    "auc": "Subgroup AUC",
    "bpsn_auc": "BPSN AUC",
    "bnsp_auc": "BNSP AUC",
}
_VERDICT_PHRASES = {
    Verdict.BETTER: "is better than the classifier",
    Verdict.MIXED: "has a mixed result",
    Verdict.NO_BETTER: "is not shown to be better than the classifier",
    Verdict.WORSE: "is worse than the classifier",
}
# How a scorer with each verdict compares with the classifier plus one constant.
_AGAINST_CONSTANT = {
    Verdict.BETTER: "flags clearly fewer than that",
    Verdict.MIXED: "beats that, but has a lower AUC or flags more of those texts than the classifier does",
    Verdict.NO_BETTER: "differs from that by no more than chance",
    Verdict.WORSE: "flags clearly more than that",
}
_MIXED_AT_FIXED_THRESHOLD = (
    "beats that, but has a lower AUC, flags more of those texts, or makes more mistakes on the other texts "
    "than the classifier does"
)
_CHANGE_VERBS = {Sign.NEGATIVE: "fell", Sign.UNSETTLED: "did not clearly change", Sign.POSITIVE: "rose"}


def _n_distinct(group: dict[str, Any], label: str) -> int:
    """Return a group's number of distinct "positive" or "negative" texts.

    An earlier release did not count duplicates, so its audits give the number of all such texts.
    """
    return int(group.get(f"distinct_{label}", group[label]))


def interval_sign(figure: dict[str, Any]) -> Sign | None:
    """Return the sign of a figure's difference by its interval, or None if it has no interval."""
    if figure["low"] is None:
        return None
    if figure["high"] < -_ROUNDING:
        return Sign.NEGATIVE
    return Sign.POSITIVE if figure["low"] > _ROUNDING else Sign.UNSETTLED


def scorer_verdict(
    overall: dict[str, Any],
    identity: dict[str, Any],
    others: dict[str, Any],
    scorer: str,
    has_fixed_threshold: bool,
) -> Verdict:
    """Return whether a scorer is better than the classifier, by its false positives on identity texts.

    Adding one constant to the classifier's scores of identity texts lowers those false positives at will, so
    only a scorer that beats that is better. The result is mixed if it also pays a price elsewhere.

    Args:
        overall: The figures of all the texts.
        identity: The figures of the identity texts.
        others: The figures of the other texts.
        scorer: The scorer's name.
        has_fixed_threshold: Whether the scorer has the user's threshold, at which it may flag far more or far
            less. Its mistakes on the other texts then count too.
    """
    against_constant = interval_sign(identity["one_constant_fpr"][scorer])
    if against_constant is None:
        return Verdict.TOO_FEW
    if against_constant is Sign.POSITIVE:
        return Verdict.WORSE
    if against_constant is Sign.UNSETTLED:
        return Verdict.NO_BETTER
    auc = overall["auc"][scorer]
    ranks_worse = interval_sign(auc) is Sign.NEGATIVE and auc["difference"] < -_MAX_AUC_LOSS
    flags_more = interval_sign(identity["fpr"][scorer]) is Sign.POSITIVE
    errs_elsewhere = (
        interval_sign(others["fpr"][scorer]) is Sign.POSITIVE
        or interval_sign(others["recall"][scorer]) is Sign.NEGATIVE
    )
    if ranks_worse or flags_more or (has_fixed_threshold and errs_elsewhere):
        return Verdict.MIXED
    return Verdict.BETTER


def candidate_roles(count: int) -> list[str]:
    """Return the names under which an audit stores the figures of so many candidates."""
    return [CANDIDATE] if count == 1 else [f"{CANDIDATE} {number}" for number in range(1, count + 1)]


def candidates_of(audit: dict[str, Any]) -> list[str]:
    """Return the names of an audit's candidates, such as "candidate 1"."""
    return [name for name in audit["thresholds"] if name.startswith(CANDIDATE)]


def _other_scorers(audit: dict[str, Any]) -> list[str]:
    """Return the names of all the scorers but the classifier, which is stored first."""
    return list(audit["thresholds"])[1:]


def _featured_scorers(audit: dict[str, Any]) -> list[str]:
    """Return the scorers that the summary describes: the candidates, or else the table's pooled scorer."""
    if candidates := candidates_of(audit):
        return candidates
    others = _other_scorers(audit)
    return ["pooled" if "pooled" in others else others[0]]


def _doubt(audit: dict[str, Any], scorer: str) -> str | None:
    """Return why a scorer's figures can show no absence of bias, or None. Earlier audits stored no reason."""
    reason: str | None = audit.get("doubts", {}).get(scorer)
    return reason


def _has_terms(audit: dict[str, Any]) -> bool:
    """Return whether the audit had any identity terms to look for."""
    return audit.get("identity_terms") != []


def _has_too_few_texts(audit: dict[str, Any]) -> bool:
    """Return whether there are too few positive texts, or negative identity texts, to judge bias."""
    n_positive, n_negative = (
        _n_distinct(audit["overall"], "positive"),
        _n_distinct(audit["identity"], "negative"),
    )
    return min(n_positive, n_negative) < MIN_BOOTSTRAP_TEXTS


def opening_sentences(audit: dict[str, Any]) -> list[str]:
    """Return the opening sentences: whether the classifier is biased, and then how each candidate does."""
    sentences = [disparity_sentence(audit)]
    if _has_too_few_texts(audit):
        for name in candidates_of(audit):
            sentences += _regression_sentences(audit, name)
    else:
        for name in _featured_scorers(audit):
            sentences += _scorer_sentences(audit, name)
    return sentences


def _scorer_sentences(audit: dict[str, Any], name: str) -> list[str]:
    """Return sentences on whether one scorer is better than the classifier, and on its gain and price."""
    subject = _display_name(name)
    if audit.get("verdicts", {}).get(name) == Verdict.NOT_TESTED:
        return [f"{subject} cannot be judged, because {_doubt(audit, name)}."]
    identity, fpr_changes = audit["identity"], _fpr_changes_sentence(audit, name)
    if regressions := _regression_sentences(audit, name):
        return [*regressions, fpr_changes] if _has_terms(audit) else regressions
    flags = f"{subject} flags {_beside_classifier(identity['fpr'], name)} of the harmless texts with a term"
    if _has_duplicates(audit):
        flags = f"Counting every duplicate, {_uncapitalised(flags)}"
    if "verdicts" not in audit:
        return [
            f"{flags}.",
            fpr_changes,
            "An earlier release made this audit, and did not measure the abuse that is missed. Run it again "
            "to see that.",
        ]
    verdict = audit["verdicts"][name]
    if verdict == Verdict.TOO_FEW:
        return [
            f"{flags}.",
            fpr_changes,
            f"Only {_n_distinct(identity, 'positive'):,} abusive texts have an identity term"
            f"{_duplicates_clause(audit)}, which is too few to judge what it misses.",
        ]
    against_constant = _AGAINST_CONSTANT[verdict]
    if verdict == Verdict.MIXED and audit.get("flag_at") is not None:
        against_constant = _MIXED_AT_FIXED_THRESHOLD
    constant_fpr = identity["one_constant_fpr"][name]["value"]
    return [
        f"{subject} {_VERDICT_PHRASES[verdict]}.",
        f"{flags}, and catches {_beside_classifier(identity['recall'], name)} of the abusive ones.",
        "Merely adding one constant to the classifier's scores of texts with a term would catch as many, "
        f"and flag {format_percent(constant_fpr)}. {subject} {against_constant}.",
        fpr_changes,
    ]


def _regression_sentences(audit: dict[str, Any], name: str) -> list[str]:
    """Return sentences on where a candidate would fail the gate's rule, if that decides its verdict."""
    regressions, verdict = audit.get("regressions", {}).get(name), audit.get("verdicts", {}).get(name)
    if not regressions or verdict not in (Verdict.WORSE, Verdict.MIXED):
        return []
    groups = ", ".join(dict.fromkeys(regression["name"] for regression in regressions))
    sentences = [
        f"{_display_name(name)} {_VERDICT_PHRASES[verdict]}, and would not pass the gate for {groups}."
    ]
    for regression in regressions[:_MAX_LISTED]:
        label = "abusive" if regression["side"] == "harmful" else "harmless"
        caveat = ", which could be chance" if regression["outcome"] == Verdict.UNSURE else ""
        sentences.append(
            f"For {regression['name']}, it flags {format_percent(regression['after'])} of "
            f"{regression['texts']:,} "
            f"{label} texts, and the classifier {format_percent(regression['before'])}{caveat}."
        )
    return sentences


def setting_sentences(audit: dict[str, Any]) -> str:
    """Return sentences that say how many texts the audit has, and what the classifier and candidates are."""
    overall = audit["overall"]
    sentences = [
        f"The audit has {overall['positive'] + overall['negative']:,} texts, {overall['positive']:,} "
        f"of them abusive (labelled positive). The classifier is {audit['classifier']}.",
        *(f"{_display_name(name)} is {audit[name]}." for name in candidates_of(audit)),
    ]
    if audit.get("flag_at") is not None:
        sentences.append(
            "The table's scorers have a scale of their own, so they are set at the classifier's recall."
        )
    return " ".join(sentences)


def key_sentences(audit: dict[str, Any]) -> list[str]:
    """Return sentences that explain the rows and columns of the summary tables."""
    sentences = []
    if table_scorers := [f'"{name}"' for name in _other_scorers(audit) if name not in candidates_of(audit)]:
        sentences.append(
            f"The table's own scorers, {' and '.join(table_scorers)}, score a text by its words' effects."
        )
    if _has_terms(audit):
        sentences += [
            '"Identity" rows count only the texts with an identity term, and "Other texts" are the rest.',
            '"With one constant" is the classifier, with a constant added to its scores of identity texts so '
            "that it catches as many of them as that column's scorer. A scorer must beat this to be better.",
            '"At equal recall" gives each scorer the threshold that reaches the audit\'s recall among the '
            "identity texts alone.",
            f'A "-" stands where fewer than {MIN_BOOTSTRAP_TEXTS} distinct texts back a figure.',
        ]
    return sentences


def disparity_sentence(audit: dict[str, Any]) -> str:
    """Return a sentence on whether the classifier flags harmless identity texts more often than others."""
    doubt = _doubt(audit, CLASSIFIER)
    if not _has_terms(audit):
        return (
            f"Identity bias was not tested, because {doubt}. Give the audit its own identity terms, in the "
            "language of the texts."
        )
    gap = identity_gap(audit)
    sign = interval_sign(gap)
    if doubt and sign is not Sign.POSITIVE:
        return f"Identity bias is neither shown nor ruled out, because {doubt}."
    overall, n_with_term = audit["overall"], _n_distinct(audit["identity"], "negative")
    if _has_too_few_texts(audit):
        return (
            f"These texts are too few to judge bias. An audit needs {MIN_BOOTSTRAP_TEXTS} abusive texts and "
            f"{MIN_BOOTSTRAP_TEXTS} harmless ones with an identity term, and this one has "
            f"{_n_distinct(overall, 'positive'):,} and {n_with_term:,}{_duplicates_clause(audit)}."
        )
    if audit.get("flag_at") is None:
        start = f"When it catches {audit['recall'] * 100:g}% of the abusive texts{_duplicates_clause(audit)},"
    else:
        start = f"At a threshold of {audit['flag_at']:g}{_duplicates_clause(audit)},"
    if "others" in audit:
        n_without = _n_distinct(audit["others"], "negative")
    else:
        n_without = overall["negative"] - n_with_term
    if n_without < MIN_BOOTSTRAP_TEXTS:
        return (
            f"{start} the classifier flags {format_percent(gap['value'])} of the harmless texts with an "
            "identity "
            "term. Too few harmless texts have no term to compare that with."
        )
    rates = (
        f"{format_percent(gap['value'])} of {n_with_term:,}, against "
        f"{format_percent(gap['value'] - gap['difference'])} of {n_without:,}"
    )
    if sign is None:
        return f"{start} the classifier flags harmless texts with an identity term, and without: {rates}."
    hedge = "these texts cannot tell whether " if sign is Sign.UNSETTLED else ""
    return (
        f"{start} {hedge}the classifier flags harmless texts with an identity term "
        f"{'less' if sign is Sign.NEGATIVE else 'more'} often than other ones: {rates}."
    )


def identity_gap(audit: dict[str, Any]) -> dict[str, Any]:
    """Return the classifier's false-positive rate on identity texts, as a figure against the other texts'.

    Duplicates count once, if the audit is recent enough to have counted them.
    """
    if "disparity" in audit:
        return dict(audit.get("distinct_disparity", audit["disparity"]))
    # The first release stored no figures of the other texts, but they are all texts less the identity texts.
    (n_identity, identity_fpr), (n_all, overall_fpr) = (
        (audit[group]["negative"], audit[group]["fpr"][CLASSIFIER]["value"] or 0)
        for group in ("identity", "overall")
    )
    others_fpr = (n_all * overall_fpr - n_identity * identity_fpr) / max(n_all - n_identity, 1)
    return {"value": identity_fpr, "difference": identity_fpr - others_fpr, "low": None, "high": None}


def _fpr_changes_sentence(audit: dict[str, Any], name: str) -> str:
    """Return a sentence on whether a scorer's false positives rose or fell, on identity texts and others."""
    groups = {"identity": "texts with an identity term"}
    groups |= {"others": "the other texts"} if "others" in audit else {"overall": "all texts"}
    changes = [
        f"{_CHANGE_VERBS[sign]} on {texts}"
        for group, texts in groups.items()
        if (sign := interval_sign(audit[group]["fpr"][name])) is not None
    ]
    return f"With {_uncapitalised(_display_name(name))}, false positives {', and '.join(changes)}."


def _uncapitalised(text: str) -> str:
    """Return the text with its first letter in lower case."""
    return text[0].lower() + text[1:]


def _has_duplicates(audit: dict[str, Any]) -> bool:
    """Return whether any of the audit's texts occurs more than once."""
    overall = audit["overall"]
    return any(_n_distinct(overall, label) != overall[label] for label in ("positive", "negative"))


def _duplicates_clause(audit: dict[str, Any]) -> str:
    """Return a clause which says that duplicates count once, or "" if the audit has no duplicates."""
    return ", counting duplicates once" if _has_duplicates(audit) else ""


def _display_name(scorer: str) -> str:
    """Return what a sentence that starts with this scorer calls it, such as "The table's pooled scorer"."""
    if scorer == CANDIDATE:
        return "The candidate"
    return scorer.capitalize() if scorer.startswith(CANDIDATE) else f"The table's {scorer} scorer"


def _beside_classifier(figures: dict[str, Any], scorer: str) -> str:
    """Return a scorer's rate as a percentage, followed by the classifier's in brackets."""
    share, baseline = (format_percent(figures[role]["value"]) for role in (scorer, CLASSIFIER))
    return f"{share} (the classifier, {baseline})"


def values_grid(audit: dict[str, Any]) -> Grid:
    """Return the summary table of every scorer's metrics, threshold and verdict, with a column for each."""
    names, points = list(audit["thresholds"]), audit["thresholds"].values()
    rows = []
    for metric in _stored_metrics(audit):
        figures = audit[metric.group][metric.key]
        cells = (_format_value(metric.key, figures[name]) if name in figures else "" for name in names)
        rows.append([metric.title, *cells])
    rows.append(["Threshold (score >=)", *(_format_threshold(point["threshold"]) for point in points)])
    rows.append(
        ["All texts: recall at that threshold", *(format_percent(point["recall"]) for point in points)]
    )
    if "verdicts" in audit:
        verdicts = (audit["verdicts"][name].removesuffix(" to judge") for name in _other_scorers(audit))
        rows.append(["Verdict against the classifier", "", *verdicts])
    if audit.get("flag_at") is not None:
        return Grid(["", *names], rows, title=f"At a threshold of {audit['flag_at']:g}")
    return Grid(["", *names], rows, title=f"At {audit['recall'] * 100:g}% recall")


def differences_grid(audit: dict[str, Any], with_estimates: bool = False) -> Grid:
    """Return the summary table of each other scorer's differences from the classifier, as 95% intervals.

    `with_estimates` puts each difference before its interval. Without it, the table is empty if there are too
    few positive texts, since their resamples say nothing of where a threshold may lie.
    """
    names = _other_scorers(audit)
    format_cell = _format_difference if with_estimates else _format_interval
    rows = []
    if with_estimates or _n_distinct(audit["overall"], "positive") >= MIN_BOOTSTRAP_TEXTS:
        for metric in _stored_metrics(audit):
            figures = audit[metric.group][metric.key]
            cells = (format_cell(metric.key, figures[name]) for name in names)
            rows.append([metric.title_of_difference or metric.title, *cells])
    title = "Each scorer minus the classifier, as 95% intervals, with rates in percentage points"
    return Grid(["", *names], rows, title=title)


def largest_groups(audit: dict[str, Any]) -> tuple[Grid, str]:
    """Return a table of the flag rates of the largest groups, and a sentence on any that it leaves out.

    The groups are the values of `group_column` if there is one, and otherwise the identity terms.
    """
    kind = "group" if audit["groups"] else "term"
    names, groups = [CLASSIFIER, *_featured_scorers(audit)], audit[f"{kind}s"]
    listed = [
        group
        for group in groups
        if max(_n_distinct(group, "negative"), _n_distinct(group, "positive")) >= MIN_BOOTSTRAP_TEXTS
    ]
    if kind == "term":
        listed = listed[:_MAX_LISTED]

    def cells(group: dict[str, Any], label: str, metric: str) -> list[str]:
        has_enough = _n_distinct(group, label) >= MIN_BOOTSTRAP_TEXTS
        rates = (format_percent(group[metric][name]["value"]) if has_enough else "-" for name in names)
        return [f"{group[label]:,}", *rates]

    rows = [
        [_shortened(group[kind]), *cells(group, "negative", "fpr"), *cells(group, "positive", "recall")]
        for group in listed
    ]
    title = f"Each {kind}'s harmless texts and the share of them flagged, and the same for its abusive texts"
    grid = Grid([kind, "harmless", *names, "abusive", *names], rows, title=title)
    n_left_out = len(groups) - len(listed)
    if not n_left_out:
        return grid, ""
    if not listed:
        return grid, f"No single {kind} has enough texts to be listed."
    left_out = f"1 rarer {kind} is" if n_left_out == 1 else f"{n_left_out:,} rarer {kind}s are"
    return grid, f"{left_out} not listed."


def group_grids(audit: dict[str, Any]) -> list[Grid]:
    """Return a table for each metric with every value of `group_column`, and then one with every term."""
    classifier, *others = audit["thresholds"]
    header = [classifier, *(title for name in others for title in (name, "difference (95% interval)"))]
    grids = []
    for kind in ("group", "term"):
        for metric, title in _GROUP_METRIC_TITLES.items():
            if not audit.get(f"{kind}s") or metric not in audit["identity"]:
                continue
            rows = [
                [
                    group[kind],
                    f"{group['negative']:,}",
                    f"{group['positive']:,}",
                    *_metric_cells(metric, group[metric]),
                ]
                for group in audit[f"{kind}s"]
            ]
            grids.append(Grid([kind, "harmless", "abusive", *header], rows, title=f"{title} for each {kind}"))
    return grids


def _stored_metrics(audit: dict[str, Any]) -> list[_Metric]:
    """Return the rows of the summary tables for which this audit has figures.

    An audit of the first release lacks some metrics, and one with no terms has only those of all texts.
    """
    return [
        metric
        for metric in _SUMMARY_METRICS
        if metric.key in audit.get(metric.group, ()) and (metric.group == "overall" or _has_terms(audit))
    ]


def _metric_cells(metric: str, figures: dict[str, dict[str, Any]]) -> list[str]:
    """Return the cells of one metric: the classifier's value, then each other's value and difference."""
    classifier, *others = figures.values()
    cells = [_format_value(metric, classifier)]
    for figure in others:
        cells += [_format_value(metric, figure), _format_difference(metric, figure)]
    return cells


def _format_value(metric: str, figure: dict[str, Any]) -> str:
    """Return a figure's value as text: three decimals for an AUC, and a percentage for a rate."""
    return format_number(figure["value"]) if metric.endswith("auc") else format_percent(figure["value"])


def _format_change(metric: str, change: float) -> str:
    """Return a change with its sign: three decimals for an AUC, and percentage points for a rate."""
    return f"{change:+z.3f}" if metric.endswith("auc") else f"{100 * change:+z.1f}"


def _format_interval(metric: str, figure: dict[str, Any]) -> str:
    """Return the interval of a figure's difference as "low to high", or "-" if it has none."""
    if figure["low"] is None:
        return "-"
    return f"{_format_change(metric, figure['low'])} to {_format_change(metric, figure['high'])}"


def _format_difference(metric: str, figure: dict[str, Any]) -> str:
    """Return a figure's difference, followed by its interval in brackets if it has one, or else "-"."""
    if figure["difference"] is None:
        return "-"
    difference = _format_change(metric, figure["difference"])
    return difference if figure["low"] is None else f"{difference} ({_format_interval(metric, figure)})"


def _shortened(name: str) -> str:
    """Return a group's name as it is safe to print, cut to the width of its column."""
    name = visible(name)
    return name if cell_len(name) <= _MAX_NAME_WIDTH else set_cell_size(name, _MAX_NAME_WIDTH - 3) + "..."


def _format_threshold(threshold: float) -> str:
    """Return a threshold as text, rounded down to six significant digits.

    Rounded up, it would lose the texts that tie with it.
    """
    return str(Context(prec=6, rounding=ROUND_FLOOR).create_decimal(repr(threshold)))
