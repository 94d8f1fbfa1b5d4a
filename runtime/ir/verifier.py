"""Checks that a graph is well formed, so that a faulty pass fails here and not inside machine code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

from . import instructions as ins
from .builder import Builder
from .graph import Node, Region, Value
from .primitive import TensorOp
from .printer import graph_text
from .symbolic import Sym
from .types import ListType, ScalarType, TensorType


class InvalidGraph(Exception):
    """A graph breaks the rules of the IR. The message shows the nodes around the fault."""


def verify(graph: Region) -> None:
    """Raises `InvalidGraph` unless values are defined once, before use, and have the types their ops give."""
    with Builder().activated():  # takes the checks that shape rules emit
        _Verifier(graph).region(graph, None)


def compatible(a: Any, b: Any) -> bool:
    """Whether two types can describe the same value."""
    if type(a) is not type(b):
        return False
    if isinstance(a, TensorType):
        sizes = zip(a.shape, b.shape)
        clash = any(type(m) is int and type(n) is int and m != n for m, n in sizes)
        return a.dtype is b.dtype and a.rank == b.rank and not clash
    if isinstance(a, ListType):
        return compatible(a.item, b.item)
    return a.kind is b.kind if isinstance(a, ScalarType) else a == b


class _Verifier:
    def __init__(self, graph: Region) -> None:
        self.graph = graph
        self.visible: set[Value] = set()
        self.seen: set[Value] = set()

    def fail(self, node: Node | None, problem: str) -> NoReturn:
        lines = graph_text(self.graph, node).splitlines()
        at = next((i for i, line in enumerate(lines) if line.endswith("<---")), len(lines) - 1)
        raise InvalidGraph("\n".join([problem, *lines[max(at - 5, 0) : at + 4]]))

    def define(self, values: Sequence[Value], node: Node | None) -> None:
        for value in values:
            if value in self.seen:
                self.fail(node, "a value is defined twice")
            self.seen.add(value)
            self.visible.add(value)

    def use(self, values: Sequence[Value], node: Node | None) -> None:
        if not self.visible.issuperset(values):
            self.fail(node, "a value is used where it is not defined")

    def match(self, given: Sequence[Value], expected: Sequence[Value], node: Node) -> None:
        if len(given) != len(expected) or not all(
            compatible(a.type, b.type) for a, b in zip(given, expected)
        ):
            self.fail(
                node, f"{[v.type for v in given]} is given where {[v.type for v in expected]} is expected"
            )

    def region(self, region: Region, owner: Node | None) -> None:
        self.define(region.params, owner)
        self.use([size for value in region.params for size in value.sizes()], owner)
        for node in region.nodes:
            self.use(node.inputs + node.sizes, node)
            for inner in node.regions:
                self.region(inner, node)
            self.types(node)
            self.define(node.results, node)
        self.use(region.results, owner)
        self.visible -= region.defined()

    def types(self, node: Node) -> None:
        test = Value(ScalarType(bool))
        if node.op is ins.COND:
            self.match(node.inputs, [test], node)
            for branch in node.regions:
                self.match(branch.results, node.results, node)
        elif node.op is ins.LOOP:
            (body,) = node.regions
            self.match(node.results, body.params, node)
            for given in (node.inputs, body.results):
                self.match(given, [test, *body.params], node)
        elif isinstance(node.op, TensorOp):
            try:
                inferred = node.op.infer(*(value.type for value in node.inputs), **node.attrs)
            except (ValueError, TypeError, IndexError) as error:
                self.fail(node, str(error))
            self.match([Value(inferred)], node.results[:1], node)
            if any(type(size) not in (int, Sym) for size in node.result.tensor_type.shape):
                self.fail(node, "a size is neither a number nor a graph value")
