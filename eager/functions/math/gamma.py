"""Relatives of the gamma function that take a second argument."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from oarlock.runtime.ops import gamma
from oarlock.runtime.ops.op import Op

from ...core.dispatch import apply
from ..operands import converted, ensure, inexact, unify
from .reduction import widened
from .results import named
from .unary import lgamma

if TYPE_CHECKING:
    from ...tensor import Tensor


def _incomplete(op: Op, doc: str) -> Callable[..., Tensor]:
    def function(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
        x, y = unify(op.name, x, y, to_inexact=True)
        ensure(~((x < 0) | (y < 0)), f"{op.name}: x and y must not be negative")
        return apply(op, x, y)

    return named(function, op.name, f"{doc} As in Paddle, only `y` gets a gradient.")


gammainc = _incomplete(
    gamma.gammainc, "The share of the gamma distribution of shape `x` that lies below `y`."
)
gammaincc = _incomplete(gamma.gammaincc, "`1 - gammainc(x, y)`, accurate far into the tail.")


def multigammaln(x: Tensor, p: int, name: str | None = None) -> Tensor:
    """The logarithm of the multivariate gamma function of dimension `p`."""
    if p < 1:
        raise ValueError(f"multigammaln: p must be at least 1, not {p}")
    x = inexact("multigammaln", x)
    wide = widened(x)
    total = lgamma(wide)
    for step in range(1, p):
        total = total + lgamma(wide - step / 2)
    return converted(total + p * (p - 1) / 4 * math.log(math.pi), x.dtype)
