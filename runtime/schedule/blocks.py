"""A scheduled graph: blocks of kernel launches, and of instructions that an executor does itself."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import final

from ..ir import instructions as ins
from ..ir.graph import Node, Value
from ..ir.typing_rules import unconnected
from ..plan.plan import Launch
from ..plan.views import Buffer, View

# Gives a box with the content of another: that very box, if nothing else will read it. So a write into a tensor
# that a loop carries, such as a decoder's cache, costs only what is written.
TAKE_OVER = ins.Instruction("take_over", unconnected)
# Copies a box, if there is one, into a result. It takes any number of such pairs.
UNBOX = ins.Instruction("unbox", unconnected)


# Where a value lives between steps: a tensor, a list or an accumulator in a box, and a number as its graph value.
BoxOrNumber = Buffer | Value


@final
@dataclass(eq=False)
class StepBlock:
    """A scheduled region."""

    params: list[BoxOrNumber] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    results: list[BoxOrNumber] = field(default_factory=list)
    owned: set[Buffer] = field(default_factory=set)


@final
@dataclass(eq=False)
class InstructionStep:
    """An instruction whose tensors, lists and accumulators have been given buffers."""

    node: Node
    operands: Sequence[BoxOrNumber | View]  # only `item` takes a view
    results: Sequence[BoxOrNumber]
    blocks: list[StepBlock]

    @property
    def box(self) -> Buffer:
        """The one result, of an instruction that gives a tensor."""
        (result,) = self.results
        assert type(result) is Buffer
        return result


# A bare node is arithmetic on sizes, which planning has added.
Step = Launch | InstructionStep | Node
