"""Questions about tensors and dtypes that need no values."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from oarlock.runtime.dtypes import DType, DTypeLike, as_dtype, bfloat16, bool_, int32, int64
from oarlock.runtime.ops.sources import full

from ...core.base import TensorBase
from ...core.dispatch import apply
from ..structure.arguments import flexible
from .arguments import as_tensor_argument
from .from_data import to_tensor

if TYPE_CHECKING:
    from ...tensor import Tensor


def is_tensor(x: Any) -> TypeGuard[Tensor]:
    """Whether `x` is a Tensor."""
    return isinstance(x, TensorBase)


@flexible
def is_floating_point(x: Tensor) -> bool:
    """Whether `x` holds real floating-point numbers."""
    return as_tensor_argument("is_floating_point", x).dtype.is_floating_point


def is_integer(x: Tensor) -> bool:
    """Whether `x` holds integers."""
    return as_tensor_argument("is_integer", x).dtype.is_integer


@flexible
def is_complex(x: Tensor) -> bool:
    """Whether `x` holds complex numbers."""
    return as_tensor_argument("is_complex", x).dtype.is_complex


def is_empty(x: Tensor, name: str | None = None) -> Tensor:
    """Whether `x` has no elements, as a 0-d tensor."""
    return apply(full, shape=(), value=math.prod(as_tensor_argument("is_empty", x)._dims) == 0, dtype=bool_)


def shape(input: Tensor) -> Tensor:
    """The sizes of `input`, as an int64 tensor."""
    return to_tensor(as_tensor_argument("shape", input)._dims, int64, input.place)


@flexible
def numel(x: Tensor, name: str | None = None) -> Tensor:
    """The number of elements, as a 0-d int64 tensor."""
    return apply(full, shape=(), value=math.prod(as_tensor_argument("numel", x)._dims), dtype=int64)


def rank(input: Tensor) -> Tensor:
    """The number of axes, as a 0-d int32 tensor."""
    return apply(full, shape=(), value=as_tensor_argument("rank", input).ndim, dtype=int32)


def _float_limits(dtype: DType) -> Any:
    if dtype is not bfloat16:
        return np.finfo(dtype.numpy)
    import ml_dtypes  # slow to import

    return ml_dtypes.finfo(dtype.numpy)


class _Limits:
    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{key}={value}' for key, value in vars(self).items())})"


class finfo(_Limits):
    """The range and precision of a floating-point dtype, or of each part of a complex one."""

    def __init__(self, dtype: DTypeLike) -> None:
        given = as_dtype(dtype)
        if not given.differentiable:
            raise ValueError(f"finfo takes a floating-point or complex dtype, not {given.label}")
        limits = _float_limits(given)
        self.min, self.max, self.eps = float(limits.min), float(limits.max), float(limits.eps)
        self.resolution = 10.0**-limits.precision
        self.smallest_normal = self.tiny = float(limits.smallest_normal)
        self.bits, self.dtype = int(limits.bits), str(limits.dtype)


class iinfo(_Limits):
    """The range of an integer dtype."""

    def __init__(self, dtype: DTypeLike) -> None:
        given = as_dtype(dtype)
        if not given.is_integer:
            raise ValueError(f"iinfo takes an integer dtype, not {given.label}")
        limits = np.iinfo(given.numpy)
        self.min, self.max, self.bits, self.dtype = limits.min, limits.max, limits.bits, given.label
