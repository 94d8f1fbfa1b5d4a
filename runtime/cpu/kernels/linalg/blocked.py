"""Matrices of any size. A unit is one matrix; if the pool is idle, `eliminate` shares the work on it among the threads.

The factorisations are the recursive ones, which halve the matrix, written as loops. When `done` columns are finished,
so is a left half whose width is the lowest set bit of `done`, and that is then applied to its right half.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from ....dtypes import DType, int64
from ....plan.small_matrices import pivots
from ....plan.views import dot
from ...assembly import Index, Lanes, Pointer
from ...kernel import CpuKernel
from . import PANEL
from .elimination import Leading, Strided, eliminate

CHOLESKY_BLOCK = 32


@contextlib.contextmanager
def _each_lu(k: CpuKernel, dtype: DType) -> Iterator[tuple[Lanes, Strided, Lanes]]:
    """Gives the number of a matrix, its LU factors and its size. They are the first buffer and sizes of a launch.

    A row is padded to whole panels. One more row holds the place that each row came from, and the sign of that order.
    """
    (start,), (size, pitch) = k.buffers(dtype), map(k.index, k.take_sizes(2))
    with k.loop(k.begin, k.end) as unit:
        yield k.index(unit.index), Strided(start + (size + 1) * pitch * unit.index, pitch, k.index(1)), size


def _swap(a: Pointer, b: Pointer, width: int = 0) -> None:
    first, second = a.load(width), b.load(width)
    a.store(second)
    b.store(first)


def _better(k: CpuKernel, best: list[Lanes], candidate: Pointer, row: Index) -> list[Lanes]:
    """`best` is a merit and its row."""
    merit = pivots.merit(k, candidate.load()).to(int64)
    is_better = merit > best[0]
    return [k.select(is_better, merit, best[0]), k.select(is_better, row, best[1])]


def _factorise_panel(k: CpuKernel, a: Strided, size: Lanes, left: Lanes) -> None:
    """Each pass down the panel eliminates one column, and finds the pivot of the next."""
    lanes, none = k.lane_numbers(PANEL), [k.index(-1), k.index(0)]
    with k.loop(left, size, 1, none) as row:
        row.values = _better(k, row.values, a.at(row.index, left), row.index)
    with k.loop(left, k.least(left + PANEL, size), 1, row.values) as step:
        j, chosen = k.index(step.index), step.values[1]
        with k.when(chosen.differs(j)):
            with k.loop(0, size, PANEL) as column:
                _swap(a.at(j, column.index), a.at(chosen, column.index), PANEL)
            _swap(a.at(size, j), a.at(size, chosen))
            a.at(size, size).store(-a.at(size, size).load())
        divisor, above = pivots.divisor(k, a.at(j, j).load()), a.at(j, left).load(PANEL)
        is_own, is_later = lanes.equals((j - left).spread(PANEL)), lanes > (j - left).spread(PANEL)
        following = k.least(j + 1, left + (PANEL - 1))
        with k.loop(j + 1, size, 1, none) as row:
            line, factor = a.at(row.index, left), (a.at(row.index, j).load() / divisor).spread(PANEL)
            old = line.load(PANEL)
            line.store(k.select(is_later, old - factor * above, k.select(is_own, factor, old)))
            row.values = _better(k, row.values, a.at(row.index, following), row.index)
        step.values = row.values


def factorise(k: CpuKernel, dtype: DType) -> None:
    """LU with row exchanges, in place."""
    with _each_lu(k, dtype) as (_, a, size):
        last = (size - 1) & -PANEL
        with k.loop(0, size) as row:  # stale bits in the padding could be subnormal, and slow
            a.at(row.index, last).store(a.at(row.index, last).load(PANEL, k.first_lanes(size - last, PANEL)))
            a.at(size, row.index).store(k.index(row.index))
        a.at(size, size).store(k.constant(1, dtype))
        with k.loop(0, size, PANEL) as panel:
            _factorise_panel(k, a, size, k.index(panel.index))
            done = k.index(panel.index + PANEL)
            with k.when(done < size):
                half = done & -done
                top, columns = done - half, k.index(k.least(half, size - done))
                lower, right = a.from_corner(top, top), a.from_corner(top, done)
                eliminate(k, Leading.SOLVE_UNIT, lower, right, size - top, half, columns)


def _refuse_zero_pivots(k: CpuKernel, a: Strided, size: Lanes) -> None:
    with k.loop(0, size) as row:
        k.fault(a.at(row.index, row.index).load().equals(0))


def _substitute(k: CpuKernel, a: Strided, x: Strided, size: Lanes, sides: Lanes, unit: bool) -> None:
    eliminate(k, Leading.SOLVE_UNIT if unit else Leading.SOLVE, a, x, size, size, sides)


def solve(k: CpuKernel, dtype: DType, transposed: bool, has_sides: bool) -> None:
    """With LU factors. Without right sides, they are the identity. If `transposed`, they are overwritten."""
    width = k.target.lanes(dtype)
    with _each_lu(k, dtype) as (number, a, size):
        sides, starts = k.index(k.sizes[0]), k.buffers(*[dtype] * (1 + has_sides))
        given, out = (Strided(starts[at] + number * size * sides, sides, k.index(1)) for at in (0, -1))
        _refuse_zero_pivots(k, a, size)

        def move_rows() -> None:
            with k.loop(0, size) as row, k.loop(0, sides, width) as column:
                origin, at = a.at(size, row.index).load().to(int64), k.index(column.index)
                source, target = (row.index, origin) if transposed else (origin, row.index)
                mask = k.first_lanes(sides - at, width)
                if has_sides:
                    values = given.at(source, at).load(width, mask)
                else:
                    values = k.lane_numbers(width).equals((origin - at).spread(width))
                out.at(target, at).store(values, mask)

        if not transposed:
            move_rows()
        factors, x = (a.transposed(), given) if transposed else (a, out)
        _substitute(k, factors, x, size, sides, unit=not transposed)
        _substitute(k, factors.half_turned(size), x.upside_down(size), size, sides, unit=transposed)
        if transposed:
            move_rows()


def determinant(k: CpuKernel, dtype: DType, as_logarithm: bool) -> None:
    with _each_lu(k, dtype) as (number, a, size):
        (count,), (out,) = k.sizes, k.buffers(dtype)
        with k.loop(0, size, 1, pivots.start_product(a.at(size, size).load(1))) as row:
            row.values = pivots.times(k, row.values, a.at(row.index, row.index).load(1))
        for at, result in enumerate(pivots.determinant(k, row.values, as_logarithm)):
            (out + (number + at * count)).store(result)


def solve_lower(k: CpuKernel, dtype: DType, rank: int, unit: bool) -> None:
    """In place, on right sides whose rows are dense."""
    (size, sides), batch = map(k.index, k.take_sizes(2)), k.take_sizes(rank)
    starts, strides = k.buffers(dtype, dtype), [k.take_sizes(rank + 2) for _ in range(2)]
    with k.loop(k.begin, k.end) as matrix:
        place = k.unravel(matrix.index, batch)
        a, x = (Strided(start + dot(place, of), *map(k.index, of[-2:])) for start, of in zip(starts, strides))
        if not unit:
            _refuse_zero_pivots(k, a, size)
        _substitute(k, a, x, size, sides, unit)


def _factorise_diagonal_block(k: CpuKernel, u: Strided, size: Lanes, top: Lanes) -> None:
    """Also writes the zeros to the left of the diagonal."""
    width = CHOLESKY_BLOCK
    lanes, inside = k.lane_numbers(width), k.first_lanes(size - top, width)
    with k.loop(top, k.least(top + width, size)) as row:
        line, own = u.at(row.index, top), k.index(row.index - top).spread(width)
        with k.loop(top, row.index, 1, [k.select(inside & (lanes >= own), line.load(width), 0)]) as above:
            factor = u.at(above.index, row.index).load().spread(width)
            above.values = [k.fma(-factor, u.at(above.index, top).load(width), above.values[0])]
        (rest,) = above.values
        square = rest.lane(row.index - top)
        k.fault(square <= 0)
        root = k.intrinsic("sqrt", square).spread(width)
        line.store(k.select(lanes > own, rest / root, k.select(lanes.equals(own), root, 0)))
        with k.loop(0, top, width) as column:
            u.at(row.index, column.index).store(rest.like(0))


def cholesky(k: CpuKernel, dtype: DType) -> None:
    """The upper factor from the upper triangle, in place. A row is padded to whole blocks."""
    (start,), (size, pitch), block = k.buffers(dtype), map(k.index, k.sizes), k.index(CHOLESKY_BLOCK)
    with k.loop(k.begin, k.end) as unit, k.loop(0, size, CHOLESKY_BLOCK) as step:
        u, top = Strided(start + size * pitch * unit.index, pitch, k.index(1)), k.index(step.index)
        _factorise_diagonal_block(k, u, size, top)
        done = top + CHOLESKY_BLOCK
        with k.when(done < size):
            rest, half = size - done, done & -done
            _substitute(k, u.from_corner(top, top).transposed(), u.from_corner(top, done), block, rest, False)
            lower, right = (
                u.from_corner(done - half, done - half).transposed(),
                u.from_corner(done - half, done),
            )
            eliminate(k, Leading.SYMMETRIC, lower, right, half + k.least(half, rest), half, rest)
