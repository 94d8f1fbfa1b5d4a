"""Transforms of many short lines. Each lane of a vector takes a line through a scratch area that stays in the cache.

Lanes never meet, so a line's bits depend on nothing but its own numbers.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import NamedTuple

from ...dtypes import DType, complex_dtype, real_dtype
from ...ir.symbolic import Shape, Size, same
from ...plan.complex_formulas import Pair
from ...plan.plan import Plan
from ...plan.views import View, chunks, coalesce, dot
from ..assembly import Index, Lanes, Pointer
from ..kernel import CpuKernel
from . import fourier_tables as tables
from .copies import transposed
from .fourier_passes import (
    LARGEST_RADIX,
    Point,
    Points,
    has_factors_up_to,
    packed_radices,
    root_at,
    rotated,
    run_passes,
)
from .pairs import load_pair, store_pair

# Points in a line, which with 64-byte vectors take 128 kB of the stack, or twice that if padded.
LONGEST = 512


class Lines(NamedTuple):
    """Complex numbers that begin where `origin` does. Strides count reals, and `part` leads to the imaginary one."""

    origin: View
    batch: Shape
    point: Size
    part: Size = 1

    @staticmethod
    def along(view: View, axis: int) -> Lines:
        """Real numbers are taken two at a time."""
        batch, stride = (*view.strides[:axis], *view.strides[axis + 1 :]), view.strides[axis]
        if view.dtype.is_complex:
            return Lines(view, tuple(2 * step for step in batch), 2 * stride)
        return Lines(view, batch, 2 * stride, stride)


class Kind(enum.Enum):
    """A real line of twice the points is transformed as a complex one. Its spectrum has one point more."""

    COMPLEX = enum.auto()
    FROM_REAL = enum.auto()
    TO_REAL = enum.auto()


class _Access(enum.IntEnum):
    """How the lanes meet memory. The value is the rough cost for a point."""

    PARTS = 1  # the same part of neighbouring lines lies side by side
    PAIRS = 2  # their complex numbers do
    ROWS = 3  # each line is dense, and squares of them are transposed
    SCATTERED = 24


_ARITHMETIC_COST = 8


def _access(lane: Size, lines: Lines, may_transpose: bool) -> _Access:
    if same(lane, 1):
        return _Access.PARTS
    if same(lines.part, 1) and same(lane, 2):
        return _Access.PAIRS
    is_dense = same(lines.part, 1) and same(lines.point, 2)
    return _Access.ROWS if is_dense and may_transpose else _Access.SCATTERED


def transform_lines(
    plan: Plan,
    out: Lines,
    x: Lines,
    batch: Shape,
    length: int,
    inverse: bool,
    kind: Kind = Kind.COMPLEX,
    factors: Lines | None = None,
) -> None:
    """`length` is at most `LONGEST`. The results are multiplied by any `factors`."""
    dtype = real_dtype(out.origin.dtype)
    width, operands = plan.target.lanes(dtype), [x, out, *([] if factors is None else [factors])]
    shape, strides = coalesce(batch, [lines.batch for lines in operands])
    if not shape:
        shape, strides = [1], [[1] for _ in operands]

    def accesses(axis: int) -> tuple[_Access, ...]:
        triples = zip(strides, operands, (True, factors is None, False))
        return tuple(_access(steps[axis], lines, may_transpose) for steps, lines, may_transpose in triples)

    def cost(axis: int) -> float:
        size = shape[axis]
        waste = chunks(size, width) * width / max(size, 1) if type(size) is int else 1
        return waste * (_ARITHMETIC_COST + sum(accesses(axis)[:2]))

    across = min(reversed(range(len(shape))), key=cost)
    order = [*range(across), *range(across + 1, len(shape)), across]
    is_padded = not has_factors_up_to(LARGEST_RADIX, length)
    padded, table_dtype = tables.padded_length(length) if is_padded else length, complex_dtype(dtype)
    constants = [tables.roots(table_dtype, False, 2 * length, 2 * length)]
    if is_padded:
        constants.append(tables.roots(table_dtype, False, 2 * padded, 2 * padded))
        constants += [table(table_dtype, inverse, length) for table in (tables.chirp, tables.chirp_spectrum)]
    sizes = [length, padded, packed_radices(padded), int(inverse), *(shape[axis] for axis in order)]
    for steps, lines in zip(strides, operands):
        sizes += [*(steps[axis] for axis in order), lines.point, lines.part]
    units = math.prod(shape[axis] for axis in order[:-1]) * chunks(shape[across], width)
    plan.launch(
        _transform,
        (dtype, len(shape), kind, is_padded, accesses(across)),
        [*(lines.origin for lines in operands), *map(plan.constant, constants)],
        sizes,
        units,
        units * padded * (2 * padded.bit_length() + 8) * (1 + is_padded),
        [1],
    )


def untangled(k: CpuKernel, x: Point, mirror: Point, root: Point, kind: Kind) -> tuple[Point, Point]:
    """From points `j` and `-j` of the spectrum of a real line taken in pairs, those of its own spectrum; or back.

    `root` is number `j` of the roots of the real length.
    """
    even, odd, turn = x + mirror.conjugate(), x - mirror.conjugate(), Pair(root.imag, -root.real)
    if kind is Kind.FROM_REAL:
        even, odd = (Pair(z.real * 0.5, z.imag * 0.5) for z in (even, odd))
    odd = rotated(k, odd, turn if kind is Kind.FROM_REAL else turn.conjugate())
    return even + odd, (even - odd).conjugate()


class _Group:
    """One operand's share of a unit of work: `count` lines, or more, of which the lanes take the first."""

    def __init__(
        self, k: CpuKernel, start: Pointer, access: _Access, steps: Sequence[Index], count: Index, width: int
    ) -> None:
        self.k, self.start, self.access, self.count, self.width = k, start, access, count, width
        self.lane, self.point, self.part = steps
        self.mask = None if type(count) is int and count >= width else k.first_lanes(count, width)

    def __getitem__(self, at: Index) -> Point:
        place = self.start + dot([at], [self.point])
        if self.access is _Access.PAIRS:
            return load_pair(place, self.width, self.mask, 1)
        return Pair(*((place + part).load(self.width, self.mask, self.lane) for part in (0, self.part)))

    def __setitem__(self, at: Index, value: Point) -> None:
        place = self.start + dot([at], [self.point])
        if self.access is _Access.PAIRS:
            return store_pair(place, value, self.mask, 1)
        for part, lanes in ((0, value.real), (self.part, value.imag)):
            (place + part).store(lanes, self.mask, self.lane)

    def _rows(self) -> list[Pointer]:
        """Past the last line, that one stands in."""
        return [self.start + dot([self.k.least(i, self.count - 1)], [self.lane]) for i in range(self.width)]

    def read(self, area: Points, length: Index) -> None:
        k, width = self.k, self.width
        if self.access is not _Access.ROWS:
            with k.loop(0, length) as at:
                area[at.index] = self[at.index]
            return
        rows = self._rows()

        def square(at: Index, _: list[Lanes]) -> list[Lanes]:
            for i, column in enumerate(transposed([(row + at).load(width, k.mask) for row in rows])):
                (area.start + at * width + i * width).store(column)
            return []

        k.sweep(0, length * 2, width, length * 2, square)

    def write(self, area: Points, length: Index, factors: _Group | None) -> None:
        k, width = self.k, self.width
        if self.access is not _Access.ROWS:
            with k.loop(0, length) as at:
                point = area[at.index]
                self[at.index] = point if factors is None else rotated(k, point, factors[at.index])
            return
        rows = self._rows()

        def square(at: Index, _: list[Lanes]) -> list[Lanes]:
            lines = transposed([(area.start + at * width + i * width).load(width) for i in range(width)])
            for row, line in reversed(list(zip(rows, lines))):  # so a line is written after its stand-ins
                (row + at).store(line, k.mask)
            return []

        k.sweep(0, length * 2, width, length * 2, square)


