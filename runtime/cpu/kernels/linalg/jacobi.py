"""Eigenvalues and singular values of small matrices, by Jacobi's rotations in float64, with vectors across the batch.

A matrix that has converged is turned by an angle of zero while the others go on, so they change none of its bits.
"""

from __future__ import annotations

import functools
import itertools
import operator
import sys
from collections.abc import Callable

from ....dtypes import bool_
from ...assembly import Lanes
from ...kernel import CpuKernel
from . import pivots
from .groups import Group, GroupOptions, Matrix
from .scaling import SCALE, inner, scaled, unscaled

_MOST_SWEEPS = 40  # a handful is usual
_EPSILON = sys.float_info.epsilon


def _rotation(k: CpuKernel, p: Lanes, q: Lanes, off: Lanes, is_due: Lanes) -> tuple[Lanes, Lanes]:
    """The tangent and cosine of the least angle that makes `[[p, off], [off, q]]` diagonal."""
    gap = (q - p) * 0.5
    root = k.intrinsic("sqrt", k.fma(gap, gap, off * off))
    tangent = k.select(is_due, off / (gap + k.select(gap < 0, -root, root)), 0)
    return tangent, 1 / k.intrinsic("sqrt", k.fma(tangent, tangent, 1))


def _turned(k: CpuKernel, x: Lanes, y: Lanes, tangent: Lanes, cosine: Lanes) -> tuple[Lanes, Lanes]:
    return k.fma(-tangent, y, x) * cosine, k.fma(tangent, x, y) * cosine


def _converged(k: CpuKernel, a: Matrix, sweep: Callable[[Matrix], list[Lanes]]) -> Matrix:
    """Repeats `sweep`, which changes a matrix and gives the lanes that each rotation turned, until it turns none."""

    def shaped(entries: list[Lanes]) -> Matrix:
        rest = iter(entries)
        return [[next(rest) for _ in row] for row in a]

    with k.loop(0, _MOST_SWEEPS, 1, [k.constant(True, bool_), *itertools.chain(*a)]) as loop:
        with k.when(loop.values[0], loop.values) as turn:
            turned = sweep(b := shaped(turn.values[1:]))
            goes_on = functools.reduce(operator.or_, turned, k.constant(False, bool_, a[0][0].width))
            turn.values = [goes_on.any(), *itertools.chain(*b)]
        loop.values = turn.values
    k.fault(loop.values[0])
    return shaped(loop.values[1:])


def _store_sorted(k: CpuKernel, group: Group, values: list[Lanes], power: Lanes, descending: bool) -> None:
    for end in reversed(range(len(values))):
        for at in range(end):
            low, high = values[at : at + 2]
            values[at : at + 2] = pivots.exchanged(k, high < low, low, high)
    results = [unscaled(value, power) + 0.0 for value in values[:: -1 if descending else 1]]
    group.store([(at, 0) for at in range(len(results))], [value.to(group.options.dtype) for value in results])


def eigenvalues(k: CpuKernel, options: GroupOptions) -> None:
    """From the lower triangle. They are all NaN if an entry of it is not finite."""
    group = Group(k, options)

    def sweep(a: Matrix) -> list[Lanes]:
        turned = []
        for p, q in itertools.combinations(group.lines, 2):
            off, diagonal = a[q][p], k.intrinsic("fabs", a[p][p] * a[q][q])
            turned.append(off * off > (diagonal + (_EPSILON * SCALE) ** 2) * _EPSILON**2)
            tangent, cosine = _rotation(k, a[p][p], a[q][q], off, turned[-1])
            a[p][p], a[q][q] = k.fma(-tangent, off, a[p][p]), k.fma(tangent, off, a[q][q])
            a[q][p] = k.select(turned[-1], 0, off)
            for r in group.lines:
                if r not in (p, q):
                    (i, j), (m, n) = ((max(r, s), min(r, s)) for s in (p, q))
                    a[i][j], a[m][n] = _turned(k, a[i][j], a[m][n], tangent, cosine)
        return turned

    with group.each():
        a, power = scaled(k, group.matrix(only_lower=True))
        _store_sorted(k, group, [row[-1] for row in _converged(k, a, sweep)], power, descending=False)


def singular_values(k: CpuKernel, options: GroupOptions) -> None:
    """Turns pairs of rows until all are orthogonal, so there must be no more rows than columns."""
    group = Group(k, options)

    def sweep(a: Matrix) -> list[Lanes]:
        turned = []
        for x, y in itertools.combinations(a, 2):
            p, q, off = inner(x, x), inner(y, y), inner(x, y)
            turned.append(off * off > k.fma(p * q, (len(x) * _EPSILON) ** 2, (_EPSILON * SCALE) ** 4))
            tangent, cosine = _rotation(k, p, q, off, turned[-1])
            for at, pair in enumerate(zip(x, y)):
                x[at], y[at] = _turned(k, *pair, tangent, cosine)
        return turned

    with group.each():
        a, power = scaled(k, group.matrix())
        k.fault(power > sys.float_info.max)
        lengths = [k.intrinsic("sqrt", inner(row, row)) for row in _converged(k, a, sweep)]
        _store_sorted(k, group, lengths, power, descending=True)
