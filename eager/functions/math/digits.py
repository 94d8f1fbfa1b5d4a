"""Functions of the exact digits of numbers: common divisors, neighbouring floats, and powers of two."""

from __future__ import annotations

from typing import TYPE_CHECKING

from oarlock.runtime.dtypes import float64
from oarlock.runtime.ops import arithmetic, digits

from ...core.dispatch import apply
from ..operands import binary, checked, converted, unify
from . import unary
from .logic import isfinite
from .selection import masked_fill

if TYPE_CHECKING:
    from ...tensor import Tensor


def gcd(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The greatest common divisor of integers, which is 0 for two zeros."""
    return binary(digits.gcd, x, y)


def lcm(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The least common multiple of integers. It overflows only if the result does not fit."""
    x, y = unify("lcm", x, y)
    if not x.dtype.is_integer:
        raise TypeError(f"lcm takes integer tensors, not {x.dtype.label}")
    divisor = gcd(x, y)
    return unary.abs(apply(arithmetic.floor_divide, x, masked_fill(divisor, divisor == 0, 1)) * y)


def nextafter(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The float that follows `x` in the direction of `y`. It has no gradient."""
    return binary(digits.nextafter, x, y)


def frexp(x: Tensor, name: str | None = None) -> tuple[Tensor, Tensor]:
    """`m` and `e`, both in the dtype of `x`, with `x == m * 2 ** e` and `0.5 <= abs(m) < 1`.

    For 0, an infinity or NaN, `m` is `x` and `e` is 0.
    """
    if not checked("frexp", x).dtype.is_floating_point or x.dtype.is_half:
        raise TypeError(f"frexp takes float32 or float64 tensors, not {x.dtype.label}")
    mantissa = apply(digits.mantissa, x)
    whole, part = (unary.log2(unary.abs(converted(t.detach(), float64))) for t in (x, mantissa))
    return mantissa, converted(
        masked_fill(unary.round(whole - part) + 0.0, (x == 0) | ~isfinite(x), 0), x.dtype
    )
