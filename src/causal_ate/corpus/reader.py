"""Opens a corpus: checks the start of every file, and divides the files or the frame into parts."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from causal_ate.corpus import columnar, folder_labels, streams
from causal_ate.corpus.columnar import parquet_parts
from causal_ate.corpus.contexts import with_contexts
from causal_ate.corpus.delimited import delimited_parts
from causal_ate.corpus.files import are_paths, expand_patterns, format_by_name, list_items
from causal_ate.corpus.frames import frame_of, frame_of_texts, frame_parts, refuse_file_options
from causal_ate.corpus.json_files import json_parts, starts_as_json
from causal_ate.corpus.options import ReadOptions
from causal_ate.corpus.parts import Part
from causal_ate.corpus.word_lists import abbreviated_list
from causal_ate.corpus.workbooks import is_workbook, workbook_parts
from causal_ate.errors import MissingColumnError, UsageError

PART_BYTES = 32 << 20


@dataclass(frozen=True)
class Corpus:
    """A corpus that has been checked and divided into parts, ready for workers to read."""

    parts: tuple[Part, ...]
    files: tuple[str, ...]  # empty for data in memory
    labelled: bool
    estimated_bytes: int
    notes: tuple[str, ...] = ()  # warnings for the user


def open_corpus(
    data: object, options: ReadOptions, part_bytes: int = PART_BYTES, output: str | None = None
) -> Corpus:
    """Check a corpus in any accepted form, and divide it into parts.

    Args:
        data: One path, a list of paths, a pandas, polars, Arrow or Hugging Face table, or an iterable of
            texts.
        options: The columns to read, and the layout of the files.
        part_bytes: The size to aim at for each part, where the format can be divided.
        output: The run's output folder, whose earlier results are not read as part of the corpus.
    """
    if isinstance(data, str | os.PathLike):
        return open_files([data], options, part_bytes, output)
    frame = frame_of(data, options)
    if frame is None:
        items = list_items(data)
        if are_paths(items):
            return open_files(items, options, part_bytes, output)
        frame = frame_of_texts("the list", items, options)
    refuse_file_options(frame.name, options)
    parts = with_contexts(frame_parts(frame, options, part_bytes), options)
    if not parts:
        raise UsageError(f"The corpus has no rows: {frame.name} is empty.")
    return Corpus(parts, (), parts[0].labelled, sum(part.estimated_bytes for part in parts))


def open_files(
    patterns: Sequence[str | os.PathLike[str]],
    options: ReadOptions,
    part_bytes: int = PART_BYTES,
    output: str | None = None,
) -> Corpus:
    """Check the files, folders and globs in `patterns`, and divide them into the parts of a corpus.

    The other parameters are those of `open_corpus`. Unlike that function, this never takes a string for a
    text.
    """
    names = [os.fsdecode(pattern) for pattern in patterns]
    files, left_out = expand_patterns(names, output)
    parts = with_contexts(_parts_of_all(files, options, part_bytes), options)
    if not parts:
        raise UsageError(f"The corpus has no rows: {', '.join(names[:3])} is empty.")
    file_by_labelled = {part.labelled: part.file for part in reversed(parts)}
    if len(file_by_labelled) > 1:
        raise UsageError(
            f"{file_by_labelled[True]} has the column {options.label_column!r}, but "
            f"{file_by_labelled[False]} does not. All files must have the `label_column`, or none."
        )
    notes = []
    if left_out:
        left_out_names = [os.path.basename(file) for file in left_out]
        notes.append(
            f"These files are not corpus data, and were left out: {abbreviated_list(left_out_names)}"
        )
    notes.extend(dict.fromkeys(note for part in parts for note in part.notes))
    size = sum(part.estimated_bytes for part in parts)
    return Corpus(parts, files, parts[0].labelled, size, tuple(notes))


def _parts_of_all(files: Sequence[str], options: ReadOptions, part_bytes: int) -> list[Part]:
    """Return the parts of all `files`, with any columns that their partition folders supply.

    If the format is "texts", each file is read as one text.
    """
    if options.format == "texts":
        return folder_labels.whole_file_parts(files, options)
    try:
        return [
            part
            for file in files
            for part in folder_labels.with_partitions(
                file, options, partial(_parts_of_file, file, part_bytes)
            )
        ]
    except MissingColumnError as error:
        if not folder_labels.looks_like_whole_files(files):
            raise
        raise UsageError(
            "If each of these .txt files is one text, and its folder's name is its label, pass "
            f"`format='texts'`. As a table, {error}"
        ) from error


def _parts_of_file(file: str, part_bytes: int, options: ReadOptions) -> list[Part]:
    """Detect the format of `file`, and return its parts from that format's reader."""
    format = _detect_format(file, options)
    if options.sheet is not None and format != "workbook":
        raise UsageError(f"`sheet` is for a workbook, and {file} is not one. Leave it out.")
    if format == "workbook":
        return workbook_parts(file, options, part_bytes)
    if format in (None, "csv", "tsv"):
        return delimited_parts(file, format, options)
    if options.columns is not None:
        raise UsageError(
            f"`columns` is for CSV and TSV files with no header, but {file} is {format}. "
            f"Choose its fields with {' and '.join(f'`{column.keyword}`' for column in options.wanted)}."
        )
    if format == "arrow":
        return columnar.arrow_parts(file, options)
    if format == "parquet":
        return parquet_parts(file, options, part_bytes)
    return json_parts(file, options, part_bytes)


def _detect_format(file: str, options: ReadOptions) -> str | None:
    """Return the format of `file`, or None for delimited text whose name does not say which kind.

    The first bytes of a binary format decide, then the `format` setting, then the file's extension, and last
    the start of its text.
    """
    if is_workbook(file):
        return "workbook"
    # Do not decompress: a Parquet file that compresses its own pages is often named a.parquet.gz.
    with streams.open_stored(file) as stream:
        start = stream.read(8)
    if start.startswith(columnar.PARQUET_MAGIC):
        return "parquet"
    if start.startswith((columnar.ARROW_FILE_MAGIC, columnar.ARROW_STREAM_MAGIC)):
        return "arrow"
    declared = options.format or format_by_name(file)
    if declared in ("parquet", "arrow") and (ending := streams.compression_of(file)):
        raise UsageError(f"{file} is a {declared.title()} file inside {ending}. Unpack it.")
    # Many web pages export delimited text with an Excel extension.
    if declared in (None, "workbook"):
        return "json" if options.columns is None and starts_as_json(file, options.encoding) else None
    return declared
