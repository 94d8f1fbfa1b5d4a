"""Decides which nodes share a loop.

Elementwise ops of one shape gather in a group, which stays open while more may join it. An open group depends only
on finished steps, so any two may merge. A group may begin with one product, whose kernel then does the rest too.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from ..ir.graph import Node, Region, Value
from ..ir.symbolic import Shape, freeze, same, same_shape
from ..ops import movement, sources
from ..ops.op import Op, op_of
from ..ops.reductions import REDUCERS
from ..plan.views import Buffer, dense_view
from .in_place_concat import InPlaceConcat
from .writing import LoopWriter, squeezed

if TYPE_CHECKING:
    from .scheduler import Scheduler

_MOST_NODES, _MOST_LOADS = 96, 16  # of one fused loop: beyond them, registers and prefetchers run out
LARGE = 1 << 16  # elements, from which storing a value costs more than a little arithmetic does
_MOST_RECOMPUTED_COST = 8
_MOST_WAIT = 24  # nodes, for a product's next use: meanwhile its operands would stay alive and grow cold


@dataclass(eq=False)
class FusionGroup:
    shape: Shape
    nodes: list[Node] = field(default_factory=list)
    loads: dict[Value, None] = field(default_factory=dict)
    axes: tuple[int, int] | None = None
    product: Node | None = None
    # The order in which the product's kernel would lay its axes out, if that is not their own.
    order: tuple[int, ...] | None = None


class _Recomputation(NamedTuple):
    """What it takes to compute a value again: instructions, and the full-size values to be read."""

    cost: int
    streams: set[Value]


class Fuser:
    """The open groups of one region. `uses` counts, for each value, the uses outside its own group."""

    def __init__(self, scheduler: Scheduler, region: Region) -> None:
        self.scheduler, self.results = scheduler, set(region.results)
        self.open: dict[Value, FusionGroup] = {}
        self.put_off: dict[Value, _Recomputation] = {}
        self.uses = Counter([*region.results, *(value for node in region.nodes for value in node.uses())])
        self.in_place = InPlaceConcat(region, self.uses, scheduler.empty)
        self._places = {node: at for at, node in enumerate(region.nodes)}
        self._needs_memory = set(region.results)  # used by something other than a loop of their own shape
        self._joiners: dict[Value, list[int]] = {}  # the places of the nodes that might join its group
        for at, node in enumerate(region.nodes):
            is_work = isinstance(node.op, Op) and node not in self.in_place.absorbed
            op = op_of(node) if is_work and scheduler.has_code(node) else None
            if not (op and (op.emit or op in REDUCERS)):
                self._needs_memory.update(node.uses())
            elif op.emit:
                shape = node.result.tensor_type.shape
                self._needs_memory.update(
                    v for v in node.inputs if not same_shape(v.tensor_type.shape, shape)
                )
            if op and (op.emit or op in REDUCERS or op in (movement.reshape, movement.expand)):
                for value in node.inputs:
                    self._joiners.setdefault(value, []).append(at)

    def take(self, node: Node) -> bool:
        """Puts an op into a group, if it can be in one."""
        op = op_of(node)
        if op.emit or op is sources.iota or op in REDUCERS or self._only_adds_ones(node):
            group = self._join(node)
        elif self.scheduler.backend.leads_loop(op):
            group = FusionGroup(
                squeezed(node.result.tensor_type.shape), product=node, order=self._order(node)
            )
        elif op is movement.reshape and self._is_bare_product(source := node.inputs[0]):
            group = self.open[source]
            group.shape, self.uses[source] = squeezed(node.result.tensor_type.shape), 0
        else:
            return False
        group.nodes.append(node)
        self.open.update((member.result, group) for member in group.nodes)
        if not self._awaits_more(group, self._places[node]):
            self._close(group)
        return True

    def _order(self, product: Node) -> tuple[int, ...] | None:
        """Also brings the operands into memory."""
        scheduler, kind = self.scheduler, product.result.tensor_type
        views = [scheduler.view(value) for value in product.inputs]
        if (wanted := scheduler.backend.kernels[op_of(product)].order) is None:
            return None
        scheduler.takes_any_layout = product.result not in self.results
        order = wanted(scheduler, dense_view(kind.shape, kind.dtype), *views, **product.attrs)
        scheduler.takes_any_layout = False
        kept = [axis for axis in order if not same(kind.shape[axis], 1)]
        return None if kept == sorted(kept) else tuple(map(sorted(kept).index, kept))

    def finish(self, value: Value) -> None:
        if value in self.open:
            self._close(self.open[value])

    def finish_readers(self, buffer: Buffer) -> None:
        """Closes the groups that read `buffer`, which would otherwise keep it alive."""
        views = self.scheduler.views
        for group in dict.fromkeys(self.open.values()):
            if any(value in views and views[value].buffer is buffer for value in group.loads):
                self.finish(group.nodes[0].result)

    def finish_all(self) -> None:
        while self.open:
            self._close(next(iter(self.open.values())))

    def _awaits_more(self, group: FusionGroup, now: int) -> bool:
        horizon = now + _MOST_WAIT if group.product else len(self._places)
        return any(
            now < at <= horizon
            for node in reversed(group.nodes)
            if node.op not in REDUCERS
            for at in self._joiners.get(node.result, ())
        )

    def _is_bare_product(self, value: Value) -> bool:
        group = self.open.get(value)
        if group is None or group.product is None or group.order or self.uses[value] != 1:
            return False
        return all(node is group.product or node.op is movement.reshape for node in group.nodes) and not any(
            self.uses[node.result] for node in group.nodes if node.result is not value
        )

    def _only_adds_ones(self, node: Node) -> bool:
        if node.op not in (movement.reshape, movement.expand) or not self._in_register(node.inputs[0]):
            return False
        return same_shape(squeezed(node.result.tensor_type.shape), squeezed(node.inputs[0].tensor_type.shape))

    def _in_register(self, value: Value) -> bool:
        return value in self.open and value.producer is not None and value.producer.op not in REDUCERS

    def _join(self, node: Node) -> FusionGroup:
        """The groups of the node's operands, merged as far as they can be."""
        reduces = node.op in REDUCERS
        full_shape = (node.inputs[0] if reduces else node.result).tensor_type.shape
        group = FusionGroup(squeezed(full_shape))
        if reduces:
            low, high = (len(squeezed(full_shape[:axis])) for axis in node.attrs["axes"])
            group.axes = low, high
        key = freeze(group.shape)
        for value in node.inputs:
            if value in self.open and not (
                self._in_register(value) and freeze(self.open[value].shape) == key
            ):
                self.finish(value)
        others = list(dict.fromkeys(self.open[value] for value in node.inputs if value in self.open))
        products = [self._places[other.product] for other in others if other.product]
        for other in others:
            fits = (
                len(group.nodes + other.nodes) < _MOST_NODES and len(group.loads | other.loads) < _MOST_LOADS
            )
            is_latest = other.product is None or self._places[other.product] == max(products)
            if fits and is_latest and (group.axes is None or other.axes in (None, group.axes)):
                group.nodes += other.nodes
                group.loads |= other.loads
                group.axes, group.product = group.axes or other.axes, group.product or other.product
                group.order = group.order or other.order
            else:
                self._close(other)
        for value in node.inputs:
            if value in self.open:
                self.uses[value] -= 1
            elif value not in self.scheduler.fills:
                group.loads[value] = None
        return group

    def _close(self, group: FusionGroup) -> None:
        for node in group.nodes:
            del self.open[node.result]
        with self.scheduler.working_for(group.nodes):
            LoopWriter(self, group).write()

    def puts_off(self, node: Node) -> bool:
        """Leaves a large value to be computed again by the loops that use it, if that reads no more memory."""
        size, scheduler = node.result.tensor_type.size, self.scheduler
        if type(size) is not int or size < LARGE or not op_of(node).emit or node.result in self._needs_memory:
            return False
        cost, streams = op_of(node).cost, set[Value]()
        for value in node.inputs:
            if value in self.put_off:
                cost, streams = cost + self.put_off[value].cost, streams | self.put_off[value].streams
            elif value in scheduler.views:
                streams |= {value} if same(value.tensor_type.size, size) else set()
            elif value not in scheduler.fills:
                return False
        if cost > _MOST_RECOMPUTED_COST or len(streams) > 1:
            return False
        self.put_off[node.result] = _Recomputation(cost, streams)
        return True
