"""Brings a matrix product into a form that suits `contract`."""

from __future__ import annotations

from dataclasses import replace

from ...dtypes import bfloat16, computed
from ...ir.symbolic import known, same
from ...ops.arithmetic import add
from ...plan.loops import Fused, Reducer
from ...plan.plan import Plan
from ...plan.views import View, chunks, typical
from .contraction import contract, has_small_tiles, rearranged
from .loops import combine_blocks
from .tiles import DEPTH

_MOST_TRANSPOSED = 1 << 22  # elements of a matrix times a column. A larger one is bound by memory.
_LEAST_WIDENED_COLUMNS = 64
_CROWDING_PITCH, _LEAST_CROWDED_DEPTH = 2048, DEPTH  # bytes; terms
_IN_ORDER = Reducer(add.formula, lambda dtype: -0.0)


def matmul(plan: Plan, out: View, x: View, y: View) -> None:
    """`out = x @ y`, for operands with equal batch axes. The rows of `out` are dense."""
    if _runs_down_columns(out, x):
        out, x, y = out.swapped_last(), y.swapped_last(), x.swapped_last()
    if _is_faster_transposed(plan, out, x):
        transposed = plan.empty(out.swapped_last().shape, out.dtype)
        matmul(plan, transposed, y.swapped_last(), x.swapped_last())
        return plan.copy(out, transposed.swapped_last())
    if _is_long_sum(plan, out, x):
        return _contract_by_blocks(plan, out, *_readable(plan, x, y))
    contract(plan, out, *_readable(plan, x, y), len(out.shape) - 2, in_pairs=_in_pairs(plan, x))


def matmul_and_loop(plan: Plan, out: View, x: View, y: View, fused: Fused) -> bool:
    """Runs `fused` on each tile of `x @ y` as it is finished, in the place of loading `out`."""
    if out.dtype.is_complex or _runs_down_columns(out, x) or _is_long_sum(plan, out, x):
        return False
    if _is_faster_transposed(plan, out, x):
        return False
    loop = rearranged(fused, lambda view: view.reshaped(out.shape))
    if loop is None:
        return False
    contract(plan, out, *_readable(plan, x, y), len(out.shape) - 2, loop=loop, in_pairs=_in_pairs(plan, x))
    return True


def _runs_down_columns(out: View, x: View) -> bool:
    """Whether the result is one column, so that vectors had better run along the long side.

    If the rows of `x` are dense, that takes transposing it, which pays once there are a few vectors of them.
    """
    if not (same(out.shape[-1], 1) and same(out.strides[-2], 1)):
        return False
    rows, depth = x.shape[-2:]
    is_worth_transposing = known(rows >= 32) and known(depth >= 8) and known(rows * depth <= _MOST_TRANSPOSED)
    return same(x.strides[-2], 1) or (same(x.strides[-1], 1) and is_worth_transposing)


def _is_faster_transposed(plan: Plan, out: View, x: View) -> bool:
    """Whether the columns of `x` lie so far apart that they evict each other. Only a right operand gets packed."""
    (m, n), (row, column) = out.shape[-2:], x.strides[-2:]
    is_crowded = (
        same(row, 1) and type(column) is int and column * computed(x.dtype).itemsize % _CROWDING_PITCH == 0
    )
    is_large = known(m > n) and known(m > 1) and known(x.shape[-1] >= _LEAST_CROWDED_DEPTH)
    return is_crowded and is_large and has_small_tiles(plan.target) and not x.dtype.is_complex


def _in_pairs(plan: Plan, x: View) -> bool:
    """Whether the processor's dot product takes the terms two at a time. No size or stride has a say in that."""
    return x.dtype is bfloat16 and plan.target.multiplies_bfloat16


def _readable(plan: Plan, x: View, y: View) -> tuple[View, View]:
    if _in_pairs(plan, x) and not (same(x.strides[-1], 1) or same(x.shape[-1], 1)):
        x = plan.copied(x)
    elif x.dtype.is_half and not _in_pairs(plan, x) and typical(y.shape[-1:])[0] >= _LEAST_WIDENED_COLUMNS:
        x = _widened(plan, x)
    if not any(same(number, 1) for number in (*y.strides[-2:], y.shape[-1])):
        y = plan.copied(y)
    return replace(x, shape=(*x.shape, y.shape[-1]), strides=(*x.strides, 0)), y


def _widened(plan: Plan, x: View) -> View:
    """A float32 copy with the same axis dense. Otherwise each panel of the result would convert `x` again."""
    if same(x.strides[-2], 1) and not same(x.strides[-1], 1):
        return _widened(plan, x.swapped_last()).swapped_last()
    wide = plan.empty(x.shape, computed(x.dtype))
    plan.copy(wide, x)
    return wide


def _is_long_sum(plan: Plan, out: View, x: View) -> bool:
    """A small result of many terms, such as a weight's gradient over a large batch."""
    fixed = plan.exact_sizes and all(type(size) is int for size in (*out.shape, x.shape[-1]))
    return (
        fixed and len(out.shape) == 2 and bool(x.shape[-1] > 4 * DEPTH and 0 < out.size <= DEPTH * DEPTH // 2)
    )


def _contract_by_blocks(plan: Plan, out: View, x: View, y: View) -> None:
    """Each block of the sum is work of its own, which reads its terms once and can be tiled by rows."""
    m, depth, n = x.shape
    blocks = chunks(depth, DEPTH)
    partials = plan.empty((blocks, m, n), computed(out.dtype))
    x = replace(x, shape=(blocks, m, DEPTH, n), strides=(DEPTH * x.strides[1], *x.strides))
    y = replace(y, shape=(blocks, DEPTH, n), strides=(DEPTH * y.strides[0], *y.strides))
    contract(plan, partials, x, y, 1, whole_depth=int(depth), in_pairs=_in_pairs(plan, x))
    combine_blocks(plan, out, partials, (1, blocks, m * n), _IN_ORDER)
