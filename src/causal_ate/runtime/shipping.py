"""Sends a user's live classifier, and the source code that it needs, to worker processes."""

import importlib.util
import os
import pickle
import sys
import sysconfig
import tempfile
import threading
import uuid
import weakref
from pathlib import Path
from typing import Any, Generic, TypeVar

import cloudpickle

from causal_ate.errors import UsageError
from causal_ate.runtime import storage

_Value = TypeVar("_Value")

# Every `Shipped` of this process, by its token.
_IN_THIS_PROCESS: "weakref.WeakValueDictionary[str, Shipped[Any]]" = weakref.WeakValueDictionary()
_LOCK = threading.Lock()


class Shipped(Generic[_Value]):
    """A handle to a user's object, by which workers get the object.

    The handle pickles as a token and a location, so a large model never enters a job's graph. Workers in this
    process get the object itself, which need not be picklable. Other workers read the file that `send` wrote.
    """

    def __init__(self, value: _Value, module: str = "") -> None:
        """Wrap `value`, whose code lives in `module`. That source is sent too, unless it is installed."""
        # The list is empty in a process that has yet to receive the value.
        self._held, self._module = [value], module
        self._token, self._location = uuid.uuid4().hex, ""
        _IN_THIS_PROCESS[self._token] = self

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the token and the location of the object, and never the object itself."""
        return _unpickle_handle, (self._token, self._location)

    def send(self, folder: str) -> None:
        """Write the pickled object and its module's source into `folder`, for workers in other processes."""
        try:
            content = cloudpickle.dumps(self._held[0])
        except Exception as error:  # Pickling a user's object may raise anything.
            raise UsageError(
                f"`classifier` cannot be sent to other processes: pickling it failed with {error!r}. Let it "
                "open its connections and locks on its first call, or give it as package.module:function."
            ) from error
        self._location = storage.join(folder, self._token)
        storage.write_bytes(self._location, pickle.dumps((self._module, sources(self._module), content)))

    def open(self) -> _Value:
        """Return the object, which a worker in another process loads on the first call."""
        with _LOCK:
            if not self._held:
                self._held = [self._receive()]
        return self._held[0]

    def _receive(self) -> Any:
        """Read the file that `send` wrote, make its source importable, and return the unpickled object."""
        if not self._location:
            raise UsageError(
                "`classifier` cannot be pickled, so only this pipeline's own process can run it."
            )
        module, files, content = pickle.loads(storage.read_bytes(self._location))
        install(module, files)
        try:
            return pickle.loads(content)
        except Exception as error:
            raise UsageError(
                f"`classifier` cannot be unpickled: {error!r}. Give the workers the same libraries."
            ) from error


def _unpickle_handle(token: str, location: str) -> Shipped[Any]:
    """Return this process's `Shipped` with this token, or a new one that will load from `location`."""
    with _LOCK:
        if (shipped := _IN_THIS_PROCESS.get(token)) is None:
            shipped = _IN_THIS_PROCESS[token] = Shipped.__new__(Shipped)
            shipped._held, shipped._token, shipped._location = [], token, location
    return shipped


def make_importable(module: str) -> None:
    """Add the working folder to `sys.path` if `module` cannot be found without it.

    An installed command does not look in the working folder, which is where a user's module usually is.
    """
    if os.getcwd() not in sys.path and not _source_roots(module):
        sys.path.append(os.getcwd())


def sources(module: str) -> dict[str, bytes]:
    """Return the Python files of the top-level module or package of `module`, as contents by relative path.

    The result is empty for an installed package, which the workers must have installed too. It is also empty
    for a script or a notebook, whose functions are pickled whole.
    """
    installed = [sysconfig.get_path(name) for name in ("purelib", "platlib", "stdlib")]
    files = {}
    for root in _source_roots(module):
        if any(root.is_relative_to(folder) for folder in installed):
            continue
        paths = []
        if root.is_dir():
            paths = sorted(root.rglob("*.py"))
        elif root.suffix == ".py":
            paths = [root]
        for path in paths:
            files[path.relative_to(root.parent).as_posix()] = path.read_bytes()
    return files


def install(module: str, files: dict[str, bytes]) -> None:
    """Make the next import of `module` use these source `files`, which `sources` returned in the launcher.

    They are written to a temporary folder at the front of `sys.path`, unless this process can already import
    the same source.
    """
    if not files:
        return
    # A worker that outlives a build may hold an earlier version.
    top_level = module.partition(".")[0]
    for name in [name for name in sys.modules if name.partition(".")[0] == top_level]:
        del sys.modules[name]
    make_importable(module)
    if sources(module) == files:
        return  # The original is better than a copy, since it has its data files beside it.
    folder = tempfile.mkdtemp(prefix="causal-ate-code-")
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    sys.path.insert(0, folder)


def _source_roots(module: str) -> list[Path]:
    """Return the folders of the top-level package of `module`, or the file of a top-level module.

    The list is empty for a script, for this package, and for a module that cannot be found.
    """
    top_level = module.partition(".")[0]
    try:
        spec = None if top_level in ("", "__main__", "causal_ate") else importlib.util.find_spec(top_level)
    except ValueError:  # The module was made in memory.
        spec = None
    if spec is None:
        return []
    if spec.submodule_search_locations:
        return [Path(root) for root in spec.submodule_search_locations]
    return [Path(spec.origin)] if spec.origin else []
