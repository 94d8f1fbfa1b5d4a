"""Each op's `OpKernels.plan` for matrices that are small."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from ...ir.symbolic import Shape
from ...ir.types import TensorType
from ..plan import Plan
from ..views import View, dense_strides
from . import MOST_ROWS, householder, jacobi, unrolled


def fits(shape: Shape, most: int = MOST_ROWS) -> bool:
    return all(type(size) is int and 0 < size <= most for size in shape[-2:])


def is_small(types: Sequence[TensorType], most: int = MOST_ROWS) -> bool:
    return fits(types[0].shape, most)


def solve(plan: Plan, out: View, a: View, b: View | None = None, *, transposed: bool = False) -> None:
    """Without `b`, the inverse."""
    views = [a, out] if b is None else [a, b, out]
    plan.backend.each_matrix(plan, unrolled.solve, views, out.shape[-1], transposed)


def reversed_along(x: View, axes: tuple[int, ...]) -> View:
    """`axes` count from the end."""
    spans = [(n - 1, n, -1) if at in axes else (0, n, 1) for at, n in enumerate(x.shape, -len(x.shape))]
    return x.windowed(spans)


def triangular_solve(plan: Plan, out: View, a: View, b: View, *, upper: bool, unit: bool) -> None:
    if upper:
        a, b, out = reversed_along(a, (-2, -1)), reversed_along(b, (-2,)), reversed_along(out, (-2,))
    plan.backend.each_matrix(plan, unrolled.solve_lower, [a, b, out], b.shape[-1], unit)


def determinant(plan: Plan, out: View, x: View, *, as_logarithm: bool) -> None:
    batch = x.shape[:-2]
    columns = replace(
        out, shape=(*batch, 1 + as_logarithm, 1), strides=(*dense_strides(batch), math.prod(batch), 0)
    )
    plan.backend.each_matrix(plan, unrolled.determinant, [x, columns], 1, as_logarithm)


def cholesky(plan: Plan, out: View, x: View) -> None:
    plan.backend.each_matrix(plan, unrolled.cholesky, [x, out], 1)


def cofactors(plan: Plan, out: View, x: View) -> None:
    plan.backend.each_matrix(plan, unrolled.cofactors, [x, out], 1, passes=16)


def qr(plan: Plan, q: View, r: View, x: View, *, complete: bool) -> None:
    plan.backend.each_matrix(plan, householder.qr, [x, q, r], 1, q.shape[-1], passes=2)


def _as_columns(x: View) -> View:
    return replace(x, shape=(*x.shape, 1), strides=(*x.strides, 0))


def eigvalsh(plan: Plan, out: View, x: View) -> None:
    plan.backend.each_matrix(plan, jacobi.eigenvalues, [x, _as_columns(out)], 1, False, passes=8)


def eigh(plan: Plan, values: View, vectors: View, x: View) -> None:
    plan.backend.each_matrix(plan, jacobi.eigenvalues, [x, _as_columns(values), vectors], 1, True, passes=12)


def _is_tall(x: View) -> bool:
    return bool(x.shape[-2] > x.shape[-1])


def svdvals(plan: Plan, out: View, x: View) -> None:
    wide = x.swapped_last() if _is_tall(x) else x
    plan.backend.each_matrix(plan, jacobi.singular_values, [wide, _as_columns(out)], 1, False, passes=8)


def svd(plan: Plan, u: View, s: View, vh: View, x: View) -> None:
    wide, left, right = (x.swapped_last(), vh.swapped_last(), u) if _is_tall(x) else (x, u, vh.swapped_last())
    plan.backend.each_matrix(
        plan, jacobi.singular_values, [wide, _as_columns(s), left, right], 1, True, passes=16
    )
