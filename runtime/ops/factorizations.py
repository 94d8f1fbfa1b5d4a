"""Solvers and factorisations of batches of matrices. NumPy's LAPACK does the work, in both modes.

An op has one result, so the factors of each matrix lie flattened, end to end, along a last axis.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..dtypes import bool_
from ..ir.symbolic import Shape, least, require
from ..ir.types import TensorType
from .arithmetic import bitwise_and, bitwise_or, conj, equal, keep_where, scalar, where
from .elementwise import Accepts, common_dtype, operand_list
from .movement import Span, concat, reshape, whole, window
from .op import Op, Operand
from .products import matmul, swap_last
from .samples import Maker, Sample, mixed
from .sources import full
from .triangles import on_diagonal, triangle

WIDE: Accepts = "float32, float64 or complex", lambda dtype: dtype.differentiable and not dtype.is_half
WIDE_REALS: Accepts = "float32 or float64", lambda dtype: dtype.is_floating_point and not dtype.is_half


def matrices(name: str, x: TensorType, accepts: Accepts = WIDE) -> TensorType:
    common_dtype(name, accepts, x)
    if x.rank < 2:
        raise ValueError(f"{name} takes matrices, not {x}")
    return x


def squares(name: str, x: TensorType, accepts: Accepts = WIDE) -> TensorType:
    matrices(name, x, accepts)
    require(x.shape[-1] == x.shape[-2], lambda: ValueError(f"{name} takes square matrices, not {x}"))
    return x


def _lapack(name: str, trouble: str, compute: Callable[..., Any]) -> Callable[..., Any]:
    def kernel(xp: Any, *arrays: Any, **attrs: Any) -> Any:
        try:
            return compute(xp, *arrays, **attrs)
        except np.linalg.LinAlgError:
            raise ValueError(f"{name}: {trouble} (the input has the shape {list(arrays[0].shape)})") from None

    return kernel


def _regular(*shape: int) -> Maker:
    """Matrices that are far from singular. For the ops that read one triangle, also positive definite."""
    return lambda rng, dtype: (mixed(*shape)(rng, dtype) / 4 + 3 * np.eye(shape[-2], shape[-1])).astype(dtype)


def adjoint(x: Operand) -> Operand:
    return conj(swap_last(x))


def _as_matrices(x: Operand, rows: Any = 1, columns: Any = 1, axes: int = 0) -> Operand:
    """`x` with its last `axes` axes reshaped to a matrix."""
    return reshape(x, shape=(*x._dims[: len(x._dims) - axes], rows, columns))


def _row(x: Operand) -> Operand:
    return _as_matrices(x, 1, x._dims[-1], axes=1)


def _block(x: Operand, rows: Span, columns: Span) -> Operand:
    return window(x, window=(*whole(x._dims[:-2]), rows, columns))


def _infer_solve(a: TensorType, b: TensorType) -> TensorType:
    error = lambda: ValueError(f"solve: the shapes of {operand_list((a, b))} do not match")
    require(squares("solve", a).rank == b.rank, error)
    for left, right in zip(a.shape[:-1], b.shape):
        require(left == right, error)
    return TensorType(b.shape, common_dtype("solve", WIDE, a, b))


solve: Op = Op(
    "solve",  # with the same batch axes on both sides
    infer=_infer_solve,
    kernel=_lapack("solve", "a matrix is singular", lambda xp, a, b: xp.linalg.solve(a, b)),
    vjp=(
        lambda grad, a, out: -matmul(solve(adjoint(a), grad), adjoint(out)),
        lambda grad, a: solve(adjoint(a), grad),
    ),
    samples=[Sample(_regular(2, 3, 3), mixed(2, 3, 2)), Sample(_regular(0, 0), mixed(0, 2))],
)
inverse = Op(
    "inverse",
    infer=lambda x: squares("inverse", x),
    kernel=_lapack("inverse", "a matrix is singular", lambda xp, x: xp.linalg.inv(x)),
    vjp=lambda grad, out: -matmul(matmul(adjoint(out), grad), adjoint(out)),
    samples=[Sample(_regular(2, 3, 3)), Sample(_regular(0, 2, 2))],
)


def _pinv_vjp(grad: Operand, x: Operand, out: Operand) -> Operand:
    """Holds while the rank stays the same."""
    left, right = (
        matmul(adjoint(grad), matmul(out, adjoint(out))),
        matmul(matmul(adjoint(out), out), adjoint(grad)),
    )
    beyond = left - matmul(matmul(x, out), left) + right - matmul(right, matmul(out, x))
    return beyond - matmul(matmul(adjoint(out), grad), adjoint(out))


pinv = Op(
    "pinv",
    infer=lambda x, *, rcond: TensorType((*matrices("pinv", x).shape[:-2], *x.shape[:-3:-1]), x.dtype),
    kernel=_lapack("pinv", "the SVD did not converge", lambda xp, x, *, rcond: xp.linalg.pinv(x, rcond)),
    vjp=_pinv_vjp,
    samples=[Sample(_regular(2, 3, 2), rcond=1e-6), Sample(_regular(2, 3), rcond=1e-6)],
)


def _cofactors(xp: Any, x: Any) -> Any:
    try:
        return xp.linalg.det(x)[..., None, None] * xp.linalg.inv(x).mT
    except np.linalg.LinAlgError:  # a singular matrix has cofactors all the same
        u, s, vh = xp.linalg.svd(x)
        others = xp.where(xp.eye(s.shape[-1], dtype=bool), 1, s[..., None, :]).prod(-1)
        return xp.linalg.det(u @ vh)[..., None, None] * ((u * others[..., None, :]) @ vh).conj()


def _cofactors_vjp(grad: Operand, x: Operand, out: Operand) -> Operand:
    count = math.prod(x._dims[-2:])
    overlap = matmul(_as_matrices(grad, 1, count, axes=2), _as_matrices(out, count, 1, axes=2))
    inverted = swap_last(inverse(x))
    return overlap * inverted - matmul(matmul(inverted, swap_last(grad)), out)


cofactors = Op(
    "cofactors",  # the derivative of the determinant
    infer=lambda x: squares("det", x),
    kernel=_lapack("det", "the SVD did not converge", _cofactors),
    vjp=_cofactors_vjp,
    holomorphic=True,
    samples=[Sample(_regular(2, 3, 3))],
)
det = Op(
    "det",
    infer=lambda x: TensorType(squares("det", x).shape[:-2], x.dtype),
    kernel=lambda xp, x: xp.linalg.det(x),
    vjp=lambda grad, x: _as_matrices(grad) * cofactors(x),
    holomorphic=True,
    samples=[Sample(_regular(2, 3, 3)), Sample(_regular(1, 1))],
)
slogdet = Op(
    "slogdet",  # the signs, then the logarithms
    infer=lambda x: TensorType((2, *squares("slogdet", x, WIDE_REALS).shape[:-2]), x.dtype),
    kernel=lambda xp, x: xp.stack(xp.linalg.slogdet(x)),
    vjp=lambda grad, x: _as_matrices(window(grad, window=(1, *whole(x._dims[:-2])))) * swap_last(inverse(x)),
    samples=[Sample(_regular(2, 3, 3)), Sample(_regular(2, 2))],
)


def _hermitian_part(x: Operand) -> Operand:
    return (x + adjoint(x)) * 0.5


def mirrored(x: Operand) -> Operand:
    """The Hermitian matrices with the lower triangle of `x`."""
    lower = triangle(x, False)
    both = lower + adjoint(lower)
    return where(on_diagonal(x), both * 0.5, both)


def _cholesky_vjp(grad: Operand, out: Operand) -> Operand:
    middle = mirrored(matmul(adjoint(out), grad)) * 0.5
    return _hermitian_part(solve(adjoint(out), adjoint(solve(adjoint(out), middle))))


# This op and `eigh` read one triangle of a matrix that they take to be Hermitian. As in Paddle, the gradient
# is the one among Hermitian matrices, which finite differences in a single entry do not give.
cholesky = Op(
    "cholesky",
    infer=lambda x: squares("cholesky", x),
    kernel=_lapack("cholesky", "a matrix is not positive definite", lambda xp, x: xp.linalg.cholesky(x)),
    vjp=_cholesky_vjp,
    samples=[Sample(_regular(2, 3, 3), differentiable=False)],
)


def eigh_shapes(dims: Shape) -> list[Shape]:
    return [dims[-1:], dims[-2:]]


def qr_shapes(dims: Shape, complete: bool) -> list[Shape]:
    rows, columns = dims[-2:]
    inner = rows if complete else least(rows, columns)
    return [(rows, inner), (inner, columns)]


def svd_shapes(dims: Shape, complete: bool) -> list[Shape]:
    rows, columns = dims[-2:]
    inner = least(rows, columns)
    return [(rows, rows if complete else inner), (inner,), (columns if complete else inner, columns)]


def _packed_type(x: TensorType, shapes: Callable[..., list[Shape]], **attrs: Any) -> TensorType:
    return TensorType((*x.shape[:-2], sum(map(math.prod, shapes(x.shape, **attrs)))), x.dtype)


def _packed(xp: Any, x: Any, factors: Sequence[Any]) -> Any:
    lead = x.shape[:-2]
    return xp.concatenate([f.reshape(*lead, math.prod(f.shape[len(lead) :])) for f in factors], -1)


def unpacked(packed: Operand, shapes: list[Shape]) -> list[Operand]:
    """The factors, of these shapes for each matrix. They share the memory of `packed`."""
    lead, factors, start = packed._dims[:-1], [], 0
    for shape in shapes:
        part = window(packed, window=(*whole(lead), Span(start, math.prod(shape))))
        factors.append(reshape(part, shape=(*lead, *shape)))
        start = start + math.prod(shape)
    return factors


def _quotient(x: Operand, y: Operand, absent: Operand | None = None) -> Operand:
    """`x / y`, but 0 where `absent` holds, and 0 for `0 / 0`, which comes from a factor that is not used."""
    zero = scalar(x, 0)
    skipped = bitwise_and(equal(x, zero), equal(y, zero))
    if absent is not None:
        skipped, x = bitwise_or(skipped, absent), where(absent, zero, x)
    return x / where(skipped, scalar(y, 1), y)


def _eigh_vjp(grad: Operand, out: Operand, x_shape: Shape) -> Operand:
    (values, vectors), (d_values, d_vectors) = (unpacked(t, eigh_shapes(x_shape)) for t in (out, grad))
    turn = matmul(adjoint(vectors), d_vectors)
    diagonal, values = on_diagonal(turn), _row(values)
    turn = _quotient((turn - adjoint(turn)) * 0.5, values - swap_last(values), diagonal)
    return _hermitian_part(matmul(matmul(vectors, where(diagonal, _row(d_values), turn)), adjoint(vectors)))


eigh = Op(
    "eigh",
    infer=lambda x: _packed_type(squares("eigh", x), eigh_shapes),
    kernel=_lapack("eigh", "the iteration did not converge", lambda xp, x: _packed(xp, x, xp.linalg.eigh(x))),
    vjp=_eigh_vjp,
    samples=[Sample(_regular(2, 3, 3), differentiable=False)],
)


def _leading_columns(basis: Operand, grad: Operand, count: Any) -> tuple[Operand, Operand]:
    """The first `count` columns of an orthonormal basis, and their gradient.

    The other columns only complete the basis. They follow the first ones, without turning among themselves.
    """
    rows, first, rest = Span(0, basis._dims[-2]), Span(0, count), Span(count, basis._dims[-1] - count)
    leading = _block(basis, rows, first)
    pulled = matmul(_block(basis, rows, rest), matmul(adjoint(_block(grad, rows, rest)), leading))
    return leading, _block(grad, rows, first) - pulled


def _qr_vjp(grad: Operand, out: Operand, x_shape: Shape, complete: bool) -> Operand:
    (q, r), (d_q, d_r) = (unpacked(t, qr_shapes(x_shape, complete)) for t in (out, grad))
    inner = least(*x_shape[-2:])
    if complete:
        q, d_q = _leading_columns(q, d_q, inner)
    # The first columns of x alone fix q; of a wide matrix, the others are just q times the rest of r.
    first, rest = Span(0, inner), Span(inner, x_shape[-1] - inner)
    (square, tail), (d_square, d_tail) = (
        [_block(t, first, part) for part in (first, rest)] for t in (r, d_r)
    )
    d_q = d_q + matmul(q, matmul(tail, adjoint(d_tail)))
    middle = mirrored(matmul(square, adjoint(d_square)) - matmul(adjoint(d_q), q))
    d_first = adjoint(solve(square, adjoint(d_q + matmul(q, middle))))
    return concat(d_first, matmul(q, d_tail), axis=len(x_shape) - 1)


qr = Op(
    "qr",
    infer=lambda x, *, complete: _packed_type(matrices("qr", x), qr_shapes, complete=complete),
    kernel=lambda xp, x, *, complete: _packed(xp, x, xp.linalg.qr(x, "complete" if complete else "reduced")),
    vjp=_qr_vjp,
    samples=[
        Sample(_regular(2, 3, 2), complete=False),
        Sample(_regular(2, 3), complete=True),
        Sample(_regular(4, 2), complete=True, differentiable=False),
    ],
)


def _beyond_span(basis: Operand, grad: Operand, values: Operand) -> Operand:
    """The part of `grad` outside the span of `basis`, over the singular values; 0 if it spans all."""
    rows, columns = basis._dims[-2:]
    spans_all = full.like(basis, shape=(), value=rows == columns, dtype=bool_)
    return _quotient(grad - matmul(basis, matmul(adjoint(basis), grad)), values, spans_all)


def _svd_vjp(grad: Operand, out: Operand, x_shape: Shape, complete: bool) -> Operand:
    (u, s, v), (d_u, d_s, d_v) = (unpacked(t, svd_shapes(x_shape, complete)) for t in (out, grad))
    v, d_v = adjoint(v), adjoint(d_v)
    if complete:
        (u, d_u), (v, d_v) = _leading_columns(u, d_u, s._dims[-1]), _leading_columns(v, d_v, s._dims[-1])
    across = _row(s)
    down = swap_last(across)
    left, right = matmul(adjoint(u), d_u), matmul(adjoint(v), d_v)
    left, right = left - adjoint(left), right - adjoint(right)
    diagonal = on_diagonal(left)
    # Split by sum and difference: equal singular values then spoil only a turn of u and v together.
    middle = _quotient(left + right, across - down, diagonal) * 0.5
    opposed = _quotient(left - right, across + down) * 0.5
    middle = middle + opposed + keep_where(diagonal, _row((d_s + conj(d_s)) * 0.5))  # s is real
    from_u = matmul(u, middle) + _beyond_span(u, d_u, across)
    return matmul(from_u, adjoint(v)) + matmul(u, adjoint(_beyond_span(v, d_v, across)))


svd = Op(
    "svd",
    infer=lambda x, *, complete: _packed_type(matrices("svd", x), svd_shapes, complete=complete),
    kernel=_lapack(
        "svd",
        "the iteration did not converge",
        lambda xp, x, *, complete: _packed(xp, x, xp.linalg.svd(x, complete)),
    ),
    vjp=_svd_vjp,
    # Singular vectors have an arbitrary phase, so only functions that do not depend on it have a derivative.
    samples=[Sample(mixed(2, 3, 2), complete=complete, differentiable=False) for complete in (False, True)],
)
