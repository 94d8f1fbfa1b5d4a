"""Layers that put pooled values and patches back where they came from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.layers import Layer

from ..functional.scattering import fold, max_unpool1d, max_unpool2d, max_unpool3d
from ..functional.sliding import PaddingLike, Sizes


class Fold(Layer):
    """Adds patches into images; see `functional.fold`."""

    def __init__(
        self,
        output_sizes: Sizes,
        kernel_sizes: Sizes,
        dilations: Sizes = 1,
        paddings: Sizes = 0,
        strides: Sizes = 1,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.output_sizes, self.kernel_sizes, self.name = output_sizes, kernel_sizes, name
        self.dilations, self.paddings, self.strides = dilations, paddings, strides

    def forward(self, input: Tensor) -> Tensor:
        return fold(input, self.output_sizes, self.kernel_sizes, self.strides, self.paddings, self.dilations)


class _MaxUnPool(Layer):
    def __init__(self, function: Any, *options: Any) -> None:
        super().__init__()
        self._function = function
        self.ksize, self.stride, self.padding, self.data_format, self.output_size = options

    def forward(self, x: Tensor, indices: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        size = self.output_size if output_size is None else output_size
        return self._function(x, indices, self.ksize, self.stride, self.padding, self.data_format, size)


class MaxUnPool1D(_MaxUnPool):
    """Puts the maxima of `MaxPool1D` back among zeros."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: PaddingLike = 0,
        data_format: str = "NCL",
        output_size: Sequence[int] | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(max_unpool1d, kernel_size, stride, padding, data_format, output_size)


class MaxUnPool2D(_MaxUnPool):
    """Puts the maxima of `MaxPool2D` back among zeros."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: PaddingLike = 0,
        data_format: str = "NCHW",
        output_size: Sequence[int] | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(max_unpool2d, kernel_size, stride, padding, data_format, output_size)


class MaxUnPool3D(_MaxUnPool):
    """Puts the maxima of `MaxPool3D` back among zeros."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: PaddingLike = 0,
        data_format: str = "NCDHW",
        output_size: Sequence[int] | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(max_unpool3d, kernel_size, stride, padding, data_format, output_size)
