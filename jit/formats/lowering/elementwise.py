"""Elementwise ops that are formulas in others."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.eager import Tensor
from oarlock.runtime.dtypes import float32
from oarlock.runtime.ir.types import TensorType
from oarlock.runtime.ops import (
    activations,
    arithmetic,
    c_library,
    losses,
    moments,
    piecewise,
    reductions,
    searching,
    sources,
)
from oarlock.runtime.ops.arithmetic import scalar
from oarlock.runtime.ops.op import REGISTRY, Op

from .table import Conversion, as_dtype, converts, table
from .target import Target


def choose(test: Tensor, x: Any, y: Any) -> Tensor:
    """`where`, of which one side may be a number."""
    x = x if isinstance(x, Tensor) else scalar(y, x)
    return arithmetic.where(test, x, y if isinstance(y, Tensor) else scalar(x, y))


def fail_if_any(g: Target, wrong: Tensor, message: str) -> None:
    count = reductions.sum(as_dtype(wrong, float32), axes=(0, wrong.ndim), keep=False)
    g.fail_if(count > 0, message)


def _sign_bit(g: Target, out: TensorType, x: Tensor) -> Tensor:
    """That of a NaN cannot be read, and counts as clear."""
    return (x < 0) | (1 / x < 0)


@converts(moments.standardize)
def _standardize(
    g: Target, out: TensorType, x: Tensor, centre: Tensor, scale: Tensor, shift: Tensor
) -> Tensor:
    """Runtimes fold an addition into the convolution before it, but not a subtraction."""
    scaled, fixed = (x + -centre) * scale, g.known(shift)
    return scaled if fixed is not None and fixed.ndim == 0 and fixed == 0 else scaled + shift


@converts(sources.random_bits)
def _random_bits(g: Target, out: TensorType, key: Tensor, counter: Tensor) -> Tensor:
    """SplitMix64, so a draw with a fixed seed gives eager mode's numbers."""
    signed = lambda number: g.constant(np.array(number, np.uint64).view(np.int64))
    mixed = lambda z, count: z ^ piecewise.shift_right_unsigned(z, scalar(z, count))
    z = key + (counter + 1) * signed(0x9E3779B97F4A7C15)
    z = mixed(z, 30) * signed(0xBF58476D1CE4E5B9)
    return mixed(mixed(z, 27) * signed(0x94D049BB133111EB), 31)


@converts(losses.within)
def _within(g: Target, out: TensorType, x: Tensor, low: Tensor, high: Tensor, *, what: str) -> Tensor:
    fail_if_any(g, (x < low) | (x > high), f"{what} are out of range")
    return x


@converts(searching.wrap_index)
def _wrap_index(g: Target, out: TensorType, index: Tensor, size: Tensor) -> Tensor:
    fail_if_any(g, (index < -size) | (index >= size), "an index is out of range")
    return choose(index < 0, index + size, index)


def _by_formula(formula: activations.Curve) -> Conversion:
    return lambda g, out, x: formula(Op.__call__, x)


def _as_op(name: str) -> Conversion:
    return lambda g, out, *operands: REGISTRY[name](*operands)


table({op.name: _by_formula(formula) for op, formula in activations.FORMULAS.items()})
table({op.name: _as_op("power" if name == "pow" else name) for name, op in c_library.FUNCTIONS.items()})
table(
    {
        "square": lambda g, out, x: x * x,
        "sign": lambda g, out, x: choose(x > 0, scalar(x, 1), choose(x < 0, -1, x)),
        "trunc": lambda g, out, x: choose(x < 0, arithmetic.ceil(x), arithmetic.floor(x)),
        "not_equal": lambda g, out, x, y: ~(x == y),
        "clip": lambda g, out, x, low, high: arithmetic.minimum(arithmetic.maximum(x, low), high),
        "signbit": _sign_bit,
        "copysign": lambda g, out, x, y: choose(piecewise.signbit(y), -1, scalar(x, 1)) * abs(x),
    }
)
