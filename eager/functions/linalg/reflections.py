"""Products of Householder reflections, which is how LAPACK stores the `q` of a QR factorisation."""

from __future__ import annotations

from typing import TYPE_CHECKING

from oarlock.runtime.ir.symbolic import require
from oarlock.runtime.ops import matrices, triangles

from .. import math as maths
from ..operands import converted, ensure_shape
from ..structure.arguments import dims_of, tensor, type_of
from ..structure.diagonals import tril
from ..structure.shapes import unsqueeze
from .products import mismatch, product, same_dtype
from .solvers import adjoint, triangular_solve

if TYPE_CHECKING:
    from ...tensor import Tensor


def _reflected(x: Tensor, tau: Tensor, name: str) -> Tensor:
    """All reflections at once: their product is `1 - v @ inverse(1 + u) @ w`, with `u` strictly upper triangular."""
    *lead, rows, columns = matrices.matrices(name, type_of(tensor(x, name))).shape
    error = lambda: ValueError(
        f"{name}: {type_of(x)} must be no wider than tall, and no narrower than tau, {type_of(tau)}"
    )
    require(len(dims_of(tau, name)) == len(lead) + 1, lambda: mismatch(name, x, tau))
    ensure_shape(tau._dims[:-1], tuple(lead), lambda: mismatch(name, x, tau))
    require((tau._dims[-1] <= columns) & (columns <= rows), error, standalone=True)
    same_dtype(name, x, tau)
    stored = x[..., : tau._dims[-1]]
    v = maths.masked_fill(tril(stored), triangles.on_diagonal(stored), 1)
    w = unsqueeze(tau, -1) * adjoint(v)
    shares = triangular_solve(product(w, v, name), w[..., :columns], unitriangular=True)
    return converted(triangles.on_diagonal(x), x.dtype) - product(v, shares, name)


def householder_product(x: Tensor, tau: Tensor, name: str | None = None) -> Tensor:
    """The first columns of the product of the reflections `1 - tau[i] * outer(v, conj(v))`, in the shape of `x`.

    `v` has zeros above position `i`, a one there, and the rest of column `i` of `x` below.
    """
    return _reflected(x, tau, "householder_product")


def ormqr(
    x: Tensor, tau: Tensor, y: Tensor, left: bool = True, transpose: bool = False, name: str | None = None
) -> Tensor:
    """`q @ y`, or without `left` `y @ q`, where `q` is `householder_product(x, tau)` or its conjugate transpose."""
    q = _reflected(x, tau, "ormqr")
    q = adjoint(q) if transpose else q
    return product(q, y, "ormqr") if left else product(y, q, "ormqr")
