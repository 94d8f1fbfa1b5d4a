"""What all distributions share."""

from __future__ import annotations

from collections.abc import Sequence

import oarlock
from oarlock.eager import Tensor

from .terms import sum_last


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
        if type(self).rsample is Distribution.rsample:
            raise self._lacks("sample")
        with oarlock.no_grad():
            return self.rsample(shape)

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

    def _extend_shape(self, sample_shape: Sequence[int]) -> tuple[int, ...]:
        return (*sample_shape, *self._batch_shape, *self._event_shape)

    def _lacks(self, what: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} does not define {what}")


class ExponentialFamily(Distribution):
    """A density of the form `exp(natural_parameters . t(x) - log_normalizer + carrier(x))`.

    A subclass that defines `_natural_parameters` and `_log_normalizer` has `kl_divergence`, and with
    `_mean_carrier_measure` also `entropy`.
    """

    @property
    def _natural_parameters(self) -> Sequence[Tensor]:
        raise self._lacks("_natural_parameters")

    def _log_normalizer(self, *natural_parameters: Tensor) -> Tensor:
        raise self._lacks("_log_normalizer")

    @property
    def _mean_carrier_measure(self) -> Tensor | float:
        raise self._lacks("_mean_carrier_measure")

    def _tangent_at(self, others: Sequence[Tensor | float]) -> Tensor:
        """The log-normaliser at other natural parameters, by its tangent plane at these."""
        with oarlock.enable_grad():
            own = [parameter.clone() for parameter in self._natural_parameters]
            for parameter in own:
                parameter.stop_gradient = False
            height = self._log_normalizer(*own)
            slopes = oarlock.grad(height.sum(), own, create_graph=True)
        rank = height.ndim
        for parameter, other, slope in zip(own, others, slopes):
            height = height + sum_last((other - parameter) * slope, parameter.ndim - rank)
        return height

    def entropy(self) -> Tensor:
        return self._tangent_at([0.0 for _ in self._natural_parameters]) - self._mean_carrier_measure

    def kl_divergence(self, other: Distribution) -> Tensor:
        if not isinstance(other, ExponentialFamily) or type(other) is not type(self):
            return super().kl_divergence(other)
        theirs = other._natural_parameters
        return other._log_normalizer(*theirs) - self._tangent_at(theirs)
