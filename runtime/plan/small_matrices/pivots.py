"""Choosing the pivots of an LU factorisation, and multiplying them into a determinant."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...dtypes import float64, int32, int64
from .. import formulas
from ..registers import Emitter, R

_REACH, _STEP = 2.0**400, 600  # a number beyond the reach, either way, is scaled by two to the step
_MOST_STEPS = 3  # take any number within the reach out of float64's range


def merit(k: Emitter[R], candidate: R) -> R:
    """An integer that grows with the magnitude. The first greatest is the pivot, so a NaN is never passed over."""
    return k.intrinsic("fabs", candidate).bits_as(int64 if candidate.dtype is float64 else int32)


def exchanged(k: Emitter[R], test: R, a: R, b: R) -> tuple[R, R]:
    return k.select(test, b, a), k.select(test, a, b)


def divisor(k: Emitter[R], pivot: R) -> R:
    """Below a pivot of zero there are only zeros, which stay."""
    return k.select(pivot.equals(0), 1, pivot)


def start_product(sign: R) -> list[R]:
    """A product is a float64 and a count of scaling steps, so that it cannot overflow on the way."""
    number = sign.to(float64)
    return [number, number.like(0)]


def times(k: Emitter[R], product: Sequence[R], pivot: R) -> list[R]:
    factor, steps = _within_reach(k, pivot.to(float64), product[1])
    return _within_reach(k, product[0] * factor, steps)


def _within_reach(k: Emitter[R], number: R, steps: R) -> list[R]:
    size = k.intrinsic("fabs", number)
    is_large, is_small = size > _REACH, size < 1 / _REACH
    return [
        number * _scale(k, number, is_small, is_large),
        k.select(is_large, steps + 1, k.select(is_small, steps - 1, steps)),
    ]


def _scale(k: Emitter[R], model: R, up: R, down: R) -> R:
    return k.select(up, 2.0**_STEP, k.select(down, 2.0**-_STEP, model.like(1)))


def determinant(k: Emitter[R], product: Sequence[R], as_logarithm: bool) -> list[R]:
    """The product; or its sign, and the logarithm of its magnitude."""
    number, steps = product
    if as_logarithm:
        sign = k.select(number < 0, -1, k.select(number.equals(0), 0, number.like(1)))
        return [sign, k.fma(steps, _STEP * math.log(2), formulas.log(k, k.intrinsic("fabs", number)))]
    for done in range(_MOST_STEPS):
        number = number * _scale(k, number, steps > done, steps < -done)
    return [number + 0.0]  # a singular matrix has no sign
