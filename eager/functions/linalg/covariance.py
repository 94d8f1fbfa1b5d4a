"""Covariances and correlations of variables that are observed together."""

from __future__ import annotations

from typing import TYPE_CHECKING

from oarlock.runtime.dtypes import DType, real_dtype
from oarlock.runtime.ir.symbolic import Size
from oarlock.runtime.ops import arithmetic
from oarlock.runtime.ops.sources import full

from ...core.dispatch import apply
from .. import math as maths
from ..math.reduction import widened
from ..operands import converted, ensure, ensure_shape
from ..structure.arguments import dims_of, type_of
from ..structure.diagonals import diagonal
from ..structure.shapes import atleast_2d, matrix_transpose, squeeze, unsqueeze
from .products import product

if TYPE_CHECKING:
    from ...tensor import Tensor


def _weights(given: Tensor, count: Size, dtype: DType, what: str) -> Tensor:
    error = lambda: ValueError(
        f"cov: {what} must have one entry for each of {count} observations, not {type_of(given)}"
    )
    ensure_shape(dims_of(given, "cov"), (count,), error)
    ensure(~(given < 0), f"cov: {what} must not be negative")
    return converted(given, dtype)


def _covariances(
    x: Tensor, rowvar: bool, ddof: bool, fweights: Tensor | None, aweights: Tensor | None, name: str
) -> Tensor:
    if len(dims_of(x, name)) not in (1, 2):
        raise ValueError(f"{name} takes a vector or a matrix, not {type_of(x)}")
    if not x.dtype.differentiable:
        raise TypeError(f"{name} takes floating-point or complex tensors, not {type_of(x)}")
    rows = atleast_2d(widened(x))
    if not rowvar and x.ndim == 2 and x._dims[0] != 1:  # as in Paddle, a single row is always one variable
        rows = matrix_transpose(rows)
    count, dtype = rows._dims[1], real_dtype(rows.dtype)
    weights = shares = apply(full, shape=(count,), value=1, dtype=dtype)
    if fweights is not None:
        weights = _weights(fweights, count, dtype, "fweights")
        ensure(maths.round(weights) == weights, "cov: fweights must be whole numbers")
    if aweights is not None:
        shares = _weights(aweights, count, dtype, "aweights")
        weights = weights * shares
    total = maths.sum(weights)
    if fweights is not None or aweights is not None:
        ensure(total != 0, "cov: the weights must not sum to 0")
    lost = (1 if aweights is None else maths.sum(weights * shares) / total) * int(ddof)
    centred = rows - maths.sum(rows * weights, 1, keepdim=True) / total
    return product(centred, arithmetic.conj(centred * weights), name, transpose_y=True) / maths.clip(
        total - lost, 0
    )


def _result(matrix: Tensor, x: Tensor) -> Tensor:
    return maths.cast(squeeze(matrix), x.dtype)


def cov(
    x: Tensor,
    rowvar: bool = True,
    ddof: bool = True,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """The covariances of the rows of `x`, or without `rowvar` of its columns; 0-d for one variable.

    `ddof` asks for the unbiased estimate. `fweights` say how often each observation occurs, and `aweights`
    how much it counts.
    """
    return _result(_covariances(x, rowvar, ddof, fweights, aweights, "cov"), x)


def corrcoef(x: Tensor, rowvar: bool = True, name: str | None = None) -> Tensor:
    """Pearson's correlations of the rows of `x`, or without `rowvar` of its columns."""
    matrix = _covariances(x, rowvar, True, None, None, "corrcoef")
    spread = maths.sqrt(maths.real(diagonal(matrix)))
    matrix = matrix / unsqueeze(spread, 1) / spread
    real = maths.clip(maths.real(matrix), -1, 1)
    return _result(
        maths.complex(real, maths.clip(maths.imag(matrix), -1, 1)) if x.dtype.is_complex else real, x
    )
