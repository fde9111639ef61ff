"""Reads and writes files by their location, which is a local path or any URL that fsspec knows."""

import glob
import os
import posixpath
import random
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq

from causal_ate.errors import UsageError

# The extra of this package that each URL scheme needs.
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}
# How to sign in to the store of each extra.
_SIGN_IN = {
    "s3": "set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
    "gcs": "run `gcloud auth application-default login`",
}
# A conditional write that collides with another is retried this many times.
_CONFLICT_RETRIES = 8
# The longest pause before the first of those retries. It doubles for each further one.
_FIRST_PAUSE_SECONDS = 0.05


def is_local(location: str) -> bool:
    """Return whether `location` is a local path and not a URL."""
    return "://" not in location


def absolute(location: str | os.PathLike[str]) -> str:
    """Return `location` as an absolute path or URL, which means the same whatever the working folder."""
    location = os.fspath(location).removeprefix("file://")
    return os.path.abspath(os.path.expanduser(location)) if is_local(location) else location.rstrip("/")


def canonical(location: str) -> str:
    """Return one spelling for all the ways to name a location, with symbolic links resolved."""
    location = absolute(location)
    return os.path.realpath(location) if is_local(location) else location


def join(location: str, *names: str) -> str:
    """Append `names` to a path or URL, with slashes between them."""
    return posixpath.join(location, *names)


def extra_for(location: str) -> str | None:
    """Return the extra of this package that is needed to open `location`, or None if it needs none."""
    return None if is_local(location) else _EXTRAS.get(location.partition("://")[0])


def install_command(extra: str) -> str:
    """Return the pip command that installs this package with an extra."""
    return f"pip install 'causal-ate[{extra}]'"


