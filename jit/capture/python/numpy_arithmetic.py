"""Arithmetic of NumPy's integers with symbolic numbers.

Its result is a `Sym` that `is_numpy`: an `np.int64`, `np.float64` or `np.bool_` to the function, and a plain size or
number to a tensor function. The graph computes it in Python's way, and checks that NumPy's is the same. Where it is
not, as on overflow, the call is done again eagerly.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.eager.core.mode import NeedsEagerRun
from oarlock.runtime.ir.symbolic import Sym, convert, kind_of, negate

from ..control.context import current
from ..core.numpy_scalars import KINDS, is_integer, is_symbolic, item, of, type_of
from ..core.values import NUMBERS

_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_BITWISE = ("and", "or", "xor")
_AS_IN_PYTHON = {
    bool: (*_COMPARISONS, *_BITWISE),
    int: (*_COMPARISONS, *_BITWISE, "add", "sub", "mul", "floordiv", "mod"),
    float: (*_COMPARISONS, "add", "sub", "mul", "truediv"),
}
_LEAST, _GREATEST = -(2**63), 2**63 - 1


def are_operands(a: object, b: object) -> bool:
    """Whether an operator on these is this module's to apply."""
    return (
        Sym in (type(a), type(b))
        and all(
            type(number) in (Sym, *NUMBERS) or isinstance(number, np.number | np.bool_) for number in (a, b)
        )
        and any(is_symbolic(number) or is_integer(number) for number in (a, b))
    )


def _require(test: Any) -> None:
    if test is not True:
        current().check(test, NeedsEagerRun("arithmetic of NumPy's overflows or divides by zero"))


def _in_range(number: Any) -> object:
    if type(number) is Sym and number.kind is int:
        _require((number >= _LEAST) & (number <= _GREATEST))
    elif type(number) is Sym and number.kind is float:
        _require(abs(number) < math.inf)
    return number


def _fits(number: object) -> bool:
    return type(number) is not int or _LEAST <= number <= _GREATEST


def binary(name: str, a: object, b: object) -> object:
    function = getattr(operator, f"__{name}__")
    left, right = item(a), item(b)
    kinds = {kind_of(left), kind_of(right)}
    if name in _COMPARISONS and kinds == {int}:  # these are exact for integers of any width
        return of(function(left, right))
    if not all(type_of(number) in (*KINDS, *NUMBERS) and _fits(number) for number in (a, b)):
        return current().host.call(function, (a, b))
    kind = float if float in kinds or name == "truediv" else int if int in kinds else bool
    has_small_count = kind is int and type(right) is int and 0 <= right < 64
    if name not in _AS_IN_PYTHON[kind] and not (has_small_count and name in ("pow", "lshift", "rshift")):
        return _by_numpy(function, (a, b))
    if name in ("truediv", "floordiv", "mod") and type(right) is not Sym and not right:
        return _by_numpy(function, (a, b))
    for number in (a, b):
        if type_of(number) is int:
            _in_range(number)
    left, right = convert(left, kind), convert(right, kind)
    if name in ("truediv", "floordiv", "mod"):
        _require(right != 0)
    result = function(left, right)
    return of(_in_range(result)) if _fits(result) else _by_numpy(function, (a, b))


def unary(name: str, value: Sym) -> object:
    function = getattr(operator, name)
    if value.kind is bool and name == "invert":
        return of(negate(item(value)))
    if value.kind is bool or name == "invert":
        return _by_numpy(function, (value,))
    return of(_in_range(function(item(value))))


def _by_numpy(function: Callable[..., object], operands: tuple[object, ...]) -> object:
    """Leaves an operator to NumPy when the graph runs. The operands' types tell that of its result."""
    kind = KINDS.get(type(function(*[type_of(number)(1) for number in operands])))
    if kind is None:
        return current().host.call(function, operands)
    return of(current().host.number(kind, _as_python_number, (function, *operands)))


def _as_python_number(function: Callable[..., Any], *operands: object) -> object:
    return function(*operands).item()
