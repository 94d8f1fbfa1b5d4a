"""Convolutions and their transposes in one to three dimensions, and the patches that they read."""

from __future__ import annotations

import itertools
import math
import operator

from oarlock.eager import Tensor
from oarlock.eager.core.autocast import autocasts
from oarlock.eager.core.dispatch import apply
from oarlock.eager.functions.structure.arguments import flexible, integer, tensor, type_of
from oarlock.runtime.ir.symbolic import Shape, require
from oarlock.runtime.ops.convolution import convolve, convolve_transposed, image_shape
from oarlock.runtime.ops.movement import Span, concat, embed, reshape, whole, window
from oarlock.runtime.plan.patches import Geometry

from .sliding import PaddingLike, Sizes, is_channels_last, per_axis, read_padding, same_padding, spatial_sizes

__all__ = ["conv1d", "conv1d_transpose", "conv2d", "conv2d_transpose", "conv3d", "conv3d_transpose"]


def _geometry(
    name: str,
    rank: int,
    x: Tensor,
    weight: Tensor,
    stride: Sizes,
    padding: PaddingLike,
    dilation: Sizes,
    groups: int,
    data_format: str,
) -> Geometry:
    channels_last = is_channels_last(name, rank, data_format)
    sizes, taps = spatial_sizes(name, rank, x, channels_last), spatial_sizes(name, rank, weight, False)
    # These choose the kernels, so a capture has to know their values.
    strides = tuple(map(operator.index, per_axis(name, "stride", rank, stride)))
    dilations = tuple(map(operator.index, per_axis(name, "dilation", rank, dilation)))
    groups = operator.index(integer(groups, name))
    if groups < 1:
        raise ValueError(f"{name}: groups must be at least 1, not {groups}")
    sides = read_padding(name, rank, padding, channels_last)
    if sides is None:  # Paddle drops the dilation here, and weights trained with it depend on that
        sides, dilations = same_padding(sizes, taps, strides), (1,) * rank
    return Geometry(strides, sides, dilations, groups, channels_last)