def filesystem(location: str) -> Any:
    """Return the fsspec file system that holds `location`, whose methods take the location as it is.

    A missing extra or an unknown URL scheme raises `UsageError`.
    """
    protocol = "file" if is_local(location) else location.partition("://")[0]
    extra = extra_for(location)
    try:
        # Other processes write while we read, so a listing is never kept.
        files = fsspec.filesystem(protocol, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        if extra and isinstance(error, ImportError):
            raise UsageError(
                f"{location} needs the {extra} extra. Install it: {install_command(extra)}"
            ) from error
        raise UsageError(f"Cannot open {location}: {error}") from error
    return _ObjectStore(files, location, extra) if extra else files


class _ObjectStore:
    """A wrapper for the file system of S3 or GCS, whose errors name the location.

    The stores' clients raise exceptions of their own. Denied access becomes a `UsageError` that says how to
    sign in, a missing file stays a `FileNotFoundError`, and anything else becomes an `OSError`.
    """

    def __init__(self, files: Any, location: str, extra: str) -> None:
        self._files, self._location, self._extra = files, location, extra

    def __getattr__(self, name: str) -> Callable[..., Any]:
        """Return the file system's method of this name, wrapped so that its errors are translated."""
        method = getattr(self._files, name)

        def call(*arguments: Any, **options: Any) -> Any:
            """Call the method, and translate the store's errors into ones that name the location."""
            try:
                return method(*arguments, **options)
            except FileNotFoundError:
                raise
            except Exception as error:
                if not _is_access_denied(error):
                    raise OSError(f"{self._location}: {error}") from error
                raise UsageError(
                    f"No access to {self._location} ({error}). "
                    f"Check the bucket's name and permissions; to sign in, {_SIGN_IN[self._extra]}."
                ) from error

        return call


def _is_access_denied(error: Exception) -> bool:
    """Return whether an object store's error means that credentials or permissions are missing."""
    return (
        isinstance(error, PermissionError)
        or type(error).__name__ in ("NoCredentialsError", "PartialCredentialsError", "ProfileNotFound")
        # gcsfs gives these for 401 and 403.
        or getattr(error, "code", None) == 401
        or str(error).startswith("Forbidden")
    )


def exists(location: str) -> bool:
    """Return whether there is a file or a folder at `location`."""
    return bool(filesystem(location).exists(location))


def names_in(folder: str) -> list[str]:
    """Return the sorted names of a folder's entries, or an empty list if there is no such folder."""
    files = filesystem(folder)
    try:
        # `isdir` is not asked first, since it answers False for a bucket that denies access or is down.
        paths = {path.rstrip("/") for path in files.ls(folder, detail=False)}
    except (FileNotFoundError, NotADirectoryError):
        return []
    # A file lists as itself, and so does the empty object that marks a folder in a bucket.
    return sorted(map(posixpath.basename, paths - {files._strip_protocol(folder).rstrip("/")}))


def open_binary(location: str) -> IO[bytes]:
    """Open a local or remote file for reading bytes."""
    stream: IO[bytes] = filesystem(location).open(location, "rb")
    return stream


def read_bytes(location: str) -> bytes:
    """Return the whole content of a local or remote file."""
    with open_binary(location) as stream:
        return stream.read()


def write_bytes(location: str, content: bytes) -> None:
    """Write a file atomically, so that it appears whole or not at all. Missing folders are created."""
    if not is_local(location):
        try:
            filesystem(location).pipe_file(location, content)
        except FileNotFoundError as error:
            bucket = "/".join(location.split("/")[:3])
            raise UsageError(f"There is no bucket {bucket}. Create it, or check its name.") from error
        return
    path = Path(location)
    path.parent.mkdir(parents=True, exist_ok=True)
    # Parquet readers pass over names that start with a dot.
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def create(location: str, content: bytes) -> None:
    """Write a new file, or raise `FileExistsError` if it exists.

    Of several processes that try at once, exactly one succeeds. In a bucket this is a conditional write,
    which is retried if it collides with another.
    """
    if is_local(location):
        Path(location).parent.mkdir(parents=True, exist_ok=True)
        with open(location, "xb") as stream:
            stream.write(content)
        return
    for retry in range(_CONFLICT_RETRIES + 1):
        try:
            filesystem(location).pipe_file(location, content, mode="create")
            return
        except OSError as error:
            # s3fs recognises a failed condition only in Amazon's wording, so look for the file itself.
            if exists(location):
                raise FileExistsError(location) from error
            if retry == _CONFLICT_RETRIES or not _is_conflict(error):
                raise
        # The pause is random, so that the writers do not meet again.
        time.sleep(random.uniform(0, _FIRST_PAUSE_SECONDS * 2**retry))


def _is_conflict(error: BaseException | None) -> bool:
    """Return whether S3 answered 409, as it does while another write to the key may yet succeed or fail."""
    while error is not None:
        response = getattr(error, "response", None)
        if isinstance(response, dict) and response.get("ResponseMetadata", {}).get("HTTPStatusCode") == 409:
            return True
        error = error.__cause__
    return False


def copy(source: str, target: str) -> None:
    """Copy the file `source` to `target`.

    Within one object store the store itself copies, and nothing passes through this process.
    """
    if not is_local(source) and source.partition("://")[0] == target.partition("://")[0]:
        filesystem(source).cp_file(source, target)
    else:
        write_bytes(target, read_bytes(source))


def remove(location: str) -> None:
    """Remove a file, or a folder with all that it holds. Do nothing if it does not exist."""
    files = filesystem(location)
    with suppress(FileNotFoundError):
        if not files.isdir(location):
            files.rm_file(location)
            return
        # In a bucket `rm` takes `run[1]` for a pattern, and would empty `run1`.
        if is_local(location) or not glob.has_magic(location):
            files.rm(location, recursive=True)
        # Some S3 servers have real folders, which outlast their files.
        if not is_local(location) and files.isdir(location):
            for name in names_in(location):
                remove(join(location, name))
            files.rm_file(f"{location}/")


def parquet_bytes(table: pa.Table) -> bytes:
    """Return `table` as the content of a compressed Parquet file with page checksums."""
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd", write_page_checksum=True)
    content: bytes = sink.getvalue().to_pybytes()
    return content


def parse_parquet(content: bytes, columns: list[str] | None = None) -> pa.Table:
    """Return the table in the bytes of a Parquet file, with only `columns` if those are given."""
    # An Arrow thread that still holds Python's bytes as the interpreter exits aborts the process.
    file = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True, pre_buffer=False)
    return file.read(columns, use_threads=False)


def write_parquet(location: str, table: pa.Table) -> None:
    """Write `table` atomically as a Parquet file."""
    write_bytes(location, parquet_bytes(table))


def read_parquet(location: str, columns: list[str] | None = None) -> pa.Table:
    """Read a Parquet file, with only `columns` if those are given."""
    return parse_parquet(read_bytes(location), columns)
