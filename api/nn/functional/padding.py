"""Padding. A negative amount crops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.core.dispatch import apply, scalar
from oarlock.eager.core.fusing import fused
from oarlock.eager.functions.creation.arguments import as_shape, as_tensor_argument
from oarlock.eager.functions.creation.filled import filled
from oarlock.eager.functions.structure.arguments import flexible
from oarlock.runtime.dtypes import int64
from oarlock.runtime.ir.symbolic import greatest, least, same
from oarlock.runtime.ops import movement
from oarlock.runtime.ops.arithmetic import absolute, maximum, minimum, remainder
from oarlock.runtime.ops.indexed import take
from oarlock.runtime.ops.movement import Span
from oarlock.runtime.ops.sources import iota

from .layouts import FORMATS, channels_last, require_rank

# Which element a position takes, given the positions (some outside the axis) and the last valid one.
_SOURCES = {
    "reflect": lambda at, last: last - absolute(last - absolute(at)),
    "replicate": lambda at, last: minimum(maximum(at, scalar(0, int64)), last),
    "circular": lambda at, last: remainder(at, last + 1),
}


def _margins(x: Tensor, amounts: Any, mode: str, data_format: str | None, from_left: bool) -> list[Any]:
    """For each axis, the amounts before and after it."""
    rank, pairs = x.ndim, list(zip(amounts[::2], amounts[1::2]))
    spatial = rank in FORMATS and len(pairs) == rank - 2
    if len(amounts) % 2 or len(pairs) > rank or not (spatial or mode == "constant"):
        raise ValueError(f"pad: the amounts {list(amounts)} do not fit the shape {x.shape} in {mode} mode")
    if len(pairs) == rank and from_left:
        return pairs
    if spatial and data_format and channels_last("pad", data_format.upper(), FORMATS[rank]):
        pairs.insert(0, (0, 0))
    return [(0, 0)] * (rank - len(pairs)) + pairs[::-1]


def _with_constant(x: Tensor, margins: list[Any], shape: tuple[Any, ...], value: Any) -> Tensor:
    source, target = [], []
    for size, padded, (before, after) in zip(x._dims, shape, margins):
        kept = greatest(size + least(before, 0) + least(after, 0), 0)
        source.append(Span(least(greatest(-before, 0), size), kept))
        target.append(Span(least(greatest(before, 0), padded), kept))
    inside = movement.window(x, window=tuple(source))
    return movement.update(filled("pad", shape, value, x.dtype), inside, window=tuple(target))


@flexible
@fused
def pad(
    x: Tensor,
    pad: Sequence[int] | Tensor,
    mode: str = "constant",
    value: float = 0.0,
    data_format: str | None = None,
    pad_from_left_axis: bool = True,
    name: str | None = None,
) -> Tensor:
    """Pads with a "constant", or by "reflect", "replicate" or "circular". `pad` holds (before, after) pairs.

    A pair for each spatial axis goes from the last spatial axis back. Constant mode also takes a pair for
    every axis, from the first on if `pad_from_left_axis`, and any other number, from the last axis back.
    """
    if mode != "constant" and mode not in _SOURCES:
        raise ValueError(f"pad: mode must be one of constant, {', '.join(_SOURCES)}, not {mode!r}")
    dims, amounts = as_tensor_argument("pad", x)._dims, as_shape("pad", pad)
    margins = _margins(x, amounts, mode, data_format, pad_from_left_axis)
    shape = tuple(size + before + after for size, (before, after) in zip(dims, margins))
    if any(size < 0 for size in shape):
        raise ValueError(f"pad: the amounts {list(amounts)} crop more than the shape {x.shape} has")
    if mode == "constant":
        return _with_constant(x, margins, shape, value)
    out = x
    for axis in reversed(range(len(dims))):
        size, (before, after) = dims[axis], margins[axis]
        if same(before, 0) and same(after, 0):
            continue
        if size <= (greatest(before, after) if mode == "reflect" else 0):
            raise ValueError(f"pad: axis {axis} of {x.shape} is too short to {mode} by {before} and {after}")
        positions = apply(iota, shape=(shape[axis],)) - before
        out = take(out, _SOURCES[mode](positions, scalar(size - 1, int64)), axis=axis)
    return movement.copy(x) if out is x else out


def zeropad2d(
    x: Tensor, padding: Sequence[int] | Tensor, data_format: str = "NCHW", name: str | None = None
) -> Tensor:
    """Pads images with zeros by [left, right, top, bottom]."""
    require_rank("zeropad2d", x, 4, 4)
    return pad(x, padding, data_format=data_format)
