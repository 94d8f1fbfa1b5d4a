"""Fused elementwise loops, with reductions in the order of `cpu.kernels.loops`.

A thread does one element or a few, or one lane of one block of a reduction.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, final

import numpy as np

from ...dtypes import DType, computed, real_dtype
from ...ir.symbolic import Size, Sym, greatest, same
from ...plan.complex_formulas import Pair, converted
from ...plan.loops import (
    BLOCK,
    GROUP,
    LANES,
    Fused,
    LoopBody,
    LoopStep,
    Reducer,
    Reductions,
    combined,
    has_groups,
)
from ...plan.plan import Plan
from ...plan.views import View, chunks, coalesce, dot
from ..machine import THREADS
from ..source import CudaKernel, Index, Scalar

_PER_BLOCK = THREADS // LANES  # results that a block of threads gives
_MANY = 1 << 19  # elements, from which a thread does several, to have enough loads under way
_PER_THREAD = 4
_MOST_UNROLLED_COST = 256  # rough instructions
Walk = tuple[list[Size], list[list[Size]]]  # sizes, and each operand's strides


@final
class HeaderNumber(NamedTuple):
    """Among a launch's sizes, a number that changes from run to run. The kernel gets its place in the header."""

    value: Sym
    dtype: DType


def as_word(value: float, dtype: DType) -> int:
    """The int64 that begins with the bytes of `value` in `dtype`."""
    with np.errstate(all="ignore"):
        return _word(np.asarray(value).astype(dtype.numpy).tobytes())


def _word(element: bytes) -> int:
    return int.from_bytes(element.ljust(8, b"\0"), "little", signed=True)


def _body(fused: Fused) -> tuple[LoopBody, list[int | HeaderNumber]]:
    """The loop's steps and stores without its numbers, so that equal loops share a kernel; and the numbers."""
    steps = []
    words: list[int | HeaderNumber] = []
    for step in fused.steps:
        if step.kind == "constant":
            width = real_dtype(step.dtype).itemsize
            words += [_word(step.element[at : at + width]) for at in range(0, len(step.element), width)]
        elif step.kind == "number":
            words.append(HeaderNumber(fused.numbers[step.args[0]], real_dtype(step.dtype)))
        steps.append(LoopStep(step.kind, (), step.dtype) if step.kind in ("constant", "number") else step)
    return fused.body._replace(steps=tuple(steps)), words


def describe(plan: Plan, fused: Fused) -> tuple[tuple[LoopBody, int], list[Size | HeaderNumber]]:
    """The arguments of the `ElementBody` of a loop without reductions, and the sizes that it takes."""
    (body, words), (shape, strides) = _body(fused), _walk(plan, fused, slice(None), 4)
    return (body, len(shape)), [*shape, *sum(strides, []), *words]


def plan_fused(plan: Plan, fused: Fused) -> None:
    if fused.reductions:
        return _plan_reduce(plan, fused, *_body(fused))
    (options, sizes), count = describe(plan, fused), math.prod(fused.shape)
    if type(count) is int and count >= _MANY:
        units = chunks(count, _PER_THREAD * THREADS) * THREADS
        plan.launch(_map_several, options, fused.views, [*sizes, count], units, 0)
    else:
        plan.launch(_map, options, fused.views, sizes, count, 0)


def _walk(plan: Plan, fused: Fused, run: slice, usual_rank: int) -> Walk:
    """A kernel for any sizes gets `usual_rank` axes at least, so that one compilation serves most shapes."""
    shape, strides = coalesce(fused.shape[run], [strides[run] for strides in fused.strides()])
    missing = 0 if plan.exact_sizes else max(usual_rank - len(shape), 0)
    return [*[1] * missing, *shape], [[*[0] * missing, *steps] for steps in strides]


