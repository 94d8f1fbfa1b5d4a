"""Distributions on the real line, each a standard shape that is moved and stretched."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import oarlock
from oarlock.eager import Tensor
from oarlock.eager.functions.creation.random import draw_normal
from oarlock.eager.functions.operands import ensure

from .base import Distribution
from .noise import log_gamma, open_unit
from .terms import LOG_ROOT_TWO_PI, Values, like, parameters, strict_parameters, where


class Normal(Distribution):
    """The normal distribution with the mean `loc` and the standard deviation `scale`."""

    def __init__(self, loc: Any, scale: Any, name: str | None = None) -> None:
        self.loc, self.scale = strict_parameters("Normal", loc, scale)
        self.name, self.dtype = name or "Normal", self.loc.dtype
        super().__init__(oarlock.broadcast_shape(self.loc.shape, self.scale.shape))

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self.scale * self.scale

    def sample(self, shape: Sequence[int] = (), seed: int = 0) -> Tensor:
        """Draws, which gradients flow through. A non-zero `seed` gives the same ones every time."""
        noise = draw_normal("Normal.sample", (*shape, *self.batch_shape), self.dtype, 0.0, 1.0, seed)
        return self.loc + noise * self.scale

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        return self.sample(shape)

    def entropy(self) -> Tensor:
        return self.scale.log() + self.scale.new_full(
            list(self.batch_shape), 0.5 + LOG_ROOT_TWO_PI, dtype=self.dtype
        )

    def log_prob(self, value: Tensor) -> Tensor:
        z = (like(self.loc, value) - self.loc) / self.scale
        return -0.5 * z * z - self.scale.log() - LOG_ROOT_TWO_PI

    def kl_divergence(self, other: Distribution) -> Tensor:
        if not isinstance(other, Normal):
            return super().kl_divergence(other)
        ratio, shift = self.scale / other.scale, (self.loc - other.loc) / other.scale
        return 0.5 * (ratio * ratio + shift * shift - 1) - ratio.log()


class Uniform(Distribution):
    """The uniform distribution between `low` and `high`. Its density is 0 at both ends."""

    def __init__(self, low: Any, high: Any, name: str | None = None) -> None:
        self.low, self.high = strict_parameters("Uniform", low, high)
        self.name, self.dtype = name or "Uniform", self.low.dtype
        super().__init__(oarlock.broadcast_shape(self.low.shape, self.high.shape))

    def sample(self, shape: Sequence[int] = (), seed: int = 0) -> Tensor:
        """Draws, which gradients flow through. A non-zero `seed` gives the same ones every time."""
        unit = oarlock.uniform([*shape, *self.batch_shape], self.dtype, 0.0, 1.0, seed, device=self.low.place)
        return self.low + unit * (self.high - self.low)

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        return self.sample(shape)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()

    def log_prob(self, value: Tensor) -> Tensor:
        return self._inside(value).log() - self.entropy()

    def prob(self, value: Tensor) -> Tensor:
        return self._inside(value) / (self.high - self.low)

    def _inside(self, value: Tensor) -> Tensor:
        value = like(self.low, value)
        return oarlock.logical_and(self.low < value, value < self.high).astype(self.dtype)


class _Shifted(Distribution):
    def __init__(self, loc: Values, scale: Values) -> None:
        self.loc, self.scale = parameters(type(self).__name__, loc, scale)
        self.dtype = self.loc.dtype
        super().__init__(self.loc.shape)

    @property
    def stddev(self) -> Tensor:
        return self.variance.sqrt()

    def _standard(self, value: Tensor | float) -> Tensor:
        return (like(self.loc, value) - self.loc) / self.scale

    def _uniform(self, shape: Sequence[int]) -> Tensor:
        return open_unit(self._extend_shape(shape), self.loc)


class Laplace(_Shifted):
    """The density `exp(-abs(x - loc) / scale) / (2 * scale)`."""

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return 2 * self.scale * self.scale

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        return self.icdf(self._uniform(shape))

    def entropy(self) -> Tensor:
        return 1 + (2 * self.scale).log()

    def log_prob(self, value: Tensor | float) -> Tensor:
        return -self._standard(value).abs() - (2 * self.scale).log()

    def cdf(self, value: Tensor | float) -> Tensor:
        """The probability of at most `value`."""
        z = self._standard(value)
        tail = oarlock.where(z < 0, z, -z).exp() / 2
        return oarlock.where(z < 0, tail, 1 - tail)

    def icdf(self, value: Tensor | float) -> Tensor:
        """The inverse of `cdf`."""
        share = like(self.loc, value)
        depth = (2 * oarlock.where(share < 0.5, share, 1 - share)).log()
        return self.loc + self.scale * oarlock.where(share < 0.5, depth, -depth)

    def kl_divergence(self, other: Distribution) -> Tensor:
        if not isinstance(other, Laplace):
            return super().kl_divergence(other)
        ratio, gap = self.scale / other.scale, (self.loc - other.loc).abs()
        return ratio * (-gap / self.scale).exp() + gap / other.scale - ratio.log() - 1


class Cauchy(_Shifted):
    """The density `1 / (pi * scale * (1 + z * z))`, for `z = (x - loc) / scale`. It has no mean or variance."""

    def __init__(self, loc: Values, scale: Values, name: str | None = None) -> None:
        super().__init__(loc, scale)
        self.name = name or "Cauchy"

    @property
    def mean(self) -> Tensor:
        raise ValueError("A Cauchy distribution has no mean")

    @property
    def variance(self) -> Tensor:
        raise ValueError("A Cauchy distribution has no variance or standard deviation")

    def sample(self, shape: Sequence[int] = (), name: str | None = None) -> Tensor:
        return super().sample(shape)

    def rsample(self, shape: Sequence[int] = (), name: str | None = None) -> Tensor:
        return self.loc + self.scale * (math.pi * (self._uniform(shape) - 0.5)).tan()

    def entropy(self) -> Tensor:
        return (4 * math.pi * self.scale).log()

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._standard(value).square().log1p() - (math.pi * self.scale).log()

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of at most `value`."""
        return self._standard(value).atan() / math.pi + 0.5

    def kl_divergence(self, other: Distribution) -> Tensor:
        if not isinstance(other, Cauchy):
            return super().kl_divergence(other)
        distance = (self.scale - other.scale).square() + (self.loc - other.loc).square()
        return (distance / (4 * self.scale * other.scale)).log1p()


