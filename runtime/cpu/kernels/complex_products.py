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
    left = plan.kept(x, "left of a complex product", lambda: _in_parts(plan, x, 1))
    right = plan.kept(y, "right of a complex product", lambda: _in_parts(plan, y, 2))
    result = _blocks(plan, out, 1)
    matmul(plan, result, left, right)
    plan.backend.op(plan, join, out, [_block(result, out, 0, column) for column in (0, 1)], {})


def _blocks(plan: Plan, model: View, rows: int) -> View:
    """A real matrix with room for `rows` by 2 blocks of the shape of `model`."""
    *batch, height, width = model.shape
    return plan.empty((*batch, rows * height, 2 * width), real_dtype(model.dtype))


def _block(matrix: View, model: View, row: int, column: int) -> View:
    height, width = model.shape[-2:]
    return matrix.windowed([*whole(model.shape[:-2]), (row * height, height, 1), (column * width, width, 1)])


def _in_parts(plan: Plan, source: View, rows: int) -> View:
    """The first `rows` of `[[re, im], [-im, re]]`."""
    matrix, fused = _blocks(plan, source, rows), Fused(source.shape)
    number = fused.load(plan.copied(source) if is_across(source.without_ones()) else source)
    parts = [fused.apply(op, [number], matrix.dtype) for op in (cast, imag)]
    if rows == 2:
        parts += [fused.apply(negative, [parts[1]], matrix.dtype), parts[0]]
    fused.stores += [(part, _block(matrix, source, *divmod(at, 2))) for at, part in enumerate(parts)]
    plan.loop(fused)
    return matrix
