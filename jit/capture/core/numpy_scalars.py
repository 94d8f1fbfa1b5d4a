"""A symbolic number may be NumPy's scalar to the function, such as an `np.int64`. To a tensor function it is plain."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.runtime.ir.symbolic import Sym, convert, kind_of

# The scalar types that a symbolic number can have, each with the kind of Python number that holds its values.
KINDS: dict[type, type] = {
    np.bool_: bool,
    **dict.fromkeys((np.int8, np.uint8, np.int16, np.int32, np.int64), int),
    **dict.fromkeys((np.float32, np.float64), float),
}


def is_symbolic(value: object) -> bool:
    return type(value) is Sym and value.numpy_type is not None


def is_integer(value: object) -> bool:
    return issubclass(type_of(value), np.integer)


def type_of(value: Any) -> type:
    """`type(value)` as the function sees it."""
    return value.numpy_type if is_symbolic(value) else kind_of(value)


def of(number: Any, scalar_type: type) -> Any:
    """The NumPy scalar for a plain or symbolic number, which that type must be able to hold."""
    return Sym(number.kind, number.terms, scalar_type) if type(number) is Sym else scalar_type(number)


def item(number: Any) -> Any:
    """The reverse of `of`."""
    if type(number) is Sym:
        return convert(number, number.kind)
    return number.item() if isinstance(number, np.generic) else number
