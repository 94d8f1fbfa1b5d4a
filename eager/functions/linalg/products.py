"""Matrix and vector products, all over the one `matmul` op."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from oarlock.runtime.dtypes import FROM_NUMPY
from oarlock.runtime.ir.symbolic import require
from oarlock.runtime.ops import movement, products
from oarlock.runtime.ops.elementwise import broadcast_shapes

from ...core.base import TensorBase
from ...core.dispatch import apply, from_array
from ..structure.arguments import dims_of, into, type_of
from ..structure.indexing import with_dtype
from ..structure.shapes import expanded, matrix_transpose, reshaped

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
    require(x_rank and y_rank, error)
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
    plain = not (transpose_x or transpose_y) and isinstance(x, TensorBase) and isinstance(y, TensorBase)
    if plain and len(x._dims) == 2 == len(y._dims):
        result = apply(products.matmul, x, y)
    else:
        result = product(x, y, "matmul", transpose_x, transpose_y)
    return result if out is None else into(out, result, "matmul")


def matmul_operator(x: Tensor, y: Any) -> Tensor:
    """`x @ y`. As in Paddle, the right operand takes the dtype of the left, unless only it is complex."""
    if not isinstance(y, TensorBase):
        if not isinstance(y, np.ndarray) or y.dtype not in FROM_NUMPY:
            return NotImplemented
        y = from_array(y)
    left, right = x.dtype, y.dtype
    if left is not right:
        if right.is_complex and not left.is_complex:
            x = with_dtype(x, right)
        elif left.differentiable or not right.differentiable:  # floats are never truncated
            y = with_dtype(y, left)
    if len(x._dims) == 2 == len(y._dims):
        return apply(products.matmul, x, y)
    return product(x, y, "matmul")
