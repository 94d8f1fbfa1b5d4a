"""Turns a graph into blocks of steps. Views cost nothing: they become strides."""

from __future__ import annotations

import contextlib
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ..dtypes import FROM_NUMPY, DType, int64
from ..ir import instructions as ins
from ..ir.builder import Builder
from ..ir.graph import Node, Region, Value
from ..ir.symbolic import Number, Shape, known, same
from ..ir.types import ScalarType, TensorType
from ..ops import sources
from ..ops.op import op_of
from ..plan.loops import Fused
from ..plan.plan import Backend, Plan
from ..plan.views import Buffer, View
from .blocks import TAKE_OVER, UNBOX, BoxOrNumber, InstructionStep, StepBlock
from .groups import Fuser
from .in_place_concat import ConcatPart, Whole
from .writing import is_across, store_in

_LEAST_TAKEN_OVER = 1 << 12  # elements. Fewer are copied as quickly as a box is made.


@dataclass
class _Frame:
    """A block that is being filled, and the copies that have been made in it to be `kept`."""

    block: StepBlock
    repeats: bool
    kept: dict[Hashable, View] = field(default_factory=dict)


class Scheduler(Plan):
    """After `run`, `boxed` are the buffers that live on the heap and `external` those that the caller brings."""

    fuser: Fuser

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend, exact_sizes=True)
        self.builder = Builder()  # takes the arithmetic on sizes that planning does
        self.boxed: set[Buffer] = set()
        self.external: dict[Buffer, np.ndarray | None] = {}
        self.block = StepBlock()
        self.views: ChainMap[Value, View] = ChainMap()
        self.handles: dict[Value, Buffer] = {}
        self.fills: dict[Value, Number] = {}  # values that are one number throughout
        self._frames = [_Frame(self.block, repeats=False)]
        self._asked: set[Hashable] = set()

    def empty(self, shape: Shape, dtype: DType) -> View:
        view = super().empty(shape, dtype)
        self.block.owned.add(view.buffer)
        return view

    def constant(self, array: np.ndarray) -> View:
        view = self.empty(array.shape, FROM_NUMPY[array.dtype])
        self._make_external(view.buffer, np.ascontiguousarray(array))
        return view

    def takes_over(self, out: View, source: View) -> bool:
        if not (self._is_whole(source) and (source.buffer in self.boxed or self._is_worth_boxing(source))):
            return False
        self.fuser.finish_readers(source.buffer)
        self.boxed.update((source.buffer, out.buffer))
        self.steps.append(InstructionStep(Node(TAKE_OVER, [], {}, []), [source.buffer], [out.buffer], []))
        return True

    def _is_worth_boxing(self, view: View) -> bool:
        """Only a box can be taken over, and only in its own block can that be its last use."""
        is_large = not known(view.size < _LEAST_TAKEN_OVER)
        return self.backend.has_cheap_boxes and is_large and view.buffer in self.block.owned

    def _home(self, view: View) -> _Frame:
        """Where to work on `view`: ahead of the loops that do not change it. A box may be missing there."""
        home = self._frames[-1]
        for inner, outer in zip(self._frames[:0:-1], self._frames[-2::-1]):
            if view.buffer in inner.block.owned or view.buffer in self.boxed:
                break
            home = outer if inner.repeats else home
        return home

    def recurs(self, view: View) -> bool:
        if not view.is_fixed:
            return False
        recurs = view.key in self._asked or self._home(view) is not self._frames[-1]
        self._asked.add(view.key)
        return recurs

    def kept(self, view: View, purpose: Hashable, make: Callable[[], View]) -> View:
        if not view.is_fixed:
            return make()
        key = view.key, purpose
        for frame in self._frames:
            if key in frame.kept:
                return frame.kept[key]
        home, inner = self._home(view), self.block
        self.block, self.steps = home.block, home.block.steps
        home.kept[key] = make()
        self.block, self.steps = inner, inner.steps
        return home.kept[key]

    @contextlib.contextmanager
    def working_for(self, nodes: Sequence[Node]) -> Iterator[None]:
        outer, self.origin = self.origin, nodes
        yield
        self.origin = outer

    def run(self, graph: Region, direct: list[bool]) -> StepBlock:
        """Schedules `graph`. A tensor result marked `direct` is written into an array from the caller."""
        with self.builder.activated(), self._filling(self.block):
            for value in graph.params:
                self.block.params.append(place := self._define(value))
                if type(place) is Buffer and type(value.type) is TensorType:
                    self._make_external(place)
            self._nodes(graph)
            boxes = {at: self._operand(value) for at, value in enumerate(graph.results) if not direct[at]}
            self.block.results = [
                boxes.get(at) or self._output(value) for at, value in enumerate(graph.results)
            ]
        return self.block

    @contextlib.contextmanager
    def _filling(self, block: StepBlock) -> Iterator[None]:
        """Steps go to `block`, and so do the nodes that arithmetic on sizes adds: the two share one list."""
        with self.builder.inside(Region()) as region:
            steps: list[Any] = region.nodes
            self.block, self.steps, block.steps = block, steps, steps
            yield

    def _make_external(self, buffer: Buffer, array: np.ndarray | None = None) -> Buffer:
        self.block.owned.discard(buffer)
        self.boxed.discard(buffer)
        self.external[buffer] = array
        return buffer

    def _output(self, value: Value) -> Buffer:
        self.origin = [value.producer] if value.producer else []
        view = self.view(value)
        # A box may be undefined, and then a kernel must not read it.
        if view.buffer in self.boxed and self._is_whole(view):
            out = self._make_external(self.empty(view.shape, view.dtype).buffer)
            self.steps.append(InstructionStep(Node(UNBOX, [], {}, []), [view.buffer, out], [], []))
            return out
        if view.buffer in self.external or not (self._is_whole(view) and same(view.size, view.buffer.size)):
            view = self.copied(view)
        return self._make_external(view.buffer)

    @staticmethod
    def _is_whole(view: View) -> bool:
        return view.is_dense and same(view.offset, 0)

    def _define(self, value: Value) -> BoxOrNumber:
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

    def _operand(self, value: Value) -> BoxOrNumber:
        """A number, or a box that holds exactly this value."""
        if type(value.type) is not TensorType:
            return self.handles.get(value, value)
        view = self.view(value)
        if view.buffer in self.external or not self._is_whole(view):
            view = self.views[value] = self.kept(view, "box", partial(self.copied, view))
        self.boxed.add(view.buffer)
        return view.buffer

    def view(self, value: Value) -> View:
        """The value in memory."""
        self.fuser.finish(value)
        if value not in self.views:
            one = self.empty((), value.tensor_type.dtype)
            self.fill(one, self.fills[value])
            self.views[value] = one.expanded(value.tensor_type.shape)
        return self.views[value]

    def has_code(self, node: Node) -> bool:
        """Whether the back end generates code for this op. A scheduler that says no has to `run_without_code`."""
        return True

    def run_without_code(self, node: Node) -> None:
        raise NotImplementedError

    def _nodes(self, region: Region) -> None:
        fuser = self.fuser = Fuser(self, region)
        for node in region.nodes:
            self.origin = [node]
            if node.op is ins.CALL:
                node.attrs["routine"].schedule(node, self)
            elif isinstance(node.op, ins.Instruction):
                self._instruction(node)
            elif not self.has_code(node):
                self.run_without_code(node)
            elif node in fuser.in_place.wholes:
                self.views[node.result] = self._complete(fuser.in_place.wholes[node])
            elif node not in fuser.in_place.absorbed:
                self._op(node)
        fuser.finish_all()

    def _instruction(self, node: Node) -> None:
        for value in node.uses():
            self.fuser.finish(value)
        if node.op is ins.ITEM:
            operands: list[BoxOrNumber | View] = [self.view(node.inputs[0])]
        else:
            operands = [self._operand(value) for value in node.inputs]
        blocks = [self._region(region, node.op is ins.LOOP) for region in node.regions]
        self.steps.append(
            InstructionStep(node, operands, [self._define(value) for value in node.results], blocks)
        )

    def _region(self, region: Region, repeats: bool) -> StepBlock:
        outer = self.block, self.steps, self.views, self.fuser
        block, self.views = StepBlock(), self.views.new_child()
        self._frames.append(_Frame(block, repeats))
        with self._filling(block):
            block.params = [self._define(value) for value in region.params]
            self._nodes(region)
            block.results = [self._operand(value) for value in region.results]
        self._frames.pop()
        self.block, self.steps, self.views, self.fuser = outer
        return block

    def _op(self, node: Node) -> None:
        op, result = op_of(node), node.result
        source = node.inputs[0] if node.inputs else None
        if op is sources.full:
            self.fills[result] = node.attrs["value"]
        elif op is sources.constant:
            self.views[result] = self.constant(node.attrs["value"])
        elif op.view and source in self.fills:
            self.fills[result] = self.fills[source]
        elif self.fuser.take(node):
            pass
        elif op.view:
            view = self.view(node.inputs[0])
            viewed = op.view(view, **node.attrs) or op.view(self.copied(view), **node.attrs)
            assert viewed is not None, "a dense copy has every view"
            self.views[result] = viewed
        else:
            self.run_op(node)

    def run_op(self, node: Node) -> None:
        """Adds the kernels of an op that runs by itself."""
        result, views = node.result, [self.view(value) for value in node.inputs]
        out = self.empty(result.tensor_type.shape, result.tensor_type.dtype)
        for value in node.tensors[1:]:
            self.views[value] = self.empty(value.tensor_type.shape, value.tensor_type.dtype)
        views = [*[self.views[value] for value in node.tensors[1:]], *views]
        self.takes_any_layout = result not in self.fuser.results
        self.views[result] = self.backend.op(self, op_of(node), out, views, node.attrs) or out
        self.takes_any_layout = False

    def begin_part(self, part: ConcatPart) -> None:
        """Notes that the next launch fills this part."""
        part.is_filled, part.whole.windows = True, ()
        if part.whole.has_gaps:
            part.whole.has_gaps = False
            self.fill(part.whole.view, 0)

    def _complete(self, whole: Whole) -> View:
        for part in whole.parts:
            self.fuser.finish(part.value)
            if part.is_filled:
                continue
            source = self.view(part.value)
            if whole.windows and is_across(source.without_ones()):
                whole.follow(source.memory_order)
            place = part.view
            self.begin_part(part)
            order = sorted(range(len(place.shape)), key=lambda axis: -abs(place.strides[axis]))
            source, place = (view.transposed(order).without_ones() for view in (source, place))
            if part.adds_zero:
                fused = Fused(place.shape)
                store_in(fused, fused.load(self.copied(source) if is_across(source) else source), part, place)
                self.loop(fused)
            else:
                self.copy(place, source)
        return whole.view
