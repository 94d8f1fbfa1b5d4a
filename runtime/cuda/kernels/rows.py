"""Reading and writing slices that a tensor of indices picks. An index out of range is a fault, and is skipped.

Writes to one slice have to go in the order of the indices. So the positions are sorted by their index, with a stable
merge sort, and a thread for each element of the slice goes through those that share one.
"""

from __future__ import annotations

import math

from ...dtypes import DType, int64
from ...ir.symbolic import greatest
from ...ops.arithmetic import add as addition
from ...plan.plan import Plan
from ...plan.views import View
from ..machine import THREADS
from ..source import CudaKernel, Index, KernelArray, Scalar
from .searching import bisect

_FIRST_RUN = THREADS  # positions that the sort ranks by counting
_WAYS = 8  # runs in one merge
_MOST_INDICES = 1 << 38  # more than any GPU holds


def _position(k: CudaKernel, indices: KernelArray, at: Index, length: Index) -> tuple[Scalar, Scalar]:
    """An index counted from the start, and whether it is in range."""
    index = indices[at].to(int64)
    index = k.select(index < 0, index + length, index)
    return index, (index >= 0) & (index < length)


def take(plan: Plan, out: View, x: View, index: View, *, axis: int) -> None:
    outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    width = greatest(inner, 1)  # the index of an empty slice is checked too
    views, sizes = [plan.dense(x), plan.dense(index), out], [x.shape[axis], index.size, inner, width]
    plan.launch(_take, (x.dtype, index.dtype), views, sizes, outer * index.size * width, 0)


def _take(k: CudaKernel, dtype: DType, index_dtype: DType) -> None:
    (table, indices, out), (length, count, inner, width) = k.buffers(dtype, index_dtype, dtype), k.sizes
    k.skip_surplus_threads()
    outer, at, column = k.unravel(k.unit, [k.units, count, width])
    index, inside = _position(k, indices, at, length)
    k.fault(~inside)
    with k.when(inside & (column < inner)):
        out[k.unit] = table[(outer * length + index) * inner + column]


def put(plan: Plan, out: View, base: View, index: View, rows: View, *, axis: int, add: bool) -> None:
    outer, inner = math.prod(base.shape[:axis]), math.prod(base.shape[axis + 1 :])
    length, count, run = base.shape[axis], index.size, _FIRST_RUN
    ordered, spare = (plan.empty((count, 2), int64) for _ in range(2))  # pairs of an index and its position
    plan.start_from(out, base)
    plan.launch(_rank, (index.dtype,), [plan.dense(index), ordered], [length, outer], count, 0)
    while run < (count if type(count) is int else _MOST_INDICES):
        plan.launch(_merge, (), [ordered, spare], [run], count, 0)
        ordered, spare, run = spare, ordered, run * _WAYS
    views = [ordered, plan.dense(rows), out]
    plan.launch(_write, (out.dtype, add), views, [length, count, inner], rows.size, 0)


def _rank(k: CudaKernel, index_dtype: DType) -> None:
    (indices, ordered), (length, outer) = k.buffers(index_dtype, int64), k.sizes
    k.skip_surplus_threads()
    index, inside = _position(k, indices, k.unit, length)
    k.fault(~inside & (k.index(outer) > 0))
    start, k.unrolling = k.unit - k.thread, 16
    with k.loop(start, k.least(start + _FIRST_RUN, k.units), 1, [start]) as other:
        rival, _ = _position(k, indices, other.index, length)
        is_before = (rival < index) | (rival.equals(index) & (other.index < k.unit))
        other.values = [other.values[0] + is_before.to(int64)]
    ordered[2 * other.values[0]], ordered[2 * other.values[0] + 1] = index, k.unit


def _merge(k: CudaKernel) -> None:
    """A pair's new place is the number of pairs before it in all the runs. They are searched side by side."""
    (ordered, merged), (run,) = k.buffers(int64, int64), k.sizes
    k.skip_surplus_threads()
    index, position = ordered[2 * k.unit], ordered[2 * k.unit + 1]
    first = k.unit - k.unit % (run * _WAYS)
    starts = [k.index(k.least(first + way * run, k.units)) for way in range(_WAYS + 1)]
    # Each carried value is past the pairs that are known to come before.
    with k.loop(0, 64, 1, starts[:-1]) as halving:
        step = k.index(run) >> halving.index
        k.leave_loop_if(step.equals(0))
        for way, (passed, stop) in enumerate(zip(halving.values, starts[1:])):
            at = k.least(passed + step, k.units) - 1
            rival = ordered[2 * at]
            is_before = (passed + step <= stop) & ((rival < index) | (rival.equals(index) & (at < k.unit)))
            halving.values[way] = k.select(is_before, passed + step, passed)
    place = first + sum(passed - start for passed, start in zip(halving.values, starts))
    merged[2 * place], merged[2 * place + 1] = index, position


def _write(k: CudaKernel, dtype: DType, add: bool) -> None:
    (ordered, rows, table), (length, count, inner) = k.buffers(int64, dtype, dtype), k.sizes
    assert addition.emit is not None
    k.skip_surplus_threads()
    outer, first, column = k.unravel(k.unit, [k.units, count, inner])
    index = ordered[2 * first]
    is_first = first.equals(0) | ordered[2 * k.intrinsic("smax", first - 1, 0)].differs(index)

    def row(at: Index) -> Scalar:
        return rows[(outer * count + ordered[2 * at + 1]) * inner + column]

    with k.when(is_first & (index >= 0) & (index < length)):
        repeats = ordered[2 * k.least(first + 1, count - 1)].equals(index)
        stop = bisect(
            k, first + 1, k.select(repeats, count, first + 1), lambda at: ordered[2 * at].equals(index)
        )
        target = (outer * length + index) * inner + column
        if not add:
            table[target] = row(stop - 1)
            return
        k.unrolling = 16
        with k.loop(first, stop, 1, [table[target]]) as member:
            member.values = [addition.formula(k, member.values[0], row(member.index))]
        table[target] = member.values[0]
