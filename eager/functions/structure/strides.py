"""Copies of the elements that regular steps through a tensor reach. They may overlap, and then gradients add up."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from oarlock.runtime.ir.symbolic import Shape, Size, greatest, least, require
from oarlock.runtime.ops import indexed, movement
from oarlock.runtime.ops.sources import iota

from ...core.dispatch import apply
from .arguments import Integers, axis_of, dims_of, flexible, integer, integers, type_of
from .gathering import flat
from .shapes import moved

if TYPE_CHECKING:
    from ...tensor import Tensor


def strided_positions(shape: Shape, strides: Shape, start: Size = 0) -> Tensor:
    """For each element of `shape`, `start` plus its coordinates times `strides`."""
    positions = apply(iota, shape=()) + start
    for axis, (size, stride) in enumerate(zip(shape, strides)):
        positions = positions + apply(iota, shape=(size, *[1] * (len(shape) - axis - 1))) * stride
    return positions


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
    start = integer(offset, "as_strided")
    reaches = [(count - 1) * step for count, step in zip(sizes, strides)]
    low, high = (start // size + sum(side(reach, 0) for reach in reaches) for side in (least, greatest))
    require(
        (start % size == 0) & ((math.prod(sizes) == 0) | ((low >= 0) & (high < total))),
        error,
        standalone=True,
    )
    return apply(indexed.take, flat(x), strided_positions(sizes, strides, start // size), axis=0)


@flexible
def unfold(x: Tensor, axis: int, size: int, step: int, name: str | None = None) -> Tensor:
    """The windows of `size` elements along `axis` that start `step` apart. Their elements go on a new last axis."""
    dims = dims_of(x, "unfold")
    at, length, stride = axis_of(axis, len(dims), "unfold"), integer(size, "unfold"), integer(step, "unfold")
    error = lambda: ValueError(
        f"unfold: axis {axis} of {type_of(x)} has no windows of {size} in steps of {step}"
    )
    require((length >= 0) & (length <= dims[at]) & (stride > 0), error, standalone=True)
    positions = strided_positions(((dims[at] - length) // stride + 1, length), (stride, 1))
    windows = apply(indexed.take, x, positions, axis=at)
    return windows if at == len(dims) - 1 else apply(movement.copy, moved(windows, at + 1, len(dims)))
