"""The inverse error function, and the modified Bessel functions of the first kind."""

from __future__ import annotations

import math
from functools import partial

from ..plan import special_formulas
from .arithmetic import sign
from .elementary import exp
from .elementwise import FLOATS, of_some_order, unary
from .op import Op, Operand, Rule
from .samples import Sample, between, extremes, mixed

erfinv = unary(
    "erfinv",
    FLOATS,
    domain=partial(between, -0.8, 0.8),
    emit=special_formulas.erfinv,
    cost=100,
    vjp=lambda grad, out: grad * (exp(out * out) * (math.sqrt(math.pi) / 2)),
)


def _bessel(name: str, scaled: bool, vjp: Rule) -> Op:
    return Op(
        name,
        infer=of_some_order(name, 36),  # soon after, the power series leaves float64
        emit=lambda b, x, *, order: special_formulas.bessel_i(b, x, order, scaled),
        cost=100,
        vjp=vjp,
        samples=[
            Sample(mixed(2, 3), order=0),
            Sample(between(-11, -7, 19), order=1),
            Sample(between(5, 14), order=4),
            Sample(mixed(0, 4), order=1),
            *(Sample(extremes(), order=order, differentiable=False) for order in (0, 1)),
        ],
    )


def _mean_of_neighbours(op: Op, x: Operand, order: int) -> Operand:
    """The derivative of a Bessel function. This form divides by nothing, so it holds at 0 to any order."""
    above = op(x, order=order + 1)
    return (op(x, order=order - 1) + above) * 0.5 if order else above


bessel_i: Op = _bessel(
    "bessel_i", False, lambda grad, x, order: grad * _mean_of_neighbours(bessel_i, x, order)
)
bessel_ie: Op = _bessel(
    "bessel_ie",  # times `exp(-abs(x))`
    True,
    lambda grad, x, out, order: grad * (_mean_of_neighbours(bessel_ie, x, order) - sign(x) * out),
)
