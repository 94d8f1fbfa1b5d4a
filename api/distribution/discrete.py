"""Distributions of classes and of counts. Factorials cancel, so the terms with them are worked out in float64."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import oarlock
from oarlock.eager import Tensor
from oarlock.nn import functional as F
from oarlock.nn.functional.layouts import reshaped

from .base import Distribution, ExponentialFamily
from .noise import open_unit
from .terms import Values, expectation, like, on_support, parameters, strict_parameters, where, xlog1my, xlogy

# Above this rate, a series in 1 / rate gives Poisson's entropy to 1e-10. Below it, greater counts do not matter.
_LARGE_RATE, _MOST_COUNTS = 100, 200


def _wide(x: Tensor) -> Tensor:
    return x.astype("float64")


def _uncertain(probs: Tensor) -> Tensor:
    """As in Paddle, a saturated probability gives a large loss and not an infinite one."""
    eps = oarlock.finfo(probs.dtype).eps
    return probs.clip(eps, 1 - eps)


def _counts(end: int | Tensor, rank: int) -> Tensor:
    """The numbers below `end`, on an axis in front of `rank` others."""
    return oarlock.arange(end, dtype="float64").reshape([-1] + [1] * rank)


def _binomial_log_mass(total: Tensor, chance: Tensor, count: Tensor) -> Tensor:
    def log_mass(k: Tensor) -> Tensor:
        ways = (total + 1).lgamma() - (k + 1).lgamma() - (total - k + 1).lgamma()
        return ways + xlogy(k, chance) + xlog1my(total - k, chance)

    return on_support((count < 0) | (count > total), count, 0, log_mass)


def _poisson_log_mass(rate: Tensor, count: Tensor) -> Tensor:
    outside = (count < 0) | (count == math.inf) | ((rate == 0) & (count > 0))
    return on_support(outside, count, 0, lambda k: xlogy(k, rate) - rate - (k + 1).lgamma())


def _coin_divergence(p: Tensor, q: Tensor) -> Tensor:
    return xlogy(p, p) - xlogy(p, q) + xlog1my(1 - p, p) - xlog1my(1 - p, q)


class Categorical(Distribution):
    """A choice among the classes on the last axis of `logits`.

    As in Paddle, `logits` is read in two ways. `sample`, `entropy` and `kl_divergence` take its softmax, but
    `probs`, `prob` and `log_prob` divide it by its sum.
    """

    def __init__(self, logits: Any, name: str | None = None) -> None:
        (self.logits,) = strict_parameters("Categorical", logits)
        if self.logits.ndim == 0:
            raise ValueError("Categorical: logits needs an axis of classes, but is 0-d")
        self.name, self.dtype = name or "Categorical", self.logits.dtype
        super().__init__(self.logits.shape[:-1])

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        chances = F.softmax(self.logits.detach()).reshape([-1, self.logits.shape[-1]])
        draws = oarlock.multinomial(chances, math.prod(shape), replacement=True)
        return draws.transpose([1, 0]).reshape([*shape, *self.batch_shape])

    def entropy(self) -> Tensor:
        logs = F.log_softmax(self.logits)
        return -expectation(logs, logs)

    def kl_divergence(self, other: Distribution) -> Tensor:
        """KL(self || other), with a last axis of size 1."""
        if not isinstance(other, Categorical):
            return super().kl_divergence(other)
        logs = F.log_softmax(self.logits)
        return expectation(logs, logs - F.log_softmax(other.logits)).unsqueeze(-1)

    def prob(self, value: Tensor) -> Tensor:
        """The shares of the classes `value`. A 1-d `value` is looked up in each member of the batch."""
        shares = self.logits / self.logits.sum(axis=-1, keepdim=True)
        if shares.ndim == 1 or value.ndim == 1:
            chosen = oarlock.index_select(shares, value.reshape([-1]), axis=shares.ndim - 1)
            return chosen.reshape([*self.batch_shape, *value.shape])
        return oarlock.take_along_axis(shares, value, axis=-1)

    def log_prob(self, value: Tensor) -> Tensor:
        return self.prob(value).log()


class Bernoulli(ExponentialFamily):
    """1 with the probability `probs`, and else 0. All but `sample` keep `probs` a rounding error from 0 and 1."""

    probs: Tensor  # type: ignore[assignment]

    def __init__(self, probs: Values, name: str | None = None) -> None:
        (self._given,) = parameters("Bernoulli", probs)
        self.probs, self.name, self.dtype = _uncertain(self._given), name or "Bernoulli", self._given.dtype
        self.logits = self.probs.logit()
        super().__init__(self.probs.shape)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        return oarlock.bernoulli(self._given.detach().clip(0, 1).expand(self._extend_shape(shape)))

    def rsample(self, shape: Sequence[int] = (), temperature: float = 1.0) -> Tensor:
        """The logits of relaxed draws: their sigmoid nears 0 and 1 as `temperature` falls."""
        return (open_unit(self._extend_shape(shape), self.probs).logit() + self.logits) / temperature

    def entropy(self) -> Tensor:
        return -self.log_prob(self.probs)

    def log_prob(self, value: Tensor) -> Tensor:
        """A value between 0 and 1 is a soft label."""
        x = like(self.probs, value)
        log_mass = lambda x: x * self.probs.log() + (1 - x) * (-self.probs).log1p()
        return on_support((x < 0) | (x > 1), x, 0, log_mass)

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of at most `value`."""
        x = like(self.probs, value)
        return where(x.isnan(), math.nan, where(x < 0, 0, where(x >= 1, 1, 1 - self.probs)))

    def kl_divergence(self, other: Distribution) -> Tensor:
        if not isinstance(other, Bernoulli):
            return super().kl_divergence(other)
        return _coin_divergence(self.probs, other.probs)


