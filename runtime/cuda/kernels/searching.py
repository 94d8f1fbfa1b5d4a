"""Bisection in sorted rows, a thread to a value. NaN is the greatest value."""

from __future__ import annotations

import math
from collections.abc import Callable

from ...dtypes import DType, int64
from ...plan.plan import Plan
from ...plan.views import View
from ..source import CudaKernel, Index, Scalar


def searchsorted(plan: Plan, out: View, rows: View, values: View, *, right: bool) -> None:
    per_row = math.prod(values.shape[len(rows.shape) - 1 :])
    views = [plan.dense(rows), plan.dense(values), out]
    plan.launch(_search, (rows.dtype, right), views, [rows.shape[-1], per_row], out.size, 0)


def _precedes(a: Scalar, b: Scalar) -> Scalar:
    return (a < b) | (b.differs(b) & a.equals(a))


def _search(k: CudaKernel, dtype: DType, right: bool) -> None:
    (rows, values, out), (length, per_row) = k.buffers(dtype, dtype, int64), k.sizes
    k.skip_surplus_threads()
    start, value = k.unravel(k.unit, [k.units, per_row])[0] * length, values[k.unit]

    def is_before(at: Scalar) -> Scalar:
        entry = rows[start + at]
        return _precedes(value, entry).equals(False) if right else _precedes(entry, value)

    out[k.unit] = bisect(k, 0, length, is_before)


def bisect(k: CudaKernel, start: Index, stop: Index, is_before: Callable[[Scalar], Scalar]) -> Scalar:
    """The first position from `start` on that is not before the one sought, or else `stop`."""
    with k.loop(0, 64, 1, [k.index(start), k.index(stop)]) as halving:
        low, high = halving.values
        k.leave_loop_if(low >= high)
        middle = low + ((high - low) >> 1)
        goes_on = is_before(middle)
        halving.values = [k.select(goes_on, middle + 1, low), k.select(goes_on, high, middle)]
    return halving.values[0]
