"""The capture in progress, as a `Destination` for `inline`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.core import views
from oarlock.eager.core.gaps import Gaps
from oarlock.eager.core.mode import state as mode
from oarlock.eager.core.op_tracing import modes
from oarlock.runtime.ir.graph import Value
from oarlock.runtime.ir.symbolic import Bool, Int, Sym, convert
from oarlock.runtime.ir.types import ListType, TensorType
from oarlock.runtime.ops import movement

from ..capture.control.context import current
from ..capture.core.values import Choice, refuse
from ..capture.tensors.masks import Masks, spread_masks
from ..capture.tensors.state import TracedValue
from ..transforms.devices import common_device, on_device
from .aliases import tied
from .checks import CallChecks
from .closed import ClosedFunction, Known, Selection, Write
from .entrances import entrances
from .inlining import InliningCloner
from .selecting import SelectionJoiner


class IntoCapture:
    def __init__(self, checks: CallChecks) -> None:
        self.capture, self.checks, self.name = current(), checks, checks.purpose.subject
        self._cut: list[int] = []  # the places of the params that are cut off from their gradient

    def random_state(self) -> tuple[Sym, Int]:
        return self.capture.tensors.next_draw()

    def count_draws(self, count: Int) -> None:
        self.capture.registers.draws += count - 1  # `next_draw` has counted one

    def append(self, function: ClosedFunction, params: list[object]) -> list[object]:
        capture, tensors = self.capture, self.capture.tensors
        graph = on_device(function.graph, common_device(self.name, params))
        if any(type(value.type) is ListType for value in graph.results):
            refuse(f"{self.name} returns a list whose length depends on the data, so it cannot join a graph")
        self.checks.memory(params, lambda x, y: tensors.state(x).memory is tensors.state(y).memory)
        capture.outside.compares_identity |= function.distinct
        cloner, masks = InliningCloner(capture, ()), defaultdict[Value, Masks](Masks)
        for at, (param, source, x) in enumerate(zip(graph.params, function.sources, params)):
            if not isinstance(x, Tensor):
                cloner.value_map[param] = x
                continue
            if tensors.held(x).may and not self.checks.takes_gradient(source):
                x = movement.detach(x)
                if mode.grad_enabled:
                    self._cut.append(at)
            held = tensors.held(x)
            cloner.value_map[param], masks[param] = held.value, Masks(held.may, held.must)
        cloner.bypassed = {node for node in entrances(graph) if masks[node.inputs[0]].must}
        cloner.nodes(graph.nodes)
        spread_masks(graph, masks)

        def result(value: Value) -> object:
            if type(value.type) is not TensorType:
                return cloner.value_map[value]
            made = tensors.new(TracedValue(cloner.value_map[value], *masks[value]))
            return made if mode.grad_enabled or not masks[value].may else movement.detach(made)

        return list(map(result, graph.results))

    def write(self, write: Write, target: Tensor, new: Tensor, happened: Bool) -> None:
        def store() -> None:
            tensors = self.capture.tensors
            state = tensors.state(target)
            if write.on_tape and mode.grad_enabled and state.linked and state.base is not None:
                if tensors.held(state.base).may or tensors.held(new).may:
                    refuse(self.checks.view_is_written(write), "Pass a clone()")
            with modes(mode.tracer, mode.grad_enabled and write.on_tape):
                views.write(target, new, views.SET_VALUE if write.by_set_value else self.name)

        self.capture.paths.cond(happened, store, lambda: None)

    def tie(self, function: ClosedFunction, params: list[object], results: list[object]) -> list[object]:
        return tied(function, results, params, self._cut, self)

    def choose(self, tag: Sym, options: tuple[object, ...]) -> object:
        return Choice(tag, options)

    # As `Ties`

    def set_gaps(self, x: Tensor, gaps: Gaps) -> None:
        self.capture.tensors.state(x).gaps = gaps

    def put_on_tape(self, view: Tensor, x: Tensor, stale: Bool) -> None:
        state = self.capture.tensors.state(view)
        state.held = self.capture.tensors.held(x)
        if state.linked and stale is not False:
            state.seen, state.rebased = None, state.rebased - convert(stale, int)

    def select(
        self, selection: Selection, known: Mapping[Known, Tensor], results: list[Any]
    ) -> Mapping[int, Tensor]:
        SelectionJoiner(self.capture, self.name, selection, known, results).join()
        return {}
