"""A graph without control flow as launches on the GPU, callable on CuPy arrays and numbers.

Its numbers never depend on a tensor, so the host computes them all before the first launch.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..cpu.direct import Fault
from ..fusion.blocks import Step
from ..fusion.plan import Launch
from ..fusion.schedule import Scheduler
from ..ir import instructions as ins
from ..ir.graph import Node, Region, Value
from ..ir.symbolic import FUNCTIONS, substitute
from ..ir.types import ScalarType, TensorType
from ..ops.op import Op
from . import machine
from .backend import Graphics, Route, route
from .launches import Launches
from .machine import ALIGNMENT

_ON_NUMBERS = (ins.LITERAL, ins.SCALAR, ins.CHECK)
_ON_THE_TAPE = (ins.GRAD, ins.LEAF, ins.TRACKED, ins.OVERWRITE)  # gone by the time that a graph is compiled


def has_code(node: Node) -> bool:
    """Whether a stretch on a GPU can hold this node."""
    if isinstance(node.op, Op):
        types = [value.type for value in (*node.inputs, node.result)]
        return len(node.results) == 1 and route(node.op, types) is Route.GENERATED
    kinds = [value.type for value in (*node.inputs, *node.results)]
    typed = all(type(t) is ScalarType or (type(t) is TensorType and not t.dtype.is_complex) for t in kinds)
    return typed and node.op in (*_ON_NUMBERS, *_ON_THE_TAPE, ins.UNDEFINED) and not node.attrs.get("on_host")


class Executable:
    """Raises `Fault` where eager mode would raise."""

    def __init__(self, graph: Region) -> None:
        self.graph, self._gpu = graph, machine.current()
        self.launches: list[Launch] = []
        # A tensor is undefined after a check that cannot pass, or on a path that makes no use of it.
        self._declines = any(node.op is ins.UNDEFINED for node in graph.nodes)
        if self._declines:
            return
        self._gpu.enter()
        backend = Graphics()
        scheduler = Scheduler(backend)
        block = scheduler.run(graph, [type(value.type) is TensorType for value in graph.results])
        launches = self.launches = [step for step in block.steps if type(step) is Launch]
        self._nodes = [s.node if type(s) is Step else s for s in block.steps if type(s) is not Launch]
        used = {view.buffer for launch in launches for view in launch.views}
        self._numbers = [(at, v) for at, v in enumerate(graph.params) if type(v.type) is ScalarType]
        self._inputs = [at for at, place in enumerate(block.params) if place in used]
        constants = {b: array for b, array in scheduler.external.items() if array is not None and b in used}
        self._constants = [self._gpu.upload(array) for array in constants.values()]
        outputs = [place for place in block.results if type(place) is not Value]
        given = [*[block.params[at] for at in self._inputs], *constants, *outputs]
        self._launches = Launches(self._gpu, launches, given, backend.numbers, exact=True)

    def _computed(self, args: Sequence[Any]) -> dict[Value, Any]:
        known = {value: args[at] for at, value in self._numbers}
        for node in self._nodes:
            operands = [known[value] for value in node.inputs]
            if node.op is ins.LITERAL:
                known[node.result] = node.attrs["value"]
            elif node.op is ins.SCALAR:
                try:
                    known[node.result] = FUNCTIONS[node.attrs["function"]](*operands)
                except (ArithmeticError, ValueError):
                    raise Fault from None
            elif not operands[0]:
                raise Fault
        return known

    def run(self, args: Sequence[Any]) -> list[Any]:
        if self._declines:
            raise Fault
        gpu, known = self._gpu, self._computed(args)
        gpu.enter()
        inputs = [args[at] for at in self._inputs]
        inputs = [x if x.flags.c_contiguous and gpu.address(x) % ALIGNMENT == 0 else x.copy() for x in inputs]
        results, outputs = [], []
        for value in self.graph.results:
            if type(value.type) is TensorType:
                outputs.append(gpu.empty(substitute(value.type.shape, known), value.type.dtype.numpy))
            results.append(outputs[-1] if type(value.type) is TensorType else known[value])
        self._launches.run([gpu.address(x) for x in (*inputs, *self._constants, *outputs)], known)
        return results
