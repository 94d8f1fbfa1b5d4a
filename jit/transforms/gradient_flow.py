"""Which values a gradient can flow between, and which may be one and the same tensor."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Node, Region, Value
from oarlock.runtime.ir.types import ACCUMULATOR, TensorType, element_type
from oarlock.runtime.ops.op import Op

LIST_INSTRUCTIONS = (ins.LIST_NEW, ins.LIST_PUSH, ins.LIST_POP, ins.LIST_GET, ins.LIST_STACK)


class GradOperands(NamedTuple):
    outputs: list[Value]
    cotangents: list[Value]
    inputs: list[Value]
    blocked: list[Value]


def grad_operands(node: Node) -> GradOperands:
    outputs, end = node.attrs["outputs"], 2 * node.attrs["outputs"] + len(node.results) // 2
    given = node.inputs
    return GradOperands(given[:outputs], given[outputs : 2 * outputs], given[2 * outputs : end], given[end:])


def is_differentiable(value: Value) -> bool:
    kind = element_type(value.type)
    return type(kind) is TensorType and kind.dtype.differentiable


def gradient_sources(node: Node, result: Value) -> list[Value]:
    """The operands to which the gradient of this result goes on. The node has no regions."""
    if not is_differentiable(result):
        return []
    if passed_on := _passed_on(node):
        return passed_on
    if not node.recorded:
        return []
    if isinstance(node.op, Op):
        return node.op.gradient_operands(node.inputs, result.tensor_type.dtype)
    if node.op is ins.MAP:
        return [node.inputs[at] for at in node.attrs["function"].sources[node.results.index(result)]]
    return [operand for operand in node.inputs if is_differentiable(operand)]


def _passed_on(node: Node) -> list[Value]:
    """The operands whose place on the tape a result takes, whether or not gradients are enabled."""
    if node.op is ins.LIST_PUSH:
        return node.inputs
    return node.inputs[:1] if node.op in (ins.LIST_POP, ins.LIST_GET, ins.OVERWRITE) else []


def makes_leaves(node: Node) -> bool:
    """Whether its results need a gradient whatever its operands are."""
    return node.op is ins.LEAF or (node.op is ins.GRAD and node.attrs["create_graph"])


def new_leaves(graph: Region) -> list[Value]:
    """The values that need a gradient whether or not a parameter does."""
    made = [value for node in graph.walk() if makes_leaves(node) for value in node.results]
    return [value for value in made if is_differentiable(value)]


def is_control(node: Node) -> bool:
    """Whether it passes tensors on, so that which tensor a result is can be known only at run time."""
    return bool(node.regions) or node.op in LIST_INSTRUCTIONS or passes_sum_on(node)


def passes_sum_on(node: Node) -> bool:
    """Whether it puts a sum that is itself on the tape into an accumulator, or takes one out."""
    return node.recorded and node.op in (ins.ACCUMULATOR_PUT, ins.ACCUMULATOR_TAKE)


def _chain(accumulator: Value) -> tuple[Value, int]:
    """The accumulator that this is a companion of, and how many steps away; for any other, itself and 0."""
    depth = 0
    while accumulator.producer is not None and accumulator.producer.op is ins.ACCUMULATOR_COMPANION:
        accumulator, depth = accumulator.producer.inputs[0], depth + 1
    return accumulator, depth


def closure(start: Iterable[Value], step: Callable[[Value], Iterable[Value]]) -> set[Value]:
    """These values, and all that repeated steps reach from them."""
    seen = set(start)
    pending = list(seen)
    while pending:
        for value in step(pending.pop()):
            if value not in seen:
                seen.add(value)
                pending.append(value)
    return seen


@dataclass
class Path:
    """The values between a gradient's inputs and outputs. `passed` are those whose producers it goes through."""

    values: set[Value]
    passed: set[Value]
    frontier: set[Value]  # values from before the nodes in question that the outputs depend on
    nodes: set[Node]

    @property
    def dynamic(self) -> bool:
        """Whether only a run can tell where the gradient goes."""
        return any(is_control(node) or node.op is ins.GATE for node in self.nodes)


