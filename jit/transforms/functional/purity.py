"""Makes a traced function pure: ops, numbers, lists, branches and loops, and no step that needs the tape or Python.

Its gradient follows from which ops are `recorded`. Each of its tensors exists on every path, so a pass may read any.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.graph import Node, Region, Value
from oarlock.runtime.ir.primitive import Effect
from oarlock.runtime.ir.symbolic import substitute
from oarlock.runtime.ir.types import HandleType, ListType, ScalarType, TensorType, element_type
from oarlock.runtime.ops import movement

from ..cloning import Cloner, ValueMap
from ..dead_code import remove_dead_code
from ..gradient_flow import Flow, grad_operands
from ..reverse import NeedsHostControl
from ..tracking import track
from .emitting import Unsupported, as_argument, filled


def purified(function: Region, arguments: int, tracked: Collection[Value]) -> Region:
    """The first params are `arguments`, and the rest are from outside. `tracked` are those that need gradients."""
    if any(node.effects & (Effect.CALLS_PYTHON | Effect.EXTERNAL) for node in function.walk()):
        raise Unsupported
    if any(type(value.type) in (ListType, HandleType) for value in function.params):
        raise Unsupported
    if any(node.op in (ins.GRAD, ins.TRACKED) for node in function.walk()):
        function = _with_gradients_expanded(function, arguments, tracked)
    pure = _Purifier(Builder()).graph(remove_dead_code(function, for_host=True))
    for node in remove_dead_code(pure, for_host=True).walk():
        if node.op is ins.GATE or any(type(element_type(v.type)) is HandleType for v in node.results):
            raise Unsupported
    return pure


def _with_gradients_expanded(function: Region, arguments: int, tracked: Collection[Value]) -> Region:
    flow, outside = Flow(function.nodes), function.params[arguments:]
    for node in function.walk():
        if node.op is ins.GRAD:
            _, _, inputs, blocked = grad_operands(node)
            # A gradient may reach a tensor from outside by way of another.
            if any(not flow.aliases(value).isdisjoint(outside) for value in (*inputs, *blocked)):
                raise Unsupported
            if node not in function.nodes:  # its path may begin outside its region
                raise Unsupported
    try:
        return track(function, {value: value for value in tracked})[0]
    except NeedsHostControl:
        raise Unsupported from None


class _Purifier(Cloner):
    def node(self, node: Node) -> None:
        if node.op is ins.LEAF:
            op = movement.copy if node.recorded else movement.detach
            self.builder.append(op, self.values(node.inputs), self.fresh(node.results), recorded=True)
        elif node.op is ins.UNDEFINED and type(node.result.type) is ScalarType:
            self.value_map[node.result] = node.result.type.kind()
        elif node.op is ins.COND:
            made = self.copy(node)
            for region in made.regions:
                with self.builder.inside(region):
                    region.results = self._defined(region.results, made.results)
        elif node.op is ins.LOOP:
            made = self.copy(node)
            (body,) = made.regions
            with self.builder.inside(body):
                body.results[1:] = self._defined(body.results[1:], body.params)
            self.builder.region.nodes.remove(made)
            made.inputs[1:] = self._defined(made.inputs[1:], body.params)
            self.builder.region.nodes.append(made)
        elif node.op is not ins.SPOIL:
            super().node(node)

    def _defined(self, given: Sequence[Value], phis: Sequence[Value]) -> list[Value]:
        """What a path gives to these phis, with zeros for each tensor that it lacks."""
        sizes = ValueMap(zip(phis, map(as_argument, given)))

        def defined(value: Value, phi: Value) -> Value:
            if (
                type(phi.type) is not TensorType
                or not value.producer
                or value.producer.op is not ins.UNDEFINED
            ):
                return value
            return filled(self.builder, phi.type.with_shape(substitute(phi.type.shape, sizes)))

        return list(map(defined, given, phis))
