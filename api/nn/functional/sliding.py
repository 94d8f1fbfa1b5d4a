"""Reads the arguments that say how a window slides over an image, for convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.functions.structure.arguments import integer, integers, tensor, type_of
from oarlock.runtime.ir.symbolic import Shape, Size, greatest, require
from oarlock.runtime.ops.convolution import image_parts
from oarlock.runtime.plan.patches import Padding

from .layouts import FORMATS

Sizes = int | Sequence[int]  # one for all spatial axes, or one for each
PaddingLike = str | int | Sequence[int] | Sequence[Sequence[int]]


def is_channels_last(name: str, rank: int, data_format: str) -> bool:
    """`rank` counts the spatial axes."""
    first, last = FORMATS[rank + 2]
    if data_format not in (first, last):
        raise ValueError(f"{name}: data_format must be {first} or {last}, not {data_format!r}")
    return data_format == last


def spatial_sizes(name: str, rank: int, x: Tensor, channels_last: bool) -> Shape:
    if len(tensor(x, name)._dims) != rank + 2:
        raise ValueError(f"{name} takes a tensor of {rank + 2} axes, not {type_of(x)}")
    return image_parts(x._dims, channels_last)[2]


def per_axis(name: str, argument: str, rank: int, value: Any, least: int = 1) -> tuple[Size, ...]:
    several = isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
    sizes = integers(value, name) if several else [integer(value, name)] * rank
    if len(sizes) != rank:
        raise ValueError(f"{name}: {argument} must be one integer or {rank} of them, not {value}")
    given = sizes if several else sizes[0]  # a graph cannot print a tensor
    for size in sizes:
        error = lambda: ValueError(f"{name}: {argument} must be at least {least}, not {given}")
        require(size >= least, error, standalone=True)
    return tuple(sizes)


def read_padding(name: str, rank: int, padding: PaddingLike, channels_last: bool) -> Padding | None:
    """What to add before and after each spatial axis, or None for "SAME"."""
    if isinstance(padding, str):
        if padding.upper() not in ("SAME", "VALID"):
            raise ValueError(f"{name}: a padding by name is 'SAME' or 'VALID', not {padding!r}")
        return None if padding.upper() == "SAME" else ((0, 0),) * rank
    if isinstance(padding, list | tuple) and any(isinstance(entry, list | tuple) for entry in padding):
        if len(padding) != rank + 2:
            raise ValueError(f"{name}: a padding in pairs needs one for each of {rank + 2} axes: {padding}")
        pairs = [per_axis(name, "padding", 2, pair, 0) for pair in padding]
        batch, *others = [(before, after) for before, after in pairs]
        channels = others.pop(-1 if channels_last else 0)
        if any(side != 0 for side in (*batch, *channels)):
            raise ValueError(f"{name}: the batch and channel axes take no padding, but it is {padding}")
        return tuple(others)
    if isinstance(padding, list | tuple) and len(padding) == 2 * rank:
        sides = per_axis(name, "padding", 2 * rank, padding, 0)
        return tuple(zip(sides[::2], sides[1::2]))
    return tuple((side, side) for side in per_axis(name, "padding", rank, padding, 0))


def same_padding(sizes: Shape, taps: Shape, strides: Shape) -> Padding:
    """The padding that leaves `ceil(size / stride)` positions. An odd element goes at the end."""
    totals = [
        greatest((size - 1) // step * step + span - size, 0) for size, span, step in zip(sizes, taps, strides)
    ]
    return tuple((total // 2, total - total // 2) for total in totals)
