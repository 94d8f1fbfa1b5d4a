"""Applies an op's gradient rule. The tape, captured graphs and `_C_ops` all come through here."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..dtypes import DType
from ..ir.symbolic import Shape
from .arithmetic import conjugate
from .movement import expand, reshape
from .op import Op, Operand, OperandT
from .reductions import sum_to


def pull_back(
    op: Op,
    index: int,
    grad: OperandT | tuple[OperandT, ...],
    kept: Sequence[Operand | None],
    shapes: Sequence[Shape],
    dtypes: Sequence[DType] | None,
    attrs: Mapping[str, object],
    create_graph: bool = False,
) -> OperandT:
    """The gradient of operand `index`. `kept` holds the operands that its rule reads, then the results.

    For an op with several results, `grad` has a gradient for each.
    """
    rule = op.rule(index)
    assert rule is not None
    if op.holomorphic and not isinstance(grad, tuple) and grad.dtype.is_complex:
        result = conjugate(rule.call(conjugate(grad), index, kept, shapes, dtypes, attrs))
    else:
        result = rule.call(grad, index, kept, shapes, dtypes, attrs)
    if not result._has_shape(shapes[index]):
        return sum_to(result, shapes[index])
    if create_graph and not op.bilinear and (op is expand or sum(map(bool, shapes)) > 1):
        # With open sizes there could be a sum here. A node in its place makes the next order add in the same groups,
        # as a product does by itself.
        return reshape(result, shape=shapes[index])
    return result
