"""Factorisations, and the pseudo-inverse that comes from one.

An op has one result, so the factors of each matrix lie flattened, end to end, along a last axis.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from types import ModuleType

from ..devices import Array
from ..dtypes import DType, bool_
from ..ir.symbolic import Shape, Size, Sym, known, least
from ..ir.types import TensorType
from . import reductions, ties
from .arithmetic import (
    absolute,
    bitwise_and,
    bitwise_or,
    cast,
    conj,
    equal,
    keep_where,
    real_dtype,
    scalar,
    where,
)
from .matrices import (
    adjoint,
    as_matrices,
    as_row,
    block,
    finite,
    hermitian_part,
    lapack,
    matrices,
    mirrored,
    regular,
    squares,
)
from .movement import Span, concat, copy, detach, embed, reshape, whole, window
from .near_ties import mend_rates
from .op import Op, Operand, OperandT
from .products import matmul, swap_last
from .samples import Sample, mixed
from .solvers import solve
from .sources import full
from .triangles import on_diagonal


def _cholesky_vjp(grad: Operand, out: Operand) -> Operand:
    middle = mirrored(matmul(adjoint(out), grad)) * 0.5
    return hermitian_part(solve(adjoint(out), adjoint(solve(adjoint(out), middle))))


# This op and `eigh` read one triangle of a matrix that they take to be Hermitian. As in Paddle, the gradient
# is the one among Hermitian matrices, which finite differences in a single entry do not give.
cholesky = Op(
    "cholesky",
    infer=lambda x: squares("cholesky", x),
    kernel=lapack("cholesky", "a matrix is not positive definite", lambda xp, x: xp.linalg.cholesky(x)),
    vjp=_cholesky_vjp,
    samples=[Sample(regular(2, 3, 3), differentiable=False)],
)


def _eigh_shapes(dims: Shape) -> list[Shape]:
    return [dims[-1:], dims[-2:]]


def _qr_shapes(dims: Shape, complete: bool) -> list[Shape]:
    rows, columns = dims[-2:]
    inner = rows if complete else least(rows, columns)
    return [(rows, inner), (inner, columns)]


def _svd_shapes(dims: Shape, complete: bool) -> list[Shape]:
    rows, columns = dims[-2:]
    inner = least(rows, columns)
    return [(rows, rows if complete else inner), (inner,), (columns if complete else inner, columns)]


def _packed_type(x: TensorType, shapes: Callable[..., list[Shape]], **attrs: object) -> TensorType:
    return TensorType((*x.shape[:-2], sum(map(math.prod, shapes(x.shape, **attrs)))), x.dtype)


def _packed(xp: ModuleType, x: Array, factors: Sequence[Array]) -> Array:
    lead = x.shape[:-2]
    return xp.concatenate([f.reshape(*lead, math.prod(f.shape[len(lead) :])) for f in factors], -1)


def _unpacked(packed: OperandT, shapes: list[Shape]) -> list[OperandT]:
    """The factors, of these shapes for each matrix. They share the memory of `packed`."""
    lead, factors = packed._dims[:-1], []
    start: Size = 0
    for shape in shapes:
        part = window(packed, window=(*whole(lead), Span(start, math.prod(shape))))
        factors.append(reshape(part, shape=(*lead, *shape)))
        start = start + math.prod(shape)
    return factors


def _quotient(x: Operand, y: Operand, absent: Operand | None = None) -> Operand:
    """`x / y`, but 0 where `absent` holds, and 0 for `0 / 0`. Where that is wrong, `ties` supplies a NaN."""
    zero = scalar(x, 0)
    skipped = bitwise_and(equal(x, zero), equal(y, zero))
    if absent is not None:
        skipped, x = bitwise_or(skipped, absent), where(absent, zero, x)
    return x / where(skipped, scalar(y, 1), y)


def _as_dtype(x: OperandT, dtype: DType) -> OperandT:
    return x if x.dtype is dtype else cast(x, dtype=dtype)


def _turn_rates(turn: Operand, sizes: Operand, values: Operand, slopes: Operand, vectors: Operand) -> Operand:
    """The gradient of turning each pair of vectors in their plane."""
    row = as_row(values)
    rates = _quotient((turn - adjoint(turn)) * 0.5, row - swap_last(row), on_diagonal(turn))
    return mend_rates(rates, turn, _as_dtype(sizes, turn.dtype), values, slopes, vectors)


def _listened(values: OperandT, with_zero: bool | Sym) -> tuple[OperandT, OperandT]:
    """The real values, and the listener for their vectors."""
    flag = full.like(values, shape=(), value=with_zero, dtype=bool_)
    values, own, other = ties.rows(ties.listen(_as_dtype(values, real_dtype(values.dtype)), flag))
    return ties.tell(values, own), other


def _per_column(listener: OperandT, columns: Size) -> OperandT:
    """`listener` as a row. Columns beyond its length only complete a basis, and go unheard."""
    row = as_row(listener)
    return embed(row, shape=(*row._dims[:-1], columns), window=tuple(whole(row._dims)))


def eigh_factors(packed: OperandT, dims: Shape) -> tuple[OperandT, OperandT]:
    """Copies of the values and the vectors, whose gradients heed ties."""
    values, vectors = _unpacked(packed, _eigh_shapes(dims))
    values, listener = _listened(values, False)
    return values, ties.tell(vectors, as_row(listener))


def qr_factors(packed: OperandT, dims: Shape, complete: bool) -> list[OperandT]:
    """Copies of `q` and `r`."""
    return [copy(factor) for factor in _unpacked(packed, _qr_shapes(dims, complete))]


def svd_factors(packed: OperandT, dims: Shape, complete: bool) -> tuple[OperandT, OperandT, OperandT]:
    """Copies of `u`, `s` and `vh`, whose gradients heed ties."""
    u, s, vh = _unpacked(packed, _svd_shapes(dims, complete))
    # The vectors of a single 0 are fixed up to their sign only if the matrix is real and square.
    s, listener = _listened(s, packed.dtype.is_complex or dims[-2] != dims[-1])
    across, down = _per_column(listener, u._dims[-1]), swap_last(_per_column(listener, vh._dims[-2]))
    return ties.tell(u, across), s, ties.tell(vh, down)


def _eigh_vjp(grad: Operand, out: Operand, x_shape: Shape) -> Operand:
    (values, _), (d_values, d_vectors) = (_unpacked(t, _eigh_shapes(x_shape)) for t in (out, grad))
    _, vectors = eigh_factors(out, x_shape)
    turn = matmul(adjoint(vectors), d_vectors)
    rates = _turn_rates(turn, absolute(turn), values, d_values, vectors)
    middle = where(on_diagonal(turn), as_row(d_values), rates)
    return hermitian_part(matmul(matmul(vectors, middle), adjoint(vectors)))


def _eigh(xp: ModuleType, x: Array) -> Array:
    values, vectors = xp.linalg.eigh(x)
    return _packed(xp, x, (values, ties.in_general_position(xp, vectors, values)))


eigh = Op(
    "eigh",
    infer=lambda x: _packed_type(squares("eigh", x), _eigh_shapes),
    kernel=lapack("eigh", "the iteration did not converge", _eigh),
    vjp=_eigh_vjp,
    samples=[Sample(regular(2, 3, 3), differentiable=False)],
)


def _leading_columns(basis: Operand, grad: Operand, count: Size) -> tuple[Operand, Operand]:
    """The first `count` columns of an orthonormal basis, and their gradient.

    The other columns only complete the basis. They follow the first ones, without turning among themselves.
    """
    rows, first, rest = Span(0, basis._dims[-2]), Span(0, count), Span(count, basis._dims[-1] - count)
    leading = block(basis, rows, first)
    pulled = matmul(block(basis, rows, rest), matmul(adjoint(block(grad, rows, rest)), leading))
    return leading, block(grad, rows, first) - pulled


def _qr_vjp(grad: Operand, out: Operand, x_shape: Shape, complete: bool) -> Operand:
    (q, r), (d_q, d_r) = (_unpacked(t, _qr_shapes(x_shape, complete)) for t in (out, grad))
    inner = least(*x_shape[-2:])
    if complete:
        q, d_q = _leading_columns(q, d_q, inner)
    # The first columns of x alone fix q; of a wide matrix, the others are just q times the rest of r.
    first, rest = Span(0, inner), Span(inner, x_shape[-1] - inner)
    (square, tail), (d_square, d_tail) = ([block(t, first, part) for part in (first, rest)] for t in (r, d_r))
    d_q = d_q + matmul(q, matmul(tail, adjoint(d_tail)))
    middle = mirrored(matmul(square, adjoint(d_square)) - matmul(adjoint(d_q), q))
    d_first = adjoint(solve(square, adjoint(d_q + matmul(q, middle))))
    return concat(d_first, matmul(q, d_tail), axis=len(x_shape) - 1)


qr = Op(
    "qr",
    infer=lambda x, *, complete: _packed_type(matrices("qr", x), _qr_shapes, complete=complete),
    kernel=lambda xp, x, *, complete: _packed(xp, x, xp.linalg.qr(x, "complete" if complete else "reduced")),
    vjp=_qr_vjp,
    samples=[
        Sample(regular(2, 3, 2), complete=False),
        Sample(regular(2, 3), complete=True),
        Sample(regular(4, 2), complete=True, differentiable=False),
    ],
)


def _beyond_span(basis: Operand, grad: Operand, values: Operand) -> Operand:
    """The part of `grad` outside the span of `basis`, over the singular values; 0 if it spans all."""
    rows, columns = basis._dims[-2:]
    spans_all = full.like(basis, shape=(), value=rows == columns, dtype=bool_)
    return _quotient(grad - matmul(basis, matmul(adjoint(basis), grad)), values, spans_all)


def _svd_vjp(grad: Operand, out: Operand, x_shape: Shape, complete: bool) -> Operand:
    (_, s, _), (d_u, d_s, d_v) = (_unpacked(t, _svd_shapes(x_shape, complete)) for t in (out, grad))
    u, _, v = svd_factors(out, x_shape, complete)
    v, d_v = adjoint(v), adjoint(d_v)
    if complete:
        (u, d_u), (v, d_v) = _leading_columns(u, d_u, s._dims[-1]), _leading_columns(v, d_v, s._dims[-1])
    across = as_row(s)
    down = swap_last(across)
    left, right = matmul(adjoint(u), d_u), matmul(adjoint(v), d_v)
    diagonal = on_diagonal(left)
    # Split by sum and difference: equal singular values then spoil only a turn of u and v together.
    sizes, apart = absolute(left) + absolute(right), (left - adjoint(left)) - (right - adjoint(right))
    middle = _turn_rates(left + right, sizes, s, d_s, u)
    opposed = _quotient(apart, across + down, ties.is_noise(apart, sizes, _as_dtype(s, sizes.dtype))) * 0.5
    middle = middle + opposed + keep_where(diagonal, as_row((d_s + conj(d_s)) * 0.5))  # s is real
    from_u = matmul(u, middle) + _beyond_span(u, d_u, across)
    return matmul(from_u, adjoint(v)) + matmul(u, adjoint(_beyond_span(v, d_v, across)))


def _svd(xp: ModuleType, x: Array, *, complete: bool) -> Array:
    u, s, vh = xp.linalg.svd(finite(xp, x), complete)
    u, v = (ties.in_general_position(xp, basis, s, with_zero=True) for basis in (u, vh.swapaxes(-1, -2)))
    return _packed(xp, x, (u, s, v.swapaxes(-1, -2)))


_NO_SVD = "the SVD did not converge, or a matrix holds NaN or an infinity"
svd = Op(
    "svd",
    infer=lambda x, *, complete: _packed_type(matrices("svd", x), _svd_shapes, complete=complete),
    kernel=lapack("svd", _NO_SVD, _svd),
    vjp=_svd_vjp,
    # Singular vectors have an arbitrary phase, so only functions that do not depend on it have a derivative.
    samples=[Sample(mixed(2, 3, 2), complete=complete, differentiable=False) for complete in (False, True)],
)


def _from_dropped_values(grad: Operand, x: Operand, rcond: float) -> Operand:
    """What the gradient of `pinv` gains from the singular values that `rcond` drops although they are not 0."""
    _, s, _ = svd_factors(svd(detach(x), complete=False), x._dims, False)
    last = (len(s._dims) - 1, len(s._dims))
    kept = s > reductions.supremum(s, axes=last, keep=True) * rcond
    dropped = ~kept & (s > ties.negligible(s))
    # A matrix that drops nothing stays out of this, so that its ties do not make a higher derivative NaN.
    drops = reductions.sum(cast(dropped, dtype=s.dtype), axes=last, keep=False) > 0
    u, s, vh = svd_factors(svd(where(as_matrices(drops), x, detach(x)), complete=False), x._dims, False)
    pairs = swap_last(as_row(kept)) & as_row(dropped)
    high, low = where(pairs, swap_last(as_row(s)), scalar(s, 1)), keep_where(pairs, as_row(s))
    straight = low / high / (high - low) / (high + low)
    straight, crossed = (_as_dtype(t + swap_last(t), x.dtype) for t in (straight, straight * low / high))
    inner = matmul(matmul(vh, grad), u)
    return matmul(matmul(u, straight * inner + crossed * adjoint(inner)), vh)


def _pinv_vjp(grad: Operand, x: Operand, out: Operand, rcond: float) -> Operand:
    """Holds while the rank stays the same."""
    left, right = (
        matmul(adjoint(grad), matmul(out, adjoint(out))),
        matmul(matmul(adjoint(out), out), adjoint(grad)),
    )
    beyond = left - matmul(matmul(x, out), left) + right - matmul(right, matmul(out, x))
    total = beyond - matmul(matmul(adjoint(out), grad), adjoint(out))
    return total if known(rcond <= ties.rounding(x.dtype)) else total + _from_dropped_values(grad, x, rcond)


pinv = Op(
    "pinv",
    infer=lambda x, *, rcond: TensorType((*matrices("pinv", x).shape[:-2], *x.shape[:-3:-1]), x.dtype),
    kernel=lapack("pinv", _NO_SVD, lambda xp, x, *, rcond: xp.linalg.pinv(finite(xp, x), rcond)),
    vjp=_pinv_vjp,
    samples=[Sample(regular(2, 3, 2), rcond=1e-6), Sample(regular(2, 3), rcond=1e-15)],
)
