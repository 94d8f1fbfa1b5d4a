"""Chooses between the unrolled and the blocked code, and lays out the memory that the blocked code works in."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ....ir.symbolic import Size, known, same
from ....ir.types import TensorType
from ....ops.arithmetic import cast
from ....plan.plan import Plan
from ....plan.small_matrices import plans as small
from ....plan.views import View, chunks, coalesce
from . import PANEL, blocked

_CACHE_LINE = 64


def _count(x: View) -> Size:
    return math.prod(x.shape[:-2])


def _work(plan: Plan, a: View, sides: Size) -> Size:
    """Of substituting this many right sides, with the overhead of each row."""
    size = a.shape[-1]
    return _count(a) * size * (size * chunks(sides, plan.target.lanes(a.dtype)) + 32)


def _padded_copy(plan: Plan, x: View, columns: Size, spare_rows: int = 0) -> View:
    """A copy with room for `columns` in a row. That is an odd number of cache lines, so a column uses every set."""
    line, (*batch, rows, _) = _CACHE_LINE // x.dtype.itemsize, x.shape
    room = plan.empty((*batch, rows + spare_rows, (chunks(columns, line) // 2 * 2 + 1) * line), x.dtype)
    copy = room.windowed([(0, size, 1) for size in x.shape])
    plan.copy(copy, x)
    return copy


def _lu(plan: Plan, a: View) -> View:
    """A graph factorises a matrix once, for all its systems and their gradients. This step never faults."""
    size = a.shape[-1]

    def factorise() -> View:
        lu = _padded_copy(plan, a, chunks(size + 1, PANEL) * PANEL, spare_rows=1)
        plan.launch(
            blocked.factorise, (a.dtype,), [lu], [size, lu.strides[-2]], _count(a), _work(plan, a, size)
        )
        return lu

    return plan.kept(a, "lu", factorise)


def is_square(types: Sequence[TensorType]) -> bool:
    return same(*types[0].shape[-2:])  # `==` would add a node where the sizes may not be computed yet


def lu(plan: Plan, factors: View, order: View, a: View) -> None:
    found, size = _lu(plan, a), a.shape[-1]
    plan.copy(factors, found)
    origins = found.windowed([*((0, count, 1) for count in a.shape[:-2]), size, (0, size, 1)])
    plan.backend.op(plan, cast, order, [origins], {"dtype": order.dtype})


def solve(plan: Plan, out: View, a: View, b: View | None = None, *, transposed: bool = False) -> None:
    """Without `b`, the inverse."""
    given, sides = [] if b is None else [b], out.shape[-1]
    if small.fits(a.shape):
        return small.solve(plan, out, a, b, transposed=transposed)
    lu, given = _lu(plan, a), [plan.copied(view) if transposed else plan.dense(view) for view in given]
    options, sizes = (a.dtype, transposed, b is not None), [a.shape[-1], lu.strides[-2], sides]
    plan.launch(blocked.solve, options, [lu, *given, out], sizes, _count(a), _work(plan, a, sides))


def triangular_solve(plan: Plan, out: View, a: View, b: View, *, upper: bool, unit: bool) -> None:
    if small.fits(a.shape):
        return small.triangular_solve(plan, out, a, b, upper=upper, unit=unit)
    size, sides = b.shape[-2:]
    plan.copy(out, b)
    if not same(a.strides[-1], 1) and known(size > 512) and known(sides > 128):
        a = _padded_copy(plan, a, size)  # each panel of right sides reads all of it, row by row
    if upper:
        a, out = small.reversed_along(a, (-2, -1)), small.reversed_along(out, (-2,))
    batch, (of_a, of_out) = coalesce(a.shape[:-2], [a.strides[:-2], out.strides[:-2]])
    sizes = [size, sides, *batch, *of_a, *a.strides[-2:], *of_out, *out.strides[-2:]]
    plan.launch(
        blocked.solve_lower, (a.dtype, len(batch), unit), [a, out], sizes, _count(a), _work(plan, a, sides)
    )


def determinant(plan: Plan, out: View, x: View, *, as_logarithm: bool) -> None:
    size, count = x.shape[-1], _count(x)
    if small.fits(x.shape):
        return small.determinant(plan, out, x, as_logarithm=as_logarithm)
    lu = _lu(plan, x)
    sizes = [size, lu.strides[-2], count]
    plan.launch(blocked.determinant, (x.dtype, as_logarithm), [lu, out], sizes, count, 16 * count * size)


def cholesky(plan: Plan, out: View, x: View) -> None:
    size = x.shape[-1]
    if small.fits(x.shape):
        return small.cholesky(plan, out, x)
    upper = _padded_copy(
        plan, x.swapped_last(), chunks(size, blocked.CHOLESKY_BLOCK) * blocked.CHOLESKY_BLOCK
    )
    plan.launch(
        blocked.cholesky, (x.dtype,), [upper], [size, upper.strides[-2]], _count(x), _work(plan, x, size)
    )
    plan.copy(out, upper.swapped_last())
