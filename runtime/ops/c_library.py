"""The C library's functions of float64, which are those of Python's `math`. `vmap` applies them to Python's floats."""

from __future__ import annotations

from ..dtypes import float64
from .elementwise import Accepts, binary, unary
from .op import Op
from .samples import positive

_DOUBLES: Accepts = "float64", lambda dtype: dtype is float64
_COST = 200  # a call for each lane


def _function(name: str) -> Op:
    kernel = lambda xp, x: getattr(xp, name)(x)
    emit = lambda b, x: b.libm(name, x)
    return unary(f"c_{name}", _DOUBLES, domain=positive, kernel=kernel, emit=emit, exact=False, cost=_COST)


FUNCTIONS = {name: _function(name) for name in "exp log log2 log10 log1p sin cos tan tanh".split()}
FUNCTIONS["pow"] = binary(
    "c_pow",
    _DOUBLES,
    domain=positive,
    kernel=lambda xp, x, y: xp.power(x, y),
    emit=lambda b, x, y: b.libm("pow", x, y),
    exact=False,
    cost=_COST,
)
