"""Graphs as text. Values are numbered in order of appearance, so equal graphs print alike."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from .graph import Node, Region, Value
from .instructions import Instruction

ARROW = "    <---"


def graph_text(graph: Region, mark: Node | None = None) -> str:
    """One line for each node; an arrow points at `mark`."""
    lines: list[str] = []
    _region(graph, "graph", "", lines, mark)
    numbers: dict[str, int] = {}
    return re.sub(
        r"(?:%|\bs)(\d+)\b", lambda m: f"%{numbers.setdefault(m[1], len(numbers))}", "\n".join(lines)
    )


def _names(values: list[Value]) -> str:
    return ", ".join(f"%{value.id}" for value in values)


def _attribute(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return str(value) if value.ndim == 0 else f"<{value.size} values>"
    return getattr(value, "label", None) or getattr(value, "__name__", None) or repr(value)


def _region(region: Region, title: str, indent: str, lines: list[str], mark: Node | None) -> None:
    lines.append(f"{indent}{title}({', '.join(map(repr, region.params))}):")
    for node in region.nodes:
        operands = [_names(node.inputs)] * bool(node.inputs)
        operands += [f"{name}={_attribute(value)}" for name, value in node.attrs.items()]
        results = f"{', '.join(map(repr, node.results))} = " * bool(node.results)
        arrow = ARROW if node is mark else ""
        lines.append(f"{indent}  {results}{node.op.name}({', '.join(operands)}){arrow}")
        titles = (
            ("then", "else") if isinstance(node.op, Instruction) and len(node.regions) == 2 else ("body",)
        )
        for inner, name in zip(node.regions, titles):
            _region(inner, name, indent + "    ", lines, mark)
    lines.append(f"{indent}  yield {_names(region.results)}".rstrip())
