"""The kernel of every product: it fills the result tile by tile, in registers.

An entry is a chain of fused multiply-adds over ascending `k` within blocks of `DEPTH`, and the blocks add in
order. Tile sizes, packing and threads therefore change no bit. Halves are added up in float32, and rounded at the end.

`in_pairs`, a lane holds two neighbouring bfloat16 terms, and one instruction of the processor adds both products.
"""

from __future__ import annotations

import copy
import enum
import itertools
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from ...dtypes import DType, bfloat16, bool_, computed, float32, int16, int32, int64
from ...plan.loops import LoopBody
from ...plan.views import chunks, dot
from ..assembly import Index, Lanes, Pointer, type_text
from ..kernel import CpuKernel
from .copies import transposed
from .loops import VectorBody
from .walks import take_walk

DEPTH = 256
MOST_UNIT_ROWS = 264  # enough to pay for packing a panel, few enough to stay in the cache for the next one
_UNKNOWN = -1
_LINE = 64  # bytes in a cache line
_ZEROS_RUN = 32  # terms that are skipped together
_STEPS_AHEAD = 10  # of the one being multiplied, to prefetch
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


class Ahead(enum.Flag):
    """What is fetched from memory while a tile is multiplied."""

    NOTHING = 0
    PANEL = enum.auto()  # the next block of the right operand
    ROWS = enum.auto()  # the next rows of the left one, if they are dense
    TERMS = enum.auto()  # or else the next block of these rows
    PIXELS = enum.auto()  # or, of patches, the pixels that later rows are the first to reach
    RESULT = enum.auto()
    LINES = enum.auto()  # of the right operand, a few steps on, for a tile that does little with each


class TileOptions(NamedTuple):
    left_dtype: DType  # that of the right operand, or float32 for a half
    dtype: DType  # of the right operand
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
    is_padded: bool  # the right operand, so that its last panel can be read whole
    avoids_masks: bool  # in the stores of every panel but the last
    ahead: Ahead = Ahead.NOTHING
    last_rows: int = 0  # of a shorter tile for the end, where only a run can tell how many rows are left
    skips_zeros: bool = False  # of the left operand, which has dense rows or columns and no tables


def multiply_tiles(k: CpuKernel, options: TileOptions) -> None:
    (_PairedProduct if options.in_pairs else _TiledProduct)(k, options).write()


