"""Convolution and pooling.

ONNX's own ops serve where they can. The rest (float64, a weight's gradient, uneven windows) gathers each window.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from oarlock.eager import Tensor
from oarlock.runtime.dtypes import float32, int32, int64
from oarlock.runtime.ir.symbolic import Shape, Size, greatest
from oarlock.runtime.ir.types import TensorType
from oarlock.runtime.ops import convolution, reductions
from oarlock.runtime.ops.convolution import image_parts, image_shape
from oarlock.runtime.ops.indexed import put, take
from oarlock.runtime.ops.movement import Span, reshape, transpose, whole, window, zeros
from oarlock.runtime.ops.pooling import Grid
from oarlock.runtime.ops.products import matmul, swap_last
from oarlock.runtime.ops.sources import iota
from oarlock.runtime.plan.patches import Geometry
from oarlock.runtime.plan.windows import Windows

from .elementwise import choose, is_nan
from .movement import padded
from .table import Conversion, as_dtype, converts, table
from .writer import Writer

Sides = Sequence[tuple[Size, Size]]


def _laid_out(x: Tensor, was_last: bool, last: bool) -> Tensor:
    if was_last == last:
        return x
    return transpose(x, perm=(0, *range(2, x.ndim), 1) if last else (0, x.ndim - 1, *range(1, x.ndim - 1)))


def _channels_first(shape: Shape, was_last: bool) -> Shape:
    return image_shape(*image_parts(shape, was_last), False)


def _is_fixed(*runs: Sequence[Size]) -> bool:
    return all(type(number) is int for run in runs for number in run)


def _pads(sides: Sides) -> list[Size]:
    return [pair[side] for side in (0, 1) for pair in sides]


def _cropped(x: Tensor, starts: Sequence[Size], sizes: Shape) -> Tensor:
    return window(x, window=(*whole(x._dims[:2]), *map(Span, starts, sizes)))


def _on_grid(parts: Sequence[Tensor], combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """From a `[window, element]` matrix for each axis, one such matrix for all axes together."""

    def joined(a: Tensor, b: Tensor) -> Tensor:
        (m, k), (n, j) = a._dims, b._dims
        both = combine(reshape(a, shape=(m, 1, k, 1)), reshape(b, shape=(1, n, 1, j)))
        return reshape(both, shape=(m * n, k * j))

    return functools.reduce(joined, parts)


def _places(g: Writer, positions: Sequence[Tensor], sizes: Shape, inside: Sequence[Tensor]) -> Tensor:
    """Row-major places from positions along each axis. What is not `inside` gets the place after the last."""
    offsets = [along * g.tensor(math.prod(sizes[axis + 1 :])) for axis, along in enumerate(positions)]
    return choose(_on_grid(inside, Tensor.__and__), _on_grid(offsets, Tensor.__add__), math.prod(sizes))


def _gathered(g: Writer, x: Tensor, places: Tensor, fill: float) -> Tensor:
    """`[batch, channel, window, element]`, from images with their channels first."""
    flat = reshape(x, shape=(*x._dims[:2], math.prod(x._dims[2:])))
    return take(padded(g, flat, [(0, 0), (0, 0), (0, 1)], fill), places, axis=2)


def _tap_places(g: Writer, sizes: Shape, totals: Shape, taps: Shape, geometry: Geometry) -> Tensor:
    model = g.tensor(0)
    positions = [
        iota.like(model, shape=(total, 1)) * step
        + iota.like(model, shape=(count,)) * spacing
        - g.tensor(before)
        for total, count, step, (before, _), spacing in zip(totals, taps, *geometry[:3])
    ]
    return _places(g, positions, sizes, [(at >= 0) & (at < g.tensor(n)) for at, n in zip(positions, sizes)])


def _by_group(x: Tensor, groups: int, windows: Size, taps: Size) -> Tensor:
    """From `[batch, channel, window, tap]` to `[group, batch * window, channel in the group * tap]`."""
    batch, share = x._dims[0], x._dims[1] // groups
    split = transpose(reshape(x, shape=(batch, groups, share, windows, taps)), perm=(1, 0, 3, 2, 4))
    return reshape(split, shape=(groups, batch * windows, share * taps))


def _from_groups(x: Tensor, batch: Size, channels: Size, windows: Size, taps: Size) -> Tensor:
    groups = x._dims[0]
    split = reshape(x, shape=(groups, batch, windows, channels // groups, taps))
    return reshape(transpose(split, perm=(1, 0, 3, 2, 4)), shape=(batch, channels, windows, taps))


def _patches(g: Writer, x: Tensor, totals: Shape, taps: Shape, geometry: Geometry) -> Tensor:
    places = _tap_places(g, x._dims[2:], totals, taps, geometry)
    return _by_group(_gathered(g, x, places, 0), geometry.groups, *places._dims)


def _filters(weight: Tensor, groups: int) -> Tensor:
    return reshape(weight, shape=(groups, weight._dims[0] // groups, math.prod(weight._dims[1:])))


def _options(geometry: Geometry) -> dict[str, object]:
    return {"strides": geometry.stride, "dilations": geometry.dilation, "group": geometry.groups}


@converts(convolution.convolve)
def _convolve(g: Writer, out: TensorType, x: Tensor, weight: Tensor, *, geometry: Geometry) -> Tensor:
    x, shape = _laid_out(x, geometry.channels_last, False), _channels_first(out.shape, geometry.channels_last)
    if out.dtype is not float32:
        patches = _patches(g, x, shape[2:], weight._dims[2:], geometry)
        rows = matmul(patches, swap_last(_filters(weight, geometry.groups)))
        y = reshape(_from_groups(rows, shape[0], shape[1], math.prod(shape[2:]), 1), shape=shape)
    elif _is_fixed(*geometry.padding):
        y = g.op(
            "Conv", TensorType(shape, float32), x, weight, pads=_pads(geometry.padding), **_options(geometry)
        )
    else:
        x = padded(g, x, [(0, 0), (0, 0), *geometry.padding])
        y = g.op("Conv", TensorType(shape, float32), x, weight, **_options(geometry))
    return _laid_out(y, False, geometry.channels_last)


def _scattered(g: Writer, y: Tensor, weight: Tensor, geometry: Geometry, shape: Shape) -> Tensor:
    places, plane = _tap_places(g, shape[2:], y._dims[2:], weight._dims[2:], geometry), math.prod(shape[2:])
    rows = matmul(_by_group(y, geometry.groups, places._dims[0], 1), _filters(weight, geometry.groups))
    parts = _from_groups(rows, *shape[:2], *places._dims)
    sums = put(zeros(y, (*shape[:2], plane + 1)), places, parts, axis=2, add=True)
    return reshape(_cropped(sums, [0], (plane,)), shape=shape)


@converts(convolution.convolve_transposed)
def _transposed(
    g: Writer, out: TensorType, y: Tensor, weight: Tensor, *, geometry: Geometry, shape: Shape
) -> Tensor:
    y, shape = _laid_out(y, geometry.channels_last, False), _channels_first(shape, geometry.channels_last)
    if out.dtype is not float32:
        return _laid_out(_scattered(g, y, weight, geometry, shape), False, geometry.channels_last)
    along = zip(y._dims[2:], weight._dims[2:], geometry.stride, geometry.dilation)
    reach = [(total - 1) * step + (taps - 1) * spacing + 1 for total, taps, step, spacing in along]
    starts = [before for before, _ in geometry.padding]
    spare = [full - start - size for full, start, size in zip(reach, starts, shape[2:])]
    if _is_fixed(starts, spare):
        pads, extra = [*starts, *(max(n, 0) for n in spare)], [max(-n, 0) for n in spare]
        kind = TensorType(shape, float32)
        x = g.op("ConvTranspose", kind, y, weight, pads=pads, output_padding=extra, **_options(geometry))
    else:
        x = g.op("ConvTranspose", TensorType((*shape[:2], *reach), float32), y, weight, **_options(geometry))
        x = _cropped(
            padded(g, x, [(0, 0), (0, 0), *((0, greatest(-n, 0)) for n in spare)]), starts, shape[2:]
        )
    return _laid_out(x, False, geometry.channels_last)


@converts(convolution.correlate)
def _correlate(
    g: Writer, out: TensorType, x: Tensor, y: Tensor, *, geometry: Geometry, shape: Shape
) -> Tensor:
    x, y = (_laid_out(images, geometry.channels_last, False) for images in (x, y))
    rows = _by_group(y, geometry.groups, math.prod(y._dims[2:]), 1)
    return reshape(matmul(swap_last(rows), _patches(g, x, y._dims[2:], shape[2:], geometry)), shape=shape)


def _evenly_spaced(along: Windows) -> Windows | None:
    """The same windows with a divisor of 1, if they are all of one fixed length and a fixed step apart."""
    total, step, start, stop, divisor = along
    if (
        not _is_fixed(along[1:])
        or step % divisor
        or start // divisor > 0
        or stop // divisor <= start // divisor
    ):
        return None
    return Windows(total, step // divisor, start // divisor, stop // divisor)


def _with_onnx_pool(g: Writer, x: Tensor, grid: Sequence[Windows], is_max: bool) -> Tensor:
    spans, steps, totals = zip(*((along.stop - along.start, along.step, along.total) for along in grid))
    beyond = [(along.total - 1) * along.step + along.stop - size for along, size in zip(grid, x._dims[2:])]
    sides = [(-along.start, greatest(amount, 0)) for along, amount in zip(grid, beyond)]
    along_axes = list(zip(x._dims[2:], sides, spans, steps))
    counts = [(size + sum(pair) - span) // step + 1 for size, pair, span, step in along_axes]
    kind = TensorType((*x._dims[:2], *counts), float32)
    options: dict[str, object] = {"kernel_shape": spans, "strides": steps}
    if _is_fixed(*sides) and all(max(pair) < span for pair, span in zip(sides, spans)):
        options["pads"] = _pads(sides)
    else:
        x = padded(g, x, [(0, 0), (0, 0), *sides], -math.inf if is_max else 0)
    if is_max:
        return _cropped(g.op("MaxPool", kind, x, **options), [0] * len(grid), totals)
    means = g.op("AveragePool", kind, x, count_include_pad=1, **options)
    return _cropped(means, [0] * len(grid), totals) * math.prod(spans)


def _window_places(g: Writer, grid: Grid, sizes: Shape) -> Tensor:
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


def _max(g: Writer, x: Tensor, places: Tensor, keep: bool = False) -> Tensor:
    return reductions.max(_gathered(g, x, places, -math.inf), axes=(3, 4), keep=keep)


def _argmax(g: Writer, x: Tensor, places: Tensor) -> Tensor:
    values, outside = _gathered(g, x, places, -math.inf), math.prod(x._dims[2:])
    wins = (values == _max(g, x, places, keep=True)) | is_nan(g, values)
    first = reductions.min(choose(wins, places, outside), axes=(3, 4), keep=False)
    return as_dtype(choose(first == g.tensor(outside), -1, first), int32)


def _pick(g: Writer, x: Tensor, places: Tensor, chosen: Tensor) -> Tensor:
    wanted = reshape(chosen, shape=(*x._dims[:2], places._dims[0], 1))
    return _sum(choose(places == wanted, _gathered(g, x, places, 0), 0))


def _route(g: Writer, x: Tensor, places: Tensor, chosen: Tensor) -> Tensor:
    here = iota.like(x, shape=(places._dims[0], 1))
    return _sum(choose(_gathered(g, chosen, places, -1) == here, _gathered(g, x, places, 0), 0))


def _pool(
    reduce: Callable[..., Tensor], onnx_is_max: bool | None = None, gives_places: bool = False
) -> Conversion:
    """`reduce(writer, images, places, *chosen)` gives `[batch, channel, window]`."""

    def convert(
        g: Writer, out: TensorType, x: Tensor, *chosen: Tensor, windows: Grid, channels_last: bool
    ) -> Tensor:
        x, even = (
            _laid_out(x, channels_last, False),
            [along for along in map(_evenly_spaced, windows) if along],
        )
        is_plain = x.dtype is float32 and len(even) == len(windows) <= 3
        if onnx_is_max is not None and is_plain:
            return _laid_out(_with_onnx_pool(g, x, even, onnx_is_max), False, channels_last)
        given = [_laid_out(as_dtype(places, int64), True, False) for places in chosen]
        found = reduce(g, x, _window_places(g, windows, x._dims[2:]), *given)
        shaped = reshape(found, shape=(*x._dims[:2], *(along.total for along in windows)))
        return _laid_out(shaped, False, channels_last or gives_places)

    return convert


table(
    {
        "pool_sum": _pool(lambda g, x, places: _sum(_gathered(g, x, places, 0)), onnx_is_max=False),
        "pool_max": _pool(_max, onnx_is_max=True),
        "pool_argmax": _pool(_argmax, gives_places=True),
        "pool_pick": _pool(_pick),
        "pool_route": _pool(_route),
    }
)
