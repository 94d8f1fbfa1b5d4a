"""The arithmetic of each update. A rule gives the new parameter, then its new accumulators in their order."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.eager import Tensor
from oarlock.runtime.ir.symbolic import Number
from oarlock.runtime.ops.arithmetic import absolute, maximum, sqrt

Decay = Number | Tensor  # a tensor has one element
Update = Sequence[Tensor]


def _rounded(decay: Decay, like: Tensor) -> Tensor:
    """A rate in the dtype of `like`, so that `1 - decay` agrees with the powers that correct the bias."""
    return decay.astype(like.dtype).reshape([]) if isinstance(decay, Tensor) else like._scalar(decay)


def _average(old: Tensor, new: Tensor, decay: Decay) -> Tensor:
    decay = _rounded(decay, old)
    return old * decay + new * (1 - decay)


def sgd(value: Tensor, grad: Tensor, rate: Number) -> Update:
    return (value - grad * rate,)


def momentum(
    value: Tensor, grad: Tensor, rate: Number, state: Update, decay: Decay, nesterov: bool
) -> Update:
    velocity = state[0] * decay + grad
    return value - (grad + velocity * decay if nesterov else velocity) * rate, velocity


def adam(
    value: Tensor, grad: Tensor, rate: Number, state: Update, beta1: Decay, beta2: Decay, epsilon: Number
) -> Update:
    """A fifth accumulator makes it AMSGrad."""
    mean, square = _average(state[0], grad, beta1), _average(state[1], grad * grad, beta2)
    power1, power2 = state[2], state[3]
    peaks = (maximum(state[4], square),) if len(state) > 4 else ()
    correction = sqrt(1 - power2)
    spread = sqrt(peaks[0] if peaks else square) + correction * _rounded(epsilon, value)
    value = value - mean / spread * (correction * rate / (1 - power1))
    return value, mean, square, power1 * _rounded(beta1, value), power2 * _rounded(beta2, value), *peaks


def adamax(
    value: Tensor, grad: Tensor, rate: Number, state: Update, beta1: Decay, beta2: Decay, epsilon: Number
) -> Update:
    mean, power = _average(state[0], grad, beta1), state[2]
    peak = maximum(absolute(grad), state[1] * _rounded(beta2, value) + _rounded(epsilon, value))
    return value - mean / peak * (rate / (1 - power)), mean, peak, power * _rounded(beta1, value)


def rmsprop(
    value: Tensor,
    grad: Tensor,
    rate: Number,
    state: Update,
    rho: Decay,
    epsilon: Number,
    decay: Decay,
    centered: bool,
) -> Update:
    square = _average(state[1], grad * grad, rho)
    mean = _average(state[2], grad, rho) if centered else state[2]
    # Under a steady gradient, rounding can make the difference negative by more than `epsilon`.
    variance = maximum(square - mean * mean, square._scalar(0)) if centered else square
    velocity = state[0] * decay + grad * rate / sqrt(variance + epsilon)
    return value - velocity, velocity, square, mean


def adagrad(value: Tensor, grad: Tensor, rate: Number, state: Update, epsilon: Number) -> Update:
    total = state[0] + grad * grad
    return value - grad * rate / (sqrt(total) + epsilon), total


def adadelta(value: Tensor, grad: Tensor, rate: Number, state: Update, rho: Decay, epsilon: Number) -> Update:
    square = _average(state[0], grad * grad, rho)
    change = sqrt((state[1] + epsilon) / (square + epsilon)) * grad
    return value - change * rate, square, _average(state[1], change * change, rho)
