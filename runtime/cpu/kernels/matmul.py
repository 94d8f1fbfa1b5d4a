"""Matrix products in register tiles.

An entry is a chain of fused multiply-adds over ascending `k` within blocks of `DEPTH`, and the blocks add in
order. Tile sizes, packing and threads therefore change no bit.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from types import SimpleNamespace

from ...dtypes import DType
from ...fusion.loops import Reducer
from ...fusion.plan import TILE, Plan, Split, row_pitch
from ...fusion.views import View, chunks, coalesce, dot
from ...ir.symbolic import Size, known, same
from ..assembly import Index, Lanes, Pointer
from ..kernel import Kernel
from .loops import combine_blocks
from .walks import take_walk, walk

DEPTH = 256
_TILES_PER_UNIT = 24
_PAGE = 4096
_IN_ORDER = Reducer(SimpleNamespace(emit=lambda b, x, y: x + y), lambda dtype: -0.0)


def matmul(plan: Plan, out: View, x: View, y: View) -> None:
    """`out = x @ y`, for operands with equal batch axes. The rows of `out` are dense."""
    swap = (*range(len(out.shape) - 2), len(out.shape) - 1, len(out.shape) - 2)
    if same(out.shape[-1], 1) and same(x.strides[-2], 1) and same(out.strides[-2], 1):
        # Vectors then run along the long side.
        out, x, y = out.transposed(swap), y.transposed(swap), x.transposed(swap)
    if not (same(y.strides[-1], 1) or same(y.shape[-1], 1)):
        y = plan.copied(y)
    batch = len(out.shape) - 2
    x = replace(x, shape=(*x.shape, y.shape[-1]), strides=(*x.strides, 0))
    if not batch and _is_long_sum(plan, *x.shape) and out.is_dense:
        return _contract_by_blocks(plan, out, x, y)
    contract(plan, out, x, y, batch)


def _is_long_sum(plan: Plan, m: Size, depth: Size, n: Size) -> bool:
    """A small result of many terms, such as a weight's gradient over a large batch."""
    fixed = plan.exact_sizes and all(type(size) is int for size in (m, depth, n))
    return fixed and depth > 4 * DEPTH and 0 < m * n <= DEPTH * DEPTH // 2


def _contract_by_blocks(plan: Plan, out: View, x: View, y: View) -> None:
    """Each block of the sum is work of its own, which reads its terms once and can be part of a band."""
    m, depth, n = x.shape
    blocks = chunks(depth, DEPTH)
    partials = plan.empty((blocks, m, n), out.dtype)
    x = replace(x, shape=(blocks, m, DEPTH, n), strides=(DEPTH * x.strides[1], *x.strides))
    y = replace(y, shape=(blocks, DEPTH, n), strides=(DEPTH * y.strides[0], *y.strides))
    contract(plan, partials, x, y, 1, whole_depth=depth)
    combine_blocks(plan, out, partials, (1, blocks, m * n), _IN_ORDER)


