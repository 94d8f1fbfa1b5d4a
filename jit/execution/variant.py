"""A stretch as compiled for one pattern of inputs that need gradients, with the generated function that calls it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from oarlock.eager import Tensor
from oarlock.eager.core.dispatch import note_sharing
from oarlock.eager.core.tape import current
from oarlock.runtime import generated
from oarlock.runtime.cpu.executable import CpuExecutable
from oarlock.runtime.generated import listed
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.graph import Region, Value, region_of
from oarlock.runtime.ir.symbolic import Sym
from oarlock.runtime.ir.types import INT, TensorType
from oarlock.runtime.ir.verifier import verify
from oarlock.runtime.plan.plan import Fault

from ..transforms.gradient_flow import Flow
from ..transforms.overwrites import memories, owner_of_memory, viewed
from ..transforms.reverse import NeedsHostControl, Tape
from ..transforms.simplify import simplify
from ..transforms.tracking import track
from .backward_passes import BackwardPasses
from .partition import has_code_throughout, uses_gpu
from .size_versions import runner
from .tape_node import StretchNode

if TYPE_CHECKING:
    from oarlock.runtime.cuda.executable import CudaExecutable

    from .stretch import Stretch

# For each input that a stretch watches: None if it needs no gradient, else the first place of that same tensor.
Pattern = tuple[int | None, ...]
_MOST_SPELLED_OUT = 64  # inputs


def _is_leaf(value: Value) -> bool:
    return value.producer is not None and value.producer.op is ins.LEAF and not value.producer.recorded


def _compiled(graph: Region, on_gpu: bool) -> CpuExecutable | CudaExecutable:
    if not on_gpu:
        return CpuExecutable(graph)
    from oarlock.runtime.cuda.executable import CudaExecutable  # only a process that uses a GPU loads this

    return CudaExecutable(graph)


class Output(NamedTuple):
    """How a result that may be on the tape gets there. Each field but `owner` is a place among a call's values."""

    place: int
    owner: int  # the place of the value whose edge it shares: its own, or an input's
    test: int | None  # says whether it is on the tape
    address: int | None  # of its accumulator, which tells if it is the same tensor as another


