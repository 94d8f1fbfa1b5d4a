"""Comparisons, tests of values, and logical and bitwise functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from oarlock.runtime.dtypes import bool_, float64, real_dtype
from oarlock.runtime.ir.types import shape_text
from oarlock.runtime.ops import arithmetic, complex_parts, piecewise, reductions
from oarlock.runtime.ops.op import Op
from oarlock.runtime.ops.sources import full

from ...core.dispatch import apply
from ..operands import (
    Operand,
    checked,
    comparable,
    converted,
    inexact,
    promote_types,
    tensor_or_number,
    unify,
)
from .results import deliver, named

if TYPE_CHECKING:
    from ...tensor import Tensor


def _comparison(label: str, op: Op, doc: str, swapped: bool = False) -> Callable[..., Tensor]:
    def function(x: Tensor, y: Operand, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
        x, y = comparable(label, x, y)
        result = apply(op, y, x) if swapped else apply(op, x, y)
        return result if out is None else deliver(label, result, out)

    return named(function, label, doc)


equal = _comparison("equal", arithmetic.equal, "`x == y`.")
not_equal = _comparison("not_equal", arithmetic.not_equal, "`x != y`.")
less_than = _comparison("less_than", arithmetic.less, "`x < y`.")
less_equal = _comparison("less_equal", arithmetic.less_equal, "`x <= y`.")
greater_than = _comparison("greater_than", arithmetic.less, "`x > y`.", swapped=True)
greater_equal = _comparison("greater_equal", arithmetic.less_equal, "`x >= y`.", swapped=True)


def _logical(label: str, op: Op, doc: str) -> Callable[..., Tensor]:
    def function(x: Tensor, y: Tensor, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
        x, y = (converted(tensor_or_number(label, operand), bool_) for operand in (x, y))
        return deliver(label, apply(op, x, y), out)

    return named(function, label, doc)


logical_and = _logical("logical_and", arithmetic.bitwise_and, "True where both are non-zero.")
logical_or = _logical("logical_or", arithmetic.bitwise_or, "True where either is non-zero.")
logical_xor = _logical("logical_xor", arithmetic.bitwise_xor, "True where just one is non-zero.")


def logical_not(x: Tensor, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """True where `x` is zero."""
    return deliver("logical_not", ~converted(checked("logical_not", x), bool_), out)


def _bitwise(op: Op, doc: str) -> Callable[..., Tensor]:
    def function(x: Tensor, y: Operand, out: Tensor | None = None, name: str | None = None) -> Tensor:
        return deliver(op.name, apply(op, *unify(op.name, x, y)), out)

    return named(function, op.name, doc)


bitwise_and = _bitwise(arithmetic.bitwise_and, "`x & y`, of integers or bools.")
bitwise_or = _bitwise(arithmetic.bitwise_or, "`x | y`, of integers or bools.")
bitwise_xor = _bitwise(arithmetic.bitwise_xor, "`x ^ y`, of integers or bools.")


def bitwise_not(x: Tensor, out: Tensor | None = None, name: str | None = None) -> Tensor:
    """`~x`, of integers or bools."""
    return deliver("bitwise_not", apply(arithmetic.bitwise_not, checked("bitwise_not", x)), out)


def _shift(label: str, signed: Op, unsigned: Op, doc: str) -> Callable[..., Tensor]:
    def function(
        x: Tensor, y: Operand, is_arithmetic: bool = True, out: Tensor | None = None, name: str | None = None
    ) -> Tensor:
        return deliver(label, apply(signed if is_arithmetic else unsigned, *unify(label, x, y)), out)

    return named(function, label, doc)


bitwise_left_shift = _shift(
    "bitwise_left_shift", piecewise.shift_left, piecewise.shift_left, "`x << y`; both kinds of shift agree."
)
bitwise_right_shift = _shift(
    "bitwise_right_shift",
    piecewise.shift_right,
    piecewise.shift_right_unsigned,
    "`x >> y`. An arithmetic shift copies the sign bit, and a logical one brings in zeros.",
)


def isnan(x: Tensor, name: str | None = None) -> Tensor:
    """True where `x`, or either part of a complex `x`, is NaN."""
    return apply(arithmetic.not_equal, checked("isnan", x), x)


def isinf(x: Tensor, name: str | None = None) -> Tensor:
    """True where `x`, or either part of a complex `x`, is infinite."""
    if checked("isinf", x).dtype.is_complex:
        return isinf(converted(x, real_dtype(x.dtype))) | isinf(apply(complex_parts.imag, x))
    return apply(arithmetic.absolute, inexact("isinf", x)) == math.inf


def isfinite(x: Tensor, name: str | None = None) -> Tensor:
    """True where `x` is neither infinite nor NaN."""
    x = inexact("isfinite", x)
    return x - x == 0


def isposinf(x: Tensor, name: str | None = None) -> Tensor:
    """True where `x` is positive infinity."""
    return inexact("isposinf", x) >= math.inf


def isneginf(x: Tensor, name: str | None = None) -> Tensor:
    """True where `x` is negative infinity."""
    return inexact("isneginf", x) <= -math.inf


def signbit(x: Tensor, name: str | None = None) -> Tensor:
    """True where the sign bit is set, as it is in -0.0."""
    return apply(piecewise.signbit, inexact("signbit", x))


def _everywhere(x: Tensor) -> Tensor:
    misses = converted(~x, float64)
    return apply(reductions.sum, misses, axes=(0, x.ndim), keep=False) == 0


def _close(name: str, x: Tensor, y: Tensor, rtol: float, atol: float, equal_nan: bool) -> Tensor:
    if checked(name, x).dtype is not checked(name, y).dtype or x._dims != y._dims:
        first, second = (f"{t.dtype.label}{shape_text(t._dims)}" for t in (x, y))
        raise ValueError(f"{name} takes tensors of one shape and dtype, not {first} and {second}")
    x, y = (converted(t.detach(), promote_types(t.dtype, float64)) for t in (x, y))
    gap = abs(x - y)
    close = (x == y) | ((gap <= abs(y) * rtol + atol) & (gap < math.inf))
    return close | (isnan(x) & isnan(y)) if equal_nan else close


def isclose(
    x: Tensor,
    y: Tensor,
    rtol: float = 1e-05,
    atol: float = 1e-08,
    equal_nan: bool = False,
    name: str | None = None,
) -> Tensor:
    """True where `abs(x - y) <= atol + rtol * abs(y)`. An infinity is close only to itself."""
    return _close("isclose", x, y, rtol, atol, equal_nan)


def allclose(
    x: Tensor,
    y: Tensor,
    rtol: float = 1e-05,
    atol: float = 1e-08,
    equal_nan: bool = False,
    name: str | None = None,
) -> Tensor:
    """A 0-d bool tensor: whether `isclose` holds everywhere."""
    return _everywhere(_close("allclose", x, y, rtol, atol, equal_nan))


def equal_all(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """A 0-d bool tensor: whether two tensors of one dtype have the same shape and the same elements."""
    if checked("equal_all", x).dtype is not checked("equal_all", y).dtype:
        raise ValueError(f"equal_all takes tensors of one dtype, not {x.dtype.label} and {y.dtype.label}")
    return _everywhere(x == y) if x._dims == y._dims else apply(full, shape=(), value=False, dtype=bool_)


eq, ne, lt, le, gt, ge = equal, not_equal, less_than, less_equal, greater_than, greater_equal
less, greater, bitwise_invert = less_than, greater_than, bitwise_not
