"""Transforms of [height, width] and [height, width, channels] arrays, following Paddle's OpenCV backend.

Its habits are kept, so that a seeded pipeline sees the same data: see the notes on each colour function.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import oarlock
from oarlock.eager import Tensor

from . import resampling
from .projections import projected_positions
from .rotation import expanded_size, source_positions

RESIZE_METHODS = resampling.METHODS
ROTATE_METHODS = resampling.WARP_METHODS

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_CONTRAST_PIVOT = 74


def size(img: np.ndarray) -> tuple[int, int]:
    return img.shape[0], img.shape[1]


def _with_channels(img: np.ndarray) -> np.ndarray:
    return img[..., None] if img.ndim == 2 else img


def _ranked_like(img: np.ndarray, result: np.ndarray) -> np.ndarray:
    return result[..., 0] if img.ndim == 2 else result


def _colour(fill: Any, img: np.ndarray) -> np.ndarray:
    """Channels that `fill` does not reach are 0, so a single number colours only the first."""
    channels = _with_channels(img).shape[2]
    return resampling.rounded(np.append(fill, np.zeros(channels))[:channels], img.dtype)


def _three_channels(name: str, img: np.ndarray) -> np.ndarray:
    if img.ndim != 3 or img.shape[2] != 3:
        raise ValueError(f"{name} takes an array of the shape [height, width, 3], not {list(img.shape)}")
    return img


def to_tensor(img: np.ndarray, data_format: str) -> Tensor:
    img = _with_channels(img)
    if data_format == "CHW":
        img = np.ascontiguousarray(img.transpose(2, 0, 1))
    return oarlock.to_tensor(img * np.float32(1 / 255) if img.dtype == np.uint8 else img)


def normalize(img: np.ndarray, mean: Any, std: Any, data_format: str, to_rgb: bool) -> np.ndarray:
    axis, spread = (0, (-1, 1, 1)) if data_format == "CHW" else (-1, (1, 1, -1))
    mean, std = (np.asarray(values, np.float32).reshape(spread) for values in (mean, std))
    if to_rgb and img.ndim == 3:
        img = np.flip(img, axis)
    try:
        return (img - mean) / std
    except ValueError:
        raise ValueError(
            f"normalize: {mean.size} means and {std.size} deviations do not fit "
            f"an image of the shape {list(img.shape)} in the format {data_format}"
        ) from None


def resize(img: np.ndarray, target: tuple[int, int], method: str) -> np.ndarray:
    return _ranked_like(img, resampling.resize(_with_channels(img), target, method))


def crop(img: np.ndarray, top: int, left: int, height: int, width: int) -> np.ndarray:
    return img[top : top + height, left : left + width]


def pad(img: np.ndarray, sides: Sequence[int], fill: Any, mode: Any) -> np.ndarray:
    left, top, right, bottom = sides
    if mode != "constant":
        return _ranked_like(img, np.pad(_with_channels(img), ((top, bottom), (left, right), (0, 0)), mode))
    (height, width), colour = size(img), _colour(fill, img)
    padded = colour[None, None].repeat(left + width + right, 1).repeat(top + height + bottom, 0)
    crop(padded, top, left, height, width)[...] = _with_channels(img)
    return _ranked_like(img, padded)


def hflip(img: np.ndarray) -> np.ndarray:
    return img.take(np.arange(img.shape[1])[::-1], 1)  # several times as fast as copying a reversed view


def vflip(img: np.ndarray) -> np.ndarray:
    return img[::-1].copy()


def rotate(img: np.ndarray, angle: float, method: str, expand: bool, center: Any, fill: Any) -> np.ndarray:
    old = size(img)
    middle = old[1] / 2, old[0] / 2
    pivot = middle if center is None else center
    new = expanded_size(old, angle, pivot, middle) if expand else old
    rows, columns = source_positions(old, new, angle, pivot)
    return _ranked_like(img, resampling.warp(_with_channels(img), rows, columns, method, _colour(fill, img)))


def project(img: np.ndarray, matrix: np.ndarray, method: str, fill: Any) -> np.ndarray:
    channels = _with_channels(img)
    colour = _colour(fill if np.ndim(fill) else [fill] * channels.shape[2], img)
    return _ranked_like(
        img, resampling.warp(channels, *projected_positions(size(img), matrix), method, colour)
    )


def erase(img: np.ndarray, top: int, left: int, height: int, width: int, value: Any, inplace: bool) -> Any:
    img = img if inplace else img.copy()
    crop(img, top, left, height, width)[...] = value
    return img


def _luma(rgb: np.ndarray) -> np.ndarray:
    return (rgb * _LUMA).sum(axis=-1, keepdims=True)


def to_grayscale(img: np.ndarray, channels: int) -> np.ndarray:
    return resampling.rounded(_luma(_three_channels("to_grayscale", img)), img.dtype).repeat(channels, axis=2)


def _stretch(img: np.ndarray, factor: float, pivot: int) -> np.ndarray:
    """Scales the 256 levels away from `pivot`. The result is uint8, whatever the image's dtype."""
    table = ((np.arange(256.0) - pivot) * factor + pivot).clip(0, 255).astype(np.uint8)
    return table[img if img.dtype == np.uint8 else img.clip(0, 255).astype(np.uint8)]


def adjust_brightness(img: np.ndarray, factor: float) -> np.ndarray:
    return _stretch(img, factor, 0)


def adjust_contrast(img: np.ndarray, factor: float) -> np.ndarray:
    """The pivot is a fixed level, not the image's mean."""
    return _stretch(img, factor, _CONTRAST_PIVOT)


def adjust_saturation(img: np.ndarray, factor: float) -> np.ndarray:
    """The image is read as BGR, and the blend is drawn at random from within `factor` of 1."""
    values = _three_channels("adjust_saturation", img).astype(np.float32)
    blend = np.random.uniform(max(0, 1 - factor), 1 + factor)
    return (values * blend + _luma(values[..., ::-1]) * (1 - blend)).clip(0, 255).astype(img.dtype)


def _fixed_point(value: np.ndarray, scale: float, divisor: np.ndarray) -> np.ndarray:
    """`value * scale / divisor`, rounded as OpenCV does it: with 12 bits after the point."""
    return np.floor(value * np.rint(scale * 4096 / np.maximum(divisor, 1)) / 4096 + 0.5)


def adjust_hue(img: np.ndarray, factor: float) -> np.ndarray:
    """The image is read as BGR. Hue and saturation pass through 8 bits, so even a shift of 0 rounds."""
    blue, green, red = (
        _three_channels("adjust_hue", img).astype(np.uint8).astype(np.float32).transpose(2, 0, 1)
    )
    high = np.maximum(np.maximum(red, green), blue)
    span = high - np.minimum(np.minimum(red, green), blue)
    sextant = np.select(
        [high == red, high == green], [green - blue, blue - red + 2 * span], red - green + 4 * span
    )
    # OpenCV divides the circle into 256 steps on the way in, and into 255 on the way out.
    hue = (_fixed_point(sextant, 256 / 6, span) + int(factor * 255)) % 256 * (6 / 255)
    saturation = _fixed_point(span, 255, high) / 255
    phases = [(hue + start) % 6 for start in (1, 3, 5)]
    channels = [high * (1 - saturation * np.minimum(phase, 4 - phase).clip(0, 1)) for phase in phases]
    return np.rint(np.stack(channels, axis=-1)).astype(img.dtype)
