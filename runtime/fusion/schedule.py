"""Turns a graph into blocks of steps: kernel launches, and instructions that the driver does itself.

Views cost nothing: they become strides. Elementwise ops of one shape gather in a group, which stays open until
something needs one of its values in memory. An open group depends only on finished steps, so any two may merge.
"""

from __future__ import annotations

from collections import ChainMap, Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..dtypes import FROM_NUMPY, int64
from ..ir import instructions as ins
from ..ir.builder import Builder
from ..ir.graph import Node, Region, Value
from ..ir.symbolic import Shape, freeze, same, same_shape
from ..ir.types import ScalarType, TensorType
from ..ops import movement, sources
from ..ops.reductions import REDUCERS
from .loops import Fused
from .plan import Backend, Plan
from .views import Buffer, View, dense_strides

_MOST_NODES, _MOST_LOADS = 96, 16  # of one fused loop: beyond them, registers and prefetchers run out
_LARGE = 1 << 16  # elements, from which storing a value costs more than a little arithmetic does
_MOST_RECOMPUTED_COST = 8
# Gives a box with the content of another: that very box, if nothing else will read it. So a write into a tensor
# that a loop carries, such as a decoder's cache, costs only what is written.
TAKE_OVER = ins.Instruction("take_over")
UNBOX = ins.Instruction("unbox", pure=False)  # copies a box, if there is one, into a result


@dataclass(eq=False)
class Block:
    """A scheduled region. Among `params` and `results`, a number is its graph value and the rest are boxes."""

    params: list[Any] = field(default_factory=list)
    steps: list[Any] = field(default_factory=list)
    results: list[Any] = field(default_factory=list)
    owned: set[Buffer] = field(default_factory=set)


@dataclass(eq=False)
class Step:
    """An instruction whose tensors, lists and cells have been given buffers."""

    node: Node
    operands: list[Any]
    results: list[Any]
    blocks: list[Block]


@dataclass(eq=False)
class _Group:
    shape: Shape
    nodes: list[Node] = field(default_factory=list)
    loads: set[Value] = field(default_factory=set)
    axes: tuple[int, int] | None = None


class _Formula(NamedTuple):
    """What it takes to compute a value again: instructions, and the full-size values to be read."""

    cost: int
    streams: set[Value]


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if not same(size, 1))


def _without_ones(view: View) -> View:
    return view.windowed([0 if same(size, 1) else (0, size, 1) for size in view.shape])


def _whole(buffer: Buffer, shape: Shape) -> View:
    return View(buffer, shape, dense_strides(shape))


