"""Elementwise functions that IEEE 754 does not round exactly. Each has one formula, which both modes run."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from ..plan import formulas
from ..plan.registers import Emitter, R
from .arithmetic import bitwise_and, bitwise_or, equal, keep_where, less, scalar, sqrt, where
from .elementwise import FLOATS, INEXACT, NUMBERS, REALS, binary, unary
from .op import Op, Operand, Rule
from .samples import Maker, between, mixed, positive

_LIBM_COST = 200  # a call for each lane
_within_one, _above_one = partial(between, -0.8, 0.8), partial(between, 1.3, 3.0)


def _analytic(
    name: str, vjp: Rule, cost: int = _LIBM_COST, domain: Callable[..., Maker] = mixed, numpy: str = ""
) -> Op:
    """A function that complex numbers have too, which NumPy computes for them under the name `numpy`."""
    return unary(
        name,
        INEXACT,
        domain=domain,
        kernel=lambda xp, x: getattr(xp, numpy or name)(x),
        emit=getattr(formulas, name, None) or (lambda b, x: b.libm(name, x)),
        exact=False,
        portable=name not in ("expm1", "log1p"),  # CuPy adds the 1, and so loses what is small
        cost=cost,
        vjp=vjp,
    )


exp = _analytic("exp", lambda grad, out: grad * out, 17)
expm1 = _analytic("expm1", lambda grad, x: grad * exp(x), 20)
log = _analytic("log", lambda grad, x: grad / x, 28, positive)
log1p = _analytic("log1p", lambda grad, x: grad / (1 + x), 38, positive)
log2 = _analytic("log2", lambda grad, x: grad / (x * math.log(2)), 28, positive)
log10 = _analytic("log10", lambda grad, x: grad / (x * math.log(10)), domain=positive)

sin = _analytic("sin", lambda grad, x: grad * cos(x), 24)
cos: Op = _analytic("cos", lambda grad, x: -grad * sin(x), 24)
tan = _analytic("tan", lambda grad, out: grad * (1 + out * out), domain=_within_one)
asin = _analytic("asin", lambda grad, x: grad / sqrt((1 - x) * (1 + x)), domain=_within_one, numpy="arcsin")
acos = _analytic("acos", lambda grad, x: -grad / sqrt((1 - x) * (1 + x)), domain=_within_one, numpy="arccos")
atan = _analytic("atan", lambda grad, x: grad / (1 + x * x), numpy="arctan")

sinh = _analytic("sinh", lambda grad, x: grad * cosh(x))
cosh: Op = _analytic("cosh", lambda grad, x: grad * sinh(x))
tanh = _analytic("tanh", lambda grad, out: grad * (1 - out * out), 20)
asinh = _analytic("asinh", lambda grad, out: grad / cosh(out), numpy="arcsinh")
acosh = _analytic(
    "acosh", lambda grad, x: grad / (sqrt(x - 1) * sqrt(x + 1)), domain=_above_one, numpy="arccosh"
)
atanh = _analytic("atanh", lambda grad, x: grad / ((1 - x) * (1 + x)), domain=_within_one, numpy="arctanh")

sigmoid = unary(
    "sigmoid", FLOATS, emit=formulas.sigmoid, cost=19, vjp=lambda grad, out: grad * out * (1 - out)
)
erf = unary(
    "erf",
    FLOATS,
    emit=formulas.erf,
    cost=28,
    vjp=lambda grad, x: grad * (exp(-(x * x)) * (2 / math.sqrt(math.pi))),
)
relu = unary(
    "relu",
    REALS,
    emit=lambda b, x: b.select(x <= 0, 0, x),
    vjp=lambda grad, out: keep_where(less(scalar(out, 0), out), grad),
)


def _squared_radius(x: Operand, y: Operand) -> Operand:
    """1 at the origin, where the gradient of an angle is taken to be 0."""
    return where(bitwise_and(_is_zero(x), _is_zero(y)), scalar(x, 1), x * x + y * y)


atan2 = binary(
    "atan2",  # the angle of the point with abscissa `y` and ordinate `x`
    FLOATS,
    domain=positive,
    emit=formulas.atan2,
    cost=_LIBM_COST,
    vjp=(
        lambda grad, x, y: grad * (y / _squared_radius(x, y)),
        lambda grad, x, y: -grad * (x / _squared_radius(x, y)),
    ),
)


def _emit_power(b: Emitter[R], x: R, y: R) -> R:
    """A negative integer exponent gives the reciprocal rounded towards zero, which is a fault for 0."""
    if x.dtype.is_floating_point:
        return formulas.power(b, x, y)
    b.fault(x.equals(0) & (y < 0))
    with b.loop(0, 8 * x.dtype.itemsize, 1, [x.like(1), x, y]) as bit:
        product, square, rest = bit.values
        product = b.select((rest & 1).differs(0), product * square, product)
        bit.values = [product, square * square, rest.shift_unsigned(1)]
    return b.select((y < 0) & x.differs(1) & x.differs(-1), 0, bit.values[0])


def _is_zero(x: Operand) -> Operand:
    return equal(x, scalar(x, 0))


def _base_vjp(grad: Operand, x: Operand, y: Operand) -> Operand:
    # `x ** 0` is flat at 0 too, where the usual formula would give 0 * inf.
    base = where(bitwise_and(_is_zero(x), _is_zero(y)), scalar(x, 1), x)
    return grad * (y * power(base, y - 1))


def _exponent_vjp(grad: Operand, x: Operand, y: Operand, out: Operand) -> Operand:
    # `0 ** y` is flat for positive `y`, and is taken to be so at 0.
    flat = bitwise_and(_is_zero(x), bitwise_or(_is_zero(out), _is_zero(y)))
    return grad * (out * log(where(flat, scalar(x, 1), x)))


power = binary(
    "power",
    NUMBERS,
    domain=positive,
    kernel=lambda xp, x, y: xp.power(x, y),
    emit=_emit_power,
    exact=False,
    cost=_LIBM_COST,
    vjp=(_base_vjp, _exponent_vjp),
    fault=lambda x, y: ZeroDivisionError("power: the integer 0 cannot be raised to a negative power"),
    faults_on_integers=True,
)
