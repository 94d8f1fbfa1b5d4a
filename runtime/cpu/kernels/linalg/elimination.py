"""Forward substitution on panels of columns, in register tiles. The blocked factorisations are made of it."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import NamedTuple

from ....dtypes import DType
from ....plan.views import chunks
from ...assembly import Index, Lanes, Pointer
from ...kernel import CpuKernel
from ..tiles import RegisterTile

_DEPTH = 128  # solved rows of a panel that are packed at a time: they fill the first cache


class Leading(enum.Enum):
    """What is to be done with the leading rows, before their multiples are subtracted from the others."""

    SOLVE = enum.auto()
    SOLVE_UNIT = enum.auto()  # the diagonal counts as ones
    SYMMETRIC = enum.auto()  # nothing; and the other rows are needed only on and above their own diagonal


class Strided(NamedTuple):
    """A matrix in memory."""

    start: Pointer
    down: Lanes
    across: Lanes

    def at(self, row: Index, column: Index) -> Pointer:
        return self.start + (self.down * row + self.across * column)

    def from_corner(self, row: Index, column: Index) -> Strided:
        return self._replace(start=self.at(row, column))

    def transposed(self) -> Strided:
        return Strided(self.start, self.across, self.down)

    def upside_down(self, rows: Lanes) -> Strided:
        return Strided(self.at(rows - 1, 0), -self.down, self.across)

    def half_turned(self, size: Lanes) -> Strided:
        """A square one with both axes reversed, which makes its upper triangle the lower."""
        return Strided(self.at(size - 1, size - 1), -self.down, -self.across)


def eliminate(
    k: CpuKernel, leading: Leading, a: Strided, x: Strided, rows: Lanes, depth: Lanes, columns: Lanes
) -> None:
    """Solves the leading `depth` rows of `x` with the lower triangle of `a`, in place.

    Then subtracts `a[depth:, :depth] @ x[:depth]` from the other rows. The rows of `x` are dense.
    """
    dtype = x.start.dtype
    width = k.target.lanes(dtype)
    narrow, wide = RegisterTile(8, 1, width), RegisterTile(6, k.target.registers // 8, width)
    for tile, is_chosen in ((narrow, columns <= width), (wide, columns > width)):
        with k.when(is_chosen):
            panels = chunks(columns, tile.columns)
            k.launch(
                _eliminate,
                (dtype, tile, leading),
                [a.down, a.across, x.down, rows, depth, columns],
                [a.start, x.start],
                panels,
                (rows - depth // 2) * depth * panels * tile.vectors,
            )


def _eliminate(k: CpuKernel, dtype: DType, tile: RegisterTile, leading: Leading) -> None:
    """A unit is one panel, which needs nothing from the others."""
    a_down, a_across, x_down, rows, depth, columns = map(k.index, k.sizes)
    a, x = k.buffers(dtype, dtype)
    pack = k.stack(dtype, (_DEPTH + tile.rows) * tile.columns)
    with k.loop(k.begin, k.end) as unit:
        left = unit.index * tile.columns
        masks = [k.first_lanes(columns - left - v * tile.width, tile.width) for v in range(tile.vectors)]
        panel = _Panel(
            k, tile, Strided(a, a_down, a_across), Strided(x + left, x_down, k.index(1)), masks, pack
        )
        with k.loop(0, depth, _DEPTH) as block:
            first = k.index(block.index)
            stop = k.index(k.least(first + _DEPTH, depth))
            if leading is Leading.SYMMETRIC:
                with k.loop(first, stop) as row:
                    panel.pack_row(row.index - first, panel.load(row.index))
                panel.update(depth, k.least(rows, depth + left + tile.columns), first, stop)
            else:
                panel.solve(first, stop, leading is Leading.SOLVE_UNIT)
                panel.update(stop, rows, first, stop)


class _Panel(NamedTuple):
    """`pack` holds the solved rows from `first` on. Past the last row of a range, that row stands in."""

    k: CpuKernel
    tile: RegisterTile
    a: Strided
    x: Strided
    masks: list[Lanes]
    pack: Pointer

    def load(self, row: Index) -> list[Lanes]:
        start, width = self.x.at(row, 0), self.tile.width
        return [(start + v * width).load(width, mask) for v, mask in enumerate(self.masks)]

    def pack_row(self, place: Index, line: Sequence[Lanes]) -> None:
        for v, value in enumerate(line):
            (self.pack + (place * self.tile.columns + v * self.tile.width)).store(value)

    def _store(self, picks: Sequence[Index], lines: Sequence[Sequence[Lanes]]) -> None:
        """Last row first, so that a real row is written after those that it stands in for."""
        for row, line in reversed(list(zip(picks, lines))):
            start = self.x.at(row, 0)
            for v, value in enumerate(line):
                (start + v * self.tile.width).store(value, self.masks[v])

    def _less(self, line: Sequence[Lanes], factor: Pointer, solved: Sequence[Lanes]) -> list[Lanes]:
        negated = -factor.load().spread(self.tile.width)
        return [self.k.fma(negated, part, value) for value, part in zip(line, solved)]

    def _reduced(self, picks: Sequence[Index], first: Lanes, count: Lanes) -> list[list[Lanes]]:
        """These rows, less their multiples of `count` packed rows."""
        (_, vectors, width), starts = self.tile, [self.a.at(row, first) for row in picks]

        def as_lines(values: list[Lanes]) -> list[list[Lanes]]:
            return [values[at : at + vectors] for at in range(0, len(values), vectors)]

        with self.k.loop(0, count, 1, [value for row in picks for value in self.load(row)]) as step:
            packed, along = self.pack + step.index * self.tile.columns, self.a.across * step.index
            solved = [(packed + v * width).load(width) for v in range(vectors)]
            lines = [self._less(line, at + along, solved) for line, at in zip(as_lines(step.values), starts)]
            step.values = [value for line in lines for value in line]
        return as_lines(step.values)

    def _picks(self, top: Index, end: Index) -> list[Index]:
        return [self.k.least(top + r, end - 1) for r in range(self.tile.rows)]

    def solve(self, first: Lanes, stop: Lanes, unit: bool) -> None:
        with self.k.loop(first, stop, self.tile.rows) as strip:
            picks, done = self._picks(strip.index, stop), self.k.index(strip.index - first)
            lines = self._reduced(picks, first, done)
            for r, row in enumerate(picks):
                for column, solved in zip(picks, lines[:r]):
                    lines[r] = self._less(lines[r], self.a.at(row, column), solved)
                if not unit:
                    pivot = self.a.at(row, row).load().spread(self.tile.width)
                    lines[r] = [value / pivot for value in lines[r]]
                self.pack_row(done + r, lines[r])
            self._store(picks, lines)

    def update(self, top: Lanes, end: Index, first: Lanes, stop: Lanes) -> None:
        with self.k.loop(top, end, self.tile.rows) as strip:
            picks = self._picks(strip.index, end)
            for row in picks:
                ahead = self.x.at(row + self.tile.rows, 0)
                for offset in range(0, self.tile.columns, 64 // ahead.dtype.itemsize):
                    (ahead + offset).prefetch()
            self._store(picks, self._reduced(picks, first, stop - first))
