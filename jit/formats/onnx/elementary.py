"""Elementary functions and activations.

onnxruntime has some of them for float32 only. For float64 those are formulas here, so that no precision is lost.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from oarlock.eager import Tensor
from oarlock.runtime.dtypes import float32, float64
from oarlock.runtime.ir.types import TensorType
from oarlock.runtime.ops import elementary, movement
from oarlock.runtime.ops.arithmetic import maximum, minimum, scalar, sqrt
from oarlock.runtime.ops.elementary import atan, atan2, cos, exp, expm1, log, log1p, sin, tanh
from oarlock.runtime.ops.piecewise import copysign, signbit

from ..lowering.elementwise import choose, fail_if_any
from ..lowering.table import Conversion, as_dtype, same_as
from .writer import Writer, converts, table

_ERF_TERMS = 110  # enough up to 6, from where erf is 1 in float64
_HUGE = 1e9  # from here on, 1 is nothing beside the square


def _expm1(g: Writer, out: TensorType, x: Tensor) -> Tensor:
    half = tanh(x * 0.5)
    return choose(abs(x) < 0.5, choose(abs(x) < 1e-17, x, 2 * half / (1 - half)), exp(x) - 1)


def _log1p(g: Writer, out: TensorType, x: Tensor) -> Tensor:
    """The quotient undoes the rounding of `1 + x`."""
    near = 1 + x
    return choose((near == 1) | (x == math.inf), x, log(near) * (x / (near - 1)))


def _atan2(g: Writer, out: TensorType, y: Tensor, x: Tensor) -> Tensor:
    up, along = abs(y), abs(x)
    angle = atan(choose(up == along, as_dtype(up != 0, y.dtype), up / along))
    return copysign(choose(signbit(x), math.pi - angle, angle), y)


def _atan(g: Writer, x: Tensor) -> Tensor:
    """One step of Newton's method from the float32 result, which cubes its error."""
    x = minimum(maximum(x, scalar(x, -1e30)), scalar(x, 1e30))
    guess = as_dtype(atan(as_dtype(x, float32)), float64)
    return guess + (x * cos(guess) - sin(guess)) / (cos(guess) + x * sin(guess))


def _erf(g: Writer, x: Tensor) -> Tensor:
    """The series whose terms are all positive, by Horner's rule."""
    x = minimum(maximum(x, scalar(x, -6)), scalar(x, 6))
    twice, ones = 2 * x * x, movement.expand(scalar(x, 1), shape=x._dims)
    (total,) = g.repeat_tensors(
        _ERF_TERMS, [ones], lambda n, rest: [1 + rest * twice / (2 * (_ERF_TERMS - n) + 1)]
    )
    return total * exp(-(x * x)) * x * (2 / math.sqrt(math.pi))


def _half_exp(x: Tensor) -> Tensor:
    """`exp(x) / 2`, which overflows no sooner than it must."""
    return exp(x * 0.5) * 0.5 * exp(x * 0.5)


def _asinh(g: Writer, x: Tensor) -> Tensor:
    size = abs(x)
    moderate = log1p(size + x * x / (1 + sqrt(1 + x * x)))
    return copysign(choose(size > _HUGE, log(size) + math.log(2), moderate), x)


def _acosh(g: Writer, x: Tensor) -> Tensor:
    return choose(x > _HUGE, log(x) + math.log(2), log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1)))


def _in_float32_only(op_type: str, formula: Callable[[Writer, Tensor], Tensor]) -> Conversion:
    return lambda g, out, x: g.op(op_type, out, x) if out.dtype is float32 else formula(g, x)


_FLOAT64_FORMULAS: dict[str, Callable[[Writer, Tensor], Tensor]] = {
    "Tan": lambda g, x: sin(x) / cos(x),
    "Asin": lambda g, x: atan2(x, sqrt((1 - x) * (1 + x))),
    "Acos": lambda g, x: atan2(sqrt((1 - x) * (1 + x)), x),
    "Atan": _atan,
    "Sinh": lambda g, x: choose(abs(x) < 1, (expm1(x) - expm1(-x)) * 0.5, _half_exp(x) - _half_exp(-x)),
    "Cosh": lambda g, x: _half_exp(x) + _half_exp(-x),
    "Asinh": _asinh,
    "Acosh": _acosh,
    "Atanh": lambda g, x: (log1p(x) - log1p(-x)) * 0.5,
    "Erf": _erf,
}

table({name.lower(): _in_float32_only(name, formula) for name, formula in _FLOAT64_FORMULAS.items()})
table({name.lower(): same_as(name) for name in ("Exp", "Log", "Sin", "Cos", "Tanh", "Sigmoid")})
table(
    {
        "expm1": _expm1,
        "log1p": _log1p,
        "log2": lambda g, out, x: log(x) / math.log(2),
        "log10": lambda g, out, x: log(x) / math.log(10),
        "atan2": _atan2,
        "relu": lambda g, out, x: (
            g.op("Relu", out, x) if out.dtype.is_floating_point else maximum(x, scalar(x, 0))
        ),
    }
)


@converts(elementary.power)
def _power(g: Writer, out: TensorType, x: Tensor, y: Tensor) -> Tensor:
    """Runtimes compute `Pow` of integers in floating point, so those square and multiply, bit by bit."""
    if out.dtype.is_floating_point:
        return g.op("Pow", out, x, y)
    fail_if_any(g, (x == 0) & (y < 0), "the integer 0 cannot be raised to a negative power")
    fixed = g.known(y)
    bits = 8 * out.dtype.itemsize if fixed is None else max(abs(int(n)) for n in fixed.flat).bit_length()

    def turn(_: object, product: Tensor, square: Tensor, rest: Tensor) -> list[Tensor]:
        return [choose(rest % 2 == 1, product * square, product), square * square, rest // 2]

    ones = movement.expand(scalar(x, 1), shape=out.shape)
    return choose((y < 0) & (abs(x) != 1), 0, g.repeat_tensors(bits, [ones, x, y], turn)[0])
