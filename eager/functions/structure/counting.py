"""Functions whose result has a size that depends on the data: positions, distinct values and counts."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from oarlock.runtime.dtypes import DTypeLike, as_dtype, bool_, float32, float64, int32, int64
from oarlock.runtime.ir.symbolic import greatest, require
from oarlock.runtime.ops import arithmetic, indexed, movement, reductions, searching
from oarlock.runtime.ops.sources import full, iota

from ...core.dispatch import apply, scalar
from ..operands import converted
from .arguments import axis_of, dims_of, flexible, integer, tensor, type_of
from .gathering import flat, index_tensor
from .joining import concat, stack
from .shapes import moved, reshaped
from .windows import along

if TYPE_CHECKING:
    from ...tensor import Tensor


@flexible
def nonzero(x: Tensor, as_tuple: bool = False) -> Any:
    """The coordinates of the elements that are not zero: a row for each, or a vector for each axis."""
    dims = dims_of(x, "nonzero")
    if not dims:
        raise ValueError(f"nonzero takes at least one axis, not {type_of(x)}")
    rest, coordinates = apply(searching.nonzero, converted(x, bool_)), []
    for size in dims[:0:-1]:
        coordinates.append(apply(arithmetic.remainder, rest, scalar(size, int64)))
        rest = apply(arithmetic.floor_divide, rest, scalar(size, int64))
    columns = (rest, *reversed(coordinates))
    return columns if as_tuple else stack(columns, 1)


def argwhere(input: Tensor) -> Tensor:
    """The same as `nonzero`."""
    return nonzero(input)


def _distinct(
    x: Tensor, axis: Any, ordered: bool, wanted: tuple[bool, ...], dtype: DTypeLike, name: str
) -> Any:
    """One slice from each run of equal ones, then those wanted of: first positions, inverse, counts."""
    if as_dtype(dtype) not in (int32, int64):
        raise TypeError(f"{name}: dtype must be int32 or int64, not {dtype}")
    x, axis = (flat(tensor(x, name)), 0) if axis is None else (x, axis_of(axis, len(dims_of(x, name)), name))
    slices = moved(apply(movement.detach, x), axis, 0)
    count = slices._dims[0]
    rows = reshaped(slices, (count, math.prod(slices._dims[1:])))
    ranks = apply(iota, shape=(count,))
    if ordered and slices.ndim == 1:
        order = apply(searching.argsort, slices, axis=0, descending=False)
    else:
        order = apply(searching.row_order, rows) if ordered else ranks

    rows = apply(indexed.take, rows, order, axis=0)
    differs = apply(arithmetic.not_equal, rows, apply(indexed.take, rows, ranks - 1, axis=0))
    changes = apply(reductions.sum, converted(differs, int64), axes=(1, 2), keep=False)
    starts = apply(searching.nonzero, converted(changes, bool_) | (ranks == 0))
    firsts = apply(indexed.take, order, starts, axis=0)

    def inverse() -> Tensor:
        runs = apply(searching.searchsorted, starts, ranks, right=True) - 1
        return apply(indexed.put, ranks, order, runs, axis=0, add=False)

    def counts() -> Tensor:
        edges = concat([starts, apply(full, shape=(1,), value=count, dtype=int64)])
        return along(edges, 0, slice(1, None)) - starts

    makers = (lambda: apply(movement.copy, firsts), inverse, counts)
    extras = [converted(make(), as_dtype(dtype)) for make, asked in zip(makers, wanted) if asked]
    values = apply(indexed.take, x, firsts, axis=axis)
    return (values, *extras) if extras else values


@flexible
def unique(
    x: Tensor,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    dtype: DTypeLike = "int64",
    sorted: bool = True,
    name: str | None = None,
) -> Any:
    """The distinct elements, or slices along `axis`, in ascending order even if that is not asked for.

    On request also where each first occurs, which of them each of the input is, and how often each occurs.
    """
    return _distinct(x, axis, True, (return_index, return_inverse, return_counts), dtype, "unique")


@flexible
def unique_consecutive(
    x: Tensor,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    dtype: DTypeLike = "int64",
    name: str | None = None,
) -> Any:
    """Like `unique`, but merges only neighbours, and leaves the order as it is."""
    return _distinct(x, axis, False, (False, return_inverse, return_counts), dtype, "unique_consecutive")


@flexible
def bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0, name: str | None = None) -> Tensor:
    """How often each number from 0 up occurs in the vector `x`, or the sum of its `weights`."""
    dims, least = index_tensor(x, "bincount")._dims, integer(minlength, "bincount")
    if len(dims) != 1:
        raise ValueError(f"bincount takes a vector, not {type_of(x)}")
    require(least >= 0, lambda: ValueError(f"bincount: minlength {least} is negative"), standalone=True)
    if weights is None:
        weights = apply(full, shape=dims, value=1, dtype=int64)
    else:
        error = lambda: ValueError(
            f"bincount: {type_of(x)} and the weights {type_of(weights)} differ in shape"
        )
        require(len(dims_of(weights, "bincount")) == 1 and weights._dims[0] == dims[0], error)
        weights = weights if weights.dtype is float32 else converted(weights, float64)
    # The extra 0 gives an empty vector a least and a greatest element too.
    ends = concat([converted(x, int64) + 1, apply(full, shape=(1,), value=0, dtype=int64)])
    padded = concat([converted(x, int64), apply(full, shape=(1,), value=0, dtype=int64)])
    lowest = apply(reductions.min, padded, axes=(0, 1), keep=False)._number("bincount")
    require(lowest >= 0, lambda: ValueError("bincount: the elements must not be negative"), standalone=True)
    length = greatest(apply(reductions.max, ends, axes=(0, 1), keep=False)._number("bincount"), least)
    bins = apply(full, shape=(length,), value=0, dtype=weights.dtype)
    return apply(indexed.put, bins, x, weights, axis=0, add=True)
