"""Brings small matrices into registers, an entry in each, for kernels of straight-line code.

Vectors lie across the batch. For a single matrix, or one with many right sides, they lie across those instead.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ....dtypes import DType, int64
from ....ir.symbolic import Size, fixed_shape, greatest, known, same
from ....plan.plan import Generator, Plan
from ....plan.small_matrices.group import Group
from ....plan.views import View, chunks, coalesce, dot
from ...assembly import Index, Lanes, Pointer
from ...kernel import CpuKernel

_UNIT_COLUMNS = 1024


class GroupOptions(NamedTuple):
    dtype: DType
    rows: int
    columns: int
    rank: int  # of the batch
    views: int
    matrices: int  # in a vector
    sides: int  # in a vector; this or `matrices` is 1


def launch(
    plan: Plan, code: Generator, views: Sequence[View], sides: Size, *options: object, passes: int = 1
) -> None:
    (rows, columns), dtype = fixed_shape(views[0].shape[-2:]), views[0].dtype
    batch, strides = coalesce(views[0].shape[:-2], [view.strides[:-2] for view in views])
    count, lanes = math.prod(batch), plan.target.lanes(dtype)
    if batch and not known(sides >= lanes):
        matrices, across = lanes, 1
    else:
        matrices, across = 1, 1 if same(sides, 1) else min(lanes, 4) if known(sides <= 4) else lanes
    sizes = [sides, *batch, *(s for view, of in zip(views, strides) for s in (*of, *view.strides[-2:]))]
    units = chunks(count, matrices) * chunks(greatest(sides, 1), _UNIT_COLUMNS)
    work = count * rows * (columns + 4) * (passes + chunks(sides, across))
    group = GroupOptions(dtype, rows, columns, len(batch), len(views), matrices, across)
    plan.launch(_small_matrices, (group, code, *options), views, sizes, units, work)


def _small_matrices(k: CpuKernel, layout: GroupOptions, code: Generator, *options: object) -> None:
    group = VectorGroup(k, layout)
    with group.each():
        code(group, *options)


class VectorGroup(Group[Lanes]):
    """The matrices of one unit. Past the end of the batch, its last matrix stands in."""

    k: CpuKernel

    def __init__(self, k: CpuKernel, options: GroupOptions) -> None:
        super().__init__(k, options.rows, options.columns)
        self.options = options
        self._pointers = k.buffers(*[options.dtype] * options.views)
        (self._sides,), self._batch = k.take_sizes(1), k.take_sizes(options.rank)
        self._strides = [k.take_sizes(options.rank + 2) for _ in self._pointers]
        self._offsets = [k.stack(int64, options.matrices) for _ in self._pointers]

    @contextlib.contextmanager
    def each(self) -> Iterator[None]:
        k, sides, matrices = self.k, self._sides, self.options.matrices
        # A matrix without right sides is checked too.
        parts = chunks(max(sides, 1) if type(sides) is int else k.intrinsic("smax", sides, 1), _UNIT_COLUMNS)
        with k.loop(k.begin, k.end) as unit:
            number, self._part = k.unravel(unit.index, [k.end, parts])
            with k.loop(0, matrices) as lane:
                at = k.least(number * matrices + lane.index, math.prod(self._batch) - 1)
                place = k.unravel(at, self._batch)
                for offsets, strides in zip(self._offsets, self._strides):
                    (offsets + lane.index).store(k.index(dot(place, strides)))
            yield

    def load(self, view: int, places: Sequence[tuple[Index, Index]]) -> list[Lanes]:
        """Through the stack, which is quicker than a gather for each entry."""
        k, width = self.k, self.options.matrices
        stage = k.stack(self.options.dtype, len(places) * width)
        with k.loop(0, width) as lane:
            start = self._pointers[view] + (self._offsets[view] + lane.index).load()
            for at, place in enumerate(places):
                (stage + at * width + lane.index).store((start + dot(place, self._strides[view][-2:])).load())
        return [(stage + at * width).load(width) for at in range(len(places))]

    def store(self, places: Sequence[tuple[Index, Index]], values: Sequence[Lanes], view: int = -1) -> None:
        k, width = self.k, self.options.matrices
        stage = k.stack(self.options.dtype, len(places) * width)
        for at, value in enumerate(values):
            (stage + at * width).store(value)
        with k.loop(0, width) as lane:
            start = self._pointers[view] + (self._offsets[view] + lane.index).load()
            for at, place in enumerate(places):
                (start + dot(place, self._strides[view][-2:])).store((stage + at * width + lane.index).load())

    def for_sides(self, entry: Lanes) -> Lanes:
        return entry if self.options.sides == 1 else entry.shuffle([0] * self.options.sides)

    def solve_each_side(self, solve: Callable[[list[Lanes]], list[Lanes]]) -> None:
        k, (dtype, *_, views, matrices, across) = self.k, self.options

        def vectors(view: int, column: Index) -> Iterator[tuple[Pointer, Index]]:
            start, strides = self._pointers[view] + self._offsets[view].load(), self._strides[view][-2:]
            return ((start + dot([i, column], strides), strides[1]) for i in self.lines)

        def one(column: Index, _: list[Lanes]) -> list[Lanes]:
            places = [(i, column) for i in self.lines]
            if views == 2:
                numbers = k.index(column).spread(matrices * across)
                numbers = numbers if across == 1 else numbers + k.lane_numbers(across)
                given = [numbers.equals(i).to(dtype) for i in self.lines]
            elif across == 1:
                given = self.load(1, places)
            else:
                given = [start.load(across, k.mask, stride) for start, stride in vectors(1, column)]
            if across == 1:
                self.store(places, solve(given))
            else:
                for (start, stride), value in zip(vectors(-1, column), solve(given)):
                    start.store(value, k.mask, stride)
            return []

        first = self._part * _UNIT_COLUMNS
        stop = k.least(first + _UNIT_COLUMNS, self._sides)
        if across == 1:
            with k.loop(first, stop) as column:
                one(column.index, [])
        else:
            k.sweep(first, stop, across, self._sides, one)
