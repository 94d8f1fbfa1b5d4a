"""Computes a value of a checkpoint again where a gradient rule needs it, so that the forward pass need not keep it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.graph import Node, Value
from oarlock.runtime.ops.op import Op

from .cloning import Cloner, ValueMap
from .gradient_flow import closure


class Checkpoints:
    """`sources` are the values that those computed so far have begun from. A branch or a loop is not run again."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._begun_by: dict[Node, Node] = {}
        self.sources: set[Value] = set()
        self._find(nodes)

    def _find(self, nodes: Sequence[Node]) -> None:
        begun: list[Node] = []
        for node in nodes:
            for region in node.regions:
                self._find(region.nodes)
            if node.op is ins.CHECKPOINT:
                begun = [*begun, node] if node.attrs["begins"] else begun[:-1]
            elif begun and isinstance(node.op, Op) and node.inputs and len(node.results) == len(node.tensors):
                self._begun_by[node] = begun[0]

    def __contains__(self, value: Value) -> bool:
        return value.producer in self._begun_by

    def again(self, builder: Builder, value: Value, current: ValueMap) -> Value:
        """A value that it contains, off the tape. `current` has what stands for the values before the checkpoint."""
        assert value.producer is not None
        mark, cloner = self._begun_by[value.producer], Cloner(builder)
        cloner.value_map.update((size, current[size]) for size in value.sizes())
        key: Callable[[Value], object] = lambda old: (mark, current[old] if old not in self else old)

        def operands(old: Value) -> list[Value]:
            node = old.producer
            is_own = (
                node is not None and self._begun_by.get(node) is mark and builder.recall(key(old)) is None
            )
            return node.inputs if node is not None and is_own else []

        for old in sorted(closure([value], operands), key=lambda old: old.id):
            node, computed = old.producer, builder.scopes[-1].computed
            if builder.recall(key(old)) is None and node is not None and operands(old):
                cloner.value_map.update((size, current[size]) for size in node.sizes)
                inputs, results = cloner.values(node.inputs), cloner.fresh(node.results)
                builder.append(node.op, inputs, results, cloner.attrs(node))
                computed.update(zip(map(key, node.results), results))
            elif builder.recall(key(old)) is None:
                self.sources.add(old)
                computed[key(old)] = builder.emit(ins.FENCE, [current[old]], current[old].type)
            cloner.value_map[old] = builder.recall(key(old))
        return cloner.value_map[value]
