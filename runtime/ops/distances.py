"""Reductions over the differences of all pairs of points. Each is one loop, so the differences are never stored.

The points of `x` lie as `[..., n, features, 1]`, and those of `y` as `[..., 1, features, m]`.
"""

from __future__ import annotations

import functools
import math

from ..dtypes import int64
from ..ir.symbolic import Shape, Sym, require
from ..ir.types import TensorType
from ..plan import formulas
from ..plan.loops import CustomStep, Fused
from ..plan.plan import Plan
from ..plan.registers import Emitter, R
from ..plan.views import View
from . import arithmetic, reductions
from .elementwise import broadcast, common_dtype, operand_list, require_shape
from .matrices import WIDE_REALS
from .op import Op, Operand
from .reductions import REDUCERS, Axes, reduced_shape
from .samples import Sample, between, mixed, positive
from .sources import iota


def _pairs(name: str, x: TensorType, y: TensorType) -> Shape:
    error = lambda: ValueError(f"{name}: {operand_list((x, y))} are not laid out as pairs of points")
    require(x.rank == y.rank >= 3, error)
    shape = (*x.shape[:-1], y.shape[-1])
    require_shape(x.shape, (*shape[:-1], 1), error)
    require_shape(y.shape, (*shape[:-3], 1, *shape[-2:]), error)
    return shape


def _infer_sum(
    weight: TensorType, x: TensorType, y: TensorType, *, axes: Axes, p: float, order: int
) -> TensorType:
    dtype = common_dtype("gap_sum", WIDE_REALS, weight, x, y)
    shape = _pairs("gap_sum", x, y)
    error = lambda: ValueError(
        f"gap_sum: {weight} does not weigh {operand_list((x, y))} over the axes {axes}"
    )
    require_shape(broadcast("gap_sum", TensorType(shape, dtype), weight), shape, error)
    require(0 <= axes[0] <= axes[1] <= min(axes[0] + 1, len(shape)), error)
    if type(p) is Sym or not (0 <= p < math.inf and 0 <= order <= 64):
        raise ValueError(f"gap_sum: there is no derivative of order {order} of the power {p}")
    return TensorType(reduced_shape(shape, axes, True), dtype)


def power_derivative(p: float, order: int) -> tuple[float, float, float]:
    """That of `abs(gap) ** p`: its factor, its exponent, and its value at 0, which is 0 where there is a kink."""
    factor = math.prod(p - step for step in range(order))
    return factor, p - order, factor if p == order > 0 and order % 2 == 0 else 0.0


@functools.cache
def _term(p: float, order: int) -> CustomStep:
    factor, exponent, at_zero = power_derivative(p, order)
    is_cheap = exponent in (0, 1, 2)

    def formula(b: Emitter[R], weight: R, x: R, y: R) -> R:
        gap = x - y
        size = b.intrinsic("fabs", gap)
        if factor == 0:
            return gap.like(0)
        if is_cheap:
            term = (gap.like(1), size, size * size)[int(exponent)]
        else:
            term = formulas.power(b, size, size.like(exponent))
        if order % 2:
            term = b.select(gap.equals(gap), b.intrinsic("copysign", term, gap), gap)
        term = term * factor if order else term
        return weight * (term if exponent > 0 else b.select(gap.equals(0), at_zero, term))

    return CustomStep(formula, 6 if is_cheap else 200)


def _plan_sum(
    plan: Plan, out: View, weight: View, x: View, y: View, *, axes: Axes, p: float, order: int
) -> None:
    fused = Fused((*x.shape[:-1], y.shape[-1]), axes=axes)
    term = fused.apply(_term(p, order), [fused.load(view) for view in (weight, x, plan.dense(y))], out.dtype)
    fused.reductions.append((term, REDUCERS[reductions.sum], out))
    plan.loop(fused)


def _slope(weight: Operand, x: Operand, y: Operand, p: float, order: int, back: int) -> Operand:
    axis = len(x._dims) - back
    return gap_sum(weight, x, y, axes=(axis, axis + 1), p=p, order=order + 1)


gap_sum: Op = Op(
    "gap_sum",  # over at most one axis, which is kept: `weight` times a derivative of `abs(x - y) ** p`
    infer=_infer_sum,
    plan=_plan_sum,
    exact=False,
    vjp=(
        lambda grad, x, y, p, order: gap_sum(grad, x, y, axes=(0, 0), p=p, order=order),
        lambda grad, weight, x, y, p, order: _slope(weight * grad, x, y, p, order, 1),
        lambda grad, weight, x, y, p, order: -_slope(weight * grad, x, y, p, order, 3),
    ),
    samples=[
        Sample(mixed(), mixed(2, 3, 1), mixed(1, 3, 4), axes=(1, 2), p=2.0, order=0),
        Sample(mixed(2, 1, 3), positive(2, 2, 1), between(-2, -1, 1, 2, 3), axes=(2, 3), p=1.5, order=1),
        Sample(mixed(), mixed(2, 0, 1), mixed(1, 0, 4), axes=(1, 2), p=1.0, order=0, differentiable=False),
    ],
)


def _infer_widest(x: TensorType, y: TensorType) -> TensorType:
    common_dtype("widest_gap", WIDE_REALS, x, y)
    *lead, features, columns = _pairs("widest_gap", x, y)
    require(features > 0, lambda: ValueError(f"widest_gap: {x} has no features"))
    return TensorType((*lead, columns), int64)


_IF_WIDEST = CustomStep(lambda b, gap, widest, at: b.select(gap.equals(widest) | gap.differs(gap), at, 2**62))


def _plan_widest(plan: Plan, out: View, x: View, y: View) -> None:
    shape, y = (*x.shape[:-1], y.shape[-1]), plan.dense(y)
    axes = len(shape) - 2, len(shape) - 1
    widest, numbers = plan.empty(reduced_shape(shape, axes, True), x.dtype), plan.empty((shape[-2], 1), int64)
    plan.backend.op(plan, iota, numbers, [], {"shape": numbers.shape})

    def gaps(fused: Fused) -> int:
        difference = fused.apply(arithmetic.subtract, [fused.load(x), fused.load(y)], x.dtype)
        return fused.apply(arithmetic.absolute, [difference], x.dtype)

    measuring, finding = Fused(shape, axes=axes), Fused(shape, axes=axes)
    measuring.reductions.append((gaps(measuring), REDUCERS[reductions.max], widest))
    plan.loop(measuring)
    found = finding.apply(_IF_WIDEST, [gaps(finding), finding.load(widest), finding.load(numbers)], int64)
    finding.reductions.append((found, REDUCERS[reductions.min], out))
    plan.loop(finding)


widest_gap = Op(
    "widest_gap",  # for each pair, the first feature in which they differ by NaN, or else the most
    infer=_infer_widest,
    plan=_plan_widest,
    exact=False,
    samples=[Sample(mixed(2, 3, 1), mixed(1, 3, 19))],
)
