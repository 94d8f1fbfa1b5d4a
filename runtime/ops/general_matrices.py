"""The eigenvectors and the exponential of square matrices that need have no symmetry."""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import ModuleType

import numpy as np

from ..devices import Array
from ..dtypes import DType, complex_dtype
from ..ir.types import TensorType
from . import reductions
from .arithmetic import absolute, cast, conj, scalar, where
from .factorizations import quotient
from .matrices import adjoint, as_row, block, finite, lapack, regular, squares
from .movement import Span, concat, detach, zeros
from .op import MultiOp, Op, Operand
from .products import matmul, swap_last
from .samples import Sample, mixed
from .solvers import solve
from .triangles import on_diagonal


def _eig_types(x: TensorType) -> tuple[TensorType, ...]:
    dtype = complex_dtype(squares("eig", x).dtype)
    return TensorType(x.shape[:-1], dtype), TensorType(x.shape, dtype)


def _eig(xp: ModuleType, x: Array) -> tuple[Array, ...]:
    dtype = np.result_type(x.dtype, np.complex64)
    return tuple(part.astype(dtype, order="C") for part in xp.linalg.eig(finite(xp, x)))


def _eig_vjp(grads: Sequence[Operand], outs: Sequence[Operand], x_dtype: DType) -> Operand:
    """For functions that do not depend on the phase of a vector, whose length stays 1."""
    (values, vectors), (d_values, d_vectors) = outs, grads
    turn, row, axis = matmul(adjoint(vectors), d_vectors), as_row(values), len(values._dims) - 1
    stretch = reductions.sum(conj(vectors) * d_vectors, axes=(axis, axis + 1), keep=True)
    turn = turn - matmul(adjoint(vectors), vectors) * ((stretch + conj(stretch)) * 0.5)
    diagonal = on_diagonal(turn)
    middle = where(diagonal, as_row(d_values), quotient(turn, conj(row - swap_last(row)), diagonal))
    return cast(solve(adjoint(vectors), matmul(middle, adjoint(vectors))), dtype=x_dtype)


def _real_spectrum(rng: np.random.Generator, dtype: np.dtype) -> np.ndarray:
    return (regular(2, 3, 3)(rng, dtype) + np.diag([0, 4, 8])).astype(dtype)


eig = MultiOp(
    "eig",
    results=2,
    infer=_eig_types,
    kernel=lapack("eig", "the iteration did not converge, or a matrix holds NaN or an infinity", _eig),
    vjp=_eig_vjp,
    samples=[Sample(_real_spectrum, differentiable=False)],
)

# Padé's approximant of degree 13 is exact in float64 up to a 1-norm of about 5.4 (Higham, 2005).
_PADE = [math.comb(13, k) / math.perm(26, k) for k in range(14)]
_REACH = 5.37


def _matrix_exp(xp: ModuleType, x: Array) -> Array:
    """Scaling and squaring, in double precision. A matrix that is not finite gives NaN."""
    a = x.astype(np.result_type(x.dtype, np.float64), order="C")
    a = a.reshape(math.prod(x.shape[:-2]), *x.shape[-2:])
    norms = abs(a).sum(1).max(1, initial=0)
    is_finite = np.isfinite(norms)
    squarings = np.where(is_finite, np.frexp(norms / _REACH)[1].clip(0), 0)
    a[~is_finite] = 0
    a *= np.ldexp(1.0, -squarings)[:, None, None]
    square = a @ a
    powers = [np.eye(x.shape[-1]), square, square @ square]
    sixth = powers[2] @ square

    def polynomial(terms: list[float]) -> Array:
        """Seven terms in `square`, by a single further product."""
        low, high = (sum(term * power for term, power in zip(terms[at:], powers)) for at in (0, 3))
        return low + sixth @ (high + terms[6] * sixth)

    even, odd = polynomial(_PADE[::2]), a @ polynomial(_PADE[1::2])
    out = np.linalg.solve(even - odd, even + odd)
    for done in range(squarings.max(initial=0)):
        due = squarings > done
        out[due] = out[due] @ out[due]
    out[~is_finite] = np.nan
    return out.reshape(x.shape).astype(x.dtype)


def _matrix_exp_vjp(grad: Operand, x: Operand) -> Operand:
    """A corner of the exponential of a block matrix. `grad` is scaled to 1, or it would add squarings."""
    rank, size, base = len(x._dims), x._dims[-1], adjoint(x)
    largest = reductions.supremum(absolute(detach(grad)), axes=(rank - 2, rank), keep=True)
    scale = cast(where(largest > 0, largest, scalar(largest, 1)), dtype=grad.dtype)
    rows = concat(base, grad / scale, axis=rank - 1), concat(zeros(x, x._dims), base, axis=rank - 1)
    return block(matrix_exp(concat(*rows, axis=rank - 2)), Span(0, size), Span(size, size)) * scale


matrix_exp: Op = Op(
    "matrix_exp",
    infer=lambda x: squares("matrix_exp", x),
    kernel=_matrix_exp,
    vjp=_matrix_exp_vjp,
    samples=[Sample(mixed(2, 2, 2)), Sample(mixed(7, 7), differentiable=False), Sample(mixed(0, 0))],
)
