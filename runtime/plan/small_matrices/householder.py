"""QR factors of small matrices, by Householder's reflections in float64. The signs are those that LAPACK gives."""

from __future__ import annotations

import functools
import operator
from typing import Generic, NamedTuple

from ...dtypes import float64
from ..registers import Emitter, R
from .group import Group, Matrix
from .scaling import inner, scaled, unscaled


class _Reflection(NamedTuple, Generic[R]):
    """`eye - weight * outer(normal, normal)`, on the last entries of a column."""

    normal: list[R]
    weight: R

    def apply(self, k: Emitter[R], column: list[R]) -> None:
        part = column[-len(self.normal) :]
        pull, is_idle = -(inner(k, self.normal, part) * self.weight), self.weight.equals(0)
        column[-len(part) :] = [k.select(is_idle, x, k.fma(pull, n, x)) for n, x in zip(self.normal, part)]


def _reflection(k: Emitter[R], entries: list[R]) -> tuple[_Reflection[R], R]:
    """The one that leaves zeros after the first entry, and what that becomes. It is idle if they are zeros already."""
    is_idle = functools.reduce(operator.and_, [entry.equals(0) for entry in entries[1:]])
    (x,), power = scaled(k, [entries])
    first = k.intrinsic("copysign", k.intrinsic("sqrt", inner(k, x, x)), -x[0])
    normal = [first.like(1), *(entry / (x[0] - first) for entry in x[1:])]
    weight = k.select(is_idle, 0, (first - x[0]) / first)
    return _Reflection(normal, weight), k.select(is_idle, entries[0], unscaled(first, power))


def factors(k: Emitter[R], columns: Matrix[R], kept: int) -> tuple[Matrix[R], Matrix[R]]:
    """The first `kept` columns of Q, and the columns of as many rows of R."""
    r = [[entry.to(float64) for entry in column] for column in columns]
    rows, zero, reflections = len(r[0]), r[0][0].like(0), []
    for j in range(min(rows - 1, len(r))):
        reflection, r[j][j] = _reflection(k, r[j][j:])
        r[j][j + 1 :] = [zero] * (rows - j - 1)
        for column in r[j + 1 :]:
            reflection.apply(k, column)
        reflections.append(reflection)
    q = [[zero.like(i == j) for i in range(rows)] for j in range(kept)]
    for j, column in enumerate(q):
        for reflection in reversed(reflections[: j + 1]):
            reflection.apply(k, column)
    return q, [column[:kept] for column in r]


def qr(group: Group[R], kept: int) -> None:
    k = group.k
    q, r = factors(k, list(map(list, zip(*group.matrix()))), kept)
    group.store_columns(1, q)
    group.store_columns(2, r)
