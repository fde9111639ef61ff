"""Excel and OpenDocument workbooks."""

import zipfile
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from causal_ate.corpus.delimited import HEAD_LINES
from causal_ate.corpus.frames import Frame, frame_parts
from causal_ate.corpus.options import ReadOptions, name_key
from causal_ate.corpus.parts import Part
from causal_ate.errors import UsageError
from causal_ate.runtime import storage

_OLD_MAGIC = b"\xd0\xcf\x11\xe0"
_MEMBERS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
# A sheet is loaded whole.
_MOST_UNPACKED_BYTES = 1 << 30

_Rows = list[list[Any]]


def is_workbook(file: str) -> bool:
    with storage.open_binary(file) as stream:
        start = stream.read(4)
        if not start.startswith(b"PK"):
            return start == _OLD_MAGIC
        try:
            members = zipfile.ZipFile(stream).infolist()
        except zipfile.BadZipFile:
            return False
    if _MEMBERS.isdisjoint(member.filename for member in members):
        return False
    if sum(member.file_size for member in members) > _MOST_UNPACKED_BYTES:
        raise UsageError(f"{file} unpacks to more than the limit of 1 GiB for a workbook. Save it as CSV.")
    return True


def workbook_parts(file: str, options: ReadOptions, part_bytes: int) -> list[Part]:
    sheets = dict(_sheets(file, options.sheet))
    headers = {name: _header(rows, options) for name, rows in sheets.items()}
    fitting = [name for name, place in headers.items() if place is not None]
    if len(fitting) > 1:
        raise UsageError(f"{file} has texts on several sheets: {', '.join(fitting)}. Choose with `sheet`.")
    if not sheets:
        return []
    name = (fitting or list(sheets))[0]
    rows, place = sheets[name], headers[name]
    if place is None:  # the message will list the first row's cells
        place = next(place for place, row in enumerate(rows) if any(map(_spelt, row)))
    names, body = list(options.columns or map(_spelt, rows[place])), rows[place + 1 :]
    if len(names) != len(rows[0]):
        raise UsageError(
            f"`columns` names {len(names)} columns, but {file} has {len(rows[0])}. Name every one."
        )
    frame = Frame(f"{file}, sheet {name}", names, lambda index: (_spelt(row[index]) for row in body))
    return frame_parts(frame, replace(options, columns=None), part_bytes, first_row=place + 2)


def _sheets(file: str, wanted: str | None) -> Iterator[tuple[str, _Rows]]:
    """Those that are not empty."""
    import python_calamine

    try:
        with storage.open_binary(file) as stream:
            workbook = python_calamine.load_workbook(stream)
        if wanted is not None and wanted not in workbook.sheet_names:
            raise UsageError(
                f"{file} has no `sheet` {wanted!r}. Choose from: {', '.join(workbook.sheet_names)}."
            )
        for name in workbook.sheet_names if wanted is None else [wanted]:
            rows = workbook.get_sheet_by_name(name).to_python(skip_empty_area=False)
            if any(_spelt(cell) for row in rows for cell in row):
                yield name, rows
    except python_calamine.CalamineError as error:
        raise UsageError(
            f"{file} is not a readable workbook ({error}). Save it again, with no password."
        ) from error


def _header(rows: _Rows, options: ReadOptions) -> int | None:
    """The place of the row that names the text column, which titles may precede."""
    if options.columns:
        return -1
    wanted = {name_key(column.name) for column in options.wanted}
    named = [wanted.intersection(name_key(_spelt(cell)) for cell in row) for row in rows[:HEAD_LINES]]
    places = [place for place, found in enumerate(named) if name_key(options.text_column) in found]
    return max(places, key=lambda place: len(named[place]), default=None)


def _spelt(cell: Any) -> str:
    """A workbook has no whole numbers."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
