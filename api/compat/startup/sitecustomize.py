"""Runs as an interpreter starts under `oarlock run`. It loads oarlock only once `paddle` is imported."""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from types import ModuleType


class _InstallOnImport:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name == "paddle" else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        import oarlock.compat

        del sys.modules["paddle"]  # the import gives whatever stands here afterwards
        oarlock.compat.install()


def _run_shadowed() -> None:
    """Runs the `sitecustomize` that this one hides, if the user or the system has one."""
    here = os.path.dirname(os.path.realpath(__file__))
    spec = PathFinder.find_spec(__name__, [entry for entry in sys.path if os.path.realpath(entry) != here])
    if spec is not None and spec.loader is not None:
        sys.modules[__name__] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _InstallOnImport())
    _run_shadowed()
