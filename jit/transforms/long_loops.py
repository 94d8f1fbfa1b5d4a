"""Bounds the memory of a long loop's residuals, by computing most of them again on the way back. No bit changes.

A loop keeps its residuals until they fill `BUDGET`. From then on it runs in *segments*, each one turn longer than the
last, and keeps only its state at the start of each. The way back runs a segment again when it gets there. So `n` turns
take memory for about `3 * sqrt(n)` more, and a short loop pays nothing.
"""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.graph import Node, Region, Value
from oarlock.runtime.ir.symbolic import Int, Sym, both, convert, negate, select
from oarlock.runtime.ir.types import INT, ListType, ScalarType, TensorType, Type, element_type

from .cloning import Cloner
from .gradient_flow import closure
from .residuals import bind_item, carry, erase_sizes

BUDGET = 1 << 29  # bytes
SMALL_TURN = 1 << 12  # bytes. Below that, the bookkeeping of a turn, which is always kept, weighs as much.
_FIRST_SEGMENT = 8  # turns
_OUTER_LEVELS = 2
_GUESSED_SIZE = 32  # for the length of a list, and the open sizes of its items
_USE_SUMS = (ins.ACCUMULATOR_PUT, ins.ACCUMULATOR_TAKE, ins.ACCUMULATOR_HAS)


def holds_tensors(value: Value) -> bool:
    return type(element_type(value.type)) is TensorType


def _bytes(kind: Type) -> Int:
    if type(kind) is ListType:
        item = kind.item
        if type(item) is TensorType:  # whose open sizes are 0 or None
            item = item.with_shape(
                tuple(size if type(size) is int and size else _GUESSED_SIZE for size in item.shape)
            )
        return _GUESSED_SIZE * _bytes(item)
    assert type(kind) is TensorType
    return kind.size * kind.dtype.itemsize


def may_be_long(loop: Node, residuals: Sequence[Value], loops_around: int) -> bool:
    """A turn that reads or changes running sums cannot be run again.

    The way back holds a copy of the loop's body, so the middle of a deep nest is left to the loops around it.
    """
    if loops_around >= _OUTER_LEVELS and any(node.op is ins.LOOP for node in loop.regions[0].walk()):
        return False
    with Builder().activated():
        size = sum(_bytes(value.type) for value in residuals)
    is_large = type(size) is Sym or size >= SMALL_TURN
    return is_large and not any(node.op in _USE_SUMS for node in loop.regions[0].walk())


class LongLoop:
    """A loop that stands in `nodes`. `place` is the number of a turn within its segment, from 1; or 0 before those."""

    def __init__(self, loop: Node, nodes: list[Node], residuals: Sequence[Value]) -> None:
        self.loop, self.nodes, (self.body,) = loop, nodes, loop.regions
        self._lists: dict[tuple[Value, bool], Value] = {}
        held, segments, earlier = counts = [Value(INT) for _ in range(3)]
        first, last = Builder(), Builder(self.body)
        with first.activated():
            is_full = Sym.of(held) > BUDGET
            is_over = (Sym.of(earlier) == 0) | (Sym.of(earlier) >= Sym.of(segments) + _FIRST_SEGMENT)
            self._begins, self._keeps = both(is_full, is_over), negate(is_full)
            self.place = first.number(select(is_full, select(is_over, 1, Sym.of(earlier) + 1), 0))
            begun = first.number(Sym.of(segments) + convert(self._begins, int))
        self.body.nodes[:0] = first.region.nodes
        self._start = len(first.region.nodes)
        with last.activated():
            more = last.number(
                Sym.of(held) + select(is_full, 0, sum(_bytes(value.type) for value in residuals))
            )
        for count, following in zip(counts, (more, begun, self.place)):
            carry(loop, nodes, count, following)

    def listed(self, value: Value, is_state: bool) -> Value:
        """The loop's list of a residual while they fit, or of a param at the start of each segment."""
        if (value, is_state) not in self._lists:
            builder, items = Builder(), Value(ListType(erase_sizes(value.type)))
            push = lambda: [builder.emit(ins.LIST_PUSH, [items, value], items.type)]
            (following,) = builder.branch(self._begins if is_state else self._keeps, push, [items].copy)
            # A param must not outlive its last use, or it could not be changed in place.
            at = self._start if is_state else len(self.body.nodes)
            self.body.nodes[at:at] = builder.region.nodes
            self._lists[value, is_state] = carry(self.loop, self.nodes, items, following)
        return self._lists[value, is_state]


