"""A program as it would run: native stretches with their kernels, and host-level nodes with their reasons.

It compiles what a call would compile, and runs none of it.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from oarlock.eager.core.tape import Edge
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Node, Region, Value
from oarlock.runtime.ir.primitive import Effect
from oarlock.runtime.ir.types import OBJECT, ListType
from oarlock.runtime.ops.op import Op

from .. import building
from ..execution.partition import uses_gpu
from ..execution.plan import ExecutionPlan, HostRegion, Level, StretchCall
from ..execution.stretch import Stretch
from ..execution.variant import Variant
from ..transforms.gradient_flow import Flow, new_leaves
from .kernels import Kernel, kernels_of
from .listing import ValueNames

_OVERWRITTEN = "a write in place may overwrite a value that a gradient needs, so it runs on the tape"
_ON_THE_CPU = "it works on the CPU, in a graph that uses a GPU"


@dataclass(eq=False)
class Native:
    """One call into machine code. `graph` is the optimised one; it also gives what `backward` needs kept."""

    title: str
    graph: Region
    kernels: list[Kernel]
    workspace_bytes: int | None
    backward: list[OutlineStep] = field(default_factory=list)


@dataclass(eq=False)
class Hosted:
    """A node that Python runs. `regions` are the steps of its regions."""

    node: Node
    reason: str
    regions: list[list[OutlineStep]]


OutlineStep = Native | Hosted
_TapePlace = Edge | Value  # a value that the graph puts on the tape stands for its own place


def all_steps(steps: Sequence[OutlineStep]) -> Iterator[OutlineStep]:
    """Those inside host-level regions too, but not backward passes."""
    for step in steps:
        yield step
        for region in step.regions if isinstance(step, Hosted) else ():
            yield from all_steps(region)


def visits_to_host(native: Native) -> list[Hosted]:
    """The ops of a GPU's stretch that the CPU computes."""
    if not uses_gpu(native.graph):
        return []
    from oarlock.runtime.cuda.backend import visits_host  # only a process that uses a GPU loads this

    reason = "it has no GPU kernel: its operands are copied to the CPU, and its result back"
    return [Hosted(node, reason, []) for node in native.graph.walk() if visits_host(node)]


def _op_reason(node: Node, on_gpu: bool) -> str:
    if Effect.EXTERNAL in node.effects:
        return "it is seen outside the process, so it runs exactly once and in its place"
    if on_gpu and node.op.name == "transfer":
        return "it copies between devices"
    if on_gpu:
        return _ON_THE_CPU
    return _OVERWRITTEN


def _reason(node: Node, program: ExecutionPlan, on_gpu: bool) -> str:
    kinds = [value.type for value in (*node.inputs, *node.results)]
    if program.level is Level.REFERENCE:
        return 'backend="reference" runs every node by itself'
    if node.op is ins.HOST_CALL:
        return f"{node.attrs['function'].__doc__} needs Python"
    if not program.needs_host(node):
        return "it is too little work between host-level steps to be worth a native call"
    if isinstance(node.op, Op):
        return _op_reason(node, on_gpu)
    if node.op is ins.SPOIL:
        return _OVERWRITTEN
    if program.level is Level.BLOCKS and (node.regions or node.op is ins.GRAD):
        return "a gradient through this code needs the tape, as it may meet values that were freed"
    if node.op is ins.GRAD:
        if Effect.CALLS_PYTHON in node.effects:
            return "the gradient may call a hook or a PyLayer, so it runs on the tape"
        return "the gradient's path is not within one native stretch, so it runs on the tape"
    if any(program.needs_host(part) for region in node.regions for part in region.nodes):
        return "it holds a step that runs at host level"
    if any(type(kind) is ListType for kind in kinds):
        return "its list is also used at host level"
    if on_gpu:
        return _ON_THE_CPU
    return "it handles a Python object" if OBJECT in kinds else "it uses a list from host level"


def _on_tape(graph: Region, given: Mapping[Value, _TapePlace]) -> dict[Value, _TapePlace]:
    """`given`, and each value that may need a gradient because they do."""
    flow = Flow(graph.nodes)
    leaves = new_leaves(graph)
    return {**{value: value for value in flow.descendants([*given, *leaves], flow.inside)}, **given}


