"""The arithmetic of each update. A rule gives the new parameter, then its new accumulators in their order."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.eager import Tensor
from oarlock.eager.core.mode import outlined
from oarlock.runtime.ir.symbolic import Number
from oarlock.runtime.ops.arithmetic import absolute, maximum, sqrt, where
from oarlock.runtime.ops.movement import expand

Decay = Number | Tensor  # a tensor has one element
Update = Sequence[Tensor]


def _rounded(decay: Decay, like: Tensor) -> Tensor:
    """A rate in the dtype of `like`, so that `1 - decay` agrees with the powers that correct the bias."""
    return decay.astype(like.dtype).reshape([]) if isinstance(decay, Tensor) else like._scalar(decay)


def _average(old: Tensor, new: Tensor, decay: Decay) -> Tensor:
    decay = _rounded(decay, old)
    return old * decay + new * (1 - decay)


def _moments(state: Update, grad: Tensor, beta1: Decay, beta2: Decay) -> tuple[Tensor, Tensor]:
    return _average(state[0], grad, beta1), _average(state[1], grad * grad, beta2)


@outlined
def sgd(value: Tensor, grad: Tensor, rate: Number) -> Update:
    return (value - grad * rate,)


@outlined
def momentum(
    value: Tensor, grad: Tensor, rate: Number, state: Update, decay: Decay, nesterov: bool
) -> Update:
    velocity = state[0] * decay + grad
    return value - (grad + velocity * decay if nesterov else velocity) * rate, velocity


@outlined
def adam(
    value: Tensor, grad: Tensor, rate: Number, state: Update, beta1: Decay, beta2: Decay, epsilon: Number
) -> Update:
    """A fifth accumulator makes it AMSGrad."""
    mean, square = _moments(state, grad, beta1, beta2)
    power1, power2 = state[2], state[3]
    peaks = (maximum(state[4], square),) if len(state) > 4 else ()
    correction = sqrt(1 - power2)
    spread = sqrt(peaks[0] if peaks else square) + correction * _rounded(epsilon, value)
    value = value - mean / spread * (correction * rate / (1 - power1))
    return value, mean, square, power1 * _rounded(beta1, value), power2 * _rounded(beta2, value), *peaks


@outlined
def adamw(
    value: Tensor,
    kept: Number,
    grad: Tensor,
    rate: Number,
    state: Update,
    beta1: Decay,
    beta2: Decay,
    epsilon: Number,
) -> Update:
    """`kept` is the share of the parameter that its decay leaves."""
    return adam(value * kept, grad, rate, state, beta1, beta2, epsilon)


@outlined
def adamax(
    value: Tensor, grad: Tensor, rate: Number, state: Update, beta1: Decay, beta2: Decay, epsilon: Number
) -> Update:
    mean, power = _average(state[0], grad, beta1), state[2]
    peak = maximum(absolute(grad), state[1] * _rounded(beta2, value) + _rounded(epsilon, value))
    return value - mean / peak * (rate / (1 - power)), mean, peak, power * _rounded(beta1, value)


@outlined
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


@outlined
def adagrad(value: Tensor, grad: Tensor, rate: Number, state: Update, epsilon: Number) -> Update:
    total = state[0] + grad * grad
    return value - grad * rate / (sqrt(total) + epsilon), total


@outlined
def adadelta(value: Tensor, grad: Tensor, rate: Number, state: Update, rho: Decay, epsilon: Number) -> Update:
    square = _average(state[0], grad * grad, rho)
    change = sqrt((state[1] + epsilon) / (square + epsilon)) * grad
    return value - change * rate, square, _average(state[1], change * change, rho)


def _numbers(accumulators: Update) -> list[Tensor]:
    """Paddle's checkpoints repeat some numbers for each element of the parameter. One of each is enough."""
    return [held.flatten()[:1].sum() for held in accumulators]


def _repeated(like: Tensor, *numbers: Tensor) -> list[Tensor]:
    return [expand(number, shape=like._dims) for number in numbers]


@outlined
def nadam(
    value: Tensor,
    grad: Tensor,
    rate: Number,
    state: Update,
    beta1: Decay,
    beta2: Decay,
    epsilon: Number,
    pace: float,
) -> Update:
    mean, square = _moments(state, grad, beta1, beta2)
    fading, power2, product = _numbers(state[2:])
    fading, power2, beta1 = fading * 0.96, power2 * _rounded(beta2, value), _rounded(beta1, value)
    shortfall = 0.5 * fading**pace
    momentum, next_momentum = beta1 * (1 - shortfall), beta1 * (1 - shortfall * 0.96**pace)
    product = product * momentum
    ahead = mean * (next_momentum / (1 - product * next_momentum)) + grad * ((1 - momentum) / (1 - product))
    value = value - ahead * rate / (sqrt(square / (1 - power2)) + epsilon)
    return value, mean, square, *_repeated(value, fading, power2, product)


@outlined
def radam(
    value: Tensor, grad: Tensor, rate: Number, state: Update, beta1: Decay, beta2: Decay, epsilon: Number
) -> Update:
    mean, square = _moments(state, grad, beta1, beta2)
    power1, power2, gap = _numbers(state[2:])
    beta2 = _rounded(beta2, value)
    power1, power2 = power1 * _rounded(beta1, value), power2 * beta2
    # `length` is that of the plain average which the running square resembles; `gap` is t * power2 / (1 - power2).
    gap = (gap * (beta2 - power2) + power2) / (1 - power2)
    longest = 2 / (1 - beta2) - 1
    length = longest - 2 * gap
    damping = sqrt((length - 4) * (length - 2) * longest / ((longest - 4) * (longest - 2) * length))
    scale = where(length > 5, damping * sqrt(1 - power2) / (sqrt(square) + epsilon), value._scalar(1))
    return value - mean * scale * (rate / (1 - power1)), mean, square, *_repeated(value, power1, power2, gap)


@outlined
def lamb(
    value: Tensor,
    grad: Tensor,
    rate: Number,
    state: Update,
    beta1: Decay,
    beta2: Decay,
    epsilon: Number,
    decay: float,
    adapts: bool,
) -> Update:
    (mean, square), power1, power2 = _moments(state, grad, beta1, beta2), state[2], state[3]
    change = mean / (1 - power1) / (sqrt(square / (1 - power2)) + epsilon) + value * decay
    if adapts:
        size, length = sqrt((value * value).sum()), sqrt((change * change).sum())
        change = change * where((size > 0) & (length > 0), size / length, value._scalar(1))
    return (
        value - change * rate,
        mean,
        square,
        power1 * _rounded(beta1, value),
        power2 * _rounded(beta2, value),
    )


def asgd(value: Tensor, grad: Tensor, rate: Number, state: Update) -> Update:
    """The oldest stored gradient is replaced in place, so that a step does not copy them all."""
    total, stored, steps = state
    oldest = steps % stored.shape[0]
    total = total - stored[oldest].reshape(total.shape) + grad
    stored[oldest] = grad.unsqueeze(0)
    count = (steps + 1).clip(max=stored.shape[0]).astype(value.dtype)
    return value - total * (rate / count), total, stored, steps + 1


@outlined
def rprop(
    value: Tensor, grad: Tensor, scale: Number, state: Update, etas: Sequence[float], limits: Sequence[float]
) -> Update:
    agreement, steps = grad.sign() * state[0].sign(), state[1]
    steps = where(agreement < 0, steps * etas[0], where(agreement > 0, steps * etas[1], steps)).clip(
        min=limits[0], max=limits[1]
    )
    grad = where(agreement < 0, grad._scalar(0), grad)
    return value - grad.sign() * steps * scale, grad, steps
