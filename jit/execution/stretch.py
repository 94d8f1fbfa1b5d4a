"""A graph that runs as one native call, compiled once for each pattern of inputs that need gradients."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from oarlock.eager import Tensor
from oarlock.eager.core.dispatch import note_sharing
from oarlock.eager.core.tape import Edge, current
from oarlock.runtime import generated
from oarlock.runtime.cpu.executable import CpuExecutable
from oarlock.runtime.generated import listed
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.graph import Region, Value
from oarlock.runtime.ir.types import INT, OBJECT, TensorType
from oarlock.runtime.ir.verifier import verify
from oarlock.runtime.plan.plan import Fault

from .. import building
from ..transforms.gradient_flow import Flow, is_control, is_differentiable
from ..transforms.overwrites import memories, owner_of_memory, viewed
from ..transforms.reverse import NeedsHostControl, Tape
from ..transforms.simplify import simplify
from ..transforms.tracking import Tracker
from . import backward, plan
from .partition import cuda, has_code_throughout, uses_gpu
from .stats import Stats

_TAPE_INSTRUCTIONS = (ins.GRAD, ins.LEAF, ins.TRACKED, ins.OVERWRITE)


def is_object(value: Value) -> bool:
    kind = value.type
    if type(kind) is not TensorType:
        return kind is OBJECT
    return not (kind.dtype.is_native or (kind.dtype.is_half and kind.device.is_gpu_place()))


def _is_leaf(value: Value) -> bool:
    return value.producer is not None and value.producer.op is ins.LEAF and not value.producer.recorded


class Stretch:
    def __init__(self, graph: Region, stats: Stats) -> None:
        self.graph, self.stats = graph, stats
        nodes = list(graph.walk())
        self.asks_tape = any(node.op in _TAPE_INSTRUCTIONS for node in nodes)
        on_tape = self.asks_tape or any(node.recorded or is_control(node) for node in nodes)
        uses_accumulators = any(node.op is ins.ACCUMULATOR_PUT for node in nodes)
        self.tensors = [at for at, value in enumerate(graph.params) if type(value.type) is TensorType]
        self.watched = [
            at
            for at in self.tensors
            if on_tape and not uses_accumulators and is_differentiable(graph.params[at])
        ]
        self.host_control = False  # set once a higher order through its control flow has been asked for
        self._variants: dict[tuple[Any, ...], Variant] = {}
        self.run: Callable[[Sequence[Any]], list[Any]] = self._run_any

    @functools.cached_property
    def blocks(self) -> plan.ExecutionPlan:
        return plan.ExecutionPlan(self.graph, self.stats, plan.Level.BLOCKS)

    @functools.cached_property
    def _reference(self) -> plan.ExecutionPlan:
        return plan.ExecutionPlan(self.graph, self.stats, plan.Level.REFERENCE)

    def _run_any(self, args: Sequence[Any]) -> list[Any]:
        """Finds the variant for these arguments. The next call tries that one first."""
        if self.host_control:
            return self.blocks.run(args)
        edges = [args[at]._current_edge() for at in self.watched]
        firsts: dict[Edge, int] = {}
        pattern = tuple(
            [edge and firsts.setdefault(current(edge), at) for at, edge in zip(self.watched, edges)]
        )
        variant = self.variant(pattern)
        if variant is None:
            return self.blocks.run(args)
        self.run = run = variant.run
        return run(args)

    def variant(self, pattern: tuple[int | None, ...]) -> Variant | None:
        """`pattern` has, for each of `watched` that needs a gradient, the first place of that same tensor.

        None means that `blocks` runs instead.
        """
        variant = self._variants.get(pattern)
        if variant is None:
            try:
                with building.compile_lock():
                    variant = self._variants[pattern] = self._variants.get(pattern) or Variant(self, pattern)
            except NeedsHostControl:
                self.keep_control_on_host()
        return variant

    def keep_control_on_host(self) -> None:
        self.host_control, self.run = True, self._run_any

    def _run_node_by_node(self, args: Sequence[Any]) -> list[Any]:
        """A stretch has no effects, so eager mode can do it again: it raises its own error, or goes beyond int64."""
        return self._reference.run(args)


class Output(NamedTuple):
    """How a result that may be on the tape gets there. Each field but `owner` is a place among a call's values."""

    place: int
    owner: int  # the place of the value whose edge it shares: its own, or an input's
    test: int | None  # says whether it is on the tape
    address: int | None  # of its accumulator, which tells if it is the same tensor as another


