"""A user's live object and its source, on their way to the workers."""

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

_IN_THIS_PROCESS: "weakref.WeakValueDictionary[str, Shipped[Any]]" = weakref.WeakValueDictionary()
_LOCK = threading.Lock()


class Shipped(Generic[_Value]):
    """Pickles as a mere address, so a large model never enters a job's graph.

    Workers in this process get the object itself, which need not be picklable. Others read what `send` wrote.
    """

    def __init__(self, value: _Value, module: str = "") -> None:
        """`module` is where the value's code lives. Its source travels too, unless it is installed."""
        self._held, self._module = [value], module
        self._token, self._location = uuid.uuid4().hex, ""
        _IN_THIS_PROCESS[self._token] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _found, (self._token, self._location)

    def send(self, folder: str) -> None:
        try:
            content = cloudpickle.dumps(self._held[0])
        except Exception as error:  # an object may refuse in any way
            raise UsageError(
                f"`classifier` cannot be sent to other processes: pickling it failed with {error!r}. Let it "
                "open its connections and locks on its first call, or give it as package.module:function."
            ) from error
        self._location = storage.join(folder, self._token)
        storage.write_bytes(self._location, pickle.dumps((self._module, sources(self._module), content)))

    def open(self) -> _Value:
        with _LOCK:
            if not self._held:
                self._held = [self._receive()]
        return self._held[0]

    def _receive(self) -> Any:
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


def _found(token: str, location: str) -> Shipped[Any]:
    with _LOCK:
        if (shipped := _IN_THIS_PROCESS.get(token)) is None:
            shipped = _IN_THIS_PROCESS[token] = Shipped.__new__(Shipped)
            shipped._held, shipped._token, shipped._location = [], token, location
    return shipped


def make_importable(module: str) -> None:
    """An installed command does not look in the working folder, where a user's module usually is."""
    if os.getcwd() not in sys.path and not _roots(module):
        sys.path.append(os.getcwd())


def sources(module: str) -> dict[str, bytes]:
    """The Python files of a module's top-level module or package, by their import paths.

    An installed package has none: workers must have it installed too. Nor has a script or a notebook, whose
    functions are pickled whole.
    """
    installed = [sysconfig.get_path(name) for name in ("purelib", "platlib", "stdlib")]
    found = {}
    for root in _roots(module):
        if not any(root.is_relative_to(folder) for folder in installed):
            for path in sorted(root.rglob("*.py")) if root.is_dir() else [root] * (root.suffix == ".py"):
                found[path.relative_to(root.parent).as_posix()] = path.read_bytes()
    return found


def install(module: str, files: dict[str, bytes]) -> None:
    """Makes these `sources` the ones that the module is next imported from."""
    if not files:
        return
    # A worker that outlives a build may hold an earlier version.
    top = module.partition(".")[0]
    for name in [name for name in sys.modules if name.partition(".")[0] == top]:
        del sys.modules[name]
    make_importable(module)
    if sources(module) == files:
        return  # the original, which has its data files beside it
    folder = tempfile.mkdtemp(prefix="causal-ate-code-")
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    sys.path.insert(0, folder)


def _roots(module: str) -> list[Path]:
    top = module.partition(".")[0]
    try:
        spec = None if top in ("", "__main__", "causal_ate") else importlib.util.find_spec(top)
    except ValueError:  # a module that was made in memory
        spec = None
    if spec is None:
        return []
    return [Path(root) for root in spec.submodule_search_locations or filter(None, [spec.origin])]
