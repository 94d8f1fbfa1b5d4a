"""Plans matrix products: the shape of the tiles, the units of work, and how the right operand is read."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from ...dtypes import DType, bfloat16, computed
from ...ir.symbolic import Size, known, same
from ...ops.arithmetic import add
from ...plan.loops import Fused, Reducer
from ...plan.plan import TILE, Plan, Split, row_pitch
from ...plan.views import View, chunks, coalesce
from ..support import support
from .loops import combine_blocks, cycles
from .tiles import DEPTH, MOST_UNIT_ROWS, Reading, RegisterTile, TileOptions, multiply_tiles
from .walks import walk

_UNITS_PER_THREAD = 2
_MOST_TILE_ROWS = 8  # each takes a register for its address
_MANY = 5040  # stands for a size that is not known; every tile divides it
_PAGE = 4096
_MOST_KEPT_BYTES = 1 << 20
_MOST_TRANSPOSED = 1 << 22  # elements of a matrix times a column. A larger one is bound by memory.
_IN_ORDER = Reducer(add.formula, lambda dtype: -0.0)


def matmul(plan: Plan, out: View, x: View, y: View) -> None:
    """`out = x @ y`, for operands with equal batch axes. The rows of `out` are dense."""
    if _runs_down_columns(out, x):
        out, x, y = out.swapped_last(), y.swapped_last(), x.swapped_last()
    if _is_long_sum(plan, out, x):
        return _contract_by_blocks(plan, out, *_readable(plan, x, y))
    contract(plan, out, *_readable(plan, x, y), len(out.shape) - 2, in_pairs=_in_pairs(plan, x))


def matmul_and_loop(plan: Plan, out: View, x: View, y: View, fused: Fused) -> bool:
    """Runs `fused` on each tile of `x @ y` as it is finished, in the place of loading `out`."""
    if (
        out.dtype.is_complex
        or _runs_down_columns(out, x)
        or _is_long_sum(plan, out, x)
        or fused.counts_positions
    ):
        return False
    views = [found for view in fused.views if (found := view.reshaped(out.shape)) is not None]
    loads, stores = views[: len(fused.loads)], views[len(fused.loads) :]
    if len(views) < len(fused.views) or not stores:
        return False
    if not same(out.shape[-1], 1) and not (
        all(same(view.strides[-1], 1) for view in stores)
        and all(same(view.strides[-1], 1) or same(view.strides[-1], 0) for view in loads)
    ):
        return False
    x, y = _readable(plan, x, y)
    if len(fused.steps) == len(stores) == 1:
        contract(plan, stores[0], x, y, len(out.shape) - 2, in_pairs=_in_pairs(plan, x))
    else:
        written = [(register, view) for (register, _), view in zip(fused.stores, stores)]
        loop = replace(fused, shape=out.shape, loads=loads, stores=written)
        contract(plan, out, x, y, len(out.shape) - 2, loop=loop, in_pairs=_in_pairs(plan, x))
    return True


def _runs_down_columns(out: View, x: View) -> bool:
    """Whether the result is one column, so that vectors had better run along the long side.

    If the rows of `x` are dense, that takes transposing it, which pays once there are a few vectors of them.
    """
    if not (same(out.shape[-1], 1) and same(out.strides[-2], 1)):
        return False
    rows, depth = x.shape[-2:]
    is_worth_transposing = known(rows >= 32) and known(depth >= 8) and known(rows * depth <= _MOST_TRANSPOSED)
    return same(x.strides[-2], 1) or (same(x.strides[-1], 1) and is_worth_transposing)


def _in_pairs(plan: Plan, x: View) -> bool:
    """Whether the processor's dot product takes the terms two at a time. No size or stride has a say in that."""
    return x.dtype is bfloat16 and plan.target.multiplies_bfloat16


def _readable(plan: Plan, x: View, y: View) -> tuple[View, View]:
    if _in_pairs(plan, x) and not (same(x.strides[-1], 1) or same(x.shape[-1], 1)):
        x = plan.copied(x)
    if not any(same(number, 1) for number in (*y.strides[-2:], y.shape[-1])):
        y = plan.copied(y)
    return replace(x, shape=(*x.shape, y.shape[-1]), strides=(*x.strides, 0)), y