def _transform(
    k: CpuKernel, dtype: DType, rank: int, kind: Kind, is_padded: bool, accesses: tuple[_Access, ...]
) -> None:
    width = k.target.lanes(dtype)
    pointers = k.buffers(*[dtype] * len(accesses))
    roots, *chirp_tables = k.buffers(*[dtype] * (4 if is_padded else 1))
    (length, padded, radices, inverse), (*outer, across) = k.take_sizes(4), k.take_sizes(rank)
    strides = [k.take_sizes(rank + 2) for _ in accesses]
    most = padded if type(padded) is int else tables.padded_length(LONGEST) if is_padded else LONGEST
    room = (2 * most + 2 + width) * width  # a square may overhang
    data, spare = Points(k.stack(dtype, room), width), k.stack(dtype, room)
    with k.loop(k.begin, k.end) as unit:
        *place, chunk = k.unravel(unit.index, [*outer, chunks(across, width)])
        place.append(chunk * width)
        count = width if type(across) is int and across % width == 0 else across - place[-1]
        source, target, *factors = (
            _Group(k, pointer + dot(place, steps), access, steps[-3:], count, width)
            for pointer, steps, access in zip(pointers, strides, accesses)
        )
        source.read(data, length + int(kind is Kind.TO_REAL))
        if kind is Kind.TO_REAL:
            _untangle(k, data, roots, length, kind)
        if is_padded:
            result = _convolve_with_chirp(k, data, spare, chirp_tables, length, padded, radices)
        else:
            result = Points(run_passes(k, data.start, spare, roots, length, radices, inverse)[0], width)
        if kind is Kind.FROM_REAL:
            _untangle(k, result, roots, length, kind)
        target.write(result, length + int(kind is Kind.FROM_REAL), factors[0] if factors else None)


def _convolve_with_chirp(
    k: CpuKernel,
    data: Points,
    spare: Pointer,
    constants: list[Pointer],
    length: Index,
    padded: Index,
    radices: Index,
) -> Points:
    """Bluestein's method, as `fourier` plans it for long lines. The tables tell the direction."""
    (roots, chirp, weights), width = constants, data.width

    def multiplied(start: Pointer, table: Pointer, count: Index) -> Points:
        area = Points(start, width)
        with k.loop(0, count) as at:
            area[at.index] = rotated(k, area[at.index], root_at(table, at.index, width))
        return area

    multiplied(data.start, chirp, length)
    with k.loop(length, padded) as at:
        data[at.index] = Pair(*[k.constant(0, spare.dtype, width)] * 2)
    spectrum, spare = run_passes(k, data.start, spare, roots, padded, radices, 0)
    multiplied(spectrum, weights, padded)
    return multiplied(run_passes(k, spectrum, spare, roots, padded, radices, 1)[0], chirp, length)


def _untangle(k: CpuKernel, area: Points, roots: Pointer, length: Index, kind: Kind) -> None:
    first = area[0]
    if kind is Kind.FROM_REAL:
        zero = first.real.like(0)
        area[0], area[length] = Pair(first.real + first.imag, zero), Pair(first.real - first.imag, zero)
    else:
        last = area[length]
        area[0] = Pair(first.real + last.real, first.real - last.real)
    with k.loop(1, length // 2 + 1) as j:
        low, high = j.index, length - j.index
        area[low], area[high] = untangled(k, area[low], area[high], root_at(roots, low, area.width), kind)
