"""Turns a captured graph into one that needs no tape: gradients become ops, and the rest is simplified."""

from __future__ import annotations

from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Node, Region
from oarlock.runtime.ir.primitive import Primitive
from oarlock.runtime.ops import softmax
from oarlock.runtime.ops.op import Op

from ...errors import ExportError
from ...execution.partition import Partition
from ...transforms.gradient_flow import Flow, closure, grad_operands
from ...transforms.reverse import NeedsHostControl
from ...transforms.simplify import simplify
from ...transforms.tracking import Tracker

_KEPT_WHOLE = (softmax.softmax, softmax.log_softmax)  # ONNX has them, and its tools look for them


class _OneStretch(Partition):
    """Here an op without machine code does not cut a gradient's path. `host` keeps the other reasons."""

    def _demote(self, region: Region) -> None:
        pass


class _Tracker(Tracker):
    def node(self, node: Node) -> None:
        try:
            super().node(node)
        except NeedsHostControl:
            cause = "ONNX export has no gradient of a gradient that passes through a branch, a loop or a list"
            raise ExportError(cause, node.location) from None


def _expand_gradients(graph: Region) -> Region:
    grads = [node for node in graph.walk() if node.op is ins.GRAD]
    on_host = _OneStretch(graph, (), native_control=True).host if grads else ()
    for node in grads:
        if node in on_host:
            raise ExportError(
                "this gradient needs the tape while the graph runs: it is taken inside a branch or loop, or after a "
                "possible `raise` or `return`, of what was computed before that; or it meets a hook; or it is not in "
                "float32 or float64",
                node.location,
            )
    # Nothing differentiates the model afterwards, so `create_graph` matters only to another gradient inside it.
    ends = [value for node in grads for value in grad_operands(node).outputs]
    ends += [node.inputs[0] for node in graph.walk() if node.op is ins.TRACKED]
    differentiated = closure(ends, Flow(graph.nodes).parents)
    for node in grads:
        if differentiated.isdisjoint(node.results):
            node.attrs, node.recorded = node.attrs | {"create_graph": False}, False
    return _Tracker(graph, {}).result


def prepared(graph: Region) -> Region:
    """It has the same params and results. `graph` is used up."""
    graph = _expand_gradients(graph)
    # `simplify` copies instructions as they are, so it is shown as those what it must not expand or cannot type.
    masks: dict[Op, ins.Instruction] = {}
    for node in graph.walk():
        if isinstance(node.op, Op) and (node.op in _KEPT_WHOLE or len(node.results) > 1):
            node.op = masks.setdefault(node.op, ins.Instruction(node.op.name))
    graph = simplify(graph)
    ops: dict[Primitive, Op] = {mask: op for op, mask in masks.items()}
    for node in graph.walk():
        node.op = ops.get(node.op, node.op)
    return graph
