"""Graphs as lines of text, with the user's names for their inputs and the user's line beside each node."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Node, Region, Value
from oarlock.runtime.ir.symbolic import Sym
from oarlock.runtime.ir.types import TensorType
from oarlock.runtime.ops import sources
from oarlock.runtime.ops.reductions import REDUCERS

from ..wording import cut, place, shown
from .kernels import is_backward, with_pass


class ValueNames:
    """A value is called by the user's path, or else numbered as it first appears."""

    def __init__(self, given: Mapping[Value, str]) -> None:
        self.given = dict(given)
        self._numbers: dict[Value, int] = {}
        self._same: dict[Value, Value] = {}
        self._gradients: dict[Value, Value] = {}

    def alias(self, value: Value, other: Value) -> None:
        """`value` is what another graph knows as `other`."""
        if self.original(value) is not self.original(other):
            self._same[self.original(value)] = other

    def gradient(self, value: Value, of: Value) -> None:
        self._gradients[value] = of

    def original(self, value: Value) -> Value:
        while value in self._same:
            value = self._same[value]
        return value

    def is_short(self, value: Value) -> bool:
        """Whether it is an arriving gradient, or an input that is not an attribute of something."""
        return value in self._gradients or "." not in self.given.get(value, ".")

    def __call__(self, value: Value) -> str:
        value = self.original(value)
        if value in self._gradients:
            return f"grad({self(self._gradients[value])})"
        return self.given.get(value) or f"%{self._numbers.setdefault(value, len(self._numbers))}"

    def attribute(self, item: object) -> str:
        if type(item) is Sym:
            atoms = {f"s{atom.id}": atom for atom in item.atoms()}
            return re.sub(r"s\d+", lambda match: self.operand(atoms[match[0]]), repr(item))
        if isinstance(item, tuple):
            return f"[{', '.join(map(self.attribute, item))}]"
        if isinstance(item, np.ndarray):
            return str(item) if item.ndim == 0 else f"<{item.size} values>"
        return str(item) if isinstance(item, np.generic) else shown(item)

    def type(self, value: Value) -> str:
        kind = value.type
        if type(kind) is not TensorType:
            return str(kind)
        device = f"@{kind.device.name}" if kind.device.is_gpu_place() else ""
        return kind.dtype.label + self.attribute(kind.shape) + device

    def typed(self, values: Iterable[Value]) -> str:
        return ", ".join(f"{self(value)}: {self.type(value)}" for value in values)

    def operand(self, value: Value) -> str:
        """A constant is written out."""
        node = self.original(value).producer
        return self.attribute(node.attrs["value"]) if node is not None and is_constant(node) else self(value)

    def call(self, node: Node) -> tuple[str, list[str], dict[str, str]]:
        """What a node does, its operands and its attributes."""
        name, attrs = node.op.name, dict(node.attrs)
        if node.op is ins.SCALAR:
            name = attrs.pop("function")
        elif node.op is ins.HOST_CALL:
            attrs = {}
        operands = [self.operand(value) for value in node.inputs]
        texts = {key: self.attribute(item) for key, item in attrs.items()}
        if node.op in REDUCERS:
            texts["axes"] = "{}:{}".format(*attrs["axes"])
        return name, operands, texts

    def statement(self, node: Node) -> str:
        results = f"{self.typed(node.results)} = " if node.results else ""
        name, operands, attrs = self.call(node)
        return f"{results}{name}({', '.join([*operands, *map('='.join, attrs.items())])})"

    def heading(self, title: str, region: Region) -> str:
        return f"{title}({self.typed(region.params)}):" if region.params else f"{title}:"

    def results(self, region: Region) -> str:
        return f"yield {', '.join(map(self.operand, region.results))}".rstrip()


def is_constant(node: Node) -> bool:
    """One known number, which reads best where it is used."""
    if node.op is sources.full:
        return node.result.tensor_type.rank == 0 and not node.sizes
    return node.op is ins.LITERAL


def where(node: Node) -> str:
    return "" if node.location is None else with_pass(place(node.location), is_backward(node))


def region_titles(node: Node) -> tuple[str, ...]:
    return ("then", "else") if node.op is ins.COND else ("body",)


class ListingLine(NamedTuple):
    depth: int
    code: str
    note: str = ""


def listing(
    region: Region, names: ValueNames, notes: Mapping[Node, str], depth: int = 0
) -> Iterator[ListingLine]:
    """The nodes and the results of a region. `notes` go beside the nodes, ahead of the user's line."""
    for node in region.nodes:
        if is_constant(node):
            continue
        yield ListingLine(depth, names.statement(node), f"{notes.get(node, '')} {where(node)}".strip())
        for inner, title in zip(node.regions, region_titles(node)):
            yield ListingLine(depth + 1, names.heading(title, inner))
            yield from listing(inner, names, notes, depth + 2)
    yield ListingLine(depth, names.results(region))


def graph_listing(graph: Region, names: ValueNames, notes: Mapping[Node, str]) -> list[ListingLine]:
    inputs = [
        ListingLine(0, f"input {cut(names(value), 100)}: {names.type(value)}") for value in graph.params
    ]
    return [*inputs, *listing(graph, names, notes)]
