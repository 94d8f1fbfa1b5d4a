"""Matrices of up to `PANEL` rows, in straight-line code with an entry in each register.

Vectors lie across the batch. For a single matrix, or one with many right sides, they lie across those instead.
"""

from __future__ import annotations

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ....dtypes import DType, int64
from ....ir.symbolic import Size, greatest, known, same
from ....plan.plan import Generator, Plan
from ....plan.views import View, chunks, coalesce, dot
from ...assembly import Index, Lanes, Pointer
from ...kernel import CpuKernel
from . import PANEL, pivots

_UNIT_COLUMNS = 1024

Matrix = list[list[Lanes]]
Exchanges = list[tuple[int, int, Lanes]]  # two rows, and the lanes in which they were exchanged


class GroupOptions(NamedTuple):
    dtype: DType
    size: int
    rank: int  # of the batch
    views: int
    matrices: int  # in a vector
    sides: int  # in a vector; this or `matrices` is 1


def fits(x: View) -> bool:
    size = x.shape[-1]
    return type(size) is int and 0 < size <= PANEL


def launch(plan: Plan, generator: Generator, views: Sequence[View], sides: Size, *options: object) -> None:
    """`views` are batches of matrices: the square ones first, and the result last."""
    size, dtype = int(views[0].shape[-1]), views[0].dtype
    batch, strides = coalesce(views[0].shape[:-2], [view.strides[:-2] for view in views])
    count, lanes = math.prod(batch), plan.target.lanes(dtype)
    if batch and not known(sides >= lanes):
        matrices, across = lanes, 1
    else:
        matrices, across = 1, 1 if same(sides, 1) else min(lanes, 4) if known(sides <= 4) else lanes
    sizes = [sides, *batch, *(s for view, of in zip(views, strides) for s in (*of, *view.strides[-2:]))]
    units = chunks(count, matrices) * chunks(greatest(sides, 1), _UNIT_COLUMNS)
    work = count * size * (size + 4) * (1 + chunks(sides, across))
    group = GroupOptions(dtype, size, len(batch), len(views), matrices, across)
    plan.launch(generator, (group, *options), views, sizes, units, work, [len(views) - 1])


class _Group:
    """The matrices of one unit. Views go by their number. Past the end of the batch, its last matrix stands in."""

    def __init__(self, k: CpuKernel, options: GroupOptions) -> None:
        self.k, self.options, self.lines = k, options, range(options.size)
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

    def _load(self, view: int, places: Sequence[tuple[int, Index]]) -> list[Lanes]:
        """Through the stack, which is quicker than a gather for each entry."""
        k, width = self.k, self.options.matrices
        stage = k.stack(self.options.dtype, len(places) * width)
        with k.loop(0, width) as lane:
            start = self._pointers[view] + (self._offsets[view] + lane.index).load()
            for at, place in enumerate(places):
                (stage + at * width + lane.index).store((start + dot(place, self._strides[view][-2:])).load())
        return [(stage + at * width).load(width) for at in range(len(places))]

    def store(self, places: Sequence[tuple[int, Index]], values: Sequence[Lanes]) -> None:
        k, width = self.k, self.options.matrices
        stage = k.stack(self.options.dtype, len(places) * width)
        for at, value in enumerate(values):
            (stage + at * width).store(value)
        with k.loop(0, width) as lane:
            start = self._pointers[-1] + (self._offsets[-1] + lane.index).load()
            for at, place in enumerate(places):
                (start + dot(place, self._strides[-1][-2:])).store((stage + at * width + lane.index).load())

    def matrix(self, only_lower: bool = False) -> Matrix:
        lengths = [i + 1 if only_lower else len(self.lines) for i in self.lines]
        entries = iter(self._load(0, [(i, j) for i in self.lines for j in range(lengths[i])]))
        return [[next(entries) for _ in range(length)] for length in lengths]

    def for_sides(self, entry: Lanes) -> Lanes:
        """Something of the matrix, as wide as the right sides are."""
        return entry if self.options.sides == 1 else entry.shuffle([0] * self.options.sides)

    def solve_each_side(self, solve: Callable[[list[Lanes]], list[Lanes]]) -> None:
        """Without a view of right sides, they are the identity."""
        k, (dtype, _, _, views, matrices, across) = self.k, self.options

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
                given = self._load(1, places)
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


