"""Convolution and pooling by gathering each window, for the cases that a framework's own ops do not cover."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from oarlock.eager import Tensor
from oarlock.runtime.dtypes import int32, int64
from oarlock.runtime.ir.symbolic import Shape, Size, greatest
from oarlock.runtime.ir.types import TensorType
from oarlock.runtime.ops import convolution, reductions
from oarlock.runtime.ops.convolution import image_parts, image_shape
from oarlock.runtime.ops.indexed import take
from oarlock.runtime.ops.movement import Span, reshape, transpose, whole, window
from oarlock.runtime.ops.pooling import Grid
from oarlock.runtime.ops.products import matmul, swap_last
from oarlock.runtime.ops.sources import iota
from oarlock.runtime.plan.patches import Geometry
from oarlock.runtime.plan.windows import Windows

from .elementwise import choose
from .table import Conversion, as_dtype, converts, table
from .target import Sides, Target


def laid_out(x: Tensor, was_last: bool, last: bool) -> Tensor:
    if was_last == last:
        return x
    return transpose(x, perm=(0, *range(2, x.ndim), 1) if last else (0, x.ndim - 1, *range(1, x.ndim - 1)))


def channels_first(shape: Shape, was_last: bool) -> Shape:
    return image_shape(*image_parts(shape, was_last), False)


def is_fixed(*runs: Sequence[Size]) -> bool:
    return all(type(number) is int for run in runs for number in run)


def cropped(x: Tensor, starts: Sequence[Size], sizes: Shape) -> Tensor:
    return window(x, window=(*whole(x._dims[:2]), *map(Span, starts, sizes)))


def transposed_reach(y: Tensor, weight: Tensor, geometry: Geometry) -> list[Size]:
    """The spatial sizes of a transposed convolution before its padding is cut off."""
    along = zip(y._dims[2:], weight._dims[2:], geometry.stride, geometry.dilation)
    return [(total - 1) * step + (taps - 1) * spacing + 1 for total, taps, step, spacing in along]


def _on_grid(parts: Sequence[Tensor], combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """From a `[window, element]` matrix for each axis, one such matrix for all axes together."""

    def joined(a: Tensor, b: Tensor) -> Tensor:
        (m, k), (n, j) = a._dims, b._dims
        both = combine(reshape(a, shape=(m, 1, k, 1)), reshape(b, shape=(1, n, 1, j)))
        return reshape(both, shape=(m * n, k * j))

    return functools.reduce(joined, parts)


def _places(g: Target, positions: Sequence[Tensor], sizes: Shape, inside: Sequence[Tensor]) -> Tensor:
    """Row-major places from positions along each axis. What is not `inside` gets the place after the last."""
    offsets = [along * g.tensor(math.prod(sizes[axis + 1 :])) for axis, along in enumerate(positions)]
    return choose(_on_grid(inside, Tensor.__and__), _on_grid(offsets, Tensor.__add__), math.prod(sizes))


def _gathered(g: Target, x: Tensor, places: Tensor, fill: float) -> Tensor:
    """`[batch, channel, window, element]`, from images with their channels first."""
    flat = reshape(x, shape=(*x._dims[:2], math.prod(x._dims[2:])))
    return take(g.padded(flat, [(0, 0), (0, 0), (0, 1)], fill), places, axis=2)


def tap_places(g: Target, sizes: Shape, totals: Shape, taps: Shape, geometry: Geometry) -> Tensor:
    model = g.tensor(0)
    positions = [
        iota.like(model, shape=(total, 1)) * step
        + iota.like(model, shape=(count,)) * spacing
        - g.tensor(before)
        for total, count, step, (before, _), spacing in zip(totals, taps, *geometry[:3])
    ]
    return _places(g, positions, sizes, [(at >= 0) & (at < g.tensor(n)) for at, n in zip(positions, sizes)])


def by_group(x: Tensor, groups: int, windows: Size, taps: Size) -> Tensor:
    """From `[batch, channel, window, tap]` to `[group, batch * window, channel in the group * tap]`."""
    batch, share = x._dims[0], x._dims[1] // groups
    split = transpose(reshape(x, shape=(batch, groups, share, windows, taps)), perm=(1, 0, 3, 2, 4))
    return reshape(split, shape=(groups, batch * windows, share * taps))


def from_groups(x: Tensor, batch: Size, channels: Size, windows: Size, taps: Size) -> Tensor:
    groups = x._dims[0]
    split = reshape(x, shape=(groups, batch, windows, channels // groups, taps))
    return reshape(transpose(split, perm=(1, 0, 3, 2, 4)), shape=(batch, channels, windows, taps))


def patches(g: Target, x: Tensor, totals: Shape, taps: Shape, geometry: Geometry) -> Tensor:
    places = tap_places(g, x._dims[2:], totals, taps, geometry)
    return by_group(_gathered(g, x, places, 0), geometry.groups, *places._dims)


@converts(convolution.correlate)
def _correlate(
    g: Target, out: TensorType, x: Tensor, y: Tensor, *, geometry: Geometry, shape: Shape
) -> Tensor:
    x, y = (laid_out(images, geometry.channels_last, False) for images in (x, y))
    rows = by_group(y, geometry.groups, math.prod(y._dims[2:]), 1)
    return reshape(matmul(swap_last(rows), patches(g, x, y._dims[2:], shape[2:], geometry)), shape=shape)


def _evenly_spaced(along: Windows) -> Windows | None:
    """The same windows with a divisor of 1, if they are all of one fixed length and a fixed step apart."""
    total, step, start, stop, divisor = along
    if (
        not is_fixed(along[1:])
        or step % divisor
        or start // divisor > 0
        or stop // divisor <= start // divisor
    ):
        return None
    return Windows(total, step // divisor, start // divisor, stop // divisor)


def _window_places(g: Target, grid: Grid, sizes: Shape) -> Tensor:
    positions, inside, model = [], [], g.tensor(0)
    for (total, step, start, stop, divisor), size in zip(grid, sizes):
        origins = iota.like(model, shape=(total, 1)) * g.tensor(step)
        first, end = ((origins + g.tensor(edge)) // g.tensor(divisor) for edge in (start, stop))
        longest = greatest((stop - start + divisor - 1) // divisor, 1)
        positions.append(at := first + iota.like(model, shape=(longest,)))
        inside.append((at >= 0) & (at < end) & (at < g.tensor(size)))
    return _places(g, positions, sizes, inside)


def _sum(x: Tensor) -> Tensor:
    return reductions.sum(x, axes=(3, 4), keep=False)


def _max(g: Target, x: Tensor, places: Tensor, keep: bool = False) -> Tensor:
    return reductions.max(_gathered(g, x, places, -math.inf), axes=(3, 4), keep=keep)


def _argmax(g: Target, x: Tensor, places: Tensor) -> Tensor:
    values, outside = _gathered(g, x, places, -math.inf), math.prod(x._dims[2:])
    wins = (values == _max(g, x, places, keep=True)) | g.is_nan(values)
    first = reductions.min(choose(wins, places, outside), axes=(3, 4), keep=False)
    return as_dtype(choose(first == g.tensor(outside), -1, first), int32)


def _pick(g: Target, x: Tensor, places: Tensor, chosen: Tensor) -> Tensor:
    wanted = reshape(chosen, shape=(*x._dims[:2], places._dims[0], 1))
    return _sum(choose(places == wanted, _gathered(g, x, places, 0), 0))


def _route(g: Target, x: Tensor, places: Tensor, chosen: Tensor) -> Tensor:
    here = iota.like(x, shape=(places._dims[0], 1))
    return _sum(choose(_gathered(g, chosen, places, -1) == here, _gathered(g, x, places, 0), 0))


class PlainWindows(NamedTuple):
    """Windows that a framework's pooling can take. With the `sides` as padding, there are `counts` of them."""

    spans: Sequence[int]
    steps: Sequence[int]
    sides: Sides
    counts: Shape

    @property
    def pads_are_attributes(self) -> bool:
        return is_fixed(*self.sides) and all(max(pair) < span for pair, span in zip(self.sides, self.spans))


