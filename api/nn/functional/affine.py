"""The affine map, and the bilinear one."""

from __future__ import annotations

import math

from oarlock.eager import Tensor
from oarlock.eager.core.autocast import cast_operands
from oarlock.eager.core.dispatch import apply
from oarlock.eager.core.mode import state
from oarlock.runtime.ops.arithmetic import add
from oarlock.runtime.ops.movement import reshape
from oarlock.runtime.ops.products import matmul


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, name: str | None = None) -> Tensor:
    """`x @ weight + bias`, with `weight` of the shape [in, out]."""
    if not (isinstance(x, Tensor) and isinstance(weight, Tensor)):
        raise TypeError(f"linear takes Tensors, not {type(x).__name__} and {type(weight).__name__}")
    if state.autocast is not None:
        x, weight, bias = cast_operands("matmul", x, weight, bias)
    dims, is_matrix = x._dims, len(weight._dims) == 2
    if is_matrix and len(dims) == 2:
        out = apply(matmul, x, weight)
        return out if bias is None else apply(add, out, bias)
    if not (is_matrix and dims) or (bias is not None and len(bias._dims) > 1):
        return x @ weight if bias is None else x @ weight + bias
    rows = apply(reshape, x, shape=(math.prod(dims[:-1]), dims[-1]))
    return apply(reshape, linear(rows, weight, bias), shape=(*dims[:-1], weight._dims[1]))


def bilinear(
    x1: Tensor, x2: Tensor, weight: Tensor, bias: Tensor | None = None, name: str | None = None
) -> Tensor:
    """`x1 @ weight[k] @ x2 + bias[0, k]` for each row of the two, with `weight` of the shape [out, in1, in2]."""
    ranks_fit = (x1.ndim, x2.ndim, weight.ndim) == (2, 2, 3)
    if not ranks_fit or [x1.shape[0], *weight.shape[1:]] != [x2.shape[0], x1.shape[1], x2.shape[1]]:
        raise ValueError(f"bilinear: rows of {x1.shape} and {x2.shape} do not fit a weight of {weight.shape}")
    if bias is not None and bias.shape != [1, weight.shape[0]]:
        raise ValueError(f"bilinear: the bias must have the shape [1, {weight.shape[0]}], not {bias.shape}")
    out = ((x1 @ weight) * x2).sum(2).t().clone()
    return out if bias is None else out + bias
