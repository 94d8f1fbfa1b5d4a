"""Names that a module offers without importing them until they are used."""

from __future__ import annotations

import importlib
import logging  # noqa: F401  (its own hooks must not appear while `fork` waits here, between the two halves)
import os
import threading
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

if not hasattr(os, "register_at_fork"):  # oarlock imports this module first
    raise ImportError(
        "oarlock does not run on Windows, or on any other system without POSIX threads and fork. "
        "On Windows, install it inside WSL 2."
    )

# A child that is forked in the middle of another thread's import waits for that module for ever. So `fork`
# waits for the imports. They do not exclude one another, which could deadlock with Python's own module locks.
_gate = threading.Condition()
_importers: list[int] = []


def _close_gate() -> None:
    _gate.acquire()
    _gate.wait_for(lambda: set(_importers) <= {threading.get_ident()})


os.register_at_fork(before=_close_gate, after_in_parent=_gate.release, after_in_child=_gate.release)


def load(module: str) -> ModuleType:
    """Imports a module, while no other thread forks."""
    with _gate:
        _importers.append(threading.get_ident())
    try:
        return importlib.import_module(module)
    finally:
        with _gate:
            _importers.remove(threading.get_ident())
            _gate.notify_all()


def lazy_names(module: str, sources: Mapping[str, str], submodules: str = "") -> Callable[[str], Any]:
    """A `__getattr__` for `module`. `sources` gives the names, apart by spaces, to take from each other module."""
    homes = {name: source for source, names in sources.items() for name in names.split()}

    def find(name: str) -> object:
        if name in homes:
            return getattr(load(homes[name]), name)
        if name in submodules.split():
            return load(f"{module}.{name}")
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return find
