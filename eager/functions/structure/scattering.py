"""Copies of a tensor with values written or accumulated at indices. Of repeated writes the last stays."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from oarlock.runtime.dtypes import int64
from oarlock.runtime.ir.symbolic import Shape, known, require
from oarlock.runtime.ir.types import shape_text
from oarlock.runtime.ops import arithmetic, indexed, movement, searching
from oarlock.runtime.ops.movement import Span
from oarlock.runtime.ops.sources import full

from ...core import partial_writes, views
from ...core.autocast import autocasts
from ...core.base import TensorBase
from ...core.dispatch import apply, scalar
from .. import math as maths
from ..math.in_place import in_place_form
from ..operands import converted
from .arguments import Integers, axis_of, dims_of, flexible, integers, tensor, type_of
from .gathering import axis_comes_first, flat, index_vector, masked_places, nd_rows, places_along
from .indexing import fitted, index_put
from .shapes import replaced, reshaped

if TYPE_CHECKING:
    from ...tensor import Tensor


def _put(x: Tensor, index: Tensor, rows: Tensor, axis: int, add: bool, name: str) -> Tensor:
    wanted = replaced(x._dims, axis, *index._dims)
    error = lambda: ValueError(f"{name}: the values {type_of(rows)} must have the shape {shape_text(wanted)}")
    require(len(dims_of(rows, name)) == len(wanted), error)
    for given, size in zip(rows._dims, wanted):
        require(given == size, error)
    if rows.dtype is not x.dtype:
        raise TypeError(f"{name}: the dtypes of {type_of(x)} and of the values {type_of(rows)} differ")
    return partial_writes.put(x, index, rows, axis, add)


def _filled(x: Tensor, index: Tensor, value: Any, axis: int, name: str) -> Tensor:
    rows = fitted(value, replaced(x._dims, axis, *index._dims), x.dtype, name)
    return partial_writes.put(x, index, rows, axis, False)


def _corner(x: Tensor, shape: Shape, name: str) -> Tensor:
    """The part of `x` of this shape that starts at the origin."""
    error = lambda: ValueError(f"{name}: the values {type_of(x)} do not cover the shape {shape_text(shape)}")
    require(x.ndim == len(shape), error)
    for given, size in zip(x._dims, shape):
        require(given >= size, error, standalone=True)
    return views.view(movement.window, x, window=tuple(Span(0, size) for size in shape))


@autocasts("scatter")
@flexible
def scatter(
    x: Tensor, index: Any, updates: Any = None, overwrite: Any = True, name: str | None = None, **other: Any
) -> Tensor:
    """`x` with the rows `index` replaced by `updates`, or without `overwrite` by the sum of the updates.

    Called as `scatter(x, dim, index, src, reduce=None)`, it writes elements as `put_along_axis` does.
    """
    if axis_comes_first(index, updates) or "dim" in other:
        given = (other.pop("dim"), index) if "dim" in other else (index, updates)
        values, reduce = other.pop("src", other.pop("value", overwrite)), other.pop("reduce", name)
        if not other:
            return _put_along(x, given[1], values, given[0], reduce or "assign", True, False, "scatter")
    if other:
        raise TypeError(f"scatter got unexpected keyword arguments: {', '.join(other)}")
    index = index_vector(index, "scatter")
    axis_of(0, len(dims_of(x, "scatter")), "scatter")
    if index.ndim and dims_of(updates, "scatter"):  # Paddle lets there be more updates than indices
        updates = _corner(updates, (*index._dims, *updates._dims[1:]), "scatter")
    return _put(
        x if overwrite else _filled(x, index, 0, 0, "scatter"), index, updates, 0, not overwrite, "scatter"
    )


@autocasts("scatter_nd_add")
def scatter_nd_add(x: Tensor, index: Tensor, updates: Tensor, name: str | None = None) -> Tensor:
    """`x` with `updates` added to the slices whose leading coordinates lie along the last axis of `index`."""
    table, rows = nd_rows(x, index, "scatter_nd_add")
    return apply(movement.reshape, _put(table, rows, updates, 0, True, "scatter_nd_add"), shape=x._dims)


def scatter_nd(index: Tensor, updates: Tensor, shape: Integers, name: str | None = None) -> Tensor:
    """`scatter_nd_add` into zeros of `shape`."""
    sizes, dtype = tuple(integers(shape, "scatter_nd")), tensor(updates, "scatter_nd").dtype
    return scatter_nd_add(apply(full, shape=sizes, value=0, dtype=dtype), index, updates)


@autocasts("index_add")
@flexible
def index_add(
    x: Tensor, index: Any, axis: Any, value: Tensor, alpha: float = 1, name: str | None = None
) -> Tensor:
    """`x` with `alpha * value` added to the slices at `index` along `axis`."""
    if axis_comes_first(index, axis):
        index, axis = axis, index
    axis = axis_of(axis, len(dims_of(x, "index_add")), "index_add")
    if not known(alpha == 1):
        value = apply(
            arithmetic.multiply, tensor(value, "index_add"), fitted(alpha, (), value.dtype, "index_add")
        )
    return _put(x, index_vector(index, "index_add"), value, axis, True, "index_add")


@flexible
def index_fill(x: Tensor, index: Any, axis: Any, value: Any, name: str | None = None) -> Tensor:
    """`x` with the slices at `index` along `axis` set to the number `value`."""
    if axis_comes_first(index, axis):
        index, axis = axis, index
    axis = axis_of(axis, len(dims_of(x, "index_fill")), "index_fill")
    return _filled(x, index_vector(index, "index_fill"), value, axis, "index_fill")


@autocasts("masked_scatter")
def masked_scatter(x: Tensor, mask: Tensor, value: Tensor, name: str | None = None) -> Tensor:
    """`x` with the first elements of `value`, in order, at the places where `mask` holds."""
    whole, places = masked_places(x, mask, "masked_scatter")
    rows = _corner(flat(tensor(value, "masked_scatter")), places._dims, "masked_scatter")
    return apply(
        movement.reshape, _put(flat(whole), places, rows, 0, False, "masked_scatter"), shape=whole._dims
    )


def _added(row: Tensor, places: Tensor, values: Tensor, axis: int, include_self: bool) -> Tensor:
    base = row if include_self else _filled(row, places, 0, 0, "put_along_axis")
    return partial_writes.put(base, places, values, 0, True)


def _averaged(row: Tensor, places: Tensor, values: Tensor, axis: int, include_self: bool) -> Tensor:
    ones = [apply(full, shape=part._dims, value=1, dtype=int64) for part in (row, places)]
    counts = converted(_added(ones[0], places, ones[1], axis, include_self), row.dtype)
    divide = arithmetic.divide if row.dtype.differentiable else arithmetic.floor_divide
    # A copy, since the sums are read, and those of a draft would not be computed yet.
    return apply(divide, _added(apply(movement.copy, row), places, values, axis, include_self), counts)


def _combined(combine: Any, row: Tensor, places: Tensor, values: Tensor, include_self: bool) -> Tensor:
    """Writes `values`, of which the last for each place is the reduction of all that go there."""
    if include_self:
        values = apply(combine, apply(indexed.take, row, places, axis=0), values)
    return partial_writes.put(row, places, values, 0, False)


def _multiplied(row: Tensor, places: Tensor, values: Tensor, axis: int, include_self: bool) -> Tensor:
    # Only entries in one line along the axis can meet, so each is compared with those.
    dims = places._dims
    down, across = replaced(dims, axis, dims[axis], 1), replaced(dims, axis, 1, dims[axis])
    meet = apply(arithmetic.equal, reshaped(places, down), reshaped(places, across))
    factors = apply(arithmetic.where, meet, reshaped(values, across), scalar(1, row.dtype))
    products = converted(maths.prod(factors, axis + 1), row.dtype)
    return _combined(arithmetic.multiply, row, places, products, include_self)


def _extremes(
    combine: Any, row: Tensor, places: Tensor, values: Tensor, axis: int, include_self: bool
) -> Tensor:
    keys, descending = flat(values), combine is arithmetic.minimum
    if descending and keys.dtype.is_floating_point:  # NaN has to come last, where it wins
        keys, descending = apply(arithmetic.negative, keys), False
    order = apply(searching.argsort, keys, axis=0, descending=descending)
    places, values = (apply(indexed.take, flat(part), order, axis=0) for part in (places, values))
    return _combined(combine, row, places, values, include_self)


_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "assign": lambda row, places, values, *_: partial_writes.put(row, places, values, 0, False),
    "add": _added,
    "mean": _averaged,
    "mul": _multiplied,
    "multiply": _multiplied,
    "amin": functools.partial(_extremes, arithmetic.minimum),
    "amax": functools.partial(_extremes, arithmetic.maximum),
}


def _put_along(
    x: Tensor,
    index: Tensor,
    values: Any,
    axis: Any,
    reduce: str,
    include_self: bool,
    broadcast: bool,
    name: str,
) -> Tensor:
    if reduce not in _REDUCTIONS:
        raise ValueError(f"{name}: reduce must be one of {', '.join(_REDUCTIONS)}, not {reduce!r}")
    dims = dims_of(x, name)
    axis = axis_of(axis, len(dims), name)
    places = places_along(x, index, axis, broadcast, name)
    error = lambda: ValueError(f"{name}: the indices {type_of(index)} are larger than {type_of(x)}")
    for at, (given, size) in enumerate(zip(places._dims, dims)):
        require(at == axis or given <= size, error, standalone=True)
    if not broadcast and isinstance(values, TensorBase) and values.ndim == len(dims):
        values = _corner(values, places._dims, name)  # type: ignore[arg-type]
    row = _REDUCTIONS[reduce](
        flat(x), places, fitted(values, places._dims, x.dtype, name), axis, include_self
    )
    return apply(movement.reshape, row, shape=dims)


def put_along_axis(
    arr: Tensor,
    indices: Tensor,
    values: Any,
    axis: int,
    reduce: str = "assign",
    include_self: bool = True,
    broadcast: bool = True,
) -> Tensor:
    """`arr` with `values` put at the positions `indices` along `axis`.

    `reduce` is assign, add, mul, mean, amin or amax; `include_self` makes the old element take part in it.
    """
    return _put_along(arr, indices, values, axis, reduce, include_self, broadcast, "put_along_axis")


def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """`input` with the elements of `src` added at the positions `index` along the axis `dim`."""
    return _put_along(input, index, src, dim, "add", True, False, "scatter_add")


def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter_add` with another reduction: sum, prod, mean, amin or amax."""
    reduce = {"sum": "add", "prod": "mul"}.get(reduce, reduce)
    return _put_along(input, index, src, dim, reduce, include_self, False, "scatter_reduce")


masked_scatter_: Callable[..., Tensor] = in_place_form(masked_scatter)
scatter_add_: Callable[..., Tensor] = in_place_form(scatter_add, views.in_part)
scatter_: Callable[..., Tensor] = in_place_form(scatter, views.in_part)
index_add_: Callable[..., Tensor] = in_place_form(index_add, views.in_part)
index_fill_: Callable[..., Tensor] = in_place_form(index_fill, views.in_part)
index_put_: Callable[..., Tensor] = in_place_form(index_put, views.in_part)
put_along_axis_: Callable[..., Tensor] = in_place_form(put_along_axis, views.in_part)