class Outliner:
    """Gives the values of the compiled graphs the `names` that they have in the program."""

    def __init__(self, names: ValueNames) -> None:
        self.names = names
        self._stretches, self._kernels = itertools.count(1), itertools.count(1)
        self._pending: list[tuple[Native, Variant]] = []

    def outline(self, program: ExecutionPlan, edges: Mapping[Value, _TapePlace]) -> list[OutlineStep]:
        """`edges` has the place on the tape of each parameter that needs a gradient."""
        steps = self._program(program, edges, None)
        pending, self._pending = self._pending, []
        for native, variant in pending:
            native.backward = self._backward(native, variant)
        return steps

    def _program(
        self, program: ExecutionPlan, edges: Mapping[Value, _TapePlace], title: str | None
    ) -> list[OutlineStep]:
        graph, body = program.graph, program.body
        if isinstance(body, Stretch):
            return self._stretch(body, graph.params, graph.results, edges, title)
        tracked, on_gpu = _on_tape(graph, edges), uses_gpu(graph)

        def steps_of(host: HostRegion) -> list[OutlineStep]:
            steps: list[OutlineStep] = []
            for step, _ in host.steps:
                if type(step) is StretchCall:
                    steps += self._stretch(*step, tracked, title)
                else:
                    inner = [steps_of(host.inner[region]) for region in step.regions]
                    steps.append(Hosted(step, _reason(step, program, on_gpu), inner))
            return steps

        return steps_of(body)

    def _stretch(
        self,
        stretch: Stretch,
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        edges: Mapping[Value, _TapePlace],
        title: str | None,
    ) -> list[OutlineStep]:
        firsts: dict[_TapePlace, int] = {}
        pattern = tuple(
            firsts.setdefault(edges[inputs[at]], at) if inputs[at] in edges else None
            for at in stretch.watched
        )
        variant = stretch.variant(pattern)
        if variant is None:
            self._join(stretch.graph.params, inputs, stretch.graph.results, outputs)
            given = {own: edges[value] for own, value in zip(stretch.graph.params, inputs) if value in edges}
            return self._program(stretch.blocks, given, title)
        graph = variant.executable.graph
        values = [*graph.params, *graph.results]
        self._join(graph.params, inputs, [values[at] for at in variant.results], outputs)
        kernels = kernels_of(graph, variant.executable.launches, self._kernels)
        workspace = getattr(variant.executable, "workspace_bytes", None)
        native = Native(title or f"Stretch {next(self._stretches)}", graph, kernels, workspace)
        if variant.backward is not None:
            self._pending.append((native, variant))
        return [native]

    def _join(
        self,
        params: Sequence[Value],
        inputs: Sequence[Value],
        results: Sequence[Value],
        outputs: Sequence[Value],
    ) -> None:
        for own, outer in zip(params, inputs):
            self.names.alias(own, outer)
        for own, outer in zip(results, outputs):
            self.names.alias(outer, own)

    def _backward(self, native: Native, variant: Variant) -> list[OutlineStep]:
        """The pass that takes a gradient for every result, and gives one for every input."""
        assert variant.backward is not None
        owners = {output.owner for output in variant.outputs}
        seeded = tuple(sorted(at for at in owners if at >= len(variant.graph.params)))
        if variant.backward.meets_freed:  # by a `backward()` inside the function, so this pass would raise
            return []
        if not (seeded and variant.inputs and variant.backward.reaches_inputs):
            return []
        with building.compile_lock():
            backward = variant.backward.prepared(seeded, tuple(variant.inputs), False)
        values, graph = [*native.graph.params, *native.graph.results], backward.run.graph
        for param, at in zip(graph.params, seeded):
            self.names.gradient(param, values[at])
        for param, at in zip(graph.params[len(seeded) :], backward.residuals):
            self.names.alias(param, values[at])
        return self._stretch(
            backward.run, graph.params, graph.results, {}, f"Backward of {native.title.lower()}"
        )
