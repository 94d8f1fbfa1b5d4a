"""Moves work that every turn of a loop would repeat ahead of the loop.

It then runs even if the loop does not, so only ops move that cannot fail: their sizes are fixed, they have no effect,
and their operands exist on every path, which the result of a branch or a loop need not.
"""

from __future__ import annotations

from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Node, Region, Value
from oarlock.runtime.ops.op import Op


def hoist_invariants(graph: Region) -> Region:
    """In place. It runs after all differentiation, since one tensor then stands for those of many turns."""
    _hoist(graph, set(graph.params))
    return graph


def _hoist(region: Region, present: set[Value]) -> None:
    """`present` gains the values that are sure to exist wherever they are in scope."""
    nodes: list[Node] = []
    for node in region.nodes:
        for inner in node.regions:
            _hoist(inner, present)
        if node.op is ins.LOOP:
            nodes += _take_invariants(node.regions[0], present)
        elif isinstance(node.op, Op):
            present.update(node.results)
        nodes.append(node)
    region.nodes = nodes


def _take_invariants(body: Region, present: set[Value]) -> list[Node]:
    varying, taken, left = body.defined(), [], []
    for node in body.nodes:
        is_safe = isinstance(node.op, Op) and not (node.effects or node.sizes)
        if is_safe and all(value in present and value not in varying for value in node.inputs):
            varying.difference_update(node.results)
            taken.append(node)
        else:
            left.append(node)
    body.nodes = left
    return taken
