"""What singular values tell: rank, condition, least squares, and approximations of low rank."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from oarlock.runtime.dtypes import int32, int64, real_dtype
from oarlock.runtime.ir.symbolic import Size, greatest, least, require
from oarlock.runtime.ops import matrices, movement, reductions
from oarlock.runtime.ops.sources import full

from ...core.dispatch import apply
from ...core.mode import has_effects
from .. import math as maths
from ..creation.queries import finfo
from ..creation.random import draw_normal
from ..operands import Operand, converted, ensure_shape, tensor_or_number
from ..structure.arguments import dims_of, integer, tensor, type_of
from ..structure.shapes import require_broadcast, unsqueeze
from .norms import matrix_norm, squares
from .products import mismatch, product, same_dtype
from .solvers import adjoint, eigvalsh, inverse, pinv, qr, svd, svdvals

if TYPE_CHECKING:
    from ...tensor import Tensor


def _sides(x: Tensor, name: str) -> tuple[Size, Size]:
    rows, columns = matrices.matrices(name, type_of(tensor(x, name))).shape[-2:]
    return rows, columns


def _greatest(values: Tensor) -> Tensor:
    return apply(reductions.supremum, values, axes=(values.ndim - 1, values.ndim), keep=False)


def _count_above(values: Tensor, level: Tensor) -> Tensor:
    return maths.count_nonzero(values > unsqueeze(level, -1), -1)


def matrix_rank(
    x: Tensor,
    tol: float | Tensor | None = None,
    hermitian: bool = False,
    atol: float | Tensor | None = None,
    rtol: float | Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """How many singular values exceed `tol`, or else both `atol` and `rtol` times the greatest.

    Unless `atol` is positive, `rtol` is by default the longer side times the dtype's precision.
    """
    if tol is not None and (atol is not None or rtol is not None):
        raise ValueError("matrix_rank: give either tol, or atol and rtol")
    longer = greatest(*_sides(x, "matrix_rank"))
    values = abs(eigvalsh(x.detach())) if hermitian else svdvals(x.detach())

    def operand(given: Operand) -> Tensor:
        return converted(tensor_or_number("matrix_rank", given), values.dtype)

    if tol is not None:
        return _count_above(values, operand(tol))
    floor = operand(0.0 if atol is None else atol)
    share = maths.where(floor > 0, 0, operand(finfo(x.dtype).eps * longer)) if rtol is None else operand(rtol)
    return _count_above(values, maths.maximum(floor, share * _greatest(values)))


def cond(x: Tensor, p: float | str | None = None, name: str | None = None) -> Tensor:
    """The condition number: the `matrix_norm` of `x` times that of its inverse. It is 0 for an empty matrix.

    With `p` = 2, the default, or -2, it is a ratio of singular values, and `x` need not be square.
    """
    if p not in (None, "fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf):
        raise ValueError(f"cond: p must be None, 'fro', 'nuc', 1, 2, inf or the negative of one, not {p!r}")
    if least(*_sides(x, "cond")) == 0:
        return apply(full, shape=x._dims[:-2], value=0, dtype=real_dtype(x.dtype))
    if p is None or p in (2, -2):
        values = svdvals(x)
        return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    matrices.squares("cond", type_of(x))
    return matrix_norm(x, p) * matrix_norm(inverse(x), p)


def lstsq(
    x: Tensor, y: Tensor, rcond: float | None = None, driver: str | None = None, name: str | None = None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The least `z` that minimises `norm(x @ z - y)`, the squared residuals, the rank and the singular values.

    Singular values up to `rcond` times the greatest count as 0. `driver` only chooses which results are empty:
    "gelsy", the default, gives the rank; "gels" the residuals; "gelsd" and "gelss" all three, but the residuals
    only at full rank. There are none unless `x` is taller than wide.
    """
    if driver not in (None, "gels", "gelsy", "gelsd", "gelss"):
        raise ValueError(f"lstsq: driver must be 'gels', 'gelsy', 'gelsd' or 'gelss', not {driver!r}")
    rows, columns = _sides(x, "lstsq")
    ensure_shape(dims_of(y, "lstsq")[-2:-1], (rows,), lambda: mismatch("lstsq", x, y))
    same_dtype("lstsq", x, y)
    dtype = real_dtype(x.dtype)
    cutoff = greatest(rows, columns) * (1e-7 if dtype.itemsize == 4 else 1e-15) if rcond is None else rcond
    solution = product(pinv(x, cutoff), y, "lstsq")  # type: ignore[arg-type]
    residuals, rank, values = (apply(full, shape=(0,), value=0, dtype=kind) for kind in (dtype, int64, dtype))
    if driver != "gels":
        found = svdvals(x)
        rank = converted(_count_above(found, _greatest(found) * cutoff), int32)
        values = values if driver in (None, "gelsy") else found
    if driver not in (None, "gelsy") and rows > columns and (driver == "gels" or maths.all(rank == columns)):
        residuals = maths.sum(squares(product(x, solution, "lstsq") - y), -2)
    return solution, residuals, rank, values


def _low_rank(x: Tensor, q: int | None, niter: int, name: str) -> tuple[Tensor, Tensor, Tensor]:
    """Subspace iteration from a random start (Halko, Martinsson and Tropp, 2011)."""
    rows, columns = _sides(x, name)
    most = least(rows, columns)
    count = least(most, 6) if q is None else integer(q, name)
    error = lambda: ValueError(f"{name}: q={q} is not between 0 and the shorter side of {type_of(x)}")
    require((count >= 0) & (count <= most), error, standalone=True)
    if niter < 0:
        raise ValueError(f"{name}: niter must not be negative, but is {niter}")
    basis = qr(product(x, draw_normal(name, (columns, count), x.dtype), name))[0]
    for _ in range(niter):
        basis = qr(product(x, qr(product(adjoint(x), basis, name))[0], name))[0]
    u, s, vh = svd(product(adjoint(basis), x, name))
    return product(basis, u, name), s, apply(movement.copy, adjoint(vh))


@has_effects
def svd_lowrank(
    x: Tensor, q: int | None = None, niter: int = 2, M: Tensor | None = None, name: str | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """`u`, `s` and `v` for about the `q` greatest singular values of `x - M`, by default 6. It draws random numbers.

    Each of `niter` rounds makes them more exact. Unlike `svd`, this gives `v` and not its transpose.
    """
    if M is not None:
        require_broadcast(tensor(M, "svd_lowrank"), dims_of(x, "svd_lowrank"), "svd_lowrank")
        x = x - M
    return _low_rank(x, q, niter, "svd_lowrank")


@has_effects
def pca_lowrank(
    x: Tensor, q: int | None = None, center: bool = True, niter: int = 2, name: str | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """`svd_lowrank` of the rows of `x`, with `center` less their mean. The columns of `v` are the principal axes."""
    _sides(x, "pca_lowrank")
    return _low_rank(x - maths.mean(x, -2, keepdim=True) if center else x, q, niter, "pca_lowrank")