class Geometric(Distribution):
    """The failures before the first success, where each trial succeeds with the probability `probs`."""

    probs: Tensor  # type: ignore[assignment]

    def __init__(self, probs: Values) -> None:
        (self.probs,) = parameters("Geometric", probs)
        super().__init__(self.probs.shape)

    @property
    def mean(self) -> Tensor:
        return (1 - self.probs) / self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs

    @property
    def stddev(self) -> Tensor:
        return self.variance.sqrt()

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        """Draws. They are whole numbers, so their gradient is 0."""
        return (open_unit(self._extend_shape(shape), self.probs).log() / (-self.probs).log1p()).floor()

    def entropy(self) -> Tensor:
        return -self.log_prob(self.mean)

    def log_prob(self, value: Tensor | float) -> Tensor:
        count = like(self.probs, value)
        return on_support(count < 0, count, 0, lambda k: xlog1my(k, self.probs) + self.probs.log())

    def log_pmf(self, k: Tensor | int) -> Tensor:
        """The same as `log_prob`."""
        return self.log_prob(k)

    def pmf(self, k: Tensor | int) -> Tensor:
        """The same as `prob`."""
        return self.log_prob(k).exp()

    def cdf(self, k: Tensor | int) -> Tensor:
        """The probability of at most `k` failures."""
        return -xlog1my((like(self.probs, k).floor() + 1).clip(min=0), self.probs).expm1()

    def kl_divergence(self, other: Distribution) -> Tensor:
        if not isinstance(other, Geometric):
            return super().kl_divergence(other)
        return _coin_divergence(self.probs, other.probs) / self.probs


