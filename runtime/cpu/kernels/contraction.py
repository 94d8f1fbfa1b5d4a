"""Plans the kernel of a product: the shape of the tiles, the units of work, and how the operands are read."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import replace

from ...dtypes import DType, real_dtype
from ...ir.symbolic import Size, known, same
from ...plan.loops import Fused
from ...plan.plan import Launch, Plan
from ...plan.splits import Split, in_steps
from ...plan.views import View, chunks, coalesce, typical
from ..support import support
from ..target import Target
from .loops import cycles
from .tiles import DEPTH, MOST_UNIT_ROWS, Ahead, Reading, RegisterTile, TileOptions, multiply_tiles
from .walks import walk

_UNITS_PER_THREAD = 2
_MOST_TILE_ROWS = 8  # each takes a register for its address
_MANY = 5040  # stands for a size that is not known; every tile divides it
_PAGE = 4096
_MOST_KEPT_BYTES = 1 << 20
_MOST_WARM_BYTES = 1 << 18
# Rows of a square left operand, such as the weights of attention, from which it is searched for zeros.
_LEAST_MASKED = 256
_LAST_ROWS = 2  # of a second, shorter tile for the end
_LEAST_FOR_LAST_ROWS = 1 << 14  # elements of the right operand, for that tile to be worth its code
_LEAST_SUMS = 3 / 8  # of the registers, in a tile that keeps the multipliers busy


def contract(
    plan: Plan,
    out: View,
    x: View,
    y: View,
    batch_rank: int,
    whole_depth: int = 0,
    loop: Fused | None = None,
    in_pairs: bool = False,
) -> None:
    """`out[*batch, *row, n]` is the sum of `x[*batch, *row, *k, n] * y[*batch, *k, n]` over `k`, row-major.

    The last axis is dense in `out`. In `x` it is dense or broadcast. In `y` it is dense, or else `k` is one dense run.
    The other strides are free and may overlap, so the patches of a convolution are just a view. With `whole_depth`,
    the batch is the blocks of one sum of that length, so the last may be short. With `loop`, which loads `out` and has
    the rows as one axis, only the loop's results are written. `in_pairs` needs a single `k`, which is dense in `x`.
    Complex operands stand for their parts: their strides count real numbers, though their offsets do not.
    """
    if loop is not None and len(loop.steps) == len(loop.stores) == 1:  # it only stores the product
        out, loop = loop.stores[0][1], None
    elif loop is not None:
        out = next(view for view in loop.loads if view.buffer is out.buffer)
    product = _Product(plan, out, x, y, batch_rank, whole_depth, loop, in_pairs)
    plan.add(product.launch(product.options.tile.rows, product.unit_rows))


def rearranged(fused: Fused, arrange: Callable[[View], View | None]) -> Fused | None:
    """The loop over `arrange` of each of its views, if it can then follow a product, vector by vector."""
    views = [found for view in fused.views if (found := arrange(view)) is not None]
    loads, stores = views[: len(fused.loads)], views[len(fused.loads) :]
    if len(views) < len(fused.views) or not stores or fused.counts_positions:
        return None
    if not same(stores[0].shape[-1], 1) and not (
        all(same(view.strides[-1], 1) for view in stores)
        and all(same(view.strides[-1], 1) or same(view.strides[-1], 0) for view in loads)
    ):
        return None
    written = [(register, view) for (register, _), view in zip(fused.stores, stores)]
    return replace(fused, shape=stores[0].shape, loads=loads, stores=written)


class _Product:
    """All that a launch needs but its rows in a tile and in a unit, which row tiling may want otherwise."""

    def __init__(
        self,
        plan: Plan,
        out: View,
        x: View,
        y: View,
        rank: int,
        whole_depth: int,
        loop: Fused | None,
        in_pairs: bool,
    ) -> None:
        last, dtype = len(x.shape) - len(y.shape) + rank, real_dtype(y.dtype)
        m, n, depth = math.prod(x.shape[rank:last]), out.shape[-1], math.prod(y.shape[rank:-1])
        is_transposed = not (same(y.strides[-1], 1) or same(n, 1))
        tile = _tile(plan, out.dtype, m, n, narrow=is_transposed or loop is not None and len(loop.steps) > 8)
        panel_pitch = tile.columns * (y.strides[-1] if is_transposed else 1)
        y_walk = walk(plan, y.shape[rank:-1], y.strides[rank:-1])
        is_scattered = is_transposed or _is_scattered(plan.target, y_walk, depth, dtype, tile.width)
        whole_vectors = _whole_vectors(plan, tile, n)
        is_ragged = whole_vectors < tile.vectors and tile.rows > 2 and not plan.target.has_cheap_masks
        is_scattered, is_padded = is_scattered or is_ragged, False
        if is_scattered and _may_be_kept(y) and (plan.recurs(y) or known(m > 2 * MOST_UNIT_ROWS)):
            y, y_walk, panel_pitch = _in_panels(plan, y, tile.columns), tile.columns, depth * tile.columns
            is_scattered, is_transposed, is_padded = False, False, True

        results = [out] if loop is None else [out, *loop.views]
        batch, strides = coalesce(out.shape[:rank], [view.strides[:rank] for view in (x, y, *results)])
        self.origin, self.batch, self.m, self.n, self.depth = plan.origin, batch, m, n, whole_depth or depth
        self.panels, self.least_sums = chunks(n, tile.columns), max(_LEAST_SUMS * plan.target.registers, 8)
        self.unit_rows = _unit_rows(tile, math.prod(batch) * self.panels, m)
        reading = Reading.TRANSPOSED if is_transposed else Reading.DIRECT
        gains_from_packing = is_scattered or y.dtype.is_half  # halves are then converted once
        if (
            gains_from_packing
            and not is_transposed
            and (type(m) is not int or min(m, self.unit_rows) > 4 * tile.rows)
        ):
            reading = Reading.PACKED
        self.walks = [
            walk(plan, x.shape[rank:last], x.strides[rank:last]),
            walk(plan, x.shape[last:-1], x.strides[last:-1]),
            y_walk,
            walk(plan, out.shape[rank:-1], out.strides[rank:-1]),
        ]
        tables = [way for way in self.walks if isinstance(way, View)]
        steps = [way for way in self.walks if not isinstance(way, View)]
        self.sizes = [*batch, m, n, depth, panel_pitch, y.strides[-1] if is_transposed else 1]
        self.sizes += [*sum(strides[:3], []), *steps]
        corner = _corner(x, range(last, len(x.shape) - 1))
        self.sizes += corner
        self.work = math.prod(batch) * m * self.panels * tile.vectors * (depth + 2)

        # For each of the results and the loop's operands that is passed, its place in `results`.
        passed, self.outputs, self.overlays, epilogue = [0], [2], [], None
        if loop is not None:
            slot, end = [view.buffer for view in loop.views].index(out.buffer), len(loop.views)
            passed = [end, *range(1, slot + 1), end, *range(slot + 2, end + 1)]  # `out` never exists
            self.outputs = [2, *range(3 + len(tables) + len(loop.loads), 3 + len(tables) + end)]
            self.overlays = [
                pair for pair in loop.overlays() if pair[1] not in (x.buffer, y.buffer, out.buffer)
            ]
            self.sizes += [*batch, m, n]
            self.sizes += [s for view, of in zip(loop.views, strides[3:]) for s in (*of, *view.strides[-2:])]
            self.sizes += loop.numbers
            self.work, epilogue = self.work + cycles(loop), (loop.body, slot)
        self.views = [x, y, results[passed[0]], *tables, *(results[at] for at in passed[1:])]

        def walked(view: View, across: list[Size], row: Size, rest: int) -> View:
            """With the batch and the rows as the kernel has them, and its own axes from `rest` on."""
            shape = (*batch, m, *view.shape[rest:])
            return replace(view, shape=shape, strides=(*across, row, *view.strides[rest:]))

        self.walked: list[View] = []
        if plan.splits(*batch, m, n, depth) and not (tables or x.dtype.is_complex):
            self.walked = [walked(x, strides[0], steps[0], last), walked(y, strides[1], 0, rank)]
            for at in passed:
                self.walked.append(
                    walked(results[at], strides[2 + at], results[at].strides[-2] if at else steps[3], -1)
                )

        self.options = TileOptions(
            real_dtype(x.dtype),
            dtype,
            out.dtype,
            len(batch),
            tile,
            reading,
            whole_vectors=whole_vectors,
            tabled=tuple(type(way) is View for way in self.walks),
            broadcast=same(x.strides[-1], 0),
            whole_depth=whole_depth,
            epilogue=epilogue,
            in_pairs=in_pairs,
            is_padded=is_padded,
            avoids_masks=is_ragged,
            last_rows=_LAST_ROWS if type(m) is not int and not _is_small(n * depth) else 0,
        )
        ahead = self._ahead() | (Ahead.PIXELS if corner else Ahead.NOTHING)
        if has_small_tiles(plan.target):  # an address in each step would cost as much as its arithmetic
            ahead &= ~(Ahead.PANEL | Ahead.ROWS | Ahead.TERMS)
        self.options = self.options._replace(ahead=ahead, skips_zeros=self._may_be_masked())

    def _is_dense(self, which: int) -> bool:
        way = self.walks[which]
        return not isinstance(way, View) and same(way, 1)

    def _may_be_masked(self) -> bool:
        options = self.options
        is_like_attention = same(self.m, self.depth) and not (
            known(self.m < _LEAST_MASKED) or known(self.n > DEPTH)
        )
        is_plain = options.broadcast and not (options.whole_depth or any(options.tabled))
        is_searchable = (
            is_plain and options.dtype.is_floating_point and (self._is_dense(0) or self._is_dense(1))
        )
        return is_like_attention and is_searchable

    def _ahead(self) -> Ahead:
        """The operands that come from far away. The right one is read again and again, so it counts the most."""
        options, m, n, depth, ahead = self.options, self.m, self.n, self.depth, Ahead.NOTHING
        if options.tile.rows <= 2:
            is_streamed = options.reading is Reading.DIRECT and not options.tabled[2]
            return Ahead.LINES if is_streamed and _is_cold(n * depth, options.dtype, 4) else ahead
        rows = m if options.whole_depth else math.prod(self.batch) * m
        if not options.tabled[2] and _is_cold(n * depth, options.dtype):
            ahead |= Ahead.PANEL
        # Patches go over the same few pixels again and again.
        if options.broadcast and not any(options.tabled[:2]) and _is_cold(rows * depth, options.dtype, 4):
            if self._is_dense(1):
                ahead |= Ahead.ROWS
            elif not known(depth <= DEPTH):
                ahead |= Ahead.TERMS
        if options.epilogue is None and not known(depth > DEPTH) and _is_cold(rows * n, options.dtype, 4):
            ahead |= Ahead.RESULT
        return ahead

    def launch(self, tile_rows: int, unit_rows: int) -> Launch:
        options, strips, split = self.options, chunks(self.m, unit_rows), None
        if self.walked and options.whole_depth:
            split = Split((options.whole_depth,), DEPTH, strips * self.panels, self.walked)
        elif self.walked:
            views = [in_steps(view, len(self.batch), unit_rows) for view in self.walked]
            split = Split((*self.batch, self.m), unit_rows, self.panels, views)
        return Launch(
            multiply_tiles,
            (options._replace(tile=options.tile._replace(rows=tile_rows)),),
            self.views,
            [unit_rows, *self.sizes],
            math.prod(self.batch) * strips * self.panels,
            self.work,
            self.outputs,
            split,
            self.origin,
            self.overlays,
            for_tiles_of=self._for_tiles_of if split and not options.whole_depth else None,
        )

    def _for_tiles_of(self, positions: int) -> Launch | None:
        options, (tile_rows, vectors, _) = self.options, self.options.tile
        rows = math.gcd(positions, int(self.m)) if self.batch else positions
        unit = max(size for size in range(1, MOST_UNIT_ROWS + 1) if rows % size == 0)
        if unit == self.m:
            return self.launch(tile_rows, unit)
        height = max(size for size in range(1, tile_rows + 1) if unit % size == 0)
        is_cheap_to_read = options.reading is Reading.DIRECT and not _is_cold(
            self.n * self.depth, options.dtype
        )
        is_busy = height == tile_rows or height * vectors >= self.least_sums
        return (
            self.launch(height, unit)
            if is_busy and (is_cheap_to_read or unit >= MOST_UNIT_ROWS // 3)
            else None
        )


def _corner(x: View, axes: range) -> list[Size]:
    """For patches of large images whose channels come last: the offset of the last pixel, and the channels."""
    channels, *taps = axes
    if not (same(x.strides[channels], 1) and same(x.strides[-1], 0) and _is_cold(x.buffer.size, x.dtype, 4)):
        return []
    reaches = [(x.shape[axis] - 1) * x.strides[axis] for axis in taps if not same(x.shape[axis], 1)]
    return [sum(reach for reach in reaches if typical((reach,))[0] > 0), x.shape[channels]] if reaches else []


def _is_small(size: Size) -> bool:
    return typical((size,))[0] < _LEAST_FOR_LAST_ROWS


def _may_be_kept(y: View) -> bool:
    is_matrix = len(y.shape) == 2 and not y.dtype.is_complex and all(type(size) is int for size in y.shape)
    return is_matrix and known(y.size * y.dtype.itemsize <= _MOST_KEPT_BYTES)


def _is_cold(size: Size, dtype: DType, times: int = 1) -> bool:
    """Whether an operand of so many elements is too large to stay in the nearer caches."""
    return typical((size,))[0] * dtype.itemsize > times * _MOST_WARM_BYTES


def _whole_vectors(plan: Plan, tile: RegisterTile, n: Size) -> int:
    whole = ((n - 1) % tile.columns + 1) // tile.width if type(n) is int else 0
    return whole if plan.exact_sizes or whole == tile.vectors else 0


def _is_scattered(target: Target, pitch: Size | View, depth: Size, dtype: DType, width: int) -> bool:
    """Whether rows this far apart would straddle cache lines, crowd a few of its sets, or span too many pages."""
    if type(pitch) is not int:
        return True
    straddles, distance = pitch > width and pitch % width != 0, pitch * dtype.itemsize
    # A small tile does little with each line, so its panel has to stay in the nearest cache.
    is_evicted = has_small_tiles(target) and distance % 256 == 0 and not known(depth * distance <= 4 * _PAGE)
    return straddles or is_evicted or distance % (_PAGE // 4) == 0 or abs(pitch) > _PAGE // 4


def has_small_tiles(target: Target) -> bool:
    return target.registers <= 16


def _in_panels(plan: Plan, y: View, columns: int) -> View:
    """A copy of `y` in which each run of `columns` columns is a dense matrix, in turn. Zeros fill the last."""
    (depth, n), whole = y.shape, y.shape[1] // columns

    def pack() -> View:
        panels = plan.empty((chunks(n, columns), depth, columns), y.dtype)
        source = replace(y, shape=(whole, depth, columns), strides=(columns * y.strides[1], *y.strides))
        if whole:
            plan.copy(panels.windowed([(0, whole, 1), (0, depth, 1), (0, columns, 1)]), source)
        if rest := n - whole * columns:
            plan.fill(panels.windowed([whole, (0, depth, 1), (0, columns, 1)]), 0)
            source = y.windowed([(0, depth, 1), (n - rest, rest, 1)])
            plan.copy(panels.windowed([whole, (0, depth, 1), (0, rest, 1)]), source)
        return replace(panels, shape=y.shape, strides=(columns, 1))

    return plan.kept(y, columns, pack)


def _tile(plan: Plan, dtype: DType, m: Size, n: Size, narrow: bool) -> RegisterTile:
    """The tile that takes the fewest cycles. Eager mode's kernels serve many sizes, so it has fewer to choose from."""
    width, registers = plan.target.lanes(dtype), plan.target.registers
    width = min(width, 4) if known(n <= 4) else width
    needed = max(chunks(n, width), 1) if type(n) is int else _MANY
    height = max(m, 1) if type(m) is int and (plan.exact_sizes or m <= 4) else _MANY
    if height <= 2 and not narrow:  # bound by memory, which is best read in long runs
        widest = registers // 2 // height
        return RegisterTile(height, chunks(needed, chunks(needed, widest)), width)
    widest = 7 if plan.exact_sizes and needed < _MANY else 4
    return RegisterTile(*_fastest(height, needed, registers, widest), width)


