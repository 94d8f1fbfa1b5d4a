"""Draws from further distributions. Each call takes one draw, and only `log_normal` gives gradients."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from oarlock.runtime.dtypes import DType, float64, int64
from oarlock.runtime.ops import draws
from oarlock.runtime.ops.op import Op

from ...core.dispatch import apply
from ...core.generator import draw_bits
from ...core.mode import has_effects
from .. import math as maths
from ..operands import Operand, converted, ensure, tensor_or_number
from ..structure.arguments import Integers, tensor, type_of
from .from_data import replace
from .random import draw_normal, normal, unit_interval

if TYPE_CHECKING:
    from ...tensor import Tensor


def _floats(x: Tensor, name: str) -> DType:
    if not tensor(x, name).dtype.is_floating_point:
        raise TypeError(f"{name} takes a floating-point tensor, not {type_of(x)}")
    return x.dtype


def _parameter(given: Operand, name: str) -> Tensor:
    return converted(tensor_or_number(name, given), float64).detach()


def _drawn(op: Op, dtype: DType, *parameters: Tensor) -> Tensor:
    return converted(apply(op, draw_bits(()), *[_parameter(given, op.name) for given in parameters]), dtype)


@has_effects
def poisson(x: Tensor, name: str | None = None) -> Tensor:
    """Counts from the Poisson distributions with the rates `x`, in its dtype. A negative rate gives NaN."""
    return _drawn(draws.draw_poisson, _floats(x, "poisson"), x)


@has_effects
def standard_gamma(x: Tensor, name: str | None = None) -> Tensor:
    """Values from the gamma distributions with the shapes `x` and a scale of 1. A negative shape gives NaN."""
    return _drawn(draws.draw_gamma, _floats(x, "standard_gamma"), x)


@has_effects
def binomial(count: Tensor, prob: Tensor, name: str | None = None) -> Tensor:
    """How many of `count` trials succeed, each with the probability `prob`, as int64. The two broadcast."""
    _floats(prob, "binomial")
    trials = _parameter(tensor(count, "binomial"), "binomial")
    ensure((trials >= 0) & (trials <= 2.0**62), "binomial: count must lie between 0 and 2**62")
    ensure((prob >= 0) & (prob <= 1), "binomial: prob must lie between 0 and 1")
    return _drawn(draws.draw_binomial, int64, trials, prob)


@has_effects
def log_normal(
    mean: float | Tensor = 1.0,
    std: float | Tensor = 2.0,
    shape: Integers | None = None,
    name: str | None = None,
) -> Tensor:
    """`exp(normal(mean, std, shape))`."""
    return maths.exp(normal(mean, std, shape))


@has_effects
def log_normal_(x: Tensor, mean: float = 1.0, std: float = 2.0, name: str | None = None) -> Tensor:
    """Overwrites `x` with values whose logarithm is normally distributed."""
    return replace(
        "log_normal_", x, maths.exp(draw_normal("log_normal_", x._dims, _floats(x, "log_normal_"), mean, std))
    )


def _inside_unit_interval(x: Tensor, name: str) -> Tensor:
    """Uniform float64 values in the shape of `x`, none of which is 0 or 1."""
    _floats(x, name)
    return maths.clip(unit_interval(draw_bits(x._dims), float64), 2.0**-54)


@has_effects
def exponential_(x: Tensor, lam: float = 1.0, name: str | None = None) -> Tensor:
    """Overwrites `x` with values from the exponential distribution of the rate `lam`."""
    ensure((rate := _parameter(lam, "exponential_")) > 0, "exponential_: lam must be positive")
    waits = -maths.log(_inside_unit_interval(x, "exponential_"))
    return replace("exponential_", x, converted(waits / rate, x.dtype))


@has_effects
def geometric_(x: Tensor, probs: float | Tensor, name: str | None = None) -> Tensor:
    """Overwrites `x` with waiting times for a success of the probability `probs`.

    As in Paddle, they are not rounded. Their `ceil` is the number of trials, which is geometrically distributed.
    """
    chance = _parameter(probs, "geometric_")
    ensure((chance > 0) & (chance <= 1), "geometric_: probs must be above 0 and at most 1")
    waits = maths.log(_inside_unit_interval(x, "geometric_")) / maths.log1p(-chance)
    return replace("geometric_", x, converted(waits, x.dtype))


@has_effects
def cauchy_(x: Tensor, loc: float | Tensor = 0, scale: float | Tensor = 1, name: str | None = None) -> Tensor:
    """Overwrites `x` with values from the Cauchy distribution whose median is `loc` and half width `scale`."""
    spread = maths.tan((_inside_unit_interval(x, "cauchy_") - 0.5) * math.pi) * _parameter(scale, "cauchy_")
    return replace("cauchy_", x, converted(spread + _parameter(loc, "cauchy_"), x.dtype))
