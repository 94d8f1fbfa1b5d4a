"""The view of the elements that regular steps along a last axis reach. They may overlap, and then gradients add up."""

from __future__ import annotations

import math
from types import ModuleType

import numpy as np

from ..devices import Array
from ..ir.symbolic import Bool, Shape, Size, greatest, least, require, select
from ..ir.types import TensorType, shape_text
from .arithmetic import scalar
from .indexed import put, take
from .movement import zeros
from .op import Batching, Op, OperandT
from .samples import Sample, mixed
from .sources import checked_shape, iota


def positions(model: OperandT, shape: Shape, strides: Shape, start: Size = 0) -> OperandT:
    """For each element of `shape`, `start` plus its coordinates times `strides`, on the device of `model`."""
    found = iota.like(model, shape=())
    found = found + scalar(found, start)
    for axis, (size, stride) in enumerate(zip(shape, strides)):
        found = found + iota.like(model, shape=(size, *[1] * (len(shape) - axis - 1))) * scalar(found, stride)
    return found


def stays_within(room: Size, shape: Shape, strides: Shape, start: Size) -> Bool:
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides)]
    low, high = (start + sum(side(reach, 0) for reach in reaches) for side in (least, greatest))
    return (math.prod(shape) == 0) | ((low >= 0) & (high < room))


def are_apart(shape: Shape, strides: Shape) -> Bool:
    """Whether each step is longer than all the shorter ones can go, so that no element is reached twice."""
    steps = [greatest(stride, -stride) for stride in strides]
    apart: Bool = True
    for axis, (size, step) in enumerate(zip(shape, steps)):
        others = (at for at in range(len(shape)) if at != axis)
        reach = sum(select(steps[at] <= step, (shape[at] - 1) * steps[at], 0) for at in others)
        apart &= (size == 1) | (step > reach)
    return apart | (math.prod(shape) == 0)


def overlap_written() -> ValueError:
    return ValueError(
        "the windows that unfold or as_strided gave overlap, so they cannot be written in place: clone() them first"
    )


def written(x: OperandT, new: OperandT, *, shape: Shape, strides: Shape, start: Size) -> OperandT:
    """`x`, once `new` is written through its `strided_view`."""
    require(are_apart(shape, strides), overlap_written, standalone=True)
    return put(x, positions(x, shape, strides, start), new, axis=len(x._dims) - 1, add=False)


def _infer(x: TensorType, *, shape: Shape, strides: Shape, start: Size) -> TensorType:
    error = lambda: ValueError(
        f"the shape {shape_text(shape)} and the strides {shape_text(strides)}, from {start}, do not fit {x}"
    )
    require(x.rank > 0 and len(shape) == len(strides), error)
    require(stays_within(x.shape[-1], checked_shape("strided_view", shape), strides, start), error)
    return TensorType((*x.shape[:-1], *shape), x.dtype)


def _kernel(
    xp: ModuleType, x: Array, *, shape: tuple[int, ...], strides: tuple[int, ...], start: int
) -> Array:
    if not math.prod(shape):
        return x[..., :0].reshape((*x.shape[:-1], *shape))
    in_bytes = (stride * x.strides[-1] * (size > 1) for size, stride in zip(shape, strides))
    view = xp.lib.stride_tricks.as_strided(
        x[..., start:], (*x.shape[:-1], *shape), (*x.strides[:-1], *in_bytes)
    )
    if type(view) is np.ndarray and not are_apart(shape, strides):
        view.flags.writeable = False
    return view


def _vjp(grad: OperandT, x_shape: Shape, shape: Shape, strides: Shape, start: Size) -> OperandT:
    return put(
        zeros(grad, x_shape), positions(grad, shape, strides, start), grad, axis=len(x_shape) - 1, add=True
    )


strided_view = Op(
    "strided_view",  # the last axis gives way to `shape`. Graphs compute with a copy.
    infer=_infer,
    kernel=_kernel,
    expand=lambda x, **attrs: take(x, positions(x, **attrs), axis=len(x._dims) - 1),
    vjp=_vjp,
    shares=True,
    portable=True,
    linear=True,
    batch=Batching.LEADING,
    samples=[
        Sample(mixed(2, 7), shape=(3, 3), strides=(2, 1), start=0),
        Sample(mixed(6), shape=(2, 3), strides=(1, -2), start=4),
        Sample(mixed(2, 3), shape=(), strides=(), start=1),
        Sample(mixed(4), shape=(0, 2), strides=(1, 1), start=0),
    ],
)
