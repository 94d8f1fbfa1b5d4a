"""Moving elements between layouts. A transposing copy goes by square tiles, shuffled in registers."""

from __future__ import annotations

import math
from dataclasses import replace

from ...dtypes import DType, int16, int64
from ...ir.symbolic import same
from ...plan.loops import Fused
from ...plan.plan import Plan
from ...plan.splits import Split
from ...plan.views import View, chunks, coalesce, dot
from ..assembly import Lanes
from ..kernel import CpuKernel


def plan_copy(plan: Plan, target: View, source: View) -> None:
    shape, (reads, writes) = coalesce(target.shape, [source.strides, target.strides])
    across = [axis for axis, stride in enumerate(reads[:-1]) if same(stride, 1)]
    tile = plan.target.lanes(target.dtype)
    if across and same(writes[-1], 1) and not same(reads[-1], 0) and target.dtype.itemsize in (2, 4, 8):
        order = [axis for axis in range(len(shape) - 1) if axis != across[0]] + [across[0], len(shape) - 1]
        shape, reads, writes = ([sizes[axis] for axis in order] for sizes in (shape, reads, writes))
        if target.dtype.is_half and source.dtype is target.dtype and plan.target.has("avx512bw"):
            tile *= 2  # whole cache lines
        units = math.prod(shape[:-2]) * chunks(shape[-2], tile)
        dtypes = source.dtype, target.dtype
        if source.dtype is target.dtype and (target.dtype.is_half or target.dtype.is_complex):
            dtypes = (int16, int16) if target.dtype.is_half else (int64, int64)  # moved as their bits
        options = dtypes, len(shape), tile
        split = None
        if len(shape) > 2 and plan.splits(*shape):
            walks = [
                replace(view, shape=tuple(shape), strides=tuple(of))
                for view, of in ((source, reads), (target, writes))
            ]
            split = Split(tuple(shape[:-2]), 1, chunks(shape[-2], tile), walks)
        sizes = [*shape, *reads, *writes]
        plan.launch(_transpose, options, [source, target], sizes, units, target.size // 2, [1], split)
        return
    fused = Fused(target.shape)
    fused.stores.append((fused.load(source), target))
    plan.loop(fused)


def transposed(lines: list[Lanes]) -> list[Lanes]:
    """The columns of a square of vectors."""
    size, half = len(lines), len(lines) // 2
    low = [lane for i in range(half) for lane in (i, size + i)]
    for _ in range(size.bit_length() - 1):
        pairs = zip(lines[:half], lines[half:])
        lines = [a.shuffle([lane + shift for lane in low], b) for a, b in pairs for shift in (0, half)]
    return lines


def _transpose(k: CpuKernel, dtypes: tuple[DType, DType], rank: int, tile: int) -> None:
    source, target = k.buffers(*dtypes)
    shape, reads, writes = (k.take_sizes(rank) for _ in range(3))
    rows, columns = shape[-2:]
    even_rows, even_columns = (type(size) is int and size % tile == 0 for size in (rows, columns))
    with k.loop(k.begin, k.end) as unit:
        *batch, row = k.unravel(unit.index, [*shape[:-2], chunks(rows, tile)])
        row = row * tile
        source, target = source + (dot(batch, reads) + row), target + dot(batch, writes)
        row_mask = None if even_rows else k.first_lanes(rows - row, tile)
        with k.loop(0, columns, tile) as column:
            at = column.index
            column_mask = None if even_columns else k.first_lanes(columns - at, tile)
            # Past an edge, the last line stands in. Stores go last line first, so the real one is written last.
            picks = [at + i if even_columns else k.least(at + i, columns - 1) for i in range(tile)]
            lines = [(source + pick * reads[-1]).load(tile, row_mask) for pick in picks]
            lines = transposed(lines)
            for i in reversed(range(tile)):
                line = row + i if even_rows else k.least(row + i, rows - 1)
                (target + (line * writes[-2] + at)).store(lines[i], column_mask)
