"""Layers that resize images, or trade their pixels for channels."""

from __future__ import annotations

from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.layers import Layer

from ..functional.layouts import FORMATS, channels_last
from ..functional.resizing import interpolate
from ..functional.vision import channel_shuffle, pixel_shuffle, pixel_unshuffle

__all__ = ["ChannelShuffle", "PixelShuffle", "PixelUnshuffle"]


class Upsample(Layer):
    """Resizes the spatial axes; see `functional.interpolate`."""

    def __init__(
        self,
        size: Any = None,
        scale_factor: Any = None,
        mode: str = "nearest",
        align_corners: bool = False,
        align_mode: int = 0,
        data_format: str | None = None,
        recompute_scale_factor: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.size, self.scale_factor, self.mode = size, scale_factor, mode
        self.align_corners, self.align_mode, self.data_format = align_corners, align_mode, data_format
        self.recompute_scale_factor, self.name = recompute_scale_factor, name

    def forward(self, x: Tensor) -> Tensor:
        options = self.align_corners, self.align_mode, self.data_format, self.recompute_scale_factor
        return interpolate(x, self.size, self.scale_factor, self.mode, *options)

    def extra_repr(self) -> str:
        target = f"size={self.size}" if self.scale_factor is None else f"scale_factor={self.scale_factor}"
        alignment = f"align_corners={self.align_corners}, align_mode={self.align_mode}"
        return f"{target}, mode={self.mode}, {alignment}, data_format={self.data_format}"


class UpsamplingNearest2D(Upsample):
    """Resizes images by repeating the nearest pixel."""

    def __init__(
        self, size: Any = None, scale_factor: Any = None, data_format: str = "NCHW", name: str | None = None
    ) -> None:
        super().__init__(size, scale_factor, "nearest", data_format=data_format, name=name)


class UpsamplingBilinear2D(Upsample):
    """Resizes images bilinearly, with the corners aligned."""

    def __init__(
        self, size: Any = None, scale_factor: Any = None, data_format: str = "NCHW", name: str | None = None
    ) -> None:
        super().__init__(size, scale_factor, "bilinear", True, data_format=data_format, name=name)


class PixelShuffle(Layer):
    """Turns each `r * r` channels into a block of `r` by `r` pixels."""

    def __init__(self, upscale_factor: int, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__()
        channels_last("PixelShuffle", data_format, FORMATS[4])
        self._upscale_factor, self._data_format, self._name = upscale_factor, data_format, name

    def forward(self, x: Tensor) -> Tensor:
        return pixel_shuffle(x, self._upscale_factor, self._data_format)

    def extra_repr(self) -> str:
        return f"upscale_factor={self._upscale_factor}"


class PixelUnshuffle(Layer):
    """The inverse of `PixelShuffle`."""

    def __init__(self, downscale_factor: int, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__()
        channels_last("PixelUnshuffle", data_format, FORMATS[4])
        self._downscale_factor, self._data_format, self._name = downscale_factor, data_format, name

    def forward(self, x: Tensor) -> Tensor:
        return pixel_unshuffle(x, self._downscale_factor, self._data_format)

    def extra_repr(self) -> str:
        return f"downscale_factor={self._downscale_factor}"


class ChannelShuffle(Layer):
    """Interleaves `groups` runs of channels."""

    def __init__(self, groups: int, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__()
        channels_last("ChannelShuffle", data_format, FORMATS[4])
        self._groups, self._data_format, self._name = groups, data_format, name

    def forward(self, x: Tensor) -> Tensor:
        return channel_shuffle(x, self._groups, self._data_format)

    def extra_repr(self) -> str:
        return f"groups={self._groups}"
