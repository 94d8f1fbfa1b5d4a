"""GELU in its two forms. Each, and its slope, is one formula: eager mode makes one pass and keeps `x`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from . import elementary
from .elementwise import FLOATS, unary
from .op import Op

# A formula is written once, for lanes and for tensors: `f(op, x)` applies an elementary function to either.
Formula = Callable[[Callable[[Op, Any], Any], Any], Any]

FORMULAS: dict[Op, Formula] = {}

_DENSITY_AT_ZERO = 1 / math.sqrt(2 * math.pi)
_LINEAR = math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR


def _cumulative(f: Any, x: Any) -> Any:
    return (f(elementary.erf, x * math.sqrt(0.5)) + 1.0) * 0.5


def _density(f: Any, x: Any) -> Any:
    return f(elementary.exp, x * x * -0.5) * _DENSITY_AT_ZERO


def _tanh(f: Any, x: Any) -> Any:
    return f(elementary.tanh, x * (x * x * _CUBIC + _LINEAR))


def _tanh_slope(f: Any, x: Any) -> Any:
    t = _tanh(f, x)
    bump = x * (t * t - 1.0)  # 0 far out, so it comes first in the product, where `x * x` could overflow
    return (t + 1.0 - (bump * _LINEAR + bump * x * x * (3 * _CUBIC))) * 0.5


def _tanh_curvature(f: Any, x: Any) -> Any:
    t, inner = _tanh(f, x), x * x * (3 * _CUBIC) + _LINEAR
    return (1 - t * t) * (inner + x * (x * (3 * _CUBIC) - t * inner * inner))


def _with_slope(name: str, cost: int, value: Formula, slope: Formula, curvature: Formula) -> Op:
    def on_lanes(formula: Formula) -> Callable[..., Any]:
        return lambda b, x: formula(lambda op, lanes: op.emit(b, lanes), x)  # type: ignore[misc]

    second = lambda grad, x: grad * curvature(Op.__call__, x)
    first = unary(f"{name}_slope", FLOATS, emit=on_lanes(slope), cost=cost + 20, vjp=second)
    op = unary(name, FLOATS, emit=on_lanes(value), cost=cost, vjp=lambda grad, x: grad * first(x))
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
