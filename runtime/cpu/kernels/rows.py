"""Reading and writing slices that a tensor of indices picks. An index out of range is a fault, and is skipped."""

from __future__ import annotations

import math
from dataclasses import replace

from ...dtypes import DType, int64
from ...ir.symbolic import known, same
from ...ops.arithmetic import add as addition
from ...plan.plan import Plan, widened
from ...plan.views import View, chunks, dense_strides, ordered_view, typical
from ...schedule.writing import is_across
from ..assembly import Index, Lanes
from ..kernel import CpuKernel
from .loops import by_rows

_LEAST_GATHERED = 8  # single elements. Fewer are quicker one by one.
_LEAST_LINES = 16
_RUN = 256  # single elements in a unit of work


def _layout_to_keep(plan: Plan, view: View, index: View, axis: int) -> tuple[int, ...] | None:
    """The order of the axes of `view` in memory, if slices along `axis` are better moved as they lie there."""
    if not (plan.takes_any_layout and len(index.shape) == 1 and is_across(view.without_ones())):
        return None
    return None if view.memory_order[-1] == axis else view.memory_order


def take(plan: Plan, out: View, x: View, index: View, *, axis: int) -> View | None:
    if order := _layout_to_keep(plan, x, index, axis):
        out = ordered_view(plan.empty, out.shape, out.dtype, order)
        _take(plan, out.transposed(order), x.transposed(order), index, order.index(axis))
        return out
    _take(plan, out, x, index, axis)
    return None


def _has_many_lines(table: View, index: View, axis: int) -> bool:
    """Whether most of each of many lines is picked by the same indices, as in resizing. Those go quicker transposed."""
    if axis == 0 or not same(math.prod(table.shape[axis + 1 :]), 1) or table.dtype.itemsize == 1:
        return False
    is_large = min(typical(table.shape[axis - 1 : axis + 1])) >= _LEAST_LINES
    return is_large and known(2 * index.size >= table.shape[axis])


def _by_columns(view: View, axis: int) -> View:
    """A dense view with its last axes from `axis` on as one, which changes places with the one before it."""
    shape = (math.prod(view.shape[: axis - 1]), view.shape[axis - 1], math.prod(view.shape[axis:]))
    return replace(view, shape=shape, strides=dense_strides(shape)).swapped_last()


def _take(plan: Plan, out: View, x: View, index: View, axis: int) -> None:
    if _has_many_lines(x, index, axis):
        target = _by_columns(out, axis)
        picked = plan.empty(target.shape, out.dtype)
        _plan_move(plan, plan.copied(_by_columns(plan.dense(x), axis)), index, picked, 1, "take")
        return plan.copy(target.swapped_last(), picked.swapped_last())
    if not same(math.prod(x.shape[axis + 1 :]), 1) or known(index.size < _LEAST_GATHERED):
        return _plan_move(plan, plan.dense(x), index, out, axis, "take")
    views, units = (
        [plan.dense(x), plan.dense(index), out],
        math.prod(x.shape[:axis]) * chunks(index.size, _RUN),
    )
    plan.launch(_gather, (x.dtype, index.dtype), views, [x.shape[axis], index.size], units, out.size, [2])


def put(plan: Plan, out: View, base: View, index: View, rows: View, *, axis: int, add: bool) -> View | None:
    if not base.is_dense and (order := _layout_to_keep(plan, rows, index, axis)):
        out = ordered_view(plan.empty, out.shape, out.dtype, order)
        target, base, rows = (view.transposed(order) for view in (out, base, rows))
        _put(plan, target, base, index, rows, axis=order.index(axis), add=add)
        return out
    _put(plan, out, base, index, rows, axis=axis, add=add)
    return None


def _put(plan: Plan, out: View, base: View, index: View, rows: View, *, axis: int, add: bool) -> None:
    if add and out.dtype.is_half:  # a row that many are added to is rounded once
        return widened(_put)(plan, out, base, index, rows, axis=axis, add=add)
    mode = "add" if add else "put"
    if _has_many_lines(base, index, axis):
        target = _by_columns(out, axis)
        whole = base.reshaped(target.swapped_last().shape)
        table = plan.copied(whole.swapped_last() if whole else _by_columns(plan.copied(base), axis))
        _plan_move(plan, table, index, plan.copied(_by_columns(plan.dense(rows), axis)), 1, mode)
        return plan.copy(target.swapped_last(), table.swapped_last())
    rows = plan.apart_from(rows, base)
    plan.start_from(out, base)
    _plan_move(plan, out, index, plan.dense(rows), axis, mode)


def _plan_move(plan: Plan, table: View, index: View, rows: View, axis: int, mode: str) -> None:
    """Between dense `table` and `rows`: mode "take" reads the table, "put" writes it, and "add" adds to it."""
    outer, inner = math.prod(table.shape[:axis]), math.prod(table.shape[axis + 1 :])
    sizes = [table.shape[axis], index.size, inner]
    # Writes to one table go in the order of the indices, so they are one unit.
    units = outer * index.size if mode == "take" else outer
    options = table.dtype, index.dtype, mode
    views, written = [table, plan.dense(index), rows], [2 if mode == "take" else 0]
    split = by_rows(plan, units, [None if mode == "take" else table, None, rows])
    if mode == "take" and known(outer > 1) and (whole := by_rows(plan, outer, [table, None, rows])):
        split = whole._replace(group=index.size)
    plan.launch(_move_rows, options, views, sizes, units, rows.size // 2, written, split)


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
        index = (indices + position).load().to(int64)
        index = k.select(index < 0, index + length, index)
        inside = (index >= 0) & (index < length)
        k.fault(~inside)
        with k.when(inside):
            slot, row = table + (outer * length + index) * inner, rows + (outer * count + position) * inner
            source, target = (slot, row) if mode == "take" else (row, slot)

            def vector(at: Index, _: list[Lanes]) -> list[Lanes]:
                value = (source + at).load(width, k.mask)
                if mode == "add":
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
