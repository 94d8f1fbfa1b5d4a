"""Convolution whose taps each lie where another tensor says."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.eager import Tensor
from oarlock.nn.functional.layouts import in_dtype, reshaped, widened
from oarlock.runtime.ir.symbolic import require
from oarlock.runtime.ops import movement, products

from .ragged import counting, require_sizes
from .sampling import bilinear


def _pair(role: str, given: int | Sequence[int], least: int) -> list[int]:
    pair = list(given) if isinstance(given, Sequence) else [given] * 2
    if len(pair) != 2 or min(pair) < least:
        raise ValueError(f"deform_conv2d: {role} must be one or two integers from {least} up, not {given}")
    return pair


def deform_conv2d(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    deformable_groups: int = 1,
    groups: int = 1,
    mask: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """`conv2d`, with each tap moved by `offset` and scaled by `mask`.

    At each place of the result, `offset` has a step down and a step across for each of `deformable_groups` runs of
    channels and each tap, and `mask` a factor.
    """
    name = "deform_conv2d"
    data, offset, weight = (widened(name, part) for part in (x, offset, weight))
    strides, pads, gaps = (
        _pair("stride", stride, 1),
        _pair("padding", padding, 0),
        _pair("dilation", dilation, 1),
    )
    require_sizes(name, "x", data, None, None, None, None)
    require_sizes(name, "weight", weight, None, None, None, None)
    (batch, channels, *sizes), (filters, depth, *kernel), parts = data._dims, weight._dims, deformable_groups
    require(
        min(groups, parts) > 0
        and (channels == depth * groups) & (filters % groups == 0) & (channels % parts == 0),
        lambda: ValueError(
            f"{name}: x of {x.shape} and weight of {weight.shape} do not fit {groups=} and {deformable_groups=}"
        ),
    )
    outs = [(sizes[at] + 2 * pads[at] - gaps[at] * (kernel[at] - 1) - 1) // strides[at] + 1 for at in (0, 1)]
    taps, places = kernel[0] * kernel[1], outs[0] * outs[1]
    require_sizes(name, "offset", offset, batch, 2 * parts * taps, *outs)

    def by_place(part: Tensor) -> Tensor:
        """As [N, H, W, tap down, tap across, deformable group]."""
        return reshaped(part, batch, parts, *kernel, *outs).transpose([0, 4, 5, 2, 3, 1])

    steps, points = reshaped(offset, batch, parts * taps, 2, *outs), []
    for at in (0, 1):
        ones = [1] * (1 - at)
        usual = counting(outs[at], *ones, 1, 1, 1) * strides[at] + counting(kernel[at], *ones, 1) * gaps[at]
        points.append(in_dtype(usual - pads[at], data.dtype) + by_place(steps[:, :, at]))
    if mask is not None:
        require_sizes(name, "mask", mask, batch, parts * taps, *outs)
        mask = by_place(widened(name, mask))
    runs = reshaped(data, batch * parts, channels // parts, *sizes)
    samples = bilinear(runs, counting(batch, 1, 1, 1, 1, parts), points[0], points[1], mask)
    patches = reshaped(samples, batch * places, taps, groups, depth).transpose([2, 0, 1, 3])
    matrices = reshaped(weight, groups, filters // groups, depth, taps).transpose([0, 3, 2, 1])
    out = products.matmul(patches.flatten(2), matrices.flatten(1, 2))
    out = reshaped(out, groups, batch, places, filters // groups).transpose([1, 0, 3, 2])
    out = movement.reshape(movement.copy(out), shape=(batch, filters, *outs))
    if bias is not None:
        require_sizes(name, "bias", bias, filters)
        out = out + reshaped(widened(name, bias), filters, 1, 1)
    return in_dtype(out, x.dtype)
