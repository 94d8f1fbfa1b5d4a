"""The `leaf` nodes through which params enter a graph that takes gradients.

A tensor that is on the tape already goes around its own, or its gradient would be summed in two parts.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.graph import Node, Region

from ..transforms.cloning import Cloner


def entrances(graph: Region) -> set[Node]:
    leaves = [node for node in graph.nodes if node.op is ins.LEAF and node.recorded]
    if not leaves:
        return set()
    uses = Counter([*graph.results, *(value for node in graph.nodes for value in node.uses())])
    return {node for node in leaves if node.inputs[0].producer is None and uses[node.inputs[0]] == 1}


class Bypassing(Cloner):
    """Leaves out some nodes, each of which gives its one operand."""

    def __init__(self, builder: Builder, bypassed: Collection[Node]) -> None:
        super().__init__(builder)
        self.bypassed = bypassed

    def node(self, node: Node) -> None:
        if node in self.bypassed:
            self.value_map[node.result] = self.value_map[node.inputs[0]]
        else:
            super().node(node)
