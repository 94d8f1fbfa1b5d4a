"""One call of a stretch as one node of the tape.

Where a backward pass needs more than such a node shows, as a hook on an inner value does, the node replays its call in
finer pieces and hands its ports over to them.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from fractions import Fraction
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from oarlock.eager import Tensor
from oarlock.eager.autograd import engine
from oarlock.eager.core.dispatch import wrap
from oarlock.eager.core.tape import (
    Edge,
    MultiOutputNode,
    Port,
    Storage,
    Time,
    current,
    kept_values,
    tick,
    used_up,
)
from oarlock.runtime.ir.graph import Node
from oarlock.runtime.ir.types import TensorType

from ..transforms.reverse import NeedsHostControl

if TYPE_CHECKING:
    from .plan import ExecutionPlan
    from .stretch import Stretch
    from .variant import Variant

_ARRAY = attrgetter("_data")


class StretchNode(MultiOutputNode):
    """One call. Port `i` is the value at place `i`."""

    span: Time = 1  # finer nodes that replace this one are numbered within `(seq - span, seq)`
    spent: frozenset[Node] = frozenset()
    freed_by: tuple[tuple[tuple[int, ...], tuple[int, ...]], ...] = ()  # each pass's ports and inputs
    copied: frozenset[int] = frozenset()
    recovered: frozenset[int] = frozenset()

    def __init__(
        self, variant: Variant, args: Sequence[Any], values: list[Any], edges: dict[int, Edge]
    ) -> None:
        super().__init__(tuple([edges[at] for at in variant.inputs]))
        assert variant.backward is not None
        self.variant, self.passes, self.since = variant, variant.backward, self.seq
        self.edges = edges
        self.args, self.values, self.may_refine = args, values, self.passes.may_refine
        self.storages: dict[int, Storage] = {}
        # A pass keeps its running sums in the call's accumulators, so those of several threads take turns.
        self._turn = threading.RLock() if variant.is_dynamic else None

    def connect(self, found: dict[int, Tensor]) -> None:
        """Puts the results, given by their places, on the tape."""
        variant, values = self.variant, self.values
        named = {}
        for name, at in variant.addresses:
            named[values[name]] = self.edges[at]
        for place, owner, test, address in variant.outputs:
            if test is None or values[test]:
                edge = named.get(values[address]) if address is not None else None
                found[place]._edge = edge = edge or self._edge(owner)
                if address is not None:
                    named[values[address]] = edge
        for place in variant.leaves:
            leaf = found[place]
            assert leaf._edge is not None
            leaf._edge.holder, leaf._edge.is_leaf = weakref.ref(leaf), True
        for place in variant.shared:
            found[place]._storage = self.storages[place] = found[place]._storage or Storage()
        for place in self.passes.replayed_inputs:
            storage = self.args[place]._storage = self.args[place]._storage or Storage()
            storage.readers = storage.readers or weakref.WeakSet()
            storage.readers.add(self)
        if unread := self.passes.unread:
            args = self.args = list(self.args)
            for place in unread:
                values[place] = None
                if place < len(args):
                    args[place] = None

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
            self.values[place] = kept_values(
                array, self._storage(place), self.since, self.era, self.variant.stretch.stats.name
            )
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
        edges, seeds = {}, {}
        for at, edge in zip(self.variant.inputs, self.inputs):
            if edge is not None and wanted(edge):
                edges[at] = edge
                if edge in sums:
                    seeds[at] = sums[edge]
        if not edges:
            return
        seeds.update(sorted(grads.items()) if len(grads) > 1 else grads)
        try:
            prepared = self.passes.prepared(tuple(seeds), tuple(edges), create_graph)
        except NeedsHostControl:  # `refine` has not seen to that, as the values are gone
            raise used_up(self.variant.stretch.stats.name) from None
        run, residuals, inputs, consumed, kept = prepared
        if self.spent and not self.spent.isdisjoint(consumed):
            raise used_up(self.variant.stretch.stats.name)
        for place in kept:
            storage = self._storage(place)
            if storage is not None and (storage.written > self.since or storage.spoiled > self.since):
                self._recover(place)
        self.may_refine |= create_graph  # its residuals get ports
        if create_graph and len(self.values) < len(self.variant.values):
            restore, sources = self.passes.restorer
            restored = restore.run([self._restored(place, False) for place in sources])
            self.values = self.values + [tensor._data for tensor in restored]
        if self._turn is None:
            results = self._run(run, seeds.values(), residuals, create_graph)
        else:
            with self._turn:
                results = self._run(run, seeds.values(), residuals, create_graph)
        for place, total, present in zip(inputs, results[::2], results[1::2]):
            if present:
                sums[edges[place]] = total
        if consumed and not retain:
            self._spend(consumed, tuple(grads), tuple(edges))

    def _run(
        self, run: Stretch, seeds: Iterable[Tensor], residuals: list[int], create_graph: bool
    ) -> list[Any]:
        if not create_graph:
            results = run.run_on_arrays([*map(_ARRAY, seeds), *map(self.values.__getitem__, residuals)])
            if results is not None:
                return results
        return run.run([*seeds, *[self._restored(place, create_graph) for place in residuals]])

    def _spend(self, consumed: frozenset[Node], ports: tuple[int, ...], inputs: tuple[int, ...]) -> None:
        self.spent |= consumed
        self.freed_by += ((ports, inputs),)
        if len(self.spent) == len(self.passes.consumed) and not self._has_results_beside(ports):
            numbers, self.values = self.values, [None] * len(self.values)
            for place in self.variant.others:
                self.values[place] = numbers[place]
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
        if not self.may_refine and len(self._ports) == 1 and self.passes.reaches_all:
            return ()
        return self.passes.independent_of(self._inputs_among(needed))

    def free(self, ports: list[int], needed: Collection[Edge]) -> Sequence[Edge | None]:
        inputs = self._inputs_among(needed)
        prepared = self.passes.prepared(tuple(sorted(ports)), inputs, False)
        if prepared.consumed:
            self._spend(prepared.consumed, tuple(ports), inputs)
        return [edge for at, edge in zip(self.variant.inputs, self.inputs) if at in prepared.inputs]

    def _may_raise(self) -> bool:
        """Whether the path that was taken decides if a value is overwritten or freed. Only the tape can follow that."""
        variant, passes = self.variant, self.passes
        if passes.has_writes or not variant.is_dynamic:
            return passes.has_writes or any(map(self._is_overwritten, variant.kept_on_some_paths))
        if passes.meets_freed or self.spent:  # a training step keeps no copy of its weights for this
            return all(at in self.copied or not self._is_overwritten(at) for at in passes.inputs_behind)
        return any(map(self._is_overwritten, variant.kept))

    def refine(self, targets: Collection[Edge], create_graph: bool, needed: Collection[Edge] | None) -> bool:
        variant, ports = self.variant, self.live_ports()
        watched = [port.index for port in ports if port.hooks or port.holder or port in targets]
        cuts = frozenset(place for place in watched if place in variant.interior)
        too_dynamic = create_graph and (variant.is_dynamic or variant.has_checkpoints)
        is_vague = (
            needed is not None
            and variant.is_dynamic
            and 0 < len(self._inputs_among(needed)) < len(self.inputs)
        )
        needs_replay = cuts or too_dynamic or is_vague or self._may_raise()
        if not needs_replay or len(self.args) < len(variant.graph.params):
            return False
        self._replace(cuts)
        return True

    def show_views(self, place: int) -> bool:
        """Replaces this node by finer ones, with one for each view op that leads to this result; True if it can."""
        if len(self.args) < len(self.variant.graph.params):
            return False
        self._replace(frozenset(), place)
        return True

    def _replace(self, cuts: frozenset[int], view: int | None = None) -> None:
        variant, ports = self.variant, self.live_ports()
        # The stretch's own graph has no accumulators, which mean nothing at host level, and its passes free the tape
        # again. But it does not give the residuals, which have ports once a higher order has used them.
        frees = bool(variant.tape.freed) and all(port.index in variant.results for port in ports)
        replay, places = self.passes.replay(cuts, variant.is_dynamic or frees, view)
        start = tick()
        edges = self._replayed(replay, places)
        self._number_within(edges.values(), start)
        for seeded, wanted in self.freed_by:
            roots = [edge for at in seeded if (edge := edges.get(at))]
            goals = {self._edge(at) for at in wanted}
            engine.free(roots, goals, stops={self._edge(at) for at in variant.inputs})
        for port in ports:
            edge = port.moved_to = edges[port.index] or Edge()  # none for a value of a path not taken
            edge.retained_at = port.retained_at
            edge.holder = port.holder or edge.holder
            if port.hooks is not None:
                edge.set_hooks(port.hooks)

    def _replayed(self, replay: ExecutionPlan, places: list[int]) -> dict[int, Edge | None]:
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

    def _number_within(self, ends: Iterable[Edge | None], start: int) -> None:
        """Gives the nodes made since `start` this node's place in the order of the tape."""
        made: set[Edge] = set()
        pending = list(ends)
        while pending:
            edge = pending.pop()
            if edge is not None and edge.seq > start and edge not in made:
                made.add(edge)
                pending += [operand and current(operand) for operand in edge.inputs]
        nodes = sorted((edge for edge in made if type(edge) is not Port), key=lambda edge: edge.seq)
        step = Fraction(self.span, len(nodes) + 1)
        for count, node in enumerate(nodes, 1):
            node.seq = self.seq - self.span + count * step
            if isinstance(node, StretchNode):
                node.span = step
            for port in node.live_ports() if isinstance(node, MultiOutputNode) else ():
                port.seq = node.seq
