"""Convolution and pooling.

ONNX's own ops serve where they can. The rest (float64, a weight's gradient, uneven windows) gathers each window.
"""

from __future__ import annotations

import math

from oarlock.eager import Tensor
from oarlock.runtime.dtypes import float32
from oarlock.runtime.ir.symbolic import Shape, Size, greatest
from oarlock.runtime.ir.types import TensorType
from oarlock.runtime.ops import convolution
from oarlock.runtime.ops.indexed import put
from oarlock.runtime.ops.movement import reshape, zeros
from oarlock.runtime.ops.products import matmul, swap_last
from oarlock.runtime.plan.patches import Geometry

from ..lowering.images import (
    PlainWindows,
    by_group,
    channels_first,
    cropped,
    from_groups,
    is_fixed,
    laid_out,
    patches,
    pools,
    tap_places,
    transposed_reach,
)
from ..lowering.target import Sides
from .writer import Writer, converts, table


def _pads(sides: Sides) -> list[Size]:
    return [pair[side] for side in (0, 1) for pair in sides]


def _filters(weight: Tensor, groups: int) -> Tensor:
    return reshape(weight, shape=(groups, weight._dims[0] // groups, math.prod(weight._dims[1:])))


def _options(geometry: Geometry) -> dict[str, object]:
    return {"strides": geometry.stride, "dilations": geometry.dilation, "group": geometry.groups}


@converts(convolution.convolve)
def _convolve(g: Writer, out: TensorType, x: Tensor, weight: Tensor, *, geometry: Geometry) -> Tensor:
    x, shape = laid_out(x, geometry.channels_last, False), channels_first(out.shape, geometry.channels_last)
    if out.dtype is not float32:
        gathered = patches(g, x, shape[2:], weight._dims[2:], geometry)
        rows = matmul(gathered, swap_last(_filters(weight, geometry.groups)))
        y = reshape(from_groups(rows, shape[0], shape[1], math.prod(shape[2:]), 1), shape=shape)
    elif is_fixed(*geometry.padding):
        y = g.op(
            "Conv", TensorType(shape, float32), x, weight, pads=_pads(geometry.padding), **_options(geometry)
        )
    else:
        x = g.padded(x, [(0, 0), (0, 0), *geometry.padding])
        y = g.op("Conv", TensorType(shape, float32), x, weight, **_options(geometry))
    return laid_out(y, False, geometry.channels_last)


def _scattered(g: Writer, y: Tensor, weight: Tensor, geometry: Geometry, shape: Shape) -> Tensor:
    places, plane = tap_places(g, shape[2:], y._dims[2:], weight._dims[2:], geometry), math.prod(shape[2:])
    rows = matmul(by_group(y, geometry.groups, places._dims[0], 1), _filters(weight, geometry.groups))
    parts = from_groups(rows, *shape[:2], *places._dims)
    sums = put(zeros(y, (*shape[:2], plane + 1)), places, parts, axis=2, add=True)
    return reshape(cropped(sums, [0], (plane,)), shape=shape)


@converts(convolution.convolve_transposed)
def _transposed(
    g: Writer, out: TensorType, y: Tensor, weight: Tensor, *, geometry: Geometry, shape: Shape
) -> Tensor:
    y, shape = laid_out(y, geometry.channels_last, False), channels_first(shape, geometry.channels_last)
    if out.dtype is not float32:
        return laid_out(_scattered(g, y, weight, geometry, shape), False, geometry.channels_last)
    reach = transposed_reach(y, weight, geometry)
    starts = [before for before, _ in geometry.padding]
    spare = [full - start - size for full, start, size in zip(reach, starts, shape[2:])]
    if is_fixed(starts, spare):
        pads, extra = [*starts, *(max(n, 0) for n in spare)], [max(-n, 0) for n in spare]
        kind = TensorType(shape, float32)
        x = g.op("ConvTranspose", kind, y, weight, pads=pads, output_padding=extra, **_options(geometry))
    else:
        x = g.op("ConvTranspose", TensorType((*shape[:2], *reach), float32), y, weight, **_options(geometry))
        x = cropped(g.padded(x, [(0, 0), (0, 0), *((0, greatest(-n, 0)) for n in spare)]), starts, shape[2:])
    return laid_out(x, False, geometry.channels_last)


def _pooled(
    g: Writer, op_type: str, x: Tensor, windows: PlainWindows, fill: float, **options: object
) -> Tensor:
    kind = TensorType((*x._dims[:2], *windows.counts), float32)
    if windows.pads_are_attributes:
        options["pads"] = _pads(windows.sides)
    else:
        x = g.padded(x, [(0, 0), (0, 0), *windows.sides], fill)
    return g.op(op_type, kind, x, kernel_shape=windows.spans, strides=windows.steps, **options)


def _sums(g: Writer, x: Tensor, windows: PlainWindows) -> Tensor | None:
    if x.dtype is not float32:
        return None
    return _pooled(g, "AveragePool", x, windows, 0, count_include_pad=1) * math.prod(windows.spans)


def _maxima(g: Writer, x: Tensor, windows: PlainWindows) -> Tensor | None:
    return _pooled(g, "MaxPool", x, windows, -math.inf) if x.dtype is float32 else None


table(pools(_sums, _maxima))
