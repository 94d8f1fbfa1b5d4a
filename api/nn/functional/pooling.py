"""Maxima and means over sliding or adaptive windows, in one to three dimensions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from oarlock.eager import Tensor
from oarlock.eager.core.dispatch import apply
from oarlock.eager.core.fusing import fused
from oarlock.eager.functions.structure.arguments import flexible, type_of
from oarlock.runtime.dtypes import float32
from oarlock.runtime.ir.symbolic import Shape, greatest, known, require
from oarlock.runtime.ops import reductions
from oarlock.runtime.ops.arithmetic import cast, keep_where, where
from oarlock.runtime.ops.convolution import image_parts, image_shape
from oarlock.runtime.ops.elementwise import FLOATS, common_dtype
from oarlock.runtime.ops.movement import copy, reshape, transpose
from oarlock.runtime.ops.pooling import Grid, pool_argmax, pool_max, pool_sum
from oarlock.runtime.ops.sources import full
from oarlock.runtime.plan.windows import Windows

from .layouts import in_dtype, widened
from .sliding import PaddingLike, Sizes, is_channels_last, per_axis, read_padding, same_padding, spatial_sizes

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d",
    "adaptive_max_pool2d", "adaptive_max_pool3d", "avg_pool1d", "avg_pool2d", "avg_pool3d", "lp_pool1d",
    "lp_pool2d", "max_pool1d", "max_pool2d", "max_pool3d",
]  # fmt: skip

OutputSizes = int | Sequence[int | None] | Tensor  # None keeps the size of its axis


class _Pooling(NamedTuple):
    x: Tensor
    sizes: Shape
    windows: Grid
    channels_last: bool
    is_global: bool = False  # asked for by `output_size`, so that symbolic sizes need not be compared


def _images(name: str, rank: int, x: Tensor, data_format: str | None) -> tuple[Shape, bool]:
    channels_last = data_format is not None and is_channels_last(name, rank, data_format)
    sizes = spatial_sizes(name, rank, x, channels_last)
    common_dtype(name, FLOATS, type_of(x))
    return sizes, channels_last


def _sliding(
    name: str,
    rank: int,
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: PaddingLike,
    ceil_mode: bool,
    data_format: str | None = None,
) -> _Pooling:
    sizes, channels_last = _images(name, rank, x, data_format)
    spans = per_axis(name, "kernel_size", rank, kernel_size)
    steps = spans if stride is None else per_axis(name, "stride", rank, stride)
    if isinstance(padding, str) and padding.upper() == "VALID" and ceil_mode:
        raise ValueError(f"{name}: the padding 'VALID' does not go with ceil_mode=True")
    sides = read_padding(name, rank, padding, channels_last) or same_padding(sizes, spans, steps)
    error = lambda: ValueError(f"{name}: no window of {list(spans)} fits into {type_of(x)} padded")
    windows = []
    for size, span, step, (before, after) in zip(sizes, spans, steps, sides):
        room = size + before + after - span + (step - 1 if ceil_mode else 0)
        # As in Paddle, a lone window may overhang by less than its stride.
        require(room > -step, error, standalone=True)
        windows.append(Windows(greatest(room, 0) // step + 1, step, -before, span - before))
    return _Pooling(x, sizes, tuple(windows), channels_last)


def _adaptive(name: str, rank: int, x: Tensor, output_size: Any, data_format: str | None = None) -> _Pooling:
    sizes, channels_last = _images(name, rank, x, data_format)
    error = lambda: ValueError(f"{name}: {type_of(x)} has an empty spatial axis")
    require(math.prod(sizes) > 0, error, standalone=True)
    keeps_sizes = isinstance(output_size, list | tuple) and any(wanted is None for wanted in output_size)
    if keeps_sizes and len(output_size) == rank:
        output_size = [size if wanted is None else wanted for wanted, size in zip(output_size, sizes)]
    totals = per_axis(name, "output_size", rank, output_size)
    windows = (Windows(total, size, 0, size + total - 1, total) for total, size in zip(totals, sizes))
    is_global = not keeps_sizes and all(total == 1 for total in totals)
    return _Pooling(x, sizes, tuple(windows), channels_last, is_global)


def _maxima(pooling: _Pooling, return_mask: bool) -> Any:
    x, _, windows, channels_last, _ = pooling
    out = apply(pool_max, x, windows=windows, channels_last=channels_last)
    if not return_mask:
        return out
    if channels_last:
        raise ValueError("max pooling: return_mask=True needs a data_format with the channels first")
    places = apply(pool_argmax, x, windows=windows, channels_last=False)
    last = len(windows) + 1
    return out, apply(copy, apply(transpose, places, perm=(0, last, *range(1, last))))


def _counts(pooling: _Pooling, exclusive: bool) -> Any:
    """How many elements each window holds, with or without its padding."""
    x, sizes, windows, channels_last, _ = pooling
    if not exclusive:  # Paddle takes the padding after an axis to be as wide as that before it
        sizes = tuple(size - 2 * w.start for size, w in zip(sizes, windows))
        windows = tuple(w._replace(start=0, stop=w.stop - w.start) for w in windows)
    if all(
        known(w.divisor == 1) and known(w.start == 0) and known((w.total - 1) * w.step + w.stop <= size)
        for size, w in zip(sizes, windows)
    ):
        return math.prod(w.stop for w in windows)
    ones = apply(full, shape=image_shape(1, 1, sizes, channels_last), value=1, dtype=x.dtype)
    return apply(pool_sum, ones, windows=windows, channels_last=channels_last)


def _means(pooling: _Pooling, exclusive: bool = True, divisor_override: float | None = None) -> Tensor:
    x, sizes, windows, channels_last, is_global = pooling
    if x.dtype.is_half:  # a sum, or a count, could overflow
        wide = pooling._replace(x=apply(cast, x, dtype=float32))
        return apply(cast, _means(wide, exclusive, divisor_override), dtype=x.dtype)
    if is_global:
        batch, channels, _ = image_parts(x._dims, channels_last)
        planes = apply(reshape, x, shape=image_shape(batch, channels, (math.prod(sizes),), channels_last))
        sums = apply(reductions.sum, planes, axes=(1, 2) if channels_last else (2, 3), keep=False)
        shape = image_shape(batch, channels, (1,) * len(sizes), channels_last)
        out = apply(reshape, sums, shape=shape) / math.prod(sizes)
    else:
        out = apply(pool_sum, x, windows=windows, channels_last=channels_last) / _counts(pooling, exclusive)
    if divisor_override is None:
        return out
    error = lambda: ValueError(f"average pooling: divisor_override must be positive, not {divisor_override}")
    require(divisor_override > 0, error, standalone=True)
    return out * (math.prod(w.stop - w.start for w in windows) / divisor_override)


@fused
def max_pool1d(
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: PaddingLike = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    name: str | None = None,
) -> Any:
    """The maximum of each window of sequences; with `return_mask`, also its flat position in its channel."""
    return _maxima(_sliding("max_pool1d", 1, x, kernel_size, stride, padding, ceil_mode), return_mask)


@fused
def max_pool2d(
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: PaddingLike = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Any:
    """The maximum of each window of images; with `return_mask`, also its flat position in its channel."""
    return _maxima(
        _sliding("max_pool2d", 2, x, kernel_size, stride, padding, ceil_mode, data_format), return_mask
    )


@fused
def max_pool3d(
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: PaddingLike = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Any:
    """The maximum of each window of volumes; with `return_mask`, also its flat position in its channel."""
    return _maxima(
        _sliding("max_pool3d", 3, x, kernel_size, stride, padding, ceil_mode, data_format), return_mask
    )


@fused
def avg_pool1d(
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: PaddingLike = 0,
    exclusive: bool = True,
    ceil_mode: bool = False,
    name: str | None = None,
) -> Tensor:
    """The mean of each window of sequences, which counts the padding unless `exclusive`."""
    pooling = _sliding("avg_pool1d", 1, x, kernel_size, stride, padding, ceil_mode)
    return _means(pooling, exclusive)


@fused
def avg_pool2d(
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: PaddingLike = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: float | None = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """The mean of each window of images, which counts the padding unless `exclusive`.

    `divisor_override` scales that mean by `prod(kernel_size) / divisor_override`.
    """
    pooling = _sliding("avg_pool2d", 2, x, kernel_size, stride, padding, ceil_mode, data_format)
    return _means(pooling, exclusive, divisor_override)


@fused
def avg_pool3d(
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: PaddingLike = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: float | None = None,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Tensor:
    """The mean of each window of volumes, which counts the padding unless `exclusive`.

    `divisor_override` scales that mean by `prod(kernel_size) / divisor_override`.
    """
    pooling = _sliding("avg_pool3d", 3, x, kernel_size, stride, padding, ceil_mode, data_format)
    return _means(pooling, exclusive, divisor_override)


def _power_sums(
    name: str,
    rank: int,
    x: Tensor,
    power: float,
    spans: Sizes,
    stride: Sizes | None,
    padding: PaddingLike,
    ceil_mode: bool,
    data_format: str,
) -> Tensor:
    if power == 0:
        raise ValueError(f"{name}: norm_type cannot be 0")
    if isinstance(padding, bool):  # PyTorch has `ceil_mode` in this place, and Paddle reads it so
        ceil_mode, padding = padding, 0
    pooling = _sliding(name, rank, x, spans, stride, padding, ceil_mode, data_format)
    if power == math.inf:
        return _maxima(pooling, False)
    data = widened(name, x)
    sums = apply(pool_sum, data**power, windows=pooling.windows, channels_last=pooling.channels_last)
    if power > 1:  # the root's slope at 0 is infinite
        return in_dtype(
            keep_where(sums != 0, where(sums != 0, sums, sums._scalar(1)) ** (1 / power)), x.dtype
        )
    return in_dtype(sums ** (1 / power), x.dtype)


@flexible
def lp_pool1d(
    x: Tensor,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: PaddingLike = 0,
    ceil_mode: bool = False,
    data_format: str = "NCL",
    name: str | None = None,
) -> Tensor:
    """`sum(x ** norm_type) ** (1 / norm_type)` over each window of sequences; for infinity, the maximum."""
    return _power_sums("lp_pool1d", 1, x, norm_type, kernel_size, stride, padding, ceil_mode, data_format)


@flexible
def lp_pool2d(
    x: Tensor,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: PaddingLike = 0,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """`sum(x ** norm_type) ** (1 / norm_type)` over each window of images; for infinity, the maximum."""
    return _power_sums("lp_pool2d", 2, x, norm_type, kernel_size, stride, padding, ceil_mode, data_format)


@flexible
@fused
def adaptive_avg_pool1d(x: Tensor, output_size: OutputSizes, name: str | None = None) -> Tensor:
    """The means of `output_size` windows that are spread evenly over sequences."""
    return _means(_adaptive("adaptive_avg_pool1d", 1, x, output_size))


@flexible
@fused
def adaptive_avg_pool2d(
    x: Tensor, output_size: OutputSizes, data_format: str = "NCHW", name: str | None = None
) -> Tensor:
    """The means of `output_size` windows that are spread evenly over images."""
    return _means(_adaptive("adaptive_avg_pool2d", 2, x, output_size, data_format))


@flexible
@fused
def adaptive_avg_pool3d(
    x: Tensor, output_size: OutputSizes, data_format: str = "NCDHW", name: str | None = None
) -> Tensor:
    """The means of `output_size` windows that are spread evenly over volumes."""
    return _means(_adaptive("adaptive_avg_pool3d", 3, x, output_size, data_format))


@flexible
def adaptive_max_pool1d(
    x: Tensor, output_size: OutputSizes, return_mask: bool = False, name: str | None = None
) -> Any:
    """The maxima of `output_size` windows that are spread evenly over sequences."""
    return _maxima(_adaptive("adaptive_max_pool1d", 1, x, output_size), return_mask)


@flexible
def adaptive_max_pool2d(
    x: Tensor, output_size: OutputSizes, return_mask: bool = False, name: str | None = None
) -> Any:
    """The maxima of `output_size` windows that are spread evenly over images."""
    return _maxima(_adaptive("adaptive_max_pool2d", 2, x, output_size), return_mask)


@flexible
def adaptive_max_pool3d(
    x: Tensor, output_size: OutputSizes, return_mask: bool = False, name: str | None = None
) -> Any:
    """The maxima of `output_size` windows that are spread evenly over volumes."""
    return _maxima(_adaptive("adaptive_max_pool3d", 3, x, output_size), return_mask)
