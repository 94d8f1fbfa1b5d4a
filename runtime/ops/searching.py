"""Ops that find or check positions. Gradients come from the `take` that uses their result."""

from __future__ import annotations

import math
from types import ModuleType

import numpy as np

from ..devices import Array
from ..dtypes import bool_, int64
from ..ir.symbolic import Size, require
from ..ir.types import TensorType
from ..plan.registers import Emitter, R
from .batching import Examples
from .elementwise import ORDERED, broadcast, common_dtype, operand_list
from .movement import reshape
from .op import Batching, Op, Operand
from .samples import Sample, extremes, fixed, mixed


def _infer_wrap_index(index: TensorType, size: TensorType) -> TensorType:
    dtype = common_dtype("wrap_index", ("int64", lambda dtype: dtype is int64), index, size)
    return TensorType(broadcast("wrap_index", index, size), dtype)


def _emit_wrap_index(b: Emitter[R], index: R, size: R) -> R:
    wrapped = b.select(index < 0, index + size, index)
    b.fault((wrapped < 0) | (size <= wrapped))
    return wrapped


def _outside(*operands: Array) -> IndexError:
    index, size = np.broadcast_arrays(*operands)
    wrong = (index < -size) | (index >= size)
    return IndexError(f"index {index[wrong][0]} is out of range for an axis of size {size[wrong][0]}")


wrap_index = Op(
    "wrap_index",  # counts a negative index from the end; one out of range is a fault
    infer=_infer_wrap_index,
    emit=_emit_wrap_index,
    cost=4,
    fault=_outside,
    samples=[Sample(fixed([[0, -1], [2, -3]]), fixed(3)), Sample(fixed([], "int64"), fixed(0))],
)


def _infer_nonzero(mask: TensorType) -> TensorType:
    if mask.dtype is not bool_:
        raise TypeError(f"a mask must be a bool tensor, not {mask}")
    return TensorType((None,), int64)


nonzero = Op(
    "nonzero",  # the row-major positions at which a mask is true
    infer=_infer_nonzero,
    kernel=lambda xp, mask: xp.flatnonzero(mask).astype(xp.int64, copy=False),
    portable=True,
    samples=[Sample(fixed([[True, False], [False, True]])), Sample(fixed(False))],
)


def _comparable(xp: ModuleType, x: Array) -> Array:
    """NumPy cannot order bfloat16 with its NaNs. Widening a half changes no comparison."""
    return x.astype(xp.float32) if x.dtype.itemsize == 2 and x.dtype.kind not in "iu" else x


def _infer_argsort(x: TensorType, *, axis: int, descending: bool) -> TensorType:
    common_dtype("sort", ORDERED, x)
    if not 0 <= axis < x.rank:
        raise ValueError(f"{x} has no axis {axis} to sort")
    return TensorType(x.shape, int64)


def _argsort(xp: ModuleType, x: Array, *, axis: int, descending: bool) -> Array:
    x = _comparable(xp, x)
    if not descending:
        return xp.argsort(x, axis, kind="stable")
    return x.shape[axis] - 1 - xp.flip(xp.argsort(xp.flip(x, axis), axis, kind="stable"), axis)


argsort = Op(
    "argsort",  # stable in both directions; NaN is the greatest value
    infer=_infer_argsort,
    kernel=_argsort,
    exact=False,  # the same positions, but slower
    portable=True,
    batch=Batching.AXES,
    samples=[
        Sample(mixed(3, 5), axis=1, descending=False),
        Sample(mixed(0, 2), axis=0, descending=True),
        Sample(extremes(3, 3), axis=0, descending=True, differentiable=False),
    ],
)


def _infer_argsort_part(
    x: TensorType, *, axis: int, descending: bool, first: Size, count: Size
) -> TensorType:
    shape = _infer_argsort(x, axis=axis, descending=descending).shape
    error = lambda: ValueError(f"axis {axis} of {x} has no {count} ranks from {first}")
    require((first >= 0) & (count >= 0) & (first + count <= shape[axis]), error)
    return TensorType((*shape[:axis], count, *shape[axis + 1 :]), int64)


def _argsort_part(xp: ModuleType, x: Array, *, axis: int, descending: bool, first: int, count: int) -> Array:
    order = _argsort(xp, x, axis=axis, descending=descending)
    return order[(slice(None),) * axis + (slice(first, first + count),)].copy()


argsort_part = Op(
    "argsort_part",  # `count` positions of `argsort` from `first`, which selection finds without a full sort
    infer=_infer_argsort_part,
    kernel=_argsort_part,
    exact=False,
    portable=True,
    batch=Batching.AXES,
    samples=[
        Sample(mixed(2, 70), axis=1, descending=True, first=0, count=3),
        Sample(mixed(3, 2), axis=0, descending=False, first=3, count=0),
        Sample(extremes(3, 3), axis=0, descending=False, first=1, count=1, differentiable=False),
    ],
)


def _infer_searchsorted(rows: TensorType, values: TensorType, *, right: bool) -> TensorType:
    common_dtype("searchsorted", ORDERED, rows, values)
    error = lambda: ValueError(f"searchsorted: the leading axes of {operand_list((rows, values))} differ")
    require(rows.rank == 1 or rows.rank == values.rank > 1, error)
    for a, b in zip(rows.shape[:-1], values.shape):
        require(a == b, error)
    return TensorType(values.shape, int64)


def _searchsorted(xp: ModuleType, rows: Array, values: Array, *, right: bool) -> Array:
    rows, values, out = _comparable(xp, rows), _comparable(xp, values), xp.empty(values.shape, xp.int64)
    for at in np.ndindex(rows.shape[:-1]):
        out[at] = xp.searchsorted(rows[at], values[at], side="right" if right else "left")
    return out


def _batched_searchsorted(rows: Examples, values: Examples, *, right: bool) -> Operand:
    if len(rows.shape) > 1:
        return searchsorted(rows.stacked, values.stacked, right=right)
    lines = reshape(values.stacked, shape=(values.count, math.prod(values.shape)))
    return reshape(searchsorted(rows.tensor, lines, right=right), shape=(values.count, *values.shape))


searchsorted: Op = Op(
    "searchsorted",
    infer=_infer_searchsorted,
    kernel=_searchsorted,
    exact=False,
    batch=_batched_searchsorted,
    samples=[
        Sample(fixed([-1.0, 0.0, 0.0, 1.5]), fixed([[0.0, 2.0], [-3.0, 1.0]]), right=True),
        Sample(fixed([[1, 3], [2, 4]]), fixed([[3], [3]]), right=False),
    ],
)


def _infer_row_order(x: TensorType) -> TensorType:
    common_dtype("unique", ORDERED, x)
    return TensorType(x.shape[:1], int64)


row_order = Op(
    "row_order",  # the stable order of a matrix's rows, compared from the first column on
    infer=_infer_row_order,
    kernel=lambda xp, x: xp.lexsort(_comparable(xp, x).T[::-1]) if x.shape[1] else xp.arange(len(x)),
    samples=[Sample(fixed([[1, 2], [0, 5], [1, 1], [0, 5]])), Sample(mixed(3, 0)), Sample(mixed(4, 1))],
)
