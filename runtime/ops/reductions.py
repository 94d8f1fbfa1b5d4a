"""Reductions over one run of neighbouring axes, `axes=(first, end)`. `keep` leaves them as axes of size 1."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..dtypes import DType
from ..ir.symbolic import Shape, require
from ..ir.types import TensorType
from ..plan.loops import Fused, Reducer
from ..plan.plan import Plan
from ..plan.views import View
from . import arithmetic
from .elementwise import FLOATS, NUMBERS, ORDERED, Accepts, common_dtype
from .op import Op, Operand
from .samples import Sample, extremes, mixed

Axes = tuple[int, int]

REDUCERS: dict[Op, Reducer] = {}


def reduced_shape(shape: Shape, axes: Axes, keep: bool) -> Shape:
    return (*shape[: axes[0]], *[1] * ((axes[1] - axes[0]) * keep), *shape[axes[1] :])


def _with_kept_axes(x: Operand, shape: Shape, axes: Axes, keep: bool) -> Operand:
    """A reduction's result, shaped to broadcast against its operand."""
    return x if keep or axes[0] == 0 else _movement().reshape(x, shape=reduced_shape(shape, axes, True))


def _movement() -> Any:
    from . import movement  # a sum and a broadcast are each other's gradient

    return movement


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
        fused.reductions.append((fused.load(x), reducer, out))
        if not fused.can_reduce(axes):
            fused.loads[0] = plan.dense(x)
        plan.loop(fused)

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
    op = Op(name, infer=infer, plan=plan, exact=False, samples=[*samples, *more_samples], **record)
    REDUCERS[op] = reducer
    return op


def _complex_sum(xp: Any, x: Any, **attrs: Any) -> Any:
    real = sum.run(x.real, **attrs)
    out = xp.empty(real.shape, x.dtype)
    out.real, out.imag = real, sum.run(x.imag, **attrs)
    return out


sum = declare(
    "sum",
    NUMBERS,
    Reducer(arithmetic.add, lambda dtype: -0.0 if dtype.is_floating_point else 0, compensated=True),
    takes_empty=True,
    kernel=_complex_sum,
    vjp=lambda grad, x_shape, axes, keep: _movement().expand(
        _with_kept_axes(grad, x_shape, axes, keep), shape=x_shape
    ),
)


def _end_of_range(highest: bool) -> Callable[[DType], Any]:
    def end(dtype: DType) -> Any:
        if dtype.is_integer:
            return np.iinfo(dtype.numpy).max if highest else np.iinfo(dtype.numpy).min
        return highest if dtype.is_bool else math.inf if highest else -math.inf

    return end


def _extremum_vjp(grad: Operand, x: Operand, out: Operand, axes: Axes, keep: bool) -> Operand:
    """The elements that tie for the extremum share the gradient evenly, as in Paddle."""
    out, grad = (_with_kept_axes(t, x._dims, axes, keep) for t in (out, grad))
    ties = arithmetic.equal(x, out)
    count = sum(arithmetic.cast(ties, dtype=grad.dtype), axes=axes, keep=True)
    return arithmetic.keep_where(ties, grad / count)


max = declare("max", ORDERED, Reducer(arithmetic.maximum, _end_of_range(False)), vjp=_extremum_vjp)
# For the shift inside a softmax, whose axis may turn out to be empty only when a graph runs.
supremum = declare("supremum", FLOATS, REDUCERS[max], takes_empty=True)
min = declare("min", ORDERED, Reducer(arithmetic.minimum, _end_of_range(True)), vjp=_extremum_vjp)
