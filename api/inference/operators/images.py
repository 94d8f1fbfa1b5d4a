"""Convolution, pooling and resizing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.eager import Tensor
from oarlock.jit.formats.vocabulary import MOST_STRIDE
from oarlock.nn import functional as F

from .operands import Entry, Integers, by_name, number, same_names, sizes


def _layout(x: Tensor, data_format: str) -> str:
    """Some ops name four axes whatever their rank."""
    spatial = "DHW"[5 - x.ndim :]
    return f"N{spatial}C" if data_format.endswith("C") else f"NC{spatial}"


def _padding(paddings: list[int], padding_algorithm: str) -> list[int] | int | str:
    return {"EXPLICIT": paddings, "VALID": 0}.get(padding_algorithm, padding_algorithm)  # type: ignore[return-value]


def _convolution(function: Entry) -> Entry:
    def entry(
        x: Tensor,
        weight: Tensor,
        output_size: Integers = (),
        *,
        strides: list[int],
        paddings: list[int],
        padding_algorithm: str,
        dilations: list[int],
        groups: int,
        data_format: str,
        output_padding: Sequence[int] = (),
    ) -> object:
        if max([*strides, *dilations]) > MOST_STRIDE:
            raise ValueError(f"a stride or a dilation is over {MOST_STRIDE}")
        options: dict[str, object] = {"stride": strides, "dilation": dilations, "groups": groups}
        if wanted := sizes(output_size):
            options["output_size"] = wanted
        elif output_padding:
            options["output_padding"] = output_padding
        padding = _padding(paddings, padding_algorithm)
        return function(x, weight, padding=padding, data_format=_layout(x, data_format), **options)

    return entry


def _pool(
    x: Tensor,
    kernel_size: Integers,
    *,
    strides: list[int],
    paddings: list[int],
    global_pooling: bool,
    adaptive: bool,
    ceil_mode: bool = False,
    exclusive: bool = True,
    data_format: str = "NCHW",
    pooling_type: str = "max",
    padding_algorithm: str = "EXPLICIT",
    **mask: bool,
) -> Any:
    name, layout = f"{pooling_type}_pool{x.ndim - 2}d", _layout(x, data_format)
    if pooling_type not in ("max", "avg") or x.ndim not in (4, 5):
        raise ValueError(f"there is no {name}")
    if not (adaptive or global_pooling):
        options = mask if pooling_type == "max" else {"exclusive": exclusive}
        window = sizes(kernel_size), strides, _padding(paddings, padding_algorithm)
        return getattr(F, name)(x, *window, ceil_mode=ceil_mode, data_format=layout, **options)
    function, totals = getattr(F, f"adaptive_{name}"), 1 if global_pooling else sizes(kernel_size)
    if pooling_type == "avg":
        return function(x, totals, layout)
    return (
        function(x.moveaxis(-1, 1), totals).moveaxis(1, -1)
        if layout.endswith("C")
        else function(x, totals, **mask)
    )


def _lp_pool2d(
    x: Tensor,
    kernel_size: Integers,
    *,
    strides: list[int],
    paddings: list[int],
    ceil_mode: bool,
    exclusive: bool,
    data_format: str,
    pooling_type: str,
    global_pooling: bool,
    adaptive: bool,
    padding_algorithm: str,
    norm_type: float,
) -> Tensor:
    """It has all the attributes of `pool2d`, of which the kind of pooling and the counting mean nothing here."""
    if global_pooling or adaptive:
        raise NotImplementedError("its windows must have a size")
    padding = _padding(paddings, padding_algorithm)
    return F.lp_pool2d(x, norm_type, sizes(kernel_size), strides, padding, ceil_mode, data_format)


def _affine_channel(x: Tensor, scale: Tensor, bias: Tensor, *, data_layout: str) -> Tensor:
    shape = [-1] if data_layout == "NHWC" else [-1] + [1] * (x.ndim - 2)
    return x * scale.reshape(shape) + bias.reshape(shape)


def _unpool(function: Entry) -> Entry:
    def entry(
        x: Tensor,
        indices: Tensor,
        output_size: Integers,
        *,
        ksize: list[int],
        strides: list[int],
        data_format: str,
        padding: list[int] | None = None,
        paddings: list[int] | None = None,
    ) -> object:
        wanted = [None if type(size) is int and size < 0 else size for size in sizes(output_size)]
        is_known = all(size is not None for size in wanted)
        return function(
            x, indices, ksize, strides, padding or paddings, data_format, wanted if is_known else None
        )

    return entry


def _whole_if_possible(factor: float) -> float:
    """An open size times an integer is recognised again, where one times a float is not."""
    return int(factor) if type(factor) is float and factor.is_integer() else factor


def _interpolate(
    x: Tensor,
    out_size: Tensor | None,
    size_tensor: list[Tensor] | None,
    scale_tensor: Tensor | None,
    *,
    data_format: str,
    out_d: int,
    out_h: int,
    out_w: int,
    scale: list[float],
    interp_method: str,
    align_corners: bool,
    align_mode: int,
    antialias: bool = False,
) -> Tensor:
    count, size, factors = x.ndim - 2, None, None
    if size_tensor or out_size is not None:
        size = sizes(size_tensor or out_size)  # type: ignore[arg-type]
    elif scale_tensor is not None or (scale and min(scale) > 0):
        given = scale if scale_tensor is None else [number(factor) for factor in scale_tensor.flatten()]
        factors = list(map(_whole_if_possible, given * count if len(given) == 1 else given))
    else:
        size = [out_d, out_h, out_w][3 - count :]
    layout = _layout(x, data_format)
    return F.interpolate(
        x, size, factors, interp_method, align_corners, align_mode, layout, antialias=antialias
    )


def _shuffle_channel(x: Tensor, *, group: int) -> Tensor:
    return F.channel_shuffle(x, group)


TABLE: dict[str, Entry] = {
    **same_names(F, "channel_shuffle fold grid_sample pixel_shuffle pixel_unshuffle temporal_shift unfold"),
    **by_name(_affine_channel, _lp_pool2d, _shuffle_channel),
    **dict.fromkeys(("conv2d", "depthwise_conv2d"), _convolution(F.conv2d)),
    **dict.fromkeys(("conv2d_transpose", "depthwise_conv2d_transpose"), _convolution(F.conv2d_transpose)),
    **dict.fromkeys(("pool2d", "pool3d"), _pool),
    **dict.fromkeys(
        ("max_pool2d_with_index", "max_pool3d_with_index"),
        lambda x, **attrs: _pool(x, return_mask=True, **attrs),
    ),
    **{f"{mode}_interp": _interpolate for mode in ("nearest", "linear", "bilinear", "trilinear", "bicubic")},
    "affine_grid": lambda theta, shape, *, align_corners: F.affine_grid(theta, sizes(shape), align_corners),
    "conv3d": _convolution(F.conv3d),
    "conv3d_transpose": _convolution(F.conv3d_transpose),
    "interp_antialias": lambda *operands, **attrs: _interpolate(*operands, antialias=True, **attrs),
    "unpool": _unpool(F.max_unpool2d),
    "unpool3d": _unpool(F.max_unpool3d),
}
