"""Files by location: a local path, or any URL that fsspec knows."""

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

_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}
_SIGN_IN = {
    "s3": "set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
    "gcs": "run `gcloud auth application-default login`",
}
_CONFLICT_RETRIES, _FIRST_PAUSE_SECONDS = 8, 0.05


def is_local(location: str) -> bool:
    return "://" not in location


def absolute(location: str | os.PathLike[str]) -> str:
    """A location that means the same in every process, whatever its working folder."""
    location = os.fspath(location).removeprefix("file://")
    return os.path.abspath(os.path.expanduser(location)) if is_local(location) else location.rstrip("/")


def canonical(location: str) -> str:
    """The same for every spelling of one place, links included."""
    location = absolute(location)
    return os.path.realpath(location) if is_local(location) else location


def join(location: str, *names: str) -> str:
    return posixpath.join(location, *names)


def extra_for(location: str) -> str | None:
    """The extra of this package that opens `location`, if it needs one."""
    return None if is_local(location) else _EXTRAS.get(location.partition("://")[0])


def install_command(extra: str) -> str:
    return f"pip install 'causal-ate[{extra}]'"


def filesystem(location: str) -> Any:
    """The fsspec file system that holds `location`; its methods take the location as it is."""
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
    return _Bucket(files, location, extra) if extra else files


class _Bucket:
    """An object store whose faults name the location. Its clients raise classes of their own."""

    def __init__(self, files: Any, location: str, extra: str) -> None:
        self._files, self._location, self._extra = files, location, extra

    def __getattr__(self, name: str) -> Callable[..., Any]:
        method = getattr(self._files, name)

        def call(*arguments: Any, **options: Any) -> Any:
            try:
                return method(*arguments, **options)
            except FileNotFoundError:
                raise
            except Exception as error:
                if not _is_refusal(error):
                    raise OSError(f"{self._location}: {error}") from error
                raise UsageError(
                    f"No access to {self._location} ({error}). "
                    f"Check the bucket's name and permissions; to sign in, {_SIGN_IN[self._extra]}."
                ) from error

        return call


def _is_refusal(error: Exception) -> bool:
    return (
        isinstance(error, PermissionError)
        or type(error).__name__ in ("NoCredentialsError", "PartialCredentialsError", "ProfileNotFound")
        # gcsfs gives these for 401 and 403.
        or getattr(error, "code", None) == 401
        or str(error).startswith("Forbidden")
    )


def exists(location: str) -> bool:
    return bool(filesystem(location).exists(location))


def names_in(folder: str) -> list[str]:
    """The sorted names of a folder's entries, or none if there is no such folder."""
    files = filesystem(folder)
    try:
        # Not `isdir` first: it answers False for a bucket that refuses us or cannot be reached.
        paths = {path.rstrip("/") for path in files.ls(folder, detail=False)}
    except (FileNotFoundError, NotADirectoryError):
        return []
    # A file lists as itself, and so does the empty object that marks a folder in a bucket.
    return sorted(map(posixpath.basename, paths - {files._strip_protocol(folder).rstrip("/")}))


def open_binary(location: str) -> IO[bytes]:
    stream: IO[bytes] = filesystem(location).open(location, "rb")
    return stream


def read_bytes(location: str) -> bytes:
    with open_binary(location) as stream:
        return stream.read()


def write_bytes(location: str, content: bytes) -> None:
    """Writes a file that appears whole or not at all."""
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
    """Raises `FileExistsError` for all but one of those who try. In a bucket it is a conditional write."""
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
            # s3fs knows a failed condition only as Amazon words it.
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
    """Within one object store the store copies, and nothing passes through this process."""
    if not is_local(source) and source.partition("://")[0] == target.partition("://")[0]:
        filesystem(source).cp_file(source, target)
    else:
        write_bytes(target, read_bytes(source))


def remove(location: str) -> None:
    """Removes a file or a folder, if it is there."""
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
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd", write_page_checksum=True)
    content: bytes = sink.getvalue().to_pybytes()
    return content


def parse_parquet(content: bytes, columns: list[str] | None = None) -> pa.Table:
    # An Arrow thread that still holds Python's bytes as the interpreter exits aborts the process.
    file = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True, pre_buffer=False)
    return file.read(columns, use_threads=False)


def write_parquet(location: str, table: pa.Table) -> None:
    write_bytes(location, parquet_bytes(table))


def read_parquet(location: str, columns: list[str] | None = None) -> pa.Table:
    return parse_parquet(read_bytes(location), columns)
