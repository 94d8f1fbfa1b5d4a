"""Affine and perspective maps, as 3 by 3 matrices from a point of the result to its source in the image.

Sizes are (height, width), and points (x, y). The first pixel's middle is at (0.5, 0.5).
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

Points = Sequence[Sequence[float]]


def _shift(x: float, y: float) -> np.ndarray:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], float)


def affine_matrix(
    center: Sequence[float], angle: float, translate: Sequence[float], scale: float, shear: Sequence[float]
) -> np.ndarray:
    """Undoes, in this order: the translation, the scaling, the rotation, and the shears along y and x."""
    cos, sin = math.cos(math.radians(angle)) / scale, math.sin(math.radians(angle)) / scale
    along_x, along_y = math.tan(math.radians(shear[0])), math.tan(math.radians(shear[1]))
    unturn = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
    unshear = np.array([[1 + along_x * along_y, along_x, 0], [along_y, 1, 0], [0, 0, 1]])
    return _shift(*center) @ unshear @ unturn @ _shift(-center[0] - translate[0], -center[1] - translate[1])


def perspective_matrix(startpoints: Points, endpoints: Points, origin: float) -> np.ndarray:
    """Takes each end point to its start point. Their coordinates count from (origin, origin)."""
    if np.shape(startpoints) != (4, 2) or np.shape(endpoints) != (4, 2):
        raise ValueError(f"perspective takes four points (x, y) each, not {startpoints} and {endpoints}")
    rows = []
    for (x, y), (u, v) in zip(endpoints, startpoints):
        rows += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
    # Least squares, because the random corners of a small image may lie on one line.
    entries = np.linalg.lstsq(np.array(rows, float), np.ravel(startpoints).astype(float))[0]
    return _shift(origin, origin) @ np.append(entries, 1).reshape(3, 3) @ _shift(-origin, -origin)


def projected_positions(size: tuple[int, int], matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The row and the column that each pixel comes from, where a pixel's middle is at its index."""
    x, y = np.arange(size[1])[None, :] + 0.5, np.arange(size[0])[:, None] + 0.5
    across, down, depth = [row[0] * x + row[1] * y + row[2] for row in matrix]
    depth = np.where(depth == 0, 1e-12, depth)  # the horizon comes from far outside the image
    return down / depth - 0.5, across / depth - 0.5