class _OffTheTape(Cloner):
    """Copies nodes for their numbers alone, without those that only give a tensor a place on the tape."""

    def node(self, node: Node) -> None:
        if node.op is ins.OVERWRITE:
            self.value_map[node.result] = self.value_map[node.inputs[1]]
        elif node.op in (ins.LEAF, ins.GATE):
            self.value_map[node.result] = self.value_map[node.inputs[0]]
        else:
            super().node(node)


class WayBack:
    """Hands a backward loop the `residuals` of each turn. That carries `initial` for it, and reads `sources`."""

    def __init__(self, builder: Builder, loop: LongLoop, residuals: Sequence[Value]) -> None:
        self.builder, self.residuals, self.body = builder, residuals, loop.body
        defined, following = self.body.defined(), dict(zip(self.body.params, self.body.results[1:]))

        def behind(value: Value) -> list[Value]:
            if value not in defined:
                return []
            return [*value.sizes(), *(value.producer.uses() if value.producer else [following[value]])]

        needed = closure(residuals, behind)
        self.sources = {value for value in needed - defined if type(value.type) is TensorType}
        self._nodes = [node for node in self.body.nodes if not needed.isdisjoint(node.results)]
        params = (param for param in self.body.params if param in needed)
        self._state = {p: following[p] for p in sorted(params, key=lambda p: type(p.type) is not ScalarType)}
        self.initial = [
            builder.number(0),  # the turns of the present segment whose residuals are in the lists
            *(loop.listed(value, False) for value in residuals),
            *(loop.listed(param, True) for param in self._state),
        ]

    def take(self, place: Int, carried: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        """This turn's residuals, and what to carry to the one before it."""
        builder, (ready, *lists) = self.builder, carried
        refill = lambda: [builder.number(place), *self._refilled(place, lists)]
        ready, *lists = builder.branch(both(place > 0, Sym.of(ready) == 0), refill, list(carried).copy)
        taken = [_popped(builder, items) for items in lists[: len(self.residuals)]]
        left = builder.number(Sym.of(ready) - convert(place > 0, int))
        return [item for item, _ in taken], [left, *(rest for _, rest in taken), *lists[len(taken) :]]

    def _refilled(self, turns: Int, lists: Sequence[Value]) -> list[Value]:
        builder, cloner, count = self.builder, _OffTheTape(self.builder), len(self.residuals)
        starts = [_popped(builder, items) for items in lists[count:]]
        for param, (item, _) in zip(self._state, starts):
            bind_item(cloner, param, item)
        initial = [builder.number(True), builder.number(turns), *lists[:count], *(item for item, _ in starts)]
        own = lambda: [
            Value(INT),
            *(Value(items.type) for items in lists[:count]),
            *cloner.fresh(list(self._state)),
        ]
        with builder.inside(Region(own())) as body:
            left = Sym.of(body.params[0]) - 1
            cloner.nodes(self._nodes)
            pairs = zip(body.params[1:], cloner.values(self.residuals))
            longer = [builder.emit(ins.LIST_PUSH, [items, item], items.type) for items, item in pairs]
            body.results = [
                builder.number(left > 0),
                builder.number(left),
                *longer,
                *cloner.values(self._state.values()),
            ]
        filled = builder.append(ins.LOOP, initial, own(), regions=[body]).results[1 : 1 + count]
        return [*filled, *(rest for _, rest in starts)]


def _popped(builder: Builder, items: Value) -> tuple[Value, Value]:
    last = builder.emit(ins.LIST_GET, [items, builder.number(0)], items.list_type.item)
    return last, builder.emit(ins.LIST_POP, [items], items.type)
