"""Resizing and warping of HWC arrays, with OpenCV's sampling rules and no antialiasing."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np


def _cubic(distance: np.ndarray) -> np.ndarray:
    """Keys' kernel, with a = -0.75."""
    near = (1.25 * distance - 2.25) * distance**2 + 1
    return np.where(distance <= 1, near, -0.75 * (distance - 1) * (distance - 2) ** 2)


# The radius of each kernel, and its weight at a distance.
_KERNELS: dict[str, tuple[int, Callable[[np.ndarray], np.ndarray]]] = {
    "bilinear": (1, lambda distance: 1 - distance),
    "bicubic": (2, _cubic),
    "lanczos": (4, lambda distance: np.sinc(distance) * np.sinc(distance / 4)),
}
METHODS = ("nearest", "area", *_KERNELS)
WARP_METHODS = ("nearest", *_KERNELS)

Taps = tuple[np.ndarray, np.ndarray]  # source indices and their weights, each with the taps on the first axis


def rounded(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """`values` as `dtype`: integers are rounded and saturate."""
    if dtype.kind in "iu":
        values, limits = np.rint(values), np.iinfo(dtype)
        values.clip(limits.min, limits.max, out=values)
    return values.astype(dtype, copy=False)


def _taps_at(positions: np.ndarray, method: str) -> Taps:
    if method == "nearest":
        return np.rint(positions).astype(np.intp)[None], np.ones((1, *positions.shape))
    radius, kernel = _KERNELS[method]
    indices = np.add.outer(np.arange(1 - radius, 1 + radius), np.floor(positions).astype(np.intp))
    weights = kernel(np.abs(indices - positions))
    return indices, weights / weights.sum(axis=0)


def _axis_taps(old: int, new: int, method: str, shrinking: bool) -> Taps:
    step, at = 1 / (new / old), np.arange(new)
    first = np.floor(at * step).astype(np.intp)
    if method == "nearest":
        return first[None], np.ones((1, new))
    if method != "area":
        return _taps_at((at + 0.5) * step - 0.5, method)
    if not shrinking:  # blends only the target pixels that straddle two source pixels
        return _taps_at(first + np.maximum(at + 1 - (first + 1) * (new / old), 0) % 1, "bilinear")
    indices = first + np.arange(int(step) + 2)[:, None]
    overlap = np.minimum(indices + 1, (at + 1) * step) - np.maximum(indices, at * step)
    return indices, overlap.clip(0) / step


@functools.lru_cache(256)
def _resizing_taps(old: int, new: int, method: str, shrinking: bool, working: np.dtype) -> Taps:
    indices, weights = _axis_taps(old, new, method, shrinking)
    return indices.clip(0, old - 1), weights.astype(working)


def resize(image: np.ndarray, size: tuple[int, int], method: str) -> np.ndarray:
    shrinking = size[0] <= image.shape[0] and size[1] <= image.shape[1]
    working, result = np.result_type(image.dtype, np.float32), np.ascontiguousarray(image)
    for axis in (0, 1):
        indices, weights = _resizing_taps(image.shape[axis], size[axis], method, shrinking, working)
        if method == "nearest":
            result = result.take(indices[0], axis)
        else:
            # Repeating the weights for the channels gives NumPy whole rows to loop over, and not single pixels.
            spread = weights[..., None].repeat(image.shape[2], -1) if axis else weights[..., None, None]
            result = _blend(result, axis, indices, spread)
    return result if method == "nearest" else rounded(result, image.dtype)


def _blend(image: np.ndarray, axis: int, indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
    total = None
    for index, weight in zip(indices, weights):
        term = image.take(index, axis).astype(weight.dtype, copy=False)
        term *= weight
        total = term if total is None else np.add(total, term, out=total)
    assert total is not None
    return total


def warp(
    image: np.ndarray, rows: np.ndarray, columns: np.ndarray, method: str, fill: np.ndarray
) -> np.ndarray:
    """The image's values at fractional positions. Beyond its edges lies the colour `fill`."""
    framed = np.empty((image.shape[0] + 2, image.shape[1] + 2, image.shape[2]), image.dtype)
    framed[...] = fill
    framed[1:-1, 1:-1] = image
    across = list(zip(*_taps_at(columns, method)))
    result: Any = sum(
        framed[(row + 1).clip(0, framed.shape[0] - 1), (column + 1).clip(0, framed.shape[1] - 1)]
        * (row_weight * column_weight)[..., None]
        for row, row_weight in zip(*_taps_at(rows, method))
        for column, column_weight in across
    )
    return rounded(result, image.dtype)
