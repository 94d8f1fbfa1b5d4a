"""Comparisons of vectors as layers."""

from __future__ import annotations

from oarlock.eager import Tensor
from oarlock.eager.layers import Layer

from .. import functional as F

__all__ = ["PairwiseDistance"]


class CosineSimilarity(Layer):
    """Applies `functional.cosine_similarity`."""

    def __init__(self, axis: int = 1, eps: float = 1e-08) -> None:
        super().__init__()
        self._axis, self._eps = axis, eps

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return F.cosine_similarity(x1, x2, self._axis, self._eps)


class PairwiseDistance(Layer):
    """Applies `functional.pairwise_distance`."""

    def __init__(
        self, p: float = 2.0, epsilon: float = 1e-06, keepdim: bool = False, name: str | None = None
    ) -> None:
        super().__init__()
        self.p, self.epsilon, self.keepdim, self.name = p, epsilon, keepdim, name

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return F.pairwise_distance(x, y, self.p, self.epsilon, self.keepdim)