# `pool(target, images, windows)`, with the channels first. None if it cannot take these images.
NativePool = Callable[[Any, Tensor, PlainWindows], Tensor | None]


def _natively(g: Target, pool: NativePool, x: Tensor, windows: Grid) -> Tensor | None:
    grid = [along for along in map(_evenly_spaced, windows) if along]
    if not len(grid) == len(windows) <= 3:
        return None
    spans, steps, totals = zip(*((along.stop - along.start, along.step, along.total) for along in grid))
    beyond = [(along.total - 1) * along.step + along.stop - size for along, size in zip(grid, x._dims[2:])]
    sides = [(-along.start, greatest(amount, 0)) for along, amount in zip(grid, beyond)]
    along_axes = zip(x._dims[2:], sides, spans, steps)
    counts = tuple((size + sum(pair) - span) // step + 1 for size, pair, span, step in along_axes)
    pooled = pool(g, x, PlainWindows(spans, steps, sides, counts))
    return None if pooled is None else cropped(pooled, [0] * len(grid), totals)


def _pool(
    reduce: Callable[..., Tensor], native: NativePool | None = None, gives_places: bool = False
) -> Conversion:
    """`reduce(target, images, places, *chosen)` gives `[batch, channel, window]`."""

    def convert(
        g: Target, out: TensorType, x: Tensor, *chosen: Tensor, windows: Grid, channels_last: bool
    ) -> Tensor:
        x = laid_out(x, channels_last, False)
        if native is not None and (pooled := _natively(g, native, x, windows)) is not None:
            return laid_out(pooled, False, channels_last)
        given = [laid_out(as_dtype(places, int64), True, False) for places in chosen]
        found = reduce(g, x, _window_places(g, windows, x._dims[2:]), *given)
        shaped = reshape(found, shape=(*x._dims[:2], *(along.total for along in windows)))
        return laid_out(shaped, False, channels_last or gives_places)

    return convert


def pools(sums: NativePool, maxima: NativePool) -> dict[str, Conversion]:
    """The conversions for a target that has these two."""
    gathered_sums = lambda g, x, places: _sum(_gathered(g, x, places, 0))
    return {"pool_sum": _pool(gathered_sums, sums), "pool_max": _pool(_max, maxima)}


table(
    {"pool_argmax": _pool(_argmax, gives_places=True), "pool_pick": _pool(_pick), "pool_route": _pool(_route)}
)
