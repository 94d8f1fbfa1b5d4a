"""Putting pooled values and patches back where they came from."""

from __future__ import annotations

import math
from collections.abc import Sequence

from oarlock.eager import Tensor
from oarlock.eager.core.dispatch import apply, scalar
from oarlock.runtime.dtypes import int64
from oarlock.runtime.ir.symbolic import Shape
from oarlock.runtime.ops.indexed import put
from oarlock.runtime.ops.losses import within
from oarlock.runtime.ops.movement import copy, reshape, zeros
from oarlock.runtime.ops.sources import iota

from .conv import unfold
from .layouts import FORMATS, channels_last, in_dtype, require_rank, reshaped
from .sliding import PaddingLike, Sizes, per_axis, read_padding, spatial_sizes


def fold(
    x: Tensor,
    output_sizes: Sizes,
    kernel_sizes: Sizes,
    strides: Sizes = 1,
    paddings: Sizes = 0,
    dilations: Sizes = 1,
    name: str | None = None,
) -> Tensor:
    """Adds patches, laid out as `unfold` gives them, into images of `output_sizes`."""
    require_rank("fold", x, 3, 3)
    sizes = per_axis("fold", "output_sizes", 2, output_sizes)
    # Pixels are numbered from 1, so that all padding lands in a slot 0 that is then dropped.
    slots = unfold(apply(iota, shape=(1, 1, *sizes)) + 1, kernel_sizes, strides, paddings, dilations)[0]
    (batch, rows, patches), (taps, expected) = x._dims, slots._dims
    if rows % taps != 0 or patches != expected:
        raise ValueError(f"fold: {x.shape} does not hold {expected} patches of {taps} pixels in each channel")
    planes = (batch, rows // taps)
    canvas = zeros(x, (*planes, math.prod(sizes) + 1))
    summed = put(canvas, slots, reshaped(x, *planes, taps, patches), axis=2, add=True)
    return reshape(copy(summed[:, :, 1:]), shape=(*planes, *sizes))


def _unpooled_sizes(
    name: str,
    pooled: Shape,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: PaddingLike,
    wanted: Sequence[int] | None,
) -> Shape:
    rank = len(pooled)
    spans = per_axis(name, "kernel_size", rank, kernel_size)
    steps = spans if stride is None else per_axis(name, "stride", rank, stride)
    margins = read_padding(name, rank, padding, False)
    if margins is None:
        raise ValueError(f"{name}: padding='SAME' is not supported; give the amounts")
    sizes = tuple(
        (n - 1) * step + span - sum(pair) for n, step, span, pair in zip(pooled, steps, spans, margins)
    )
    if wanted is None:
        return sizes
    given = per_axis(name, "output_size", rank, wanted[2:] if len(wanted) == rank + 2 else wanted)
    if any(abs(a - b) >= step for a, b, step in zip(given, sizes, steps)):
        raise ValueError(f"{name}: output_size {list(given)} must be within a stride of {list(sizes)}")
    return given


def _unpool(
    rank: int,
    x: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: PaddingLike,
    data_format: str,
    output_size: Sequence[int] | None,
) -> Tensor:
    name = f"max_unpool{rank}d"
    channels_last(name, data_format, FORMATS[rank + 2][:1])
    sizes = _unpooled_sizes(
        name, spatial_sizes(name, rank, x, False), kernel_size, stride, padding, output_size
    )
    if not indices.dtype.is_integer or indices.shape != x.shape:
        raise ValueError(
            f"{name}: indices must be integers of {x.shape}, not {indices.dtype.label}{indices.shape}"
        )
    planes, pixels = x._dims[:2], math.prod(sizes)
    at = within(
        in_dtype(indices, int64), scalar(0, int64), scalar(pixels - 1, int64), what=f"{name}: indices"
    )
    at, total = at + apply(iota, shape=(*planes, *[1] * rank)) * pixels, math.prod(planes) * pixels
    return reshape(put(zeros(x, (total,)), at, x, axis=0, add=False), shape=(*planes, *sizes))


def max_unpool1d(
    x: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: PaddingLike = 0,
    data_format: str = "NCL",
    output_size: Sequence[int] | None = None,
    name: str | None = None,
) -> Tensor:
    """Zeros, with `x` at the `indices` that `max_pool1d(..., return_mask=True)` gave."""
    return _unpool(1, x, indices, kernel_size, stride, padding, data_format, output_size)


def max_unpool2d(
    x: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: PaddingLike = 0,
    data_format: str = "NCHW",
    output_size: Sequence[int] | None = None,
    name: str | None = None,
) -> Tensor:
    """Zeros, with `x` at the `indices` that `max_pool2d(..., return_mask=True)` gave."""
    return _unpool(2, x, indices, kernel_size, stride, padding, data_format, output_size)


def max_unpool3d(
    x: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: PaddingLike = 0,
    data_format: str = "NCDHW",
    output_size: Sequence[int] | None = None,
    name: str | None = None,
) -> Tensor:
    """Zeros, with `x` at the `indices` that `max_pool3d(..., return_mask=True)` gave."""
    return _unpool(3, x, indices, kernel_size, stride, padding, data_format, output_size)
