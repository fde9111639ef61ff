"""The report's next steps: a repair, its price, and a check of the result. The commands run as written."""

import shlex
from typing import Any, NamedTuple

from causal_ate.classifiers.opening import is_fitted_on_corpus, kind_of, recorded_kind
from causal_ate.findings.group_summary import ReviewSummary, why_not_reviewed
from causal_ate.findings.terms import is_english
from causal_ate.groups import loading
from causal_ate.report.word_summary import without_folders
from causal_ate.settings.builds import DEFAULT_MLM, ProbeSettings
from causal_ate.table.store import Store

# A command names the corpus's own files only if it has at most this many.
_MAX_FILES = 5
_DEFAULT_FLAG_AT = 0.5
_PRICE = (
    "A repair has a price: a classifier that raises fewer false alarms usually misses more abuse too. The "
    "repair measures both, so read its figures before you use it."
)


class Step(NamedTuple):
    """One step for the reader: what to do, and any shell commands that do it."""

    text: str
    commands: list[str]


class _Corpus(NamedTuple):
    """How the steps' commands get their corpus."""

    steps: list[Step]  # what the reader must do first to provide it, if anything
    files: list[str]
    settings: dict[str, Any]  # those that read the files, and the masked LM, by keyword


def next_steps(table: Store, stem: str, marked_file: str, may_name_files: bool) -> list[Step]:
    """Return the steps that repair the table's classifier and check the result.

    If no command can do that for this classifier, a single step says what to do instead.

    Args:
        table: The table that the report is about.
        stem: The start of the name of each file and folder that the steps make.
        marked_file: The file in which the reader saves the words that they marked wrong.
        may_name_files: Whether the commands may give the names of the corpus's files.
    """
    settings, kind = table.manifest["settings"], recorded_kind(table.manifest)
    is_reviewed = not why_not_reviewed(table)
    if is_fitted_on_corpus(kind):
        text = (
            "This classifier exists only in its table, so it cannot be repaired. To test a model of your "
            "own, name it with --classifier in causal-ate probe."
        )
        return [Step(text, [])]
    # A repair takes no context, and a table does not record all that a server or a guard needs.
    if any(map(settings.get, ("context_column", "api", "answers"))):
        words = "" if is_reviewed else f", and with {marked_file} as the words"
        text = (
            f"Probe this classifier with the corpus and the settings of this table{words}. Do the same for "
            "the next model, and give both folders to causal-ate compare --fail-on-growth."
        )
        return [Step(text, [])]
    if kind_of(settings["classifier"], kind.options) is not kind:
        text = (
            "The classifier was given as an object in Python, so go on there. Give it and your corpus to "
            f'causal_ate.repair, which takes words="{marked_file}". {_PRICE} Then probe the classifier '
            "before and after, and check both tables with causal_ate.compare."
        )
        return [Step(text, [])]

    model: dict[str, Any] = {
        "classifier": _in_current_folder(settings["classifier"]),
        "target": settings["target"],
        "activation": settings["activation"] if "activation" in kind.options or kind.gives_scores else None,
        "flag_at": _unless_default(settings.get("flag_at"), _DEFAULT_FLAG_AT),
        "language": settings.get("language"),
    }
    # The files of a mixed corpus have texts of other languages too, which a repair must not be given.
    is_mixed = bool(table.manifest["counts"].get("other_language"))
    steps, files, reading = _corpus_for_commands(table, stem, may_name_files and not is_mixed)
    if is_mixed:
        steps.append(Step(f"In that file, keep only the texts whose language is {settings['language']}.", []))
    probing = model | {key: reading[key] for key, _ in ProbeSettings.declared() if key in reading}
    if not is_reviewed and (is_english(table) or settings.get("language") in loading.languages()):
        folder = f"{stem}-groups"
        commands = [_command("probe", *files, **probing, output=folder), _command("report", folder)]
        steps.append(Step("Review every group, for missed abuse as well as false alarms.", commands))

    if is_reviewed:
        repairing: dict[str, Any] = {}
        text = f"Repair the classifier. To repair only the words that you marked, add --words {marked_file}."
        record = ReviewSummary(table).record
        if record["is_reference_given"]:
            probing["reference"] = record["reference"]
        for keyword in record["own_files"]:
            probing[keyword] = repairing[keyword] = f"{stem}-{keyword}.csv"
            steps.append(Step(f"Save the {keyword} that this table was given as {probing[keyword]}.", []))
    else:
        repairing, text = {"words": marked_file}, "Repair the classifier for the words that you marked wrong."
        probing |= repairing
    before, repaired, after = (f"{stem}-{name}" for name in ("before", "repaired", "after"))
    repair = _command("repair", *files, **model | reading | repairing, output=repaired)
    probing_repaired = probing | {"classifier": f"{repaired}+{model['classifier']}"}
    checks = [
        _command("probe", *files, **probing, output=before),
        _command("probe", *files, **probing_repaired, output=after),
        _command("compare", before, after, fail_on_growth=True),
    ]
    check = (
        "Check the result, by testing the classifier without and with the repair. The last command fails "
        "unless it can show that nothing got worse. A pass does not mean that every fault is gone."
    )
    return [*steps, Step(f"{text} {_PRICE}", [repair]), Step(check, checks)]


