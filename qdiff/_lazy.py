"""Names of a package that load on first use, since PennyLane, torch and Qiskit take seconds."""

import sys
from collections.abc import Callable, Iterable, Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any


def lazy_names(
    package: str, homes: Mapping[str, Iterable[str]]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The ``__getattr__`` and ``__dir__`` of a package, whose public modules load on use too.

    ``homes`` lists the names that each module holds.
    """
    home_of = {name: module for module, names in homes.items() for name in names}

    def find(name: str) -> Any:
        if name in home_of:
            return getattr(import_module(home_of[name], package), name)
        if name.isidentifier() and not name.startswith("_") and find_spec(f".{name}", package):
            return import_module(f".{name}", package)
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    def list_names() -> list[str]:
        return list(sys.modules[package].__all__)

    return find, list_names
