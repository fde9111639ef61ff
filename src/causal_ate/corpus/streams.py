"""Opens files as bytes or text. A file's name gives its compression, and the user gives its encoding."""

import bz2
import gzip
import io
import lzma
import posixpath
import re
import sys
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import IO, Any

import pyarrow as pa

from causal_ate.corpus.options import check_encoding
from causal_ate.corpus.rows import (
    MAX_LIST_BYTES,
    MAX_RECORD_CHARS,
    MAX_TEXT_CHARS,
    record_too_long,
    text_too_long,
)
from causal_ate.errors import UsageError
from causal_ate.runtime import storage

STANDARD_INPUT = "standard input"
_TYPICAL_COMPRESSION_RATIO = 3


def _open_only_member(source: IO[bytes]) -> IO[bytes]:
    """Open the single file in a zip archive, ignoring folders and hidden files.

    Any other number of files raises NotImplementedError, as zipfile does for an archive that it cannot read.
    """
    archive = zipfile.ZipFile(source)
    # macOS adds a hidden twin of each file.
    names = [name for name in archive.namelist() if not re.search(r"(^|/)(__MACOSX/|\.|$)", name)]
    if len(names) != 1:
        raise NotImplementedError(f"it holds {len(names):,} files ({', '.join(names[:5])}), and not one")
    return archive.open(names[0])


# Not fsspec's table, whose zip reader takes the first of several files and passes over the others.
_OPENERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys([".gz", ".gzip"], gzip.open),
    ".bz2": bz2.open,
    ".xz": lzma.open,
    **dict.fromkeys([".zst", ".zstd"], lambda source: pa.CompressedInputStream(source, "zstd")),
    ".zip": _open_only_member,
}
ENDINGS = tuple(_OPENERS)


def compression_of(file: str) -> str | None:
    """Return the ending that marks `file` as compressed, such as ".gz", or None if it has none."""
    ending = posixpath.splitext(file.lower())[1]
    return ending if ending in _OPENERS else None


def estimated_size(file: str) -> int:
    """Return the file's size in bytes, or a rough guess at its decompressed size if it is compressed."""
    size = int(storage.filesystem(file).size(file))
    return size * _TYPICAL_COMPRESSION_RATIO if compression_of(file) else size


@contextmanager
def open_bytes(file: str) -> Iterator[io.BufferedReader]:
    """Open `file` as a stream of bytes, decompressed if its name says that it is compressed.

    Damage to the compressed data that the `with` block meets becomes a UsageError.
    """
    with open_stored(file) as source:
        if not (ending := compression_of(file)):
            yield source
            return
        try:
            if not source.peek(1):
                raise EOFError("the file is empty")
            with _decompressed(source, file, ending) as content:
                yield content
        except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
            # A disk or network fault is not damage. It has an errno or an exception class of its own.
            if isinstance(error, OSError) and (error.errno or type(error) not in (OSError, gzip.BadGzipFile)):
                raise
            raise UsageError(
                f"{file}: the {ending} data is cut short or damaged ({error}). Copy or download the file "
                f"again, or if it is not compressed, take {ending} off its name."
            ) from error


def open_stored(file: str) -> AbstractContextManager[io.BufferedReader]:
    """Open `file` as the bytes that are stored, without decompressing them.

    If `file` is STANDARD_INPUT, that stream is used, and is left open when the `with` block ends.
    """
    source: Any
    if file == STANDARD_INPUT:
        source = sys.stdin.buffer
        return nullcontext(source if isinstance(source, io.BufferedReader) else io.BufferedReader(source))
    try:
        # fsspec seeks as it opens, which a pipe such as <(command) does not allow.
        source = io.FileIO(file) if storage.is_local(file) else storage.open_binary(file)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise UsageError(f"Cannot read {file}: {error.strerror or type(error).__name__}.") from error
    return io.BufferedReader(source)


def _decompressed(source: IO[bytes], file: str, ending: str) -> io.BufferedReader:
    """Wrap `source` in the decompressor for `ending`. `file` is its name for messages."""
    try:
        return io.BufferedReader(_OPENERS[ending](source))
    except RuntimeError as error:  # a zip archive with a password, a rare method or several files
        raise UsageError(
            f"{file} cannot be read as it is: {error}. Unpack it, and name the files that hold the corpus."
        ) from error


BOM = "\ufeff"
_NUL_CAUSE = "it has a NUL character"
# This matches a first line that ends in CR without LF. The zero bytes allow for UTF-16 and UTF-32.
_FIRST_LINE_ENDS_IN_CR = re.compile(rb"[^\r\n]*+\r\0*+[^\n]")


