"""Which nodes of a pure function a gradient goes through, and which values their rules need."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Node, Region, Value
from oarlock.runtime.ir.types import ListType, TensorType
from oarlock.runtime.ops.op import Op

from ..checkpoints import Checkpoints
from ..gradient_flow import Flow
from .emitting import Unsupported


class Needs(NamedTuple):
    nodes: set[Node]
    values: set[Value]


def collected_item(body: Region, at: int) -> Value:
    """What each turn adds to the list that a loop carries in this place. It must do nothing else with it."""
    push, param = body.results[1 + at].producer, body.params[at]
    users = [node for node in body.nodes if not {param, body.results[1 + at]}.isdisjoint(node.uses())]
    if push is None or push.op is not ins.LIST_PUSH or users != [push] or param in body.results:
        raise Unsupported
    return push.inputs[1]


class Survey:
    """`path` has the values between `inputs` and `outputs`."""

    def __init__(self, nodes: Sequence[Node], outputs: Sequence[Value], inputs: Sequence[Value]) -> None:
        self._flow = Flow(nodes)
        self.path = self._flow.path(outputs, inputs).values
        self.checkpoints = Checkpoints(nodes)
        self._needs: dict[int, Needs] = {}

    def is_on_path(self, node: Node) -> bool:
        return not self.path.isdisjoint(node.results)

    def operands(self, node: Node) -> list[int]:
        """The places of those that get a gradient from an op or a `map`."""
        op = node.op
        return [
            at
            for at, value in enumerate(node.inputs)
            if value in self.path and (not isinstance(op, Op) or op.rule(at))
        ]

    def reads(self, node: Node) -> list[Value]:
        """What the gradient of a node without regions is computed from."""
        if not isinstance(node.op, Op):
            return node.inputs if node.op is ins.MAP else []
        values, rules = [*node.inputs, *node.tensors], map(node.op.rule, self.operands(node))
        return [values[at] for rule in rules if rule for at in rule.reads]

    def needs(self, nodes: Sequence[Node]) -> Needs:
        """What has to be computed before going back through the nodes of a region."""
        if id(nodes) not in self._needs:
            found = self._needs[id(nodes)] = Needs(set(), set())
            for node in reversed(nodes):
                if self.is_on_path(node):
                    found.values.update(self.reads(node), node.sizes)
                    if node.op is ins.COND:
                        found.values.add(node.inputs[0])
                        for region in node.regions:
                            sizes = (size for value in region.results for size in value.sizes())
                            found.values.update(self.needs(region.nodes).values, sizes)
                if not found.values.isdisjoint(node.results) or (
                    node.op is ins.LOOP and self.is_on_path(node)
                ):
                    found.nodes.add(node)
                    found.values.update(node.uses())
        return self._needs[id(nodes)]

    def state_of(self, loop: Node) -> list[Value]:
        """The params that a loop has to keep for each turn."""
        (body,) = loop.regions
        state = [param for param in body.params if param in self.needs(body.nodes).values]
        params = set(body.params)
        for param in (*state, *(body.params[at] for at in self.carried(loop))):
            if type(param.type) is ListType or not params.isdisjoint(param.sizes()):
                raise Unsupported
        return state

    def carried(self, loop: Node) -> list[int]:
        """The places of the tensors whose gradients go from turn to turn."""
        return [
            at
            for at, (param, result) in enumerate(zip(loop.regions[0].params, loop.results))
            if type(param.type) is TensorType and (param in self.path or result in self.path)
        ]
