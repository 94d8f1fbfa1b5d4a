"""Checks that a graph is well formed, so that a faulty pass fails here and not inside machine code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NoReturn

from .builder import Builder
from .graph import Node, Region, Value
from .instructions import Instruction
from .primitive import TensorOp
from .printer import ARROW, graph_text
from .symbolic import Sym
from .types import SIZE, TensorType
from .typing_rules import IllTyped, expect


class InvalidGraph(Exception):
    """A graph breaks the rules of the IR. The message shows the nodes around the fault."""


def verify(graph: Region) -> None:
    """Raises `InvalidGraph` unless values are defined once, before use, and each node is as its op declares."""
    with Builder().activated():  # takes the checks that shape rules emit
        _Verifier(graph).region(graph, None)


class _Verifier:
    def __init__(self, graph: Region) -> None:
        self.graph = graph
        self.visible: set[Value] = set()
        self.seen: set[Value] = set()

    def fail(self, node: Node | None, problem: str) -> NoReturn:
        lines = graph_text(self.graph, node).splitlines()
        at = next((i for i, line in enumerate(lines) if line.endswith(ARROW)), len(lines) - 1)
        title = problem if node is None else f"{node.op.name}: {problem}"
        raise InvalidGraph("\n".join([title, *lines[max(at - 5, 0) : at + 4]])) from None

    def define(self, values: Sequence[Value], node: Node | None) -> None:
        for value in values:
            if value in self.seen:
                self.fail(node, "a value is defined twice")
            self.seen.add(value)
            self.visible.add(value)

    def use(self, values: Sequence[Value], node: Node | None) -> None:
        if not self.visible.issuperset(values):
            self.fail(node, "a value is used where it is not defined")

    def region(self, region: Region, owner: Node | None) -> None:
        self.define(region.params, owner)
        self.use([size for value in region.params for size in value.sizes()], owner)
        for node in region.nodes:
            self.use(node.inputs + node.sizes, node)
            for inner in node.regions:
                self.region(inner, node)
            try:
                _check_node(node)
            except IllTyped as error:
                self.fail(node, str(error))
            self.define(node.results, node)
        self.use(region.results, owner)
        self.visible -= region.defined()


def _check_node(node: Node) -> None:
    op = node.op
    if isinstance(op, TensorOp):
        _check_op(op, node)
    else:
        assert isinstance(op, Instruction)
        _check_instruction(op, node)
    declared = op.effects_with(node.attrs)
    if node.effects is not declared:
        if missing := declared & ~node.effects:
            raise IllTyped(f"it lacks the effect {missing.name}")
        if extra := node.effects & ~(declared | op.optional_effects):
            raise IllTyped(f"it cannot have the effect {extra.name}")


def _check_op(op: TensorOp, node: Node) -> None:
    types = [value.type for value in node.inputs]
    if node.regions or not all(type(kind) is TensorType for kind in types):
        raise IllTyped("an op takes only tensors, and has no region")
    try:
        inferred = op.infer_all(*(value.tensor_type for value in node.inputs), **node.attrs)
    except (ValueError, TypeError, IndexError) as error:
        raise IllTyped(str(error)) from None
    found_sizes = [SIZE for kind in inferred for size in kind.shape if size is None]
    expect("results", node.results, [*inferred, *found_sizes])
    if any(type(size) not in (int, Sym) for value in node.tensors for size in value.tensor_type.shape):
        raise IllTyped("a size is neither a number nor a graph value")


def _check_instruction(instruction: Instruction, node: Node) -> None:
    if len(node.regions) != len(instruction.regions):
        raise IllTyped(f"it takes {len(instruction.regions)} regions, not {len(node.regions)}")
    for name in instruction.attrs:
        if name not in node.attrs:
            raise IllTyped(f"it needs the attribute {name}")
    for name, value in node.attrs.items():
        kind = instruction.attrs.get(name) or instruction.optional_attrs.get(name)
        if kind is None:
            raise IllTyped(f"it has no attribute {name}")
        if type(value) is Sym or not isinstance(value, kind):
            raise IllTyped(f"its attribute {name} must be {getattr(kind, '__name__', kind)}, not {value!r}")
    instruction.typing_rule(node)
