"""Fused elementwise loops, with reductions in the order of `cpu.kernels.loops`.

A thread does one element, or one lane of one block of a reduction.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...cpu.kernels.loops import BLOCK, LANES
from ...dtypes import DType
from ...fusion.loops import Fused, Reducer, Step
from ...fusion.plan import Plan
from ...fusion.views import View, chunks, coalesce, dot
from ...ir.symbolic import Size, Sym, same
from ..machine import THREADS
from ..source import Index, Kernel, Scalar, computed

_PER_BLOCK = THREADS // LANES  # results that a block of threads gives
Walk = tuple[list[Size], list[list[Size]]]  # sizes, and each operand's strides


def as_word(value: Any, dtype: DType) -> int:
    """The int64 that begins with the bytes of `value` in `dtype`."""
    with np.errstate(all="ignore"):
        return _word(np.asarray(value).astype(dtype.numpy).tobytes())


def _word(element: bytes) -> int:
    return int.from_bytes(element.ljust(8, b"\0"), "little", signed=True)


def plan_fused(plan: Plan, fused: Fused, place_of: Callable[[Sym, DType], int]) -> None:
    """`place_of` says which word of the run's header holds a number."""
    steps, words = [], []
    for step in fused.steps:
        if step.kind == "constant":
            words.append(_word(step.args[0]))
        elif step.kind == "number":
            words.append(place_of(fused.numbers[step.args[0]], step.dtype))
        steps.append(step._replace(args=()) if step.kind in ("constant", "number") else step)
    body = tuple(steps), tuple((register, view.dtype) for register, view in fused.stores)
    if fused.reductions:
        return _plan_reduce(plan, fused, body, words)
    shape, strides = _walk(plan, fused, slice(None), 4)
    sizes = [*shape, *sum(strides, []), *words]
    plan.launch(_map, (body, len(shape)), fused.views, sizes, math.prod(fused.shape), 0)


def _walk(plan: Plan, fused: Fused, run: slice, usual_rank: int) -> Walk:
    """A kernel for any sizes gets `usual_rank` axes at least, so that one compilation serves most shapes."""
    shape, strides = coalesce(fused.shape[run], [strides[run] for strides in fused.strides()])
    missing = 0 if plan.exact_sizes else max(usual_rank - len(shape), 0)
    return [*[1] * missing, *shape], [[*[0] * missing, *steps] for steps in strides]


def _plan_reduce(plan: Plan, fused: Fused, body: Any, words: list[int]) -> None:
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
    sizes = [*outer, length, *inner, *sum(strides, []), *words, count, blocks, int(same(columns, 1))]
    options = body, len(outer) + 1 + len(inner), len(outer), reducers
    plan.launch(_reduce, options, fused.views + partials, sizes, chunks(count, _PER_BLOCK) * THREADS, 0)
    for partial, (_, reducer, out) in zip(partials, fused.reductions):
        if partial is not out:
            plan.launch(_combine, (reducer, out.dtype), [partial, out], [blocks, columns], rows * columns, 0)


class _Body:
    """Evaluates a fused body for one element, and does its stores."""

    def __init__(self, k: Kernel, body: Any, rank: int) -> None:
        self.k = k
        self.steps: Sequence[Step] = body[0]
        self.stores = body[1]
        loads = [step.dtype for step in self.steps if step.kind == "load"]
        self.buffers = k.buffers(*loads, *(dtype for _, dtype in self.stores))
        self.shape = k.take_sizes(rank)
        operands = len(self.buffers) + any(step.kind == "position" for step in self.steps)
        self.strides = [k.take_sizes(rank) for _ in range(operands)]
        self.words = k.take_sizes(sum(step.kind in ("constant", "number") for step in self.steps))

    def evaluate(self, coordinates: Sequence[Index]) -> list[Scalar]:
        k, words = self.k, iter(self.words)
        offsets = {key: dot(coordinates, key) for key in dict.fromkeys(map(tuple, self.strides))}
        places = [offsets[tuple(strides)] for strides in self.strides]
        registers: list[Scalar] = []
        for kind, args, dtype in self.steps:
            if kind == "load":
                value = self.buffers[args[0]][places[args[0]]]
            elif kind == "position":
                value = k.index(places[-1])
            elif kind == "constant":
                value = k.index(next(words)).as_element(dtype)
            elif kind == "number":
                value = k.header()[next(words)].as_element(dtype)
            else:
                value = kind.emit(k, *(registers[arg] for arg in args)).to(dtype)
            registers.append(value)
        for slot, (register, _) in enumerate(self.stores, len(self.buffers) - len(self.stores)):
            self.buffers[slot][places[slot]] = registers[register]
        return registers


def _map(k: Kernel, spec: Any, rank: int) -> None:
    body = _Body(k, spec, rank)
    k.skip_surplus_threads()
    body.evaluate(k.unravel(k.unit, body.shape))


def _reduce(k: Kernel, spec: Any, rank: int, axis: int, reducers: Any) -> None:
    body = _Body(k, spec, rank)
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
        start = place[axis] * BLOCK
        with k.loop(start + lane, k.least(start + BLOCK, body.shape[axis]), LANES, live.values) as turn:
            registers = body.evaluate([*place[:axis], turn.index, *place[axis + 1 :]])
            pairs = zip(reducers, turn.values)
            turn.values = [r.op.emit(k, total, registers[register]) for (register, r), total in pairs]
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
                totals = [reducer.op.emit(k, *pair) for pair in zip(totals[:half], totals[half:])]
            out[result] = totals[0]


def _combine(k: Kernel, reducer: Reducer, dtype: DType) -> None:
    wide = computed(dtype)
    (partials, out), (blocks, columns) = k.buffers(wide, dtype), k.sizes
    k.skip_surplus_threads()
    row, column = k.unravel(k.unit, [None, columns])
    compensated = reducer.compensated and dtype.is_floating_point
    zero, identity = k.constant(0, wide), k.constant(reducer.identity(wide), wide)
    initial = [k.select(k.index(blocks).equals(0), zero, identity), zero] if compensated else [identity]
    with k.loop(0, blocks, 1, initial) as block:
        part, before = partials[(row * blocks + block.index) * columns + column], block.values[0]
        block.values[0] = total = reducer.op.emit(k, before, part)
        if compensated:
            added = total - before
            block.values[1] = block.values[1] + ((before - (total - added)) + (part - added))
    total = block.values[0]
    if compensated:
        error = block.values[1]
        total = k.select((error < 0) | (error > 0), total + error, total)
    out[k.unit] = total


def plan_copy(plan: Plan, target: View, source: View) -> None:
    """Also converts between a half and float32."""
    fused = Fused(target.shape)
    fused.stores.append((fused.load(source), target))
    plan.loop(fused)
