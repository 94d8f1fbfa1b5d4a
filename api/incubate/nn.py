"""Layers that Paddle fuses by hand. Here they are composites, and `to_static` does the fusing."""

from __future__ import annotations

from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.layers import Layer
from oarlock.nn.functional.affine import linear

__all__ = ["FusedLinear"]


class FusedLinear(Layer):
    """`input @ weight + bias`. With `transpose_weight` the weight is stored as [out, in]."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: Any = None,
        bias_attr: Any = None,
        transpose_weight: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__()
        shape = [out_features, in_features] if transpose_weight else [in_features, out_features]
        self.weight = self.create_parameter(shape, weight_attr)
        self.bias = self.create_parameter([out_features], bias_attr, is_bias=True)
        self.transpose_weight, self.name = transpose_weight, name

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight.t() if self.transpose_weight else self.weight, self.bias)
