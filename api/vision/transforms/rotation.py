"""The geometry of a rotation, shared by arrays and tensors. Sizes are (height, width), and points (x, y)."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

Size = tuple[int, int]


def _cos_sin(angle: float) -> tuple[float, float]:
    """Rounded, so that a quarter turn is exact."""
    return round(math.cos(math.radians(angle)), 15), round(math.sin(math.radians(angle)), 15)


def expanded_size(size: Size, angle: float, pivot: Sequence[float], middle: Sequence[float]) -> Size:
    """The whole pixels that an image spans once turned back, on a grid that has its middle at `middle`."""
    (height, width), (cos, sin) = size, _cos_sin(angle)
    dx, dy = pivot[0] - width / 2, pivot[1] - height / 2
    x, y = middle[0] + dx - (cos * dx - sin * dy), middle[1] + dy - (sin * dx + cos * dy)
    down, across = (abs(cos) * height + abs(sin) * width) / 2, (abs(sin) * height + abs(cos) * width) / 2
    return math.ceil(y + down) - math.floor(y - down), math.ceil(x + across) - math.floor(x - across)


def source_positions(
    size: Size, new_size: Size, angle: float, pivot: Sequence[float]
) -> tuple[np.ndarray, np.ndarray]:
    """The row and the column that each pixel of the result comes from. A pixel's middle is at its index."""
    cos, sin = _cos_sin(angle)
    x = np.arange(new_size[1])[None, :] - (pivot[0] + (new_size[1] - size[1]) / 2)
    y = np.arange(new_size[0])[:, None] - (pivot[1] + (new_size[0] - size[0]) / 2)
    return sin * x + cos * y + pivot[1], cos * x - sin * y + pivot[0]
