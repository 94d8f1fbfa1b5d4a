"""Several axes walked as one, in row-major order: by a stride where they merge, else by a table."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from ...dtypes import int64
from ...ir.symbolic import Shape, Size
from ...plan.plan import Plan
from ...plan.views import View, coalesce, dense_strides, dot
from ..assembly import Index, Lanes
from ..kernel import CpuKernel


def walk(plan: Plan, shape: Shape, strides: Shape) -> Size | View:
    """A stride to pass among a launch's sizes, or a table to pass among its views."""
    sizes, (steps,) = coalesce(shape, [strides])
    if len(sizes) <= 1:
        return steps[0] if steps else 0
    table = plan.empty(tuple(sizes), int64)
    plan.launch(_offsets, (len(sizes),), [table], [*sizes, *steps], sizes[0], table.size // 2, [0])
    return table


def take_walk(k: CpuKernel, tabled: bool) -> Callable[[Index], Index]:
    """The offset of each position, from the launch's next buffer or its next size."""
    if tabled:
        (table,) = k.buffers(int64)
        return lambda position: (table + position).load()
    (stride,) = k.take_sizes(1)
    return lambda position: dot([position], [stride])


def _offsets(k: CpuKernel, rank: int) -> None:
    (table,) = k.buffers(int64)
    shape, strides, width = k.take_sizes(rank), k.take_sizes(rank), k.target.lanes(int64)
    ramp = k.lane_numbers(width) * k.index(strides[-1]).spread(width)
    with contextlib.ExitStack() as nest:
        bounds: list[tuple[Index, Index]] = [(k.begin, k.end), *((0, size) for size in shape[1:-1])]
        place = [nest.enter_context(k.loop(*pair)).index for pair in bounds]
        line = table + dot(place, dense_strides(tuple(shape)))

        def write(at: Index, _: list[Lanes]) -> list[Lanes]:
            (line + at).store(k.index(dot([*place, at], strides)).spread(width) + ramp, k.mask)
            return []

        k.sweep(0, shape[-1], width, shape[-1], write)
