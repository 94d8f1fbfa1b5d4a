"""Takes a whole graph to one device, for the graphs that outlive their capture: saved models and programs."""

from __future__ import annotations

from collections.abc import Iterable

from oarlock.eager import Tensor
from oarlock.eager.core import placement
from oarlock.runtime.devices import Place, mixed_devices
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.graph import Node, Region
from oarlock.runtime.ir.types import ListType, TensorType, Type
from oarlock.runtime.ops import movement

from .cloning import Cloner


class _Mover(Cloner):
    def __init__(self, device: Place) -> None:
        super().__init__(Builder())
        self.device = device

    def type(self, old: Type) -> Type:
        if isinstance(old, ListType):
            return ListType(self.type(old.item))
        new = super().type(old)
        return TensorType(new.shape, new.dtype, self.device) if isinstance(new, TensorType) else new

    def node(self, node: Node) -> None:
        if node.op is not movement.transfer:
            return super().node(node)
        inputs = self.values(node.inputs)
        self.builder.append(movement.copy, inputs, self.fresh(node.results), recorded=node.recorded)


def on_device(graph: Region, device: Place) -> Region:
    """`graph` itself if all its tensors are on `device`, and otherwise a copy in which transfers are copies."""
    values = [*graph.params, *(value for node in graph.walk() for value in node.results)]
    is_there = all(value.type.device is device for value in values if type(value.type) is TensorType)
    return graph if is_there else _Mover(device).graph(graph)


def common_device(name: str, values: Iterable[object]) -> Place:
    """Of the tensors among `values`, which have to share one; without any, the default."""
    found = {x.place: x for x in values if isinstance(x, Tensor)}
    if len(found) > 1:
        raise mixed_devices(name, [(TensorType(x._dims, x.dtype), device) for device, x in found.items()])
    return next(iter(found), placement.default())
