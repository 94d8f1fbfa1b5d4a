"""Ops that slice, gather, scatter, sort and search."""

from __future__ import annotations

from collections.abc import Sequence

import oarlock as paddle
from oarlock.eager import Tensor
from oarlock.eager.functions.structure.arguments import distinct_axes
from oarlock.jit.formats.pir.program import Declared
from oarlock.nn import functional as F
from oarlock.runtime.dtypes import DType
from oarlock.runtime.ir.symbolic import Size

from .creation import constant
from .operands import Entry, Integers, by_name, same_names, sizes, whole

_FAR = 2**31 - 1  # from here on, Paddle means by a bound that there is none


def _bound(bound: Size, sign: int) -> Size | None:
    return None if type(bound) is int and bound * sign >= _FAR else bound


def _key(
    x: Tensor, axes: Sequence[int], starts: Integers, ends: Integers, steps: Integers, dropped: Sequence[int]
) -> list[object]:
    """An entry for each axis. That of a `dropped` axis is a position."""
    key: list[object] = [slice(None)] * x.ndim
    columns = distinct_axes(axes, x.ndim, "slice"), sizes(starts), sizes(ends), sizes(steps)
    positions = distinct_axes(dropped, x.ndim, "slice")
    for axis, start, end, step in zip(*columns, strict=True):
        sign = -1 if type(step) is int and step < 0 else 1
        key[axis] = start if axis in positions else slice(_bound(start, -sign), _bound(end, sign), step)
    return key


def _slice(
    x: Tensor,
    starts: Integers,
    ends: Integers,
    *,
    axes: list[int],
    infer_flags: list[int],
    decrease_axis: list[int],
) -> Tensor:
    """`infer_flags` tell Paddle which bounds come from tensors."""
    return x[tuple(_key(x, axes, starts, ends, [1] * len(axes), decrease_axis))]


def _strided_slice(
    x: Tensor, starts: Integers, ends: Integers, strides: Integers, *, axes: list[int]
) -> Tensor:
    return x[tuple(_key(x, axes, starts, ends, strides, ()))]


def _set_value_with_tensor(
    x: Tensor,
    values: Tensor,
    starts: Integers,
    ends: Integers,
    steps: Integers,
    *,
    axes: list[int],
    decrease_axes: list[int],
    none_axes: list[int],
) -> Tensor:
    key = _key(x, axes, starts, ends, steps, decrease_axes)
    for axis in sorted(none_axes, reverse=True):
        key.insert(axis, None)
    x[tuple(key)] = values
    return x


def _set_value(
    x: Tensor, *bounds: Integers, shape: list[int], values: list[float], **axes: list[int]
) -> Tensor:
    return _set_value_with_tensor(x, constant(values, shape, x.dtype), *bounds, **axes)


def _gather_nd(x: Tensor, index: Tensor, *, declared: Declared) -> Tensor:
    """If the length of an index is open, it follows from the rank that Paddle has declared."""
    depth = index.ndim - 1 + x.ndim - len(declared.shape)
    return paddle.gather_nd(
        x, index if type(index._dims[-1]) is int else index.reshape([*index.shape[:-1], depth])
    )


def _one_axis(axes: list[int]) -> int | None:
    if len(axes) > 1:
        raise ValueError(f"it takes one axis, not {axes}")
    return axes[0] if axes else None


def _unique(
    x: Tensor,
    *,
    return_index: bool,
    return_inverse: bool,
    return_counts: bool,
    axis: list[int],
    dtype: DType,
    is_sorted: bool = True,
) -> tuple[Tensor | None, ...]:
    wanted = return_index, return_inverse, return_counts
    return _in_their_places(paddle.unique(x, *wanted, _one_axis(axis), dtype), wanted)


def _unique_consecutive(
    x: Tensor, *, return_inverse: bool, return_counts: bool, axis: list[int], dtype: DType
) -> tuple[Tensor | None, ...]:
    wanted = return_inverse, return_counts
    return _in_their_places(paddle.unique_consecutive(x, *wanted, _one_axis(axis), dtype), wanted)


def _in_their_places(found: Tensor | tuple[Tensor, ...], wanted: Sequence[bool]) -> tuple[Tensor | None, ...]:
    rest = iter(found if isinstance(found, tuple) else [found])
    return tuple(next(rest) if is_wanted else None for is_wanted in (True, *wanted))


def _median(x: Tensor, *, axis: list[int], keepdim: bool, mode: str) -> Tensor | tuple[Tensor, ...]:
    return paddle.median(x, _one_axis(axis), keepdim, mode)


def _nanmedian(x: Tensor, *, axis: list[int], keepdim: bool, mode: str) -> object:
    return paddle.nanmedian(x, axis[0] if len(axis) == 1 else axis or None, keepdim, mode)


def _argsort(x: Tensor, *, axis: int, descending: bool, stable: bool = False) -> tuple[Tensor, Tensor]:
    return paddle.sort(x, axis, descending, stable), paddle.argsort(x, axis, descending, stable)


def _put_along_axis(
    x: Tensor, indices: Tensor, values: Tensor, *, axis: int, reduce: str, include_self: bool
) -> Tensor:
    return paddle.put_along_axis(x, indices, values, axis, reduce, include_self, broadcast=False)


TABLE: dict[str, Entry] = {
    **same_names(
        paddle,
        """gather index_put index_sample index_select kthvalue masked_select mode multiplex nonzero scatter
        scatter_nd_add searchsorted""",
    ),
    **by_name(
        _argsort,
        _median,
        _nanmedian,
        _put_along_axis,
        _set_value,
        _set_value_with_tensor,
        _slice,
        _strided_slice,
    ),
    **by_name(_gather_nd, _unique, _unique_consecutive),
    "bincount": lambda x, weights, minlength: paddle.bincount(x, weights, whole(minlength)),
    "gather_tree": F.gather_tree,
    "histogram": lambda x, weight, **attrs: paddle.histogram(x, weight=weight, **attrs),
    "index_add": lambda x, index, values, *, axis: paddle.index_add(x, index, axis, values),
    "topk": lambda x, k, **attrs: paddle.topk(x, whole(k), **attrs),
    "take_along_axis": lambda x, indices, *, axis: paddle.take_along_axis(x, indices, axis, broadcast=False),
}
