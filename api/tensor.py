"""A second path to the tensor functions. As in Paddle, the module can be called: `tensor([1, 2])`."""

# ruff: noqa: F403
import sys
from types import ModuleType
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.functions import creation, linalg, math, structure
from oarlock.eager.functions.creation import *
from oarlock.eager.functions.creation.arguments import PlaceLike
from oarlock.eager.functions.linalg import *
from oarlock.eager.functions.math import *
from oarlock.eager.functions.math.in_place import (
    add_,
    ceil_,
    clamp_,
    clip_,
    erfinv_,
    exp_,
    floor_,
    lerp_,
    mul_,
    reciprocal_,
    round_,
    rsqrt_,
    scale_,
    sigmoid_,
    sqrt_,
)
from oarlock.eager.functions.structure import *
from oarlock.eager.functions.structure.scattering import put_along_axis_
from oarlock.framework import in_dynamic_mode
from oarlock.framework.arrays import array_length, array_read, array_write, create_array

__all__ = ["array_length", "array_read", "array_write", "create_array", "fill_constant"]
__all__ += [*creation.__all__, *linalg.__all__, *math.__all__, *structure.__all__]
# Paddle has these here and as methods, but not at its top level.
__all__ += [
    "add_", "ceil_", "clamp_", "clip_", "erfinv_", "exp_", "floor_", "lerp_", "mul_", "put_along_axis_",
    "reciprocal_", "round_", "rsqrt_", "scale_", "sigmoid_", "sqrt_",
]  # fmt: skip


def fill_constant(
    shape: Any,
    dtype: Any,
    value: Any,
    force_cpu: bool = False,
    out: Tensor | None = None,
    place: PlaceLike = None,
    name: str | None = None,
) -> Tensor:
    """`full`, with the older order of arguments. In a static program, the executor chooses the device."""
    device = ("cpu" if force_cpu else place) if in_dynamic_mode() else None
    return creation.full(shape, value, dtype, out=out, device=device)


class _Callable(ModuleType):
    __call__ = staticmethod(creation.as_tensor)


sys.modules[__name__].__class__ = _Callable
