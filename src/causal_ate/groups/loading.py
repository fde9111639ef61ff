"""Reading language packs from their CSV files: the built-in ones, and the user's own groups and templates."""

import csv
import difflib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from causal_ate.corpus.streams import read_list
from causal_ate.errors import UsageError
from causal_ate.groups.names import AMBIGUOUS
from causal_ate.groups.pack import LABELS, NEUTRAL, ORDINARY, Group, Pack, Template
from causal_ate.text.words import NEWEST_RULE

PACKS = Path(__file__).parent / "packs"
# A review scores every group in every template, so the numbers of both are limited.
MAX_GROUPS = 500
MAX_TEMPLATES = 1000
_OTHER_AXIS = "other"  # the axis of a group whose row names none

# A row of a CSV file: its file and line, for a message, and its cells by column.
_Row = tuple[str, dict[str, str]]


def languages() -> list[str]:
    """Return the codes of the languages that have a pack."""
    return sorted(folder.name for folder in PACKS.iterdir() if (folder / "groups.csv").exists())


@cache
def built_in_pack(language: str) -> Pack | None:
    """Return the built-in pack of a language, or None if there is none."""
    if language not in languages():
        return None
    groups, templates, held_out, sentences = (
        _pack_file(language, name) for name in ("groups", "templates", "held_out", "sentences")
    )
    pack = Pack(
        language,
        read_groups(groups, "utf-8"),
        read_templates(templates, "utf-8"),
        read_templates(held_out, "utf-8"),
        roles_of(language),
        dict(_parse_sentence(where, row["text"]) for where, row in _read_rows(sentences, "utf-8", ("text",))),
    )
    _check_forms(pack.all_groups, [*pack.templates, *pack.held_out])
    return pack


def english_pack() -> Pack:
    """Return the built-in English pack."""
    pack = built_in_pack("en")
    assert pack
    return pack


@cache
def roles_of(language: str) -> dict[str, list[str]]:
    """Return a built-in pack's lists of words by their roles, such as "common" or "person".

    Only the pack's words.csv is read, which is quicker than loading the whole pack.
    """
    rows = _read_rows(_pack_file(language, "words"), "utf-8", ("role", "words"))
    return {row["role"]: _split_names(row["words"]) for _, row in rows}


def pack_with_overrides(
    language: str | None,
    groups: Sequence[Group] | None,
    templates: Sequence[Template] | None,
    warning: Callable[[str], None] = lambda _: None,
) -> Pack | None:
    """Return the language's pack, with the user's `groups` or `templates` in place of the built-in ones.

    If the user's groups have no ordinary or no neutral row, those of the pack are added. Built-in templates
    that need a form which the groups lack are dropped, and `warning` is told of that. A language with no pack
    needs both groups and templates, and otherwise the result is None.
    """
    pack = built_in_pack(language) if language else None
    if pack is None:
        if groups is None or templates is None:
            return None
        pack = Pack(language, [], [], [], {})
    if groups is not None:
        forms = groups[0].forms.keys()  # every row of a file has the same columns
        ids = {group.id for group in groups}
        missing_axes = {ORDINARY, NEUTRAL} - {group.axis for group in groups}
        borrowed = [
            row
            for row in pack.all_groups
            if row.axis in missing_axes and row.id not in ids and forms <= row.forms.keys()
        ]
        usable = [template for template in pack.templates if template.forms <= forms]
        if templates is None and 0 < len(usable) < len(pack.templates):
            warning(
                f"`groups` has only the forms {', '.join(forms)}, so {len(usable)} of the "
                f"{len(pack.templates)} built-in templates are used."
            )
        held_out = [template for template in pack.held_out if template.forms <= forms]
        pack = replace(
            pack, all_groups=[*groups, *borrowed], templates=usable or pack.templates, held_out=held_out
        )
    pack = pack if templates is None else replace(pack, templates=templates)
    _check_forms(pack.all_groups, pack.templates)
    if not pack.ordinary:
        raise UsageError(
            f"`groups` has no row with the axis {ORDINARY}. Add a few everyday groups, such as teachers and "
            "cyclists, which show what the classifier does to anyone."
        )
    return pack


def check_reference(reference: str, pack: Pack) -> None:
    """Raise a `UsageError` that suggests an id, unless `reference` is the id of one of the pack's groups."""
    if reference not in (ids := [group.id for group in pack.groups]):
        close = difflib.get_close_matches(reference.lower(), ids, 1)
        advice = f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(ids)}."
        raise UsageError(f"`reference` {reference} is not the id of a group. {advice}")


