"""Convolutions in which each channel has one small filter of its own, with vectors across the channels.

A few neighbouring results are summed at once, so an element is loaded once for all the taps in a row that meet it.
Beyond the edges the kernel reads zeros, so the images need no padded copy. The bits are those of `contract`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ...dtypes import DType, computed
from ...ir.symbolic import Size, same
from ...plan.loops import Fused, LoopBody
from ...plan.plan import Plan
from ...plan.views import View, chunks, dot
from ..assembly import Index, Lanes, Pointer
from ..kernel import CpuKernel
from .loops import VectorBody, cycles

_MOST_TAPS = 15  # along an axis, so that a filter is within one block of a sum


class _Row(NamedTuple):
    """Result `i` of the `results` in registers meets tap `j` at `i * stride + j * step`."""

    results: int
    taps: int
    stride: int
    step: int


def takes(filters: View) -> bool:
    _, outputs, inputs, *taps = filters.shape
    is_small = all(type(size) is int and size <= _MOST_TAPS for size in taps)
    return same(outputs, 1) and same(inputs, 1) and len(taps) <= 2 and is_small


def pixels(images: View) -> View:
    """`[image, group, 1, *position]` as `[image, row, column, group]`."""
    view = images.transposed((0, 2, 3, 1) if len(images.shape) == 4 else (0, 3, 4, 1))
    return replace(
        view, strides=tuple(0 if same(n, 1) else step for n, step in zip(view.shape, view.strides))
    )


def slide(
    plan: Plan,
    out: View,
    x: View,
    filters: View,
    firsts: Sequence[Size],
    strides: Sequence[int],
    steps: Sequence[int],
    loop: Fused | None = None,
) -> None:
    """Along each axis, result `i` and tap `j` meet `x` at `first + i * stride + j * step`. Groups lie side by side.

    With `loop`, which is over `pixels` and loads `out`, only the loop's results are written.
    """
    out, x, filters = (
        pixels(out),
        pixels(x),
        pixels(filters.transposed((1, 0, *range(2, len(filters.shape))))),
    )
    (top, left), (row_stride, stride), (row_step, step) = (
        [0, *given][-2:] for given in (firsts, strides, steps)
    )
    if loop is None:
        loop = Fused(out.shape)
        loop.stores.append((loop.load(out), out))
    slot = [view.buffer for view in loop.loads].index(out.buffer)
    (batch, height, width, _), taps = out.shape, filters.shape[1:3]
    most = plan.target.registers // 4
    results = (
        chunks(width, chunks(width, most)) if plan.exact_sizes and type(width) is int and width > 0 else most
    )
    views = [x, filters, *loop.views]
    views[2 + slot] = views[-1]  # the product never exists
    sizes = [*x.shape[1:3], *x.strides[:3], taps[0], *filters.strides[1:3], top, left, row_stride, row_step]
    sizes += [*out.shape, *(stride for view in loop.views for stride in view.strides), *loop.numbers]
    options = x.dtype, _Row(results, int(taps[1]), int(stride), int(step)), loop.body, slot
    work = out.size * math.prod(taps) // plan.target.lanes(x.dtype) + cycles(loop)
    plan.launch(_slide, options, views, sizes, batch * height, work, range(2 + len(loop.loads), len(views)))


def _slide(k: CpuKernel, dtype: DType, row: _Row, spec: LoopBody, slot: int) -> None:
    """A unit is one row of results."""
    x, filters = k.buffers(dtype, dtype)
    rows, columns, image_pitch, row_pitch, pitch, tap_rows, *tap_pitches = k.take_sizes(8)
    top, left, row_stride, row_step = k.take_sizes(4)
    width = k.target.lanes(dtype)
    body = VectorBody(k, spec, 4, width)
    batch, height, length, channels = body.shape
    zeros, sums = k.stack(dtype, width), k.stack(computed(dtype), row.results * width)
    zero = k.constant(0, dtype, width)
    zeros.store(zero)

    def add_row(
        line: Pointer, first: Index, limit: Lanes, weights: Pointer, totals: list[Lanes]
    ) -> list[Lanes]:
        """`line` points at column `first`. Those outside 0 to `limit` are zero."""
        loaded: dict[int, Lanes] = {}
        for tap in range(row.taps):
            weight = (weights + dot([tap], tap_pitches[1:])).load(width, k.mask)
            for result in range(row.results):
                if (at := result * row.stride + tap * row.step) not in loaded:
                    place = (line + dot([at], [pitch])).where(k.index(first + at).is_below(limit), zeros)
                    loaded[at] = place.load(width, k.mask)
                totals[result] = k.fma(loaded[at], weight, totals[result])
        return totals

    def vector(channel: Index, _: list[Lanes]) -> list[Lanes]:
        first = left + run.index * row.stride
        with k.loop(0, tap_rows, 1, [zero] * row.results) as tap:
            line = k.index(top + dot([number, tap.index], [row_stride, row_step]))
            start = x + (dot([image, line, first], [image_pitch, row_pitch, pitch]) + channel)
            limit = k.select(line.is_below(rows), k.index(columns), 0)
            weights = filters + (dot([tap.index], tap_pitches) + channel)
            tap.values = add_row(start, first, limit, weights, list(tap.values))
        # The row that the next unit reads and this one does not
        coming = top + (number + 1) * row_stride + k.intrinsic("smax", k.index((tap_rows - 1) * row_step), 0)
        start = x + (dot([image, coming, first], [image_pitch, row_pitch, pitch]) + channel)
        for at in range(row.results * row.stride):
            (start + dot([at], [pitch])).prefetch(is_urgent=False)
        for result, total in enumerate(tap.values):
            (sums + result * width).store(total)
        body.pointers[slot], body.strides[slot] = sums + (0 - run.index * width - channel), [0, 0, width, 1]
        with k.loop(run.index, k.least(run.index + row.results, length)) as column:
            (body.pointers[-1] + dot([image, number + 1, column.index, channel], body.strides[-1])).prefetch(
                is_urgent=False
            )
            body.row([image, number, column.index])(channel)
        return []

    with k.loop(k.begin, k.end) as unit, k.loop(0, length, row.results) as run:
        image, number = k.unravel(unit.index, [batch, height])
        k.sweep(0, channels, width, channels, vector)
