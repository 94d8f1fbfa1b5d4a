"""Matrix and vector products, all over the one `matmul` op."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from oarlock.runtime.dtypes import FROM_NUMPY, bool_
from oarlock.runtime.ir.symbolic import known, require
from oarlock.runtime.ops import arithmetic, movement, products, reductions
from oarlock.runtime.ops.elementwise import broadcast_shapes

from ...core.autocast import autocasts, cast_operands
from ...core.base import TensorBase
from ...core.dispatch import apply, from_array, scalar
from ...core.fusing import fused
from ...core.mode import state
from .. import math as maths
from ..math.in_place import in_place_form
from ..operands import converted, ensure_shape
from ..structure.arguments import axis_of, dims_of, flexible, into, tensor, type_of
from ..structure.joining import stack
from ..structure.shapes import expanded, matrix_transpose, require_broadcast, reshaped
from ..structure.windows import along

if TYPE_CHECKING:
    from ...tensor import Tensor


def mismatch(name: str, x: Tensor, y: Tensor) -> ValueError:
    return ValueError(f"{name}: the shapes of {type_of(x)} and {type_of(y)} do not match")


def same_dtype(name: str, x: Tensor, y: Tensor) -> None:
    if x.dtype is not y.dtype:
        raise TypeError(f"{name}: the operands' dtypes differ: {type_of(x)} and {type_of(y)}")


def product(x: Tensor, y: Tensor, name: str, transpose_x: bool = False, transpose_y: bool = False) -> Tensor:
    """`x @ y` for operands of any rank. Which products are taken depends on the ranks alone."""
    error = lambda: mismatch(name, x, y)
    x_rank, y_rank = len(dims_of(x, name)), len(dims_of(y, name))
    require(x_rank > 0 and y_rank > 0, error)
    left = matrix_transpose(x) if transpose_x and x_rank > 1 else x
    right = matrix_transpose(y) if transpose_y and y_rank > 1 else y
    if y_rank == 1:
        right = reshaped(right, (*right._dims, 1))
    (*lead, inner), (*batch, rows, columns) = left._dims, right._dims
    require(inner == rows, error)
    if not batch:  # the rows of all of x's matrices make one matrix
        shape = tuple(lead) if y_rank == 1 else (*lead, columns)
        left = reshaped(left, (math.prod(lead), inner))
    else:
        common = broadcast_shapes([tuple(lead[:-1]), tuple(batch)], error)
        shape = (*common, *lead[-1:], columns)
        left = expanded(left, (*common, *(lead[-1:] or [1]), inner))
        right = expanded(right, (*common, rows, columns))
    try:
        result = apply(products.matmul, left, right)
    except TypeError:
        same_dtype(name, x, y)
        raise
    return result if result._has_shape(shape) else apply(movement.reshape, result, shape=shape)


@fused
def _matmul(x: Tensor, y: Tensor, transpose_x: bool, transpose_y: bool) -> Tensor:
    return product(x, y, "matmul", transpose_x, transpose_y)


def matmul(
    x: Tensor,
    y: Tensor,
    transpose_x: bool = False,
    transpose_y: bool = False,
    name: str | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """The matrix product. Leading axes broadcast; a vector is a row on the left and a column on the right."""
    if state.autocast is not None and out is None:
        x, y = cast_operands("matmul", x, y)
    plain = not (transpose_x or transpose_y) and isinstance(x, TensorBase) and isinstance(y, TensorBase)
    if plain and len(x._dims) == 2 == len(y._dims):
        result = apply(products.matmul, x, y)
    else:
        result = _matmul(x, y, transpose_x, transpose_y)
    return result if out is None else into(out, result, "matmul")


def matmul_operator(x: Tensor, y: Any) -> Tensor:
    """`x @ y`. As in Paddle, the right operand takes the dtype of the left, unless only it is complex."""
    if not isinstance(y, TensorBase):
        if not isinstance(y, np.ndarray) or y.dtype not in FROM_NUMPY:
            return NotImplemented
        y = from_array(y)
    if state.autocast is not None:
        x, y = cast_operands("matmul", x, y)
    left, right = x.dtype, y.dtype
    if left is not right:
        if right.is_complex and not left.is_complex:
            x = converted(x, right)
        elif left.differentiable or not right.differentiable:  # floats are never truncated
            y = converted(y, left)
    if len(x._dims) == 2 == len(y._dims):
        return apply(products.matmul, x, y)
    return _matmul(x, y, False, False)


@autocasts("matmul")
def reflected_matmul_operator(y: Tensor, x: Any) -> Tensor:
    """`x @ y` for an ndarray `x`, which takes the dtype of `y`."""
    if not isinstance(x, np.ndarray) or x.dtype not in FROM_NUMPY:
        return NotImplemented
    left = from_array(x)
    keeps_all = y.dtype.differentiable and not left.dtype.is_complex
    return matmul_operator(converted(left, y.dtype) if keeps_all else left, y)


def _require_ranks(name: str, x: Tensor, y: Tensor, ranks: tuple[int, int]) -> None:
    if (len(dims_of(x, name)), len(dims_of(y, name))) != ranks:
        raise ValueError(f"{name} takes {ranks[0]} and {ranks[1]} axes, not {type_of(x)} and {type_of(y)}")


@autocasts("matmul")
def mm(input: Tensor, mat2: Tensor, name: str | None = None) -> Tensor:
    """The matrix product, as `matmul` without its flags."""
    return product(input, mat2, "mm")


@autocasts("bmm")
@flexible
def bmm(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The products of two equally long batches of matrices."""
    _require_ranks("bmm", x, y, (3, 3))
    require((x._dims[0] == y._dims[0]) & (x._dims[2] == y._dims[1]), lambda: mismatch("bmm", x, y))
    return apply(products.matmul, x, y)


