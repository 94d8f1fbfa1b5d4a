"""Reads the operands that stand for numbers, and helps to fill the table."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.functions.structure.arguments import integers
from oarlock.runtime.ir.symbolic import Sym, convert

Entry = Callable[..., object]
# Paddle gives sizes and axes as a vector, as a list of single numbers, or in an attribute.
Integers = Tensor | Sequence[Tensor | int]


def same_names(module: ModuleType, names: str) -> dict[str, Entry]:
    return {name: getattr(module, name) for name in names.split()}


def by_name(*functions: Entry) -> dict[str, Entry]:
    """Entries that are named after their ops, but for a leading underscore."""
    return {function.__name__.removeprefix("_"): function for function in functions}


def number(x: Tensor | float) -> Any:
    """A plain number if the program fixes it, and else a symbolic one."""
    return x.item() if isinstance(x, Tensor) else x


def whole(x: Tensor | int) -> Any:
    """A count, which Paddle may give in a tensor of any dtype."""
    return convert(number(x), int)


def sizes(given: Integers, count: int | None = None) -> list[int]:
    """They may be symbolic. `count` is how many there are, which the length of a vector may leave open."""
    if isinstance(given, Tensor) and count is not None and any(type(n) is Sym for n in given._dims):
        given = given.reshape([count])
    return integers(given, "a list of integers")  # type: ignore[return-value]


def axes_or_all(given: Integers) -> list[int] | None:
    return [int(axis) for axis in sizes(given)] or None
