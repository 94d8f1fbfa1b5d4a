"""Decides which nodes run at host level. The rest, run by run, become native stretches."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator

from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Node, Region, Value, region_of
from oarlock.runtime.ir.primitive import Effect
from oarlock.runtime.ir.types import OBJECT, ListType, TensorType, element_type
from oarlock.runtime.ops import movement

from ..transforms.gradient_flow import Flow, Path, closure, grad_operands
from ..transforms.overwrites import has_writes, seen_by_the_tape


def has_code(node: Node) -> bool:
    """Whether a stretch can hold this node. For an op without generated code, it calls NumPy or CuPy."""
    if node.effects & (Effect.CALLS_PYTHON | Effect.EXTERNAL) or node.op is movement.transfer:
        return False
    return all(element_type(value.type) is not OBJECT for value in (*node.inputs, *node.results))


def _devices(values: Iterable[Value]) -> set[str]:
    kinds = [element_type(value.type) for value in values]
    return {kind.device.kind for kind in kinds if type(kind) is TensorType}


def uses_gpu(graph: Region) -> bool:
    """If so, its stretches are the GPU's. Its work on the CPU is then at host level."""
    return "gpu" in _devices([*graph.params, *(value for node in graph.walk() for value in node.results)])


def _runs_on_gpu(node: Node) -> bool:
    return has_code(node) and "cpu" not in _devices((*node.inputs, *node.results))


def has_code_throughout(region: Region) -> bool:
    """Whether a stretch can hold all of `region`, which gradient rules have made from one."""
    return all(map(has_code, region.walk()))


def _needs_more_than_a_stretch(graph: Region) -> bool:
    has_lists = any(type(value.type) is ListType for value in graph.results)
    return has_lists or any(node.op is ins.GRAD for node in graph.walk())


class Partition:
    """`history` are the parameters that may descend from one another on the tape outside the graph."""

    def __init__(
        self, graph: Region, history: Collection[Value], native_control: bool, on_host: Collection[Node] = ()
    ) -> None:
        self.graph, self.history = graph, set(history)
        is_native = _runs_on_gpu if uses_gpu(graph) else has_code
        self.host = {node for node in graph.walk() if not is_native(node)}
        self.host.update(on_host)
        if not native_control:
            apart = (ins.GRAD, ins.CHECKPOINT)  # a stretch between two marks keeps what a higher order needs
            self.host.update(node for node in graph.walk() if node.regions or node.op in apart)
        # A graph that is one stretch, and takes no gradient itself, can leave this to a replay.
        if has_writes(graph) and (self.host or not native_control or _needs_more_than_a_stretch(graph)):
            self.host |= seen_by_the_tape(graph)
        self._paths: dict[Node, Path] = {}
        if any(node.op is ins.GRAD and node not in self.host for node in graph.walk()):
            self._flow = Flow(graph.nodes)
            self._find_paths(graph)
        count = -1
        while count != len(self.host):
            count = len(self.host)
            self._spread(graph)
            self._demote(graph)

    def runs(self, region: Region) -> Iterator[tuple[list[Node], bool]]:
        """The region's nodes in runs, each with whether it is at host level."""
        for on_host, nodes in itertools.groupby(region.nodes, self.host.__contains__):
            yield list(nodes), on_host

    def _spread(self, region: Region) -> bool:
        """A node with a host node inside is one itself."""
        for node in region.nodes:
            if any([self._spread(inner) for inner in node.regions]):
                self.host.add(node)
        return not self.host.isdisjoint(region.nodes)

    def _demote(self, region: Region) -> None:
        """Lists do not cross between the levels, and a native gradient stays within its stretch."""
        later = set(region.results)
        for nodes, on_host in reversed(list(self.runs(region))):
            run = region_of(nodes)
            free = set(run.free())
            for node in nodes:
                if on_host:
                    for inner in node.regions:
                        self._demote(inner)
                    continue
                crossing = [v for v in node.results if v in later] + [v for v in node.uses() if v in free]
                if any(type(value.type) is ListType for value in crossing):
                    self.host.add(node)
                elif node in self._paths and not self._paths[node].nodes.issubset(run.walk()):
                    self.host.add(node)
            later.update(free)

    def _find_paths(self, region: Region) -> None:
        for at, node in enumerate(region.nodes):
            for inner in node.regions:
                self._find_paths(inner)
            if node.op is ins.GRAD and node not in self.host:
                outputs, _, inputs, blocked = grad_operands(node)
                flow = Flow(region.nodes[:at])
                path = self._paths[node] = flow.path(outputs, inputs, blocked)
                outer = {name for value in (*inputs, *blocked) for name in flow.aliases(value)} - flow.inside
                shared = any(len(flow.aliases(value)) > 1 for value in blocked)
                if shared or (blocked and path.dynamic) or not self._independent(path.frontier, outer):
                    self.host.add(node)

    def _independent(self, frontier: set[Value], names: set[Value]) -> bool:
        """Whether no gradient goes on from one of `frontier` to another value among `names`."""
        flow, all_given = self._flow, names.issubset(self.graph.params)
        for value in frontier:
            if (
                all_given
                and value.producer is None
                and value not in flow.inside
                and value not in self.history
            ):
                continue
            for name in names - {value}:
                loop = flow.loop_of.get(value)
                if loop is not None and loop is flow.loop_of.get(name):  # compare them turn by turn
                    stops = loop.regions[0].params
                    pairs = zip(flow.sources(value), flow.sources(name))
                    if any(self._may_reach(a, b, stops) for a, b in pairs):
                        return False
                elif self._may_reach(value, name, ()):
                    return False
        return True

    def _may_reach(self, value: Value, name: Value, stops: Collection[Value]) -> bool:
        flow = self._flow
        twins = closure([name], lambda v: () if v in stops else flow.sources(v))
        ancestors = closure([value], lambda v: () if v in stops else flow.parents(v))
        from_outside = not twins.isdisjoint(self.graph.params) and not ancestors.isdisjoint(self.history)
        return from_outside or not twins.isdisjoint(ancestors) or not twins.isdisjoint(stops)
