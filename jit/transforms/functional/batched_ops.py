"""One op for many examples, by the `batch` entry of its record. The examples lie along the first axis."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from oarlock.runtime.ir.symbolic import Shape, Size
from oarlock.runtime.ops import movement
from oarlock.runtime.ops.batching import Examples, moved, parted
from oarlock.runtime.ops.movement import Span, reshape
from oarlock.runtime.ops.op import Batching, Op, Operand

Attrs = Mapping[str, Any]


def batched(
    op: Op, operands: Sequence[Examples], attrs: Attrs, shape: Shape, goes_last: bool = False
) -> Sequence[Operand] | None:
    """`shape` is that of one example's first result. None means that the op has no rule for these operands.

    With `goes_last`, the work is done with the examples along the last axis, where they fill the vector lanes.
    """
    count, rule = operands[0].count, op.batch
    if rule in (Batching.ELEMENTWISE, Batching.AXES):
        if rule is Batching.AXES:
            operands = [Examples(x.stacked, True, count) for x in operands]
        elif op.emit is None or op.fault:  # its first operand alone may decide the shape
            operands = [Examples(operands[0].stacked, True, count), *operands[1:]]
        if goes_last:
            return [moved(op(*map(_trailing, operands), **_with_last_axis(attrs, count)), len(shape), 0)]
        broadcasts = rule is Batching.ELEMENTWISE or op is movement.expand
        tensors = [_aligned(x, len(shape)) if broadcasts else x.tensor for x in operands]
        return [op(*tensors, **_with_first_axis(attrs, count))]
    if rule is Batching.LEADING:
        tensors = [x.stacked for x in operands]
        return tensors[0]._apply_all(op, *tensors, **attrs)
    if rule is Batching.IMAGES:
        return [parted(op(*(x.merged() for x in operands), **attrs), count, shape[0])]
    result = rule(*operands, **attrs) if callable(rule) else None
    return None if result is None else [result]


def _aligned(x: Examples, rank: int) -> Operand:
    missing = rank - len(x.shape)
    return reshape(x.tensor, shape=(x.count, *[1] * missing, *x.shape)) if x.varies and missing else x.tensor


def _trailing(x: Examples) -> Operand:
    if x.varies:
        return moved(x.tensor, 0, len(x.shape))
    return reshape(x.tensor, shape=(*x.shape, 1)) if x.shape else x.tensor


def _with_first_axis(attrs: Attrs, count: Size) -> Attrs:
    changes = {
        "axis": lambda axis: axis + 1,
        "axes": lambda axes: (axes[0] + 1, axes[1] + 1),
        "perm": lambda perm: (0, *(axis + 1 for axis in perm)),
        "shape": lambda shape: (count, *shape),
        "window": lambda window: (Span(0, count), *window),
    }
    return {name: changes[name](item) if name in changes else item for name, item in attrs.items()}


def _with_last_axis(attrs: Attrs, count: Size) -> Attrs:
    changes = {
        "perm": lambda perm: (*perm, len(perm)),
        "shape": lambda shape: (*shape, count),
        "window": lambda window: (*window, Span(0, count)),
    }
    return {name: changes[name](item) if name in changes else item for name, item in attrs.items()}
