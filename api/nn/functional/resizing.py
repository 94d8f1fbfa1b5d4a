"""Resizing, one spatial axis at a time: each new position is a weighted sum of a few old ones.

Positions are computed in float32 whatever the data's dtype. Paddle does so, and its rounding decides which
neighbour is the nearest.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.eager import Tensor
from oarlock.eager.core.autocast import autocasts
from oarlock.eager.core.dispatch import apply, scalar
from oarlock.eager.core.fusing import fused
from oarlock.eager.functions.creation.arguments import as_number
from oarlock.eager.functions.structure.arguments import flexible
from oarlock.runtime.dtypes import float32, int64
from oarlock.runtime.ir.symbolic import convert, greatest, select
from oarlock.runtime.ops import movement, reductions
from oarlock.runtime.ops.arithmetic import absolute, cast, floor, keep_where, maximum, minimum, where
from oarlock.runtime.ops.indexed import take
from oarlock.runtime.ops.products import matmul
from oarlock.runtime.ops.sources import iota

from . import pooling
from .layouts import FORMATS, along, channels_last, in_dtype, require_rank, reshaped

_RANKS = {
    "nearest": (3, 5),
    "area": (3, 5),
    "linear": (3, 3),
    "bilinear": (4, 4),
    "bicubic": (4, 4),
    "trilinear": (5, 5),
}


def _per_axis(role: str, given: Any, count: int) -> list[Any]:
    if isinstance(given, np.ndarray):
        given = given.tolist()
    elif isinstance(given, Tensor) and given.ndim == 1 and given._dims[0] != 1:
        given = [given[at] for at in range(given._dims[0])]
    values = given if isinstance(given, list | tuple) else [given] * count
    if len(values) != count:
        raise ValueError(
            f"interpolate: {role} must have an entry for each of {count} axes, not {len(values)}"
        )
    return [as_number("interpolate", value) for value in values]


def _targets(old: Sequence[Any], size: Any, scale_factor: Any, recompute: bool | None) -> Any:
    """The new sizes, and for each axis the distance between new positions, in old ones."""
    if (size is None) == (scale_factor is None):
        raise ValueError("interpolate takes exactly one of size and scale_factor")
    if size is None:
        factors = _per_axis("scale_factor", scale_factor, len(old))
        new = [convert(n * factor, int) for n, factor in zip(old, factors)]
    elif recompute:
        raise ValueError("interpolate: recompute_scale_factor needs a scale_factor, not a size")
    else:
        new = [convert(n, int) for n in _per_axis("size", size, len(old))]
    if any(n <= 0 for n in (*old, *new)):
        raise ValueError(f"interpolate: cannot resize {list(old)} to {new}; all sizes must be positive")
    if size is not None or recompute:
        return new, [a / b for a, b in zip(old, new)]
    resized = False
    for a, b in zip(old, new):
        resized = resized | (a != b)
    return new, [select(resized, 1 / factor, 1.0) for factor in factors]


def _positions(count: Any) -> Tensor:
    return cast(apply(iota, shape=(count,)), dtype=float32)


def _picked(x: Tensor, at: Tensor, axis: int) -> Tensor:
    """The slices at whole positions, with the edges repeated outwards."""
    index = minimum(maximum(cast(at, dtype=int64), scalar(0, int64)), scalar(x._dims[axis] - 1, int64))
    return take(x, index, axis=axis)


def _cubic(distance: Tensor, a: float) -> Tensor:
    """Keys's convolution kernel, for distances up to 2."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return where(distance <= 1, near, far)


def _blended(x: Tensor, source: Tensor, axis: int, cubic: bool) -> Tensor:
    if not cubic:
        source = minimum(maximum(source, scalar(0, float32)), scalar(x._dims[axis] - 1, float32))
    below = floor(source)
    part = in_dtype(movement.reshape(source - below, shape=along(axis, source._dims[0], x.ndim)), x.dtype)
    if cubic:
        weights = {offset: _cubic(absolute(part - offset), -0.75) for offset in (-1, 0, 1, 2)}
    else:
        weights = {0: 1 - part, 1: part}
    terms = [_picked(x, below + offset, axis) * weight for offset, weight in weights.items()]
    return sum(terms[1:], terms[0])


