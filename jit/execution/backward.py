"""A stretch as one node of the tape. Its backward pass is another stretch, so it differentiates again.

The backward stretch starts from the running sums of the inputs, and so adds in the tape's order. Residuals are
outputs of the node like any other, or second derivatives would miss the paths through them.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, Any, NamedTuple

from oarlock.eager import Tensor
from oarlock.eager.autograd import engine
from oarlock.eager.core.dispatch import wrap
from oarlock.eager.core.tape import Edge, MultiOutputNode, Port, Storage, current, kept_values, tick, used_up
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.graph import Node, Region, Value, gradient_of
from oarlock.runtime.ir.types import TensorType

from .. import building
from ..transforms.cloning import Cloner, closed
from ..transforms.gradient_flow import closure
from ..transforms.overwrites import has_writes
from ..transforms.rematerialization import Rematerialization
from ..transforms.residuals import is_free_to_remake, wanted_from
from ..transforms.reverse import NeedsHostControl, Reverse, TapeFlow
from . import plan, stretch
from .partition import has_code_throughout

if TYPE_CHECKING:
    from .stretch import Stretch, Variant

_NAME = "a captured function"


class _Pass(NamedTuple):
    """A backward stretch. It takes the seeds, then the `residuals`; it gives a total and a flag for `inputs`."""

    run: Stretch
    residuals: list[int]
    inputs: list[int]
    consumed: frozenset[Node]
    kept: list[int]  # the places of the tensors that must not have been overwritten


class Backward:
    """The backward passes of a variant, one for each set of arriving and of wanted gradients."""

    def __init__(self, variant: Variant, outputs: list[Value]) -> None:
        self._variant = weakref.proxy(variant)
        self._passes: dict[Any, _Pass] = {}
        self._replays: dict[Any, plan.ExecutionPlan] = {}
        self._independent: dict[tuple[int, ...], set[int]] = {}
        self._behind: dict[tuple[int, ...], set[int]] = {}
        inputs = [variant.graph.params[at] for at in variant.inputs]
        region, seeds, reached, reverse = self._reverse(Builder(), outputs, inputs, False, strict=False)
        self.consumed, self.kept = frozenset(reverse.consumed), reverse.kept
        self.meets_freed = reverse.meets_freed
        self.has_writes = has_writes(variant.graph)
        if variant.is_dynamic and not has_code_throughout(region, variant.graph):
            raise NeedsHostControl
        self.reaches_inputs = bool(reached)  # not so once a `backward()` inside has freed the graph
        used = [value for free in (*seeds, *region.free()) for value in (*free.sizes(), free)]
        needed = dict.fromkeys(v for v in used if v not in seeds and not is_free_to_remake(v))
        self.rematerialization = Rematerialization(
            variant.graph, region, () if variant.is_dynamic else needed
        )
        self.residuals = [
            v for v in needed | self.rematerialization.sources if v not in self.rematerialization.remade
        ]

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
        """These places, and those of the values that their gradients may reach."""
        if places not in self._behind:
            variant = self._variant
            behind = closure([variant.values[at] for at in places], self._flow.parents)
            self._behind[places] = {at for value, at in variant.places.items() if value in behind}
        return self._behind[places]

    def prepared(self, seeded: tuple[int, ...], wanted: tuple[int, ...], create_graph: bool) -> _Pass:
        key = seeded, wanted, create_graph
        if key not in self._passes:
            with building.compile_lock():
                self._passes[key] = self._prepare(*key)
        return self._passes[key]

    def _prepare(self, seeded: tuple[int, ...], wanted: tuple[int, ...], create_graph: bool) -> _Pass:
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
        run = stretch.Stretch(graph, variant.stretch.stats)
        return _Pass(run, residuals, inputs, frozenset(reverse.consumed), variant.sharing_with(reverse.kept))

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
        return stretch.Stretch(graph, self._variant.stretch.stats), [self._variant.places[v] for v in outer]

    def replay(self, cuts: frozenset[int], from_source: bool) -> tuple[plan.ExecutionPlan, list[int]]:
        """The forward pass in finer pieces, and the place that each of its results has in the original."""
        variant = self._variant
        if from_source:
            graph, places = variant.stretch.graph, variant.results
        else:
            places = [at for at in variant.owners.values() if variant.values[at] in variant.tape.tracked]
            places += variant.shared.difference(places)
            graph = variant.giving([variant.values[at] for at in places])
        if (cuts, from_source) not in self._replays:
            ends = [value for value, at in zip(graph.results, places) if at in cuts]
            self._replays[cuts, from_source] = plan.ExecutionPlan(
                graph, variant.stretch.stats, plan.Level.BLOCKS, cuts=ends
            )
        return self._replays[cuts, from_source], places

    @functools.cached_property
    def replayed_inputs(self) -> list[int]:
        """The places of the inputs that a replay would need as they were, if there can be one."""
        variant = self._variant
        if self.has_writes:
            return variant.stretch.tensors
        places = [output.place for output in variant.outputs]
        may_refine = variant.is_dynamic or variant.interior.intersection(places)
        if not (may_refine and (self.reaches_inputs or variant.leaves)):
            return []
        return self.inputs_behind

    @functools.cached_property
    def inputs_behind(self) -> list[int]:
        """The places of the inputs that the results on the tape depend on."""
        variant = self._variant
        start = [variant.values[output.place] for output in variant.outputs]
        behind = closure(start, lambda value: value.producer.uses() if value.producer else ())
        return [at for at in variant.stretch.tensors if variant.values[at] in behind]


class StretchNode(MultiOutputNode):
    """One call. Port `i` is the value at place `i`."""

    span: Any = 1  # finer nodes that replace this one are numbered within `(seq - span, seq)`
    spent: frozenset[Node] = frozenset()
    freed_by: tuple[tuple[tuple[int, ...], tuple[int, ...]], ...] = ()  # each pass's ports and inputs
    copied: frozenset[int] = frozenset()
    recovered: frozenset[int] = frozenset()

    def __init__(
        self, variant: Variant, args: Sequence[Any], values: list[Any], edges: dict[int, Any]
    ) -> None:
        super().__init__(tuple([edges[at] for at in variant.inputs]))
        assert variant.backward is not None
        self.variant, self.passes, self.since = variant, variant.backward, self.seq
        self.edges = edges
        self.args, self.values = args, values
        self.storages: dict[int, Storage] = {}

    def connect(self, found: dict[int, Any]) -> None:
        """Puts the results, given by their places, on the tape."""
        variant, values = self.variant, self.values
        named = {values[address]: self.edges[at] for address, at in variant.addresses if address is not None}
        for place, owner, test, address in variant.outputs:
            if test is None or values[test]:
                edge = named.get(values[address]) if address is not None else None
                found[place]._edge = edge = edge or self._edge(owner)
                if address is not None:
                    named[values[address]] = edge
        for place in variant.leaves:
            found[place]._edge.holder = weakref.ref(found[place])
        for place in variant.shared:
            found[place]._storage = self.storages[place] = found[place]._storage or Storage()
        for place in self.passes.replayed_inputs:
            storage = self.args[place]._storage = self.args[place]._storage or Storage()
            storage.readers = storage.readers or weakref.WeakSet()
            storage.readers.add(self)

    def keep_copy(self, storage: Storage) -> None:
        """An input is about to be overwritten. Eager mode would not mind, but a replay needs the old values."""
        for place in self.passes.replayed_inputs if self.args else ():
            if self._storage(place) is storage and place not in self.copied:
                self.values[place] = self.values[place].copy()
                self.copied |= {place}

    def _recover(self, place: int) -> None:
        """Takes up a residual's old values if `set_value` has replaced them, and raises for any other write."""
        if self._is_overwritten(place) and place not in self.recovered:
            array = self.args[place]._data if place in self.copied else self.values[place]
            self.values[place] = kept_values(array, self._storage(place), self.since, self.era, _NAME)
            self.copied, self.recovered = self.copied | {place}, self.recovered | {place}

    def _edge(self, place: int) -> Edge:
        return current(self.edges[place]) if place in self.edges else self.port(place)

    def _restored(self, place: int, on_tape: bool) -> Any:
        variant, value = self.variant, self.values[place]
        if type(variant.values[place].type) is not TensorType:
            return value
        tensor = wrap(value)
        if on_tape:
            if variant.values[place] in variant.tape.tracked:
                tensor._edge = self._edge(variant.owner(place))
            if (storage := self._memory(place)) is not None and not storage.changed_since(self.since):
                tensor._storage = storage
        return tensor

    def _memory(self, place: int) -> Storage | None:
        """Of the input or the result through which the caller can overwrite the value at `place`."""
        first = self.variant.first_sharing(self.variant.values[place])
        if first is not None and first < len(self.args) and self.args[first]._storage is None:
            self.args[first]._storage = Storage()
        return None if first is None else self._storage(first)

    def _follow(self, tensor: Tensor, place: int) -> None:
        """Makes the writes to the memory at `place` count for a replay's `tensor`, also those that are past."""
        if (storage := self._memory(place)) is not None:
            own = tensor._storage = tensor._storage or Storage()
            if not storage.changed_since(self.since):
                storage.add_copy(own)
            elif storage.replaced_since(self.since, self.era) is None:
                own.spoil(storage.writer, storage.location, tick())

    def _is_overwritten(self, place: int) -> bool:
        return (storage := self._storage(place)) is not None and storage.changed_since(self.since)

    def _storage(self, place: int) -> Storage | None:
        return (
            getattr(self.args[place], "_storage", None)
            if place < len(self.args)
            else self.storages.get(place)
        )

    def backward(
        self,
        grads: Mapping[int, Tensor],
        sums: dict[Edge, Tensor],
        wanted: Callable[[Edge], bool],
        create_graph: bool,
        retain: bool,
    ) -> None:
        edges = {
            at: edge
            for at, edge in zip(self.variant.inputs, self.inputs)
            if edge is not None and wanted(edge)
        }
        if not edges:
            return
        seeds = {at: sums[edge] for at, edge in edges.items() if edge in sums} | dict(sorted(grads.items()))
        try:
            prepared = self.passes.prepared(tuple(seeds), tuple(edges), create_graph)
        except NeedsHostControl:  # `refine` has not seen to that, as the values are gone
            raise used_up(_NAME) from None
        run, residuals, inputs, consumed, kept = prepared
        if self.spent and not self.spent.isdisjoint(consumed):
            raise used_up(_NAME)
        for place in kept:
            self._recover(place)
        if create_graph and len(self.values) < len(self.variant.values):
            restore, sources = self.passes.restorer
            restored = restore.run([self._restored(place, False) for place in sources])
            self.values = self.values + [tensor._data for tensor in restored]
        results = run.run([*seeds.values(), *[self._restored(place, create_graph) for place in residuals]])
        for place, total, present in zip(inputs, results[::2], results[1::2]):
            if present:
                sums[edges[place]] = total
        if consumed and not retain:
            self._spend(consumed, tuple(grads), tuple(edges))

    def _spend(self, consumed: frozenset[Node], ports: tuple[int, ...], inputs: tuple[int, ...]) -> None:
        self.spent |= consumed
        self.freed_by += ((ports, inputs),)
        if len(self.spent) == len(self.passes.consumed) and not self._has_results_beside(ports):
            kinds = [type(value.type) is TensorType for value in self.variant.values]
            self.values = [None if is_tensor else value for is_tensor, value in zip(kinds, self.values)]
            self.args, self.era = (), None

    def _has_results_beside(self, ports: tuple[int, ...]) -> bool:
        """Such a result may keep nothing on the path taken, and a replay may yet be needed for its gradient."""
        if not self.variant.is_dynamic:
            return False
        behind = self.passes.places_behind(ports)
        return any(port.index not in behind for port in self.live_ports())

    def _inputs_among(self, needed: Collection[Edge]) -> tuple[int, ...]:
        return tuple([at for at, edge in zip(self.variant.inputs, self.inputs) if edge in needed])

    def dead_ends(self, needed: Collection[Edge]) -> Collection[int]:
        return self.passes.independent_of(self._inputs_among(needed))

    def free(self, ports: list[int], needed: Collection[Edge]) -> None:
        inputs = self._inputs_among(needed)
        if ports and (consumed := self.passes.prepared(tuple(sorted(ports)), inputs, False).consumed):
            self._spend(consumed, tuple(ports), inputs)

    def _may_raise(self) -> bool:
        """Whether the path that was taken decides if a value is overwritten or freed. Only the tape can follow that."""
        variant, passes = self.variant, self.passes
        if passes.has_writes or not variant.is_dynamic:
            return passes.has_writes
        if passes.meets_freed or self.spent:  # a training step keeps no copy of its weights for this
            return all(at in self.copied or not self._is_overwritten(at) for at in passes.inputs_behind)
        return any(map(self._is_overwritten, variant.kept))

    def refine(self, targets: Collection[Edge], create_graph: bool, needed: Collection[Edge] | None) -> bool:
        variant, ports = self.variant, self.live_ports()
        watched = [port.index for port in ports if port.hooks or port.holder or port in targets]
        cuts = frozenset(place for place in watched if place in variant.interior)
        too_dynamic = create_graph and variant.is_dynamic
        is_vague = (
            needed is not None
            and variant.is_dynamic
            and 0 < len(self._inputs_among(needed)) < len(self.inputs)
        )
        if not (cuts or too_dynamic or is_vague or self._may_raise()) or len(self.args) < len(
            variant.graph.params
        ):
            return False
        if too_dynamic:
            variant.stretch.keep_control_on_host()
        # The stretch's own graph has no accumulators, which mean nothing at host level, and its passes free the tape
        # again. But it does not give the residuals, which have ports once a higher order has used them.
        frees = bool(variant.tape.freed) and all(port.index in variant.results for port in ports)
        replay, places = self.passes.replay(cuts, from_source=variant.is_dynamic or frees)
        start = tick()
        edges = self._replayed(replay, places)
        self._number_within(edges.values(), start)
        for seeded, wanted in self.freed_by:
            roots, goals = (
                [edge for at in seeded if (edge := edges.get(at))],
                {self._edge(at) for at in wanted},
            )
            engine.free(roots, goals, stops={self._edge(at) for at in variant.inputs})
        for port in ports:
            edge = port.moved_to = edges[port.index] or Edge()  # none for a value of a path not taken
            edge.retained_at = port.retained_at
            edge.holder = port.holder or edge.holder
            if port.hooks is not None:
                edge.set_hooks(port.hooks)
        return True

    def _replayed(self, replay: plan.ExecutionPlan, places: list[int]) -> dict[int, Edge | None]:
        """The edges of a replay's results. A pass inside it must see no hook and no write that has come since."""
        args = [self._restored(place, True) for place in range(len(self.args))]
        stand_ins: dict[Edge, Edge] = {}
        for x in args:
            if isinstance(x, Tensor) and x._edge is not None:
                x._edge = stand_ins.setdefault(x._edge, Edge())
        results = {place: x for place, x in zip(places, replay.run(args)) if isinstance(x, Tensor)}
        for edge, stand_in in stand_ins.items():
            stand_in.moved_to = edge
        for place, x in (*enumerate(args), *results.items()):
            if isinstance(x, Tensor):
                self._follow(x, place)
        return {place: x._edge and current(x._edge) for place, x in results.items()}

    def _number_within(self, ends: Any, start: int) -> None:
        """Gives the nodes made since `start` this node's place in the order of the tape."""
        made: set[Any] = set()
        pending = list(ends)
        while pending:
            edge = pending.pop()
            if edge is not None and edge.seq > start and edge not in made:
                made.add(edge)
                pending += [operand and current(operand) for operand in edge.inputs]
        nodes = sorted((edge for edge in made if type(edge) is not Port), key=lambda edge: edge.seq)
        step = Fraction(self.span, len(nodes) + 1)
        for count, node in enumerate(nodes, 1):
            node.seq, node.span = self.seq - self.span + count * step, step
            for port in node.live_ports() if isinstance(node, MultiOutputNode) else ():
                port.seq = node.seq