class Flow:
    """Among these nodes and those of their regions. `inside` are the values that they define."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.inside: set[Value] = set()
        self.loop_of: dict[Value, Node] = {}
        self._by_origin: dict[int, dict[Value, list[Value]]] = {}
        self._puts: list[Node] = []
        self._contents: dict[Value, list[Value]] = {}
        self._add(nodes)
        self.inside.update(self.loop_of)

    def _add(self, nodes: Sequence[Node]) -> None:
        """This runs over all earlier nodes for each `grad`, so it does little for a plain one."""
        self.inside.update([value for node in nodes for value in node.results])
        for node in [node for node in nodes if node.regions or node.op is ins.ACCUMULATOR_PUT]:
            if node.op is ins.ACCUMULATOR_PUT and (node.recorded or node.inputs[2].type is ACCUMULATOR):
                self._puts.append(node)
            if node.op is ins.LOOP:
                self.loop_of.update(dict.fromkeys(node.regions[0].params, node))
            for region in node.regions:
                self._add(region.nodes)

    def sources(self, value: Value) -> list[Value]:
        """The values that this one may be, unchanged."""
        node = self.loop_of.get(value) or value.producer
        if node is None:
            return []
        if node.op is ins.LOOP:
            (body,) = node.regions
            at = 1 + (body.params if value in self.loop_of else node.results).index(value)
            return [node.inputs[at], body.results[at]]
        if node.op is ins.COND:
            at = node.results.index(value)
            return [region.results[at] for region in node.regions]
        if node.op is ins.ACCUMULATOR_TAKE and (node.recorded or value.type is ACCUMULATOR):
            return self._put_into(node.inputs[0])
        return _passed_on(node)

    def _put_into(self, accumulator: Value) -> list[Value]:
        """What this may hold: sums that are on the tape or, if it is a companion, their accumulators."""
        if accumulator not in self._contents:
            first, depth = _chain(accumulator)
            by_origin = self._puts_by_origin(depth)
            found = {content for origin in self.aliases(first) for content in by_origin.get(origin, ())}
            self._contents[accumulator] = sorted(found, key=lambda value: value.id)
        return self._contents[accumulator]

    def _puts_by_origin(self, depth: int) -> dict[Value, list[Value]]:
        """For each new accumulator, what may be put, under any of its names, into its companion at this depth."""
        if depth not in self._by_origin:
            contents: dict[Value, list[Value]] = {}
            for put in self._puts:
                first, own_depth = _chain(put.inputs[0])
                for name in self.aliases(first) if own_depth == depth else ():
                    if name.producer is not None and name.producer.op is ins.ACCUMULATOR_NEW:
                        contents.setdefault(name, []).append(put.inputs[2])
            self._by_origin[depth] = contents
        return self._by_origin[depth]

    def parents(self, value: Value) -> list[Value]:
        """The values that this one's gradient may go on to."""
        node = value.producer
        if node is None or node.regions or passes_sum_on(node):
            return self.sources(value) if is_differentiable(value) else []
        return gradient_sources(node, value)

    def aliases(self, value: Value) -> set[Value]:
        return closure([value], lambda v: self.sources(v) if v in self.inside else ())

    def surely_behind(self, values: Iterable[Value]) -> set[Value]:
        """These values, and those that their gradients reach with no branch, loop or list to decide it."""
        return closure(values, lambda value: () if self.sources(value) else self.parents(value))

    def descendants(self, start: Iterable[Value], among: set[Value]) -> set[Value]:
        children: dict[Value, list[Value]] = {}
        for value in among & self.inside:
            for parent in self.parents(value):
                children.setdefault(parent, []).append(value)
        return closure(start, lambda value: children.get(value, ()))

    def path(
        self, outputs: Sequence[Value], inputs: Sequence[Value], blocked: Collection[Value] = ()
    ) -> Path:
        def behind(start: Iterable[Value], stops: Collection[Value]) -> set[Value]:
            return closure(start, lambda v: self.parents(v) if v in self.inside and v not in stops else ())

        starts, stops = set(inputs), {*inputs, *blocked}
        for value in inputs:
            twins = self.aliases(value) - {value}
            # The other names of an input matter only if the outputs reach one of them by another way.
            if twins and not twins.isdisjoint(
                behind([*outputs, *(set(inputs) - {value})], {value, *blocked})
            ):
                starts |= twins
                stops.discard(value)
        ancestors = behind(outputs, blocked) - set(blocked)
        values = self.descendants(starts & ancestors, ancestors)
        passed = {v for v in values if v in self.inside and not values.isdisjoint(self.parents(v))}
        producers = [self.loop_of.get(value) or value.producer for value in passed | (set(inputs) - stops)]
        nodes = {node for node in producers if node is not None and not self.inside.isdisjoint(node.results)}
        return Path(values | set(inputs), passed, ancestors - self.inside, nodes)
