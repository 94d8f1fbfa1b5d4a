"""Names that a module offers without importing them until they are used."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from typing import Any


def lazy_names(module: str, sources: Mapping[str, str], submodules: str = "") -> Callable[[str], Any]:
    """A `__getattr__` for `module`. `sources` gives the names, apart by spaces, to take from each other module."""
    homes = {name: source for source, names in sources.items() for name in names.split()}

    def find(name: str) -> Any:
        if name in homes:
            return getattr(importlib.import_module(homes[name]), name)
        if name in submodules.split():
            return importlib.import_module(f"{module}.{name}")
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return find
