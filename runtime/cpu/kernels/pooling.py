"""Reductions over windows of an image, with vectors along the channels.

A window is folded axis by axis: along each row in order, then the rows' results in order, and so on.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence

from ...dtypes import DType, int32
from ...ir.symbolic import greatest, same
from ...ops.movement import inverse_permutation
from ...plan.plan import Plan
from ...plan.views import View, dense_strides, dot
from ...plan.windows import Windows, merged
from ..assembly import Index, Lanes
from ..kernel import CpuKernel


def pool(
    mode: str,
    plan: Plan,
    out: View,
    x: View,
    places: View | None = None,
    *,
    windows: tuple[Windows, ...],
    channels_last: bool,
) -> View | None:
    """The modes are "sum", "max", "argmax", and two sums that `places` filters.

    A place is the row-major number of a position, and tensors of them always have their channels last.
    "pick" keeps the element whose place stands at the result's position; "route" keeps the elements at whose
    positions the result's place stands.
    """
    order = range(len(x.shape)) if channels_last else (0, *range(2, len(x.shape)), 1)
    was_channels_last = same(x.strides[order[-1]], 1) or same(x.strides[order[-1]], 0)
    x = plan.dense(x.transposed(order))
    result = out if mode == "argmax" else out.transposed(order)
    target = result if result.is_dense else plan.empty(result.shape, out.dtype)
    views = [x, target] if places is None else [x, target, plan.dense(places)]
    sizes = [*x.shape[1:], *(number for along in windows for number in along)]
    span = math.prod((w.stop - w.start) // greatest(w.divisor, 1) + 1 for w in windows)
    options = x.dtype, len(windows), mode
    plan.launch(_pool, options, views, sizes, result.shape[0] * result.shape[1], out.size * span // 4)
    if target is result:
        return None
    images = target.transposed(inverse_permutation(tuple(order)))
    if plan.takes_any_layout and was_channels_last:
        return images
    plan.copy(out, images)
    return None


def _bounds(k: CpuKernel, windows: Sequence[Index], number: Index, size: Index) -> tuple[Lanes, Lanes]:
    _, step, *edges, divisor = windows
    # Division rounds negative numbers up, which the clipping hides.
    start, stop = ((k.index(number) * step + edge) // divisor for edge in edges)
    return k.intrinsic("smax", start, 0), k.intrinsic("smin", stop, size)


def _pool(k: CpuKernel, dtype: DType, rank: int, mode: str) -> None:
    x, out = k.buffers(dtype, int32 if mode == "argmax" else dtype)
    places = k.buffers(int32)[0] if mode in ("pick", "route") else None
    sizes, (channels,) = k.take_sizes(rank), k.take_sizes(1)
    windows = [k.take_sizes(len(Windows._fields)) for _ in range(rank)]
    totals, width = [total for total, *_ in windows], k.target.lanes(dtype)
    empty = [k.constant(-math.inf if mode in ("max", "argmax") else 0, dtype, width)]
    if mode == "argmax":
        empty.append(k.constant(-1, int32, width))
    pitches, out_pitches = dense_strides(tuple(sizes)), dense_strides(tuple(totals))
    plane, out_plane = math.prod(sizes), math.prod(totals)

    def in_lanes(place: Index) -> Lanes:
        return k.index(place).to(int32).spread(width)

    def element(place: Index, at: Index) -> list[Lanes]:
        offset = (image * plane + place) * channels + at
        value = (x + offset).load(width, k.mask)
        if places is None:
            return [value, in_lanes(place)] if mode == "argmax" else [value]
        where, wanted = (offset, out_place) if mode == "route" else (out_offset + at, place)
        return [k.select((places + where).load(width, k.mask).equals(in_lanes(wanted)), value, 0)]

    def fold(position: Sequence[Index], at: Index) -> list[Lanes]:
        if len(position) == rank:
            return element(dot(position, pitches), at)
        start, stop = bounds[len(position)]
        with k.loop(start, stop, 1, empty) as step:
            step.values = merged(k, mode, step.values, fold([*position, step.index], at))
        return step.values

    def vector(at: Index, _: list[Lanes]) -> list[Lanes]:
        (out + (out_offset + at)).store(fold([], at)[-1], k.mask)
        return []

    with contextlib.ExitStack() as nest:
        image, *numbers = k.unravel(nest.enter_context(k.loop(k.begin, k.end)).index, [k.end, totals[0]])
        bounds = []
        for axis in range(rank):
            if axis:
                numbers.append(nest.enter_context(k.loop(0, totals[axis])).index)
            bounds.append(_bounds(k, windows[axis], numbers[axis], sizes[axis]))
        out_place = dot(numbers, out_pitches)
        out_offset = (image * out_plane + out_place) * channels
        k.sweep(0, channels, width, channels, vector)
