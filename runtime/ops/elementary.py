"""Elementwise functions that IEEE 754 does not round exactly. Each has one formula, which both modes run."""

from __future__ import annotations

from ..cpu import formulas
from .arithmetic import keep_where, less, scalar
from .elementwise import FLOATS, INEXACT, REALS, unary
from .samples import positive

exp = unary(
    "exp", INEXACT, kernel=lambda xp, x: xp.exp(x), emit=formulas.exp, exact=False, cost=14,
    vjp=lambda grad, out: grad * out,
)  # fmt: skip
log = unary(
    "log", INEXACT, domain=positive, kernel=lambda xp, x: xp.log(x), emit=formulas.log, exact=False, cost=22,
    vjp=lambda grad, x: grad / x,
)  # fmt: skip
tanh = unary(
    "tanh", INEXACT, kernel=lambda xp, x: xp.tanh(x), emit=formulas.tanh, exact=False, cost=20,
    vjp=lambda grad, out: grad * (1 - out * out),
)  # fmt: skip
sin = unary(
    "sin", INEXACT, kernel=lambda xp, x: xp.sin(x), emit=formulas.sin, exact=False, cost=24,
    vjp=lambda grad, x: grad * cos(x),
)  # fmt: skip
cos = unary(
    "cos", INEXACT, kernel=lambda xp, x: xp.cos(x), emit=formulas.cos, exact=False, cost=24,
    vjp=lambda grad, x: -grad * sin(x),
)  # fmt: skip
sigmoid = unary(
    "sigmoid", FLOATS, emit=formulas.sigmoid, cost=22,
    vjp=lambda grad, out: grad * out * (1 - out),
)  # fmt: skip
relu = unary(
    "relu", REALS, emit=lambda b, x: b.select(x <= 0, 0, x),
    vjp=lambda grad, out: keep_where(less(scalar(out, 0), out), grad),
)  # fmt: skip
