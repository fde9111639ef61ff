"""Finding the kinds that a package holds, so that a new kind needs no line in any list."""

import importlib
import pkgutil
from types import ModuleType
from typing import TypeVar

_Kind = TypeVar("_Kind")


def kinds_in(package: ModuleType, base: type[_Kind]) -> dict[str, type[_Kind]]:
    """The subclass of `base` that each module defines, by the module's name."""
    kinds = {}
    for found in pkgutil.iter_modules(package.__path__):
        module = importlib.import_module(f"{package.__name__}.{found.name}")
        for value in vars(module).values():
            if isinstance(value, type) and issubclass(value, base) and value.__module__ == module.__name__:
                kinds[found.name] = value
    return kinds
