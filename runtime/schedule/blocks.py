"""A scheduled graph: blocks of kernel launches, and of instructions that an executor does itself."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ..ir import instructions as ins
from ..ir.graph import Node
from ..plan.views import Buffer

# Gives a box with the content of another: that very box, if nothing else will read it. So a write into a tensor
# that a loop carries, such as a decoder's cache, costs only what is written.
TAKE_OVER = ins.Instruction("take_over")
UNBOX = ins.Instruction("unbox", pure=False)  # copies a box, if there is one, into a result


@dataclass(eq=False)
class StepBlock:
    """A scheduled region. Among `params` and `results`, a number is its graph value and the rest are boxes."""

    params: list[Any] = field(default_factory=list)
    steps: list[Any] = field(default_factory=list)
    results: list[Any] = field(default_factory=list)
    owned: set[Buffer] = field(default_factory=set)


@dataclass(eq=False)
class InstructionStep:
    """An instruction whose tensors, lists and accumulators have been given buffers."""

    node: Node
    operands: list[Any]
    results: list[Any]
    blocks: list[StepBlock]
