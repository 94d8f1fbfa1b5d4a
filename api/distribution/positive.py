"""The gamma distribution and those that are made from it, on positive numbers and on shares of 1."""

from __future__ import annotations

import math
from collections.abc import Sequence

import oarlock
from oarlock.eager import Tensor
from oarlock.eager.functions.operands import ensure
from oarlock.nn import functional as F

from .base import Distribution, ExponentialFamily
from .noise import log_gamma, open_unit, positive
from .terms import Values, like, on_support, parameters, where, xlog1my, xlogy


class Exponential(ExponentialFamily):
    """The density `rate * exp(-rate * x)`, from 0 on."""

    def __init__(self, rate: Values) -> None:
        (self.rate,) = parameters("Exponential", rate)
        self.dtype = self.rate.dtype
        super().__init__(self.rate.shape)

    @property
    def mean(self) -> Tensor:
        return 1 / self.rate

    @property
    def variance(self) -> Tensor:
        return self.mean.square()

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        return -open_unit(self._extend_shape(shape), self.rate).log() / self.rate

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()

    def log_prob(self, value: Tensor | float) -> Tensor:
        x = like(self.rate, value)
        return on_support((x < 0) | (x == math.inf), x, 0, lambda x: self.rate.log() - self.rate * x)

    def cdf(self, value: Tensor | float) -> Tensor:
        """The probability of at most `value`."""
        x = like(self.rate, value)
        return -(-self.rate * where(x < 0, 0, x)).expm1()

    def icdf(self, value: Tensor | float) -> Tensor:
        """The inverse of `cdf`."""
        return -(-like(self.rate, value)).log1p() / self.rate

    def kl_divergence(self, other: Distribution) -> Tensor:
        if not isinstance(other, Exponential):
            return super().kl_divergence(other)
        ratio = other.rate / self.rate
        return ratio - ratio.log() - 1


class Gamma(ExponentialFamily):
    """A density in proportion to `x ** (concentration - 1) * exp(-rate * x)`, from 0 on."""

    def __init__(self, concentration: Values, rate: Values) -> None:
        self.concentration, self.rate = parameters(type(self).__name__, concentration, rate)
        self.dtype = self.concentration.dtype
        super().__init__(self.rate.shape)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def variance(self) -> Tensor:
        return self.mean / self.rate

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        standard = log_gamma(self.concentration, self._extend_shape(shape)).exp()
        return positive(standard / self.rate.astype("float64"), self.rate)

    def entropy(self) -> Tensor:
        a = self.concentration
        return a + a.lgamma() + (1 - a) * a.digamma() - self.rate.log()

    def log_prob(self, value: Tensor | float) -> Tensor:
        a, rate, x = self.concentration, self.rate, like(self.rate, value)
        log_density = lambda x: xlogy(a - 1, x) - rate * x + a * rate.log() - a.lgamma()
        return on_support((x < 0) | (x == math.inf), x, 1, log_density)

    def kl_divergence(self, other: Distribution) -> Tensor:
        if not isinstance(other, Gamma):
            return super().kl_divergence(other)
        a, b, ratio = self.concentration, other.concentration, other.rate / self.rate
        return (a - b) * a.digamma() - a.lgamma() + b.lgamma() - b * ratio.log() + a * (ratio - 1)


class Chi2(Gamma):
    """The sum of the squares of `df` standard normal values."""

    def __init__(self, df: Values) -> None:
        (self.df,) = parameters("Chi2", df)
        ensure(self.df > 0, "Chi2: df must be positive")
        super().__init__(self.df / 2, 0.5)


class Dirichlet(ExponentialFamily):
    """Shares that sum to 1 along the last axis, with a density in proportion to `prod(x ** (concentration - 1))`."""

    def __init__(self, concentration: Values) -> None:
        (self.concentration,) = parameters("Dirichlet", concentration)
        shape = self.concentration.shape
        if not shape or shape[-1] == 0:
            raise ValueError(f"Dirichlet: concentration needs an axis of shares, but has the shape {shape}")
        super().__init__(shape[:-1], shape[-1:])

    def _total(self) -> Tensor:
        return self.concentration.sum(-1, keepdim=True)

    def _log_area(self) -> Tensor:
        return self.concentration.lgamma().sum(-1) - self.concentration.sum(-1).lgamma()

    def _mean_log(self) -> Tensor:
        return self.concentration.digamma() - self._total().digamma()

    @property
    def mean(self) -> Tensor:
        return self.concentration / self._total()

    @property
    def variance(self) -> Tensor:
        mean = self.mean
        return mean * (1 - mean) / (self._total() + 1)

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        return positive(
            F.softmax(log_gamma(self.concentration, self._extend_shape(shape))), self.concentration
        )

    def entropy(self) -> Tensor:
        return self._log_area() - ((self.concentration - 1) * self._mean_log()).sum(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        """The shares are taken to sum to 1."""
        x = like(self.concentration, value)
        terms = on_support((x < 0) | (x > 1), x, 1, lambda x: xlogy(self.concentration - 1, x))
        return terms.sum(-1) - self._log_area()

    def kl_divergence(self, other: Distribution) -> Tensor:
        if not isinstance(other, Dirichlet):
            return super().kl_divergence(other)
        gap = ((self.concentration - other.concentration) * self._mean_log()).sum(-1)
        return gap + other._log_area() - self._log_area()


class Beta(ExponentialFamily):
    """A density in proportion to `x ** (alpha - 1) * (1 - x) ** (beta - 1)`, between 0 and 1."""

    def __init__(self, alpha: Values, beta: Values) -> None:
        self.alpha, self.beta = parameters("Beta", alpha, beta)
        self._shares = Dirichlet(oarlock.stack([self.alpha, self.beta], -1))
        super().__init__(self.alpha.shape)

    @property
    def mean(self) -> Tensor:
        return self._shares.mean[..., 0]

    @property
    def variance(self) -> Tensor:
        return self._shares.mean.prod(-1) / (self.alpha + self.beta + 1)

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        """Draws. As in Paddle, they lose a last axis of size 1, which `rsample` keeps."""
        draws = super().sample(shape)
        return draws.squeeze(-1) if draws.ndim else draws

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        return self._shares.rsample(shape)[..., 0].clip(max=1 - oarlock.finfo(self.alpha.dtype).eps / 2)

    def entropy(self) -> Tensor:
        return self._shares.entropy()

    def log_prob(self, value: Tensor | float) -> Tensor:
        x = like(self.alpha, value)
        powers = lambda x: xlogy(self.alpha - 1, x) + xlog1my(self.beta - 1, x)
        return on_support((x < 0) | (x > 1), x, 0.5, powers) - self._shares._log_area()

    def kl_divergence(self, other: Distribution) -> Tensor:
        if not isinstance(other, Beta):
            return super().kl_divergence(other)
        return self._shares.kl_divergence(other._shares)
