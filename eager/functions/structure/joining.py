"""Joins tensors and cuts them apart. The results are copies, except those of `unbind` and `split_with_sizes`."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from oarlock.runtime.ir.symbolic import Size, require, same, select
from oarlock.runtime.ops import movement
from oarlock.runtime.ops.movement import new_span

from ...core.base import TensorBase
from ...core.dispatch import apply
from ..math.results import named
from .arguments import Integers, axis_of, dims_of, flexible, integer, integers, tensor, type_of
from .shapes import atleast_1d, atleast_2d, atleast_3d, reshaped
from .windows import along, window_along

if TYPE_CHECKING:
    from ...tensor import Tensor


def _parts(x: Any, name: str) -> Sequence[Tensor]:
    if not isinstance(x, list | tuple):
        raise TypeError(f"{name} takes a list or a tuple of tensors, not a {type(x).__name__}")
    if not x:
        raise ValueError(f"{name} needs at least one tensor")
    for part in x:
        if not isinstance(part, TensorBase):
            tensor(part, name)
    return x


@flexible
def concat(x: Sequence[Tensor], axis: Any = 0, name: str | None = None) -> Tensor:
    """Joins tensors along an axis that they have."""
    parts = _parts(x, "concat")
    return apply(movement.concat, *parts, axis=axis_of(axis, len(parts[0]._dims), "concat"))


cat = concatenate = concat


@flexible
def stack(x: Sequence[Tensor], axis: int = 0, name: str | None = None) -> Tensor:
    """Joins tensors of one shape along a new axis."""
    parts = _parts(x, "stack")
    first = parts[0]._dims
    axis = axis_of(axis, len(first) + 1, "stack")
    # One reshape for each part, in order, then one concat: captured lists add their gradients in this order.
    rows = []
    for part in parts:
        if not part._has_shape(first):
            _require_alike(parts[0], part)
        dims = part._dims
        rows.append(apply(movement.reshape, part, shape=(*dims[:axis], 1, *dims[axis:])))
    return apply(movement.concat, *rows, axis=axis)


def _require_alike(first: Tensor, part: Tensor) -> None:
    error = lambda: ValueError(f"stack: the shapes of {type_of(first)} and {type_of(part)} differ")
    require(first.ndim == part.ndim, error)
    for a, b in zip(first._dims, part._dims):
        require(a == b, error)


def hstack(x: Sequence[Tensor], name: str | None = None) -> Tensor:
    """Joins tensors along the second axis, and vectors along their only one."""
    parts = [atleast_1d(part) for part in _parts(x, "hstack")]
    return concat(parts, min(parts[0].ndim - 1, 1))


def vstack(x: Sequence[Tensor], name: str | None = None) -> Tensor:
    """Joins tensors along the first axis, with vectors as rows."""
    return concat([atleast_2d(part) for part in _parts(x, "vstack")])


row_stack = vstack


def dstack(x: Sequence[Tensor], name: str | None = None) -> Tensor:
    """Joins tensors along the third axis."""
    return concat([atleast_3d(part) for part in _parts(x, "dstack")], 2)


def column_stack(x: Sequence[Tensor], name: str | None = None) -> Tensor:
    """Joins tensors along the second axis, with vectors as columns."""
    parts = _parts(x, "column_stack")
    return concat([part if part.ndim > 1 else reshaped(part, (*part._dims, 1, 1)[:2]) for part in parts], 1)


def _cut(x: Tensor, axis: int, entry: Any) -> Tensor:
    return apply(movement.copy, apply(movement.window, x, window=window_along(x._dims, axis, entry)))


def _pieces(x: Tensor, axis: int, sizes: Sequence[Size]) -> list[Tensor]:
    pieces = []
    start: Size = 0
    for size in sizes:
        pieces.append(_cut(x, axis, new_span((start, size, 1))))
        start = start + size
    return pieces


def _count(parts: Any, name: str) -> int:
    count = operator.index(integer(parts, name))
    if count < 1:
        raise ValueError(f"{name}: the number of parts must be positive, not {count}")
    return count


def _is_one_number(value: Any) -> bool:
    return not isinstance(value, list | tuple) and getattr(value, "ndim", 0) == 0


def _split(x: Tensor, sections: Integers, axis: Any, name: str) -> list[Tensor]:
    dims = dims_of(x, name)
    axis = axis_of(axis, len(dims), name)
    size = dims[axis]
    error = lambda: ValueError(f"{name}: axis {axis} of {type_of(x)} does not divide into {parts} parts")
    parts: int | list[Size]
    if _is_one_number(sections):
        parts = count = _count(sections, name)
        require(size % count == 0, error, standalone=True)
        return _pieces(x, axis, [size // count] * count)
    sizes = list(parts := integers(sections, name))
    free = next((at for at, length in enumerate(sizes) if same(length, -1)), None)
    if free is not None:
        sizes[free] = size - sum(sizes) - 1
    elif not same(total := sum(sizes), size):  # a symbolic entry may turn out to be -1
        sizes = [select(length == -1, size - total - 1, length) for length in sizes]
    for test in (sum(sizes) == size, *(length >= 0 for length in sizes)):
        require(test, error, standalone=True)
    return _pieces(x, axis, sizes)


def split(x: Tensor, num_or_sections: Integers, axis: Any = 0, name: str | None = None) -> list[Tensor]:
    """Cuts `x` into a number of equal parts, or into parts of the given sizes, of which one may be -1."""
    return _split(x, num_or_sections, axis, "split")


@flexible
def chunk(x: Tensor, chunks: int, axis: Any = 0, name: str | None = None) -> list[Tensor]:
    """Cuts `x` into `chunks` equal parts."""
    return _split(x, chunks, axis, "chunk")


@flexible
def tensor_split(x: Tensor, num_or_indices: Integers, axis: int = 0, name: str | None = None) -> list[Tensor]:
    """Cuts `x` into a number of parts whose sizes differ by at most 1, or at the given positions."""
    dims = dims_of(x, "tensor_split")
    axis = axis_of(axis, len(dims), "tensor_split")
    if _is_one_number(num_or_indices):
        count = _count(num_or_indices, "tensor_split")
        return _pieces(x, axis, [(dims[axis] + count - 1 - part) // count for part in range(count)])
    cuts = integers(num_or_indices, "tensor_split")
    return [apply(movement.copy, along(x, axis, slice(*ends))) for ends in zip([0, *cuts], [*cuts, None])]


def _split_along(label: str, axis: int, least_rank: int, where: str) -> Callable[..., list[Tensor]]:
    def function(x: Tensor, num_or_indices: Integers, name: str | None = None) -> list[Tensor]:
        if len(dims_of(x, label)) < least_rank:
            raise ValueError(f"{label} takes a tensor of rank {least_rank} or more, not {type_of(x)}")
        return tensor_split(x, num_or_indices, min(axis, x.ndim - 1))

    return named(function, label, f"`tensor_split` along {where}.")


vsplit = _split_along("vsplit", 0, 2, "the first axis")
hsplit = _split_along("hsplit", 1, 1, "the second axis, or a vector's only one")
dsplit = _split_along("dsplit", 2, 3, "the third axis")


def split_with_sizes(self: Tensor, split_sizes: Sequence[int], dim: int = 0) -> list[Tensor]:
    """Views of consecutive parts of the given sizes along the axis `dim`."""
    axis, sizes = axis_of(dim, self.ndim, "split_with_sizes"), integers(split_sizes, "split_with_sizes")
    error = lambda: ValueError(
        f"split_with_sizes: axis {dim} of {type_of(self)} does not divide into {sizes}"
    )
    for test in (sum(sizes) == self._dims[axis], *(size >= 0 for size in sizes)):
        require(test, error, standalone=True)
    starts = itertools.accumulate(sizes, initial=0)
    return [along(self, axis, new_span((start, size, 1))) for start, size in zip(starts, sizes)]


@flexible
def unbind(input: Tensor, axis: int = 0) -> list[Tensor]:
    """The slices of `input` along `axis`, as views."""
    dims = dims_of(input, "unbind")
    axis = axis_of(axis, len(dims), "unbind")
    return [along(input, axis, at) for at in range(dims[axis])]


def unstack(x: Tensor, axis: int = 0, num: int | None = None) -> list[Tensor]:
    """Copies of the slices of `x` along `axis`. `num` is their number, if it is known."""
    dims = dims_of(x, "unstack")
    axis = axis_of(axis, len(dims), "unstack")
    count = dims[axis] if num is None else num
    error = lambda: ValueError(f"unstack: axis {axis} of {type_of(x)} does not have {num} slices")
    require(count == dims[axis], error, standalone=True)
    return [_cut(x, axis, at) for at in range(count)]
