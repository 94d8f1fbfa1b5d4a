"""Copies of a tensor with a slice or a diagonal replaced, and matrices made of blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from oarlock.runtime.ir.symbolic import Shape, Size
from oarlock.runtime.ir.types import shape_text
from oarlock.runtime.ops import movement
from oarlock.runtime.ops.movement import Span

from ...core.dispatch import apply
from ..math.in_place import in_place_form
from ..operands import converted, ensure_shape
from .arguments import Integers, axis_of, dims_of, distinct_axes, integer, tensor, type_of
from .diagonals import diagonal_span
from .indexing import fitted, slices_along
from .joining import concat
from .shapes import atleast_2d, moveaxis, replaced, reshaped
from .windows import position, span, window_along

if TYPE_CHECKING:
    from ...tensor import Tensor


def _exactly(values: Tensor, shape: Shape, x: Tensor, name: str) -> Tensor:
    error = lambda: ValueError(
        f"{name}: the values {type_of(values)} must have the shape {shape_text(shape)}"
    )
    ensure_shape(dims_of(values, name), shape, error)
    return converted(values, x.dtype)


def select_scatter(x: Tensor, values: Tensor, axis: int, index: int, name: str | None = None) -> Tensor:
    """`x` with `values` as its slice number `index` along `axis`."""
    dims = dims_of(x, "select_scatter")
    axis = axis_of(axis, len(dims), "select_scatter")
    window = window_along(dims, axis, position(integer(index, "select_scatter"), axis, dims))
    return apply(
        movement.update, x, _exactly(values, replaced(dims, axis), x, "select_scatter"), window=window
    )


def slice_scatter(
    x: Tensor,
    value: Tensor,
    axes: Integers,
    starts: Integers,
    ends: Integers,
    strides: Integers,
    name: str | None = None,
) -> Tensor:
    """`x` with `value`, broadcast, in the place of what `strided_slice` picks."""
    window = tuple(map(span, slices_along(x, axes, (starts, ends, strides), "slice_scatter"), x._dims))
    values = fitted(value, tuple(entry.size for entry in window), x.dtype, "slice_scatter")
    return apply(movement.update, x, values, window=window)


def _with_diagonal(x: Tensor, y: Tensor, offset: int, axes: tuple[int, int], name: str) -> Tensor:
    pair = distinct_axes(axes, len(dims_of(x, name)), name)
    matrices = moveaxis(x, pair, (-2, -1))
    *lead, rows, columns = matrices._dims
    lines = reshaped(matrices, (*lead, rows * columns))
    diagonal = diagonal_span(rows, columns, integer(offset, name))
    values = _exactly(y, (*lead, diagonal.size), x, name)
    lines = apply(movement.update, lines, values, window=window_along(lines._dims, len(lead), diagonal))
    return apply(movement.copy, moveaxis(reshaped(lines, matrices._dims), (-2, -1), pair))


def diagonal_scatter(
    x: Tensor, y: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, name: str | None = None
) -> Tensor:
    """`x` with `y` in the place of what `diagonal` picks."""
    return _with_diagonal(x, y, offset, (axis1, axis2), "diagonal_scatter")


def fill_diagonal_tensor(
    x: Tensor, y: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1, name: str | None = None
) -> Tensor:
    """The same as `diagonal_scatter`."""
    return _with_diagonal(x, y, offset, (dim1, dim2), "fill_diagonal_tensor")


fill_diagonal_tensor_: Callable[..., Tensor] = in_place_form(fill_diagonal_tensor)


def block_diag(inputs: Iterable[Tensor], name: str | None = None) -> Tensor:
    """The matrix with these blocks along its diagonal, and zeros elsewhere. A vector is a block of one row."""
    blocks = [atleast_2d(tensor(block, "block_diag")) for block in inputs]
    if not blocks or any(block.ndim > 2 for block in blocks):
        raise ValueError(
            f"block_diag takes one or more tensors of at most two axes, not {list(map(type_of, blocks))}"
        )
    width, strips = sum(block._dims[1] for block in blocks), []
    start: Size = 0
    for block in blocks:
        rows, columns = block._dims
        strips.append(
            apply(movement.embed, block, shape=(rows, width), window=(Span(0, rows), Span(start, columns)))
        )
        start = start + columns
    return concat(strips)
