"""Pooling layers. They have no parameters: each keeps the arguments of its function."""

from __future__ import annotations

from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.layers import Layer

from ..functional import pooling
from ..functional.pooling import OutputSizes
from ..functional.sliding import PaddingLike, Sizes
from .aliases import alias

__all__ = [
    "AdaptiveAvgPool1D", "AdaptiveAvgPool2D", "AdaptiveAvgPool3D", "AdaptiveMaxPool1D", "AdaptiveMaxPool2D",
    "AdaptiveMaxPool3D", "AvgPool1D", "AvgPool2D", "AvgPool3D", "LPPool1D", "LPPool2D", "MaxPool1D",
    "MaxPool2D", "MaxPool3D",
]  # fmt: skip


class _SlidingPool(Layer):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None,
        padding: PaddingLike,
        ceil_mode: bool,
        name: str | None,
    ) -> None:
        super().__init__()
        self.ksize, self.stride, self.padding = kernel_size, stride, padding
        self.ceil_mode, self.name = ceil_mode, name

    kernel_size = alias("ksize")

    def extra_repr(self) -> str:
        return f"kernel_size={self.ksize}, stride={self.stride}, padding={self.padding}"


class _AdaptivePool(Layer):
    def __init__(self, output_size: OutputSizes, name: str | None) -> None:
        super().__init__()
        self._output_size, self._name = output_size, name

    output_size = alias("_output_size")

    def extra_repr(self) -> str:
        return f"output_size={self._output_size}"


class _AdaptiveMaxPool(_AdaptivePool):
    def __init__(self, output_size: OutputSizes, return_mask: bool = False, name: str | None = None) -> None:
        super().__init__(output_size, name)
        self._return_mask = return_mask

    return_mask = alias("_return_mask")

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, return_mask={self._return_mask}"


class MaxPool1D(_SlidingPool):
    """The maximum of each window of sequences: see `functional.max_pool1d`."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: PaddingLike = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode, name)
        self.return_mask = return_mask

    def forward(self, input: Tensor) -> Any:
        return pooling.max_pool1d(
            input, self.ksize, self.stride, self.padding, self.return_mask, self.ceil_mode
        )


class MaxPool2D(_SlidingPool):
    """The maximum of each window of images: see `functional.max_pool2d`."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: PaddingLike = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode, name)
        self.return_mask, self.data_format = return_mask, data_format

    def forward(self, x: Tensor) -> Any:
        return pooling.max_pool2d(
            x, self.ksize, self.stride, self.padding, self.return_mask, self.ceil_mode, self.data_format
        )


class MaxPool3D(_SlidingPool):
    """The maximum of each window of volumes: see `functional.max_pool3d`."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: PaddingLike = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        data_format: str = "NCDHW",
        name: str | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode, name)
        self.return_mask, self.data_format = return_mask, data_format

    def forward(self, x: Tensor) -> Any:
        return pooling.max_pool3d(
            x, self.ksize, self.stride, self.padding, self.return_mask, self.ceil_mode, self.data_format
        )


class AvgPool1D(_SlidingPool):
    """The mean of each window of sequences: see `functional.avg_pool1d`."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: PaddingLike = 0,
        exclusive: bool = True,
        ceil_mode: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode, name)
        self.exclusive = exclusive

    def forward(self, x: Tensor) -> Tensor:
        return pooling.avg_pool1d(x, self.ksize, self.stride, self.padding, self.exclusive, self.ceil_mode)


