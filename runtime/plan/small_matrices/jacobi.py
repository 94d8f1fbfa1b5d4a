"""Eigenvalues and singular values of small matrices, and their vectors, by Jacobi's rotations in float64.

A matrix that has converged is turned by an angle of zero while the others go on, so they change none of its bits.
"""

from __future__ import annotations

import functools
import itertools
import operator
import sys
from collections.abc import Callable

from ...dtypes import bool_
from ..registers import Emitter, R
from . import householder, pivots
from .group import Group, Matrix
from .scaling import SCALE, inner, scaled, unscaled

_MOST_SWEEPS = 40  # a handful is usual
_EPSILON = sys.float_info.epsilon


def _rotation(k: Emitter[R], p: R, q: R, off: R, is_due: R) -> tuple[R, R]:
    """The tangent and cosine of the least angle that makes `[[p, off], [off, q]]` diagonal."""
    gap = (q - p) * 0.5
    root = k.intrinsic("sqrt", k.fma(gap, gap, off * off))
    tangent = k.select(is_due, off / (gap + k.select(gap < 0, -root, root)), 0)
    return tangent, 1 / k.intrinsic("sqrt", k.fma(tangent, tangent, 1))


def _turned(k: Emitter[R], x: R, y: R, tangent: R, cosine: R) -> tuple[R, R]:
    return k.fma(-tangent, y, x) * cosine, k.fma(tangent, x, y) * cosine


def _converged(k: Emitter[R], a: Matrix[R], sweep: Callable[[Matrix[R]], list[R]]) -> Matrix[R]:
    """Repeats `sweep`, which changes a matrix and gives the lanes that each rotation turned, until it turns none."""

    def shaped(entries: list[R]) -> Matrix[R]:
        rest = iter(entries)
        return [[next(rest) for _ in row] for row in a]

    with k.loop(0, _MOST_SWEEPS, 1, [k.index(1).to(bool_), *itertools.chain(*a)]) as loop:
        with k.when(loop.values[0], loop.values) as turn:
            turned = sweep(b := shaped(turn.values[1:]))
            goes_on = functools.reduce(operator.or_, turned, a[0][0].like(0).to(bool_))
            turn.values = [goes_on.any(), *itertools.chain(*b)]
        loop.values = turn.values
    k.fault(loop.values[0])
    return shaped(loop.values[1:])


def _sorted(k: Emitter[R], lines: Matrix[R]) -> Matrix[R]:
    """By their first entries. The sign of a zero may depend on the number of sweeps, so it is dropped."""
    lines = [[entry + 0.0 for entry in line] for line in lines]
    for end in reversed(range(len(lines))):
        for at in range(end):
            low, high = lines[at : at + 2]
            is_reversed = high[0] < low[0]
            pairs = [pivots.exchanged(k, is_reversed, *pair) for pair in zip(low, high)]
            lines[at : at + 2] = map(list, zip(*pairs))
    return lines


def _turn_lines(k: Emitter[R], x: list[R], y: list[R], tangent: R, cosine: R) -> None:
    for at, pair in enumerate(zip(x, y)):
        x[at], y[at] = _turned(k, *pair, tangent, cosine)


def _identity(group: Group[R], model: R, is_wanted: bool) -> Matrix[R]:
    """Its rows gather the rotations. They are empty if it is not wanted."""
    return [[model.like(i == j) for j in group.lines if is_wanted] for i in group.lines]


def eigenvalues(group: Group[R], with_vectors: bool) -> None:
    """From the lower triangle. All results are NaN if an entry of it is not finite."""
    k, size = group.k, group.rows

    def sweep(both: Matrix[R]) -> list[R]:
        a, vectors, turned = both[:size], both[size:], []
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
            _turn_lines(k, vectors[p], vectors[q], tangent, cosine)
        return turned

    a, power = scaled(k, group.matrix(only_lower=True))
    both = _converged(k, a + _identity(group, power, with_vectors), sweep)
    lines = _sorted(k, [[row[-1], *vector] for row, vector in zip(both, both[size:])])
    group.store_columns(1, [[unscaled(line[0], power) for line in lines]])
    if with_vectors:
        group.store_columns(2, [[entry + power * 0 for entry in line[1:]] for line in lines])


def singular_values(group: Group[R], with_vectors: bool) -> None:
    """Turns pairs of rows until all are orthogonal, so there must be no more rows than columns."""
    k, size, length = group.k, group.rows, group.columns

    def sweep(both: Matrix[R]) -> list[R]:
        a, vectors, turned = both[:size], both[size:], []
        for i, j in itertools.combinations(group.lines, 2):
            p, q, off = inner(k, a[i], a[i]), inner(k, a[j], a[j]), inner(k, a[i], a[j])
            turned.append(off * off > k.fma(p * q, (length * _EPSILON) ** 2, (_EPSILON * SCALE) ** 4))
            tangent, cosine = _rotation(k, p, q, off, turned[-1])
            for lines in (a, vectors):
                _turn_lines(k, lines[i], lines[j], tangent, cosine)
        return turned

    a, power = scaled(k, group.matrix())
    k.fault(power > sys.float_info.max)
    both = _converged(k, a + _identity(group, power, with_vectors), sweep)
    lengths = [k.intrinsic("sqrt", inner(k, row, row)) for row in both[:size]]
    parts = zip(lengths, both[size:], both if with_vectors else [[]] * size)
    lines = _sorted(k, [[value, *left, *row] for value, left, row in parts])[::-1]
    group.store_columns(1, [[unscaled(line[0], power) for line in lines]])
    if with_vectors:
        group.store_columns(2, [line[1 : 1 + size] for line in lines])
        # Unlike a division by the lengths, this gives a row of zeros a unit vector too.
        q, r = householder.factors(k, [line[1 + size :] for line in lines], size)
        group.store_columns(3, [[k.select(r[j][j] < 0, -x, x) for x in q[j]] for j in group.lines])
