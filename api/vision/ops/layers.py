"""The operations of detection as layers."""

from __future__ import annotations

import math
from collections.abc import Sequence

from oarlock.eager import Tensor
from oarlock.eager.layers import Layer, ParamAttr
from oarlock.eager.layers.initializers import Normal
from oarlock.runtime.roles import Role

from .deformable import _pair, deform_conv2d
from .regions import roi_align, roi_pool

__role__ = Role.CONVERTED


class DeformConv2D(Layer):
    """`deform_conv2d`, with its weight and bias."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] = 0,
        dilation: int | Sequence[int] = 1,
        deformable_groups: int = 1,
        groups: int = 1,
        weight_attr: ParamAttr | None = None,
        bias_attr: ParamAttr | bool | None = None,
    ) -> None:
        super().__init__()
        if weight_attr is False:
            raise ValueError("DeformConv2D needs a weight, so weight_attr cannot be False")
        if in_channels % groups:
            raise ValueError(f"DeformConv2D: in_channels {in_channels} is not a multiple of groups {groups}")
        self._in_channels, self._out_channels = in_channels, out_channels
        self._groups, self._deformable_groups = groups, deformable_groups
        self._kernel_size, self._stride = _pair("kernel_size", kernel_size, 1), _pair("stride", stride, 1)
        self._padding, self._dilation = _pair("padding", padding, 0), _pair("dilation", dilation, 1)
        usual = Normal(0.0, math.sqrt(2 / (math.prod(self._kernel_size) * in_channels)))
        shape = [out_channels, in_channels // groups, *self._kernel_size]
        self.weight = self.create_parameter(shape, weight_attr, default_initializer=usual)
        self.bias = self.create_parameter([out_channels], bias_attr, is_bias=True)

    def forward(self, x: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        geometry = self._stride, self._padding, self._dilation, self._deformable_groups, self._groups
        return deform_conv2d(x, offset, self.weight, self.bias, *geometry, mask)


class _Pooling(Layer):
    def __init__(self, output_size: int | Sequence[int], spatial_scale: float = 1.0) -> None:
        super().__init__()
        self._output_size, self._spatial_scale = output_size, spatial_scale

    def extra_repr(self) -> str:
        return f"output_size={self._output_size}, spatial_scale={self._spatial_scale}"


class RoIAlign(_Pooling):
    """`roi_align`, with about one sample for each pixel."""

    def forward(self, x: Tensor, boxes: Tensor, boxes_num: Tensor, aligned: bool = True) -> Tensor:
        return roi_align(x, boxes, boxes_num, self._output_size, self._spatial_scale, aligned=aligned)


class RoIPool(_Pooling):
    """`roi_pool`."""

    def forward(self, x: Tensor, boxes: Tensor, boxes_num: Tensor) -> Tensor:
        return roi_pool(x, boxes, boxes_num, self._output_size, self._spatial_scale)