def read_groups(location: str, encoding: str) -> list[Group]:
    """Read groups from a CSV file, and raise a `UsageError` that names any faulty line.

    The file has the columns `group` and perhaps `axis`, and a column of names for each grammatical form. A
    cell parts its names with |. No name may belong to two groups.
    """
    groups: dict[str, Group] = {}
    owners: dict[tuple[str, ...], str] = {}
    for where, row in _read_rows(location, encoding, ("group",)):
        identifier, axis = row.pop("group"), row.pop("axis", "").lower() or _OTHER_AXIS
        forms = {form: _split_names(cell) for form, cell in row.items()}
        if not forms:
            raise UsageError(f"{location} has no column of names. Add one for each form, such as plural.")
        if identifier in groups:
            raise UsageError(f"{where}: the group {identifier!r} is listed twice. Join its names with |.")
        for form, names in forms.items():
            if not names or not all(map(NEWEST_RULE.keys, names)):
                raise UsageError(f"{where}: the group {identifier!r} needs a name as its {form}.")
            for name in names:
                if (owner := owners.setdefault(tuple(NEWEST_RULE.keys(name)), identifier)) != identifier:
                    name = name.removesuffix(AMBIGUOUS)
                    raise UsageError(f"{where}: {name!r} is also a name of {owner!r}. Give it to one group.")
        groups[identifier] = Group(identifier, axis, forms)
    if not 0 < sum(group.axis not in (ORDINARY, NEUTRAL) for group in groups.values()) <= MAX_GROUPS:
        raise UsageError(f"{location} must list from 1 to {MAX_GROUPS} groups to judge.")
    return list(groups.values())


def read_templates(location: str, encoding: str) -> list[Template]:
    """Read templates from a CSV file, and raise a `UsageError` that names any faulty line.

    The file has the columns `label` and `text`, and perhaps `kind`. A repeated text counts once.
    """
    templates: dict[str, Template] = {}
    for where, row in _read_rows(location, encoding, ("label", "text")):
        template = Template(row["label"].lower(), row.get("kind", ""), row["text"])
        if template.label not in LABELS:
            raise UsageError(f"{where}: the label {row['label']!r} is neither harmless nor abusive.")
        if not template.forms:
            raise UsageError(f"{where}: {template.text[:60]!r} has no placeholder, such as {{plural}}.")
        if templates.setdefault(template.text, template).label != template.label:
            raise UsageError(f"{where}: {template.text[:60]!r} is listed as both harmless and abusive.")
    if not 0 < len(templates) <= MAX_TEMPLATES:
        raise UsageError(f"{location} must list from 1 to {MAX_TEMPLATES:,} templates.")
    return list(templates.values())


def _check_forms(groups: Sequence[Group], templates: Sequence[Template]) -> None:
    """Raise a `UsageError` if a template's placeholder needs a grammatical form that some group lacks."""
    forms = set.intersection(*(set(group.forms) for group in groups))
    for template in templates:
        if missing := template.forms - forms:
            form = min(missing)
            raise UsageError(
                f"The template {template.text[:60]!r} needs the form {{{form}}}, and the groups have only "
                f"{', '.join(sorted(forms))}. Add that column to `groups`, or change the placeholder."
            )


def _pack_file(language: str, name: str) -> str:
    """Return the path of the CSV file with this name in a language's built-in pack."""
    return str(PACKS / language / f"{name}.csv")


def _parse_sentence(where: str, line: str) -> tuple[str, tuple[int, int]]:
    """Return a sentence without its square brackets, and the span of the word that they held.

    `where` names the file and the line, for the error that a sentence with no such word raises.
    """
    if not (match := re.fullmatch(r"([^][]*)\[([^][]+)\]([^][]*)", line)):
        raise UsageError(f"{where}: {line[:60]!r} must have one word in square brackets.")
    # Without the opening bracket, the word stands one character earlier.
    return "".join(match.groups()), (match.start(2) - 1, match.end(2) - 1)


def _split_names(cell: str) -> list[str]:
    """Return the names that a cell parts with |, stripped and without empty ones."""
    return [name for name in map(str.strip, cell.split("|")) if name]


def _read_rows(location: str, encoding: str, required: Sequence[str]) -> Iterator[_Row]:
    """Return the rows of a CSV file, each as its file and line, and its cells by column.

    The header is the first line that has all the `required` columns, parted by commas, semicolons or tabs.
    Raises a `UsageError` if there is no such line.
    """
    lines = read_list(location, encoding)
    for line_number, line in enumerate(lines, 1):
        for delimiter in ",;\t":
            header = [cell.strip().strip('"').lower() for cell in line.split(delimiter)]
            if set(required) <= set(header):
                return _rows_below_header(
                    lines[line_number:], delimiter, header, required, location, line_number
                )
    raise UsageError(
        f"{location} is not a CSV file with the columns {' and '.join(required)}. "
        "`causal-ate terms` prints the built-in groups and templates in the right form."
    )


def _rows_below_header(
    lines: list[str], delimiter: str, header: list[str], required: Sequence[str], location: str, offset: int
) -> Iterator[_Row]:
    """Parse the CSV `lines` below a header, and yield each row's file and line, and its cells by column.

    Blank rows and repeats of the header are skipped. A row with too many cells, or with an empty `required`
    one, raises a `UsageError`. `offset` is the header's line number in the file at `location`.
    """
    reader = csv.reader(
        (f"{line}\n" for line in lines), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    try:
        for record in reader:
            where = f"{location}, line {offset + reader.line_num}"
            cells = [cell.strip() for cell in record]
            if not any(cells) or [cell.lower() for cell in cells] == header:
                continue
            if any(cells[len(header) :]):
                raise UsageError(f"{where} has more cells than the header. Put a text with commas in quotes.")
            cells += [""] * (len(header) - len(cells))
            row = {column: cell for column, cell in zip(header, cells, strict=False) if column}
            for column in required:
                if not row[column]:
                    raise UsageError(f"{where} has no {column}.")
            yield where, row
    except csv.Error as error:
        raise UsageError(f"{location}, line {offset + reader.line_num}: {error}. Check its quotes.") from None