class Scheduler(Plan):
    """After `run`, `boxed` are the buffers that live on the heap and `external` those that the caller brings."""

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend, exact_sizes=True)
        self.builder = Builder()  # takes the arithmetic on sizes that planning does
        self.boxed: set[Buffer] = set()
        self.external: dict[Buffer, np.ndarray | None] = {}
        self.block = Block()
        self.views: ChainMap[Value, View] = ChainMap()
        self.handles: dict[Value, Buffer] = {}
        self.fills: dict[Value, Any] = {}  # values that are one number throughout
        self.put_off: dict[Value, _Formula] = {}
        self.needs_memory: set[Value] = set()  # used by something other than a loop of their own shape
        self.open: dict[Value, _Group] = {}
        self.uses: Counter[Value] = Counter()

    def empty(self, shape: Shape, dtype: Any) -> View:
        view = super().empty(shape, dtype)
        self.block.owned.add(view.buffer)
        return view

    def constant(self, array: np.ndarray) -> View:
        view = self.empty(array.shape, FROM_NUMPY[array.dtype])
        self._make_external(view.buffer, np.ascontiguousarray(array))
        return view

    def takes_over(self, out: View, source: View) -> bool:
        if source.buffer not in self.boxed or not self._is_whole(source):
            return False
        self.boxed.add(out.buffer)
        self.steps.append(Step(Node(TAKE_OVER, [], {}, []), [source.buffer], [out.buffer], []))
        return True

    def run(self, graph: Region, direct: list[bool]) -> Block:
        """Schedules `graph`. A tensor result marked `direct` is written into an array from the caller."""
        with self.builder.activated(), self.builder.inside(Region()) as steps:
            self.steps = self.block.steps = steps.nodes
            for value in graph.params:
                self.block.params.append(place := self._define(value))
                if type(value.type) is TensorType:
                    self._make_external(place)
            self._nodes(graph)
            boxes = {at: self._operand(value) for at, value in enumerate(graph.results) if not direct[at]}
            self.block.results = [
                boxes.get(at) or self._output(value) for at, value in enumerate(graph.results)
            ]
        return self.block

    def _make_external(self, buffer: Buffer, array: np.ndarray | None = None) -> Buffer:
        self.block.owned.discard(buffer)
        self.boxed.discard(buffer)
        self.external[buffer] = array
        return buffer

    def _output(self, value: Value) -> Buffer:
        view = self._view(value)
        if view.buffer in self.boxed and self._is_whole(
            view
        ):  # it may be undefined, which a kernel must not read
            out = self._make_external(self.empty(view.shape, view.dtype).buffer)
            self.steps.append(Step(Node(UNBOX, [], {}, []), [view.buffer, out], [], []))
            return out
        if view.buffer in self.external or not (self._is_whole(view) and same(view.size, view.buffer.size)):
            view = self.copied(view)
        return self._make_external(view.buffer)

    @staticmethod
    def _is_whole(view: View) -> bool:
        return view.is_dense and same(view.offset, 0)

    def _define(self, value: Value) -> Any:
        """The place for a value that an instruction or a region's entry gives."""
        if type(value.type) is ScalarType:
            return value
        if type(value.type) is TensorType:
            self.views[value] = self.empty(value.type.shape, value.type.dtype)
            buffer = self.views[value].buffer
        else:
            buffer = self.handles[value] = self.empty((), int64).buffer
        self.boxed.add(buffer)
        return buffer

    def _operand(self, value: Value) -> Any:
        """A number, or a box that holds exactly this value."""
        if type(value.type) is not TensorType:
            return self.handles.get(value, value)
        view = self._view(value)
        if view.buffer in self.external or not self._is_whole(view):
            view = self.views[value] = self.copied(view)
        self.boxed.add(view.buffer)
        return view.buffer

    def _view(self, value: Value) -> View:
        if value in self.open:
            self._close(self.open[value])
        if value not in self.views:
            one = self.empty((), value.type.dtype)
            self.fill(one, self.fills[value])
            self.views[value] = one.expanded(value.type.shape)
        return self.views[value]

    def _nodes(self, region: Region) -> None:
        self.uses.update(region.results)
        self.needs_memory.update(region.results)
        for node in region.nodes:
            used = node.uses()
            self.uses.update(used)
            if isinstance(node.op, ins.Instruction) or not (node.op.emit or node.op in REDUCERS):
                self.needs_memory.update(used)
            elif node.op.emit:
                shape = node.result.type.shape
                self.needs_memory.update(v for v in node.inputs if not same_shape(v.type.shape, shape))
        for node in region.nodes:
            self.origin = [node]
            if isinstance(node.op, ins.Instruction):
                self._instruction(node)
            else:
                self._op(node)
        while self.open:
            self._close(next(iter(self.open.values())))

    def _instruction(self, node: Node) -> None:
        for value in node.uses():
            if value in self.open:
                self._close(self.open[value])
        if node.op is ins.ITEM:
            operands: list[Any] = [self._view(node.inputs[0])]
        else:
            operands = [self._operand(value) for value in node.inputs]
        blocks = [self._region(region) for region in node.regions]
        self.steps.append(Step(node, operands, [self._define(value) for value in node.results], blocks))

    def _region(self, region: Region) -> Block:
        outer = self.block, self.steps, self.views, self.open, self.uses
        block = self.block = Block()
        self.views, self.open, self.uses = self.views.new_child(), {}, Counter()
        with self.builder.inside(Region()) as steps:
            self.steps = block.steps = steps.nodes
            block.params = [self._define(value) for value in region.params]
            self._nodes(region)
            block.results = [self._operand(value) for value in region.results]
        self.block, self.steps, self.views, self.open, self.uses = outer
        return block

    def _op(self, node: Node) -> None:
        op, result = node.op, node.result
        source = node.inputs[0] if node.inputs else None
        if op is sources.full:
            self.fills[result] = node.attrs["value"]
        elif op is sources.constant:
            self.views[result] = self.constant(node.attrs["value"])
        elif op.view and source in self.fills:
            self.fills[result] = self.fills[source]
        elif op.emit or op is sources.iota or op in REDUCERS or self._only_adds_ones(node):
            self._fuse(node)
        elif op.view:
            view = self._view(node.inputs[0])
            self.views[result] = op.view(view, **node.attrs) or op.view(self.copied(view), **node.attrs)
        else:
            views = [self._view(value) for value in node.inputs]
            self.views[result] = self.empty(result.type.shape, result.type.dtype)
            self.backend.op(self, op, self.views[result], views, node.attrs)

    def _only_adds_ones(self, node: Node) -> bool:
        if node.op not in (movement.reshape, movement.expand) or not self._in_register(node.inputs[0]):
            return False
        return same_shape(_squeezed(node.result.type.shape), _squeezed(node.inputs[0].type.shape))

    def _in_register(self, value: Value) -> bool:
        return value in self.open and value.producer is not None and value.producer.op not in REDUCERS

    def _fuse(self, node: Node) -> None:
        reduces = node.op in REDUCERS
        full_shape = (node.inputs[0] if reduces else node.result).type.shape
        group = _Group(_squeezed(full_shape))
        if reduces:
            low, high = (len(_squeezed(full_shape[:axis])) for axis in node.attrs["axes"])
            group.axes = low, high
        key = freeze(group.shape)
        for value in node.inputs:
            if value in self.open and not (
                self._in_register(value) and freeze(self.open[value].shape) == key
            ):
                self._close(self.open[value])
        for other in dict.fromkeys(self.open[value] for value in node.inputs if value in self.open):
            fits = (
                len(group.nodes + other.nodes) < _MOST_NODES and len(group.loads | other.loads) < _MOST_LOADS
            )
            if fits and (group.axes is None or other.axes in (None, group.axes)):
                group.nodes += other.nodes
                group.loads |= other.loads
                group.axes = group.axes or other.axes
            else:
                self._close(other)
        for value in node.inputs:
            if value in self.open:
                self.uses[value] -= 1
            elif value not in self.fills:
                group.loads.add(value)
        group.nodes.append(node)
        self.open.update((member.result, group) for member in group.nodes)

    def _close(self, group: _Group) -> None:
        outer, self.origin = self.origin, group.nodes
        self._launch_group(group)
        self.origin = outer

    def _launch_group(self, group: _Group) -> None:
        for node in group.nodes:
            del self.open[node.result]
        loop = _Loop(self, group)
        reductions = [node for node in group.nodes if node.op in REDUCERS]
        for node in group.nodes:
            if node.op in REDUCERS:
                loop.reduce(node)
            else:
                loop.compute(node)
                if not self._put_off(node) and self.uses[node.result]:
                    loop.store(node.result)
        if not reductions or loop.fused.can_reduce(loop.fused.axes):
            return loop.launch()
        loop.fused.reductions = []
        for source in dict.fromkeys(node.inputs[0] for node in reductions):
            if source not in self.views and source in loop.registers:
                loop.store(source)
        loop.launch()
        for node in reductions:
            self.backend.op(self, node.op, self.views[node.result], [self._view(node.inputs[0])], node.attrs)

    def _put_off(self, node: Node) -> bool:
        """Leaves a large value to be computed again by the loops that use it, if that reads no more memory."""
        size = node.result.type.size
        if type(size) is not int or size < _LARGE or not node.op.emit or node.result in self.needs_memory:
            return False
        cost, streams = node.op.cost, set[Value]()
        for value in node.inputs:
            if value in self.put_off:
                cost, streams = cost + self.put_off[value].cost, streams | self.put_off[value].streams
            elif value in self.views:
                streams |= {value} if same(value.type.size, size) else set()
            elif value not in self.fills:
                return False
        if cost > _MOST_RECOMPUTED_COST or len(streams) > 1:
            return False
        self.put_off[node.result] = _Formula(cost, streams)
        return True


