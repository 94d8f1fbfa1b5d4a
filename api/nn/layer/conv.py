"""Convolution layers and their transposes, in one to three dimensions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.layers import Layer
from oarlock.eager.layers.initializers import Normal
from oarlock.runtime.dtypes import DTypeLike
from oarlock.runtime.ir.symbolic import fixed_shape

from .. import functional
from ..functional import conv
from ..functional.sliding import PaddingLike, Sizes, is_channels_last, per_axis, read_padding

__all__ = ["Conv1D", "Conv1DTranspose", "Conv2D", "Conv2DTranspose", "Conv3D", "Conv3DTranspose"]

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


class _ConvNd(Layer):
    """The settings and the parameters. A subclass gives the number of dimensions and the function."""

    _rank: int
    _transposed = False
    _function: Callable[..., Tensor]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes,
        padding: PaddingLike,
        dilation: Sizes,
        groups: int,
        weight_attr: Any,
        bias_attr: Any,
        data_format: str,
        padding_mode: str = "zeros",
        output_padding: Sizes = 0,
        device: Any = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(dtype=dtype or self._helper.get_default_dtype())
        name, rank = type(self).__name__, self._rank
        if weight_attr is False:
            raise AssertionError(f"{name} needs a weight, so weight_attr cannot be False")
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{name}: groups={groups} must divide both channel counts, {in_channels} and {out_channels}"
            )
        if padding_mode not in _PADDING_MODES:
            raise ValueError(f"{name}: padding_mode must be one of {_PADDING_MODES}, not {padding_mode!r}")
        if padding_mode != "zeros" and not isinstance(padding, int):
            raise TypeError(
                f"{name}: padding_mode={padding_mode!r} takes an integer padding, not {padding!r}"
            )
        read_padding(name, rank, padding, is_channels_last(name, rank, data_format))
        self._in_channels, self._out_channels, self._groups = in_channels, out_channels, groups
        self._kernel_size = list(fixed_shape(per_axis(name, "kernel_size", rank, kernel_size)))
        self._stride = list(per_axis(name, "stride", rank, stride))
        self._dilation = list(per_axis(name, "dilation", rank, dilation))
        self._padding, self._padding_mode, self.output_padding = padding, padding_mode, output_padding
        self._param_attr, self._bias_attr, self._data_format = weight_attr, bias_attr, data_format
        if self._transposed:
            channels, initializer = [in_channels, out_channels // groups], None
        else:  # Paddle's fan-in counts the channels of all groups
            fan_in = in_channels * math.prod(self._kernel_size)
            channels = [out_channels, in_channels // groups]
            initializer = Normal(0.0, (2 / max(fan_in, 1)) ** 0.5)
        self.weight = self.create_parameter(
            channels + self._kernel_size, weight_attr, default_initializer=initializer, device=device
        )
        self.bias = self.create_parameter([out_channels], bias_attr, is_bias=True, device=device)

    def extra_repr(self) -> str:
        ones = [1] * self._rank
        optional = [
            ("stride", self._stride, ones),
            ("padding", self._padding, 0),
            ("padding_mode", self._padding_mode, "zeros"),
            ("output_padding", self.output_padding, 0),
            ("dilation", self._dilation, ones),
            ("groups", self._groups, 1),
        ]
        shown = "".join(f", {name}={value}" for name, value, default in optional if value != default)
        sizes = f"{self._in_channels}, {self._out_channels}, kernel_size={self._kernel_size}"
        return f"{sizes}{shown}, data_format={self._data_format}"


class _Conv(_ConvNd):
    @property
    def _updated_padding(self) -> PaddingLike:
        """What Paddle's convolution itself pads by. Scripts that dilate a backbone set it."""
        return self._padding if self._padding_mode == "zeros" else 0

    @_updated_padding.setter
    def _updated_padding(self, padding: PaddingLike) -> None:
        if self._padding_mode != "zeros":
            raise NotImplementedError(f"{type(self).__name__}: with a padding_mode, set _padding instead")
        self._padding = padding

    def forward(self, x: Tensor) -> Tensor:
        padding: Any = self._padding
        if self._padding_mode != "zeros":
            sides = [padding] * (2 * self._rank)
            x, padding = functional.pad(x, sides, self._padding_mode, data_format=self._data_format), 0
        return self._function(
            x, self.weight, self.bias, self._stride, padding, self._dilation, self._groups, self._data_format
        )


