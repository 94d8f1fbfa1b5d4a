"""`x[key]` and `x[key] = value`.

Positions and slices pick a view first. Arrays and masks then work on that view. So, as in Paddle and unlike
in NumPy, a position does not count as an array: `x[0, :, [1, 2]]` is `x[0][:, [1, 2]]`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from oarlock.runtime.dtypes import FROM_NUMPY, DType, int64
from oarlock.runtime.ir.symbolic import Shape, Sym, convert, known, require, same
from oarlock.runtime.ir.types import shape_text
from oarlock.runtime.ops import arithmetic, indexed, movement, searching
from oarlock.runtime.ops.movement import new_span
from oarlock.runtime.ops.sources import full

from ...core import partial_writes, views
from ...core.base import TensorBase
from ...core.dispatch import apply, from_array, scalar
from ...core.mode import has_effects
from ...core.placement import beside
from ..operands import converted
from .arguments import Integers, axis_of, dims_of, distinct_axes, integer, integers, type_of
from .joining import stack
from .shapes import common_shape, expanded, permuted, require_broadcast, reshaped
from .windows import along, position, span

if TYPE_CHECKING:
    from ...tensor import Tensor

# An integer or bool tensor, and the first axis of the view that it indexes.
Picker = tuple[int, "Tensor"]


def _is_constant(item: Any) -> bool:
    if isinstance(item, list | tuple):
        return all(map(_is_constant, item))
    return type(item) is not Sym and not isinstance(item, TensorBase)


def _index_tensor(item: Any) -> Tensor:
    """The tensor of an index that is not a position or a slice."""
    if isinstance(item, TensorBase):
        return item  # type: ignore[return-value]
    if type(item) is Sym:
        return apply(full, shape=(), value=item, dtype=FROM_NUMPY[np.dtype(item.kind)])
    if not _is_constant(item):
        parts = [_index_tensor(part) for part in item]
        return stack([converted(part, int64) if part.dtype.is_integer else part for part in parts])
    array = np.asarray(item)
    if not array.size and not isinstance(item, np.ndarray):
        array = array.astype(np.int64)
    if array.dtype.kind not in "biu":
        raise IndexError(
            f"an index is an integer, a slice, None, ..., or holds integers or bools; not {item!r}"
        )
    return from_array(array if array.dtype.kind == "b" else array.astype(np.int64))


def _entry(item: Any) -> Any:
    """An entry of a key as a position, which may be symbolic, or as a tensor."""
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return integer(item, "indexing")
    index = _index_tensor(item)
    if index.dtype.is_integer:
        return index if index.ndim else index._number("indexing")
    if not index.dtype.is_bool:
        raise IndexError(f"a tensor used as an index holds integers or bools, not {type_of(index)}")
    return index


def _width(index: TensorBase) -> int:
    """The number of axes that an index covers."""
    return index.ndim if index.dtype.is_bool else 1


def _select(x: Tensor, key: Any) -> tuple[Tensor, list[Picker]]:
    """The view that the positions, slices and new axes in `key` pick, and the indices that are left."""
    dims = x._dims
    items, spare, ellipses = [], len(dims), 0
    for item in key if isinstance(key, tuple) else (key,):
        kind = type(item)
        if kind is int or kind is slice:
            spare -= 1
        elif item is ...:
            ellipses += 1
        elif item is not None:
            item = _entry(item)
            spare -= _width(item) if isinstance(item, TensorBase) else 1
        items.append(item)
    if spare < 0:
        raise IndexError(f"too many indices for {type_of(x)}: {len(dims) - spare} were given")
    if ellipses > 1:
        raise IndexError("an index can have only one ellipsis (...)")
    if not ellipses and spare:
        items.append(...)

    window: list[Any] = []
    new_axes: list[int] = []
    pickers: list[Picker] = []
    rank = 0  # of the view so far
    for item in items:
        kind, axis = type(item), len(window)
        if kind is slice:
            window.append(span(item, dims[axis]))
            rank += 1
        elif kind is int or kind is Sym:
            window.append(position(item, axis, dims))
        elif item is None:
            new_axes.append(rank)
            rank += 1
        else:
            width = spare
            if item is not ...:
                width = _width(item)
                pickers.append((rank, item))
            for size in dims[axis : axis + width]:
                window.append(new_span((0, size, 1)))
            rank += width
    if not (pickers or new_axes) or not all(map(_covers, window, dims)):
        x = views.view(movement.window, x, window=tuple(window))
    if new_axes:
        shape = list(x._dims)
        for axis in new_axes:
            shape.insert(axis, 1)
        x = views.view(movement.reshape, x, shape=tuple(shape))
    return x, pickers


def _covers(entry: Any, size: Any) -> bool:
    return type(entry) is movement.Span and same(entry.size, size) and same(entry.step, 1)


def _check_mask(mask: Tensor, dims: Shape, axis: int) -> None:
    covered = dims[axis : axis + mask.ndim]
    error = lambda: IndexError(f"the mask {type_of(mask)} does not match the axes {shape_text(covered)}")
    for given, wanted in zip(mask._dims, covered):
        require(given == wanted, error, standalone=True)


def flat_positions(indices: Sequence[Tensor], sizes: Shape, name: str) -> Tensor:
    """Row-major positions from an index for each axis. Each is checked against the size of its own axis."""
    common_shape([index._dims for index in indices], name, IndexError)
    flat = None
    for index, size in zip(indices, sizes):
        if not index.dtype.is_integer:
            raise TypeError(f"{name}: indices must be integers, not {type_of(index)}")
        length = scalar(size, int64)
        within = apply(searching.wrap_index, converted(index, int64), length)
        flat = (
            within
            if flat is None
            else apply(arithmetic.add, apply(arithmetic.multiply, flat, length), within)
        )
    assert flat is not None
    return flat


class _Rows:
    """A view rearranged into a `table`, so that all the pickers together are one `index` along one `axis`."""

    def __init__(self, x: Tensor, pickers: list[Picker]) -> None:
        dims = x._dims
        indices, sizes = [], []
        covered: list[int] = []
        for first, index in pickers:
            end = first + _width(index)
            if index.dtype.is_bool:
                _check_mask(index, dims, first)
                index = apply(searching.nonzero, beside(index, x))
            indices.append(index)
            sizes.append(math.prod(dims[first:end]))
            covered += range(first, end)
        # Pickers that are neighbours leave their axes in place; others put them in front.
        adjacent = all(a + _width(index) == b for (a, index), (b, _) in zip(pickers, pickers[1:]))
        self.axis = pickers[0][0] if adjacent else 0
        others = [axis for axis in range(len(dims)) if axis not in covered]
        self.order = (*others[: self.axis], *covered, *others[self.axis :])
        self.ordered = permuted(x, self.order)
        rest = [dims[axis] for axis in others]
        before, after = rest[: self.axis], rest[self.axis :]
        self.table = reshaped(self.ordered, (*before, math.prod(sizes), *after))
        self.index = indices[0] if len(indices) == 1 else flat_positions(indices, tuple(sizes), "indexing")
        self.shape = (*before, *self.index._dims, *after)

    def read(self) -> Tensor:
        return apply(indexed.take, self.table, self.index, axis=self.axis)

    def written(self, value: Any, add: bool, name: str) -> Tensor:
        """The view with `value` at the picked places."""
        rows = fitted(value, self.shape, self.table.dtype, name)
        table = partial_writes.put(self.table, self.index, rows, self.axis, add)
        return permuted(reshaped(table, self.ordered._dims), movement.inverse_permutation(self.order))


def fitted(value: Any, shape: Shape, dtype: DType, name: str) -> Tensor:
    """A number, an array or a tensor, cast and broadcast for writing. It may be `value` itself."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, int | float) or (isinstance(value, complex) and dtype.is_complex):
        if not dtype.differentiable:
            value = convert(value, bool if dtype.is_bool else int)
        return apply(full, shape=shape, value=value, dtype=dtype)
    if not isinstance(value, TensorBase):
        kinds = "biufc" if dtype.is_complex else "biuf"
        if not _is_constant(value):
            value = stack([fitted(part, getattr(part, "_dims", ()), dtype, name) for part in value])
        elif (array := np.asarray(value)).dtype.kind in kinds or array.dtype == dtype.numpy:
            value = from_array(array.astype(dtype.numpy))
        else:
            raise TypeError(f"{name}: {value!r} cannot be written into a {dtype.label} tensor")
    value = converted(value, dtype)
    if value._has_shape(shape):
        return value
    dims = value._dims
    extra = len(dims) - len(shape)
    if extra > 0 and not any(known(size != 1) for size in dims[:extra]):
        value = reshaped(value, dims[extra:])
    require_broadcast(value, shape, name)
    return expanded(value, shape)


