"""Linear systems, determinants and factorisations, for a matrix or a batch of them along the leading axes."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

from oarlock.runtime.ir.symbolic import convert, require
from oarlock.runtime.ops import (
    arithmetic,
    elementary,
    factorizations,
    general_matrices,
    matrices,
    movement,
    products,
    solvers,
    triangles,
)
from oarlock.runtime.ops.elementwise import broadcast_shapes
from oarlock.runtime.ops.op import Op
from oarlock.runtime.ops.sources import full

from ...core.autocast import autocasts
from ...core.dispatch import apply, scalar
from ...core.fusing import fused
from ..operands import converted
from ..structure.arguments import dims_of, flexible, integer, tensor, type_of
from ..structure.shapes import expanded, matrix_transpose, reshaped
from .products import mismatch, same_dtype

if TYPE_CHECKING:
    from ...tensor import Tensor


def _square(x: Tensor, name: str) -> Tensor:
    matrices.squares(name, type_of(tensor(x, name)))
    return x


def adjoint(x: Tensor) -> Tensor:
    return arithmetic.conj(matrix_transpose(x))


def _solved(a: Tensor, b: Tensor, name: str, op: Op = solvers.solve, **attrs: bool) -> Tensor:
    """The solution for matrices `b`, with the batch axes of both sides broadcast."""
    error = lambda: mismatch(name, a, b)
    require(len(dims_of(b, name)) >= 2 and a._dims[-1] == b._dims[-2], error)
    same_dtype(name, a, b)
    lead = broadcast_shapes([a._dims[:-2], b._dims[:-2]], error)
    return apply(op, expanded(a, lead + a._dims[-2:]), expanded(b, lead + b._dims[-2:]), **attrs)


@autocasts("solve")
@flexible
def solve(x: Tensor, y: Tensor, left: bool = True, name: str | None = None) -> Tensor:
    """The `z` with `x @ z == y`, or without `left` with `z @ x == y`.

    `y` holds vectors if it has one axis, or the shape of `x` without its last axis.
    """
    dims, given = _square(x, "solve")._dims, dims_of(y, "solve")
    if not left:
        return apply(movement.copy, matrix_transpose(solve(matrix_transpose(x), matrix_transpose(y))))
    if len(given) == 1 or (len(given) == len(dims) - 1 and given == dims[:-1]):
        columns = _solved(x, reshaped(y, (*given, 1)), "solve")
        return apply(movement.copy, reshaped(columns, columns._dims[:-1]))
    return _solved(x, y, "solve")


@autocasts("triangular_solve")
def triangular_solve(
    x: Tensor,
    y: Tensor,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
    name: str | None = None,
) -> Tensor:
    """Solves with one triangle of `x`, or its transpose. `unitriangular` takes the diagonal to be ones."""
    a, upper = _square(x, "triangular_solve"), bool(upper)
    if transpose:
        a, upper = matrix_transpose(a), not upper
    return _solved(a, y, "triangular_solve", solvers.triangular_solve, upper=upper, unit=bool(unitriangular))


@autocasts("cholesky_solve")
def cholesky_solve(x: Tensor, y: Tensor, upper: bool = False, name: str | None = None) -> Tensor:
    """The `z` with `a @ z == x`, where `y` is the Cholesky factor of `a`."""
    factor = _square(y, "cholesky_solve")
    lower = adjoint(factor) if upper else factor
    half = _solved(lower, x, "cholesky_solve", solvers.triangular_solve, upper=False, unit=False)
    return _solved(adjoint(lower), half, "cholesky_solve", solvers.triangular_solve, upper=True, unit=False)


def cholesky_inverse(x: Tensor, upper: bool = False, name: str | None = None) -> Tensor:
    """The inverse of the matrix whose Cholesky factor is `x`. Only that triangle of `x` is read."""
    return cholesky_solve(converted(triangles.on_diagonal(_square(x, "cholesky_inverse")), x.dtype), x, upper)


@flexible
def inverse(x: Tensor, name: str | None = None) -> Tensor:
    """The inverse of a square matrix. A singular one is a ValueError."""
    return apply(solvers.inverse, tensor(x, "inverse"))


inv = inverse


@autocasts("pinv")
def pinv(x: Tensor, rcond: float = 1e-15, hermitian: bool = False, name: str | None = None) -> Tensor:
    """The pseudo-inverse. Singular values up to `rcond` times the greatest count as 0.

    With `hermitian`, only the lower triangle is read.
    """
    x = matrices.mirrored(_square(x, "pinv")) if hermitian else tensor(x, "pinv")
    return apply(factorizations.pinv, x, rcond=convert(rcond, float))


@autocasts("matrix_power")
def matrix_power(x: Tensor, n: int, name: str | None = None) -> Tensor:
    """A square matrix multiplied by itself `n` times; for a negative `n`, its inverse."""
    dims, n = _square(x, "matrix_power")._dims, operator.index(integer(n, "matrix_power"))
    if n == 0:
        return apply(
            arithmetic.where,
            triangles.on_diagonal(x),
            scalar(1, x.dtype),
            apply(full, shape=dims, value=0, dtype=x.dtype),
        )
    base = inverse(x) if n < 0 else x
    result = apply(movement.copy, base)
    for bit in bin(abs(n))[3:]:
        result = apply(products.matmul, result, result)
        if bit == "1":
            result = apply(products.matmul, result, base)
    return result


def matrix_exp(x: Tensor, name: str | None = None) -> Tensor:
    """The exponential of a square matrix, or of a 0-d tensor. A matrix that is not finite gives NaN."""
    return apply(general_matrices.matrix_exp if dims_of(x, "matrix_exp") else elementary.exp, x)


def det(x: Tensor, name: str | None = None) -> Tensor:
    """The determinant."""
    return apply(solvers.det, tensor(x, "det"))


def slogdet(x: Tensor, name: str | None = None) -> Tensor:
    """The sign of a real determinant and the logarithm of its magnitude, along a new first axis."""
    return apply(solvers.slogdet, tensor(x, "slogdet"))


@fused
def cholesky(x: Tensor, upper: bool = False, name: str | None = None) -> Tensor:
    """The triangular factor of a positive definite matrix. Only the same triangle of `x` is read."""
    if upper:
        return apply(movement.copy, adjoint(cholesky(adjoint(_square(x, "cholesky")))))
    return apply(factorizations.cholesky, tensor(x, "cholesky"))


def _as_lower(x: Tensor, UPLO: str) -> Tensor:
    if UPLO not in ("L", "U"):
        raise ValueError(f"eigh: UPLO must be 'L' or 'U', not {UPLO!r}")
    return _square(x, "eigh") if UPLO == "L" else adjoint(_square(x, "eigh"))


@autocasts("eigh")
@fused
def eigh(x: Tensor, UPLO: str = "L", name: str | None = None) -> tuple[Tensor, Tensor]:
    """The ascending eigenvalues of a Hermitian matrix, and its eigenvectors as columns.

    `UPLO` says whether the lower or the upper triangle is read.
    """
    return factorizations.heeding_eigh_ties(*factorizations.eigh.all(_as_lower(x, UPLO)))


@autocasts("eigvalsh")
def eigvalsh(x: Tensor, UPLO: str = "L", name: str | None = None) -> Tensor:
    """The ascending eigenvalues of a Hermitian matrix."""
    return factorizations.heeding_ties(apply(factorizations.eigvalsh, _as_lower(x, UPLO)))


def eig(x: Tensor, name: str | None = None) -> tuple[Tensor, Tensor]:
    """The complex eigenvalues of a square matrix, in no order, and its eigenvectors as columns of length 1.

    The gradient needs independent vectors, and holds for functions that do not depend on their phase.
    """
    values, vectors = map(movement.copy, general_matrices.eig.all(tensor(x, "eig")))
    return values, vectors


def eigvals(x: Tensor, name: str | None = None) -> Tensor:
    """The complex eigenvalues of a square matrix, in no order."""
    return eig(_square(x, "eigvals"))[0]


def qr(x: Tensor, mode: str = "reduced", name: str | None = None) -> Any:
    """An orthonormal `q` and an upper triangular `r` whose product is `x`.

    With the mode "complete" `q` is square, and with "r" only `r` is returned.
    """
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"qr: mode must be 'reduced', 'complete' or 'r', not {mode!r}")
    factors = factorizations.qr.all(tensor(x, "qr"), complete=mode == "complete")
    q, r = map(movement.copy, factors)  # the gradient keeps its own, so these may be written in place
    return r if mode == "r" else (q, r)


@flexible
def svd(x: Tensor, full_matrices: bool = False, name: str | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """`u`, the descending singular values `s`, and `vh`, with `x == u @ diag(s) @ vh`."""
    return factorizations.heeding_svd_ties(
        *factorizations.svd.all(tensor(x, "svd"), complete=bool(full_matrices))
    )


def svdvals(x: Tensor, name: str | None = None) -> Tensor:
    """The singular values, in descending order."""
    values = apply(factorizations.svdvals, tensor(x, "svd"))
    return factorizations.heeding_ties(values, factorizations.is_zero_a_tie(x.dtype, *x._dims[-2:]))