def _corpus_for_commands(table: Store, stem: str, may_name_files: bool) -> _Corpus:
    """Return the corpus for the steps' commands, with the settings that read it.

    That is the table's own files, if `may_name_files` and they are few and have different names. Otherwise a
    step asks the reader to save their texts in a file whose name begins with `stem`.
    """
    manifest = table.manifest
    settings = manifest["settings"]
    reading: dict[str, Any] = {"mlm": None}
    if settings["mlm"]:
        reading["mlm"] = _unless_default(_in_current_folder(settings["mlm"]), DEFAULT_MLM)
    files = [_in_current_folder(location) for location in manifest["input"].get("files", [])]
    if may_name_files and 0 < len(set(files)) == len(files) <= _MAX_FILES:
        reading |= manifest["input"].get("reading", {}) | {
            "text_column": _unless_default(settings["text_column"], "text"),
            "label_column": _unless_default(settings["label_column"], "label"),
            "no_labels": manifest["counts"]["positive"] is None,
            "positive": settings["positive"],
            "negative": settings["negative"],
            "threshold": settings["threshold"],
        }
        if columns := reading.get("columns"):
            reading["columns"] = ",".join(columns)
        return _Corpus([], files, reading)
    file = f"{stem}-texts.csv"
    text = (
        f"Save your own texts as {file}, in a column named text. If you have labels, add a column named "
        "label, with 1 for abuse and 0 for the rest. The price of a repair is measured on these texts."
    )
    return _Corpus([Step(text, [])], [file], reading)


def _unless_default(value: object, default: object) -> object:
    """Return the value, or None if it equals the default, so that a command leaves its flag out."""
    return None if value == default else value


def _in_current_folder(location: str) -> str:
    """Return a path as "./" and its last part. A name that is not a path, such as a model's id, is kept."""
    name = without_folders(location)
    return name if name == location else f"./{name}"


def _command(*words: str, **flags: Any) -> str:
    """Return a `causal-ate` command line, quoted for a shell, with these words and then these flags.

    A flag whose value is True stands alone, one with None or False is left out, and one with a list is
    repeated for each item.
    """
    parts = ["causal-ate", *words]
    for keyword, setting in flags.items():
        flag = f"--{keyword.replace('_', '-')}"
        for value in setting if isinstance(setting, list) else [setting]:
            if value is True:
                parts.append(flag)
            elif value is not None and value is not False:
                # On its own, a value that begins with a dash would be read as another flag.
                parts += [f"{flag}={value}"] if str(value).startswith("-") else [flag, str(value)]
    return shlex.join(parts)
