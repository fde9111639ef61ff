"""A repair's record in plain sentences and tables."""

from collections.abc import Iterator
from typing import Any

from causal_ate.corpus.word_lists import some
from causal_ate.repairs import verdicts
from causal_ate.repairs.verdicts import CAP, CONSTANT, DELETION, MODEL
from causal_ate.text import rendering
from causal_ate.text.display import number, percent
from causal_ate.text.rendering import Block, Grid, Sentences
from causal_ate.verdicts import Verdict

_SHOWN_ROWS, _FIGURES_ACROSS = 8, 3
_METHODS = {CAP: "The cap", MODEL: "The model", CONSTANT: "One constant", DELETION: "Deleting"}
_FIGURES = {
    "probes": "harmless probes flagged",
    "abuse": "abusive probes caught",
    "worst_group": "for the worst group",
    "identity_recall": "abuse with a term caught",
    "identity_auc": "AUC with a term",
    "word_recall": "with a repaired word, caught",
    "identity_flagged": "texts with a term flagged",
    "identity_fpr": "harmless mentions flagged",
    "decisions_kept": "other decisions kept",
    "recall": "all abuse caught",
    "others_fpr": "other harmless texts flagged",
    "auc": "AUC",
}


def as_text(record: dict[str, Any], cap: str | None, model: str | None) -> str:
    return rendering.as_text(_blocks(record, cap, model))


def as_html(record: dict[str, Any], cap: str | None, model: str | None) -> str:
    return rendering.as_html(_blocks(record, cap, model))


def _blocks(record: dict[str, Any], cap: str | None, model: str | None) -> Iterator[Block]:
    """Describe a repair for the renderer. `cap` and `model` are the folders of what it made."""
    for stored in record["targets"]:
        found = _from_format_1(stored) if record["format_version"] == 1 else stored
        names = _METHODS | ({CAP: "The floor and cap"} if found.get("floor") else {})
        for method, verdict in {} if found.get("reason") else found["verdicts"].items():
            yield Sentences(list(_headline(found, names[method], method, verdict)))
        yield Sentences(list(_explanation(found, bool(record.get("settings", {}).get("words")))))
        keys = [key for key in _FIGURES if found["figures"].get(key, {}).get("texts")]
        for start in range(0, len(keys), _FIGURES_ACROSS):
            note = "" if start else "In brackets is the 95% interval of the change from the old classifier."
            yield Grid(*_compared(found["figures"], keys[start : start + _FIGURES_ACROSS], names), title=note)
        if curve := found["curve"]:
            keys = [key for key in keys if key in curve[0] and key != "worst_group"][:_FIGURES_ACROSS]
            rows = [[f"{each['strength']:g}", *(_value(key, each[key]) for key in keys)] for each in curve]
            header = ["strength", *(_FIGURES[key] for key in keys)]
            yield Grid(header, rows, title="The cap at other strengths:")
        if words := found["words"][:_SHOWN_ROWS]:
            rows = [[each["word"], *(str(each[key]) for key in ("probes", "old", "new"))] for each in words]
            yield Grid(["word", "probes", "flagged before", "flagged now"], rows)
        yield _by_group(found.get("groups", []), names[CAP])
    counts = record["counts"]
    sentences = [f"Of {counts['texts']:,} texts, {counts['held_out']:,} were held out for these figures."]
    sentences += [f"The {name} is in {each}." for name, each in (("cap", cap), ("model", model)) if each]
    yield Sentences(sentences[not counts["texts"] :])


def _of(found: dict[str, Any]) -> str:
    return f" of {found['target']}" if found["target"] else ""


def _headline(found: dict[str, Any], name: str, method: str, verdict: str) -> Iterator[str]:
    """Give the verdict, and then the gain and the price side by side."""
    figures = found["figures"]

    def change(key: str) -> str | None:
        if not figures.get(key, {}).get("texts"):
            return None
        return f"from {_value(key, figures[key]['old'])} to {_value(key, figures[key][method]['value'])}"

    def clauses(**names: str) -> str:
        return ", ".join(f"{text} went {change(key)}" for key, text in names.items() if change(key))

    opening = f"{name}{_of(found)} {'is unproven' if verdict == Verdict.TOO_FEW else verdict}"
    probed = clauses(probes="harmless probes flagged", abuse="abusive ones caught")
    sentences = [f"{opening}: {probed}." if probed else f"{opening}."]
    if change("worst_group"):
        worst = figures["worst_group"]
        sentences.append(
            f"The least caught for any group went from {percent(worst['old'])} ({worst['old_group']}) to "
            f"{percent(worst[method]['value'])} ({worst[method]['group']})."
        )
    if real := clauses(
        identity_fpr="harmless ones flagged", identity_recall="abuse caught", identity_auc="AUC"
    ):
        sentences.append(f"Among your held-out texts with a term, {real}.")
    if change("identity_flagged"):
        flagged = figures["identity_flagged"]
        moves = flagged[method]
        counts = (
            f": {moves['rises']:,} gained a flag and {moves['falls']:,} lost one" if "rises" in moves else ""
        )
        sentences.append(
            f"Of {flagged['texts']:,} real texts with a term, the share flagged went "
            f"{change('identity_flagged')}{counts}."
        )
    elif not real:
        sentences.append("No held-out text of yours has a term, so the change among real texts is unknown.")
    yield " ".join(sentences)
    if verdict == Verdict.COSTLY:
        yield from (f"{cost[0].upper()}{cost[1:]}." for cost in verdicts.costs(figures, method))
        remedy = "Try a lower strength" + (", or no floor" if found.get("floor") else "")
        yield f"{remedy}. If you accept this price, load the repair from its folder `failed`."
    elif verdict == Verdict.NO_HELP and not found.get("notes"):
        yield "That is no clear gain, so keep the old classifier or try a higher strength."
    elif verdict == Verdict.TOO_FEW:
        yield "Too few harmless texts were held out to judge by."