class AvgPool2D(_SlidingPool):
    """The mean of each window of images: see `functional.avg_pool2d`."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: PaddingLike = 0,
        ceil_mode: bool = False,
        exclusive: bool = True,
        divisor_override: float | None = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode, name)
        self.exclusive, self.divisor, self.data_format = exclusive, divisor_override, data_format

    def forward(self, x: Tensor) -> Tensor:
        return pooling.avg_pool2d(
            x,
            self.ksize,
            self.stride,
            self.padding,
            self.ceil_mode,
            self.exclusive,
            self.divisor,
            self.data_format,
        )


class AvgPool3D(_SlidingPool):
    """The mean of each window of volumes: see `functional.avg_pool3d`."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: PaddingLike = 0,
        ceil_mode: bool = False,
        exclusive: bool = True,
        divisor_override: float | None = None,
        data_format: str = "NCDHW",
        name: str | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode, name)
        self.exclusive, self.divisor, self.data_format = exclusive, divisor_override, data_format

    def forward(self, x: Tensor) -> Tensor:
        return pooling.avg_pool3d(
            x,
            self.ksize,
            self.stride,
            self.padding,
            self.ceil_mode,
            self.exclusive,
            self.divisor,
            self.data_format,
        )


class LPPool1D(_SlidingPool):
    """The root of a sum of powers over each window of sequences: see `functional.lp_pool1d`."""

    def __init__(
        self,
        norm_type: float,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: PaddingLike = 0,
        ceil_mode: bool = False,
        data_format: str = "NCL",
        name: str | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode, name)
        self.norm_type, self.data_format = norm_type, data_format

    def forward(self, x: Tensor) -> Tensor:
        return pooling.lp_pool1d(
            x, self.norm_type, self.ksize, self.stride, self.padding, self.ceil_mode, self.data_format
        )


class LPPool2D(_SlidingPool):
    """The root of a sum of powers over each window of images: see `functional.lp_pool2d`."""

    def __init__(
        self,
        norm_type: float,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: PaddingLike = 0,
        ceil_mode: bool = False,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode, name)
        self.norm_type, self.data_format = norm_type, data_format

    def forward(self, x: Tensor) -> Tensor:
        return pooling.lp_pool2d(
            x, self.norm_type, self.ksize, self.stride, self.padding, self.ceil_mode, self.data_format
        )


class AdaptiveAvgPool1D(_AdaptivePool):
    """The means of `output_size` windows that are spread evenly over sequences."""

    def __init__(self, output_size: OutputSizes, name: str | None = None) -> None:
        super().__init__(output_size, name)

    def forward(self, input: Tensor) -> Tensor:
        return pooling.adaptive_avg_pool1d(input, self._output_size)


class AdaptiveAvgPool2D(_AdaptivePool):
    """The means of `output_size` windows that are spread evenly over images."""

    def __init__(self, output_size: OutputSizes, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__(output_size, name)
        self._data_format = data_format

    def forward(self, x: Tensor) -> Tensor:
        return pooling.adaptive_avg_pool2d(x, self._output_size, self._data_format)


class AdaptiveAvgPool3D(_AdaptivePool):
    """The means of `output_size` windows that are spread evenly over volumes."""

    def __init__(self, output_size: OutputSizes, data_format: str = "NCDHW", name: str | None = None) -> None:
        super().__init__(output_size, name)
        self._data_format = data_format

    def forward(self, x: Tensor) -> Tensor:
        return pooling.adaptive_avg_pool3d(x, self._output_size, self._data_format)


class AdaptiveMaxPool1D(_AdaptiveMaxPool):
    """The maxima of `output_size` windows that are spread evenly over sequences."""

    def forward(self, input: Tensor) -> Any:
        return pooling.adaptive_max_pool1d(input, self._output_size, self._return_mask)


class AdaptiveMaxPool2D(_AdaptiveMaxPool):
    """The maxima of `output_size` windows that are spread evenly over images."""

    def forward(self, x: Tensor) -> Any:
        return pooling.adaptive_max_pool2d(x, self._output_size, self._return_mask)


class AdaptiveMaxPool3D(_AdaptiveMaxPool):
    """The maxima of `output_size` windows that are spread evenly over volumes."""

    def forward(self, x: Tensor) -> Any:
        return pooling.adaptive_max_pool3d(x, self._output_size, self._return_mask)
