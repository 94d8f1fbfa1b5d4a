"""Spectral normalisation: dividing a weight by an estimate of its largest singular value."""

from __future__ import annotations

import math
from collections.abc import Sequence

from oarlock.eager import Tensor
from oarlock.eager.autograd.switches import no_grad
from oarlock.eager.layers import Layer, ParamAttr
from oarlock.eager.layers.initializers import Normal
from oarlock.runtime.dtypes import DTypeLike
from oarlock.runtime.ops.arithmetic import where

from ..functional.vectors import normalize


def as_matrix(weight: Tensor, dim: int) -> Tensor:
    return weight.moveaxis(dim, 0).reshape([weight.shape[dim], -1])


def unit_vector(x: Tensor, eps: float) -> Tensor:
    return normalize(x, axis=0, epsilon=eps)


def _refined(estimate: Tensor, product: Tensor, eps: float) -> Tensor:
    """A weight of zeros leaves the estimate alone: one of zeros would never recover."""
    return where(product.any(), unit_vector(product, eps), estimate)


def power_iteration(
    weight: Tensor, dim: int, u: Tensor, v: Tensor, steps: int, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The normalised weight, and the singular vectors after `steps` refinements. They count as constants."""
    matrix = as_matrix(weight, dim)
    with no_grad():
        u, v = u.clone(), v.clone()
        for _ in range(steps):
            v = _refined(v, u.matmul(matrix), eps)
            u = _refined(u, matrix.matmul(v), eps)
    largest = u.matmul(matrix.matmul(v))
    return weight / where(largest == 0, largest._scalar(1), largest), u, v


class SpectralNorm(Layer):
    """Normalises the weight that it is given. Each call iterates from the same random vectors."""

    def __init__(
        self,
        weight_shape: Sequence[int],
        dim: int = 0,
        power_iters: int = 1,
        eps: float = 1e-12,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__(dtype=dtype)
        self._weight_shape, self._dim = list(weight_shape), dim
        self._power_iters, self._eps = power_iters, eps
        if not 0 <= dim < len(weight_shape) or min(weight_shape) <= 0:
            raise ValueError(f"SpectralNorm: the shape {self._weight_shape} is empty or has no axis {dim}")
        rows, attr = weight_shape[dim], ParamAttr(initializer=Normal(), trainable=False)
        self.weight_u = self.create_parameter([rows], attr, dtype)
        self.weight_v = self.create_parameter([math.prod(weight_shape) // rows], attr, dtype)

    def forward(self, x: Tensor) -> Tensor:
        return power_iteration(x, self._dim, self.weight_u, self.weight_v, self._power_iters, self._eps)[0]
