"""Factors, systems and determinants of small matrices, in straight-line code."""

from __future__ import annotations

import functools
import operator

from ...dtypes import int64
from ..registers import Emitter, R
from . import pivots
from .group import Group, Matrix

Exchanges = list[tuple[int, int, R]]  # two rows, and the lanes in which they were exchanged


def _factorise(k: Emitter[R], a: Matrix[R]) -> Exchanges[R]:
    """Overwrites `a` with its LU factors."""
    lines, exchanges = range(len(a)), []
    for j in lines[:-1]:
        best = pivots.merit(k, a[j][j])
        chosen = best.like(j)
        for i in lines[j + 1 :]:
            merit = pivots.merit(k, a[i][j])
            is_better = merit > best
            best, chosen = k.select(is_better, merit, best), k.select(is_better, i, chosen)
        for i in lines[j + 1 :]:
            exchanges.append((j, i, is_chosen := chosen.equals(i)))
            for column in lines:
                a[j][column], a[i][column] = pivots.exchanged(k, is_chosen, a[j][column], a[i][column])
        divisor = pivots.divisor(k, a[j][j])
        for row in a[j + 1 :]:
            row[j] = row[j] / divisor
            row[j + 1 :] = [entry - row[j] * above for entry, above in zip(row[j + 1 :], a[j][j + 1 :])]
    return exchanges


def _substitute(k: Emitter[R], a: Matrix[R], x: list[R], upper: bool, unit: bool) -> None:
    order = range(len(x))[:: -1 if upper else 1]
    for done, i in enumerate(order):
        for j in order[:done]:
            x[i] = k.fma(-a[i][j], x[j], x[i])
        if not unit:
            x[i] = x[i] / a[i][i]


def _refuse_zero_pivots(k: Emitter[R], a: Matrix[R]) -> None:
    k.fault(functools.reduce(operator.or_, [row[i].equals(0) for i, row in enumerate(a)]))


def solve(group: Group[R], transposed: bool) -> None:
    k = group.k
    a = group.matrix()
    exchanges = [(i, j, group.for_sides(test)) for i, j, test in _factorise(k, a)]
    _refuse_zero_pivots(k, a)
    a = [[group.for_sides(entry) for entry in row] for row in (zip(*a) if transposed else a)]

    def solved(x: list[R]) -> list[R]:
        for i, j, test in () if transposed else exchanges:
            x[i], x[j] = pivots.exchanged(k, test, x[i], x[j])
        _substitute(k, a, x, upper=False, unit=not transposed)
        _substitute(k, a, x, upper=True, unit=transposed)
        for i, j, test in reversed(exchanges) if transposed else ():
            x[i], x[j] = pivots.exchanged(k, test, x[i], x[j])
        return x

    group.solve_each_side(solved)


def solve_lower(group: Group[R], unit: bool) -> None:
    k = group.k
    a = group.matrix(only_lower=True)
    if not unit:
        _refuse_zero_pivots(k, a)
    a = [[group.for_sides(entry) for entry in row] for row in a]

    def solved(x: list[R]) -> list[R]:
        _substitute(k, a, x, upper=False, unit=unit)
        return x

    group.solve_each_side(solved)


def _determinant(k: Emitter[R], a: Matrix[R], sign: R, as_logarithm: bool = False) -> list[R]:
    for _, _, test in _factorise(k, a):
        sign = k.select(test, -sign, sign)
    product = pivots.start_product(sign)
    for i, row in enumerate(a):
        product = pivots.times(k, product, row[i])
    return [result.to(sign.dtype) for result in pivots.determinant(k, product, as_logarithm)]


def determinant(group: Group[R], as_logarithm: bool) -> None:
    k = group.k
    a = group.matrix()
    group.store_columns(1, [_determinant(k, a, a[0][0].like(1), as_logarithm)])


def cofactors(group: Group[R]) -> None:
    """Each is a determinant of its own, so a singular matrix needs no special care. One that is not finite gets NaN."""
    k, size = group.k, group.rows
    one_or_nan = functools.reduce(operator.add, [entry * 0 for row in group.matrix() for entry in row]) + 1
    with k.loop(0, size * size) as entry:
        i, j = k.index(entry.index) // size, k.index(entry.index) % size
        rows, columns = ([(skipped <= at).to(int64) + at for at in range(size - 1)] for skipped in (i, j))
        minor = [group.load(0, [(row, column) for column in columns]) for row in rows]
        sign = k.select(((i + j) & 1).equals(0), one_or_nan, -one_or_nan)
        group.store([(i, j)], _determinant(k, minor, sign))


def cholesky(group: Group[R]) -> None:
    k = group.k
    a = group.matrix(only_lower=True)
    for j in group.lines:
        for row in a[j:]:
            for earlier in range(j):
                row[j] = k.fma(-row[earlier], a[j][earlier], row[j])
        k.fault(a[j][j] <= 0)
        a[j][j] = k.intrinsic("sqrt", a[j][j])
        for row in a[j + 1 :]:
            row[j] = row[j] / a[j][j]
    places = [(i, j) for i in group.lines for j in group.lines]
    group.store(places, [a[i][j] if j <= i else a[0][0].like(0) for i, j in places])
