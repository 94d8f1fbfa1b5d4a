"""The log-gamma function, its derivatives, and the incomplete gamma functions."""

from __future__ import annotations

import math

from ..plan import special_formulas
from ..plan.incomplete_gamma import incomplete_gamma
from .arithmetic import equal, scalar, where
from .elementary import exp, log
from .elementwise import FLOATS, binary, of_some_order, unary
from .op import Op, Operand
from .samples import Sample, between, extremes, positive

polygamma: Op = Op(
    "polygamma",  # order 0 is the digamma function
    infer=of_some_order("polygamma", 100),  # soon after, the factorials leave float64
    emit=special_formulas.polygamma,
    cost=160,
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
    emit=special_formulas.lgamma,
    cost=160,
    vjp=lambda grad, x: grad * polygamma(x, order=0),
)


def _density(a: Operand, x: Operand) -> Operand:
    """That of the gamma distribution, which is 0 at infinity."""
    one, is_far = scalar(x, 1), equal(x, scalar(x, math.inf))
    base = where(is_far | (equal(a, one) & equal(x, scalar(x, 0))), one, x)
    return exp((a - 1) * log(base) - x - lgamma(a))


def _incomplete(name: str, upper: bool) -> Op:
    """An op of the shape `x` and the bound `y`. As in Paddle, the shape gets no gradient."""
    return binary(
        name,
        FLOATS,
        domain=positive,
        emit=lambda b, x, y: incomplete_gamma(b, x, y, upper=upper),
        cost=1000,
        vjp=(None, lambda grad, x, y: (-grad if upper else grad) * _density(x, y)),
    )


gammainc, gammaincc = _incomplete("gammainc", False), _incomplete("gammaincc", True)
