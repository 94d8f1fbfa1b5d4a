"""Calls a closed function: natively in eager mode, and by inlining it under capture."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.autograd.backward import memory_id
from oarlock.eager.core import views
from oarlock.eager.core.arrays import array_in
from oarlock.eager.core.generator import Generator, generator
from oarlock.eager.core.mode import settings
from oarlock.eager.core.mode import state as mode
from oarlock.eager.core.origin import user_location
from oarlock.runtime.cuda import machine
from oarlock.runtime.devices import CPU, Place
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.types import ListType

from ..execution.aliasing import write_on_tape
from ..execution.interpreter import twin, unlinked
from ..execution.plan import ExecutionPlan, Level
from ..execution.stats import Stats
from ..marks import Precaptured
from ..transforms.devices import common_device, on_device
from .aliases import EagerTies, tied
from .checks import CallChecks
from .closed import ClosedFunction, Input, ParamSource, Random, Weight
from .entrances import Bypassing, entrances
from .inlining import inline
from .into_capture import IntoCapture
from .purpose import PLAIN, Purpose
from .structure import filled


class Caller(Precaptured):
    """Keeps the machine code of one closed function. `caller([x, y])` is the call that it stands for.

    It runs on `device`, or else where its tensors are. `statistics` are as for `CallChecks`.
    """

    def __init__(
        self,
        function: ClosedFunction,
        stats: Stats | None = None,
        level: Level = Level.NATIVE,
        *,
        purpose: Purpose = PLAIN,
        statistics: Collection[ParamSource] = (),
        device: Place | None = None,
        generator: Generator = generator,
    ) -> None:
        self.function, self.stats, self.level = function, stats or Stats(), level
        self._checks, self._name = CallChecks(function, purpose, statistics), purpose.subject
        self._device, self._generator = device, generator
        sources, graph = list(enumerate(function.sources)), function.graph
        self._tensors = [at for at, source in sources if isinstance(source, Input | Weight)]
        self._random = [(at, source) for at, source in sources if type(source) is Random]
        self._lists = [
            (at, value.type) for at, value in enumerate(graph.results) if type(value.type) is ListType
        ]
        self._makes_leaves = any(node.op in (ins.LEAF, ins.GRAD) for node in graph.walk())
        self._plans: dict[tuple[Place, tuple[int, ...], Level], ExecutionPlan] = {}

    def __deepcopy__(self, memo: dict[int, object]) -> Caller:
        return self

    def __call__(
        self,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
        weights: Sequence[object] | None = None,
    ) -> Any:
        """`weights` stand in for the function's own, in their order."""
        if mode.tracer is not None:  # converted code gets to `append_to_capture` instead
            mode.tracer.refuse(f"{self._name} cannot be called in static mode or under not_to_static")
        inputs, tensors = self._checks.inputs(args, kwargs or {}), self._checks.weights(weights)
        self.stats.calls += 1
        return self.run(inputs, tensors)

    def append_to_capture(
        self,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
        weights: Sequence[object] | None = None,
    ) -> object:
        checks = self._checks
        return inline(
            self.function, IntoCapture(checks), checks.inputs(args, kwargs or {}), checks.weights(weights)
        )

    def run(self, inputs: Sequence[Tensor], weights: Sequence[Tensor] = ()) -> Any:
        """The call in eager mode, on tensors that are known to have the right types."""
        function = self.function
        given = function.params(inputs, weights)
        self._checks.memory(given, _may_share_memory)
        values, cut, has_stale_view = self._on_tape(given)
        results = self._results(values, Level.REFERENCE if has_stale_view else self.level)
        for at, kind in self._lists:
            results[at] = _as_list(results[at], kind)
        if self._makes_leaves and not mode.grad_enabled:
            results = _off_tape(results)
        if function.writes:
            results = self._write(given, results)
        if function.aliases or function.selection:
            results = tied(function, results, given, cut, EagerTies())
        return filled(function.outputs, results)

    def _on_tape(self, given: list[Any]) -> tuple[list[object], list[int], bool]:
        """The params as the tape is to see them, and the places of those that are cut off from their gradient.

        And whether one is a stale view, which has to take its place on the tape between two of the graph's ops.
        """
        values, cut, has_stale_view = list(given), [], False
        for at in self._tensors:
            x = given[at]
            is_stale = x._view is not None and views.awaits_use(x)
            has_stale_view |= is_stale
            if (x._edge is None and not is_stale) or self._checks.takes_gradient(self.function.sources[at]):
                continue
            if mode.grad_enabled:
                values[at] = x.detach()
                cut.append(at)
            else:
                values[at] = twin(x, None)
        for at in self._checks.entering:
            if values[at]._current_edge() is None:
                values[at] = values[at].detach()
                values[at].stop_gradient = False
        return values, cut, has_stale_view

    def _plan(self, values: Sequence[Any], level: Level) -> ExecutionPlan:
        """Which params have a past on the tape matters only to a `grad` node."""
        device = self._device or (CPU if settings.device is None else common_device(self._name, values))
        history = tuple([at for at in self._checks.entering if not values[at].is_leaf])
        if (device, history, level) not in self._plans:
            graph = self.function.graph
            entering = {graph.params[at] for at in self._checks.entering}
            bypassed = {node for node in entrances(graph) if node.inputs[0] in entering}
            graph = on_device(Bypassing(Builder(), bypassed).graph(graph), device)
            with_past = [graph.params[at] for at in history]
            self._plans[device, history, level] = ExecutionPlan(graph, self.stats, level, with_past)
        return self._plans[device, history, level]

    def _results(self, values: list[object], level: Level) -> list[Any]:
        """Runs the graph, with random numbers that no other thread gets."""
        plan, draws = self._plan(values, level), self.function.draws
        if not self.function.is_random:
            return plan.run(values)

        def run(key: int, first: int) -> tuple[list[object], int]:
            for at, source in self._random:
                values[at] = key if source is Random.KEY else first
            results = plan.run(values)
            return results, filled(draws, results)

        return self._generator.run_drawing(run, draws if type(draws) is int else None)

    def _write(self, given: list[Any], results: list[object]) -> list[object]:
        """Does the writes. Gives the results, none of which they have changed."""
        for write in self.function.writes:
            target, new = given[write.param], filled(write.value, results)
            if (
                write.on_tape
                and mode.grad_enabled
                and target._view is not None
                and filled(write.happened, results)
            ):
                if not (target._view.root.stop_gradient and new.stop_gradient):
                    raise ValueError(
                        f"{self._checks.view_is_written(write)}. Pass a clone(), or call under no_grad()."
                    )
        targets = {memory_id(given[write.param]) for write in self.function.writes}
        results = [_apart_from(x, targets) for x in results]
        for write in self.function.writes:
            if not filled(write.happened, results):
                continue
            target, new = given[write.param], filled(write.value, results)
            if write.on_tape:
                write_on_tape(target, new, self._name)
            else:
                views.overwrite(
                    target, new, views.SET_VALUE if write.by_set_value else self._name, user_location()
                )
        return results


def _may_share_memory(x: Tensor, y: Tensor) -> bool:
    return machine.may_share_memory(array_in(x), array_in(y))


def _as_list(result: Any, kind: object) -> object:
    return [_as_list(item, kind.item) for item in unlinked(result)] if type(kind) is ListType else result


def _off_tape(results: list[object]) -> list[object]:
    """Under `no_grad`, the graph's own leaves must not put its results on the tape."""
    return [
        _off_tape(x) if type(x) is list else twin(x, None) if isinstance(x, Tensor) else x for x in results
    ]


def _apart_from(x: object, owners: set[int]) -> object:
    """A result may be an old value of a tensor that is about to be written."""
    if type(x) is list:
        return [_apart_from(item, owners) for item in x]
    return x.clone() if isinstance(x, Tensor) and memory_id(x) in owners else x
