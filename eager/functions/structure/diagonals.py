"""The diagonals and triangles of matrices. Diagonal 0 is the main one, and those above it are positive."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from oarlock.runtime.dtypes import int64
from oarlock.runtime.ir.symbolic import Size, greatest, least, require, same
from oarlock.runtime.ops import arithmetic, movement, reductions, triangles
from oarlock.runtime.ops.movement import Span
from oarlock.runtime.ops.sources import iota

from ...core import views
from ...core.dispatch import apply, scalar
from ...core.mode import has_effects
from ..math.in_place import in_place_form
from .arguments import dims_of, distinct_axes, flexible, integer, tensor, type_of
from .gathering import flat
from .indexing import fitted
from .shapes import moveaxis, permuted
from .windows import window_along

if TYPE_CHECKING:
    from ...tensor import Tensor


def _triangle(x: Tensor, upper: bool, diagonal: Any, name: str) -> Tensor:
    if len(dims_of(x, name)) < 2:
        raise ValueError(f"{name} takes at least two axes, not {type_of(x)}")
    return triangles.triangle(x, upper, integer(diagonal, name))


@flexible
def tril(x: Tensor, diagonal: int = 0, name: str | None = None) -> Tensor:
    """`x` with zeros above the given diagonal of its last two axes."""
    return _triangle(x, False, diagonal, "tril")


@flexible
def triu(x: Tensor, diagonal: int = 0, name: str | None = None) -> Tensor:
    """`x` with zeros below the given diagonal of its last two axes."""
    return _triangle(x, True, diagonal, "triu")


tril_: Callable[..., Tensor] = in_place_form(tril)
triu_: Callable[..., Tensor] = in_place_form(triu)


def diagonal_span(rows: Size, columns: Size, offset: Size) -> Span:
    """Where a diagonal lies in a flattened matrix."""
    row, column = greatest(-offset, 0), greatest(offset, 0)
    return Span(row * columns + column, greatest(least(rows - row, columns - column), 0), columns + 1)


def diagonal_of(x: Tensor, offset: Any, axis1: int, axis2: int, name: str) -> Tensor:
    first, second = distinct_axes((axis1, axis2), len(dims_of(x, name)), name)
    offset = integer(offset, name)
    dims = x._dims
    others = [axis for axis in range(len(dims)) if axis not in (first, second)]
    x = permuted(x, (*others, first, second))
    if not (same(offset, 0) and same(dims[first], dims[second])):
        side = diagonal_span(dims[first], dims[second], offset).size
        starts = least(greatest(-offset, 0), dims[first]), least(greatest(offset, 0), dims[second])
        square = (*movement.whole(x._dims[:-2]), *(Span(start, side) for start in starts))
        x = views.view(movement.window, x, window=square)
    return views.view(movement.diagonal, x)


@flexible
def diagonal(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, name: str | None = None) -> Tensor:
    """A diagonal of the matrices over two axes, as a new last axis. It shares the memory of `x`."""
    return diagonal_of(x, offset, axis1, axis2, "diagonal")


def trace(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, name: str | None = None) -> Tensor:
    """The sum of a diagonal of the matrices over two axes."""
    entries = diagonal_of(x, offset, axis1, axis2, "trace")
    return apply(reductions.sum, entries, axes=(entries.ndim - 1, entries.ndim), keep=False)


def _matrices(x: Tensor, offset: Any, padding: Any, name: str) -> Tensor:
    """Square matrices with the last axis of `x` as a diagonal."""
    *lead, length = x._dims
    offset = integer(offset, name)
    side = length + abs(offset)
    shape = (*lead, side * side)
    window = window_along(shape, len(lead), diagonal_span(side, side, offset)._replace(size=length))
    rows = apply(movement.update, fitted(padding, shape, x.dtype, name), x, window=window)
    return apply(movement.reshape, rows, shape=(*lead, side, side))


@flexible
def diag(x: Tensor, offset: int = 0, padding_value: float = 0, name: str | None = None) -> Tensor:
    """The matrix with the vector `x` as a diagonal, or a copy of a diagonal of the matrix `x`."""
    rank = len(dims_of(x, "diag"))
    if rank == 2:
        return apply(movement.copy, diagonal_of(x, offset, 0, 1, "diag"))
    if rank > 2:
        raise ValueError(f"diag takes a vector or a matrix, not {type_of(x)}")
    return _matrices(flat(x), offset, padding_value, "diag")


def diagflat(x: Tensor, offset: int = 0, name: str | None = None) -> Tensor:
    """The matrix with all the elements of `x` as a diagonal."""
    return _matrices(flat(tensor(x, "diagflat")), offset, 0, "diagflat")


def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Matrices over the new axes `dim1` and `dim2`, with the last axis of `input` as a diagonal."""
    if not dims_of(input, "diag_embed"):
        raise ValueError(f"diag_embed takes at least one axis, not {type_of(input)}")
    axes = distinct_axes((dim1, dim2), input.ndim + 1, "diag_embed")
    return apply(movement.copy, moveaxis(_matrices(input, offset, 0, "diag_embed"), (-2, -1), axes))


@has_effects
def fill_diagonal_(
    x: Tensor, value: float, offset: Size = 0, wrap: bool = False, name: str | None = None
) -> Tensor:
    """Sets a diagonal of `x` in place. With `wrap`, it starts again further down a tall matrix."""
    dims, offset = dims_of(x, "fill_diagonal_"), integer(offset, "fill_diagonal_")
    error = lambda: ValueError(f"fill_diagonal_ takes a matrix or axes of one size, not {type_of(x)}")
    require(len(dims) >= 2, error)
    first, *others = [apply(iota, shape=(size, *[1] * (len(dims) - at - 1))) for at, size in enumerate(dims)]
    if wrap:
        first = apply(arithmetic.remainder, first, scalar(dims[1] + 1, int64))
    mask = others[-1] == first + offset
    for size, coordinate in zip(dims[1:], others[:-1]):
        require((size == dims[0]) & (size == dims[-1]), error, standalone=True)
        mask = mask & (coordinate == first)
    views.write(
        x, apply(arithmetic.where, mask, fitted(value, (), x.dtype, "fill_diagonal_"), x), "fill_diagonal_"
    )
    return x
