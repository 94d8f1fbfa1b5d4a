"""Complex arithmetic as instructions on pairs of real registers. As in `formulas`, each is exactly rounded."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic

import numpy as np

from ..dtypes import DType, bool_, float32, float64, real_dtype
from .registers import Emitter, R


@dataclass(frozen=True)
class Pair(Generic[R]):
    """A complex number in the code being written."""

    real: R
    imag: R

    def __add__(self, other: Pair[R]) -> Pair[R]:
        return Pair(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Pair[R]) -> Pair[R]:
        return Pair(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: Pair[R]) -> Pair[R]:
        return Pair(
            self.real * other.real - self.imag * other.imag, self.real * other.imag + self.imag * other.real
        )

    def __neg__(self) -> Pair[R]:
        return Pair(-self.real, -self.imag)

    def conjugate(self) -> Pair[R]:
        return Pair(self.real, -self.imag)

    def equals(self, other: Pair[R]) -> R:
        return self.real.equals(other.real) & self.imag.equals(other.imag)


# `(b, *operands)`: each operand, and the result, is a `Pair` if its dtype is complex and otherwise a register.
ComplexFormula = Callable[..., Any]


def converted(value: Pair[R] | R, dtype: DType) -> Pair[R] | R:
    """A complex number is true if either part is. For any other real dtype it loses its imaginary part."""
    part = real_dtype(dtype)
    if not isinstance(value, Pair):
        real = value.to(part)
        return Pair(real, real.like(0)) if dtype.is_complex else real
    if dtype.is_complex:
        return Pair(value.real.to(part), value.imag.to(part))
    return value.real.to(dtype) | value.imag.to(dtype) if dtype is bool_ else value.real.to(dtype)


def select(b: Emitter[R], test: R, x: Pair[R], y: Pair[R]) -> Pair[R]:
    return Pair(b.select(test, x.real, y.real), b.select(test, x.imag, y.imag))


def _in_range(b: Emitter[R], x: Pair[R]) -> tuple[Pair[R], R]:
    """`x` times a power of two, and that power. Its parts can be added without overflow, and keep their digits."""
    limits = np.finfo(x.real.dtype.numpy)
    size = b.intrinsic("fabs", x.real) + b.intrinsic("fabs", x.imag)
    lift = 1 / float(limits.eps) ** 2
    scale = b.select(size < float(limits.tiny / limits.eps), size.like(lift), 1)
    scale = b.select(size > float(limits.max) / 2, 0.25, scale)
    return Pair(x.real * scale, x.imag * scale), scale


def divide(b: Emitter[R], x: Pair[R], y: Pair[R]) -> Pair[R]:
    """Smith's method, which never squares the divisor. Dividing by 0 divides each part by 0."""
    (x, x_scale), (y, y_scale) = _in_range(b, x), _in_range(b, y)
    is_steep = b.intrinsic("fabs", y.real) < b.intrinsic("fabs", y.imag)
    # Turning both by a right angle leaves the quotient, and makes the divisor's real part the larger.
    x, y = (select(b, is_steep, Pair(z.imag, -z.real), z) for z in (x, y))
    is_zero = y.real.equals(0) & y.imag.equals(0)
    ratio = y.imag / y.real
    above = select(b, is_zero, x, Pair(x.real + x.imag * ratio, x.imag - x.real * ratio))
    below, scale = b.select(is_zero, 0, y.real + y.imag * ratio), y_scale / x_scale
    return Pair(above.real / below * scale, above.imag / below * scale)


def modulus(b: Emitter[R], x: Pair[R]) -> R:
    """C's `hypot`: it is infinite if a part is, even beside a NaN."""
    real, imag = (b.intrinsic("fabs", part).to(float64) for part in (x.real, x.imag))
    if x.real.dtype is float32:
        length = b.intrinsic("sqrt", b.fma(real, real, imag * imag))
    else:
        large, small = b.select(real < imag, imag, real), b.select(real < imag, real, imag)
        is_huge, is_tiny = large > 2.0**500, large < 2.0**-400
        down, up = (
            b.select(is_huge, 1 / c, b.select(is_tiny, large.like(c), 1)) for c in (2.0**600, 2.0**-600)
        )
        large, small = large * down, small * down
        length = b.intrinsic("sqrt", b.fma(large, large, small * small)) * up
    return b.select(real.equals(math.inf) | imag.equals(math.inf), math.inf, length).to(x.real.dtype)
