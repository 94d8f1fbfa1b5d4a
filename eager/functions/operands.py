"""Brings the operands of an elementwise op to one dtype, by Paddle's rules."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from oarlock.runtime.ops.op import Op

from ..core.base import TensorBase
from ..core.dispatch import apply, scalar

if TYPE_CHECKING:
    from ..tensor import Tensor


def binary(op: Op, x: Any, y: Any) -> Tensor:
    """`op(x, y)`, where one operand may be a Python number."""
    if not isinstance(y, TensorBase):
        y = scalar(y, x.dtype)
    elif not isinstance(x, TensorBase):
        x = scalar(x, y.dtype)
    return apply(op, x, y)
