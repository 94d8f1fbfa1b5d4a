"""Paddle's longer path to the names of `jit`, and its switches that oarlock has no use for."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.eager import Tensor
from oarlock.eager.core.origin import warn_user
from oarlock.runtime.importing import lazy_names
from oarlock.runtime.roles import Role

__role__ = Role.UNCONVERTED

__getattr__ = lazy_names(__name__, {"oarlock.jit": "ignore_module load not_to_static save to_static"})


def set_dynamic_shape(variable: Tensor, shape_list: Sequence[int]) -> None:
    """Only checks the rank. A size that changes in a loop is opened without being told."""
    if len(shape_list) != variable.ndim:
        raise ValueError(f"set_dynamic_shape: {shape_list} does not fit a tensor of {variable.ndim} axes")


def set_code_level(level: int | None = 100, also_to_stdout: bool = False) -> None:
    """Warns that converted code is not logged, and says where it is."""
    if also_to_stdout or (level or 0) > 0:
        warn_user("jit.set_code_level logs nothing in oarlock: print the captured function's `code`")


def set_verbosity(level: int | None = 0, also_to_stdout: bool = False) -> None:
    """Warns that captures are not logged, and says where they are."""
    if also_to_stdout or (level or 0) > 0:
        warn_user("jit.set_verbosity logs nothing in oarlock: print `jit.explain(function, *args)`")
