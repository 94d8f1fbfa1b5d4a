"""Applies an op's gradient rule. The tape, captured graphs and `_C_ops` all come through here."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..ir.symbolic import Shape
from .arithmetic import conjugate
from .movement import sum_to
from .op import Op, Operand


def pull_back(
    op: Op,
    index: int,
    grad: Operand,
    kept: Sequence[Operand],
    shapes: Sequence[Shape],
    dtypes: Any,
    attrs: dict[str, Any],
) -> Operand:
    """The gradient of operand `index`. `kept` holds the operands that its rule reads, then the result."""
    rule = op.rule(index)
    assert rule is not None
    if op.holomorphic and grad.dtype.is_complex:
        result = conjugate(rule.call(conjugate(grad), index, kept, shapes, dtypes, attrs))
    else:
        result = rule.call(grad, index, kept, shapes, dtypes, attrs)
    return result if result._has_shape(shapes[index]) else sum_to(result, shapes[index])
