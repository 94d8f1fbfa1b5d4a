"""Copies of a tensor that repeat, reverse, shift or crop it in a regular pattern."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from oarlock.runtime.dtypes import int64
from oarlock.runtime.ir.symbolic import Shape, greatest, require, select
from oarlock.runtime.ir.types import shape_text
from oarlock.runtime.ops import arithmetic, indexed, movement, searching
from oarlock.runtime.ops.movement import Span
from oarlock.runtime.ops.sources import iota

from ...core.base import TensorBase
from ...core.dispatch import apply, scalar
from .. import math as maths
from ..operands import converted
from .arguments import (
    Integers,
    axis_of,
    dims_of,
    distinct_axes,
    flexible,
    integer,
    integers,
    spreading,
    tensor,
    type_of,
)
from .gathering import flat, index_tensor
from .joining import concat
from .shapes import permuted, replaced, reshaped
from .windows import along

if TYPE_CHECKING:
    from ...tensor import Tensor


def _spread_out(x: Tensor, spaced: Shape, grown: Shape, merged: Shape) -> Tensor:
    """Repeats by giving `x` axes of size 1, growing those, and merging them with their neighbours."""
    return apply(movement.reshape, apply(movement.expand, reshaped(x, spaced), shape=grown), shape=merged)


def _require_count(count: Any, name: str) -> None:
    require(
        count >= 0, lambda: ValueError(f"{name}: cannot repeat a negative number of times"), standalone=True
    )


@flexible
def tile(x: Tensor, repeat_times: Integers, name: str | None = None) -> Tensor:
    """`x` repeated as a whole along each axis. Its shape or `repeat_times` gets leading 1s to fit."""
    dims, times = dims_of(x, "tile"), integers(repeat_times, "tile")
    pairs = list(zip([1] * (len(dims) - len(times)) + times, (1,) * (len(times) - len(dims)) + dims))
    for count in times:
        _require_count(count, "tile")
    spaced = tuple(size for _, dim in pairs for size in (1, dim))
    return _spread_out(x, spaced, sum(pairs, ()), tuple(map(math.prod, pairs)))


@spreading
def repeat(input: Tensor, repeats: Integers) -> Tensor:
    """Another name for `tile`."""
    return tile(input, repeats)


@flexible
def repeat_interleave(
    x: Tensor,
    repeats: Any,
    axis: int | None = None,
    name: str | None = None,
    *,
    output_size: int | None = None,
) -> Tensor:
    """Repeats each slice along `axis` in place, `repeats` times or as often as a vector says for each.

    Without `axis`, `x` is flattened. `output_size` is the length of the result along the axis, if known.
    """
    name = "repeat_interleave"
    x, axis = (flat(tensor(x, name)), 0) if axis is None else (x, axis_of(axis, len(dims_of(x, name)), name))
    dims = x._dims
    if isinstance(repeats, TensorBase) and repeats.ndim:
        counts = converted(index_tensor(repeats, name), int64)
        error = lambda: ValueError(f"{name}: {type_of(counts)} does not fit axis {axis} of {type_of(x)}")
        require(counts.ndim == 1 and counts._dims[0] == dims[axis], error, standalone=True)
        _require_count(maths.sum(apply(arithmetic.minimum, counts, scalar(0, int64)))._number(name), name)
        places = apply(iota, shape=(greatest(maths.sum(counts)._number(name), 0),))
        index = apply(searching.searchsorted, maths.cumsum(counts, 0), places, right=True)
        result = apply(indexed.take, x, index, axis=axis)
    else:
        count, size = integer(repeats, name), dims[axis]
        _require_count(count, name)
        result = _spread_out(
            x, *(replaced(dims, axis, *sizes) for sizes in ((size, 1), (size, count), (size * count,)))
        )
    if output_size is not None:
        error = lambda: ValueError(f"{name}: output_size={output_size} does not match {type_of(result)}")
        require(result._dims[axis] == output_size, error, standalone=True)
    return result


def meshgrid(*args: Any, indexing: str | None = None, name: str | None = None) -> list[Tensor]:
    """A grid for each of several vectors, in which it runs along its own axis; "xy" swaps the first two."""
    if indexing not in (None, "ij", "xy"):
        raise ValueError(f"meshgrid: indexing must be 'ij' or 'xy', not {indexing!r}")
    vectors = args[0] if len(args) == 1 and isinstance(args[0], list | tuple) else args
    if not vectors or any(len(dims_of(x, "meshgrid")) > 1 for x in vectors):
        raise ValueError(f"meshgrid takes vectors or scalars, not {[type_of(x) for x in vectors]}")
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    shape = tuple(math.prod(vectors[at]._dims) for at in axes)
    lines = [reshaped(x, replaced((1,) * len(axes), at, shape[at])) for x, at in zip(vectors, axes)]
    return [apply(movement.expand, line, shape=shape) for line in lines]


def _cut(x: Tensor, window: list[Span]) -> Tensor:
    return apply(movement.copy, apply(movement.window, x, window=tuple(window)))


@flexible
def flip(x: Tensor, axis: Integers, name: str | None = None) -> Tensor:
    """`x` reversed along one axis or several."""
    dims = dims_of(x, "flip")
    axes = distinct_axes(axis, len(dims), "flip")
    return _cut(
        x, [Span(size - 1, size, -1) if at in axes else Span(0, size) for at, size in enumerate(dims)]
    )


reverse = flip


def rot90(x: Tensor, k: int = 1, axes: Integers = (0, 1), name: str | None = None) -> Tensor:
    """`x` turned `k` quarter turns, from the first of `axes` towards the second."""
    order = list(range(len(dims_of(x, "rot90"))))
    pair = distinct_axes(axes, len(order), "rot90")
    if len(pair) != 2:
        raise ValueError(f"rot90 takes two axes, not {axes}")
    first, second = pair
    turns = integer(k, "rot90") % 4
    if turns % 2:
        order[first], order[second] = second, first
    return flip(permuted(x, order), ([], [first], pair, [second])[turns])


@flexible
def roll(x: Tensor, shifts: Integers, axis: Integers | None = None, name: str | None = None) -> Tensor:
    """`x` shifted along one axis or several; what falls off the end comes back at the start."""
    dims, steps = dims_of(x, "roll"), integers(shifts, "roll")
    axes = [] if axis is None else [axis_of(at, len(dims), "roll") for at in integers(axis, "roll")]
    if len(steps) != max(len(axes), 1):
        raise ValueError(f"roll: the shifts {shifts} and the axes {axis} differ in number")
    result = x if axes else flat(x)
    for step, at in zip(steps, axes or [0]):
        size = result._dims[at]
        moved = step % greatest(size, 1)
        result = concat(
            [along(result, at, Span(size - moved, moved)), along(result, at, Span(0, size - moved))], at
        )
    return result if axes else apply(movement.reshape, result, shape=dims)


def crop(
    x: Tensor, shape: Integers | None = None, offsets: Integers | None = None, name: str | None = None
) -> Tensor:
    """The block of `shape` that starts at `offsets`. A size of -1 reaches to the end."""
    dims = dims_of(x, "crop")
    sizes = [-1] * len(dims) if shape is None else integers(shape, "crop")
    starts = [0] * len(dims) if offsets is None else integers(offsets, "crop")
    error = lambda: ValueError(f"crop: {type_of(x)} has no block {shape_text(sizes)} at {shape_text(starts)}")
    require(len(sizes) == len(starts) == len(dims), error)
    window = [
        Span(start, select(size == -1, dim - start, size)) for start, size, dim in zip(starts, sizes, dims)
    ]
    for (start, size, _), dim in zip(window, dims):
        require((start >= 0) & (size >= 0) & (start + size <= dim), error, standalone=True)
    return _cut(x, window)


@flexible
def diff(
    x: Tensor,
    n: int = 1,
    axis: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """The differences of neighbours along `axis`, taken `n` times, after joining `prepend` and `append`."""
    axis = axis_of(axis, len(dims_of(x, "diff")), "diff")
    if n < 1:
        raise ValueError(f"diff: n must be at least 1, not {n}")
    if prepend is not None or append is not None:
        x = concat([part for part in (prepend, x, append) if part is not None], axis)
    difference = arithmetic.not_equal if x.dtype.is_bool else arithmetic.subtract
    for _ in range(n):
        x = apply(difference, along(x, axis, slice(1, None)), along(x, axis, slice(-1)))
    return x


def vander(x: Tensor, n: int | None = None, increasing: bool = False, name: str | None = None) -> Tensor:
    """The Vandermonde matrix: a row for each element of the vector `x`, with its powers from `n - 1` down to 0."""
    if len(dims_of(x, "vander")) != 1:
        raise ValueError(f"vander takes a vector, not {type_of(x)}")
    count = x._dims[0] if n is None else integer(n, "vander")
    require(count >= 0, lambda: ValueError(f"vander: n must not be negative, but is {n}"), standalone=True)
    powers = maths.cumprod(maths.where(apply(iota, shape=(count,)) == 0, 1, reshaped(x, (*x._dims, 1))), 1)
    return powers if increasing else flip(powers, 1)
