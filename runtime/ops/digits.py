"""Elementwise ops on the exact digits of numbers. NumPy computes them."""

from __future__ import annotations

from types import ModuleType

from ..devices import Array
from .arithmetic import equal, scalar, where
from .elementwise import FLOATS, INTEGERS, binary, unary
from .matrices import WIDE_REALS
from .movement import detach
from .op import Operand
from .samples import between

gcd = binary("gcd", INTEGERS, kernel=lambda xp, x, y: xp.gcd(x, y), portable=True)


def _nextafter(xp: ModuleType, x: Array, y: Array) -> Array:
    """Between equal numbers, NumPy's loops disagree on which zero to give."""
    return xp.where(x == y, y, xp.nextafter(x, y))


nextafter = binary("nextafter", FLOATS, kernel=_nextafter)


def _mantissa_vjp(grad: Operand, x: Operand, out: Operand) -> Operand:
    """The power of two is a constant. Half of it is taken, since the whole can overflow."""
    is_scaled = ~equal(x, out) & equal(x, x)
    return grad * 0.5 / where(is_scaled, detach(x) / (detach(out) * 2), scalar(x, 0.5))


mantissa = unary(
    "mantissa",  # `x` over the power of two that leaves a magnitude in [0.5, 1); 0 and the infinities stay
    WIDE_REALS,
    domain=lambda *shape: between(2.2, 3.8, *shape),
    kernel=lambda xp, x: xp.frexp(x)[0],
    vjp=_mantissa_vjp,
)
