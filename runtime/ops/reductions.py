"""Reductions over one run of neighbouring axes, `axes=(first, end)`. `keep` leaves them as axes of size 1."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..dtypes import DType, real_dtype
from ..ir.symbolic import Shape, require, same, select
from ..ir.types import TensorType
from ..plan.loops import Fused, Reducer
from ..plan.plan import Plan
from ..plan.views import View
from . import arithmetic
from .complex_parts import imag, join
from .elementwise import FLOATS, NUMBERS, ORDERED, Accepts, common_dtype
from .movement import expand, reshape
from .op import Batching, Op, Operand, OperandT
from .samples import Sample, extremes, mixed

Axes = tuple[int, int]

REDUCERS: dict[Op, Reducer] = {}


def reduced_shape(shape: Shape, axes: Axes, keep: bool) -> Shape:
    ones = (1,) * (axes[1] - axes[0]) if keep else ()
    return (*shape[: axes[0]], *ones, *shape[axes[1] :])


def _with_kept_axes(x: Operand, shape: Shape, axes: Axes, keep: bool) -> Operand:
    """A reduction's result, shaped to broadcast against its operand."""
    return x if keep or axes[0] == 0 else reshape(x, shape=reduced_shape(shape, axes, True))


def declare(
    name: str,
    accepts: Accepts,
    reducer: Reducer,
    takes_empty: bool = False,
    more_samples: Sequence[Sample] = (),
    **record: Any,
) -> Op:
    """A reduction op. With `takes_empty`, no elements give the reducer's identity rather than an error."""

    def infer(x: TensorType, *, axes: Axes, keep: bool) -> TensorType:
        if not 0 <= axes[0] <= axes[1] <= x.rank:
            raise ValueError(f"{name}: {x} has no axes {axes[0]} to {axes[1] - 1}")
        error = lambda: ValueError(f"{name}: {x} has no elements along the axes to reduce")
        require(takes_empty or math.prod(x.shape[slice(*axes)]) > 0, error)
        return TensorType(reduced_shape(x.shape, axes, keep), common_dtype(name, accepts, x))

    def plan(plan: Plan, out: View, x: View, *, axes: Axes, keep: bool) -> None:
        fused = Fused(x.shape, axes=axes)
        element = fused.load(x)
        if not fused.can_reduce(axes):
            fused.loads[0] = plan.dense(x)
        if not x.dtype.is_complex:
            fused.reductions.append((element, reducer, out))
            return plan.loop(fused)
        parts = [plan.empty(out.shape, real_dtype(x.dtype)) for _ in range(2)]  # only sums get here
        for take, part in zip((arithmetic.cast, imag), parts):
            fused.reductions.append((fused.apply(take, [element], part.dtype), reducer, part))
        plan.loop(fused)
        plan.backend.op(plan, join, out, parts, {})

    cases = [
        ((2, 3, 4), (1, 2), False),
        ((2, 3, 4), (1, 3), True),
        ((37, 3), (0, 1), False),
        ((0, 3), (1, 2), True),
    ]
    samples = [Sample(mixed(*shape), axes=axes, keep=keep) for shape, axes, keep in cases]
    samples += [
        Sample(mixed(2100, 2), axes=axes, keep=False, differentiable=False) for axes in ((0, 1), (0, 2))
    ]
    samples += [Sample(extremes(3, 3), axes=(1, 2), keep=False, differentiable=False)]
    op = Op(
        name,
        infer=infer,
        plan=plan,
        exact=False,
        batch=Batching.AXES,
        samples=[*samples, *more_samples],
        **record,
    )
    REDUCERS[op] = reducer
    return op


sum = declare(
    "sum",
    NUMBERS,
    Reducer(arithmetic.add.formula, lambda dtype: -0.0 if dtype.is_floating_point else 0, compensated=True),
    takes_empty=True,
    linear=True,
    vjp=lambda grad, x_shape, axes, keep: expand(_with_kept_axes(grad, x_shape, axes, keep), shape=x_shape),
)


def sum_to(grad: OperandT, shape: Shape) -> OperandT:
    """Undoes broadcasting. The sums taken depend on ranks alone, apart from sums of one element, which change
    nothing, so a symbolic size that turns out to be 1 gives the same bits as a fixed one."""
    given = grad._dims
    extra = len(given) - len(shape)
    for axis in reversed(range(extra, len(given))):
        size, wanted = given[axis], shape[axis - extra]
        if same(size, wanted):
            continue
        if not same(wanted, 1):  # only a run can tell whether this axis was broadcast
            before, after = grad._dims[:axis], grad._dims[axis + 1 :]
            grad = reshape(grad, shape=(*before, select(wanted == size, 1, size), wanted, *after))
        grad = sum(grad, axes=(axis, axis + 1), keep=same(wanted, 1))
    return sum(grad, axes=(0, extra), keep=False) if extra else grad


def _end_of_range(highest: bool) -> Callable[[DType], float]:
    def end(dtype: DType) -> float:
        if dtype.is_integer:
            return np.iinfo(dtype.numpy).max if highest else np.iinfo(dtype.numpy).min
        if dtype.is_bool:
            return highest
        return math.inf if highest else -math.inf

    return end


def _extremum_vjp(grad: Operand, x: Operand, out: Operand, axes: Axes, keep: bool) -> Operand:
    """The elements that tie for the extremum share the gradient evenly, as in Paddle."""
    out, grad = (_with_kept_axes(t, x._dims, axes, keep) for t in (out, grad))
    ties = arithmetic.equal(x, out)
    count = sum(arithmetic.cast(ties, dtype=grad.dtype), axes=axes, keep=True)
    return arithmetic.keep_where(ties, grad / count)


max = declare("max", ORDERED, Reducer(arithmetic.maximum.formula, _end_of_range(False)), vjp=_extremum_vjp)
# For the shift inside a softmax, whose axis may turn out to be empty only when a graph runs.
supremum = declare("supremum", FLOATS, REDUCERS[max], takes_empty=True)
min = declare("min", ORDERED, Reducer(arithmetic.minimum.formula, _end_of_range(True)), vjp=_extremum_vjp)
