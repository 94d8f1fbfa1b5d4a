"""Turns a closed function into one that needs no tape: gradients become ops, and the rest is simplified."""

from __future__ import annotations

from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.graph import Node, Region
from oarlock.runtime.ops import softmax

from ...errors import ExportError
from ...execution.partition import Partition
from ...function.closed import ClosedFunction, Weight
from ...transforms.cloning import Cloner
from ...transforms.gradient_flow import Flow, closure, grad_operands
from ...transforms.reverse import NeedsHostControl
from ...transforms.simplify import simplify
from ...transforms.tracking import Tracker

# The frameworks have them, and their tools look for them.
_KEPT_WHOLE = (softmax.softmax, softmax.log_softmax)


class _OneStretch(Partition):
    """Here an op without machine code does not cut a gradient's path. `host` keeps the other reasons."""

    def _demote(self, region: Region) -> None:
        pass


class _GradientExpander(Tracker):
    def node(self, node: Node) -> None:
        try:
            super().node(node)
        except NeedsHostControl:
            cause = "an exported graph has no gradient of a gradient that passes through a branch, a loop or a list"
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
    return _GradientExpander(graph, {}).result


def require_no_state(function: ClosedFunction, file: str) -> None:
    for write in function.writes:
        if type(source := function.sources[write.param]) is Weight:
            location = getattr(function.graph.results[write.value.index].producer, "location", None)
            raise ExportError(f"the function changes `{source.name}`, and {file} keeps no state", location)


def prepared(function: ClosedFunction) -> ClosedFunction:
    graph = Cloner(Builder()).graph(function.graph)  # the next step changes its nodes
    return function.with_graph(simplify(_expand_gradients(graph), kept_whole=_KEPT_WHOLE))
