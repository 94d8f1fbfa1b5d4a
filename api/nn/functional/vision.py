"""Rearranging the pixels and channels of images, and sampling images at arbitrary points."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.core.dispatch import apply, scalar
from oarlock.eager.core.fusing import fused
from oarlock.eager.functions.creation.arguments import as_shape, as_size
from oarlock.eager.functions.structure.arguments import flexible
from oarlock.runtime.dtypes import DType, int64
from oarlock.runtime.ir.symbolic import Shape, convert, greatest
from oarlock.runtime.ops.arithmetic import absolute, cast, floor, keep_where, rint, where
from oarlock.runtime.ops.indexed import take
from oarlock.runtime.ops.movement import concat, copy, expand, reshape, transpose
from oarlock.runtime.ops.products import matmul, swap_last
from oarlock.runtime.ops.sources import iota

from .layouts import FORMATS, along, channels_last, in_dtype, require_rank, reshaped, widened
from .padding import pad

__all__ = [
    "affine_grid", "channel_shuffle", "grid_sample", "pixel_shuffle", "pixel_unshuffle", "temporal_shift",
]  # fmt: skip


def _image_sizes(name: str, x: Tensor, factor: Any, data_format: str) -> tuple[Any, ...]:
    """Whether the channels come last, the factor, and the sizes N, C, H and W."""
    require_rank(name, x, 4, 4)
    last, factor = channels_last(name, data_format, FORMATS[4]), as_size(name, factor)
    if factor < 1:
        raise ValueError(f"{name}: the factor must be positive, not {factor}")
    return last, factor, *(x._dims[axis] for axis in ((0, 3, 1, 2) if last else range(4)))


def _divided(name: str, x: Tensor, size: Any, parts: Any) -> Any:
    if size % parts != 0:
        raise ValueError(f"{name}: the size {size} in {x.shape} is not a multiple of {parts}")
    return size // parts


def _rearranged(x: Tensor, split: Shape, perm: tuple[int, ...], shape: Shape) -> Tensor:
    return reshape(copy(transpose(reshape(x, shape=split), perm=perm)), shape=shape)


def pixel_shuffle(
    x: Tensor, upscale_factor: int, data_format: str = "NCHW", name: str | None = None
) -> Tensor:
    """Turns each `r * r` channels into a block of `r` by `r` pixels."""
    last, r, n, c, h, w = _image_sizes("pixel_shuffle", x, upscale_factor, data_format)
    c = _divided("pixel_shuffle", x, c, r * r)
    if last:
        return _rearranged(x, (n, h, w, c, r, r), (0, 1, 4, 2, 5, 3), (n, h * r, w * r, c))
    return _rearranged(x, (n, c, r, r, h, w), (0, 1, 4, 2, 5, 3), (n, c, h * r, w * r))


def pixel_unshuffle(
    x: Tensor, downscale_factor: int, data_format: str = "NCHW", name: str | None = None
) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    last, r, n, c, h, w = _image_sizes("pixel_unshuffle", x, downscale_factor, data_format)
    h, w = _divided("pixel_unshuffle", x, h, r), _divided("pixel_unshuffle", x, w, r)
    if last:
        return _rearranged(x, (n, h, r, w, r, c), (0, 1, 3, 5, 2, 4), (n, h, w, c * r * r))
    return _rearranged(x, (n, c, h, r, w, r), (0, 1, 3, 5, 2, 4), (n, c * r * r, h, w))


def channel_shuffle(x: Tensor, groups: int, data_format: str = "NCHW", name: str | None = None) -> Tensor:
    """Interleaves `groups` runs of channels."""
    last, groups, n, c, h, w = _image_sizes("channel_shuffle", x, groups, data_format)
    c = _divided("channel_shuffle", x, c, groups)
    if last:
        return _rearranged(x, (n, h * w, groups, c), (0, 1, 3, 2), x._dims)
    return _rearranged(x, (n, groups, c, h * w), (0, 2, 1, 3), x._dims)


def temporal_shift(
    x: Tensor, seg_num: int, shift_ratio: float = 0.25, name: str | None = None, data_format: str = "NCHW"
) -> Tensor:
    """In clips of `seg_num` frames, takes a share of the channels from the frame before, and as many from the next."""
    last, frames, n, c, *_ = _image_sizes("temporal_shift", x, seg_num, data_format)
    if not 0 < shift_ratio < 0.5:
        raise ValueError(f"temporal_shift: shift_ratio must lie between 0 and 0.5, not {shift_ratio}")
    clips = reshaped(x, _divided("temporal_shift", x, n, frames), frames, *x._dims[1:])
    padded, axis = pad(clips, [0, 0, 1, 1] + [0] * 6), 4 if last else 2
    # The 1e-6 keeps a product such as 100 * 0.29, which is just below 29, from being cut to 28.
    first, second = (convert(c * share * shift_ratio + 1e-6, int) for share in (1, 2))
    parts = [
        padded[:, start : start + frames, ..., channels]
        if last
        else padded[:, start : start + frames, channels]
        for start, channels in ((0, slice(first)), (2, slice(first, second)), (1, slice(second, None)))
    ]
    return reshape(concat(*parts, axis=axis), shape=x._dims)


def _centres(size: Any, align_corners: bool, dtype: DType) -> Tensor:
    """Where the elements of an axis lie in [-1, 1]."""
    doubled = cast(apply(iota, shape=(size,)) * 2 - (size - 1), dtype=dtype)
    return doubled / (greatest(size - 1, 1) if align_corners else size)


@fused
def affine_grid(
    theta: Tensor, out_shape: Sequence[int] | Tensor, align_corners: bool = True, name: str | None = None
) -> Tensor:
    """The grid for `grid_sample` that applies the affine maps `theta`, of [N, 2, 3] or [N, 3, 4]."""
    maps, shape = widened("affine_grid", theta), as_shape("affine_grid", out_shape)
    sizes = shape[2:]
    rank = len(sizes)
    if rank not in (2, 3) or theta.shape != [shape[0], rank, rank + 1]:
        raise ValueError(f"affine_grid: theta of {theta.shape} does not fit out_shape {list(shape)}")
    columns = [
        reshape(_centres(sizes[axis], align_corners, maps.dtype), shape=along(axis, sizes[axis], rank + 1))
        for axis in reversed(range(rank))
    ]
    points = concat(*[expand(c, shape=(*sizes, 1)) for c in (*columns, scalar(1, maps.dtype))], axis=rank)
    rows = (math.prod(sizes), rank + 1)
    grid = matmul(expand(reshape(points, shape=rows), shape=(shape[0], *rows)), swap_last(maps))
    return in_dtype(reshape(grid, shape=(shape[0], *sizes, rank)), theta.dtype)


def _pixel_position(at: Tensor, size: Any, padding_mode: str, align_corners: bool) -> Tensor:
    """From [-1, 1] to positions along an axis, brought inside it unless the padding is zeros."""
    edge, span = (0.0, size - 1) if align_corners else (-0.5, size)
    at = (at + 1) * (span / 2)
    if padding_mode == "reflection":
        period = 2 * greatest(span, 1)
        at = absolute(at - rint(at.detach() / period) * period)
    at = at + edge
    if padding_mode == "zeros":
        return at
    first, last = scalar(0, at.dtype), scalar(size - 1, at.dtype)
    return where(at <= first, first, where(at >= last, last, at))


def _neighbours(at: Tensor, size: Any, mode: str) -> list[tuple[Tensor, Tensor, Any]]:
    """The index of each neighbour along one axis, whether it is inside the axis, and its weight."""
    below = (rint if mode == "nearest" else floor)(at.detach())
    taps = [(below, None)] if mode == "nearest" else [(below, below + 1 - at), (below + 1, at - below)]
    found = []
    for position, weight in taps:
        inside = (position >= 0) & (position < size)
        found.append((cast(keep_where(inside, position), dtype=int64), inside, weight))
    return found


@flexible
@fused
def grid_sample(
    x: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = True,
    name: str | None = None,
) -> Tensor:
    """Samples images or volumes at the points of `grid`, given as (x, y) or (x, y, z) in [-1, 1].

    `mode` is "bilinear" or "nearest"; `padding_mode`, for points outside, "zeros", "border" or "reflection".
    """
    if mode not in ("bilinear", "nearest"):
        raise ValueError(f"grid_sample: mode must be bilinear or nearest, not {mode!r}")
    if padding_mode not in ("zeros", "border", "reflection"):
        raise ValueError(
            f"grid_sample: padding_mode must be zeros, border or reflection, not {padding_mode!r}"
        )
    require_rank("grid_sample", x, 4, 5)
    data, points = widened("grid_sample", x), widened("grid_sample", grid)
    batch, channels, *sizes = x._dims
    if grid.ndim != x.ndim or grid._dims[0] != batch or grid._dims[-1] != len(sizes):
        raise ValueError(f"grid_sample: a grid of {grid.shape} does not fit an input of {x.shape}")
    count, pixels = math.prod(grid._dims[1:-1]), math.prod(sizes)
    points = reshaped(points, batch, count, len(sizes), 1)
    # With the channels last, each neighbour is one row to fetch.
    table = _rearranged(data, (batch, channels, pixels), (0, 2, 1), (batch * pixels, channels))
    per_axis = [
        _neighbours(_pixel_position(points[:, :, -1 - axis], size, padding_mode, align_corners), size, mode)
        for axis, size in enumerate(sizes)
    ]
    terms: list[Any] = []
    for corner in itertools.product(*per_axis):
        row, valid, share = apply(iota, shape=(batch, 1, 1)), corner[0][1], None
        for size, (index, inside, weight) in zip(sizes, corner):
            row, valid = row * size + index, valid & inside
            share = weight if share is None else share * weight
        values = keep_where(valid, take(table, reshape(row, shape=(batch, count)), axis=0))
        terms.append(values if share is None else values * keep_where(valid, share))
    shape = (batch, channels, *grid._dims[1:-1])
    return in_dtype(
        _rearranged(sum(terms[1:], terms[0]), (batch, count, channels), (0, 2, 1), shape), x.dtype
    )
