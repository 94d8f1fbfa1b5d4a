"""Sums and maxima over the windows of images, and their gradients. A window may be clipped, or empty."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ..dtypes import int32
from ..ir.symbolic import Shape, require
from ..ir.types import TensorType
from ..plan.windows import Windows
from .convolution import image_parts, image_shape
from .elementwise import FLOATS, common_dtype, require_shape
from .op import Batching, Op, Operand
from .samples import Sample, extremes, fixed, mixed

Grid = tuple[Windows, ...]  # one entry for each spatial axis


def _infer(x: TensorType, *, windows: Grid, channels_last: bool) -> TensorType:
    if x.rank != len(windows) + 2:
        raise ValueError(f"pooling in {len(windows)} dimensions takes {len(windows) + 2} axes, not {x}")
    for along in windows:
        sound = (along.total >= 0) & (along.step > 0) & (along.divisor > 0)
        require(sound, lambda: ValueError(f"pooling: {x} cannot be divided into {windows}"))
    batch, channels, _ = image_parts(x.shape, channels_last)
    shape = image_shape(batch, channels, tuple(along.total for along in windows), channels_last)
    return TensorType(shape, common_dtype("pooling", FLOATS, x))


def _places_type(shape: Shape, channels_last: bool) -> TensorType:
    return TensorType(image_shape(*image_parts(shape, channels_last), True), int32)


def _infer_argmax(x: TensorType, *, windows: Grid, channels_last: bool) -> TensorType:
    result = _infer(x, windows=windows, channels_last=channels_last)
    plane = math.prod(image_parts(x.shape, channels_last)[2])
    require(plane < 1 << 31, lambda: ValueError(f"pooling: the positions of {x} do not fit in int32"))
    return _places_type(result.shape, channels_last)


def _filtered(places_match_result: bool) -> Callable[..., TensorType]:
    def infer(x: TensorType, places: TensorType, *, windows: Grid, channels_last: bool) -> TensorType:
        result = _infer(x, windows=windows, channels_last=channels_last)
        expected = _places_type(result.shape if places_match_result else x.shape, channels_last)
        error = lambda: ValueError(f"pooling: the places for {x} must be {expected}, not {places}")
        require(places.dtype is int32, error)
        require_shape(places.shape, expected.shape, error)
        return result

    return infer


def _backwards(shape: Shape, windows: Grid, channels_last: bool) -> dict[str, object]:
    """The attributes that lead from a result back to an operand of this shape."""
    sizes = image_parts(shape, channels_last)[2]
    return {"windows": tuple(map(Windows.transposed, windows, sizes)), "channels_last": channels_last}


def _max_vjp(grad: Operand, x: Operand, windows: Grid, channels_last: bool) -> Operand:
    places = pool_argmax(x, windows=windows, channels_last=channels_last)
    return pool_route(grad, places, **_backwards(x._dims, windows, channels_last))


_OVERLAPPING: dict[str, Any] = {"windows": (Windows(2, 2, -1, 2),), "channels_last": False}
_SAMPLES = [
    Sample(mixed(1, 2, 4), **_OVERLAPPING),
    Sample(mixed(2, 5, 3, 2), windows=(Windows(3, 5, 0, 7, 3), Windows(2, 1, 0, 2)), channels_last=True),
    Sample(mixed(0, 2, 4), **_OVERLAPPING),
    Sample(extremes(1, 3, 3), differentiable=False, **_OVERLAPPING),
]

pool_sum: Op = Op(
    "pool_sum",
    infer=_infer,
    vjp=lambda grad, x_shape, windows, channels_last: pool_sum(
        grad, **_backwards(x_shape, windows, channels_last)
    ),
    linear=True,
    batch=Batching.IMAGES,
    samples=_SAMPLES,
)
pool_max = Op("pool_max", infer=_infer, vjp=_max_vjp, batch=Batching.IMAGES, samples=_SAMPLES)
pool_argmax = Op(
    "pool_argmax",  # the place of each window's first maximum, or -1; channels last, whatever `x` has
    infer=_infer_argmax,
    batch=Batching.IMAGES,
    samples=_SAMPLES,
)
pool_pick: Op = Op(
    "pool_pick",  # from each window, the element at its place
    infer=_filtered(True),
    vjp=(
        lambda grad, places, x_shape, windows, channels_last: pool_route(
            grad, places, **_backwards(x_shape, windows, channels_last)
        ),
        None,
    ),
    linear=True,
    batch=Batching.IMAGES,
    samples=[Sample(mixed(1, 2, 4), fixed([[[1, 0], [1, 3]]], "int32"), **_OVERLAPPING)],
)
pool_route: Op = Op(
    "pool_route",  # at each place, the sum of those elements of its window that name it
    infer=_filtered(False),
    vjp=(
        lambda grad, places, x_shape, windows, channels_last: pool_pick(
            grad, places, **_backwards(x_shape, windows, channels_last)
        ),
        None,
    ),
    linear=True,
    batch=Batching.IMAGES,
    samples=[Sample(mixed(1, 2, 2), fixed([[[1, 0], [1, 0]]], "int32"), **_OVERLAPPING)],
)
