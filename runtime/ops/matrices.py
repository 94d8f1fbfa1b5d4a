"""What the ops of linear algebra share. They take batches of matrices, and their NumPy kernels run LAPACK."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import TypeVar

import numpy as np

from ..devices import Array
from ..ir.symbolic import Size, require
from ..ir.types import TensorType
from .arithmetic import conj, where
from .elementwise import Accepts, common_dtype
from .movement import Span, reshape, whole, window
from .op import OperandT
from .products import swap_last
from .samples import Maker, mixed
from .triangles import on_diagonal, triangle

WIDE: Accepts = "float32, float64 or complex", lambda dtype: dtype.differentiable and not dtype.is_half
WIDE_REALS: Accepts = "float32 or float64", lambda dtype: dtype.is_floating_point and not dtype.is_half

Result = TypeVar("Result")


def matrices(name: str, x: TensorType, accepts: Accepts = WIDE) -> TensorType:
    common_dtype(name, accepts, x)
    if x.rank < 2:
        raise ValueError(f"{name} takes matrices, not {x}")
    return x


def squares(name: str, x: TensorType, accepts: Accepts = WIDE) -> TensorType:
    matrices(name, x, accepts)
    require(x.shape[-1] == x.shape[-2], lambda: ValueError(f"{name} takes square matrices, not {x}"))
    return x


def failure(name: str, trouble: str, x: Array) -> ValueError:
    return ValueError(f"{name}: {trouble} (the input has the shape {list(x.shape)})")


def lapack(name: str, trouble: str, compute: Callable[..., Result]) -> Callable[..., Result]:
    def kernel(xp: ModuleType, *arrays: Array, **attrs: object) -> Result:
        try:
            return compute(xp, *arrays, **attrs)
        except np.linalg.LinAlgError:
            raise failure(name, trouble, arrays[0]) from None

    return kernel


def finite(xp: ModuleType, x: Array) -> Array:
    """`x`, for an SVD. LAPACK's may never return if it meets an infinity."""
    if not xp.isfinite(x).all():
        raise np.linalg.LinAlgError
    return x


def regular(*shape: int) -> Maker:
    """Matrices that are far from singular. For the ops that read one triangle, also positive definite."""
    return lambda rng, dtype: (mixed(*shape)(rng, dtype) / 4 + 3 * np.eye(shape[-2], shape[-1])).astype(dtype)


def adjoint(x: OperandT) -> OperandT:
    return conj(swap_last(x))


def as_matrices(x: OperandT, rows: Size = 1, columns: Size = 1, axes: int = 0) -> OperandT:
    """`x` with its last `axes` axes reshaped to a matrix."""
    return reshape(x, shape=(*x._dims[: len(x._dims) - axes], rows, columns))


def as_row(x: OperandT) -> OperandT:
    return as_matrices(x, 1, x._dims[-1], axes=1)


def block(x: OperandT, rows: Span, columns: Span) -> OperandT:
    return window(x, window=(*whole(x._dims[:-2]), rows, columns))


def hermitian_part(x: OperandT) -> OperandT:
    return (x + adjoint(x)) * 0.5


def mirrored(x: OperandT) -> OperandT:
    """The Hermitian matrices with the lower triangle of `x`."""
    lower = triangle(x, False)
    both = lower + adjoint(lower)
    return where(on_diagonal(x), both * 0.5, both)