class Variant:
    """A call's `values` are the parameters and then the results, residuals included; `places` finds them."""

    def __init__(self, stretch: Stretch, pattern: Pattern) -> None:
        self.stretch = stretch
        graph, self.tape = stretch.graph, Tape()
        given = {
            graph.params[at]: graph.params[first]
            for at, first in zip(stretch.watched, pattern)
            if first is not None
        }
        if given or stretch.asks_tape:
            graph, self.tape = track(graph, given)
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
        self.has_checkpoints = any(node.op is ins.CHECKPOINT for node in graph.walk())
        self.backward: BackwardPasses | None = None
        if tracked := [value for value in made if value in self.tape.tracked]:
            self._prepare_for_tape(tracked)
        self.values = list(self.places)
        self.others = [at for at, value in enumerate(self.values) if type(value.type) is not TensorType]

        remade = self.backward.rematerialization.remade if self.backward else ()
        compiled = simplify(self.giving([v for v in self.values[len(graph.params) :] if v not in remade]))
        if not has_code_throughout(compiled):
            raise NeedsHostControl  # a gradient rule has brought in an op of the host level
        verify(compiled)
        self.executable = _compiled(compiled, uses_gpu(graph))
        self.execute = (
            runner(self.executable) if type(self.executable) is CpuExecutable else self.executable.run
        )
        self.run = self._caller(pattern)

    def _prepare_for_tape(self, tracked: list[Value]) -> None:
        """Adds the results that a tape node needs: flags, the addresses of accumulators, and residuals."""
        tape = self.tape
        self.backward = BackwardPasses(self, tracked)
        for value in self.backward.residuals:
            self._place(value)
        for value in self.backward.rematerialization.remade:  # last, because a call's values end before them
            self._place(value)
        self.kept = self.sharing_with(self.backward.kept)
        self.shared = self.tensors.intersection(self.kept)
        owners = set(map(owner_of_memory, self.backward.kept))
        sure = {at for value, at in self.places.items() if owner_of_memory(value) in owners}
        self.kept_on_some_paths = [at for at in self.kept if at not in sure]
        self.owners: dict[Value, int] = {}
        for value, at in self.places.items():
            self.owners.setdefault(tape.owner(value), at)
        self.outputs = [self._output(value) for value in tracked]
        addresses = [(self._address(self.graph.params[at]), at) for at in self.inputs]
        self.addresses = [(address, at) for address, at in addresses if address is not None]
        self.leaves = [self.places[value] for value in tracked if _is_leaf(value)]

    def giving(self, results: Sequence[Value]) -> Region:
        return region_of(self.graph.nodes, results, self.graph.params)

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
        flag = self._place(next(test.atoms())) if type(test) is Sym else None
        return Output(self.places[value], self.owners[self.tape.owner(value)], flag, self._address(value))

    def _edges_one_by_one(self, pattern: Pattern) -> tuple[list[str], str]:
        """The lines that hand a call on unless it has this pattern, and an expression for its inputs' edges."""
        lines, differs = [], []
        for at, first in zip(self.stretch.watched, pattern):
            lines.append(f"e{at} = t{at}._edge if t{at}._view is None else t{at}._current_edge()")
            if first is None:
                differs.append(f"e{at} is not None")
            else:
                lines.append(f"if e{at} is not None and e{at}.moved_to is not None: e{at} = current(e{at})")
                differs.append(f"e{at} is None" if first == at else f"e{at} is not e{first}")
        if len(self.inputs) > 1:
            differs.append(f"len({{{', '.join(f'e{at}' for at in self.inputs)}}}) != {len(self.inputs)}")
        if differs:
            lines.append(f"if {' or '.join(differs)}: return run_any(args)")
        return lines, f"{{{', '.join(f'{at}: e{at}' for at in self.stretch.watched)}}}"

    def _edges_in_loops(self) -> tuple[list[str], str]:
        """The same for many inputs, no two of which are one tensor on the tape. It takes less time to compile."""
        edge, on_tape = "(t._edge if t._view is None else t._current_edge())", set(self.inputs)
        others = listed(f"t{at}" for at in self.stretch.watched if at not in on_tape)
        lines = [
            f"edges = [{edge} for t in {listed(f't{at}' for at in self.inputs)}]",
            f"if None in edges or [t for t in {others} if {edge} is not None]: return run_any(args)",
            "edges = [e if e.moved_to is None else current(e) for e in edges]",
            f"if len({{*edges}}) != {len(on_tape)}: return run_any(args)",
        ]
        return lines, "dict(zip(variant.inputs, edges))"

    def _caller(self, pattern: Pattern) -> Callable[[Sequence[object]], list[Any]]:
        """The function that does a call, or hands it on if other inputs need gradients than in `pattern`."""
        stretch, count = self.stretch, len(self.graph.params)
        in_loops = len(pattern) > _MOST_SPELLED_OUT and len(pattern) - pattern.count(None) == len(self.inputs)
        lines, edges = self._edges_in_loops() if in_loops else self._edges_one_by_one(pattern)
        lines.insert(0, f"{listed(f't{at}' for at in range(count))} = args")
        operands = ", ".join(
            f"t{at}._data" if type(value.type) is TensorType else f"t{at}"
            for at, value in enumerate(self.graph.params)
        )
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
            found = ", ".join(f"{at}: t{at}" for at in dict.fromkeys(self.results))
            lines.append(f"Node(variant, args, given + made, {edges}).connect({{{found}}})")
        lines.append(f"return [{', '.join(f't{at}' for at in self.results)}]")
        scope = {"current": current, "Fault": Fault, "new": object.__new__, "Tensor": Tensor, "variant": self}
        scope |= {"stats": stretch.stats, "run_any": stretch.run_any, "redo": stretch.run_node_by_node}
        scope |= {"execute": self.execute, "Node": StretchNode, "note_sharing": note_sharing}
        return generated.function("run(args)", lines, scope)
