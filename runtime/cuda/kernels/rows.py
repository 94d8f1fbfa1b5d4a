"""Reading and writing slices that a tensor of indices picks. An index out of range is a fault, and is skipped.

Writes to one slice have to go in the order of the indices. So the positions are hashed into buckets by their
index, each bucket is sorted, and one thread goes through it. Atomic additions only lay the buckets out: which
thread comes first changes no result.
"""

from __future__ import annotations

import math

from ...dtypes import DType, int64
from ...fusion.plan import Plan
from ...fusion.views import View
from ...ir.symbolic import greatest
from ...ops.arithmetic import add as addition
from ..source import Index, Kernel, Memory, Scalar

_GOLDEN = 0x9E3779B97F4A7C15


def _position(k: Kernel, indices: Memory, at: Index, length: Index) -> tuple[Scalar, Scalar]:
    """An index counted from the start, and whether it is in range."""
    index = indices[at].to(int64)
    index = k.select(index < 0, index + length, index)
    return index, (index >= 0) & (index < length)


def take(plan: Plan, out: View, x: View, index: View, *, axis: int) -> None:
    outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    width = greatest(inner, 1)  # the index of an empty slice is checked too
    views, sizes = [plan.dense(x), plan.dense(index), out], [x.shape[axis], index.size, inner, width]
    plan.launch(_take, (x.dtype, index.dtype), views, sizes, outer * index.size * width, 0)


def _take(k: Kernel, dtype: DType, index_dtype: DType) -> None:
    (table, indices, out), (length, count, inner, width) = k.buffers(dtype, index_dtype, dtype), k.sizes
    k.skip_surplus_threads()
    outer, at, column = k.unravel(k.unit, [None, count, width])
    index, inside = _position(k, indices, at, length)
    k.fault(~inside)
    with k.when(inside & (column < inner)):
        out[k.unit] = table[(outer * length + index) * inner + column]


def put(plan: Plan, out: View, base: View, index: View, rows: View, *, axis: int, add: bool) -> None:
    outer, inner = math.prod(base.shape[:axis]), math.prod(base.shape[axis + 1 :])
    length, count, index = base.shape[axis], index.size, plan.dense(index)
    tallies = plan.empty((count + 1,), int64)  # the size of each bucket, then the room given out so far
    buckets, slots, starts, members, ordered = (plan.empty((count,), int64) for _ in range(5))
    plan.start_from(out, base)
    plan.fill(tallies, 0)
    plan.launch(_enter, (index.dtype,), [index, tallies, buckets, slots], [length, outer], count, 0)
    plan.launch(_reserve, (), [tallies, starts], [], count, 0)
    plan.launch(_list, (), [starts, buckets, slots, members], [], count, 0)
    plan.launch(_sort, (), [tallies, starts, buckets, members, ordered], [], count, 0)
    views = [tallies, starts, ordered, index, plan.dense(rows), out]
    plan.launch(_write, (out.dtype, index.dtype, add), views, [length, count, inner], rows.size, 0)


def _enter(k: Kernel, index_dtype: DType) -> None:
    (indices, tallies, buckets, slots), (length, outer) = k.buffers(index_dtype, *[int64] * 3), k.sizes
    k.skip_surplus_threads()
    index, inside = _position(k, indices, k.unit, length)
    k.fault(~inside & (k.index(outer) > 0))
    buckets[k.unit] = bucket = (index * _GOLDEN).shift_unsigned(24) % k.units
    slots[k.unit] = tallies.add_atomically(bucket, 1)


def _reserve(k: Kernel) -> None:
    tallies, starts = k.buffers(int64, int64)
    k.skip_surplus_threads()
    starts[k.unit] = tallies.add_atomically(k.units, tallies[k.unit])


def _list(k: Kernel) -> None:
    starts, buckets, slots, members = k.buffers(*[int64] * 4)
    k.skip_surplus_threads()
    members[starts[buckets[k.unit]] + slots[k.unit]] = k.unit


def _sort(k: Kernel) -> None:
    tallies, starts, buckets, members, ordered = k.buffers(*[int64] * 5)
    k.skip_surplus_threads()
    bucket = buckets[k.unit]
    start = starts[bucket]
    with k.loop(start, start + tallies[bucket], 1, [start]) as other:
        other.values = [other.values[0] + (members[other.index] < k.unit).to(int64)]
    ordered[other.values[0]] = k.unit


def _write(k: Kernel, dtype: DType, index_dtype: DType, add: bool) -> None:
    tallies, starts, ordered, indices, rows, table = k.buffers(*[int64] * 3, index_dtype, dtype, dtype)
    length, count, inner = k.sizes
    assert addition.emit is not None
    k.skip_surplus_threads()
    outer, bucket, column = k.unravel(k.unit, [None, count, inner])
    start = starts[bucket]
    with k.loop(start, start + tallies[bucket]) as member:
        at = ordered[member.index]
        index, inside = _position(k, indices, at, length)
        with k.when(inside):
            target, value = (
                (outer * length + index) * inner + column,
                rows[(outer * count + at) * inner + column],
            )
            table[target] = addition.emit(k, table[target], value) if add else value
