"""Probability distributions, as composites of tensor functions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import oarlock
from oarlock.eager import Tensor
from oarlock.eager.functions.creation.random import draw_normal
from oarlock.nn import functional as F

__all__ = ["Categorical", "Distribution", "Normal", "Uniform", "kl_divergence"]

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


class Distribution:
    """A batch of distributions. One draw from it has the shape `batch_shape + event_shape`."""

    def __init__(self, batch_shape: Sequence[int] = (), event_shape: Sequence[int] = ()) -> None:
        self._batch_shape, self._event_shape = tuple(batch_shape), tuple(event_shape)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self._batch_shape

    @property
    def event_shape(self) -> tuple[int, ...]:
        return self._event_shape

    @property
    def mean(self) -> Tensor:
        raise self._lacks("mean")

    @property
    def variance(self) -> Tensor:
        raise self._lacks("variance")

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        """Draws, with `shape` in front of the batch's."""
        raise self._lacks("sample")

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        """Draws that are differentiable in the parameters."""
        raise self._lacks("rsample")

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        raise self._lacks("entropy")

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density or the mass at `value`."""
        raise self._lacks("log_prob")

    def prob(self, value: Tensor) -> Tensor:
        """The density or the mass at `value`."""
        return self.log_prob(value).exp()

    def probs(self, value: Tensor) -> Tensor:
        """The older name of `prob`."""
        return self.prob(value)

    def kl_divergence(self, other: Distribution) -> Tensor:
        """KL(self || other)."""
        raise self._lacks(f"kl_divergence from a {type(other).__name__}")

    def _lacks(self, what: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} does not define {what}")


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """KL(p || q), for two distributions of one family."""
    return p.kl_divergence(q)


def _parameters(family: str, *values: Any) -> list[Tensor]:
    """Tensors stay as they are. Other values are broadcast, as float32 unless one is a float64 array."""
    tensors = [value for value in values if isinstance(value, Tensor)]
    if tensors:
        if len(tensors) != len(values):
            raise ValueError(f"{family}: if one parameter is a Tensor, all of them must be")
        for tensor in tensors:
            if not tensor.dtype.is_floating_point:
                raise TypeError(f"{family} takes floating-point parameters, not {tensor.dtype.label}")
        return tensors
    wide = any([isinstance(value, np.ndarray) and value.dtype == np.float64 for value in values])
    tensors = [oarlock.to_tensor(value, "float64" if wide else "float32") for value in values]
    shape = oarlock.broadcast_shape(tensors[0].shape, tensors[-1].shape)
    return [tensor.expand(shape) if shape else tensor for tensor in tensors]


def _like(parameter: Tensor, value: Tensor) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError(f"A density is taken at a Tensor, not at a {type(value).__name__}")
    return value.astype(parameter.dtype)


class Normal(Distribution):
    """The normal distribution with the mean `loc` and the standard deviation `scale`."""

    def __init__(self, loc: Any, scale: Any, name: str | None = None) -> None:
        self.loc, self.scale = _parameters("Normal", loc, scale)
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
            list(self.batch_shape), 0.5 + _LOG_ROOT_TWO_PI, dtype=self.dtype
        )

    def log_prob(self, value: Tensor) -> Tensor:
        z = (_like(self.loc, value) - self.loc) / self.scale
        return -0.5 * z * z - self.scale.log() - _LOG_ROOT_TWO_PI

    def kl_divergence(self, other: Distribution) -> Tensor:
        if not isinstance(other, Normal):
            return super().kl_divergence(other)
        ratio, shift = self.scale / other.scale, (self.loc - other.loc) / other.scale
        return 0.5 * (ratio * ratio + shift * shift - 1) - ratio.log()


class Uniform(Distribution):
    """The uniform distribution between `low` and `high`. Its density is 0 at both ends."""

    def __init__(self, low: Any, high: Any, name: str | None = None) -> None:
        self.low, self.high = _parameters("Uniform", low, high)
        self.name, self.dtype = name or "Uniform", self.low.dtype
        super().__init__(oarlock.broadcast_shape(self.low.shape, self.high.shape))

    def sample(self, shape: Sequence[int] = (), seed: int = 0) -> Tensor:
        """Draws, which gradients flow through. A non-zero `seed` gives the same ones every time."""
        unit = oarlock.uniform([*shape, *self.batch_shape], self.dtype, 0.0, 1.0, seed, device=self.low.place)
        return self.low + unit * (self.high - self.low)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()

    def log_prob(self, value: Tensor) -> Tensor:
        return self._inside(value).log() - self.entropy()

    def prob(self, value: Tensor) -> Tensor:
        return self._inside(value) / (self.high - self.low)

    def _inside(self, value: Tensor) -> Tensor:
        value = _like(self.low, value)
        return oarlock.logical_and(self.low < value, value < self.high).astype(self.dtype)


class Categorical(Distribution):
    """A choice among the classes on the last axis of `logits`.

    As in Paddle, `logits` is read in two ways. `sample`, `entropy` and `kl_divergence` take its softmax, but
    `probs`, `prob` and `log_prob` divide it by its sum.
    """

    def __init__(self, logits: Any, name: str | None = None) -> None:
        (self.logits,) = _parameters("Categorical", logits)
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
        return -_expectation(logs, logs).squeeze(-1)

    def kl_divergence(self, other: Distribution) -> Tensor:
        """KL(self || other), with a last axis of size 1."""
        if not isinstance(other, Categorical):
            return super().kl_divergence(other)
        logs = F.log_softmax(self.logits)
        return _expectation(logs, logs - F.log_softmax(other.logits))

    def prob(self, value: Tensor) -> Tensor:
        """The shares of the classes `value`. A 1-d `value` is looked up in each member of the batch."""
        shares = self.logits / self.logits.sum(axis=-1, keepdim=True)
        if shares.ndim == 1 or value.ndim == 1:
            chosen = oarlock.index_select(shares, value.reshape([-1]), axis=shares.ndim - 1)
            return chosen.reshape([*self.batch_shape, *value.shape])
        return oarlock.take_along_axis(shares, value, axis=-1)

    def log_prob(self, value: Tensor) -> Tensor:
        return self.prob(value).log()


def _expectation(logs: Tensor, values: Tensor) -> Tensor:
    """A class that is masked with -inf counts for nothing, rather than for `0 * inf`."""
    values = oarlock.where(logs == -math.inf, oarlock.zeros_like(values), values)
    return (logs.exp() * values).sum(axis=-1, keepdim=True)