def _filtered(x: Tensor, count: Any, step: float, axis: int, cubic: bool) -> Tensor:
    """Antialiasing: when shrinking, the kernel widens with the step, so the weights make a matrix."""
    size = x._dims[axis]
    offsets = reshaped(_positions(size) + 0.5, size, 1) - (_positions(count) + 0.5) * step
    distance = in_dtype(absolute(offsets) / greatest(step, 1.0), x.dtype)
    weights = (
        keep_where(distance < 2, _cubic(distance, -0.5)) if cubic else keep_where(distance < 1, 1 - distance)
    )
    total = reductions.sum(weights, axes=(0, 1), keep=True)
    weights = weights / where(total == 0, scalar(1, x.dtype), total)
    moved = x.moveaxis(axis, -1)
    out = matmul(moved.flatten(0, -2), weights)
    return movement.copy(reshaped(out, *moved._dims[:-1], count).moveaxis(-1, axis))


def _averaged(x: Tensor, new: list[Any], last: bool) -> Tensor:
    pool = (pooling.adaptive_avg_pool1d, pooling.adaptive_avg_pool2d, pooling.adaptive_avg_pool3d)[x.ndim - 3]
    return movement.copy(pool(x.moveaxis(-1, 1), new).moveaxis(1, -1)) if last else pool(x, new)


@autocasts("interpolate", keeps=("size", "scale_factor"))
@flexible
@fused
def interpolate(
    x: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int = 0,
    data_format: str | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    name: str | None = None,
) -> Tensor:
    """Resizes the spatial axes to `size`, or by `scale_factor`.

    `mode` is "nearest", "area", "linear", "bilinear", "trilinear" or "bicubic". With `align_corners` the
    centres of the corner elements coincide. Otherwise the outer edges do, or, in the linear modes with
    `align_mode=1`, the centres of the first elements.
    """
    kind = mode.lower()
    if kind not in _RANKS:
        raise ValueError(f"interpolate: mode must be one of {', '.join(_RANKS)}, not {mode!r}")
    require_rank(f"interpolate in {kind} mode", x, *_RANKS[kind])
    if align_mode not in (0, 1):
        raise ValueError(f"interpolate: align_mode must be 0 or 1, not {align_mode!r}")
    if align_corners and kind == "nearest":
        raise ValueError("interpolate: align_corners does not apply to nearest mode")
    if antialias and kind not in ("bilinear", "bicubic"):
        raise ValueError(f"interpolate: antialias applies to bilinear and bicubic mode, not to {kind}")
    formats = ("NCW", "NWC", *FORMATS[3]) if x.ndim == 3 else FORMATS[x.ndim]
    last = data_format is not None and channels_last("interpolate", data_format.upper(), formats)
    axes = range(1, x.ndim - 1) if last else range(2, x.ndim)
    new, steps = _targets([x._dims[axis] for axis in axes], size, scale_factor, recompute_scale_factor)
    exact = kind == "nearest" or (x.dtype.differentiable and not x.dtype.is_half)
    out, cubic = x if exact else cast(x, dtype=float32), kind == "bicubic"
    if kind == "area":
        return in_dtype(_averaged(out, new, last), x.dtype)
    for axis, count, step in reversed(list(zip(axes, new, steps))):
        if align_corners:
            step = select(count > 1, (x._dims[axis] - 1) / greatest(count - 1, 1), 0.0)
        elif x.ndim == 4 and not antialias:  # Paddle's 2-d kernels take a lone position from the first edge
            step = select(count > 1, step, 0.0)
        if kind == "nearest":
            out = _picked(out, _positions(count) * step, axis)
        elif antialias:
            out = _filtered(out, count, step, axis, cubic)
        elif align_corners or (align_mode == 1 and not cubic):
            out = _blended(out, _positions(count) * step, axis, cubic)
        else:
            out = _blended(out, (_positions(count) + 0.5) * step - 0.5, axis, cubic)
    return in_dtype(out, x.dtype)


@autocasts("interpolate", keeps=("size", "scale_factor"))
def upsample(
    x: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int = 0,
    data_format: str | None = None,
    name: str | None = None,
) -> Tensor:
    """Another name for `interpolate`."""
    return interpolate(x, size, scale_factor, mode, align_corners, align_mode, data_format)
