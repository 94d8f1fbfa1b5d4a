"""Reads the elements that a tensor of indices or a mask picks. The results are copies."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from oarlock.runtime.dtypes import int64
from oarlock.runtime.ir.symbolic import greatest, require
from oarlock.runtime.ops import arithmetic, indexed, searching
from oarlock.runtime.ops.sources import full, iota

from ...core.base import TensorBase
from ...core.dispatch import apply, scalar
from ...core.fusing import fused
from ..operands import converted, ensure
from .arguments import axis_of, dims_of, flexible, tensor, type_of
from .indexing import flat_positions
from .joining import stack
from .shapes import common_shape, expanded, reshaped
from .windows import along

if TYPE_CHECKING:
    from ...tensor import Tensor


def flat(x: Tensor) -> Tensor:
    return reshaped(x, (math.prod(x._dims),))


def index_tensor(index: Any, name: str) -> Tensor:
    if not tensor(index, name).dtype.is_integer:
        raise TypeError(f"{name}: indices must be integers, not {type_of(index)}")
    return index


def index_vector(index: Any, name: str) -> Tensor:
    """An index for one axis: 0-d, a vector, or a column that stands for a vector."""
    dims = index_tensor(index, name)._dims
    if len(dims) < 2:
        return index
    error = lambda: ValueError(f"{name}: the index must be a vector or a column, not {type_of(index)}")
    require(len(dims) == 2 and dims[1] == 1, error, standalone=True)
    return reshaped(index, dims[:1])


def axis_comes_first(index: Any, axis: Any) -> bool:
    """Whether a call has PyTorch's order, `(x, dim, index)`, which Paddle also takes."""
    return not isinstance(index, TensorBase) and isinstance(axis, TensorBase)


def nd_rows(x: Tensor, index: Tensor, name: str) -> tuple[Tensor, Tensor]:
    """`x` with the axes merged that the last axis of `index` lists positions for, and the rows it picks."""
    dims, index_dims = dims_of(x, name), index_tensor(index, name)._dims
    if not index_dims or operator.index(index_dims[-1]) > len(dims):  # it decides the result's rank
        raise ValueError(f"{name}: the last axis of {type_of(index)} must fit the rank of {type_of(x)}")
    columns = [along(index, len(index_dims) - 1, at) for at in range(index_dims[-1])]
    table = reshaped(x, (math.prod(dims[: len(columns)]), *dims[len(columns) :]))
    if not columns:
        return table, apply(full, shape=index_dims[:-1], value=0, dtype=int64)
    return table, flat_positions(columns, dims[: len(columns)], name)


def places_along(x: Tensor, index: Tensor, axis: int, broadcast: bool, name: str) -> Tensor:
    """Where in the flattened `x` each entry of `index` points, its other coordinates being its own.

    Those other axes are broadcast against `x`, or else cover a leading part of it.
    """
    dims, index_dims = x._dims, index_tensor(index, name)._dims
    error = lambda: ValueError(f"{name}: the indices {type_of(index)} do not fit {type_of(x)} on axis {axis}")
    require(len(dims) == len(index_dims), error)
    places = apply(searching.wrap_index, converted(index, int64), scalar(dims[axis], int64))
    if axis < len(dims) - 1:
        places = apply(arithmetic.multiply, places, scalar(math.prod(dims[axis + 1 :]), int64))
    for at, (size, given) in enumerate(zip(dims, index_dims)):
        if at == axis:
            continue
        fits = (given == size) | (given == 1) | (size == 1) if broadcast else given <= size
        require(fits, error, standalone=True)
        after = dims[at + 1 :]
        steps = apply(iota, shape=(size if broadcast else given, *[1] * len(after)))
        if after:
            steps = apply(arithmetic.multiply, steps, scalar(math.prod(after), int64))
        places = apply(arithmetic.add, places, steps)
    return places


def pick_along(x: Tensor, index: Tensor, axis: Any, broadcast: bool, name: str) -> Tensor:
    places = places_along(x, index, axis_of(axis, len(dims_of(x, name)), name), broadcast, name)
    return apply(indexed.take, flat(x), places, axis=0)


def _rows(x: Tensor, index: Any, axis: Any, name: str) -> Tensor:
    axis = axis_of(axis, len(dims_of(x, name)), name)
    return apply(indexed.take, x, index_vector(index, name), axis=axis)


