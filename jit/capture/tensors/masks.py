"""Which leaves the gradients of a finished graph's values reach, for a graph that joins a capture."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Node, Region, Value, region_of
from oarlock.runtime.ops.op import Op

from ...transforms.gradient_flow import gradient_sources, is_differentiable, makes_leaves
from .state import UNSEEN


class Masks(NamedTuple):
    """The leaves that a value's gradient can, and is sure to, reach, as in a `TracedValue`."""

    may: int = 0
    must: int = 0


def spread_masks(graph: Region, masks: defaultdict[Value, Masks]) -> None:
    """Adds those of the graph's own values to those of its params."""
    for node in graph.nodes:
        for value in filter(is_differentiable, node.results):
            masks[value] = _result_masks(node, value, masks)


def _result_masks(node: Node, result: Value, masks: defaultdict[Value, Masks]) -> Masks:
    may = must = 0
    for value in node.uses() if node.regions else gradient_sources(node, result):
        may, must = may | masks[value].may, must | masks[value].must
    if node.op is ins.LEAF:
        return Masks(may | UNSEEN, must | UNSEEN)
    if any(map(makes_leaves, region_of([node]).walk())):
        may |= UNSEEN
    return Masks(may, must if isinstance(node.op, Op) else 0)
