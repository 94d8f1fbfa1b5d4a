"""Fused elementwise loops, with reductions over one run of axes.

The order of a reduction depends on its length alone. Elements go in blocks of `BLOCK`; within a block, element
`i` joins lane `i % LANES`, and the lanes fold in halves. The results of each `GROUP` of blocks then combine in order,
and so do those of the groups. Sums do that with error compensation, so a long one is as accurate as a pairwise one.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence, Sized
from functools import partial
from typing import Any

import numpy as np

from ...dtypes import DType, computed, float64, real_dtype
from ...ir.symbolic import Shape, Size, known, same
from ...plan.complex_formulas import Pair, converted
from ...plan.loops import BLOCK, GROUP, LANES, Fused, LoopBody, Reducer, Reductions, combined, has_groups
from ...plan.plan import Plan
from ...plan.splits import Split, in_steps
from ...plan.views import View, chunks, coalesce, dense_strides, dot
from ..assembly import Index, Lanes, Pointer
from ..kernel import CpuKernel
from .pairs import load_pair, store_pair

_CHUNK = 256  # elements in a unit of a flat loop
_SHORT_ROW, _LEAST_SHORT_ROWS = 4, 64  # for vectors across the rows of a reduction


def plan_fused(plan: Plan, fused: Fused) -> None:
    widest = max((real_dtype(step.dtype) for step in fused.steps), key=lambda dtype: dtype.itemsize)
    (_plan_reduce if fused.reductions else _plan_map)(plan, fused, widest, cycles(fused))


def cycles(fused: Fused) -> Size:
    cost = sum(step.cost for step in fused.steps)
    return math.prod(fused.shape) * (cost + 2 * len(fused.stores) + 2 * len(fused.reductions)) // 8


def _walks(fused: Fused, shape: Sequence[Size], strides: Sequence[Sequence[Size]]) -> list[View]:
    return [
        View(view.buffer, tuple(shape), tuple(walk), view.offset) for view, walk in zip(fused.views, strides)
    ]


def _plan_map(plan: Plan, fused: Fused, widest: DType, work: Size) -> None:
    shape, strides = coalesce(fused.shape, fused.strides())
    if not shape:
        shape, strides = [1], [[1] for _ in strides]
    views, step = fused.views, _CHUNK if len(shape) == 1 else 1
    outer, split = 1, None  # the axes that are divided into units
    if plan.splits(*shape):
        while outer < len(shape) - 1 and known(math.prod(shape[outer + 1 :]) >= _CHUNK):
            outer += 1
        walks = [in_steps(walk, outer - 1, step) for walk in _walks(fused, shape, strides)]
        split = Split(tuple(shape[:outer]), step, 1, walks)
    options = fused.body, len(shape), _width(plan, widest, shape[-1]), outer
    sizes = [*shape, *sum(strides, []), *fused.numbers]
    plan.launch(
        _map,
        options,
        views,
        sizes,
        chunks(math.prod(shape[:outer]), step),
        work,
        range(len(fused.loads), len(views)),
        split,
        fused.overlays(),
    )


def _plan_reduce(plan: Plan, fused: Fused, widest: DType, work: Size) -> None:
    low, high = fused.axes
    runs = slice(low), slice(low, high), slice(high, None)
    parts = [coalesce(fused.shape[run], [strides[run] for strides in fused.strides()]) for run in runs]
    if not parts[1][0]:
        parts[1] = [1], [[1] for _ in parts[1][1]]
    if plan.exact_sizes and _has_short_rows(fused, [sizes for sizes, _ in parts]):
        sizes, walks = parts[0]  # the vectors then lie across the rows, which changes no result
        parts[0], parts[2] = (
            (sizes[cut], [walk[cut] for walk in walks]) for cut in (slice(-1), slice(-1, None))
        )
    (outer, _), ((length,), _), (inner, _) = parts
    shape = [*outer, length, *inner]
    strides = [[*a, *b, *c] for a, b, c in zip(*(part[1] for part in parts))]
    blocks = chunks(length, BLOCK)
    grid = (*outer, blocks, *inner)
    partials = [
        out if same(blocks, 1) else plan.empty(grid, computed(out.dtype)) for *_, out in fused.reductions
    ]
    unit_grid = [*grid[:-1], chunks(inner[-1], _columns(partials))] if inner else grid
    reducers = tuple((register, reducer) for register, reducer, _ in fused.reductions)
    width = _width(plan, widest, inner[-1]) if inner else LANES
    options = fused.body, len(grid), width, len(outer), reducers, tuple(view.dtype for view in partials)
    sizes = [*shape, *sum(strides, []), *fused.numbers, *dense_strides(grid)]
    views, split = fused.views + partials, None
    if plan.splits(*shape):
        rows, step = (outer, 1) if outer else ([length], BLOCK)
        seen = [in_steps(walk, len(rows) - 1, step) for walk in _walks(fused, shape, strides)]
        seen += [View(view.buffer, grid, dense_strides(grid), view.offset) for view in partials]
        split = Split(tuple(rows), step, math.prod(unit_grid[len(rows) :]), seen)
    plan.launch(
        _reduce,
        options,
        views,
        sizes,
        math.prod(unit_grid),
        work,
        range(len(fused.loads), len(views)),
        split,
        fused.overlays(),
    )
    for by_block, (_, reducer, out) in zip(partials, fused.reductions):
        if by_block is not out:
            grid = math.prod(outer), blocks, math.prod(inner)
            combine_blocks(plan, out, by_block, grid, reducer, in_groups=has_groups(blocks))


def _has_short_rows(fused: Fused, runs: Sequence[Sequence[Size]]) -> bool:
    """Whether it only reduces many rows that each fill little of a vector, such as the coordinates of points."""
    outer, (length,), inner = runs
    if inner or not outer or fused.stores or fused.counts_positions:
        return False
    return known(length <= _SHORT_ROW) and not known(outer[-1] < _LEAST_SHORT_ROWS)


def combine_blocks(
    plan: Plan, out: View, partials: View, shape: Shape, reducer: Reducer, in_groups: bool = False
) -> None:
    """Combines dense `partials` of `(rows, blocks, columns)` block after block, into dense `out`."""
    rows, blocks, columns = shape
    options = reducer, out.dtype, _width(plan, out.dtype, columns), in_groups
    split = by_rows(plan, rows, [partials, out])
    plan.launch(_combine, options, [partials, out], [blocks, columns], rows, partials.size, [1], split)


def by_rows(plan: Plan, rows: Size, views: Sequence[View | None]) -> Split | None:
    """For a launch with a unit for each of `rows` equal parts of these dense views."""
    if not plan.splits(rows, *(view.size for view in views if view)):
        return None
    return Split((rows,), 1, 1, [view and view.reshaped((rows, view.size // rows)) for view in views])


def _columns(reductions: Sized) -> int:
    """The columns in a unit of a reduction down rows: long runs for the prefetcher, within a modest stack."""
    return 1024 if len(reductions) <= 2 else 128


def _width(plan: Plan, dtype: DType, extent: Size) -> int:
    """Short rows take short vectors, which cost less wherever lanes are handled one by one."""
    width = plan.target.lanes(dtype)
    return min(width, 4) if plan.exact_sizes and type(extent) is int and known(extent <= 4) else width


class VectorBody:
    """Evaluates a fused body for one vector, and does its stores."""

    def __init__(self, k: CpuKernel, body: LoopBody, rank: int, width: int) -> None:
        self.k, self.width = k, width
        self.steps, self.stores = body
        loads = [step.dtype for step in self.steps if step.kind == "load"]
        self.pointers = k.buffers(*loads, *(dtype for _, dtype in self.stores))
        self.shape = k.take_sizes(rank)
        operands = len(self.pointers) + any(step.kind == "position" for step in self.steps)
        self.strides = [k.take_sizes(rank) for _ in range(operands)]
        self.numbers = k.take_sizes(sum(step.kind == "number" for step in self.steps))

    def row(self, coordinates: Sequence[Index]) -> Callable[[Index], list[Lanes]]:
        """The body for the vectors along the last axis, at these coordinates of the others."""
        starts = [dot(coordinates, strides) for strides in self.strides]
        pointers = [pointer + start for pointer, start in zip(self.pointers, starts)]
        return lambda at: self._evaluate(pointers, starts[-1] if starts else 0, at)

    def _evaluate(self, pointers: list[Pointer], position: Index, at: Index) -> list[Lanes]:
        k, width = self.k, self.width
        strides = [strides[-1] for strides in self.strides]
        registers: list[Any] = []  # a `Pair` for each complex step
        value: Lanes | Pair[Lanes]
        for step in self.steps:
            kind, args, dtype = step.kind, step.args, step.dtype
            if kind == "load":
                stride = strides[args[0]]
                value = self._load(pointers[args[0]] + dot([at], [stride]), stride)
            elif kind == "position":
                value = k.index(position + at).spread(width) + k.lane_numbers(width)
            elif kind == "constant":
                part = real_dtype(dtype)
                parts = [
                    k.constant(number, part, width) for number in np.frombuffer(step.element, part.numpy)
                ]
                value = Pair(*parts) if dtype.is_complex else parts[0]
            elif kind == "number":
                word = k.index(self.numbers[args[0]])
                value = (word.bits_as(float64) if step.is_float else word).to(real_dtype(dtype)).spread(width)
            else:
                assert kind != "product", "a tile's product is loaded from the stack"
                value = step.applied(k, registers)
            registers.append(converted(value, dtype))  # also a product of halves, from its float32 sums
        for slot, (register, _) in enumerate(self.stores, len(pointers) - len(self.stores)):
            self._store(pointers[slot] + dot([at], [strides[slot]]), registers[register], strides[slot])
        return registers

    def _load(self, place: Pointer, stride: Index) -> Lanes | Pair[Lanes]:
        if place.dtype.is_complex:
            return load_pair(place.of(real_dtype(place.dtype)), self.width, self.k.mask, stride)
        return place.load(self.width, self.k.mask, stride)

    def _store(self, place: Pointer, value: Lanes | Pair[Lanes], stride: Index) -> None:
        if isinstance(value, Pair):
            store_pair(place.of(real_dtype(place.dtype)), value, self.k.mask, stride)
        else:
            place.store(value, self.k.mask, stride)


def _map(k: CpuKernel, spec: LoopBody, rank: int, width: int, outer: int) -> None:
    body = VectorBody(k, spec, rank, width)
    extent = body.shape[-1]
    start: Index
    coordinates: list[Index]
    with contextlib.ExitStack() as nest:
        if rank == 1:
            coordinates, start, stop = [], k.begin * _CHUNK, k.least(k.end * _CHUNK, extent)
        else:
            coordinates = k.unravel(nest.enter_context(k.loop(k.begin, k.end)).index, body.shape[:outer])
            coordinates += [nest.enter_context(k.loop(0, size)).index for size in body.shape[outer:-1]]
            start, stop = 0, extent
        evaluate = body.row(coordinates)
        k.sweep(start, stop, width, extent, lambda at, _: evaluate(at)[:0])


def _reduce(
    k: CpuKernel,
    spec: LoopBody,
    rank: int,
    width: int,
    axis: int,
    reducers: Reductions,
    dtypes: Sequence[DType],
) -> None:
    body = VectorBody(k, spec, rank, width)
    outs, out_strides = k.buffers(*dtypes), k.take_sizes(rank)
    identities = [k.constant(r.identity(dtype), dtype, width) for (_, r), dtype in zip(reducers, dtypes)]
    length, grid = body.shape[axis], list(body.shape)
    grid[axis] = chunks(length, BLOCK)
    if axis < rank - 1:
        grid[-1] = chunks(grid[-1], _columns(reducers))
    with k.loop(k.begin, k.end) as unit:
        place = k.unravel(unit.index, grid)
        start = place[axis] * BLOCK
        stop = k.least(start + BLOCK, length)
        if axis == rank - 1:
            totals = _reduce_row(k, body, place[:-1], start, stop, reducers, identities)
            for out, total in zip(outs, totals):
                (out + dot(place, out_strides)).store(total)
        else:
            outs = [out + dot(place[:-1], out_strides) for out in outs]
            _reduce_columns(k, body, place, axis, (start, stop), reducers, identities, outs)


def _reduce_row(
    k: CpuKernel,
    body: VectorBody,
    place: list[Index],
    start: Index,
    stop: Index,
    reducers: Reductions,
    identities: list[Lanes],
) -> list[Lanes]:
    evaluate = body.row(place)

    def add(at: Index, totals: list[Lanes]) -> list[Lanes]:
        registers = evaluate(at)
        updated = [r.combine(k, total, registers[register]) for (register, r), total in zip(reducers, totals)]
        return [k.select(k.mask, new, old) for new, old in zip(updated, totals)] if k.mask else updated

    results = []
    for (_, reducer), total in zip(reducers, k.sweep(start, stop, LANES, body.shape[-1], add, identities)):
        while (half := total.width // 2) > 0:
            total = reducer.combine(k, total.shuffle(range(half)), total.shuffle(range(half, 2 * half)))
        results.append(total.lane(0))
    return results


def _reduce_columns(
    k: CpuKernel,
    body: VectorBody,
    place: list[Index],
    axis: int,
    rows: tuple[Index, Index],
    reducers: Reductions,
    identities: list[Lanes],
    outs: list[Pointer],
) -> None:
    """Reads row after row, and keeps one row of running results for each lane."""
    width, extent, length = body.width, body.shape[-1], body.shape[axis]
    columns = _columns(reducers)
    lanes = min(length, LANES) if type(length) is int else LANES
    pitch = min(chunks(extent, width) * width, columns) if type(extent) is int else columns
    first = place[-1] * columns
    last = k.least(first + columns, extent)
    tables = [k.stack(identity.dtype, LANES * pitch) + (0 - first) for identity in identities]
    # A sum that undoes a broadcast which only a run can rule out mostly has one row. That needs one lane.
    is_single = None if type(length) is int else k.index(length) <= 1
    used = lanes if is_single is None else k.select(is_single, k.index(1), k.index(lanes))
    with k.loop(0, used) as lane, k.loop(first, last, width) as column:
        for table, identity in zip(tables, identities):
            (table + (lane.index * pitch + column.index)).store(identity)
    with k.loop(*rows) as row:
        evaluate = body.row([*place[:axis], row.index, *place[axis + 1 : -1]])
        lines = [table + (row.index & (LANES - 1)) * pitch for table in tables]

        def add(at: Index, _: list[Lanes]) -> list[Lanes]:
            registers = evaluate(at)
            for line, (register, reducer) in zip(lines, reducers):
                (line + at).store(reducer.combine(k, (line + at).load(width), registers[register]))
            return []

        k.sweep(first, last, width, extent, add)

    def fold(lanes: int, at: Index, carried: list[Lanes]) -> list[Lanes]:
        for table, (_, reducer), out in zip(tables, reducers, outs):
            totals, half = [(table + (at + lane * pitch)).load(width) for lane in range(lanes)], LANES
            while (half := half // 2) > 0:
                pairs = [totals[lane::half] for lane in range(min(half, len(totals)))]
                totals = [reducer.combine(k, *pair) if len(pair) == 2 else pair[0] for pair in pairs]
            (out + at).store(totals[0], k.mask)
        return []

    if is_single is None:
        k.sweep(first, last, width, extent, partial(fold, lanes))
        return
    for test, count in ((is_single, 1), (~is_single, lanes)):
        with k.when(test):
            k.sweep(first, last, width, extent, partial(fold, count))


def _combine(k: CpuKernel, reducer: Reducer, dtype: DType, width: int, in_groups: bool) -> None:
    partials, out = k.buffers(computed(dtype), dtype)
    blocks, columns = k.sizes
    zero, identity = k.constant(0, dtype, width), k.constant(reducer.identity(dtype), dtype, width)
    with k.loop(k.begin, k.end) as row:

        def combine(at: Index, _: list[Lanes]) -> list[Lanes]:
            def of_block(block: Index) -> Lanes:
                return (partials + ((row.index * blocks + block) * columns + at)).load(width, k.mask)

            def of_group(number: Index) -> Lanes:
                first = number * GROUP
                return combined(k, reducer, identity, zero, of_block, first, k.least(first + GROUP, blocks))

            part, count = (of_group, chunks(blocks, GROUP)) if in_groups else (of_block, blocks)
            total = combined(k, reducer, identity, zero, part, 0, count)
            (out + (row.index * columns + at)).store(total, k.mask)
            return []

        k.sweep(0, columns, width, columns, combine)
