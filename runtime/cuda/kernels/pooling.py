"""Reductions over windows of an image, in the modes and the order of `cpu.kernels.pooling`."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...dtypes import DType, int32
from ...plan.plan import Plan
from ...plan.views import View, dense_strides, dot
from ...plan.windows import Windows, merged
from ..source import CudaKernel, Index, Scalar


def pool(
    mode: str,
    plan: Plan,
    out: View,
    x: View,
    places: View | None = None,
    *,
    windows: tuple[Windows, ...],
    channels_last: bool,
) -> None:
    """The kernel sees `[image, channel, *position]`, and its threads go in the order of the result's memory."""
    rank = len(windows)
    to_front = (0, rank + 1, *range(1, rank + 1))
    result_has_channels_last = channels_last or mode == "argmax"
    views = [x.transposed(to_front) if channels_last else x]
    if places is not None:
        views.append(places.transposed(to_front))
    sizes = [*views[0].shape[1:], *(number for along in windows for number in along)]
    sizes += [stride for view in views for stride in view.strides]
    plan.launch(_pool, (x.dtype, rank, mode, result_has_channels_last), [out, *views], sizes, out.size, 0)


def _pool(k: CudaKernel, dtype: DType, rank: int, mode: str, channels_last: bool) -> None:
    out, x = k.buffers(int32 if mode == "argmax" else dtype, dtype)
    places = k.buffers(int32)[0] if mode in ("pick", "route") else None
    channels, *sizes = k.take_sizes(rank + 1)
    windows = [k.take_sizes(len(Windows._fields)) for _ in range(rank)]
    strides, place_strides = k.take_sizes(rank + 2), k.take_sizes(rank + 2)
    totals = [total for total, *_ in windows]
    k.skip_surplus_threads()
    if channels_last:
        image, *numbers, channel = k.unravel(k.unit, [k.units, *totals, channels])
    else:
        image, channel, *numbers = k.unravel(k.unit, [k.units, channels, *totals])
    empty = [k.constant(-math.inf if mode in ("max", "argmax") else 0, dtype)]
    if mode == "argmax":
        empty.append(k.constant(-1, int32))

    def place_of(position: Sequence[Index], shape: Sequence[Index]) -> Scalar:
        return k.index(dot(position, dense_strides(tuple(shape)))).to(int32)

    def element(position: Sequence[Index]) -> list[Scalar]:
        value = x[dot([image, channel, *position], strides)]
        if places is None:
            return [value, place_of(position, sizes)] if mode == "argmax" else [value]
        where, wanted = (position, (numbers, totals)) if mode == "route" else (numbers, (position, sizes))
        return [
            k.select(places[dot([image, channel, *where], place_strides)].equals(place_of(*wanted)), value, 0)
        ]

    def fold(position: Sequence[Index]) -> list[Scalar]:
        axis = len(position)
        if axis == rank:
            return element(position)
        _, stride, *edges, divisor = windows[axis]
        # Division rounds negative numbers up, which the clipping hides.
        start, stop = ((numbers[axis] * stride + edge) // divisor for edge in edges)
        with k.loop(k.intrinsic("smax", start, 0), k.least(stop, sizes[axis]), 1, empty) as step:
            step.values = merged(k, mode, step.values, fold([*position, step.index]))
        return step.values

    out[k.unit] = fold([])[-1]
