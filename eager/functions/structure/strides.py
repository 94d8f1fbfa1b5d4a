"""Views of the elements that regular steps through a tensor reach. If they overlap, they cannot be written."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from oarlock.runtime.ir.symbolic import require
from oarlock.runtime.ops.strides import stays_within, strided_view

from ...core.views import view
from .arguments import Integers, axis_of, dims_of, flexible, integer, integers, type_of
from .gathering import flat
from .shapes import moved

if TYPE_CHECKING:
    from ...tensor import Tensor


def as_strided(
    x: Tensor, shape: Integers, stride: Integers, offset: int = 0, name: str | None = None
) -> Tensor:
    """The elements of a contiguous `x` that steps of `stride` reach. As in Paddle, `offset` counts bytes."""
    total, size = math.prod(dims_of(x, "as_strided")), x.dtype.itemsize
    sizes, strides = (tuple(integers(given, "as_strided")) for given in (shape, stride))
    if not x.is_contiguous():
        raise ValueError("as_strided takes a contiguous tensor; call contiguous() first")
    error = lambda: ValueError(
        f"as_strided: the shape {shape} and the strides {stride}, from byte {offset}, do not fit {type_of(x)}"
    )
    require(len(sizes) == len(strides), error)
    start, rest = divmod(integer(offset, "as_strided"), size)
    require((rest == 0) & stays_within(total, sizes, strides, start), error, standalone=True)
    return view(strided_view, flat(x), shape=sizes, strides=strides, start=start)


@flexible
def unfold(x: Tensor, axis: int, size: int, step: int, name: str | None = None) -> Tensor:
    """The windows of `size` elements along `axis` that start `step` apart. Their elements go on a new last axis."""
    dims = dims_of(x, "unfold")
    at, length, stride = axis_of(axis, len(dims), "unfold"), integer(size, "unfold"), integer(step, "unfold")
    error = lambda: ValueError(
        f"unfold: axis {axis} of {type_of(x)} has no windows of {size} in steps of {step}"
    )
    require((length >= 0) & (length <= dims[at]) & (stride > 0), error, standalone=True)
    shape, last = ((dims[at] - length) // stride + 1, length), len(dims) - 1
    windows = view(strided_view, moved(x, at, last), shape=shape, strides=(stride, 1), start=0)
    return moved(windows, last, at)
