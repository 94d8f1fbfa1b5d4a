"""Arguments as tensors, and terms of densities that stay finite at the edge of a support."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

import oarlock
from oarlock.eager import Tensor

Values: TypeAlias = Tensor | np.ndarray | Sequence[float] | float

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


def _require_floats(family: str, tensors: Sequence[Tensor]) -> None:
    for tensor in tensors:
        if not tensor.dtype.is_floating_point:
            raise TypeError(f"{family} takes floating-point parameters, not {tensor.dtype.label}")


def parameters(family: str, *values: Values) -> list[Tensor]:
    """Broadcast to one shape. What is no tensor gets the dtype of the first that is, or the default one."""
    tensors = [value for value in values if isinstance(value, Tensor)]
    _require_floats(family, tensors)
    dtype = tensors[0].dtype if tensors else oarlock.get_default_dtype()
    tensors = [value if isinstance(value, Tensor) else oarlock.to_tensor(value, dtype) for value in values]
    return tensors if len(tensors) == 1 else oarlock.broadcast_tensors(tensors)


def strict_parameters(family: str, *values: Any) -> list[Tensor]:
    """Tensors stay as they are. Other values are broadcast, as float32 unless one is a float64 array."""
    tensors = [value for value in values if isinstance(value, Tensor)]
    if tensors:
        if len(tensors) != len(values):
            raise ValueError(f"{family}: if one parameter is a Tensor, all of them must be")
        _require_floats(family, tensors)
        return tensors
    wide = any([isinstance(value, np.ndarray) and value.dtype == np.float64 for value in values])
    tensors = [oarlock.to_tensor(value, "float64" if wide else "float32") for value in values]
    shape = oarlock.broadcast_shape(tensors[0].shape, tensors[-1].shape)
    return [tensor.expand(shape) if shape else tensor for tensor in tensors]


def like(parameter: Tensor, value: Tensor | float) -> Tensor:
    if isinstance(value, int | float):
        return oarlock.full([], value, parameter.dtype)
    if not isinstance(value, Tensor):
        raise TypeError(f"A density is taken at a Tensor or a number, not at a {type(value).__name__}")
    return value.astype(parameter.dtype)


def where(test: Tensor, number: float, x: Tensor) -> Tensor:
    return oarlock.where(test, oarlock.full([], number, x.dtype), x)


def on_support(
    outside: Tensor, value: Tensor, inside: float, log_density: Callable[[Tensor], Tensor]
) -> Tensor:
    """-inf where `outside` holds. There the density is taken at `inside`, so that no NaN reaches a gradient."""
    return where(outside, -math.inf, log_density(where(outside, inside, value)))


def xlogy(x: Tensor, y: Tensor) -> Tensor:
    """`x * log(y)`, and 0 where both are."""
    return x * where((x == 0) & (y == 0), 1, y).log()


def xlog1my(x: Tensor, y: Tensor) -> Tensor:
    """`xlogy(x, 1 - y)`, without rounding a small `y` away."""
    return x * (-where((x == 0) & (y == 1), 0, y)).log1p()


def expectation(logs: Tensor, values: Tensor, axis: int = -1) -> Tensor:
    """An outcome whose log-probability is -inf counts for nothing, rather than for `0 * inf`."""
    return (logs.exp() * where(logs == -math.inf, 0, values)).sum(axis)


def sum_last(x: Tensor, count: int) -> Tensor:
    return x.sum(list(range(-count, 0))) if count > 0 else x
