"""A graph made ready to run: host-level steps, some of which are native stretches.

The host level runs under the ordinary tape, so gradients follow the path that was taken. A stretch that cannot run
natively falls back on a plan of a lower `Level`, so this module and `stretch.py` use each other.
"""

from __future__ import annotations

import enum
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, final

from oarlock.eager.core.mode import state
from oarlock.runtime import once
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Node, Region, Value, region_of
from oarlock.runtime.ir.primitive import Effect
from oarlock.runtime.ir.symbolic import substitute
from oarlock.runtime.ir.types import OBJECT, TensorType
from oarlock.runtime.ops.op import Op

from ..transforms.cloning import closed
from . import stretch
from .interpreter import Environment, placeholder, run_node, traceback_at
from .partition import Partition
from .stats import Stats


class Level(enum.Enum):
    NATIVE = enum.auto()  # as much as possible in machine code
    BLOCKS = enum.auto()  # control flow and `grad` at host level, straight runs in machine code
    REFERENCE = enum.auto()  # node by node


@final
class StretchCall(NamedTuple):
    stretch: stretch.Stretch
    inputs: list[Value]
    outputs: list[Value]


class HostRegion:
    """A region at host level. Each of its `steps` comes with the values that are dead after it."""

    def __init__(self, region: Region, plan: ExecutionPlan) -> None:
        self.region, self.stats, self.is_nested = region, plan.stats, region is not plan.graph
        self.inner: dict[Region, HostRegion] = {}
        self.steps: list[tuple[Node | StretchCall, list[Value]]] = []
        self.maps = {node: MapAtHostLevel(node, plan) for node in region.nodes if node.op is ins.MAP}
        own, later = region.defined(), set(region.results)
        for nodes, native in reversed(plan.runs(region)):
            if native:
                outputs = [value for node in nodes for value in node.results if value in later]
                graph, inputs = closed(region_of(nodes, outputs))
                steps: Sequence[Node | StretchCall] = [
                    StretchCall(stretch.Stretch(graph, self.stats), inputs, outputs)
                ]
            else:
                steps = nodes
                self.inner.update(
                    (inner, HostRegion(inner, plan)) for node in nodes for inner in node.regions
                )
            for step in reversed(steps):
                used = step.inputs if type(step) is StretchCall else step.uses()
                self.steps.append((step, [v for v in dict.fromkeys(used) if v in own and v not in later]))
                later.update(used)
        self.steps.reverse()

    def run(self, env: Environment, args: Sequence[object]) -> list[Any]:
        env.update(zip(self.region.params, args))
        if self.is_nested:
            _fill_out(self.region.params, env)
        for step, dead in self.steps:
            if type(step) is StretchCall:
                compiled, inputs, outputs = step
                env.update(zip(outputs, compiled.run([env[value] for value in inputs])))
            elif step.op is ins.COND:
                taken = step.regions[0 if env[step.inputs[0]] else 1]
                env.update(zip(step.results, self.inner[taken].run(env, ())))
                _fill_out(step.results, env)
            elif step.op is ins.LOOP:
                test, *carried = [env[value] for value in step.inputs]
                while test:
                    test, *carried = self.inner[step.regions[0]].run(env, carried)
                env.update(zip(step.results, carried))
                _fill_out(step.results, env)
            elif step.op is ins.MAP:
                env.update(zip(step.results, self.maps[step].run(env)))
            else:
                try:
                    run_node(step, env, self.stats)
                except Exception as error:
                    if step.location is not None:
                        error.__traceback__ = traceback_at(step.location, error.__traceback__)
                    raise
                if step.op is ins.HOST_CALL and once.thread.log is not None:
                    _note(step, env, once.thread.log)
            for value in dead:
                del env[value]
        return [env[value] for value in self.region.results]


class MapAtHostLevel:
    """A `map` has no form that the tape could follow node by node, so it is a stretch of its own."""

    def __init__(self, node: Node, plan: ExecutionPlan) -> None:
        graph, self.inputs = closed(region_of([node], node.results))
        self.stretch = stretch.Stretch(graph, plan.stats)

    def run(self, env: Environment) -> list[Any]:
        return self.stretch.run([env[value] for value in self.inputs])


def _note(call: Node, env: Environment, log: once.Log) -> None:
    if Effect.PRINTS in call.effects:
        log.shown[call.location] += 1
    elif Effect.ADDS_HOOK in call.effects:
        log.undo.append(env[call.result].remove)


def _fill_out(values: Sequence[Value], env: Environment) -> None:
    """A tensor that does not exist on this path arrives empty, but native code may copy it at its declared size."""
    for value in values:
        if type(value.type) is TensorType and not env[value]._data.size and any(value.sizes()):
            if env[value]._data.shape != substitute(value.type.shape, env):
                env[value] = placeholder(value.type, env)


class ExecutionPlan:
    """Callable on a list of tensors, numbers and objects. No stretch continues past a value in `cuts`."""

    def __init__(
        self,
        graph: Region,
        stats: Stats,
        level: Level = Level.NATIVE,
        history: Collection[Value] = (),
        cuts: Collection[Value] = (),
        on_host: Collection[Node] = (),
    ) -> None:
        self.graph, self.stats, self._cuts = graph, stats, set(cuts)
        self.level = level
        self._partition = (
            None if level is Level.REFERENCE else Partition(graph, history, level is Level.NATIVE, on_host)
        )
        runs = self.runs(graph)
        if len(runs) == 1 and runs[0][1] and all(value.type is not OBJECT for value in graph.params):
            self._whole: stretch.Stretch | None = stretch.Stretch(graph, stats)
        else:
            self._whole, self._steps = None, HostRegion(graph, self)

    @property
    def entry(self) -> ExecutionPlan | stretch.Stretch:
        """What has the `run` that takes the fewest steps."""
        return self._whole or self

    @property
    def body(self) -> stretch.Stretch | HostRegion:
        return self._whole or self._steps

    def needs_host(self, node: Node) -> bool:
        """Any other node that runs at host level is in a run that is not worth compiling."""
        return self._partition is None or node in self._partition.host

    def runs(self, region: Region) -> list[tuple[list[Node], bool]]:
        """The region's nodes in runs, each with whether it is to be compiled."""
        if self._partition is None:
            return [(region.nodes, False)]
        found = []
        for nodes, on_host in self._partition.runs(region):
            runs: list[list[Node]] = [[]]
            for node in nodes:
                runs[-1].append(node)
                if not self._cuts.isdisjoint(node.results):
                    runs.append([])
            found += [(run, not on_host and any(map(_is_worth_compiling, run))) for run in runs if run]
        return found

    def run(self, args: Sequence[object]) -> list[Any]:
        if self._whole is not None:
            return self._whole.run(args)
        enabled = state.grad_enabled
        try:
            return self._steps.run(Environment(), args)
        finally:
            state.grad_enabled = enabled


def _is_worth_compiling(node: Node) -> bool:
    return (
        isinstance(node.op, Op)
        or bool(node.regions)
        or node.op in (ins.GRAD, ins.LIST_STACK, ins.MAP, ins.CALL)
    )
