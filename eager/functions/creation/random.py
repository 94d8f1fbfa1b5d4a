"""Random floating-point tensors. Each call takes one draw, so a seed gives the same numbers in a graph."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from oarlock.runtime import dtypes
from oarlock.runtime.dtypes import DType, DTypeLike, as_dtype
from oarlock.runtime.ir.symbolic import Shape, convert
from oarlock.runtime.ops.arithmetic import add, bitwise_and, cast, multiply, sqrt, subtract
from oarlock.runtime.ops.complex_parts import join
from oarlock.runtime.ops.elementary import cos, log, sin
from oarlock.runtime.ops.elementwise import broadcast_shapes
from oarlock.runtime.ops.sources import random_bits

from ...core.base import TensorBase
from ...core.dispatch import apply, scalar
from ...core.fusing import fused_after_set_up
from ...core.generator import draw_bits
from ...core.mode import has_effects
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
from .from_data import replace

if TYPE_CHECKING:
    from ...tensor import Tensor


SIGNIFICANT_BITS = {dtypes.bfloat16: 8, dtypes.float16: 11, dtypes.float32: 24, dtypes.float64: 53}


def _working_dtype(name: str, dtype: DType) -> DType:
    if not dtype.is_floating_point:
        raise TypeError(f"{name} makes floating-point tensors, not {dtype.label}")
    return dtypes.float32 if dtype.is_half else dtype


def unit_interval(bits: Tensor, dtype: DType) -> Tensor:
    """Random bits as values in [0, 1), on a grid that `dtype` holds exactly. Halves come as float32."""
    count, working = SIGNIFICANT_BITS[dtype], dtypes.float32 if dtype.is_half else dtype
    whole = cast(bitwise_and(bits, scalar(2**count - 1, dtypes.int64)), dtype=working)
    return multiply(whole, scalar(2.0**-count, working))


def _spread(values: Tensor, scale: Any, offset: Any, dtype: DType) -> Tensor:
    values = add(multiply(values, scalar(scale, values.dtype)), scalar(offset, values.dtype))
    return values if values.dtype is dtype else cast(values, dtype=dtype)


@has_effects
@fused_after_set_up
def draw_uniform(
    name: str, shape: Shape, dtype: DType, low: Any = 0.0, high: Any = 1.0, seed: int = 0
) -> Tensor:
    _working_dtype(name, dtype)
    low, high = (convert(as_number(name, n), float) for n in (low, high))
    return _spread(unit_interval(draw_bits(shape, seed), dtype), high - low, low, dtype)


@has_effects
@fused_after_set_up
def draw_normal(
    name: str, shape: Shape, dtype: DType, mean: Any = 0.0, std: Any = 1.0, seed: int = 0
) -> Tensor:
    """By the Box-Muller transform. The angle's bits are a second hash of the radius's.

    Each part of a complex number has half the variance.
    """
    working = _working_dtype(name, dtypes.real_dtype(dtype))
    mean, std = as_number(name, mean), convert(as_number(name, std), float)
    bits = draw_bits(shape, seed)
    positive = subtract(scalar(1, working), unit_interval(bits, working))
    radius = sqrt(multiply(log(positive), scalar(-1 if dtype.is_complex else -2, working)))
    turn = unit_interval(random_bits(bits, scalar(0, dtypes.int64)), working)
    angle = multiply(turn, scalar(2 * math.pi, working))
    if dtype.is_complex:
        return _spread(join(multiply(radius, cos(angle)), multiply(radius, sin(angle))), std, mean, dtype)
    return _spread(multiply(radius, cos(angle)), std, convert(mean, float), dtype)


@has_effects
@loose_sizes
def rand(
    shape: Any,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    out: Tensor | None = None,
    device: PlaceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """Values drawn uniformly from [0, 1)."""
    result = draw_uniform("rand", as_shape("rand", shape), dtype_or_default(dtype))
    return deliver("rand", result, out, device, requires_grad, pin_memory)


@has_effects
def rand_like(
    input: Tensor,
    name: str | None = None,
    *,
    dtype: DTypeLike | None = None,
    device: PlaceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """`rand` with the shape of `input`, and by default its dtype."""
    shape = as_tensor_argument("rand_like", input)._dims
    result = draw_uniform("rand_like", shape, as_dtype(dtype or input.dtype))
    return deliver("rand_like", result, None, device or input.place, requires_grad)


@has_effects
def uniform(
    shape: Any,
    dtype: DTypeLike | None = None,
    min: Any = 0,
    max: Any = 1.0,
    seed: int = 0,
    name: str | None = None,
    *,
    out: Tensor | None = None,
    device: PlaceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """Values drawn uniformly between `min` and `max`. A `seed` other than 0 gives the same ones each time."""
    result = draw_uniform("uniform", as_shape("uniform", shape), dtype_or_default(dtype), min, max, seed)
    return deliver("uniform", result, out, device, requires_grad)


@has_effects
def uniform_(x: Tensor, min: Any = 0, max: Any = 1.0, seed: int = 0, name: str | None = None) -> Tensor:
    """Overwrites `x` with values drawn uniformly between `min` and `max`."""
    return replace("uniform_", x, draw_uniform("uniform_", x._dims, x.dtype, min, max, seed))


@has_effects
@loose_sizes
def randn(
    shape: Any,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    out: Tensor | None = None,
    device: PlaceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """Values drawn from the normal distribution of mean 0 and standard deviation 1."""
    result = draw_normal("randn", as_shape("randn", shape), dtype_or_default(dtype))
    return deliver("randn", result, out, device, requires_grad, pin_memory)


@has_effects
def standard_normal(
    shape: Any,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    out: Tensor | None = None,
    device: PlaceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """The same as `randn`."""
    return randn(shape, dtype, out=out, device=device, requires_grad=requires_grad)


@has_effects
@flexible
def randn_like(
    x: Tensor,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """`randn` with the shape of `x`, and by default its dtype."""
    result = draw_normal("randn_like", as_tensor_argument("randn_like", x)._dims, as_dtype(dtype or x.dtype))
    return deliver("randn_like", result, None, device or x.place, requires_grad)


@has_effects
@flexible
def normal(
    mean: Any = 0.0, std: Any = 1.0, shape: Any = None, name: str | None = None, *, out: Tensor | None = None
) -> Tensor:
    """Normally distributed values. A tensor as `mean` or `std` gives the shape and receives gradients."""
    given = [item for item in (mean, std) if isinstance(item, TensorBase)]
    if not given:
        if shape is None:
            raise ValueError("normal: a shape is needed unless mean or std is a Tensor")
        dtype = (
            dtypes.complex_dtype(dtype_or_default(None))
            if isinstance(mean, complex)
            else dtype_or_default(None)
        )
        result = draw_normal("normal", as_shape("normal", shape), dtype, mean, std)
        return deliver("normal", result, out)
    dtype = given[0].dtype
    mean, std = (
        apply(cast, item, dtype=dtype)
        if isinstance(item, TensorBase)
        else scalar(as_number("normal", item), dtype)
        for item in (mean, std)
    )
    shapes = [mean._dims, std._dims, () if shape is None else as_shape("normal", shape)]
    error = lambda: ValueError(
        f"normal: mean {mean.shape}, std {std.shape} and shape {shape} do not broadcast"
    )
    noise = draw_normal("normal", broadcast_shapes(shapes, error), dtype)
    return deliver("normal", add(multiply(noise, std), mean), out)


@has_effects
def normal_(x: Tensor, mean: Any = 0.0, std: Any = 1.0, name: str | None = None) -> Tensor:
    """Overwrites `x` with normally distributed values."""
    return replace("normal_", x, draw_normal("normal_", x._dims, x.dtype, mean, std))
