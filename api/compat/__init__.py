"""Runs code written for Paddle on oarlock: after `install()`, `import paddle` gives oarlock.

Every `paddle.x.y` is the very module `oarlock.x.y`. Only the top-level `paddle` is an object of its own, so
that it can report another `__version__`. It has the same names, and an assignment to it reaches `oarlock`.
"""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import oarlock
from oarlock.eager.core.mode import settings
from oarlock.version import full_version

__all__ = ["install", "is_installed"]


class _Paddle(ModuleType):
    def __getattr__(self, name: str) -> Any:
        return getattr(oarlock, name)

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing `paddle.x` binds the module here, which must not hide a function of the same name.
        if not (
            isinstance(value, ModuleType) and value.__name__ == f"oarlock.{name}" and name in vars(oarlock)
        ):
            setattr(oarlock, name, value)
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        delattr(oarlock, name)
        vars(self).pop(name, None)

    def __dir__(self) -> list[str]:
        return dir(oarlock)


class _Redirect(MetaPathFinder, Loader):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not fullname.startswith("paddle."):
            return None
        ours = _our_name(fullname)
        if ours not in sys.modules and importlib.util.find_spec(ours) is None:
            # Given the name that was asked for, `from paddle import x` would raise a vaguer error instead.
            message = f"No module named {fullname!r}: oarlock stands in for Paddle here, and lacks this name"
            raise ModuleNotFoundError(message, name=ours)
        return ModuleSpec(fullname, self)

    def exec_module(self, module: ModuleType) -> None:
        # The import system returns what it finds here afterwards, and leaves that module's attributes alone.
        sys.modules[module.__name__] = importlib.import_module(_our_name(module.__name__))

    def get_code(self, fullname: str) -> Any:
        """What `python -m paddle.x` runs."""
        spec: Any = importlib.util.find_spec(_our_name(fullname))
        return spec.loader.get_code(spec.name)


def _our_name(name: str) -> str:
    return "oarlock" + name.removeprefix("paddle")


def is_installed() -> bool:
    """Whether `import paddle` gives oarlock in this process.

    Example:
        >>> import oarlock.compat
        >>> oarlock.compat.install()
        >>> oarlock.compat.is_installed()
        True
    """
    return isinstance(sys.modules.get("paddle"), _Paddle)


def install() -> None:
    """Makes `import paddle`, and imports of its submodules, give oarlock's. Calling it again does nothing.

    It lasts for the process. `oarlock run` does the same for a script and for the interpreters that it starts.
    From then on, `jit.save` also writes the files that Paddle reads.

    Raises:
        RuntimeError: If Paddle itself is already imported.

    Example:
        >>> import oarlock.compat
        >>> oarlock.compat.install()
        >>> import paddle.nn
        >>> paddle.nn is oarlock.nn, paddle.__version__
        (True, '3.3.1')
    """
    if is_installed():
        return
    if sys.modules.get("paddle") not in (None, oarlock):
        raise RuntimeError(
            "Paddle itself is already imported: call oarlock.compat.install() before that import"
        )
    paddle = _Paddle("paddle", oarlock.__doc__)
    spec = ModuleSpec("paddle", None, origin=oarlock.__file__, is_package=True)
    vars(paddle).update({name: value for name, value in vars(oarlock).items() if not name.startswith("__")})
    vars(paddle).update(__version__=full_version, __spec__=spec, __path__=[], __package__="paddle")
    sys.meta_path.insert(0, _Redirect())
    sys.modules["paddle"] = paddle
    settings.stands_in_for_paddle = True
