"""QR factors of small matrices, by Householder's reflections in float64. The signs are those that LAPACK gives."""

from __future__ import annotations

import functools
import operator
from typing import NamedTuple

from ....dtypes import float64
from ...assembly import Lanes
from ...kernel import CpuKernel
from .groups import Group, GroupOptions, Matrix
from .scaling import inner, scaled, unscaled


class _Reflection(NamedTuple):
    """`eye - weight * outer(normal, normal)`, on the last entries of a column."""

    normal: list[Lanes]
    weight: Lanes

    def apply(self, k: CpuKernel, column: list[Lanes]) -> None:
        part = column[-len(self.normal) :]
        pull, is_idle = -(inner(self.normal, part) * self.weight), self.weight.equals(0)
        column[-len(part) :] = [k.select(is_idle, x, k.fma(pull, n, x)) for n, x in zip(self.normal, part)]


def _reflection(k: CpuKernel, entries: list[Lanes]) -> tuple[_Reflection, Lanes]:
    """The one that leaves zeros after the first entry, and what that becomes. It is idle if they are zeros already."""
    is_idle = functools.reduce(operator.and_, [entry.equals(0) for entry in entries[1:]])
    (x,), power = scaled(k, [entries])
    first = k.intrinsic("copysign", k.intrinsic("sqrt", inner(x, x)), -x[0])
    normal = [first.like(1), *(entry / (x[0] - first) for entry in x[1:])]
    weight = k.select(is_idle, 0, (first - x[0]) / first)
    return _Reflection(normal, weight), k.select(is_idle, entries[0], unscaled(first, power))


def factors(k: CpuKernel, columns: Matrix, kept: int) -> tuple[Matrix, Matrix]:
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


def qr(k: CpuKernel, options: GroupOptions, kept: int) -> None:
    group = Group(k, options)
    with group.each():
        q, r = factors(k, list(map(list, zip(*group.matrix()))), kept)
        group.store_columns(1, q)
        group.store_columns(2, r)
