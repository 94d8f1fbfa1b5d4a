"""The kernel of every product: it fills the result tile by tile, in registers.

An entry is a chain of fused multiply-adds over ascending `k` within blocks of `DEPTH`, and the blocks add in
order. Tile sizes, packing and threads therefore change no bit. Halves are added up in float32, and rounded at the end.

`in_pairs`, a lane holds two neighbouring bfloat16 terms, and one instruction of the processor adds both products.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...dtypes import DType, bfloat16, computed, float32, int16, int32
from ...plan.loops import LoopBody
from ...plan.views import chunks, dot
from ..assembly import Index, Lanes, Pointer, type_text
from ..kernel import CpuKernel
from .copies import transposed
from .loops import VectorBody
from .walks import take_walk

DEPTH = 256
MOST_UNIT_ROWS = 264  # enough to pay for packing a panel, few enough to stay in the cache for the next one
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
    dtype: DType  # of the operands
    out_dtype: DType
    rank: int  # of the batch
    tile: RegisterTile
    reading: Reading
    whole_vectors: int  # that even the last panel fills
    tabled: tuple[bool, ...]
    broadcast: bool  # of the left operand along a vector
    whole_depth: int
    epilogue: tuple[LoopBody, int] | None  # a loop's body, and which of its loads is the product
    in_pairs: bool


def multiply_tiles(k: CpuKernel, options: TileOptions) -> None:
    (_PairedProduct if options.in_pairs else _TiledProduct)(k, options).write()


class _TiledProduct:
    """A unit is some rows of one panel of columns. While it runs, `x`, `y` and `out` point at its panel."""

    terms = 1  # in a lane

    def __init__(self, k: CpuKernel, options: TileOptions) -> None:
        self.k, self.options, self.tile = k, options, options.tile
        dtype, rank = options.dtype, options.rank
        self.x, self.y, self.out = k.buffers(dtype, dtype, options.out_dtype)
        self.batch = k.take_sizes(rank)
        self.m, self.n, self.depth, self.unit_rows, self.panel_pitch, self.y_column = k.take_sizes(6)
        self.batch_strides = [k.take_sizes(rank) for _ in range(3)]
        self.x_row, self.x_step, self.y_step, self.out_row = (take_walk(k, table) for table in options.tabled)
        packed = DEPTH // self.terms * self.tile.columns
        self.pack = None if options.reading is Reading.DIRECT else k.stack(computed(dtype), packed)
        self.even = options.whole_vectors == self.tile.vectors
        self.one_block = type(self.depth) is int and self.depth <= DEPTH
        self.body = options.epilogue and VectorBody(k, options.epilogue[0], rank + 2, self.tile.width)
        # Whether the sums gather on the stack, for an epilogue or to be rounded.
        self.gathers = bool(self.body) or (options.out_dtype.is_half and not self.one_block)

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
            if self.gathers:
                rows = tile.rows if self.one_block else self.unit_rows
                rows = rows if type(rows) is int else MOST_UNIT_ROWS + tile.rows
                sums = k.stack(computed(options.dtype), rows * tile.columns)
                self.result, self.result_row = self.out, self.out_row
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
                    if self.gathers:
                        self.out = sums + (strip.index if self.one_block else top) * -tile.columns
                    if self.body:
                        self._on_last_block(left, lambda: self._prefetch(strip.index))
                    self._tile(strip.index, block.index, count)
                    if self.body:
                        self._on_last_block(left, lambda: self._finish(strip.index))
                    elif self.gathers:
                        self._on_last_block(left, lambda: self._round(strip.index))

    def _on_last_block(self, left: Index, write: Callable[[], None]) -> None:
        if self.one_block:
            return write()
        with self.k.when(left <= DEPTH):
            write()

    def _line(self, start: Pointer, masks: Sequence[Lanes | None]) -> list[Lanes]:
        return [(start + v * self.tile.width).load(self.tile.width, mask) for v, mask in enumerate(masks)]

    def _right(self, term: Index, stop: Index) -> list[Lanes]:
        """A line of the panel, from where it lies. Terms from `stop` on do not exist."""
        return self._line(self.y + self.y_step(term), self.masks)

    def _down_column(self, start: Pointer, mask: Lanes | None) -> Lanes:
        """A vector of terms that lie side by side."""
        return start.load(self.tile.width, mask)

    def _pack(self, first: Index, count: Index) -> None:
        k, pack, (_, _, width), columns = self.k, self.pack, self.tile, self.tile.columns
        if pack is None:
            return
        terms, lines, run = self.terms, chunks(count, self.terms), width * self.terms
        if self.options.reading is Reading.PACKED:
            with k.loop(0, lines) as line:
                term = first + line.index * terms
                for later in range(_LINES_AHEAD, _LINES_AHEAD + terms):
                    ahead = self.y + self.y_step(k.least(term + later, self.depth - 1))
                    for v in range(self.tile.vectors):
                        (ahead + v * width).prefetch()
                for v, value in enumerate(self._right(term, first + count)):
                    (pack + (line.index * columns + v * width)).store(value)
            return
        whole = type(self.depth) is int and self.depth % run == 0 and not self.options.whole_depth % run
        last = self.n - 1 - self.column
        with k.loop(0, k.least(columns, last + 1), width) as left:
            # Past the last column, that column stands in.
            picks = [left.index + i if self.even else k.least(left.index + i, last) for i in range(width)]
            starts = [self.y + (pick * self.y_column + first) for pick in picks]
            with k.loop(0, lines, width) as line:
                term = line.index * terms
                mask = None if whole else k.first_lanes(count - term, run)
                for i, value in enumerate(
                    transposed([self._down_column(start + term, mask) for start in starts])
                ):
                    (pack + ((line.index + i) * columns + left.index)).store(value)
        if not self.even:  # stale bits there could be subnormal, and slow
            with k.loop(chunks(last + 1, width) * width, columns, width) as left, k.loop(0, lines) as line:
                (pack + (line.index * columns + left.index)).store(k.constant(0, pack.dtype, width))

    def _panel_line(self, line: Index, first: Index, stop: Index) -> list[Lanes]:
        if self.pack is None:
            return self._right(first + line * self.terms, stop)
        return self._line(self.pack + line * self.tile.columns, [None] * self.tile.vectors)

    def _sums(self, starts: list[Pointer], first: Index, count: Index, zeros: list[Lanes]) -> list[Lanes]:
        """A tile's sums over one block, for the rows of `x` at `starts`."""
        k, (_, vectors, width) = self.k, self.tile
        with k.loop(0, count, 1, zeros) as step:
            right, along = self._panel_line(step.index, first, first + count), self.x_step(first + step.index)
            for row, start in enumerate(starts):
                place = start + along
                left = (
                    [place.load(width, stride=0)] * vectors
                    if self.options.broadcast
                    else self._line(place, self.masks)
                )
                for v in range(vectors):
                    step.values[row * vectors + v] = k.fma(left[v], right[v], step.values[row * vectors + v])
        return step.values

    def _tile(self, top: Index, first: Index, count: Index) -> None:
        k, (rows, vectors, width), masks = self.k, self.tile, self.masks
        # Past the last row, that row is computed again and written again with the same values.
        even_rows = type(self.m) is int and self.m % rows == 0
        picks = [top + r if even_rows else k.least(top + r, self.m - 1) for r in range(rows)]
        starts = [self.x + self.x_row(pick) for pick in picks]
        lines = [self.out + self.out_row(pick) for pick in picks]
        totals = self._sums(
            starts, first, count, [k.constant(0, self.options.dtype, width)] * (rows * vectors)
        )
        if not self.one_block:
            with k.when(first > 0, totals) as later:
                earlier = [value for line in lines for value in self._line(line, masks)]
                later.values = [a + b for a, b in zip(earlier, totals)]
            totals = later.values
        for at, total in enumerate(totals):
            (lines[at // vectors] + at % vectors * width).store(
                total, None if self.gathers else masks[at % vectors]
            )

    def _round(self, top: Index) -> None:
        k, tile = self.k, self.tile
        with k.loop(top, k.least(top + tile.rows, self.m)) as row:
            sums = self._line(self.out + self.out_row(row.index), [None] * tile.vectors)
            for v, (total, mask) in enumerate(zip(sums, self.masks)):
                (self.result + (self.result_row(row.index) + v * tile.width)).store(total, mask)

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


class _PairedProduct(_TiledProduct):
    """A pair travels as the float32 with the same bits. A last term that has no neighbour is paired with zero."""

    terms = 2

    def __init__(self, k: CpuKernel, options: TileOptions) -> None:
        super().__init__(k, options)
        self.is_depth_even = type(self.depth) is int and self.depth % 2 == 0 and options.whole_depth % 2 == 0

    def _right(self, term: Index, stop: Index) -> list[Lanes]:
        k, width = self.k, self.tile.width
        second = term + 1 if self.is_depth_even else k.least(term + 1, stop - 1)
        lows, highs = (self._line((self.y + self.y_step(at)).of(int16), self.masks) for at in (term, second))
        if not self.is_depth_even:
            highs = [k.select(k.index(term + 1) < stop, high, 0) for high in highs]
        order = [lane + side for lane in range(width) for side in (0, width)]
        return [self._as_pairs(low.shuffle(order, high)) for low, high in zip(lows, highs)]

    def _down_column(self, start: Pointer, mask: Lanes | None) -> Lanes:
        return self._as_pairs(start.of(int16).load(2 * self.tile.width, mask))

    def _as_pairs(self, bits: Lanes) -> Lanes:
        width = self.tile.width
        return self.k.value(f"bitcast {bits} to {type_text(float32, width)}", float32, width)

    def _sums(self, starts: list[Pointer], first: Index, count: Index, zeros: list[Lanes]) -> list[Lanes]:
        k, (_, vectors, width) = self.k, self.tile

        def add_line(line: Index, totals: list[Lanes], read: Callable[[Pointer], Lanes]) -> list[Lanes]:
            right, totals = self._panel_line(line, first, first + count), list(totals)
            for row, start in enumerate(starts):
                left = read(start + (first + line * 2)).spread(width)
                for v in range(vectors):
                    totals[row * vectors + v] = self._dot(totals[row * vectors + v], left, right[v])
            return totals

        def alone(place: Pointer) -> Lanes:
            return (place.of(int16).load().to(int32) & 0xFFFF).bits_as(float32)

        with k.loop(0, count // 2, 1, zeros) as step:
            step.values = add_line(step.index, step.values, lambda place: place.load_unaligned(float32))
        if self.is_depth_even:
            return step.values
        with k.when((k.index(count) & 1).equals(1), step.values) as last:
            last.values = add_line(count // 2, last.values, alone)
        return last.values

    def _dot(self, total: Lanes, left: Lanes, right: Lanes) -> Lanes:
        k, width = self.k, total.width
        terms = [
            k.value(f"bitcast {side} to {type_text(bfloat16, 2 * width)}", bfloat16, 2 * width)
            for side in (left, right)
        ]
        return k.call(f"llvm.x86.avx512bf16.dpbf16ps.{32 * width}", [total, *terms], float32, width)
