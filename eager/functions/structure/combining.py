"""Lists of pairs and of longer choices: products, combinations, and the positions in a triangle."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from oarlock.runtime.dtypes import DTypeLike
from oarlock.runtime.ir.symbolic import Size, greatest, require
from oarlock.runtime.ops import indexed, movement, searching
from oarlock.runtime.ops.sources import iota

from ...core.dispatch import apply
from .. import math as maths
from ..math.reduction import index_dtype
from ..operands import converted
from .arguments import dims_of, integer, type_of
from .joining import stack
from .patterns import meshgrid

if TYPE_CHECKING:
    from ...tensor import Tensor


def _ranges(starts: Tensor, stops: Tensor, total: Size) -> tuple[Tensor, Tensor]:
    """The `total` numbers of several ranges, end to end: which range each belongs to, and the number itself."""
    ends, places = maths.cumsum(stops - starts), apply(iota, shape=(total,))
    owners = apply(searching.searchsorted, ends, places, right=True)
    return owners, places + apply(indexed.take, stops - ends, owners, axis=0)


def _count_below(rows: Size, columns: Size, offset: Size) -> Size:
    """How many entries of a matrix lie on diagonal number `offset` or below it."""

    def triangle(side: Size) -> Size:
        return greatest(side, 0) * (greatest(side, 0) + 1) // 2

    whole, beyond = (triangle(rows + edge) - triangle(edge) for edge in (offset, offset - columns))
    return greatest(whole - beyond, 0)


def _triangle(name: str, upper: bool, row: int, col: int | None, offset: int, dtype: DTypeLike) -> Tensor:
    rows, columns, edge = (integer(n, name) for n in (row, row if col is None else col, offset))
    error = lambda: ValueError(f"{name}: the numbers of rows and columns must not be negative")
    require((rows >= 0) & (columns >= 0), error, standalone=True)
    cuts = maths.clip(apply(iota, shape=(rows,)) + (edge if upper else edge + 1), 0, columns)
    if upper:
        found = _ranges(cuts, cuts * 0 + columns, _count_below(columns, rows, -edge))
    else:
        found = _ranges(cuts * 0, cuts, _count_below(rows, columns, edge))
    return converted(stack(found), index_dtype(name, dtype))


def tril_indices(row: int, col: int | None, offset: int = 0, dtype: DTypeLike = "int64") -> Tensor:
    """The rows, and under them the columns, of the entries that `tril` keeps of a `row` by `col` matrix."""
    return _triangle("tril_indices", False, row, col, offset, dtype)


def triu_indices(row: int, col: int | None = None, offset: int = 0, dtype: DTypeLike = "int64") -> Tensor:
    """The rows, and under them the columns, of the entries that `triu` keeps of a `row` by `col` matrix."""
    return _triangle("triu_indices", True, row, col, offset, dtype)


def combinations(x: Tensor, r: int = 2, with_replacement: bool = False, name: str | None = None) -> Tensor:
    """A row for each choice of `r` elements of the vector `x`, in the order of `itertools.combinations`."""
    if len(dims_of(x, "combinations")) != 1:
        raise TypeError(f"combinations takes a vector, not {type_of(x)}")
    if not isinstance(r, int) or r < 0:
        raise ValueError(f"combinations: r must be an integer that is not negative, not {r!r}")
    if r == 0:
        return movement.zeros(x, (0,))
    # Without replacement, position `k` is `k` more than in a choice with replacement from fewer elements.
    total = size = x._dims[0] if with_replacement else greatest(x._dims[0] - (r - 1), 0)
    columns = [apply(iota, shape=(size,))]
    for chosen in range(1, r):
        total = total * (size + chosen) // (chosen + 1)
        owners, last = _ranges(columns[-1], columns[-1] * 0 + size, total)
        columns = [*(apply(indexed.take, column, owners, axis=0) for column in columns), last]
    positions = stack(columns, 1)
    return apply(
        indexed.take, x, positions if with_replacement else positions + apply(iota, shape=(r,)), axis=0
    )


def cartesian_prod(x: Sequence[Tensor], name: str | None = None) -> Tensor:
    """A row for each choice of one element from every vector. Of a single vector, a copy."""
    if not x or any(len(dims_of(vector, "cartesian_prod")) != 1 for vector in x):
        raise ValueError(f"cartesian_prod takes one or more vectors, not {[type_of(part) for part in x]}")
    count = math.prod(vector._dims[0] for vector in x)
    return apply(movement.reshape, stack(meshgrid(x), -1), shape=(count, len(x)) if len(x) > 1 else (count,))
