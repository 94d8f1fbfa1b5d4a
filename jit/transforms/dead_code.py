"""Removes, in place, what no result needs: nodes, and the values that branches and loops carry."""

from __future__ import annotations

from oarlock.runtime.cpu.backend import can_be_native
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Node, Region, Value
from oarlock.runtime.ir.primitive import OBSERVABLE
from oarlock.runtime.ops.op import Op


def _must_stay(node: Node) -> bool:
    """Eager mode raises even where a result goes unused, and an op with only a NumPy kernel may raise anything."""
    return bool(node.effects & OBSERVABLE) or (isinstance(node.op, Op) and not can_be_native(node.op))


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
            pending = False
    return found


def remove_dead_code(graph: Region, for_host: bool = False) -> Region:
    live: set[Value] = set()
    kept: set[Node] = set()

    def need(values: list[Value]) -> None:
        for value in values:
            if value not in live:
                live.add(value)
                live.update(value.sizes())

    def mark(region: Region) -> bool:
        """Marks backwards through a region; whether any of its nodes stays."""
        for node in reversed(region.nodes):
            if node.regions:
                mark_control(node)
            elif node not in kept and (_must_stay(node) or not live.isdisjoint(node.results)):
                kept.add(node)
                need(node.inputs + node.sizes)
        return not kept.isdisjoint(region.nodes)

    def mark_control(node: Node) -> None:
        size = -1
        while size != len(live):  # a loop's live parameters make more of its body live
            size = len(live)
            carried = _carried(node, live)
            for region in node.regions:
                need([region.results[at + (node.op is ins.LOOP)] for at in carried])
            if any([mark(region) for region in node.regions]) or carried:
                kept.add(node)
                need(node.inputs[:1] + [node.results[at] for at in carried])
                if node.op is ins.LOOP:
                    (body,) = node.regions
                    need(
                        [
                            body.results[0],
                            *(v for at in carried for v in (node.inputs[at + 1], body.params[at])),
                        ]
                    )

    def sweep(region: Region) -> None:
        region.nodes = [trimmed(node) if node.regions else node for node in region.nodes if node in kept]

    def trimmed(node: Node) -> Node:
        carried, inputs = _carried(node, live), node.inputs
        yielded = [0, *(at + 1 for at in carried)] if node.op is ins.LOOP else carried
        for region in node.regions:
            region.results = [region.results[at] for at in yielded]
            region.params = [region.params[at] for at in carried if region.params]
            sweep(region)
        inputs = [inputs[at] for at in yielded] if node.op is ins.LOOP else inputs
        results = [node.results[at] for at in carried]
        return Node(
            node.op, inputs, node.attrs, results, node.regions, node.recorded, node.location, node.effects
        )

    need(graph.results + [node.result for node in _checked_ops(graph) if for_host])
    mark(graph)
    sweep(graph)
    return graph


def _carried(node: Node, live: set[Value]) -> list[int]:
    params = node.regions[0].params
    return [at for at, value in enumerate(node.results) if value in live or (params and params[at] in live)]
