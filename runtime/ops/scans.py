"""Running sums, products and extrema along one axis, from its end if `reverse`; and the product of a slice.

The gradients are linear recurrences. They never divide, so they hold at zeros, to any order.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from ..devices import Array
from ..ir.types import TensorType
from ..plan.loops import Reducer, Scan
from ..plan.registers import Emitter, R
from . import arithmetic, reductions
from .arithmetic import equal, scalar, where
from .elementary import exp, log1p
from .elementwise import FLOATS, NUMBERS, ORDERED, Accepts, common_dtype, operand_list, require_shape
from .movement import Span, concat, reshape, whole, window
from .op import Batching, Op, Operand
from .samples import Maker, Sample, extremes, mixed
from .sources import full

SCANS: dict[Op, Scan] = {}


def _with_zeros(rng: np.random.Generator, dtype: np.dtype) -> np.ndarray:
    """Rows with one zero, with two, and with none."""
    values = mixed(3, 4)(rng, dtype)
    values[0, 1] = values[1, 0] = values[1, 2] = 0
    return values


def _samples(*others: Callable[..., Maker]) -> list[Sample]:
    cases = [
        ((2, 5), 1, False),
        ((4, 19), 0, True),
        ((2, 3, 2), 1, False),
        ((2, 0), 1, True),
        ((1,), 0, False),
    ]
    return [
        *(
            Sample(mixed(*shape), *(other(*shape) for other in others), axis=axis, reverse=reverse)
            for shape, axis, reverse in cases
        ),
        Sample(_with_zeros, *(other(3, 4) for other in others), axis=1, reverse=False),
        Sample(
            extremes(3, 3), *(other(3, 3) for other in others), axis=1, reverse=False, differentiable=False
        ),
    ]


def _checked(name: str, accepts: Accepts, axis: int, *types: TensorType) -> TensorType:
    first = types[0]
    if not 0 <= axis < first.rank:
        raise ValueError(f"{name}: {first} has no axis {axis}")
    error = lambda: ValueError(f"{name}: the shapes of {operand_list(types)} differ")
    for other in types[1:]:
        require_shape(first.shape, other.shape, error)
    return TensorType(first.shape, common_dtype(name, accepts, *types))


def _scan(name: str, how: Scan, on_arrays: Callable[..., Array] | None, **record: Any) -> Op:
    """`on_arrays(xp, *arrays)` scans complex numbers along their first axis."""

    def kernel(xp: ModuleType, *arrays: Array, axis: int, reverse: bool) -> Array:
        assert on_arrays is not None
        order = slice(None, None, -1 if reverse else 1)
        result = on_arrays(xp, *(xp.moveaxis(array, axis, 0)[order].copy() for array in arrays))
        return xp.moveaxis(result[order], 0, axis).copy()

    op = Op(name, kernel=kernel if on_arrays else None, exact=False, batch=Batching.AXES, **record)
    SCANS[op] = how
    return op


def _running(
    name: str, accepts: Accepts, how: Scan, on_arrays: Callable[..., Array] | None = None, **record: Any
) -> Op:
    infer = lambda x, *, axis, reverse: _checked(name, accepts, axis, x)
    return _scan(name, how, on_arrays, infer=infer, samples=_samples(), **record)


def _previous(x: Operand, axis: int, reverse: bool, fill: float) -> Operand:
    """At each position, the element that a scan in this direction met just before; at its start, `fill`."""
    dims = x._dims
    edge = full.like(x, shape=(*dims[:axis], 1, *dims[axis + 1 :]), value=fill, dtype=x.dtype)
    entries = whole(dims)
    entries[axis] = Span(1 if reverse else 0, dims[axis])
    return window(concat(*((x, edge) if reverse else (edge, x)), axis=axis), window=tuple(entries))


def _carried_back(factor: Operand, grad: Operand, axis: int, reverse: bool) -> Operand:
    """The whole gradient of each result of a scan that multiplies by `factor` as it reaches a position."""
    return recurrence(_previous(factor, axis, not reverse, 0), grad, axis=axis, reverse=not reverse)


def _recur(xp: ModuleType, factor: Array, term: Array) -> Array:
    """By parts, since NumPy rounds a complex product in one way for arrays and in another for single numbers."""
    a, b, real, imag = factor.real, factor.imag, term.real, term.imag
    for at in range(1, len(term)):
        c, d = real[at - 1], imag[at - 1]
        real[at] += a[at] * c - b[at] * d
        imag[at] += a[at] * d + b[at] * c
    return term


recurrence = _scan(
    "recurrence",  # out[0] = term[0]; out[i] = factor[i] * out[i - 1] + term[i]
    Scan(lambda b, so_far, factor, term: factor * so_far + term),
    _recur,
    infer=lambda factor, term, *, axis, reverse: _checked("recurrence", NUMBERS, axis, factor, term),
    vjp=(
        lambda grad, factor, out, axis, reverse: (
            _carried_back(factor, grad, axis, reverse) * _previous(out, axis, reverse, 0)
        ),
        lambda grad, factor, axis, reverse: _carried_back(factor, grad, axis, reverse),
    ),
    holomorphic=True,
    samples=_samples(mixed),
)
cumsum: Op = _running(
    "cumsum",
    NUMBERS,
    Scan(arithmetic.add.formula, wide=True, in_blocks=True),
    lambda xp, x: xp.cumsum(x, 0),
    vjp=lambda grad, axis, reverse: cumsum(grad, axis=axis, reverse=not reverse),
    linear=True,
)
cumprod = _running(
    "cumprod",
    NUMBERS,
    Scan(arithmetic.multiply.formula),  # in blocks, one's overflow could meet another's zero
    lambda xp, x: xp.cumprod(x, 0),
    vjp=lambda grad, x, out, axis, reverse: (
        _carried_back(x, grad, axis, reverse) * _previous(out, axis, reverse, 1)
    ),
    holomorphic=True,
)
# These two have no gradient: the public functions take their values from the positions that win.
cummax = _running("cummax", ORDERED, Scan(arithmetic.maximum.formula, in_blocks=True))
cummin = _running("cummin", ORDERED, Scan(arithmetic.minimum.formula, in_blocks=True))


def _add_logarithms(b: Emitter[R], x: R, y: R) -> R:
    gap = b.select(x.equals(y), 0, -b.intrinsic("fabs", x - y))  # equal infinities have no difference
    return b.select(x > y, x, y) + log1p.formula(b, exp.formula(b, gap))


def _logcumsumexp_vjp(grad: Operand, x: Operand, out: Operand, axis: int, reverse: bool) -> Operand:
    level = where(equal(out, scalar(out, -math.inf)), scalar(out, 0), out)  # nothing has been added yet
    shrink = exp(_previous(out, axis, reverse, -math.inf) - level)
    return _carried_back(shrink, grad, axis, reverse) * exp(x - level)


logcumsumexp = _running(
    "logcumsumexp", FLOATS, Scan(_add_logarithms, wide=True, in_blocks=True), vjp=_logcumsumexp_vjp
)


def _prod_vjp(grad: Operand, x: Operand, axes: reductions.Axes) -> Operand:
    """The product of the elements before each one, times that of the elements after it."""
    dims, axis = x._dims, axes[0]
    outer, inner = dims[:axis], dims[axes[1] :]
    rows = reshape(x, shape=(*outer, math.prod(dims[slice(*axes)]), *inner))
    before, after = (
        _previous(cumprod(rows, axis=axis, reverse=back), axis, back, 1) for back in (False, True)
    )
    return reshape(reshape(grad, shape=(*outer, 1, *inner)) * (before * after), shape=dims)


prod = reductions.declare(
    "prod",
    NUMBERS,
    Reducer(arithmetic.multiply.formula, lambda dtype: 1),
    kernel=lambda xp, x, *, axes, keep: xp.prod(x.copy(), tuple(range(*axes)), keepdims=keep),
    vjp=_prod_vjp,
    holomorphic=True,
    takes_empty=True,
    more_samples=[Sample(_with_zeros, axes=(1, 2), keep=False)],
)