def getitem(x: Tensor, key: Any) -> Tensor:
    """Reads by positions, slices, `None` and `...`, giving a view, and by arrays and masks, giving a copy."""
    if type(key) is int:
        if (row := views.row(x, key)) is not None:
            return row
        if x._dims:
            return along(x, 0, key)
    view, pickers = _select(x, key)
    return _Rows(view, pickers).read() if pickers else view


def _is_single(value: Any) -> bool:
    if isinstance(value, TensorBase):
        return value.ndim == 0
    return isinstance(value, int | float | complex | np.generic)


def assigned(view: Tensor, pickers: list[Picker], value: Any, add: bool, name: str) -> Tensor:
    """The value of `view` once `value` is written, or added, where `pickers` point."""
    (axis, mask), dims = pickers[0], view._dims
    if add or len(pickers) > 1 or not mask.dtype.is_bool or not _is_single(value):
        return _Rows(view, pickers).written(value, add, name)
    _check_mask(mask, dims, axis)  # a select needs no list of positions, so it stays native
    mask = reshaped(mask, (*mask._dims, *[1] * (len(dims) - axis - mask.ndim)))
    return apply(arithmetic.where, mask, fitted(value, (), view.dtype, name), view)


@has_effects
def setitem(x: Tensor, key: Any, value: Any) -> None:
    """Writes `value`, cast and broadcast, to the places that `x[key]` reads."""
    view, pickers = _select(x, key)
    if pickers and views.can_draft(view):
        views.in_part(
            lambda draft: assigned(draft, pickers, value, False, "__setitem__"), "__setitem__", view
        )
        return
    if pickers:
        new = assigned(view, pickers, value, False, "__setitem__")
    else:
        new = fitted(value, view._dims, view.dtype, "__setitem__")
    views.write(view, new, "__setitem__")