class _ConvTranspose(_ConvNd):
    _transposed = True

    def forward(self, x: Tensor, output_size: Sizes | Tensor | None = None) -> Tensor:
        return self._function(
            x,
            self.weight,
            self.bias,
            self._stride,
            self._padding,
            self.output_padding if output_size is None else 0,
            dilation=self._dilation,
            groups=self._groups,
            output_size=output_size,
            data_format=self._data_format,
        )


class Conv1D(_Conv):
    """`conv1d` with filters and a bias to learn. `bias=False` or `bias_attr=False` drops the bias."""

    _rank, _function = 1, staticmethod(conv.conv1d)

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: PaddingLike = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        *,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: DTypeLike | None = None,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCL",
    ) -> None:
        sizes = in_channels, out_channels, kernel_size, stride, padding, dilation, groups
        bias_attr = bias_attr if bias else False
        super().__init__(*sizes, weight_attr, bias_attr, data_format, padding_mode, 0, device, dtype)


class Conv2D(_Conv):
    """`conv2d` with filters and a bias to learn. `bias=False` or `bias_attr=False` drops the bias."""

    _rank, _function = 2, staticmethod(conv.conv2d)

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: PaddingLike = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        *,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: DTypeLike | None = None,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCHW",
    ) -> None:
        sizes = in_channels, out_channels, kernel_size, stride, padding, dilation, groups
        bias_attr = bias_attr if bias else False
        super().__init__(*sizes, weight_attr, bias_attr, data_format, padding_mode, 0, device, dtype)


class Conv3D(_Conv):
    """`conv3d` with filters and a bias to learn. `bias=False` or `bias_attr=False` drops the bias."""

    _rank, _function = 3, staticmethod(conv.conv3d)

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: PaddingLike = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        *,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: DTypeLike | None = None,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCDHW",
    ) -> None:
        sizes = in_channels, out_channels, kernel_size, stride, padding, dilation, groups
        bias_attr = bias_attr if bias else False
        super().__init__(*sizes, weight_attr, bias_attr, data_format, padding_mode, 0, device, dtype)


class Conv1DTranspose(_ConvTranspose):
    """`conv1d_transpose` with filters and a bias to learn."""

    _rank, _function = 1, staticmethod(conv.conv1d_transpose)

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: PaddingLike = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        dilation: Sizes = 1,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCL",
    ) -> None:
        sizes = in_channels, out_channels, kernel_size, stride, padding, dilation, groups
        super().__init__(*sizes, weight_attr, bias_attr, data_format, output_padding=output_padding)


class Conv2DTranspose(_ConvTranspose):
    """`conv2d_transpose` with filters and a bias to learn."""

    _rank, _function = 2, staticmethod(conv.conv2d_transpose)

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: PaddingLike = 0,
        output_padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCHW",
    ) -> None:
        sizes = in_channels, out_channels, kernel_size, stride, padding, dilation, groups
        super().__init__(*sizes, weight_attr, bias_attr, data_format, output_padding=output_padding)


class Conv3DTranspose(_ConvTranspose):
    """`conv3d_transpose` with filters and a bias to learn."""

    _rank, _function = 3, staticmethod(conv.conv3d_transpose)

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: PaddingLike = 0,
        output_padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCDHW",
    ) -> None:
        sizes = in_channels, out_channels, kernel_size, stride, padding, dilation, groups
        super().__init__(*sizes, weight_attr, bias_attr, data_format, output_padding=output_padding)


class Unfold(Layer):
    """The patches of images as columns: see `functional.unfold`."""

    def __init__(
        self,
        kernel_sizes: Sizes,
        dilations: Sizes = 1,
        paddings: Sizes = 0,
        strides: Sizes = 1,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.kernel_sizes, self.dilations = kernel_sizes, dilations
        self.paddings, self.strides, self.name = paddings, strides, name

    def forward(self, input: Tensor) -> Tensor:
        return conv.unfold(input, self.kernel_sizes, self.strides, self.paddings, self.dilations)

    def extra_repr(self) -> str:
        sizes = f"kernel_size={self.kernel_sizes}, dilation={self.dilations}"
        return f"{sizes}, padding={self.paddings}, stride={self.strides}"
