"""Padding layers. `padding` is one amount for all sides, or (before, after) pairs from the last axis back."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.eager import Tensor
from oarlock.eager.layers import Layer

from ..functional.padding import pad
from .aliases import alias

Padding = int | Sequence[int] | Tensor


class _Pad(Layer):
    def __init__(self, padding: Padding, axes: int, mode: str, value: float, data_format: str) -> None:
        super().__init__()
        self._pad = [padding] * (2 * axes) if isinstance(padding, int) else padding
        self._mode, self.value, self._data_format = mode, value, data_format

    padding = alias("_pad")

    def forward(self, x: Tensor) -> Tensor:
        return pad(x, self._pad, self._mode, self.value, self._data_format, pad_from_left_axis=False)

    def extra_repr(self) -> str:
        return f"padding={self._pad}, mode={self._mode}, value={self.value}, data_format={self._data_format}"


class Pad1D(_Pad):
    """Pads sequences by [left, right]."""

    def __init__(
        self,
        padding: Padding,
        mode: str = "constant",
        value: float = 0.0,
        data_format: str = "NCL",
        name: str | None = None,
    ) -> None:
        super().__init__(padding, 1, mode, value, data_format)


class Pad2D(_Pad):
    """Pads images by [left, right, top, bottom]."""

    def __init__(
        self,
        padding: Padding,
        mode: str = "constant",
        value: float = 0.0,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(padding, 2, mode, value, data_format)


class Pad3D(_Pad):
    """Pads volumes by [left, right, top, bottom, front, back]."""

    def __init__(
        self,
        padding: Padding,
        mode: str = "constant",
        value: float = 0.0,
        data_format: str = "NCDHW",
        name: str | None = None,
    ) -> None:
        super().__init__(padding, 3, mode, value, data_format)


class ZeroPad1D(Pad1D):
    """Pads sequences with zeros."""

    def __init__(self, padding: Padding, data_format: str = "NCL", name: str | None = None) -> None:
        super().__init__(padding, data_format=data_format)


class ZeroPad2D(Pad2D):
    """Pads images with zeros."""

    def __init__(self, padding: Padding, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__(padding, data_format=data_format)


class ZeroPad3D(Pad3D):
    """Pads volumes with zeros."""

    def __init__(self, padding: Padding, data_format: str = "NCDHW", name: str | None = None) -> None:
        super().__init__(padding, data_format=data_format)
