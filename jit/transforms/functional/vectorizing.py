"""Runs the branches, loops and lists of a pure function for many examples side by side.

Where examples part, each side runs under a mask, and a select gives each example its own result. A loop goes on
until the last example is done.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from oarlock.eager.core.dispatch import wrap
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Node, Region, Value
from oarlock.runtime.ir.symbolic import Bool
from oarlock.runtime.ir.types import ListType, Type
from oarlock.runtime.ops import arithmetic, convolution, movement, products, reductions
from oarlock.runtime.ops.batching import Examples, moved
from oarlock.runtime.ops.op import Op, Operand, op_of

from ..dead_code import is_observable
from ..gradient_flow import LIST_INSTRUCTIONS
from ..residuals import erase_sizes
from . import emitting
from .batching import Batcher, value_of
from .emitting import Argument

_MOST_UNGUARDED = 24  # ops of a branch that cost less than asking whether any example takes it
_SUMMED_FIRST = (movement.transpose, movement.reshape, movement.copy, movement.embed)


class Vectorizer(Batcher):
    """A value that passes through a branch, a loop or a list does so in its *stored* form, as `is_small` chooses."""

    totals: list[Value]  # for each slot of `tally`

    def run(self, args: Sequence[Argument], tallied: Sequence[Type]) -> tuple[list[Value], list[Value]]:
        """The stacked results, and the totals, which have the types `tallied`."""
        function = self.varying.function
        self.value_map.update(zip(function.params, args, strict=True))
        self.totals = [emitting.filled(self.builder, kind) for kind in tallied]
        self.nodes(function.nodes)
        return [value_of(self.examples(value).stacked) for value in function.results], self.totals

    def node(self, node: Node) -> None:
        if self.varying.is_divergent(node):
            (self._masked_cond if node.op is ins.COND else self._masked_loop)(node)
        elif node.regions:
            self._control(node)
        elif node.op is ins.TALLY:
            slot, part = node.attrs["slot"], self._total(node.inputs[0])
            self.totals[slot] = value_of(arithmetic.add(wrap(self.totals[slot]), part))
        elif node.op in (*LIST_INSTRUCTIONS, ins.UNDEFINED) and node.result in self.varying:
            self._list(node)
        else:
            super().node(node)

    # The stored form

    def _stored_type(self, old: Type) -> Type:
        if type(old) is ListType:
            return ListType(erase_sizes(self._stored_type(old.item)))
        kind = self.example_type(old)
        return kind.with_shape((*kind.shape, self.size) if self._is_last(old) else (self.size, *kind.shape))

    def _is_last(self, old: Type) -> bool:
        """A list's type has 0 for each size that is not fixed."""
        return self.is_small(old) and 0 not in getattr(old, "shape", ())

    def _store(self, x: Operand, old: Type) -> Value:
        return value_of(moved(x, 0, len(x._dims) - 1) if self._is_last(old) else x)

    def _stored(self, old: Value, phi: Value) -> Value:
        """What a path gives to `phi`."""
        if phi not in self.varying or type(old.type) is ListType:
            return self.values([old])[0]
        return self._store(self.examples(old).stacked, phi.type)

    def _load(self, old: Value, stored: Value) -> None:
        if old not in self.varying:
            self.bind(old, stored)
        elif type(old.type) is ListType or not self._is_last(old.type):
            self.value_map[old] = stored
        else:
            self.value_map[old] = value_of(moved(wrap(stored), stored.tensor_type.rank - 1, 0))

    def _phis(self, old: Sequence[Value]) -> list[Value]:
        shared = iter(self.fresh([value for value in old if value not in self.varying]))
        new = [
            Value(self._stored_type(value.type)) if value in self.varying else next(shared) for value in old
        ]
        return [*new, *(Value(total.type) for total in self.totals)]

    def _receive(self, old: Sequence[Value], phis: Sequence[Value]) -> None:
        for value, phi in zip(old, phis):
            self._load(value, phi)
        self.totals = list(phis[len(old) :])

    def _list(self, node: Node) -> None:
        builder, result = self.builder, node.result
        if node.op is ins.LIST_STACK:
            item, kind = node.inputs[0].list_type.item, self.example_type(result.type)
            axis = kind.rank if self._is_last(item) else 1
            sizes = list(kind.shape)
            sizes.insert(axis, self.size)
            items = self.value_map[node.inputs[0]]
            stack = emitting.stacked(builder, items, kind.with_shape(tuple(sizes)), node.recorded)
            self.value_map[result] = value_of(moved(wrap(stack), axis, 0))
        elif node.op is ins.LIST_PUSH:
            last = self._store(self.examples(node.inputs[1]).stacked, result.list_type.item)
            self.value_map[result] = emitting.pushed(builder, self.value_map[node.inputs[0]], last)
        elif node.op is ins.LIST_GET:  # the list's type may know fewer sizes than the result's
            is_last, kind = self._is_last(node.inputs[0].list_type.item), self.example_type(result.type)
            kind = kind.with_shape((*kind.shape, self.size) if is_last else (self.size, *kind.shape))
            found = wrap(builder.emit(node.op, self.values(node.inputs), kind))
            self.value_map[result] = value_of(moved(found, kind.rank - 1, 0) if is_last else found)
        else:
            self._load(
                result, builder.emit(node.op, self.values(node.inputs), self._stored_type(result.type))
            )

    # Control flow that all examples share

    def _control(self, node: Node) -> None:
        first = int(node.op is ins.LOOP)  # a loop's inputs and its body's results begin with the test
        given = lambda values: [
            *self.values(values[:first]),
            *map(self._stored, values[first:], node.results),
        ]
        inputs, before, regions = self.values(node.inputs[:1]), self.totals, []
        if first:
            inputs = given(node.inputs) + before
        for old in node.regions:
            self.totals = list(before)
            with self.builder.inside(Region(self._phis(old.params) if first else ())) as new:
                if first:
                    self._receive(old.params, new.params)
                self.nodes(old.nodes)
                new.results = given(old.results) + self.totals
            regions.append(new)
        made = self.builder.append(node.op, inputs, self._phis(node.results), regions=regions)
        self._receive(node.results, made.results)

    # Control flow under masks

    @contextlib.contextmanager
    def _under(self, mask: Operand) -> Iterator[None]:
        outer, self.mask = self.mask, mask
        yield
        self.mask = outer

    def _masked_cond(self, node: Node) -> None:
        test = self.examples(node.inputs[0]).tensor
        then, otherwise = (
            self._side(region, self.active(mask)) for region, mask in zip(node.regions, (test, ~test))
        )
        for result, x, other in zip(node.results, then, otherwise):
            self.value_map[result] = value_of(self.chosen(test, x, other, result.type))

    def _side(self, region: Region, mask: Operand) -> list[Examples]:
        """The results of a branch, which is skipped if no example takes it."""
        builder, before, defined = self.builder, list(self.totals), region.defined()
        with self._under(mask):
            if _is_cheap(region):
                self.nodes(region.nodes)
                return [self.examples(value) for value in region.results]
            own = [value for value in dict.fromkeys(region.results) if value in defined]

            def run() -> list[Value]:
                self.nodes(region.nodes)
                return [self._store(self.examples(value).stacked, value.type) for value in own] + self.totals

            zeros = lambda: (
                [emitting.filled(builder, self._stored_type(value.type)) for value in own] + before
            )
            made = builder.branch(self.any(mask), run, zeros)
        self.totals, found = made[len(own) :], {}
        for value, stored in zip(own, map(wrap, made)):
            x = moved(stored, len(stored._dims) - 1, 0) if self._is_last(value.type) else stored
            found[value] = Examples(x, True, self.size)
        return [found.get(value) or self.examples(value) for value in region.results]

    def _masked_loop(self, node: Node) -> None:
        builder, (old,) = self.builder, node.regions

        def following(mask: Operand, param: Value, result: Value) -> Value:
            if type(param.type) is ListType:
                return self.value_map[result]
            return self._store(
                self.chosen(mask, self.examples(result), self.examples(param), param.type), param.type
            )

        def turn(params: list[Value]) -> tuple[Bool, list[Value]]:
            self._receive(old.params, params[1:])
            with self._under(mask := wrap(params[0])):
                self.nodes(old.nodes)
                going = self.active(self.examples(old.results[0]).stacked)
            state = [following(mask, *pair) for pair in zip(old.params, old.results[1:])]
            return self.any(going), [value_of(going), *state, *self.totals]

        mask = self.active(self.examples(node.inputs[0]).stacked)
        initial = [value_of(mask), *map(self._stored, node.inputs[1:], node.results), *self.totals]
        body = emitting.loop_body(builder, initial, turn)
        self._receive(node.results, emitting.append_loop(builder, self.any(mask), initial, body)[1:])

    # Totals

    def _masked(self, old: Value) -> Examples:
        x = self.examples(old)
        if self.mask is not None:
            zero = Examples(arithmetic.scalar(x.tensor, 0), False, self.size)
            x = Examples(self.chosen(self.mask, x, zero, old.type), True, self.size)
        return x

    def _total(self, old: Value) -> Operand:
        """The sum of a value over the active examples. That of their products is one product, with a longer sum."""
        node = old.producer
        if node is not None and isinstance(node.op, Op) and self.varying.isdisjoint(node.sizes):
            if node.op in _SUMMED_FIRST:
                return op_of(node)(self._total(node.inputs[0]), **self.attrs(node))
            if node.op is products.matmul:
                x, y = map(self._masked, node.inputs)
                return products.matmul(x.merged(len(x.shape) - 1), y.merged(len(y.shape) - 2))
            if node.op is convolution.correlate:
                return convolution.correlate(
                    *(self._masked(x).merged() for x in node.inputs), **self.attrs(node)
                )
        return reductions.sum(self._masked(old).stacked, axes=(0, 1), keep=False)


def _is_cheap(region: Region) -> bool:
    """Whether it may run although no example takes it."""
    nodes = list(region.walk())
    ops = [node.op for node in nodes if isinstance(node.op, Op) and node.inputs and not node.op.view]
    is_safe = lambda node: (
        node.op is not ins.LOOP and node.op not in LIST_INSTRUCTIONS and not _may_fail(node)
    )
    return len(ops) <= _MOST_UNGUARDED and all(op.emit for op in ops) and all(map(is_safe, nodes))


def _may_fail(node: Node) -> bool:
    return (is_observable(node) and node.op is not ins.TALLY) or ("window" in node.attrs and bool(node.sizes))
