"""Transforms of PIL images, by Pillow itself. This module is imported only once such an image is seen."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from oarlock.eager import Tensor

from . import on_arrays

ROTATE_METHODS = ("nearest", "bilinear", "bicubic")
RESIZE_METHODS = (*ROTATE_METHODS, "box", "lanczos", "hamming")


def size(img: Image.Image) -> tuple[int, int]:
    return img.height, img.width


def to_tensor(img: Image.Image, data_format: str) -> Tensor:
    values = np.asarray(img.convert("L") if img.mode == "1" else img)
    return on_arrays.to_tensor(values.astype(np.int32) if img.mode[0] == "I" else values, data_format)


def normalize(img: Image.Image, mean: Any, std: Any, data_format: str, to_rgb: bool) -> np.ndarray:
    return on_arrays.normalize(np.asarray(img, np.float32), mean, std, data_format, to_rgb)


def resize(img: Image.Image, target: tuple[int, int], method: str) -> Image.Image:
    return img.resize(target[::-1], Image.Resampling[method.upper()])


def crop(img: Image.Image, top: int, left: int, height: int, width: int) -> Image.Image:
    return img.crop((left, top, left + width, top + height))


def _holding(img: Image.Image, values: np.ndarray) -> Image.Image:
    """An image of the same mode and palette as `img`, with other pixels."""
    result = img.resize((values.shape[1], values.shape[0]), Image.Resampling.NEAREST)
    result.frombytes(Image.fromarray(values).tobytes())
    return result


def pad(img: Image.Image, sides: Sequence[int], fill: Any, mode: str) -> Image.Image:
    if mode == "constant":
        return ImageOps.expand(img, tuple(sides), tuple(fill) if isinstance(fill, list) else fill)
    return _holding(img, on_arrays.pad(np.asarray(img), sides, fill, mode))


def hflip(img: Image.Image) -> Image.Image:
    return ImageOps.mirror(img)


def vflip(img: Image.Image) -> Image.Image:
    return ImageOps.flip(img)


def _colour(fill: Any, img: Image.Image) -> Any:
    if isinstance(fill, int):
        return (fill,) * len(img.getbands())
    return tuple(fill) if isinstance(fill, list) else fill


def rotate(img: Image.Image, angle: float, method: str, expand: bool, center: Any, fill: Any) -> Image.Image:
    return img.rotate(angle, Image.Resampling[method.upper()], expand, center, fillcolor=_colour(fill, img))


def project(img: Image.Image, matrix: np.ndarray, method: str, fill: Any) -> Image.Image:
    kind = Image.Transform.PERSPECTIVE if matrix[2, :2].any() else Image.Transform.AFFINE
    entries = matrix.ravel()[:8].tolist()
    return img.transform(
        img.size, kind, entries, Image.Resampling[method.upper()], fillcolor=_colour(fill, img)
    )


def erase(img: Image.Image, top: int, left: int, height: int, width: int, value: Any, inplace: bool) -> Any:
    erased = _holding(img, on_arrays.erase(np.array(img), top, left, height, width, value, True))
    if inplace:
        img.paste(erased)
    return img if inplace else erased


def to_grayscale(img: Image.Image, channels: int) -> Image.Image:
    return img.convert("L") if channels == 1 else img.convert("L").convert("RGB")


def adjust_brightness(img: Image.Image, factor: float) -> Image.Image:
    return ImageEnhance.Brightness(img).enhance(factor)


def adjust_contrast(img: Image.Image, factor: float) -> Image.Image:
    return ImageEnhance.Contrast(img).enhance(factor)


def adjust_saturation(img: Image.Image, factor: float) -> Image.Image:
    return ImageEnhance.Color(img).enhance(factor)


def adjust_hue(img: Image.Image, factor: float) -> Image.Image:
    if img.mode in ("1", "L", "I", "F"):
        return img
    hue, *others = img.convert("HSV").split()
    turned = hue.point([(level + int(factor * 255)) % 256 for level in range(256)])
    return Image.merge("HSV", [turned, *others]).convert(img.mode)
