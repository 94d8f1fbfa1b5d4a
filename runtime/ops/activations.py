"""GELU in its two forms. Each, and its slope, is one formula: eager mode makes one pass and keeps `x`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Protocol, TypeVar

from ..plan.registers import Emitter, Register
from . import elementary
from .elementwise import FLOATS, unary
from .op import Op, Operand

# A curve is written once, for registers and for tensors: `f(op, x)` applies an elementary function to either.
X = TypeVar("X", Register, Operand)
Apply = Callable[[Op, X], X]


class Curve(Protocol):
    def __call__(self, f: Apply[X], x: X, /) -> X: ...


FORMULAS: dict[Op, Curve] = {}

_DENSITY_AT_ZERO = 1 / math.sqrt(2 * math.pi)
_LINEAR = math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR


def _cumulative(f: Apply[X], x: X) -> X:
    return (f(elementary.erf, x * math.sqrt(0.5)) + 1.0) * 0.5


def _density(f: Apply[X], x: X) -> X:
    return f(elementary.exp, x * x * -0.5) * _DENSITY_AT_ZERO


def _tanh(f: Apply[X], x: X) -> X:
    return f(elementary.tanh, x * (x * x * _CUBIC + _LINEAR))


def _tanh_slope(f: Apply[X], x: X) -> X:
    t = _tanh(f, x)
    bump = x * (t * t - 1.0)  # 0 far out, so it comes first in the product, where `x * x` could overflow
    return (t + 1.0 - (bump * _LINEAR + bump * x * x * (3 * _CUBIC))) * 0.5


def _tanh_curvature(f: Apply[X], x: X) -> X:
    t, inner = _tanh(f, x), x * x * (3 * _CUBIC) + _LINEAR
    return (1 - t * t) * (inner + x * (x * (3 * _CUBIC) - t * inner * inner))


def _with_slope(name: str, cost: int, value: Curve, slope: Curve, curvature: Curve) -> Op:
    def on_registers(curve: Curve) -> Callable[[Emitter[Register], Register], Register]:
        return lambda b, x: curve(lambda op, register: op.formula(b, register), x)

    second = lambda grad, x: grad * curvature(Op.__call__, x)
    first = unary(f"{name}_slope", FLOATS, emit=on_registers(slope), cost=cost + 20, vjp=second)
    op = unary(name, FLOATS, emit=on_registers(value), cost=cost, vjp=lambda grad, x: grad * first(x))
    FORMULAS.update({op: value, first: slope})
    return op


gelu = _with_slope(
    "gelu",
    elementary.erf.cost + 4,
    value=lambda f, x: x * _cumulative(f, x),
    slope=lambda f, x: _cumulative(f, x) + x * _density(f, x),
    curvature=lambda f, x: (2 - x * x) * _density(f, x),
)
gelu_tanh = _with_slope(
    "gelu_tanh",
    elementary.tanh.cost + 7,
    value=lambda f, x: x * ((_tanh(f, x) + 1.0) * 0.5),
    slope=_tanh_slope,
    curvature=_tanh_curvature,
)