def _with_bias(name: str, out: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
    if bias is None:
        return out
    channels = out._dims[-1 if geometry.channels_last else 1]
    count = math.prod(tensor(bias, name)._dims)
    error = lambda: ValueError(f"{name}: the bias {type_of(bias)} does not fit {channels} channels")
    require((count == channels) | (count == 1), error, standalone=True)
    spread = () if geometry.channels_last else (1,) * len(geometry.stride)
    return out + apply(reshape, bias, shape=(count, *spread))


def _forward(name: str, x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
    return _with_bias(name, apply(convolve, x, weight, geometry=geometry), bias, geometry)


def _transposed(
    name: str,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    geometry: Geometry,
    output_padding: Sizes,
    output_size: Sizes | Tensor | None,
) -> Tensor:
    strides, padding, dilations, groups, channels_last = geometry
    rank = len(strides)
    least = [
        (size - 1) * step + (taps - 1) * spacing + 1 - sum(sides)
        for size, taps, step, sides, spacing in zip(
            spatial_sizes(name, rank, x, channels_last), weight._dims[2:], strides, padding, dilations
        )
    ]
    extra = per_axis(name, "output_padding", rank, output_padding, 0)
    if output_size is None:
        sizes = tuple(map(operator.add, least, extra))
    elif any(more != 0 for more in extra):
        raise ValueError(f"{name}: give either output_size or output_padding, not both")
    else:
        sizes = per_axis(name, "output_size", rank, output_size)
    error = lambda: ValueError(
        f"{name}: output_size or output_padding asks for the sizes {list(sizes)}, which must be positive and "
        f"exceed {least} by less than the stride {list(strides)}"
    )
    for size, low, step in zip(sizes, least, strides):
        require((size > 0) & (low <= size) & (size < low + step), error, standalone=True)
    shape = image_shape(x._dims[0], weight._dims[1] * groups, sizes, channels_last)
    out = apply(convolve_transposed, x, weight, geometry=geometry, shape=shape)
    return _with_bias(name, out, bias, geometry)


@autocasts("conv2d", adds=("bias",))
@flexible
def conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: PaddingLike = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    data_format: str = "NCL",
    name: str | None = None,
) -> Tensor:
    """Slides filters [out, in // groups, length] over `x`, and adds a bias for each channel."""
    geometry = _geometry("conv1d", 1, x, weight, stride, padding, dilation, groups, data_format)
    return _forward("conv1d", x, weight, bias, geometry)


@autocasts("conv2d", adds=("bias",))
@flexible
def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: PaddingLike = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Slides filters [out, in // groups, height, width] over `x`, and adds a bias for each channel.

    `padding` is one integer, one for each spatial axis, the two sides of each spatial axis in turn, a pair
    for each axis of `x`, "VALID" for none, or "SAME", which keeps `ceil(size / stride)` positions and sets
    `dilation` to 1.
    """
    geometry = _geometry("conv2d", 2, x, weight, stride, padding, dilation, groups, data_format)
    return _forward("conv2d", x, weight, bias, geometry)


@autocasts("conv3d")
@flexible
def conv3d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: PaddingLike = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Tensor:
    """Slides filters [out, in // groups, depth, height, width] over `x`, and adds a bias for each channel."""
    geometry = _geometry("conv3d", 3, x, weight, stride, padding, dilation, groups, data_format)
    return _forward("conv3d", x, weight, bias, geometry)


@autocasts("conv2d_transpose")
def conv1d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: PaddingLike = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
    output_size: Sizes | Tensor | None = None,
    data_format: str = "NCL",
    name: str | None = None,
) -> Tensor:
    """The adjoint of `conv1d`, with filters [in, out // groups, length]."""
    geometry = _geometry("conv1d_transpose", 1, x, weight, stride, padding, dilation, groups, data_format)
    return _transposed("conv1d_transpose", x, weight, bias, geometry, output_padding, output_size)


@autocasts("conv2d_transpose")
def conv2d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: PaddingLike = 0,
    output_padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    output_size: Sizes | Tensor | None = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """The adjoint of `conv2d`, with filters [in, out // groups, height, width]."""
    geometry = _geometry("conv2d_transpose", 2, x, weight, stride, padding, dilation, groups, data_format)
    return _transposed("conv2d_transpose", x, weight, bias, geometry, output_padding, output_size)


@autocasts("conv3d_transpose")
def conv3d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: PaddingLike = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
    output_size: Sizes | Tensor | None = None,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Tensor:
    """The adjoint of `conv3d`, with filters [in, out // groups, depth, height, width]."""
    geometry = _geometry("conv3d_transpose", 3, x, weight, stride, padding, dilation, groups, data_format)
    return _transposed("conv3d_transpose", x, weight, bias, geometry, output_padding, output_size)


def unfold(
    x: Tensor,
    kernel_sizes: Sizes,
    strides: Sizes = 1,
    paddings: Sizes = 0,
    dilations: Sizes = 1,
    name: str | None = None,
) -> Tensor:
    """The patches of images as columns: [batch, channels * patch height * patch width, patches].

    Four `paddings` are the top, the left, the bottom and the right.
    """
    sizes = spatial_sizes("unfold", 2, x, False)
    taps = tuple(map(operator.index, per_axis("unfold", "kernel_sizes", 2, kernel_sizes)))
    steps, spacings = per_axis("unfold", "strides", 2, strides), per_axis("unfold", "dilations", 2, dilations)
    four = isinstance(paddings, list | tuple) and len(paddings) == 4
    sides = per_axis("unfold", "paddings", 4 if four else 2, paddings, 0)
    planes = x._dims[:2]
    padded = tuple(map(sum, zip(sizes, sides[:2], sides[-2:])))
    error = lambda: ValueError(f"unfold: dilated patches of {list(taps)} are larger than {type_of(x)} padded")
    counts: Shape = ()
    for size, span, step, spacing in zip(padded, taps, steps, spacings):
        room = size - (span - 1) * spacing - 1
        require(room >= 0, error, standalone=True)
        counts += (room // step + 1,)
    x = apply(embed, x, shape=(*planes, *padded), window=(*whole(planes), *map(Span, sides[:2], sizes)))
    parts = [
        apply(window, x, window=(*whole(planes), *map(Span, map(operator.mul, tap, spacings), counts, steps)))
        for tap in itertools.product(*map(range, taps))
    ]
    shape = (planes[0], planes[1] * math.prod(taps), math.prod(counts))
    return apply(reshape, apply(concat, *parts, axis=2), shape=shape)
