"""A graph that runs as one native call, compiled once for each pattern of inputs that need gradients."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

from oarlock.eager.core.dispatch import wrap
from oarlock.eager.core.tape import Edge, current
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Node, Region, Value
from oarlock.runtime.ir.types import TensorType
from oarlock.runtime.plan.plan import Fault

from .. import building
from ..transforms.functional.mapping import expand_maps
from ..transforms.gradient_flow import is_control, is_differentiable
from ..transforms.reverse import NeedsHostControl
from . import plan
from .stats import Stats
from .variant import Pattern, Variant

_TAPE_INSTRUCTIONS = (ins.GRAD, ins.LEAF, ins.TRACKED, ins.OVERWRITE)


class Stretch:
    """`tensors` are the places of its tensor inputs, and `watched` those of the ones whose gradients concern it."""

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
        self._variants: dict[Pattern, Variant | None] = {}
        self.run: Callable[[Sequence[object]], list[Any]] = self.run_any

    @functools.cached_property
    def blocks(self) -> plan.ExecutionPlan:
        return self.blocks_of(self.graph)

    def blocks_of(
        self, graph: Region, cuts: Collection[Value] = (), on_host: Collection[Node] = ()
    ) -> plan.ExecutionPlan:
        """A plan for this stretch's graph or a form of it, with the control flow at host level."""
        return plan.ExecutionPlan(graph, self.stats, plan.Level.BLOCKS, cuts=cuts, on_host=on_host)

    def derived(self, graph: Region) -> Stretch:
        """A stretch, such as a backward pass of this one, whose calls count for the same function."""
        return Stretch(graph, self.stats)

    @functools.cached_property
    def _reference(self) -> plan.ExecutionPlan:
        # Only a `map` that is alone comes apart here, after a fault. Its ops then raise.
        graph = expand_maps(self.graph) if len(self.graph.nodes) == 1 else self.graph
        return plan.ExecutionPlan(graph, self.stats, plan.Level.REFERENCE)

    def run_any(self, args: Sequence[Any]) -> list[Any]:
        """Finds the variant for these arguments. The next call tries that one first."""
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

    @functools.cached_property
    def _off_the_tape(self) -> Variant | None:
        """Its variant for inputs that need no gradient, if each result is then a number or a new tensor."""
        variant = self.variant((None,) * len(self.watched))
        is_plain = (
            variant is not None
            and variant.backward is None
            and min(variant.results, default=0) >= len(self.graph.params)
        )
        return variant if is_plain else None

    def run_on_arrays(self, args: list[object]) -> list[Any] | None:
        """`run`, for arguments that are arrays and not tensors. None means that only `run` can do it."""
        variant = self._off_the_tape
        if variant is None:
            return None
        try:
            made = variant.execute(args)
        except Fault:
            return None
        self.stats.native_calls += 1
        count = len(args)
        return [
            wrap(made[at - count]) if at in variant.tensors else made[at - count] for at in variant.results
        ]

    def variant(self, pattern: Pattern) -> Variant | None:
        """None means that `blocks` runs instead."""
        if pattern not in self._variants:
            with building.compile_lock():
                try:
                    if pattern not in self._variants:
                        self._variants[pattern] = building.with_deep_stack(lambda: Variant(self, pattern))
                except NeedsHostControl:
                    self._variants[pattern] = None
        return self._variants[pattern]

    def run_node_by_node(self, args: Sequence[object]) -> list[object]:
        """A stretch has no effects, so eager mode can do it again: it raises its own error, or goes beyond int64."""
        return self._reference.run(args)
