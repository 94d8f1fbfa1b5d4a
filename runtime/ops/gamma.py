"""The log-gamma function and its derivatives, which run at host level.

A native op's gradient has to be native too, so `lgamma` cannot have machine code while `polygamma` has none.
"""

from __future__ import annotations

import math
from types import ModuleType

from ..devices import Array
from ..ir.types import TensorType
from .elementwise import FLOATS, common_dtype, unary
from .op import Op
from .samples import Sample, between, extremes, positive

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)  # B2, B4, ...
_MOST_ORDER = 100  # soon after, the factorials leave float64


def _log_gamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):  # a pole, or beyond float64
        return math.inf


def _for_positive(xp: ModuleType, x: Array, order: int) -> Array:
    """Steps up by the recurrence to where the asymptotic series has converged."""
    steps = 12 + order
    far = x + steps
    total = sum(
        number * (math.factorial(2 * k + order - 1) / math.factorial(2 * k)) * far ** -(2 * k + order)
        for k, number in reversed(list(enumerate(_BERNOULLI, 1)))
    )
    poles = 0.5 * far ** -(order + 1) + sum((x + step) ** -(order + 1) for step in reversed(range(steps)))
    leading = math.factorial(order - 1) * far**-order if order else -xp.log(far)
    return (-1) ** (order + 1) * (total + float(math.factorial(order)) * poles + leading)


def _cotangent_derivative(xp: ModuleType, x: Array, order: int) -> Array:
    """Of `pi * cot(pi * x)`. Each derivative is a polynomial in the cotangent."""
    coefficients = xp.array([math.pi, 0.0])
    for _ in range(order):
        coefficients = xp.polymul(xp.polyder(coefficients), [-math.pi, 0.0, -math.pi])
    offset = x - xp.rint(x)
    return xp.polyval(coefficients, xp.where(xp.abs(offset) == 0.5, 0.0, 1 / xp.tan(math.pi * offset)))


def _polygamma(xp: ModuleType, x: Array, *, order: int) -> Array:
    wide = x.astype(xp.float64).ravel()
    with xp.errstate(all="ignore"):
        direct = _for_positive(xp, xp.where(wide < 0, 1 - wide, wide), order)
        reflected = (-1) ** order * direct - _cotangent_derivative(xp, wide, order)
        at_pole = xp.inf if order % 2 else xp.nan  # the two sides agree only for odd orders
        result = xp.where(wide < 0, xp.where(wide == xp.rint(wide), at_pole, reflected), direct)
        return result.reshape(x.shape).astype(x.dtype)


def _infer(x: TensorType, *, order: int) -> TensorType:
    if not 0 <= order <= _MOST_ORDER:
        raise ValueError(f"polygamma: the order must be between 0 and {_MOST_ORDER}, not {order}")
    return TensorType(x.shape, common_dtype("polygamma", FLOATS, x))


polygamma: Op = Op(
    "polygamma",  # order 0 is the digamma function
    infer=_infer,
    kernel=_polygamma,
    vjp=lambda grad, x, order: grad * polygamma(x, order=order + 1),
    samples=[
        Sample(positive(2, 3), order=0),
        Sample(positive(), order=2),
        Sample(positive(0, 4), order=1),
        Sample(between(-1.7, -1.3, 3), order=0),
        Sample(extremes(), order=1, differentiable=False),
    ],
)
lgamma = unary(
    "lgamma",
    FLOATS,
    domain=positive,
    kernel=lambda xp, x: xp.vectorize(_log_gamma, [xp.float64])(x.astype(xp.float64)).astype(x.dtype),
    vjp=lambda grad, x: grad * polygamma(x, order=0),
)