def _exchanged(k: CpuKernel, test: Lanes, a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    return k.select(test, b, a), k.select(test, a, b)


def _factorise(k: CpuKernel, a: Matrix) -> Exchanges:
    """Overwrites `a` with its LU factors."""
    lines, exchanges = range(len(a)), []
    for j in lines[:-1]:
        best = pivots.merit(k, a[j][j])
        chosen = best.like(j)
        for i in lines[j + 1 :]:
            merit = pivots.merit(k, a[i][j])
            is_better = merit > best
            best, chosen = k.select(is_better, merit, best), k.select(is_better, i, chosen)
        for i in lines[j + 1 :]:
            exchanges.append((j, i, is_chosen := chosen.equals(i)))
            for column in lines:
                a[j][column], a[i][column] = _exchanged(k, is_chosen, a[j][column], a[i][column])
        divisor = pivots.divisor(k, a[j][j])
        for row in a[j + 1 :]:
            row[j] = row[j] / divisor
            row[j + 1 :] = [entry - row[j] * above for entry, above in zip(row[j + 1 :], a[j][j + 1 :])]
    return exchanges


def _substitute(k: CpuKernel, a: Matrix, x: list[Lanes], upper: bool, unit: bool) -> None:
    order = range(len(x))[:: -1 if upper else 1]
    for done, i in enumerate(order):
        for j in order[:done]:
            x[i] = k.fma(-a[i][j], x[j], x[i])
        if not unit:
            x[i] = x[i] / a[i][i]


def _refuse_zero_pivots(k: CpuKernel, a: Matrix) -> None:
    k.fault(functools.reduce(operator.or_, [row[i].equals(0) for i, row in enumerate(a)]))


def solve(k: CpuKernel, options: GroupOptions, transposed: bool) -> None:
    group = _Group(k, options)
    with group.each():
        a = group.matrix()
        exchanges = [(i, j, group.for_sides(test)) for i, j, test in _factorise(k, a)]
        _refuse_zero_pivots(k, a)
        a = [[group.for_sides(entry) for entry in row] for row in (zip(*a) if transposed else a)]

        def solved(x: list[Lanes]) -> list[Lanes]:
            for i, j, test in () if transposed else exchanges:
                x[i], x[j] = _exchanged(k, test, x[i], x[j])
            _substitute(k, a, x, upper=False, unit=not transposed)
            _substitute(k, a, x, upper=True, unit=transposed)
            for i, j, test in reversed(exchanges) if transposed else ():
                x[i], x[j] = _exchanged(k, test, x[i], x[j])
            return x

        group.solve_each_side(solved)


def solve_lower(k: CpuKernel, options: GroupOptions, unit: bool) -> None:
    group = _Group(k, options)
    with group.each():
        a = group.matrix(only_lower=True)
        if not unit:
            _refuse_zero_pivots(k, a)
        a = [[group.for_sides(entry) for entry in row] for row in a]

        def solved(x: list[Lanes]) -> list[Lanes]:
            _substitute(k, a, x, upper=False, unit=unit)
            return x

        group.solve_each_side(solved)


def determinant(k: CpuKernel, options: GroupOptions, as_logarithm: bool) -> None:
    group = _Group(k, options)
    with group.each():
        a = group.matrix()
        sign = a[0][0].like(1)
        for _, _, test in _factorise(k, a):
            sign = k.select(test, -sign, sign)
        product = pivots.start_product(k, sign)
        for i in group.lines:
            product = pivots.times(k, product, a[i][i])
        results = pivots.determinant(k, product, as_logarithm)
        group.store([(at, 0) for at in range(len(results))], results)


def cholesky(k: CpuKernel, options: GroupOptions) -> None:
    group = _Group(k, options)
    with group.each():
        a = group.matrix(only_lower=True)
        for j in group.lines:
            for row in a[j:]:
                for earlier in range(j):
                    row[j] = k.fma(-row[earlier], a[j][earlier], row[j])
            k.fault(a[j][j] <= 0)
            a[j][j] = k.intrinsic("sqrt", a[j][j])
            for row in a[j + 1 :]:
                row[j] = row[j] / a[j][j]
        places = [(i, j) for i in group.lines for j in group.lines]
        group.store(places, [a[i][j] if j <= i else a[0][0].like(0) for i, j in places])
