"""The kernel of every product: it fills the result tile by tile, in registers.

An entry is a chain of fused multiply-adds over ascending `k` within blocks of `DEPTH`, and the blocks add in
order. Tile sizes, packing and threads therefore change no bit.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...dtypes import DType
from ...plan.loops import LoopBody
from ...plan.views import chunks, dot
from ..assembly import Index, Lanes, Pointer
from ..kernel import CpuKernel
from .copies import transposed
from .loops import VectorBody
from .walks import take_walk

DEPTH = 256
_LINES_AHEAD = 16  # of the one being packed, to prefetch


class RegisterTile(NamedTuple):
    rows: int
    vectors: int
    width: int

    @property
    def columns(self) -> int:
        return self.vectors * self.width


class Reading(enum.Enum):
    """How a unit gets its panel of the right operand: where it lies, or through a copy on the stack."""

    DIRECT, PACKED, TRANSPOSED = range(3)


class TileOptions(NamedTuple):
    dtype: DType
    rank: int  # of the batch
    tile: RegisterTile
    reading: Reading
    whole_vectors: int  # that even the last panel fills
    tabled: tuple[bool, ...]
    broadcast: bool  # of the left operand along a vector
    whole_depth: int
    epilogue: tuple[LoopBody, int] | None  # a loop's body, and which of its loads is the product


def multiply_tiles(k: CpuKernel, options: TileOptions) -> None:
    _TiledProduct(k, options).write()


class _TiledProduct:
    """A unit is some rows of one panel of columns. While it runs, `x`, `y` and `out` point at its panel."""

    def __init__(self, k: CpuKernel, options: TileOptions) -> None:
        self.k, self.options, self.tile = k, options, options.tile
        dtype, rank = options.dtype, options.rank
        self.x, self.y, self.out = k.buffers(dtype, dtype, dtype)
        self.batch = k.take_sizes(rank)
        self.m, self.n, self.depth, self.unit_rows, self.panel_pitch, self.y_column = k.take_sizes(6)
        self.batch_strides = [k.take_sizes(rank) for _ in range(3)]
        self.x_row, self.x_step, self.y_step, self.out_row = (take_walk(k, table) for table in options.tabled)
        self.pack = None if options.reading is Reading.DIRECT else k.stack(dtype, DEPTH * self.tile.columns)
        self.even = options.whole_vectors == self.tile.vectors
        self.one_block = type(self.depth) is int and self.depth <= DEPTH
        self.body = options.epilogue and VectorBody(k, options.epilogue[0], rank + 2, self.tile.width)

    def write(self) -> None:
        k, options, m, depth, tile = self.k, self.options, self.m, self.depth, self.tile
        with k.loop(k.begin, k.end) as unit:
            grid = [*self.batch, chunks(m, self.unit_rows), chunks(self.n, tile.columns)]
            *self.place, top, panel = k.unravel(unit.index, grid)
            top, self.column = top * self.unit_rows, panel * tile.columns
            x_start, y_start, out_start = (dot(self.place, strides) for strides in self.batch_strides)
            self.x += x_start + (0 if options.broadcast else self.column)
            self.y += y_start + dot([panel], [self.panel_pitch])
            self.out += out_start + self.column
            self.masks = [
                None
                if v < options.whole_vectors
                else k.first_lanes(self.n - self.column - v * tile.width, tile.width)
                for v in range(tile.vectors)
            ]
            if self.body:  # the sums then gather on the stack
                rows = tile.rows if self.one_block else self.unit_rows
                assert type(rows) is int, "only a graph has an epilogue, and it fixes the rows of a unit"
                sums = k.stack(options.dtype, rows * tile.columns)
                self.out_row = lambda row: row * tile.columns
            # One block runs even when there is nothing to add, and writes the zeros.
            end = max(depth, 1) if type(depth) is int else k.intrinsic("smax", depth, 1)
            with k.loop(0, end, DEPTH) as block:
                left = (
                    options.whole_depth - self.place[0] * DEPTH
                    if options.whole_depth
                    else depth - block.index
                )
                count = k.least(left, DEPTH)
                self._pack(block.index, count)
                with k.loop(top, k.least(top + self.unit_rows, m), tile.rows) as strip:
                    if self.body:
                        self.out = sums + (strip.index if self.one_block else top) * -tile.columns
                        self._on_last_block(left, lambda: self._prefetch(strip.index))
                    self._tile(strip.index, block.index, count)
                    if self.body:
                        self._on_last_block(left, lambda: self._finish(strip.index))

    def _on_last_block(self, left: Index, write: Callable[[], None]) -> None:
        if self.one_block:
            return write()
        with self.k.when(left <= DEPTH):
            write()

    def _line(self, start: Pointer, masks: Sequence[Lanes | None]) -> list[Lanes]:
        return [(start + v * self.tile.width).load(self.tile.width, mask) for v, mask in enumerate(masks)]

    def _pack(self, first: Index, count: Index) -> None:
        k, pack, (_, _, width), columns = self.k, self.pack, self.tile, self.tile.columns
        if pack is None:
            return
        if self.options.reading is Reading.PACKED:
            with k.loop(0, count) as line:
                ahead = self.y + self.y_step(k.least(first + line.index + _LINES_AHEAD, self.depth - 1))
                for v in range(self.tile.vectors):
                    (ahead + v * width).prefetch()
                for v, value in enumerate(self._line(self.y + self.y_step(first + line.index), self.masks)):
                    (pack + (line.index * columns + v * width)).store(value)
            return
        whole = type(self.depth) is int and self.depth % width == 0 and not self.options.whole_depth % width
        last = self.n - 1 - self.column
        with k.loop(0, k.least(columns, last + 1), width) as left:
            # Past the last column, that column stands in.
            picks = [left.index + i if self.even else k.least(left.index + i, last) for i in range(width)]
            starts = [self.y + (pick * self.y_column + first) for pick in picks]
            with k.loop(0, count, width) as line:
                mask = None if whole else k.first_lanes(count - line.index, width)
                lines = transposed([(start + line.index).load(width, mask) for start in starts])
                for i, value in enumerate(lines):
                    (pack + ((line.index + i) * columns + left.index)).store(value)
        if not self.even:  # stale bits there could be subnormal, and slow
            with k.loop(chunks(last + 1, width) * width, columns, width) as left, k.loop(0, count) as line:
                (pack + (line.index * columns + left.index)).store(k.constant(0, pack.dtype, width))

    def _tile(self, top: Index, first: Index, count: Index) -> None:
        k, (rows, vectors, width), masks = self.k, self.tile, self.masks
        # Past the last row, that row is computed again and written again with the same values.
        even_rows = type(self.m) is int and self.m % rows == 0
        picks = [top + r if even_rows else k.least(top + r, self.m - 1) for r in range(rows)]
        starts = [self.x + self.x_row(pick) for pick in picks]
        lines = [self.out + self.out_row(pick) for pick in picks]
        with k.loop(0, count, 1, [k.constant(0, self.options.dtype, width)] * (rows * vectors)) as step:
            if self.pack is not None:
                right = self._line(self.pack + step.index * self.tile.columns, [None] * vectors)
            else:
                right = self._line(self.y + self.y_step(first + step.index), masks)
            along = self.x_step(first + step.index)
            for row, start in enumerate(starts):
                place = start + along
                left = (
                    [place.load().spread(width)] * vectors
                    if self.options.broadcast
                    else self._line(place, masks)
                )
                for v in range(vectors):
                    step.values[row * vectors + v] = k.fma(left[v], right[v], step.values[row * vectors + v])
        totals = step.values
        if not self.one_block:
            with k.when(first > 0, totals) as later:
                earlier = [value for line in lines for value in self._line(line, masks)]
                later.values = [a + b for a, b in zip(earlier, totals)]
            totals = later.values
        for at, total in enumerate(totals):
            (lines[at // vectors] + at % vectors * width).store(
                total, None if self.body else masks[at % vectors]
            )

    def _prefetch(self, top: Index) -> None:
        """Fetches what the epilogue will touch while the tile is being multiplied."""
        assert self.body and self.options.epilogue
        body, slot = self.body, self.options.epilogue[1]
        with self.k.loop(top, top + self.tile.rows) as row:
            for at, (pointer, strides) in enumerate(zip(body.pointers, body.strides)):
                if at != slot and 0 not in strides[-2:]:
                    start = pointer + dot([*self.place, row.index, self.column], strides)
                    for offset in range(0, self.tile.columns, 64 // pointer.dtype.itemsize):
                        (start + offset).prefetch()

    def _finish(self, top: Index) -> None:
        assert self.body and self.options.epilogue
        k, body, slot, tile = self.k, self.body, self.options.epilogue[1], self.tile
        body.pointers[slot], body.strides[slot] = (
            self.out + (0 - self.column),
            [*[0] * self.options.rank, tile.columns, 1],
        )
        stop = self.column + tile.columns if self.even else k.least(self.column + tile.columns, self.n)
        with k.loop(top, k.least(top + tile.rows, self.m)) as row:
            evaluate = body.row([*self.place, row.index])
            k.sweep(self.column, stop, tile.width, self.n, lambda at, _: evaluate(at)[:0])
