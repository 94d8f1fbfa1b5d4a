"""Tensors of one repeated value."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from oarlock.runtime import dtypes
from oarlock.runtime.dtypes import DType, DTypeLike, as_dtype
from oarlock.runtime.ir.symbolic import Shape, convert
from oarlock.runtime.ops import arithmetic, movement, sources

from ...core.base import TensorBase
from ...core.dispatch import apply
from ..structure.arguments import flexible
from .arguments import (
    PlaceLike,
    as_number,
    as_shape,
    as_tensor_argument,
    deliver,
    dtype_or_default,
    loose_sizes,
)

if TYPE_CHECKING:
    from ...tensor import Tensor


def filled(name: str, shape: Shape, value: Any, dtype: DType) -> Tensor:
    """`value`, a number or a tensor of one element, repeated. No gradient flows to it."""
    if isinstance(value, TensorBase):
        if any(size != 1 for size in value._dims):
            raise ValueError(f"{name}: the value must have one element, not the shape {value.shape}")
        single = movement.reshape(apply(movement.detach, value), shape=())
        return movement.expand(arithmetic.cast(single, dtype=dtype), shape=shape)
    value = float(value) if isinstance(value, str) else as_number(name, value)
    if isinstance(value, complex) and not dtype.is_complex:
        raise TypeError(f"{name}: the complex value {value} does not fit {dtype.label}")
    if dtype.is_integer or dtype.is_bool:
        value = convert(value, int if dtype.is_integer else bool)
    return apply(sources.full, shape=shape, value=value, dtype=dtype)


def _like(name: str, x: Tensor, value: Any, dtype: DTypeLike | None) -> Tensor:
    return filled(
        name, as_tensor_argument(name, x)._dims, value, x.dtype if dtype is None else as_dtype(dtype)
    )


def full(
    shape: Any,
    fill_value: Any,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    out: Tensor | None = None,
    device: PlaceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """A tensor filled with `fill_value`. Even for an integer, the dtype is the default floating-point one."""
    if dtype is None and isinstance(fill_value, bool | complex):
        dtype = dtypes.bool_ if isinstance(fill_value, bool) else dtypes.complex128
    result = filled("full", as_shape("full", shape), fill_value, dtype_or_default(dtype))
    return deliver("full", result, out, device, requires_grad, pin_memory)


@flexible
def full_like(
    x: Tensor,
    fill_value: Any,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """A tensor filled with `fill_value`, of the shape of `x` and by default of its dtype."""
    result = _like("full_like", x, fill_value, dtype)
    return deliver("full_like", result, None, device or x.place, requires_grad, pin_memory)


@loose_sizes
def zeros(
    shape: Any,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    out: Tensor | None = None,
    device: PlaceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """A tensor of zeros."""
    result = apply(sources.full, shape=as_shape("zeros", shape), value=0, dtype=dtype_or_default(dtype))
    return deliver("zeros", result, out, device, requires_grad, pin_memory)


@flexible
def zeros_like(
    x: Tensor,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """A tensor of zeros, of the shape of `x` and by default of its dtype."""
    return deliver(
        "zeros_like", _like("zeros_like", x, 0, dtype), None, device or x.place, requires_grad, pin_memory
    )


@loose_sizes
def ones(
    shape: Any,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    out: Tensor | None = None,
    device: PlaceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """A tensor of ones."""
    result = apply(sources.full, shape=as_shape("ones", shape), value=1, dtype=dtype_or_default(dtype))
    return deliver("ones", result, out, device, requires_grad, pin_memory)


@flexible
def ones_like(
    x: Tensor,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """A tensor of ones, of the shape of `x` and by default of its dtype."""
    return deliver(
        "ones_like", _like("ones_like", x, 1, dtype), None, device or x.place, requires_grad, pin_memory
    )


@loose_sizes
def empty(
    shape: Any,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    out: Tensor | None = None,
    device: PlaceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """A tensor to be overwritten. It holds zeros, so that runs repeat."""
    result = apply(sources.full, shape=as_shape("empty", shape), value=0, dtype=dtype_or_default(dtype))
    return deliver("empty", result, out, device, requires_grad, pin_memory)


@flexible
def empty_like(
    x: Tensor,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """A tensor to be overwritten, of the shape of `x` and by default of its dtype."""
    return deliver(
        "empty_like", _like("empty_like", x, 0, dtype), None, device or x.place, requires_grad, pin_memory
    )
