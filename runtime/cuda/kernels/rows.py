"""Reading and writing slices that a tensor of indices picks. An index out of range is a fault, and is skipped.

Writes to one slice have to go in the order of the indices. So the positions are sorted by their index, with a stable
merge sort, and a thread for each element of the slice goes through those that share one. Past the first `_BLOCK` of
those, other threads have added up each further block by itself, and it adds their sums.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from ...dtypes import DType, int64, real_dtype
from ...ir.symbolic import greatest, known
from ...ops.arithmetic import add as addition
from ...plan.plan import Plan
from ...plan.views import View, chunks
from ..machine import THREADS
from ..source import CudaKernel, Index, KernelArray, Scalar
from .searching import bisect

_FIRST_RUN = THREADS  # positions that the sort ranks by counting
_WAYS = 8  # runs in one merge
_BLOCK = 1024  # values for one index that a thread adds up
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
        out.store(k.unit, table.load((outer * length + index) * inner + column))


def put(plan: Plan, out: View, base: View, index: View, rows: View, *, axis: int, add: bool) -> None:
    outer, inner = math.prod(base.shape[:axis]), math.prod(base.shape[axis + 1 :])
    length, count, run = base.shape[axis], index.size, _FIRST_RUN
    ordered, spare = (plan.empty((count, 2), int64) for _ in range(2))  # pairs of an index and its position
    plan.start_from(out, base)
    plan.launch(_rank, (index.dtype,), [plan.dense(index), ordered], [length, outer], count, 0)
    while run < (count if type(count) is int else _MOST_INDICES):
        plan.launch(_merge, (), [ordered, spare], [run], count, 0)
        ordered, spare, run = spare, ordered, run * _WAYS
    # The two parts of a complex number are written as two elements of the slice.
    dtype, parts = real_dtype(out.dtype), 2 if out.dtype.is_complex else 1
    views, sizes = [ordered, plan.dense(rows)], [length, count, inner * parts]
    in_blocks = add and not known(count <= _BLOCK)
    if in_blocks:
        views.append(sums := plan.empty((outer, chunks(count, _BLOCK), inner * parts), dtype))
        plan.launch(_add_blocks, (dtype,), views, sizes, sums.size, 0)
    plan.launch(_write, (dtype, add, in_blocks), [*views, out], sizes, rows.size * parts, 0)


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


class _SortedRows:
    """One element of each slice that is written, in the order of the sorted positions. A thread has one of `places`."""

    def __init__(self, k: CudaKernel, dtype: DType, places: Callable[[Index], Index]) -> None:
        (self._ordered, self._rows), (self.length, self.count, self.inner) = k.buffers(int64, dtype), k.sizes
        k.skip_surplus_threads()
        self._k = k
        self.outer, self.place, self.column = k.unravel(k.unit, [k.units, places(self.count), self.inner])

    def index(self, at: Index) -> Scalar:
        return self._ordered[2 * at]

    def row(self, at: Index) -> Scalar:
        return self._rows[(self.outer * self.count + self._ordered[2 * at + 1]) * self.inner + self.column]

    def end_of_run(self, at: Scalar) -> Scalar:
        """The first position after `at` that has another index."""
        k, index = self._k, self.index(at)
        repeats = self.index(k.least(at + 1, self.count - 1)).equals(index)
        return bisect(k, at + 1, k.select(repeats, self.count, at + 1), lambda p: self.index(p).equals(index))

    def added(
        self, total: Scalar, term: Callable[[Index], Scalar], start: Index, stop: Index, step: int = 1
    ) -> Scalar:
        self._k.unrolling = 16
        with self._k.loop(start, stop, step, [total]) as member:
            member.values = [addition.formula(self._k, member.values[0], term(member.index))]
        self._k.unrolling = 1
        return member.values[0]


def _add_blocks(k: CudaKernel, dtype: DType) -> None:
    """In `_BLOCK` positions, at most one further block begins: one of the run that has the first of them."""
    rows = _SortedRows(k, dtype, lambda count: chunks(count, _BLOCK))
    (sums,), at = k.buffers(dtype), rows.place * _BLOCK
    index = rows.index(at)
    first = bisect(k, 0, at, lambda p: rows.index(p) < index)
    start, stop = first + chunks(at - first, _BLOCK) * _BLOCK, rows.end_of_run(at)
    with k.when((start > first) & (start < stop)):
        sums[k.unit] = rows.added(rows.row(start), rows.row, start + 1, k.least(start + _BLOCK, stop))


def _write(k: CudaKernel, dtype: DType, add: bool, in_blocks: bool) -> None:
    rows = _SortedRows(k, dtype, lambda count: count)
    *sums, table = k.buffers(*[dtype] * (2 if in_blocks else 1))
    first, outer, column, inner = rows.place, rows.outer, rows.column, rows.inner
    index = rows.index(first)
    is_first = first.equals(0) | rows.index(k.intrinsic("smax", first - 1, 0)).differs(index)

    def block(at: Index) -> Scalar:
        return sums[0][(outer * chunks(rows.count, _BLOCK) + at // _BLOCK) * inner + column]

    with k.when(is_first & (index >= 0) & (index < rows.length)):
        stop, target = rows.end_of_run(first), (outer * rows.length + index) * inner + column
        if not add:
            table[target] = rows.row(stop - 1)
            return
        total = rows.added(table[target], rows.row, first, k.least(first + _BLOCK, stop))
        table[target] = rows.added(total, block, first + _BLOCK, stop, _BLOCK) if in_blocks else total
