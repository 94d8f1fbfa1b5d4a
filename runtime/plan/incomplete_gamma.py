"""The regularised incomplete gamma functions, worked out in float64."""

from __future__ import annotations

import math
from collections.abc import Callable

from ..dtypes import float64
from . import coefficients
from .formulas import exp, expm1, horner, log, log1p
from .registers import Emitter, R
from .special_formulas import lgamma, stirling_rest

_HUGE = 1e7  # from this shape on, a normal approximation has nine digits, and the sums would need over 32**3 terms
_TINY, _CONVERGED = 1e-300, 2.0**-52


def _until_done(b: Emitter[R], step: Callable[..., list[R]], state: list[R], depth: int = 3) -> list[R]:
    """`step(*state)`, up to `32 ** depth` times. A lane stays as it is once the first entry of its state is 0."""
    if not depth:
        is_going = state[0] > 0
        return [b.select(is_going, new, old) for new, old in zip(step(*state), state)]
    with b.loop(0, 32, 1, state) as turn:
        with b.when((turn.values[0] > 0).any(), turn.values) as block:
            block.values = _until_done(b, step, block.values, depth - 1)
        turn.values = block.values
    return turn.values


def _prefix(b: Emitter[R], a: R, x: R) -> R:
    """`x**a * exp(-x) / gamma(a)`. For a large `a` those logarithms cancel, so Stirling's series is put in."""
    inverse, excess = 1 / a, x - a
    rest = stirling_rest(b, inverse, float64)
    ratio = b.select(x > a * 0.5, log1p(b, excess / a), log(b, x / a))
    far = (a * ratio - excess) + ((log(b, a) - 1) * 0.5 - rest)
    return exp(b, b.select(a < 8, a * log(b, x) - x - lgamma(b, a), far))


def _series(b: Emitter[R], a: R, x: R, is_wanted: R) -> R:
    """The lower function over its prefix, for `x` below `a + 1`."""

    def step(_: R, total: R, term: R, divisor: R) -> list[R]:
        term = term * x / divisor
        return [b.select(term > total * _CONVERGED, a.like(1), 0), total + term, term, divisor + 1]

    return _until_done(b, step, [b.select(is_wanted, a.like(1), 0), a.like(1), a.like(1), a + 1])[1] / a


def _fraction(b: Emitter[R], a: R, x: R, is_wanted: R) -> R:
    """The upper function over its prefix, for any other `x`: Legendre's continued fraction, by Lentz's method."""

    def step(_: R, total: R, above: R, below: R, count: R) -> list[R]:
        numerator, denominator = count * (a - count), (x - a) + (count * 2 + 1)
        above, below = denominator + numerator / above, 1 / (denominator + numerator * below)
        is_going = b.intrinsic("fabs", above * below - 1) > 2 * _CONVERGED
        return [b.select(is_going, a.like(1), 0), total * (above * below), above, below, count + 1]

    first = 1 / ((x - a) + 1)
    return _until_done(
        b, step, [b.select(is_wanted, a.like(1), 0), first, a.like(1 / _TINY), first, a.like(1)]
    )[1]


def _small_tail(b: Emitter[R], a: R, x: R) -> R:
    """The upper function for `a` below a half and `x` below `a + 1`, where the lower one is too near 1 to subtract."""
    leading = a * log(b, x) - (a * horner(b, a, coefficients.LGAMMA[float64]) - log1p(b, a))
    with b.loop(0, 24, 1, [a.like(0), a.like(1), a.like(1)]) as turn:
        total, term, count = turn.values
        term = term * -x / count
        turn.values = [total + term / (a + count), term, count + 1]
    return -expm1(b, leading) - exp(b, leading) * a * turn.values[0]


def incomplete_gamma(b: Emitter[R], a: R, x: R, *, upper: bool) -> R:
    """The share of `gamma(a)` that lies below `x`, or above it. With `a` = 0 all of it lies below."""
    dtype, a, x = a.dtype, a.to(float64), x.to(float64)
    is_usual, is_low = (a > 0) & (a < _HUGE) & (x > 0) & (x < math.inf), x < a + 1
    sums = b.select(is_low, _series(b, a, x, is_usual & is_low), _fraction(b, a, x, is_usual & ~is_low))
    part = _prefix(b, a, x) * sums
    if upper:
        result = b.select(is_low, b.select(a < 0.5, _small_tail(b, a, x), 1 - part), part)
    else:
        result = b.select(is_low, b.select(part > 1, 1, part), 1 - part)
    with b.when((a >= _HUGE).any(), [result]) as block:  # Wilson and Hilferty's approximation
        root = expm1(b, log1p(b, (x - a) / a) / 3)
        deviation = (root + 1 / (a * 9)) * b.intrinsic("sqrt", a * 4.5)
        block.values = [
            b.select(a >= _HUGE, b.libm("erfc", deviation if upper else -deviation) * 0.5, result)
        ]
    is_none, is_all = x.equals(0) | a.equals(math.inf), x.equals(math.inf) | a.equals(0)
    result = b.select(is_none, float(upper), b.select(is_all, float(not upper), block.values[0]))
    return b.select((a >= 0) & (x >= 0) & ~(is_none & is_all), result, math.nan).to(dtype)