def _is_long_sum(plan: Plan, out: View, x: View) -> bool:
    """A small result of many terms, such as a weight's gradient over a large batch."""
    fixed = plan.exact_sizes and all(type(size) is int for size in (*out.shape, x.shape[-1]))
    return (
        fixed and len(out.shape) == 2 and bool(x.shape[-1] > 4 * DEPTH and 0 < out.size <= DEPTH * DEPTH // 2)
    )


def _contract_by_blocks(plan: Plan, out: View, x: View, y: View) -> None:
    """Each block of the sum is work of its own, which reads its terms once and can be tiled by rows."""
    m, depth, n = x.shape
    blocks = chunks(depth, DEPTH)
    partials = plan.empty((blocks, m, n), computed(out.dtype))
    x = replace(x, shape=(blocks, m, DEPTH, n), strides=(DEPTH * x.strides[1], *x.strides))
    y = replace(y, shape=(blocks, DEPTH, n), strides=(DEPTH * y.strides[0], *y.strides))
    contract(plan, partials, x, y, 1, whole_depth=int(depth), in_pairs=_in_pairs(plan, x))
    combine_blocks(plan, out, partials, (1, blocks, m * n), _IN_ORDER)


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

    The last axis is dense in `out`. In `x` it is dense or broadcast. In `y` it is dense, or else a single `k` is.
    The other strides are free and may overlap, so the patches of a convolution are just a view. With `whole_depth`,
    the batch is the blocks of one sum of that length, so the last may be short. With `loop`, which has the shape
    of `out` and loads it, only the loop's results are written. `in_pairs` needs a single `k`, which is dense in `x`.
    """
    last, n = len(out.shape) - 1, out.shape[-1]
    row_shape, depth_shape = out.shape[batch_rank:-1], y.shape[batch_rank:-1]
    m, depth = math.prod(row_shape), math.prod(depth_shape)
    is_transposed = not (same(y.strides[-1], 1) or same(n, 1))
    tile = _tile(plan, out.dtype, m, n, narrow=is_transposed or loop is not None and len(loop.steps) > 8)
    panels, panel_pitch = chunks(n, tile.columns), tile.columns * (y.strides[-1] if is_transposed else 1)
    y_walk = walk(plan, depth_shape, y.strides[batch_rank:-1])
    is_scattered = is_transposed or _is_scattered(y_walk, y.dtype, tile.width)
    if (
        is_scattered
        and len(y.shape) == 2
        and all(type(size) is int for size in y.shape)
        and y.size * y.dtype.itemsize <= _MOST_KEPT_BYTES
        and (plan.recurs(y) or known(m > 2 * MOST_UNIT_ROWS))
    ):
        y, y_walk, panel_pitch = _in_panels(plan, y, tile.columns), tile.columns, depth * tile.columns
        is_scattered = is_transposed = False

    looped = [] if loop is None else loop.views
    batch, strides = coalesce(out.shape[:batch_rank], [v.strides[:batch_rank] for v in (x, y, out, *looped)])
    is_plain = len(row_shape) == 1 and not batch
    tile, unit_rows = _unit(plan, tile, math.prod(batch) * panels, m, n * depth if is_plain else None)
    reading = Reading.TRANSPOSED if is_transposed else Reading.DIRECT
    gains_from_packing = is_scattered or y.dtype.is_half  # halves are then converted once
    if gains_from_packing and not is_transposed and (type(m) is not int or min(m, unit_rows) > 4 * tile.rows):
        reading = Reading.PACKED
    walks = [
        walk(plan, row_shape, x.strides[batch_rank:last]),
        walk(plan, depth_shape, x.strides[last:-1]),
        y_walk,
        walk(plan, row_shape, out.strides[batch_rank:-1]),
    ]
    tables = [way for way in walks if type(way) is View]
    sizes = [*batch, m, n, depth, unit_rows, panel_pitch, y.strides[-1] if is_transposed else 1]
    sizes += [*sum(strides[:3], []), *(way for way in walks if not isinstance(way, View))]
    work = math.prod(batch) * m * panels * tile.vectors * (depth + 2)
    views, outputs, overlays, epilogue = [x, y, out, *tables], [2], [], None
    if loop is not None:
        slot = [view.buffer for view in looped].index(out.buffer)
        views = [x, y, looped[-1], *looped[:slot], looped[-1], *looped[slot + 1 :]]  # `out` never exists
        outputs = [at for at, view in enumerate(views) if any(view is place for _, place in loop.stores)]
        overlays = [pair for pair in loop.overlays() if pair[1] not in (x.buffer, y.buffer, out.buffer)]
        sizes += [*batch, m, n, *(s for v, of in zip(looped, strides[3:]) for s in (*of, *v.strides[-2:]))]
        sizes, work, epilogue = sizes + loop.numbers, work + cycles(loop), (loop.body, slot)
    options = TileOptions(
        x.dtype,
        out.dtype,
        len(batch),
        tile,
        reading,
        whole_vectors=_whole_vectors(plan, tile, n),
        tabled=tuple(type(way) is View for way in walks),
        broadcast=same(x.strides[-1], 0),
        whole_depth=whole_depth,
        epilogue=epilogue,
        in_pairs=in_pairs,
    )
    split = None
    if whole_depth:
        split = Split(whole_depth, DEPTH, panels * chunks(m, unit_rows), _pitches(views, 0, 1))
    elif is_plain and not tables:
        pitches = _pitches(views, batch_rank, unit_rows)
        split = Split(m, unit_rows, panels, [pitches[0], 0, *pitches[2:]])  # every row reads all of `y`
    units = math.prod(batch) * chunks(m, unit_rows) * panels
    plan.launch(multiply_tiles, (options,), views, sizes, units, work, outputs, split, overlays)


def _whole_vectors(plan: Plan, tile: RegisterTile, n: Size) -> int:
    whole = ((n - 1) % tile.columns + 1) // tile.width if type(n) is int else 0
    return whole if plan.exact_sizes or whole == tile.vectors else 0


def _pitches(views: Sequence[View], axis: int, count: int) -> list[int]:
    return [row_pitch(view.offset, view.shape[axis:], view.strides[axis:]) * count for view in views]


def _is_scattered(pitch: Size | View, dtype: DType, width: int) -> bool:
    """Whether rows this far apart would straddle cache lines, crowd a few of its sets, or span too many pages."""
    if type(pitch) is not int:
        return True
    straddles = pitch > width and pitch % width != 0
    return straddles or pitch * dtype.itemsize % (_PAGE // 4) == 0 or abs(pitch) > _PAGE // 4


def _in_panels(plan: Plan, y: View, columns: int) -> View:
    """A copy of `y` in which each run of `columns` columns is a dense matrix, one after the other."""
    (depth, n), whole = y.shape, y.shape[1] // columns

    def pack() -> View:
        panels = plan.empty((chunks(n, columns), depth, columns), y.dtype)
        source = replace(y, shape=(whole, depth, columns), strides=(columns * y.strides[1], *y.strides))
        if whole:
            plan.copy(panels.windowed([(0, whole, 1), (0, depth, 1), (0, columns, 1)]), source)
        if rest := n - whole * columns:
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

    shapes = itertools.product(range(1, _MOST_TILE_ROWS + 1), range(1, widest + 1))
    return min((shape for shape in shapes if (shape[0] + 1) * shape[1] + 1 <= registers), key=cost)


def _unit(
    plan: Plan, tile: RegisterTile, strips: Size, m: Size, y_size: Size | None
) -> tuple[RegisterTile, int]:
    """The rows in a unit of work, of which there are `strips` side by side. `y_size` is given for one matrix."""
    if y_size is not None and plan.exact_sizes and known(m > 4 * TILE) and known(y_size <= DEPTH * DEPTH):
        rows = 1 << (tile.rows.bit_length() - 1)
        return tile._replace(rows=rows), TILE // 2  # units that end where the tiles of row tiling do
    if type(m) is not int or type(strips) is not int or not m * strips:
        return tile, MOST_UNIT_ROWS // 2 // tile.rows * tile.rows
    shared = support().threads * (_UNITS_PER_THREAD if m * strips > 16 * tile.rows else 1)
    units = max(chunks(m, MOST_UNIT_ROWS), chunks(shared, strips))
    return tile, chunks(chunks(m, units), tile.rows) * tile.rows
