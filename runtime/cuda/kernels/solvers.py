"""Small linear systems, by elimination with row exchanges. A thread keeps a matrix and one right side in registers."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...dtypes import DType, float64
from ...ir.symbolic import greatest
from ...ir.types import TensorType
from ...plan.plan import Plan
from ...plan.views import View, dot
from ..source import CudaKernel, Scalar

_MOST_UNKNOWNS = 8


def is_small_system(types: Sequence[TensorType]) -> bool:
    unknowns = types[0].shape[-1]
    return type(unknowns) is int and 0 < unknowns <= _MOST_UNKNOWNS


def solve_transposed(plan: Plan, out: View, a: View, b: View) -> None:
    solve(plan, out, a.swapped_last(), b)


def triangular_solve(plan: Plan, out: View, a: View, b: View, *, upper: bool, unit: bool) -> None:
    solve(plan, out, a, b, (upper, unit))


def solve(plan: Plan, out: View, a: View, b: View, triangle: tuple[bool, bool] | None = None) -> None:
    """`triangle` says whether it is the upper one, and whether its diagonal counts as ones."""
    *batch, unknowns, sides = b.shape
    width = greatest(sides, 1)  # a matrix without right sides is checked too
    sizes = [sides, *batch, width, *a.strides, *b.strides, *out.strides]
    plan.launch(
        _solve, (a.dtype, len(b.shape), unknowns, triangle), [a, b, out], sizes, math.prod(batch) * width, 0
    )


def _solve(k: CudaKernel, dtype: DType, rank: int, unknowns: int, triangle: tuple[bool, bool] | None) -> None:
    """In float64, as NumPy does it. A pivot of zero is a fault."""
    (a, b, out), (sides,), shape = k.buffers(dtype, dtype, dtype), k.take_sizes(1), k.take_sizes(rank - 1)
    a_strides, b_strides, out_strides = (k.take_sizes(rank) for _ in range(3))
    k.skip_surplus_threads()
    *matrix, side = k.unravel(k.unit, shape)
    lines, is_wanted = range(unknowns), side < sides
    rows = [[a[dot([*matrix, i, j], a_strides)].to(float64) for j in lines] for i in lines]
    with k.when(is_wanted, [k.constant(0, float64)] * unknowns) as right:
        right.values = [b[dot([*matrix, i, side], b_strides)].to(float64) for i in lines]
    for row, value in zip(rows, right.values):
        row.append(value)
    if triangle is None:
        _eliminate(k, rows)
    upper, unit = triangle or (True, False)
    order = lines[::-1] if upper else lines
    for done, i in enumerate(order, 1):
        if not unit:
            k.fault(rows[i][i].equals(0))
            rows[i][-1] = rows[i][-1] / rows[i][i]
        for later in order[done:]:
            rows[later][-1] = rows[later][-1] - rows[later][i] * rows[i][-1]
    with k.when(is_wanted):
        for i in lines:
            out[dot([*matrix, i, side], out_strides)] = rows[i][-1]


def _eliminate(k: CudaKernel, rows: list[list[Scalar]]) -> None:
    """Leaves an upper triangular system with the same solution."""
    lines = range(len(rows))
    for i in lines:
        for below in lines[i + 1 :]:
            is_larger = k.intrinsic("fabs", rows[below][i]) > k.intrinsic("fabs", rows[i][i])
            pairs = list(zip(rows[i], rows[below]))[i:]
            rows[i][i:] = [k.select(is_larger, low, high) for high, low in pairs]
            rows[below][i:] = [k.select(is_larger, high, low) for high, low in pairs]
        for below in lines[i + 1 :]:
            factor = rows[below][i] / rows[i][i]
            rows[below][i:] = [low - factor * high for high, low in zip(rows[i][i:], rows[below][i:])]
