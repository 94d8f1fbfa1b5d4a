"""Which values of a pure function differ from example to example, and whether they can all run side by side."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Node, Region, Value
from oarlock.runtime.ir.types import ListType, ScalarType, TensorType

from ..gradient_flow import LIST_INSTRUCTIONS, Flow, closure
from .batched_numbers import can_be_batched
from .emitting import Unsupported
from .survey import collected_item


class Varying(set[Value]):
    """Raises `Unsupported` unless each shape, and the length of each list, is the same for all examples.

    The exception is a list that each turn of a loop adds to, and that is then stacked to its `upper_bound`.
    """

    def __init__(self, function: Region, batched: Sequence[bool]) -> None:
        super().__init__(param for param, varies in zip(function.params, batched) if varies)
        self.function, self._flow = function, Flow(function.nodes)
        self._mark(function)
        nodes = list(function.walk())
        self.diverges = any(map(self.is_divergent, nodes))  # examples take different paths
        numbers = (value for value in self if type(value.type) is ScalarType)
        self.needs_an_example = self.diverges or any(numbers)
        self._check(nodes)

    def is_divergent(self, node: Node) -> bool:
        if node.op is ins.LOOP:
            return node.inputs[0] in self or node.regions[0].results[0] in self
        return node.op is ins.COND and node.inputs[0] in self

    def _mark(self, region: Region) -> None:
        for node in region.nodes:
            if node.op is ins.COND:
                for inner in node.regions:
                    self._mark(inner)
                for value in node.results:
                    if self.is_divergent(node) or not self.isdisjoint(self._flow.sources(value)):
                        self.add(value)
            elif node.op is ins.LOOP:
                self._mark_loop(node)
            elif node.op is not ins.UPPER_BOUND and not self.isdisjoint(node.uses()):
                self.update(node.results)
                if node.op is ins.LIST_PUSH:
                    self._mark_list(node.result)

    def _mark_loop(self, node: Node) -> None:
        (body,), count = node.regions, -1
        while count != len(self):
            count = len(self)
            for param, result in zip(body.params, node.results):
                if self.is_divergent(node) or not self.isdisjoint(self._flow.sources(param)):
                    self.update((param, result))
            self._mark(body)

    def _mark_list(self, items: Value) -> None:
        """Its earlier items have to be batched as well, and so the function is gone through again."""
        lists = lambda value: [v for v in self._flow.sources(value) if type(v.type) is ListType]
        if earlier := closure([items], lists) - self:
            self.update(earlier)
            self._mark(self.function)

    def _check(self, nodes: Sequence[Node]) -> None:
        for value in [value for value in self if type(value.type) is ListType]:
            self._mark_list(value)
        ragged: set[Value] = set()
        for node in nodes:
            if any(size in self for value in node.results for size in value.sizes()):
                raise Unsupported
            if node.op is ins.SCALAR and node.result in self and not can_be_batched(node, self._is_on_gpu):
                raise Unsupported
            if node.op is ins.LIST_GET and node.inputs[1] in self:
                raise Unsupported
            if node.op in LIST_INSTRUCTIONS and any(type(_item(v)) is ListType for v in node.results):
                raise Unsupported
            for at, value in enumerate(node.results if self.is_divergent(node) else ()):
                if type(value.type) is ListType:
                    if node.op is ins.COND:
                        raise Unsupported
                    collected_item(node.regions[0], at)
                    ragged.add(value)
        for node in nodes:
            given = [*node.inputs, *(value for region in node.regions for value in region.results)]
            if node.op is not ins.LIST_STACK and not ragged.isdisjoint(given):
                raise Unsupported

    @property
    def _is_on_gpu(self) -> bool:
        return any(type(v.type) is TensorType and v.type.device.is_gpu_place() for v in self.function.params)

    def is_small_count(self, number: Value) -> bool:
        """Whether an integer has only ever been counted up or down from a literal, so that it cannot overflow."""

        def earlier(value: Value) -> list[Value]:
            node = value.producer
            if node is not None and node.op is ins.SCALAR and node.attrs["function"] in ("add", "sub"):
                return node.inputs if any(map(_is_small_literal, node.inputs)) else []
            return (
                node.inputs if node is not None and node.op is ins.UPPER_BOUND else self._flow.sources(value)
            )

        return all(earlier(value) or _is_small_literal(value) for value in closure([number], earlier))


def _item(value: Value) -> object:
    return value.type.item if type(value.type) is ListType else None


def _is_small_literal(value: Value) -> bool:
    node = value.producer
    return node is not None and node.op is ins.LITERAL and abs(node.attrs["value"]) < 1 << 10
