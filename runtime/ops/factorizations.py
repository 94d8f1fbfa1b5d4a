"""Factorisations, and the pseudo-inverse that comes from one."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from types import ModuleType

from ..devices import Array
from ..dtypes import DType, bool_, real_dtype
from ..ir.symbolic import Shape, Size, Sym, known, least
from ..ir.types import TensorType
from . import reductions, ties
from .arithmetic import (
    absolute,
    bitwise_and,
    bitwise_or,
    cast,
    equal,
    keep_where,
    scalar,
    where,
)
from .matrices import (
    adjoint,
    as_matrices,
    as_row,
    block,
    failure,
    finite,
    hermitian_part,
    lapack,
    matrices,
    mirrored,
    regular,
    squares,
)
from .movement import Span, concat, detach, embed, whole
from .near_ties import mend_rates
from .op import Batching, MultiOp, Op, Operand, OperandT
from .products import matmul, swap_last
from .samples import Sample, mixed
from .solvers import triangular_solve
from .sources import full
from .triangles import on_diagonal

_INDEFINITE = "a matrix is not positive definite"


def _solve_upper(a: Operand, b: Operand) -> Operand:
    return triangular_solve(a, b, upper=True, unit=False)


def _cholesky_vjp(grad: Operand, out: Operand) -> Operand:
    middle = mirrored(matmul(adjoint(out), grad)) * 0.5
    return hermitian_part(_solve_upper(adjoint(out), adjoint(_solve_upper(adjoint(out), middle))))


# This op and `eigh` read one triangle of a matrix that they take to be Hermitian. As in Paddle, the gradient
# is the one among Hermitian matrices, which finite differences in a single entry do not give.
cholesky = Op(
    "cholesky",
    infer=lambda x: squares("cholesky", x),
    kernel=lapack("cholesky", _INDEFINITE, lambda xp, x: xp.linalg.cholesky(x)),
    exact=False,
    fault=lambda x: failure("cholesky", _INDEFINITE, x),
    vjp=_cholesky_vjp,
    batch=Batching.LEADING,
    samples=[Sample(regular(2, 3, 3), differentiable=False)],
)


def _eigh_types(x: TensorType) -> tuple[TensorType, ...]:
    return TensorType(squares("eigh", x).shape[:-1], real_dtype(x.dtype)), TensorType(x.shape, x.dtype)


def _qr_types(x: TensorType, *, complete: bool) -> tuple[TensorType, ...]:
    *lead, rows, columns = matrices("qr", x).shape
    inner = rows if complete else least(rows, columns)
    return TensorType((*lead, rows, inner), x.dtype), TensorType((*lead, inner, columns), x.dtype)


def _svd_types(x: TensorType, *, complete: bool) -> tuple[TensorType, ...]:
    *lead, rows, columns = matrices("svd", x).shape
    inner = least(rows, columns)
    return (
        TensorType((*lead, rows, rows if complete else inner), x.dtype),
        TensorType((*lead, inner), real_dtype(x.dtype)),
        TensorType((*lead, columns if complete else inner, columns), x.dtype),
    )


def _dense(xp: ModuleType, *factors: Array) -> tuple[Array, ...]:
    return tuple(map(xp.ascontiguousarray, factors))


def quotient(x: Operand, y: Operand, absent: Operand | None = None) -> Operand:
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
    rates = quotient((turn - adjoint(turn)) * 0.5, row - swap_last(row), on_diagonal(turn))
    return mend_rates(rates, turn, _as_dtype(sizes, turn.dtype), values, slopes, vectors)


def _listened(values: OperandT, with_zero: bool | Sym) -> tuple[OperandT, OperandT]:
    """The values, and the listener for their vectors."""
    flag = full.like(values, shape=(), value=with_zero, dtype=bool_)
    values, own, other = ties.rows(ties.listen(values, flag))
    return ties.tell(values, own), other


def _per_column(listener: OperandT, columns: Size) -> OperandT:
    """`listener` as a row. Columns beyond its length only complete a basis, and go unheard."""
    row = as_row(listener)
    return embed(row, shape=(*row._dims[:-1], columns), window=tuple(whole(row._dims)))


def heeding_ties(values: OperandT, with_zero: bool | Sym = False) -> OperandT:
    """A copy of the result of `eigvalsh` or `svdvals`, whose higher derivatives are right or NaN at ties."""
    return _listened(values, with_zero)[0]


def is_zero_a_tie(dtype: DType, rows: Size, columns: Size) -> bool | Sym:
    """The vectors of a single singular value of 0 are fixed up to their sign only if the matrix is real and square."""
    return dtype.is_complex or rows != columns


def heeding_eigh_ties(values: OperandT, vectors: OperandT) -> tuple[OperandT, OperandT]:
    """Copies of the results of `eigh`, whose gradients are right or NaN at ties."""
    values, listener = _listened(values, False)
    return values, ties.tell(vectors, as_row(listener))


def heeding_svd_ties(u: OperandT, s: OperandT, vh: OperandT) -> tuple[OperandT, OperandT, OperandT]:
    """The same for `svd`."""
    s, listener = _listened(s, is_zero_a_tie(u.dtype, u._dims[-2], vh._dims[-1]))
    across, down = _per_column(listener, u._dims[-1]), swap_last(_per_column(listener, vh._dims[-2]))
    return ties.tell(u, across), s, ties.tell(vh, down)


def _eigh_vjp(grads: Sequence[Operand], outs: Sequence[Operand]) -> Operand:
    _, vectors = heeding_eigh_ties(*outs)
    values, d_values, d_vectors = (
        _as_dtype(outs[0], vectors.dtype),
        _as_dtype(grads[0], vectors.dtype),
        grads[1],
    )
    turn = matmul(adjoint(vectors), d_vectors)
    rates = _turn_rates(turn, absolute(turn), values, d_values, vectors)
    middle = where(on_diagonal(turn), as_row(d_values), rates)
    return hermitian_part(matmul(matmul(vectors, middle), adjoint(vectors)))


def _eigh(xp: ModuleType, x: Array) -> tuple[Array, ...]:
    values, vectors = xp.linalg.eigh(x)
    return _dense(xp, values, ties.in_general_position(xp, vectors, values))


_NO_EIGH = "the iteration did not converge"
_eigh_failure = partial(failure, "eigh", _NO_EIGH)
eigh = MultiOp(
    "eigh",
    results=2,
    infer=_eigh_types,
    kernel=lapack("eigh", _NO_EIGH, _eigh),
    vjp=_eigh_vjp,
    batch=Batching.LEADING,
    samples=[Sample(regular(2, 3, 3), differentiable=False)],
)
# `eigh` and `svd` keep the signs that LAPACK gives their vectors, which are Paddle's. The gradients of the values
# do not depend on those, so they take this op and `svd_any_signs`, which are free to use a quicker method.
eigh_any_signs = MultiOp(
    "eigh_any_signs",
    results=2,
    infer=_eigh_types,
    kernel=lapack("eigh", _NO_EIGH, _eigh),
    exact=False,
    fault=_eigh_failure,
    vjp=_eigh_vjp,
    batch=Batching.LEADING,
    samples=[Sample(mixed(2, 3, 3), differentiable=False)],
)


def _eigvalsh(xp: ModuleType, x: Array) -> Array:
    """NaN for a matrix that is not finite, for which LAPACK may give any numbers."""
    index = xp.arange(x.shape[-1])
    is_finite = (xp.isfinite(x) | (index[:, None] < index)).all((-2, -1))[..., None]
    values = xp.linalg.eigvalsh(xp.where(is_finite[..., None], x, x.dtype.type(0)))
    return xp.where(is_finite, values, values.dtype.type("nan"))


def _eigvalsh_vjp(grad: Operand, x: Operand) -> Operand:
    _, vectors = heeding_eigh_ties(*eigh_any_signs.all(x))
    return hermitian_part(matmul(vectors * as_row(_as_dtype(grad, x.dtype)), adjoint(vectors)))


eigvalsh = Op(
    "eigvalsh",  # only its gradient needs the vectors
    infer=lambda x: _eigh_types(x)[0],
    kernel=lapack("eigh", _NO_EIGH, _eigvalsh),
    exact=False,
    fault=_eigh_failure,
    vjp=_eigvalsh_vjp,
    batch=Batching.LEADING,
    samples=[Sample(mixed(*shape), differentiable=False) for shape in ((2, 3, 3), (9, 9), (0, 0))],
)


def _leading_columns(basis: Operand, grad: Operand, count: Size) -> tuple[Operand, Operand]:
    """The first `count` columns of an orthonormal basis, and their gradient.

    The other columns only complete the basis. They follow the first ones, without turning among themselves.
    """
    rows, first, rest = Span(0, basis._dims[-2]), Span(0, count), Span(count, basis._dims[-1] - count)
    leading = block(basis, rows, first)
    pulled = matmul(block(basis, rows, rest), matmul(adjoint(block(grad, rows, rest)), leading))
    return leading, block(grad, rows, first) - pulled


def _qr_vjp(grads: Sequence[Operand], outs: Sequence[Operand], x_shape: Shape, complete: bool) -> Operand:
    (q, r), (d_q, d_r) = outs, grads
    inner = least(*x_shape[-2:])
    if complete:
        q, d_q = _leading_columns(q, d_q, inner)
    # The first columns of x alone fix q; of a wide matrix, the others are just q times the rest of r.
    first, rest = Span(0, inner), Span(inner, x_shape[-1] - inner)
    (square, tail), (d_square, d_tail) = ([block(t, first, part) for part in (first, rest)] for t in (r, d_r))
    d_q = d_q + matmul(q, matmul(tail, adjoint(d_tail)))
    middle = mirrored(matmul(square, adjoint(d_square)) - matmul(adjoint(d_q), q))
    d_first = adjoint(_solve_upper(square, adjoint(d_q + matmul(q, middle))))
    return concat(d_first, matmul(q, d_tail), axis=len(x_shape) - 1)


qr = MultiOp(
    "qr",
    results=2,
    infer=_qr_types,
    kernel=lambda xp, x, *, complete: _dense(xp, *xp.linalg.qr(x, "complete" if complete else "reduced")),
    exact=False,
    vjp=_qr_vjp,
    batch=Batching.LEADING,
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
    return quotient(grad - matmul(basis, matmul(adjoint(basis), grad)), values, spans_all)


def _svd_vjp(grads: Sequence[Operand], outs: Sequence[Operand], complete: bool) -> Operand:
    (u, _, v), (d_u, d_s, d_v) = heeding_svd_ties(*outs), grads
    s, d_s = _as_dtype(outs[1], u.dtype), _as_dtype(d_s, u.dtype)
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
    opposed = quotient(apart, across + down, ties.is_noise(apart, sizes, _as_dtype(s, sizes.dtype))) * 0.5
    middle = middle + opposed + keep_where(diagonal, as_row(d_s))
    from_u = matmul(u, middle) + _beyond_span(u, d_u, across)
    return matmul(from_u, adjoint(v)) + matmul(u, adjoint(_beyond_span(v, d_v, across)))


def _svd(xp: ModuleType, x: Array, *, complete: bool) -> tuple[Array, ...]:
    u, s, vh = xp.linalg.svd(finite(xp, x), complete)
    u, v = (ties.in_general_position(xp, basis, s, with_zero=True) for basis in (u, vh.swapaxes(-1, -2)))
    return _dense(xp, u, s, v.swapaxes(-1, -2))


_NO_SVD = "the SVD did not converge, or a matrix holds NaN or an infinity"
_svd_failure = partial(failure, "svd", _NO_SVD)
svd = MultiOp(
    "svd",
    results=3,
    infer=_svd_types,
    kernel=lapack("svd", _NO_SVD, _svd),
    vjp=_svd_vjp,
    batch=Batching.LEADING,
    # Singular vectors have an arbitrary phase, so only functions that do not depend on it have a derivative.
    samples=[Sample(mixed(2, 3, 2), complete=complete, differentiable=False) for complete in (False, True)],
)
svd_any_signs = MultiOp(
    "svd_any_signs",
    results=3,
    infer=lambda x: _svd_types(x, complete=False),
    kernel=lapack("svd", _NO_SVD, partial(_svd, complete=False)),
    exact=False,
    fault=_svd_failure,
    vjp=lambda grads, outs: _svd_vjp(grads, outs, complete=False),
    batch=Batching.LEADING,
    samples=[Sample(mixed(*shape), differentiable=False) for shape in ((2, 3, 2), (2, 3))],
)


def _svdvals_vjp(grad: Operand, x: Operand) -> Operand:
    u, _, vh = heeding_svd_ties(*svd_any_signs.all(x))
    return matmul(u * as_row(_as_dtype(grad, x.dtype)), vh)


svdvals = Op(
    "svdvals",
    infer=lambda x: _svd_types(x, complete=False)[1],
    kernel=lapack("svd", _NO_SVD, lambda xp, x: xp.linalg.svd(finite(xp, x), compute_uv=False)),
    exact=False,
    fault=_svd_failure,
    vjp=_svdvals_vjp,
    batch=Batching.LEADING,
    samples=[Sample(mixed(2, 3, 2)), Sample(mixed(2, 9)), Sample(mixed(0, 2))],
)


def _from_dropped_values(grad: Operand, x: Operand, rcond: float) -> Operand:
    """What the gradient of `pinv` gains from the singular values that `rcond` drops although they are not 0."""
    _, s, _ = svd.all(detach(x), complete=False)
    last = (len(s._dims) - 1, len(s._dims))
    kept = s > reductions.supremum(s, axes=last, keep=True) * rcond
    dropped = ~kept & (s > ties.negligible(s))
    # A matrix that drops nothing stays out of this, so that its ties do not make a higher derivative NaN.
    drops = reductions.sum(cast(dropped, dtype=s.dtype), axes=last, keep=False) > 0
    u, s, vh = heeding_svd_ties(*svd.all(where(as_matrices(drops), x, detach(x)), complete=False))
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
    batch=Batching.LEADING,
    samples=[Sample(regular(2, 3, 2), rcond=1e-6), Sample(regular(2, 3), rcond=1e-15)],
)
