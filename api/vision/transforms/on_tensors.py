"""Transforms of [channels, height, width] tensors and of batches of them. Colours run from 0 to 1."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import oarlock
from oarlock.eager import Tensor
from oarlock.nn import functional as F

from .projections import projected_positions
from .rotation import expanded_size, source_positions

ROTATE_METHODS = ("nearest", "bilinear")
RESIZE_METHODS = (*ROTATE_METHODS, "bicubic", "area")


def size(img: Tensor) -> tuple[int, int]:
    return img.shape[-2], img.shape[-1]


def _as_batch(function: Callable[[Tensor], Tensor], img: Tensor) -> Tensor:
    """Applies a function of floating-point batches."""
    batch = img if img.ndim == 4 else img.unsqueeze(0)
    result = function(batch if img.dtype.is_floating_point else batch.astype("float32"))
    if img.dtype is oarlock.uint8:
        result = result.clip(0, 255)
    return (result if img.ndim == 4 else result.squeeze(0)).astype(img.dtype)


def _per_channel(values: Any, img: Tensor, shape: Sequence[int] = (-1, 1, 1)) -> Tensor:
    return oarlock.to_tensor(values, img.dtype, img.place).reshape(shape)


def to_tensor(img: Tensor, data_format: str) -> Tensor:
    return img if data_format == "CHW" else img.moveaxis(-3, -1)


def normalize(img: Tensor, mean: Any, std: Any, data_format: str, to_rgb: bool) -> Tensor:
    img = img if img.dtype.is_floating_point else img.astype("float32")
    axis, spread = (-3, [-1, 1, 1]) if data_format == "CHW" else (-1, [-1])
    mean, std = (_per_channel(values, img, spread) for values in (mean, std))
    return ((img.flip(axis) if to_rgb else img) - mean) / std


def resize(img: Tensor, target: tuple[int, int], method: str) -> Tensor:
    return _as_batch(lambda batch: F.interpolate(batch, list(target), mode=method), img)


def crop(img: Tensor, top: int, left: int, height: int, width: int) -> Tensor:
    return img[..., top : top + height, left : left + width]


def pad(img: Tensor, sides: Sequence[int], fill: Any, mode: str) -> Tensor:
    left, top, right, bottom = sides
    if mode == "constant":
        if isinstance(fill, Sequence):
            raise TypeError(f"pad: a tensor is filled with one number, not with {fill!r}")
        return F.pad(img, [0, 0] * (img.ndim - 2) + [top, bottom, left, right], value=fill)
    for axis, ends in ((-2, (top, bottom)), (-1, (left, right))):
        sources = np.pad(np.arange(img.shape[axis]), ends, mode)  # type: ignore[call-overload]
        img = oarlock.index_select(img, oarlock.to_tensor(sources, place=img.place), axis=img.ndim + axis)
    return img


def hflip(img: Tensor) -> Tensor:
    return img.flip(-1)


def vflip(img: Tensor) -> Tensor:
    return img.flip(-2)


def rotate(img: Tensor, angle: float, method: str, expand: bool, center: Any, fill: Any) -> Tensor:
    old = height, width = size(img)
    x, y = (width / 2, height / 2) if center is None else center
    new = expanded_size(old, angle, (x, y), middle=(0, 0)) if expand else old
    return _warped(img, *source_positions(old, new, angle, (x - 0.5, y - 0.5)), method, fill)


def project(img: Tensor, matrix: np.ndarray, method: str, fill: Any) -> Tensor:
    return _warped(img, *projected_positions(size(img), matrix), method, fill)


def _warped(img: Tensor, rows: np.ndarray, columns: np.ndarray, method: str, fill: Any) -> Tensor:
    height, width = size(img)
    places = np.stack([(2 * columns + 1) / width - 1, (2 * rows + 1) / height - 1], axis=-1)

    def sample(batch: Tensor) -> Tensor:
        grid = oarlock.to_tensor(places, batch.dtype, batch.place).expand([batch.shape[0], *places.shape])
        sampled, covered = (
            F.grid_sample(source, grid, mode=method, align_corners=False)
            for source in (batch, oarlock.ones_like(batch[:, :1]))
        )
        return sampled * covered + _per_channel(fill, batch) * (1 - covered)

    return _as_batch(sample, img)


def erase(img: Tensor, top: int, left: int, height: int, width: int, value: Any, inplace: bool) -> Tensor:
    img = img if inplace else img.clone()
    patch = value if isinstance(value, Tensor) else oarlock.to_tensor(value)
    img[..., top : top + height, left : left + width] = patch.to(img)
    return img


def _is_grey(name: str, img: Tensor) -> bool:
    if img.shape[-3] not in (1, 3):
        raise ValueError(f"{name} takes a tensor of 1 or 3 channels, not one of the shape {img.shape}")
    return img.shape[-3] == 1


def _luma(name: str, img: Tensor) -> Tensor:
    if _is_grey(name, img):
        return img
    return _as_batch(lambda x: (x * _per_channel([0.2989, 0.587, 0.114], x)).sum(-3, keepdim=True), img)


def to_grayscale(img: Tensor, channels: int) -> Tensor:
    return oarlock.concat([_luma("to_grayscale", img)] * channels, axis=-3)


def _blend(img: Tensor, neutral: Callable[[Tensor], Any], factor: float) -> Tensor:
    top = 1 if img.dtype.is_floating_point else 255
    return _as_batch(lambda x: (x * factor + neutral(x) * (1 - factor)).clip(0, top), img)


def adjust_brightness(img: Tensor, factor: float) -> Tensor:
    return _blend(img, lambda x: 0, factor)


def adjust_contrast(img: Tensor, factor: float) -> Tensor:
    return _blend(img, lambda x: _luma("adjust_contrast", x).mean([1, 2, 3], keepdim=True), factor)


def adjust_saturation(img: Tensor, factor: float) -> Tensor:
    return _blend(img, lambda x: _luma("adjust_saturation", x), factor)


def adjust_hue(img: Tensor, factor: float) -> Tensor:
    def turn(batch: Tensor) -> Tensor:
        red, green, blue = batch.split(3, axis=1)
        high = batch.max(axis=1, keepdim=True)
        span = high - batch.min(axis=1, keepdim=True)
        not_red = oarlock.where(high == green, blue - red + 2 * span, red - green + 4 * span)
        sextant = oarlock.where(high == red, green - blue, not_red) / (span + (span == 0).astype(span.dtype))
        phase = (sextant + 6 * factor + _per_channel([5, 3, 1], batch)) % 6
        return high - span * oarlock.minimum(phase, 4 - phase).clip(0, 1)

    return img if _is_grey("adjust_hue", img) else _as_batch(turn, img)
