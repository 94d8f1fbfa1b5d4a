"""Functions of one tensor, element by element."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from oarlock.runtime.dtypes import DTypeLike, as_dtype, float32
from oarlock.runtime.ir.symbolic import known
from oarlock.runtime.ops import arithmetic, elementary, gamma, movement, piecewise, special
from oarlock.runtime.ops.op import Op

from ...core.autocast import autocasts, cast_operands, register
from ...core.dispatch import apply, scalar
from ...core.mode import state
from ..operands import checked, converted, inexact
from .results import deliver, named

if TYPE_CHECKING:
    from ...tensor import Tensor


def _function(op: Op, doc: str, prepare: Callable[[str, Tensor], Tensor] = inexact) -> Callable[..., Tensor]:
    """The public form of `op`. By default, integers are converted to float32."""
    register(label := op.name)

    def function(x: Tensor, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
        if state.autocast is not None and out is None:
            (x,) = cast_operands(label, x)
        result = apply(op, prepare(label, x))
        return result if out is None else deliver(label, result, out)

    return named(function, label, doc)


abs = _function(arithmetic.absolute, "The absolute value; for complex numbers, the modulus.", checked)
square = _function(arithmetic.square, "`x * x`.", checked)
sqrt = _function(arithmetic.sqrt, "The square root.")
exp = _function(elementary.exp, "e to the power `x`.")
expm1 = _function(elementary.expm1, "`exp(x) - 1`, accurate near 0.")
log = _function(elementary.log, "The natural logarithm.")
log1p = _function(elementary.log1p, "`log(1 + x)`, accurate near 0.")
log2 = _function(elementary.log2, "The logarithm to base 2.")
log10 = _function(elementary.log10, "The logarithm to base 10.")
sin = _function(elementary.sin, "The sine of an angle in radians.")
cos = _function(elementary.cos, "The cosine of an angle in radians.")
tan = _function(elementary.tan, "The tangent of an angle in radians.")
asin = _function(elementary.asin, "The inverse sine, in radians.")
acos = _function(elementary.acos, "The inverse cosine, in radians.")
atan = _function(elementary.atan, "The inverse tangent, in radians.")
sinh = _function(elementary.sinh, "The hyperbolic sine.")
cosh = _function(elementary.cosh, "The hyperbolic cosine.")
tanh = _function(elementary.tanh, "The hyperbolic tangent.")
asinh = _function(elementary.asinh, "The inverse hyperbolic sine.")
acosh = _function(elementary.acosh, "The inverse hyperbolic cosine.")
atanh = _function(elementary.atanh, "The inverse hyperbolic tangent.")
erf = _function(elementary.erf, "The error function.")
erfinv = _function(special.erfinv, "The inverse of `erf`. It is NaN outside [-1, 1].")
lgamma = _function(gamma.lgamma, "The logarithm of the absolute value of the gamma function.")


def _rounding(op: Op, doc: str) -> Callable[..., Tensor]:
    def function(x: Tensor, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
        return deliver(op.name, apply(movement.copy if checked(op.name, x).dtype.is_integer else op, x), out)

    return named(function, op.name, doc)


floor = _rounding(arithmetic.floor, "The greatest whole number that is not above `x`.")
ceil = _rounding(arithmetic.ceil, "The least whole number that is not below `x`.")


def trunc(input: Tensor, name: str | None = None) -> Tensor:
    """Rounds towards zero."""
    return apply(movement.copy if checked("trunc", input).dtype.is_integer else arithmetic.trunc, input)


def round(x: Tensor, decimals: int = 0, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """Rounds to `decimals` places, halves to the even neighbour. Integers are left as they are."""
    if checked("round", x).dtype.is_integer:
        result = apply(movement.copy, x)
    elif known(decimals == 0):
        result = apply(arithmetic.rint, x)
    elif decimals >= 0:
        result = apply(arithmetic.rint, x * 10.0**decimals) / 10.0**decimals
    else:
        result = apply(arithmetic.rint, x / 10.0**-decimals) * 10.0**-decimals
    return deliver("round", result, out)


def frac(x: Tensor, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """The fractional part, with the sign of `x`."""
    return deliver("frac", checked("frac", x) - trunc(x), out)


def cast(x: Tensor, dtype: DTypeLike) -> Tensor:
    """A copy of `x` with elements of `dtype`. Floats become integers by rounding towards zero."""
    target = as_dtype(dtype)
    if checked("cast", x).dtype is target:
        return apply(movement.copy, x)
    return apply(arithmetic.cast, x, dtype=target)


def neg(x: Tensor, name: str | None = None) -> Tensor:
    """`-x`."""
    return apply(arithmetic.negative, checked("neg", x))


def positive(x: Tensor, name: str | None = None) -> Tensor:
    """`+x`, which is `x` itself."""
    if checked("positive", x).dtype.is_bool:
        raise TypeError("positive takes numeric tensors, not bool")
    return x


def sign(x: Tensor, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """-1, 0 or 1 by the sign of `x`; for complex numbers, `x / abs(x)`, and 0 at 0."""
    if not checked("sign", x).dtype.is_complex:
        return deliver("sign", apply(arithmetic.sign, x), out)
    size = abs(x)
    return deliver("sign", x / apply(arithmetic.where, size == 0, scalar(math.inf, size.dtype), size), out)


@autocasts("reciprocal")
def reciprocal(x: Tensor, name: str | None = None) -> Tensor:
    """`1 / x`."""
    return 1 / inexact("reciprocal", x)


@autocasts("rsqrt")
def rsqrt(x: Tensor, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """`1 / sqrt(x)`."""
    return deliver("rsqrt", 1 / apply(arithmetic.sqrt, inexact("rsqrt", x)), out)


@autocasts("sigmoid")
def sigmoid(x: Tensor, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """The logistic function, `1 / (1 + exp(-x))`."""
    x = inexact("sigmoid", x)
    return deliver("sigmoid", 1 / (1 + exp(-x)) if x.dtype.is_complex else apply(elementary.sigmoid, x), out)


def logit(x: Tensor, eps: float | None = None, name: str | None = None) -> Tensor:
    """`log(x / (1 - x))`, the inverse of `sigmoid`. With `eps`, `x` is first clipped to [eps, 1 - eps]."""
    x = inexact("logit", x)
    if x.dtype.is_half:  # `1 - eps` would round to 1
        return converted(logit(converted(x, float32), eps), x.dtype)
    if eps is not None and eps != 0:
        x = apply(piecewise.clip, x, scalar(eps, x.dtype), scalar(1 - eps, x.dtype))
    return log(x / (1 - x))


def stanh(x: Tensor, scale_a: float = 0.67, scale_b: float = 1.7159, name: str | None = None) -> Tensor:
    """`scale_b * tanh(scale_a * x)`."""
    return tanh(inexact("stanh", x) * scale_a) * scale_b


def sinc(x: Tensor, name: str | None = None) -> Tensor:
    """`sin(pi * x) / (pi * x)`, and 1 at 0."""
    angle = inexact("sinc", x) * math.pi
    near = abs(angle) < 1  # the quotient's derivatives cancel here, and the series does not
    small = square(apply(arithmetic.where, near, angle, scalar(0, angle.dtype)))
    large = apply(arithmetic.where, near, scalar(1, angle.dtype), angle)
    series = 1 - small / (20 * 21)
    for power in range(18, 0, -2):
        series = 1 - small / (power * (power + 1)) * series
    return apply(arithmetic.where, near, series, sin(large) / large)


def digamma(x: Tensor, name: str | None = None) -> Tensor:
    """The derivative of `lgamma`."""
    return apply(gamma.polygamma, inexact("digamma", x), order=0)


def polygamma(x: Tensor, n: int, name: str | None = None) -> Tensor:
    """The `n`-th derivative of `digamma`."""
    if not isinstance(n, int):
        raise TypeError(f"polygamma: n must be an integer, not {n!r}")
    if n < 0:
        raise ValueError(f"polygamma: n must not be negative, but is {n}")
    return apply(gamma.polygamma, inexact("polygamma", x), order=n.__index__())


def _bessel(label: str, op: Op, order: int, doc: str) -> Callable[..., Tensor]:
    def function(x: Tensor, name: str | None = None) -> Tensor:
        return apply(op, inexact(label, x), order=order)

    return named(function, label, doc)


i0 = _bessel("i0", special.bessel_i, 0, "The modified Bessel function of the first kind, of order 0.")
i1 = _bessel("i1", special.bessel_i, 1, "The modified Bessel function of the first kind, of order 1.")
i0e = _bessel("i0e", special.bessel_ie, 0, "`i0(x) * exp(-abs(x))`, which does not overflow.")
i1e = _bessel("i1e", special.bessel_ie, 1, "`i1(x) * exp(-abs(x))`, which does not overflow.")


def deg2rad(x: Tensor, name: str | None = None) -> Tensor:
    """Degrees as radians."""
    return inexact("deg2rad", x) * (math.pi / 180)


def rad2deg(x: Tensor, name: str | None = None) -> Tensor:
    """Radians as degrees."""
    return inexact("rad2deg", x) * (180 / math.pi)


gammaln, negative, sgn = lgamma, neg, sign
