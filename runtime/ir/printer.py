"""Graphs as text. Values are numbered in order of appearance, so equal graphs print alike."""

from __future__ import annotations

import re
from collections.abc import Iterable

import numpy as np

from .graph import Node, Region, Value
from .instructions import Instruction
from .symbolic import Sym, rebuilt, shows_symbols
from .types import ListType, TensorType, Type

ARROW = "    <---"


def graph_text(graph: Region, mark: Node | None = None) -> str:
    """One line for each node; an arrow points at `mark`."""
    printer = _Printer(mark)
    printer.region(graph, "graph", "")
    return "\n".join(printer.lines)


class _Verbatim(str):
    """Text that shows without quotes inside a tuple."""

    __repr__ = str.__str__


class _Printer:
    def __init__(self, mark: Node | None) -> None:
        self.mark = mark
        self.lines: list[str] = []
        self.numbers: dict[int, int] = {}

    def name(self, value_id: int) -> str:
        return f"%{self.numbers.setdefault(value_id, len(self.numbers))}"

    def named(self, item: object) -> object:
        """`item`, with text in the place of each symbolic number in it."""
        if type(item) is Sym:
            return _Verbatim(item.text(lambda value: self.name(value.id)))
        if isinstance(item, tuple):
            return rebuilt(item, [self.named(part) for part in item])
        return item

    def type_text(self, kind: Type) -> str:
        if type(kind) is ListType:
            return f"list<{self.type_text(kind.item)}>"
        if type(kind) is TensorType:
            return kind.text([self.named(size) for size in kind.shape])
        return repr(kind)

    def definitions(self, values: Iterable[Value]) -> str:
        return ", ".join(f"{self.name(value.id)}: {self.type_text(value.type)}" for value in values)

    def attribute(self, item: object) -> str:
        if isinstance(item, np.ndarray):
            return str(item) if item.ndim == 0 else f"<{item.size} values>"
        if isinstance(item, Exception) and shows_symbols(item):  # the message names values by their ids
            return re.sub(r"\bs(\d+)\b", lambda symbol: self.name(int(symbol[1])), repr(item))
        return getattr(item, "label", None) or getattr(item, "__name__", None) or repr(self.named(item))

    def node_text(self, node: Node) -> str:
        results = f"{self.definitions(node.results)} = " if node.results else ""
        operands = [self.name(value.id) for value in node.inputs]
        operands += [f"{name}={self.attribute(item)}" for name, item in node.attrs.items()]
        if given := node.effects & ~node.op.effects_with(node.attrs):
            operands.append(f"effects={given.name}")
        return f"{results}{node.op.name}({', '.join(operands)})"

    def region(self, region: Region, title: str, indent: str) -> None:
        self.lines.append(f"{indent}{title}({self.definitions(region.params)}):")
        for node in region.nodes:
            self.lines.append(f"{indent}  {self.node_text(node)}{ARROW if node is self.mark else ''}")
            titles = node.op.regions if isinstance(node.op, Instruction) else ()
            for inner, name in zip(node.regions, titles):
                self.region(inner, name, indent + "    ")
        results = ", ".join(self.name(value.id) for value in region.results)
        self.lines.append(f"{indent}  yield {results}".rstrip())
