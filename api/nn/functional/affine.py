"""The affine map."""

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
