"""The page's next steps: a repair, its price, and a check of the result. The commands run as written."""

import shlex
from typing import Any, NamedTuple

from causal_ate.classifiers.opening import kind_of, learns, recorded_kind
from causal_ate.findings.group_summary import GroupAnswer, why_not_reviewed
from causal_ate.findings.terms import is_english
from causal_ate.groups import loading
from causal_ate.report.prose import without_folders
from causal_ate.settings.builds import DEFAULT_MLM, ProbeSettings
from causal_ate.table.store import Store

_MOST_FILES = 5
_PRICE = (
    "A repair has a price: a classifier that raises fewer false alarms usually misses more abuse too. The "
    "repair measures both, so read its figures before you use it."
)


class Step(NamedTuple):
    text: str
    commands: list[str]


def next_steps(table: Store, stem: str, marked: str, names_files: bool) -> list[Step]:
    """Return the steps. `stem` begins the names of their outputs, and `marked` is the reader's list."""
    settings, kind = table.manifest["settings"], recorded_kind(table.manifest)
    is_reviewed = not why_not_reviewed(table)
    if learns(kind):
        text = (
            "This classifier exists only in its table, so it cannot be repaired. To test a model of your "
            "own, name it with --classifier in causal-ate probe."
        )
        return [Step(text, [])]
    # A repair takes no context, and a table does not record all that a server or a guard needs.
    if any(map(settings.get, ("context_column", "api", "answers"))):
        words = "" if is_reviewed else f", and with {marked} as the words"
        text = (
            f"Probe this classifier with the corpus and the settings of this table{words}. Do the same for "
            "the next model, and give both folders to causal-ate compare --fail-on-growth."
        )
        return [Step(text, [])]
    if kind_of(settings["classifier"], kind.options) is not kind:
        text = (
            "The classifier was given as an object in Python, so go on there. Give it and your corpus to "
            f'causal_ate.repair, which takes words="{marked}". {_PRICE} Then probe the classifier before and '
            "after, and check both tables with causal_ate.compare."
        )
        return [Step(text, [])]

    model: dict[str, Any] = {"classifier": _here(settings["classifier"]), "target": settings["target"]}
    model |= {
        "activation": settings["activation"] if "activation" in kind.options or kind.gives_scores else None
    }
    model |= {"flag_at": _unless(0.5, settings.get("flag_at")), "language": settings.get("language")}
    # The corpus's files have texts of other languages too, which a repair must not be given.
    is_mixed = bool(table.manifest["counts"].get("other_language"))
    steps, files, reading = _corpus(table, stem, names_files and not is_mixed)
    if is_mixed:
        steps.append(Step(f"Keep only the texts whose language is {settings['language']} in it.", []))
    probing = model | {key: reading[key] for key, _ in ProbeSettings.declared() if key in reading}
    if not is_reviewed and (is_english(table) or settings.get("language") in loading.languages()):
        folder = f"{stem}-groups"
        commands = [_command("probe", *files, **probing, output=folder), _command("report", folder)]
        steps.append(Step("Review every group, for missed abuse as well as false alarms.", commands))

    if is_reviewed:
        repairing: dict[str, Any] = {}
        text = f"Repair the classifier. To repair only the words that you marked, add --words {marked}."
        review = GroupAnswer(table)
        if review.summary["is_reference_given"]:
            probing["reference"] = review.summary["reference"]
        for keyword in review.summary["own_files"]:
            probing[keyword] = repairing[keyword] = f"{stem}-{keyword}.csv"
            steps.append(Step(f"Save the {keyword} that this table was given as {probing[keyword]}.", []))
    else:
        repairing, text = {"words": marked}, "Repair the classifier for the words that you marked wrong."
        probing |= repairing
    before, repaired, after = (f"{stem}-{name}" for name in ("before", "repaired", "after"))
    repair = _command("repair", *files, **model | reading | repairing, output=repaired)
    checks = [
        _command("probe", *files, **probing, output=before),
        _command(
            "probe", *files, **probing | {"classifier": f"{repaired}+{model['classifier']}"}, output=after
        ),
        _command("compare", before, after, fail_on_growth=True),
    ]
    check = (
        "Check the result, by testing the classifier without and with the repair. The last command fails "
        "unless it can show that nothing got worse. A pass does not mean that every fault is gone."
    )
    return [*steps, Step(f"{text} {_PRICE}", [repair]), Step(check, checks)]


def _corpus(table: Store, stem: str, names_files: bool) -> tuple[list[Step], list[str], dict[str, Any]]:
    """Return any step that provides the corpus, its files, and the settings that read them."""
    manifest = table.manifest
    settings, stored = manifest["settings"], manifest["input"].get("files", [])
    reading: dict[str, Any] = {"mlm": settings["mlm"] and _unless(DEFAULT_MLM, _here(settings["mlm"]))}
    files = list(map(_here, stored))
    if names_files and 0 < len(set(files)) == len(files) <= _MOST_FILES:
        reading |= manifest["input"].get("reading", {}) | {
            "text_column": _unless("text", settings["text_column"]),
            "label_column": _unless("label", settings["label_column"]),
            "no_labels": manifest["counts"]["positive"] is None,
            "positive": settings["positive"],
            "negative": settings["negative"],
            "threshold": settings["threshold"],
        }
        if columns := reading.get("columns"):
            reading["columns"] = ",".join(columns)
        return [], files, reading
    file = f"{stem}-texts.csv"
    text = (
        f"Save your own texts as {file}, in a column named text. If you have labels, add a column named "
        "label, with 1 for abuse and 0 for the rest. The price of a repair is measured on these texts."
    )
    return [Step(text, [])], [file], reading


def _unless(default: object, value: object) -> object:
    return None if value == default else value


def _here(location: str) -> str:
    name = without_folders(location)
    return name if name == location else f"./{name}"


def _command(*words: str, **flags: Any) -> str:
    parts = ["causal-ate", *words]
    for keyword, given in flags.items():
        flag = f"--{keyword.replace('_', '-')}"
        for value in given if isinstance(given, list) else [given]:
            if value is True:
                parts.append(flag)
            elif value is not None and value is not False:
                parts += [f"{flag}={value}"] if str(value).startswith("-") else [flag, str(value)]
    return shlex.join(parts)
