"""Matrix products in register tiles.

An entry is a chain of fused multiply-adds over ascending `k` within blocks of `DEPTH`, and the blocks add in
order. Tile sizes, packing and threads therefore change no bit.
"""

from __future__ import annotations

import math

from ...dtypes import DType
from ...ir.symbolic import Size, same
from ..assembly import Index, Lanes, Pointer
from ..kernel import Kernel, chunks, dot
from ..plan import Plan, View, coalesce
from .copies import copied

DEPTH = 256
_TILES_PER_UNIT = 24
_PAGE = 4096


def matmul(plan: Plan, out: View, x: View, y: View) -> None:
    """`out = x @ y`, for operands with equal batch axes. The rows of `out` are dense."""
    swap = (*range(len(out.shape) - 2), len(out.shape) - 1, len(out.shape) - 2)
    if same(out.shape[-1], 1) and same(x.strides[-2], 1) and same(out.strides[-2], 1):
        out, x, y = (
            out.transposed(swap),
            y.transposed(swap),
            x.transposed(swap),
        )  # vectors along the long side
    if not (same(y.strides[-1], 1) or same(y.shape[-1], 1)):
        y = copied(plan, y)
    (m, depth), n = x.shape[-2:], y.shape[-1]
    batch, strides = coalesce(out.shape[:-2], [view.strides[:-2] for view in (x, y, out)])
    rows, vectors, width = _tile(plan, out.dtype, m, n)
    panels = chunks(n, vectors * width)
    tiles = _TILES_PER_UNIT
    if all(type(size) is int for size in (m, n, *batch)) and 0 < math.prod(batch) * panels < 4:
        tiles = max(1, min(tiles, chunks(chunks(m, rows), 4)))  # enough units for the threads to share
    pitch = y.strides[-2]
    scattered = (
        type(pitch) is not int or pitch * out.dtype.itemsize % (_PAGE // 4) == 0 or abs(pitch) > _PAGE // 4
    )
    packed = scattered and (type(m) is not int or min(m, tiles * rows) > 4 * rows)
    even = type(n) is int and n % (vectors * width) == 0
    sizes = [*batch, m, n, depth, tiles * rows, *strides[0], *x.strides[-2:], *strides[1], pitch]
    sizes += [*strides[2], out.strides[-2]]
    units = math.prod(batch) * chunks(m, tiles * rows) * panels
    work = math.prod(batch) * m * panels * vectors * (depth + 2)
    options = out.dtype, len(batch), rows, vectors, width, packed, even
    plan.launch(_matmul, options, [x, y, out], sizes, units, work)


def _tile(plan: Plan, dtype: DType, m: Size, n: Size) -> tuple[int, int, int]:
    """Rows, vectors and lanes of the tile that wastes least at the edges."""
    width, registers = plan.target.lanes(dtype), plan.target.registers
    vectors = 4 if registers == 32 else 2
    if type(n) is int:
        width = min(width, 4) if n <= 4 else width
        needed = max(chunks(n, width), 1)
        vectors = min(range(vectors, 0, -1), key=lambda v: chunks(needed, v) * (v + 0.4))
    rows = min((registers - vectors - 2) // vectors, 6 if vectors > 2 else 8)
    if type(m) is int and (plan.exact_sizes or m == 1):
        rows = min(range(rows, 0, -1), key=lambda r: chunks(m, r) * (max(r * vectors, 8) + 1) + r / 100)
    return rows, vectors, width


def _matmul(
    k: Kernel, dtype: DType, rank: int, rows: int, vectors: int, width: int, packed: bool, even: bool
) -> None:
    x, y, out = k.buffers(dtype, dtype, dtype)
    batch, (m, n, depth, unit_rows) = k.take_sizes(rank), k.take_sizes(4)
    x_strides, y_strides, out_strides = k.take_sizes(rank + 2), k.take_sizes(rank + 1), k.take_sizes(rank + 1)
    panel_width = vectors * width
    pack = k.stack(dtype, DEPTH * panel_width) if packed else None
    one_block = type(depth) is int and depth <= DEPTH
    even_rows = type(m) is int and m % rows == 0

    def load_line(line: Pointer, masks: list[Lanes | None]) -> list[Lanes]:
        return [(line + v * width).load(width, mask) for v, mask in enumerate(masks)]

    def multiply(lines: list[Pointer], panel: Pointer, count: Index) -> list[Lanes]:
        with k.loop(0, count, 1, [k.constant(0, dtype, width)] * (rows * vectors)) as step:
            pitch, live = (panel_width, [None] * vectors) if packed else (y_strides[-1], masks)
            right = load_line(panel + step.index * pitch, live)
            along = step.index * x_strides[-1]
            for row, line in enumerate(lines):
                left = (line + along).load().spread(width)
                for v in range(vectors):
                    step.values[row * vectors + v] = k.fma(left, right[v], step.values[row * vectors + v])
        return step.values

    with k.loop(k.begin, k.end) as unit:
        *place, top, column = k.unravel(unit.index, [*batch, chunks(m, unit_rows), chunks(n, panel_width)])
        top, column = top * unit_rows, column * panel_width
        x, y = x + dot(place, x_strides), y + (dot(place, y_strides) + column)
        out = out + (dot(place, out_strides) + column)
        masks = [None if even else k.first_lanes(n - column - v * width, width) for v in range(vectors)]
        # One block runs even when there is nothing to add, and writes the zeros.
        blocks_end = max(depth, 1) if type(depth) is int else k.intrinsic("smax", depth, 1)
        with k.loop(0, blocks_end, DEPTH) as block:
            count, panel = k.least(depth - block.index, DEPTH), y + block.index * y_strides[-1]
            if pack is not None:
                with k.loop(0, count) as line:
                    for v, value in enumerate(load_line(panel + line.index * y_strides[-1], masks)):
                        (pack + (line.index * panel_width + v * width)).store(value)
                panel = pack
            with k.loop(top, k.least(top + unit_rows, m), rows) as tile:
                # Past the last row, that row is computed again and written again with the same values.
                picks = [tile.index + r if even_rows else k.least(tile.index + r, m - 1) for r in range(rows)]
                totals = multiply([x + dot([r, block.index], x_strides[-2:]) for r in picks], panel, count)
                lines = [out + r * out_strides[-1] for r in picks]
                if not one_block:
                    with k.when(block.index > 0, totals) as later:
                        earlier = [value for line in lines for value in load_line(line, masks)]
                        later.values = [a + b for a, b in zip(earlier, totals)]
                    totals = later.values
                for at, total in enumerate(totals):
                    (lines[at // vectors] + at % vectors * width).store(total, masks[at % vectors])
