"""Operations: the runs of nodes that Paddle would show as one op each.

A run is what one call of a tensor function appends. Calls are told apart by their frames, so that eager mode
pays nothing for it.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import TYPE_CHECKING, Any

from oarlock.eager.functions import creation, linalg, math, structure
from oarlock.runtime.ir import graph as ir
from oarlock.runtime.ir.types import TensorType
from oarlock.runtime.roles import FUNCTION_ROLES, Role, is_library, role_of

if TYPE_CHECKING:
    from .builder import ProgramBuilder
    from .values import Value

_PUBLISHED = {*creation.__all__, *linalg.__all__, *math.__all__, *structure.__all__, "setitem", "getitem"}

# Paddle's names, where they are not those of our functions and primitives.
_SPELLING = {
    "astype": "cast",
    "clone": "assign",
    "constant": "assign_value",
    "copy": "assign",
    "detach": "share_data_",
    "getitem": "slice",
    "neg": "scale",
    "negative": "scale",
    "ones": "full",
    "setitem": "set_value_",
    "to_tensor": "assign_value",
    "window": "slice",
    "zeros": "full",
}
# The argument that Paddle passes to each of these as a further operand.
ATTRIBUTE_OPERANDS = {
    **dict.fromkeys(["sum", "mean", "max", "min", "prod"], ("axis", "axes")),
    **dict.fromkeys(["squeeze", "unsqueeze"], ("axis",)),
    **dict.fromkeys(["reshape", "expand"], ("shape",)),
    "tile": ("repeat_times",),
}


def spelled(name: str) -> str:
    return _SPELLING.get(name, name)


def _is_published(frame: FrameType) -> bool:
    name = frame.f_code.co_qualname
    if role_of(frame.f_globals["__name__"]) is Role.PUBLIC_FUNCTIONS:
        return name.isidentifier() and name[0] != "_"
    return name in _PUBLISHED


def running_call() -> tuple[FrameType | None, FrameType | None]:
    """The outermost frame of the tensor function that is running, and the outermost with a public name."""
    outermost = named = None
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and is_library(module := frame.f_globals.get("__name__")):
        if role_of(module) in FUNCTION_ROLES:
            outermost, named = frame, frame if _is_published(frame) else named
        frame = frame.f_back
    return outermost, named


def tensor_results(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.results if type(value.type) is TensorType]


@dataclass(eq=False)
class Listing:
    """The operations of one region."""

    operations: list[Operation] = field(default_factory=list)
    hidden: list[Operation] = field(default_factory=list)  # they own values, but are not shown
    view: Any = None  # the `Block` that shows them

    def walk(self) -> Iterator[Operation]:
        for operation in self.operations:
            yield operation
            for inner in operation.inner:
                yield from inner.walk()


class Operation:
    """One op of a static program."""

    def __init__(self, builder: ProgramBuilder, listing: Listing, type: str, dialect: str = "pd_op") -> None:
        self.type, self._dialect = type, dialect
        self.builder, self.listing, self.is_training = builder, listing, builder.log.is_training
        self.nodes: list[ir.Node] = []
        self.inner: list[Listing] = []
        self.attributes: dict[str, object] = {}
        self.arguments: list[ir.Value] = []  # the tensors that the call was given, in its order
        self.attribute_operands: list[ir.Value] = []
        self.desc: Any = None  # if it was appended by description
        self.outputs: list[ir.Value | None] | None = None  # where the nodes do not tell

    def tensor_operands(self) -> list[ir.Value]:
        """The arguments, then whatever else the nodes take from outside."""
        made = {value for node in self.nodes for value in node.results}
        used = (value for node in self.nodes for value in node.inputs if type(value.type) is TensorType)
        others = [v for v in dict.fromkeys(used) if v not in made and v not in self.arguments]
        return self.arguments + others

    def result_values(self) -> list[Any]:
        """What the nodes make, less what only they themselves use."""
        if self.outputs is not None:
            return self.outputs
        inside = {value for node in self.nodes for value in node.inputs} | self.builder.log.unlisted
        made = [value for node in self.nodes for value in tensor_results(node)]
        found = [value for value in made if value not in inside or value in self.builder.log.exposed]
        return found[::-1] if self.type.endswith("_grad") else found  # the last operand is served first

    def name(self) -> str:
        """Such as "pd_op.matmul"."""
        return f"{self._dialect}.{self.type}"

    def attrs(self) -> dict[str, object]:
        """The arguments that are not tensors."""
        return dict(self.attributes)

    def has_attr(self, name: str) -> bool:
        return name in self.attributes

    def get_attr_names(self) -> list[str]:
        return list(self.attributes)

    def operands_source(self) -> list[Value]:
        """The values that the operation takes."""
        return [self.builder.handle(value) for value in self.tensor_operands() + self.attribute_operands]

    def operand_source(self, index: int) -> Value:
        return self.operands_source()[index]

    def num_operands(self) -> int:
        return len(self.operands_source())

    def results(self) -> list[Any]:
        """The values that it gives. A gradient that was not asked for is None."""
        return [value and self.builder.handle(value) for value in self.result_values()]

    def result(self, index: int) -> Value:
        return self.results()[index]

    def num_results(self) -> int:
        return len(self.result_values())

    def blocks(self) -> list[Any]:
        """The branches of a condition, or the body of a loop."""
        return [self.builder.view._block(listing) for listing in self.inner]

    def get_parent_block(self) -> Any:
        return self.builder.view._block(self.listing)

    def __repr__(self) -> str:
        return "\n".join(operation_lines(self, {}))


def operation_lines(operation: Operation, numbers: dict[ir.Value, int], indent: str = "") -> Iterator[str]:
    """Values are numbered in order of appearance."""

    def names(values: Sequence[ir.Value | None]) -> str:
        return ", ".join("_" if v is None else f"%{numbers.setdefault(v, len(numbers))}" for v in values)

    results = operation.result_values()
    operands = names(operation.tensor_operands() + operation.attribute_operands)
    attributes = ", ".join(f"{key}:{getattr(item, 'label', item)}" for key, item in operation.attrs().items())
    types = ", ".join(
        f"{v.tensor_type.dtype.label}{declared_shape(v.tensor_type)}" for v in results if v is not None
    )
    yield f'{indent}({names(results)}) = "{operation.name()}" ({operands}) {{{attributes}}} -> {types or "()"}'
    for listing in operation.inner:
        yield f"{indent}{{"
        for inner in listing.operations:
            yield from operation_lines(inner, numbers, indent + "    ")
        yield f"{indent}}}"


def declared_shape(kind: TensorType) -> list[int]:
    """With -1 for each size that only a run can tell."""
    return [size if type(size) is int else -1 for size in kind.shape]