def contract(plan: Plan, out: View, x: View, y: View, batch_rank: int, whole_depth: int = 0) -> None:
    """`out[*batch, *row, n]` is the sum of `x[*batch, *row, *k, n] * y[*batch, *k, n]` over `k`, row-major.

    The last axis is dense in `out` and `y`. In `x` it is dense or broadcast. The other strides are free and
    may overlap, so the patches of a convolution are just a view. With `whole_depth`, the batch is the blocks of one
    sum of that length, so the last may be short.
    """
    last, n = len(out.shape) - 1, out.shape[-1]
    row_shape, depth_shape = out.shape[batch_rank:-1], y.shape[batch_rank:-1]
    m, depth = math.prod(row_shape), math.prod(depth_shape)
    batch, strides = coalesce(out.shape[:batch_rank], [view.strides[:batch_rank] for view in (x, y, out)])
    walks = [
        walk(plan, row_shape, x.strides[batch_rank:last]),
        walk(plan, depth_shape, x.strides[last:-1]),
        walk(plan, depth_shape, y.strides[batch_rank:-1]),
        walk(plan, row_shape, out.strides[batch_rank:-1]),
    ]
    rows, vectors, width = _tile(plan, out.dtype, m, n)
    panels = chunks(n, vectors * width)
    tiles = _TILES_PER_UNIT
    if all(type(size) is int for size in (m, n, *batch)) and 0 < math.prod(batch) * panels < 4:
        tiles = max(1, min(tiles, chunks(chunks(m, rows), 4)))  # enough units for the threads to share
    is_plain = len(row_shape) == 1 and not batch
    if is_plain and plan.exact_sizes and known(m > 4 * TILE) and known(n * depth <= DEPTH * DEPTH):
        rows = 1 << (rows.bit_length() - 1)  # units that end where a band's tiles do
        tiles = TILE // 2 // rows
    pitch = walks[2]
    scattered = (
        type(pitch) is not int or pitch * out.dtype.itemsize % (_PAGE // 4) == 0 or abs(pitch) > _PAGE // 4
    )
    packed = scattered and (type(m) is not int or min(m, tiles * rows) > 4 * rows)
    even = type(n) is int and n % (vectors * width) == 0
    tabled = tuple(type(way) is View for way in walks)
    views = [x, y, out, *(way for way in walks if type(way) is View)]
    sizes = [*batch, m, n, depth, tiles * rows, *sum(strides, [])]
    sizes += [way for way in walks if type(way) is not View]
    units = math.prod(batch) * chunks(m, tiles * rows) * panels
    work = math.prod(batch) * m * panels * vectors * (depth + 2)
    options = (
        out.dtype,
        len(batch),
        (rows, vectors, width),
        packed,
        even,
        tabled,
        same(x.strides[-1], 0),
        whole_depth,
    )
    split = None
    if whole_depth or (is_plain and not any(tabled)):
        step, extent = (DEPTH, whole_depth) if whole_depth else (tiles * rows, m)
        axis, count = (0, 1) if whole_depth else (batch_rank, step)
        pitches = [row_pitch(v.offset, v.shape[axis:], v.strides[axis:]) * count for v in (x, y, out)]
        pitches[1] *= bool(whole_depth)  # every row reads all of `y`
        split = Split(extent, step, panels * (chunks(m, tiles * rows) if whole_depth else 1), pitches)
    plan.launch(_contract, options, views, sizes, units, work, [2], split)


def _tile(plan: Plan, dtype: DType, m: Size, n: Size) -> tuple[int, int, int]:
    """Rows, vectors and lanes of the tile that wastes least at the edges."""
    width, registers = plan.target.lanes(dtype), plan.target.registers
    vectors = 4 if registers == 32 else 2
    if type(n) is int:
        width = min(width, 4) if n <= 4 else width
        needed = max(chunks(n, width), 1)
        vectors = min(range(vectors, 0, -1), key=lambda v: chunks(needed, v) * (v + 0.4))
    rows = min((registers - vectors - 2) // vectors, 6 if vectors > 2 else 8)
    if type(m) is int and (plan.exact_sizes or m <= 4):
        rows = min(range(rows, 0, -1), key=lambda r: chunks(m, r) * (max(r * vectors, 8) + 1) + r / 100)
    return rows, vectors, width


def _contract(
    k: Kernel,
    dtype: DType,
    rank: int,
    tile_shape: tuple[int, int, int],
    packed: bool,
    even: bool,
    tabled: tuple[bool, ...],
    broadcast: bool,
    whole_depth: int,
) -> None:
    x, y, out = k.buffers(dtype, dtype, dtype)
    batch, (m, n, depth, unit_rows) = k.take_sizes(rank), k.take_sizes(4)
    x_strides, y_strides, out_strides = (k.take_sizes(rank) for _ in range(3))
    x_row, x_step, y_step, out_row = (take_walk(k, table) for table in tabled)
    rows, vectors, width = tile_shape
    panel_width = vectors * width
    pack = k.stack(dtype, DEPTH * panel_width) if packed else None
    one_block = type(depth) is int and depth <= DEPTH
    even_rows = type(m) is int and m % rows == 0

    def load_line(line: Pointer, masks: Sequence[Lanes | None]) -> list[Lanes]:
        return [(line + v * width).load(width, mask) for v, mask in enumerate(masks)]

    def multiply(lines: list[Pointer], first: Index, count: Index) -> list[Lanes]:
        with k.loop(0, count, 1, [k.constant(0, dtype, width)] * (rows * vectors)) as step:
            if pack is not None:
                right = load_line(pack + step.index * panel_width, [None] * vectors)
            else:
                right = load_line(y + y_step(first + step.index), masks)
            along = x_step(first + step.index)
            for row, line in enumerate(lines):
                place = line + along
                left = [place.load().spread(width)] * vectors if broadcast else load_line(place, masks)
                for v in range(vectors):
                    step.values[row * vectors + v] = k.fma(left[v], right[v], step.values[row * vectors + v])
        return step.values

    with k.loop(k.begin, k.end) as unit:
        *place, top, column = k.unravel(unit.index, [*batch, chunks(m, unit_rows), chunks(n, panel_width)])
        top, column = top * unit_rows, column * panel_width
        x = x + (dot(place, x_strides) + (0 if broadcast else column))
        y, out = y + (dot(place, y_strides) + column), out + (dot(place, out_strides) + column)
        masks = [None if even else k.first_lanes(n - column - v * width, width) for v in range(vectors)]
        # One block runs even when there is nothing to add, and writes the zeros.
        blocks_end = max(depth, 1) if type(depth) is int else k.intrinsic("smax", depth, 1)
        with k.loop(0, blocks_end, DEPTH) as block:
            count = k.least(whole_depth - place[0] * DEPTH if whole_depth else depth - block.index, DEPTH)
            if pack is not None:
                with k.loop(0, count) as line:
                    for v, value in enumerate(load_line(y + y_step(block.index + line.index), masks)):
                        (pack + (line.index * panel_width + v * width)).store(value)
            with k.loop(top, k.least(top + unit_rows, m), rows) as tile:
                # Past the last row, that row is computed again and written again with the same values.
                picks = [tile.index + r if even_rows else k.least(tile.index + r, m - 1) for r in range(rows)]
                totals = multiply([x + x_row(r) for r in picks], block.index, count)
                lines = [out + out_row(r) for r in picks]
                if not one_block:
                    with k.when(block.index > 0, totals) as later:
                        earlier = [value for line in lines for value in load_line(line, masks)]
                        later.values = [a + b for a, b in zip(earlier, totals)]
                    totals = later.values
                for at, total in enumerate(totals):
                    (lines[at // vectors] + at % vectors * width).store(total, masks[at % vectors])
