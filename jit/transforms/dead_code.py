"""Removes, in place, what no result needs: nodes, and the values that branches and loops carry."""

from __future__ import annotations

from collections.abc import Iterable

from oarlock.runtime.cpu.backend import can_be_native
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Node, Region, Value
from oarlock.runtime.ir.primitive import OBSERVABLE
from oarlock.runtime.ops.movement import copy
from oarlock.runtime.ops.op import Op


def is_observable(node: Node) -> bool:
    """Eager mode raises even where a result goes unused, and an op with only a NumPy kernel may raise anything."""
    if not isinstance(node.op, Op):
        return bool(node.effects & OBSERVABLE)
    if node.op.faults_on_integers:
        return node.result.tensor_type.dtype.is_integer
    return bool(node.effects & OBSERVABLE) or not can_be_native(node.op)


def _checked_ops(graph: Region) -> list[Node]:
    """The ops whose shape rules have left a check, which at host level is silent: the op itself raises.

    A function may check ahead of its op, so that is the next one or any later one from the same line.
    """
    found, pending, line = [], False, None
    for node in graph.walk():
        if node.op is ins.CHECK and node.attrs["error"] is None:
            pending, line = True, node.location
        elif not isinstance(node.op, ins.Instruction) and (pending or (line and node.location == line)):
            found.append(node)
            pending &= node.op is copy  # which comes before the reshape of a strided tensor
    return found


def remove_dead_code(graph: Region, for_host: bool = False) -> Region:
    """With `for_host`, the ops that raise in the place of a silent check stay too."""
    liveness = _Liveness()
    liveness.need(graph.results)
    if for_host:
        liveness.need(value for node in _checked_ops(graph) for value in node.results)
    liveness.mark(graph)
    liveness.sweep(graph)
    return graph


class _Liveness:
    """Mark and sweep. `live` are the values that are needed, and `kept` the nodes that stay."""

    def __init__(self) -> None:
        self.live: set[Value] = set()
        self.kept: set[Node] = set()

    def need(self, values: Iterable[Value]) -> None:
        for value in values:
            if value not in self.live:
                self.live.add(value)
                self.live.update(value.sizes())

    def mark(self, region: Region) -> bool:
        """Marks backwards through a region; whether any of its nodes stays."""
        for node in reversed(region.nodes):
            if node.regions:
                self._mark_control(node)
            elif node not in self.kept and (not self.live.isdisjoint(node.results) or is_observable(node)):
                self.kept.add(node)
                self.need(node.inputs + node.sizes)
        return not self.kept.isdisjoint(region.nodes)

    def _mark_control(self, node: Node) -> None:
        size = -1
        while size != len(self.live):  # a loop's live parameters make more of its body live
            size = len(self.live)
            carried = self._carried(node)
            first = 1 if node.op is ins.LOOP else 0  # a body's results begin with the next test
            for region in node.regions:
                self.need(region.results[first + at] for at in carried)
            if any([self.mark(region) for region in node.regions]) or carried:
                self.kept.add(node)
                self.need([node.inputs[0], *(node.results[at] for at in carried)])
                if node.op is ins.LOOP:
                    (body,) = node.regions
                    self.need(body.results[:1])
                    for at in carried:
                        self.need([node.inputs[1 + at], body.params[at]])

    def _carried(self, node: Node) -> list[int]:
        """The places of a branch's or a loop's results that are needed after it, or in its next turn."""
        params = node.regions[0].params
        return [
            at
            for at, value in enumerate(node.results)
            if value in self.live or (params and params[at] in self.live)
        ]

    def sweep(self, region: Region) -> None:
        region.nodes = [
            self._trimmed(node) if node.regions else node for node in region.nodes if node in self.kept
        ]

    def _trimmed(self, node: Node) -> Node:
        carried = self._carried(node)
        inputs, yielded = node.inputs, carried
        if node.op is ins.LOOP:
            (body,) = node.regions
            yielded = [0, *(1 + at for at in carried)]
            inputs, body.params = [inputs[at] for at in yielded], [body.params[at] for at in carried]
        for region in node.regions:
            region.results = [region.results[at] for at in yielded]
            self.sweep(region)
        results = [node.results[at] for at in carried]
        return Node(
            node.op, inputs, node.attrs, results, node.regions, node.recorded, node.location, node.effects
        )
