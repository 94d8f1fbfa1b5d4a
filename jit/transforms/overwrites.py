"""Finds the writes in place that may spoil a value which a gradient needs. Eager mode's backward pass then raises.

A write gives a graph a new value, so the old one is still there. Capture leaves a `spoil` node for each write, and
nearly all are removed here. The rest run at host level with the ops that they concern, where the tape sees them.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Node, Region, Value
from oarlock.runtime.ops.op import Op

from .gradient_flow import Flow, closure, grad_operands


def viewed(value: Value) -> Value | None:
    """The operand whose memory this value shares in eager mode, on every path."""
    node = value.producer
    if node is None or not node.inputs:
        return None
    if node.op is ins.OVERWRITE:
        return node.inputs[1]
    is_twin = node.op is ins.GATE or (node.op is ins.LEAF and not node.recorded)
    return node.inputs[0] if is_twin or (isinstance(node.op, Op) and node.op.shares) else None


def owner_of_memory(value: Value) -> Value:
    while (base := viewed(value)) is not None:
        value = base
    return value


def memories(flow: Flow, values: Iterable[Value]) -> set[Value]:
    """These values, and the earlier ones whose memory they may share."""
    return closure(values, lambda value: [base] if (base := viewed(value)) else flow.sources(value))


def kept_by(node: Node) -> list[Value]:
    """The values that the tape may keep for the gradient of `node`."""
    if not node.recorded:
        return []
    if isinstance(node.op, Op):
        rules = filter(None, map(node.op.rule, range(len(node.inputs))))
        return [[*node.inputs, *node.tensors][at] for rule in rules for at in rule.reads]
    if node.op is ins.MAP:
        return node.inputs
    if node.op is ins.GRAD:
        return grad_operands(node).cotangents
    return [node.inputs[at] for at in node.attrs.get("keeps", ())]


_Nesting = tuple[tuple[Node, Region], ...]  # from the outermost region inwards, each with its node


class _Place(NamedTuple):
    """Where a node stands: its position in the whole graph, and the regions around it with their nodes."""

    position: int
    around: _Nesting

    @property
    def loops(self) -> set[Node]:
        return {node for node, _ in self.around if node.op is ins.LOOP}

    def may_precede(self, other: _Place) -> bool:
        if self.loops & other.loops:
            return True
        are_apart = any(a is b and p is not q for (a, p), (b, q) in zip(self.around, other.around))
        return self.position < other.position and not are_apart

    def encloses(self, other: _Place) -> bool:
        return self.around == other.around[: len(self.around)]


def _nested(region: Region, around: _Nesting = ()) -> Iterator[tuple[Node, _Nesting]]:
    for node in region.nodes:
        yield node, around
        for inner in node.regions:
            yield from _nested(inner, (*around, (node, inner)))


class Overwrites:
    def __init__(self, graph: Region) -> None:
        self.graph, self.flow, self._params = graph, Flow(graph.nodes), set(graph.params)
        self.places = {node: _Place(at, around) for at, (node, around) in enumerate(_nested(graph))}
        self.writes = [node for node in self.places if node.op is ins.SPOIL]
        self.passes = [node for node in self.places if node.op is ins.GRAD]
        self.keepers: defaultdict[Value, set[Node]] = defaultdict(set)
        for node in self.places:
            for value in memories(self.flow, kept_by(node)):
                self.keepers[value].add(node)
        self._behind = functools.cache(self._find_behind)

    def _find_behind(self, grad: Node | None) -> set[Value]:
        """The values whose producers a backward pass goes through; for None, one that starts from the results."""
        if grad is None:
            return closure(self.graph.results, self.flow.parents)
        outputs, _, inputs, blocked = grad_operands(grad)
        return self.flow.path(outputs, inputs, blocked).passed

    def _is_on_path(self, keeper: Node, grad: Node | None) -> bool:
        return not self._behind(grad).isdisjoint(keeper.results)

    def _is_surely_on_path(self, keeper: Node, grad: Node) -> bool:
        return not self.flow.surely_behind(grad_operands(grad).outputs).isdisjoint(keeper.results)

    def _is_freed_first(self, keeper: Node, write: Node, later: Node | None) -> bool:
        """As in a training step, whose backward pass comes between the two. `later` is the pass that would mind."""
        kept, written = self.places[keeper], self.places[write]
        for grad in self.passes:
            freed = self.places[grad]
            if grad.attrs["retain"] or freed.position < kept.position:
                continue
            is_between = not kept.position < written.position < freed.position
            is_sure = freed.encloses(kept) or (freed.encloses(written) and freed.position < written.position)
            if (
                is_between
                and is_sure
                and kept.loops & written.loops <= freed.loops
                and self._is_on_path(keeper, grad)
                and (later is grad or self._is_surely_on_path(keeper, grad))
            ):
                return True
        return False

    def spoiled_by(self, write: Node) -> list[Node]:
        """The nodes whose gradients may be asked for after this write, and need what it overwrites."""
        place, old = self.places[write], memories(self.flow, write.inputs)
        later: list[Node | None] = [grad for grad in self.passes if place.may_precede(self.places[grad])]
        if write.inputs[0] not in self._params:  # else the tape sees the real write, which ends the call
            later.append(None)
        return [
            keeper
            for keeper in set().union(*(self.keepers.get(value, ()) for value in old))
            if self.places[keeper].may_precede(place)
            and any(
                self._is_on_path(keeper, grad) and not self._is_freed_first(keeper, write, grad)
                for grad in later
            )
        ]


def has_writes(graph: Region) -> bool:
    return any(node.op is ins.SPOIL for node in graph.walk())


def remove_harmless_writes(graph: Region) -> None:
    if has_writes(graph):
        found = Overwrites(graph)
        harmless = {write for write in found.writes if not found.spoiled_by(write)}
        for region in (graph, *(inner for node in found.places for inner in node.regions)):
            region.nodes[:] = [node for node in region.nodes if node not in harmless]


def seen_by_the_tape(graph: Region) -> set[Node]:
    """The writes, the nodes that they may spoil, and those that lead from the one's memory to the other's."""
    found = Overwrites(graph)
    keepers = {keeper for write in found.writes for keeper in found.spoiled_by(write)}
    ends = [*(write.inputs[0] for write in found.writes), *(v for keeper in keepers for v in kept_by(keeper))]
    passed_on = [value for value in memories(found.flow, ends) if viewed(value) or found.flow.sources(value)]
    between = {found.flow.loop_of.get(value) or value.producer for value in passed_on}
    return {*found.writes, *keepers, *filter(None, between)}
