"""The backward passes of a stretch. Each is another stretch, so it differentiates again.

A backward stretch starts from the running sums of the inputs, and so adds in the tape's order. Residuals are
outputs of the forward stretch like any other, or second derivatives would miss the paths through them.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Collection
from typing import TYPE_CHECKING, NamedTuple

from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.graph import Node, Region, Value, gradient_of
from oarlock.runtime.ops.op import Op

from .. import building
from ..transforms.cloning import Cloner, closed
from ..transforms.gradient_flow import Flow, closure
from ..transforms.overwrites import has_writes
from ..transforms.rematerialization import Rematerialization
from ..transforms.residuals import is_free_to_remake, wanted_from
from ..transforms.reverse import NeedsHostControl, Reverse, TapeFlow
from .partition import has_code_throughout

if TYPE_CHECKING:
    from .plan import ExecutionPlan
    from .stretch import Stretch
    from .variant import Variant


class BackwardPass(NamedTuple):
    """A backward stretch. It takes the seeds, then the `residuals`; it gives a total and a flag for `inputs`."""

    run: Stretch
    residuals: list[int]
    inputs: list[int]
    consumed: frozenset[Node]
    kept: list[int]  # the places of the tensors that must not have been overwritten


def _is_view(value: Value) -> bool:
    return value.producer is not None and isinstance(value.producer.op, Op) and value.producer.op.shares


def _views_behind(graph: Region, ends: list[Value]) -> list[Node]:
    """The view ops through which these values may have come from the owners of their memory."""
    flow = Flow(graph.nodes)
    chains = closure(ends, lambda value: flow.parents(value) if _is_view(value) else flow.sources(value))
    return [value.producer for value in chains if value.producer and _is_view(value)]


class BackwardPasses:
    """The backward passes of a variant, one for each set of arriving and of wanted gradients."""

    def __init__(self, variant: Variant, outputs: list[Value]) -> None:
        self._variant = weakref.proxy(variant)
        self._passes: dict[tuple[tuple[int, ...], tuple[int, ...], bool], BackwardPass] = {}
        self._replays: dict[tuple[frozenset[int], bool, int | None], ExecutionPlan] = {}
        self._independent: dict[tuple[int, ...], set[int]] = {}
        self._behind: dict[tuple[int, ...], set[int]] = {}
        inputs = [variant.graph.params[at] for at in variant.inputs]
        region, seeds, reached, reverse = self._reverse(Builder(), outputs, inputs, False, strict=False)
        self.consumed, self.kept = frozenset(reverse.consumed), self._kept(reverse)
        self.meets_freed = reverse.meets_freed
        self.has_writes = has_writes(variant.graph)
        if variant.is_dynamic and not has_code_throughout(region):
            raise NeedsHostControl
        self.reaches_inputs = bool(reached)  # not so once a `backward()` inside has freed the graph
        anchors = () if variant.is_dynamic else reverse.anchors
        used = [value for free in (*seeds, *region.free(), *anchors) for value in (*free.sizes(), free)]
        needed = dict.fromkeys(v for v in used if v not in seeds and not is_free_to_remake(v))
        self.rematerialization = Rematerialization(
            variant.graph, region, () if variant.is_dynamic else needed
        )
        self.residuals = [
            v for v in needed | self.rematerialization.sources if v not in self.rematerialization.remade
        ]

    def _kept(self, reverse: Reverse) -> set[Value]:
        """What must not be overwritten. An input that only recomputing needs is copied before that instead."""
        return reverse.kept | reverse.sources.difference(self._variant.graph.params)

    def _reverse(
        self,
        builder: Builder,
        seeded: list[Value],
        inputs: list[Value],
        create_graph: bool,
        strict: bool = True,
    ) -> tuple[Region, list[Value], list[Value], Reverse]:
        variant = self._variant
        seeds = [Value(value.type) for value in seeded]
        with builder.activated(), builder.inside(Region()) as region:
            reverse = Reverse(
                builder, variant.tape, variant.graph.nodes, seeded, inputs, (), create_graph, strict
            )
            totals = [(value, *total) for value, total in zip(inputs, reverse.run(list(zip(seeded, seeds))))]
            reached = [(value, total, present) for value, total, present in totals if total is not None]
            region.results = [
                part for _, total, present in reached for part in (total, builder.number(present))
            ]
        return region, seeds, [value for value, *_ in reached], reverse

    @functools.cached_property
    def _flow(self) -> TapeFlow:
        return TapeFlow(self._variant.graph.nodes, self._variant.tape)

    def independent_of(self, inputs: tuple[int, ...]) -> set[int]:
        """The places of the values whose gradients cannot reach the inputs at these places."""
        if inputs not in self._independent:
            variant, flow = self._variant, self._flow
            dependent = flow.descendants([variant.values[at] for at in inputs], flow.inside)
            self._independent[inputs] = {at for value, at in variant.places.items() if value not in dependent}
        return self._independent[inputs]

    def places_behind(self, places: tuple[int, ...]) -> set[int]:
        """These places, and those of the values that their gradients reach on every path."""
        if places not in self._behind:
            variant = self._variant
            behind = self._flow.surely_behind([variant.values[at] for at in places])
            self._behind[places] = {at for value, at in variant.places.items() if value in behind}
        return self._behind[places]

    def prepared(self, seeded: tuple[int, ...], wanted: tuple[int, ...], create_graph: bool) -> BackwardPass:
        key = seeded, wanted, create_graph
        if key not in self._passes:
            with building.compile_lock():
                self._passes[key] = self._prepare(*key)
        return self._passes[key]

    def _prepare(self, seeded: tuple[int, ...], wanted: tuple[int, ...], create_graph: bool) -> BackwardPass:
        variant, builder = self._variant, Builder()
        values = [[variant.values[at] for at in places] for places in (seeded, wanted)]
        raw, seeds, reached, reverse = self._reverse(builder, values[0], values[1], create_graph)
        with builder.activated(), builder.inside(Region()) as region:
            cloner = Cloner(builder)
            wanted_from(variant.graph, raw, cloner)
            if not create_graph:  # or their gradients would have to reach the forward pass's own
                self._remake(raw.free(), cloner)
            cloner.nodes(raw.nodes)
            region.results = cloner.values(raw.results)
        graph, outer = closed(region, seeds)
        residuals, inputs = (
            [variant.places[value] for value in part] for part in (outer[len(seeds) :], reached)
        )
        run = variant.stretch.derived(graph)
        return BackwardPass(
            run, residuals, inputs, frozenset(reverse.consumed), variant.sharing_with(self._kept(reverse))
        )

    def _remake(self, values: Collection[Value], cloner: Cloner) -> None:
        """Makes `cloner` compute those of `values` that were not stored."""
        own = set(self.rematerialization.nodes)
        wanted = closure(
            [value for value in values if value in self.rematerialization.remade],
            lambda value: value.producer.inputs if value.producer in own else (),
        )
        for node in self.rematerialization.nodes:
            if node.result in wanted:
                cloner.builder.location = gradient_of(node.location)
                cloner.builder.append(
                    node.op, cloner.values(node.inputs), cloner.fresh(node.results), node.attrs
                )

    @functools.cached_property
    def restorer(self) -> tuple[Stretch, list[int]]:
        """What gives the residuals that were not stored, and the places of its arguments."""
        cloner = Cloner(Builder())
        self._remake(self.rematerialization.remade, cloner)
        cloner.builder.region.results = cloner.values(self.rematerialization.remade)
        graph, outer = closed(cloner.builder.region)
        return self._variant.stretch.derived(graph), [self._variant.places[v] for v in outer]

    def replay(
        self, cuts: frozenset[int], from_source: bool, view: int | None = None
    ) -> tuple[ExecutionPlan, list[int]]:
        """The forward pass in finer pieces, and the place that each of its results has in the original.

        The view ops that lead to the result at the place `view` run at host level.
        """
        variant = self._variant
        if from_source:
            graph, places = variant.stretch.graph, variant.results
        else:
            places = [at for at in variant.owners.values() if variant.values[at] in variant.tape.tracked]
            places += variant.shared.difference(places)
            graph = variant.giving([variant.values[at] for at in places])
        if (key := (cuts, from_source, view)) not in self._replays:
            ends = [value for value, at in zip(graph.results, places) if at in cuts]
            shown = [value for value, at in zip(graph.results, places) if at == view]
            self._replays[key] = variant.stretch.blocks_of(graph, ends, _views_behind(graph, shown))
        return self._replays[key], places

    @functools.cached_property
    def may_refine(self) -> bool:
        """Whether any backward pass could need a replay, while only the results have ports."""
        variant = self._variant
        is_inside = not variant.interior.isdisjoint(
            output.owner for output in variant.outputs if output.owner not in variant.inputs
        )
        return bool(
            is_inside
            or self.has_writes
            or variant.is_dynamic
            or variant.has_checkpoints
            or variant.kept_on_some_paths
        )

    @functools.cached_property
    def reaches_all(self) -> bool:
        """Whether it has one result on the tape, whose gradient reaches each input."""
        variant = self._variant
        behind = self.places_behind(tuple(output.place for output in variant.outputs))
        return len(variant.outputs) == 1 and behind.issuperset(variant.inputs)

    @functools.cached_property
    def replayed_inputs(self) -> list[int]:
        """The places of the inputs that a replay would need as they were, if there can be one."""
        variant = self._variant
        if self.has_writes:
            return variant.stretch.tensors
        if not (self._may_replay and (self.reaches_inputs or variant.leaves)):
            return []
        return self.inputs_behind

    @functools.cached_property
    def _may_replay(self) -> bool:
        """For a backward pass, or for a write through a result that is a view."""
        variant = self._variant
        return self.may_refine or any(
            output.place in variant.interior or _is_view(variant.values[output.owner])
            for output in variant.outputs
        )

    @functools.cached_property
    def unread(self) -> list[int]:
        """The places of the inputs and the results that no pass reads. The tape must not keep those alive."""
        variant = self._variant
        residuals = [*self.residuals, *self.rematerialization.remade]
        read = {
            *variant.kept,
            *variant.sharing_with(residuals),
            *(variant.places[value] for value in residuals),
        }
        return sorted(variant.tensors.union(() if self._may_replay else variant.stretch.tensors) - read)

    @functools.cached_property
    def inputs_behind(self) -> list[int]:
        """The places of the inputs that the results on the tape depend on."""
        variant = self._variant
        start = [variant.values[output.place] for output in variant.outputs]
        behind = closure(start, lambda value: value.producer.uses() if value.producer else ())
        return [at for at in variant.stretch.tensors if variant.values[at] in behind]