class Gumbel(_Shifted):
    """The distribution of maxima, whose `cdf` is `exp(-exp((loc - x) / scale))`."""

    @property
    def mean(self) -> Tensor:
        return self.loc + self.scale * np.euler_gamma

    @property
    def variance(self) -> Tensor:
        return self.scale * self.scale * (math.pi**2 / 6)

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        return self.loc - self.scale * (-self._uniform(shape).log()).log()

    def entropy(self) -> Tensor:
        return self.scale.log() + (1 + np.euler_gamma)

    def log_prob(self, value: Tensor) -> Tensor:
        z = self._standard(value)
        return -where(z == -math.inf, 0, z) - (-z).exp() - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of at most `value`."""
        return (-(-self._standard(value).clip(min=-7)).exp()).exp()  # 0 below there, even in float64


class StudentT(_Shifted):
    """Student's t-distribution with `df` degrees of freedom. A moment that it lacks is NaN, or infinite."""

    def __init__(self, df: Values, loc: Values, scale: Values, name: str | None = None) -> None:
        self.df, loc, scale = parameters("StudentT", df, loc, scale)
        ensure((self.df >= 0) & (scale >= 0), "StudentT: df and scale must not be negative")
        super().__init__(loc, scale)
        self.name = name or "StudentT"

    @property
    def mean(self) -> Tensor:
        return where(self.df <= 1, math.nan, self.loc)

    @property
    def variance(self) -> Tensor:
        finite = self.scale.square() / (1 - 2 / where(self.df <= 2, 3, self.df))
        return where(self.df <= 1, math.nan, where(self.df <= 2, math.inf, finite))

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        """Draws, which gradients flow through."""
        return self.rsample(shape)

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        half, sizes = self.df.astype("float64") / 2, self._extend_shape(shape)
        standard = oarlock.randn(sizes, "float64") * ((half.log() - log_gamma(half, sizes)) / 2).exp()
        return self.loc + self.scale * standard.astype(self.dtype)

    def _log_area(self) -> Tensor:
        """In float64, since the two large terms cancel for many degrees of freedom."""
        half = self.df.astype("float64") / 2
        standard = half.lgamma() - (half + 0.5).lgamma() + half.log() / 2 + LOG_ROOT_TWO_PI
        return standard.astype(self.dtype) + self.scale.log()

    def entropy(self) -> Tensor:
        half = self.df.astype("float64") / 2
        return ((half + 0.5) * ((half + 0.5).digamma() - half.digamma())).astype(
            self.dtype
        ) + self._log_area()

    def log_prob(self, value: Tensor) -> Tensor:
        return -(self.df + 1) / 2 * (self._standard(value).square() / self.df).log1p() - self._log_area()
