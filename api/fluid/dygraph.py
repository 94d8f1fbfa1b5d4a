"""Eager mode and its layers, in the older spelling. `act` names an activation that follows the layer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from oarlock.base.dygraph import grad, guard, no_grad
from oarlock.eager import Tensor
from oarlock.eager.functions.creation import to_tensor
from oarlock.eager.layers.initializers import Constant
from oarlock.framework import in_dynamic_mode as enabled
from oarlock.nn import BatchNorm, Layer, LayerList, ParameterList, Sequential
from oarlock.nn import functional as F
from oarlock.runtime.dtypes import DTypeLike
from oarlock.static.nn.common import activated

from . import layers

__all__ = [
    "BatchNorm",
    "Dropout",
    "GroupNorm",
    "InstanceNorm",
    "Layer",
    "LayerList",
    "LayerNorm",
    "Linear",
    "ParameterList",
    "Sequential",
    "enabled",
    "grad",
    "guard",
    "no_grad",
    "to_variable",
]


def to_variable(
    value: Any, name: str | None = None, zero_copy: bool | None = None, dtype: Any = None
) -> Tensor:
    """A tensor as it is, or a copy of an array."""
    if zero_copy:
        raise NotImplementedError(
            "to_variable: zero_copy=True is not supported; from_dlpack shares an array's memory"
        )
    if isinstance(value, Tensor):
        return value if dtype is None else value.astype(dtype)
    tensor = to_tensor(value, dtype)
    if name is not None:
        tensor.name = name
    return tensor


class _Normalization(Layer):
    def __init__(self, size: int, epsilon: float, param_attr: Any, bias_attr: Any, dtype: DTypeLike) -> None:
        super().__init__(dtype=dtype)
        self._epsilon = epsilon
        self.weight = self.create_parameter([size], param_attr, dtype, False, Constant(1.0))
        self.bias = self.create_parameter([size], bias_attr, dtype, True)


class LayerNorm(_Normalization):
    """Normalises over the last axes, which have `normalized_shape`."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        scale: bool = True,
        shift: bool = True,
        epsilon: float = 1e-5,
        param_attr: Any = None,
        bias_attr: Any = None,
        act: str | None = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        shape = [normalized_shape] if isinstance(normalized_shape, int) else list(normalized_shape)
        super().__init__(math.prod(shape), epsilon, scale and param_attr, shift and bias_attr, dtype)
        self._normalized_shape, self._act = shape, act

    def forward(self, input: Tensor) -> Tensor:
        return activated(
            F.layer_norm(input, self._normalized_shape, self.weight, self.bias, self._epsilon), self._act
        )


class GroupNorm(_Normalization):
    """Normalises each sample over each of `groups` groups of channels."""

    def __init__(
        self,
        channels: int,
        groups: int,
        epsilon: float = 1e-5,
        param_attr: Any = None,
        bias_attr: Any = None,
        act: str | None = None,
        data_layout: str = "NCHW",
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__(channels, epsilon, param_attr, bias_attr, dtype)
        self._groups, self._act, self._data_layout = groups, act, data_layout

    def forward(self, input: Tensor) -> Tensor:
        out = F.group_norm(input, self._groups, self._epsilon, self.weight, self.bias, self._data_layout)
        return activated(out, self._act)


class InstanceNorm(_Normalization):
    """Normalises each channel of each sample."""

    def __init__(
        self,
        num_channels: int,
        epsilon: float = 1e-5,
        param_attr: Any = None,
        bias_attr: Any = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__(num_channels, epsilon, param_attr, bias_attr, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return F.instance_norm(input, weight=self.weight, bias=self.bias, eps=self._epsilon)


class Linear(Layer):
    """`act(input @ weight + bias)`."""

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        param_attr: Any = None,
        bias_attr: Any = None,
        act: str | None = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__(dtype=dtype)
        self._act = act
        self.weight = self.create_parameter([input_dim, output_dim], param_attr, dtype)
        self.bias = self.create_parameter([output_dim], bias_attr, dtype, True)

    def forward(self, input: Tensor) -> Tensor:
        return activated(F.linear(input, self.weight, self.bias), self._act)


class Dropout(Layer):
    """Dropout that by default scales down in inference. A `seed` fixes the mask."""

    def __init__(
        self,
        p: float = 0.5,
        seed: int | None = None,
        dropout_implementation: str = "downgrade_in_infer",
        is_test: bool = False,
    ) -> None:
        super().__init__()
        self._p, self._seed, self._implementation, self._is_test = p, seed, dropout_implementation, is_test

    def forward(self, input: Tensor) -> Tensor:
        is_test = self._is_test or not self.training
        return layers.dropout(input, self._p, is_test, self._seed, None, self._implementation)
