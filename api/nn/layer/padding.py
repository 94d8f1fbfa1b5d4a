"""Padding layers. `padding` is one amount for all sides, or (before, after) pairs from the last axis back.

As in Paddle, pairs for every axis of the input go from the first axis on.
"""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.eager import Tensor
from oarlock.eager.layers import Layer

from ..functional.padding import pad
from .aliases import alias

__all__ = [
    "CircularPad1D", "CircularPad2D", "CircularPad3D", "ConstantPad1D", "ConstantPad2D", "ConstantPad3D",
    "Pad1D", "Pad2D", "Pad3D", "ReflectionPad1D", "ReflectionPad2D", "ReflectionPad3D", "ReplicationPad1D",
    "ReplicationPad2D", "ReplicationPad3D", "ZeroPad1D", "ZeroPad2D", "ZeroPad3D",
]  # fmt: skip

Padding = int | Sequence[int] | Tensor


class _Pad(Layer):
    def __init__(self, padding: Padding, axes: int, mode: str, value: float, data_format: str) -> None:
        super().__init__()
        self._pad = [padding] * (2 * axes) if isinstance(padding, int) else padding
        self._mode, self.value, self._data_format = mode, value, data_format

    padding = alias("_pad")

    def forward(self, x: Tensor) -> Tensor:
        return pad(x, self._pad, self._mode, self.value, self._data_format)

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


class ConstantPad1D(Pad1D):
    """Pads sequences with `value`."""

    def __init__(
        self, padding: Padding, value: float, data_format: str = "NCL", name: str | None = None
    ) -> None:
        super().__init__(padding, "constant", value, data_format)


class ConstantPad2D(Pad2D):
    """Pads images with `value`."""

    def __init__(
        self, padding: Padding, value: float, data_format: str = "NCHW", name: str | None = None
    ) -> None:
        super().__init__(padding, "constant", value, data_format)


class ConstantPad3D(Pad3D):
    """Pads volumes with `value`."""

    def __init__(
        self, padding: Padding, value: float, data_format: str = "NCDHW", name: str | None = None
    ) -> None:
        super().__init__(padding, "constant", value, data_format)


class ReflectionPad1D(Pad1D):
    """Pads sequences with their mirror images."""

    def __init__(self, padding: Padding, data_format: str = "NCL", name: str | None = None) -> None:
        super().__init__(padding, "reflect", data_format=data_format)


class ReflectionPad2D(Pad2D):
    """Pads images with their mirror images."""

    def __init__(self, padding: Padding, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__(padding, "reflect", data_format=data_format)


class ReflectionPad3D(Pad3D):
    """Pads volumes with their mirror images."""

    def __init__(self, padding: Padding, data_format: str = "NCDHW", name: str | None = None) -> None:
        super().__init__(padding, "reflect", data_format=data_format)


class ReplicationPad1D(Pad1D):
    """Pads sequences by repeating their edges."""

    def __init__(self, padding: Padding, data_format: str = "NCL", name: str | None = None) -> None:
        super().__init__(padding, "replicate", data_format=data_format)


class ReplicationPad2D(Pad2D):
    """Pads images by repeating their edges."""

    def __init__(self, padding: Padding, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__(padding, "replicate", data_format=data_format)


class ReplicationPad3D(Pad3D):
    """Pads volumes by repeating their edges."""

    def __init__(self, padding: Padding, data_format: str = "NCDHW", name: str | None = None) -> None:
        super().__init__(padding, "replicate", data_format=data_format)


class CircularPad1D(Pad1D):
    """Pads sequences with their opposite ends."""

    def __init__(self, padding: Padding, data_format: str = "NCL", name: str | None = None) -> None:
        super().__init__(padding, "circular", data_format=data_format)


class CircularPad2D(Pad2D):
    """Pads images with their opposite ends."""

    def __init__(self, padding: Padding, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__(padding, "circular", data_format=data_format)


class CircularPad3D(Pad3D):
    """Pads volumes with their opposite ends."""

    def __init__(self, padding: Padding, data_format: str = "NCDHW", name: str | None = None) -> None:
        super().__init__(padding, "circular", data_format=data_format)
