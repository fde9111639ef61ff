"""Corpora whose folder names hold data: Hive partitions such as `label=1`, and folders of text files."""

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

# A folder called NAME=VALUE. It counts only if nothing but other such folders lies between it and the file.
_PARTITION = re.compile(r"(?<=/)([^/=]+)=([^/]*)(?=(?:/[^/=]+=[^/]*)*/[^/]*$)")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_FILES_PER_PART = 1000


@dataclass(frozen=True)
class PartitionPart(Part):
    """A part of a file under a folder such as `label=1`, whose writer left that column out of the file."""

    inner: Part
    label: str | None  # the label of every row, or None if it does not come from the path
    extras: tuple[str | None, ...]  # each extra column's value in the path, or None if the file has it

    def read(self) -> Iterator[Row | Rejected]:
        """Yield the inner part's rows with the values from the file's path filled in, and its rejections."""
        return self.read_with_class_names(())

    def read_with_class_names(self, labels: tuple[str, ...]) -> Iterator[Row | Rejected]:
        """Yield the rows with the path's values filled in, using class names if `labels` does."""
        for row in self.inner.read_with_class_names(labels):
            if isinstance(row, Row):
                file_cells = iter(row.extras)
                extras = [next(file_cells) if value is None else value for value in self.extras]
                label = row.label if self.label is None else self.label
                row = row._replace(label=label, extras=(*extras, *file_cells))
            yield row


def with_partitions(
    file: str, options: ReadOptions, parts_of: Callable[[ReadOptions], list[Part]]
) -> list[Part]:
    """Return the parts of `file`, taking any column that it lacks from a folder such as `label=1`.

    `parts_of` opens the file under the options that it is passed. Each time it reports a missing column that
    the path has, it is called again without that column. The text never comes from the path.
    """
    partitions = {name_key(unquote(name)): unquote(value) for name, value in _PARTITION.findall(file)}
    if not partitions:
        return parts_of(options)
    from_path: dict[str, str] = {}  # the value of each column that the file lacks, by its setting's keyword
    while True:
        file_options = replace(
            options,
            label_column=None if LABEL_KEYWORD in from_path else options.label_column,
            label_optional=options.label_optional and name_key(options.label_column or "") not in partitions,
            extras=tuple(column for column in options.extras if column.keyword not in from_path),
        )
        try:
            parts = parts_of(file_options)
            break
        except MissingColumnError as error:
            name = name_key(dict(options.wanted)[error.keyword])
            if name not in partitions or error.keyword == options.text_keyword:
                raise
            from_path[error.keyword] = "" if partitions[name] == _NULL_PARTITION else partitions[name]
    label = from_path.get(LABEL_KEYWORD)
    extras = [from_path.get(column.keyword) for column in options.extras]
    other_partitions = {}
    if options.every_column and parts:
        other_partitions = {
            name: value for name, value in partitions.items() if name not in parts[0].extra_names
        }
    return [
        PartitionPart(
            file,
            part.labelled or label is not None,
            part.estimated_bytes,
            part,
            label,
            (*extras, *other_partitions.values()),
            extra_names=(*other_partitions, *part.extra_names),
            notes=part.notes,
        )
        for part in parts
    ]


@dataclass(frozen=True)
class WholeFilesPart(Part):
    """A group of files, each of which is one text."""

    files: tuple[str, ...]
    encoding: str

    def read(self) -> Iterator[Row | Rejected]:
        """Yield a row or a rejection for each file. The label, if one is read, is the folder's name."""
        for file in self.files:
            lines, size = [], 0
            for line in decoded_lines(file, self.encoding):
                lines.append(line)
                if (size := size + len(line)) > MAX_TEXT_CHARS + 1:
                    break
            label = posixpath.basename(posixpath.dirname(file)) if self.labelled else None
            yield checked_row("".join(lines).removesuffix("\n"), label, file, "the whole file")


def whole_file_parts(files: Sequence[str], options: ReadOptions) -> list[Part]:
    """Group `files` into parts that read each file as one text.

    If labels are wanted and the files lie in several folders, each text's label is its folder's name.
    """
    labelled = options.label_column is not None and len(set(map(posixpath.dirname, files))) > 1
    # This is called only for its check: it refuses options that need a column which these files cannot have.
    frame_of_texts("these files", (), replace(options, label_optional=options.label_optional or labelled))
    parts: list[Part] = []
    for start in range(0, len(files), _FILES_PER_PART):
        group = tuple(files[start : start + _FILES_PER_PART])
        size = sum(storage.filesystem(file).size(file) for file in group)
        parts.append(WholeFilesPart(group[0], labelled, size, group, options.encoding))
    return parts


def looks_like_whole_files(files: Sequence[str]) -> bool:
    """Return whether these are several .txt files, which suggests that each file is one text."""
    return len(files) > 1 and all(file.lower().endswith(".txt") for file in files)
