"""Distributions that are made from another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.eager import Tensor

from .base import Distribution
from .location import Normal
from .terms import like, on_support, sum_last
from .transform import ChainTransform, ExpTransform, Transform


def _require_base(owner: Distribution, base: object) -> None:
    if not isinstance(base, Distribution):
        raise TypeError(f"{type(owner).__name__}: base must be a Distribution, not a {type(base).__name__}")


class Independent(Distribution):
    """`base`, with the last `reinterpreted_batch_rank` axes of its batch as part of one draw."""

    def __init__(self, base: Distribution, reinterpreted_batch_rank: int) -> None:
        _require_base(self, base)
        if not 0 < reinterpreted_batch_rank <= len(base.batch_shape):
            raise ValueError(
                f"Independent cannot take {reinterpreted_batch_rank} axes of the batch {base.batch_shape}"
            )
        self._base, self._rank = base, reinterpreted_batch_rank
        super().__init__(base.batch_shape[: -self._rank], base.batch_shape[-self._rank :] + base.event_shape)

    @property
    def mean(self) -> Tensor:
        return self._base.mean

    @property
    def variance(self) -> Tensor:
        return self._base.variance

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        return self._base.sample(shape)

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        return self._base.rsample(shape)

    def entropy(self) -> Tensor:
        return sum_last(self._base.entropy(), self._rank)

    def log_prob(self, value: Tensor) -> Tensor:
        return sum_last(self._base.log_prob(value), self._rank)


class TransformedDistribution(Distribution):
    """The distribution of draws from `base` after each of `transforms` in turn."""

    def __init__(self, base: Distribution, transforms: Sequence[Transform]) -> None:
        _require_base(self, base)
        self._base, self._transforms, self._chain = base, transforms, ChainTransform(transforms)
        before, after = self._chain._ranks
        shape = base.batch_shape + base.event_shape
        if len(shape) < before:
            raise ValueError(
                f"The transforms take {before} axes, but the base's draws have the shape {shape}"
            )
        shape = tuple(self._chain.forward_shape(shape))
        batch_rank = len(shape) - after - max(len(base.event_shape) - before, 0)
        super().__init__(shape[:batch_rank], shape[batch_rank:])

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        return self._chain.forward(self._base.sample(shape))

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        return self._chain.forward(self._base.rsample(shape))

    def log_prob(self, value: Tensor) -> Tensor:
        if not self._chain._is_injective():
            raise self._lacks("log_prob, since one of its transforms is not injective")
        rank, log_dets = len(self.event_shape), []
        for transform in reversed(self._transforms):
            value = transform.inverse(value)
            rank += transform._ranks[0] - transform._ranks[1]
            log_dets.append(transform._log_det_over(value, rank))
        total = sum_last(self._base.log_prob(value), rank - len(self._base.event_shape))
        for log_det in log_dets:
            total = total - log_det
        return total


class LogNormal(TransformedDistribution):
    """Positive numbers whose logarithm is `Normal(loc, scale)`."""

    _base: Normal

    def __init__(self, loc: Any, scale: Any) -> None:
        super().__init__(Normal(loc, scale), [ExpTransform()])
        self.loc, self.scale = self._base.loc, self._base.scale

    @property
    def mean(self) -> Tensor:
        return (self.loc + self._base.variance / 2).exp()

    @property
    def variance(self) -> Tensor:
        return self._base.variance.expm1() * self.mean.square()

    def entropy(self) -> Tensor:
        return self._base.entropy() + self.loc

    def log_prob(self, value: Tensor) -> Tensor:
        x = like(self.loc, value)
        return on_support(x <= 0, x, 1, super().log_prob)

    def kl_divergence(self, other: Distribution) -> Tensor:
        if not isinstance(other, LogNormal):
            return super().kl_divergence(other)
        return self._base.kl_divergence(other._base)
