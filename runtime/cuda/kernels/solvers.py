"""Small linear systems, by elimination with row exchanges. A thread keeps a matrix and one right side in registers."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...dtypes import DType, float64
from ...ir.symbolic import greatest
from ...ir.types import TensorType
from ...plan.plan import Plan
from ...plan.views import View, dot
from ..source import CudaKernel

_MOST_UNKNOWNS = 8


def is_small_system(types: Sequence[TensorType]) -> bool:
    unknowns = types[0].shape[-1]
    return type(unknowns) is int and 0 < unknowns <= _MOST_UNKNOWNS


def solve(plan: Plan, out: View, a: View, b: View) -> None:
    *batch, unknowns, sides = b.shape
    width = greatest(sides, 1)  # a matrix without right sides is checked too
    sizes = [sides, *batch, width, *a.strides, *b.strides, *out.strides]
    plan.launch(_solve, (a.dtype, len(b.shape), unknowns), [a, b, out], sizes, math.prod(batch) * width, 0)


def _solve(k: CudaKernel, dtype: DType, rank: int, unknowns: int) -> None:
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
    for i in lines:
        for below in lines[i + 1 :]:
            is_larger = k.intrinsic("fabs", rows[below][i]) > k.intrinsic("fabs", rows[i][i])
            pairs = list(zip(rows[i], rows[below]))[i:]
            rows[i][i:] = [k.select(is_larger, low, high) for high, low in pairs]
            rows[below][i:] = [k.select(is_larger, high, low) for high, low in pairs]
        k.fault(rows[i][i].equals(0))
        for below in lines[i + 1 :]:
            factor = rows[below][i] / rows[i][i]
            rows[below][i:] = [low - factor * high for high, low in zip(rows[i][i:], rows[below][i:])]
    with k.when(is_wanted):
        for i in reversed(lines):
            out[dot([*matrix, i, side], out_strides)] = unknown = rows[i][-1] / rows[i][i]
            for above in lines[:i]:
                rows[above][-1] = rows[above][-1] - rows[above][i] * unknown
