"""Image transforms as functions. Each checks its arguments, then hands over to the backend for the image.

An image is a PIL image, an array [height, width] or [height, width, channels], or a tensor
[channels, height, width], perhaps with a batch axis in front.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from oarlock.eager import Tensor

from . import on_arrays, on_tensors
from .projections import Points, affine_matrix, perspective_matrix

__all__ = [
    "adjust_brightness", "adjust_contrast", "adjust_hue", "adjust_saturation", "affine", "center_crop",
    "crop", "erase", "hflip", "normalize", "pad", "perspective", "resize", "rotate", "to_grayscale",
    "to_tensor", "vflip",
]  # fmt: skip

if TYPE_CHECKING:
    import PIL.Image

Image: TypeAlias = "PIL.Image.Image | np.ndarray | Tensor"
Size = int | Sequence[int]


def _is_pil_image(img: object) -> bool:
    pil = sys.modules.get("PIL.Image")  # whoever holds such an image has imported it
    return pil is not None and isinstance(img, pil.Image)


def _is_numpy_image(img: object) -> bool:
    return isinstance(img, np.ndarray) and img.ndim in (2, 3)


def _is_tensor_image(img: object) -> bool:
    return isinstance(img, Tensor)


def _backend(name: str, img: Image) -> Any:
    if isinstance(img, Tensor) and img.ndim in (3, 4):
        return on_tensors
    if _is_numpy_image(img):
        return on_arrays
    if _is_pil_image(img):
        from . import on_pil

        return on_pil
    given = type(img).__name__ + (f" of the shape {list(img.shape)}" if hasattr(img, "shape") else "")
    raise TypeError(f"{name} takes a PIL image, a 2-d or 3-d array, or a 3-d or 4-d Tensor, not a {given}")


def _choice(name: str, argument: str, value: Any, choices: Sequence[Any]) -> Any:
    if value not in choices:
        raise ValueError(f"{name}: {argument} must be one of {list(choices)}, not {value!r}")
    return value


def _factor(name: str, value: float) -> float:
    if not value >= 0:
        raise ValueError(f"{name}: the factor must not be negative, but is {value}")
    return value


def image_size(name: str, img: Image) -> tuple[int, int]:
    return _backend(name, img).size(img)


def as_pair(name: str, size: Any) -> tuple[int, int]:
    pair = tuple(size) if np.iterable(size) else (size, size)
    if len(pair) != 2 or not all(isinstance(side, Integral) for side in pair):
        raise TypeError(f"{name}: a size is an int or (height, width), not {size!r}")
    if min(pair) < 1:
        raise ValueError(f"{name}: a size must be positive, not {size!r}")
    return pair[0], pair[1]


def to_tensor(pic: Image, data_format: str = "CHW") -> Tensor:
    """The image as a tensor. A uint8 array or PIL image becomes float32, from 0 to 1."""
    layout = _choice("to_tensor", "data_format", data_format.upper(), ("CHW", "HWC"))
    return _backend("to_tensor", pic).to_tensor(pic, layout)


def normalize(img: Image, mean: Any, std: Any, data_format: str = "CHW", to_rgb: bool = False) -> Any:
    """`(img - mean) / std` for each channel, after reversing the channels if `to_rgb`."""
    layout = _choice("normalize", "data_format", data_format.upper(), ("CHW", "HWC"))
    return _backend("normalize", img).normalize(img, mean, std, layout, to_rgb)


def resize(img: Image, size: Size, interpolation: str = "bilinear") -> Image:
    """Resizes to `(height, width)`, or so that the shorter side is the int `size`."""
    backend, target = _backend("resize", img), as_pair("resize", size)
    height, width = backend.size(img)
    if height == 0 or width == 0:
        raise ValueError(f"resize: the image is empty, at {height} x {width} pixels")
    if not np.iterable(size):
        target = (target[0] * height // min(height, width), target[1] * width // min(height, width))
    method = _choice("resize", "interpolation", interpolation, backend.RESIZE_METHODS)
    return backend.resize(img, target, method)


def crop(img: Image, top: int, left: int, height: int, width: int) -> Image:
    """A box of the image. Past the edge, a PIL image is black, and an array or a tensor is cut short."""
    backend = _backend("crop", img)
    if height < 0 or width < 0 or ((top < 0 or left < 0) and not _is_pil_image(img)):
        raise ValueError(
            f"crop: a box of {height} x {width} at ({top}, {left}) does not fit in {backend.size(img)}"
        )
    return backend.crop(img, top, left, height, width)


def center_crop(img: Image, output_size: Size) -> Image:
    """The box of `(height, width)`, or the square, in the middle of the image."""
    rows, columns = image_size("center_crop", img)
    height, width = as_pair("center_crop", output_size)
    return crop(img, round((rows - height) / 2), round((columns - width) / 2), height, width)


def pad(img: Image, padding: Size, fill: Any = 0, padding_mode: str = "constant") -> Image:
    """Adds a border: one width, (left and right, top and bottom), or (left, top, right, bottom)."""
    sides: list[Any] = list(padding) if isinstance(padding, Sequence) else [padding] * 4
    if len(sides) not in (2, 4) or not all(isinstance(side, Integral) and int(side) >= 0 for side in sides):
        raise ValueError(f"pad: padding must be 1, 2 or 4 non-negative integers, not {padding!r}")
    mode = _choice("pad", "padding_mode", padding_mode, ("constant", "edge", "reflect", "symmetric"))
    return _backend("pad", img).pad(img, sides * (4 // len(sides)), fill, mode)


def hflip(img: Image) -> Image:
    """Swaps left and right."""
    return _backend("hflip", img).hflip(img)


def vflip(img: Image) -> Image:
    """Swaps top and bottom."""
    return _backend("vflip", img).vflip(img)


def rotate(
    img: Image,
    angle: float,
    interpolation: str = "nearest",
    expand: bool = False,
    center: Sequence[float] | None = None,
    fill: Any = 0,
) -> Image:
    """Turns anticlockwise by `angle` degrees about `center`, (x, y). `expand` makes room for the corners."""
    backend = _backend("rotate", img)
    method = _choice("rotate", "interpolation", interpolation, backend.ROTATE_METHODS)
    return backend.rotate(img, angle, method, expand, center, fill)


def affine(
    img: Image,
    angle: float,
    translate: Sequence[float],
    scale: float,
    shear: float | Sequence[float],
    interpolation: str = "nearest",
    fill: Any = 0,
    center: Sequence[float] | None = None,
) -> Image:
    """Shears, turns clockwise and scales about `center`, (x, y), and then moves. Angles are in degrees."""
    height, width = image_size("affine", img)
    shears = list(shear) if isinstance(shear, Sequence) else [shear, 0.0]
    center = (width / 2, height / 2) if center is None else center
    if len(shears) not in (1, 2) or len(translate) != 2 or len(center) != 2:
        raise ValueError(f"affine takes pairs (x, y), not {translate=}, {shear=} and {center=}")
    if not scale > 0:
        raise ValueError(f"affine: scale must be positive, not {scale}")
    matrix = affine_matrix(center, angle, translate, scale, (shears[0], shears[-1]))
    return _projected("affine", img, matrix, interpolation, fill)


def perspective(
    img: Image, startpoints: Points, endpoints: Points, interpolation: str = "nearest", fill: Any = 0
) -> Image:
    """Warps so that four points (x, y) move to four others."""
    origin = 0.5 if _is_numpy_image(img) else 0.0  # OpenCV counts from the first pixel's middle
    return _projected(
        "perspective", img, perspective_matrix(startpoints, endpoints, origin), interpolation, fill
    )


def _projected(name: str, img: Image, matrix: np.ndarray, interpolation: str, fill: Any) -> Image:
    backend = _backend(name, img)
    method = _choice(name, "interpolation", interpolation, backend.ROTATE_METHODS)
    return backend.project(img, matrix, method, 0 if fill is None else fill)


def erase(img: Image, i: int, j: int, h: int, w: int, v: Any, inplace: bool = False) -> Image:
    """Sets the box of `h` rows and `w` columns that starts at row `i` and column `j` to `v`."""
    if i < 0 or j < 0 or h < 0 or w < 0:
        raise ValueError(f"erase: the box's position and size must not be negative, but are {(i, j, h, w)}")
    return _backend("erase", img).erase(img, i, j, h, w, v, inplace)


def to_grayscale(img: Image, num_output_channels: int = 1) -> Image:
    """The luminance of an RGB image, in one channel or repeated in three."""
    channels = _choice("to_grayscale", "num_output_channels", num_output_channels, (1, 3))
    return _backend("to_grayscale", img).to_grayscale(img, channels)


def adjust_brightness(img: Image, brightness_factor: float) -> Image:
    """Scales the values: 0 gives black, and 1 the image."""
    name = "adjust_brightness"
    return _backend(name, img).adjust_brightness(img, _factor(name, brightness_factor))


def adjust_contrast(img: Image, contrast_factor: float) -> Image:
    """Scales the distance from one grey: 0 gives that grey, and 1 the image."""
    name = "adjust_contrast"
    return _backend(name, img).adjust_contrast(img, _factor(name, contrast_factor))


def adjust_saturation(img: Image, saturation_factor: float) -> Image:
    """Scales each pixel's distance from its own grey. For an array the scale is random, as in Paddle."""
    name = "adjust_saturation"
    return _backend(name, img).adjust_saturation(img, _factor(name, saturation_factor))


def adjust_hue(img: Image, hue_factor: float) -> Image:
    """Moves the hue by a fraction of the colour circle, from -0.5 to 0.5."""
    if not -0.5 <= hue_factor <= 0.5:
        raise ValueError(f"adjust_hue: the factor must be between -0.5 and 0.5, not {hue_factor}")
    return _backend("adjust_hue", img).adjust_hue(img, hue_factor)
