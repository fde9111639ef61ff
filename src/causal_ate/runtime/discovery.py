"""Discovery of the plug-in classes in a `kinds` package, so that a new one needs no registration."""

import importlib
import pkgutil
from types import ModuleType
from typing import TypeVar

_Kind = TypeVar("_Kind")


def find_kinds(package: ModuleType, base: type[_Kind]) -> dict[str, type[_Kind]]:
    """Import each module of `package`, and return the subclass of `base` that it defines, by module name."""
    kinds = {}
    for module_info in pkgutil.iter_modules(package.__path__):
        module = importlib.import_module(f"{package.__name__}.{module_info.name}")
        for value in vars(module).values():
            if isinstance(value, type) and issubclass(value, base) and value.__module__ == module.__name__:
                kinds[module_info.name] = value
    return kinds
