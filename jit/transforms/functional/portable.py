"""Turns what only transforms leave in a graph into ordinary nodes, which a file or a static program can hold."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.eager.core.mode import NeedsEagerRun
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Node, Region, Value
from oarlock.runtime.ir.symbolic import Size
from oarlock.runtime.ops import movement

from . import emitting
from .emitting import Argument
from .mapping import MapExpander, Mapped

_OWN = (ins.MAP, ins.UPPER_BOUND, ins.CHECKPOINT, ins.FENCE)


def portable(graph: Region, unknown_message: str) -> Region:
    """A check that would have had Python raise the true error says `unknown_message` instead."""
    while any(node.op in _OWN or _needs_python(node) for node in graph.walk()):
        with emitting.new_function(graph) as builder:
            expander = _Portable(builder)
            expander.error = RuntimeError(unknown_message)
            graph = expander.region(graph)
    return graph


def _needs_python(node: Node) -> bool:
    return node.op is ins.CHECK and type(node.attrs["error"]) is NeedsEagerRun


class _Portable(MapExpander):
    error: Exception

    def node(self, node: Node) -> None:
        if node.op is ins.UPPER_BOUND:
            self.value_map[node.result] = self.value_map[node.inputs[0]]
        elif node.op is ins.FENCE:
            self.builder.append(movement.detach, self.values(node.inputs), self.fresh(node.results))
        elif _needs_python(node):
            self.builder.check(self.value_map[node.inputs[0]], self.error)
        elif node.op is not ins.CHECKPOINT:
            super().node(node)

    def expand(self, function: Mapped, size: Size, args: Sequence[Argument]) -> list[Value]:
        """A loop, which can be differentiated as it stands, unless that would add in another order."""
        return (function.as_vectors if function.tallying else function.as_loop)(self.builder, size, args)
