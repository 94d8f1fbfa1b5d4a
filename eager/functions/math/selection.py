"""Choosing between values, element by element. What is not chosen gets a gradient of 0, never NaN."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from oarlock.runtime.dtypes import DType, bool_, float32, float64
from oarlock.runtime.ir.symbolic import greatest, least, negate, require
from oarlock.runtime.ops import arithmetic, movement, piecewise

from ...core.base import TensorBase
from ...core.dispatch import apply, scalar
from ..operands import Operand, checked, converted, tensor_or_number, unify
from .results import deliver

if TYPE_CHECKING:
    from ...tensor import Tensor


def where(
    condition: Tensor,
    x: Operand | None = None,
    y: Operand | None = None,
    name: str | None = None,
    *,
    out: Tensor | None = None,
) -> Any:
    """`x` where `condition` holds and `y` elsewhere. Without them, `nonzero(condition, as_tuple=True)`."""
    if x is None or y is None:
        if x is not None or y is not None or out is not None:
            raise ValueError("where takes both x and y, or neither of them and no out")
        return checked("where", condition).nonzero(as_tuple=True)
    if checked("where", condition).dtype is not bool_:
        raise ValueError(f"where: the condition must be a bool tensor, not {condition.dtype.label}")
    x, y = unify("where", x, y, axes_win=False)
    return deliver("where", apply(arithmetic.where, condition, x, y), out)


def masked_fill(x: Tensor, mask: Tensor, value: Operand, name: str | None = None) -> Tensor:
    """`x` with `value`, converted to its dtype, wherever `mask` is non-zero."""
    value = tensor_or_number("masked_fill", value)
    if checked("masked_fill", x).dtype.is_integer and isinstance(value, float):
        value = scalar(value, float64)
    mask = converted(checked("masked_fill", mask), bool_)
    return apply(arithmetic.where, mask, converted(value, x.dtype), x)


def _limits(dtype: DType) -> tuple[Any, Any]:
    if dtype.is_integer:
        return int(np.iinfo(dtype.numpy).min), int(np.iinfo(dtype.numpy).max)
    return -math.inf, math.inf


def _bound(bound: Any, dtype: DType, side: int) -> Tensor:
    if bound is None:
        bound = _limits(dtype)[side]
    elif isinstance(bound, TensorBase):
        if bound.ndim and math.prod(bound._dims) == 1:
            bound = apply(movement.reshape, bound, shape=())
    elif dtype.is_integer:  # a bound beyond the dtype's range must not wrap around
        bound = least(greatest(bound, _limits(dtype)[0]), _limits(dtype)[1])
    return converted(bound, dtype)


def clip(
    x: Tensor,
    min: Operand | None = None,
    max: Operand | None = None,
    name: str | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """`x` limited to [min, max]. A bound may be absent, or a tensor. A float makes integers float32."""
    low, high = (None if bound is None else tensor_or_number("clip", bound) for bound in (min, max))
    dtype = checked("clip", x).dtype
    if dtype.is_integer and any(map(_is_float, (low, high))):
        dtype = float32
    if isinstance(low, float | int) and isinstance(high, float | int):
        error = lambda: ValueError(f"clip: min, {low}, is greater than max, {high}")
        require(negate(low > high), error, standalone=True)
    result = apply(piecewise.clip, converted(x, dtype), _bound(low, dtype, 0), _bound(high, dtype, 1))
    return deliver("clip", result, out)


def _is_float(bound: Any) -> bool:
    return bound.dtype.is_floating_point if isinstance(bound, TensorBase) else isinstance(bound, float)


def nan_to_num(
    x: Tensor,
    nan: float = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
    name: str | None = None,
) -> Tensor:
    """`x` with NaN and the infinities replaced, the latter by default with the dtype's finite extremes."""
    if not checked("nan_to_num", x).dtype.is_floating_point:
        raise TypeError(f"nan_to_num takes floating-point tensors, not {x.dtype.label}")
    import ml_dtypes  # slow to import, and knows the range of every float

    largest = float(ml_dtypes.finfo(x.dtype.numpy).max)
    result = masked_fill(x, x != x, nan)
    result = masked_fill(result, x == math.inf, largest if posinf is None else posinf)
    return masked_fill(result, x == -math.inf, -largest if neginf is None else neginf)


clamp = clip
