"""Arithmetic of NumPy's scalars with symbolic numbers.

Its result is a `Sym` with a `numpy_type`: such a scalar to the function, and a plain size or number to a tensor
function. The graph computes it in Python's way, and checks that NumPy's is the same. Where it is not, as on
overflow, the call is done again eagerly.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.eager.core.mode import NeedsEagerRun
from oarlock.runtime.dtypes import float32, float64
from oarlock.runtime.ir.symbolic import Sym, compute, convert, kind_of, negate
from oarlock.runtime.ops import arithmetic
from oarlock.runtime.ops.sources import full

from ..control.context import current
from ..core.numpy_scalars import KINDS, is_integer, is_symbolic, item, of, type_of
from ..core.values import NUMBERS

COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
PREDICATES: dict[str, Callable[[Any], object]] = {
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
}
_BITWISE = ("and", "or", "xor")
_AS_IN_PYTHON = {
    bool: (*COMPARISONS, *_BITWISE),
    int: (*COMPARISONS, *_BITWISE, "add", "sub", "mul", "floordiv", "mod"),
    float: (*COMPARISONS, "add", "sub", "mul", "truediv"),
}


def are_operands(a: object, b: object) -> bool:
    """Whether an operator on these is this module's to apply."""
    return (
        Sym in (type(a), type(b))
        and all(
            type(number) in (Sym, *NUMBERS) or isinstance(number, np.number | np.bool_) for number in (a, b)
        )
        and any(is_symbolic(number) or is_integer(number) for number in (a, b))
    )


def require(test: Any) -> None:
    if test is not True:
        current().check(test, NeedsEagerRun("arithmetic of NumPy's overflows or divides by zero"))


def _fits(number: Any, scalar_type: type) -> Any:
    """Whether NumPy takes this Python number into that type without an error or a warning."""
    if KINDS[scalar_type] is int:
        return (number >= np.iinfo(scalar_type).min) & (number <= np.iinfo(scalar_type).max)
    if kind_of(number) is int:
        return _fits(number, np.int64)
    if scalar_type is not np.float32 or kind_of(number) is bool:
        return True
    return negate((abs(number) > float(np.finfo(np.float32).max)) & (abs(number) < math.inf))


def _rounded(number: Any, scalar_type: type) -> Any:
    """To float32, if that is the type. After one of `+ - * /` in float64, this gives float32's own result."""
    if scalar_type is not np.float32:
        return number
    if type(number) is not Sym:
        return float(np.float32(number))
    tracer = current().tensors
    wide = tracer.apply(full, [], {"shape": (), "value": number, "dtype": float64})
    return tracer.number(arithmetic.cast(wide, dtype=float32))


def cast(number: Any, scalar_type: type) -> Any:
    """`scalar_type(number)`."""
    if type(number) is not Sym:
        return scalar_type(number)
    plain, own = item(number), type_of(number)
    if own in KINDS and np.can_cast(own, scalar_type):
        return of(convert(plain, KINDS[scalar_type]), scalar_type)
    if own is np.int64 and scalar_type is np.float32:
        # NumPy rounds once. The graph goes by way of float64, which would round a larger number twice.
        require(abs(plain) <= 2**53)
    if KINDS[scalar_type] is int and plain.kind is float:
        require(abs(plain) < math.inf)
        plain = convert(plain, int)
    require(True if scalar_type is np.bool_ else _fits(plain, scalar_type))
    return of(_rounded(convert(plain, KINDS[scalar_type]), scalar_type), scalar_type)


def _result(number: Any, scalar_type: type) -> object:
    if KINDS[scalar_type] is float:
        number = _rounded(number, scalar_type)
        require(abs(number) < math.inf)
    elif KINDS[scalar_type] is int:
        require(_fits(number, scalar_type))
    return of(number, scalar_type)


def common_type(a: type, b: type) -> type:
    """In which scalars of these types meet. Python's own adapt to NumPy's."""
    return np.result_type(*(kind(1) for kind in (a, b))).type


def is_held(number: object, scalar_type: type) -> bool:
    """Whether a graph can take this operand into that type."""
    is_known = type_of(number) in (*KINDS, *NUMBERS) and scalar_type in KINDS
    return is_known and (type(number) not in (int, float) or _fits(number, scalar_type))


def binary(name: str, a: object, b: object) -> object:
    function = getattr(operator, f"__{name}__")
    left, right = item(a), item(b)
    if name in COMPARISONS and {kind_of(left), kind_of(right)} == {int}:  # exact for integers of any width
        return of(function(left, right), np.bool_)
    common = common_type(type_of(a), type_of(b))
    common = np.float64 if name == "truediv" and KINDS.get(common) in (int, bool) else common
    # A narrow constant with a number of Python's is often meant to wrap round.
    may_wrap = KINDS.get(common) is int and common is not np.int64 and not (is_symbolic(a) or is_symbolic(b))
    if may_wrap or not (is_held(a, common) and is_held(b, common)):
        return current().host.call(function, (a, b))
    kind = KINDS[common]
    has_small_count = kind is int and type(right) is int and 0 <= right < 64
    if name not in _AS_IN_PYTHON[kind] and not (has_small_count and name in ("pow", "lshift", "rshift")):
        return _by_numpy(function, (a, b))
    left, right = item(cast(a, common)), item(cast(b, common))
    if name in ("truediv", "floordiv", "mod"):
        if type(right) is not Sym and not right:
            return _by_numpy(function, (a, b))
        require(right != 0)
    result = function(left, right)
    if name in COMPARISONS:
        return of(result, np.bool_)
    return _result(result, common) if is_held(result, common) else _by_numpy(function, (a, b))


def unary(name: str, value: Sym) -> object:
    function = getattr(operator, name)
    if value.kind is bool and name == "invert":
        return of(negate(item(value)), np.bool_)
    if value.kind is bool or name == "invert":
        return _by_numpy(function, (value,))
    result = function(item(value))
    return of(result, type_of(value)) if value.kind is float else _result(result, type_of(value))


def ufunc(name: str, value: Sym) -> object:
    """One of NumPy's exact functions of one number. `NotImplemented` for a result whose type no `Sym` has."""
    scalar_type = type(getattr(np, name)(type_of(value)(1)))
    if scalar_type not in KINDS:
        return NotImplemented
    if name in PREDICATES:
        return of(PREDICATES[name](convert(item(value), float)), np.bool_)
    number = item(cast(value, scalar_type))
    if name == "sqrt":
        require(number >= 0)
        return of(_rounded(compute(name, number), scalar_type), scalar_type)
    return of(compute(name.replace("round", "rint"), number) if number.kind is float else number, scalar_type)


def _by_numpy(function: Callable[..., object], operands: tuple[object, ...]) -> object:
    """Leaves an operator to NumPy when the graph runs. The operands' types tell that of its result."""
    scalar_type = type(function(*[type_of(number)(1) for number in operands]))
    if scalar_type not in KINDS:
        return current().host.call(function, operands)
    return of(
        current().host.number(KINDS[scalar_type], _as_python_number, (function, *operands)), scalar_type
    )


def _as_python_number(function: Callable[..., Any], *operands: object) -> object:
    return function(*operands).item()
