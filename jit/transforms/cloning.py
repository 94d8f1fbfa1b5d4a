"""Copies nodes into the builder's open region. Passes are subclasses that copy some nodes differently."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.graph import Node, Region, Value, region_of
from oarlock.runtime.ir.symbolic import Sym, compute, substitute
from oarlock.runtime.ir.types import ScalarType, TensorType, Type


class ValueMap(dict[Value, Any]):
    """What stands for each old value: a number (plain or symbolic) for a scalar, else a value. Others stay."""

    def __missing__(self, value: Value) -> Value | Sym:
        return Sym.of(value) if type(value.type) is ScalarType else value


class Cloner:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.value_map = ValueMap()

    def graph(self, old: Region) -> Region:
        with self.builder.activated():
            return self.region(old)

    def region(self, old: Region) -> Region:
        with self.builder.inside(Region(self.fresh(old.params))) as new:
            self.nodes(old.nodes)
            new.results = self.values(old.results)
        return new

    def nodes(self, nodes: Iterable[Node]) -> None:
        outer = self.builder.location
        for node in nodes:
            self.builder.location = node.location
            self.node(node)
        self.builder.location = outer

    def values(self, old: Iterable[Value]) -> list[Value]:
        mapped = [self.value_map[value] for value in old]
        return [new if type(new) is Value else self.builder.number(new) for new in mapped]

    def bind(self, old: Value, new: Value) -> None:
        self.value_map[old] = Sym.of(new) if type(new.type) is ScalarType else new

    def type(self, old: Type) -> Type:
        if type(old) is TensorType:
            for size in old.shape:
                if type(size) is not int:
                    return old.with_shape(substitute(old.shape, self.value_map))
        return old

    def fresh(self, old: Sequence[Value]) -> list[Value]:
        """New values to stand for these, whose shapes may name one another."""
        new = [Value(value.type) for value in old]
        for value, copy in zip(old, new):
            self.bind(value, copy)
        for copy in new:
            copy.type = self.type(copy.type)
        return new

    def attrs(self, node: Node) -> dict[str, Any]:
        return node.attrs_with(self.value_map)

    def node(self, node: Node) -> None:
        """Numbers are computed afresh, which folds those that have become known."""
        if node.op is ins.LITERAL:
            self.value_map[node.result] = node.attrs["value"]
        elif node.op is not ins.SCALAR or not self._folds(node):
            self.copy(node)

    def _folds(self, node: Node) -> bool:
        function, args = node.attrs["function"], [self.value_map[value] for value in node.inputs]
        try:
            if function == "pow":  # its kind was settled when it was captured
                self.value_map[node.result] = self.builder.scalar_op(
                    function, args, node.result.scalar_type.kind
                )
            else:
                self.value_map[node.result] = compute(function, *args)
        except (ArithmeticError, ValueError):  # raised again if a run gets here
            return False
        return True

    def inline_if_known(self, cond: Node) -> bool:
        """If the test of a `cond` is known here, copies just the branch that it takes."""
        test = self.builder.fact(self.value_map[cond.inputs[0]])
        if test is None:
            return False
        taken = cond.regions[0 if test else 1]
        self.nodes(taken.nodes)
        self.value_map.update(zip(cond.results, [self.value_map[value] for value in taken.results]))
        return True

    def copy(self, node: Node) -> Node:
        inputs, regions = self.values(node.inputs), [self.region(region) for region in node.regions]
        attrs = self.attrs(node)
        return self.builder.append(
            node.op, inputs, self.fresh(node.results), attrs, regions, node.recorded, node.effects
        )


class SizeFixingCloner(Cloner):
    """Copies nodes to where some of their dynamic sizes are fixed."""

    def copy(self, node: Node) -> Node:
        made = super().copy(node)
        if made.op is ins.COND:
            for region in made.regions:
                _fit_undefined(region.results, made.results)
        elif made.op is ins.LOOP:
            for given in (made.inputs, made.regions[0].results):
                _fit_undefined(given[1:], made.results)
        return made


def _fit_undefined(given: Sequence[Value], results: Sequence[Value]) -> None:
    """A tensor that does not exist on a path has 0 for each open size. It must have the sizes that are fixed now."""
    for value, result in zip(given, results):
        if value.producer and value.producer.op is ins.UNDEFINED and type(value.type) is TensorType:
            sizes = zip(value.type.shape, result.tensor_type.shape)
            value.type = value.type.with_shape(
                tuple(max(due, 0) if type(due) is int else own for own, due in sizes)
            )


def closed(region: Region, first: Sequence[Value] = ()) -> tuple[Region, list[Value]]:
    """A copy of `region` as a graph of its own, and the outer values that its parameters stand for."""
    used = dict.fromkeys([*first, *region.free()])
    outer = list(used | dict.fromkeys(size for value in used for size in value.sizes()))
    return Cloner(Builder()).graph(region_of(region.nodes, region.results, outer)), outer
