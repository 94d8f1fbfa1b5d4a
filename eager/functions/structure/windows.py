"""Turns positions and slices into the windows that ops take. Symbolic ones are clamped without a branch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from oarlock.runtime.ir.symbolic import Shape, Size, Sym, greatest, least, same, select
from oarlock.runtime.ir.types import shape_text
from oarlock.runtime.ops import movement
from oarlock.runtime.ops.movement import Span, new_span

from ...core import views
from .arguments import integer

if TYPE_CHECKING:
    from ...tensor import Tensor


def position(index: Size, axis: int, dims: Shape) -> Size:
    """`index` counted from the front. In a graph, it is the op that finds one out of range."""
    size = dims[axis]
    if type(index) is not int:
        return select((index < 0) & (index >= -size), index + size, index)
    if type(size) is int and not -size <= index < size:
        raise IndexError(f"index {index} is out of range for axis {axis} of the shape {shape_text(dims)}")
    return index + size if index < 0 else index


def _bound(bound: Size, size: Size, low: Size | None, high: Size | None) -> Size:
    """A slice bound counted from the front. Only the limits that are not None apply."""
    if type(bound) is not int:
        bound = select(bound < 0, bound + size, bound)
    elif bound < 0:
        bound, high = bound + size, None
    else:
        low = None
    bound = bound if low is None else greatest(bound, low)
    return bound if high is None else least(bound, high)


def span(key: slice, size: Size) -> Span:
    """What a slice picks along an axis of `size`."""
    start, stop, step = key.start, key.stop, key.step
    if step is None:
        if start is None and stop is None:
            return new_span((0, size, 1))
        step = 1
    elif type(step) is not int:
        step = integer(step, "a slice step")
    if start is not None and type(start) is not int:
        start = integer(start, "a slice bound")
    if stop is not None and type(stop) is not int:
        stop = integer(stop, "a slice bound")
    if Sym not in (type(size), type(start), type(stop), type(step)):
        picked = range(size)[start:stop:step]
        return new_span((picked.start, len(picked), step) if picked else (0, 0, 1))
    # A start past the far end needs no clamping: the span is empty then, and nothing is read.
    if step > 0:
        start = 0 if start is None else _bound(start, size, 0, None)
        length = (size if stop is None else _bound(stop, size, None, size)) - start
    elif step < 0:
        start = size - 1 if start is None else _bound(start, size, None, size - 1)
        length = start - (-1 if stop is None else _bound(stop, size, -1, None))
    else:
        raise ValueError("slice step cannot be zero")
    length = length if same(length, size) else greatest(length, 0)
    stride = abs(step)
    return Span(start, length if same(stride, 1) else (length + stride - 1) // stride, step)


def window_along(dims: Shape, axis: int, entry: Any) -> movement.Window:
    """The window with `entry` on one axis and everything on the others."""
    entries = [new_span((0, size, 1)) for size in dims]
    entries[axis] = entry
    return tuple(entries)


def along(x: Tensor, axis: int, key: Any) -> Tensor:
    """The view of `x` that a slice, a span or a position picks along one axis."""
    dims = x._dims
    if type(key) is not Span:
        key = span(key, dims[axis]) if type(key) is slice else position(key, axis, dims)
    return views.view(movement.window, x, window=window_along(dims, axis, key))