class _Loop:
    """The fused loop of a group, while it is being written."""

    def __init__(self, scheduler: Scheduler, group: _Group) -> None:
        self.scheduler = scheduler
        self.fused = Fused(group.shape, axes=group.axes or (0, 0))
        self.registers: dict[Value, int] = {}
        self._operands: dict[Any, int] = {}

    def _register(self, value: Value, shape: Shape) -> int:
        """`value`, as an operand that is broadcast to `shape`."""
        scheduler = self.scheduler
        if value not in self.registers and value in scheduler.put_off:
            assert value.producer is not None
            self.compute(value.producer)
        if value in self.registers:
            return self.registers[value]
        key = value, freeze(shape)
        if key not in self._operands:
            if value in scheduler.fills:
                self._operands[key] = self.fused.constant(scheduler.fills[value], value.type.dtype)
            else:
                self._operands[key] = self.fused.load(_without_ones(scheduler.views[value].expanded(shape)))
        return self._operands[key]

    def compute(self, node: Node) -> None:
        op, result = node.op, node.result
        args = [self._register(value, result.type.shape) for value in node.inputs]
        if op is sources.iota:
            self.registers[result] = self.fused.position()
        else:
            self.registers[result] = args[0] if op.view else self.fused.apply(op, args, result.type.dtype)

    def _memory(self, value: Value) -> View:
        view = self.scheduler.views[value] = self.scheduler.empty(value.type.shape, value.type.dtype)
        return view

    def store(self, value: Value) -> None:
        self.fused.stores.append((self.registers[value], _without_ones(self._memory(value))))

    def reduce(self, node: Node) -> None:
        operand = self._register(node.inputs[0], node.inputs[0].type.shape)
        self.fused.reductions.append((operand, REDUCERS[node.op], self._memory(node.result)))

    def launch(self) -> None:
        if self.fused.stores or self.fused.reductions:
            self.scheduler.loop(self.fused)
