"""Chooses the residuals that a backward pass computes again, because that is quicker than storing and loading them.

They are remade from other residuals alone, never from an input or a result, which the caller may overwrite.
"""

from __future__ import annotations

from collections.abc import Collection

from oarlock.runtime.ir.graph import Node, Region, Value
from oarlock.runtime.ir.types import TensorType
from oarlock.runtime.ops.op import Op, op_of
from oarlock.runtime.ops.reductions import REDUCERS
from oarlock.runtime.schedule import groups

from .residuals import is_free_to_remake

_MOST_COST = 40  # instructions for an element


def _is_large(value: Value) -> bool:
    return type(value.type) is TensorType and type(value.type.size) is int and value.type.size >= groups.LARGE


def _is_elementwise(node: Node) -> bool:
    return isinstance(node.op, Op) and node.op.emit is not None and not node.sizes


class Rematerialization:
    """`remade` are among the residuals; `sources` have to be stored for their sake; `nodes` compute them."""

    def __init__(self, forward: Region, backward: Region, residuals: Collection[Value]) -> None:
        self.remade: dict[Value, None] = {}
        self.sources: dict[Value, None] = {}
        self._residuals, self._visible = residuals, {*forward.params, *forward.results}
        in_loops = lambda node: _is_elementwise(node) or node.op in REDUCERS
        needs_memory = {value for node in backward.walk() if not in_loops(node) for value in node.inputs}
        needed: set[Node] = set()
        for node in filter(_is_elementwise, forward.nodes):
            value = node.result
            if (
                value in residuals
                and _is_large(value)
                and not (value in self._visible or value in needs_memory)
            ):
                if found := self._recipe(node):
                    self.remade[value] = None
                    needed.update(found[0])
                    self.sources.update(found[1])
        self.nodes = [node for node in forward.nodes if node in needed]

    def _recipe(self, last: Node) -> tuple[set[Node], dict[Value, None]] | None:
        nodes, sources, pending, cost = {last}, dict[Value, None](), list(last.inputs), op_of(last).cost
        while pending:
            value = pending.pop()
            node = value.producer
            if node is None or value in self._visible or cost > _MOST_COST:
                return None
            if node in nodes:
                continue
            if is_free_to_remake(value) and isinstance(node.op, Op):
                nodes.add(node)
            elif not _is_large(value) or (value in self._residuals and value not in self.remade):
                sources[value] = None
            elif _is_elementwise(node):
                nodes.add(node)
                pending += node.inputs
                cost += op_of(node).cost
            else:
                return None
        return (nodes, sources) if cost <= _MOST_COST else None