class Variant:
    """A call's `values` are the parameters and then the results, residuals included; `places` finds them."""

    def __init__(self, stretch: Stretch, pattern: tuple[Any, ...]) -> None:
        self.stretch = stretch
        graph, self.tape = stretch.graph, Tape()
        given = {
            graph.params[at]: graph.params[first]
            for at, first in zip(stretch.watched, pattern)
            if first is not None
        }
        if given or stretch.asks_tape:
            tracker = Tracker(graph, given)
            graph, self.tape = tracker.result, tracker.tape
        self.graph = graph
        self.places = {value: at for at, value in enumerate(graph.params)}
        for value in sorted(graph.results, key=lambda value: value.id):  # their hooks run in the tape's order
            self._place(value)
        self.results = [self.places[value] for value in graph.results]
        made = [value for value, at in self.places.items() if at >= len(graph.params)]
        self.tensors = {self.places[value] for value in made if type(value.type) is TensorType}
        self.inputs = [at for at, first in zip(stretch.watched, pattern) if first == at]
        self.is_dynamic = bool(self.tape.accumulators) or any(
            test is not True for test in self.tape.tracked.values()
        )
        self.backward: backward.Backward | None = None
        if tracked := [value for value in made if value in self.tape.tracked]:
            self._prepare_for_tape(tracked)
        self.values = list(self.places)

        remade = self.backward.rematerialization.remade if self.backward else ()
        compiled = simplify(self.giving([v for v in self.values[len(graph.params) :] if v not in remade]))
        if not has_code_throughout(compiled, graph):
            raise NeedsHostControl  # a gradient rule has brought in an op of the host level
        verify(compiled)
        self.executable: Any = cuda().CudaExecutable(compiled) if uses_gpu(graph) else CpuExecutable(compiled)
        self.run = self._caller(pattern)

    def _prepare_for_tape(self, tracked: list[Value]) -> None:
        """Adds the results that a tape node needs: flags, the addresses of accumulators, and residuals."""
        tape = self.tape
        self.backward = backward.Backward(self, tracked)
        for value in self.backward.residuals:
            self._place(value)
        for value in self.backward.rematerialization.remade:  # last, because a call's values end before them
            self._place(value)
        self.kept = self.sharing_with(self.backward.kept)
        self.shared = self.tensors.intersection(self.kept)
        self.owners: dict[Value, int] = {}
        for value, at in self.places.items():
            self.owners.setdefault(tape.owner(value), at)
        self.outputs = [self._output(value) for value in tracked]
        self.addresses = [(self._address(self.graph.params[at]), at) for at in self.inputs]
        self.leaves = [self.places[value] for value in tracked if _is_leaf(value)]

    def giving(self, results: Sequence[Value]) -> Region:
        region = Region(self.graph.params)
        region.nodes, region.results = self.graph.nodes, list(results)
        return region

    @functools.cached_property
    def _visible(self) -> dict[Value, list[int]]:
        """For each value, the places of the params and the results that may share its memory."""
        flow, found = Flow(self.graph.nodes), dict[Value, list[int]]()
        for value, at in self.places.items():
            if at in self.tensors or at in self.stretch.tensors:
                for memory in memories(flow, [value]):
                    found.setdefault(memory, []).append(at)
        return found

    def sharing_with(self, values: Collection[Value]) -> list[int]:
        """The places of the params and the results through which the caller may overwrite these values."""
        own = memories(Flow(self.graph.nodes), values)
        return sorted({at for memory in own for at in self._visible.get(memory, ())})

    def first_sharing(self, value: Value) -> int | None:
        """The first of those that shares the memory of `value` on every path."""
        owner = owner_of_memory(value)
        return next(
            (at for at in self._visible.get(owner, ()) if owner_of_memory(self.values[at]) is owner), None
        )

    def owner(self, place: int) -> int:
        return self.owners[self.tape.owner(self.values[place])]

    @functools.cached_property
    def interior(self) -> set[int]:
        """The places of the tensors that receive gradients from inside the stretch too."""
        flow = Flow(self.graph.nodes)
        used = {self.tape.owner(parent) for value in flow.inside for parent in flow.parents(value)}
        return {at for owner, at in self.owners.items() if owner in used or owner in self.tape.accumulators}

    def _place(self, value: Value) -> int:
        return self.places.setdefault(value, len(self.places))

    def _address(self, value: Value) -> int | None:
        accumulator = self.tape.accumulator(value)
        return (
            None
            if accumulator is None
            else self._place(Builder(self.graph).emit(ins.ACCUMULATOR_ADDRESS, [accumulator], INT))
        )

    def _output(self, value: Value) -> Output:
        test = self.tape.tracked[value]
        flag = None if test is True else self._place(test.atom)
        return Output(self.places[value], self.owners[self.tape.owner(value)], flag, self._address(value))

    def _caller(self, pattern: tuple[Any, ...]) -> Callable[[Sequence[Any]], list[Any]]:
        """The function that does a call, or hands it on if other inputs need gradients than in `pattern`."""
        stretch, count = self.stretch, len(self.graph.params)
        lines, differs = [f"{listed(f't{at}' for at in range(count))} = args"], []
        for at, first in zip(stretch.watched, pattern):
            lines.append(f"e{at} = t{at}._edge if t{at}._view is None else t{at}._current_edge()")
            if first is None:
                differs.append(f"e{at} is not None")
            else:
                lines.append(f"if e{at} is not None and e{at}.moved_to is not None: e{at} = current(e{at})")
                differs.append(f"e{at} is None" if first == at else f"e{at} is not e{first}")
        if len(self.inputs) > 1:
            differs.append(f"len({{{', '.join(f'e{at}' for at in self.inputs)}}}) != {len(self.inputs)}")
        lines += [f"if {' or '.join(differs)}: return run_any(args)"] * bool(differs)
        kinds = [type(value.type) for value in self.graph.params]
        operands = ", ".join(f"t{at}" + "._data" * (kind is TensorType) for at, kind in enumerate(kinds))
        lines += ["stats.native_calls += 1", f"given = [{operands}]"]
        lines += [
            "try: made = execute(given)",
            "except Fault: made = None",
            "if made is None: return redo(args)",
        ]
        for at in dict.fromkeys(self.results):
            if at in self.tensors:
                lines += [
                    f"t{at} = new(Tensor)",
                    f"t{at}._data = made[{at - count}]",
                    f"t{at}._view = t{at}._edge = None",
                ]
            elif at >= count:
                lines.append(f"t{at} = made[{at - count}]")
        for at in sorted(self.tensors):
            if viewed(self.values[at]) and (first := self.first_sharing(self.values[at])) != at:
                lines.append(f"note_sharing(t{at}, t{first})")
        if self.backward is not None:
            edges = ", ".join(f"{at}: e{at}" for at in stretch.watched)
            found = ", ".join(f"{at}: t{at}" for at in dict.fromkeys(self.results))
            lines.append(f"Node(variant, args, given + made, {{{edges}}}).connect({{{found}}})")
        lines.append(f"return [{', '.join(f't{at}' for at in self.results)}]")
        scope = {"current": current, "Fault": Fault, "new": object.__new__, "Tensor": Tensor, "variant": self}
        scope |= {"stats": stretch.stats, "run_any": stretch._run_any, "redo": stretch._run_node_by_node}
        scope |= {"execute": self.executable.run, "Node": backward.StretchNode, "note_sharing": note_sharing}
        return generated.function("run(args)", lines, scope)