def undecodable(file: str, position: str, encoding: str, error: UnicodeError | str) -> UsageError:
    """Return the error for a file that is not text in `encoding`. `error` is the exception or a cause."""
    cause = f"byte 0x{error.object[error.start]:02x}" if isinstance(error, UnicodeDecodeError) else error
    return UsageError(
        f"{file}, {position}: this is not {encoding} text ({cause}). Save the file as UTF-8, or name its "
        "encoding with `encoding`: Windows programs often write cp1252 or utf-16. If it is compressed, "
        f"its name must end in one of {' '.join(ENDINGS)}."
    )


@contextmanager
def open_text(file: str, encoding: str) -> Iterator[io.TextIOWrapper]:
    """Open `file` as a decompressed text stream in `encoding`.

    Lines end at LF, and also at a lone CR if the file's first line does.
    """
    with open_bytes(file) as stream:
        # A lone CR is part of a text, unless it is how this file ends its lines.
        newline = None if _FIRST_LINE_ENDS_IN_CR.match(stream.peek(1)) else "\n"
        text = io.TextIOWrapper(stream, encoding, newline=newline)
        try:
            yield text
        finally:
            # Otherwise the wrapper would close standard input.
            if not stream.closed:
                text.detach()


def decoded_lines(file: str, encoding: str) -> Generator[str]:
    """Yield the lines of `file` with their line ends, with CRLF as LF and no byte-order mark.

    A line that is too long, or is not text in `encoding`, raises a UsageError that gives its number.
    """
    number = 1
    with open_text(file, encoding) as text:
        try:
            line = text.readline(MAX_RECORD_CHARS + 1).removeprefix(BOM)
            while line:
                if len(line) >= MAX_RECORD_CHARS:
                    raise record_too_long(file, f"line {number}")
                # UTF-16 often decodes without error in another encoding, and only its NULs give it away.
                # Below the first line a real text may hold a NUL, so only a line of nothing else is refused.
                if (number == 1 and "\0" in line) or not line.strip("\0"):
                    raise undecodable(file, f"line {number}", encoding, _NUL_CAUSE)
                yield line.replace("\r\n", "\n")
                number += 1
                line = text.readline(MAX_RECORD_CHARS + 1)
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                # The decoder works a block ahead of the lines given out.
                number += error.object.count(b"\n", 0, error.start)
            raise undecodable(file, f"line {number}", encoding, error) from error


def decoded(file: str, content: bytes, encoding: str) -> str:
    """Decode `content`, the bytes of a whole list or JSON file, and drop any byte-order mark.

    Such a file never holds a NUL, so one raises a UsageError, as bytes that are invalid in `encoding` do.
    """
    try:
        text = content.decode(encoding).removeprefix(BOM)
    except UnicodeError as error:
        line = 1 + content.count(b"\n", 0, getattr(error, "start", 0))
        raise undecodable(file, f"line {line}", encoding, error) from error
    if (nul_index := text.find("\0")) >= 0:
        line = 1 + text.count("\n", 0, nul_index)
        raise undecodable(file, f"line {line}", encoding, _NUL_CAUSE)
    return text


def read_lines(location: str, encoding: str = "utf-8") -> Iterator[str]:
    """Yield every line of a plain file without its line end, blank ones too. "-" is standard input."""
    check_encoding(encoding)
    file = STANDARD_INPUT if location == "-" else storage.absolute(location)
    for number, line in enumerate(decoded_lines(file, encoding), 1):
        text = line.removesuffix("\n")
        if len(text) > MAX_TEXT_CHARS:
            raise text_too_long(file, f"line {number}")
        yield text


def read_list(location: str, encoding: str) -> list[str]:
    """Return all the lines of a file that lists words. A `location` of "-" is standard input.

    `encoding` is the corpus's, which the list need not share, so a list that is valid UTF-8 is read as UTF-8.
    """
    check_encoding(encoding)
    file = STANDARD_INPUT if location == "-" else storage.absolute(location)
    with open_bytes(file) as stream:
        content = stream.read(MAX_LIST_BYTES + 1)
    if len(content) > MAX_LIST_BYTES:
        raise UsageError(f"{file} is larger than the limit of 64 MiB for a list. Is it the corpus?")
    with suppress(UnicodeError):
        if "\0" not in content.decode():  # UTF-16 can be valid UTF-8 too, but has NULs
            encoding = "utf-8"
    return re.split(r"\r\n?|\n", decoded(file, content, encoding))
