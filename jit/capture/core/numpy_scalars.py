"""A symbolic number may be NumPy's scalar to the function, such as an `np.int64`. To a tensor function it is plain."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.runtime.ir.symbolic import Sym, convert, kind_of

_TYPES: dict[type, type] = {int: np.int64, float: np.float64, bool: np.bool_}
KINDS = {numpys: kind for kind, numpys in _TYPES.items()}


def is_symbolic(value: object) -> bool:
    return type(value) is Sym and value.is_numpy


def is_integer(value: object) -> bool:
    return issubclass(type_of(value), np.integer)


def type_of(value: Any) -> type:
    """`type(value)` as the function sees it."""
    return _TYPES[value.kind] if is_symbolic(value) else kind_of(value)


def of(number: Any) -> Any:
    """The NumPy scalar for a plain or symbolic number."""
    return (
        Sym(number.kind, number.terms, is_numpy=True) if type(number) is Sym else _TYPES[type(number)](number)
    )


def item(number: Any) -> Any:
    """The reverse of `of`."""
    if type(number) is Sym:
        return convert(number, number.kind)
    return number.item() if isinstance(number, np.generic) else number
