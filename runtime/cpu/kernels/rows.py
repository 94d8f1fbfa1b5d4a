"""Reading and writing slices that a tensor of indices picks. An index out of range is a fault, and is skipped."""

from __future__ import annotations

import math

from ...dtypes import DType, int64
from ...ir.symbolic import known, same
from ...ops.arithmetic import add as addition
from ...plan.plan import Plan, widened
from ...plan.views import View, chunks
from ..assembly import Index, Lanes
from ..kernel import CpuKernel

_LEAST_GATHERED = 8  # single elements. Fewer are quicker one by one.
_RUN = 256  # single elements in a unit of work


def take(plan: Plan, out: View, x: View, index: View, *, axis: int) -> None:
    if not same(math.prod(x.shape[axis + 1 :]), 1) or known(index.size < _LEAST_GATHERED):
        return _plan_move(plan, plan.dense(x), index, out, axis, "take")
    views, units = (
        [plan.dense(x), plan.dense(index), out],
        math.prod(x.shape[:axis]) * chunks(index.size, _RUN),
    )
    plan.launch(_gather, (x.dtype, index.dtype), views, [x.shape[axis], index.size], units, out.size)


def put(plan: Plan, out: View, base: View, index: View, rows: View, *, axis: int, add: bool) -> None:
    if add and out.dtype.is_half:  # a row that many are added to is rounded once
        return widened(put)(plan, out, base, index, rows, axis=axis, add=add)
    rows = plan.apart_from(rows, base)
    plan.start_from(out, base)
    _plan_move(plan, out, index, plan.dense(rows), axis, "add" if add else "put")


def _plan_move(plan: Plan, table: View, index: View, rows: View, axis: int, mode: str) -> None:
    """Between dense `table` and `rows`: mode "take" reads the table, "put" writes it, and "add" adds to it."""
    outer, inner = math.prod(table.shape[:axis]), math.prod(table.shape[axis + 1 :])
    sizes = [table.shape[axis], index.size, inner]
    # Writes to one table go in the order of the indices, so they are one unit.
    units = outer * index.size if mode == "take" else outer
    options = table.dtype, index.dtype, mode
    plan.launch(_move_rows, options, [table, plan.dense(index), rows], sizes, units, rows.size // 2)


def _gather(k: CpuKernel, dtype: DType, index_dtype: DType) -> None:
    table, indices, out = k.buffers(dtype, index_dtype, dtype)
    (length, count), width = k.sizes, k.target.lanes(int64)
    limit = k.index(length).spread(width)
    with k.loop(k.begin, k.end) as unit:
        outer, run = k.unravel(unit.index, [k.end, chunks(count, _RUN)])

        def vector(at: Index, _: list[Lanes]) -> list[Lanes]:
            index = (indices + at).load(width, k.mask).to(int64)
            index = k.select(index < 0, index + limit, index)
            inside = (index >= 0) & (index < limit)
            k.fault(~inside)
            picked = (table + outer * length).gather(index, inside & k.mask if k.mask else inside)
            (out + (outer * count + at)).store(picked, k.mask)
            return []

        k.sweep(run * _RUN, k.least((run + 1) * _RUN, count), width, count, vector)


def _move_rows(k: CpuKernel, dtype: DType, index_dtype: DType, mode: str) -> None:
    table, indices, rows = k.buffers(dtype, index_dtype, dtype)
    length, count, inner = k.sizes
    single = type(inner) is int and inner == 1
    width = 1 if single else k.target.lanes(dtype)

    def move(outer: Index, position: Index) -> None:
        index = (indices + position).load().to(k.begin.dtype)
        index = k.select(index < 0, index + length, index)
        inside = (index >= 0) & (index < length)
        k.fault(~inside)
        with k.when(inside):
            slot, row = table + (outer * length + index) * inner, rows + (outer * count + position) * inner
            source, target = (slot, row) if mode == "take" else (row, slot)

            def vector(at: Index, _: list[Lanes]) -> list[Lanes]:
                value = (source + at).load(width, k.mask)
                if mode == "add":
                    assert addition.emit is not None
                    value = addition.formula(k, (target + at).load(width, k.mask), value)
                (target + at).store(value, k.mask)
                return []

            k.sweep(0, inner, width, inner, vector)

    with k.loop(k.begin, k.end) as unit:
        if mode == "take":
            move(unit.index // count, unit.index % count)
        else:
            with k.loop(0, count) as position:
                move(unit.index, position.index)