def _plan_reduce(plan: Plan, fused: Fused, body: LoopBody, words: list[int | HeaderNumber]) -> None:
    low, high = fused.axes
    (outer, before), (inner, after) = (_walk(plan, fused, run, 2) for run in (slice(low), slice(high, None)))
    reduced, along = _walk(plan, fused, slice(low, high), 0)
    length = math.prod(reduced)
    strides = [[*a, *(b or [0]), *c] for a, b, c in zip(before, along, after)]
    grid = rows, blocks, columns = math.prod(outer), chunks(length, BLOCK), math.prod(inner)
    partials = [
        out if same(blocks, 1) and not out.dtype.is_half else plan.empty(grid, computed(out.dtype))
        for *_, out in fused.reductions
    ]
    reducers = tuple((register, reducer) for register, reducer, _ in fused.reductions)
    count = rows * blocks * columns
    sizes: list[Size | HeaderNumber] = [
        *outer,
        length,
        *inner,
        *sum(strides, []),
        *words,
        count,
        blocks,
        int(same(columns, 1)),
    ]
    options = body, len(outer) + 1 + len(inner), len(outer), reducers
    plan.launch(_reduce, options, fused.views + partials, sizes, chunks(count, _PER_BLOCK) * THREADS, 0)
    for partial, (_, reducer, out) in zip(partials, fused.reductions):
        if partial is not out and has_groups(blocks):
            groups = plan.empty((rows, greatest(chunks(blocks, GROUP), 1), columns), partial.dtype)
            _plan_combine(plan, groups, partial, reducer, groups.shape[1], GROUP)
            partial = groups
        if partial is not out:
            _plan_combine(plan, out, partial, reducer, 1, partial.shape[1])


def _plan_combine(plan: Plan, out: View, partials: View, reducer: Reducer, groups: Size, group: Size) -> None:
    rows, blocks, columns = partials.shape
    sizes = [blocks, groups, group, columns]
    plan.launch(_combine, (reducer, out.dtype), [partials, out], sizes, rows * groups * columns, 0)


class ElementBody:
    """Evaluates a fused body for one element, and does its stores."""

    def __init__(self, k: CudaKernel, body: LoopBody, rank: int) -> None:
        self.k = k
        self.steps, self.stores = body
        loads = [step.dtype for step in self.steps if step.kind == "load"]
        self.buffers = k.buffers(*loads, *(dtype for _, dtype in self.stores))
        self.shape = k.take_sizes(rank)
        operands = len(self.buffers) + any(step.kind == "position" for step in self.steps)
        self.strides = [k.take_sizes(rank) for _ in range(operands)]
        constants = [step.dtype for step in self.steps if step.kind == "constant"]
        numbers = sum(step.kind == "number" for step in self.steps)
        self.words = k.take_sizes(numbers + sum(2 if dtype.is_complex else 1 for dtype in constants))

    def unrolling(self, most: int) -> int:
        cost = sum(step.cost for step in self.steps)
        return next(count for count in (most, 4, 2, 1) if count == 1 or count * cost <= _MOST_UNROLLED_COST)

    def evaluate(self, coordinates: Sequence[Index], product: Scalar | None = None) -> list[Scalar]:
        """`product` is the value of the step of that kind."""
        k, words = self.k, iter(self.words)
        offsets = {key: dot(coordinates, key) for key in dict.fromkeys(map(tuple, self.strides))}
        places = [offsets[tuple(strides)] for strides in self.strides]
        registers: list[Any] = []  # a `Pair` for each complex step
        value: Scalar | Pair[Scalar]
        for step in self.steps:
            kind, args, dtype, part = step.kind, step.args, step.dtype, real_dtype(step.dtype)
            if kind == "load":
                value = self.buffers[args[0]].load(places[args[0]])
            elif kind == "product":
                assert product is not None
                value = product.to(dtype)
            elif kind == "position":
                value = k.index(places[-1])
            elif kind == "constant":
                value = k.index(next(words)).as_element(part)
                if dtype.is_complex:
                    value = Pair(value, k.index(next(words)).as_element(part))
            elif kind == "number":
                value = k.header()[next(words)].as_element(part)
                value = converted(value, dtype) if dtype.is_complex else value
            else:
                value = converted(step.applied(k, registers), dtype)
            registers.append(value)
        for slot, (register, _) in enumerate(self.stores, len(self.buffers) - len(self.stores)):
            self.buffers[slot].store(places[slot], registers[register])
        return registers