@flexible
def gather(x: Tensor, index: Any, axis: Any = None, name: str | None = None, *, dim: Any = None) -> Tensor:
    """The slices of `x` at `index` along `axis`. Called as `gather(x, dim, index)`, it picks elements."""
    if dim is not None:
        return pick_along(x, index, dim, False, "gather")
    if axis_comes_first(index, axis):
        return pick_along(x, axis, index, False, "gather")
    return _rows(x, index, 0 if axis is None else axis, "gather")


@flexible
def index_select(x: Tensor, index: Any, axis: Any = 0, name: str | None = None) -> Tensor:
    """The slices of `x` at `index` along `axis`."""
    if axis_comes_first(index, axis):
        index, axis = axis, index
    if not dims_of(index, "index_select"):
        raise ValueError(f"index_select: the index must be a vector, not {type_of(index)}")
    return _rows(x, index, axis, "index_select")


def gather_nd(x: Tensor, index: Tensor, name: str | None = None) -> Tensor:
    """The slices of `x` whose leading coordinates lie along the last axis of `index`."""
    return apply(indexed.take, *nd_rows(x, index, "gather_nd"), axis=0)


@flexible
@fused
def take_along_axis(arr: Tensor, indices: Tensor, axis: int, broadcast: bool = True) -> Tensor:
    """For each entry of `indices`, the element of `arr` at that position along `axis`."""
    return pick_along(arr, indices, axis, broadcast, "take_along_axis")


take_along_dim = take_along_axis


def multiplex(inputs: Sequence[Tensor], index: Tensor, name: str | None = None) -> Tensor:
    """Row `i` of the result is row `i` of `inputs[index[i]]`. `index` is a column or a vector."""
    table, choices = stack(inputs), converted(index_vector(index, "multiplex"), int64)
    error = lambda: ValueError(
        f"multiplex: {type_of(index)} must choose for the rows of {type_of(inputs[0])}"
    )
    require(
        table.ndim > 1 and choices.ndim == 1 and choices._dims[0] <= table._dims[1], error, standalone=True
    )
    ensure(
        (choices >= 0) & (choices < len(inputs)),
        f"multiplex: an index names none of the {len(inputs)} inputs",
    )
    return table[choices, apply(iota, shape=choices._dims)]


def index_sample(x: Tensor, index: Tensor) -> Tensor:
    """From each row of the matrix `x`, the elements that the same row of `index` lists."""
    dims, index_dims = dims_of(x, "index_sample"), dims_of(index, "index_sample")
    error = lambda: ValueError(f"index_sample: {type_of(x)} and {type_of(index)} need the same rows, in 2-D")
    require(len(dims) == len(index_dims) == 2 and dims[0] == index_dims[0], error, standalone=True)
    return pick_along(x, index, 1, False, "index_sample")


def take(x: Tensor, index: Tensor, mode: str = "raise", name: str | None = None) -> Tensor:
    """Elements of the flattened `x`. `mode` is what an index out of range does: raise, wrap or clip."""
    row, index = flat(tensor(x, "take")), converted(index_tensor(index, "take"), int64)
    count = greatest(row._dims[0], 1)
    if mode == "wrap":
        index = apply(arithmetic.remainder, index, scalar(count, int64))
    elif mode == "clip":
        index = apply(arithmetic.maximum, index, scalar(0, int64))
        index = apply(arithmetic.minimum, index, scalar(count - 1, int64))
    elif mode != "raise":
        raise ValueError(f"take: mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    return apply(indexed.take, row, index, axis=0)


def masked_places(x: Tensor, mask: Tensor, name: str) -> tuple[Tensor, Tensor]:
    """`x` broadcast against `mask`, and the flat positions in it at which the mask holds."""
    if not tensor(mask, name).dtype.is_bool:
        raise TypeError(f"{name}: the mask must be a bool tensor, not {type_of(mask)}")
    shape = common_shape([dims_of(x, name), mask._dims], name)
    return expanded(x, shape), apply(searching.nonzero, expanded(mask, shape))


@flexible
def masked_select(x: Tensor, mask: Tensor, name: str | None = None) -> Tensor:
    """The elements of `x` at which `mask` holds, as a vector. The two broadcast."""
    whole, places = masked_places(x, mask, "masked_select")
    return apply(indexed.take, flat(whole), places, axis=0)
