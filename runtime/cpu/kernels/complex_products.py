"""The product of complex matrices, as one real product of twice the depth and twice the columns."""

from __future__ import annotations

from ...dtypes import real_dtype
from ...ops.arithmetic import cast, negative
from ...ops.complex_parts import imag, join
from ...ops.movement import whole
from ...plan.loops import Fused
from ...plan.plan import Plan
from ...plan.views import View
from ...schedule.writing import is_across
from .matmul import matmul


def complex_matmul(plan: Plan, out: View, x: View, y: View) -> None:
    """`[re(x), im(x)] @ [[re(y), im(y)], [-im(y), re(y)]]` is `[re(out), im(out)]`."""
    *batch, m, n = out.shape
    depth, dtype = x.shape[-1], real_dtype(out.dtype)
    left, right, result = (
        plan.empty((*batch, *shape), dtype) for shape in ((m, 2 * depth), (2 * depth, 2 * n), (m, 2 * n))
    )

    def block(matrix: View, like: View, row: int, column: int) -> View:
        rows, columns = like.shape[-2:]
        return matrix.windowed([*whole(tuple(batch)), (row * rows, rows, 1), (column * columns, columns, 1)])

    def split(source: View) -> tuple[Fused, int, int]:
        fused = Fused(source.shape)
        number = fused.load(source)
        return fused, fused.apply(cast, [number], dtype), fused.apply(imag, [number], dtype)

    fused, real, imaginary = split(_along_rows(plan, x))
    fused.stores += [(real, block(left, x, 0, 0)), (imaginary, block(left, x, 0, 1))]
    plan.loop(fused)
    fused, real, imaginary = split(_along_rows(plan, y))
    parts = [real, imaginary, fused.apply(negative, [imaginary], dtype), real]
    fused.stores += [(part, block(right, y, *divmod(at, 2))) for at, part in enumerate(parts)]
    plan.loop(fused)
    matmul(plan, result, left, right)
    plan.backend.op(plan, join, out, [block(result, out, 0, 0), block(result, out, 0, 1)], {})


def _along_rows(plan: Plan, matrix: View) -> View:
    """A transposing copy is quicker than reading element by element."""
    return plan.copied(matrix) if is_across(matrix.without_ones()) else matrix
