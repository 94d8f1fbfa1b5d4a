"""Runs the ops and the arithmetic of a pure function for many examples side by side.

A value that varies becomes a tensor with the examples along its first axis, and a number has one element for each.
Under a `mask`, the other examples compute garbage that nothing reads. At least one is active wherever an op can fail,
and there the others are given its operands.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from oarlock.eager import Tensor
from oarlock.eager.core.arrays import value_in
from oarlock.eager.core.dispatch import wrap
from oarlock.eager.core.mode import NeedsEagerRun, state
from oarlock.runtime.dtypes import int64, uint8
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.graph import Node, Region, Value
from oarlock.runtime.ir.symbolic import Int, Size, Sym, atoms_in, negate, substitute
from oarlock.runtime.ir.types import INT, SIZE, ScalarType, TensorType, Type
from oarlock.runtime.ops import arithmetic, indexed, movement, reductions, sources
from oarlock.runtime.ops.batching import Examples
from oarlock.runtime.ops.movement import Span
from oarlock.runtime.ops.op import Batching, Op, Operand, op_of

from ..cloning import Cloner
from ..dead_code import is_observable
from . import batched_numbers, emitting
from .batched_ops import batched
from .emitting import NUMBER_DTYPES
from .looping import one_by_one
from .varying import Varying

_MOST_SMALL = 32  # elements of one example, up to which they are too few to fill the vector lanes


def value_of(x: Operand) -> Value:
    assert isinstance(x, Tensor)
    return value_in(x)


class Batcher(Cloner):
    def __init__(self, builder: Builder, varying: Varying, size: Size) -> None:
        super().__init__(builder)
        self.varying, self.size = varying, size
        self.mask: Operand | None = None  # None stands for all examples

    # Values

    def example_type(self, old: Type) -> TensorType:
        if type(old) is ScalarType:
            return TensorType((), NUMBER_DTYPES[old.kind], self.builder.device)
        kind = self.type(old)
        assert type(kind) is TensorType
        return kind

    def examples(self, old: Value) -> Examples:
        new = self.value_map[old]
        if type(new) is not Value:
            new = emitting.filled(self.builder, self.example_type(old.type), new)
        return Examples(wrap(new), old in self.varying, self.size)

    def is_small(self, kind: Type) -> bool:
        """Whether its examples are better kept along the last axis. A gradient's bits would depend on that."""
        if not self.varying.diverges or type(kind) is not TensorType:
            return self.varying.diverges
        return all(type(size) is int for size in kind.shape) and int(kind.size) <= _MOST_SMALL

    def apply(self, op: Op, operands: Sequence[Examples], kind: Type, **attrs: object) -> Operand:
        """An op that is sure to have a rule, and whose result has the type `kind` for each example."""
        found = batched(op, operands, attrs, self.example_type(kind).shape, self.is_small(kind))
        assert found is not None
        return found[0]

    def chosen(self, test: Operand, x: Examples, other: Examples, kind: Type) -> Operand:
        return self.apply(arithmetic.where, [Examples(test, True, self.size), x, other], kind)

    # Masks

    def active(self, test: Operand) -> Operand:
        return test if self.mask is None else self.mask & test

    def greatest(self, x: Operand, kind: ScalarType) -> Sym:
        highest = reductions.max(x, axes=(0, 1), keep=False)
        return Sym.of(self.builder.emit(ins.ITEM, [value_of(highest)], kind))

    def any(self, test: Operand) -> Sym:
        highest = self.greatest(arithmetic.cast(test, dtype=uint8), INT)
        return self.builder.scalar_op("bool", [highest], bool)

    def _check(self, fails: Operand, error: Exception | None = None) -> None:
        fails = Examples(fails, bool(fails._dims), self.size).stacked
        self.builder.check(negate(self.any(self.active(fails))), error or NeedsEagerRun())

    def _harmless(self, old: Value) -> Examples:
        """Each example that is not active has the value of one that is."""
        x = self.examples(old)
        if self.mask is None or not x.varies:
            return x
        numbers = sources.iota.like(self.mask, shape=(self.size,))
        last = reductions.max(arithmetic.keep_where(self.mask, numbers), axes=(0, 1), keep=False)
        model = Examples(indexed.take(x.tensor, last, axis=0), False, self.size)
        return x._replace(tensor=self.chosen(self.mask, x, model, old.type))

    # Nodes

    def node(self, node: Node) -> None:
        if self.varying.isdisjoint([*node.inputs, *node.results]):
            super().node(node)
        elif isinstance(node.op, Op):
            state.grad_enabled = node.recorded
            try:
                self.value_map.update(zip(node.tensors, map(value_of, self._op(node))))
            finally:
                state.grad_enabled = True
        elif node.op is ins.CHECK:
            self._check(~self.examples(node.inputs[0]).tensor, node.attrs["error"])
        elif node.op is ins.UPPER_BOUND:
            most = self.builder.number(self.greatest(self.examples(node.inputs[0]).tensor, SIZE))
            self.bind(node.result, self.builder.emit(node.op, [most], SIZE))
        else:
            self.value_map[node.result] = value_of(self._instruction(node))

    def _instruction(self, node: Node) -> Operand:
        operands = [self.examples(value) for value in node.inputs]
        if node.op in (ins.OVERWRITE, ins.FENCE):
            inputs = [value_of(x.stacked) for x in operands]
            return wrap(self.builder.emit(node.op, inputs, inputs[0].type))
        if node.op is ins.ITEM:
            numbers = movement.reshape(movement.detach(operands[0].tensor), shape=(self.size,))
            return arithmetic.cast(numbers, dtype=self.example_type(node.result.type).dtype)
        assert node.op is ins.SCALAR, node.op
        is_small = self.varying.is_small_count(node.result)
        result, fails = batched_numbers.compute(node, [x.tensor for x in operands], is_small)
        if fails:
            self._check(functools.reduce(arithmetic.bitwise_or, fails))
        return result

    def _op(self, node: Node) -> Sequence[Operand]:
        op, kind = op_of(node), self.example_type(node.result.type)
        if not self.varying.isdisjoint(node.sizes):
            return self._with_own_attributes(node)
        if op.batch is Batching.EXPANDED:
            return [self._expanded(node)]
        operands = [*map(self._harmless if is_observable(node) else self.examples, node.inputs)]
        goes_last = all(self.is_small(value.type) for value in (*node.inputs, node.result))
        return batched(op, operands, self.attrs(node), kind.shape, goes_last) or self._one_by_one(node)

    def _expanded(self, node: Node) -> Operand:
        expand = op_of(node).expand
        assert expand is not None
        with self.builder.inside(Region(Value(self.type(value.type)) for value in node.inputs)) as parts:
            parts.results = [value_of(expand(*map(wrap, parts.params), **self.attrs(node)))]
        inner = Batcher(self.builder, Varying(parts, [v in self.varying for v in node.inputs]), self.size)
        inner.value_map.update(zip(parts.params, self.values(node.inputs)))
        inner.nodes(parts.nodes)
        return inner.examples(parts.results[0]).stacked

    def _with_own_attributes(self, node: Node) -> Sequence[Operand]:
        """Such as `x[i]` or `x * t`, where each example has its own Python number."""
        kind = self.example_type(node.result.type)
        if node.op is sources.full:
            numbers = arithmetic.cast(self._number(node.attrs["value"]), dtype=kind.dtype)
            each = Examples(numbers, True, self.size)
            return [self.apply(movement.expand, [each], node.result.type, shape=kind.shape)]
        window = node.attrs["window"] if node.op is movement.window else ()
        own = [axis for axis, entry in enumerate(window) if not self.varying.isdisjoint(atoms_in(entry))]
        if not own or any(type(window[axis]) is Span for axis in own):
            return self._one_by_one(node)
        x = self.examples(node.inputs[0])
        for axis in reversed(own):
            positions = self._number(window[axis])
            positions = positions if self.mask is None else arithmetic.keep_where(self.mask, positions)
            taken = self.apply(indexed.take, [x, Examples(positions, True, self.size)], INT, axis=axis)
            x = Examples(taken, True, self.size)
        rest = substitute(
            tuple(entry for axis, entry in enumerate(window) if axis not in own), self.value_map
        )
        return [movement.window(x.tensor, window=(Span(0, self.size), *rest))]

    def _number(self, number: Sym) -> Operand:
        """A polynomial in numbers of which some vary."""
        if number.atom is not None:
            return self.examples(number.atom).tensor
        terms = []
        for factors, weight in number.terms.items():
            scale = emitting.filled(self.builder, TensorType((), int64, self.builder.device), weight)
            terms.append(math.prod((self.examples(atom).tensor for atom in factors), start=wrap(scale)))
        return functools.reduce(arithmetic.add, terms)

    def _one_by_one(self, node: Node) -> list[Tensor]:
        builder = self.builder
        given = {value: self._harmless(value) for value in node.uses() if value in self.varying}

        def example(position: Int) -> list[Value]:
            cloner = Cloner(builder)
            cloner.value_map.update((value, self.value_map[value]) for value in node.uses())
            for value, x in given.items():
                own = emitting.row(builder, value_of(x.tensor), position)
                cloner.bind(
                    value,
                    builder.emit(ins.ITEM, [own], value.type) if type(value.type) is ScalarType else own,
                )
            return cloner.copy(node).tensors

        return list(
            map(wrap, one_by_one(builder, self.size, [self.type(v.type) for v in node.tensors], example))
        )
