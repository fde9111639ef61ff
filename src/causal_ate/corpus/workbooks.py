"""Reads Excel and OpenDocument workbooks."""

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

_XLS_MAGIC = b"\xd0\xcf\x11\xe0"
# The newer formats are zip archives, each of which holds one of these files.
_WORKBOOK_MEMBERS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
# There is a limit because a sheet is loaded whole.
_MAX_UNPACKED_BYTES = 1 << 30

_Rows = list[list[Any]]


def is_workbook(file: str) -> bool:
    """Return whether the content of `file` is an Excel or OpenDocument workbook, whatever its name.

    A workbook that unpacks to more than 1 GiB raises a UsageError.
    """
    with storage.open_binary(file) as stream:
        start = stream.read(4)
        if not start.startswith(b"PK"):
            return start == _XLS_MAGIC
        try:
            members = zipfile.ZipFile(stream).infolist()
        except zipfile.BadZipFile:
            return False
    if _WORKBOOK_MEMBERS.isdisjoint(member.filename for member in members):
        return False
    if sum(member.file_size for member in members) > _MAX_UNPACKED_BYTES:
        raise UsageError(f"{file} unpacks to more than the limit of 1 GiB for a workbook. Save it as CSV.")
    return True


def workbook_parts(file: str, options: ReadOptions, part_bytes: int) -> list[Part]:
    """Load the sheet that has the text column, and divide its rows into parts of about `part_bytes` bytes.

    An empty workbook gives no part. If several sheets have the text column, the user must choose one.
    """
    sheets = dict(_read_sheets(file, options.sheet))
    data_starts = {name: _first_data_row(rows, options) for name, rows in sheets.items()}
    with_texts = [name for name, start in data_starts.items() if start is not None]
    if len(with_texts) > 1:
        raise UsageError(f"{file} has texts on several sheets: {', '.join(with_texts)}. Choose with `sheet`.")
    if not sheets:
        return []
    name = with_texts[0] if with_texts else next(iter(sheets))
    rows, start = sheets[name], data_starts[name]
    if start is None:
        # Take the first filled row for the header, so that the missing column's error lists its cells.
        start = 1 + next(index for index, row in enumerate(rows) if any(map(_cell_text, row)))
    names = list(options.columns or map(_cell_text, rows[start - 1]))
    if len(names) != len(rows[0]):
        raise UsageError(
            f"`columns` names {len(names)} columns, but {file} has {len(rows[0])}. Name every one."
        )
    body = rows[start:]
    frame = Frame(f"{file}, sheet {name}", names, lambda index: (_cell_text(row[index]) for row in body))
    return frame_parts(frame, replace(options, columns=None), part_bytes, first_row=start + 1)


def _read_sheets(file: str, wanted: str | None) -> Iterator[tuple[str, _Rows]]:
    """Yield the name and rows of each sheet that is not empty, or only of the sheet called `wanted`."""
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
            if any(_cell_text(cell) for row in rows for cell in row):
                yield name, rows
    except python_calamine.CalamineError as error:
        raise UsageError(
            f"{file} is not a readable workbook ({error}). Save it again, with no password."
        ) from error


def _first_data_row(rows: _Rows, options: ReadOptions) -> int | None:
    """Return the index of the row below a sheet's header, or None if no early row names the text column.

    Titles may precede the header. Of the rows that name the text column, it is the one that names the most
    wanted columns. If the user named the columns, there is no header and the result is 0.
    """
    if options.columns:
        return 0
    wanted = {name_key(column.name) for column in options.wanted}
    matches = [wanted.intersection(name_key(_cell_text(cell)) for cell in row) for row in rows[:HEAD_LINES]]
    candidates = [index for index, names in enumerate(matches) if name_key(options.text_column) in names]
    if not candidates:
        return None
    return 1 + max(candidates, key=lambda index: len(matches[index]))


def _cell_text(cell: Any) -> str:
    """Return a cell as a string, with 1.0 written as "1", since a workbook stores integers as floats."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
