"""Weight decay, as a term that an optimiser adds to a parameter's gradient."""

from __future__ import annotations

from oarlock.eager import Tensor

__all__ = ["L1Decay", "L2Decay", "WeightDecayRegularizer"]


class WeightDecayRegularizer:
    """The base of the regularisers. Called with a parameter and its gradient, one gives the term to add."""

    def __init__(self, coeff: float = 0.0) -> None:
        if coeff is None:
            raise AssertionError(f"{type(self).__name__}: coeff cannot be None")
        self._coeff = coeff

    def __call__(self, param: Tensor, grad: Tensor, block: object = None) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define __call__()")

    def __str__(self) -> str:
        return f"{type(self).__name__}, coeff={self._coeff:f}"


class L1Decay(WeightDecayRegularizer):
    """Adds `coeff * sign(param)` to the gradient."""

    def __call__(self, param: Tensor, grad: Tensor, block: object = None) -> Tensor:
        return param.sign() * self._coeff


class L2Decay(WeightDecayRegularizer):
    """Adds `coeff * param` to the gradient."""

    def __call__(self, param: Tensor, grad: Tensor, block: object = None) -> Tensor:
        return param * self._coeff