class Poisson(Distribution):
    """The number of events that happen independently, `rate` of them on average. A number is a batch of one."""

    def __init__(self, rate: Values) -> None:
        (self.rate,) = parameters("Poisson", [rate] if isinstance(rate, int | float) else rate)
        self.dtype = self.rate.dtype
        super().__init__(self.rate.shape)

    @property
    def mean(self) -> Tensor:
        return self.rate

    @property
    def variance(self) -> Tensor:
        return self.rate

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        return oarlock.poisson(self.rate.detach().expand(self._extend_shape(shape)))

    def entropy(self) -> Tensor:
        rate = _wide(self.rate)
        is_large = rate > _LARGE_RATE
        logs = _poisson_log_mass(where(is_large, 1, rate), _counts(_MOST_COUNTS, rate.ndim))
        x = 1 / where(~is_large, 1, rate)
        series = (2 * math.pi * math.e / x).log() / 2 - x * (
            1 / 12 + x * (1 / 24 + x * (19 / 360 + x * 9 / 80))
        )
        return oarlock.where(is_large, series, -expectation(logs, logs, 0)).astype(self.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        rate = _wide(self.rate)
        return _poisson_log_mass(rate, like(rate, value)).astype(self.dtype)

    def kl_divergence(self, other: Distribution) -> Tensor:
        if not isinstance(other, Poisson):
            return super().kl_divergence(other)
        own, theirs = _wide(self.rate), _wide(other.rate)
        return (xlogy(own, own) - xlogy(own, theirs) - own + theirs).astype(self.dtype)


class Binomial(Distribution):
    """The successes among `total_count` trials, each with the probability `probs`."""

    probs: Tensor  # type: ignore[assignment]

    def __init__(self, total_count: int | Tensor, probs: Values) -> None:
        (chance,) = parameters("Binomial", probs)
        self.dtype = chance.dtype
        self.total_count, self.probs = parameters("Binomial", like(chance, total_count), chance)
        super().__init__(self.probs.shape)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        return oarlock.binomial(self.total_count, self.probs.expand(self._extend_shape(shape))).astype(
            self.dtype
        )

    def _log_mass(self, count: Tensor) -> Tensor:
        return _binomial_log_mass(_wide(self.total_count), _wide(_uncertain(self.probs)), count)

    def _support(self, rank: int) -> Tensor:
        totals = oarlock.concat([self.total_count.detach().flatten(), oarlock.zeros([1], self.dtype)])
        return _counts(_wide(totals).max() + 1, rank)

    def entropy(self) -> Tensor:
        logs = self._log_mass(self._support(self.probs.ndim))
        return -expectation(logs, logs, 0).astype(self.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_mass(like(_wide(self.probs), value)).astype(self.dtype)

    def kl_divergence(self, other: Distribution) -> Tensor:
        if not isinstance(other, Binomial):
            return super().kl_divergence(other)
        counts = self._support(max(self.probs.ndim, other.probs.ndim))
        logs, theirs = self._log_mass(counts), other._log_mass(counts)
        finite = expectation(logs, logs - where(theirs == -math.inf, 0, theirs), 0)
        return where(self.total_count > other.total_count, math.inf, finite).astype(self.dtype)


class Multinomial(Distribution):
    """How often each class on the last axis comes up in `total_count` draws, in proportion to `probs`."""

    probs: Tensor  # type: ignore[assignment]

    def __init__(self, total_count: int, probs: Values) -> None:
        (weights,) = parameters("Multinomial", probs)
        if not isinstance(total_count, int) or total_count < 1:
            raise ValueError(f"Multinomial: total_count must be a positive int, not {total_count!r}")
        if weights.ndim == 0:
            raise ValueError("Multinomial: probs needs an axis of classes, but is 0-d")
        self.total_count, self.probs = total_count, weights / weights.sum(-1, keepdim=True)
        super().__init__(weights.shape[:-1], weights.shape[-1:])

    @property
    def mean(self) -> Tensor:
        return self.probs * self.total_count

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        chances = self.probs.detach().expand(self._extend_shape(shape))
        rows = chances.unsqueeze(0).flatten(0, -2)
        draws = oarlock.multinomial(rows, self.total_count, replacement=True)
        counts = oarlock.scatter_add(oarlock.zeros_like(rows, "int64"), 1, draws, oarlock.ones_like(draws))
        return reshaped(counts, *chances.shape).astype(chances.dtype)

    def entropy(self) -> Tensor:
        chances, counts = _wide(self.probs), _counts(self.total_count + 1, self.probs.ndim)
        total = like(chances, self.total_count)
        orders = expectation(_binomial_log_mass(total, chances, counts), (counts + 1).lgamma(), 0)
        return ((orders - total * xlogy(chances, chances)).sum(-1) - (total + 1).lgamma()).astype(
            self.probs.dtype
        )

    def log_prob(self, value: Tensor) -> Tensor:
        """As in Paddle, the number of draws is the sum of `value`."""
        chances = _wide(self.probs)
        counts = like(chances, value)
        terms = on_support(counts < 0, counts, 0, lambda k: xlogy(k, chances) - (k + 1).lgamma())
        return (terms.sum(-1) + (counts.clip(min=0).sum(-1) + 1).lgamma()).astype(self.probs.dtype)
