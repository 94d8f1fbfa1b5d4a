"""Complex numbers and their parts."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from oarlock.runtime.dtypes import bool_
from oarlock.runtime.ops import arithmetic, complex_parts, movement
from oarlock.runtime.ops.sources import full

from ...core.dispatch import apply, scalar
from ...core.views import view
from ..operands import checked, inexact, unify
from .binary import atan2
from .results import deliver
from .unary import cast, cos, sin

if TYPE_CHECKING:
    from ...tensor import Tensor


def real(x: Tensor, name: str | None = None) -> Tensor:
    """The real part of a complex tensor, as a view; of real numbers, a copy."""
    return view(complex_parts.real_view, x) if checked("real", x).dtype.is_complex else cast(x, x.dtype)


def imag(x: Tensor, name: str | None = None) -> Tensor:
    """The imaginary part of a complex tensor, as a view."""
    return view(complex_parts.imag_view, _complex_operand("imag", x))


def _complex_operand(name: str, x: Tensor) -> Tensor:
    if not checked(name, x).dtype.is_complex:
        raise TypeError(f"{name} takes complex tensors, not {x.dtype.label}")
    return x


def conj(x: Tensor, name: str | None = None) -> Tensor:
    """The complex conjugate; of real numbers, a copy."""
    return apply(arithmetic.conjugate if checked("conj", x).dtype.is_complex else movement.copy, x)


def angle(x: Tensor, name: str | None = None) -> Tensor:
    """The argument, in radians: for real numbers 0 or pi. The gradient at 0 is 0."""
    x = inexact("angle", x)
    if not x.dtype.is_complex:
        return apply(arithmetic.where, x < 0, scalar(math.pi, x.dtype), abs(apply(arithmetic.sign, x)) * 0)
    return atan2(imag(x), real(x))


def complex(real: Tensor, imag: Tensor, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """Complex numbers from their two parts, which broadcast."""
    return deliver("complex", apply(complex_parts.join, *unify("complex", real, imag)), out)


def polar(abs: Tensor, angle: Tensor, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """Complex numbers from their modulus and argument."""
    abs, angle = unify("polar", abs, angle)
    return deliver("polar", complex(abs * cos(angle), abs * sin(angle)), out)


def as_complex(x: Tensor, name: str | None = None) -> Tensor:
    """Complex numbers from a last axis of two, the real part first. It is a view if `x` is contiguous."""
    return view(complex_parts.complex_view, checked("as_complex", x))


def as_real(x: Tensor, name: str | None = None) -> Tensor:
    """The real and imaginary parts, along a new last axis, as a view."""
    return view(complex_parts.pairs_view, _complex_operand("as_real", x))


def isreal(x: Tensor, name: str | None = None) -> Tensor:
    """True where the imaginary part is 0."""
    if checked("isreal", x).dtype.is_complex:
        return imag(x) == 0
    return apply(full, shape=x._dims, value=True, dtype=bool_)


def view_as_complex(input: Tensor) -> Tensor:
    """The same as `as_complex`."""
    return as_complex(input)


def view_as_real(input: Tensor) -> Tensor:
    """The same as `as_real`."""
    return as_real(input)
