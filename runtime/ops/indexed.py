"""Reading and writing along one axis at the positions in an integer tensor.

Negative positions count from the end.
"""

from __future__ import annotations

from types import ModuleType

from ..devices import Array
from ..dtypes import int64
from ..ir.symbolic import Shape, Size
from ..ir.types import TensorType, shape_text
from .arithmetic import cast, equal, keep_where, scalar
from .batching import Examples, moved, parted
from .elementwise import ANY, common_dtype, require_shape
from .movement import reshape, zeros
from .op import Op, Operand
from .samples import Sample, fixed, mixed
from .searching import wrap_index
from .sources import iota


def _infer_take(x: TensorType, index: TensorType, *, axis: int) -> TensorType:
    if not index.dtype.is_integer:
        raise TypeError(f"indices must be integers, not {index}")
    if not 0 <= axis < x.rank:
        raise ValueError(f"{x} has no axis {axis} to index")
    return TensorType((*x.shape[:axis], *index.shape, *x.shape[axis + 1 :]), x.dtype)


def _out_of_range(x: Array, index: Array, *_: object, axis: int, **__: object) -> IndexError:
    size = x.shape[axis]
    wrong = next(int(i) for i in index.flat if not -size <= int(i) < size)
    return IndexError(f"index {wrong} is out of range for axis {axis} of the shape {shape_text(x.shape)}")


def _among_all(index: Examples, size: Size) -> Operand:
    """Each example's positions along an axis of this `size`, once the examples lie end to end along it."""
    positions = cast(index.stacked, dtype=int64)
    starts = iota.like(positions, shape=(index.count, *[1] * len(index.shape))) * scalar(positions, size)
    return wrap_index(positions, scalar(positions, size)) + starts


def _batched_take(x: Examples, index: Examples, *, axis: int) -> Operand:
    if not index.varies:
        return take(x.tensor, index.tensor, axis=axis + 1)
    if not x.varies:
        return moved(take(x.tensor, index.tensor, axis=axis), axis, 0)
    return moved(take(x.merged(axis), _among_all(index, x.shape[axis]), axis=axis), axis, 0)


take: Op = Op(
    "take",
    infer=_infer_take,
    kernel=lambda xp, x, index, *, axis: xp.take(x, index, axis),
    exact=False,
    vjp=(
        lambda grad, index, x_shape, axis: put(zeros(grad, x_shape), index, grad, axis=axis, add=True),
        None,
    ),
    fault=_out_of_range,
    linear=True,
    batch=_batched_take,
    samples=[
        Sample(mixed(4, 3), fixed([[3, 0], [-1, 3]]), axis=0),
        Sample(mixed(2, 5), fixed(2), axis=1),
        Sample(mixed(2, 3, 19), fixed([], "int32"), axis=1),
    ],
)


def _infer_put(base: TensorType, index: TensorType, rows: TensorType, *, axis: int, add: bool) -> TensorType:
    expected = _infer_take(base, index, axis=axis).shape
    error = lambda: ValueError(f"{rows} cannot be written at positions of the shape {shape_text(expected)}")
    require_shape(rows.shape, expected, error)
    return TensorType(base.shape, common_dtype("put", ANY, base, rows))


def _put(xp: ModuleType, base: Array, index: Array, rows: Array, *, axis: int, add: bool) -> Array:
    out = base.copy()
    place: tuple[slice | Array, ...] = (*[slice(None)] * axis, index)
    if add:
        xp.add.at(out, place, rows)
    else:
        out[place] = rows
    return out


def _rows_vjp(grad: Operand, index: Operand, base_shape: Shape, axis: int, add: bool) -> Operand:
    picked = take(grad, index, axis=axis)
    if add:
        return picked
    order = iota.like(index, shape=index._dims)  # of rows written to one position, the last one stays
    writers = put(zeros(order, (base_shape[axis],)), index, order, axis=0, add=False)
    stayed = equal(take(writers, index, axis=0), order)
    return keep_where(reshape(stayed, shape=(*index._dims, *[1] * (len(base_shape) - axis - 1))), picked)


def _batched_put(base: Examples, index: Examples, rows: Examples, *, axis: int, add: bool) -> Operand:
    if not index.varies:
        return put(base.stacked, index.tensor, rows.stacked, axis=axis + 1, add=add)
    size = base.shape[axis]
    whole = put(base.merged(axis), _among_all(index, size), moved(rows.stacked, 0, axis), axis=axis, add=add)
    return parted(whole, base.count, size, axis)


put: Op = Op(
    "put",  # a copy of `base` with `rows` written, or added, in the order of the indices
    infer=_infer_put,
    kernel=_put,
    exact=False,
    vjp=(
        lambda grad, index, rows_shape, axis, add: (
            grad if add else put(grad, index, zeros(grad, rows_shape), axis=axis, add=False)
        ),
        None,
        _rows_vjp,
    ),
    fault=_out_of_range,
    linear=True,
    batch=_batched_put,
    samples=[
        Sample(mixed(4, 3), fixed([3, 0, -1]), mixed(3, 3), axis=0, add=True),
        Sample(mixed(2, 4), fixed([[1, 1], [0, 3]]), mixed(2, 2, 2), axis=1, add=False),
    ],
)