@functools.cache
def _fastest(height: int, needed: int, registers: int, widest: int) -> tuple[int, int]:
    """The rows and vectors of a tile for a result of that many."""

    def cost(shape: tuple[int, int]) -> float:
        rows, vectors = shape
        # Two multiply-adds start in a cycle and take four. Loading a vector costs more than an element.
        return (
            chunks(height, rows)
            * chunks(needed, vectors)
            * (max(rows * vectors, 8) + rows / 8 + vectors / 4 + 0.5)
        )

    # Beside the sums, a line of the panel and an element, one register stays free. Otherwise LLVM spills in the loop.
    shapes = itertools.product(range(1, _MOST_TILE_ROWS + 1), range(1, widest + 1))
    return min((shape for shape in shapes if (shape[0] + 1) * shape[1] + 2 <= registers), key=cost)


def _unit_rows(tile: RegisterTile, strips: Size, m: Size) -> int:
    """The rows in a unit of work, of which there are `strips` side by side."""
    if type(m) is not int and known(strips >= support().threads):
        return MOST_UNIT_ROWS // tile.rows * tile.rows
    if type(m) is not int or type(strips) is not int or not m * strips:
        return MOST_UNIT_ROWS // 2 // tile.rows * tile.rows
    shared = support().threads * (_UNITS_PER_THREAD if m * strips > 16 * tile.rows else 1)
    units = max(chunks(m, MOST_UNIT_ROWS), chunks(shared, strips))
    return chunks(chunks(m, units), tile.rows) * tile.rows
