"""Running results along one axis, in the order that `plan.loops.Scan` gives. Vectors lie across the later axes."""

from __future__ import annotations

import math

from ...dtypes import DType, computed
from ...plan.loops import SCAN_BLOCK, Scan
from ...plan.plan import Plan
from ...plan.views import View, chunks
from ..assembly import Index, Lanes
from ..kernel import CpuKernel


def scan(how: Scan, plan: Plan, out: View, *views: View, axis: int, reverse: bool) -> None:
    outer, inner = math.prod(out.shape[:axis]), math.prod(out.shape[axis + 1 :])
    width = 1 if type(inner) is int and inner == 1 else plan.target.lanes(how.carried(out.dtype))
    options = out.dtype, len(views), width, reverse, how
    buffers = [*[plan.dense(view) for view in views], out]
    plan.launch(_scan, options, buffers, [out.shape[axis], inner], outer * chunks(inner, width), out.size)


def _scan(k: CpuKernel, dtype: DType, count: int, width: int, reverse: bool, how: Scan) -> None:
    *sources, target = k.buffers(*[dtype] * (count + 1))
    (length, inner), carried = k.sizes, how.carried(dtype)
    with k.when(length > 0), k.loop(k.begin, k.end) as unit:
        outer, column = k.unravel(unit.index, [k.end, chunks(inner, width)])
        column = column * width
        mask = None if width == 1 else k.first_lanes(inner - column, width)

        def offset(position: Index) -> Index:
            return (outer * length + (length - 1 - position if reverse else position)) * inner + column

        def elements(position: Index) -> list[Lanes]:
            return [(source + offset(position)).load(width, mask).to(carried) for source in sources]

        def store(position: Index, result: Lanes) -> None:
            (target + offset(position)).store(result.to(computed(dtype)), mask)

        first = how.write(k, 0, k.least(length, SCAN_BLOCK) if how.in_blocks else length, elements, store)
        if how.in_blocks:
            with k.loop(SCAN_BLOCK, length, SCAN_BLOCK, [first]) as block:
                stop = k.least(block.index + SCAN_BLOCK, length)
                block.values = [how.write(k, block.index, stop, elements, store, block.values[0])]
