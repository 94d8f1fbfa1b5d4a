"""Where a batch of signals keeps its channels, and the dtype that arithmetic on it runs in."""

from __future__ import annotations

from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.core.views import view
from oarlock.eager.functions.creation.arguments import as_tensor_argument
from oarlock.runtime.dtypes import DType, float32
from oarlock.runtime.ir.symbolic import Shape
from oarlock.runtime.ops import movement
from oarlock.runtime.ops.arithmetic import cast

# By rank: the format with the channels first, and the one with the channels last.
FORMATS = {3: ("NCL", "NLC"), 4: ("NCHW", "NHWC"), 5: ("NCDHW", "NDHWC")}
ANY_FORMAT = ("NC", *FORMATS[3], *FORMATS[4], *FORMATS[5])


def channels_last(name: str, data_format: str, allowed: tuple[str, ...]) -> bool:
    if data_format not in allowed:
        raise ValueError(f"{name}: data_format must be one of {', '.join(allowed)}, not {data_format!r}")
    return data_format[1] != "C"


def require_rank(name: str, x: Tensor, low: int, high: int | None = None) -> None:
    rank = as_tensor_argument(name, x).ndim
    if rank < low or (high is not None and rank > high):
        wanted = f"{low} or more" if high is None else low if low == high else f"{low} to {high}"
        raise ValueError(f"{name} takes a tensor of {wanted} axes, not one of the shape {x.shape}")


def widened(name: str, x: Any) -> Tensor:
    """A floating-point tensor, as float32 if it is a half."""
    dtype = as_tensor_argument(name, x).dtype
    if not dtype.is_floating_point:
        raise TypeError(f"{name} takes floating-point tensors, not {dtype.label}{x.shape}")
    return cast(x, dtype=float32) if dtype.is_half else x


def in_dtype(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype is dtype else cast(x, dtype=dtype)


def reshaped(x: Tensor, *shape: Any) -> Tensor:
    """A view with exactly these sizes: unlike in `reshape`, 0 and -1 mean nothing special."""
    return view(movement.reshape, x, shape=shape)


def along(axis: int, size: Any, rank: int) -> Shape:
    """The shape that spreads a vector along one axis of a tensor."""
    return tuple(size if at == axis else 1 for at in range(rank))
