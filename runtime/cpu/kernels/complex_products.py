"""The product of complex matrices, as one real product of twice the rows and twice the columns.

That has the four sums of the products of the parts, and reads the parts where they lie.
"""

from __future__ import annotations

import math
from dataclasses import replace

from ...dtypes import real_dtype
from ...ir.symbolic import same
from ...plan.plan import Plan
from ...plan.views import View, typical
from ...schedule.complex_products import join_sums
from .contraction import contract


def complex_matmul(plan: Plan, out: View, x: View, y: View) -> None:
    if not _has_dense_rows(y) and math.prod(typical(y.shape)) > math.prod(typical(x.shape)) + math.prod(
        typical(out.shape)
    ):
        # The factors commute exactly, so it is the smaller one that is copied.
        transposed = plan.empty(out.swapped_last().shape, out.dtype)
        _multiply(plan, transposed, y.swapped_last(), x.swapped_last())
        return plan.copy(out, transposed.swapped_last())
    _multiply(plan, out, x, y)


def _has_dense_rows(view: View) -> bool:
    return same(view.strides[-1], 1) or same(view.shape[-1], 1)


def _multiply(plan: Plan, out: View, x: View, y: View) -> None:
    right = y if _has_dense_rows(y) else plan.kept(y, "dense", lambda: plan.copied(y))
    (*batch, m, n), depth, real = out.shape, x.shape[-1], real_dtype(out.dtype)
    x_strides, y_strides = ([2 * stride for stride in view.strides] for view in (x, right))
    sums = plan.empty((*batch, m, 2, 2 * n), real)
    contract(
        plan,
        sums,
        replace(x, shape=(*batch, m, 2, depth, 2 * n), strides=(*x_strides[:-1], 1, x_strides[-1], 0)),
        replace(right, shape=(*batch, depth, 2 * n), strides=(*y_strides[:-1], 1)),
        len(batch),
    )
    join_sums(plan, out, sums)
