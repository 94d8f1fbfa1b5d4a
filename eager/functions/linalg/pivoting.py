"""The LU factorisation with row exchanges. Pivots are int32 and count from 1, as in LAPACK."""

from __future__ import annotations

from typing import TYPE_CHECKING

from oarlock.runtime.dtypes import int32, int64
from oarlock.runtime.ir.symbolic import Size, least
from oarlock.runtime.ops import matrices, movement, pivoting, triangles
from oarlock.runtime.ops.sources import iota

from ...core.dispatch import apply
from .. import math as maths
from ..operands import converted, ensure, ensure_shape
from ..structure.arguments import dims_of, tensor, type_of
from ..structure.diagonals import diagonal, tril, triu
from ..structure.gathering import index_tensor, pick_along
from ..structure.joining import concat
from ..structure.ordering import argsort
from ..structure.shapes import common_shape, expanded, unsqueeze
from .products import mismatch
from .solvers import triangular_solve

if TYPE_CHECKING:
    from ...tensor import Tensor


def lu(x: Tensor, pivot: bool = True, get_infos: bool = False, name: str | None = None) -> tuple[Tensor, ...]:
    """The factors L and U in one matrix, and the pivots. `lu_unpack` parts them.

    `get_infos` adds the number of the first zero on the diagonal of U, from 1, or else 0.
    """
    if not pivot:
        raise ValueError("lu: pivot=False is not supported")
    factors, order = pivoting.lu.all(tensor(x, "lu"))
    size = least(*x._dims[-2:])
    results = (
        apply(movement.copy, factors),
        maths.cast(apply(pivoting.order_as_pivots, order)[..., :size], int32),
    )
    if not get_infos:
        return results
    has_met_zero = maths.cumsum(diagonal(factors.detach(), 0, -2, -1) == 0, -1) > 0
    before = maths.count_nonzero(~has_met_zero, -1)
    return *results, converted(maths.where(before == size, 0, before + 1), int32)


def _order(pivots: Tensor, rows: Size, name: str) -> Tensor:
    """For each row of L @ U, the row of the matrix that it is."""
    *lead, given = index_tensor(pivots, name)._dims
    pivots = converted(pivots, int64)
    ensure((pivots >= 1) & (pivots <= rows), f"{name}: the pivots must lie between 1 and the number of rows")
    unmoved = expanded(apply(iota, shape=(rows - given,)) + (given + 1), (*lead, rows - given))
    return apply(pivoting.pivots_as_order, concat([pivots, unmoved], -1))


def lu_unpack(
    x: Tensor, y: Tensor, unpack_ludata: bool = True, unpack_pivots: bool = True, name: str | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """From the two results of `lu`, the matrices with `P @ L @ U` the original. Those not asked for are empty."""
    *lead, rows, columns = matrices.matrices("lu_unpack", type_of(tensor(x, "lu_unpack"))).shape
    size = least(rows, columns)
    permutation, lower, upper = (movement.zeros(x, (0,)) for _ in range(3))
    if unpack_pivots:
        ensure_shape(dims_of(y, "lu_unpack"), (*lead, size), lambda: mismatch("lu_unpack", x, y))
        is_one = apply(iota, shape=(rows, 1)) == unsqueeze(_order(y, rows, "lu_unpack"), -2)
        permutation = converted(is_one, x.dtype)
    if unpack_ludata:
        left = x[..., :size]
        lower, upper = maths.masked_fill(tril(left), triangles.on_diagonal(left), 1), triu(x[..., :size, :])
    return permutation, lower, upper


def lu_solve(b: Tensor, lu: Tensor, pivots: Tensor, trans: str = "N", name: str | None = None) -> Tensor:
    """The `z` with `a @ z == b`, given the results of `lu(a)`. With `trans` "T", the transpose of `a` is meant."""
    if trans not in ("N", "T"):
        raise ValueError(f"lu_solve: trans must be 'N' or 'T', not {trans!r}")
    size = matrices.squares("lu_solve", type_of(tensor(lu, "lu_solve"))).shape[-1]
    ensure_shape(dims_of(b, "lu_solve")[-2:-1], (size,), lambda: mismatch("lu_solve", lu, b))
    ensure_shape(dims_of(pivots, "lu_solve")[-1:], (size,), lambda: mismatch("lu_solve", lu, pivots))
    lead = common_shape([b._dims[:-2], lu._dims[:-2], pivots._dims[:-1]], "lu_solve")
    sides, order = expanded(b, lead + b._dims[-2:]), expanded(_order(pivots, size, "lu_solve"), (*lead, size))
    if trans == "N":
        sides = pick_along(sides, unsqueeze(order, -1), -2, True, "lu_solve")
        return triangular_solve(lu, triangular_solve(lu, sides, upper=False, unitriangular=True))
    sides = triangular_solve(lu, triangular_solve(lu, sides, transpose=True), False, True, True)
    return pick_along(sides, unsqueeze(argsort(order), -1), -2, True, "lu_solve")