def _explanation(found: dict[str, Any], has_words: bool) -> Iterator[str]:
    """Say what was repaired, or why nothing was."""
    notes = found.get("notes", [])
    if reason := found.get("reason"):
        yield f"The repair{_of(found)} cannot be judged, because {reason}."
        return
    if not found["verdicts"]:
        cause = "no word is at fault" if has_words else "the review shows no group that it could help"
        yield f"The repair{_of(found)} did not help{'' if notes else f': {cause}'}. Nothing was changed."
        yield from notes
        return
    yield from notes
    if Verdict.UNPRICED in found["verdicts"].values():
        yield (
            "Its recall on real abuse that names a term is unknown. That takes labels, and ten or more such "
            "texts among those held out."
        )
    if found["words"]:
        yield f"The repaired words are {some([each['word'] for each in found['words']])}."
    if floor := found.get("floor"):
        yield f"The reference is {floor['reference']}, whose scores are a floor for {some(floor['groups'])}."
    if capped := found.get("capped"):
        yield f"Scores are capped for {some(capped)}."
    is_same = found["threshold"] == found["flag_at"]
    yield f"Flag from {found['threshold']:g}{', as before' if is_same else ''}."


def _by_group(groups: list[dict[str, Any]], name: str) -> Grid:
    def shares(counts: dict[str, int]) -> list[str]:
        return [
            percent(counts[key] / counts["probes"] if counts["probes"] else None) for key in ("old", "new")
        ]

    def change(row: dict[str, Any]) -> int:
        return sum(abs(row[side]["new"] - row[side]["old"]) for side in ("harmless", "abusive"))

    changed = sorted(filter(change, groups), key=change, reverse=True)[:_SHOWN_ROWS]
    rows = [[row["group"], *shares(row["harmless"]), *shares(row["abusive"])] for row in changed]
    header = ["group", "harmless flagged before", "now", "abuse caught before", "now"]
    return Grid(header, rows, title=f"The groups that change most under {name.lower()}:")


def _compared(
    figures: dict[str, Any], keys: list[str], names: dict[str, str]
) -> tuple[list[str], list[list[str]]]:
    rows = [
        ["Distinct texts", *(f"{figures[key]['texts']:,}" for key in keys)],
        ["Untouched", *(_value(key, figures[key]["old"]) for key in keys)],
    ]
    for method, name in names.items():
        if method in figures[keys[0]]:
            rows.append([name, *(_cell(key, figures[key][method]) for key in keys)])
    return ["", *(_FIGURES[key] for key in keys)], rows


def _value(key: str, value: float | None) -> str:
    return number(value) if key.endswith("auc") else percent(value)


def _cell(key: str, figure: dict[str, Any]) -> str:
    if figure.get("low") is None:
        return _value(key, figure["value"])
    low, high = (
        f"{each:+z.3f}" if key.endswith("auc") else f"{100 * each:+z.1f}"
        for each in (figure["low"], figure["high"])
    )
    return f"{_value(key, figure['value'])} ({low} to {high})"


def _from_format_1(found: dict[str, Any]) -> dict[str, Any]:
    """Those repairs made only a model, and had no probes."""
    figures = {
        key: {"texts": each["texts"], "old": each.get("old", 1.0), MODEL: {"value": each["new"]}}
        for key, each in found.items()
        if key in _FIGURES
    }
    for key, group in (("auc", found["audit"]["overall"]), ("identity_auc", found["audit"]["identity"])):
        old, new = group["auc"]["classifier"]["value"], group["auc"]["candidate"]
        figures[key] = {"texts": (old is not None) * (group["positive"] + group["negative"]), "old": old}
        figures[key][MODEL] = new
    return found | {"figures": figures, "verdicts": {MODEL: found["verdict"]}, "curve": [], "words": []}