def _map(k: CudaKernel, spec: LoopBody, rank: int) -> None:
    body = ElementBody(k, spec, rank)
    k.skip_surplus_threads()
    body.evaluate(k.unravel(k.unit, body.shape))


def _map_several(k: CudaKernel, spec: LoopBody, rank: int) -> None:
    body, (count,) = ElementBody(k, spec, rank), k.take_sizes(1)
    k.unrolling = body.unrolling(_PER_THREAD)
    with k.loop(0, _PER_THREAD) as turn:
        # Past the end, the last element is done again, since a branch would keep the loads apart.
        flat = k.least((k.block * _PER_THREAD + turn.index) * THREADS + k.thread, count - 1)
        body.evaluate(k.unravel(k.index(flat), body.shape))


def _reduce(k: CudaKernel, spec: LoopBody, rank: int, axis: int, reducers: Reductions) -> None:
    body = ElementBody(k, spec, rank)
    dtypes = [computed(body.steps[register].dtype) for register, _ in reducers]
    outs, (count, blocks, along_rows) = k.buffers(*dtypes), k.take_sizes(3)
    # Neighbouring threads read neighbouring elements: the lanes of one row, or one lane of several columns.
    is_row = k.index(along_rows).differs(0)
    lane = k.select(is_row, k.thread % LANES, k.thread // _PER_BLOCK)
    local = k.select(is_row, k.thread // LANES, k.thread % _PER_BLOCK)
    result = k.block * _PER_BLOCK + local
    identities = [k.constant(r.identity(dtype), dtype) for (_, r), dtype in zip(reducers, dtypes)]
    with k.when(result < count, identities) as live:
        place = k.unravel(result, [*body.shape[:axis], blocks, *body.shape[axis + 1 :]])
        first, length = place[axis] * BLOCK + lane, body.shape[axis]
        turns: Index
        if type(length) is int and length % (BLOCK if length > BLOCK else LANES) == 0:
            turns = min(length, BLOCK) // LANES
        else:
            turns = k.least(chunks(k.index(length) - first, LANES), BLOCK // LANES)
        k.unrolling = body.unrolling(8)
        with k.loop(0, turns, 1, live.values) as turn:
            registers = body.evaluate([*place[:axis], first + turn.index * LANES, *place[axis + 1 :]])
            pairs = zip(reducers, turn.values)
            turn.values = [r.combine(k, total, registers[register]) for (register, r), total in pairs]
        live.values = turn.values
    for number, (total, (_, reducer), out) in enumerate(zip(live.values, reducers, outs)):
        table = k.shared(total.dtype)
        if number:
            k.barrier()  # the table may still be in use for the reduction before
        table[lane * _PER_BLOCK + local] = total
        k.barrier()
        with k.when(lane.equals(0) & (result < count)):
            totals = [table[local + at * _PER_BLOCK] for at in range(LANES)]
            while half := len(totals) // 2:
                totals = [reducer.combine(k, *pair) for pair in zip(totals[:half], totals[half:])]
            out[result] = totals[0]


def _combine(k: CudaKernel, reducer: Reducer, dtype: DType) -> None:
    wide = computed(dtype)
    (partials, out), (blocks, groups, group, columns) = k.buffers(wide, dtype), k.sizes
    k.skip_surplus_threads()
    row, number, column = k.unravel(k.unit, [k.units, groups, columns])
    identity, zero, first = k.constant(reducer.identity(wide), wide), k.constant(0, wide), number * group
    stop, k.unrolling = k.least(first + group, blocks), 32
    part = lambda block: partials[(row * blocks + block) * columns + column]
    out[k.unit] = combined(k, reducer, identity, zero, part, first, stop)
