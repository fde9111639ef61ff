"""Corpora whose folders' names are their labels."""

import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from urllib.parse import unquote

from causal_ate.corpus.frames import frame_of_texts
from causal_ate.corpus.options import LABEL_KEYWORD, ReadOptions, name_key
from causal_ate.corpus.parts import Part
from causal_ate.corpus.rows import MAX_TEXT_CHARS, Rejected, Row, checked_row
from causal_ate.corpus.streams import decoded_lines
from causal_ate.errors import MissingColumnError
from causal_ate.runtime import storage

# Only the folders right around a file count.
_PARTITION = re.compile(r"(?<=/)([^/=]+)=([^/]*)(?=(?:/[^/=]+=[^/]*)*/[^/]*$)")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_FILES_IN_A_PART = 1000


@dataclass(frozen=True)
class PartitionPart(Part):
    """A part of a file under a folder such as `label=1`, whose writer took that column out."""

    inner: Part
    label: str | None
    extras: tuple[str | None, ...]  # None for a column that the file has

    def read(self) -> Iterator[Row | Rejected]:
        return self.spelt_as(())

    def spelt_as(self, labels: tuple[str, ...]) -> Iterator[Row | Rejected]:
        for row in self.inner.spelt_as(labels):
            if isinstance(row, Row):
                own = iter(row.extras)
                extras = (*(next(own) if value is None else value for value in self.extras), *own)
                row = row._replace(label=row.label if self.label is None else self.label, extras=extras)
            yield row


def with_partitions(
    file: str, options: ReadOptions, parts_of: Callable[[ReadOptions], list[Part]]
) -> list[Part]:
    """A column that the file lacks is taken from its path, if that has it."""
    in_path = {name_key(unquote(name)): unquote(value) for name, value in _PARTITION.findall(file)}
    if not in_path:
        return parts_of(options)
    taken: dict[str, str] = {}
    while True:
        inner = replace(
            options,
            label_column=None if LABEL_KEYWORD in taken else options.label_column,
            label_optional=options.label_optional and name_key(options.label_column or "") not in in_path,
            extras=tuple(column for column in options.extras if column.keyword not in taken),
        )
        try:
            parts = parts_of(inner)
            break
        except MissingColumnError as error:
            name = name_key(dict(options.wanted)[error.keyword])
            if name not in in_path or error.keyword == options.text_keyword:
                raise
            taken[error.keyword] = "" if in_path[name] == _NO_VALUE else in_path[name]
    label, extras = taken.get(LABEL_KEYWORD), [taken.get(column.keyword) for column in options.extras]
    further = {}
    if options.every_column and parts:
        further = {name: value for name, value in in_path.items() if name not in parts[0].extra_names}
    return [
        PartitionPart(
            file,
            part.labelled or label is not None,
            part.estimated_bytes,
            part,
            label,
            (*extras, *further.values()),
            extra_names=(*further, *part.extra_names),
            notes=part.notes,
        )
        for part in parts
    ]


@dataclass(frozen=True)
class WholeFilesPart(Part):
    files: tuple[str, ...]
    encoding: str

    def read(self) -> Iterator[Row | Rejected]:
        for file in self.files:
            lines, size = [], 0
            for line in decoded_lines(file, self.encoding):
                lines.append(line)
                if (size := size + len(line)) > MAX_TEXT_CHARS + 1:
                    break
            label = posixpath.basename(posixpath.dirname(file)) if self.labelled else None
            yield checked_row("".join(lines).removesuffix("\n"), label, file, "the whole file")


def whole_file_parts(files: Sequence[str], options: ReadOptions) -> list[Part]:
    """Each file is one text. Files in several folders are labelled by those."""
    labelled = options.label_column is not None and len(set(map(posixpath.dirname, files))) > 1
    frame_of_texts("these files", (), replace(options, label_optional=options.label_optional or labelled))
    groups = (tuple(files[at : at + _FILES_IN_A_PART]) for at in range(0, len(files), _FILES_IN_A_PART))
    return [
        WholeFilesPart(
            own[0], labelled, sum(storage.filesystem(f).size(f) for f in own), own, options.encoding
        )
        for own in groups
    ]


def looks_like_whole_files(files: Sequence[str]) -> bool:
    return len(files) > 1 and all(file.lower().endswith(".txt") for file in files)
