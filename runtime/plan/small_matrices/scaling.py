"""Sums of products in float64, of entries that are first scaled by a power of two so that no length overflows."""

from __future__ import annotations

from collections.abc import Sequence

from ...dtypes import float64
from ..registers import Emitter, R
from . import pivots
from .group import Matrix

# Of the greatest entry: fourth powers stay finite, and the squares of small entries do not vanish.
SCALE = 2.0**200
_LEAST_NORMAL_BITS, _EXPONENT_BITS = 1 << 52, 0x7FF << 52


def scaled(k: Emitter[R], a: Matrix[R]) -> tuple[Matrix[R], R]:
    """`a / power * SCALE`, and that power of two. It is infinite if an entry is not finite."""
    a = [[entry.to(float64) for entry in row] for row in a]
    merits = [pivots.merit(k, entry) for row in a for entry in row]
    greatest = merits[0].like(_LEAST_NORMAL_BITS)
    for merit in merits:
        greatest = k.intrinsic("smax", greatest, merit)
    power = (greatest & _EXPONENT_BITS).bits_as(float64)
    return [[entry / power * SCALE for entry in row] for row in a], power


def unscaled(value: R, power: R) -> R:
    return value * (1 / SCALE) * power


def inner(k: Emitter[R], x: Sequence[R], y: Sequence[R]) -> R:
    total = x[0] * y[0]
    for a, b in zip(x[1:], y[1:]):
        total = k.fma(a, b, total)
    return total