@autocasts("mv")
def mv(x: Tensor, vec: Tensor, name: str | None = None) -> Tensor:
    """The product of a matrix and a vector."""
    _require_ranks("mv", x, vec, (2, 1))
    return product(x, vec, "mv")


def _added(input: Tensor, result: Tensor, beta: float, alpha: float, name: str) -> Tensor:
    require_broadcast(tensor(input, name), result._dims, name)
    same_dtype(name, input, result)
    if not known(alpha == 1):
        result = result * scalar(alpha, result.dtype)
    if not known(beta == 1):
        input = arithmetic.keep_where(scalar(beta != 0, bool_), input) * scalar(beta, input.dtype)
    return result + expanded(input, result._dims)


@autocasts("addmm")
def addmm(
    input: Tensor, x: Tensor, y: Tensor, beta: float = 1.0, alpha: float = 1.0, name: str | None = None
) -> Tensor:
    """`beta * input + alpha * (x @ y)` for matrices. If `beta` is 0, the values of `input` do not matter."""
    _require_ranks("addmm", x, y, (2, 2))
    return _added(input, product(x, y, "addmm"), beta, alpha, "addmm")


@autocasts("baddbmm")
def baddbmm(
    input: Tensor, x: Tensor, y: Tensor, beta: float = 1.0, alpha: float = 1.0, name: str | None = None
) -> Tensor:
    """`addmm` for two batches of matrices. As in Paddle, an `input` of two axes holds a row for each matrix."""
    _require_ranks("baddbmm", x, y, (3, 3))
    dims = dims_of(input, "baddbmm")
    input = reshaped(input, (dims[0], 1, dims[1])) if len(dims) == 2 else input
    return _added(input, product(x, y, "baddbmm"), beta, alpha, "baddbmm")


addmm_: Callable[..., Tensor] = in_place_form(addmm)
baddbmm_: Callable[..., Tensor] = in_place_form(baddbmm)


def _require_alike(name: str, x: Tensor, y: Tensor) -> None:
    ensure_shape(dims_of(x, name), dims_of(y, name), lambda: mismatch(name, x, y))
    same_dtype(name, x, y)


@autocasts("dot")
@flexible
def dot(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The dot product of two vectors, or of each pair of rows of two matrices."""
    _require_alike("dot", x, y)
    if x.ndim not in (1, 2):
        raise ValueError(f"dot takes vectors or matrices, not {type_of(x)}")
    return apply(reductions.sum, x * y, axes=(x.ndim - 1, x.ndim), keep=False)


@autocasts("matmul")
@flexible
def inner(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The dot product of each last axis of `x` with each of `y`; with a scalar, a plain product."""
    if not (dims_of(x, "inner") and dims_of(y, "inner")):
        return x * y
    require(x._dims[-1] == y._dims[-1], lambda: mismatch("inner", x, y))
    rows = reshaped(y, (math.prod(y._dims[:-1]), y._dims[-1]))
    result = product(x, rows, "inner", transpose_y=True)
    return apply(movement.reshape, result, shape=(*x._dims[:-1], *y._dims[:-1]))


@flexible
def outer(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The matrix of the products of each element of `x` with each of `y`."""
    return reshaped(x, (math.prod(dims_of(x, "outer")), 1)) * reshaped(y, (math.prod(dims_of(y, "outer")),))


ger = outer


@flexible
def vecdot(x: Tensor, y: Tensor, axis: int = -1, name: str | None = None) -> Tensor:
    """The dot products along `axis` of the conjugate of `x` with `y`. The two broadcast."""
    return maths.sum(arithmetic.conj(tensor(x, "vecdot")) * tensor(y, "vecdot"), axis)


def kron(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The Kronecker product: a block `x[i] * y` for each element of `x`."""
    rank = max(len(dims_of(x, "kron")), len(dims_of(y, "kron")))
    pairs = list(zip(*((1,) * (rank - t.ndim) + t._dims for t in (x, y))))
    left = reshaped(x, tuple(size for a, _ in pairs for size in (a, 1)))
    right = reshaped(y, tuple(size for _, b in pairs for size in (1, b)))
    return apply(movement.reshape, left * right, shape=tuple(a * b for a, b in pairs))


_FIRST_FITTING_AXIS = 9  # Paddle's stand-in for "no axis given"


@flexible
def cross(x: Tensor, y: Tensor, axis: int | None = _FIRST_FITTING_AXIS, name: str | None = None) -> Tensor:
    """The cross product along `axis`, by default along the first axis of size 3."""
    _require_alike("cross", x, y)
    dims = x._dims
    error = lambda: ValueError(f"cross needs an axis of size 3, and {type_of(x)} has none there")
    if axis is None or axis == _FIRST_FITTING_AXIS:
        axis = next((at for at, size in enumerate(dims) if size == 3), 0)
    axis = axis_of(axis, len(dims), "cross")
    require(dims[axis] == 3, error, standalone=True)
    a, b = ([along(t, axis, at) for at in range(3)] for t in (x, y))
    return stack([a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))], axis)


def multi_dot(x: Sequence[Tensor], name: str | None = None) -> Tensor:
    """The product of several matrices, from left to right. The first and the last may be vectors."""
    if len(x) < 2:
        raise ValueError(f"multi_dot needs at least two tensors, not {len(x)}")
    return functools.reduce(lambda left, right: product(left, right, "multi_dot"), x)
