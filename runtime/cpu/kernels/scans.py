"""Running results along one axis. Elements join strictly in order; vectors lie across the later axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ...dtypes import DType, float32, float64
from ...fusion.plan import Plan
from ...fusion.views import View, chunks
from ..assembly import Index, Lanes
from ..kernel import Kernel

# `step(b, so_far, *elements)` gives the next result. The first result is the last operand's first element.
Step = Callable[..., Lanes]


def scan(
    plan: Plan, out: View, views: Sequence[View], axis: int, reverse: bool, step: Step, wide: bool
) -> None:
    """With `wide`, float32 is carried as float64, so that rounding errors do not pile up."""
    outer, inner = math.prod(out.shape[:axis]), math.prod(out.shape[axis + 1 :])
    carried = float64 if wide and out.dtype is float32 else out.dtype
    width = 1 if type(inner) is int and inner == 1 else plan.target.lanes(carried)
    options = out.dtype, carried, len(views), width, reverse, step
    buffers = [*[plan.dense(view) for view in views], out]
    plan.launch(_scan, options, buffers, [out.shape[axis], inner], outer * chunks(inner, width), out.size)


def _scan(k: Kernel, dtype: DType, carried: DType, count: int, width: int, reverse: bool, step: Step) -> None:
    *sources, target = k.buffers(*[dtype] * (count + 1))
    length, inner = k.sizes
    with k.when(length > 0), k.loop(k.begin, k.end) as unit:
        outer, column = k.unravel(unit.index, [None, chunks(inner, width)])
        column = column * width
        mask = None if width == 1 else k.first_lanes(inner - column, width)

        def offset(position: Index) -> Index:
            return (outer * length + (length - 1 - position if reverse else position)) * inner + column

        first = (sources[-1] + offset(0)).load(width, mask)
        (target + offset(0)).store(first, mask)
        with k.loop(1, length, 1, [first.to(carried)]) as loop:
            at = offset(loop.index)
            elements = [(source + at).load(width, mask).to(carried) for source in sources]
            loop.values = [step(k, loop.values[0], *elements)]
            (target + at).store(loop.values[0].to(dtype), mask)
