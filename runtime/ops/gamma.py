"""The log-gamma function and its derivatives."""

from __future__ import annotations

from ..plan import special_formulas
from .elementwise import FLOATS, of_some_order, unary
from .op import Op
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