def iterate(x: Tensor) -> Iterator[Tensor]:
    """Views of the slices along the first axis."""
    if not x._dims:
        raise TypeError("a 0-d tensor cannot be iterated over")
    return (along(x, 0, at) for at in range(x._dims[0]))


def index_put(
    x: Tensor, indices: Sequence[Tensor], value: Tensor, accumulate: bool = False, name: str | None = None
) -> Tensor:
    """A copy of `x` with `value` written, or added, at `x[indices]`."""
    pickers, axis = [], 0
    for index in map(_index_tensor, indices):
        pickers.append((axis, index))
        axis += _width(index)
    if not pickers or axis > len(dims_of(x, "index_put")):
        raise IndexError(f"index_put: indices for {axis} axes do not fit {type_of(x)}")
    return assigned(x, pickers, value, bool(accumulate), "index_put")


def slices_along(x: Tensor, axes: Integers, bounds: Sequence[Integers], name: str) -> tuple[slice, ...]:
    """A slice for each axis of `x`. `bounds` are the starts, the ends and perhaps the steps of those on `axes`."""
    key = [slice(None)] * len(dims_of(x, name))
    columns: list[Sequence[Any]] = [
        distinct_axes(axes, len(key), name),
        *(integers(bound, name) for bound in bounds),
    ]
    if len(set(map(len, columns))) > 1:
        raise ValueError(f"{name}: the axes and the bounds differ in length: {', '.join(map(str, columns))}")
    for axis, *entry in zip(*columns):
        key[axis] = slice(*entry)
    return tuple(key)


def slice_axes(input: Tensor, axes: Integers, starts: Integers, ends: Integers) -> Tensor:
    """The view from `starts` to `ends` along `axes`."""
    return getitem(input, slices_along(input, axes, (starts, ends), "slice"))


def strided_slice(
    x: Tensor, axes: Integers, starts: Integers, ends: Integers, strides: Integers, name: str | None = None
) -> Tensor:
    """The view from `starts` to `ends` in steps of `strides` along `axes`."""
    return getitem(x, slices_along(x, axes, (starts, ends, strides), "strided_slice"))


def narrow(input: Tensor, dim: int, start: Any, length: int) -> Tensor:
    """The view of `length` positions from `start` along the axis `dim`."""
    dims = dims_of(input, "narrow")
    axis = axis_of(dim, len(dims), "narrow")
    first, count = integer(start, "narrow"), integer(length, "narrow")
    first = first + (first < 0) * dims[axis]  # no `if`, since `first` may be symbolic
    error = lambda: IndexError(
        f"narrow: axis {dim} of {type_of(input)} has no {length} positions from {start}"
    )
    require((first >= 0) & (count >= 0) & (first + count <= dims[axis]), error, standalone=True)
    return along(input, axis, movement.Span(first, count))