class _TiledProduct:
    """A unit is some rows of one panel of columns. While it runs, `x`, `y` and `out` point at its panel."""

    terms = 1  # in a lane

    def __init__(self, k: CpuKernel, options: TileOptions) -> None:
        self.k, self.options, self.tile = k, options, options.tile
        dtype, rank = options.dtype, options.rank
        self.x, self.y, self.out = k.buffers(options.left_dtype, dtype, options.out_dtype)
        (self.unit_rows,), self.batch = k.take_sizes(1), k.take_sizes(rank)
        self.m, self.n, self.depth, self.panel_pitch, self.y_column = k.take_sizes(5)
        self.batch_strides = [k.take_sizes(rank) for _ in range(3)]
        self.x_row, self.x_step, self.y_step, self.out_row = (take_walk(k, table) for table in options.tabled)
        # The offset of a patch's last pixel, and its channels.
        self.corner = k.take_sizes(2) if Ahead.PIXELS in options.ahead else []
        packed = DEPTH // self.terms * self.tile.columns
        self.pack = None if options.reading is Reading.DIRECT else k.stack(computed(dtype), packed)
        self.even = options.whole_vectors == self.tile.vectors
        self.one_block = type(self.depth) is int and self.depth <= DEPTH
        self.body = options.epilogue and VectorBody(k, options.epilogue[0], rank + 2, self.tile.width)
        self.finiteness = k.stack(int64, 1)  # of this block of the panel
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
                if options.last_rows and options.reading is Reading.PACKED:
                    with k.when(m - top > options.last_rows):
                        self._pack(block.index, count)
                else:
                    self._pack(block.index, count)
                if options.skips_zeros:
                    self.finiteness.store(k.index(_UNKNOWN))
                with k.loop(top, k.least(top + self.unit_rows, m), tile.rows) as strip:
                    if self.gathers:
                        self.out = sums + (strip.index if self.one_block else top) * -tile.columns
                    if self.body:
                        self._on_last_block(left, lambda: self._prefetch(strip.index))
                    if self.corner:
                        with k.when(k.index(block.index).equals(0)):
                            self._prefetch_pixels(strip.index + 3 * tile.rows)
                    self.ahead = self._addresses_ahead(top, strip.index, block.index, left)
                    if options.last_rows:
                        with k.when(m - strip.index > options.last_rows):
                            self._tile(strip.index, block.index, count)
                        with k.when(m - strip.index <= options.last_rows):
                            self._short(block.index)._tile(strip.index, block.index, count)
                    else:
                        self._tile(strip.index, block.index, count)
                    if self.body:
                        self._on_last_block(left, lambda: self._finish(strip.index))
                    elif self.gathers:
                        self._on_last_block(left, lambda: self._round(strip.index))

    def _short(self, first: Index) -> _TiledProduct:
        """The same with the shorter tile, for which packing does not pay."""
        short, options = copy.copy(self), self.options
        short.tile, short.ahead = self.tile._replace(rows=options.last_rows), []
        short.options = options._replace(skips_zeros=False)
        short.pack = None if options.reading is Reading.PACKED else self.pack
        if short.pack is None and Ahead.PANEL in options.ahead:
            short.ahead = self._next_lines(first)
        return short

    def _addresses_ahead(
        self, top: Index, strip: Index, first: Index, left: Index
    ) -> list[Callable[[Index], Pointer]]:
        """Functions that give each step of a tile something to prefetch."""
        ahead, found = self.options.ahead, []
        if Ahead.PANEL in ahead:
            found.append(self._next_panel((strip - top) // self.tile.rows, first, left))
        if Ahead.LINES in ahead:
            found += self._next_lines(first)
        if Ahead.ROWS in ahead:
            found.append(self._next_rows(strip, first))
        if Ahead.TERMS in ahead:
            found.append(self._next_terms(strip, first))
        return found

    def _next_panel(self, strip: Index, first: Index, left: Index) -> Callable[[Index], Pointer]:
        """An address for each step of a strip. The first few strips between them cover what is packed next."""
        k, per_line = self.k, _LINE // self.y.dtype.itemsize
        if self.options.reading is Reading.TRANSPOSED:
            runs, run, pitch = self.tile.columns, DEPTH, self.y_column
        else:
            runs, run, pitch = DEPTH, self.tile.columns, self.y_step(1)
        # So many steps go along one run, with two for each cache line.
        shift = (2 * chunks(run, per_line) - 1).bit_length()
        start = self.y + k.select(
            k.index(left) > DEPTH, self.y_step(first + DEPTH), k.index(self.panel_pitch)
        )
        covered = max(DEPTH // self.terms >> shift, 1)
        start += k.index(k.least(strip * covered, max(runs - covered, 0))) * pitch
        return lambda step: (
            start + ((k.index(step) >> shift) * pitch + (k.index(step) & (1 << shift) - 1) * (per_line // 2))
        )

    def _prefetch_pixels(self, top: Index) -> None:
        k, (corner, channels) = self.k, self.corner
        with k.loop(top, k.least(top + self.tile.rows, self.m)) as row:
            pixel = self.x + (self.x_row(row.index) + corner)
            with k.loop(0, channels, _LINE // self.x.dtype.itemsize) as channel:
                (pixel + channel.index).prefetch(is_urgent=False)

    def _next_lines(self, first: Index) -> list[Callable[[Index], Pointer]]:
        def address(term: int, column: int, step: Index) -> Pointer:
            return self.y + (self.y_step(first + (step + _STEPS_AHEAD) * self.terms + term) + column)

        columns = range(0, self.tile.columns, _LINE // self.y.dtype.itemsize)
        return [partial(address, term, column) for term in range(self.terms) for column in columns]

    def _next_rows(self, top: Index, first: Index) -> Callable[[Index], Pointer]:
        """The steps take the rows in turn."""
        k, shift = self.k, (self.tile.rows - 1).bit_length()
        start = self.x + (self.x_row(top + self.tile.rows) + first)
        return lambda step: (
            start
            + (self.x_row(k.index(step) & (1 << shift) - 1) + (k.index(step) >> shift << shift) * self.terms)
        )

    def _next_terms(self, top: Index, first: Index) -> Callable[[Index], Pointer]:
        start = self.x + self.x_row(top)
        return lambda step: start + self.x_step(first + DEPTH + step)

    def _on_last_block(self, left: Index, write: Callable[[], None]) -> None:
        if self.one_block:
            return write()
        with self.k.when(left <= DEPTH):
            write()

    def _line(self, start: Pointer, masks: Sequence[Lanes | None]) -> list[Lanes]:
        return [(start + v * self.tile.width).load(self.tile.width, mask) for v, mask in enumerate(masks)]

    def _right(self, term: Index, stop: Index) -> list[Lanes]:
        """A line of the panel, from where it lies. Terms from `stop` on do not exist."""
        masks = [None] * self.tile.vectors if self.options.is_padded else self.masks
        return self._line(self.y + self.y_step(term), masks)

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
        for address in self.ahead:
            address(line).prefetch(is_urgent=False)
        if self.pack is None:
            return self._right(first + line * self.terms, stop)
        return self._line(self.pack + line * self.tile.columns, [None] * self.tile.vectors)

    def _dot(self, total: Lanes, left: Lanes, right: Lanes) -> Lanes:
        return self.k.fma(left, right, total)

    def _is_panel_finite(self, first: Index, count: Index) -> Lanes:
        """Whether zeros times this block of it are zeros. That is found out once, and only if it is asked."""
        k, zero = self.k, self.k.constant(0, self.options.dtype, self.tile.width)
        with k.when(self.finiteness.load().equals(_UNKNOWN)):
            with k.loop(0, chunks(count, self.terms), 1, [zero] * self.tile.vectors) as step:
                right = self._panel_line(step.index, first, first + count)
                step.values = [self._dot(total, zero, vector) for total, vector in zip(step.values, right)]
            self.finiteness.store(~reduce(operator.add, step.values).differs(0).any())
        return self.finiteness.load().differs(0)

    def _are_zeros(self, top: Index, starts: list[Pointer], first: Index, count: Index) -> Lanes:
        """Whether the tile's rows of `x` have only zeros in up to `_ZEROS_RUN` terms."""
        k, step = self.k, self.x_step(1)
        if type(step) is int and step == 1:
            mask = k.first_lanes(count, _ZEROS_RUN)
            if Ahead.ROWS in self.options.ahead:  # terms that are skipped do not prefetch the next rows
                offsets = range(0, _ZEROS_RUN, _LINE // self.x.dtype.itemsize)
                for start, at in itertools.product(starts, offsets):
                    (start + (self.x_row(self.tile.rows) + first + at)).prefetch(is_urgent=False)
            found = [(start + first).load(_ZEROS_RUN, mask).differs(0) for start in starts]
            return ~reduce(operator.or_, found).any()
        width = 1 << (self.tile.rows - 1).bit_length()
        mask = k.first_lanes(k.least(self.m - top, self.tile.rows), width)
        with k.loop(first, first + count, 1, [k.constant(False, bool_, width)]) as term:
            term.values = [
                term.values[0] | (starts[0] + self.x_step(term.index)).load(width, mask).differs(0)
            ]
        return ~term.values[0].any()

    def _live_terms(
        self, top: Index, starts: list[Pointer], first: Index, count: Index
    ) -> tuple[Index, Index]:
        """The run of this block's terms outside which all the tile's products are zero, as under a causal mask."""
        k = self.k

        def are_zeros(at: Lanes, is_inside: Lanes) -> Lanes:
            with k.when(is_inside, [is_inside]) as looked:
                looked.values = [self._are_zeros(top, starts, first + at, k.least(count - at, _ZEROS_RUN))]
            return looked.values[0]

        with k.loop_while(lambda at: are_zeros(at, at < count), [k.index(0)]) as front:
            front.values = [front.values[0] + _ZEROS_RUN]
        (low,), end = front.values, k.index(chunks(count, _ZEROS_RUN) * _ZEROS_RUN)
        with k.loop_while(lambda at: are_zeros(at - _ZEROS_RUN, at > low), [end]) as back:
            back.values = [back.values[0] - _ZEROS_RUN]
        (high,), whole = back.values, [k.index(0), k.index(count)]
        with k.when((low > 0) | (high < count), whole) as live:
            is_finite = self._is_panel_finite(first, count)
            # With nothing left, the run is from 0 to 0.
            found = k.select(low < high, low, 0), k.select(low < high, k.least(high, count), 0)
            live.values = [k.select(is_finite, part, every) for part, every in zip(found, whole)]
        return live.values[0], live.values[1]

    def _sums(
        self, starts: list[Pointer], first: Index, low: Index, count: Index, zeros: list[Lanes]
    ) -> list[Lanes]:
        """A tile's sums over the terms of one block from `low` up to `count`, for the rows of `x` at `starts`."""
        k, (_, vectors, width) = self.k, self.tile
        with k.loop(low, count, 1, zeros) as step:
            right, along = self._panel_line(step.index, first, first + count), self.x_step(first + step.index)
            for row, start in enumerate(starts):
                place = start + along
                left = (
                    [place.load(width, stride=0)] * vectors
                    if self.options.broadcast
                    else self._line(place, self.masks)
                )
                for v in range(vectors):
                    step.values[row * vectors + v] = self._dot(
                        step.values[row * vectors + v], left[v], right[v]
                    )
        return step.values

    def _sums_without_zeros(
        self, top: Index, starts: list[Pointer], first: Index, count: Index, zeros: list[Lanes]
    ) -> list[Lanes]:
        """Later zeros could turn a sum that has underflowed to -0 into +0, so then a second turn does them too."""
        k, (low, high) = self.k, self._live_terms(top, starts, first, count)
        bits = int64 if zeros[0].dtype.itemsize == 8 else int32
        with k.loop_while(lambda stop, *_: stop >= 0, [k.index(high), *zeros]) as turn:
            stop = turn.values[0]
            totals = self._sums(starts, first, low, stop, zeros)
            least = reduce(partial(k.intrinsic, "smin"), [total.bits_as(bits) for total in totals])
            is_in_doubt = least.equals(np.iinfo(bits.numpy).min).any() & (stop < count)
            turn.values = [k.select(is_in_doubt, k.index(count), -1), *totals]
        return turn.values[1:]

    def _tile(self, top: Index, first: Index, count: Index) -> None:
        k, (rows, vectors, width), masks = self.k, self.tile, self.masks
        # Past the last row, that row is computed again and written again with the same values.
        even_rows = type(self.m) is int and self.m % rows == 0
        picks = [top + r if even_rows else k.least(top + r, self.m - 1) for r in range(rows)]
        starts = [self.x + self.x_row(pick) for pick in picks]
        lines = [self.out + self.out_row(pick) for pick in picks]
        if Ahead.RESULT in self.options.ahead:
            for line, v in itertools.product(lines, range(vectors)):
                (line + v * width).prefetch()
        zeros = [k.constant(0, self.options.dtype, width)] * (rows * vectors)
        if self.options.skips_zeros:
            totals = self._sums_without_zeros(top, starts, first, count, zeros)
        else:
            totals = self._sums(starts, first, 0, count, zeros)
        if not self.one_block:
            with k.when(first > 0, totals) as later:
                earlier = [value for line in lines for value in self._line(line, masks)]
                later.values = [a + b for a, b in zip(earlier, totals)]
            totals = later.values

        def store(masks: Sequence[Lanes | None]) -> None:
            for at, total in enumerate(totals):
                (lines[at // vectors] + at % vectors * width).store(total, masks[at % vectors])

        if self.gathers:
            store([None] * vectors)
        elif self.options.avoids_masks:
            is_whole = k.index(self.n - self.column) >= self.tile.columns
            with k.when(is_whole):
                store([None] * vectors)
            with k.when(~is_whole):
                store(masks)
        else:
            store(masks)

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
                    for offset in range(0, self.tile.columns, _LINE // pointer.dtype.itemsize):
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

    def _sums(
        self, starts: list[Pointer], first: Index, low: Index, count: Index, zeros: list[Lanes]
    ) -> list[Lanes]:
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

        with k.loop(low // 2, count // 2, 1, zeros) as step:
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
